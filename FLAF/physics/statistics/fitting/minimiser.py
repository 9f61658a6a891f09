"""Finds the nearest minimum of the likelihood, with SciPy's L-BFGS-B."""

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray
from scipy.linalg import cholesky, solve_triangular
from scipy.optimize import Bounds, minimize

from FLAF.errors import FlafError
from FLAF.physics.statistics.fitting.likelihood import Likelihood, Observation, Point
from FLAF.physics.statistics.model import Bins

Mask = NDArray[np.bool_]

#: A fit has converged when it is estimated to be this many standard deviations from the minimum.
#: The rough tolerance is enough to tell whether a second start leads to a lower minimum.
PRECISE, ROUGH = 2e-3, 0.05
# Where a clipped bin bends the likelihood sharply, that estimate is too large. A fit has then
# converged if a fresh search of the minimiser lowers -2 ln L by less than this.
_NO_GAIN = 1e-5
# The curvature is estimated afresh after each round of this many steps. Short rounds are quickest,
# but only long ones let the minimiser learn a sharp bend.
_ROUNDS = (4,) * 10 + (20,) * 5 + (200,) * 20


class FitError(FlafError):
    """A fit did not converge, or the model cannot give the result that was asked for."""


# A trial step may overflow, and the line search then steps back.
@np.errstate(all="ignore")
def minimise(
    likelihood: Likelihood,
    data: Observation,
    start: Bins,
    low: Bins,
    high: Bins,
    tolerance: float = PRECISE,
    give_up: Callable[[Bins], bool] = lambda values: False,
) -> tuple[Point, bool]:
    """Descends from `start`, and returns the lowest point found and whether it is a minimum.

    Each parameter stays between `low` and `high`, and is fixed where the two are equal. `tolerance`
    is `PRECISE` or `ROUGH`. The fit stops early, unconverged, if `give_up(values)` is true.
    """
    point = likelihood.at(np.clip(start, low, high), data)
    free, boxed = low < high, likelihood.poisson.copy()
    if not free.any():
        return point, True
    for steps in _ROUNDS:
        if not np.isfinite(point.deviance) or give_up(point.values):
            break
        boxed |= (point.values <= low) | (point.values >= high)
        axes, last = _whitened(likelihood.curvature(point, data), free, boxed)
        if _distance(point, axes, low, high) < tolerance:
            return point, True
        before = point
        point, tries = _descend(likelihood, data, point, axes, last, low, high, tolerance, steps)
        if ((point.values < low) | (point.values > high)).any():
            point = likelihood.at(np.clip(point.values, low, high), data)
            continue
        gain = before.deviance - point.deviance
        # The curvature at the start is a fair measure only if the fit stayed near it.
        if gain < 4 and _distance(point, axes, low, high) < tolerance:
            return point, True
        if gain < _NO_GAIN and tries > 2:
            return point, True
    return point, False


def covariance_axes(curvature: Bins, free: Mask) -> Bins:
    """Returns A such that A A^T inverts the curvature among the free parameters."""
    return _whitened(curvature, free, np.zeros_like(free))[0]


def _whitened(curvature: Bins, free: Mask, boxed: Mask) -> tuple[Bins, NDArray[np.intp]]:
    """Returns directions in parameter space, as columns, along which the curvature is about 1.

    A `boxed` parameter is one whose bounds must be enforced. It changes along one direction only,
    so that its bounds apply there. Those directions come last, and their parameters are returned.
    """
    last = np.flatnonzero(free & boxed)
    order = np.concatenate([np.flatnonzero(free & ~boxed), last])
    matrix = curvature[np.ix_(order, order)]
    scales = np.sqrt(matrix.diagonal())
    scales[scales == 0] = 1
    upper = cholesky(
        matrix / scales / scales[:, None] + 1e-11 * np.eye(len(order)), check_finite=False
    )
    block = slice(len(order) - len(last), None)
    upper[block, block] = np.diag(np.linalg.norm(upper[block, block], axis=0))
    axes = np.zeros((len(free), len(order)))
    axes[order] = solve_triangular(upper, np.eye(len(order)), check_finite=False) / scales[:, None]
    return axes, last


def _distance(point: Point, axes: Bins, low: Bins, high: Bins) -> float:
    """Returns the estimated distance to the minimum, in standard deviations."""
    blocked = np.where(point.gradient > 0, point.values <= low, point.values >= high)
    return float(np.linalg.norm(np.where(blocked, 0, point.gradient) @ axes))


def _descend(
    likelihood: Likelihood,
    data: Observation,
    start: Point,
    axes: Bins,
    boxed: NDArray[np.intp],
    low: Bins,
    high: Bins,
    tolerance: float,
    steps: int,
) -> tuple[Point, int]:
    """Runs the minimiser once. Returns its lowest point and how many points it tried."""
    # L-BFGS-B begins with a step of length 1. On this scale that is Newton's step, up to 10 sigma.
    scale = min(_distance(start, axes, low, high), 10.0)
    axes, size = axes * scale, axes.shape[1]
    block = np.arange(size - len(boxed), size)
    least, most = np.full(size, -np.inf), np.full(size, np.inf)
    least[block] = (low - start.values)[boxed] / axes[boxed, block]
    most[block] = (high - start.values)[boxed] / axes[boxed, block]
    lowest = start

    def objective(step: Bins) -> tuple[float, Bins]:
        nonlocal lowest
        point = start
        if step.any():
            values = start.values + axes @ step
            # Rounding must not leave a parameter just beside the end of its range.
            inside = np.where(step[block] <= least[block], low[boxed], values[boxed])
            values[boxed] = np.where(step[block] >= most[block], high[boxed], inside)
            point = likelihood.at(values, data)
        if point.deviance < lowest.deviance:
            lowest = point
        return (point.deviance - start.deviance) / 2 / scale**2, point.gradient @ axes / scale**2

    def stop_if_converged(step: Bins) -> None:
        if _distance(lowest, axes, low, high) < tolerance * scale:
            raise StopIteration

    result = minimize(
        objective,
        np.zeros(size),
        jac=True,
        method="L-BFGS-B",
        bounds=Bounds(least, most) if len(boxed) else None,
        callback=stop_if_converged,
        options={"gtol": 0, "ftol": 1e-14, "maxiter": steps, "maxcor": 30, "maxls": 40},
    )
    return lowest, int(result.nfev)
