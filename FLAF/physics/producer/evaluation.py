"""Runs the analyst's functions on one chunk of events, on demand, and each only once per event.

Every result carries its trace: the names of the branches that it was computed from. `batches`
uses the traces to tell which results a shift leaves unchanged.
"""

from collections.abc import Callable, Hashable
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Generic, TypeVar

import numpy as np

from FLAF.errors import AnalysisError, FlafError
from FLAF.physics.events.arrays import Values
from FLAF.physics.events.branches import InputChunk
from FLAF.physics.events.rows import Rows
from FLAF.physics.kernels.lists import Array, Index, Lists, gather
from FLAF.physics.kernels.numbers import Numbers, scatter, wide
from FLAF.physics.producer import results
from FLAF.physics.producer.api import Rule
from FLAF.physics.producer.context import ProducerContext
from FLAF.physics.producer.loading import explain
from FLAF.physics.producer.program import ProducerProgram
from FLAF.physics.producer.results import Result
from FLAF.physics.producer.view import Events, FunctionCall
from FLAF.physics.tuples.layout import NOMINAL

T = TypeVar("T")


class NoEvents(BaseException):
    """Raised when a function fails on zero events. No value is lost, only its result's type."""


@dataclass(frozen=True)
class Traced(Generic[T]):
    """A computed value for some rows, with its trace: the branches that it was computed from."""

    rows: Rows
    value: T
    reads: frozenset[str]


@dataclass(frozen=True)
class DistinctEvents:
    """The events behind some rows, each listed once. A batch has a row per event and shift."""

    rows: Rows
    #: For each original row, its event's index in `rows`. None outside a batch.
    places: Index | None = None
    #: For each event, the index of one of its original rows.
    representatives: Index | None = None


