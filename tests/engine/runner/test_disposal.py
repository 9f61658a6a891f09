"""A deleted intermediate causes no rerun until a consumer needs it."""

import shutil
from dataclasses import replace

import numpy as np
import pytest
import uproot

from FLAF.engine.core.policy import StepPolicy
from FLAF.engine.records.history import read_costs, write_costs
from FLAF.engine.records.workspace import Workspace
from FLAF.engine.runner.shell import Shell
from FLAF.physics.tuples.reader import open_tuples
from FLAF.registry.options import Choices
from FLAF.steps import launch, tuples
from FLAF.steps.inputs import BYTES_PER_EVENT
from tests.services.in_process import made_by
from tests.services.tiny import Tiny

ERA = "Run2_2018"
DELETING = Choices(delete_inputs_after_merge=True)
ONE_BY_ONE = StepPolicy("local", batch=True, tasks_per_job=1)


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


@pytest.fixture
def tiny(tmp_path):
    """Three files b, c and d that are merged in pairs, and whose own tuples are deleted."""
    tiny = Tiny(tmp_path)
    for number, name in enumerate("abcd"):
        tiny.nano(name, first=10 * number)
    tiny.configure(S=("b c d", {}))
    limit = int(2.5 * (tmp_path / "a.root").stat().st_size / BYTES_PER_EVENT)
    tiny.write("config/user_custom.yaml", f"nEventsPerFile: {{backgrounds: {limit}}}")
    made_by(tiny, "AnaTupleMergeTask", "E", DELETING)
    assert files(tiny, "AnaTuples_split") == []
    return tiny


@pytest.fixture
def opened(monkeypatch):
    """The keys of the NanoAOD files that tuples are made from."""
    keys, real = [], tuples.open_input
    monkeypatch.setattr(tuples, "open_input", lambda file: keys.append(file.key) or real(file))
    return keys


def merged_events(tiny):
    trees = (uproot.open(path)["Events"] for path in files(tiny, "AnaTuples"))
    return [tree["event"].array(library="np").tolist() for tree in trees]


def test_a_new_simulated_file_is_the_only_input_that_is_read_again(tiny, opened):
    tiny.configure(S=("a b c d", {}))
    # Making the old tuples again would be far above the limit on redone work.
    workspace = Workspace(tiny.root, "v1")
    costs = read_costs(workspace, ["E"])
    costs.rates["AnaTupleFileTask", "E"]["S"].seconds = 1e9
    write_costs(workspace, costs, "E")
    made_by(tiny, "AnaTupleMergeTask", "E", DELETING)
    assert opened == ["a"] and files(tiny, "AnaTuples_split") == []
    assert merged_events(tiny) == [list(range(20)), list(range(20, 40))]
    assert tiny.yields() == {"S": 100}
    # A copy says nothing of what it costs to make a tuple.
    assert read_costs(workspace, ["E"]).rates["AnaTupleFileTask", "E"]["S"].units == 4


def test_no_merged_file_is_replaced_before_its_tuples_are_restored(tiny, opened, monkeypatch):
    tiny.write("config/user_custom.yaml", "nEventsPerFile: {backgrounds: 1}")
    made_by(tiny, "AnaTupleFileListBuilderTask", "E")
    order, real = [], Shell._submit

    def submit(shell, jobs):
        restored = len(files(tiny, "AnaTuples_split"))
        order.extend(restored for job in jobs if job.step == "AnaTupleMergeTask")
        return real(shell, jobs)

    monkeypatch.setattr(Shell, "_submit", submit)
    # On a batch system, a merge that is ready goes before the remaining tuples.
    monkeypatch.setattr(launch, "step_policy", lambda *_, **__: ONE_BY_ONE)
    made_by(tiny, "AnaTupleMergeTask", "E")
    assert opened == [] and order == [3, 3, 3]
    assert merged_events(tiny) == [list(range(n, n + 10)) for n in (10, 20, 30)]


@pytest.mark.parametrize("fault", ["deleted", "cut short", "overwritten"])
def test_only_the_inputs_of_a_lost_merged_file_are_read_again(tiny, opened, fault):
    first = files(tiny, "AnaTuples")[0]
    first.write_bytes(bytes(first.stat().st_size - (fault == "cut short")))
    if fault == "deleted":
        first.unlink()
    tiny.configure(S=("a b c d", {}))
    made_by(tiny, "AnaTupleMergeTask", "E", DELETING)
    assert sorted(opened) == ["a", "b", "c"]
    assert merged_events(tiny) == [list(range(20)), list(range(20, 40))]


def test_nothing_is_restored_after_an_edit_or_by_force(tiny, opened):
    made_by(tiny, "AnaTupleMergeTask", "E", replace(DELETING, force=True))
    assert sorted(opened) == ["b", "c", "d"]
    tiny.configure(code="LIMIT = 1", S=("b c d", {}))
    made_by(tiny, "AnaTupleMergeTask", "E", DELETING)
    assert sorted(opened) == ["b", "b", "c", "c", "d", "d"]


def test_tuples_that_the_merge_has_changed_are_not_restored(tiny, opened):
    tiny.nano("c", first=20, x=np.full(10, 0.5, "f4"))
    made_by(tiny, "AnaTupleMergeTask", "E", DELETING)
    assert opened == ["c"]
    tiny.configure(S=("c d", {}))
    made_by(tiny, "AnaTupleMergeTask", "E", DELETING)
    assert opened == ["c", "c"]


def test_a_restored_tuple_has_all_that_the_deleted_one_had(dimuon, opened):
    def contents():
        found = {}
        for path in simulated_tuples(dimuon):
            with open_tuples([path]) as one:
                values = {name: (one.type_of(name), one.read(name).tolist()) for name in one.stored}
                found[path] = one.layout, one.id_checksums, repr(values) if one.rows else ""
        return found

    made_by(dimuon, "AnaTupleMergeTask")
    before = contents()
    assert any(layout.shifts and values for layout, _, values in before.values())
    made_by(dimuon, "AnaTupleMergeTask", choices=DELETING)
    assert contents() == {}
    opened.clear()
    shutil.rmtree(dimuon.root / "data/v1/AnaTupleFileListTask")
    made_by(dimuon, "HistMergerTask")
    assert opened == [] and contents() == before
    dimuon.assert_expected_histograms(eras=ERA)
