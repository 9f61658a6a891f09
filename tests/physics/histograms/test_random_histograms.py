"""Split files of random shapes are followed to plots and tables, and compared with plain loops.

For more seeds, set FLAF_SEEDS.
"""

import os
from itertools import product
from math import hypot, inf
from random import Random

import numpy as np
import pytest
import uproot

from FLAF.composition import (
    Alternative,
    DataDriven,
    EventFactor,
    Extrapolation,
    Subsample,
    TransferRatio,
)
from FLAF.physics.histograms.efficiency import CategoryPair
from FLAF.physics.histograms.eras import Eras
from FLAF.physics.histograms.merged_file import read_merged, write_merged
from FLAF.physics.histograms.merging import merge
from FLAF.physics.histograms.results import Histograms, Sums
from FLAF.physics.histograms.settings import Axis, Composition, MergeSettings, Overlap, Part, View
from FLAF.physics.histograms.split_file import EVENTS, entry_name, write_split
from FLAF.physics.plots.content import content_of
from FLAF.physics.plots.maps import maps_of
from FLAF.physics.plots.settings import PlotSettings, Style
from FLAF.physics.tables.yields import TOTAL, event_yields, histogram_yields
from tests.physics.histograms import by_hand
from tests.physics.histograms.by_hand import YIELD

SYSTEMATICS = [
    *([f"{name}Up", f"{name}Down"] for name in ("jes", "jesUp", "pu", "pdf")),
    *(
        [f"{stem}.{n + 1}" for n in range(int(stem[-1]))]
        for stem in ("pdf.hessian1", "pdf.hessian2", "pdf.replicas3", "scale.envelope2")
    ),
]
SYMMETRIES = ["up", "down", "average"]
ROLES = {"A": "background", "B": "background", "QCD": "background", "S": "signal", "Data": "data"}


def some(random, items, least=0, most=3):
    return random.sample(list(items), random.randint(least, min(most, len(items))))


def assert_close(found, expected):
    np.testing.assert_allclose(found, expected, rtol=1e-9, atol=1e-7, equal_nan=False)


