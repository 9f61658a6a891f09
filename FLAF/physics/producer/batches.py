"""Runs the analyst's functions under several shifts at once.

A function treats each event on its own, so the events of several variations can pass through it
as one batch: all events under the first variation, then all under the second, and so on. A batch
starts at the first cut that its shifts can change. A result whose trace the shifts do not touch
is the nominal one, and is computed only for the events that the nominal selection lacks.
"""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeVar

import numpy as np

from FLAF.errors import FlafError
from FLAF.physics.events.rows import Rows
from FLAF.physics.kernels.lists import Array, Index, Lists, Pick, gather, pick_events
from FLAF.physics.kernels.numbers import Numbers
from FLAF.physics.producer import results
from FLAF.physics.producer.api import Rule
from FLAF.physics.producer.evaluation import (
    DistinctEvents,
    Evaluation,
    Known,
    joined,
    narrowed,
)
from FLAF.physics.producer.program import Variation
from FLAF.physics.producer.results import Result
from FLAF.physics.producer.view import FunctionCall

T = TypeVar("T")

# Enough rows to make the cost of a call negligible. More would only take memory.
BATCH_ROWS = 90_000
# A row counts for more than one if the lists in it are longer than this, as GenPart's are.
USUAL_LIST = 10


class Batch(Evaluation):
    """The results under variations that change the same branches.

    Its rows are the events `start` of the nominal evaluation, once for each variation. These
    events have passed the first `cuts` cuts.
    """

    def __init__(
        self, nominal: Evaluation, variations: Sequence[Variation], start: Rows, cuts: int
    ) -> None:
        super().__init__(nominal.program, nominal.context, nominal.source, corrections=0)
        self.names = tuple(variation.name for variation in variations)
        self.changes = variations[0].changes
        self.everything = Rows.all(len(variations) * len(start))
        self._nominal = nominal
        self._variations = variations
        self._start = start
        self._cuts = cuts
        self._replaced: list[Result] = []
        self._uncorrected: Batch | None = None
        self._repeated: dict[Lists, Lists] = {}
        self._picks: dict[tuple[Rows, Lists | None], Pick] = {}
        self._nominal_slots: dict[tuple[Rows, Lists | None, int], tuple[Index, Index]] = {}
        self._splits: dict[Rows, tuple[Index, Index]] = {}
        self._distinct: dict[Rows, DistinctEvents] = {}
        self._lacking: dict[tuple[Rows, Rows | None], tuple[Rows, Rows, Index]] = {}

    def release(self) -> None:
        if self._uncorrected is not None:
            self._uncorrected.release()
        super().release()

    def uncorrected(self) -> Evaluation:
        if self._uncorrected is None:
            same = [Variation(name, frozenset()) for name in self.names]
            self._uncorrected = Batch(self._nominal.uncorrected(), same, self._start, self._cuts)
        return self._uncorrected

    def stage(self, cuts: int) -> Known[None]:
        if not self._stages:
            self._stages = [Known(self._first_rows(), None, frozenset())] * (self._cuts + 1)
        return super().stage(cuts)

    def result(self, rule: Rule, rows: Rows) -> Known[Result]:
        shared = self.unshifted(rule, rows)
        if shared is None:
            return super().result(rule, rows)
        places = self._places(rows)
        return Known(rows, {k: one.take(places) for k, one in shared.value.items()}, shared.reads)

    def unshifted(self, rule: Rule, rows: Rows) -> Known[Result] | None:
        known = self._nominal.results.get(rule)
        if rule in self.results or (known and not known.reads.isdisjoint(self.changes)):
            return None
        events, samples, order = self._lacking_in(rows, known.rows if known else None)
        if known is None or len(events):
            # What a function reads may depend on its events, so it runs under the shifts.
            new = self._compute(rule, samples)
            if not new.reads.isdisjoint(self.changes):
                self.results[rule] = new
                return None
            new = Known(events, {key: one.take(order) for key, one in new.value.items()}, new.reads)
            known = self._nominal.results[rule] = joined(known, new) if known else new
        known = Known(known.rows, results.without_variations(known.value), known.reads)
        return narrowed(known, self.distinct(rows).rows)

    def forget(self, rule: Rule) -> None:
        if rule not in self.program.reused:
            self.results.pop(rule, None)

    def distinct(self, rows: Rows) -> DistinctEvents:
        if rows not in self._distinct:
            own = self._split(rows)[1]
            samples = np.full(len(self._start), -1)
            samples[own] = np.arange(len(rows))
            present = samples >= 0
            places = (np.cumsum(present) - 1).take(own)
            events = self._start.subset(present)
            self._distinct[rows] = DistinctEvents(events, places, samples[present])
        return self._distinct[rows]

    def origins(self, rows: Rows) -> tuple[Index, Index]:
        variation, place = self._split(rows)
        return variation, self._start.index.take(place)

    def branch_at(self, name: str, rows: Rows, slots: Index) -> Array:
        if name in self.changes:
            return super().branch_at(name, rows, slots)
        # The nominal values are few enough to stay in the processor's cache.
        nominal = self._nominal.branch(name, self._start)
        key = rows, nominal.lists, id(slots)
        if key not in self._nominal_slots:
            if len(rows) < rows.total:
                found = gather(self._pick(rows, nominal.lists).slots, slots)
            else:
                found = slots - slots // max(len(nominal.data), 1) * len(nominal.data)
            # Keeping `slots` keeps its id from being used again.
            self._nominal_slots[key] = found, slots
        return gather(nominal.data, self._nominal_slots[key][0])

    def lists(self, name: str, rows: Rows) -> Lists | None:
        lists = self._nominal.lists(name, self._start)
        if lists is None:
            return None
        if len(rows) < rows.total:
            return self._pick(rows, lists).lists
        if lists not in self._repeated:
            self._repeated[lists] = Lists(np.tile(lists.counts, len(self.names)))
        return self._repeated[lists]

    def _first_rows(self) -> Rows:
        return self.everything

    def _gather(self, name: str, rows: Rows) -> Numbers:
        if name in self.changes:
            return self._changed(name, rows)
        nominal = self._nominal.branch(name, self._start)
        if len(rows) == rows.total:
            return Numbers(np.tile(nominal.data, len(self.names)), self.lists(name, rows))
        slots = self._pick(rows, self._nominal.lists(name, self._start)).slots
        return Numbers(nominal.data.take(slots), self.lists(name, rows))

    def _changed(self, name: str, rows: Rows) -> Numbers:
        """Return a branch that the shifts replace."""
        if rows is not self.everything:
            whole = self.branch(name, self.everything)
            return Numbers(whole.data.take(rows.pick(whole.lists).slots), self.lists(name, rows))
        self._replaced = self._replaced or [self._shift(one) for one in self._variations]
        data = np.concatenate([replaced.pop(name).data for replaced in self._replaced])
        return Numbers(data, self.lists(name, rows))

    def _shift(self, variation: Variation) -> Result:
        assert variation.shift is not None
        counting = variation.sign > 0 and bool(self._stages)
        return self._nominal.shifted(variation.shift, variation.sign, self._start, counting)

    def _define(self, rule: Rule, rows: Rows) -> Known[Any]:
        events = self.distinct(rows).rows
        for known in self._nominal.defined.get(rule, ()):
            if known.reads.isdisjoint(self.changes) and events.within(known.rows):
                places = events.places_in(known.rows).take(self._places(rows))
                return Known(rows, results.defined_at(known.value, places), known.reads)
        return self._run_define(FunctionCall(self, rule, rows, counting=False))

    def _under(self) -> str:
        more = f" and {len(self.names) - 1} more shifts" if len(self.names) > 1 else ""
        return f" under {self.names[0]}{more}"

    def _places(self, rows: Rows) -> Index:
        places = self.distinct(rows).places
        assert places is not None
        return places

    def _split(self, rows: Rows) -> tuple[Index, Index]:
        """Return for each row the position of its variation, and of its event in `start`."""
        if rows not in self._splits:
            variation = rows.index // max(len(self._start), 1)
            self._splits[rows] = variation, rows.index - variation * len(self._start)
        return self._splits[rows]

    def _pick(self, rows: Rows, lists: Lists | None) -> Pick:
        """Return the slots of `rows` in a nominal branch of the events `start`."""
        if (rows, lists) not in self._picks:
            self._picks[rows, lists] = pick_events(lists, self._split(rows)[1])
        return self._picks[rows, lists]

    def _lacking_in(self, rows: Rows, known: Rows | None) -> tuple[Rows, Rows, Index]:
        """Return the events of `rows` that are not `known`, a row of each, and their order."""
        if (rows, known) not in self._lacking:
            distinct = self.distinct(rows)
            events = distinct.rows if known is None else distinct.rows.outside(known)
            assert distinct.samples is not None
            index = rows.index.take(distinct.samples.take(events.places_in(distinct.rows)))
            samples = Rows(np.sort(index), rows.total)
            self._lacking[rows, known] = events, samples, np.searchsorted(samples.index, index)
        return self._lacking[rows, known]


