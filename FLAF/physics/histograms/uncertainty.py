"""A sum of processes with its statistical and systematic uncertainty, for plots and tables."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache, reduce
from itertools import accumulate
from operator import add

import numpy as np

from FLAF.physics.histograms.members import combine, combined_names, probe_of, probed
from FLAF.physics.histograms.results import Floats, Histograms, Sums

#: The probability on each side of a central 68% interval.
ONE_SIGMA_TAIL = 0.15865525393145707


@dataclass(frozen=True)
class ValueWithErrors:
    """Values and their uncertainties, in arrays of equal shape. `up` and `down` are both >= 0."""

    value: Floats
    stat: Floats
    up: Floats
    down: Floats


def total(histograms: Histograms, processes: Sequence[str]) -> Sums:
    """Add up some processes. A systematic moves all of them together."""
    crossed = (term for pair, term in histograms.crossed if pair.issubset(processes))
    sums: Sums = reduce(add, (*(histograms.processes[name] for name in processes), *crossed))
    # Probes (see members.py) describe one background from data alone, so a sum drops them.
    if len(processes) > 1 and (probes := set(map(probe_of, probed(sums.variations)))):
        return sums.with_rows([name for name in sums.variations if name not in probes])
    return sums


def estimate(variations: Sequence[str], contents: Floats) -> ValueWithErrors:
    """Work out the uncertainties from sumw and sumw2, shaped (variation, ..., 2), nominal first.

    Each systematic gives its largest rise to `up` and its largest fall to `down`, so one whose
    two variations go the same way counts once. Systematics add in quadrature.
    """
    contents = combine(variations, contents)
    nominal = contents[0, ..., 0]
    order, starts = _by_systematic(combined_names(variations))
    moves = contents[order, ..., 0] - nominal
    up, down = np.zeros_like(nominal), np.zeros_like(nominal)
    if order:
        rises = np.maximum.reduceat(np.maximum(moves, 0), starts)
        falls = np.minimum.reduceat(np.minimum(moves, 0), starts)
        up, down = np.sqrt((rises**2).sum(axis=0)), np.sqrt((falls**2).sum(axis=0))
    return ValueWithErrors(nominal, np.sqrt(contents[0, ..., 1]), up, down)


@lru_cache(256)
def _by_systematic(variations: tuple[str, ...]) -> tuple[list[int], list[int]]:
    """Return the rows of the variations, sorted by systematic, and where each systematic starts."""
    rows: dict[str, list[int]] = {}
    for row, name in enumerate(variations[1:], 1):
        systematic = name.removesuffix("Up") if name.endswith("Up") else name.removesuffix("Down")
        rows.setdefault(systematic, []).append(row)
    starts = [0, *accumulate(map(len, rows.values()))][:-1]
    return [row for own in rows.values() for row in own], starts
