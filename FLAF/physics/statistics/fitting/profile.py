"""Profiles of the likelihood that are not misled by a local minimum."""

from collections.abc import Callable, Sequence
from math import inf, sqrt

import numpy as np
from scipy.optimize import brentq

from FLAF.physics.statistics.fitting.best_fit import ADVICE, SAME_DEVIANCE, Fit
from FLAF.physics.statistics.fitting.likelihood import Point
from FLAF.physics.statistics.fitting.minimiser import FitError
from FLAF.physics.statistics.model import FEW_SIGNAL_EVENTS, Bins, Model


class Profile:
    """-2 ln L as a function of one parameter, minimised over the others.

    A point is first fitted from its neighbour. Before a result uses it, it is *checked*: fitted
    again from the centres of the constraints, from its other neighbour and from the other known
    minima. For the signal strength, each one-sided nuisance is also tried with its other sign.
    """

    def __init__(self, fit: Fit, index: int = 0) -> None:
        self._fit, self._index, self._column = fit, index, fit.covariance()[index]
        # A start that comes this near to a known point is taken to end there.
        self._reach = 0.2 * np.sqrt(fit.covariance().diagonal())
        self._name = fit.likelihood.names[index]
        self._points = {float(one.values[index]): one for one in reversed(fit.minima)}
        self._checked = {self.centre}

    @property
    def centre(self) -> float:
        return float(self._fit.best.values[self._index])

    @property
    def width(self) -> float:
        """A rough standard deviation of the parameter."""
        return sqrt(self._column[self._index])

    def at(self, value: float) -> Point:
        """Returns the fit with the parameter fixed at `value`, not yet checked."""
        if value not in self._points:
            nearest = min(self._points, key=lambda known: abs(known - value))
            # Start the other parameters where their correlations predict, for up to 3 sigma.
            step = np.clip((value - nearest) / self.width, -3, 3) / self.width
            start = self._points[nearest].values + step * self._column
            try:
                point = self._fit.lowest([start], *self._ranges(value))
            except FitError:
                point = self._fit.lowest(self._other_starts(value), *self._ranges(value))
            self._store(value, point)
        return self._points[value]

    def rise(self, value: float) -> float:
        """Returns how far -2 ln L is above its minimum at `value`."""
        return max(self.at(value).deviance - self._fit.best.deviance, 0.0)

    def check(self, value: float) -> bool:
        """Refits at `value` from other starts. Returns False if that found a lower point."""
        point = self.at(value)
        if value in self._checked:
            return True
        ranges = self._ranges(value)
        other = self._fit.lowest(self._other_starts(value), *ranges, point, self._reach)
        if self._index == 0:
            other = self._fit.mirrored(other, *ranges)
        self._checked.add(value)
        if other.deviance > point.deviance - SAME_DEVIANCE:
            return True
        # The unchecked points may lie in the same higher valley.
        self._points = {at: one for at, one in self._points.items() if at in self._checked}
        self._store(value, other)
        return False

    def checked_rise(self, value: float) -> float:
        """Returns `rise(value)`, after `check` has looked for a lower minimum there."""
        self.check(value)
        return self.rise(value)

    def crossing(self, level: float, direction: int, tolerance: float = 1e-4) -> float:
        """Returns where the rise reaches `level`, above (+1) or below (-1) the best fit.

        That is the end of the parameter's range if the rise stays lower up to there.
        """
        end = float((self._fit.high if direction > 0 else self._fit.low)[self._index])
        inside = [value for value in self._points if self.rise(value) < level]
        origin = direction * max(direction * value for value in inside)
        guess = max(sqrt(level) * self.width - abs(origin - self.centre), 0.1 * self.width)
        path, subject = (origin, origin + direction * guess, end), f"the likelihood of {self._name}"
        try:
            return solve(lambda at: sqrt(self.rise(at) / level), [self], path, tolerance, subject)
        except FitError:
            scales = np.sqrt(self._fit.covariance().diagonal()) * self.width
            twins = np.flatnonzero(np.abs(self._column) > (1 - 1e-8) * scales)
            if len(twins) < 2:
                raise
            names = " and ".join(self._fit.likelihood.names[k] for k in twins)
            raise Unbounded(
                f"The data cannot tell {names} apart. Add a channel that measures one of them, or "
                "constrain it."
            ) from None

    def why_flat(self) -> str:
        """Returns the likely cause of a profile that stays flat, and its remedy."""
        if self._index == 0:
            return why_unbounded(self._fit.likelihood.model)
        return f"Add a channel that measures {self._name}, or give it a range."

    def interval(self, tolerance: float = 1e-4) -> tuple[float, float]:
        """Returns the range in which -2 ln L is within 1 of its minimum."""
        return self.crossing(1.0, -1, tolerance), self.crossing(1.0, +1, tolerance)

    def scan(self, values: Sequence[float]) -> list[float]:
        """Returns the rise at each value, refitting from neighbours until no point gets lower."""
        for value in sorted(values, key=lambda value: abs(value - self.centre)):
            self.at(value)
        for value in sorted(values, key=lambda value: -abs(value - self.centre)):
            self.check(value)
        for _ in range(len(values)):
            if not [value for value in values if self._lowered_by_neighbour(value)]:
                return [self.rise(value) for value in values]
        raise FitError(f"The scan of {self._name} jumps between minima. {ADVICE}")

    def _lowered_by_neighbour(self, value: float) -> bool:
        point = self.at(value)
        starts = [one.values for one in self._neighbours(value)]
        other = self._fit.lowest(starts, *self._ranges(value), point, self._reach)
        if lowered := other.deviance < point.deviance - SAME_DEVIANCE:
            self._store(value, other)
        return lowered

    def _neighbours(self, value: float) -> list[Point]:
        below = max((known for known in self._points if known < value), default=None)
        above = min((known for known in self._points if known > value), default=None)
        return [self._points[known] for known in (below, above) if known is not None]

    def _other_starts(self, value: float) -> list[Bins]:
        fit = self._fit
        centres = np.array([fit.best.values[0], *fit.data.centres[1:]])
        rivals = [one for one in fit.minima[1:4] if one.deviance < fit.best.deviance + 10]
        return [centres, *(one.values for one in (*rivals, *self._neighbours(value)))]

    def _ranges(self, value: float) -> tuple[Bins, Bins]:
        low, high = self._fit.low.copy(), self._fit.high.copy()
        low[self._index] = high[self._index] = value
        return low, high

    def _store(self, value: float, point: Point) -> None:
        self._points[value] = point
        fit = self._fit
        if point.deviance < fit.best.deviance - SAME_DEVIANCE:
            better = fit.lowest([point.values], fit.low, fit.high)
            fit.mirrored(better, fit.low, fit.high)
            raise FitError(f"The profile of {self._name} is lower than the best fit. {ADVICE}")