def unchanged_cuts(nominal: Evaluation, changes: frozenset[str]) -> int:
    """Return how many cuts, from the first on, read none of these branches."""
    cuts = range(1, len(nominal.program.cuts) + 1)
    return sum(nominal.stage(count).reads.isdisjoint(changes) for count in cuts)


def batch_events(nominal: Evaluation, start: Rows, changes: frozenset[str]) -> float:
    """Return how many events `start` counts for when its variations are put into batches."""
    return len(start) * max(1, nominal.longest_lists(changes) / USUAL_LIST)


def in_batches(
    variations: Sequence[Variation],
    events: float,
    make: Callable[[Sequence[Variation]], Batch],
    work: Callable[[Batch], T],
) -> Iterator[T]:
    """Yield what `work` gives for each batch of `variations`, which each start from `events`."""

    def run(members: Sequence[Variation]) -> T:
        batch = make(members)
        try:
            return work(batch)
        finally:
            batch.release()

    count = min(len(variations), max(1, round(events * len(variations) / BATCH_ROWS)))
    size = -(-len(variations) // count)
    for members in (variations[at : at + size] for at in range(0, len(variations), size)):
        try:
            yield run(members)
        except FlafError as error:
            # The message should name the one variation that fails.
            for variation in members if len(members) > 1 and not error.transient else ():
                run([variation])
            raise