class Era:
    """Draws split files and a composition, and works out the processes by hand."""

    def __init__(self, random, folder, categories, edges):
        self.random, self.folder, self.categories, self.edges = random, folder, categories, edges
        #: In ROOT's order.
        self.bins = [cell[::-1] for cell in product(*(range(len(e) + 1) for e in edges[::-1]))]
        self.files, self.filled = {}, {}
        folder.mkdir()
        names = [*some(random, "ABS", 1), "Data"]
        self.subsamples = {
            name: self.samples(name, 1) for name in some(random, names, len(names), 4)
        }
        simulated = [one for name in names[:-1] for one in self.subsamples[name]]
        self.unvaried = {n: some(random, simulated) for n in some(random, ["jes", "pdf"])}
        self.symmetries = {n: random.choice(SYMMETRIES) for n in some(random, ["jes", "pu"])}
        self.alternatives = {name: self.alternatives_of(name) for name in some(random, names[:-1])}
        self.expected = {name: self.process(name, "") for name in names}
        estimates = {}
        if len(categories) > 1 and random.random() < 0.7:
            recipe = estimates["QCD"] = self.recipe(names[:-1])
            weighted = {name: self.process(name, "QCD" * bool(recipe.factor)) for name in names}
            estimate = by_hand.estimated(recipe, self.expected, weighted)
            self.expected["QCD"] = by_hand.symmetrised(estimate, recipe.symmetries)
        parts = self.subsamples, self.alternatives, self.unvaried, self.symmetries, estimates
        self.path = folder / "merged.root"
        merged = merge(MergeSettings("x", ("Data",)), Composition(*parts), self.files.__getitem__)
        write_merged(merged, self.path)

    def samples(self, stem, least):
        found = []
        for _ in range(self.random.randint(least, 1 + 2 * least)):
            dataset = f"{stem}{len(self.files)}"
            own = [Subsample(dataset, cut) for cut in some(self.random, ["", "a", "b"], 1, 1)]
            self.files[dataset] = [self.split(own, n) for n in range(self.random.randint(1, 2))]
            found += own
        return tuple(found)

    def split(self, subsamples, number):
        random, dataset, entries = self.random, subsamples[0].dataset, []
        for subsample, estimate in product(subsamples, ["", "QCD"]):
            categories = random.sample(self.categories, len(self.categories))
            is_data = dataset.startswith("Data")
            systematics = [["ffUp", "ffDown"]] * bool(estimate and random.random() < 0.5)
            systematics += [] if is_data else some(random, SYSTEMATICS)
            names = [name for own in systematics for name in own]
            names = ["", *random.sample(names, len(names))]

            def drawn(cell, is_data=is_data):
                if is_data:
                    return (1000.0 * (cell == YIELD) + random.randint(0, 9),) * 2
                return (
                    (0.0, 0.0)
                    if random.random() < 0.3
                    else (random.uniform(-1, 3), random.random())
                )

            keys = list(product(categories, [*self.bins, YIELD]))
            cells = {name: {key: drawn(key[1]) for key in keys} for name in names}
            self.filled.setdefault((subsample, estimate), []).append(cells)
            sums = Sums(
                tuple(names),
                np.array(
                    [[[cells[n][c, b] for b in self.bins] for n in names] for c in categories]
                ),
                np.array([[cells[n][c, YIELD] for n in names] for c in categories]),
                np.diag([1 + self.categories.index(one) for one in categories]),
                np.zeros((len(categories), len(names)), np.int64),
            )
            x, *y = map(np.array, self.edges)
            name = entry_name("x", subsample.selection, estimate)
            more = {"y_edges": y[0], "var_list": ("u", "v")} if y else {}
            entries.append(
                (Axis("x", ()), Histograms(name, x, tuple(categories), {EVENTS: sums}, **more))
            )
        write_split(entries, path := self.folder / f"{dataset}_{number}.npz")
        return path

    def alternatives_of(self, process):
        """Two sub-processes may each have samples for the same systematic."""
        random, found = self.random, []
        for name in some(random, ["tune", "mass"], 1):
            replaced = tuple(some(random, self.subsamples[process], 1))
            symmetry, cut = random.choice([None, *SYMMETRIES]), random.randint(0, 2)
            for own in filter(None, (replaced[:cut], replaced[cut:])):
                sides = self.samples("Up", 0), self.samples("Down", 0)
                found.append(Alternative(name, own, *sides, symmetry))
        return tuple(found)

    def recipe(self, simulated):
        random = self.random
        predicted = some(random, self.categories, 1, len(self.categories) - 1)
        others = [one for one in self.categories if one not in predicted]
        extrapolations = {}
        for category in predicted:
            ratio = TransferRatio(*random.choices(others, k=2), random.choice(["tf", "tf2"]))
            extrapolations[category] = Extrapolation(
                random.choice(others), random.choice([0.7, ratio])
            )
        factor = random.choice([None, EventFactor("f", ())])
        symmetries = {"ff": random.choice(SYMMETRIES)} if random.random() < 0.5 else {}
        return DataDriven(
            ("Data",), tuple(some(random, simulated)), extrapolations, factor, symmetries
        )

    def process(self, name, estimate):
        def summed(subsamples):
            parts = []
            for one in subsamples:
                whole = by_hand.added(self.filled[one, estimate])
                out = [name for name, own in self.unvaried.items() if one in own]
                ends = [name + way for name in out for way in ("Up", "Down")]
                parts.append(
                    {n: c for n, c in whole.items() if n not in ends and n.split(".")[0] not in out}
                )
            return by_hand.added(parts)

        total = summed(self.subsamples[name])
        alternatives = self.alternatives.get(name, ())
        for systematic, symmetry in {one.name: one.symmetry for one in alternatives}.items():
            own = [one for one in alternatives if one.name == systematic]
            kept = [s for s in self.subsamples[name] if all(s not in one.replaces for one in own)]
            for way in ("Up", "Down"):
                side = [s for one in own for s in getattr(one, way.lower()) or one.replaces]
                total[systematic + way] = summed(kept + side)[""]
            total = by_hand.symmetrised(total, {systematic: symmetry} if symmetry else {})
        return by_hand.symmetrised(total, self.symmetries)


def assert_holds(histograms, expected, categories):
    assert set(histograms.processes) == set(expected)
    for process, histogram in expected.items():
        histogram, found, wanted = by_hand.combined(histogram), [], []
        assert {"", *histograms.variations(process)} == set(histogram)
        for variation, category in product(histogram, categories):
            sumw, sumw2 = histograms.bins(category, process, variation, flow=True)
            assert sumw2.min() >= 0
            for cell in np.ndindex(sumw.shape):
                found.append((sumw[cell], sumw2[cell]))
                wanted.append(histogram[variation].get((category, cell), (0, 0)))
            found.append(histograms.event_yield(category, process, variation))
            wanted.append(histogram[variation][category, YIELD])
        assert_close(found, wanted)


