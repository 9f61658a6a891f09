"""Runs each job in the driver's own process, where prints show and a debugger works."""

import io
import sys
from collections.abc import Callable, Sequence
from contextlib import redirect_stderr, redirect_stdout
from typing import TextIO

from FLAF.engine.backends.contract import JobRequest, Worker
from FLAF.engine.backends.local import LocalJobs
from FLAF.engine.core.jobs import Job, JobState, JobStatus
from FLAF.engine.records.workspace import Workspace


class SequentialBackend(LocalJobs):
    def __init__(self, workspace: Workspace, worker: Worker, wake: Callable[[], None]) -> None:
        super().__init__(workspace)
        self._worker = worker
        self._wake = wake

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
        """Every job has ended by the time it is known."""

    def close(self) -> None:
        """Nothing outlives `submit`."""


class Tee(io.StringIO):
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
