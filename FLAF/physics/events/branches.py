"""What an input offers to a producer, whether it is NanoAOD or a tuple."""

from collections.abc import Callable, Iterable
from functools import cached_property
from typing import Any, Protocol

import numpy as np

from FLAF.errors import InputError, MissingBranch, suggest
from FLAF.physics.kernels.lists import Array, Lists

TRIGGER_GROUPS = ("HLT", "L1", "DST")


class BranchType(Protocol):
    @property
    def dtype(self) -> np.dtype[Any]: ...

    @property
    def jagged(self) -> bool: ...


class Catalogue:
    """The names and types of an input's branches. `type_of` gives None for an unusable one."""

    def __init__(
        self,
        where: str,
        names: Iterable[str],
        type_of: Callable[[str], BranchType | None],
        is_tuple: bool = False,
        title_of: Callable[[str], str] = lambda name: "",
    ) -> None:
        self.where = where
        #: Gives the text that describes a branch in its file.
        self.title_of = title_of
        self.is_tuple = is_tuple
        self.names = dict.fromkeys(names)
        self._look_up = type_of
        self._types: dict[str, BranchType | None] = {}
        self._groups: dict[str, tuple[str, ...]] = {}

    def __contains__(self, name: str) -> bool:
        return name in self.names

    @cached_property
    def names_and_groups(self) -> tuple[str, ...]:
        """The branches, then all that stands before an underscore in one."""
        groups = (name[:at] for name in self.names for at, one in enumerate(name) if one == "_")
        return tuple(dict.fromkeys([*self.names, *groups]))

    def type_of(self, name: str) -> BranchType:
        if name not in self.names:
            raise self.missing(name)
        if (found := self._type_of(name)) is None:
            raise InputError(
                f"The branch {name!r} of {self.where} is neither a number nor a list of numbers "
                "per event, so it cannot be read."
            )
        return found

    def fields_of(self, group: str) -> tuple[str, ...]:
        """Return the fields of the branches `<group>_<field>`; only those of lists, if any."""
        if group not in self._groups:
            prefix = f"{group}_"
            members = [name for name in self.names if name.startswith(prefix)]
            # Looking up a type takes time, and there are a thousand triggers, all flat.
            if group not in TRIGGER_GROUPS:
                types = {name: kind for name in members if (kind := self._type_of(name))}
                members = [name for name, kind in types.items() if kind.jagged] or list(types)
            self._groups[group] = tuple(name.removeprefix(prefix) for name in members)
        return self._groups[group]

    def missing(self, name: str, others: Iterable[str] = ()) -> MissingBranch:
        """Return the error for a name that is neither here nor among `others`."""
        groups = {branch.partition("_")[0] for branch in self.names}
        near = suggest(name, [*self.names, *groups, *others])
        return MissingBranch(f"{self.where} has no branch {name!r}.{near}")

    def _type_of(self, name: str) -> BranchType | None:
        if name not in self._types:
            self._types[name] = self._look_up(name)
        return self._types[name]


class Branches(Protocol):
    """A range of events. Branches with equally long lists in one collection share their `Lists`."""

    @property
    def start(self) -> int: ...

    def __len__(self) -> int: ...

    def content(self, name: str) -> Array:
        """Return all numbers of the branch, end to end, in the type of the file."""

    def lists(self, name: str) -> Lists | None: ...


class SharedLists:
    """Gives the same `Lists` for the same counts within a collection."""

    def __init__(self) -> None:
        self._known: dict[str, list[Lists]] = {}

    def __call__(self, branch: str, counts: Array) -> Lists:
        lists, known = Lists(counts), self._known.setdefault(branch.partition("_")[0], [])
        for other in known:
            if other.same(lists):
                return other
        known.append(lists)
        return lists


def is_trigger(name: str) -> bool:
    """Return whether `name` is a trigger path, which some files of a dataset may lack."""
    group, _, path = name.partition("_")
    # Libraries probe arrays for lower-case attributes, and no path starts that way.
    return group in TRIGGER_GROUPS and (path[:1].isupper() or path[:1].isdigit())
