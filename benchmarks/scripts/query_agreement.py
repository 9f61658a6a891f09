"""Fails unless coffea's results of a combinatorics or ADL workload are ours.

query_agreement tuples OUR_TUPLE THEIRS
query_agreement histograms OUR_FOLDER THEIRS EVENTS
"""

import sys
from pathlib import Path

import awkward as ak
import numpy as np
import uproot

from FLAF.physics.tuples.reader import open_tuples

# coffea computes in float32, so of two candidates that are almost as good it may take the other.
MOST_DIFFERENT = 5e-4


def differing_share(ours, theirs):
    """The share of events that only one side has, or that differ in one of their columns."""
    _, at, their_at = np.intersect1d(ours["event"], theirs["event"], return_indices=True)
    close = [np.isclose(ours[n][at], theirs[n][their_at], rtol=1e-3, atol=1e-2) for n in theirs]
    events = len(ours["event"]) + len(theirs["event"]) - len(at)
    return 1 - np.count_nonzero(np.all(close, axis=0)) / events


def per_event(column):
    """A list column is compared by its sum."""
    return np.asarray(ak.sum(column, axis=1) if column.ndim > 1 else column)


def tuples(our_path, their_path):
    shares, file = [], uproot.open(their_path)
    with open_tuples([our_path]) as ours:
        for variation in file.keys(cycle=False):
            tree = file[variation]
            counters = {
                one.count_branch.name for one in tree.branches if one.count_branch is not None
            }
            names = [one.name for one in tree.branches if one.name not in counters]
            theirs = {name: per_event(tree[name].array()) for name in names}
            selected, *columns = (
                per_event(ours.read(ours.resolve(name, variation))) for name in ("selected", *names)
            )
            kept = {name: one[selected] for name, one in zip(names, columns, strict=True)}
            shares.append(differing_share(kept, theirs))
        print(f"  {ours.rows:,} rows, {len(shares)} variations; {max(shares):.1e} of them differ")
    return max(shares)


def histograms(folder, their_path, events):
    shares, file = [], uproot.open(their_path)
    for name in file.keys(cycle=False):
        # coffea leaves out the normalisation. Luminosity, cross section and weights are 1.
        merged = uproot.open(Path(folder, name, f"{name}.root"))
        ours, theirs = int(events) * merged["all/DY"].values(True), file[name].values(True)
        shares.append(abs(ours - theirs).sum() / theirs.sum())
    print(f"  {theirs.sum():,.0f} entries; {max(shares):.1e} of them differ")
    return max(shares)


if __name__ == "__main__":
    share = {"tuples": tuples, "histograms": histograms}[sys.argv[1]](*sys.argv[2:])
    sys.exit(0 if share <= MOST_DIFFERENT else "The results disagree.")