class Evaluation:
    """Computes and caches a chunk's nominal results, after the first `corrections` (None: all)."""

    #: The variations that are evaluated, and the branches that they change.
    names: tuple[str, ...] = (NOMINAL,)
    changes: frozenset[str] = frozenset()
    #: Names the variations in an error message, as in " under JESUp".
    _under = ""

    def __init__(
        self,
        program: ProducerProgram,
        context: ProducerContext,
        chunk: InputChunk,
        corrections: int | None = None,
        family: "dict[int, Evaluation] | None" = None,
    ) -> None:
        self.program = program
        self.context = context
        self.chunk = chunk
        self.catalogue = chunk.catalogue
        self.results: dict[Rule, Traced[Result]] = {}
        self.defined: dict[Rule, list[Traced[Any]]] = {}
        self.memo: dict[tuple[Hashable, Rows], Any] = {}
        self._corrections = program.corrections[:corrections]
        # The evaluations of this chunk, by their number of corrections.
        self._family = {len(self._corrections): self} if family is None else family
        # The rows after no cut, after one, and so on.
        self._passing: list[Traced[None]] = []
        self._gathered: dict[tuple[str, Rows], Numbers] = {}

    def close(self) -> None:
        """Free the arrays now: lazy fields refer back here, and cycles are collected late."""
        for evaluation in list(self._family.values()):
            vars(evaluation).clear()

    def uncorrected(self) -> "Evaluation":
        """Return the evaluation of the same rows without corrections or shifts."""
        return self._with_corrections(0)

    def start_cuts(self, rows: Rows, passed: int = 0) -> None:
        """Set the rows that the cuts start from, which have passed the first `passed` cuts."""
        self._passing = [Traced(rows, None, frozenset())] * (passed + 1)

    def passing(self, cuts: int) -> Traced[None]:
        """Return the rows that pass the first `cuts` cuts."""
        for rule in self.program.cuts[len(self._passing) - 1 : cuts]:
            last = self._passing[-1]
            with suppress(NoEvents):
                cut = self.result(rule, last.rows)
                rows = last.rows.subset(cut.value[NOMINAL].data)
                last = Traced(rows, None, last.reads | cut.reads)
            self._passing.append(last)
        return self._passing[cuts]

    def result(self, rule: Rule, rows: Rows) -> Traced[Result]:
        """Return what a cut, column, weight or correction gives for `rows`."""
        return restricted(self.covering(rule, rows), rows)

    def covering(self, rule: Rule, rows: Rows) -> Traced[Result]:
        """Return the result for `rows` and for all other rows that it has been computed for."""
        known = self.results.get(rule)
        if known is None or (len(rows) and not len(known.rows)):
            known = self._compute(rule, rows)
        elif not rows.within(known.rows):
            known = joined(known, self._compute(rule, rows.outside(known.rows)))
        self.results[rule] = known
        return known

    def unshifted(self, rule: Rule, rows: Rows) -> Traced[Result] | None:
        """Return the result for the distinct events of `rows`; None if a shift changes it."""
        return self.result(rule, rows)

    def forget(self, rule: Rule) -> None:
        """Free a column's result once it is copied. Only a batch does: shifts reuse the nominal."""

    def distinct(self, rows: Rows) -> DistinctEvents:
        return DistinctEvents(rows)

    def origins(self, rows: Rows) -> tuple[Index, Index]:
        """Return each row's variation as an index in `names`, and its event's in the chunk."""
        return np.zeros(len(rows), np.int64), rows.index

    def named(self, rule: Rule, rows: Rows) -> tuple[Any, frozenset[str]]:
        """Return `events.<name>` for a define or a column, and its trace."""
        if rule.kind == "column":
            self.program.reused.add(rule)
            # A result loses its variations when it is extended to more rows.
            before, column = self.results.get(rule), self.result(rule, rows)
            if len((before or column).value) > 1:
                raise AnalysisError(
                    f"{rule} has variations, which only the producers of later steps can follow. "
                    "Read it in a payload producer or the histTupleDef."
                )
            return Values(column.value[NOMINAL].widened()), column.reads
        made = self.defined.setdefault(rule, [])
        fitting = [known for known in made if rows.within(known.rows)]
        if not fitting:
            fitting.append(self._define(rule, rows))
            made += fitting
        known = min(fitting, key=lambda known: len(known.rows))
        if len(known.rows) != len(rows):
            value = results.defined_at(known.value, rows.places_in(known.rows))
            # The next function after the same cuts reuses the fields that this one gathers.
            known = Traced(rows, value, known.reads)
            made.insert(0, known)
        return results.defined_at(known.value, None), known.reads

    def branch(self, name: str, rows: Rows) -> Numbers:
        """Return an input branch with its corrections and shift, in the type to compute in."""
        if (name, rows) not in self._gathered:
            self._gathered[name, rows] = self._gather(name, rows)
        return self._gathered[name, rows]

    def branch_at(self, name: str, rows: Rows, slots: Index) -> Array:
        return gather(self.branch(name, rows).data, slots)

    def lists(self, name: str, rows: Rows) -> Lists | None:
        """Return the lengths of a branch's lists. A producer cannot correct or shift them."""
        lists = self.chunk.lists(name)
        return lists if len(rows) == rows.total else rows.pick(lists).lists

    def longest_lists(self, changes: frozenset[str]) -> float:
        """Return the largest mean list length of the branches that a shift of `changes` rereads."""
        traces = {one.reads for one in self.results.values() if not one.reads.isdisjoint(changes)}
        again = frozenset[str]().union(*traces)
        read = (numbers for (name, _), numbers in self._gathered.items() if name in again)
        return max((numbers.size / len(numbers) for numbers in read if len(numbers)), default=1)

    def shifted(self, rule: Rule, sign: int, rows: Rows, counting: bool) -> Result:
        """Run a shift's function up or down, and return the new values of its branches."""
        call = FunctionCall(self, rule, rows, counting)
        under = f" under {rule.name}{'Up' if sign > 0 else 'Down'}"
        return self._run(call, partial(self._as_replacements, call), under, sign)

    def _gather(self, name: str, rows: Rows) -> Numbers:
        """Return a branch from the last correction that replaces it, or else from the input."""
        for place, rule in reversed(list(enumerate(self._corrections))):
            if name in rule.targets:
                known = self._with_corrections(place).covering(rule, rows)
                corrected = restricted(replace(known, value={name: known.value[name]}), rows)
                return Numbers(corrected.value[name].data, self.lists(name, rows))
        if self._corrections:
            return self.uncorrected().branch(name, rows)
        self.catalogue.type_of(name)  # raises for a missing branch
        numbers = self.chunk.numbers(name)
        if len(rows) < rows.total:
            numbers = numbers.pick(rows.pick(numbers.lists))
        return numbers.widened()

    def _with_corrections(self, count: int) -> "Evaluation":
        if count not in self._family:
            arguments = self.program, self.context, self.chunk, count, self._family
            self._family[count] = Evaluation(*arguments)
        return self._family[count]

    def _define(self, rule: Rule, rows: Rows) -> Traced[Any]:
        # Computing for all events that pass the cuts above the define serves later requests too.
        cuts = self.program.cuts_above[rule]
        if cuts < len(self._passing) and rows.within(self._passing[cuts].rows):
            rows = self._passing[cuts].rows
        first = not any(one.defined.get(rule) for one in self._family.values())
        return self._run_define(FunctionCall(self, rule, rows, counting=first))

    def _run_define(self, call: FunctionCall) -> Traced[Any]:
        value = self._run(call, results.as_defined, self._under)
        later = call.offered if results.may_read_later(value) else set()
        return Traced(call.rows, value, frozenset(call.reads | later))

    def _compute(self, rule: Rule, rows: Rows) -> Traced[Result]:
        all_corrected = len(self._corrections) == len(self.program.corrections)
        nominal = all_corrected and self.names == (NOMINAL,)
        call = FunctionCall(self, rule, rows, counting=nominal or rule.kind == "correct")
        check: Callable[[Any, int], Result]
        varied = self.context.settings.variations and nominal
        if rule.kind == "cut":
            check = results.as_mask
        elif rule.kind == "column":
            # A fake factor's uncertainty acts on data too.
            varied |= nominal and self.context.settings.is_data
            check = partial(results.as_column, rule, varied=varied)
        elif rule.kind == "weight":
            check = partial(results.as_factors, rule, varied=varied)
        else:
            check = partial(self._as_replacements, call)
        return Traced(rows, self._run(call, check, self._under), frozenset(call.reads))

    def _as_replacements(self, call: FunctionCall, value: Any, events: int) -> Result:
        def shape(name: str) -> Numbers:
            dtype = wide(self.catalogue.type_of(name).dtype)
            return Numbers(np.empty(0, dtype), self.lists(name, call.rows))

        def read() -> list[Numbers]:
            return [self.branch(name, call.rows) for name in call.reads if name in self.catalogue]

        return results.as_replacements(call.rule, value, events, shape, read)

    def _run(
        self, call: FunctionCall, check: Callable[[Any, int], T], under: str, *arguments: int
    ) -> T:
        try:
            value = check(call.rule.function(Events(call), *arguments), len(call.rows))
        except MemoryError:
            raise
        except (Exception, SystemExit) as error:
            self.chunk.check()
            typical = isinstance(error, ValueError | IndexError | ZeroDivisionError)
            if typical and not len(call.rows) and not isinstance(error, FlafError):
                raise NoEvents from error
            situation = f"{call.rule} failed{under} ({self.context.where})"
            explained = explain(error, situation, self.context.advice_on_quotes())
            raise explained from (error.__cause__ if explained is error else error)
        self.chunk.check()
        return value


def restricted(known: Traced[Result], rows: Rows) -> Traced[Result]:
    """Return the part of a result that belongs to `rows`, a subset of `known.rows`."""
    if len(known.rows) == len(rows):
        return Traced(rows, known.value, known.reads)
    return taken(known, rows.places_in(known.rows), rows)


def taken(known: Traced[Result], places: Index, rows: Rows) -> Traced[Result]:
    """Return the entries `places` of a result, as the result for `rows`."""
    return Traced(rows, {key: one.take(places) for key, one in known.value.items()}, known.reads)


def joined(old: Traced[Result], new: Traced[Result]) -> Traced[Result]:
    """Merge two results for different rows into one. Any variations in them are dropped."""
    if not len(old.rows):
        return Traced(new.rows, new.value, old.reads | new.reads)
    rows = old.rows.joined_with(new.rows)
    places = [(known.rows.places_in(rows), known.value) for known in (old, new)]
    # Only a weight's keys can differ, and a factor that is not given is one.
    value = {
        key: scatter(
            len(rows),
            [(at, one[key] if key in one else Numbers(np.ones(len(at)))) for at, one in places],
        )
        for key in results.without_variations(old.value | new.value)
    }
    return Traced(rows, value, old.reads | new.reads)
