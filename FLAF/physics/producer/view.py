"""The `events` object that each of the analyst's functions is given."""

import sys
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass, field
from functools import reduce
from operator import getitem, or_
from pathlib import Path
from posixpath import normpath
from typing import Any, Protocol, TypeVar, cast

import awkward as ak
import numpy as np

from FLAF.errors import AnalysisError, MissingBranch, suggest
from FLAF.physics.events.arrays import Values
from FLAF.physics.events.branches import BranchCatalogue, InputChunk
from FLAF.physics.events.flags import ADVICE
from FLAF.physics.events.particles import Objects
from FLAF.physics.events.records import FlatRecords
from FLAF.physics.events.references import attached
from FLAF.physics.events.rows import Rows
from FLAF.physics.events.triggers import TRIGGER_GROUPS, is_trigger, require_plain_read
from FLAF.physics.kernels import random
from FLAF.physics.kernels.caching import cached_method
from FLAF.physics.kernels.lists import Array, Index, Lists, gather
from FLAF.physics.kernels.numbers import Numbers, wide
from FLAF.physics.producer import results
from FLAF.physics.producer.api import Rule
from FLAF.physics.producer.context import ProducerContext
from FLAF.physics.producer.program import WHICH_SHIFT, ProducerProgram, lengths_of
from FLAF.physics.tuples.layout import EVENT_IDS

T = TypeVar("T")


class Evaluator(Protocol):
    """What `events` needs of an `Evaluation`, which cannot be imported here without a circle."""

    program: ProducerProgram
    context: ProducerContext
    chunk: InputChunk
    catalogue: BranchCatalogue
    names: tuple[str, ...]
    changes: frozenset[str]
    #: The cache of `computed_once`.
    memo: dict[tuple[Hashable, Rows], Any]

    def named(self, rule: Rule, rows: Rows) -> tuple[Any, frozenset[str]]: ...

    def branch(self, name: str, rows: Rows) -> Numbers: ...

    def branch_at(self, name: str, rows: Rows, slots: Index) -> Array: ...

    def lists(self, name: str, rows: Rows) -> Lists | None: ...

    def origins(self, rows: Rows) -> tuple[Index, Index]: ...

    def uncorrected(self) -> "Evaluator": ...


@dataclass
class FunctionCall:
    """One call of a function, and what it has read so far."""

    evaluation: Evaluator
    rule: Rule
    rows: Rows
    # Whether `events.count` acts. It does not when the same events are rerun under a shift.
    counting: bool
    reads: set[str] = field(default_factory=set)
    # The branches of every collection that was handed out, read or not.
    offered: set[str] = field(default_factory=set)

    def branch(self, name: str) -> Numbers:
        catalogue = self.evaluation.catalogue
        # A trigger that NanoAOD lacks did not fire. One that a tuple lacks was merely not stored.
        if name not in catalogue and is_trigger(name) and not catalogue.is_tuple:
            self.evaluation.context.absent_triggers.add(name)
            return Numbers(np.zeros(len(self.rows), np.bool_))
        self.reads.add(name)
        return self.evaluation.branch(name, self.rows)

    def lists(self, name: str) -> Lists | None:
        self.reads.add(lengths_of(name))
        return self.evaluation.lists(name, self.rows)


class _Collection:
    """The branches `<name>_*`, read as the fields of one collection."""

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
        return self._call.branch(self._checked(name)).data

    def column_at(self, name: str, slots: Index) -> Array:
        call, branch = self._call, self._checked(name)
        if branch not in call.evaluation.catalogue:
            return gather(call.branch(branch).data, slots)
        call.reads.add(branch)
        return call.evaluation.branch_at(branch, call.rows, slots)

    def _checked(self, field: str) -> str:
        """Return a field's branch name. Raise if it is ambiguous or has other list lengths."""
        evaluation, branch = self._call.evaluation, f"{self.name}_{field}"
        is_tuple = evaluation.catalogue.is_tuple
        evaluation.program.refuse_replaced(self.name, field, self._call.rule, is_tuple)
        if branch in evaluation.catalogue:
            lists = evaluation.lists(branch, self._call.rows)
            if not (lists is None if self.lists is None else self.lists.same(lists)):
                raise AnalysisError(
                    f"{branch} and {self.name}_{self.fields[0]} differ in their number of "
                    f"values, so they are not one collection. Read events.{branch} alone."
                )
        return branch


