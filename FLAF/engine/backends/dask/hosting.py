"""Runs on a Dask worker: each task starts its job in a child process, and waits for it.

A thread would not do: a job changes the working folder and modules, and must be stoppable.
"""

import asyncio
import os
import signal
import subprocess
import threading
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from multiprocessing import Pipe
from multiprocessing.connection import Connection
from pathlib import Path

from FLAF.engine.backends.pool import CLEAN_UP_SECONDS, death_status
from FLAF.engine.core.jobs import JobState, JobStatus
from FLAF.engine.usercode import variables

_POLL_SECONDS = 0.1
#: How long an idle child waits for another job before it exits, in case the driver has died.
_IDLE_SECONDS = 60.0
_STOPPED = JobStatus(JobState.ENDED, reason="Its Dask task was ended.")
_CHILD = """
import sys
from multiprocessing.connection import Connection
connection = Connection(int(sys.argv[1]))
sys.path[:] = connection.recv()
from FLAF.engine.backends.pool import serve
serve(connection, connection.recv(), int(sys.argv[2]))
"""


@dataclass(frozen=True)
class DriverSession:
    """What a worker needs to run jobs with the driver's software, whatever its own is."""

    #: Identifies the run. Workers announce each job's start under this Dask event topic.
    name: str
    python: str
    search_path: tuple[str, ...]
    folder: str
    #: A pickled `Worker`.
    worker: bytes
    #: Whether a process may run several jobs, one after the other.
    reuse: bool
    #: Decrypts the environment variables in the jobs' manifests.
    key: str = variables.KEY


@dataclass(eq=False)
class _HostedProcess:
    run: str
    process: subprocess.Popen[bytes]
    connection: Connection


# Globals are the only state that the tasks of one Dask worker share.
_lock = threading.Lock()
_idle: dict[_HostedProcess, threading.Timer] = {}
#: By the key of each running task, the event that tells it to stop.
_running: dict[str, threading.Event] = {}
#: The keys of stopped tasks, which may still start before the scheduler's cancellation arrives.
_refused: deque[str] = deque(maxlen=20_000)


def host_job(run: DriverSession, spec: bytes, log: str) -> JobStatus:
    """Runs one job as a Dask task. `spec` is the pickled manifest and log path.

    The job is ended if the task is cancelled. Once this returns, the job writes no more.
    """
    from distributed import Status, get_worker

    worker = get_worker()
    key = worker.get_current_task()
    stop = _running[key] = threading.Event()
    if key in _refused:
        stop.set()

    def wanted() -> bool:
        task = worker.state.tasks.get(key)
        closing = worker.status in (Status.closing, Status.closed, Status.failed)
        return bool(task and task.state != "cancelled" and not closing and not stop.is_set())

    try:
        worker.log_event(run.name, key)
        return _run_in_child(run, spec, Path(log), wanted) if wanted() else _STOPPED
    finally:
        _running.pop(key, None)


async def stop_jobs(keys: list[str], dismissed_run: str = "") -> None:
    """Stops these tasks' jobs and waits for that. Also ends `dismissed_run`'s idle processes."""
    _refused.extend(keys)
    for stop in filter(None, map(_running.get, keys)):
        stop.set()
    while any(key in _running for key in keys):
        await asyncio.sleep(0.02)
    for child in list(_idle):
        if child.run == dismissed_run:
            await asyncio.to_thread(_dismiss, child)


def _run_in_child(
    run: DriverSession, spec: bytes, log: Path, wanted: Callable[[], bool]
) -> JobStatus:
    child = _take_idle(run) or _start(run, log)
    try:
        child.connection.send_bytes(spec)
        while not child.connection.poll(_POLL_SECONDS):
            if not wanted():
                _end(child)
                return _STOPPED
            if child.process.poll() is not None:
                raise EOFError  # a process that the job started keeps the pipe open
        code = child.connection.recv()
    except (EOFError, OSError):
        _end(child)
        return death_status(child.process.returncode)
    if run.reuse:
        _keep_idle(child)
    else:
        _end(child)
    return JobStatus(JobState.ENDED, exit_code=code)


def _start(run: DriverSession, log: Path) -> _HostedProcess:
    ours, theirs = Pipe()
    log.parent.mkdir(parents=True, exist_ok=True)
    with theirs, log.open("ab") as output:
        process = subprocess.Popen(
            [run.python, "-P", "-c", _CHILD, str(theirs.fileno()), str(os.getpid())],
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            cwd=run.folder,
            env=os.environ | {variables.KEY_VARIABLE: run.key},
            pass_fds=[theirs.fileno()],
            process_group=0,
        )
    with suppress(OSError):  # if the child has died, its first job finds that out
        ours.send(run.search_path)
        ours.send_bytes(run.worker)
    return _HostedProcess(run.name, process, ours)


def _take_idle(run: DriverSession) -> _HostedProcess | None:
    """Returns an idle process of this run. Another run's may hold outdated modules."""
    with _lock:
        for child in _idle:
            if child.run == run.name and child.process.poll() is None:
                _idle.pop(child).cancel()
                return child
    return None


def _keep_idle(child: _HostedProcess) -> None:
    with _lock:
        timer = _idle[child] = threading.Timer(_IDLE_SECONDS, _dismiss, [child])
        timer.daemon = True
        timer.start()


def _dismiss(child: _HostedProcess) -> None:
    with _lock:
        timer = _idle.pop(child, None)
    if timer:
        timer.cancel()
        _end(child)


def _end(child: _HostedProcess) -> None:
    """Ends a child and whatever it started."""
    child.process.terminate()
    with suppress(subprocess.TimeoutExpired):
        child.process.wait(CLEAN_UP_SECONDS)
    with suppress(ProcessLookupError, PermissionError):
        os.killpg(child.process.pid, signal.SIGKILL)
    child.process.wait()
    child.connection.close()
