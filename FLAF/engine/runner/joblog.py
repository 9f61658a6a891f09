"""The lines of a job's log that the driver reads: one when a unit starts, one when it ends."""

import json
from typing import TextIO

from FLAF.engine.core.graph import UnitId
from FLAF.engine.core.jobs import Cause, Outcome, ProbeResult

MARK = "[flaf] "


def write_outcome(log: TextIO, unit: UnitId, outcome: Outcome) -> None:
    fields = {name: value for name, value in vars(outcome).items() if value}
    # The unit may have left a line unfinished, so the reader looks for the mark anywhere in one.
    log.write(f"{MARK}{json.dumps({'unit': unit, 'seconds': outcome.seconds} | fields)}\n")
    log.flush()


def read_outcomes(text: str) -> dict[UnitId, Outcome]:
    """Return each unit's last outcome in a log. A job that was restarted logs several.

    A unit that a restart skipped keeps the outcome of the start that made it.
    """
    outcomes: dict[UnitId, Outcome] = {}
    made: dict[UnitId, Outcome] = {}
    for line in text.splitlines():
        _, marked, record = line.partition(MARK)
        if not marked:
            continue
        try:
            fields = json.loads(record)
            unit = UnitId(*fields["unit"])
            outcome = Outcome(
                fields["started_at"],
                fields["seconds"],
                Cause(fields["cause"]) if "cause" in fields else None,
                fields.get("message", ""),
                fields.get("skipped", False),
                tuple(fields.get("notes", ())),
                ProbeResult(*fields["calibration"]) if "calibration" in fields else None,
                fields.get("events", 0),
            )
        except (ValueError, KeyError, TypeError):
            continue  # cut short when the job was killed, or not ours
        if outcome.succeeded and not outcome.skipped:
            made[unit] = outcome
        outcomes[unit] = made.get(unit, outcome) if outcome.skipped else outcome
    return outcomes
