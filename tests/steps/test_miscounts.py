"""Inputs that would be miscounted give the right yield or a refusal. Each sample has 100 pb."""

import shutil

import numpy as np
import pytest
import uproot

from FLAF.errors import FlafError
from FLAF.physics.tuples import runs_tree
from FLAF.physics.tuples.summary import total
from FLAF.steps import file_lists, tuples
from FLAF.steps.planning import fixes
from FLAF.steps.planning.plan import Plan, Request
from tests.services.tiny import Tiny

WHOLE = {"run": [1], "genEventCount": [100], "genEventSumw": [100.0]}
FIRST_FOUR = np.arange(10) < 4


def scan(tiny, **more):
    """Four events of weight 2 are of M300, and six of weight 1 of M600."""
    runs = {"genEventCount_M300": [4], "genEventSumw_M300": [8.0]}
    runs |= {"genEventCount_M600": [6], "genEventSumw_M600": [6.0]}
    flags = {"GenModel_M300": FIRST_FOUR, "GenModel_M600": ~FIRST_FOUR}
    tiny.nano("scan", trees={"Runs": runs | more}, genWeight=1.0 + FIRST_FOUR, **flags)


def merged(tiny, name, first, counts, blocks=None, lhe=None, events=10):
    """Write what hadd makes of skims, each of which has one Runs entry with that many events."""
    runs = {"run": [1] * len(counts), "genEventCount": counts, "genEventSumw": np.double(counts)}
    trees = {"Runs": runs | ({"LHEScaleSumw": [[one, 1.0] for one in lhe]} if lhe else {})}
    if blocks:
        trees["LuminosityBlocks"] = {"run": [1] * len(blocks), "luminosityBlock": blocks}
    tiny.nano(name, events, first, trees=trees)


@pytest.fixture
def tiny(tmp_path):
    return Tiny(tmp_path)


def test_a_data_set_that_the_golden_json_rejects_whole_is_named(tiny, capsys):
    tiny.nano("b")
    tiny.nano("c", run=np.full(10, 200, "u4"))
    tiny.configure(["RunB", "RunC"], golden={"200": [[1, 1]]}, RunB=("b", {}), RunC=("c", {}))
    tiny.refuses("rejects all 10 events of the data set 'RunB'")
    tiny.make(test=5)
    assert "rejects all 5 events of the data set 'RunB' that --test" in capsys.readouterr().out
    tiny.configure(["Run"], golden={"200": [[1, 1]]}, Run=("b c", {}))
    assert list(tiny.yields().values()) == [10]


def test_a_rescaled_skim_is_normalised_to_the_events_before_it(tiny):
    tiny.nano("a", skimRescaleGenWeight=np.full(10, 10.0))
    tiny.nano("b", first=10, skimRescaleGenWeight=np.full(10, 30.0))
    tiny.configure(S=("a b", {}))
    tiny.refuses("normalization: rescaled")
    tiny.configure(S=("a b", {"normalization": "rescaled"}))
    assert tiny.yields() == {"S": 100 * 20 / 400}


def test_pieces_that_repeat_a_runs_tree_count_it_once(tiny):
    for name, first in (("p1", 0), ("p2", 5)):
        tiny.nano(name, 5, first, trees={"Runs": WHOLE})
    tiny.nano("q", 5, 10, trees={"Runs": WHOLE | {"genEventSumw": [50.0]}})
    tiny.configure(S=("p1 p2 q", {"normalization": "runs"}))
    tiny.refuses("p1.root and p2.root of the dataset 'S' have the same Runs tree")

    tiny.configure(S=("p1 p2 q", {"normalization": "runs_per_file"}))
    assert tuples.STEP not in {unit.step for unit in tiny.make()}
    assert tiny.yields() == {"S": 100 * 15 / 250}
    tiny.configure(S=("p1 p2 q", {"normalization": "shared_runs"}))
    assert tiny.yields() == {"S": 100 * 15 / 150}


@pytest.mark.parametrize("blocks", [None, [1, 2, 1, 2]])
def test_pieces_that_were_merged_into_one_file_count_their_runs_entry_once(tiny, blocks):
    merged(tiny, "hadd", 0, [100, 100], blocks)
    tiny.configure(S=("hadd", {"normalization": "runs"}))
    tiny.refuses("hadd.root of the dataset 'S' has the same Runs entry more than once")
    tiny.configure(S=("hadd", {"normalization": "runs_per_file"}))
    assert tiny.yields() == {"S": 5}
    merged(tiny, "third", 10, [100], blocks and [1, 2])
    tiny.configure(S=("hadd third", {"normalization": "shared_runs"}))
    assert tiny.yields() == {"S": 20}


