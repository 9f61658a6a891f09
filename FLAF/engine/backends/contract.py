"""The interface of a back end. Each runs the same worker on a manifest, a job's list of work."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, NamedTuple, Protocol

from FLAF.engine.core.graph import Place
from FLAF.engine.core.jobs import Job, JobStatus
from FLAF.engine.records.manifest import Manifest
from FLAF.errors import FlafError
from FLAF.registry.options import JobOptions

#: `python -m WORKER MANIFEST_FILE` runs a job, logs to its standard output, and exits with 0, or
#: with FAILED_EXIT_CODE if a unit failed.
WORKER = "FLAF.engine.runner.worker"
FAILED_EXIT_CODE = 60

#: Runs a job in this process: takes the manifest and the log's path, returns the exit code.
Worker = Callable[[Manifest, Path], int]


class BackendUnavailable(FlafError):
    """The batch system failed or was too slow. What was asked may or may not have happened."""

    transient = True


class SubmissionPostponed(FlafError):
    """Nothing was submitted, for a temporary reason such as an unreadable software tree."""

    transient = True


class TooManyJobs(SubmissionPostponed):
    """Nothing was submitted, because of a limit on one submission or on the user's queued jobs."""

    def __init__(self, message: str, limit: Literal["submission", "queue"] = "queue") -> None:
        super().__init__(message)
        self.limit = limit


@dataclass(frozen=True)
class JobRequest:
    job: Job
    manifest: Manifest
    options: JobOptions
    #: `<fs_default>/<version>` of the job's era, for logs, bundles and worker files.
    store: Place


class JobLog(NamedTuple):
    #: The path or URL to show the user; empty if there is no log.
    location: str = ""
    text: str = ""


class Backend(Protocol):
    """Submits, queries and cancels jobs. A batch back end must work from `Job` records alone."""

    def submit(self, requests: Sequence[JobRequest]) -> dict[str, str]:
        """Submits jobs of one step and era. Maps each token (FLAF's name for a job) to its job id.

        After BackendUnavailable the jobs may be queued, and `query` must find them by their tokens.
        After any other FlafError none is queued. If that error is transient, they are sent again.
        """

    def query(self, jobs: Sequence[Job]) -> dict[str, JobStatus]:
        """The status of every job by token, from one query. Raises BackendUnavailable."""

    def cancel(self, jobs: Sequence[Job]) -> None:
        """Asks for these jobs and no others to be removed. Raises BackendUnavailable.

        If a job is in a group, such as a CRAB task, `jobs` has all the live jobs of that group.
        """

    def collect(self, job: Job) -> JobLog:
        """The log of a job that has ended or is absent. May be called again, and never raises."""

    def release(self, jobs: Sequence[Job]) -> None:
        """Frees what jobs held, except their logs, once the driver is done with them. Never raises.

        A job whose submission was given up must be unable to run afterwards.
        """

    def close(self) -> None:
        """Ends the jobs that cannot outlive the driver, and leaves batch jobs alone."""
