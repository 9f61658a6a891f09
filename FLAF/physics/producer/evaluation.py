"""Runs the analyst's functions on one chunk, on demand, and each only where it must.

Every result carries the trace of the branches behind it. Under a shift, a result whose trace the
shift does not touch is the nominal one, and only events that the nominal lacks are computed.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, Generic, Protocol, TypeVar

import numpy as np

from FLAF.errors import FlafError
from FLAF.physics.events.arrays import Values
from FLAF.physics.events.branches import Branches, Catalogue
from FLAF.physics.events.rows import Rows
from FLAF.physics.kernels.lists import Lists
from FLAF.physics.kernels.numbers import Numbers, scatter, wide
from FLAF.physics.producer import results
from FLAF.physics.producer.api import Rule
from FLAF.physics.producer.context import ProducerContext
from FLAF.physics.producer.faults import explain
from FLAF.physics.producer.program import ProducerProgram
from FLAF.physics.producer.results import Result
from FLAF.physics.producer.variations import CORRECTED, Variation
from FLAF.physics.producer.view import Events, FunctionCall
from FLAF.physics.tuples.layout import NOMINAL

T = TypeVar("T")


class EventSource(Protocol):
    """A chunk of NanoAOD, or of a tuple with its shifts."""

    catalogue: Catalogue

    def branches(self, variation: Variation) -> Branches:
        """The stored values that a variation starts from."""

    def selected(self, variation: Variation) -> Rows:
        """The events that a variation starts from."""

    def check(self) -> None:
        """Raise if reading has failed, even though the analyst's code caught that."""


class NoEvents(BaseException):
    """A function could not cope with no events. Nothing is lost, except the type of its result."""


@dataclass(frozen=True)
class Known(Generic[T]):
    rows: Rows
    value: T
    reads: frozenset[str]


