"""A deleted intermediate causes no rerun until a consumer needs it."""

import uproot

from FLAF.registry.options import Choices
from tests.services.in_process import made_by
from tests.services.tiny import Tiny

ERA = "Run2_2018"
DELETING = Choices(delete_inputs_after_merge=True)


def files(analysis, folder):
    return sorted((analysis.root / "output/v1" / folder).rglob("[!.]*.*"))


def simulated_tuples(analysis):
    return [path for path in files(analysis, "AnaTuples_split") if "Muon" not in path.parent.name]


def steps(names):
    return {name.step for name in names}


def test_tuples_deleted_after_the_merge_are_remade_only_for_a_merge_that_needs_them(dimuon):
    dimuon.law("HistMergerTask", "--delete-inputs-after-merge", era=ERA)
    dimuon.assert_expected_histograms(eras=ERA)
    assert simulated_tuples(dimuon) == []
    for step in ("AnaTupleFileTask", "AnaTupleMergeTask", "HistMergerTask"):
        assert made_by(dimuon, step) == []

    files(dimuon, f"AnaTuples/{ERA}/DYto2L")[0].unlink()
    assert made_by(dimuon, "HistMergerTask") == []
    made = made_by(dimuon, "AnaTupleMergeTask", choices=DELETING)
    assert [(name.step, name.dataset) for name in made] == [
        *[("AnaTupleFileTask", "DYto2L")] * 2,
        ("AnaTupleMergeTask", "DYto2L"),
    ]
    assert simulated_tuples(dimuon) == []


def test_split_histograms_go_once_every_variable_of_the_whole_is_merged(dimuon):
    dimuon.append("config/user_custom.yaml", "remove_merged_inputs: true")
    made_by(dimuon, "HistMergerTask", datasets=("Signal",))
    assert len(files(dimuon, "Hists_split")) == 1
    made_by(dimuon, "HistMergerTask", variables=("m_mumu",))
    assert len(files(dimuon, "Hists_split")) == 5
    assert steps(made_by(dimuon, "HistMergerTask")) == {"HistMergerTask"}
    assert files(dimuon, "Hists_split") == []
    assert made_by(dimuon, "HistFromNtupleProducerTask") == made_by(dimuon, "HistMergerTask") == []

    files(dimuon, "Hists_merged")[0].unlink()
    made = made_by(dimuon, "HistMergerTask")
    assert steps(made) == {"HistFromNtupleProducerTask", "HistMergerTask"}
    assert files(dimuon, "Hists_split") == []
    dimuon.assert_expected_histograms(eras=ERA)


def test_nothing_is_deleted_while_this_run_has_yet_to_read_it(dimuon):
    dimuon.write(
        "config/steps.yaml",
        "steps: { n: { run: 'ls */*/Signal/*.root | wc -l > n.txt', outputs: n.txt, "
        "inputs: [ AnaTuples_split/*/Signal/*.root, AnaTuples/*/Signal/*.root ] } }",
    )
    made_by(dimuon, "n", choices=DELETING)
    assert (dimuon.root / "output/v1/n.txt").read_text() == "2\n"
    assert simulated_tuples(dimuon) == []
    forced = Choices(delete_inputs_after_merge=True, force=True)
    assert steps(made_by(dimuon, "n", choices=forced)) >= {"AnaTupleFileTask", "n"}
    assert simulated_tuples(dimuon) == []


def test_a_new_data_file_is_the_only_input_that_is_read_again(tmp_path):
    tiny = Tiny(tmp_path)
    for name, first in {"a": 0, "b": 5, "new": 12, "mc": 100}.items():
        tiny.nano(name, first=first)
    tiny.configure(data=("A", "B"), A=("a", {}), B=("b", {}), S=("mc", {}))
    made_by(tiny, "AnaTupleMergeTask", "E", DELETING)
    assert [path.name for path in files(tiny, "AnaTuples_split")] == ["a.root", "b.root"]

    tiny.configure(data=("A", "B"), A=("a new", {}), B=("b", {}), S=("mc", {}))
    made = made_by(tiny, "AnaTupleMergeTask", "E", DELETING)
    assert [name.key for name in made if name.step == "AnaTupleFileTask"] == ["new"]
    merged = files(tiny, "AnaTuples")
    rows = {path.parent.name: uproot.open(path)["Events"].num_entries for path in merged}
    assert rows == {"A": 20, "B": 2, "S": 10}


def test_a_new_simulated_file_has_no_other_dataset_read_again(tmp_path):
    tiny = Tiny(tmp_path)
    for number, name in enumerate(("data", "s", "t", "new")):
        tiny.nano(name, first=100 * number)
    for stems in ("s", "s new"):
        tiny.configure(data=("A",), A=("data", {}), S=(stems, {}), T=("t", {}))
        made = made_by(tiny, "AnaTupleMergeTask", "E", DELETING)
    assert sorted(name.key for name in made if name.step == "AnaTupleFileTask") == ["new", "s"]
