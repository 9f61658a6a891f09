"""An edit redoes what depends on it, and nothing else."""

import json
import os
import shutil

import pytest

from FLAF.engine.runner.changes import explain
from FLAF.engine.runner.driver import backlog_of
from FLAF.registry.options import Choices, StepOptions
from FLAF.steps.launch import assign
from FLAF.steps.planning.branching import numbered
from FLAF.steps.planning.plan import Plan, Request
from tests.end_to_end.conftest import ERA

PRODUCER = "AnaProd/anaTupleDef.py"
HISTOGRAMS = {"HistFromNtupleProducerTask", "HistMergerTask", "HistPlotTask"}
TUPLES = {"AnaTupleFileTask", "AnaTupleFileListTask", "AnaTupleMergeTask", "HistTupleProducerTask"}


def would_run(analysis):
    """The units that a run would make, each with the reason; but not the lists of inputs."""
    plan = Plan(analysis.root, Request((ERA,), "v1"), read_only=True)
    targets = list(numbered(plan, "HistPlotTask").values())
    todo = backlog_of(assign(plan, targets, lambda _: StepOptions(), Choices()), ()).todo
    physics = (unit for unit in todo if unit.id.step in TUPLES | HISTOGRAMS)
    return {unit.id: explain(unit, plan.records.listings) for unit in physics}


def steps(units):
    return {name.step for name in units}


def branches(analysis):
    plan = Plan(analysis.root, Request((ERA,), "v1"), read_only=True)
    return {n: unit.id for n, unit in numbered(plan, "AnaTupleFileTask").items()}


def test_a_second_run_does_nothing_even_from_another_path(finished):
    finished.assert_expected_histograms(eras=ERA)
    before = finished.outputs()
    assert "Nothing to do" in finished.law("HistPlotTask", era=ERA)
    assert finished.outputs() == before and len(before) > 30


def test_comments_formatting_touch_and_scheduling_settings_redo_nothing(finished):
    finished.edit(
        PRODUCER,
        "    return ak.num(events.muons) >= 2",
        "    # Why.\n    return (ak.num( events.muons )>=2)",
    )
    finished.edit(PRODUCER, "An opposite-sign", "Our opposite-sign")
    finished.append("AnaProd/thresholds.py", "# In GeV.")
    finished.write("AnaProd/unused.py", "X = 1\n")
    finished.edit("config/global.yaml", "compression: gz", "compression: zst")
    finished.edit("config/global.yaml", "target_job_hours: 2", "target_job_hours: 3")
    finished.append("config/global.yaml", "# A remark.\nchunk_events: 7\nread_by_no_code: 1")
    finished.append(f"config/{ERA}/datasets.yaml", "  comment: new")
    for path in finished.root.parent.rglob("*"):
        os.utime(path)
    assert would_run(finished) == {}


@pytest.mark.parametrize(
    ("file", "old", "new", "reason"),
    [
        (PRODUCER, "< 2.4", "< 2.1", f"file {PRODUCER}"),
        ("AnaProd/thresholds.py", "60", "50", "file AnaProd/thresholds.py"),
        ("config/global.yaml", "muon_min_pt: 20", "muon_min_pt: 25", "config key muon_min_pt"),
    ],
)
def test_changing_a_cut_redoes_the_tuples(finished, file, old, new, reason):
    finished.edit(file, old, new)
    units = would_run(finished)
    assert steps(units) == TUPLES | HISTOGRAMS
    reasons = [why for name, why in units.items() if name.step == "AnaTupleFileTask"]
    assert reasons == [f"changed: {reason}"] * 6


def test_an_edited_module_reaches_the_histograms(finished):
    finished.edit("AnaProd/thresholds.py", "60", "1e9")
    finished.law("HistMergerTask", era=ERA)
    expected = json.loads((finished.root / "expected.json").read_text())
    for histograms in expected[ERA].values():
        for name, histogram in histograms.items():
            if name.startswith("on_z_jets/"):
                histogram["sumw"] = histogram["sumw2"] = [0.0] * len(histogram["sumw"])
    finished.write("expected.json", json.dumps(expected))
    finished.assert_expected_histograms(eras=ERA)


def test_changing_a_binning_redoes_only_histograms_and_plots(finished):
    finished.edit("config/plot/histograms.yaml", "12|60:120", "6|60:120")
    assert steps(would_run(finished)) == HISTOGRAMS


def test_changing_a_title_redoes_only_its_plots(finished):
    finished.edit("config/plot/histograms.yaml", "Muon $p_T$", "Leading muon $p_T$")
    assert [(name.step, name.key) for name in would_run(finished)] == [("HistPlotTask", "mu1_pt")]


