"""Bad inputs, damaged records, and drivers that are interrupted or killed, on one machine."""

import json
import signal

import psutil
import pytest

from tests.end_to_end.conftest import ERA
from tests.services.analyses import wait_for

SLOW = """
import os, time, FLAF

@producer.column
@FLAF.untracked()
def stall(events):
    open(os.environ["STARTED"], "w").close()
    while os.path.exists(os.environ["STALL"]):
        time.sleep(0.05)
    return events.event * 0
"""


def stalled(dimuon, *options):
    """A run whose first tuples have started, and cannot end until `stall` is removed."""
    dimuon.append("AnaProd/anaTupleDef.py", SLOW)
    dimuon.env = {"STARTED": str(dimuon.root / "started"), "STALL": str(dimuon.root / "stall")}
    dimuon.write("stall", "")
    process = dimuon.start(*dimuon.law_command("HistMergerTask", *options, era=ERA))
    wait_for((dimuon.root / "started").exists)
    return process


def test_an_unreadable_input_fails_its_unit_and_blocks_only_what_needs_it(dimuon):
    damaged = dimuon.root.parent / "nanoaod/nano_dy.root"
    whole = damaged.read_bytes()
    damaged.write_bytes(whole[:5000])
    text = dimuon.law("HistMergerTask", "--workers", "2", era=ERA, fails=True)
    assert "nano_dy.root" in text and f"by AnaTupleFileTask {ERA} DYto2L nano_dy" in text
    made = dimuon.outputs()
    assert [name for name in made if "DYto2L" in name] == [
        f"v1/AnaTuples_split/{ERA}/DYto2L/nano_dy_empty.root"
    ]
    assert f"v1/HistTuples/{ERA}/TT_v5/histTuple_0.root" in made
    assert not any("Hists_merged" in name for name in made)

    assert "tolerated" in dimuon.law("AnaTupleMergeTask", "--tolerance", "0.2", era=ERA)
    assert dimuon.outputs() == made
    damaged.write_bytes(whole)
    assert all(
        "DYto2L" in n or "Hists_merged" in n for n in dimuon.rewritten_by("HistMergerTask", era=ERA)
    )
    dimuon.assert_expected_histograms(eras=ERA)


def test_a_truncated_copy_stops_until_its_normalization_is_chosen(dimuon):
    dimuon.edit(f"config/{ERA}/datasets.yaml", "  normalization: events\n", "")
    text = dimuon.law("AnaTupleMergeTask", "--dataset", "DYto2L", era=ERA, fails=True)
    assert "normalization: runs" in text and "nano_dy.root" in text


def test_data_needs_a_golden_json_unless_it_is_waived(dimuon):
    dimuon.write(f"config/{ERA}/global.yaml", "luminosity: 59830\n")
    assert "data needs a golden JSON" in dimuon.law("HistMergerTask", era=ERA, fails=True)
    text = dimuon.law(
        "AnaTupleFileListTask", "--process", "Data", "--customisations", "lumiFile=none", era=ERA
    )
    assert "5 selected events of SingleMuon_Run2018A are duplicates" in text


@pytest.mark.parametrize("name", ["htcondor_jobs.json", "branches.table"])
@pytest.mark.parametrize(
    ("content", "words"), [("", "is damaged"), ('{"format": 99}', "Upgrade FLAF")]
)
def test_a_damaged_or_newer_record_is_an_error_and_redoes_nothing(finished, name, content, words):
    finished.write(f"data/v1/AnaTupleFileTask/{ERA}/{name}", content)
    (finished.root / f"output/v1/AnaTuples_split/{ERA}/DYto2L/nano_dy.root").unlink()
    before = finished.outputs()
    text = finished.law("AnaTupleFileTask", era=ERA, fails=True)
    assert words in text and name in text and finished.outputs() == before


@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGKILL])
def test_a_stopped_driver_leaves_no_child_and_the_next_one_resumes(dimuon, ending):
    process = stalled(dimuon, "--workers", "2")
    second = dimuon.law("AnaTupleFileTask", "--retries", "1", era=ERA, fails=True)
    assert f"is being run by process {process.pid} on " in second
    family = psutil.Process(process.pid).children(recursive=True)
    process.send_signal(ending)
    text = process.communicate(timeout=60)[0]
    wait_for(lambda: not any(p.is_running() and p.status() != "zombie" for p in family), 30)
    assert process.returncode != 0 and len(family) >= 3 and "Traceback" not in text
    assert ("again to resume" in text) == (ending == signal.SIGINT)

    (dimuon.root / "stall").unlink()
    dimuon.law("HistMergerTask", era=ERA)
    dimuon.assert_expected_histograms(eras=ERA)


def test_a_driver_that_is_killed_under_luigi_is_reported(dimuon):
    process = stalled(dimuon, "--workers", "2")
    (driver,) = psutil.Process(process.pid).children()
    driver.kill()
    text = process.communicate(timeout=60)[0]
    assert process.returncode != 0
    assert "was killed by signal 9" in text and "same command to resume" in text


def test_editing_during_a_run_changes_nothing_that_it_makes(dimuon):
    process = stalled(dimuon, "--workers", "2")
    code = (dimuon.root / "AnaProd/anaTupleDef.py").read_text()
    dimuon.write("AnaProd/anaTupleDef.py", "raise SystemExit")
    dimuon.edit("config/global.yaml", "muon_min_pt: 20", "muon_min_pt: 90")
    (dimuon.root / "stall").unlink()
    assert process.wait(timeout=300) == 0
    dimuon.assert_expected_histograms(eras=ERA)
    dimuon.write("AnaProd/anaTupleDef.py", code)
    dimuon.edit("config/global.yaml", "muon_min_pt: 90", "muon_min_pt: 20")
    assert "Nothing to do" in dimuon.law("HistMergerTask", era=ERA)


def test_a_probe_measures_each_dataset_for_the_next_plan(dimuon):
    dimuon.law("AnaTupleCostProbeTask", "--dataset", "TT_v5", era=ERA)
    probe = json.loads(
        (dimuon.root / f"data/v1/AnaTupleCostProbeTask/{ERA}/TT_v5.json").read_text()
    )
    assert probe["events"] == 1000 and probe["seconds_per_event"] > 0 < probe["startup_seconds"]
    text = dimuon.law("AnaTupleFileTask", "--workflow", "htcondor", "--dry-run", era=ERA)
    assert "5 guessed, 1 probed" in text
