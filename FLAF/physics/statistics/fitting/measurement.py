"""The fitted signal strength: its interval, likelihood scan, uncertainty breakdown and impacts."""

from dataclasses import dataclass, replace
from math import sqrt

import numpy as np

from FLAF.physics.statistics.fitting.best_fit import Fit
from FLAF.physics.statistics.fitting.minimiser import Mask
from FLAF.physics.statistics.fitting.profile import Profile

Pair = tuple[float, float]

#: Combine's name for the group of all MC-statistics parameters.
MC_STATISTICS_GROUP = "autoMCStats"

_SCAN_POINTS_PER_SIDE = 10
_SCAN_LEVEL = 9.0


@dataclass(frozen=True)
class FittedParameter:
    """A nuisance or a free normalisation after the fit."""

    value: float
    #: The range in which its profiled -2 ln L is within 1 of the minimum, cut at its bounds.
    interval: Pair
    #: How the best signal strength changes when it is fixed at each end of the interval.
    impact: Pair
    prefit: float
    #: The standard deviation of its constraint. None if it floats freely.
    prefit_width: float | None


@dataclass(frozen=True)
class Scan:
    """The profile of the signal strength: -2 ln L above its minimum."""

    strengths: tuple[float, ...]
    total: tuple[float, ...]
    #: The same with all constrained nuisances fixed at their best fit, on a grid of its own.
    statistical_strengths: tuple[float, ...]
    statistical: tuple[float, ...]


@dataclass(frozen=True)
class Measurement:
    """The best signal strength, which may be negative, and its uncertainty."""

    best_fit: float
    best_fit_interval: Pair
    #: The sizes of the total, statistical and systematic uncertainty, downwards and upwards.
    uncertainty: dict[str, Pair]
    #: What fixing each group of nuisances removes from the total uncertainty, in quadrature.
    uncertainty_by_group: dict[str, Pair]
    scan: Scan


def measure(fit: Fit) -> Measurement:
    """Returns the signal strength's interval, likelihood scan and uncertainty breakdown."""
    likelihood, profile = fit.likelihood, Profile(fit)
    strengths, rises = _scan(profile)
    best, interval = profile.centre, profile.interval()
    total = (best - interval[0], interval[1] - best)

    def without(fixed: Mask, frozen_bins: bool) -> Profile:
        data = fit.data
        if frozen_bins:
            data = replace(data, bin_centres=fit.best.bins.parameters, frozen_bins=True)
        return Profile(Fit(likelihood, data, fixed, starts=[fit.best.values]))

    def errors(reduced: Profile) -> Pair:
        low, high = reduced.interval()
        return best - low, high - best

    def removed(rest: Pair) -> Pair:
        # The square root would turn a rounding error of the intervals into an error of percents.
        pairs = zip(total, rest, strict=True)
        down, up = (sqrt(a**2 - b**2) if b < (1 - 2e-4) * a else 0.0 for a, b in pairs)
        return down, up

    only_statistics = without(likelihood.constrained, True)
    statistical = errors(only_statistics)
    groups = {
        name: removed(errors(without(np.isin(likelihood.names, members), False)))
        for name, members in likelihood.model.groups.items()
    }
    if likelihood.mc_statistics.present:
        nothing = np.zeros(len(likelihood.names), bool)
        groups[MC_STATISTICS_GROUP] = removed(errors(without(nothing, True)))
    parts = {"total": total, "statistical": statistical, "systematic": removed(statistical)}
    scan = Scan(strengths, rises, *_scan(only_statistics))
    return Measurement(best, interval, parts, groups, scan)


def _scan(profile: Profile) -> tuple[tuple[float, ...], tuple[float, ...]]:
    """Scans about three standard deviations to each side."""
    steps = np.linspace(0, sqrt(_SCAN_LEVEL), _SCAN_POINTS_PER_SIDE + 1)
    ends = profile.interval()
    values = sorted(
        {float(profile.centre + n * (end - profile.centre)) for end in ends for n in steps}
    )
    return tuple(values), tuple(profile.scan(values))


def impact(fit: Fit, name: str) -> FittedParameter:
    """Returns the fitted value, the interval and the impact of a parameter."""
    index = fit.likelihood.names.index(name)
    parameter, profile = fit.likelihood.parameters[index], Profile(fit, index)
    interval = profile.interval(tolerance=2e-3)
    down, up = (float(profile.at(end).values[0] - fit.best.values[0]) for end in interval)
    widths = {"normal": parameter.width, "poisson": sqrt(max(parameter.start, 1))}
    width = widths.get(parameter.constraint)
    return FittedParameter(profile.centre, interval, (down, up), parameter.start, width)
