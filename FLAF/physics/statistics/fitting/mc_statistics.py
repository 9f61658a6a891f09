"""The parameters of `autoMCStats`, which are solved bin by bin and never reach the minimiser.

Given the yields, the parameters of one bin depend only on that bin's *tension*, 1 - n / mu, where
n events are observed and mu are expected (Barlow and Beeston, Comput. Phys. Commun. 77, 219).
"""

from dataclasses import dataclass

import numpy as np

from FLAF.physics.statistics.fitting.expectation import Expectation, Yields, sum_by
from FLAF.physics.statistics.model import Bins, Model

# As in Combine, no bin expects less than this.
_LEAST_YIELD = 1e-9
# A negative signal may not take a bin below zero. So that the likelihood stays finite and smooth
# there, every bin gets an extra variance that is too small to change a result: this much for a
# bin without data, and this share of the background for the others.
_SOFTNESS_IF_EMPTY, _SOFTNESS = 1e-4, 1e-6


@dataclass(frozen=True)
class BinParameters:
    """Values of the MC-statistics parameters, or the centres of their constraints."""

    #: The pull of each bin's one Gaussian, in the bins where all processes share it.
    shared: Bins
    #: The pull of each cell (one process in one bin) that has a Gaussian of its own.
    gaussian: Bins
    #: The factor on each cell with a Poisson constraint.
    poisson: Bins


@dataclass(frozen=True)
class BinSolution:
    """The best MC-statistics parameters for given yields, and what follows from them."""

    parameters: BinParameters
    expected: Bins
    tension: Bins
    #: The variance of each bin's expectation from MC statistics.
    variance: Bins
    #: -ln L of the constraints.
    penalty: float
    #: Each cell's yield after the MC-statistics shifts, divided by its sample's norm.
    by_norm: Bins
    #: Each cell's Poisson factor, or 1.
    factors: Bins

    def curvature(self, counts: Bins, variance: Bins) -> Bins:
        """Returns d²(-ln L)/dy² for each bin's yield y, if MC statistics give y this `variance`."""
        squared = (1 - self.tension) ** 2
        return squared / (counts + squared * variance + 1e-150)


