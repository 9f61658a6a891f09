"""Writes flat events for the rows with many systematics, and works out their histograms of x0.

flat_events events FOLDER ROWS PROCESS...
flat_events expected TARGET SHIFTS disjoint|overlapping FILE...
"""

import sys
from pathlib import Path

VARIABLES = [f"x{number}" for number in range(40)]
# A quarter of the variables follow no shift, as those of leptons do not follow the jets.
SHIFTED = ["score", "mass", *(name for number, name in enumerate(VARIABLES) if number % 4 != 3)]
WEIGHTS = 100
BINS = "40|0:320"

# Both FLAF and numpy can evaluate these cuts.
_OF_REGION = {
    "all": "jets >= 0",
    **{f"jets{count}": f"jets == {count}" for count in range(4)},
    "jets4": "jets >= 4",
    "low": "score < 0.5",
    "high": "score >= 0.5",
    "peak": "(mass > 80) & (mass < 100)",
    "tagged": "(score >= 0.75) & (jets >= 2)",
}
OVERLAPPING = {
    f"r{region}_{name}": f"(region == {region}) & ({cut})"
    for region in range(5)
    for name, cut in _OF_REGION.items()
}
DISJOINT = {
    f"r{region}_jets{count}": f"(region == {region}) & (jets == {count})"
    for region in range(5)
    for count in range(10)
}


def events(folder, rows, *processes):
    import numpy as np
    import uproot

    rows = int(rows)
    for seed, process in enumerate(processes):
        random = np.random.default_rng(seed)
        floats = {name: random.gamma(2, 50, rows) for name in ("mass", *VARIABLES)}
        floats |= {"score": random.random(rows), "genWeight": random.normal(1, 0.1, rows)}
        if process == "Data":
            del floats["genWeight"]
        branches = {
            "run": np.ones(rows, np.uint32),
            "luminosityBlock": np.ones(rows, np.uint32),
            "event": np.arange(rows, dtype=np.uint64) + seed * rows,
            "region": random.integers(0, 5, rows, np.int32),
            "jets": random.integers(0, 10, rows, np.int32),
            **{name: values.astype(np.float32) for name, values in floats.items()},
        }
        with uproot.recreate(Path(folder, f"{process}.root"), compression=None) as file:
            file.mktree("Events", {name: one.dtype for name, one in branches.items()})
            file["Events"].extend(branches)


def expected(target, shifts, categories, *files):
    import numpy as np
    import uproot

    cuts = {"disjoint": DISJOINT, "overlapping": OVERLAPPING}[categories]
    edges, names, cells = np.linspace(0, 320, 41), [], []

    def fill(process, columns, weights):
        bins = np.searchsorted(edges, columns["x0"], "right")
        for category, cut in cuts.items():
            rows = np.flatnonzero(eval(cut, {}, columns))  # noqa: S307
            for variation, weight in weights.items():
                names.append(f"{category}/{process}{variation}")
                cells.append([np.bincount(bins[rows], weight[rows] ** n, 42) for n in (1, 2)])

    for file in map(Path, files):
        stored = uproot.open(file)["Events"].arrays(library="np")
        columns = {name: values.astype(np.float64) for name, values in stored.items()}
        generated = columns["genWeight"]
        nominal, slope = generated / generated.mean(), columns["x3"] / 2**18
        weights = {"": nominal}
        for way, sign in (("Up", 1), ("Down", -1)):
            for n in range(WEIGHTS):
                weights[f"_weight{n}{way}"] = nominal * (1 + sign * (n + 1) * slope)
            for n in range(int(shifts)):
                moved = {name: columns[name] * (1 + sign * (n + 1) / 1024) for name in SHIFTED}
                fill(file.stem, columns | moved, {f"_shift{n}{way}": nominal})
        fill(file.stem, columns, weights)
    np.savez(target, names=names, cells=cells, edges=edges)


if __name__ == "__main__":
    {"events": events, "expected": expected}[sys.argv[1]](*sys.argv[2:])
