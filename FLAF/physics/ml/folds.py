"""Assigns events to folds by their IDs, so that no file order, shift or rerun can move one."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from FLAF.errors import InputError
from FLAF.physics.tuples.reader import Chunk, Tuples

Hashes = NDArray[np.uint64]


def mix(values: Hashes) -> Hashes:
    """The SplitMix64 step: each bit of the input decides each bit of the output."""
    values = values + np.uint64(0x9E3779B97F4A7C15)
    values = (values ^ (values >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    values = (values ^ (values >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return values ^ (values >> np.uint64(31))


def hash_ids(columns: Sequence[NDArray[Any]]) -> Hashes:
    """Hash event IDs. Stored models rely on these values, so they must never change."""
    hashes = np.zeros(len(columns[0]), np.uint64)
    for column in columns:
        hashes = mix(hashes ^ column.astype(np.uint64))
    return hashes


def event_hashes(tuples: Tuples, chunk: Chunk) -> Hashes:
    """Hash each event's run, luminosityBlock and event. The first two may be absent."""
    if "event" not in tuples:
        raise InputError(
            f"{tuples.name} has no event numbers, from which a classifier's folds are made. "
            "Its input files need the branch 'event'."
        )
    hashes = hash_ids([chunk.column(name) for name in tuples.event_ids])
    if len(hashes) >= 20 and (hashes == hashes[0]).all():
        raise InputError(
            f"The events of {tuples.name} all have the same run, luminosityBlock and event, so "
            "they cannot be split into a classifier's folds. Number the events of its input."
        )
    return hashes


def fold_of(hashes: Hashes, folds: int) -> NDArray[np.int64]:
    return (hashes % np.uint64(folds)).astype(np.int64)
