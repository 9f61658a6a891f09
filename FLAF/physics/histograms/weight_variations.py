"""Fills the variations that change only the event weight, such as PDF members, many at a time.

Under these, each entry stays in its nominal slot (its cell and bin, see `accumulators.py`). A
sparse matrix that maps entries to slots, times a table of weights, then gives all sums at once.
"""

from collections.abc import Mapping, Sequence
from math import ceil

import numpy as np

from FLAF.physics.histograms.accumulators import MAX_CELLS, Accumulator, Cells, Pairs, with_squares
from FLAF.physics.histograms.binning import BinIndices, Indices
from FLAF.physics.histograms.values import ChunkValues
from FLAF.physics.tuples.layout import SELECTED

# The sums of this many weights and variables stay in the processor's cache.
_WEIGHTS_AT_ONCE = 32
_VARIABLES_AT_ONCE = 5
# The fewest and the most events whose weights are added in one go.
_BLOCK_ROWS = 2**13, 60_000


def add_weight_variations(
    values: ChunkValues,
    variations: Mapping[int, str],
    variables: Mapping[Accumulator, BinIndices],
    cells: Mapping[int, Sequence[Cells]],
) -> None:
    """Add the events of one chunk under variations that change only their weight.

    Values that are NaN are left to `Accumulator.add`, which counts them with the nominal.

    Args:
        values: The chunk.
        variations: Maps each variation's index in the sums, rising, to its name in the tuples.
        variables: The sums of each variable, and its nominal bins.
        cells: The nominal cells, for `MAX_CELLS` and for each variable's `max_cells`.
    """
    positions = list(variations)
    selected, cell = np.flatnonzero(values.column(SELECTED)), cells[MAX_CELLS][0].of_event
    if not len(selected):
        return
    # Each block costs a pass over all categories and bins, so more of those need longer blocks.
    bins = max(sums.bins[:, 0, :, 0].size for sums in variables)
    for block in np.array_split(selected, ceil(len(selected) / np.clip(32 * bins, *_BLOCK_ROWS))):
        # Sorted by cell, neighbouring events add to the same few slots.
        order = block[cell[block].argsort(kind="stable")]
        matrices = [
            _SlotMatrix({sums: variables[sums] for sums in batch}, group, order)
            for batch in _batches(variables)
            for group in cells[batch[0].max_cells]
        ]
        for first in range(0, len(positions), _WEIGHTS_AT_ONCE):
            some = positions[first : first + _WEIGHTS_AT_ONCE]
            pairs = with_squares(values.weights([variations[at] for at in some], order))
            for matrix in matrices:
                matrix.add(some, pairs)


def _batches(variables: Mapping[Accumulator, BinIndices]) -> list[list[Accumulator]]:
    """Group the variables that can share a matrix. One with an entry per object stays alone."""
    flat: dict[int, list[Accumulator]] = {}
    for sums, binned in variables.items():
        if binned.events is None:
            flat.setdefault(sums.max_cells, []).append(sums)
    return [
        alike[first : first + _VARIABLES_AT_ONCE]
        for alike in flat.values()
        for first in range(0, len(alike), _VARIABLES_AT_ONCE)
    ] + [[sums] for sums, binned in variables.items() if binned.events is not None]


class _SlotMatrix:
    """Maps the entries of a block of events to their slots, in each variable of a batch.

    `order` lists the block's events by their index in the chunk, in the order of their weights.
    """

    def __init__(
        self, batch: Mapping[Accumulator, BinIndices], cells: Cells, order: Indices
    ) -> None:
        # Importing it takes time that a few weights do not repay.
        from scipy.sparse import csc_array

        self._batch, self._cells = batch, cells
        # For a jagged variable, the position in `order` of each entry's event.
        self._owners: Indices | None = None
        entries, cell = order, cells.of_event[order]
        if (events := next(iter(batch.values())).events) is not None:
            position = np.full(len(cells.of_event), -1)
            position[order] = np.arange(len(order))
            start, stop = events.searchsorted([order.min(), order.max() + 1])
            entries = start + np.flatnonzero(position[events[start:stop]] >= 0)
            self._owners = position[events[entries]]
            cell = cell[self._owners]

        self._starts = np.cumsum([0, *(cells.size * sums.grid.size for sums in batch)])
        slots = np.empty((len(entries), len(batch)), np.int32)
        for column, start, (sums, bins) in zip(slots.T, self._starts, batch.items(), strict=False):
            own = np.multiply(cell, sums.grid.size, dtype=np.int32) + bins.index.take(entries)
            np.add(own, start, out=column, casting="unsafe")
        columns = np.arange(0, slots.size + 1, len(batch), dtype=np.int32)
        content = np.ones(slots.size), slots.ravel(), columns
        self._ones = csc_array(content, shape=(self._starts[-1], len(entries)))

    def add(self, positions: Sequence[int], pairs: Pairs) -> None:
        """Add the variations at `positions`, given weight pairs shaped (event, variation)."""
        pairs = pairs if self._owners is None else pairs[self._owners]
        totals = np.split(self._ones @ pairs.view(np.float64), self._starts[1:-1])
        for sums, total in zip(self._batch, totals, strict=True):
            sums.add_sums(positions, self._cells, total)
