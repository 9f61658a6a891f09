"""A number or a list of numbers per event, possibly with missing ones, as flat numpy arrays."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from FLAF.physics.kernels.lists import Array, Index, Lists, Mask, Pick, gather, pick_events


@dataclass(frozen=True, eq=False)
class Numbers:
    """Numbers end to end, in shared read-only arrays. `valid` is false for those that are None."""

    data: Array
    lists: Lists | None = None
    valid: Mask | None = None

    def __len__(self) -> int:
        return len(self.data) if self.lists is None else self.lists.events

    @property
    def size(self) -> int:
        return len(self.data)

    def pick(self, pick: Pick) -> "Numbers":
        """Return the values that `pick` selects. None stays None, and `pick.valid` adds more."""
        return Numbers(gather(self.data, pick.slots), pick.lists, picked_validity(self.valid, pick))

    def arranged(self, lists: Lists | None, valid: Mask | None) -> "Numbers":
        """Return the same values, grouped by `lists`, and None where `valid` is false."""
        return Numbers(self.data, lists, valid)

    def take(self, rows: Index) -> "Numbers":
        """Return the events `rows`."""
        return self.pick(pick_events(self.lists, rows))

    def widened(self) -> "Numbers":
        return Numbers(self.data.astype(wide(self.data.dtype), copy=False), self.lists, self.valid)


def wide(dtype: np.dtype[np.generic]) -> np.dtype[np.generic]:
    """Return the type to compute in: float64, or int64 for every integer that fits, or bool."""
    if dtype.kind == "b" or (dtype.kind == "u" and dtype.itemsize == 8):
        return dtype.newbyteorder("=")
    return np.dtype(np.float64 if dtype.kind == "f" else np.int64)


def both_valid(first: Mask | None, second: Mask | None) -> Mask | None:
    """Return the logical and of two masks. None stands for a mask that is true everywhere."""
    if first is None or first is second:
        return second
    return first if second is None else first & second


def picked_validity(valid: Mask | None, pick: Pick) -> Mask | None:
    """Return which slots hold a value after `pick`."""
    if valid is None:
        return pick.valid
    return both_valid(gather(valid, pick.slots), pick.valid)


def scatter(length: int, parts: Sequence[tuple[Index, Numbers]]) -> Numbers:
    """Merge pairs (ascending event indices, values) into `length` events. The rest are blank.

    The parts are all flat or all lists, have nothing missing, and agree where they overlap.
    """
    rows, first = parts[0]
    if len(rows) == length:
        return first
    # What was computed from no events says little about its type.
    parts = [part for part in parts if len(part[0])] or parts[:1]
    dtype = np.result_type(*(numbers.data.dtype for _, numbers in parts))
    if parts[0][1].lists is None:
        data = np.zeros(length, dtype)
        for rows, numbers in parts:
            data[rows] = numbers.data
        return Numbers(data)
    counts = np.zeros(length, np.int64)
    for rows, numbers in parts:
        assert numbers.lists is not None
        counts[rows] = numbers.lists.counts
    lists = Lists(counts)
    data = np.zeros(lists.size, dtype)
    for rows, numbers in parts:
        data[pick_events(lists, rows).slots] = numbers.data
    return Numbers(data, lists)
