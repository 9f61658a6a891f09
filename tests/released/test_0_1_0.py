"""A production that release 0.1.0 made (see make_0_1_0.py) opens, whole, with today's code."""

import json
import shutil
import subprocess
import sys
import tarfile
import warnings
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import uproot

import FLAF
from FLAF.engine.bundles import bundle_store
from FLAF.engine.core.graph import Place
from FLAF.engine.records.history import read_costs, read_history
from FLAF.engine.records.jobfiles import read_jobs
from FLAF.engine.records.receipts import read_receipt
from FLAF.engine.records.workspace import Workspace
from FLAF.engine.storage.remote.rucio import site_url
from FLAF.errors import ConfigError
from FLAF.physics.tuples.layout import Layout
from FLAF.steps import old_tuples
from FLAF.steps.planning.plan import Plan, Request
from tests.services.analyses import Analysis
from tests.services.in_process import made_by

ERA = "Run3_2022EE"
ERAS = f"Run3_2022,{ERA}"
#: The steps that an upgrade redoes. The changelog names each, and says how its results change.
REDONE = {"DatacardTask", "LimitTask", "YieldTableTask"}


@pytest.fixture
def released(tmp_path, monkeypatch):
    with tarfile.open(Path(__file__).with_name("0.1.0.tar.xz")) as archive:
        archive.extractall(tmp_path)
    monkeypatch.delenv("ANALYSIS_PATH", raising=False)
    return SimpleNamespace(root=tmp_path / "analysis")


@pytest.fixture
def results(released):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        yield FLAF.open_results(version="v1", analysis=released.root, allow_stale=True)


def answers(released):
    return json.loads((released.root / "answers.json").read_text())


def run(released, *arguments):
    command = [sys.executable, "-m", "FLAF", "run", *arguments]
    return subprocess.check_output(command, cwd=released.root, text=True)


def leave_out_pdf(released):
    entry = "norm:\n  pdf: { processes: [] }"
    Analysis(released.root).edit("config/weights.yaml", "norm:", entry)


def stages(flaf, released, version):
    status = json.loads(flaf(released, "status", "--version", version, "--json"))
    assert not status["faults"]
    return status["stages"]


def test_every_step_is_fresh_unless_its_results_have_changed(flaf, released):
    made = {path.name for path in released.root.glob("data/v1/*Task")} | {"significance"}
    found = [stage for stage in stages(flaf, released, "v1") if stage["task"] in made]
    assert {stage["task"] for stage in found} == made
    assert {stage["task"] for stage in found if stage["stale"] or stage["missing"]} == REDONE
    assert sum(stage["fresh"] for stage in found if stage["task"] == "AnaTupleFileTask") == 18


def test_events_have_the_values_and_weights_that_the_release_read(released, results):
    for shift, expected in answers(released)["events"].items():
        columns = [name for name in expected[0] if name != "weight"]
        events = results.tuples(ERA, "TT", columns, shift=None if shift == "None" else shift)
        assert events.to_list() == expected


def test_every_histogram_has_the_contents_of_its_th1d(released, results):
    with uproot.open(released.root / f"output/v1/Hists_merged/{ERA}/m_mumu/m_mumu.root") as file:
        stored = dict(file.items(cycle=False, filter_classname="TH1D"))
    stored = {key: one for key, one in stored.items() if not key.endswith(("_pdfUp", "_pdfDown"))}
    shifts = {key.partition("/DY_")[2] for key in stored if "/DY_" in key}
    compared = set()
    for shift in (None, *shifts):
        for category, row in results.histograms(ERA, "m_mumu", shift=shift, unblind=True).items():
            for process, histogram in row.items():
                key = f"{category}/{process}" + (f"_{shift}" if shift else "")
                if key in stored:
                    assert np.array_equal(histogram.values(True), stored[key].values(True))
                    assert np.array_equal(histogram.variances(True), stored[key].variances(True))
                    compared.add(key)
    assert compared == set(stored)


def test_what_is_made_again_from_released_files_has_the_released_yields(released, monkeypatch):
    """Each round removes one step more, so that today's code reads the released step before it."""
    output, kept = released.root / "output/v1", released.root.with_name("kept")
    shutil.copytree(output, kept)
    steps = ["Yields", "Hists_merged", "Hists_split", "HistTuples", "AnalysisCache", "AnaTuples"]
    expected = answers(released)["yields"]
    # Without this the released histograms could not be read: they have the wrong `pdf`.
    monkeypatch.setattr(old_tuples, "_old_pdf_in", lambda *_: [])
    for count in (1, 2, 3, 4, 6):
        shutil.rmtree(output)
        shutil.copytree(kept, output, ignore=shutil.ignore_patterns(*steps[:count]))
        made_by(Analysis(released.root), "YieldTableTask", ERAS)
        rows = FLAF.open_results(version="v1", analysis=released.root).yields(ERAS.split(",")).rows
        for process in ("DY", "TT", "Higgs"):
            for category, (value, error) in expected[process].items():
                cell = rows[process][category]
                assert (cell.value, cell.stat) == pytest.approx((value, error), rel=1e-9)


