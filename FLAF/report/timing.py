"""Summarises when jobs ran and how long they took, as charts of a fixed size."""

from bisect import bisect_right
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from itertools import accumulate, groupby, pairwise
from math import ceil, floor, log10
from statistics import median
from typing import NamedTuple

from FLAF.engine.records.history import JobRecord
from FLAF.status.attempts import DONE
from FLAF.status.stages import Stage

#: The number of time bins in the timeline, and of bins on each axis of a scatter chart.
SLOTS, CELLS = 300, 40
_PAUSE_SLOTS, _MAX_PAUSES = 6, 5
_SHORTEST_PAUSE = 60.0
_SHORTEST_JOB = 0.01

Span = tuple[float, float]


class Bar(NamedTuple):
    """Neighbouring time bins (slots) of the timeline that have the same count."""

    first: int
    slots: int
    #: How many jobs or units there were in each of these slots.
    height: int


class StageActivity(NamedTuple):
    """One row of the timeline: when a step had jobs, running units and failures in an era."""

    stage: Stage
    in_jobs: list[Bar]
    running: list[Bar]
    failed: list[Bar]
    #: From the first submission to the last end.
    seconds: float


class Period(NamedTuple):
    """A period in which jobs ran. The pauses between periods are not drawn to scale."""

    start: float
    end: float
    #: Where the period starts on the chart, and how wide it is, in time bins.
    first: float
    slots: float


class Timeline(NamedTuple):
    periods: list[Period]
    #: The rows of the chart: one for each step and era that has had jobs.
    lanes: list[StageActivity]


class RuntimeAccuracy(NamedTuple):
    """The predicted and actual run times of one step's successful jobs."""

    step: str
    jobs: int
    predicted: float
    actual: float
    median_ratio: float
    #: Job counts in a 2D histogram of (predicted, actual). Its log axes span the `decades`.
    cells: Counter[tuple[int, int]]
    decades: tuple[int, int]


def timeline(jobs: Mapping[Stage, Sequence[JobRecord]]) -> Timeline:
    periods = _periods(sorted(_span(job) for own in jobs.values() for job in own))
    starts = [period.start for period in periods]

    def slot(time: float) -> int:
        period = periods[max(bisect_right(starts, time) - 1, 0)]
        share = (time - period.start) / max(period.end - period.start, 1e-9)
        return min(int(period.first + period.slots * min(max(share, 0), 1)), SLOTS - 1)

    def bars(spans: Iterable[Span]) -> list[Bar]:
        changes = [0] * (SLOTS + 1)
        for start, end in spans:
            changes[slot(start)] += 1
            changes[max(slot(end), slot(start) + 1)] -= 1
        runs = [(count, len(list(same))) for count, same in groupby(accumulate(changes))]
        firsts = accumulate((slots for _, slots in runs), initial=0)
        return [Bar(at, n, count) for at, (count, n) in zip(firsts, runs, strict=False) if count]

    lanes = []
    for stage, own in jobs.items():
        spans = [_span(job) for job in own]
        running = [
            (unit.started_at, unit.started_at + unit.seconds)
            for job in own
            for unit in job.units.values()
            if unit.started_at is not None and unit.seconds is not None
        ]
        failed = [
            (end, end)
            for job, (_, end) in zip(own, spans, strict=True)
            if any(unit.result not in ("", DONE) for unit in job.units.values())
        ]
        if spans:
            seconds = max(end for _, end in spans) - min(start for start, _ in spans)
            lanes.append(StageActivity(stage, bars(spans), bars(running), bars(failed), seconds))
    return Timeline(periods, lanes)


def _span(job: JobRecord) -> Span:
    """Return a job's start and end, allowing for a worker's clock that is behind the driver's."""
    return job.submitted_at, max(job.ended_at or 0, job.submitted_at)


def _periods(spans: Sequence[Span]) -> list[Period]:
    """Split the jobs' sorted times at the longest pauses, which would otherwise fill the chart."""
    if not spans:
        return []
    reached = list(accumulate((end for _, end in spans), max))
    idle = [
        (end, start) for end, (start, _) in zip(reached, spans[1:], strict=False) if end < start
    ]
    busy = reached[-1] - spans[0][0] - sum(end - start for start, end in idle)
    long = [(start, end) for start, end in idle if end - start > max(_SHORTEST_PAUSE, busy / 4)]
    pauses = sorted(sorted(long, key=lambda pause: pause[0] - pause[1])[:_MAX_PAUSES])
    edges = [spans[0][0], *(time for pause in pauses for time in pause), reached[-1]]
    worked = list(pairwise(edges))[::2]
    scale = (SLOTS - _PAUSE_SLOTS * len(pauses)) / max(sum(b - a for a, b in worked), 1e-9)
    periods, first = [], 0.0
    for start, end in worked:
        periods.append(Period(start, end, first, (end - start) * scale))
        first += periods[-1].slots + _PAUSE_SLOTS
    return periods


def accuracies(jobs: Mapping[Stage, Sequence[JobRecord]]) -> list[RuntimeAccuracy]:
    """Compare each step's predicted run times with the actual ones.

    A job's actual time is that of its units, without the wait and the start-up.
    """
    by_step: dict[str, list[tuple[float, float]]] = {}
    for (step, _), own in jobs.items():
        for job in own:
            times = [unit.seconds for unit in job.units.values() if unit.result == DONE]
            known = [seconds for seconds in times if seconds is not None]
            if job.estimate > 0 and len(known) == len(job.units):
                by_step.setdefault(step, []).append((job.estimate, sum(known)))
    return [_accuracy(step, pairs) for step, pairs in by_step.items()]


def _accuracy(step: str, pairs: Sequence[tuple[float, float]]) -> RuntimeAccuracy:
    logs = [[log10(max(seconds, _SHORTEST_JOB)) for seconds in pair] for pair in pairs]
    low = floor(min(map(min, logs)))
    high = max(ceil(max(map(max, logs))), low + 1)

    def cell(logarithm: float) -> int:
        return round(CELLS * (logarithm - low) / (high - low))

    return RuntimeAccuracy(
        step,
        len(pairs),
        sum(predicted for predicted, _ in pairs),
        sum(actual for _, actual in pairs),
        median(actual / predicted for predicted, actual in pairs),
        Counter((cell(x), cell(y)) for x, y in logs),
        (low, high),
    )
