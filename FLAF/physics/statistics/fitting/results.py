"""Fits a model and collects all results. Impacts and toys can be split among several jobs."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from FLAF.physics.statistics.fitting.best_fit import SAME_DEVIANCE, Fit
from FLAF.physics.statistics.fitting.likelihood import Likelihood
from FLAF.physics.statistics.fitting.limits import significance
from FLAF.physics.statistics.fitting.measurement import (
    FittedParameter,
    Measurement,
    impact,
    measure,
)
from FLAF.physics.statistics.fitting.minimiser import FitError
from FLAF.physics.statistics.fitting.predictions import Prediction, postfit_axes, predictions
from FLAF.physics.statistics.settings import FitSettings

#: A callback for a progress bar. It gets a title, the number of pieces done, and their total.
Progress = Callable[[str, int, int], None]

# An estimate from data follows the fit to first order. Beyond this change, that can be 1% off.
_LARGE_CHANGE = 0.2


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


@dataclass(frozen=True)
class FitShare:
    """One job's share of the impacts and toys, and the best fit that they were measured from."""

    number: int
    best_values: tuple[float, ...]
    deviance: float
    parameters: dict[str, FittedParameter]
    toys: tuple[float | None, ...]


@dataclass(frozen=True)
class FitResult(Measurement):
    """All results of a fit. Those of a blind fit describe Asimov data."""

    blind: bool
    #: None when blind.
    significance: float | None
    #: For a signal strength of 1, with the nuisances at their pre-fit values.
    expected_significance: float
    #: The largest impact comes first.
    parameters: dict[str, FittedParameter]
    #: The names of the rows and columns of `correlation`. The first is the signal strength.
    correlation_names: tuple[str, ...]
    correlation: tuple[tuple[float, ...], ...]
    goodness_of_fit: GoodnessOfFit
    channels: dict[str, Prediction]
    notes: tuple[str, ...]


def best_fit(likelihood: Likelihood, settings: FitSettings, shares: Iterable[FitShare] = ()) -> Fit:
    """Returns the fit to data or, for a blind model, to Asimov data."""
    data = likelihood.observed
    if likelihood.model.blind:
        data = likelihood.prefit_asimov(settings.asimov_strength)
    return Fit(likelihood, data, starts=[np.array(share.best_values) for share in shares])


def compute_share(
    fit: Fit, settings: FitSettings, number: int, count: int, progress: Progress
) -> FitShare:
    """Computes job `number`'s share, of `count`: every `count`-th impact and toy."""
    floating = [name for k, name in enumerate(fit.likelihood.names) if fit.low[k] < fit.high[k]]
    names = floating[1:][number::count] if settings.impacts else []
    parameters: dict[str, FittedParameter] = {}
    measured_from: dict[str, float] = {}
    # Computing an impact can find a lower best fit. The loop then goes on from the new one, and
    # afterwards repeats the impacts that were measured from the old.
    while left := [name for name in names if measured_from.get(name) != fit.best.deviance]:
        for done, name in enumerate(left, 1):
            parameters[name] = fit.settled(partial(impact, fit, name))
            measured_from[name] = fit.best.deviance
            progress("Impacts", done, len(left))
    numbers, toys = range(number, settings.toys, count), []
    for toy in numbers:
        toys.append(toy_statistic(fit, settings.seed, toy))
        progress("Toys", len(toys), len(numbers))
    values = tuple(fit.best.values.tolist())
    return FitShare(number, values, fit.best.deviance, parameters, tuple(toys))


