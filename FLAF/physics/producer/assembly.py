"""Joins the nominal results and the results of each batch of shifts into a tuple's columns."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache, partial
from itertools import chain, pairwise
from typing import NamedTuple

import awkward as ak
import numpy as np

from FLAF.errors import AnalysisError
from FLAF.physics.events.layouts import numbers_layout
from FLAF.physics.events.rows import Rows
from FLAF.physics.kernels.caching import cached_method
from FLAF.physics.kernels.lists import Array, Index, Lists, Pick, pick_events
from FLAF.physics.kernels.numbers import Numbers, scatter
from FLAF.physics.producer.api import Rule
from FLAF.physics.producer.batches import Batch, in_batches, unchanged_cuts
from FLAF.physics.producer.evaluation import Evaluation, NoEvents
from FLAF.physics.producer.output import common_type
from FLAF.physics.producer.program import Variation, grouped_by_changes
from FLAF.physics.producer.results import variations_by_key
from FLAF.physics.producer.weights import WeightProducts, finite, refuse_weights_on_data, weights_of
from FLAF.physics.tuples import columns
from FLAF.physics.tuples.columns import Column, ColumnType, VariedColumn
from FLAF.physics.tuples.layout import NOMINAL, SELECTED, WEIGHT, names_of

# Batches are made smaller if they read lists longer than this on average, as GenPart's are.
USUAL_LIST = 10


class ColumnPart(NamedTuple):
    """A column's values: one per selected row if the shifts change it, else one per event."""

    numbers: Numbers
    changed: bool


@dataclass(frozen=True, eq=False)
class SelectedEvents:
    """What the analyst's functions give for the nominal, or for one batch of shifts."""

    names: tuple[str, ...]
    #: For each selected row: its variation's index in `names`, and its event's index in the chunk.
    origins: tuple[Index, Index]
    #: The events that any of the variations selects.
    events: Rows
    #: The analyst's columns, `selected` and `weight`.
    columns: dict[str, ColumnPart]
    weights: WeightProducts
    #: For the nominal: the variations of each column that is a `Varied`.
    varied: dict[str, dict[str, Array]]

    @property
    def weight_names(self) -> tuple[str, ...]:
        """The names of the systematics from varied weights and columns, without Up or Down."""
        return names_of(chain(self.weights.varied, *self.varied.values()))


def select(evaluation: Evaluation, branches: Sequence[str] = ()) -> SelectedEvents:
    """Run all cuts, columns and weights. The input `branches` become columns too."""
    program = evaluation.program
    passed = evaluation.passing(len(program.cuts))
    rows, distinct, parts = passed.rows, evaluation.distinct(passed.rows), {}

    def part(numbers: Numbers, changed: bool) -> ColumnPart:
        if not changed and distinct.representatives is not None:
            numbers = numbers.take(distinct.representatives)
        return ColumnPart(numbers, changed)

    changes, varied = evaluation.changes, {}
    moved = SELECTED in changes or not passed.reads.isdisjoint(changes)
    parts[SELECTED] = part(Numbers(np.ones(len(rows), np.bool_)), moved)
    for rule in program.columns:
        with suppress(NoEvents):
            shared = evaluation.unshifted(rule, rows)
            result = (shared or evaluation.result(rule, rows)).value
            parts[rule.name] = ColumnPart(_stored(rule, result[NOMINAL], evaluation), not shared)
            if len(result) > 1:
                varied[rule.name] = variations_by_key(result)[NOMINAL]
            evaluation.forget(rule)
    for name in branches:
        with suppress(NoEvents):
            parts[name] = part(evaluation.branch(name, rows), name in changes)
    refuse_weights_on_data(evaluation, rows)
    weights = weights_of(evaluation, program.weights, rows)
    product = weights.product
    if evaluation.catalogue.is_tuple and program.weights:
        product = finite(evaluation.branch(WEIGHT, rows).data * product, evaluation.context)
    parts[WEIGHT] = part(Numbers(product), weights.changed or WEIGHT in changes)
    origins = evaluation.origins(rows)
    return SelectedEvents(evaluation.names, origins, distinct.rows, parts, weights, varied)


def select_shifted(
    nominal: Evaluation, variations: Sequence[Variation], branches: Sequence[str] = ()
) -> Iterator[SelectedEvents]:
    """Yield `select` for each batch of the producer's shifts. The nominal must have run first."""
    for group in grouped_by_changes(variations):
        cuts = unchanged_cuts(nominal, group[0].changes)
        start = nominal.passing(cuts).rows
        make = partial(Batch, nominal, start=start, cuts=cuts)
        events = len(start) * max(1, nominal.longest_lists(group[0].changes) / USUAL_LIST)
        yield from in_batches(group, events, make, partial(select, branches=branches))


