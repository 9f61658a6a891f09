"""Collections of objects, such as jets, whose fields are read only when they are asked for.

The objects of all events lie end to end, and a slot is an object's index among them. Selecting,
sorting or combining objects copies no field: it makes a `FlatRecords` that holds the slots it
picked from its source. A field, or a coordinate such as px, is computed and cached on the smallest
collection in that chain, and later selections and combinations index into it.
"""

from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Protocol

import numpy as np

from FLAF.physics.kernels.lazy import LazyColumn, in_blocks
from FLAF.physics.kernels.lists import Array, Index, Lists, Mask, Pick, gather
from FLAF.physics.kernels.numbers import Numbers, both_valid, picked_validity

PARTICLE = "Particle"


class BranchGroup(Protocol):
    """The branches of a collection, such as all Muon_ ones, as flat content."""

    #: What the names of the branches start with, such as "Muon".
    name: str

    @property
    def fields(self) -> Collection[str]: ...

    def dtype(self, name: str) -> np.dtype[Any]: ...

    def column(self, name: str) -> Array:
        """Return a field's values. For an unknown field, the error names the missing branch."""

    def column_at(self, name: str, slots: Index) -> Array:
        """Return a field's values in some slots only."""


@dataclass(frozen=True, eq=False)
class VectorSums:
    """The components of sums of four-vectors, which are added when they are read."""

    size: int
    fields: Mapping[str, LazyColumn]

    def dtype(self, name: str) -> np.dtype[Any]:
        return self.fields[name].dtype

    def column(self, name: str) -> Array:
        return in_blocks(self.size, self.fields[name].at)


@dataclass(frozen=True, eq=False)
class Concatenation:
    """Several collections end to end, with the fields that all of them have."""

    parts: "tuple[FlatRecords, ...]"

    @cached_property
    def fields(self) -> list[str]:
        return [name for name in self.parts[0].fields if all(name in one for one in self.parts)]

    @property
    def mixed(self) -> bool:
        """Whether the parts differ in their fields or names, which makes the type a union."""
        first = self.parts[0]
        return any(
            one.name != first.name or one.fields.keys() != first.fields.keys() for one in self.parts
        )

    def dtype(self, name: str) -> np.dtype[Any]:
        return np.result_type(*(one.dtype(name) for one in self.parts))

    def column(self, name: str) -> Array:
        return np.concatenate([one.numbers(name) for one in self.parts])


@dataclass(frozen=True)
class Origin:
    """Links objects to the `events` of the function that uses them, for cross-references."""

    events: Any
    #: Gives a whole collection of `events` by its name, even if a define has the same name.
    collection: "Callable[[str], FlatRecords]"
    #: Gives for each object the index of its event in `events`.
    rows: Callable[[], Index]


