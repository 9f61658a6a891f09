"""Matching and cleaning: the methods that compare objects with other objects of their event."""

from collections.abc import Callable
from typing import Any

import awkward as ak
import numpy as np

from FLAF.physics.events.arrays import FlatBacked, Values, numbers_of, picked
from FLAF.physics.kernels import matching
from FLAF.physics.kernels.lists import Pick
from FLAF.physics.kernels.numbers import Numbers, both_valid

Metric = Callable[[Any, Any], Any]


class Matching:
    """The methods of objects with eta and phi that look for others nearby."""

    def min_delta_r(self, others: Any) -> Any:
        """Return each object's distance to the nearest of its event's `others`.

        The result is infinite without any.
        """
        eta, phi = _directions(self)
        distance, _ = matching.nearest(eta, phi, *_directions(others, len(eta)))
        return Values(Numbers(distance, eta.lists, eta.valid))

    def far_from(self, *others: Any, dr: float = 0.4) -> Any:
        """Return a mask of the objects that are more than `dr` from all objects of `others`."""
        mask = self.min_delta_r(others[0]) > dr
        return mask & self.far_from(*others[1:], dr=dr) if others[1:] else mask

    def matched_to(self, others: Any, *, dr: float) -> Any:
        """Return a mask of the objects that have one of `others` closer than `dr`."""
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
            other: Lists of objects.
            axis: The level of the lists that are combined; None takes the objects pair by pair.
            metric: A function of two objects to use in place of `delta_r`.
            return_combinations: Whether to return `(distances, (these, others))`, in one shape.
        """
        these = self
        if axis is not None:
            these, other = ak.unzip(ak.cartesian([self, other], axis=axis, nested=True))
        distances = (metric or _delta_r)(these, other)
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
        """Return, for each object the nearest of `others`, or None.

        Args:
            others: One object or a list of objects per event.
            axis: The level of the lists that are searched, as in `metric_table`.
            metric: A function of two objects to use in place of `delta_r`.
            return_metric: Whether to return `(nearest, distance)`. The distance is also given
                for an object that is too far away.
            threshold: The largest distance of a match.
            dr: The distance that a match must stay below.
        """
        limit = np.inf if threshold is None else threshold
        if axis == 1 and metric is None:
            found, distance = _nearest(self, others, lambda at: (at < dr) & (at <= limit))
            return (found, distance) if return_metric else found
        table, (_, candidates) = self.metric_table(others, axis, metric, return_combinations=True)
        inside = others.ndim - 1 if axis is None else axis + 1
        best = ak.argmin(table, axis=inside, keepdims=True)
        found, distance = (ak.firsts(one[best], axis=inside) for one in (candidates, table))
        found = ak.mask(found, (distance < dr) & (distance <= limit))
        return (found, distance) if return_metric else found


def _delta_r(first: Any, second: Any) -> Any:
    return first.delta_r(second)


def _nearest(objects: Any, others: Any, accepted: Callable[[Any], Any]) -> tuple[Any, Any]:
    """Return the nearest in eta and phi if its distance is `accepted`, and that distance."""
    eta, phi = _directions(objects)
    other_eta, other_phi = _directions(others, len(eta))
    distance, slots = matching.nearest(eta, phi, other_eta, other_phi)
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
