"""The fraction of one category's events that are also in another, with its 68% interval."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import betaincinv

from FLAF.errors import ConfigError
from FLAF.physics.histograms.eras import Eras
from FLAF.physics.histograms.members import combine, combined_names, member_systematics
from FLAF.physics.histograms.results import NOMINAL, Floats, Histograms
from FLAF.physics.histograms.settings import View
from FLAF.physics.histograms.uncertainty import ONE_SIGMA_TAIL, total
from FLAF.physics.tuples.layout import variations_of

# Sums that differ by less than this share differ only by rounding.
_ROUNDING = 1e-12


@dataclass(frozen=True)
class Efficiency:
    """An efficiency by bin, with the ends of its central 68% interval.

    All three are NaN in a bin without a positive denominator, and where data is blinded.
    """

    edges: Floats
    value: Floats
    low: Floats
    high: Floats


@dataclass(frozen=True)
class CategoryPair:
    """One variable's histograms in the numerator and denominator categories of an efficiency."""

    numerator: Histograms
    denominator: Histograms

    @classmethod
    def of(cls, eras: Eras, numerator: str, denominator: str, view: View) -> "CategoryPair":
        """Add up the eras. Raises ConfigError if a numerator event is not in the denominator."""
        for era, one in eras.merged.items():
            if one.shared_events(numerator, numerator) > one.shared_events(numerator, denominator):
                refuse_uncontained(era, one.variable, numerator, denominator)
        return cls(*(eras.shown(name, view).total() for name in (numerator, denominator)))

    def efficiency(self, processes: Sequence[str], variation: str = NOMINAL) -> Efficiency:
        """Return the efficiency of the sum of some processes, under one variation."""
        above, below = (total(one, processes) for one in (self.numerator, self.denominator))
        names, (row,) = above.variations, above.rows([variation])
        passing, every = above.bins[0, row, 1:-1].copy(), below.bins[0, row, 1:-1]
        if variation in variations_of(member_systematics(names)):
            # Each member of a PDF has its own efficiency, in which most of its change cancels.
            with np.errstate(divide="ignore", invalid="ignore"):
                each = above.bins[0, :, 1:-1] / below.bins[0, :, 1:-1]
                value = combine(names, each)[combined_names(names).index(variation), :, 0]
                passing[:, 0] = value * every[:, 0]
        return Efficiency(self.numerator.edges, *interval(passing, every))


def interval(passing: Floats, every: Floats) -> tuple[Floats, Floats, Floats]:
    """Return the efficiency and the ends of its interval, from sumw and sumw2 shaped (bin, 2).

    This is the Clopper-Pearson interval for an effective number of events: the number of unweighted
    events whose efficiency would have the same variance (Korn and Graubard, 1998). For equal
    weights it is the exact binomial interval. Negative weights can take the efficiency outside 0 to
    1, and then the interval is one standard deviation to each side.
    """
    failing = every - passing
    failing[abs(failing) <= _ROUNDING * abs(every)] = 0
    with np.errstate(divide="ignore", invalid="ignore"):
        sumw = np.where(every[:, 0] > 0, passing[:, 0] + failing[:, 0], np.nan)
        value = passing[:, 0] / sumw
        spread = (1 - value) ** 2 * passing[:, 1] + value**2 * np.maximum(failing[:, 1], 0)
        variance = spread / sumw**2
        # If all pass or all fail, the variance is zero, so sumw² / sumw2 is used instead.
        inside = (value > 0) & (value < 1)
        events = np.where(inside, value * (1 - value) / variance, sumw**2 / every[:, 1])
    passed, failed = value * events, (1 - value) * events
    low = np.where(value == 0, 0.0, betaincinv(passed, failed + 1, ONE_SIGMA_TAIL))
    high = np.where(value == 1, 1.0, betaincinv(passed + 1, failed, 1 - ONE_SIGMA_TAIL))
    outside, error = (value < 0) | (value > 1), np.sqrt(variance)
    return value, np.where(outside, value - error, low), np.where(outside, value + error, high)


def refuse_uncontained(era: str, variable: str, numerator: str, denominator: str) -> None:
    """Raise the ConfigError for an efficiency with events that are in its numerator only."""
    raise ConfigError(
        f"The efficiency of {variable} in {era}: some events of the numerator {numerator} are not "
        f"in the denominator {denominator}. Add the denominator's cut to the numerator's in "
        "category_definition."
    )
