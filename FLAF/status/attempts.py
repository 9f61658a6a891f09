"""Lists each attempt to make a unit, in jobs that have ended or are queued or running."""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from operator import attrgetter
from typing import NamedTuple

from FLAF.engine.backends.batch.staging import Staging
from FLAF.engine.core.freshness import Verdict
from FLAF.engine.core.graph import Unit, UnitId
from FLAF.engine.core.jobs import Job
from FLAF.engine.records.history import read_history
from FLAF.engine.records.workspace import Workspace
from FLAF.engine.runner.joblog import read_outcomes
from FLAF.engine.storage.locations import place_of, read_file
from FLAF.errors import StorageError
from FLAF.registry.backends import BATCH_BACKENDS
from FLAF.status.queue import LiveJob

DONE = "done"
#: The result of an attempt whose job was removed, or ended before the unit started.
UNFINISHED = "unfinished"
#: The result of an attempt whose job ended while no driver was running.
UNCOLLECTED = "ended"


class UnitAttempt(NamedTuple):
    unit: UnitId
    fingerprint: str
    #: The batch system's id of the job or, if it has none, FLAF's own name for it (its token).
    job: str
    submitted_at: float
    #: DONE, UNFINISHED, the state of a job in flight, or the cause of a failure.
    result: str
    failed: bool
    message: str
    seconds: float | None
    log: str


def attempts_of(
    workspace: Workspace,
    stages: Iterable[tuple[str, str]],
    live: Sequence[LiveJob],
    *,
    every_unit: bool = True,
) -> list[UnitAttempt]:
    """Return all attempts at the units of these (step, era) pairs, oldest first.

    Without `every_unit`, a unit is left out if it has never failed and is in no job.
    """
    wanted, found, ended = set(stages), [], set()
    in_jobs = None if every_unit else [name for one in live for name in one.job.units]
    for stage in sorted(wanted):
        for job in read_history(workspace, *stage, failed_or=in_jobs).jobs:
            ended.add(job.token)
            if not job.units:
                continue
            job_id, at = job.job_id or job.token, job.submitted_at
            log = _moved(workspace, stage, job.log)
            for name, (fingerprint, result, message, _, seconds) in job.units.items():
                outcome = (result or UNFINISHED, result not in ("", DONE), message, seconds)
                found.append(UnitAttempt(name, fingerprint, job_id, at, *outcome, log))
    for one in live:
        if one.job.token not in ended and (one.job.step, one.job.era) in wanted:
            found += _in_flight(workspace, one)
    return sorted(found, key=attrgetter("submitted_at"))


def latest(attempts: Iterable[UnitAttempt]) -> dict[UnitId, UnitAttempt]:
    return {attempt.unit: attempt for attempt in attempts}


def still_fails(attempt: UnitAttempt, unit: Unit, verdict: Verdict) -> bool:
    """Whether a unit's last attempt failed, with the present code, and it is still not made."""
    return attempt.failed and attempt.fingerprint == unit.fingerprint and not verdict.done


def read_text(log: str) -> str:
    """Read a log from its path or URL. Raises StorageError."""
    place = place_of(log)
    return read_file(place).decode(errors="replace")


def _in_flight(workspace: Workspace, live: LiveJob) -> list[UnitAttempt]:
    job, status = live
    log, outcomes = _log_of(workspace, job), {}
    over = status.state.is_over
    if over and status.exit_code != 0:
        with suppress(StorageError):
            outcomes = read_outcomes(read_text(log))
    attempts = []
    for name, attempt in job.units.items():
        result, message = UNCOLLECTED if over else str(status.state), status.reason or job.reason
        cause = (status.cause or job.cause) if over else None
        if (outcome := outcomes.get(name)) and outcome.seconds is not None:
            cause, message = outcome.cause, outcome.message
        known = (name, attempt.fingerprint, job.job_id or job.token, job.submitted_at)
        attempts.append(UnitAttempt(*known, cause or result, bool(cause), message, None, log))
    return attempts


def _log_of(workspace: Workspace, job: Job) -> str:
    record = Staging(workspace).record(job) if job.backend in BATCH_BACKENDS else None
    folder = record.logs if record else workspace.data_place.join(job.step, job.era)
    return str(folder.join(job.log_name))


def _moved(workspace: Workspace, stage: tuple[str, str], log: str) -> str:
    """Return where a log in `data/` is now, since the analysis folder may have been moved."""
    folder, _, name = log.rpartition("/")
    is_here = folder.endswith("/".join(("/data", workspace.prefix, *stage)))
    return str(workspace.job_folder(*stage) / name) if is_here else log
