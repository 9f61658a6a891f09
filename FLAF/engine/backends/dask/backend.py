"""Jobs as Dask tasks. They end with the driver, and their workers share its disks."""

import os
import pickle
import re
import sys
import time
import uuid
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, ExitStack, suppress
from functools import partial
from typing import Any

from FLAF import search_path
from FLAF.engine.backends.contract import (
    BackendUnavailable,
    JobRequest,
    SubmissionPostponed,
    Worker,
)
from FLAF.engine.backends.dask.clusters import DaskSite, open_client
from FLAF.engine.backends.dask.hosting import DriverSession, host_job, stop_jobs
from FLAF.engine.backends.local import DriverHooks, LocalJobs
from FLAF.engine.core.jobs import Cause, Job, JobState, JobStatus
from FLAF.engine.records.workspace import Workspace
from FLAF.errors import ConfigError
from FLAF.text import one_line

#: How long to wait for a finished job's result, and for workers to confirm that jobs have stopped.
_GATHER_SECONDS = 10
_STOP_SECONDS = 60
#: How often the scheduler is asked whether it has workers.
WORKER_CHECK_SECONDS = 20.0
#: Workers that dask-jobqueue has submitted may wait this long in their batch system's queue.
_QUEUE_SECONDS = 3600.0
_NO_WORKERS = (
    "The Dask cluster has no workers. Start some, or read their logs: those of a cluster under "
    "dask.clusters are in ~/.flaf/dask-logs."
)


def open_dask(workspace: Workspace, site: DaskSite, hooks: DriverHooks) -> "DaskBackend":
    connect = partial(open_client, site, hooks.choices.workers)
    reuse = not hooks.choices.fork_tasks
    wait = _QUEUE_SECONDS if site.cluster else 0.0
    return DaskBackend(workspace, hooks.worker, hooks.wake, connect, reuse=reuse, worker_wait=wait)