def assert_uproot_reads(random, era):
    expected = {
        f"{category}/{process}{'_' * bool(variation)}{variation}": (cells, category)
        for process, histogram in era.expected.items()
        for variation, cells in by_hand.combined(histogram).items()
        for category in era.categories
    }
    with uproot.open(era.path) as file:
        assert set(file.keys(filter_classname="TH*", cycle=False)) == set(expected)
        for name in some(random, expected, 1, 6):
            (cells, category), found = expected[name], file[name]
            assert [axis.edges().tolist() for axis in found.axes] == era.edges
            sumw, sumw2 = found.values(flow=True), found.variances(flow=True)
            assert_close(
                [(sumw[b], sumw2[b]) for b in era.bins], [cells[category, b] for b in era.bins]
            )


def assert_efficiencies(era):
    """Each member has an efficiency of its own, and these are combined."""
    (above, below), merged = era.categories[:2], read_merged(era.path)
    processes = [name for name in "AB" if name in era.expected]
    total = by_hand.added([era.expected[name] for name in processes])
    pair = CategoryPair(merged.only([above]), merged.only([below]))
    for at, cell in enumerate(era.bins[1:-1]):
        if all(cells[below, cell][0] > 0.01 for cells in total.values()):
            ratios = {n: {0: (c[above, cell][0] / c[below, cell][0], 0)} for n, c in total.items()}
            for variation, cells in by_hand.combined(ratios).items():
                assert_close(pair.efficiency(processes, variation).value[at], cells[0][0])


def assert_blinding(random, era):
    spans = [
        [sorted(random.sample(range(-1, 9), 2)) for _ in some(random, "12")] for _ in era.edges
    ]
    blinded, category = read_merged(era.path).blinded(*spans), random.choice(era.categories)
    sumw = blinded.to_hist(category, "Data").values(flow=True)
    for cell in era.bins:
        bounds = [[-inf, *edges, inf][n : n + 2] for n, edges in zip(cell, era.edges, strict=True)]
        each = zip(bounds, spans, strict=True)
        if any(start < high and low < end for (start, end), own in each for low, high in own):
            assert np.isnan(sumw[cell])
        else:
            assert sumw[cell] == era.expected["Data"][""][category, cell][0]


def cell_in(view, edges):
    """Returns the function that gives the cell in which a bin is shown."""

    def new_cell(cell):
        found = []
        for number, old, new in zip(cell, edges, (view.rebin, view.y_rebin), strict=False):
            new = new or old
            at = sum(edge in new for edge in old[:number])
            if view.overflow == "drop" and at in (0, len(new)):
                return None
            found.append(min(max(at, 1), len(new) - 1))
        return tuple(found)

    return new_cell


