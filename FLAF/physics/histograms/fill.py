"""Fills every variable, category and variation in one pass over the tuples.

A chunk of rows is first divided into cells, once for each variation that changes a cut. The nominal
and the shifts are then filled one variable at a time, so that few columns are in memory. Variations
that change only the weight reuse the nominal's cells and bins, and are added many at a time.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from math import ceil

import numpy as np

from FLAF.composition import EventFactor
from FLAF.errors import AnalysisError, ConfigError, FormatError, MissingColumn
from FLAF.physics.histograms import results
from FLAF.physics.histograms.accumulators import Accumulator, Pairs, SlotMatrix, with_squares
from FLAF.physics.histograms.binning import Indices
from FLAF.physics.histograms.cells import MAX_CELLS, Cells, Mask, split_into_cells
from FLAF.physics.histograms.factors import (
    FactorValues,
    factor_columns,
    stored_systematics,
    with_systematics,
)
from FLAF.physics.histograms.results import Counts, Floats, Histograms, Sums
from FLAF.physics.histograms.settings import Axis, FillSettings
from FLAF.physics.histograms.split_file import EVENTS
from FLAF.physics.histograms.values import Binned, ChunkValues
from FLAF.physics.tuples.expressions import jagged_columns, require_columns
from FLAF.physics.tuples.layout import (
    NOMINAL,
    SELECTED,
    WEIGHT,
    Layout,
    systematic_of,
    variations_of,
)
from FLAF.physics.tuples.reader import Source, Tuples, open_tuples

# From this many weight variations on, adding them together beats one pass for each.
_MANY_WEIGHTS = 8
# The sums of this many weights and variables stay in the processor's cache.
_WEIGHTS_AT_ONCE = 32
_VARIABLES_AT_ONCE = 5
# The fewest and the most rows whose weights are added in one go.
_BLOCK_ROWS = 2**13, 60_000
# It comes after the categories, and holds all selected events. No category can have this name.
_SELECTED = " "


@dataclass(frozen=True)
class FillPass:
    """The histograms by variable, and the events that pass all cuts, whatever their category."""

    histograms: dict[str, Histograms]
    count: int
    sumw: float
    sumw2: float


def fill(
    settings: FillSettings, inputs: Iterable[Sequence[Source]], chunk_rows: int | None = None
) -> dict[str, Histograms]:
    """Return the histograms by variable. Each input is a tuple followed by its friends."""
    return fill_pass(settings, inputs, chunk_rows).histograms


def fill_pass(
    settings: FillSettings,
    inputs: Iterable[Sequence[Source]],
    chunk_rows: int | None = None,
    max_bytes: float = np.inf,
    factor: EventFactor | None = None,
) -> FillPass:
    """Like `fill`, but only for as many variables as fit into `max_bytes`, and at least one.

    Each weight is multiplied by `factor`, if one is given.
    """
    # The tuples of a dataset nearly always have the same variations, and so share their sums.
    fillers: dict[tuple[tuple[str, str], ...], _Filler] = {}
    for sources in inputs:
        with open_tuples(sources) as tuples:
            if not tuples.layout.normalised:
                raise FormatError(f"{tuples.name} has no final weights: its HistTuple is missing.")
            of_factor = stored_systematics(tuples, factor) if factor else set()
            systematics = _systematics(settings, tuples.layout, of_factor)
            systematics = with_systematics(systematics, factor) if factor else systematics
            if not fillers:
                settings = _fitting(settings, 1 + len(variations_of(systematics)), max_bytes)
            key = tuple(systematics.items())
            if key not in fillers:
                fillers[key] = _Filler(settings, systematics, factor)
            fillers[key].add_tuples(tuples, chunk_rows)
    parts = [dict(filler.histograms()) for filler in fillers.values()]
    histograms = {n: results.add(part[n] for part in parts) for n in settings.variables if parts}
    sumw, sumw2 = sum((filler.yields[-1, 0] for filler in fillers.values()), np.zeros(2)).tolist()
    count = sum(int(filler.shared[-1, -1]) for filler in fillers.values())
    return FillPass(histograms, count, sumw, sumw2)


@dataclass(frozen=True)
class _Selection:
    """The cells and weights of a chunk's events under one variation."""

    #: By the largest number of cells that a variable can take.
    cells: dict[int, list[Cells]]
    pairs: Pairs


