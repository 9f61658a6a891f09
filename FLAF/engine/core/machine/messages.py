"""The messages between the scheduling state machine and `runner/shell.py`, which does its I/O.

Events tell the machine what has happened, and actions tell the shell what to do. Actions are
performed in order. The driver may be killed after any of them.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal

from FLAF.engine.core.freshness import Verdict
from FLAF.engine.core.graph import Unit, UnitId
from FLAF.engine.core.jobs import Attempt, Cause, Job, JobStatus


@dataclass(frozen=True)
class Tick:
    now: float


@dataclass(frozen=True)
class Submitted:
    now: float
    #: Job ids by token.
    ids: Mapping[str, str]


@dataclass(frozen=True)
class SubmitFailed:
    now: float
    jobs: Sequence[Job]
    message: str
    #: Whether the jobs may have reached the queue despite the error.
    uncertain: bool
    transient: bool
    #: Which limit on the number of jobs was hit, if any: per submission, or per user in the queue.
    limit: Literal["submission", "queue"] | None = None


@dataclass(frozen=True)
class Polled:
    now: float
    backend: str
    statuses: Mapping[str, JobStatus]
    #: When the query was sent. A grace period is measured to this time, not to a slow answer.
    asked_at: float


@dataclass(frozen=True)
class PollFailed:
    now: float
    backend: str
    message: str


@dataclass(frozen=True)
class Checked:
    now: float
    jobs: Sequence[Job]
    verdicts: Mapping[UnitId, Verdict]
    #: When the listings began. A grace period is measured to this time, not to their end.
    asked_at: float


Event = Tick | Submitted | SubmitFailed | Polled | PollFailed | Checked


@dataclass(frozen=True)
class Save:
    """Write the job file of this step, era and back end, with exactly these jobs."""

    step: str
    era: str
    backend: str
    jobs: Sequence[Job]


@dataclass(frozen=True)
class Submit:
    """Submit these jobs of one step, era and back end. The answer is Submitted or SubmitFailed."""

    jobs: Sequence[Job]


@dataclass(frozen=True)
class Query:
    """Ask the back end about these jobs. The answer is Polled or PollFailed."""

    backend: str
    jobs: Sequence[Job]


@dataclass(frozen=True)
class Cancel:
    """Remove these jobs, which include all live jobs of their groups.

    There is no answer: a later poll shows whether they are gone.
    """

    backend: str
    jobs: Sequence[Job]


@dataclass(frozen=True)
class Check:
    """List storage anew for these units. The answer is Checked."""

    jobs: Sequence[Job]
    units: Sequence[Unit]


@dataclass(frozen=True)
class Failure:
    cause: Cause
    message: str
    log: str = ""


@dataclass(frozen=True)
class EndedJob:
    """A job that has left the job file, with what became of its units."""

    job: Job
    status: JobStatus
    done: Sequence[UnitId]
    failed: Mapping[UnitId, Failure]
    #: The next attempt of each unit that is to be retried. The history keeps it, since no job file
    #: has the unit until that attempt is submitted.
    retries: Mapping[UnitId, Attempt] = field(default_factory=dict)


@dataclass(frozen=True)
class Retire:
    """Add these jobs to the history, and let the back ends free all but their logs."""

    jobs: Sequence[EndedJob]


@dataclass(frozen=True)
class ShowMessage:
    """Show the user a message, which may be a note from one unit."""

    message: str
    unit: UnitId | None = None


Action = Save | Submit | Query | Cancel | Check | Retire | ShowMessage
