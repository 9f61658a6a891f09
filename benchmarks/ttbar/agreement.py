"""Fails unless coffea's tuple holds the rows and values of ours: agreement OURS THEIRS"""

import sys
from pathlib import Path

import numpy as np
import uproot

from FLAF.physics.tuples.reader import open_tuples

# coffea computes in float32. So a jet right on a threshold may fall either way, two nearly equal
# trijets may swap, and a few masses and neutrinos lose digits.
MOST_ROWS = 1e-4
MOST_IN_A_COLUMN = 2e-3


def differing(ours, theirs):
    return ~np.isclose(ours, theirs, rtol=1e-3, atol=2e-3)


def compare(tuples, theirs, variations):
    """Return the rows compared, the share that only one side has, and each column's share off.

    `theirs` is a tree, and `variations` has for each of its entries the position in `names`.
    """
    names, positions = variations
    events = tuples.read("event")
    their_events = theirs["event"].array(library="np")
    rows = np.minimum(np.searchsorted(events, their_events), len(events) - 1)
    selected = table_of(tuples, "selected", names)
    both = (events[rows] == their_events) & selected[rows, positions]
    count = np.count_nonzero(both)
    alone = (len(both) + np.count_nonzero(selected) - 2 * count) / count
    shares, weights = {}, None
    for name in set(theirs.keys()) - {"variation"}:
        if name.startswith("weight__"):
            weights = weights or next(tuples.chunks(tuples.rows))
            ours = weights.column(name)[rows[both]]
        else:
            ours = table_of(tuples, name, names)[rows[both], positions[both]]
        shares[name] = np.mean(differing(ours, theirs[name].array(library="np")[both]))
    return count, alone, shares


def table_of(tuples, column, names):
    chunk = next(tuples.chunks(tuples.rows))
    return np.stack([chunk.column(column, name) for name in names], axis=1)


def main(ours, theirs):
    with open_tuples([Path(ours)]) as tuples, uproot.open(theirs, array_cache=None) as file:
        nominal, *shifts = str(file["variations"]).split()
        if sorted(tuples.variations_of("selected")) != sorted(shifts):
            return False
        expected = {*tuples.columns, *(f"weight__{n}" for n in tuples.variations_of("weight"))}
        missing = expected - {"selected", *file["Events"].keys(), *(f"weight__{n}" for n in shifts)}
        agree = not missing
        for tree, variations in (
            (file["Events"], ([nominal], np.zeros(file["Events"].num_entries, int))),
            (file["Shifted"], (shifts, file["Shifted/variation"].array(library="np") - 1)),
        ):
            count, alone, shares = compare(tuples, tree, variations)
            worst = max(shares, key=shares.get)
            print(
                f"  {tree.name}: {count:,} rows of {len(shares)} columns; {alone:.1e} on one side "
                f"only; most differ in {worst}: {shares[worst]:.1e}"
            )
            agree &= (
                alone <= MOST_ROWS + 2 / count and shares[worst] <= MOST_IN_A_COLUMN + 2 / count
            )
    return agree


if __name__ == "__main__":
    sys.exit(0 if main(*sys.argv[1:]) else "The results disagree.")