@dataclass(frozen=True, eq=False)
class FlatRecords:
    """Objects of all events, end to end, usually as indices into a `source` collection.

    `lists` divides them into events, and is None for one object per event. `valid` is false where
    an object is None.
    """

    source: "BranchGroup | VectorSums | Concatenation | FlatRecords | None"
    size: int
    lists: Lists | None
    valid: Mask | None = None
    #: Each object's index in `source`; None if both hold the same objects in the same order.
    slots: Index | None = None
    #: Fields that were set on these objects, as flat arrays. They hide the source's fields.
    own: "Mapping[str, Flat]" = field(default_factory=dict)
    #: The name of the awkward type. Records without one have no methods.
    name: str | None = PARTICLE
    #: Whether the awkward type is a tuple, whose fields are "0", "1", ...
    numbered: bool = False
    origin: Origin | None = None
    #: The fields and derived coordinates that were already worked out, as flat arrays.
    cache: "dict[str, Flat]" = field(default_factory=dict, init=False)
    # The fields that `remember` has been given once, and has not cached.
    _read_once: set[str] = field(default_factory=set, init=False)
    # What `slots_in` has found, by ancestor.
    _paths: "dict[FlatRecords, Index | None]" = field(default_factory=dict, init=False)

    def __len__(self) -> int:
        return self.size if self.lists is None else self.lists.events

    def __contains__(self, name: object) -> bool:
        return name in self.fields

    @cached_property
    def fields(self) -> dict[str, None]:
        if isinstance(self.source, FlatRecords) and not self.own:
            return self.source.fields
        return dict.fromkeys([*(self.source.fields if self.source is not None else ()), *self.own])

    @property
    def root(self) -> "FlatRecords":
        """The collection at the start of the chain of selections that gave these objects."""
        return self.lineage()[-1]

    @property
    def branches(self) -> BranchGroup | None:
        """The input collection that these objects are from, if they are from one."""
        source = self.root.source
        return None if isinstance(source, VectorSums | Concatenation | FlatRecords) else source

    @cached_property
    def repeats(self) -> bool:
        """Whether these slots repeat their source's objects many times, as combinations do."""
        if not isinstance(self.source, FlatRecords):
            return False
        return self.source.repeats if self.slots is None else self.size > 2 * self.source.size

    @property
    def is_union(self) -> bool:
        """Whether the objects are from joined collections that differ in their fields."""
        source = self.root.source
        return isinstance(source, Concatenation) and source.mixed

    @property
    def reads_later(self) -> bool:
        """Whether asking for a field can still read an input branch."""
        lineage = self.lineage()
        inner = [
            part for one in lineage for part in one.own.values() if isinstance(part, FlatRecords)
        ]
        if isinstance(joined := lineage[-1].source, Concatenation):
            inner += joined.parts
        return self.branches is not None or any(one.reads_later for one in inner)

    def lineage(self, names: Iterable[str] = ()) -> "list[FlatRecords]":
        """Return the chain of collections that these objects were picked from, `self` first.

        The chain ends early at a collection that has its own values for a field in `names`.
        """
        found = [self]
        while isinstance((last := found[-1]).source, FlatRecords):
            if last.own and not last.own.keys().isdisjoint(names):
                break
            found.append(last.source)
        return found

    def cheapest_source(self, name: str, lineage: "list[FlatRecords]") -> "FlatRecords":
        """Return the collection in `lineage` from which `name` is cheapest to get."""
        for one in lineage:
            # For combinations that is the collection that they repeat, which has fewer slots.
            if name in one.cache or one.size < self.size:
                return one
        # A source that is not much larger is preferred, since other selections share its cache.
        return next(one for one in reversed(lineage) if one.size <= 1.25 * self.size)

    def slots_in(self, ancestor: "FlatRecords") -> Index | None:
        """Return each object's index in `ancestor`, one of `lineage()`; None if it is the same."""
        if ancestor is self:
            return None
        assert isinstance(self.source, FlatRecords)
        if self.slots is None:
            return self.source.slots_in(ancestor)
        if ancestor not in self._paths:
            # The indices into the collections in between are cached too, for fields held there.
            slots, step = self.slots, self.source
            while step is not ancestor:
                assert isinstance(step.source, FlatRecords)
                if (rest := step._paths.get(ancestor)) is not None:
                    slots = gather(rest, slots)
                    break
                if (known := self._paths.get(step.source)) is None:
                    known = slots if step.slots is None else gather(step.slots, slots)
                slots = self._paths[step.source] = known
                step = step.source
            self._paths[ancestor] = slots
        return self._paths[ancestor]

    def dtype(self, name: str) -> np.dtype[Any]:
        """Return the type of a field of numbers. It reads no branch."""
        if (own := self.own_field(name)) is not None:
            assert isinstance(own, Numbers)
            return own.data.dtype
        source = self.root.source
        assert source is not None and not isinstance(source, FlatRecords)
        return source.dtype(name)

    def own_field(self, name: str) -> "Numbers | FlatRecords | None":
        """Return the field as set here or on a source, or None if it comes from the input."""
        return self.lineage([name])[-1].own.get(name)

    def is_plain(self, name: str) -> bool:
        """Return whether a field holds numbers, none of which can be None in an existing object."""
        own = self.own_field(name)
        return own is None or (isinstance(own, Numbers) and own.valid is None)

    def flat_field(self, name: str) -> "Flat":
        """Return a field as one flat array with an entry per object, ignoring `valid`."""
        if name in self.cache:
            return self.cache[name]
        return self.remember(name, self.own[name] if name in self.own else self._gather(name))

    def remember(self, name: str, values: "Flat") -> "Flat":
        """Return `values`, and cache them unless they are numbers repeated for combinations.

        Most fields of one picked object per event, such as the leading jet, are read only once, to
        be stored. They are cached when they are read again.
        """
        if isinstance(values, FlatRecords):
            self.cache[name] = values
        elif self.lists is None and self.slots is not None and name not in self._read_once:
            self._read_once.add(name)
        elif not self.repeats:
            self.cache[name] = values
        return values

    def numbers(self, name: str) -> Array:
        """Return a field of numbers as a flat numpy array, with an entry per object."""
        found = self.flat_field(name)
        assert isinstance(found, Numbers)
        return found.data

    def column(self, name: str) -> "Flat":
        """Return a field as awkward gives it: grouped by `lists`, and None for a missing object."""
        found = self.flat_field(name)
        valid = both_valid(self.valid, found.valid)
        if isinstance(found, FlatRecords):
            return found.arranged(self.lists, valid, self.nearest_origin())
        return Numbers(found.data, self.lists, valid)

    def nearest_origin(self) -> Origin | None:
        """Return the `Origin` of these objects, inherited from their sources if need be."""
        nearest = next((one for one in self.lineage() if one.origin is not None), self)
        if (origin := nearest.origin) is None:
            return None
        return replace(origin, rows=lambda: self.take_from(nearest, origin.rows()))

    def take_from(self, ancestor: "FlatRecords", values: Array) -> Array:
        """Given one value per object of `ancestor`, return the values for these objects."""
        slots = self.slots_in(ancestor)
        return values if slots is None else gather(values, slots)

    def pick(self, pick: Pick) -> "FlatRecords":
        """Return the objects that `pick` selects. None stays None, and `pick.valid` adds more."""
        valid, slots = picked_validity(self.valid, pick), pick.slots
        return FlatRecords(self, len(slots), pick.lists, valid, slots, {}, self.name, self.numbered)

    def arranged(
        self, lists: Lists | None, valid: Mask | None, origin: Origin | None = None
    ) -> "FlatRecords":
        """Return the same objects, grouped by `lists`, and None where `valid` is false."""
        return FlatRecords(
            self, self.size, lists, valid, None, {}, self.name, self.numbered, origin
        )

    def with_field(self, name: str, values: "Flat") -> "FlatRecords":
        """Return these objects with a new field. `values` is flat, with an entry per object."""
        # Setting many fields in a row does not lengthen the lineage.
        base = self if self.own and self.slots is None else self.arranged(self.lists, self.valid)
        return replace(base, own={**base.own, name: values})

    def _gather(self, name: str) -> "Flat":
        """Return a field's values for these objects, from the source where that is cheapest."""
        if not isinstance(self.source, FlatRecords):
            assert self.source is not None
            return Numbers(self.source.column(name))
        if self.slots is None:
            return self.source.flat_field(name)
        lineage = self.lineage([name])
        holder = self.cheapest_source(name, lineage)
        few = holder is self
        holder = lineage[-1] if few else holder
        slots = self.slots_in(holder)
        assert slots is not None
        if few and isinstance(holder.source, VectorSums) and name not in holder.own:
            return Numbers(holder.source.fields[name].at(slots))
        is_unread = name not in holder.cache and name not in holder.own
        if is_unread and holder.source is (branches := holder.branches) and branches is not None:
            return Numbers(branches.column_at(name, slots))
        return holder.flat_field(name).pick(Pick(slots, None))


Flat = Numbers | FlatRecords
