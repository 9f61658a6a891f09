"""Random numbers that depend only on a seed and a position, not on chunk size or event order."""

import numpy as np
from numpy.typing import NDArray

from FLAF.physics.kernels.lists import Floats, Index

Seeds = NDArray[np.uint64]
#: 2**64 over the golden ratio. A product with it is a quick hash, and SplitMix64 adds it for each
#: number. Stored models and event samples rely on its value.
HASH_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)


def mixed(state: Seeds) -> Seeds:
    """Return well-mixed bits for each number: the finaliser of SplitMix64."""
    for bits, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB), (31, 1)):
        state = (state ^ (state >> np.uint64(bits))) * np.uint64(factor)
    return state


def mix(values: Seeds) -> Seeds:
    """Hash each number with one step of SplitMix64. Stored models rely on these values."""
    return mixed(values + HASH_MULTIPLIER)


def uniform_numbers(seeds: Seeds, positions: Index) -> Floats:
    """Return the numbers in [0, 1) at `positions` of the SplitMix64 streams from `seeds`."""
    state = seeds + positions.astype(np.uint64) * HASH_MULTIPLIER
    return np.asarray((mixed(state) >> np.uint64(11)) * 2.0**-53)


def normal_numbers(seeds: Seeds, positions: Index) -> Floats:
    """Return a standard normal number for each seed and position, by the Box-Muller method."""
    radius, angle = (uniform_numbers(seeds, 2 * positions + draw) for draw in (1, 2))
    return np.asarray(np.sqrt(-2 * np.log1p(-radius)) * np.cos(2 * np.pi * angle))
