"""Runs jobs in long-lived child processes. One that crashes takes only its own job with it."""

import multiprocessing
import os
import signal
import sys
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from multiprocessing.connection import Connection
from multiprocessing.process import BaseProcess
from pathlib import Path

from FLAF.engine.backends.contract import Backend, JobRequest, Worker
from FLAF.engine.backends.local import DriverHooks, LocalJobs, SequentialBackend
from FLAF.engine.core.jobs import Job, JobState, JobStatus
from FLAF.engine.interruption import interrupted_by
from FLAF.engine.records.workspace import Workspace

#: How long a child gets to remove its scratch folder before it is killed.
CLEAN_UP_SECONDS = 2.0


def open_local(workspace: Workspace, site: None, hooks: DriverHooks) -> Backend:
    """Makes the back end of --workflow local. A single worker needs no process of its own."""
    choices = hooks.choices
    # With other back ends in the run, even one local job needs a process, or it blocks polling.
    if hooks.only_local and choices.workers == 1 and not choices.fork_tasks:
        return SequentialBackend(workspace, hooks.worker, hooks.wake)
    return PoolBackend(workspace, hooks.worker, hooks.wake, reuse=not choices.fork_tasks)


@dataclass(eq=False)
class _Child:
    process: BaseProcess
    connection: Connection


class PoolBackend(LocalJobs):
    """Runs each job in an idle child process, or a new one. The driver limits the jobs at once."""

    def __init__(
        self, workspace: Workspace, worker: Worker, wake: Callable[[], None], *, reuse: bool = True
    ) -> None:
        super().__init__(workspace, worker, wake)
        self._reuse = reuse
        self._idle: list[_Child] = []
        self._busy: dict[str, _Child] = {}

    def submit(self, requests: Sequence[JobRequest]) -> dict[str, str]:
        for request in requests:
            token = request.job.token
            child = self._busy[token] = self._idle.pop() if self._idle else self._start()
            self.set_status(token, JobStatus(JobState.RUNNING))
            with suppress(OSError):  # if the child has died, `_await` finds that out
                child.connection.send((request.manifest, self.log_path(request.job)))
            threading.Thread(target=self._await, args=(token, child), daemon=True).start()
        return {request.job.token: request.job.token for request in requests}

    def cancel(self, jobs: Sequence[Job]) -> None:
        _end([child for job in jobs if (child := self._busy.get(job.token))])

    def close(self) -> None:
        _end([*list(self._busy.values()), *self._idle])
        self._idle.clear()

    def _start(self) -> _Child:
        # Forked, so that a child starts at once and has the functions of a user's script.
        context = multiprocessing.get_context("fork")
        ours, theirs = context.Pipe()
        process = context.Process(target=serve, args=(theirs, self._worker, os.getpid()))
        process.start()
        theirs.close()
        return _Child(process, ours)

    def _await(self, token: str, child: _Child) -> None:
        try:
            # A process that the job forked keeps the pipe open after the child has died.
            while not child.connection.poll(0.5):
                if not child.process.is_alive():
                    raise EOFError
            status = JobStatus(JobState.ENDED, exit_code=child.connection.recv())
        except (EOFError, OSError):
            _end([child])
            # None if `cancel` has reaped it in another thread, and not yet noted how it ended.
            code = child.process.exitcode
            status = death_status(-signal.SIGTERM if code is None else code)
        else:
            if self._reuse:
                self._idle.append(child)
            else:
                _end([child])
        del self._busy[token]
        self.set_status(token, status)
        self._wake()


def death_status(code: int) -> JobStatus:
    """Returns the status of a job whose process ended without an answer."""
    how = signal.strsignal(-code) if code < 0 else f"exit code {code}"
    return JobStatus(JobState.ENDED, exit_code=code, reason=f"Its process died: {how}.")


def _end(children: Sequence[_Child]) -> None:
    """Ends children and whatever they started."""
    for child in children:
        child.process.terminate()
    deadline = time.monotonic() + CLEAN_UP_SECONDS
    for child in children:
        child.process.join(max(deadline - time.monotonic(), 0))
        child.process.kill()
        with suppress(ProcessLookupError, PermissionError):
            if child.process.pid:
                os.killpg(child.process.pid, signal.SIGKILL)
        child.process.join()


def serve(connection: Connection, worker: Worker, driver: int) -> None:
    """A child's main loop: runs each job that it is sent, until the process `driver` is gone."""
    # In a group of its own, the child gets no Ctrl-C. The driver does, and ends the whole group.
    os.setpgid(0, 0)
    threading.Thread(target=_die_with, args=(driver,), daemon=True).start()
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    with suppress(KeyboardInterrupt, EOFError), interrupted_by(signal.SIGTERM):
        while True:
            manifest, log = connection.recv()
            _print_to(log)
            connection.send(worker(manifest, log))
    sys.exit(128 + signal.SIGTERM)  # 0 would say that a cancelled job had finished


def _print_to(log: Path) -> None:
    log.parent.mkdir(parents=True, exist_ok=True)
    with log.open("ab") as file:
        os.dup2(file.fileno(), 1)
        os.dup2(file.fileno(), 2)
    sys.stdout = sys.stderr = os.fdopen(1, "w", 1, errors="backslashreplace", closefd=False)


def _die_with(driver: int) -> None:
    """Kills this process group when the driver dies, so that nothing goes on writing outputs."""
    while os.getppid() == driver:
        time.sleep(0.1)
    os.killpg(0, signal.SIGKILL)
