import json
import os
import subprocess
import sys

from FLAF.engine.records.lease import Lease
from FLAF.engine.records.workspace import Workspace

ERA = "Run2_2018"
RAISES = """
@producer.column
def fragile(events):
    if str(events.dataset) == "TT_v5":
        raise ValueError("no top quarks, please")
    return events.event * 0
"""


def stages(flaf, analysis, code=0):
    found = json.loads(flaf(analysis, "status", "--json", code=code))
    return {row["task"]: {k: n for k, n in list(row.items())[2:] if n} for row in found["stages"]}


def everything(root):
    return {path: path.stat().st_mtime_ns for path in root.rglob("*")}


def test_status_counts_fresh_stale_and_missing_units_of_configured_steps(finished, flaf):
    finished.edit(f"config/{ERA}/datasets.yaml", "crossSection: TT", "crossSection: 2")
    (finished.root / f"output/v1/AnaTuples/{ERA}/Signal/anaTuple_0.root").unlink()
    assert stages(flaf, finished) == {
        "InputFileTask": {"fresh": 5},
        "AnaTupleFileTask": {"fresh": 6},
        "AnaTupleFileListBuilderTask": {"fresh": 5},
        "AnaTupleFileListTask": {"fresh": 4},
        "AnaTupleMergeTask": {"fresh": 4, "missing": 1},
        "HistTupleProducerTask": {"fresh": 4, "stale": 1},
        "HistFromNtupleProducerTask": {"fresh": 4, "stale": 1},
        "HistMergerTask": {"stale": 2},
        "HistPlotTask": {"stale": 2},
        "YieldTableTask": {"missing": 1},
    }


def test_status_beside_a_driver_changes_nothing_and_imports_no_law_or_physics(finished):
    script = (
        "import sys; from FLAF.cli.main import main; main(['status']); main(['why']);"
        "print({'law', 'luigi', 'numpy', 'awkward', 'uproot', 'matplotlib'} & set(sys.modules))"
    )
    with Lease(Workspace(finished.root, "v1"), [ERA]):
        before = everything(finished.root)
        output = subprocess.check_output(
            [sys.executable, "-c", script], cwd=finished.root, text=True
        )
        assert everything(finished.root) == before
    assert f"{ERA} is being run by process {os.getpid()} on " in output
    assert output.endswith("set()\n")


def test_a_fault_in_a_late_step_or_another_era_hides_no_early_step(finished, flaf):
    finished.edit("config/plot/histograms.yaml", "20, 30, 40", "20, 40, 30")
    found = stages(flaf, finished, code=1)
    assert found["HistTupleProducerTask"] == {"fresh": 5}
    assert "HistMergerTask" not in found
    assert flaf(finished, "status", code=1).count("x_bins") == 1

    finished.write("config/Run3_2022/datasets.yaml", "a: [")
    output = flaf(finished, "status", "--era", f"{ERA},Run3_2022", code=1)
    assert "HistTupleProducerTask" in output
    assert "config/Run3_2022/datasets.yaml" in output


def test_storage_that_does_not_answer_is_unknown_and_not_missing(finished, flaf):
    folder = finished.root / f"output/v1/AnaTuples/{ERA}/Signal"
    folder.rename(folder.with_name("aside"))
    folder.symlink_to(folder.name)  # a loop: listing it fails
    assert stages(flaf, finished)["AnaTupleMergeTask"] == {"fresh": 4, "unknown": 1}


def test_a_failure_shows_in_status_and_logs_until_the_code_changes(finished, flaf):
    finished.append("AnaProd/anaTupleDef.py", RAISES)
    flaf(finished, "run", "AnaTupleFileTask", code=40)
    assert stages(flaf, finished)["AnaTupleFileTask"] == {"fresh": 5, "stale": 1, "failed": 1}

    summary = flaf(finished, "logs")
    assert "Failed (analysis or input): 1 unit\n" in summary
    assert "no top quarks, please" in summary
    log = flaf(finished, "logs", "AnaTupleFileTask", "--failed").partition("==> ")[2]
    assert "FAILED" in log
    results = [
        line.split(maxsplit=8)[-1]
        for line in flaf(finished, "logs", "AnaTupleFileTask", "--branch", 2).splitlines()[1:3]
    ]
    assert results == ["done", "analysis or input"]

    finished.edit("AnaProd/anaTupleDef.py", '== "TT_v5"', '== "none"')
    assert stages(flaf, finished)["AnaTupleFileTask"] == {"stale": 6}


def test_a_log_is_found_after_the_analysis_has_moved(finished, flaf):
    output = flaf(finished, "logs", "HistMergerTask", "--branch", 0)
    assert f"==> {finished.root}/data/v1/HistMergerTask/{ERA}/stdall_" in output