class McStatistics:
    """Decides which parameters each bin has, by Combine's rules, and solves for them."""

    def __init__(self, model: Model, expectation: Expectation, prefit: Yields) -> None:
        self._expectation = expectation
        rules = [(c.mc_statistics, s) for c in model.channels for s in c.samples]
        sample, bin_ = expectation.sample_of_cell, expectation.bin_of_cell
        threshold = np.array([rule.threshold if rule else -1 for rule, _ in rules])[sample]
        signal = np.array([one.is_signal for _, one in rules])[sample]
        counted = ~signal | np.array([bool(r and r.include_signal) for r, _ in rules])[sample]
        values, norms = np.maximum(expectation.nominal, 0), prefit.norms[sample]
        variances = np.concatenate([one.variances for _, one in rules]) * (threshold >= 0)

        total = expectation.per_bin(counted * norms * values)[bin_]
        total_variance = expectation.per_bin(counted * norms**2 * variances)[bin_]
        uncertain = (total_variance > 0) & (variances > 0)
        shared = uncertain & (_effective(total, total_variance) > threshold)
        events = _effective(values, variances)
        poisson = (
            uncertain & ~shared & (events <= threshold) & (values >= 0.999 * np.sqrt(variances))
        )
        self._shared_variances = variances * shared
        self._gaussian = np.flatnonzero(uncertain & ~shared & ~poisson)
        self._errors = np.sqrt(variances[self._gaussian])
        self._poisson = np.flatnonzero(poisson)
        self._events = events[poisson]
        self._softness = _SOFTNESS * (expectation.per_bin(~signal * norms * values) + _LEAST_YIELD)
        self.present = bool(uncertain.any())
        self.nominal = BinParameters(
            np.zeros(expectation.bin_count), np.zeros(len(self._errors)), np.ones(len(self._events))
        )

    def random(self, around: BinParameters, rng: np.random.Generator) -> BinParameters:
        """Returns the centres of the constraints in a toy whose true values are `around`."""
        # A count of exactly zero would put the solution on a pole.
        events = np.maximum(rng.poisson(around.poisson * self._events), 1e-3)
        return BinParameters(
            rng.normal(around.shared), rng.normal(around.gaussian), events / self._events
        )

    def solve(
        self, yields: Yields, counts: Bins, centres: BinParameters, frozen: bool
    ) -> BinSolution:
        """Returns the parameters that fit `counts` best. If `frozen`, they stay at `centres`."""
        layout, size = self._expectation, len(counts)
        norms = yields.norms[layout.sample_of_cell]
        cells = norms * yields.forms
        width = np.sqrt(layout.per_bin(norms**2 * self._shared_variances))
        own_bins = layout.bin_of_cell[self._gaussian]
        own_width = norms[self._gaussian] * self._errors
        mean = layout.per_bin(cells) + width * centres.shared + _LEAST_YIELD
        mean += sum_by(own_bins, own_width * centres.gaussian, size)
        variance = np.where(counts > 0, self._softness, _SOFTNESS_IF_EMPTY)
        if not frozen:
            variance = variance + width**2 + sum_by(own_bins, own_width**2, size)

        factors, penalty = np.ones(len(cells)), 0.0
        scaled, scaled_bins = cells[self._poisson], layout.bin_of_cell[self._poisson]
        if frozen or not len(scaled):
            factors[self._poisson] = centres.poisson
            mean += sum_by(scaled_bins, scaled * (centres.poisson - 1), size)
            tension, expected = _gaussian_solution(counts, mean, variance)
            total_variance = variance
        else:
            mean -= sum_by(scaled_bins, scaled, size)
            tension, expected, total_variance = self._poisson_solution(
                counts, mean, variance, scaled, centres.poisson
            )
            shrink = 1 + tension[scaled_bins] * scaled / self._events
            factors[self._poisson] = centres.poisson / shrink
            penalty = float((self._events * centres.poisson) @ (1 / shrink - 1 + np.log(shrink)))
        penalty += float(tension**2 @ variance) / 2

        pull = tension * (not frozen)
        shared = centres.shared - pull * width
        gaussian = centres.gaussian - pull[own_bins] * own_width
        # A shared shift is divided among the processes in proportion to their variances.
        share = (shared / np.maximum(width, 1e-150))[layout.bin_of_cell]
        by_norm = factors * yields.forms + share * norms * self._shared_variances
        by_norm[self._gaussian] += gaussian * self._errors
        parameters = BinParameters(shared, gaussian, factors[self._poisson])
        return BinSolution(parameters, expected, tension, total_variance, penalty, by_norm, factors)

    def _poisson_solution(
        self, counts: Bins, mean: Bins, variance: Bins, scaled: Bins, centres: Bins
    ) -> tuple[Bins, Bins, Bins]:
        """Finds the tensions by Newton's method: the Poisson factors are linearised in turn."""
        bins, size = self._expectation.bin_of_cell[self._poisson], len(counts)
        weights = scaled / self._events
        # A factor is infinite at the tension -1 / weight, so no step goes all the way there.
        largest, smallest = np.full(size, 1e-100), np.full(size, -1e-100)
        np.maximum.at(largest, bins, weights)
        np.minimum.at(smallest, bins, weights)
        tension = np.zeros(size)
        for _ in range(100):
            shrink = 1 + tension[bins] * weights
            shares = scaled * centres / shrink
            spread = sum_by(bins, shares * weights / shrink, size)
            linear = mean + sum_by(bins, shares, size) + tension * spread
            target, expected = _gaussian_solution(counts, linear, variance + spread)
            step = target - tension
            tension = np.minimum(
                np.maximum(target, 0.2 * tension - 0.8 / largest), 0.2 * tension - 0.8 / smallest
            )
            if np.abs(step[bins] * weights / shrink).max() < 1e-6:
                break
        return tension, expected, variance + spread

    def cell_variances(self, yields: Yields, solution: BinSolution) -> Bins:
        """Returns the variance of each cell from MC statistics, before the data constrain it."""
        norms = yields.norms[self._expectation.sample_of_cell]
        variances: Bins = norms**2 * self._shared_variances
        variances[self._gaussian] = (norms[self._gaussian] * self._errors) ** 2
        variances[self._poisson] = (norms * solution.by_norm)[self._poisson] ** 2 / self._events
        return variances


def _effective(values: Bins, variances: Bins) -> Bins:
    """Returns the number of unweighted events with the same relative error, rounded."""
    ratio = np.divide(values**2, variances, out=np.zeros(len(values)), where=variances > 0)
    return np.floor(0.5 + ratio)


def _gaussian_solution(counts: Bins, mean: Bins, variance: Bins) -> tuple[Bins, Bins]:
    """Returns the tension and the expectation mu >= 0 that solve mu = mean - tension variance."""
    half = (mean - variance) / 2
    # Each sign of `half` has its own form of the root that is free of cancellation.
    larger = np.abs(half) + np.sqrt(half**2 + counts * variance) + 1e-150
    ratio = np.where(half > 0, counts / larger, larger / variance)
    return 1 - ratio, np.where(half > 0, larger, counts * variance / larger)
