import subprocess
import sys

import pytest

from FLAF.engine.runner.driver import backlog_of
from FLAF.errors import RunStopped
from FLAF.registry.options import Choices, StepOptions
from FLAF.steps.launch import assign
from FLAF.steps.planning.plan import Plan, Request
from tests.services.in_process import units_of

ERA = "Run2_2018"
MISSPELT = (
    "config/global.yaml: category_definition.on_z_jets: there is no column 'n_jet'. "
    "Did you mean 'n_jets'?"
)


def said_before(analysis, step, **request):
    """What the trial tells the user before jobs for HTCondor would be sent."""
    plan = Plan(analysis.root, Request((ERA,), "v1", **request))
    assignment = assign(plan, units_of(plan, step), lambda _: StepOptions("htcondor"), Choices())
    said = []
    assignment.preflight(backlog_of(assignment, ()).todo, said.append)
    return said


def test_a_misspelt_column_stops_law_run_before_any_job_and_without_physics_imports(dimuon):
    dimuon.edit("config/global.yaml", "n_jets >= 1", "n_jet >= 1")
    script = (
        "import atexit, sys, law.cli;"
        "atexit.register(lambda: print({'numpy', 'awkward', 'uproot'} & set(sys.modules)));"
        "law.cli.run()"
    )
    command = dimuon.law_command("HistPlotTask", "--workflow", "htcondor", era=ERA)[1:]
    ended = subprocess.run(
        [sys.executable, "-c", script, *command], cwd=dimuon.root, capture_output=True, text=True
    )
    assert ended.returncode != 0
    assert ended.stderr.splitlines()[0] == MISSPELT
    assert ended.stdout == "set()\n"
    assert not list(dimuon.root.glob("data/v1/*/*/*_jobs.json"))


def test_tuples_alone_go_ahead_with_a_warning_of_the_column(dimuon):
    dimuon.edit("config/global.yaml", "n_jets >= 1", "n_jet >= 1")
    (warning,) = said_before(dimuon, "AnaTupleFileTask", datasets=("DYto2L",))
    assert MISSPELT in warning


def test_code_that_fails_for_all_simulation_stops_the_run(dimuon):
    dimuon.edit("AnaProd/anaTupleDef.py", "Pileup.nTrueInt", "Pileup.nTrueInts")
    with pytest.raises(RunStopped, match="nTrueInts"):
        said_before(dimuon, "AnaTupleFileTask")


def test_an_unreadable_input_stops_nothing(dimuon):
    (dimuon.root.parent / "nanoaod/NanoAODv5_sample.root").write_text("not ROOT")
    (warning,) = said_before(dimuon, "HistMergerTask", datasets=("TT_v5",))
    assert warning.startswith(f"TT_v5 {ERA} could not be tried here, and the run goes on.")


def test_a_trial_that_hangs_stops_nothing(dimuon):
    dimuon.append("AnaProd/anaTupleDef.py", "import time; time.sleep(1000)")
    dimuon.append("config/global.yaml", "driver: { trial_limit_sec: 1 }")
    assert said_before(dimuon, "HistMergerTask") == [
        "The trial on a few events crashed or took over 1 s. The run goes on."
    ]


def test_what_has_passed_is_not_tried_again_until_it_changes(dimuon, tmp_path):
    mark = tmp_path / "ran"
    dimuon.append("AnaProd/anaTupleDef.py", f"open({str(mark)!r}, 'w').close()")
    assert said_before(dimuon, "HistMergerTask", datasets=("DYto2L",)) == []
    mark.unlink()
    assert said_before(dimuon, "HistMergerTask", datasets=("DYto2L",)) == []
    assert not mark.exists()
    dimuon.edit("config/global.yaml", "n_jets >= 1", "n_jet >= 1")
    with pytest.raises(RunStopped, match="n_jet"):
        said_before(dimuon, "HistMergerTask", datasets=("DYto2L",))


def test_borrowed_tuples_are_tried_and_not_the_present_producer(finished):
    finished.edit("AnaProd/anaTupleDef.py", "def n_jets", "def n_jet")
    finished.edit("config/global.yaml", "n_jets >= 1", "n_jet >= 1")
    with pytest.raises(RunStopped, match="no column 'n_jet'"):
        said_before(finished, "HistMergerTask", ana_tuple_version="v1", test=10)


def test_a_shift_of_a_misspelt_branch_stops_the_run(dimuon):
    dimuon.edit("AnaProd/anaTupleDef.py", 'shift("Muon_pt"', 'shift("Muon_Pt"')
    with pytest.raises(RunStopped, match=r"no branch 'Muon_Pt'\. Did you mean 'Muon_pt'"):
        said_before(dimuon, "AnaTupleFileTask", datasets=("DYto2L",))