def test_pieces_of_several_files_count_once_however_they_were_merged(tiny):
    """There were three files of 100 events, each with its own block and LHE sum."""
    merged(tiny, "m1", 0, [100, 100], [1, 2], lhe=[1.1, 1.2])
    merged(tiny, "m2", 10, [100, 100], [2, 3], lhe=[1.2, 1.3])
    merged(tiny, "m3", 20, [100, 100, 100], [3, 3, 1], lhe=[1.3, 1.3, 1.1])
    tiny.configure(S=("m1 m2", {"normalization": "runs"}))
    tiny.refuses("m1.root and m2.root of the dataset 'S' have the same Runs tree, or part of it")
    tiny.configure(S=("m1 m2 m3", {"normalization": "shared_runs"}))
    assert tiny.yields() == {"S": 10}
    merged(tiny, "plain", 0, [100, 100, 100], [3, 3, 1])
    tiny.configure(S=("plain", {"normalization": "shared_runs"}))
    tiny.refuses("List the pieces themselves")


@pytest.mark.parametrize(
    ("file", "expected"),
    [
        ({"counts": [100, 100], "blocks": [1, 2]}, 5),
        ({"counts": [100, 100], "blocks": [1, 1], "lhe": [1.1, 1.2]}, 5),
        ({"counts": [150, 50, 0, 0]}, 5),
        ({"counts": [5, 5]}, 100),
    ],
)
def test_merged_skims_of_different_files_need_no_answer(tiny, file, expected):
    merged(tiny, "hadd", 0, **file)
    tiny.configure(S=("hadd", {"normalization": "runs"}))
    assert tiny.yields() == {"S": expected}


def test_shared_runs_count_once_in_borrowed_tuples_that_were_merged_apart(tiny):
    for name, first in (("p1", 0), ("p2", 5)):
        tiny.nano(name, 5, first, trees={"Runs": WHOLE})
    tiny.configure(S=("p1 p2", {"normalization": "shared_runs"}))
    tiny.write("config/user_custom.yaml", "nEventsPerFile: 1")
    assert sum(unit.step == "AnaTupleMergeTask" for unit in tiny.make("AnaTupleMergeTask")) == 2
    (tiny.root / "output/v1").rename(tiny.root / "output/theirs")
    shutil.rmtree(tiny.root / "data")
    assert tiny.yields(ana_tuple_version="theirs") == {"S": 10}


def test_skims_of_different_files_with_equal_sums_need_no_answer(tiny):
    for block in (1, 2):
        blocks = {"run": [1], "luminosityBlock": [block]}
        tiny.nano(f"s{block}", 5, 5 * block, trees={"Runs": WHOLE, "LuminosityBlocks": blocks})
    tiny.configure(S=("s1 s2", {"normalization": "runs"}))
    assert tiny.yields() == {"S": 5}


def test_each_point_of_a_scan_gets_its_own_cross_section(tiny):
    scan(tiny)
    tiny.nano("other", first=10, GenModel_M600=np.ones(10, bool))
    tiny.configure(S=("scan other", {}))
    tiny.refuses("signal scan of the models M300, M600")
    tiny.configure(S=("scan other", {"genModel": "all"}))
    assert tuples.STEP not in {unit.step for unit in tiny.make()}
    tiny.configure(S=("scan other", {"genModel": "M30"}))
    tiny.refuses("Did you mean 'M300'")

    # This keeps 3 of the 4 events of M300, and all 16 of M600.
    code = "producer.cut(lambda e: e.event > 0, name='not_first')"
    points = {name: ("scan other", {"genModel": name}) for name in ("M300", "M600")}
    tiny.configure(code=code, **points)
    assert tiny.yields() == {"M300": 75, "M600": 100}


def test_a_point_of_a_skimmed_scan_takes_its_own_sum_from_the_runs_tree(tiny):
    scan(tiny, genEventCount_M300=[40], genEventSumw_M300=[80.0])
    tiny.configure(S=("scan", {"genModel": "M300", "normalization": "runs"}))
    assert tiny.yields() == {"S": 10}


def test_a_simulated_file_counts_once_in_an_era(tiny):
    tiny.nano("a")
    shutil.copy(tiny.root / "a.root", tiny.root / "retry.root")
    tiny.configure(S=("a retry", {}))
    tiny.refuses("retry.root of S is a copy of a.root")
    tiny.configure(S=("a", {}), T=("retry", {}))
    tiny.refuses("retry.root of T is also in S")
    tiny.configure(S=("a", {}), T=("a", {"allowRepeatedEvents": True}))
    assert tiny.yields() == {"S": 100, "T": 100}


def test_files_are_refused_for_the_same_events_and_not_for_the_same_event_numbers(tiny, capsys):
    x1 = np.random.default_rng(1).random(400)
    tiny.nano("a", 200, Generator_x1=x1[:200])
    tiny.nano("renumbered", 200, Generator_x1=x1[200:])
    tiny.nano("half", 200, 100, Generator_x1=x1[100:300])
    tiny.configure(S=("a renumbered", {}))
    assert tiny.yields() == {"S": 100}
    assert "share event ids" not in capsys.readouterr().out
    tiny.configure(S=("a half", {}))
    tiny.refuses("a.root and half.root of the dataset 'S' hold the same generated events")