class _Filler:
    """The running sums for tuples that have the same systematics."""

    def __init__(
        self, settings: FillSettings, systematics: dict[str, str], factor: EventFactor | None
    ) -> None:
        self._settings, self._systematics, self._factor = settings, systematics, factor
        self._cuts = settings.categories | {_SELECTED: "true"}
        self._stored = (NOMINAL, *variations_of(systematics.values()))
        self._names = (results.NOMINAL, *variations_of(systematics))
        self._sums = {
            name: Accumulator(axis, list(settings.categories), len(self._stored))
            for name, axis in settings.variables.items()
        }
        self._per_object: set[str] = set()
        self.yields = np.zeros((len(self._cuts), len(self._stored), 2))
        self.shared = np.zeros((len(self._cuts),) * 2, np.int64)

    def add_tuples(self, tuples: Tuples, chunk_rows: int | None) -> None:
        cut_columns = _cut_columns(self._settings, tuples)
        cut_columns |= factor_columns(tuples, self._factor) if self._factor else set()
        self._per_object |= {
            name for name, sums in self._sums.items() if jagged_columns(tuples, sums.grid.texts)
        }
        read = cut_columns.union(*(one.grid.columns for one in self._sums.values() if one.varies))
        # A variable's columns are read only while it is filled, so they do not shorten a chunk.
        chunk_rows = chunk_rows or tuples.chunk_rows(cut_columns)
        for start in range(0, tuples.rows, chunk_rows):
            chunk = tuples, start, min(start + chunk_rows, tuples.rows)
            factor = self._factor
            values = (
                FactorValues(*chunk, factor, self._systematics) if factor else ChunkValues(*chunk)
            )
            rows = range(1, len(self._stored))
            reweighted = [row for row in rows if not values.changes(read, self._stored[row])]
            if len(reweighted) < _MANY_WEIGHTS:
                reweighted = []
            singly = [0, *sorted(set(rows) - set(reweighted))]
            selections = self._selections(values, singly, cut_columns)
            nans = {name: sums.nans[:, 0].copy() for name, sums in self._sums.items()}
            bins = self._add_singly(values, selections)
            if reweighted:
                self._add_reweighted(values, reweighted, selections[0], bins)
                for name in bins:
                    sums = self._sums[name]
                    sums.nans[:, reweighted] += (sums.nans[:, 0] - nans[name])[:, None]
            if not (finite := np.isfinite(self.yields[-1]).all(axis=1)).all():
                raise AnalysisError(
                    f"{tuples.name}: a selected event has a NaN or infinite "
                    f"{self._stored[int(finite.argmin())]} weight."
                )

    def _selections(
        self, values: ChunkValues, rows: list[int], cut_columns: set[str]
    ) -> dict[int, _Selection]:
        """Divide the events into cells under each of these variations, and add up the yields."""
        limits = {MAX_CELLS, *(sums.max_cells for sums in self._sums.values())}
        found: dict[int, _Selection] = {}
        for row in rows:
            variation = self._stored[row]
            if row and not values.changes(cut_columns, variation):
                cells = found[0].cells
            else:
                masks = values.masks(self._cuts.values(), variation)
                cells = {limit: list(split_into_cells(masks, limit)) for limit in limits}
                if not row:
                    self.shared += _pair_counts(masks)
            # The stored weight means nothing on a row that is not selected, and may be NaN.
            weight = values.column(WEIGHT, variation)
            pairs = with_squares(np.where(values.column(SELECTED, variation), weight, 0))
            found[row] = _Selection(cells, pairs)
            for group in cells[MAX_CELLS]:
                sums = np.zeros(group.size, np.complex128)
                np.add.at(sums, group.of_event.astype(np.intp), pairs)
                self._add_yields([row], group, sums.view(np.float64))
        return found

    def _add_yields(self, rows: list[int], cells: Cells, sums: Floats) -> None:
        with np.errstate(invalid="ignore"):
            by_category = cells.members @ sums.reshape(cells.size, -1)
        own = slice(cells.categories.start, cells.categories.stop)
        self.yields[own, rows] += by_category.reshape(-1, len(rows), 2)

    def _add_singly(
        self, values: ChunkValues, selections: dict[int, _Selection]
    ) -> dict[str, Binned]:
        """Add one variation at a time, and return the nominal bins of the variables that vary."""
        nominal: dict[str, Binned] = {}
        waiting = dict(self._sums)
        for name, sums in self._sums.items():
            values.keep_only({WEIGHT}.union(*(one.grid.columns for one in waiting.values())))
            del waiting[name]
            own, width = values.binned(sums.grid, NOMINAL), sums.grid.size
            for row, selection in selections.items() if sums.varies else [(0, selections[0])]:
                variation = self._stored[row]
                changed = values.changes(sums.grid.columns, variation)
                binned = values.binned(sums.grid, variation) if changed else own
                for cells in selection.cells[sums.max_cells]:
                    sums.add(row, binned, cells, selection.pairs)
            if sums.varies:
                nominal[name] = replace(own, index=own.index.astype(np.min_scalar_type(width)))
        return nominal

    def _add_reweighted(
        self, values: ChunkValues, rows: list[int], nominal: _Selection, bins: dict[str, Binned]
    ) -> None:
        """Add the variations that change only the weight."""
        # A block must be long enough to repay adding its sums to every category and bin.
        slots = max((self._sums[name].bins[:, 0, :, 0].size for name in bins), default=0)
        length = int(np.clip(32 * slots, *_BLOCK_ROWS))
        selected, cell = (
            np.flatnonzero(values.column(SELECTED)),
            nominal.cells[MAX_CELLS][0].of_event,
        )
        for block in (
            np.array_split(selected, ceil(len(selected) / length)) if len(selected) else ()
        ):
            # Sorted by cell, neighbouring events add to the same few slots.
            order = block[cell[block].argsort(kind="stable")]
            self._add_block(values, rows, nominal, bins, order)

    def _add_block(
        self,
        values: ChunkValues,
        rows: list[int],
        nominal: _Selection,
        bins: dict[str, Binned],
        order: Indices,
    ) -> None:
        batches = list(self._batches(nominal, bins, order, values.rows))
        counters = [
            (cells, SlotMatrix([cells.of_event[order]], [cells.size]))
            for cells in nominal.cells[MAX_CELLS]
        ]
        for first in range(0, len(rows), _WEIGHTS_AT_ONCE):
            some = rows[first : first + _WEIGHTS_AT_ONCE]
            pairs = with_squares(values.weights([self._stored[row] for row in some], order))
            for cells, matrix in counters:
                self._add_yields(some, cells, matrix.add_up(pairs)[0])
            for names, cells, matrix, entries in batches:
                totals = matrix.add_up(pairs if entries is None else pairs[entries])
                for name, total in zip(names, totals, strict=True):
                    self._sums[name].add_sums(some, cells, total)

    def _batches(
        self, nominal: _Selection, bins: dict[str, Binned], order: Indices, rows: int
    ) -> Iterator[tuple[list[str], Cells, SlotMatrix, Indices | None]]:
        """Yield variables that are added together, and for a jagged one each entry's event."""
        for limit, groups in nominal.cells.items():
            names = [name for name in bins if self._sums[name].max_cells == limit]
            flat = [name for name in names if bins[name].events is None]
            together = [
                flat[at:][:_VARIABLES_AT_ONCE] for at in range(0, len(flat), _VARIABLES_AT_ONCE)
            ]
            for batch in (*together, *([name] for name in names if name not in flat)):
                kept, entries = order, None
                if (events := bins[batch[0]].events) is not None:
                    position = np.full(rows, -1)
                    position[order] = np.arange(len(order))
                    start, stop = events.searchsorted([order.min(), order.max() + 1])
                    kept = start + np.flatnonzero(position[events[start:stop]] >= 0)
                    entries = position[events[kept]]
                widths = [self._sums[name].grid.size for name in batch]
                for cells in groups:
                    cell = cells.of_event[order if entries is None else order[entries]]
                    slots = [
                        np.multiply(cell, width, dtype=np.int32) + bins[name].index.take(kept)
                        for name, width in zip(batch, widths, strict=True)
                    ]
                    yield batch, cells, SlotMatrix(slots, [cells.size * w for w in widths]), entries

    def histograms(self) -> Iterator[tuple[str, Histograms]]:
        categories = tuple(self._cuts)
        for name, own in self._sums.items():
            axis, at, count = self._settings.variables[name], own.categories, own.bins.shape[1]
            totals = self.yields[at, :count], self.shared[np.ix_(at, at)]
            histograms = Histograms(
                name,
                np.array(axis.edges, np.float64),
                tuple(categories[one] for one in at),
                {EVENTS: Sums(self._names[:count], own.bins, *totals, own.nans)},
                name in self._per_object,
                y_edges=None if axis.y is None else np.array(axis.y.edges, np.float64),
                var_list=axis.var_list,
            )
            yield name, histograms


