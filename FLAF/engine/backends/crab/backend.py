"""Jobs on the CMS grid. The jobs of one submission, a group, form one CRAB task."""

import math
import shutil
import tempfile
import time
from collections import defaultdict
from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from FLAF.engine.backends.batch.backend import BatchBackend, Orphans
from FLAF.engine.backends.batch.staging import OUTPUT
from FLAF.engine.backends.contract import (
    BackendUnavailable,
    JobLog,
    JobRequest,
    SubmissionPostponed,
)
from FLAF.engine.backends.crab import refusals
from FLAF.engine.backends.crab.client import SUBMIT_SECONDS, CrabClient
from FLAF.engine.backends.crab.site import CrabSite
from FLAF.engine.backends.crab.status import CrabTaskStatus
from FLAF.engine.backends.crab.task import (
    MAX_JOBS,
    MAX_RUNTIME,
    group_of,
    kill_command,
    request_name,
    write_task,
)
from FLAF.engine.bundles.bundle_store import Bundles
from FLAF.engine.core.graph import Place
from FLAF.engine.core.jobs import Cause, Job, JobState, JobStatus, status_of_copies
from FLAF.engine.core.policy import HOUR, Grouping, StepPolicy
from FLAF.engine.records.workspace import Workspace
from FLAF.engine.storage.credentials import job_credentials
from FLAF.engine.storage.local import write_atomically
from FLAF.engine.usercode.variables import KEY_VARIABLE
from FLAF.errors import FlafError, UsageError
from FLAF.registry.options import JobOptions
from FLAF.text import counted

#: A file in a job's staged folder, with the id that the job will have once it is submitted.
_JOB_ID = "crab_id.txt"
_DAY = 24 * HOUR
#: CRAB removes a task's jobs on its 30th day.
_TASK_LIFETIME = 32 * _DAY
#: The longest time between status queries for a task that is to be killed.
_KILL_POLL_SECONDS = 30.0
#: Warn if a task lists no jobs after this long. Its first list usually comes within minutes.
_NO_SUMMARY_SECONDS = 2 * HOUR


