"""The record of a job, its status in the batch system, and the outcome of each of its units."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from typing import NamedTuple

from FLAF.engine.core.graph import Unit, UnitId


class JobState(StrEnum):
    #: Queued, spooling or matching.
    IDLE = "idle"
    #: Running, suspended, transferring, or being removed: it may still write.
    RUNNING = "running"
    HELD = "held"
    #: It will never write again.
    ENDED = "ended"
    #: The back end answered, and has no trace of the job.
    ABSENT = "absent"

    @property
    def is_over(self) -> bool:
        return self in (JobState.ENDED, JobState.ABSENT)


class Cause(StrEnum):
    """Why an attempt failed. The values are what a summary shows."""

    RUNTIME = "runtime limit"
    MEMORY = "memory limit"
    HELD = "held"
    LOST = "job died"
    #: The system will never run the job as it was sent. This stops the run, and costs no attempt.
    REFUSED = "refused"
    NO_OUTPUT = "no output on storage"
    #: A worker reports these three: a temporary error, a permanent one, and any other exception.
    STORAGE = "storage"
    ANALYSIS = "analysis or input"
    EXCEPTION = "exception"
    #: The analyst's code reads a file, variable or package that the job has yet to be sent.
    UNKNOWN_READ = "a read that the job was not given"


class Attempt(NamedTuple):
    """One attempt at a unit, with what a retry must know of the earlier attempts."""

    fingerprint: str
    failures: int = 0
    memory_failures: int = 0
    #: The runtime limit of the first attempt, which retries multiply.
    first_runtime: float = 0.0
    #: Whether this attempt only copies the deleted outputs back out of a later unit's outputs.
    restores: bool = False


class ProbeResult(NamedTuple):
    """The speed of `step` on one dataset, as measured by a probe: a short trial on a few events."""

    step: str
    recipe: str
    seconds_per_size: float


@dataclass(frozen=True)
class Outcome:
    """What a worker logged of one unit. Only storage can confirm a success."""

    started_at: float
    #: None if the unit started and the job died before it ended.
    seconds: float | None = None
    #: None for a success.
    cause: Cause | None = None
    message: str = ""
    #: The outputs were there already, from an earlier start of the same job.
    skipped: bool = False
    #: Things the user should be told, such as a number of duplicates.
    notes: tuple[str, ...] = ()
    calibration: ProbeResult | None = None
    #: How many events it went through, for the display.
    events: int = 0

    @property
    def succeeded(self) -> bool:
        """Whether the unit ended without an error. It is true for a skipped unit too."""
        return self.seconds is not None and not self.cause


@dataclass(frozen=True)
class JobStatus:
    state: JobState
    job_id: str = ""
    #: None unless the job exited by itself.
    exit_code: int | None = None
    #: RUNTIME or MEMORY, where the back end knows that a limit held or ended the job. REFUSED for
    #: a job that was refused after its submission, or that waits and can never start.
    cause: Cause | None = None
    #: Why the job ended, is held, or does not start.
    reason: str = ""
    #: When an ended job stopped, where the back end knows.
    stopped_at: float | None = None
    #: Filled in by the driver from the job's log.
    outcomes: dict[UnitId, Outcome] = field(default_factory=dict)
    log: str = ""


def status_of_copies(copies: Sequence[JobStatus]) -> JobStatus:
    """Returns the status of a job that one submission queued more than once.

    The job may write for as long as any copy may. Once all have ended, the first copy says how.
    """
    by_state = {status.state: status for status in copies}
    alive = (JobState.RUNNING, JobState.IDLE, JobState.HELD)
    return next((by_state[state] for state in alive if state in by_state), copies[0])


@dataclass(eq=False)
class Job:
    """Units of one step and era that run together. A job is saved before it is submitted."""

    #: FLAF's own unique name for the job. It finds the job in the queue if no id ever came back.
    token: str
    backend: str
    step: str
    era: str
    units: dict[UnitId, Attempt]
    #: The branch numbers as a log's name shows them, such as "0To5".
    label: str
    estimate: float
    runtime: float
    memory_mb: int | None
    submitted_at: float
    job_id: str = ""
    #: Timeouts count from these times, which are saved so that a restart does not reset them.
    held_since: float | None = None
    ended_at: float | None = None
    #: Since when storage has been failing to answer whether the ended job's outputs exist.
    silent_since: float | None = None
    #: Why the driver removed the job, if it did.
    cause: Cause | None = None
    reason: str = ""
    #: Shared by the jobs of one submission on a back end such as CRAB, and otherwise empty. The
    #: jobs of a group have the same runtime and memory, and can only be removed together.
    group: str = ""
    #: A digest of the site settings that the job was sent with; empty if that is not known.
    site: str = ""

    @property
    def stage(self) -> tuple[str, str]:
        return self.step, self.era

    @property
    def job_file(self) -> tuple[str, str, str]:
        """The step, era and back end, which together name the file that records the job."""
        return self.step, self.era, self.backend

    def makes(self, unit: Unit) -> bool:
        """Whether this job makes `unit` with the unit's current fingerprint, not an older one."""
        return self.units[unit.id].fingerprint == unit.fingerprint

    @property
    def log_name(self) -> str:
        """The name of the job's log file. It leaves out the `@scheduler` of a job id."""
        return f"stdall_{self.label}_{self.job_id.partition('@')[0] or self.token}.txt"