def solve(
    ratio: Callable[[float], float],
    profiles: Sequence[Profile],
    path: tuple[float, float, float],
    tolerance: float,
    subject: str,
) -> float:
    """Finds where a function of profile points reaches 1, and checks the points there.

    Args:
        ratio: The function. It rises along the path, roughly in a straight line.
        profiles: The profiles that it evaluates.
        path: A value where the function is below 1, a first guess, and the end of the range.
        tolerance: How near to 1 the function must come.
        subject: What the function is, for messages.

    Returns:
        The value, or the end of the range if the function stays below 1.
    """
    origin, guess, end = path
    beyond: list[float] = []

    def gap(value: float) -> float:
        difference = ratio(value) - 1
        if difference > 0:
            beyond.append(value)
        return difference if abs(difference) > tolerance else 0.0

    for _ in range(10):
        beyond.clear()
        for profile in profiles:
            profile.check(origin)
        inner, at_origin = origin, gap(origin)
        if at_origin >= 0:
            return origin
        for step in range(25):
            value = guess = min(guess, end, key=lambda one: abs(one - origin))
            if gap(value) >= 0 or value == end:
                break
            growth = at_origin / (at_origin - gap(value)) if gap(value) > at_origin else inf
            # On a function that levels off, such steps would never get past the crossing.
            growth = max(growth, 2.0) if step >= 5 else growth
            inner, guess = value, origin + (value - origin) * min(growth, 3.0)
        else:
            raise Unbounded(f"The data do not bound {subject}. {profiles[0].why_flat()}")
        if gap(value) > 0:
            value = brentq(gap, inner, value, xtol=1e-3 * tolerance * abs(value - origin))
        if gap(value) < -0.01 and value != end:
            # The function jumps here, so the point on the high side may be in a local minimum.
            value = min(beyond, key=lambda one: abs(one - value))
        if all([profile.check(value) for profile in profiles]):  # noqa: C419 (check them all)
            if abs(gap(value)) < 0.01 or value == end:
                return value
            break
        if gap(value) < 0:
            origin, guess = value, value + (value - origin) / 4
    raise FitError(f"The fit of {subject} jumps between minima near {value:.4g}. {ADVICE}")


def why_unbounded(model: Model) -> str:
    """Returns, for a message, why no signal strength can be excluded, and the remedy."""
    if (events := model.effective_signal_events) < FEW_SIGNAL_EVENTS:
        return (
            f"The signal has only {events:.3g} effective simulated events in the fitted bins, so "
            "its MC-statistics uncertainty lets it vanish at any strength. Simulate more events, "
            "loosen the selection, or fit without autoMCStats (`statistics.mc_statistics: false`)."
        )
    return (
        "A free parameter or a very large uncertainty can take the signal's place. Add a channel "
        "that measures it, or constrain it."
    )


class Unbounded(FitError):
    """A limit or an end of an interval does not exist, because the likelihood stays flat."""