class CrabBackend(BatchBackend[CrabSite]):
    """Runs jobs through CRAB. A job's id is `<request name>.<number>`.

    A job fetches its manifest from storage, so it cannot run once `release` has removed that.
    """

    def __init__(
        self, workspace: Workspace, site: CrabSite, bundles: Bundles | None = None
    ) -> None:
        super().__init__(workspace, site, bundles)
        self._client = CrabClient(site)
        self._checked_at = -math.inf
        #: The names of each request's tasks. The client repeats a request whose reply was lost,
        #: so there may be more than one.
        self._tasks: dict[str, list[str]] = {}
        #: The last status of each task, by its name, with the time of the query.
        self._statuses: dict[str, tuple[float, CrabTaskStatus]] = {}
        self._to_kill: set[str] = set()
        #: By task name and token, the failed jobs whose output has not yet been fetched from CRAB.
        self._failed: dict[str, dict[str, Job]] = defaultdict(dict)

    @property
    def grouping(self) -> Grouping:
        return Grouping(MAX_JOBS, self._site.wave_minutes * 60)

    def check_site(self) -> str:
        self._check_client()
        return "CRAB's settings, its client and the MyProxy credential are in order."

    def check(self, policy: StepPolicy, options: JobOptions, store: Place) -> None:
        if self._staging.bundles is None:
            raise UsageError(
                "CRAB jobs need bundles, which only an analysis has, and no task graph."
            )
        refusals.require_remote(store)
        refusals.check_limits(self._site, policy, options.n_cpus)
        refusals.check_interpreter(self._site)
        self._check_client()

    def submit(self, requests: Sequence[JobRequest]) -> dict[str, str]:
        jobs = [request.job for request in requests]
        ids = {job.token: f"{request_name(job)}.{n}" for n, job in enumerate(jobs, start=1)}
        with self._preparing(jobs):
            config = self._prepare(requests, ids)
        try:
            self._client.submit(config, self._marker(jobs[0]))
        except FlafError as error:
            shutil.rmtree(config.parent, ignore_errors=True)
            with suppress(OSError):
                self._marker(jobs[0]).unlink()
            if not isinstance(error, BackendUnavailable):
                self._unstage(jobs)
            raise
        return ids

    def query(self, jobs: Sequence[Job]) -> dict[str, JobStatus]:
        statuses = {job.token: self._ended[job.token] for job in jobs if job.token in self._ended}
        # CRAB may show a job of an expired task as running for ever, or no longer know it.
        reason = "CRAB removes a task's jobs after 30 days."
        for job in jobs:
            if job.token not in statuses and time.time() - job.submitted_at > _TASK_LIFETIME:
                statuses[job.token] = JobStatus(JobState.ENDED, job.job_id, reason=reason)
        groups = _by_request([job for job in jobs if job.token not in statuses])
        # Check this first: while `crab submit` is running, `crab tasks` may not list its task yet.
        for request in [name for name, own in groups.items() if self._is_being_submitted(own)]:
            statuses |= {job.token: JobStatus(JobState.IDLE) for job in groups.pop(request)}
        self._find_tasks(groups)
        for request, own in groups.items():
            if request in self._tasks:
                statuses |= self._query(self._tasks[request], own)
            else:
                statuses |= {job.token: _without_a_task(job) for job in own}
        return statuses

    def cancel(self, jobs: Sequence[Job]) -> None:
        groups = _by_request(jobs)
        self._find_tasks({n: own for n, own in groups.items() if not self._is_being_submitted(own)})
        for task in (task for request in groups for task in self._tasks.get(request, ())):
            self._kill(task)

    def collect(self, job: Job) -> JobLog:
        task = next((task for task, jobs in self._failed.items() if job.token in jobs), None)
        if task and not self._staging.logged_status(job):
            # A job that CRAB removed stored no log. Fetch CRAB's copies for the whole task at once.
            failed = {one.job_id.rpartition(".")[2]: one for one in self._failed.pop(task).values()}
            with suppress(FlafError, OSError):
                for number, output in self._client.outputs(task, list(failed)).items():
                    (self._staging.folder(failed[number]) / OUTPUT).write_text(output, "utf-8")
        return self._staging.collect(job)

    def release(self, jobs: Sequence[Job]) -> None:
        self._unstage(jobs)
        for job in jobs:
            for task in self._tasks.get(request_name(job), ()):
                self._failed[task].pop(job.token, None)
            with suppress(OSError):
                self._marker(job).unlink()

    def close(self) -> None:
        self._client.close()

    def _check_client(self) -> None:
        if time.monotonic() - self._checked_at > HOUR:
            self._client.check()
            self._checked_at = time.monotonic()

    def _orphans(self, step: str, era: str, known: Collection[str]) -> Orphans | None:
        self._check_client()
        prefix, alive = self._workspace.token_prefix(step, era), []
        for task in sorted(self._client.task_names(math.ceil(_TASK_LIFETIME / _DAY))):
            if not (group := group_of(task)).startswith(prefix) or group in known:
                continue
            # A finished task is listed for weeks and each query takes seconds, so note its end.
            note = self._workspace.job_folder(step, era) / f".{task.replace(':', '_')}.ended"
            if note.exists():
                continue
            if self._status(task).has_ended:
                write_atomically(note, b"")
            else:
                alive.append(task)
        if not alive:
            return None
        return Orphans(counted(len(alive), "CRAB task"), "; ".join(map(kill_command, alive)))

    def _prepare(self, requests: Sequence[JobRequest], ids: dict[str, str]) -> Path:
        """Writes the jobs' files, and returns the path of their task's new CRAB configuration."""
        self._check_client()
        refusals.require_remote_files(requests)
        requests = [
            replace(
                request, job=replace(request.job, runtime=min(request.job.runtime, MAX_RUNTIME))
            )
            for request in refusals.with_public_variables(requests, self._site)
        ]
        environment = {
            # Only the storage settings: the jobs' proxy comes from MyProxy, and no token is sent.
            **job_credentials((), 0).environment,
            **self._site.environment,
            KEY_VARIABLE: refusals.PUBLIC_KEY,
        }
        self._staging.stage(requests, environment)
        first, n_cpus = requests[0].job, requests[0].options.n_cpus
        staged = [self._staging.folder(request.job) for request in requests]
        try:
            for folder, job_id in zip(staged, ids.values(), strict=True):
                (folder / _JOB_ID).write_text(job_id)
            work = Path(tempfile.mkdtemp(prefix="flaf-crab-"))
            config = write_task(work, first, staged, n_cpus, self._site)
            self._marker(first).touch()
        except OSError as error:
            raise SubmissionPostponed(f"Cannot write the files of a CRAB task: {error}.") from None
        return config

    def _marker(self, job: Job) -> Path:
        """Returns the file that exists for as long as the client is submitting a job's task."""
        return self._workspace.job_folder(job.step, job.era) / f".{request_name(job)}.submitting"

    def _is_being_submitted(self, group: Sequence[Job]) -> bool:
        """Says whether the client of an earlier driver may still be submitting these jobs."""
        if group[0].job_id:
            return False
        try:
            return time.time() - self._marker(group[0]).stat().st_mtime < SUBMIT_SECONDS
        except FileNotFoundError:
            return False
        except OSError as error:
            raise BackendUnavailable(f"Cannot tell if a submission has ended: {error}.") from None

    def _find_tasks(self, groups: dict[str, list[Job]]) -> None:
        """Finds the CRAB task names for the request names that have none yet, in one query."""
        if unknown := groups.keys() - self._tasks.keys():
            age = time.time() - min(groups[request][0].submitted_at for request in unknown)
            names = sorted(self._client.task_names(math.ceil(age / _DAY) + 1))
            for request in unknown:
                if tasks := [name for name in names if name.endswith(f"_crab_{request}")]:
                    self._tasks[request] = tasks

    def _query(self, tasks: list[str], jobs: list[Job]) -> dict[str, JobStatus]:
        found = {task: self._status(task) for task in tasks}
        kept, *surplus = tasks = sorted(tasks, key=lambda task: found[task].is_refused)
        for task in (*surplus, kept) if found[kept].is_abandoned else surplus:
            with suppress(BackendUnavailable):  # its jobs count as alive until a kill has worked
                self._kill(task)
        statuses = {}
        for job in jobs:
            job_id = job.job_id or self._staged_id(job)
            status = status_of_copies([found[task].job_status(job_id) for task in tasks])
            is_late = not found[kept].jobs and time.time() - job.submitted_at > _NO_SUMMARY_SECONDS
            if is_late and status.state is JobState.IDLE:
                reason = (
                    f"CRAB has reported no job of {kept} for hours ({found[kept].server}). "
                    "If that lasts, use `flaf cancel` and run again."
                )
                status = replace(status, reason=reason)
            statuses[job.token] = status
            if status.state is JobState.ENDED:
                self._ended[job.token] = status
                if status.exit_code != 0 and status.cause is not Cause.REFUSED:
                    self._failed[kept][job.token] = replace(job, job_id=job_id)
        return statuses

    def _status(self, task: str) -> CrabTaskStatus:
        """Returns a task's status, cached, since CRAB updates it only every few minutes."""
        keep = self._site.status_minutes * 60
        if task in self._to_kill:
            keep = min(keep, _KILL_POLL_SECONDS)
        asked_at, status = self._statuses.get(task, (0.0, None))
        if status is None or (not status.is_over and time.monotonic() - asked_at >= keep):
            self._statuses[task] = time.monotonic(), self._client.status(task)
        return self._statuses[task][1]

    def _kill(self, task: str) -> None:
        """Kills a task if the server accepts that now. A second request would restart the kill."""
        self._to_kill.add(task)
        status = self._status(task)
        if status.can_be_killed and not status.is_over:
            # Even if this kill fails, no other is sent before the server gives a new status.
            self._statuses[task] = time.monotonic(), replace(status, server="NEW on command KILL")
            self._client.kill(task)

    def _staged_id(self, job: Job) -> str:
        try:
            return (self._staging.folder(job) / _JOB_ID).read_text()
        except OSError as error:
            raise BackendUnavailable(f"Cannot tell a job's number in its task: {error}.") from None


def _by_request(jobs: Sequence[Job]) -> dict[str, list[Job]]:
    groups = defaultdict(list)
    for job in jobs:
        groups[request_name(job)].append(job)
    return dict(groups)


def _without_a_task(job: Job) -> JobStatus:
    """Returns the status of a job whose task is not listed. Raises if it may be another user's."""
    if job.job_id:
        raise BackendUnavailable(
            f"`crab tasks` does not list {request_name(job)}. Only the user who submitted a task "
            "can follow it: is the proxy theirs?"
        )
    return JobStatus(JobState.ABSENT)
