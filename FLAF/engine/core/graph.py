"""Units and what they depend on. A unit points at its upstream units, so there is no cycle.

A unit is the smallest piece of work, such as one step on one input file. Its fingerprint is a hash
of its code, settings and inputs: an output is stale if it was made with another fingerprint.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from FLAF.engine.core.fingerprint import digest, digest_text, field_digests

#: Makes a named tuple in half the time of its class. A plan makes a million places.
_new = tuple.__new__


class UnitId(NamedTuple):
    """A unit's identity. It never depends on the unit's position among others."""

    step: str
    era: str
    dataset: str = ""
    key: str = ""

    def __str__(self) -> str:
        return " ".join(part for part in self if part)


class Place(NamedTuple):
    """A file or folder on storage. `path` is looked for under each of the mirrors in `roots`."""

    roots: tuple[str, ...]
    path: str = ""

    def join(self, *names: str) -> Place:
        return _new(Place, (self.roots, "/".join(filter(None, (self.path, *names)))))

    @property
    def folder(self) -> Place:
        return _new(Place, (self.roots, self.path.rpartition("/")[0]))

    @property
    def name(self) -> str:
        return self.path.rpartition("/")[2]

    def __str__(self) -> str:
        return f"{self.roots[0].removesuffix('/')}/{self.path}"


@dataclass(frozen=True)
class Code:
    """The analyst's modules and auxiliary files that a unit runs with."""

    #: A hash of each file, by the analyst's name for it. A module's hash ignores comments.
    digests: Mapping[str, str]
    #: The name of the frozen copy that jobs run, and each auxiliary file's path in that copy.
    snapshot: str
    files: Mapping[str, str]
    #: The folders outside the analysis from which modules were copied.
    folders: tuple[str, ...] = ()


@dataclass(frozen=True)
class Reads:
    """Says where it is recorded which files, variables and packages a recipe's code has read."""

    folder: Place
    #: The start of the file names of this recipe's records in `folder`.
    key: str
    #: The present state of each file, variable or package that differs from its record.
    changed: Mapping[str, str]
    #: Identifies the analyst's code. A job is told the reads of all recipes with the same code.
    code: str
    #: The folders outside the analysis from which modules were copied.
    folders: tuple[str, ...]


@dataclass(eq=False)
class Recipe:
    """What several units share: the function to call, and all settings that decide its result."""

    #: "module:function", called on the worker as function(context, settings).
    action: str
    #: Increase it by hand when a change to the action changes the outputs.
    revision: int
    settings: object = None
    code: Code | None = None
    #: The guessed seconds per `Unit.size`, until they are measured.
    guess: float = 1.0
    #: Whether the action writes its outputs itself, at their final places.
    in_place: bool = False
    #: For guessing costs: an earlier step with the same kind of `Unit.size`, and the fraction of
    #: that step's measured time which this one is expected to take.
    share_of: tuple[str, float] | None = None
    reads: Reads | None = None
    #: "module:function" that copies a deleted input back out of this recipe's outputs. The
    #: receipt's facts list such inputs under "holds". See `runner/backups.py`.
    restore: str | None = None
    parts: dict[str, str] = field(init=False)
    digest: str = field(init=False)

    def __post_init__(self) -> None:
        self.parts = {"step revision": str(self.revision), **field_digests(self.settings)}
        if self.code:
            self.parts |= {f"file {name}": value for name, value in self.code.digests.items()}
        if self.reads:
            self.parts |= self.reads.changed
        self.digest = digest(sorted(self.parts.items()))


class Deferred(NamedTuple):
    """Stands for a `Unit.item` that is expensive to build. `make` builds it at submission."""

    make: Callable[[Unit], object]


@dataclass(eq=False, slots=True)
class Unit:
    """One piece of work. A unit without a recipe is never run: see `barrier` and `borrowed`."""

    id: UnitId
    recipe: Recipe | None
    outputs: tuple[Place, ...] = ()
    #: The units whose outputs this one reads. Their fingerprints enter its own.
    needs: Sequence[Unit] = ()
    #: Handed to the action and not fingerprinted, such as the address of an input.
    item: object = None
    #: Fingerprinted: whatever decides the result and is not in the recipe, such as which input.
    identity: str = ""
    #: The amount of work, usually events.
    size: float = 1.0
    #: Units to wait for, whether they succeed or not. They do not enter the fingerprint.
    after: Sequence[Unit] = ()
    #: The path that the receipt is named after, in place of the first output. A unit with an anchor
    #: may write outputs that are not known in advance; its receipt then lists them.
    anchor: Place | None = None
    #: Outputs that may be deleted while all `consumers` are fresh.
    intermediates: tuple[Place, ...] = ()
    consumers: Callable[[], Sequence[Unit]] | None = None
    #: For a unit that reads only parts of its inputs: a hash of all that those parts depend on. The
    #: fingerprint then uses this hash, and not the fingerprints of `needs`.
    lineage: str = ""
    fingerprint: str = ""

    def __post_init__(self) -> None:
        if not self.fingerprint:
            recipe = self.recipe.digest if self.recipe else ""
            self.fingerprint = digest_text("\0".join((recipe, self.identity, self.upstream)))

    @property
    def upstream(self) -> str:
        if self.lineage or not self.needs:
            return self.lineage
        return digest_text("".join([need.fingerprint for need in self.needs]))

    @property
    def parts(self) -> dict[str, str]:
        """The named pieces of the fingerprint, kept in the receipt to explain a change."""
        shared = self.recipe.parts if self.recipe else {}
        return {**shared, "input": self.identity, "upstream units": self.upstream}

    @property
    def receipt_base(self) -> Place:
        return self.anchor or self.outputs[0]

    @property
    def is_barrier(self) -> bool:
        return self.recipe is None and not self.outputs and not self.anchor


def barrier(name: UnitId, needs: Sequence[Unit]) -> Unit:
    """Return a unit that does nothing but need others.

    With it between them, N units wait for M units through N + M edges and not N x M.
    """
    return Unit(name, None, needs=needs)


def borrowed(name: UnitId, outputs: tuple[Place, ...], fingerprint: str, size: float = 1) -> Unit:
    """Return a finished unit of another production, which is read and never written."""
    return Unit(name, None, outputs, size=size, fingerprint=fingerprint)


def closure(targets: Iterable[Unit]) -> dict[UnitId, Unit]:
    """Returns the targets and all units upstream of them, with upstream units first."""
    found: dict[UnitId, Unit] = {}
    stack = [(unit, False) for unit in reversed(list(targets))]
    while stack:
        unit, expanded = stack.pop()
        if unit.id in found:
            continue
        earlier = [] if expanded else [u for u in (*unit.needs, *unit.after) if u.id not in found]
        if earlier:
            stack.append((unit, True))
            stack.extend((u, False) for u in reversed(earlier))
        else:
            found[unit.id] = unit
    return found