class Evaluation:
    def __init__(
        self, program: ProducerProgram, context: ProducerContext, chunk: EventSource
    ) -> None:
        self.program = program
        self.context = context
        self.catalogue = chunk.catalogue
        self.start = chunk.branches(CORRECTED).start
        self._chunk = chunk
        self._results: dict[tuple[Rule, Variation], Known[Result]] = {}
        self._defined: dict[tuple[Rule, Variation], list[Known[Any]]] = {}
        self._stages: dict[Variation, list[Known[None]]] = {}
        self._passed: dict[tuple[Rows, Numbers], Rows] = {}
        self._gathered: dict[tuple[str, Branches, Rows], Numbers] = {}
        self._counted: set[Rule] = set()

    def release(self) -> None:
        """Free the arrays now: lazy fields refer back here, and cycles are collected late."""
        vars(self).clear()

    def forget(self, variation: Variation) -> None:
        """Free what only a shift needed, so that memory does not grow with their number."""
        nominal = {stage.rows for stage in self._stages[CORRECTED]}
        self._results = {key: one for key, one in self._results.items() if key[1] != variation}
        self._defined = {key: one for key, one in self._defined.items() if key[1] != variation}
        self._passed = {key: one for key, one in self._passed.items() if one in nominal}
        shared = self._chunk.branches(CORRECTED)
        self._gathered = {
            (name, branches, rows): numbers
            for (name, branches, rows), numbers in self._gathered.items()
            if branches is shared and rows in nominal
        }
        for stage in self._stages.pop(variation):
            if stage.rows not in nominal:
                stage.rows.forget_picks()

    def stage(self, variation: Variation, cuts: int) -> Known[None]:
        """The events that pass the first `cuts` cuts."""
        if variation not in self._stages:
            self._stages[variation] = [Known(self._chunk.selected(variation), None, frozenset())]
        stages = self._stages[variation]
        while len(stages) <= cuts:
            rows, reads = stages[-1].rows, stages[-1].reads
            try:
                cut = self.result(self.program.cuts[len(stages) - 1], variation, rows)
            except NoEvents:
                stages.append(stages[-1])
                continue
            mask = cut.value[NOMINAL]
            if (rows, mask) not in self._passed:
                self._passed[rows, mask] = rows.subset(mask.data)
            stages.append(Known(self._passed[rows, mask], None, reads | cut.reads))
        return stages[cuts]

    def result(self, rule: Rule, variation: Variation, rows: Rows) -> Known[Result]:
        """What any rule but a define gives for `rows`. No event is computed twice."""
        known = self._results.get((rule, variation))
        if known is None and variation.name != NOMINAL and rule.kind != "shift":
            nominal = self._results.get((rule, CORRECTED))
            known = nominal if nominal and nominal.reads.isdisjoint(variation.changes) else None
        if known is None or (len(rows) and not len(known.rows)):
            known = self._compute(rule, variation, rows)
        elif not rows.within(known.rows):
            known = _joined(known, self._compute(rule, variation, rows.outside(known.rows)))
        self._results[rule, variation] = known
        if known.rows is rows or len(known.rows) == len(rows):
            return Known(rows, known.value, known.reads)
        places = rows.places_in(known.rows)
        return Known(rows, {key: one.take(places) for key, one in known.value.items()}, known.reads)

    def named(self, rule: Rule, variation: Variation, rows: Rows) -> tuple[Any, frozenset[str]]:
        """`events.<name>` for a define or a column, and its trace."""
        if rule.kind == "column":
            column = self.result(rule, variation, rows)
            return Values(column.value[NOMINAL].widened()), column.reads
        known = self._define(rule, variation, rows)
        if len(known.rows) != len(rows):
            value = results.defined_at(known.value, rows.places_in(known.rows))
            # The next function at this stage finds the fields that this one gathers.
            known = Known(rows, value, known.reads)
            self._defined[rule, variation].insert(0, known)
        return results.defined_at(known.value, None), known.reads

    def branch(self, name: str, variation: Variation, rows: Rows) -> Numbers:
        """An input branch with its corrections and shift, in the type to compute in."""
        if variation.shift is not None and name in variation.changes:
            return self.result(variation.shift, variation, rows).value[name]
        corrections = self.program.corrections[: variation.corrections]
        for place, rule in reversed(list(enumerate(corrections))):
            if name in rule.targets:
                return self.result(rule, Variation(corrections=place), rows).value[name]
        branches = self._chunk.branches(variation)
        if (name, branches, rows) not in self._gathered:
            self.catalogue.type_of(name)
            numbers = Numbers(branches.content(name), branches.lists(name))
            if len(rows) < rows.total:
                numbers = numbers.pick(rows.pick(numbers.lists))
            self._gathered[name, branches, rows] = numbers.widened()
        return self._gathered[name, branches, rows]

    def lists(self, name: str, variation: Variation, rows: Rows) -> Lists | None:
        """The lengths of a branch's lists, which no correction or shift of ours changes."""
        lists = self._chunk.branches(variation).lists(name)
        return lists if len(rows) == rows.total else rows.pick(lists).lists

    def _define(self, rule: Rule, variation: Variation, rows: Rows) -> Known[Any]:
        own = self._defined.setdefault((rule, variation), [])
        nominal = self._defined.get((rule, CORRECTED), []) if variation.name != NOMINAL else []
        reusable = [known for known in nominal if known.reads.isdisjoint(variation.changes)]
        fitting = [known for known in (*own, *reusable) if rows.within(known.rows)]
        if fitting:
            return min(fitting, key=lambda known: len(known.rows))
        # Computing for all events at the define's own stage serves every later request too.
        stages, stage = self._stages.get(variation, []), self.program.stage[rule]
        if not reusable and stage < len(stages) and rows.within(stages[stage].rows):
            rows = stages[stage].rows
        counting = variation.name == NOMINAL and rule not in self._counted
        if counting:
            self._counted.add(rule)
        call = FunctionCall(self, rule, variation, rows, counting)
        value = self._run(call, variation, (), results.as_defined)
        later = call.offered if results.may_read_later(value) else set()
        own.append(Known(rows, value, frozenset(call.reads | later)))
        return own[-1]

    def _compute(self, rule: Rule, variation: Variation, rows: Rows) -> Known[Result]:
        is_shift = rule.kind == "shift"
        counting = (
            variation.sign > 0 if is_shift else rule.kind == "correct" or variation == CORRECTED
        )
        call = FunctionCall(self, rule, CORRECTED if is_shift else variation, rows, counting)
        check: Callable[[Any, int], Result]
        if rule.kind == "cut":
            check = results.as_mask
        elif rule.kind == "column":
            check = results.as_column
        elif rule.kind == "weight":
            varied = self.context.settings.variations and variation == CORRECTED
            check = partial(results.as_factors, rule, varied=varied)
        else:
            check = partial(results.as_replacements, rule, shape=partial(self._shape, rows))
        value = self._run(call, variation, (variation.sign,) if is_shift else (), check)
        return Known(rows, value, frozenset(call.reads))

    def _shape(self, rows: Rows, name: str) -> Numbers:
        dtype = wide(self.catalogue.type_of(name).dtype)
        return Numbers(np.empty(0, dtype), self.lists(name, CORRECTED, rows))

    def _run(
        self,
        call: FunctionCall,
        variation: Variation,
        extra: tuple[int, ...],
        check: Callable[[Any, int], T],
    ) -> T:
        try:
            value = check(call.rule.function(Events(call), *extra), len(call.rows))
        except MemoryError:
            raise
        except (Exception, SystemExit) as error:
            self._chunk.check()
            typical = isinstance(error, ValueError | IndexError | ZeroDivisionError)
            if typical and not len(call.rows) and not isinstance(error, FlafError):
                raise NoEvents from error
            under = "" if variation.name == NOMINAL else f" under {variation.name}"
            situation = f"{call.rule} failed{under} ({self.context.where})"
            explained = explain(error, situation, self.context.advice_on_quotes())
            raise explained from (error.__cause__ if explained is error else error)
        self._chunk.check()
        return value


def _joined(old: Known[Result], new: Known[Result]) -> Known[Result]:
    rows = old.rows.union(new.rows)
    places = [(known.rows.places_in(rows), known.value) for known in (old, new)]
    # Only a weight's keys can differ, and a factor that is not given is one.
    keys = [key for key in old.value | new.value if not key.endswith((results.UP, results.DOWN))]
    value = {
        key: scatter(
            len(rows),
            [(at, one[key] if key in one else Numbers(np.ones(len(at)))) for at, one in places],
        )
        for key in keys
    }
    return Known(rows, value, old.reads | new.reads)