class Assembly:
    """Builds the output columns for `rows`, the events of the chunk that go into the tuple.

    An event that a variation rejects holds zero or an empty list. A shift that does not change a
    column shares the nominal column, so that is also filled for events that only the shift selects.
    """

    def __init__(self, selections: Sequence[SelectedEvents], rows: Rows) -> None:
        self._selections = selections
        self._rows = rows
        # The next column of lists is likely to be another field of the same objects.
        self._latest_pick: dict[tuple[object, ...], Pick] = {}

    def analyst_columns(self) -> dict[str, VariedColumn]:
        names = dict.fromkeys(name for one in self._selections for name in one.columns)
        return {name: self._column(name) for name in names if name not in (SELECTED, WEIGHT)}

    def selected(self) -> VariedColumn:
        """Return the masks of the nominal, and of each shift that can change the selection."""
        nominal, *shifted = self._selections
        changing = [one for one in shifted if one.columns[SELECTED].changed]
        return self._laid_out(SELECTED, [nominal, *changing])

    def weight(self, varied: Mapping[str, Array]) -> VariedColumn:
        """Return the column `weight`. `varied` holds its variations on the nominal selection."""
        return self._laid_out(WEIGHT, self._selections, varied).with_members_rounded()

    def _column(self, name: str) -> VariedColumn:
        having = [one for one in self._selections if name in one.columns]
        return self._laid_out(name, having, self._selections[0].varied.get(name))

    def _laid_out(
        self,
        name: str,
        selections: Sequence[SelectedEvents],
        more: Mapping[str, Array] | None = None,
    ) -> VariedColumn:
        """Join the parts of the column `name`. `more` holds its variations that are not shifts."""
        # Each part is freed as soon as it is copied.
        parts = [(one, *one.columns.pop(name)) for one in selections]
        kinds = {_type_of(numbers) for _, numbers, _ in parts if len(numbers)}
        kind = common_type(name, list(kinds)) if kinds else _type_of(parts[0][1])
        unchanged = {one.events: numbers for one, numbers, changed in parts if not changed}
        nominal = [(events.places_in(self._rows), numbers) for events, numbers in unchanged.items()]
        names = _sorted(*(one.names for one, _, changed in parts if changed), tuple(more or ()))
        shifted = {one: numbers for one, numbers, changed in parts if changed}
        for twice in sorted(a for a, b in pairwise(names) if a == b):
            raise AnalysisError(
                f"The column {name!r} has a variation named {twice}, as a shift or an earlier "
                "step has too. Choose another name."
            )
        size = len(self._rows)
        if more:
            first = selections[0].events.places_in(self._rows) * len(names)
            varied = [(self._slots_of(one, names), numbers) for one, numbers in shifted.items()]
            varied += [(first + at, Numbers(more[n])) for at, n in enumerate(names) if n in more]
            table = _filled(size * len(names), varied, kind)
        else:
            table = self._table(shifted, names, kind)
        return VariedColumn(_filled(size, nominal, kind), names, table)

    def _table(
        self, shifted: Mapping[SelectedEvents, Numbers], names: tuple[str, ...], kind: ColumnType
    ) -> Column:
        """Return a column's values under all shifts, in the order of `VariedColumn.varied`."""
        order = self._order_of(tuple(shifted), names)
        blank = np.zeros(0 if kind.jagged else 1, kind.dtype)
        values = [blank, *(numbers.data for numbers in shifted.values())]
        joined = np.concatenate(values, dtype=kind.dtype, casting="unsafe")
        if not kind.jagged:
            return joined.take(order)
        lists = [numbers.lists for numbers in shifted.values() if numbers.lists is not None]
        if (key := (*shifted, *lists)) not in self._latest_pick:
            counts = np.concatenate([[0], *(one.counts for one in lists)])
            self._latest_pick = {key: pick_events(Lists(counts), order)}
        return ak.Array(numbers_layout(Numbers(joined).pick(self._latest_pick[key])))

    @cached_method
    def _order_of(self, batches: tuple[SelectedEvents, ...], names: tuple[str, ...]) -> Index:
        """Map each entry of `_table` to its row in `batches`, from 1; to 0 if it was cut."""
        order, first = np.zeros(len(self._rows) * len(names), np.int64), 1
        for slots in (self._slots_of(one, names) for one in batches):
            order[slots] = np.arange(first, first + len(slots))
            first += len(slots)
        return order

    @cached_method
    def _slots_of(self, selection: SelectedEvents, names: tuple[str, ...]) -> Index:
        """Return the index of each row of a batch in a table of events by variations `names`."""
        variation, event = selection.origins
        places = np.array([names.index(name) for name in selection.names])
        row = np.searchsorted(self._rows.index, event)
        return np.asarray(row * len(names) + places.take(variation))


@lru_cache(maxsize=64)
def _sorted(*groups: tuple[str, ...]) -> tuple[str, ...]:
    return tuple(sorted(name for group in groups for name in group))


def _filled(size: int, parts: Sequence[tuple[Index, Numbers]], kind: ColumnType) -> Column:
    """Return a column of `size` events from pairs (indices, values). Other events are blank."""
    parts = [(places, numbers) for places, numbers in parts if len(places)]
    if not kind.jagged:
        data = np.zeros(size, kind.dtype)
        for places, numbers in parts:
            data[places] = numbers.data
        return data
    if not parts:
        return columns.blank(size, kind)
    return columns.cast(ak.Array(numbers_layout(scatter(size, parts))), kind.dtype)


def _type_of(numbers: Numbers) -> ColumnType:
    dtype = numbers.data.dtype.newbyteorder("=")
    return ColumnType(np.dtype("f4") if dtype == np.float16 else dtype, numbers.lists is not None)


def _stored(rule: Rule, numbers: Numbers, evaluation: Evaluation) -> Numbers:
    """Return a column's values in the type that it is stored in."""
    dtype = rule.dtype
    if rule.kept and rule.name in evaluation.catalogue:
        replaced = rule.name in evaluation.program.replaced
        dtype = None if replaced else str(evaluation.catalogue.type_of(rule.name).dtype)
    if dtype is None:
        return numbers
    try:
        with np.errstate(invalid="ignore", over="raise"):
            data = numbers.data.astype(dtype, copy=False)
        fits = data.dtype.kind == "f" or np.array_equal(data, numbers.data)
    except FloatingPointError:
        fits = False
    if not fits:
        raise AnalysisError(
            f"{rule} has values that do not fit in {dtype} ({evaluation.context.where}). "
            "Choose a wider dtype."
        )
    return Numbers(data, numbers.lists)
