"""The saturated goodness of fit, with a p-value from toys."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from FLAF.physics.statistics.fitting.best_fit import Fit
from FLAF.physics.statistics.fitting.minimiser import FitError


@dataclass(frozen=True)
class GoodnessOfFit:
    """How well the best fit describes the data, compared with toys that are drawn from it."""

    #: -2 ln L of the best fit, constraints included, relative to the saturated model.
    statistic: float
    #: The share of toys that fit at least as badly. None without toys.
    p_value: float | None
    toys: tuple[float, ...]
    #: The toys whose fit did not converge. They are left out.
    failed_toys: int


def toy_statistic(fit: Fit, seed: int, number: int) -> float | None:
    """Returns the statistic of one toy, or None if its fit fails.

    A toy has random counts and random centres of the constraints, around the best fit. It depends
    on `seed` and `number` only, so it is the same however the toys are shared among jobs.
    """
    truth = fit.best.asimov()
    toy = fit.likelihood.toy(truth, np.random.default_rng([seed, number]))
    try:
        return Fit(fit.likelihood, toy, starts=[truth.centres], thorough=False).best.deviance
    except FitError:
        return None


def goodness_of_fit(fit: Fit, toys: Iterable[float | None]) -> GoodnessOfFit:
    """Returns the goodness of `fit`, given the statistics of its toys."""
    drawn = list(toys)
    fitted = tuple(toy for toy in drawn if toy is not None)
    statistic = max(fit.best.deviance, 0.0)
    # With as many free parameters as bins, every statistic is zero but for rounding.
    worse = sum(toy >= statistic - 1e-4 for toy in fitted)
    p_value = worse / len(fitted) if fitted else None
    return GoodnessOfFit(statistic, p_value, fitted, len(drawn) - len(fitted))
