"""Collects the unresolved failures by cause, each with the end of its unit's log."""

from collections.abc import Sequence
from typing import NamedTuple

from FLAF.engine.core.graph import UnitId
from FLAF.engine.runner.joblog import MARK, read_outcomes
from FLAF.errors import StorageError
from FLAF.status.attempts import UnitAttempt, read_text

MESSAGES_PER_CAUSE = 4
EXCERPT_LINES = 30
LINE_LENGTH = 400


class FailureExample(NamedTuple):
    """The units that failed with one message, and the last attempt among them."""

    units: list[UnitId]
    attempt: UnitAttempt
    excerpt: str


class FailureGroup(NamedTuple):
    step: str
    cause: str
    units: int
    examples: list[FailureExample]
    other_messages: int


class Failures(NamedTuple):
    unresolved: list[FailureGroup]
    #: Failed attempts at units that have since been made, changed or tried again.
    past: int

    @property
    def units(self) -> int:
        return sum(failure.units for failure in self.unresolved)


def find_failures(attempts: Sequence[UnitAttempt], unresolved: Sequence[UnitAttempt]) -> Failures:
    causes: dict[tuple[str, str], dict[str, list[UnitAttempt]]] = {}
    for attempt in unresolved:
        messages = causes.setdefault((attempt.unit.step, attempt.result), {})
        messages.setdefault(attempt.message, []).append(attempt)
    found = []
    for (step, cause), messages in causes.items():
        ranked = sorted(messages.values(), key=len, reverse=True)
        examples = [
            FailureExample([one.unit for one in alike], alike[-1], _read_excerpt(alike[-1]))
            for alike in ranked[:MESSAGES_PER_CAUSE]
        ]
        units = sum(map(len, ranked))
        found.append(FailureGroup(step, cause, units, examples, len(ranked) - len(examples)))
    names = {attempt.unit for attempt in unresolved}
    return Failures(found, sum(one.failed and one.unit not in names for one in attempts))


def _read_excerpt(attempt: UnitAttempt) -> str:
    try:
        return excerpt(read_text(attempt.log), attempt.unit) if attempt.log else ""
    except StorageError as error:
        return f"The log cannot be read. {error}"


def excerpt(log: str, unit: UnitId) -> str:
    """Return the last lines of the unit's last attempt, or of the job if the unit never started.

    The worker's own records are left out: they count selected events, which may be blinded.
    """
    own: list[str] | None = None
    everything, inside = list[str](), False
    for line in log.splitlines():
        printed, marked, _ = line.partition(MARK)
        if printed or not marked:
            everything.append(printed)
            if inside and own is not None:
                own.append(printed)
        if marked and (outcomes := read_outcomes(line)):
            inside = unit in outcomes and outcomes[unit].seconds is None
            own = [] if inside else own
    lines = (everything if own is None else own)[-EXCERPT_LINES:]
    cut = (line if len(line) <= LINE_LENGTH else f"{line[:LINE_LENGTH]}…" for line in lines)
    return "\n".join(cut).strip("\n")
