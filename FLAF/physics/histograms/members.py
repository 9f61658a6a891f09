"""Combines the members of a PDF set, or the points of a scale envelope, into one Up and Down.

The combination is not linear, so it comes last: histograms keep their members while datasets, eras
and bins are added up. The formulas are those of PDF4LHC (arXiv:1510.03865, equations 20 and 21).

A background from data also has a *probe* for each process that it subtracts: a hidden variation in
which that process is slightly larger. A datacard uses the probe to find how an lnN on that process
moves the estimate. Probes are added up like members, but enter no Up or Down.
"""

from collections.abc import Iterable, Sequence
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

from FLAF.physics.tuples.layout import MemberSet, set_of, variations_of

Floats = NDArray[np.float64]

#: The share by which a probe scales its process up.
PROBE_STEP = 2.0**-16
# No systematic's name starts with a dot.
_PROBE = ".larger "


def probe_of(process: str) -> str:
    """Return the name of the variation in which a subtracted process is `PROBE_STEP` larger."""
    return _PROBE + process


def probed(variations: Iterable[str]) -> list[str]:
    """Return the processes that have a probe among these variations."""
    return [name.removeprefix(_PROBE) for name in variations if name.startswith(_PROBE)]


def combined_names(variations: Iterable[str]) -> tuple[str, ...]:
    """Return the names of variations, with the Up and Down of each set in place of its members."""
    own, sets = _rows_by_kind(tuple(variations))
    return tuple(dict.fromkeys((*own, *variations_of(one.systematic for one in sets))))


def member_systematics(variations: Iterable[str]) -> set[str]:
    """Return the systematics that are made of members."""
    return {one.systematic for one in _rows_by_kind(tuple(variations))[1]}


def combine(variations: Sequence[str], contents: Floats) -> Floats:
    """Replace each set of members by its Up and Down, in the order of `combined_names`.

    `contents` has sumw and sumw2, shaped (variation, ..., 2), with the nominal first.
    """
    own, sets = _rows_by_kind(tuple(variations))
    if len(own) == len(variations):
        return contents
    names = combined_names(variations)
    result = contents[[own.get(name, 0) for name in names]]
    # Up raises the simulation, and so lowers a background from data wherever it subtracts that.
    probes = [variations.index(probe_of(process)) for process in probed(variations)]
    is_opposed = (contents[probes, ..., 0] - contents[0, ..., 0]).sum(axis=0) < 0
    # Datasets may have different sets under one name. Their changes add up, as if correlated.
    for members, rows in sets.items():
        deviations = contents[rows, ..., 0] - contents[0, ..., 0]
        if members.combine == "envelope":
            rise, fall = deviations.max(axis=0, initial=0), -deviations.min(axis=0, initial=0)
        elif members.combine == "replicas":
            rise = fall = deviations.std(axis=0, ddof=1)
        else:
            rise = fall = np.sqrt((deviations**2).sum(axis=0))
        up, down = map(names.index, variations_of([members.systematic]))
        result[up, ..., 0] += np.where(is_opposed, -fall, rise)
        result[down, ..., 0] += np.where(is_opposed, rise, -fall)
    return result


@lru_cache(256)
def _rows_by_kind(variations: tuple[str, ...]) -> tuple[dict[str, int], dict[MemberSet, list[int]]]:
    """Return the row of each ordinary variation, and the rows of each set's members."""
    own: dict[str, int] = {}
    sets: dict[MemberSet, list[int]] = {}
    for row, name in enumerate(variations):
        if members := set_of(name):
            sets.setdefault(members, []).append(row)
        elif not name.startswith(_PROBE):
            own[name] = row
    return own, sets