class DaskBackend(LocalJobs):
    """Runs jobs on Dask. `connect` gives a client at the first job, and after a lost scheduler.

    Only the calling thread changes a job's status, and its future is dropped when it ends. So each
    job ends exactly once, whatever Dask does.
    """

    def __init__(
        self,
        workspace: Workspace,
        worker: Worker,
        wake: Callable[[], None],
        connect: Callable[[], AbstractContextManager[Any]],
        *,
        reuse: bool = True,
        worker_wait: float = 0.0,
    ) -> None:
        super().__init__(workspace, worker, wake)
        self._connect = connect
        self._run = DriverSession(
            name=f"flaf-{uuid.uuid4().hex}",
            python=sys.executable,
            search_path=search_path.absolute(),
            folder=os.getcwd(),
            worker=pickle.dumps(worker),
            reuse=reuse,
        )
        self._connection = ExitStack()
        self._client: Any = None
        #: Whether a working connection has broken. A failure to reconnect then counts as temporary.
        self._was_lost = False
        self._futures: dict[str, Any] = {}
        #: The keys of tasks that a worker has taken up. Dask's own thread adds to it.
        self._started: set[str] = set()
        #: How long a cluster may have no workers before its jobs count as unable to start.
        self._worker_wait = worker_wait
        self._next_check = time.monotonic() + WORKER_CHECK_SECONDS
        self._no_workers_since: float | None = None

    def submit(self, requests: Sequence[JobRequest]) -> dict[str, str]:
        client = self._connected()
        for request in requests:
            job, log = request.job, self.log_path(request.job)
            # Dask runs a key once and shares its result, so no two submissions may have the same.
            key = f"{re.sub(r'[^A-Za-z0-9_]', '_', job.step)}-{uuid.uuid4().hex}"
            spec = pickle.dumps((request.manifest, log))
            try:
                future = client.submit(
                    host_job, self._run, spec, str(log), key=key, priority=request.options.priority
                )
            except Exception as error:
                # The task may have been sent. Dask drops one without a future: wait until it has.
                with suppress(BackendUnavailable):
                    self._stop([], [key])
                self.set_status(job.token, _lost("Dask did not take the job", error))
                continue
            self._futures[job.token] = future
            self.set_status(job.token, JobStatus(JobState.IDLE))
            future.add_done_callback(lambda _: self._wake())
        return {request.job.token: request.job.token for request in requests}

    def query(self, jobs: Sequence[Job]) -> dict[str, JobStatus]:
        for job in jobs:
            if (future := self._futures.get(job.token)) is None:
                continue
            if future.done() or self._client.status == "closed":
                self._gather(job.token, future)
            elif future.key in self._started:
                self._started.remove(future.key)
                self.set_status(job.token, JobStatus(JobState.RUNNING))
        statuses = super().query(jobs)
        waiting = [token for token in statuses if token in self._futures]
        if not waiting:
            self._no_workers_since = None
        elif (seconds := self._seconds_without_workers()) is not None:
            cause = Cause.REFUSED if seconds >= self._worker_wait else None
            statuses |= {t: JobStatus(JobState.IDLE, t, None, cause, _NO_WORKERS) for t in waiting}
        return statuses

    def _seconds_without_workers(self) -> float | None:
        """Returns for how long the cluster has had no workers, or None if it has some."""
        now = time.monotonic()
        if now >= self._next_check:
            self._next_check = now + WORKER_CHECK_SECONDS
            with suppress(OSError, RuntimeError):  # a lost scheduler shows in the futures
                has_workers = bool(self._client.nthreads())
                self._no_workers_since = None if has_workers else self._no_workers_since or now
        return self._no_workers_since and now - self._no_workers_since

    def cancel(self, jobs: Sequence[Job]) -> None:
        futures = {
            job.token: self._futures[job.token] for job in jobs if job.token in self._futures
        }
        if futures:
            self._stop(list(futures.values()))
        for token in futures:
            self._finish(token, JobStatus(JobState.ENDED, reason="It was cancelled."))

    def release(self, jobs: Sequence[Job]) -> None:
        with suppress(BackendUnavailable):
            self.cancel(jobs)
        super().release(jobs)

    def close(self) -> None:
        if self._client is None:
            return
        with suppress(BackendUnavailable):
            self._stop(list(self._futures.values()), dismiss=True)
        for token in list(self._futures):
            self._finish(token, JobStatus(JobState.ENDED, reason="Its Dask client was closed."))
        if self._client.status == "running":
            self._client.unsubscribe_topic(self._run.name)
        self._client = None
        self._connection.close()

    def _connected(self) -> Any:
        if self._client is not None and self._client.status != "running":
            self._was_lost = True
            self.close()
        if self._client is None:
            try:
                self._client = self._connection.enter_context(self._connect())
            except ConfigError as error:
                if self._was_lost:
                    raise SubmissionPostponed(str(error)) from None
                raise
            self._client.subscribe_topic(self._run.name, lambda event: self._started.add(event[1]))
        return self._client

    def _gather(self, token: str, future: Any) -> None:
        try:
            status = future.result(_GATHER_SECONDS)
        except Exception as error:
            if isinstance(error, TimeoutError) and not future.done():
                return  # its worker died with the result, and Dask runs the job again
            self._stop([future])
            status = _lost("Dask lost the job", error)
        self._finish(token, status)

    def _stop(self, futures: list[Any], keys: Sequence[str] = (), dismiss: bool = False) -> None:
        """Stops jobs, and waits until they write no more. A lost scheduler stops them itself."""
        if self._client.status != "running":
            return
        keys = [*keys, *(future.key for future in futures)]
        try:
            self._client.cancel(futures)
            run = self._run.name if dismiss else ""
            self._client.run(
                stop_jobs, keys, run, on_error="ignore", callback_timeout=_STOP_SECONDS
            )
        except Exception as error:
            raise BackendUnavailable(_lost("Dask did not stop the jobs", error).reason) from None

    def _finish(self, token: str, status: JobStatus) -> None:
        future = self._futures.pop(token)
        self._started.discard(future.key)
        self.set_status(token, status)
        future.release()


def _lost(what: str, error: Exception) -> JobStatus:
    return JobStatus(JobState.ENDED, reason=f"{what}: {type(error).__name__}: {one_line(error)}")
