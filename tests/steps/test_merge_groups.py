"""How many input events go into a merged tuple by default, and what a tuple is guessed to cost."""

import shutil

import pytest

from FLAF.steps import inputs
from FLAF.steps.planning.plan import Plan, Request
from tests.services.tiny import Tiny

MERGE = "AnaTupleMergeTask"


@pytest.fixture
def tiny(tmp_path, monkeypatch):
    """Four files, each of which counts as a million events."""
    monkeypatch.setattr(inputs, "events_in", lambda file: 1_000_000)
    tiny = Tiny(tmp_path)
    for number, name in enumerate("abcd"):
        tiny.nano(name, first=10 * number)
    tiny.configure(S=("a b c d", {}))
    return tiny


def planned(tiny, step):
    return Plan(tiny.root, Request(("E",), "v1")).units(step, "E", "S")


@pytest.mark.parametrize(
    ("settings", "files"),
    [
        ("compute_unc_variations: true", 2),
        ("compute_unc_variations: false", 1),
        ("{compute_unc_variations: true, nEventsPerFile: 10000000}", 1),
    ],
)
def test_simulation_with_variations_is_merged_in_smaller_groups(tiny, settings, files):
    tiny.write("config/user_custom.yaml", settings)
    assert len(planned(tiny, MERGE)) == files


@pytest.mark.parametrize(("earlier_default", "files"), [(10_000_000, 1), (2_000_000, 2)])
def test_merged_tuples_keep_their_groups_even_without_the_data_folder(
    tiny, monkeypatch, earlier_default, files
):
    tiny.write("config/user_custom.yaml", "compute_unc_variations: true")
    with monkeypatch.context() as earlier:
        earlier.setattr(inputs, "VARIED_EVENTS_PER_FILE", earlier_default)
        assert sum(unit.step == MERGE for unit in tiny.make(MERGE)) == files
    assert tiny.make(MERGE) == []
    shutil.rmtree(tiny.root / "data")
    assert not {unit.step for unit in tiny.make(MERGE)} & {MERGE, "AnaTupleFileTask"}


def test_the_guessed_cost_of_a_tuple_grows_with_the_listed_shifts(tiny):
    tiny.write("config/user_custom.yaml", "compute_unc_variations: true")
    assert planned(tiny, "AnaTupleFileTask")[0].recipe.guess == pytest.approx(2e-4)
    shifts = ", ".join(f"JES{n}: {{name: jes{n}}}" for n in range(30))
    tiny.write("config/E/weights.yaml", f"shape: {{{shifts}}}")
    assert planned(tiny, "AnaTupleFileTask")[0].recipe.guess == pytest.approx(5e-4)