def _systematics(settings: FillSettings, layout: Layout, of_factor: set[str]) -> dict[str, str]:
    """Return the stored names of the shifts and weights to fill, by their names in histograms.

    Those `of_factor` apply to every dataset, data included.
    """
    if not settings.variations:
        return {}
    if not any(axis.variations for axis in settings.variables.values()):
        return {}
    found: dict[str, str] = {}
    owners: dict[str, str] = {}
    for stored in (*layout.shifts, *layout.weight_variations):
        key = systematic_of(stored)
        if (layout.is_data or key in settings.omitted) and stored not in of_factor:
            continue
        name = settings.renamed.get(key, key)
        found[name + stored.removeprefix(key)] = stored
        if owners.setdefault(name, key) != key:
            raise ConfigError(
                f"weights.yaml: '{owners[name]}' and '{key}' would both be named '{name}' in "
                "the histograms. Give one of them another name."
            )
    return found


def _fitting(settings: FillSettings, variations: int, max_bytes: float) -> FillSettings:
    """Keep the first variables, as many as have room for their sums."""
    kept: dict[str, Axis] = {}
    total = 0
    for name, axis in settings.variables.items():
        count = len(axis.categories or settings.categories) * (variations if axis.variations else 1)
        total += 16 * count * axis.bins
        if kept and total > max_bytes:
            break
        kept[name] = axis
    return replace(settings, variables=kept)


def _cut_columns(settings: FillSettings, tuples: Tuples) -> set[str]:
    """Return the columns that the selection reads, after checking those of the variables too."""

    def required(what: str, text: str) -> set[str]:
        try:
            return set(require_columns(tuples, text))
        except MissingColumn as error:
            raise MissingColumn(f"The {what} cannot be filled. {error}", error.column) from None

    cuts = [required(f"category '{name}'", cut) for name, cut in settings.categories.items()]
    for name, axis in settings.variables.items():
        for one in axis.dimensions:
            required(f"variable '{name}'", one.expression)
    return {SELECTED}.union(*cuts)


def _pair_counts(masks: Sequence[Mask]) -> Counts:
    bits = np.array([np.packbits(mask) for mask in masks])
    return np.array([np.bitwise_count(bits & row).sum(axis=1) for row in bits], np.int64)
