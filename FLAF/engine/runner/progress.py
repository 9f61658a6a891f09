"""The figures that a display shows for each stage of a run."""

from collections import Counter
from collections.abc import Mapping
from typing import NamedTuple

from FLAF.engine.core.jobs import JobState
from FLAF.engine.core.machine.state import FINAL, Phase, Stage, State


class Row(NamedTuple):
    """Counts are of units. `idle` ones are queued or ready; `waiting` ones lack their inputs."""

    step: str
    era: str
    done: int
    total: int
    running: int
    idle: int
    waiting: int
    failed: int
    blocked: int
    events_per_second: float | None
    seconds_left: float | None

    @property
    def over(self) -> bool:
        return not (self.running or self.idle or self.waiting)


class Progress:
    def __init__(self, totals: Mapping[Stage, int]) -> None:
        self._totals = totals
        self._ended: dict[Stage, float] = {}

    def rows(self, state: State, now: float) -> list[Row]:
        running: Counter[Stage] = Counter()
        for tracked in state.jobs.values():
            queued = tracked.status is None or tracked.status.state in (
                JobState.IDLE,
                JobState.HELD,
            )
            if not (tracked.batch and queued):
                running[tracked.job.step, tracked.job.era] += len(tracked.works)
        rows = []
        for stage, lane in state.lanes.items():
            counts = lane.counts
            left = sum(count for phase, count in counts.items() if phase not in FINAL)
            until = now if left else self._ended.setdefault(stage, now)
            elapsed = until - lane.started_at if lane.started_at else 0.0
            to_go = lane.size - lane.size_done
            rows.append(
                Row(
                    *stage,
                    done=self._totals[stage] - counts.total() + counts[Phase.DONE],
                    total=self._totals[stage],
                    running=running[stage],
                    idle=left - running[stage] - counts[Phase.WAITING],
                    waiting=counts[Phase.WAITING],
                    failed=counts[Phase.FAILED],
                    blocked=counts[Phase.BLOCKED],
                    events_per_second=lane.events / elapsed if lane.events and elapsed else None,
                    seconds_left=elapsed * to_go / lane.size_done
                    if left and lane.size_done
                    else None,
                )
            )
        return rows


def duration(seconds: float) -> str:
    for size, name in ((86400, "d"), (3600, "h"), (60, "min")):
        if seconds >= 1.5 * size:
            return f"{seconds / size:.1f} {name}"
    return f"{seconds:.0f} s" if seconds >= 10 else f"{seconds:.1f} s"