def test_changing_a_cross_section_keeps_the_tuples_and_other_datasets(finished):
    finished.edit("config/crossSections.yaml", "923.6", "900")
    units = would_run(finished)
    assert steps(units) == HISTOGRAMS | {"HistTupleProducerTask"}
    assert {name.dataset for name in units} == {"TT_v5", ""}


def test_changing_the_golden_json_redoes_only_data(finished):
    golden = next(finished.root.parent.glob("nanoaod/Cert_314472*"))
    golden.write_text(json.dumps(json.loads(golden.read_text()) | {"1": [[1, 1]]}))
    datasets = {name.dataset for name in would_run(finished)}
    assert datasets == {"SingleMuon_Run2018A", "DoubleMuon_Run2018A", ""}


def test_replacing_an_input_under_its_name_redoes_its_tuple(finished):
    nanoaod = finished.root.parent / "nanoaod"
    shutil.copyfile(nanoaod / "nano_tt_v12.root", nanoaod / "NanoAODv5_sample.root")
    redone = {
        n.dataset: why for n, why in would_run(finished).items() if n.step == "AnaTupleFileTask"
    }
    assert redone == {"TT_v5": "changed: input"}


def test_adding_a_dataset_redoes_no_other_tuple_and_renumbers_no_branch(finished):
    before = branches(finished)
    finished.append(
        f"config/{ERA}/datasets.yaml", "AAA: {crossSection: TT, files: ../nanoaod/nano_tt_v12.root}"
    )
    finished.edit(f"config/{ERA}/processes.yaml", "[ DYto2L ]", "[ AAA, DYto2L ]")
    rewritten = finished.rewritten_by("HistMergerTask", era=ERA)
    assert all("/AAA/" in name or "/Hists_merged/" in name for name in rewritten)
    assert f"v1/AnaTuples_split/{ERA}/AAA/nano_tt_v12.root" in rewritten
    assert branches(finished) == before | {6: ("AnaTupleFileTask", ERA, "AAA", "nano_tt_v12")}


def test_a_test_run_and_the_full_production_leave_each_other_alone(dimuon):
    first = dimuon.rewritten_by("HistMergerTask", "--test", "10", era=ERA)
    assert all(name.startswith("v1/test_10/") for name in first)
    with pytest.raises(AssertionError):
        dimuon.assert_expected_histograms("output/v1/test_10", ERA)
    assert not (dimuon.root / "data/v1/costs").exists()
    assert len(dimuon.rewritten_by("HistMergerTask", era=ERA)) == len(first)
    later = dimuon.rewritten_by("AnaTupleFileTask", "--test", "20", "--branch", "0", era=ERA)
    assert [name.split("/")[1] for name in later] == ["test_20"]
    dimuon.assert_expected_histograms(eras=ERA)


def test_merged_files_of_an_earlier_grouping_are_removed(finished):
    merged = finished.root / f"output/v1/AnaTuples/{ERA}/DYto2L"
    options = ("--dataset", "DYto2L")
    finished.law(
        "AnaTupleMergeTask", *options, "--customisations", "nEventsPerFile.backgrounds=1", era=ERA
    )
    assert len(list(merged.glob("*.root"))) == 2
    finished.law("AnaTupleMergeTask", *options, era=ERA)
    assert [path.name for path in merged.glob("*.root")] == ["anaTuple_0.root"]


def test_expensive_stale_work_needs_a_decision_and_an_accepted_one_is_recorded(finished):
    finished.append("config/global.yaml", "driver: {stale_limit_hours: 0}")
    # The tuples took a moment each; say that they took an hour.
    costs = json.loads((finished.root / f"data/v1/costs/{ERA}.json").read_text())
    for rate in costs["rates"]["AnaTupleFileTask"].values():
        rate["seconds"] = 3600 * rate["units"]
    finished.write(f"data/v1/costs/{ERA}.json", json.dumps(costs))
    finished.append(PRODUCER, "UNUSED = 1")
    before = finished.outputs()

    refusal = finished.law("HistMergerTask", era=ERA, fails=True)
    assert "about 6 CPU hours" in refusal and f"changed: file {PRODUCER}" in refusal
    assert "6 stale units of AnaTupleFileTask are kept" in finished.law(
        "HistMergerTask", "--accept-stale", era=ERA
    )
    assert finished.outputs() == before and would_run(finished) == {}

    # One that has to be made again is labelled with the code that makes it.
    (finished.root / f"output/v1/AnaTuples_split/{ERA}/TT_v5/NanoAODv5_sample.root").unlink()
    (finished.root / f"output/v1/AnaTuples/{ERA}/TT_v5/anaTuple_0.root").unlink()
    finished.law("AnaTupleFileTask", "--redo-stale", era=ERA)
    assert {name.dataset for name in would_run(finished)} == {"TT_v5", ""}
    finished.law("HistMergerTask", "--redo-stale", era=ERA)
    finished.assert_expected_histograms(eras=ERA)
