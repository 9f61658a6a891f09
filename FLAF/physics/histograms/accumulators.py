"""The running sums of one variable while it is filled.

Categories overlap, so the events are divided into *cells*: one for each combination of categories
that occurs. A *slot* is one bin of one cell. Each entry is added only once, to its slot, and a
category's histogram is then the sum over the cells that belong to it.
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

#: Weights as complex numbers w + i w², so that one addition gives both sumw and sumw2.
Pairs = NDArray[np.complex128]

#: A cell's number, extended by a bit for each of `_STEP` more categories, must fit in 16 bits.
MAX_CELLS = 512
_STEP = 7
# A variable with many bins gets fewer cells, so that it has about this many slots at most.
_SLOTS = 2**16


@dataclass(frozen=True)
class Cells:
    """The cells that some categories divide the events into, and the cell of each event."""

    categories: range  # the positions of these categories among all
    of_event: NDArray[np.uint16]
    members: Floats  # category, cell: 1 where the cell is part of the category

    @property
    def size(self) -> int:
        return int(self.members.shape[1])


def split_into_cells(masks: Sequence[Mask], limit: int) -> Iterator[Cells]:
    """Divide events into cells, given a mask of the events in each category.

    If that would give more than `limit` cells (2 to MAX_CELLS), the categories are taken in
    consecutive groups, and one `Cells` is yielded for each group.
    """
    step, events = min(_STEP, limit.bit_length() - 1), len(masks[0])

    def none_yet(first: int) -> Cells:
        return Cells(range(first, first), np.zeros(events, np.uint16), np.zeros((0, 1)))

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
    """Split the cells further by more categories, and keep only the parts that have events."""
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
    """The running sumw and sumw2 of one variable, by category, variation and bin.

    `categories` names all categories, in the order of the masks that the cells are made from.
    `variations` is the number of variations, with the nominal.
    """

    def __init__(self, axis: Axis, categories: Sequence[str], variations: int) -> None:
        self.grid = Grid(axis)
        self.varies = axis.variations
        #: The positions in `categories` of those that this variable is filled in.
        self.categories = np.flatnonzero(np.isin(categories, axis.filled_in(categories)))
        shape = len(self.categories), variations if self.varies else 1
        self.bins = np.zeros((*shape, axis.bins, 2))
        self.nans = np.zeros(shape, np.int64)
        # A power of 4, so that few variables need cells of their own.
        fitting = max(4, _SLOTS // self.grid.size)
        self.max_cells = MAX_CELLS if fitting >= MAX_CELLS else 1 << (fitting.bit_length() - 1 & ~1)

    def add(
        self, position: int, binned: BinIndices, cells: Cells, pairs: Pairs, alike: Iterable[int]
    ) -> None:
        """Add a chunk's events under one variation.

        Args:
            position: The index of the variation in the sums.
            binned: The bin of each entry under that variation.
            cells: The cell of each event.
            pairs: The weight of each event, from `with_squares`.
            alike: The positions of variations that change only the weight, so have the same NaNs.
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
        self.bins[own, position] += by_category.reshape(-1, width, 2)[:, :-1]
        if binned.has_nan:
            counts = np.bincount(slots, minlength=len(sums))[width - 1 :: width]
            self.nans[own, [position, *alike]] += (members @ counts).astype(np.int64)[:, None]

    def add_sums(self, positions: Sequence[int], cells: Cells, sums: Floats) -> None:
        """Add the variations at rising `positions`, from sums shaped (slot, 2 * variation)."""
        from scipy.sparse import csr_array

        own, members = self._members(cells)
        if not len(members):
            return
        # Making a sparse matrix pays only for many categories and cells.
        matrix = csr_array(members) if members.size > 500 else members
        with np.errstate(invalid="ignore"):
            by_category = matrix @ sums.reshape(cells.size, -1)
        by_category = by_category.reshape(len(members), self.grid.size, len(positions), 2)
        # As complex numbers the pairs are transposed much faster, and a slice adds in place.
        pairs = by_category.view(np.complex128)[:, :-1, :, 0].swapaxes(1, 2)
        adjacent = positions[-1] - positions[0] == len(positions) - 1
        at = slice(positions[0], positions[-1] + 1) if adjacent else positions
        self.bins.view(np.complex128)[..., 0][own, at] += pairs

    def _members(self, cells: Cells) -> tuple[slice, Floats]:
        """Return the variable's categories that `cells` covers, and the cells in each of them."""
        first, end = cells.categories.start, cells.categories.stop
        own = slice(*self.categories.searchsorted([first, end]))
        return own, cells.members[self.categories[own] - first]