class Events:
    """The events that a producer's function is given.

    `events.X` is the define or column `X` above the function, else the branch `X`, else the
    collection of the branches `X_*`. `"X" in events` tells whether any of these exists.

    Attributes:
        era (str): The era's name, such as "Run3_2022".
        is_data (bool): Whether the events are recorded data.
        dataset (str): The dataset's name. `events.dataset.mass` and `events.dataset.get("mass")`
            read its keys in datasets.yaml, except for its cross section and its files.
        config (Mapping): The global settings. Write a key as one quoted string, as in
            `events.config["key"]`, so that FLAF finds it in your code.
    """

    def __init__(self, call: FunctionCall) -> None:
        context = call.evaluation.context
        vars(self).update(
            _call=call,
            config=context.config,
            dataset=context.dataset,
            era=context.settings.era,
            is_data=context.settings.is_data,
        )

    _call: FunctionCall

    def __len__(self) -> int:
        return len(self._call.rows)

    def __setattr__(self, name: str, value: Any) -> None:
        raise AnalysisError(
            f"events.{name} cannot be set. Use @producer.define for a new name, and "
            "@producer.correct to change a branch."
        )

    def __setitem__(self, name: str | tuple[str, ...], value: Any) -> None:
        setattr(self, name if isinstance(name, str) else ".".join(name), value)

    def __awkward_function__(self, function: Any, *_: Any) -> None:
        raise AnalysisError(
            f"ak.{function.__name__} takes arrays such as events.Jet, and `events` is not one. "
            "Use len(events), events.fields, @producer.cut or @producer.define."
        )

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        if (name in TRIGGER_GROUPS or is_trigger(name)) and name not in self:
            require_plain_read(name, sys._getframe(1))
        return self[name]

    def __getitem__(self, name: str | tuple[str, ...]) -> Any:
        if isinstance(name, tuple) and name and all(isinstance(one, str) for one in name):
            return reduce(getitem, name, self)
        if not isinstance(name, str):
            raise AnalysisError(
                "`events` cannot be sliced. In place of events[mask], return the mask from a "
                "@producer.cut: the functions below it see only the events that pass."
            )
        call = self._call
        evaluation, catalogue = call.evaluation, call.evaluation.catalogue
        if (rule := evaluation.program.visible(name, call.rule)) is not None:
            value, reads = evaluation.named(rule, call.rows)
            call.reads |= reads
            return results.each_array(value, self._attached)
        if name in catalogue or is_trigger(name):
            if name not in catalogue:
                require_plain_read(name, sys._getframe(1), as_item=True)
            return Values(call.branch(name))
        if name in TRIGGER_GROUPS or catalogue.fields_of(name):
            return self._attached(Objects(self._group(name)))
        if name.startswith("n") and catalogue.fields_of(name[1:]):
            lists = self._group(name[1:]).lists
            if lists is not None:
                return Values(Numbers(lists.counts))
        evaluation.program.explain_hidden(name, call.rule)
        if name in ADVICE:
            raise MissingBranch(f"There is no events.{name}. {ADVICE[name]}")
        raise catalogue.missing(name, evaluation.program.named)

    def __contains__(self, name: str) -> bool:
        """Tell whether `name` is defined above or in the file. False for a missing trigger."""
        evaluation = self._call.evaluation
        return (
            evaluation.program.visible(name, self._call.rule) is not None
            or name in evaluation.catalogue
            or bool(evaluation.catalogue.fields_of(name))
        )

    @property
    def fields(self) -> list[str]:
        """The names of all branches and collections, and of the defines and columns above."""
        evaluation = self._call.evaluation
        own = evaluation.program.names_above(self._call.rule)
        return list(dict.fromkeys([*evaluation.catalogue.names_and_groups, *own]))

    @property
    def entry(self) -> Any:
        """Each event's position in the input file."""
        evaluation = self._call.evaluation
        return Values(Numbers(evaluation.origins(self._call.rows)[1] + evaluation.chunk.start))

    @property
    def identity(self) -> Array:
        """A uint64 hash of each event's ids, for random seeds. Without ids, `entry` is hashed."""
        ids = (
            [self[name] for name in EVENT_IDS if name in self] if "event" in self else [self.entry]
        )
        state = np.zeros(len(self), np.uint64)
        for part in ids:
            state = random.mix(state + np.asarray(part).astype(np.uint64))
        return state

    @property
    def uncorrected(self) -> "Events":
        """The same events as the file has them, without corrections or shifts."""
        call = self._call
        if call.evaluation.catalogue.is_tuple:
            raise AnalysisError("A tuple has no events.uncorrected. Store what you need of it.")
        evaluation = call.evaluation.uncorrected()
        return Events(FunctionCall(evaluation, call.rule, call.rows, call.counting))

    def shift_sign(self, name: str) -> Array:
        """Return for each event +1 under the shift `<name>Up`, -1 under `<name>Down`, else 0."""
        call = self._call
        known = call.evaluation.program.shift_names
        if call.evaluation.program.knows_all_shifts and name not in known:
            raise AnalysisError(f"There is no shift {name!r}.{suggest(name, known)}")
        call.reads.add(WHICH_SHIFT)
        if WHICH_SHIFT not in call.evaluation.changes:  # as in `events.uncorrected`
            return np.zeros(len(self), np.int64)
        signs = [(one == f"{name}Up") - (one == f"{name}Down") for one in call.evaluation.names]
        return np.array(signs).take(call.evaluation.origins(call.rows)[0])

    def file(self, name: str | Path) -> Path:
        """Return the local path of an analysis file. If the file changes, the outputs are redone.

        Args:
            name: The file's path from the analysis folder, such as "data/sf.json.gz".
        """
        files, key = self._call.evaluation.context.files, normpath(name)
        if key not in files:
            raise AnalysisError(
                f"events.file({str(name)!r}): that is not among the analysis's files."
                f"{suggest(key, files)} Give its path from the analysis folder."
            )
        return files[key]

    def count(self, label: str, amount: Any) -> None:
        """Add to a counter in the input file's summary. Reruns under shifts add nothing.

        Args:
            label: The counter's name.
            amount: A whole number, or an array to sum. A mask adds its number of true entries.
        """
        if self._call.counting:
            total = ak.sum(amount, axis=None) if isinstance(amount, ak.Array) else np.sum(amount)
            self._call.evaluation.context.counters[label] += int(total)

    def triggered(self, *paths: str | Iterable[str]) -> Any:
        """Return a mask of the events that fired any of the trigger paths.

        Args:
            paths: Names or lists of names. "IsoMu24" means "HLT_IsoMu24".
        """
        names = [name for one in paths for name in ([one] if isinstance(one, str) else one)]
        if not names:
            raise AnalysisError("events.triggered expects at least one trigger path.")
        return reduce(or_, (self[name if is_trigger(name) else f"HLT_{name}"] for name in names))

    def trigger_objects(self, id: int, *, bits: Iterable[int] = (), min_pt: float = 0.0) -> Any:
        """Return each event's `TrigObj` of one kind, to pass to `matched_to`.

        Args:
            id: The `TrigObj_id`, such as 13 for muons.
            bits: The bits of `TrigObj_filterBits` that must all be set, counted from 0.
            min_pt: The pt that an object must exceed, in GeV.
        """
        objects, wanted = self["TrigObj"], sum(1 << bit for bit in set(bits))
        chosen = (objects.id == id) & (objects.pt > min_pt)
        return objects[chosen & ((objects.filterBits & wanted) == wanted) if wanted else chosen]

    def _attached(self, value: Any) -> Any:
        return attached(value, self, self._referenced)

    def _referenced(self, name: str) -> FlatRecords:
        """Return the collection that a cross-reference points into, even if a define hides it."""
        catalogue = self._call.evaluation.catalogue
        if catalogue.is_tuple:
            raise AnalysisError(
                f"A tuple may hold only some of each event's {name}, and others under a shift. "
                "So follow cross-references and draw random numbers per object in the "
                "anaTupleDef, and store what you need."
            )
        if not catalogue.fields_of(name):
            raise catalogue.missing(name)
        return self._group(name)

    @cached_method
    def _group(self, name: str) -> FlatRecords:
        group = _Collection(self._call, name)
        size = len(self) if group.lists is None else group.lists.size
        return FlatRecords(group, size, group.lists)


def shifts_of(events: Events) -> list[str]:
    """Return the names of the shifts that the function may run under."""
    return events._call.evaluation.program.shift_names


def times_repeated(events: Any) -> int:
    """Return how many variations this call of the function covers: 1 outside a batch."""
    return len(events._call.evaluation.names) if isinstance(events, Events) else 1


def title_of(events: Events, branch: str) -> str:
    return events._call.evaluation.catalogue.title_of(branch)


def computed_once(events: Events, key: Hashable, compute: Callable[[], T]) -> T:
    """Return `compute()`, or its cached result if an earlier function had the same events.

    This lets the sources and directions of a shift share their common work. The value must not be
    changed, and must hold no objects whose fields are yet to be read.
    """
    call = events._call
    if (key, call.rows) not in call.evaluation.memo:
        call.evaluation.memo[key, call.rows] = compute(), frozenset(call.reads)
    value, reads = call.evaluation.memo[key, call.rows]
    call.reads |= reads
    return cast(T, value)