@pytest.mark.parametrize("seed", range(int(os.environ.get("FLAF_SEEDS", 15))))
def test_every_number_is_that_of_plain_loops(tmp_path, seed):
    random = Random(seed)
    categories = some(random, ["a", "a-b", "a_b", "c"], 1, 4)
    edges = [sorted(some(random, [0.0, 1.0, 3.0, 7.0], 2, 4)) for _ in range(1 + (seed % 3 == 0))]
    eras = {
        name: Era(random, tmp_path / name, categories, edges) for name in some(random, "EFG", 1)
    }
    for era in eras.values():
        assert_uproot_reads(random, era)
        assert_blinding(random, era)
        if len(edges) == 1 and len(categories) > 1 and era.expected.keys() & {"A", "B"}:
            assert_efficiencies(era)
        processes, own = some(random, era.expected, 1, 5), some(random, categories, 1, 4)
        found = read_merged(era.path, processes, own)
        assert_holds(found, {name: era.expected[name] for name in processes}, own)
        if random.random() < 0.05:
            with uproot.update(era.path) as file:
                file["note"] = "ROOT's part is read instead of the arrays"
            assert_holds(read_merged(era.path), era.expected, categories)
            era.expected = {name: by_hand.combined(one) for name, one in era.expected.items()}

    category = random.choice(categories)
    rebin, *y = (random.choice([None, tuple(sorted(some(random, one, 2, 4)))]) for one in edges)
    view = View(rebin, random.choice(["fold", "drop"]), y_rebin=y[0] if y else None)
    parts = {
        Part(name, process): by_hand.regrouped(histogram, category, cell_in(view, edges))
        for name, era in eras.items()
        for process, histogram in era.expected.items()
    }
    pairs = [
        (a, b)
        for a in parts
        for b in parts
        if a.era < b.era and {a.process, b.process} <= {"A", "B"}
    ]
    overlaps = tuple(Overlap(*pair, random.choice([1, 0.5])) for pair in some(random, pairs))

    def total(processes, parts=parts):
        result = by_hand.added([one for part, one in parts.items() if part.process in processes])
        for one in overlaps:
            if one.first.process in processes and one.second.process in processes:
                sides = parts[one.first], parts[one.second]
                result = by_hand.with_covariance(result, *sides, one.correlation)
        # Only an estimate on its own moves against the simulation.
        return {n: c for n, c in result.items() if len(processes) == 1 or n[:1] != "."}

    merged = {name: read_merged(era.path) for name, era in eras.items()}
    shown = Eras(merged, {}, overlaps).shown(category, view).total()
    present = [name for name in ROLES if any(part.process == name for part in parts)]
    assert_holds(shown, {name: total([name]) for name in present}, [category])

    backgrounds = [name for name in present if ROLES[name] == "background"]
    rows = {name: [name] for name in present} | ({TOTAL: backgrounds} if backgrounds[1:] else {})
    integrals = {p: by_hand.regrouped(one, category, lambda _: "all") for p, one in parts.items()}
    joined = Eras(merged, {}, overlaps).shown(category, view).integrated().total()
    for tabulate, cell in ((event_yields, YIELD), (histogram_yields, "all")):
        table = tabulate("", {category: joined}, ROLES, ())
        assert set(table.rows) == set(rows)
        for name, processes in rows.items():
            found = table.rows[name][category]
            numbers = [found.value, found.stat, found.syst_up or 0, found.syst_down or 0]
            expected = by_hand.uncertainties(total(processes, integrals), (category, cell))
            count = 1 if name == "Data" else 4
            assert_close(numbers[:count], expected[:count])
            if "QCD" not in processes:
                files = [
                    e.files[s.dataset]
                    for e in eras.values()
                    for p in processes
                    for s in e.subsamples.get(p, ())
                ]
                assert found.events == sum(map(len, files)) * (1 + categories.index(category))

    is_stacked = random.random() < 0.5
    styles = tuple(Style(name, name, ROLES[name], stacked=is_stacked) for name in present)
    settings = PlotSettings({category: view}, styles, divide_by_bin_width=True)
    widths = [np.diff(new or old) for new, old in zip((rebin, *y), edges, strict=True)]
    if y and backgrounds:
        values, cells = maps_of(shown, category, settings)[0].values, total(backgrounds)[""]
        for (i, width), (j, height) in product(*map(enumerate, widths)):
            assert_close(values[i, j], cells[category, (i + 1, j + 1)][0] / width / height)
    elif not y and (stack := backgrounds + ["S"] * (is_stacked and "S" in present)):
        band = content_of(shown, category, settings).prediction
        for at, width in enumerate(widths[0]):
            value, stat, up, down = by_hand.uncertainties(total(stack), (category, (at + 1,)))
            expected = value, value - hypot(stat, down), value + hypot(stat, up)
            assert_close([width * one[at] for one in (band.value, band.low, band.high)], expected)


def test_an_empty_alternative_leaves_no_negative_variance(tmp_path):
    variances = {"a": 0.1, "b": 0.2, "c": 0.3, "empty": 0.0}
    for name, sumw2 in variances.items():
        counts = np.zeros((1, 1), np.int64)
        sums = Sums(("",), np.full((1, 1, 3, 2), sumw2), np.full((1, 1, 2), sumw2), counts, counts)
        entry = Axis("x", ()), Histograms("x", np.array([0.0, 1]), ("all",), {EVENTS: sums})
        write_split([entry], tmp_path / name)
    a, b, c, empty = map(Subsample, variances)
    tunes = tuple(Alternative("tune", own, (empty,), ()) for own in [(c,), (b, a)])
    composition = Composition({"Top": (c, b, a)}, {"Top": tunes})
    (top,) = merge(MergeSettings("x"), composition, lambda name: [tmp_path / name])
    assert top.bins("all", "Top", "tuneUp")[1].tolist() == [0]
    assert top.event_yield("all", "Top", "tuneUp")[1] == 0
