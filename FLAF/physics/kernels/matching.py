"""The nearest neighbour in eta and phi of each object, among other objects of its event."""

import numpy as np

from FLAF.physics.kernels.kinematics import delta_r2
from FLAF.physics.kernels.lists import Array, Index
from FLAF.physics.kernels.numbers import Numbers


def nearest(
    eta: Numbers, phi: Numbers, other_eta: Numbers, other_phi: Numbers
) -> tuple[Array, Index]:
    """Return, for each slot of `eta` the distance to the nearest other, and that one's slot.

    Either side has one object or a list per event. Missing others are ignored; where none is
    left the distance is infinite and the slot is -1. The first wins a tie.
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
        # One pass per place in the others' lists needs no table of all pairs.
        while len(left := np.flatnonzero(slots < ends)):
            own, slots, ends = own.take(left), slots.take(left), ends.take(left)
            distance = distances(own, slots)
            closer = np.flatnonzero(distance < best.take(own))
            improved = own.take(closer)
            best[improved], found_at[improved] = distance.take(closer), slots.take(closer)
            slots += 1
    return np.sqrt(best), found_at
