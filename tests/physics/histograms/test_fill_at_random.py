"""Filling equals a loop over events, whichever columns each variation changes.

The sizes are small, so that numbers of categories, variations and bins often coincide.
"""

import random
from bisect import bisect_right
from collections import defaultdict
from math import isnan, nan

import awkward as ak
import numpy as np
import pytest

from FLAF.composition import EventFactor
from FLAF.physics.histograms.fill import fill_pass
from FLAF.physics.histograms.settings import Axis, FillSettings
from FLAF.physics.histograms.split_file import EVENTS
from FLAF.physics.tuples.layout import Layout
from FLAF.physics.tuples.writer import TupleWriter

WAYS = "Up", "Down"
FACTOR = EventFactor("1 + f", (), {"ff": ("2 + f", "f")})


def draw_column(rng, name, rows):
    def number():
        return rng.choice([nan, 0.0, 0.5, 1.0]) if rng.random() < 0.2 else rng.uniform(-0.2, 1.2)

    draw = {
        "pts": lambda: [number() for _ in range(rng.randrange(3))],
        "bits": lambda: rng.randrange(2**12),
        "selected": lambda: rng.random() < 0.8,
        "weight": lambda: rng.uniform(-1, 2),
        "f": rng.random,
    }.get(name, number)
    return [draw() for _ in range(rows)]


def draw_tuple(rng, path):
    """Returns the columns, with each shift and weight variation changing some at random."""
    rows, names = rng.randint(1, 25), ["x", "y", "unused", "pts", "bits", "selected", "weight", "f"]
    shifts = rng.sample("abcde", rng.randrange(6))
    weights = rng.sample("pqrstu", rng.randrange(7))
    columns = {name: draw_column(rng, name, rows) for name in names}
    for systematic in (*shifts, *weights):
        changed = rng.sample(names, rng.randrange(3)) if systematic in shifts else ["weight"]
        for name, way in ((name, way) for name in changed for way in WAYS):
            columns[f"{name}__{systematic}{way}"] = draw_column(rng, name, rows)
    arrays = {
        name: ak.values_astype(ak.Array(values), "f8", including_unknown=True)
        if name.startswith("pts")
        else np.array(values)
        for name, values in columns.items()
    }
    with TupleWriter(path, Layout(False, tuple(shifts), tuple(weights), True)) as writer:
        writer.write(arrays)
    return columns, {*shifts, *weights}


def draw_axis(rng, categories):
    def edges():
        return tuple(np.linspace(0, 1, rng.choice([2, 3, 5, 7, 9, 400])).tolist())

    y = Axis("y", (0.0, 0.5, 1.0)) if rng.random() < 0.3 else None
    some = tuple(name for name in categories if rng.random() < 0.5) if rng.random() < 0.4 else ()
    expression = rng.choice(["x", "y", "pts"])
    return Axis(expression, edges(), y, ("a", "b") if y else (), some or None, rng.random() < 0.8)


def by_loop(files, axis, bit, variation, has_factor):
    """Returns sumw and sumw2 by bin and for "yield", and the number of NaN."""
    sums, nans = defaultdict(lambda: np.zeros(2)), 0
    for columns in files:
        names = "selected", "bits", "weight", "f", "y", axis.expression
        stored = [columns.get(f"{name}__{variation}", columns[name]) for name in names]
        for selected, bits, weight, f, y, values in zip(*stored, strict=True):
            if not (selected and bits >> bit & 1):
                continue
            weight *= {"ffUp": 2 + f, "ffDown": f}.get(variation, 1 + f) if has_factor else 1
            sums["yield"] += weight, weight**2
            for x in values if isinstance(values, list) else [values]:
                if isnan(x) or (axis.y and isnan(y)):
                    nans += 1
                    continue
                row = bisect_right(axis.y.edges, y) if axis.y else 0
                sums[row * (len(axis.edges) + 1) + bisect_right(axis.edges, x)] += weight, weight**2
    return sums, nans


@pytest.mark.parametrize("seed", range(100))
def test_any_mix_of_variations_categories_and_files_equals_a_loop(tmp_path, monkeypatch, seed):
    rng = random.Random(seed)
    for name, choices in {
        "fill._MANY_WEIGHTS": [2, 8],
        "weight_variations._WEIGHTS_AT_ONCE": [3, 4, 32],
        "weight_variations._VARIABLES_AT_ONCE": [2, 5],
        "weight_variations._BLOCK_ROWS": [(5, 5), (100, 100)],
    }.items():
        monkeypatch.setattr(f"FLAF.physics.histograms.{name}", rng.choice(choices))
    paths = [tmp_path / f"{number}.root" for number in range(rng.randint(1, 2))]
    files, systematics = zip(*(draw_tuple(rng, path) for path in paths), strict=True)
    cuts = {f"c{bit}": f"(bits & {2**bit}) != 0" for bit in range(rng.choice([1, 2, 3, 4, 8, 12]))}
    axes = {f"v{number}": draw_axis(rng, cuts) for number in range(rng.randint(1, 3))}
    factor = FACTOR if rng.random() < 0.3 else None
    varied = set().union(*systematics, FACTOR.systematics if factor else ())

    sources, rows = [[path] for path in paths], rng.choice([7, 100])
    filled = fill_pass(FillSettings(axes, cuts), sources, rows, factor=factor).histograms

    for name, axis in axes.items():
        found = filled[name].processes[EVENTS]
        assert filled[name].categories == (axis.categories or tuple(cuts))
        expected = {"", *(one + way for one in varied for way in WAYS if axis.variations)}
        assert set(found.variations) == expected
        bins, yields, nans = (np.zeros_like(one) for one in (found.bins, found.yields, found.nans))
        for at, category in enumerate(filled[name].categories):
            for row, variation in enumerate(found.variations):
                sums, nans[at, row] = by_loop(files, axis, int(category[1:]), variation, factor)
                yields[at, row] = sums.pop("yield", 0)
                for cell, pair in sums.items():
                    bins[at, row, cell] = pair
        np.testing.assert_allclose(found.bins, bins, rtol=1e-9, atol=1e-12)
        np.testing.assert_allclose(found.yields, yields, rtol=1e-9, atol=1e-12)
        np.testing.assert_array_equal(found.nans, nans)
