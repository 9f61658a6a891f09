"""Lists of objects per event, and how to select, sum and sort them with numpy.

The objects of all events lie end to end in flat content. A *slot* is a position in that content.
"""

from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
Floats = NDArray[np.float64]
Index = NDArray[np.int64]
Mask = NDArray[np.bool_]


class Lists:
    """Where the objects of each list lie in the flat content. It is never changed once made.

    There is one list per event, unless `outer` groups these lists into lists of lists. `valid`
    is false for a list that is None, whose count is zero. `width` is the length of every list, if
    the awkward type fixes it.
    """

    def __init__(
        self,
        counts: Array,
        parents: Index | None = None,
        *,
        outer: "Lists | None" = None,
        valid: Mask | None = None,
        width: int | None = None,
    ) -> None:
        self.counts: Index = counts.astype(np.int64, copy=False)
        self.outer = outer
        self.valid = valid
        self.width = width
        #: Whether each event has one list, of any length.
        self.simple = outer is None and valid is None and width is None
        self.events: int = len(counts) if outer is None else outer.events
        self.depth: int = 1 if outer is None else outer.depth + 1
        if parents is not None:
            self.parents = parents

    def __len__(self) -> int:
        return len(self.counts)

    @cached_property
    def offsets(self) -> Index:
        offsets = np.zeros(len(self.counts) + 1, np.int64)
        np.cumsum(self.counts, out=offsets[1:])
        return offsets

    @property
    def starts(self) -> Index:
        return self.offsets[:-1]

    @property
    def size(self) -> int:
        """The number of objects in all events."""
        return int(self.offsets[-1])

    @property
    def long(self) -> bool:
        """Whether the lists are so long that a loop per list beats numpy's passes over all."""
        return self.size > 8 * len(self)

    @cached_property
    def parents(self) -> Index:
        """For each object the index of its list, which is usually that of its event."""
        if self.long:
            return np.repeat(np.arange(len(self)), self.counts)
        # Counting list ends is several times faster than np.repeat on short lists.
        return np.cumsum(np.bincount(self.offsets[1:], minlength=self.size + 1)[:-1])

    @property
    def event_of(self) -> Index:
        """The event of each object, through all levels of lists."""
        return self.parents if self.outer is None else self.outer.event_of.take(self.parents)

    @cached_property
    def positions(self) -> Index:
        """The place of each object in its list."""
        return np.arange(self.size) - self.starts.take(self.parents)

    def same(self, other: "Lists | None") -> bool:
        """Return whether `other` has lists of the same lengths and type."""
        if other is self or other is None:
            return other is self
        return (
            self.width == other.width
            and np.array_equal(self.counts, other.counts)
            and (self.valid is other.valid or np.array_equal(self.valid, other.valid))  # type: ignore[arg-type]
            and (other.outer is None if self.outer is None else self.outer.same(other.outer))
        )

    def enclosing(self, around: "Lists | None") -> Index | None:
        """Return the indices that broadcast values in the shape `around` (None: one per event).

        The result is None unless `around` is an outer level of these lists. It is None for lists
        of fixed length too, which awkward broadcasts by other rules.
        """
        levels = [self]
        while (outer := levels[-1].outer) is not None:
            levels.append(outer)
        inside = self.depth - (0 if around is None else around.depth)
        if inside < 1 or any(level.width is not None for level in levels):
            return None
        if around is not None and not around.same(levels[inside]):
            return None
        slots = self.parents
        for level in levels[1:inside]:
            slots = level.parents.take(slots)
        return slots


class Pick(NamedTuple):
    """A selection: the `slots` to take, the `lists` to group them in, and which are not None."""

    slots: Index
    lists: Lists | None
    valid: Mask | None = None


def pick_events(lists: Lists | None, rows: Index) -> Pick:
    """Return the events `rows`, with all their objects."""
    if lists is None:
        return Pick(rows, None)
    rows, outer, _ = pick_events(lists.outer, rows)
    valid = None if lists.valid is None else lists.valid.take(rows)
    kept = Lists(lists.counts.take(rows), outer=outer, valid=valid, width=lists.width)
    return pick_ranges(lists.starts.take(rows), kept)