@pytest.mark.parametrize(
    ("branch", "more", "warns"),
    [("GenMET_phi", {"Generator_x1": np.zeros(200)}, False), ("MET_pt", {}, True)],
)
def test_other_values_tell_repeated_events_in_a_particle_gun_or_a_skim(
    tiny, capsys, branch, more, warns
):
    values = np.random.default_rng(1).random(400)
    for name, first, start in (("a", 0, 0), ("renumbered", 0, 200), ("half", 100, 100)):
        tiny.nano(name, 200, first, **{branch: values[start : start + 200]}, **more)
    tiny.configure(S=("a renumbered", {}))
    assert tiny.yields() == {"S": 100}
    assert ("share event ids" in capsys.readouterr().out) == warns
    for files in ("a half", "a renumbered half"):
        tiny.configure(S=(files, {}))
        tiny.refuses("a.root and half.root of the dataset 'S' hold the same generated events")


def test_restarted_event_numbers_may_agree_in_a_rounded_value_by_chance(tiny):
    x1 = np.random.default_rng(1).random((2, 10))
    x1[1, :2] = x1[0, :2]
    tiny.nano("a", Generator_x1=x1[0])
    tiny.nano("b", Generator_x1=x1[1])
    tiny.configure(S=("a b", {}))
    assert tiny.yields() == {"S": 100}


def test_equal_event_ids_without_kinematics_give_a_warning(tiny, capsys):
    tiny.nano("a")
    tiny.nano("b", first=5)
    tiny.configure(S=("a b", {}))
    tiny.make("AnaTupleFileListTask")
    assert "a.root and b.root of the dataset 'S' share event ids" in capsys.readouterr().out


def test_an_interference_sample_keeps_its_sign(tiny):
    tiny.nano("a", genWeight=np.array([-1.0] * 7 + [1.0] * 3))
    tiny.nano("b")
    tiny.configure(S=("a", {"crossSection": -5}))
    assert tiny.yields() == {"S": -5}
    tiny.make("HistPlotTask")
    tiny.configure(S=("a", {"crossSection": 5}))
    tiny.refuses("total weight of -4 .* to 5 pb")
    tiny.configure(S=("b", {"crossSection": -5}))
    tiny.refuses("total weight of 10 .* to -5 pb")


