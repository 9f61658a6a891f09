"""Columns that are gathered and added only when read, a block of slots at a time.

The mass of all triplets of jets takes thirty passes over the triplets. On a block that fits into
the processor's cache each pass is several times faster than on a whole chunk, and none of the
intermediate columns is ever held in full.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from FLAF.physics.kernels.lists import Array, Index, gather

#: Slots per block. A dozen float64 columns of this length fit into a level-2 cache.
BLOCK = 8192

Where = slice | Index


@dataclass(frozen=True, eq=False)
class Gathered:
    """The column `data[slots]`, or `data` itself without `slots`."""

    data: Array
    slots: Index | None = None

    @property
    def dtype(self) -> np.dtype[np.generic]:
        return self.data.dtype

    def at(self, where: Where) -> Array:
        """The values in a range of slots, or in the given ones."""
        column = self.data if self.slots is None else self.slots
        part = column[where] if isinstance(where, slice) else gather(column, where)
        return part if self.slots is None else gather(self.data, part)


@dataclass(frozen=True, eq=False)
class Combined:
    """The sum or the difference of two lazy columns."""

    operation: np.ufunc
    first: "Gathered | Combined"
    second: "Gathered | Combined"

    @property
    def dtype(self) -> np.dtype[np.generic]:
        return np.result_type(self.first.dtype, self.second.dtype)

    def at(self, where: Where) -> Array:
        """The values in a range of slots, or in the given ones."""
        values: Array = self.operation(self.first.at(where), self.second.at(where))
        return values


LazyColumn = Gathered | Combined


def in_blocks(size: int, compute: Callable[[slice], Array]) -> Array:
    """A column of `size` slots, of which `compute` gives one range at a time."""
    first = compute(slice(0, BLOCK))
    if size <= BLOCK:
        return first
    column = np.empty(size, first.dtype)
    column[:BLOCK] = first
    for start in range(BLOCK, size, BLOCK):
        block = slice(start, start + BLOCK)
        column[block] = compute(block)
    return column