def complete_fit(
    likelihood: Likelihood,
    settings: FitSettings,
    shares: Sequence[FitShare] = (),
    sums: Mapping[str, Sequence[str]] | None = None,
    progress: Progress = lambda title, done, count: None,
) -> FitResult:
    """Fits a model, and assembles all results.

    Args:
        shares: All shares of the impacts and toys, if jobs have computed them. One that started
            from a minimum that is not the lowest is computed again.
        sums: The channels that are added up in each prediction. By default, each stands alone.

    Raises:
        FitError: If a fit does not converge, or the data do not bound a parameter.
    """
    fit, model = best_fit(likelihood, settings, shares), likelihood.model
    known, count = {share.number: share for share in shares}, len(shares) or 1

    def everything() -> tuple[Measurement, float | None]:
        progress("Scan", 0, 1)
        results = measure(fit), None if model.blind else significance(fit)
        progress("Scan", 1, 1)
        for n in range(count):
            if n not in known or known[n].deviance > fit.best.deviance + 2 * SAME_DEVIANCE:
                known[n] = compute_share(fit, settings, n, count, progress)
        return results

    measurement, observed = fit.settled(everything)
    parameters = [item for share in known.values() for item in share.parameters.items()]
    parameters.sort(key=lambda item: (-max(map(abs, item[1].impact)), item[0]))
    goodness = goodness_of_fit(fit, (toy for n in range(count) for toy in known[n].toys))
    axes, exact = postfit_axes(fit)
    lengths = np.linalg.norm(axes, axis=1, keepdims=True)
    directions = axes / np.where(lengths > 0, lengths, 1)
    correlation = (directions @ directions.T).round(4)
    np.fill_diagonal(correlation, 1)
    return FitResult(
        **vars(measurement),
        blind=model.blind,
        significance=observed,
        expected_significance=significance(Fit(likelihood, likelihood.prefit_asimov(1.0))),
        parameters=dict(parameters),
        correlation_names=tuple(likelihood.names),
        correlation=tuple(map(tuple, correlation.tolist())),
        goodness_of_fit=goodness,
        channels=predictions(fit, axes, sums or {c.name: [c.name] for c in model.channels}),
        notes=tuple(_notes(fit, exact, goodness)),
    )


def _notes(fit: Fit, exact_covariance: bool, goodness: GoodnessOfFit) -> Iterator[str]:
    likelihood, best = fit.likelihood, fit.best
    for parameter, value in zip(likelihood.parameters, best.values, strict=True):
        pull = (value - parameter.start) / parameter.width
        if parameter.constraint == "normal" and abs(pull) > 3:
            yield f"{parameter.name} is pulled by {pull:+.1f} standard deviations"
        if parameter.constraint != "none" or parameter is likelihood.parameters[0]:
            continue
        if parameter.range.count(value) == 1:
            yield f"{parameter.name} is at the end of its range, {value:g}"
        elif parameter.start and not 1 / 3 < value / parameter.start < 3:
            yield (
                f"{parameter.name} is fitted to {value:.3g}, but the expected significance and the "
                f"pre-fit yields use its start, {parameter.start:g}"
            )
    yield from _moved_estimates(fit)
    for other in fit.minima[1:2]:
        if (rise := other.deviance - best.deviance) < 4:
            name = likelihood.names[1 + np.abs(other.values - best.values)[1:].argmax()]
            yield (
                f"the likelihood has a second minimum, {rise:.2g} higher in -2 ln L, at the "
                f"strength {other.values[0]:.3g} and another value of {name}; the intervals allow "
                "for it, but the correlations and post-fit bands do not"
            )
    if (best.bins.expected[fit.data.counts == 0] == 0).any() and best.values[0] < 0:
        yield (
            "the best fit is the lowest strength at which no bin expects a negative yield, so its "
            "interval is too narrow; quote the limit"
        )
    if not exact_covariance:
        yield "the minimum is not parabolic, so correlations and post-fit bands are approximate"
    if goodness.failed_toys:
        yield f"the fits of {goodness.failed_toys} toys did not converge, and they are left out"


def _moved_estimates(fit: Fit) -> Iterator[str]:
    """Notes each background from data that changes much as the fit scales what it subtracts."""
    values = dict(zip(fit.likelihood.names, fit.best.values.tolist(), strict=True))
    for channel in fit.likelihood.model.channels:
        for whole in channel.samples:
            parts = [one for one in channel.samples if one.part_of == whole.name]
            change = sum(one.rate * one.norm(values) for one in parts)
            if abs(change) > _LARGE_CHANGE * abs(nominal := whole.rate * whole.norm(values)) > 0:
                yield (
                    f"the simulation that {whole.name} subtracts moves it by "
                    f"{change / nominal:+.0%} in {channel.name}; a transfer factor follows only to "
                    "first order, so put the fitted factor into the cross section and fit again"
                )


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
