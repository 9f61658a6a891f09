"""Picks a few events of a simulated file, by which to notice that another file holds them too.

The pick depends on the event numbers alone, so two files that overlap pick the same events from
what they share. Privately made samples often restart their numbers in each file, so an event is
compared by its generated kinematics too.
"""

import hashlib
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from FLAF.physics.tuples.dataset_checks import IDS_ONLY

#: The first parton's momentum fraction. It is the same for all events of a particle gun.
KINEMATICS = "Generator_x1"
_SIZE = 8
_SCRAMBLE = np.uint64(0x9E3779B97F4A7C15)


class EventSample:
    """The events whose scrambled numbers are the lowest of all that were added."""

    def __init__(self) -> None:
        self._picked: list[tuple[int, float, tuple[Any, ...]]] = []

    def add(self, columns: Mapping[str, NDArray[Any]], kinematics: Any = None) -> None:
        """Consider one chunk, given its event ids and weights, and its `KINEMATICS` if any."""
        if "event" not in columns:
            return
        ranks = columns["event"] * _SCRAMBLE
        if len(self._picked) == _SIZE:
            limit = np.uint64(self._picked[-1][0])
        else:
            limit = (
                np.partition(ranks, _SIZE - 1)[_SIZE - 1] if len(ranks) > _SIZE else ~np.uint64()
            )
        rows = np.flatnonzero(ranks <= limit)
        for row in rows[np.argsort(ranks[rows], kind="stable")[:_SIZE]]:
            value = 0.0 if kinematics is None else float(kinematics[row])
            ids = tuple(column[row].item() for column in columns.values())
            self._picked.append((int(ranks[row]), value, ids))
        self._picked = sorted(self._picked, key=lambda event: event[0])[:_SIZE]

    def digests(self) -> tuple[str, ...]:
        """One short text per event, marked with `IDS_ONLY` if the kinematics tell nothing."""
        mark = "" if len({value for _, value, _ in self._picked}) > 1 else IDS_ONLY
        return tuple(
            mark + hashlib.sha256(repr(event).encode()).hexdigest()[:14] for event in self._picked
        )
