"""Columns that are indexed and added only when they are read, one block of entries at a time.

The mass of all triplets of jets takes thirty passes over the triplets. On a block that fits into
the processor's cache each pass is several times faster than on a whole chunk, and none of the
intermediate columns is ever held in full.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from FLAF.physics.kernels.lists import Array, Index, Lists, gather

#: Slots per block. Ten float64 columns of this length fit into a level-2 cache of 1 MB.
BLOCK = 12_000

Where = slice | Index


@dataclass(frozen=True, eq=False)
class IndexedColumn:
    """The column `data[slots]`, or `data` itself without `slots`."""

    data: Array
    slots: Index | None = None
    #: Whether some of `slots` may belong to missing objects, and so be out of range.
    padded: bool = True

    @property
    def dtype(self) -> np.dtype[np.generic]:
        return self.data.dtype

    @property
    def inputs(self) -> int:
        return len(self.data)

    def at(self, where: Where) -> Array:
        """Return this column's entries at `where`, a slice or an array of indices."""
        column = self.data if self.slots is None else self.slots
        part = column[where] if isinstance(where, slice) else gather(column, where)
        if self.slots is None:
            return part
        return gather(self.data, part) if self.padded else self.data.take(part)


@dataclass(frozen=True, eq=False)
class SummedColumn:
    """The sum or the difference of two lazy columns."""

    operation: np.ufunc
    first: "IndexedColumn | SummedColumn"
    second: "IndexedColumn | SummedColumn"

    @property
    def dtype(self) -> np.dtype[np.generic]:
        return np.result_type(self.first.dtype, self.second.dtype)

    @property
    def inputs(self) -> int:
        """The length of the longest column that the values come from."""
        return max(self.first.inputs, self.second.inputs)

    def at(self, where: Where) -> Array:
        values: Array = self.operation(self.first.at(where), self.second.at(where))
        return values


LazyColumn = IndexedColumn | SummedColumn


def in_blocks(size: int, compute: Callable[[slice], Array]) -> Array:
    """Return an array of `size` entries, filled by calling `compute` on one slice at a time."""
    first = compute(slice(0, BLOCK))
    if size <= BLOCK:
        return first
    column = np.empty(size, first.dtype)
    column[:BLOCK] = first
    for start in range(BLOCK, size, BLOCK):
        block = slice(start, start + BLOCK)
        column[block] = compute(block)
    return column


def repeated_patterns(
    lists: Lists, kinds: Index, patterns: Lists, positions: Sequence[Index]
) -> tuple[Lists, list[Index]]:
    """Build the combinations of all `lists` from patterns, such as all triplets among five.

    `kinds` is each list's pattern number. `positions[k]` has the k-th member's index within a list,
    for all `patterns` end to end. Returns the lists of combinations, and each member's flat index.
    """
    made = Lists(patterns.counts.take(kinds))
    shifts = patterns.starts.take(kinds) - made.starts
    slots = [np.empty(made.size, np.int64) for _ in positions]
    edges = np.searchsorted(made.starts, np.arange(0, made.size, BLOCK)).tolist()
    for first, last in pairwise([*edges, len(made)]):
        counts, start, stop = made.counts[first:last], made.offsets[first], made.offsets[last]
        places = shifts[first:last].repeat(counts) + np.arange(start, stop)
        starts = lists.starts[first:last].repeat(counts)
        for within, column in zip(positions, slots, strict=True):
            np.add(within.take(places), starts, out=column[start:stop])
    return made, slots