def test_the_limit_opens_and_its_card_is_fitted_blind(released, results):
    folder = f"{ERAS.replace(',', '+')}/Higgs"
    stored = json.loads((released.root / f"output/v1/Limits/{folder}/limit.json").read_text())
    leave_out_pdf(released)
    assert results.limits(ERAS.split(","))["Higgs"] == stored
    card = released.root / f"output/v1/Datacards/{folder}/datacard.txt"
    fit = FLAF.fit_datacard(card, impacts=False)
    assert fit["blind"] and fit["expected"][2] == pytest.approx(stored["expected"][2], rel=0.1)


def test_the_report_shows_the_production(flaf, released):
    flaf(released, "report", "--version", "v1")
    page = (released.root / "data/v1/report.html").read_text()
    assert "toy_1.root" in page and "damaged" not in page
    # The plots are fresh, but their uncertainty band has the wrong `pdf`.
    plots = page.partition('<section id="plots">')[2].partition("</section>")[0]
    assert "`pdf` uncertainty can be wrong" in plots and "<img" not in plots


def test_receipts_histories_and_costs_open(released):
    receipts = list(released.root.rglob("*.flaf-receipt"))
    assert len(receipts) > 140
    for path in receipts:
        receipt = read_receipt(Place((str(released.root),), str(path.relative_to(released.root))))
        assert receipt.fingerprint in path.name
    workspace = Workspace(released.root, "v1")
    for path in workspace.data.glob("*/*/history.jsonl"):
        history = read_history(workspace, *path.parts[-3:-1])
        assert len(history.jobs) == path.read_text().count('"token"')
    assert read_costs(workspace, [ERA]).rates


def test_jobs_in_flight_are_known_with_their_units(released):
    jobs = [job for job in read_jobs(Workspace(released.root, "flight")) if job.backend != "local"]
    assert [job.job_id.partition("@")[0] for job in jobs] == ["1.0", "1.1", "1.2", "1.3", "1.4"]
    receipts = released.root.glob(f"output/v1/AnaTuples_split/{ERA}/*/.*.flaf-receipt")
    assert {attempt.fingerprint for job in jobs for attempt in job.units.values()} == {
        path.name.split(".")[-4] for path in receipts
    }


def test_units_that_were_accepted_stay_accepted(released):
    options = ("--era", ERAS, "--version", "accepted", "--dataset", "VBFHto2Mu")
    output = run(released, "AnaTupleFileTask", *options)
    assert "2 stale units of AnaTupleFileTask are kept" in output and "all is fresh" in output


def test_a_bundle_and_a_remembered_site_are_found(released):
    (archive,) = released.root.glob(f"output/flight/bundles/{ERA}/small_*")
    found = bundle_store.find(Place((str(archive.parent),), archive.name))
    assert found.size == archive.stat().st_size
    memory = released.root / "sites.json"
    url = site_url("T2_XX_Toy", "/store/user", memory, refresh=False, save=False)
    assert url == "root://localhost:1094//site/store/user"


def test_a_workflow_of_the_user_is_fresh(released):
    law = Path(sys.executable).with_name("law")
    before = {path: path.stat().st_mtime_ns for path in released.root.glob("out/*.json")}
    subprocess.run([law, "run", "sums.Square"], cwd=released.root, check=True)
    assert len(before) == 3 and before == {path: path.stat().st_mtime_ns for path in before}


def test_a_task_graph_has_its_results(released):
    if sys.version_info[:2] != (3, 11):
        pytest.skip("another Python version than 3.11 runs a task graph again")
    script = released.root / "graph/squares.py"
    show = "import json, FLAF; print(json.dumps(list(FLAF.graph.task_results(graph).values())))"
    script.write_text(script.read_text().replace("main(graph)", show))
    shown = subprocess.check_output([sys.executable, script], cwd=script.parent)
    assert json.loads(shown) == [*({"n": n, "square": n * n} for n in range(3)), 3]


def test_a_variable_that_is_added_after_the_upgrade_is_filled_alone(released):
    settings = released.root / "config/global.yaml"
    settings.write_text(settings.read_text().replace("[ m_mumu ]", "[ m_mumu, n_jets ]"))
    plan = Plan(released.root, Request((ERA,), "v1"), read_only=True)
    verdicts = plan.records.listings.judge(plan.selected("HistFromNtupleProducerTask", ERA))
    found = {(name.key, verdict.state.value) for name, verdict in verdicts.items()}
    assert found == {("hists_0", "fresh"), ("only_n_jets_0", "missing")}


def test_every_run_warns_of_the_released_pdf_variation_until_the_tuples_are_new(released):
    options = ("AnaTupleMergeTask", "--era", ERA, "--dataset", "VBFHto2Mu", "--version")
    for version, warned in (("v1", True), ("v1", True), ("v2", False), ("v2", False)):
        assert ("DO NOT USE the `pdf`" in run(released, *options, version)) == warned


