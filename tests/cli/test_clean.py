import shutil

import pytest

from FLAF.engine.backends.batch.staging import MANIFEST
from FLAF.engine.bundles.bundle_store import ensure
from FLAF.engine.core.graph import Place, UnitId
from FLAF.engine.core.jobs import Attempt, Job
from FLAF.engine.records.history import read_history
from FLAF.engine.records.jobfiles import write_jobs
from FLAF.engine.records.lease import Lease
from FLAF.engine.records.workspace import Workspace
from FLAF.engine.storage.local import temporary_name
from FLAF.steps.planning.bundles import build
from FLAF.steps.planning.plan import Plan, Request
from tests.services.analyses import Analysis
from tests.services.in_process import made_by

ERA = "Run2_2018"
CLEAN = ("clean", "--era", ERA, "--version", "v1")
EVERYTHING = ("--stale", "--others", "--yes")
DROPPED = f"output/v1/AnaTuples_split/{ERA}/DYto2L/nano_dy_empty.root"


def files(analysis):
    found = (path for top in ("output", "data") for path in (analysis.root / top).rglob("*"))
    names = (str(path.relative_to(analysis.root)) for path in found if path.is_file())
    return {name for name in names if "/leases/" not in name}


@pytest.fixture
def removed_by(flaf):
    def removed(analysis, *options, code=0):
        before = files(analysis)
        removed.output = flaf(analysis, *CLEAN, *options, code=code)
        return {name for name in before - files(analysis) if not name.endswith("-receipt")}

    return removed


@pytest.fixture
def one_file_less(finished):
    finished.edit(f"config/{ERA}/datasets.yaml", ", ../nanoaod/nano_dy_empty.root", "")
    return finished


def test_a_current_production_has_nothing_to_remove(finished, removed_by):
    finished.write(f"output/v1/Plots/{ERA}/m_mumu/notes.txt", "mine")
    assert removed_by(finished, *EVERYTHING) == set()
    assert removed_by.output == "Nothing to remove in version v1.\n"


def test_the_tuple_of_a_dropped_file_goes_only_on_confirmation(one_file_less, removed_by):
    assert removed_by(one_file_less) == set()
    assert DROPPED in removed_by.output.partition("To remove:")[2]
    assert removed_by(one_file_less, "--yes") == {DROPPED}
    assert not list((one_file_less.root / DROPPED).parent.glob(".nano_dy_empty*"))
    made = read_history(Workspace(one_file_less.root, "v1"), "AnaTupleFileTask", ERA).made_by
    assert [unit.key for unit in made if unit.dataset == "DYto2L"] == ["nano_dy"]


@pytest.mark.parametrize(("answer", "expected"), [("y", {DROPPED}), ("", set())])
def test_a_terminal_is_asked(one_file_less, removed_by, monkeypatch, answer, expected):
    monkeypatch.setattr("sys.stdin.isatty", lambda: True)
    monkeypatch.setattr("builtins.input", lambda _: answer)
    assert removed_by(one_file_less) == expected


def test_a_file_that_the_user_changed_is_theirs(one_file_less, removed_by):
    path = one_file_less.root / DROPPED
    path.write_bytes(path.read_bytes()[::-1])
    assert removed_by(one_file_less, "--yes") == set()


def test_stale_outputs_stay_unless_asked_for(finished, removed_by):
    finished.edit("config/plot/histograms.yaml", "log_y: true", "log_y: false")
    plots = {name for name in files(finished) if "/mu1_pt_" in name}
    assert removed_by(finished, "--yes") == set()
    assert removed_by(finished, "--stale", "--yes") == plots
    assert len(plots) == 3 * 2


def test_another_models_outputs_are_kept_and_said_to_be(finished, removed_by):
    finished.edit("config/phys_models.yaml", "[ DY, TT ]", "[ DY ]")
    own = {name for name in files(finished) if "TT_v5" in name and "receipt" not in name}
    own -= {f"data/v1/InputFileTask/{ERA}/{kind}/TT_v5.json" for kind in ("answers", "checked")}
    assert not removed_by(finished, "--yes") & own
    assert "datasets that the model BaseModel does not have" in removed_by.output
    assert removed_by(finished, "--others", "--yes") == own


def test_nothing_of_steps_that_cannot_be_planned_goes(finished, removed_by):
    (finished.root.parent / "nanoaod/nano_dy.root").unlink()
    assert {name for name in removed_by(finished, *EVERYTHING) if "snapshots" not in name} == set()
    assert "cannot be planned" in removed_by.output


def test_other_versions_are_safe_from_copies_links_and_test_runs(finished, flaf, removed_by):
    flaf(finished, "run", "AnaTupleFileTask", "--test", 5, "--dataset", "Signal")
    flaf(finished, "run", "AnaTupleFileTask", "--version", "v2", "--era", ERA, "-t", 0)
    output = finished.root / "output"
    shutil.copytree(output / "v2/AnaTuples_split", output / "v1/from_v2")
    shutil.copytree(output / "v1/Plots", output / "v1/old_plots")
    (output / "v1/link").symlink_to(output / "v2")
    assert removed_by(finished, *EVERYTHING) == set()


def test_nothing_goes_while_storage_is_silent_or_a_driver_runs(one_file_less, removed_by):
    with Lease(Workspace(one_file_less.root, "v1"), ["Run3_2022"]):
        assert removed_by(one_file_less, "--yes", code=1) == set()
    folder = one_file_less.root / f"output/v1/HistTuples/{ERA}/Signal"
    shutil.rmtree(folder)
    folder.symlink_to(folder.name)  # a loop: listing it fails
    assert removed_by(one_file_less, "--yes", code=1) == set()
    assert "storage did not answer" in removed_by.output


