"""Shows a run: a live table on a terminal, and plain periodic lines anywhere else."""

import re
import sys
import time
from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import islice
from typing import TYPE_CHECKING, NamedTuple, Self

from FLAF.engine.core.graph import Unit, UnitId
from FLAF.engine.core.jobs import JobState
from FLAF.engine.core.machine.state import FINAL, Phase, Stage, State
from FLAF.text import duration, some

if TYPE_CHECKING:
    from rich.live import Live
    from rich.table import Table

#: The table's head and foot, and some room for names that fold.
_FRAME_LINES = 8
#: A note that many units repeat is shown for this many of them, and summarised for the rest.
_SAID_IN_FULL = 3
_COUNTS = ("running", "idle", "waiting", "failed", "blocked")


class ProgressRow(NamedTuple):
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


class RepeatedNotes:
    """Holds back a note that many units of a stage repeat with only the dataset's name changed."""

    def __init__(self) -> None:
        #: By step, era and note, the names of the units that left it.
        self._units: dict[tuple[str, str, str], dict[str, None]] = {}

    def is_held(self, note: str, unit: UnitId | None = None) -> bool:
        if unit is None or not (name := f"{unit.dataset} {unit.key}".strip()):
            return False
        own = rf"(?<!\w){re.escape(name.partition(' ')[0])}(?!\w)"
        names = self._units.setdefault((unit.step, unit.era, re.sub(own, "<name>", note)), {})
        names[name] = None
        return name not in islice(names, _SAID_IN_FULL)

    def release(self) -> list[str]:
        """Return each note that was held back once, with its units."""
        return [
            f"{UnitId(step, era)}, also for {some(held)}: {note}"
            for (step, era, note), names in self._units.items()
            if (held := list(names)[_SAID_IN_FULL:])
        ]


class Display:
    """Shows messages only. Its subclasses show the progress too."""

    def __init__(self) -> None:
        self._repeats = RepeatedNotes()
        self._totals: Counter[Stage] = Counter()
        self._ended_at: dict[Stage, float] = {}
        self._next_update = 0.0

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        for message in self._repeats.release():
            self._write(message)

    def say(self, message: str, unit: UnitId | None = None) -> None:
        if not self._repeats.is_held(message, unit):
            self._write(f"{unit}: {message}" if unit else message)

    def _write(self, message: str) -> None:
        print(message, flush=True)

    def begin(self, units: Iterable[Unit], state: State) -> None:
        self._totals = Counter(unit.id[:2] for unit in units if not unit.is_barrier)

    def update(self, state: State) -> None:
        """Show the progress. The driver calls this after every round."""

    def _rows(self, state: State, now: float) -> Iterator[ProgressRow]:
        running: Counter[Stage] = Counter()
        for tracked in state.jobs.values():
            if not tracked.batch or tracked.status.state not in (JobState.IDLE, JobState.HELD):
                running[tracked.job.stage] += len(tracked.open_units)
        for key, stage in state.stages.items():
            counts, size_done = stage.counts, stage.size_done
            left = sum(count for phase, count in counts.items() if phase not in FINAL)
            until = now if left else self._ended_at.setdefault(key, now)
            elapsed = until - stage.started_at if stage.started_at else 0.0
            to_go = stage.size - size_done
            yield ProgressRow(
                *key,
                done=self._totals[key] - counts.total() + counts[Phase.DONE],
                total=self._totals[key],
                running=running[key],
                idle=left - running[key] - counts[Phase.WAITING],
                waiting=counts[Phase.WAITING],
                failed=counts[Phase.FAILED],
                blocked=counts[Phase.BLOCKED],
                events_per_second=stage.events / elapsed if stage.events and elapsed else None,
                seconds_left=elapsed * to_go / size_done if left and size_done else None,
            )


class PlainLines(Display):
    """Prints a line when a stage ends, and progress lines at growing intervals."""

    def __init__(self) -> None:
        super().__init__()
        self._over: set[tuple[str, str]] = set()

    def update(self, state: State) -> None:
        now = time.time()
        due = now >= max(self._next_update, state.started_at + 2) or state.finished
        if due:
            self._next_update = now + min(max((now - state.started_at) / 10, 10), 600)
        for row in self._rows(state, now):
            if row[:2] not in self._over and (row.over or (due and row.running + row.idle)):
                self.say(f"{time.strftime('%H:%M:%S')} {_line(row)}")
            if row.over:
                self._over.add(row[:2])


def _line(row: ProgressRow) -> str:
    figures = [f"{row.done}/{row.total} done"]
    figures += [f"{count} {name}" for name in _COUNTS if (count := getattr(row, name))]
    if row.events_per_second:
        figures.append(f"{row.events_per_second:,.0f} events/s")
    if row.seconds_left:
        figures.append(f"about {duration(row.seconds_left)} left")
    return f"{row.step} {row.era}: {', '.join(figures)}"


class LiveTable(Display):
    """Redraws a table of the stages below the messages."""

    _live: "Live | None" = None

    def __exit__(self, *_: object) -> None:
        super().__exit__()
        if self._live:
            self._live.stop()

    def _write(self, message: str) -> None:
        if self._live:
            self._live.console.out(message, highlight=False)
        else:
            super()._write(message)

    def begin(self, units: Iterable[Unit], state: State) -> None:
        from rich.live import Live

        super().begin(units, state)
        # No thread redraws it: the pool forks, and a child must not inherit a held lock.
        self._live = Live(_table(list(self._rows(state, time.time()))), auto_refresh=False)
        self._live.start(refresh=True)

    def update(self, state: State) -> None:
        now = time.time()
        if self._live and (now >= self._next_update or state.finished):
            self._next_update = now + 0.2
            rows = list(self._rows(state, now))
            shown = rows if state.finished else _fitting(rows, self._live.console.height)
            self._live.update(_table(shown), refresh=True)


def _fitting(rows: list[ProgressRow], height: int) -> list[ProgressRow]:
    """Picks the rows that fit the terminal's height. Stages with jobs or failures come first."""
    busy = [row for row in rows if row.running or row.idle or row.failed]
    quiet = [row for row in rows if row not in busy]
    room = max(height - _FRAME_LINES, len(busy))
    shown = [*busy, *sorted(quiet, key=lambda row: row.over)][:room]
    return [row for row in rows if row in shown]


def _table(rows: list[ProgressRow]) -> "Table":
    from rich import box
    from rich.table import Table
    from rich.text import Text

    table = Table(box=box.SIMPLE_HEAD, pad_edge=False, collapse_padding=True)
    # Names are folded where 80 columns are too few: cut short, several would read the same.
    eras = {row.era for row in rows}
    titles = ["Step", "Era"] if len(eras) > 1 else [" in ".join(("Step", *eras))]
    for title in titles:
        table.add_column(Text(title), overflow="fold")
    for title in ("Done", "Running", "Idle", "Failed", "Events/s", "Left"):
        table.add_column(title, justify="right", min_width=len(title), no_wrap=True)
    for row in rows:
        failed = str(row.failed or "") + (f" ({row.blocked} blocked)" if row.blocked else "")
        style = "red" if failed else "green" if row.over else "" if row.running else "dim"
        table.add_row(
            *map(Text, (row.step.removesuffix("Task"), row.era)[: len(titles)]),
            f"{row.done}/{row.total}",
            str(row.running or ""),
            str(row.idle or ""),
            failed.strip(),
            f"{row.events_per_second:,.0f}" if row.events_per_second else "",
            duration(row.seconds_left) if row.seconds_left else "",
            style=style,
        )
    return table


def open_display() -> Display:
    return LiveTable() if sys.stdout.isatty() else PlainLines()
