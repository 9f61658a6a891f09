"""Jobs, and what back ends and workers say of them."""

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
    #: The worker asks to be sent something that the analyst's code reads.
    UNKNOWN_READ = "a read that the job was not given"


class Attempt(NamedTuple):
    """One attempt at a unit, with what a retry must know of the earlier attempts."""

    fingerprint: str
    failures: int = 0
    memory_failures: int = 0
    #: The runtime limit of the first attempt, which retries multiply.
    first_runtime: float = 0.0
    #: Whether it copies the unit's deleted outputs out of a later unit's, and computes nothing.
    restores: bool = False


class ProbeResult(NamedTuple):
    """What a probe measured for another step's units of the same era and dataset."""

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
    """Units of one step and one era, as the job file records them before they are submitted."""

    #: Unique, and attached to the job, so that it is found even if its id never came back.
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
    #: Deadlines count from these, and so outlive the driver.
    held_since: float | None = None
    ended_at: float | None = None
    #: Since when storage has not said whether the ended job's outputs are there.
    silent_since: float | None = None
    #: Why the driver removed the job, if it did.
    cause: Cause | None = None
    reason: str = ""
    #: Names the jobs that were submitted as one, where the back end has such groups. They have
    #: the same runtime and memory, and can only be removed together.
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
        """Whether the job was sent one of its units with the fingerprint that it has now."""
        return self.units[unit.id].fingerprint == unit.fingerprint

    @property
    def log_name(self) -> str:
        """The name of the job's log file. It leaves out the `@scheduler` of a job id."""
        return f"stdall_{self.label}_{self.job_id.partition('@')[0] or self.token}.txt"
