"""Fills every variable, category and variation in one pass over the tuples.

The events of a chunk are first sorted into cells: groups that are in exactly the same categories.
That is repeated for each variation that changes a cut. The nominal and the shifts are then filled
one variable at a time, so that few columns are in memory. Variations that change only the weight
reuse the nominal's cells and bins, and are added many at a time (`weight_variations.py`).
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from FLAF.composition import EventFactor
from FLAF.errors import AnalysisError, ConfigError, FormatError, MissingColumn
from FLAF.physics.histograms import results
from FLAF.physics.histograms.accumulators import (
    Accumulator,
    Cells,
    Pairs,
    split_into_cells,
    with_squares,
)
from FLAF.physics.histograms.binning import BinIndices
from FLAF.physics.histograms.factors import FactorValues, factor_columns, stored_systematics
from FLAF.physics.histograms.results import Counts, Histograms, Sums
from FLAF.physics.histograms.settings import Axis, FillSettings
from FLAF.physics.histograms.split_file import EVENTS
from FLAF.physics.histograms.values import ChunkValues, Mask
from FLAF.physics.histograms.weight_variations import add_weight_variations
from FLAF.physics.tuples.expressions import jagged_columns, require_columns
from FLAF.physics.tuples.layout import NOMINAL, SELECTED, WEIGHT, systematic_of, variations_of
from FLAF.physics.tuples.reader import Source, Tuples, open_tuples

# With at least this many weight variations, adding them together is faster than one by one.
_MANY_WEIGHTS = 8
# The last category, which holds all selected events. No real category can have this name.
_SELECTED = " "


@dataclass(frozen=True)
class FillPass:
    """The histograms by variable, and the count and weight sums of all selected events."""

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
            systematics = _systematics(settings, tuples, factor)
            if not fillers:
                settings = _within_memory(settings, 1 + len(variations_of(systematics)), max_bytes)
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

    #: The cells for each value of `Accumulator.max_cells`.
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
        self._variables = {
            name: Accumulator(axis, list(settings.categories), len(self._stored))
            for name, axis in settings.variables.items()
        }
        # Event yields are filled like a variable: a constant, in a histogram with one bin.
        constant = Accumulator(Axis("0", (0.0, 1.0)), list(self._cuts), len(self._stored))
        self._sums = [*self._variables.values(), constant]
        self._per_object: set[str] = set()
        self.yields = constant.bins[:, :, 1]
        self.shared = np.zeros((len(self._cuts),) * 2, np.int64)

    def add_tuples(self, tuples: Tuples, chunk_rows: int | None) -> None:
        factor, cut_columns = self._factor, _cut_columns(self._settings, tuples)
        cut_columns |= factor_columns(tuples, factor) if factor else set()
        self._per_object |= {
            name
            for name, sums in self._variables.items()
            if jagged_columns(tuples, sums.grid.texts)
        }
        # A variable's columns are read only while it is filled, so they do not shorten a chunk.
        chunk_rows = chunk_rows or tuples.chunk_rows(cut_columns)
        for start in range(0, tuples.rows, chunk_rows):
            chunk = tuples, start, min(start + chunk_rows, tuples.rows)
            self._add_chunk(
                FactorValues(*chunk, factor, self._systematics) if factor else ChunkValues(*chunk),
                cut_columns,
            )
            if not (finite := np.isfinite(self.yields[-1]).all(axis=1)).all():
                raise AnalysisError(
                    f"{tuples.name}: a selected event has a NaN or infinite "
                    f"{self._stored[int(finite.argmin())]} weight."
                )

    def _add_chunk(self, values: ChunkValues, cut_columns: set[str]) -> None:
        read = cut_columns.union(*(sums.grid.columns for sums in self._sums if sums.varies))
        varied = dict(enumerate(self._stored[1:], 1))
        reweighted = {at: name for at, name in varied.items() if not values.changes(read, name)}
        if len(reweighted) < _MANY_WEIGHTS:
            reweighted = {}
        positions = [at for at in range(len(self._stored)) if at not in reweighted]
        selections = self._selections(values, positions, cut_columns)
        bins = self._add_singly(values, selections, list(reweighted))
        if reweighted:
            add_weight_variations(values, reweighted, bins, selections[0].cells)

    def _selections(
        self, values: ChunkValues, positions: list[int], cut_columns: set[str]
    ) -> dict[int, _Selection]:
        """Return the cells and weights under each variation in `positions`. The first is 0."""
        limits = {sums.max_cells for sums in self._sums}
        found: dict[int, _Selection] = {}
        for at in positions:
            variation = self._stored[at]
            if at and not values.changes(cut_columns, variation):
                cells = found[0].cells
            else:
                masks = values.masks(self._cuts.values(), variation)
                cells = {limit: list(split_into_cells(masks, limit)) for limit in limits}
                if not at:
                    self.shared += _pair_counts(masks)
            # The stored weight means nothing on a row that is not selected, and may be NaN.
            weight = values.column(WEIGHT, variation)
            pairs = with_squares(np.where(values.column(SELECTED, variation), weight, 0))
            found[at] = _Selection(cells, pairs)
        return found

    def _add_singly(
        self, values: ChunkValues, selections: dict[int, _Selection], reweighted: list[int]
    ) -> dict[Accumulator, BinIndices]:
        """Fill one variation at a time. Return the nominal bins of variables with variations."""
        nominal: dict[Accumulator, BinIndices] = {}
        for done, sums in enumerate(self._sums):
            values.keep_only({WEIGHT}.union(*(one.grid.columns for one in self._sums[done:])))
            own, width = values.binned(sums.grid, NOMINAL), sums.grid.size
            for at, selection in selections.items() if sums.varies else [(0, selections[0])]:
                variation = self._stored[at]
                changed = values.changes(sums.grid.columns, variation)
                binned = values.binned(sums.grid, variation) if changed else own
                alike = reweighted if sums.varies and not at else ()
                for cells in selection.cells[sums.max_cells]:
                    sums.add(at, binned, cells, selection.pairs, alike)
            if sums.varies:
                nominal[sums] = replace(own, index=own.index.astype(np.min_scalar_type(width)))
        return nominal

    def histograms(self) -> Iterator[tuple[str, Histograms]]:
        categories = tuple(self._cuts)
        for name, own in self._variables.items():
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


def _systematics(
    settings: FillSettings, tuples: Tuples, factor: EventFactor | None
) -> dict[str, str]:
    """Map each systematic to fill from its name in the histograms to its name in the tuples.

    Data gets only the systematics of `factor`, the per-event weight such as a fake factor.
    """
    layout, of_factor = tuples.layout, stored_systematics(tuples, factor) if factor else set()
    varies = settings.variations and any(axis.variations for axis in settings.variables.values())
    found: dict[str, str] = {}
    owners: dict[str, str] = {}
    for stored in (*layout.shifts, *layout.weight_variations) if varies else ():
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
    # A systematic of the factor is correlated with one of the same name in the tuples. If there is
    # none, it gets a name with a leading dot, which no tuple can have.
    for name in factor.systematics if factor else ():
        found.setdefault(name, f".{name}")
    return found


def _within_memory(settings: FillSettings, variations: int, max_bytes: float) -> FillSettings:
    """Keep the first variables whose sums fit into `max_bytes` together, and at least one."""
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
    """Return the columns that the cuts read. Raises if a cut or a variable lacks a column."""

    def required(what: str, text: str) -> set[str]:
        try:
            return require_columns(tuples, text)
        except MissingColumn as error:
            raise MissingColumn(f"The {what} cannot be filled. {error}", error.column) from None

    cuts = [required(f"category '{name}'", cut) for name, cut in settings.categories.items()]
    for name, axis in settings.variables.items():
        for one in axis.dimensions:
            required(f"variable '{name}'", one.expression)
    return {SELECTED}.union(*cuts)


def _pair_counts(masks: Sequence[Mask]) -> Counts:
    """Count the events that each pair of categories shares."""
    bits = np.array([np.packbits(mask) for mask in masks])
    return np.array([np.bitwise_count(bits & row).sum(axis=1) for row in bits], np.int64)
