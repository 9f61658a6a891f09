"""Groups ready units into jobs, one job at a time, and sizes each job's limits."""

from bisect import bisect_right
from collections.abc import Sequence
from math import ceil

from FLAF.engine.core.cost import Basis, CostEstimate, CostModel
from FLAF.engine.core.graph import Unit
from FLAF.engine.core.jobs import Attempt
from FLAF.engine.core.policy import HOUR, StepPolicy

#: What HTCondor sites commonly give a job that asks for nothing.
_USUAL_MEMORY_MB = 2000
_MIN_RUNTIME = HOUR
#: Units are sorted again only when an estimate has moved by more than this factor.
_DRIFT = 1.05


class ReadyUnits:
    """The units of one step and era that may be submitted, kept in the order they are packed."""

    def __init__(self, policy: StepPolicy, costs: CostModel) -> None:
        self._policy = policy
        self._costs = costs
        self._new: list[Unit] = []
        # The sorted units and their padded costs, both in ascending order of cost.
        self._units: list[Unit] = []
        self._padded: list[float] = []
        self._total = 0.0
        #: One unit per dataset with its cost at the last sort, to notice when estimates change.
        self._samples: dict[str, tuple[Unit, float]] = {}
        self._target = policy.target
        if policy.max_runtime is not None:
            self._target = min(self._target, policy.max_runtime / policy.runtime_safety)

    def __len__(self) -> int:
        return len(self._new) + len(self._units)

    def add(self, unit: Unit) -> None:
        self._new.append(unit)

    def take(self, jobs: int, *, partly_filled: bool, workers: int = 1) -> list[list[Unit]]:
        """Removes and returns the units of up to `jobs` jobs, all full unless `partly_filled`.

        No job takes more than its share of what is ready, so that `workers` all stay busy.
        """
        if not self or jobs <= 0:
            return []
        if self._policy.tasks_per_job:
            return self._take_chunks(jobs, self._policy.tasks_per_job, partly_filled)
        self._sort()
        groups: list[list[Unit]] = []
        while self._units and len(groups) < jobs:
            limit = min(self._policy.max_units, ceil(len(self._units) / workers))
            full = self._total >= self._target or len(self._units) >= self._policy.max_units
            if not (full or partly_filled):
                break
            groups.append(self._take_largest(limit))
        return groups

    def _take_chunks(self, jobs: int, size: int, partly_filled: bool) -> list[list[Unit]]:
        count = len(self._new) if partly_filled else len(self._new) // size * size
        taken = self._new[: min(count, jobs * size)]
        del self._new[: len(taken)]
        return [taken[start : start + size] for start in range(0, len(taken), size)]

    def _take_largest(self, limit: int) -> list[Unit]:
        """Take the longest unit, and then repeatedly the longest that still fits."""
        group: list[Unit] = []
        room, index = self._target, len(self._units) - 1
        while index >= 0 and len(group) < limit:
            group.append(self._units.pop(index))
            cost = self._padded.pop(index)
            room -= cost
            self._total -= cost
            index = bisect_right(self._padded, room) - 1
        return group

    def _sort(self) -> None:
        if any(
            not cost / _DRIFT <= self._cost(unit) <= cost * _DRIFT
            for unit, cost in self._samples.values()
        ):
            self._new += self._units
            self._units, self._padded, self._samples = [], [], {}
        if not self._new:
            return
        # Reversed, so that of units that cost the same the first to be ready is taken first.
        self._new.reverse()
        added = [self._cost(unit) for unit in self._new]
        for unit, cost in zip(self._new, added, strict=True):
            if unit.id not in self._costs.timeouts:
                self._samples.setdefault(unit.id.dataset, (unit, cost))
        units, padded = self._new + self._units, added + self._padded
        order = sorted(range(len(units)), key=padded.__getitem__)
        self._units, self._padded = [units[i] for i in order], [padded[i] for i in order]
        self._total = sum(self._padded)
        self._new = []

    def _cost(self, unit: Unit) -> float:
        estimate = self._costs.estimate(unit, self._policy)
        if estimate.basis is Basis.GUESSED and not self._policy.batch:
            # A local job costs nothing to start, so units share one only when known to be quick.
            return estimate.padded + self._target
        return estimate.padded


def runtime_limit(units: Sequence[tuple[CostEstimate, Attempt]], policy: StepPolicy) -> float:
    """Returns a job's time limit: its estimate with a margin, and more after each failure."""
    if policy.tasks_per_job:
        return policy.max_runtime or policy.target * policy.runtime_safety
    needed, escalated = 0.0, 0.0
    for estimate, attempt in units:
        share = estimate.padded * policy.runtime_safety
        if attempt.failures:
            share = min(share, attempt.first_runtime * policy.retry_max_factor)
            factor = min(policy.retry_runtime_factor**attempt.failures, policy.retry_max_factor)
            escalated = max(escalated, attempt.first_runtime * factor)
        elif policy.max_runtime is not None and estimate.basis is Basis.GUESSED:
            share = min(share, policy.max_runtime)  # a guess does not overrule the user
        needed += share
    return max(needed, escalated, policy.max_runtime or _MIN_RUNTIME)


def memory_limit(attempts: Sequence[Attempt], policy: StepPolicy, least: int = 0) -> int | None:
    """Returns the memory to request for a job, in MB, or None to leave it to the site.

    A configured amount grows after every failure. Otherwise it grows only after a job has run out
    of memory. `least` is what the site settings give every job, which a retry has to exceed.
    """
    if policy.tasks_per_job:
        return policy.memory_mb
    steps = max(a.failures if policy.memory_mb else a.memory_failures for a in attempts)
    if not steps:
        return policy.memory_mb
    factor = min(policy.retry_memory_factor**steps, policy.retry_max_factor)
    return ceil(max(policy.memory_mb or _USUAL_MEMORY_MB, least) * factor)
