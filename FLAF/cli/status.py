"""`flaf status`: counts the fresh, stale, missing and running units of each task and era."""

import json
import time
from argparse import ArgumentParser, Namespace
from dataclasses import replace
from textwrap import indent
from typing import Any

from FLAF.cli.production import add_plan_arguments, read_request
from FLAF.garbage import without_collecting
from FLAF.status.status import IN_JOBS, STORED, Status, status_of
from FLAF.steps.planning.plan import NO_ERA
from FLAF.text import counted, some, table

HELP = "show what is fresh, stale, missing, running and failed, per task and era"

JSON_FORMAT = 1
_COLUMNS = ("task", "era", *STORED, *IN_JOBS)


def add_arguments(parser: ArgumentParser) -> None:
    add_plan_arguments(parser)
    parser.add_argument("--json", action="store_true", help="for scripts")


@without_collecting(long_lived=True)
def run(args: Namespace) -> int:
    workspace, eras, request = read_request(args)
    planned = () if eras == (NO_ERA,) else tuple(era for era in request.eras if era != NO_ERA)
    status = status_of(
        workspace.root, replace(request, eras=planned), eras, time.time(), every_unit=False
    )
    if args.json:
        print(json.dumps({"format": JSON_FORMAT, "version": workspace.prefix} | _for_json(status)))
    else:
        print(f"Version {workspace.prefix}", *_lines(status), sep="\n")
    return int(bool(status.faults))


def _rows(status: Status, placeholder: str | None) -> list[tuple[Any, ...]]:
    """Returns a row per step and era. An unplanned one has `placeholder` for its output counts."""
    return [
        (
            row.step,
            row.era,
            *(row.counts[key] if row.planned else placeholder for key in STORED),
            *(row.counts[key] for key in IN_JOBS),
        )
        for row in status.rows
    ]


def _for_json(status: Status) -> dict[str, Any]:
    return {
        "stages": [dict(zip(_COLUMNS, row, strict=True)) for row in _rows(status, None)],
        "drivers": {
            era: {"host": holder.host, "pid": holder.shown_pid}
            for era, holder in status.drivers.items()
        },
        "held": [{"reason": reason, "jobs": jobs} for reason, jobs in status.held.items()],
        "not_starting": [{"reason": r, "jobs": jobs} for r, jobs in status.not_starting.items()],
        "uncollected_jobs": status.uncollected,
        "faults": [{"message": text, "stages": stages} for text, stages in status.faults.items()],
        "silences": status.unanswered,
        "remarks": _remarks(status),
    }


def _remarks(status: Status) -> list[str]:
    return status.stages.plan.remarks() if status.stages.plan else []


def _lines(status: Status) -> list[str]:
    lines = [table(_COLUMNS, _rows(status, "?")), ""] if status.rows else []
    lines += [f"{era} is being run by {holder}." for era, holder in status.drivers.items()]
    lines += [] if status.drivers else ["No driver is running."]
    lines += [f"Held: {some(jobs)}: {reason}" for reason, jobs in status.held.items()]
    lines += [f"Not starting: {some(jobs)}: {why}" for why, jobs in status.not_starting.items()]
    if status.uncollected and not status.drivers:
        lines.append(f"Ended, and collected by the next run: {counted(status.uncollected, 'job')}.")
    lines += [*status.unanswered, *_remarks(status)]
    for key, advice in (("stale", "`flaf why` says what changed."), ("failed", "See `flaf logs`.")):
        if number := sum(row.counts[key] for row in status.rows):
            lines.append(f"{key.capitalize()}: {counted(number, 'unit')}. {advice}")
    for message, stages in status.faults.items():
        names = some(list(dict.fromkeys(step for step, _ in stages)))
        lines += [f"Cannot plan {names}:", indent(message, "  ")]
    return lines
