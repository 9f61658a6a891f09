"""Every fast path gives what plain awkward gives, in value and in type."""

import pickle

import awkward as ak
import correctionlib.schemav2 as schema
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from FLAF.physics.events.arrays import FlatBacked, Values, plain
from FLAF.physics.events.particles import Objects
from FLAF.physics.events.records import FlatRecords
from FLAF.physics.kernels.lists import Lists
from FLAF.physics.kernels.numbers import Numbers

# Few distinct values, so that ties and threshold cases occur.
OBJECT = st.tuples(st.sampled_from([0.0, 10.0, 20.0, 20.5, 75.25]), st.integers(-2, 2))
EVENTS = st.lists(st.lists(OBJECT, max_size=4), max_size=6)


def both(events):
    counts = np.array([len(event) for event in events], np.int64)
    fields = {
        "x": np.array([x for event in events for x, _ in event], np.float64),
        "q": np.array([q for event in events for _, q in event], np.int64),
    }
    own = {name: Numbers(values) for name, values in fields.items()}
    ours = Objects(FlatRecords(None, int(counts.sum()), Lists(counts), own=own))
    return ours, ak.unflatten(ak.zip(fields), counts)


FAST = {
    "arithmetic": lambda o: np.sqrt(o.x) * o.q - 1,
    "per event into lists": lambda o: o.x / (1 + ak.num(o)),
    "numpy into lists": lambda o: np.arange(len(o)) + o.x,
    "object mask": lambda o: o[(o.x > 10) & ~(o.q == 0)],
    "two masks": lambda o: o[o.x > 0][o[o.x > 0].q < 1].x,
    "event mask": lambda o: o[ak.num(o) > 1],
    "second": lambda o: o[ak.num(o) > 1][:, 1],
    "last": lambda o: o.x[ak.num(o) > 0][:, -1],
    "leading two": lambda o: o[:, :2],
    "descending": lambda o: o[ak.argsort(o.x, ascending=False)],
    "ascending": lambda o: ak.argsort(o.x, axis=1),
    "sum of floats": lambda o: ak.sum(o.x, axis=1),
    "sum of integers": lambda o: ak.sum(o.q, axis=-1),
    "sum of masks": lambda o: ak.sum(o.x > 10, axis=1),
    "any": lambda o: ak.any(o.q, axis=1),
    "all": lambda o: ak.all(o.x > 0, axis=1),
    "count_nonzero": lambda o: ak.count_nonzero(o.x, axis=1),
    "firsts": lambda o: ak.firsts(o[o.x > 10]),
    "missing in arithmetic": lambda o: ak.firsts(o).x / ak.firsts(o[o.q > 0]).q > 5,
    "padded": lambda o: ak.pad_none(o, 2),
    "padded second": lambda o: ak.fill_none(ak.pad_none(o, 2)[:, 1].x, -99),
    "padded lists filled": lambda o: ak.fill_none(ak.pad_none(o.q, 3), 0.5),
    "mask filled": lambda o: ak.fill_none(ak.firsts(o).x > 10, False),
    "is_none": lambda o: ak.is_none(ak.firsts(o)),
    "where": lambda o: ak.where(o.q > 0, o.x, -1),
    "numpy where": lambda o: np.where(ak.num(o) > 1, 0.5, ak.num(o)),
    "flatten": lambda o: ak.flatten(o[o.q > 0].x),
    "with_field": lambda o: ak.with_field(o, o.x * 2, "y")[o.q > 0],
}
OTHERS = {
    "pairs": lambda o: ak.combinations(o[o.x > 0], 2, fields=["a", "b"]),
    "cartesian": lambda o: ak.cartesian({"a": o.x, "b": o}, nested=True),
    "max": lambda o: ak.max(o.x, axis=1),
    "argmax": lambda o: o[ak.argmax(o.x, axis=1, keepdims=True)],
    "missing into lists": lambda o: o.x - ak.firsts(o[o.q > 0]).x,
    "missing mask": lambda o: o[ak.firsts(o).x > 10],
    "where with missing": lambda o: ak.where(ak.num(o) > 0, ak.firsts(o).x, 0),
    "sum with missing": lambda o: ak.sum(ak.pad_none(o.x, 2), axis=1),
    "clipped": lambda o: ak.pad_none(o.x, 2, clip=True),
    "concatenate": lambda o: ak.concatenate([o.x, o.q], axis=1),
    "zip": lambda o: ak.zip({"a": o.x, "n": ak.num(o)}),
    "negative positions": lambda o: o[ak.local_index(o.x) - ak.num(o)],
    "tail": lambda o: o[:, 1:].x,
    "masked": lambda o: ak.mask(o.x, o.q > 0),
    "fields": lambda o: o[["q"]],
    "filled with another kind": lambda o: ak.fill_none(ak.firsts(o).x > 10, 0),
    "ours as an index": lambda o: plain(o.x)[o.q > 0],
    "pickled": lambda o: pickle.loads(pickle.dumps(o[o.x > 0])),
}


