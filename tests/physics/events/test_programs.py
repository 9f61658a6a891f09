"""Random chains of operations give what plain awkward gives: values, None, empty lists, types."""

import random

import awkward as ak
import numpy as np
import pytest

from FLAF.physics.events import particles  # noqa: F401  (registers the four-vector methods)
from FLAF.physics.events.arrays import FlatBacked, adopted
from FLAF.physics.kernels import lazy


def collection(generator, events, extra):
    """Plain awkward fields with few distinct values, so that ties occur."""
    counts = generator.integers(0, generator.choice([1, 3, 5, 5]), events)
    choices = {
        "pt": [10.0, 20.0, 20.5, 75.25],
        "eta": [-2.0, 0.0, 0.5],
        "phi": [-3.0, 0.1, 3.1],
        "mass": [0.1, 15.0],
        "charge": [-1, 1],
        extra: [True, False],
    }
    return {
        name: ak.unflatten(generator.choice(values, counts.sum()), counts)
        for name, values in choices.items()
    }


def best(o, by):
    return o[ak.argmin(by, axis=-1, keepdims=True)]


def added(o, b):
    first, second, third = ak.unzip(ak.combinations(o, 3))
    return first + (second - third)


def assigned(o, b):
    o = ak.Array(o) if not isinstance(o, FlatBacked) else type(o)(o._flat)
    o["pt"] = o.pt * 2
    o["other"] = ak.firsts(b)
    return o


