"""Finds the points for which a correction must give the same value, so that one lookup serves all.

Under sixty jet shifts the same jet is looked up sixty times, and its pt rarely leaves its bin.
Telling that takes a tenth of the time of a lookup.
"""

from collections.abc import Mapping, Sequence

import numpy as np
from numpy.typing import NDArray

from FLAF.physics.kernels.lists import Array, Index
from FLAF.physics.kernels.random import HASH_MULTIPLIER

# With more edges than this, comparing an input with each of them gains nothing.
MOST_EDGES = 64


def distinct_points(
    inputs: Mapping[str, Array], edges: Mapping[str, Sequence[float]]
) -> tuple[Index, Index]:
    """Return the indices of the points to look up, and for every point its index among those.

    `inputs` are equally long arrays of float64 or int64 without NaN, and `edges` is from
    `nodes.edges_by_input`. Two points are equal if each input is in the same bin or, where it has
    no or too many edges, has the same bits. A few equal points may still both be looked up.
    """
    binned = {name for name in edges if len(edges[name]) <= MOST_EDGES}
    keys = [
        _bins(values, edges[name]) if name in binned else values.view(np.uint64)
        for name, values in inputs.items()
    ]
    own = np.arange(len(keys[0]))
    hashes = np.zeros(len(own), np.uint64)
    for key in keys:
        hashes += key
        hashes *= HASH_MULTIPLIER
    # Each point is compared with the last one that falls into the same slot of a hash table.
    bits = max(len(own).bit_length() - 1, 1)
    slots = (hashes >> np.uint64(64 - bits)).view(np.int64)
    table = np.empty(2**bits, np.int64)
    table[slots] = own
    partners = table.take(slots)
    same = np.logical_and.reduce([key == key.take(partners) for key in keys])
    partners = np.where(same, partners, own)
    is_needed = partners == own
    return np.flatnonzero(is_needed), (np.cumsum(is_needed) - 1).take(partners)


def _bins(values: Array, edges: Sequence[float]) -> NDArray[np.uint8]:
    """Return how many edges each value has reached. For a few edges this beats a search."""
    bins = np.zeros(len(values), np.uint8)
    for edge in edges:
        bins += (values >= edge).view(np.uint8)
    return bins
