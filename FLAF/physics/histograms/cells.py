"""Overlapping categories as disjoint cells, so that a value is added once and not per category."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from FLAF.physics.histograms.results import Floats

Mask = NDArray[np.bool_]
Codes = NDArray[np.uint16]

#: With this many cells, the code of a cell and seven further categories still fits 16 bits.
MAX_CELLS = 512
_STEP = 7


@dataclass(frozen=True)
class Cells:
    """The combinations of some categories that occur, and the combination of each event."""

    categories: range  # the positions of these categories among all
    of_event: Codes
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
