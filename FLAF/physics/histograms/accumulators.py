"""The running sums of one variable while it is filled.

Categories overlap, so the events are divided into cells: one for each combination of categories
that occurs. An entry is added only once, to the slot of its cell and its bin. The sums of a
category are then those of its cells.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from FLAF.physics.histograms.binning import BinIndices, Grid
from FLAF.physics.histograms.results import Floats
from FLAF.physics.histograms.settings import Axis
from FLAF.physics.histograms.values import Mask

#: A complex number carries a weight and its square through one pass.
Pairs = NDArray[np.complex128]

#: With this many cells, the code of a cell and seven further categories still fits 16 bits.
MAX_CELLS = 512
_STEP = 7
# A variable with many bins gets fewer cells, so that it has about this many slots at most.
_SLOTS = 2**16


@dataclass(frozen=True)
class Cells:
    """The combinations of some categories that occur, and the combination of each event."""

    categories: range  # the positions of these categories among all
    of_event: NDArray[np.uint16]
    members: Floats  # category, cell: 1 where the cell is part of the category

    @property
    def size(self) -> int:
        return int(self.members.shape[1])


def split_into_cells(masks: Sequence[Mask], limit: int) -> Iterator[Cells]:
    """Yield cells for consecutive groups of categories, with at most `limit` cells in a group.

    Args:
        masks: The events of each category.
        limit: From 2 to MAX_CELLS.
    """
    step, rows = min(_STEP, limit.bit_length() - 1), len(masks[0])

    def none_yet(first: int) -> Cells:
        return Cells(range(first, first), np.zeros(rows, np.uint16), np.zeros((0, 1)))

    cells = none_yet(0)
    for first in range(0, len(masks), step):
        added = masks[first : first + step]
        finer = _divided(cells, added)
        if finer.size > limit:
            yield cells
            finer = _divided(none_yet(first), added)
        cells = finer
    yield cells


def _divided(cells: Cells, masks: Sequence[Mask]) -> Cells:
    """Divide cells by some more categories, and number the parts that have events."""
    bits = np.zeros(len(cells.of_event), np.uint8)
    for mask in masks:
        bits += bits
        bits += mask.view(np.uint8)
    codes = (cells.of_event << len(masks) | bits).astype(np.intp)
    occurs = np.zeros(cells.size << len(masks), bool)
    occurs[codes] = True
    found = np.flatnonzero(occurs)
    numbers = np.zeros(len(occurs), np.uint16)
    numbers[found] = np.arange(len(found))
    added = found >> np.arange(len(masks))[::-1, None] & 1
    members = np.vstack([cells.members[:, found >> len(masks)], added])
    categories = range(cells.categories.start, cells.categories.stop + len(masks))
    return Cells(categories, numbers.take(codes), members)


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
        #: The positions of its categories among all.
        self.categories = np.flatnonzero(np.isin(categories, axis.filled_in(categories)))
        shape = len(self.categories), variations if self.varies else 1
        self.bins = np.zeros((*shape, axis.bins, 2))
        self.nans = np.zeros(shape, np.int64)
        # A power of 4, so that few variables need cells of their own.
        fitting = max(4, _SLOTS // self.grid.size)
        self.max_cells = MAX_CELLS if fitting >= MAX_CELLS else 1 << (fitting.bit_length() - 1 & ~1)

    def add(
        self, row: int, binned: BinIndices, cells: Cells, pairs: Pairs, alike: Iterable[int]
    ) -> None:
        """Add one variation.

        Args:
            row: The position of the variation.
            binned: The variable's bins under that variation.
            cells: Those of the events.
            pairs: The weight of each event, from `with_squares`.
            alike: The variations that differ from it only in weight, and so have as many NaN.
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
            self.nans[own, [row, *alike]] += (members @ counts).astype(np.int64)[:, None]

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
