"""Matching and cleaning: the methods that compare objects with other objects of their event."""

from collections.abc import Callable
from typing import Any

import awkward as ak
import numpy as np

from FLAF.physics.events.arrays import FlatBacked, Values, numbers_of, picked
from FLAF.physics.kernels.kinematics import delta_r2
from FLAF.physics.kernels.lists import Array, Index, Pick
from FLAF.physics.kernels.numbers import Numbers, both_valid

Metric = Callable[[Any, Any], Any]


class Matching:
    """Delta R matching and cleaning, for objects with eta and phi, as in `jets.far_from(muons)`.

    The argument `others` holds one object or a list of objects per event. An object is compared
    only with the others of its own event.
    """

    def min_delta_r(self, others: Any) -> Any:
        """Return each object's delta R to the nearest of `others`; infinity if there is none."""
        eta, phi = _directions(self)
        distance, _ = _nearest_slots(eta, phi, *_directions(others, len(eta)))
        return Values(Numbers(distance, eta.lists, eta.valid))

    def far_from(self, *others: Any, dr: float = 0.4) -> Any:
        """Return a mask of the objects that overlap with none of `others`.

        Args:
            others: One or more collections, as in `jets.far_from(muons, electrons)`.
            dr: The delta R that an object must exceed, to every one of the others.
        """
        mask = self.min_delta_r(others[0]) > dr
        return mask & self.far_from(*others[1:], dr=dr) if others[1:] else mask

    def matched_to(self, others: Any, *, dr: float) -> Any:
        """Return a mask of the objects whose delta R to any of `others` is below `dr`."""
        return self.min_delta_r(others) < dr

    def metric_table(
        self,
        other: Any,
        axis: int | None = 1,
        metric: Metric | None = None,
        return_combinations: bool = False,
    ) -> Any:
        """Return for each object the list of its distances to all of `other` in its event.

        Args:
            other: A list of objects per event.
            axis: The level of the lists that are combined; None takes the objects pair by pair.
            metric: A function of two objects to use in place of `delta_r`.
            return_combinations: Return `(distances, (objects, others))`, all in the same shape.
        """
        these: Any = self
        if axis is not None:
            these, other = ak.unzip(ak.cartesian([self, other], axis=axis, nested=True))
        distances = metric(these, other) if metric else these.delta_r(other)
        return (distances, (these, other)) if return_combinations else distances

    def nearest(
        self,
        others: Any,
        axis: int | None = 1,
        metric: Metric | None = None,
        return_metric: bool = False,
        threshold: float | None = None,
        *,
        dr: float = np.inf,
    ) -> Any:
        """Return for each object the nearest of `others`, or None if none is close enough.

        Args:
            others: One object or a list of objects per event.
            axis: The level of the lists that are searched, as in `metric_table`.
            metric: A function of two objects to use in place of `delta_r`.
            return_metric: Whether to return `(nearest, distance)`. The distance is also given
                for an object that is too far away.
            threshold: coffea's name for the limit. Unlike `dr`, it accepts exactly this distance.
            dr: The distance that a match must stay below.
        """
        limit = np.inf if threshold is None else threshold

        def accepted(distance: Any) -> Any:
            return (distance < dr) & (distance <= limit)

        if axis == 1 and metric is None:
            found, distance = _nearest(self, others, accepted)
        else:
            table, (_, pool) = self.metric_table(others, axis, metric, return_combinations=True)
            inside = others.ndim - 1 if axis is None else axis + 1
            best = ak.argmin(table, axis=inside, keepdims=True)
            found, distance = (ak.firsts(one[best], axis=inside) for one in (pool, table))
            found = ak.mask(found, accepted(distance))
        return (found, distance) if return_metric else found


def _nearest(objects: Any, others: Any, accepted: Callable[[Any], Any]) -> tuple[Any, Any]:
    """Return the nearest in eta and phi if its distance is `accepted`, and that distance."""
    eta, phi = _directions(objects)
    other_eta, other_phi = _directions(others, len(eta))
    distance, slots = _nearest_slots(eta, phi, other_eta, other_phi)
    exists = both_valid(slots >= 0, eta.valid)
    found = exists & accepted(distance)
    distances = Values(Numbers(distance, eta.lists, exists))
    if isinstance(others, FlatBacked):
        return picked(others, Pick(slots, eta.lists, found)), distances
    content = others if other_eta.lists is None else ak.flatten(others)
    matches = content[ak.mask(slots, found)]
    return matches if eta.lists is None else ak.unflatten(matches, eta.lists.counts), distances


def _directions(objects: Any, events: int | None = None) -> tuple[Numbers, Numbers]:
    eta, phi = (numbers_of(_without_missing_lists(one)) for one in (objects.eta, objects.phi))
    if eta is None or phi is None or events not in (None, len(eta)):
        raise TypeError(
            "Matching expects one object or one list of objects for each of the same events, "
            f"not {objects.eta.type}. For lists of lists, use metric_table(others, axis=...)."
        )
    return eta, phi


def _without_missing_lists(numbers: Any) -> Any:
    if numbers.ndim != 2 or (isinstance(numbers, Values) and numbers_of(numbers) is not None):
        return numbers
    return ak.fill_none(ak.from_regular(numbers), [], axis=0)


def _nearest_slots(
    eta: Numbers, phi: Numbers, other_eta: Numbers, other_phi: Numbers
) -> tuple[Array, Index]:
    """Return each object's delta R to the nearest other, and that other's flat index.

    Either side has one object or a list per event. Others that are None are ignored; where none is
    left the distance is infinite and the index is -1. The first wins a tie.
    """
    events = np.arange(len(eta)) if eta.lists is None else eta.lists.parents

    def distances(own: Index | slice, slots: Index) -> Array:
        found: Array = delta_r2(
            eta.data[own], phi.data[own], other_eta.data.take(slots), other_phi.data.take(slots)
        )
        if other_eta.valid is not None:
            found[~other_eta.valid.take(slots)] = np.inf
        return found

    with np.errstate(invalid="ignore"):
        if other_eta.lists is None:
            best = np.fmin(distances(slice(None), events), np.inf)
            return np.sqrt(best), np.where(best < np.inf, events, -1)
        best, found_at = np.full(len(events), np.inf), np.full(len(events), -1)
        ends = other_eta.lists.offsets[1:].take(events)
        own, slots = np.arange(len(events)), other_eta.lists.starts.take(events)
        # Compare with each event's first other, then its second, and so on, to hold no pair table.
        while len(left := np.flatnonzero(slots < ends)):
            own, slots, ends = own.take(left), slots.take(left), ends.take(left)
            distance = distances(own, slots)
            closer = np.flatnonzero(distance < best.take(own))
            improved = own.take(closer)
            best[improved], found_at[improved] = distance.take(closer), slots.take(closer)
            slots += 1
    return np.sqrt(best), found_at