def systematics_in(released):
    with uproot.open(released.root / f"output/v1/Hists_merged/{ERA}/m_mumu/m_mumu.root") as file:
        return {key.partition("/DY_")[2].removesuffix("Up") for key in file.keys(cycle=False)}


def test_the_released_pdf_variation_reaches_no_result(released):
    analysis = Analysis(released.root)
    analysis.edit("config/global.yaml", "  shapes:", "  fit: { toys: 0 }\n  shapes:")
    steps = ("HistMergerTask", "HistPlotTask", "YieldTableTask", "LimitTask", "FitTask")
    for step in (*steps, "significance"):
        with pytest.raises(ConfigError, match=r"new --version.*`pdf: { processes: \[\] }`"):
            made_by(analysis, step, ERA)
    with pytest.raises(subprocess.CalledProcessError):
        run(released, "HistPlotTask", "--era", ERA, "--version", "v1")
    assert "pdf" in systematics_in(released)

    leave_out_pdf(released)
    made = {unit.step for unit in made_by(analysis, "DatacardTask", ERA)}
    assert made == {"HistFromNtupleProducerTask", "HistMergerTask", "DatacardTask"}
    assert {"pdf", "alphaS"} & systematics_in(released) == {"alphaS"}
    card = (released.root / f"output/v1/Datacards/{ERA}/Higgs/datacard.txt").read_text()
    assert "alphaS" in card and "pdf" not in card


def test_the_released_pdf_variation_cannot_be_read(released, results):
    efficiency = (ERA, "m_mumu", "SR_high_score", "SR_inclusive", "DY")
    for read in (
        lambda: results.histograms(ERA, "m_mumu", shift="pdfUp"),
        lambda: results.efficiency(*efficiency, shift="pdfDown"),
        lambda: results.tuples(ERA, "DY", "m_mumu", shift="pdfDown"),
        lambda: results.yields(ERAS),
        lambda: results.limits(ERAS),
    ):
        with pytest.raises(ConfigError, match="`pdf` uncertainty can be wrong"):
            read()

    entry = "norm:\n  pdf: { name: PDF4LHC }"
    Analysis(released.root).edit("config/weights.yaml", "norm:", entry)
    with pytest.raises(ConfigError, match="`pdf` uncertainty can be wrong"):
        results.tuples(ERA, "DY", "m_mumu", shift="PDF4LHCUp")


def test_the_released_pdf_variation_is_a_fault_until_it_is_left_out(flaf, released):
    check = ("check", "--version", "v1", "--events", "0")
    assert "`pdf` uncertainty can be wrong" in flaf(released, *check, code=1).partition("Faults")[2]
    leave_out_pdf(released)
    assert "No fault" in flaf(released, *check)


@pytest.mark.parametrize("merged_again", [False, True])
@pytest.mark.parametrize("own_code", ['lhe_pdf(events, "hessian")', "parton_shower(events)", "("])
def test_the_released_pdf_variation_is_refused_in_borrowed_tuples(released, merged_again, own_code):
    analysis = Analysis(released.root)
    if merged_again:
        shutil.rmtree(released.root / "output/v1/AnaTuples")
        with pytest.raises(ConfigError, match="`pdf` uncertainty"):
            made_by(analysis, "HistMergerTask", ERA)
        made_by(analysis, "AnaTupleMergeTask", ERA)
    (released.root / "output/v1").rename(released.root / "output/theirs")
    shutil.rmtree(released.root / "data")
    analysis.edit("AnaProd/anaTupleDef.py", 'lhe_pdf(events, "hessian")', own_code)
    with pytest.raises(ConfigError, match=r"theirs/AnaTuples/.* are from FLAF 0\.1\.0"):
        made_by(analysis, "HistMergerTask", ERA, ana_tuple_version="theirs")


def test_tuples_that_are_made_again_have_a_pdf_variation_that_is_filled(released):
    shutil.rmtree(released.root / "output/v1")
    made_by(Analysis(released.root), "HistMergerTask", ERA)
    assert "pdf" in systematics_in(released)
    (released.root / "output/v1").rename(released.root / "output/theirs")
    shutil.rmtree(released.root / "data")
    made_by(Analysis(released.root), "HistMergerTask", ERA, ana_tuple_version="theirs")
    assert "pdf" in systematics_in(released)


@pytest.mark.parametrize(
    ("variations", "calls", "wrong"),
    [
        ("PDF_hessian PDF_alphaS muR", True, ["PDF_hessian"]),
        ("pdf pdf.hessian2.1 pdf.hessian2.2", True, ["pdf"]),
        ("pdf_mine pdf.hessian2.1 pdf.hessian2.2", True, []),
        ("pdf muR", False, []),
    ],
)
def test_the_released_pdf_is_told_from_members_and_the_analysts_own(variations, calls, wrong):
    layout = Layout(is_data=False, weight_variations=tuple(variations.split()))
    assert old_tuples._per_event_pdf(layout, calls) == wrong
