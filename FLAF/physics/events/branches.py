"""The branches of a producer's input, whether that is NanoAOD or a tuple."""

from collections.abc import Callable, Iterable
from functools import cache, cached_property
from typing import Protocol

from FLAF.errors import InputError, MissingBranch, suggest
from FLAF.physics.events.triggers import TRIGGER_GROUPS
from FLAF.physics.kernels.caching import cached_method
from FLAF.physics.kernels.lists import Array, Lists
from FLAF.physics.kernels.numbers import Numbers
from FLAF.physics.tuples.columns import ColumnType


class BranchCatalogue:
    """The names and types of an input's branches. `type_of` gives None for an unusable one."""

    def __init__(
        self,
        where: str,
        names: Iterable[str],
        type_of: Callable[[str], ColumnType | None],
        is_tuple: bool = False,
        title_of: Callable[[str], str] = lambda name: "",
    ) -> None:
        self.where = where
        #: Gives the text that describes a branch in its file.
        self.title_of = title_of
        self.is_tuple = is_tuple
        self.names = dict.fromkeys(names)
        self._type_of = cache(type_of)

    def __contains__(self, name: str) -> bool:
        return name in self.names

    @cached_property
    def names_and_groups(self) -> tuple[str, ...]:
        """All branch names, then every possible collection name, such as Muon for Muon_pt."""
        groups = (name[:at] for name in self.names for at, one in enumerate(name) if one == "_")
        return tuple(dict.fromkeys([*self.names, *groups]))

    def type_of(self, name: str) -> ColumnType:
        if name not in self.names:
            raise self.missing(name)
        if (found := self._type_of(name)) is None:
            raise InputError(
                f"The branch {name!r} of {self.where} is neither a number nor a list of numbers "
                "per event, so it cannot be read."
            )
        return found

    @cached_method
    def fields_of(self, group: str) -> tuple[str, ...]:
        """Return the fields of the branches `<group>_<field>`. If some are lists, only those."""
        prefix = f"{group}_"
        members = [name for name in self.names if name.startswith(prefix)]
        # Looking up a type takes time, and there are a thousand triggers, all flat.
        if group not in TRIGGER_GROUPS:
            types = {name: kind for name in members if (kind := self._type_of(name))}
            members = [name for name, kind in types.items() if kind.jagged] or list(types)
        return tuple(name.removeprefix(prefix) for name in members)

    def missing(self, name: str, others: Iterable[str] = ()) -> MissingBranch:
        """Return the error for a name that is neither here nor among `others`."""
        groups = {branch.partition("_")[0] for branch in self.names}
        near = suggest(name, [*self.names, *groups, *others])
        return MissingBranch(f"{self.where} has no branch {name!r}.{near}")


class InputChunk(Protocol):
    """A range of events. Branches with equally long lists in one collection share their `Lists`."""

    catalogue: BranchCatalogue
    #: The position of the first event in its file.
    start: int

    def numbers(self, name: str) -> Numbers:
        """Return a branch, in the type of the file."""

    def lists(self, name: str) -> Lists | None:
        """Return the lengths of a branch's lists, or None if it has one number per event."""

    def check(self) -> None:
        """Raise if a read has failed, even if the analyst's code caught the error."""


class SharedLists:
    """Makes a branch's `Lists`. Branches of a collection with equal counts share one object."""

    def __init__(self) -> None:
        self._known: dict[str, list[Lists]] = {}

    def __call__(self, branch: str, counts: Array) -> Lists:
        lists, known = Lists(counts), self._known.setdefault(branch.partition("_")[0], [])
        for other in known:
            if other.same(lists):
                return other
        known.append(lists)
        return lists
