"""`events`, as one call of one of the analyst's functions sees it."""

import sys
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass, field
from functools import reduce
from operator import or_
from pathlib import Path
from typing import Any, Protocol, TypeVar, cast

import awkward as ak
import numpy as np

from FLAF.errors import AnalysisError
from FLAF.physics.events.arrays import Values
from FLAF.physics.events.branches import TRIGGER_GROUPS, Catalogue, is_trigger
from FLAF.physics.events.particles import Objects
from FLAF.physics.events.probing import refuse_probe
from FLAF.physics.events.records import Records
from FLAF.physics.events.rows import Rows
from FLAF.physics.kernels.lists import Array, Lists
from FLAF.physics.kernels.numbers import Numbers, wide
from FLAF.physics.producer.api import Rule
from FLAF.physics.producer.context import ProducerContext
from FLAF.physics.producer.program import ProducerProgram
from FLAF.physics.producer.variations import lengths_of
from FLAF.physics.tuples.layout import EVENT_IDS

T = TypeVar("T")


class Evaluator(Protocol):
    """What `events` asks for its values."""

    program: ProducerProgram
    context: ProducerContext
    catalogue: Catalogue
    #: For `computed_once`.
    memo: dict[tuple[Hashable, Rows], Any]

    def named(self, rule: Rule, rows: Rows) -> tuple[Any, frozenset[str]]: ...

    def branch(self, name: str, rows: Rows) -> Numbers: ...

    def lists(self, name: str, rows: Rows) -> Lists | None: ...

    def entries(self, rows: Rows) -> Array: ...

    def uncorrected(self) -> "Evaluator": ...


@dataclass
class FunctionCall:
    """One call of a function, and what it has read so far."""

    evaluation: Evaluator
    rule: Rule
    rows: Rows
    counting: bool
    reads: set[str] = field(default_factory=set)
    # The branches of every collection that was handed out, read or not.
    offered: set[str] = field(default_factory=set)

    def branch(self, name: str) -> Numbers:
        catalogue = self.evaluation.catalogue
        # A trigger that a tuple lacks was not kept, which says nothing of whether it fired.
        if name not in catalogue and is_trigger(name) and not catalogue.is_tuple:
            self.evaluation.context.absent_triggers.add(name)
            return Numbers(np.zeros(len(self.rows), np.bool_))
        self.reads.add(name)
        return self.evaluation.branch(name, self.rows)

    def lists(self, name: str) -> Lists | None:
        self.reads.add(lengths_of(name))
        return self.evaluation.lists(name, self.rows)


class Group:
    """The branches `<name>_*` as the table of a collection."""

    def __init__(self, call: FunctionCall, name: str) -> None:
        self._call = call
        self.name = name
        self.fields: Sequence[str] = call.evaluation.catalogue.fields_of(name)
        self.lists = None
        if name not in TRIGGER_GROUPS:
            call.offered.update(f"{name}_{one}" for one in self.fields)
            self.lists = call.lists(f"{name}_{self.fields[0]}")

    def dtype(self, name: str) -> np.dtype[Any]:
        return wide(self._call.evaluation.catalogue.type_of(f"{self.name}_{name}").dtype)

    def column(self, name: str) -> Array:
        call = self._call
        is_tuple = call.evaluation.catalogue.is_tuple
        call.evaluation.program.refuse_replaced(self.name, name, call.rule, is_tuple)
        numbers = call.branch(f"{self.name}_{name}")
        if not (numbers.lists is None if self.lists is None else self.lists.same(numbers.lists)):
            raise AnalysisError(
                f"{self.name}_{name} and {self.name}_{self.fields[0]} differ in their number of "
                f"values, so they are not one collection. Read events.{self.name}_{name} alone."
            )
        return numbers.data


