"""Fails unless the peers' results are ours.

agreement tuples OURS THEIRS...
agreement histograms OUR_FOLDER NANOAOD COPIES THEIRS...
"""

import sys
from pathlib import Path

import numpy as np
import uproot

from benchmarks import workload
from FLAF.physics.tuples.reader import open_tuples

# The peers cut in float32 and bin by division, so a value right on a threshold may fall either way.
MOST_ROWS = 1e-4
MOST_MOVED = 1e-4


def tolerance(column):
    """coffea adds four-vectors in float32, which leaves two forward jets' mass a few digits."""
    return 1e-2 if column.startswith("m_jj") else 1e-4


def differing_rows(ours, theirs):
    """The share of events that only one side has, or that differ in a column."""
    _, at, their_at = np.intersect1d(ours["event"], theirs["event"], return_indices=True)
    close = [
        np.isclose(ours[name][at], theirs[name][their_at], rtol=tolerance(name), atol=2e-3)
        for name in workload.TUPLE_COLUMNS
    ]
    events = len(ours["event"]) + len(theirs["event"]) - len(at)
    return 1 - np.count_nonzero(np.all(close, axis=0)) / events


def moved_share(ours, theirs):
    """Of histograms as (sumw or sumw2, bin): how much lies in other bins. The totals must agree."""
    if not np.allclose(ours.sum(axis=1), theirs.sum(axis=1), rtol=1e-9, atol=0):
        return np.inf
    return (abs(ours - theirs).sum(axis=1) / abs(ours).sum(axis=1)).max() / 2


def tuples(ours, *peers):
    def read(path):
        return uproot.open(path)["Events"].arrays(filter_name=workload.TUPLE_COLUMNS, library="np")

    with open_tuples([Path(ours)]) as made:
        columns = {name: made.read(name) for name in workload.TUPLE_COLUMNS}
    worst = max(differing_rows(columns, read(peer)) for peer in peers)
    print(f"  {len(columns['event']):,} rows of {len(columns)} columns; {worst:.1e} of them differ")
    return worst <= MOST_ROWS


def histograms(folder, nanoaod, copies, *peers):
    def cells(histogram):
        return np.stack([histogram.values(flow=True), histogram.variances(flow=True)])

    # The peers leave out the normalisation. Luminosity and cross section are 1.
    generated = uproot.open(nanoaod)["Events/genWeight"].array(library="np").sum(dtype=np.float64)
    scale = (int(copies) * generated) ** np.array([[1], [2]])
    files, shares = [uproot.open(peer) for peer in peers], []
    for variable in workload.VARIABLES:
        merged = uproot.open(Path(folder, variable, f"{variable}.root"))
        for category in workload.CATEGORIES:
            for variation in workload.VARIATIONS:
                ours = scale * cells(merged[f"{category}/DY{variation[1:]}"])
                name = f"{variable}__{category}{variation}"
                shares.append(max(moved_share(ours, cells(file[name])) for file in files))
    print(f"  {len(shares):,} histograms; at most {np.max(shares):.1e} of one lies in other bins")
    return np.max(shares) <= MOST_MOVED


if __name__ == "__main__":
    agree = {"tuples": tuples, "histograms": histograms}[sys.argv[1]](*sys.argv[2:])
    sys.exit(0 if agree else "The results disagree.")
