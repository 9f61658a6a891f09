"""Asymptotic CLs limits and significances (Cowan, Cranmer, Gross and Vitells, arXiv:1007.1727)."""

from dataclasses import dataclass, replace
from math import inf, log, sqrt

import numpy as np
from scipy.special import log_ndtr, ndtri

from FLAF.physics.statistics.fitting.best_fit import Fit
from FLAF.physics.statistics.fitting.likelihood import Likelihood
from FLAF.physics.statistics.fitting.profile import Profile, Unbounded, solve, why_unbounded
from FLAF.physics.statistics.model import Model

#: The quantiles of the expected limits, as in Combine.
QUANTILES = (0.025, 0.16, 0.5, 0.84, 0.975)
_MEDIAN = QUANTILES.index(0.5)


@dataclass(frozen=True)
class Limit:
    """Upper limits on the signal strength. A blind result holds nothing that depends on data."""

    #: At each of `QUANTILES`. Above the median it is None where no strength would be excluded.
    expected: tuple[float | None, ...]
    observed: float | None = None
    #: The best strength that is not negative, which the observed limit is measured from.
    best_fit: float | None = None
    best_fit_interval: tuple[float, float] | None = None

    def times(self, factor: float) -> "Limit":
        each = (*self.expected, self.observed)
        *expected, observed = (None if one is None else factor * one for one in each)
        return Limit(tuple(expected), observed)


def asymptotic_limit(likelihood: Likelihood, confidence_level: float = 0.95) -> Limit:
    """Computes CLs limits with the test statistic q-tilde.

    A blind model gets expected limits only, from the pre-fit backgrounds. Otherwise the expected
    limits come from the background-only fit to data. Raises FitError if a fit does not converge, or
    if the median or the observed limit does not exist.
    """
    alpha, blind = 1 - confidence_level, likelihood.model.blind
    asimov = likelihood.prefit_asimov(0.0)
    if not blind:
        data = replace(likelihood.observed, centres=asimov.centres)
        strength_only = np.arange(len(likelihood.names)) == 0
        asimov = Fit(likelihood, data, fixed=strength_only).best.asimov()
    sensitivity = Profile(Fit(likelihood, asimov, positive=True))
    levels = [(ndtri(quantile) + ndtri(1 - alpha * quantile)) ** 2 for quantile in QUANTILES]
    found: list[float] = []
    try:
        for level in levels:
            found.append(sensitivity.crossing(level, +1))
    except Unbounded:
        if len(found) <= _MEDIAN:
            raise Unbounded(
                f"No signal strength can be excluded. {why_unbounded(likelihood.model)}"
            ) from None
    expected = (*found, *[None] * (len(levels) - len(found)))
    if blind:
        return Limit(expected)
    fit = Fit(likelihood, likelihood.observed, positive=True, starts=[asimov.centres])

    def observed() -> Limit:
        profile = Profile(fit)

        def exclusion(strength: float) -> float:
            """Return ln CLs / ln alpha, under a square root that makes it nearly linear."""
            q, a = profile.rise(strength), sqrt(sensitivity.rise(strength))
            distance = sqrt(q) if q <= a**2 else (q + a**2) / (2 * max(a, 1e-12))
            return sqrt(max((log_ndtr(-distance) - log_ndtr(a - distance)) / log(alpha), 0.0))

        interval = profile.interval()
        path = (profile.centre, profile.centre + found[_MEDIAN], inf)
        limit = solve(exclusion, [profile, sensitivity], path, 1e-4, "the observed limit")
        return Limit(expected, limit, profile.centre, interval)

    return fit.settled(observed)


def open_bands(limit: Limit, model: Model) -> list[str]:
    """Returns a note if a band of the expected limit has no upper end."""
    if None not in limit.expected:
        return []
    share = 100 * QUANTILES[limit.expected.index(None)]
    return [
        f"there is no expected limit from the {share:g}% quantile up. {why_unbounded(model)[:-1]}"
    ]


def significance(fit: Fit) -> float:
    """Returns the significance of the signal in standard deviations, or 0 for a deficit."""
    return fit.settled(
        lambda: sqrt(Profile(fit).checked_rise(0.0)) if fit.best.values[0] > 0 else 0.0
    )