# Each takes the objects so far and another collection, and gives objects again.
STEPS = {
    "mask": lambda o, b: o[o.pt > 15],
    "mask by mass": lambda o, b: o[o.energy > 30],
    "sorted": lambda o, b: o[ak.argsort(o.pt, ascending=False)],
    "masked objects": lambda o, b: ak.mask(o, o.charge > 0),
    "masked events": lambda o, b: o.mask[ak.num(b) > 1],
    "reversed events": lambda o, b: o[::-1],
    "repeated events": lambda o, b: o[np.arange(len(o)) // 2],
    "first two": lambda o, b: o[:, :2],
    "tail": lambda o, b: o[:, 1:],
    "middle": lambda o, b: o[:, 1:3],
    "first": lambda o, b: o[:, 0],
    "last inside": lambda o, b: o[..., -1],
    "new axis": lambda o, b: o[:, None],
    "from the end": lambda o, b: o[ak.local_index(o) - ak.num(o, axis=-1)],
    "firsts": lambda o, b: ak.firsts(o),
    "inner firsts": lambda o, b: ak.firsts(o, axis=-1),
    "nth": lambda o, b: o.nth(1),
    "singletons": lambda o, b: ak.singletons(ak.firsts(o)),
    # For no lists, or lists that are not packed, the type that awkward gives is not fixed.
    "padded": lambda o, b: ak.pad_none(ak.to_packed(o), 2) if len(o) else o,
    "clipped": lambda o, b: ak.pad_none(o, 2, axis=-1, clip=True),
    "dropped": lambda o, b: ak.drop_none(o),
    "dropped inside": lambda o, b: ak.drop_none(o, axis=1),
    "flattened inside": lambda o, b: ak.flatten(o, axis=2),
    "unflattened": lambda o, b: ak.unflatten(ak.flatten(o), ak.num(o)),
    "irregular": lambda o, b: ak.from_regular(o),
    "packed": lambda o, b: ak.to_packed(o),
    "best": lambda o, b: best(o, abs(o.mass - 20)),
    "some positions": lambda o, b: o[ak.mask(ak.local_index(o.pt), o.pt > 15)],
    "pair sum": lambda o, b: (p := ak.combinations(o, 2, fields=["a", "b"])).a + p.b,
    "three": added,
    "with itself": lambda o, b: ak.combinations(o, 2, replacement=True, axis=-1)["1"],
    "best pair": lambda o, b: ak.firsts(best(p := ak.combinations(o, 2), p["0"].delta_r(p["1"])))[
        "1"
    ],
    "by indices": lambda o, b: o[ak.argcombinations(o, 2)["1"]],
    "cross sum": lambda o, b: sum(ak.unzip(ak.cartesian([o, b]))),
    "nested": lambda o, b: ak.cartesian({"o": o, "b": b, "pt": b.pt}, nested=["o"]).b,
    "cleaned": lambda o, b: o[ak.all(o.metric_table(b) > 1, axis=2)],
    "nearest": lambda o, b: o.nearest(b, metric=lambda x, y: abs(x.pt - y.pt), threshold=10),
    "plus leading": lambda o, b: o + ak.firsts(b),
    "plus total": lambda o, b: b.sum() + o,
    "total": lambda o, b: ak.sum(o, axis=-1),
    "scaled": lambda o, b: o * 2,
    "assigned": assigned,
    "new field": lambda o, b: ak.with_field(o, ak.num(b), "n"),
    "new optional field": lambda o, b: ak.with_field(o, ak.mask(o.pt, o.pt > 15), "hard"),
    "new mass": lambda o, b: ak.with_field(o, 1.5, "mass"),
    "zipped": lambda o, b: ak.zip({"o": o, "n": ak.max(b.pt, axis=1), "one": 1}).o,
    "zipped to a depth": lambda o, b: ak.zip([o, b], depth_limit=1)["0"],
    "rebuilt": lambda o, b: ak.zip(
        {"x": o.px, "y": o.py, "z": o.pz, "t": o.energy, "charge": o.charge}, with_name="Candidate"
    ),
    "renamed": lambda o, b: ak.with_name(o, "PtEtaPhiMCandidate"),
    "joined": lambda o, b: ak.concatenate([o, b], axis=1),
    "doubled": lambda o, b: ak.concatenate([o, o[:, :1]], axis=1),
    "either": lambda o, b: ak.where(o.pt > 15, o, ak.with_field(o, -o.eta, "eta")),
    "either collection": lambda o, b: ak.where(ak.num(b) > 1, ak.firsts(o), ak.firsts(b)),
}
# Each ends a chain.
RESULTS = {
    "objects": lambda o, b: o,
    "mass": lambda o, b: o.mass,
    "rapidity and pt": lambda o, b: o.pt * (o.rapidity > 0) + ak.num(b),
    "relative": lambda o, b: o.pt / ak.max(o.pt, axis=-1, keepdims=True),
    "against the leading": lambda o, b: o.delta_phi(ak.firsts(b)),
    "sum": lambda o, b: ak.sum(o.pt, axis=-1),
    "inner sum": lambda o, b: ak.sum(o.metric_table(b), axis=2),
    "inner order": lambda o, b: ak.argsort(o.metric_table(b), axis=2),
    "any": lambda o, b: ak.any(o.pt > 15, axis=1),
    "number": lambda o, b: ak.num(o),
    "is_none": lambda o, b: ak.is_none(o.mask[ak.num(b) > 0]),
    "inner is_none": lambda o, b: ak.is_none(o.pt, axis=-1),
    "filled": lambda o, b: ak.fill_none(o.pt, -1),
    "flat": lambda o, b: ak.flatten(o.pt),
    "chosen": lambda o, b: ak.where(o.charge > 0, o.pt, 0),
    "events": lambda o, b: o.pt[np.arange(len(o)) % 2 == 0],
    "pairs of numbers": lambda o, b: ak.combinations(o.pt, 2, fields=["a", "b"]),
    "indices": lambda o, b: ak.argcombinations(o, 3, replacement=True),
    "pairs": lambda o, b: ak.cartesian([o, b.pt], nested=True),
}


def compare(seed):
    """Runs one chain in both ways. The result is whether it ended in an array of ours."""
    generator, chooser = np.random.default_rng(seed), random.Random(seed)
    events = chooser.choice([0, 1, 4, 4, 7])
    fields = [collection(generator, events, extra) for extra in ("tight", "tagged")]
    expected, other = (ak.zip(one, with_name="Particle") for one in fields)
    found, ours = (
        ak.zip({name: adopted(values) for name, values in one.items()}, with_name="Particle")
        for one in fields
    )
    chain = []
    for table in [STEPS] * chooser.randint(1, 4) + [RESULTS]:
        name = chooser.choice(list(table))
        try:
            following = table[name](expected, other)
            assert isinstance(following, ak.Array)
        except Exception:
            # What awkward refuses for this shape is tested elsewhere.
            continue
        if "union[{" in str(following.type):
            # In joining lists that can be None, awkward at times loses the name of the objects.
            continue
        chain.append(name)
        expected, found = following, table[name](found, ours)
        assert str(found.type) == str(expected.type), (seed, chain)
    assert repr(found.tolist()) == repr(expected.tolist()), (seed, chain)
    return isinstance(found, FlatBacked)


@pytest.mark.parametrize("first", range(0, 300, 100))
def test_chains_of_operations_agree_with_plain_awkward(first, monkeypatch):
    monkeypatch.setattr(lazy, "BLOCK", 3)
    with np.errstate(all="ignore"):
        ours = sum(map(compare, range(first, first + 100)))
    assert ours > 70
