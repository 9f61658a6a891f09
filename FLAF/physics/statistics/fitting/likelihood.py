"""Combine's binned likelihood of a model, with its exact gradient."""

from dataclasses import dataclass

import numpy as np
from scipy.special import kl_div

from FLAF.physics.statistics.fitting.expectation import Expectation, Yields, smooth_abs
from FLAF.physics.statistics.fitting.mc_statistics import BinParameters, BinSolution, McStatistics
from FLAF.physics.statistics.model import Bins, Model


@dataclass(frozen=True)
class Observation:
    """The counts and the centres of the constraints: real data, Asimov data or a toy."""

    counts: Bins
    #: The centre of each parameter's constraint. For a free one it is only the start of a fit.
    centres: Bins
    bin_centres: BinParameters
    #: Whether the MC-statistics parameters are held at their centres.
    frozen_bins: bool = False


@dataclass(frozen=True)
class Point:
    """The likelihood at one set of parameter values."""

    values: Bins
    #: -2 ln L, relative to a model that describes the observation exactly.
    deviance: float
    #: The gradient of -ln L.
    gradient: Bins
    yields: Yields
    bins: BinSolution

    def asimov(self) -> Observation:
        """Returns the Asimov data of this point: the observation that it describes exactly."""
        return Observation(self.bins.expected, self.values, self.bins.parameters)


class Likelihood:
    """Evaluates -ln L, profiled over the MC-statistics parameters. The strength is parameter 0."""

    def __init__(self, model: Model) -> None:
        self.model = model
        self.expectation = Expectation(model)
        self.parameters = parameters = self.expectation.parameters
        self.names = [one.name for one in parameters]
        self.low, self.high = np.array([one.range for one in parameters], dtype=float).T
        self.poisson = np.array([one.constraint == "poisson" for one in parameters])
        self.low[self.poisson] = 1e-9
        self._precisions = np.array([(p.constraint == "normal") / p.width**2 for p in parameters])
        self.constrained = self.poisson | (self._precisions > 0)
        starts = np.array([one.start for one in parameters], dtype=float)
        self.mc_statistics = McStatistics(model, self.expectation, self.expectation.at(starts))
        counts = np.concatenate([channel.observed for channel in model.channels], dtype=float)
        #: The card's data, with each constraint centred on its pre-fit value.
        self.observed = Observation(counts, starts, self.mc_statistics.nominal)

    def prefit_asimov(self, strength: float) -> Observation:
        """Returns the Asimov data of a signal strength, with all nuisances at pre-fit values."""
        values = np.array([strength, *self.observed.centres[1:]])
        yields = self.expectation.at(values)
        cells = yields.norms[self.expectation.sample_of_cell] * yields.forms
        counts = self.expectation.per_bin(cells)
        return Observation(np.maximum(counts, 0), values, self.mc_statistics.nominal)

    def toy(self, truth: Observation, rng: np.random.Generator) -> Observation:
        """Returns random counts and constraint centres whose means are the Asimov data `truth`."""
        centres, normal = truth.centres.copy(), self._precisions > 0
        centres[normal] = rng.normal(centres[normal], self._precisions[normal] ** -0.5)
        centres[self.poisson] = rng.poisson(centres[self.poisson])
        counts = rng.poisson(truth.counts).astype(float)
        return Observation(counts, centres, self.mc_statistics.random(truth.bin_centres, rng))

    def at(self, values: Bins, data: Observation) -> Point:
        """Returns the likelihood of `data` for these values of the parameters."""
        layout = self.expectation
        yields = layout.at(values)
        bins = self.mc_statistics.solve(yields, data.counts, data.bin_centres, data.frozen_bins)
        # The MC-statistics parameters are at their optimum, so their change adds no gradient.
        tension = bins.tension[layout.bin_of_cell]
        by_form = tension * bins.factors * yields.norms[layout.sample_of_cell]
        by_norm = layout.per_sample(tension * bins.by_norm)
        gradient = layout.gradient(yields, by_norm, by_form)
        offsets = values - data.centres
        gradient += self._precisions * offsets
        value = kl_div(data.counts, bins.expected).sum() + bins.penalty
        value += self._precisions @ offsets**2 / 2
        if self.poisson.any():
            events, means = data.centres[self.poisson], values[self.poisson]
            value += kl_div(events, means).sum()
            gradient[self.poisson] += 1 - events / means
        return Point(values, 2 * float(value), gradient, yields, bins)

    def curvature(self, point: Point, data: Observation) -> Bins:
        """Returns a positive semi-definite estimate of the second derivatives of -ln L."""
        slopes = self.expectation.bin_slopes(point.yields) * np.sqrt(self._weights(point, data))
        constraints = self._precisions.copy()
        means = point.values[self.poisson]
        constraints[self.poisson] = np.maximum(
            data.centres[self.poisson] / means**2, 1 / (1 + means)
        )
        matrix: Bins = slopes @ slopes.T + np.diag(constraints)
        return matrix

    def concavity(self, point: Point, data: Observation) -> Bins:
        """Returns, for each parameter, how strongly -ln L is estimated to bend down at its centre.

        That happens where the up and down variations move the bins the same way, and the data
        favour that way. The likelihood can then have a minimum for each sign of the nuisance.
        """
        even = self.expectation.even_effects(point.yields)
        applied = smooth_abs(point.values, 1.0)[0]
        wanted: Bins = applied * (even**2 @ self._weights(point, data)) - even @ point.bins.tension
        return 15 / 4 * wanted

    def _weights(self, point: Point, data: Observation) -> Bins:
        """Returns the curvature of -ln L by each bin's yield, with a floor for empty bins."""
        bins = point.bins
        floor = 1 / (1 + bins.expected + bins.variance)
        return np.maximum(bins.curvature(data.counts, bins.variance), floor)
