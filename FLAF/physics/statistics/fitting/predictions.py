"""The covariance of a fit, and the pre-fit and post-fit yields with their uncertainties."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy.sparse import csr_array

from FLAF.physics.statistics.fitting.best_fit import Fit
from FLAF.physics.statistics.fitting.likelihood import Observation, Point
from FLAF.physics.statistics.fitting.minimiser import covariance_axes
from FLAF.physics.statistics.model import Bins, Channel, common_edges, nearest, summed

#: The keys of two sums among a prediction's yields. No process in a card can have these names.
BACKGROUND, TOTAL = "total background", "total prediction"

# Derivatives are taken over this many standard deviations.
_STEP = 0.05


@dataclass(frozen=True)
class Yield:
    """An expected number of events with its standard deviation, in each bin and in all."""

    bins: tuple[float, ...]
    bin_errors: tuple[float, ...]
    total: float
    error: float


@dataclass(frozen=True)
class Prediction:
    """One channel, or the sum of several at their common edges, before and after the fit."""

    edges: tuple[float, ...]
    #: What was fitted: data, or the Asimov data of a blind fit.
    data: tuple[float, ...]
    signals: tuple[str, ...]
    #: By process, with `BACKGROUND` and `TOTAL`. The pre-fit signal has the strength 1.
    prefit: dict[str, Yield]
    postfit: dict[str, Yield]


def postfit_axes(fit: Fit) -> tuple[Bins, bool]:
    """Returns A, as parameter x axis, such that A A^T is the covariance of the best fit.

    The covariance is the inverse of the second derivatives of -ln L. A parameter at the end of its
    range counts as fixed. The second result is False if those derivatives describe no minimum, in
    which case the expected curvature takes their place.
    """
    likelihood, best = fit.likelihood, fit.best
    room = np.minimum(best.values - fit.low, fit.high - best.values)
    free = room > 2 * _STEP * np.sqrt(fit.covariance().diagonal())
    axes = covariance_axes(likelihood.curvature(best, fit.data), free)
    changes = [
        likelihood.at(best.values + _STEP * axis, fit.data).gradient
        - likelihood.at(best.values - _STEP * axis, fit.data).gradient
        for axis in axes.T
    ]
    hessian = np.array(changes) @ axes / (2 * _STEP)
    curvatures, directions = np.linalg.eigh((hessian + hessian.T) / 2)
    if curvatures.min() < 0.01:
        return axes, False
    return axes @ directions / np.sqrt(curvatures), True


def predictions(fit: Fit, axes: Bins, sums: Mapping[str, Sequence[str]]) -> dict[str, Prediction]:
    """Computes the yields before and after a fit, given its `postfit_axes`.

    `sums` maps the name of each prediction to the channels that are added up in it.
    """
    likelihood = fit.likelihood
    by_name = {channel.name: channel for channel in likelihood.model.channels}
    members = {name: [by_name[one] for one in names] for name, names in sums.items()}
    rows = _ReportedSums(fit, members)
    nominal = replace(likelihood.prefit_asimov(1.0), frozen_bins=True)
    widths = np.array([one.width for one in likelihood.parameters])
    widths[likelihood.poisson] = np.sqrt(nominal.centres[likelihood.poisson])
    prior = np.diag(widths)[:, likelihood.constrained]
    start = likelihood.at(np.maximum(nominal.centres, likelihood.low), nominal)
    # Step by a whole sigma: if up and down move a yield the same way, its slope at 0 vanishes.
    prefit = rows.yields(start, nominal, prior, 1.0)
    postfit = rows.yields(fit.best, fit.data, axes, _STEP)
    ends = np.cumsum([len(channel.observed) for channel in by_name.values()])
    counts = dict(zip(by_name, np.split(fit.data.counts, ends[:-1]), strict=True))
    found = {}
    for name, channels in members.items():
        edges = common_edges([channel.edges for channel in channels])
        data = np.sum([summed(counts[c.name], c.edges, edges) for c in channels], axis=0)
        signals = {s.name: None for channel in channels for s in channel.samples if s.is_signal}
        found[name] = Prediction(
            tuple(edges.tolist()), tuple(data.tolist()), tuple(signals), prefit[name], postfit[name]
        )
    return found


class _ReportedSums:
    """Adds up the model's cells to the reported yields: for each, its bins and then its total."""

    def __init__(self, fit: Fit, sums: Mapping[str, Sequence[Channel]]) -> None:
        self._likelihood = likelihood = fit.likelihood
        layout = likelihood.expectation
        samples = [(c.name, s) for c in likelihood.model.channels for s in c.samples]
        first_cells = np.cumsum([0, *(len(sample.values) for _, sample in samples)])
        self._places: dict[tuple[str, str], slice] = {}
        rows, cells, count = [], [], 0
        for name, channels in sums.items():
            edges = common_edges([channel.edges for channel in channels])
            size = len(edges) - 1
            bins = {
                c.name: np.repeat(range(size), np.diff(nearest(c.edges, edges))) for c in channels
            }
            own = [(p, sample) for p, (channel, sample) in enumerate(samples) if channel in bins]
            parts: dict[str, list[int]] = {}
            for p, sample in own:
                parts.setdefault(sample.process, []).append(p)
            parts[BACKGROUND] = [p for p, sample in own if not sample.is_signal]
            parts[TOTAL] = [p for p, _ in own]
            for process, numbers in parts.items():
                self._places[name, process] = slice(count, count + size + 1)
                for p in numbers:
                    targets = bins[samples[p][0]]
                    rows += [count + targets, np.full(len(targets), count + size)]
                    cells += [np.arange(first_cells[p], first_cells[p + 1])] * 2
                count += size + 1
        entries = np.concatenate(rows), np.concatenate(cells)
        size = len(layout.nominal)
        self._matrix = csr_array((np.ones(len(entries[0])), entries), shape=(count, size))
        self._to_bins = csr_array((np.ones(size), (np.arange(size), layout.bin_of_cell)))

    def yields(
        self, centre: Point, data: Observation, axes: Bins, step: float
    ) -> dict[str, dict[str, Yield]]:
        """Returns the yields at `centre`, with the variance from moving along each of the axes."""
        likelihood = self._likelihood
        values = self._sums(centre)
        variances = np.zeros(len(values))
        for axis in (*axes.T, *-axes.T):
            moved = np.clip(centre.values + step * axis, likelihood.low, likelihood.high)
            variances += (self._sums(likelihood.at(moved, data)) - values) ** 2 / (2 * step**2)
        own = likelihood.mc_statistics.cell_variances(centre.yields, centre.bins)
        variances += self._matrix @ own
        if not data.frozen_bins:
            # The data of a bin constrain the sum of its cells, which removes part of that variance.
            weights = centre.bins.curvature(data.counts, likelihood.expectation.per_bin(own))
            variances -= (self._matrix.multiply(own) @ self._to_bins).power(2) @ weights
        errors = np.sqrt(np.maximum(variances, 0))
        found = defaultdict[str, dict[str, Yield]](dict)
        for (name, process), place in self._places.items():
            (*bins, total), (*bin_errors, error) = values[place].tolist(), errors[place].tolist()
            found[name][process] = Yield(tuple(bins), tuple(bin_errors), total, error)
        return found

    def _sums(self, point: Point) -> Bins:
        norms = point.yields.norms[self._likelihood.expectation.sample_of_cell]
        sums: Bins = self._matrix @ (norms * point.bins.by_norm)
        return sums