def pick_masked(lists: Lists, mask: Mask) -> Pick:
    slots = np.flatnonzero(mask)
    parents = lists.parents.take(slots)
    return Pick(slots, Lists(np.bincount(parents, minlength=len(lists)), parents))


def pick_slice(lists: Lists, start: int, stop: int | None) -> Pick:
    """Return the objects `[start:stop]` of each event. Neither bound is negative."""
    ends = lists.counts if stop is None else np.minimum(lists.counts, stop)
    return pick_ranges(lists.starts + start, Lists(np.maximum(ends - start, 0)))


def pick_pairs(first: Lists, second: Lists, nested: bool) -> tuple[Pick, Pick]:
    """Return each object of `first` with each of `second` in its event, as `ak.cartesian` does."""
    partners = Lists(second.counts.take(first.parents), outer=first)
    slots = pick_ranges(second.starts.take(first.parents), partners).slots
    lists = partners if nested else Lists(first.counts * second.counts)
    return Pick(partners.parents, lists), Pick(slots, lists)


def pick_nth(lists: Lists, position: int) -> Pick:
    """Return each event's nth object, invalid if it has too few. Negative counts from the end."""
    if position < 0:
        return Pick(lists.offsets[1:] + position, None, lists.counts >= -position)
    return Pick(lists.starts + position, None, lists.counts > position)


def pick_positions(
    lists: Lists, positions: Array, arrangement: Lists, valid: Mask | None
) -> Pick | None:
    """Pick objects by their `positions` within each event; None if a valid one is out of range."""
    parents = arrangement.parents
    outside = (positions < 0) | (positions >= lists.counts.take(parents))
    if (outside if valid is None else outside & valid).any():
        return None
    slots = lists.starts.take(parents) + positions.astype(np.int64, copy=False)
    return Pick(slots, arrangement, valid)


def pick_ranges(starts: Index, lists: Lists) -> Pick:
    """Pick a run of consecutive slots for each of `lists`, beginning at its entry in `starts`."""
    slots = (starts - lists.starts).take(lists.parents)
    slots += np.arange(len(slots))
    return Pick(slots, lists)


def gather(content: Array, slots: Index) -> Array:
    """Return `content[slots]`. A missing value's slot may be out of range, and gives anything."""
    if not len(content):
        return np.zeros(len(slots), content.dtype)
    return content.take(slots, mode="clip")


def sums(lists: Lists, content: Array) -> Array:
    """Return the sum of each list: float64 for floats, added in order, and otherwise int64."""
    if content.dtype.kind == "f":
        return np.bincount(lists.parents, content, len(lists)).astype(np.float64, copy=False)
    if content.dtype.kind == "b":
        return np.bincount(lists.parents.take(np.flatnonzero(content)), minlength=len(lists))
    running = np.zeros(len(content) + 1, np.int64)
    np.cumsum(content, out=running[1:])
    return np.diff(running.take(lists.offsets))


def sorting(lists: Lists, keys: Array) -> Index:
    """Return the slots that stably sort each event's objects, ascending. No key may be NaN."""
    slots, parents = np.arange(len(keys)), lists.parents
    # NanoAOD comes ordered by pt, so few events, if any, need the real sort.
    descents = (keys[1:] < keys[:-1]) & (parents[1:] == parents[:-1])
    if descents.any():
        unsorted = np.zeros(len(lists), np.bool_)
        unsorted[parents[1:][descents]] = True
        some = np.flatnonzero(unsorted.take(parents))
        keys, parents, longest = keys.take(some), parents.take(some), lists.counts[unsorted].max()
        if longest > 100:
            slots[some] = some[np.lexsort((keys, parents))]
        else:
            slots[some + _moves(keys, parents, longest)] = some
    return slots


def _moves(keys: Array, parents: Index, longest: int) -> Array:
    """Return how far sorting moves each object: one place for each that it overtakes.

    For short lists, comparing all their pairs is ten times faster than a general sort.
    """
    together = same_list = parents[1:] == parents[:-1]
    moves = np.zeros(len(keys), np.int8)
    for gap in range(1, longest):
        swapped = ((keys[gap:] < keys[:-gap]) & together).view(np.int8)
        moves[gap:] -= swapped
        moves[:-gap] += swapped
        together = together[:-1] & same_list[gap:]
    return moves