def run_as_the_first_release(tiny):
    """It made none of the checks, and noted none."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(file_lists, "checked_total", lambda _, f, __: (total(f.values()), []))
        patch.setattr(runs_tree, "RESCALE", "unknown")
        patch.setattr(runs_tree, "models_in", lambda *_: ())
        patch.setattr(runs_tree, "keyed_entries", lambda *_: [])
        patch.setattr(fixes, "FIXES", ())
        tiny.make()
    shutil.rmtree(tiny.root / "data/v1/InputFileTask/E/checked")


def look(tiny):
    plan = Plan(tiny.root, Request(("E",), "v1"), read_only=True)
    plan.selected("HistMergerTask", "E")
    return plan.remarks()


@pytest.mark.parametrize(
    ("files", "keys", "fault"),
    [
        ("plain", {"data": ["S"], "golden": {"9": [[1, 1]]}}, "golden JSON rejects"),
        ("rescaled", {}, "is a skim"),
        ("p1 p2", {"normalization": "runs"}, "same Runs tree"),
        ("plain_skim hadd", {"normalization": "runs"}, "same Runs entry"),
        ("scan", {}, "signal scan"),
    ],
)
def test_a_wrong_result_of_the_first_release_is_not_called_fresh(tiny, files, keys, fault):
    tiny.nano("plain")
    tiny.nano("rescaled", skimRescaleGenWeight=np.full(10, 10.0))
    tiny.nano("p1", 5, trees={"Runs": WHOLE})
    tiny.nano("p2", 5, 5, trees={"Runs": WHOLE})
    tiny.nano("plain_skim", 50, 100, trees={"Runs": WHOLE})
    merged(tiny, "hadd", 0, [70, 70])
    scan(tiny)
    settings, own = (keys, {}) if "data" in keys else ({}, keys)
    tiny.configure(**settings, S=(files, own))
    run_as_the_first_release(tiny)
    assert "the next run checks" in look(tiny)[0]
    tiny.refuses(fault)
    with pytest.raises(FlafError, match=fault):
        look(tiny)


def test_a_right_result_of_the_first_release_stays_fresh(tiny):
    tiny.nano("a")
    scan(tiny)
    code = "producer.cut(lambda e: e.x > hasattr(e, 'GenJet'), name='any')"
    tiny.configure(code=code, A=("a", {}), S=("scan", {}))
    run_as_the_first_release(tiny)
    tiny.refuses("signal scan")
    tiny.configure(code=code, A=("a", {}), S=("scan", {"genModel": "all"}))
    assert tiny.make() == []
    assert look(tiny) == []


@pytest.mark.parametrize(
    "body",
    [
        "return e.HLT.New if hasattr(e.HLT, 'New') else e.HLT.Old",
        "return getattr(e, 'HLT_New', e.HLT_Old)",
        "try:\n  return e.HLT.New\n except AttributeError:\n  return e.HLT.Old",
        "try:\n  return e.HLT.New\n except Exception:\n  return e.HLT.Old",
        "try:\n  return e.HLT.New\n except:\n  return e.HLT.Old",
        "try:\n  return e.HLT['New']\n except Exception:\n  return e.HLT.Old",
    ],
)
def test_tuples_of_the_first_release_are_redone_if_their_code_probed_a_trigger(tiny, body):
    tiny.nano("a", HLT_Old=np.ones(10, bool))
    tiny.configure(code=f"@producer.cut\ndef fired(e):\n {body}", S=("a", {}))
    run_as_the_first_release(tiny)
    assert tuples.STEP in {unit.step for unit in tiny.make("AnaTupleFileTask")}
    assert tiny.yields() == {"S": 100}


def test_a_hist_tuple_of_the_first_release_is_redone_if_its_code_varied_the_pdf(tiny):
    tiny.nano("a")
    tiny.configure(S=("a", {}))
    tiny.write("config/user_custom.yaml", "histTupleDef: later.py")
    call = "corrections.lhe_pdf(e, 'hessian', allow_missing=True)"
    code = f"producer = Producer()\nproducer.weight(lambda e: {call}, name='theory')"
    tiny.write("later.py", f"from FLAF import Producer, corrections\n{code}")
    run_as_the_first_release(tiny)
    assert min(unit.step for unit in tiny.make("HistTupleProducerTask")) == "HistTupleProducerTask"


@pytest.mark.parametrize(("factor", "redone"), [("1 / e.weight", True), ("e.x", False)])
def test_a_hist_tuple_of_the_first_release_is_redone_if_it_read_the_weight(tiny, factor, redone):
    tiny.nano("a")
    tiny.configure(S=("a", {}))
    tiny.write("config/user_custom.yaml", "histTupleDef: later.py")
    code = f"producer = Producer()\n@producer.weight\ndef w(e):\n return {factor}"
    tiny.write("later.py", f"from FLAF import Producer\n{code}")
    run_as_the_first_release(tiny)
    assert bool(tiny.make("HistTupleProducerTask")) == redone


def test_a_misspelt_shift_in_a_hist_tuple_does_not_switch_its_systematic_off(tiny):
    tiny.nano("a")
    tiny.configure(S=("a", {}))
    tiny.write("config/user_custom.yaml", "histTupleDef: later.py")
    code = "producer.shift('x', name='tes')(lambda e, sign: e.x + 0.1 * sign)\n"
    code += "producer.weight(lambda e: 1 + 0.5 * e.shift_sign('tse'), name='sf')"
    tiny.write("later.py", f"from FLAF import Producer\nproducer = Producer()\n{code}")
    tiny.refuses("no shift 'tse'")
    tiny.edit("later.py", "'tse'", "'tes'")
    assert tiny.yields() == {"S": 100, "S_tesUp": 150, "S_tesDown": 50}


def test_a_file_that_is_replaced_on_a_server_is_made_again(tiny, webdav):
    for name in ("S", "T"):
        tiny.nano(name)
        webdav.put(tiny.root / f"{name}.root", f"{name}/a.root")
    code = "producer.cut(lambda e: e.event < 10, name='low')"
    tiny.configure(code=code, **{n: ("", {"files": [f"{webdav.url}{n}/*.root"]}) for n in "ST"})
    assert tiny.yields() == {"S": 100, "T": 100}
    tiny.nano("S", first=7)
    webdav.put(tiny.root / "S.root", "S/a.root")
    assert tiny.yields() == {"S": 30, "T": 100}


def test_fetched_outputs_each_have_their_own_name(tiny):
    tiny.nano("a", 3)
    tiny.nano("b", 4)
    tiny.configure(S=("a", {}), T=("b", {}))
    tiny.make("AnaTupleMergeTask")
    tiny.law("AnaTupleMergeTask", "--fetch-output", "0,a,fetched", era="E")
    assert {
        path.name[path.name.index("AnaTuples") :]: uproot.open(path)["Events"].num_entries
        for path in (tiny.root / "fetched").iterdir()
    } == {"AnaTuples__E__S__anaTuple_0.root": 3, "AnaTuples__E__T__anaTuple_0.root": 4}
