"""A subset of a chunk's events."""

from functools import cached_property
from weakref import WeakKeyDictionary

import numpy as np

from FLAF.physics.kernels.lists import Index, Lists, Mask, Pick, pick_events


class Rows:
    """The ascending indices of some of `total` rows. Only the same object compares as equal."""

    def __init__(self, index: Index, total: int) -> None:
        self.index = index
        self.total = total
        self._picks: dict[Lists, Pick] = {}
        # A cycle between two Rows would keep their arrays until the garbage collector ran.
        self._places: WeakKeyDictionary[Rows, Index] = WeakKeyDictionary()
        self._joined: WeakKeyDictionary[Rows, Rows] = WeakKeyDictionary()

    @classmethod
    def all(cls, total: int) -> "Rows":
        return cls(np.arange(total), total)

    @classmethod
    def where(cls, mask: Mask) -> "Rows":
        return cls(np.flatnonzero(mask), len(mask))

    def __len__(self) -> int:
        return len(self.index)

    def subset(self, mask: Mask) -> "Rows":
        """Return the rows for which `mask`, with an entry per row, is true."""
        return self if mask.all() else Rows(self.index.take(np.flatnonzero(mask)), self.total)

    def union(self, *others: "Rows") -> "Rows":
        mask = np.zeros(self.total, np.bool_)
        for rows in {self, *others}:
            mask[rows.index] = True
        size = np.count_nonzero(mask)
        covering = [rows for rows in (self, *others) if len(rows) == size]
        return covering[0] if covering else Rows.where(mask)

    def joined_with(self, other: "Rows") -> "Rows":
        """Return these rows together with `other`, which must not overlap them. It is cached."""
        if other not in self._joined:
            index = np.sort(np.concatenate([self.index, other.index]), kind="stable")
            self._joined[other] = Rows(index, self.total)
        return self._joined[other]

    def places_in(self, other: "Rows") -> Index:
        """Return for each row its position among `other`, or -1."""
        if other not in self._places:
            self._places[other] = other._place_of.take(self.index)
        return self._places[other]

    def outside(self, other: "Rows") -> "Rows":
        return self.subset(self.places_in(other) < 0)

    def within(self, other: "Rows") -> bool:
        return other is self or bool((self.places_in(other) >= 0).all())

    def pick(self, lists: Lists | None) -> Pick:
        """Return the indices that select these events' values from a branch of the whole chunk."""
        if lists is None:
            return Pick(self.index, None)
        if lists not in self._picks:
            self._picks[lists] = pick_events(lists, self.index)
        return self._picks[lists]

    @cached_property
    def _place_of(self) -> Index:
        places = np.full(self.total, -1)
        places[self.index] = np.arange(len(self.index))
        return places