def test_what_a_queued_job_may_use_goes_only_after_it(one_file_less, removed_by):
    analysis, workspace = one_file_less, Workspace(one_file_less.root, "v1")
    part = f"output/v1/AnaTuples/{ERA}/TT_v5/{temporary_name('anaTuple_0.root')}"
    snapshot, staged = "data/v1/snapshots/0123456789abcdef/old.py", f"Step/{ERA}/staged/token"
    worker_file = f"output/v1/worker_files/{ERA}/0123456789ab/{MANIFEST}"
    for name in (part, snapshot, worker_file):
        analysis.write(name, "x")
    root = str(analysis.root / "output")
    uses = f'[["{root}"], "{worker_file.removeprefix("output/")}"]'
    analysis.write(f"data/v1/{staged}/{MANIFEST}", "... 0123456789abcdef ...")
    analysis.write(
        f"data/v1/{staged}/job.json",
        f'{{"format": 1, "logs": [["{root}"], "logs"], "keep_log": true, "scheduler": "", '
        f'"spooled": false, "uses": [{uses}], "disk_bytes": 0}}',
    )
    units = {UnitId("Step", ERA): Attempt("")}
    job = Job("token", "htcondor", "Step", ERA, units, "0To1", 1, 1, None, 0)
    write_jobs(workspace, "Step", ERA, "htcondor", [job], sync=False)
    assert removed_by(analysis, *EVERYTHING) == set()

    shutil.rmtree(workspace.data / "Step")
    assert removed_by(analysis, "--yes") == {DROPPED, part, snapshot, worker_file}


def test_an_old_bundle_goes_and_the_current_one_stays(finished, removed_by):
    finished.edit("config/global.yaml", "[ FLAF, AnaProd, config ]", "[ AnaProd ]")
    folder = Place((str(finished.root / "output"),), f"v1/bundles/{ERA}")
    current = build(Plan(finished.root, Request((ERA,), "v1")), ERA, "core").place
    old = ensure(folder.join("core_0123456789ab.tar.bz2"), lambda path: path.write_text("x")).place
    finished.write(f"output/{folder.path}/mine.tar.gz", "x")
    assert removed_by(finished, "--yes") == {
        f"output/{old.path}",
        f"output/{folder.path}/.{old.name}.json",
    }
    assert f"output/{current.path}" in files(finished)


def test_redoing_and_cleaning_a_copied_version_leaves_the_original(finished, flaf):
    for top in ("output", "data"):
        shutil.copytree(finished.root / top / "v1", finished.root / top / "v2")
    original = {name for name in files(finished) if "/v1/" in name}
    other = ("--era", ERA, "--version", "v2", "--customisations", "luminosity=3")
    flaf(finished, "run", "HistTupleProducerTask", *other)
    flaf(finished, "clean", *other, *EVERYTHING)
    assert not list(finished.root.glob("output/v2/Hists_merged/**/*.root"))
    assert original <= files(finished)


def test_remote_storage_is_cleaned_too_and_not_while_it_is_down(dimuon, flaf, start_webdav):
    server = start_webdav()
    dimuon.edit("config/global.yaml", "fs_default: output", f"fs_default: {server.url}out")
    flaf(dimuon, "run", "AnaTupleFileTask", *CLEAN[1:], "--dataset", "DYto2L")
    dimuon.edit(f"config/{ERA}/datasets.yaml", ", ../nanoaod/nano_dy_empty.root", "")
    folder = server.folder / f"out/v1/AnaTuples_split/{ERA}/DYto2L"
    (folder / "mine.txt").touch()
    flaf(dimuon, *CLEAN, "--yes")
    assert sorted(path.name for path in folder.glob("[!.]*")) == ["mine.txt", "nano_dy.root"]
    server.stop()
    assert "Nothing was removed" in flaf(dimuon, *CLEAN, *EVERYTHING, code=1)


def test_tuples_are_not_taken_for_gone_because_they_are_borrowed(finished, removed_by):
    merged = {name for name in files(finished) if "/AnaTuples/" in name and "receipt" not in name}
    assert len(merged) == 5
    shutil.copytree(finished.root / "output/v1/AnaTuples", finished.root / "output/v0/AnaTuples")
    assert not removed_by(finished, "--anaTuple-version", "v0", "--yes") & merged
    assert not removed_by(finished, "--anaTuple-version", "v1", *EVERYTHING) & merged


@pytest.mark.parametrize(
    ("setting", "options"), [("fs_anaTuple", ("--anaTuple-version", "v1")), ("fs_default", ())]
)
def test_a_colleagues_version_of_the_same_name_is_left_alone(finished, flaf, setting, options):
    mine = Analysis(finished.root.with_name("mine"))
    shutil.copytree(finished.root, mine.root, ignore=shutil.ignore_patterns("data", "output"))
    mine.write("config/user_custom.yaml", f"{setting}: {finished.root / 'output'}")
    mine.edit(f"config/{ERA}/datasets.yaml", ", ../nanoaod/nano_dy_empty.root", "")
    made_by(mine, "InputFileTask")
    finished.write(f"output/v1/AnaTuples/{ERA}/TT_v5/{temporary_name('anaTuple_1.root')}", "x")
    theirs = files(finished)
    flaf(mine, *CLEAN, *options, *EVERYTHING)
    assert files(finished) == theirs