class Events:
    """`events.X` is a define or column above, else a branch, else the collection of `X_*`."""

    def __init__(self, call: FunctionCall) -> None:
        context = call.evaluation.context
        vars(self).update(
            _call=call,
            _groups={},
            config=context.config,
            dataset=context.dataset,
            era=context.settings.era,
            is_data=context.settings.is_data,
        )

    _call: FunctionCall
    _groups: dict[str, Records]

    def __len__(self) -> int:
        return len(self._call.rows)

    def __setattr__(self, name: str, value: Any) -> None:
        raise AnalysisError(f"events.{name} cannot be set. Use @producer.define.")

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        if (name in TRIGGER_GROUPS or is_trigger(name)) and name not in self:
            refuse_probe(name, sys._getframe(1))
        return self[name]

    def __getitem__(self, name: str) -> Any:
        if not isinstance(name, str):
            raise AnalysisError("`events` cannot be sliced. Select events with @producer.cut.")
        call = self._call
        evaluation, catalogue = call.evaluation, call.evaluation.catalogue
        if (rule := evaluation.program.visible(name, call.rule)) is not None:
            value, reads = evaluation.named(rule, call.rows)
            call.reads |= reads
            return value
        if name in catalogue or is_trigger(name):
            return Values(call.branch(name))
        if name in TRIGGER_GROUPS or catalogue.fields_of(name):
            return Objects(self._group(name))
        if name.startswith("n") and catalogue.fields_of(name[1:]):
            lists = self._group(name[1:]).lists
            if lists is not None:
                return Values(Numbers(lists.counts))
        evaluation.program.explain_hidden(name, call.rule)
        raise catalogue.missing(name, evaluation.program.named)

    def __contains__(self, name: str) -> bool:
        """Whether the name is defined above or in this file. An absent trigger is not."""
        evaluation = self._call.evaluation
        return (
            evaluation.program.visible(name, self._call.rule) is not None
            or name in evaluation.catalogue
            or bool(evaluation.catalogue.fields_of(name))
        )

    @property
    def fields(self) -> list[str]:
        """The names that are `in` events: branches, collections, and defines and columns above."""
        evaluation = self._call.evaluation
        own = evaluation.program.names_above(self._call.rule)
        return list(dict.fromkeys([*evaluation.catalogue.names_and_groups, *own]))

    @property
    def entry(self) -> Any:
        """Each event's position in the input file."""
        return Values(Numbers(self._call.evaluation.entries(self._call.rows)))

    @property
    def identity(self) -> Array:
        """A well-mixed uint64 per event, from its ids; from `entry` if there is no `event`."""
        ids = (
            [self[name] for name in EVENT_IDS if name in self] if "event" in self else [self.entry]
        )
        mixed = np.zeros(len(self), np.uint64)
        for part in ids:
            # The SplitMix64 finaliser.
            mixed += np.asarray(part).astype(np.uint64) + np.uint64(0x9E3779B97F4A7C15)
            for bits, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB), (31, 1)):
                mixed = (mixed ^ (mixed >> np.uint64(bits))) * np.uint64(factor)
        return mixed

    @property
    def uncorrected(self) -> "Events":
        """The same events as the file has them, without corrections or shifts."""
        call = self._call
        if call.evaluation.catalogue.is_tuple:
            raise AnalysisError("A tuple has no events.uncorrected. Store what you need of it.")
        return Events(
            FunctionCall(call.evaluation.uncorrected(), call.rule, call.rows, call.counting)
        )

    def file(self, name: str | Path) -> Path:
        """Where a file of the analysis is on this machine. Its content is in the fingerprint."""
        return self._call.evaluation.context.file(name)

    def count(self, label: str, amount: Any) -> None:
        """Add a number, or the true entries of a mask, to a counter. Shifts do not count again."""
        if self._call.counting:
            total = ak.sum(amount, axis=None) if isinstance(amount, ak.Array) else np.sum(amount)
            self._call.evaluation.context.counters[label] += int(total)

    def triggered(self, *paths: str | Iterable[str]) -> Any:
        """A mask of the events that fired any of the paths, named with or without `HLT_`."""
        names = [name for one in paths for name in ([one] if isinstance(one, str) else one)]
        if not names:
            raise AnalysisError("events.triggered expects at least one trigger path.")
        return reduce(or_, (self[name if is_trigger(name) else f"HLT_{name}"] for name in names))

    def trigger_objects(self, id: int, *, bits: Iterable[int] = (), min_pt: float = 0.0) -> Any:
        """The TrigObj of one `id` above `min_pt` that have all of `bits`, numbered from 0, set."""
        objects, wanted = self["TrigObj"], sum(1 << bit for bit in set(bits))
        chosen = (objects.id == id) & (objects.pt > min_pt)
        return objects[chosen & ((objects.filterBits & wanted) == wanted) if wanted else chosen]

    def _group(self, name: str) -> Records:
        if name not in self._groups:
            group = Group(self._call, name)
            size = len(self) if group.lists is None else group.lists.size
            self._groups[name] = Records(group, size, group.lists)
        return self._groups[name]


def computed_once(events: Events, key: Hashable, compute: Callable[[], T]) -> T:
    """Return `compute()`, or what it gave an earlier function that had the very same events.

    This lets the sources and directions of a shift share their common work. The value must not
    be changed, and must hold no objects whose fields are yet to be read.
    """
    call = events._call
    if (key, call.rows) not in call.evaluation.memo:
        call.evaluation.memo[key, call.rows] = compute(), frozenset(call.reads)
    value, reads = call.evaluation.memo[key, call.rows]
    call.reads |= reads
    return cast(T, value)
