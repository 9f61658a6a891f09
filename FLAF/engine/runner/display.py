"""Shows a run: a live table on a terminal, and plain periodic lines anywhere else."""

import sys
import time
from collections import Counter
from collections.abc import Iterable
from typing import TYPE_CHECKING, Self

from FLAF.engine.core.graph import Unit
from FLAF.engine.core.machine.state import State
from FLAF.engine.runner.progress import Progress, Row, duration

if TYPE_CHECKING:
    from rich.live import Live
    from rich.table import Table

#: The table's head and foot, and some room for names that fold.
_FRAME_LINES = 8
_COUNTS = ("running", "idle", "waiting", "failed", "blocked")


class Display:
    """Shows messages only."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        """Nothing to put away."""

    def say(self, message: str) -> None:
        print(message, flush=True)

    def begin(self, units: Iterable[Unit], state: State) -> None:
        self._progress = Progress(Counter(unit.id[:2] for unit in units if not unit.is_barrier))

    def update(self, state: State) -> None:
        """Called after every round."""


class Lines(Display):
    """A line when a stage ends, and lines for those under way, ever less often."""

    def __init__(self) -> None:
        self._next = 0.0
        self._over: set[tuple[str, str]] = set()

    def update(self, state: State) -> None:
        now = time.time()
        due = now >= max(self._next, state.started_at + 2) or state.finished
        if due:
            self._next = now + min(max((now - state.started_at) / 10, 10), 600)
        for row in self._progress.rows(state, now):
            if row[:2] not in self._over and (row.over or (due and row.running + row.idle)):
                self.say(f"{time.strftime('%H:%M:%S')} {_line(row)}")
            if row.over:
                self._over.add(row[:2])


def _line(row: Row) -> str:
    figures = [f"{row.done}/{row.total} done"]
    figures += [f"{count} {name}" for name in _COUNTS if (count := getattr(row, name))]
    if row.events_per_second:
        figures.append(f"{row.events_per_second:,.0f} events/s")
    if row.seconds_left:
        figures.append(f"about {duration(row.seconds_left)} left")
    return f"{row.step} {row.era}: {', '.join(figures)}"


class LiveTable(Display):
    def __init__(self) -> None:
        self._live: Live | None = None
        self._next = 0.0

    def __exit__(self, *_: object) -> None:
        if self._live:
            self._live.stop()

    def say(self, message: str) -> None:
        if self._live:
            self._live.console.out(message, highlight=False)
        else:
            super().say(message)

    def begin(self, units: Iterable[Unit], state: State) -> None:
        from rich.live import Live

        super().begin(units, state)
        # No thread redraws it: the pool forks, and a child must not inherit a held lock.
        self._live = Live(_table(self._progress.rows(state, time.time())), auto_refresh=False)
        self._live.start(refresh=True)

    def update(self, state: State) -> None:
        now = time.time()
        if self._live and (now >= self._next or state.finished):
            self._next = now + 0.2
            rows = self._progress.rows(state, now)
            shown = rows if state.finished else _fitting(rows, self._live.console.height)
            self._live.update(_table(shown), refresh=True)


def _fitting(rows: list[Row], height: int) -> list[Row]:
    """A live table is cut off at the terminal's height, so quiet stages give way to busy ones."""
    busy = [row for row in rows if row.running or row.idle or row.failed]
    quiet = [row for row in rows if row not in busy]
    room = max(height - _FRAME_LINES, len(busy))
    shown = [*busy, *sorted(quiet, key=lambda row: row.over)][:room]
    return [row for row in rows if row in shown]


def _table(rows: list[Row]) -> "Table":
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
    return LiveTable() if sys.stdout.isatty() else Lines()
