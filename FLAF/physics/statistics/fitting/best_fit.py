"""Searches for the lowest of the likelihood's minima."""

from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from functools import partial
from math import inf
from typing import TypeVar

import numpy as np

from FLAF.physics.statistics.fitting.likelihood import Likelihood, Observation, Point
from FLAF.physics.statistics.fitting.minimiser import (
    ROUGH,
    FitError,
    Mask,
    covariance_axes,
    minimise,
)
from FLAF.physics.statistics.model import Bins

Result = TypeVar("Result")

#: Two fits whose -2 ln L differ by less than this are equally good.
SAME_DEVIANCE = 2e-3
# A nuisance is one-sided if its up and down variations move the yields the same way. It can have a
# minimum at either sign, so up to this many are "mirrored": refitted from the opposite sign.
_MIRRORED_IN_BEST_FIT, _MIRRORED_IN_PROFILE = 50, 3
# A second minimum needs a `Likelihood.concavity` about as large as the nuisance's usual curvature.
# A nuisance is mirrored if the ratio of the two exceeds this.
_CONCAVE = 0.4
ADVICE = "Look for shape variations that are mostly noise, and smooth them or use wider bins."


class Fit:
    """The best fit of one observation, and the other minima that were met on the way to it.

    Args:
        fixed: Which parameters are held at their values in `data.centres`, or in the first start.
        positive: Whether the signal strength is kept at zero or above.
        starts: Values to start from, besides the centres of the constraints.
        thorough: Whether to start from no signal and from mirrored nuisances too.
    """

    def __init__(
        self,
        likelihood: Likelihood,
        data: Observation,
        fixed: Mask | None = None,
        positive: bool = False,
        starts: Sequence[Bins] = (),
        thorough: bool = True,
    ) -> None:
        self.likelihood, self.data = likelihood, data
        held = False if fixed is None else fixed
        values = np.clip(starts[0] if starts else data.centres, likelihood.low, likelihood.high)
        self.low = np.where(held, values, likelihood.low)
        self.high = np.where(held, values, likelihood.high)
        if positive:
            self.low[0] = max(self.low[0], 0.0)
        #: The distinct minima that are known, lowest first.
        self.minima: list[Point] = []
        self._covariance: tuple[Point, Bins] | None = None
        self.lowest([*starts, data.centres], self.low, self.high)
        if thorough:
            without_signal = np.array([0.0, *data.centres[1:]])
            self.lowest([without_signal], self.low, self.high, known=self.best)
            self.mirrored(self.best, self.low, self.high)

    @property
    def best(self) -> Point:
        return self.minima[0]

    def lowest(
        self,
        starts: Iterable[Bins],
        low: Bins,
        high: Bins,
        known: Point | None = None,
        reach: Bins | None = None,
    ) -> Point:
        """Minimises from each start, and returns the lowest minimum, which may be the `known` one.

        A start is given up once it is within `reach` of the known minimum in every parameter. If
        `low` is the fit's own array, and not a profile's, new minima are added to `minima`.
        """
        ends = [(known, True)] if known else []
        is_global = low is self.low

        def is_back(values: Bins) -> bool:
            return bool(known and reach is not None and (abs(values - known.values) <= reach).all())

        def is_new(deviance: float) -> bool:
            return not any(-SAME_DEVIANCE < deviance - m.deviance < 0.02 for m in self.minima)

        descend = partial(minimise, self.likelihood, self.data, low=low, high=high)
        for start in starts:
            # Once there is a minimum, a rough fit tells whether a start is worth following.
            if reached := [end.deviance for end, converged in ends if converged]:
                rough, _ = descend(start, tolerance=ROUGH, give_up=is_back)
                is_lower = rough.deviance < min(reached) - SAME_DEVIANCE
                is_other = is_global and is_new(rough.deviance) and not is_back(rough.values)
                if not (is_lower or is_other):
                    continue
                start = rough.values
            ends.append(descend(start))
        found = sorted((end for end, converged in ends if converged), key=lambda p: p.deviance)
        if not found or any(end.deviance < found[0].deviance - 0.01 for end, _ in ends):
            held = np.flatnonzero((low == high) & (self.low < self.high))
            where = "".join(f" at {self.likelihood.names[k]} = {low[k]:.4g}" for k in held)
            raise FitError(f"The fit{where} did not converge. {ADVICE}")
        for point in found if is_global else ():
            if all(abs(point.deviance - one.deviance) > SAME_DEVIANCE for one in self.minima):
                self.minima = sorted([*self.minima, point], key=lambda one: one.deviance)
        return found[0]

    def mirrored(self, point: Point, low: Bins, high: Bins) -> Point:
        """Refits from the other sign of each one-sided nuisance, and returns the lowest point."""
        most = _MIRRORED_IN_BEST_FIT if low is self.low else _MIRRORED_IN_PROFILE
        for _ in range(5):
            before = point
            axes = covariance_axes(self.likelihood.curvature(point, self.data), low < high)
            scores = self.likelihood.concavity(point, self.data) * (axes**2).sum(axis=1)
            for k in np.argsort(-scores)[: min(most, np.count_nonzero(scores > _CONCAVE))]:
                start = point.values.copy()
                start[k] = -np.copysign(max(abs(start[k]), 0.7), start[k])
                reach = np.full(len(start), inf)
                reach[k] = 0.6 * abs(point.values[k])
                with suppress(FitError):
                    other = self.lowest([start], low, high, point, reach)
                    point = other if other.deviance < point.deviance - SAME_DEVIANCE else point
            if point is before:
                break
        return point

    def settled(self, compute: Callable[[], Result]) -> Result:
        """Return `compute()`, and repeat it if it finds a better best fit on the way."""
        for _ in range(30):
            before = self.best
            try:
                result = compute()
            except FitError:
                if self.best is before:
                    raise
            if self.best is before:
                return result
        raise FitError(f"The likelihood has too many minima to find the lowest. {ADVICE}")

    def covariance(self) -> Bins:
        """Returns a quick estimate of the covariance at the best fit."""
        if self._covariance is None or self._covariance[0] is not self.best:
            curvature = self.likelihood.curvature(self.best, self.data)
            axes = covariance_axes(curvature, self.low < self.high)
            self._covariance = self.best, axes @ axes.T
        return self._covariance[1]
