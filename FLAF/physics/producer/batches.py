"""Runs the analyst's functions under several shifts at once.

A function treats each event on its own, so the events of several variations can pass through it
as one batch: all events under the first variation, then all under the second, and so on. A batch
starts at the first cut that its shifts can change. A function that reads no shifted branch
keeps its nominal result, and runs only for the events that the nominal selection lacks.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from typing import Any, TypeVar

import numpy as np

from FLAF.errors import FlafError
from FLAF.physics.events.rows import Rows
from FLAF.physics.kernels.caching import cached_method
from FLAF.physics.kernels.lists import Array, Index, Lists, Pick, gather, pick_events
from FLAF.physics.kernels.numbers import Numbers
from FLAF.physics.producer import results
from FLAF.physics.producer.api import Rule
from FLAF.physics.producer.evaluation import (
    DistinctEvents,
    Evaluation,
    Traced,
    joined,
    restricted,
    taken,
)
from FLAF.physics.producer.program import Variation
from FLAF.physics.producer.results import Result
from FLAF.physics.producer.view import FunctionCall

T = TypeVar("T")

# Enough rows to make the cost of a call negligible. More would only take memory.
BATCH_ROWS = 90_000


class Batch(Evaluation):
    """The results under several variations that change the same branches.

    A row is one event under one variation. The rows are the events `start`, which have passed the
    first `cuts` cuts in the nominal evaluation, repeated once for each variation.
    """

    def __init__(
        self, nominal: Evaluation, variations: Sequence[Variation], start: Rows, cuts: int
    ) -> None:
        super().__init__(nominal.program, nominal.context, nominal.chunk, corrections=0)
        self.names = tuple(variation.name for variation in variations)
        self.changes = variations[0].changes
        self.everything = Rows.all(len(variations) * len(start))
        self._nominal = nominal
        self._variations = variations
        self._start = start
        self._cuts = cuts
        self._replaced: list[Result] = []
        self._uncorrected: Batch | None = None
        self._nominal_slots: dict[tuple[Rows, Lists | None, int], tuple[Index, Index]] = {}
        more = f" and {len(variations) - 1} more shifts" if len(variations) > 1 else ""
        self._under = f" under {self.names[0]}{more}"

    def close(self) -> None:
        if self._uncorrected is not None:
            self._uncorrected.close()
        super().close()

    def uncorrected(self) -> Evaluation:
        if self._uncorrected is None:
            same = [Variation(name, frozenset()) for name in self.names]
            self._uncorrected = Batch(self._nominal.uncorrected(), same, self._start, self._cuts)
        return self._uncorrected

    def passing(self, cuts: int) -> Traced[None]:
        if not self._passing:
            self.start_cuts(self._first_rows(), self._cuts)
        return super().passing(cuts)

    def result(self, rule: Rule, rows: Rows) -> Traced[Result]:
        shared = self.unshifted(rule, rows)
        return taken(shared, self._places(rows), rows) if shared else super().result(rule, rows)

    def unshifted(self, rule: Rule, rows: Rows) -> Traced[Result] | None:
        known = self._nominal.results.get(rule)
        if rule in self.results or (known and not known.reads.isdisjoint(self.changes)):
            return None
        events, representatives, order = self._uncomputed(rows, known.rows if known else None)
        if known is None or len(events):
            # What a function reads may depend on its events, so it runs under the shifts.
            new = self._compute(rule, representatives)
            if not new.reads.isdisjoint(self.changes):
                self.results[rule] = new
                return None
            new = taken(new, order, events)
            known = self._nominal.results[rule] = joined(known, new) if known else new
        known = Traced(known.rows, results.without_variations(known.value), known.reads)
        return restricted(known, self.distinct(rows).rows)

    def forget(self, rule: Rule) -> None:
        if rule not in self.program.reused:
            self.results.pop(rule, None)

    @cached_method
    def distinct(self, rows: Rows) -> DistinctEvents:
        own = self._split(rows)[1]
        row_of = np.full(len(self._start), -1)
        row_of[own] = np.arange(len(rows))
        present = row_of >= 0
        places = (np.cumsum(present) - 1).take(own)
        return DistinctEvents(self._start.subset(present), places, row_of[present])

    def origins(self, rows: Rows) -> tuple[Index, Index]:
        variation, place = self._split(rows)
        return variation, self._start.index.take(place)

    def branch_at(self, name: str, rows: Rows, slots: Index) -> Array:
        if name in self.changes:
            return super().branch_at(name, rows, slots)
        # Index the nominal values, not their repeats: they stay in the processor's cache.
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
        return self._pick(rows, lists).lists if len(rows) < rows.total else self._repeated(lists)

    @cached_method
    def _repeated(self, lists: Lists) -> Lists:
        return Lists(np.tile(lists.counts, len(self.names)))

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
        """Return the shifted values of a branch for `rows`."""
        if rows is not self.everything:
            whole = self.branch(name, self.everything)
            return Numbers(whole.data.take(rows.pick(whole.lists).slots), self.lists(name, rows))
        self._replaced = self._replaced or [self._shift(one) for one in self._variations]
        data = np.concatenate([replaced.pop(name).data for replaced in self._replaced])
        return Numbers(data, self.lists(name, rows))

    def _shift(self, variation: Variation) -> Result:
        assert variation.shift is not None
        # `events.count` acts once per shift: for Up, and not in the batches for the sum of weights.
        counting = variation.sign > 0 and bool(self._passing)
        return self._nominal.shifted(variation.shift, variation.sign, self._start, counting)

    def _define(self, rule: Rule, rows: Rows) -> Traced[Any]:
        events = self.distinct(rows).rows
        for known in self._nominal.defined.get(rule, ()):
            if known.reads.isdisjoint(self.changes) and events.within(known.rows):
                places = events.places_in(known.rows).take(self._places(rows))
                return Traced(rows, results.defined_at(known.value, places), known.reads)
        return self._run_define(FunctionCall(self, rule, rows, counting=False))

    def _places(self, rows: Rows) -> Index:
        places = self.distinct(rows).places
        assert places is not None
        return places

    @cached_method
    def _split(self, rows: Rows) -> tuple[Index, Index]:
        """Return each row's index among the variations, and its event's index in `start`."""
        variation = rows.index // max(len(self._start), 1)
        return variation, rows.index - variation * len(self._start)

    @cached_method
    def _pick(self, rows: Rows, lists: Lists | None) -> Pick:
        """Return the indices that take `rows` from a nominal branch of the events `start`."""
        return pick_events(lists, self._split(rows)[1])

    @cached_method
    def _uncomputed(self, rows: Rows, known: Rows | None) -> tuple[Rows, Rows, Index]:
        """Return the events not in `known`, one row for each, and each event's index in those."""
        distinct = self.distinct(rows)
        events = distinct.rows if known is None else distinct.rows.outside(known)
        assert distinct.representatives is not None
        index = rows.index.take(distinct.representatives.take(events.places_in(distinct.rows)))
        representatives = Rows(np.sort(index), rows.total)
        return events, representatives, np.searchsorted(representatives.index, index)


def unchanged_cuts(nominal: Evaluation, changes: frozenset[str]) -> int:
    """Return how many cuts, from the first on, read none of these branches."""
    cuts = range(1, len(nominal.program.cuts) + 1)
    return sum(nominal.passing(count).reads.isdisjoint(changes) for count in cuts)


def in_batches(
    variations: Sequence[Variation],
    events: float,
    make: Callable[[Sequence[Variation]], Batch],
    work: Callable[[Batch], T],
) -> Iterator[T]:
    """Split `variations` into batches, and yield `work` of each. A variation has `events` rows."""

    def run(members: Sequence[Variation]) -> T:
        with closing(make(members)) as batch:
            return work(batch)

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
