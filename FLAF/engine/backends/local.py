"""The base of the back ends whose jobs end with the driver, and the sequential back end."""

import io
import sys
from collections.abc import Callable, Sequence
from contextlib import redirect_stderr, redirect_stdout
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple, TextIO

from FLAF.engine.backends.contract import JobLog, JobRequest, Worker
from FLAF.engine.core.jobs import Job, JobState, JobStatus
from FLAF.engine.records.workspace import Workspace
from FLAF.registry.options import Choices


class DriverHooks(NamedTuple):
    """What the driver gives to a back end whose jobs end with it."""

    worker: Worker
    #: To be called when a job has ended.
    wake: Callable[[], None]
    choices: Choices
    #: Whether the run uses no back end but `local`.
    only_local: bool


class LocalJobs:
    """Keeps the status and log of jobs that end with the driver. A job's id is its token."""

    def __init__(self, workspace: Workspace, worker: Worker, wake: Callable[[], None]) -> None:
        self._workspace = workspace
        self._worker = worker
        self._wake = wake
        self._statuses: dict[str, JobStatus] = {}

    def log_path(self, job: Job) -> Path:
        return self._workspace.job_folder(job.step, job.era) / job.log_name

    def set_status(self, token: str, status: JobStatus) -> None:
        self._statuses[token] = replace(status, job_id=token)

    def query(self, jobs: Sequence[Job]) -> dict[str, JobStatus]:
        return {
            job.token: self._statuses.get(job.token, JobStatus(JobState.ABSENT)) for job in jobs
        }

    def collect(self, job: Job) -> JobLog:
        path = self.log_path(job)
        try:
            return JobLog(str(path), path.read_text(errors="replace"))
        except OSError:
            return JobLog()

    def release(self, jobs: Sequence[Job]) -> None:
        for job in jobs:
            self._statuses.pop(job.token, None)


class SequentialBackend(LocalJobs):
    """Runs each job in the driver's own process, where prints show and a debugger works."""

    def submit(self, requests: Sequence[JobRequest]) -> dict[str, str]:
        for request in requests:
            path = self.log_path(request.job)
            path.parent.mkdir(parents=True, exist_ok=True)
            with (
                path.open("a", buffering=1, errors="backslashreplace") as log,
                redirect_stdout(Tee(sys.stdout, log)),
                redirect_stderr(Tee(sys.stderr, log)),
            ):
                code = self._worker(request.manifest, path)
            self.set_status(request.job.token, JobStatus(JobState.ENDED, exit_code=code))
        self._wake()
        return {request.job.token: request.job.token for request in requests}

    def cancel(self, jobs: Sequence[Job]) -> None:
        """Does nothing: every job has ended by the time `submit` returns."""

    def close(self) -> None:
        """Does nothing: no job outlives `submit`."""


class Tee(io.StringIO):
    """A text stream that writes both to the terminal and to a log."""

    def __init__(self, shown: TextIO, log: TextIO) -> None:
        super().__init__()
        self._shown = shown
        self._log = log

    def write(self, text: str) -> int:
        # A logging handler that a unit set up keeps this stream after its job.
        if not self._log.closed:
            self._log.write(text)
        return self._shown.write(text)

    def flush(self) -> None:
        self._shown.flush()

    def fileno(self) -> int:
        return self._shown.fileno()
