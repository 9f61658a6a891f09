"""Samples a few events of a simulated file, to detect another file that holds the same events.

The pick depends on the event numbers alone, so two files that overlap pick the same events from
what they share. Privately made samples often restart their numbers in each file, so an event is
compared by some of its values too.
"""

from collections.abc import Callable, Iterator, Mapping
from functools import partial
from itertools import islice
from typing import Any

import numpy as np
from numpy.typing import NDArray

from FLAF.physics.kernels.random import HASH_MULTIPLIER
from FLAF.physics.tuples.dataset_checks import NOT_GENERATED
from FLAF.physics.tuples.root_file import branches_of
from FLAF.physics.tuples.summary import short_digest

#: The first parton's momentum fraction. It is the same for all events of a particle gun.
_KINEMATICS = "Generator_x1"
#: How many other branches are compared instead, if `_KINEMATICS` is absent or hardly varies.
_SUBSTITUTES = 2
_GENERATED = ("Gen", "LHE")
#: How many events are picked.
_SIZE = 16
_digest = partial(short_digest, length=12)


class EventSample:
    """A few events of a tree: those whose hashed event numbers are the lowest."""

    def __init__(self, tree: Any) -> None:
        self._tree = tree
        self._compared: list[str] | None = None
        self._picked: list[tuple[int, tuple[Any, ...], tuple[float, ...]]] = []

    def add(self, ids: Mapping[str, NDArray[Any]], read: Callable[[str], Any]) -> None:
        """Consider one chunk, given its event ids and weights, and a reader of its branches."""
        if not len(ids.get("event", ())):
            return
        if self._compared is None:
            self._compared = _to_compare(self._tree, read)
        values = [np.asarray(read(name)) for name in self._compared]
        ranks = ids["event"] * HASH_MULTIPLIER
        limit = ~np.uint64()
        if len(self._picked) == _SIZE:
            limit = np.uint64(self._picked[-1][0])
        elif len(ranks) > _SIZE:
            limit = np.partition(ranks, _SIZE - 1)[_SIZE - 1]
        rows = np.flatnonzero(ranks <= limit)
        for row in rows[np.argsort(ranks[rows], kind="stable")[:_SIZE]]:
            own = tuple(column[row].item() for column in ids.values())
            self._picked.append((int(ranks[row]), own, tuple(float(one[row]) for one in values)))
        self._picked = sorted(self._picked, key=lambda event: event[0])[:_SIZE]

    def digests(self) -> tuple[str, ...]:
        """Return `<hash of ids>:<hash of values>` for each picked event.

        The second is empty if no branch tells events apart. It starts with `NOT_GENERATED` if a
        value is not the generator's, and so may differ between two copies of a generated event.
        """
        is_generated = all(name.startswith(_GENERATED) for name in self._compared or ())
        mark = "" if is_generated else NOT_GENERATED
        return tuple(
            f"{_digest(ids)}:{mark + _digest(values) if values else ''}"
            for _, ids, values in self._picked
        )


def _to_compare(tree: Any, read: Callable[[str], Any]) -> list[str]:
    """Choose the branches that tell events apart, by their values in the first chunk."""

    def varies(name: str) -> bool:
        first = np.asarray(read(name))[:64]
        return len(np.unique(first)) > max(len(first) / 2, 1)

    if _KINEMATICS in branches_of(tree) and varies(_KINEMATICS):
        return [_KINEMATICS]
    return list(islice(filter(varies, _real_numbers(tree)), _SUBSTITUTES))


def _real_numbers(tree: Any) -> Iterator[str]:
    """Yield the branches that have one real number per event, the generator's first."""
    branches = branches_of(tree)
    for name in sorted(branches, key=lambda name: (not name.startswith(_GENERATED), name)):
        # The name rules out most branches, which are slow to parse.
        group = name.partition("_")[0]
        if group in ("HLT", "L1", "Flag") or f"n{group}" in branches or "weight" in name.lower():
            continue
        if branches[name].typename in ("float", "double"):
            yield name
