"""The running sums of one variable, and the two ways in which entries are added to them.

An entry is added to a slot, which stands for its cell and its bin. The sums of a category are then
those of its cells.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from FLAF.physics.histograms.cells import MAX_CELLS, Cells
from FLAF.physics.histograms.results import Floats
from FLAF.physics.histograms.settings import Axis
from FLAF.physics.histograms.values import Binned, Grid

#: A complex number carries a weight and its square through one pass.
Pairs = NDArray[np.complex128]

# A variable with many bins gets fewer cells, so that it has about this many slots at most.
_SLOTS = 2**16


def with_squares(weights: NDArray[Any]) -> Pairs:
    """Return each weight as the real part, and its square as the imaginary part."""
    pairs = np.empty(weights.shape, np.complex128)
    pairs.real = weights
    with np.errstate(over="ignore", invalid="ignore"):
        np.square(weights, out=pairs.imag, dtype=np.float64)
    return pairs


class Accumulator:
    """The sums of one variable, by its own categories, variation and bin.

    Args:
        axis: What is filled.
        categories: The names of all categories, in the order of the cells.
        variations: How many variations the events have, the nominal included.
    """

    def __init__(self, axis: Axis, categories: Sequence[str], variations: int) -> None:
        self.grid = Grid(axis)
        self.varies = axis.variations
        self.categories = np.array(
            [at for at, name in enumerate(categories) if name in (axis.categories or (name,))]
        )
        shape = len(self.categories), variations if self.varies else 1
        self.bins = np.zeros((*shape, axis.bins, 2))
        self.nans = np.zeros(shape, np.int64)
        # A power of 4, so that few variables need cells of their own.
        fitting = max(4, _SLOTS // self.grid.size)
        self.max_cells = MAX_CELLS if fitting >= MAX_CELLS else 1 << (fitting.bit_length() - 1 & ~1)

    def add(self, row: int, binned: Binned, cells: Cells, pairs: Pairs) -> None:
        """Add one variation.

        Args:
            row: The position of the variation.
            binned: The variable's bins under that variation.
            cells: Those of the events.
            pairs: The weight of each event, from `with_squares`.
        """
        own, members = self._members(cells)
        if not len(members):
            return
        width = self.grid.size
        first_slots = cells.of_event * np.array(width, np.min_scalar_type(cells.size * width))
        if binned.events is not None:
            first_slots, pairs = first_slots[binned.events], pairs[binned.events]
        slots = first_slots + binned.index
        sums = np.zeros(cells.size * width, np.complex128)
        np.add.at(sums, slots, pairs)
        # A weight that is not finite is reported once the chunk is done.
        with np.errstate(invalid="ignore"):
            by_category = members @ sums.view(np.float64).reshape(cells.size, 2 * width)
        self.bins[own, row] += by_category.reshape(-1, width, 2)[:, :-1]
        if binned.has_nan:
            counts = np.bincount(slots, minlength=len(sums))[width - 1 :: width]
            self.nans[own, row] += (members @ counts).astype(np.int64)

    def add_sums(self, rows: Sequence[int], cells: Cells, sums: Floats) -> None:
        """Add several variations, in rising order, from their sums shaped (slot, 2 * variation)."""
        from scipy.sparse import csr_array

        own, members = self._members(cells)
        if not len(members):
            return
        # Making a sparse matrix pays only for many categories and cells.
        matrix = csr_array(members) if members.size > 500 else members
        with np.errstate(invalid="ignore"):
            by_category = matrix @ sums.reshape(cells.size, -1)
        by_category = by_category.reshape(len(members), self.grid.size, len(rows), 2)
        # As complex numbers the pairs are transposed much faster, and a slice adds in place.
        pairs = by_category.view(np.complex128)[:, :-1, :, 0].swapaxes(1, 2)
        adjacent = rows[-1] - rows[0] == len(rows) - 1
        at = slice(rows[0], rows[-1] + 1) if adjacent else rows
        self.bins.view(np.complex128)[..., 0][own, at] += pairs

    def _members(self, cells: Cells) -> tuple[slice, Floats]:
        """Return the variable's categories that `cells` covers, and the cells in each of them."""
        first, end = cells.categories.start, cells.categories.stop
        own = slice(*self.categories.searchsorted([first, end]))
        return own, cells.members[self.categories[own] - first]


class SlotMatrix:
    """Adds up many weights per entry for several variables that have the same entries.

    It is a product with a sparse matrix of ones, which fetches each row of weights only once.

    Args:
        slots: For each variable, the slot of each entry.
        sizes: For each variable, the number of its slots.
    """

    def __init__(self, slots: Sequence[NDArray[Any]], sizes: Sequence[int]) -> None:
        # Importing it takes time that a few weights do not repay.
        from scipy.sparse import csc_array

        self._starts, entries = np.cumsum([0, *sizes]), len(slots[0])
        indices = np.empty((entries, len(slots)), np.int32)
        for column, index, start in zip(indices.T, slots, self._starts, strict=False):
            np.add(index, start, out=column, casting="unsafe")
        columns = np.arange(0, indices.size + 1, len(slots), dtype=np.int32)
        content = np.ones(indices.size), indices.ravel(), columns
        self._ones = csc_array(content, shape=(self._starts[-1], entries))

    def add_up(self, pairs: Pairs) -> list[Floats]:
        """Return each variable's sums, shaped (slot, 2 * weight), of pairs (entry, weight)."""
        return np.split(self._ones @ pairs.view(np.float64), self._starts[1:-1])