@given(EVENTS)
def test_operations_agree_with_plain_awkward(events):
    ours, reference = both(events)
    for name, operation in FAST.items():
        found, expected = operation(ours), operation(reference)
        assert isinstance(found, FlatBacked), name
        assert (found.tolist(), str(found.type)) == (expected.tolist(), str(expected.type)), name


@pytest.mark.parametrize("operation", OTHERS.values(), ids=OTHERS)
def test_other_operations_work_as_on_any_awkward_array(operation):
    for events in ([], [[]], [[(20.0, 1), (0.0, -1), (75.0, 2)], [], [(10.0, 0)]]):
        ours, reference = both(events)
        found, expected = operation(ours), operation(reference)
        assert (found.tolist(), str(found.type)) == (expected.tolist(), str(expected.type))


def test_a_position_that_an_event_lacks_is_an_error():
    ours, _ = both([[(1.0, 1)], []])
    with pytest.raises(IndexError):
        ours[:, 0]
    with pytest.raises(IndexError):
        ours[ak.Array([[1], []])]


def test_lists_of_other_lengths_do_not_broadcast():
    first, second = both([[(1.0, 1)], []])[0], both([[], [(1.0, 1)]])[0]
    with pytest.raises(ValueError, match="broadcast"):
        first.x + second.x


def test_nan_sorts_as_in_awkward():
    ours, reference = both([[(1.0, 0), (np.nan, 0), (3.0, 0)]])
    assert ak.argsort(ours.x).tolist() == ak.argsort(reference.x).tolist()


def test_correctionlib_takes_lists_as_they_are():
    double = schema.Correction(
        name="double",
        version=1,
        inputs=[schema.Variable(name="pt", type="real")],
        output=schema.Variable(name="w", type="real"),
        data=schema.Formula(
            nodetype="formula", expression="2*x", parser="TFormula", variables=["pt"]
        ),
    ).to_evaluator()
    pt = Values(Numbers(np.array([1.0, 2.0, 3.0]), Lists(np.array([2, 0, 1]))))
    assert double.evaluate(pt).tolist() == [[2, 4], [], [6]]


def test_a_numpy_array_can_be_changed_without_changing_its_source():
    ours, _ = both([[(1.0, 1)], []])
    table = ak.fill_none(ak.pad_none(ours.x, 2, clip=True), 0)
    for copy in (ak.to_numpy(table), table.to_numpy(), np.asarray(table)):
        copy += 5
        assert copy.tolist() == [[6, 5], [5, 5]]


def test_records_of_computed_values_are_in_memory_as_numba_needs():
    ours, _ = both([[(1.0, 1), (2.0, 1)], []])
    assert ak.combinations(ak.zip({"x": ours.x}), 2).layout.is_all_materialized


def test_a_name_that_the_analyst_gives_methods_keeps_them(monkeypatch):
    class Doubling(ak.Array):
        def doubled(self):
            return 2 * self.pt

    monkeypatch.setitem(ak.behavior, ("*", "Muon"), Doubling)
    ours, _ = both([[(1.0, 1)], []])
    assert ak.zip({"pt": ours.x, "phi": ours.x}, with_name="Muon").doubled().tolist() == [[2], []]
