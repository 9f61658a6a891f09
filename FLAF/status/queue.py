"""Reads the recorded jobs and asks their batch systems, without loading the analysis."""

from collections.abc import Callable, Collection, Sequence
from typing import NamedTuple, TypeVar

from FLAF.config.layers import read_globals
from FLAF.config.records import Overrides
from FLAF.config.validation import validate
from FLAF.engine.backends.contract import Backend
from FLAF.engine.core.jobs import Job, JobState, JobStatus
from FLAF.engine.records.jobfiles import read_jobs
from FLAF.engine.records.lease import Lease, LeaseHolder, current_holder
from FLAF.engine.records.workspace import Workspace
from FLAF.engine.runner.assignment import open_backend
from FLAF.errors import FlafError
from FLAF.registry.backends import BATCH_BACKENDS
from FLAF.status.versions import stages_of
from FLAF.steps.planning.plan import split_eras

T = TypeVar("T")


class LiveJob(NamedTuple):
    job: Job
    status: JobStatus


class Queue(NamedTuple):
    jobs: list[LiveJob]
    #: The live driver of each era that has one.
    drivers: dict[str, LeaseHolder]
    #: A message for each batch system that did not answer. Its jobs show their recorded state.
    unanswered: list[str]


def read_queue(workspace: Workspace, eras: Collection[str], now: float) -> Queue:
    """Asks each batch system once, and changes nothing."""
    drivers = {era: held for era in eras if (held := current_holder(workspace, era, now))}
    recorded = read_jobs(workspace, stages_of(workspace, eras))
    # Jobs outside a batch system ended with the driver that recorded them.
    jobs = [
        LiveJob(job, JobStatus(JobState.RUNNING, job.job_id))
        for job in recorded
        if job.backend not in BATCH_BACKENDS and drivers.keys() & split_eras(job.era)
    ]
    unanswered = []
    for name in BATCH_BACKENDS:
        if own := [job for job in recorded if job.backend == name]:
            try:
                statuses = _backend(workspace, own[0].era, name).query(own)
            except FlafError as error:
                statuses = {job.token: _as_recorded(job) for job in own}
                unanswered.append(f"{name} did not answer, so running jobs count as idle. {error}")
            jobs += [LiveJob(job, statuses[job.token]) for job in own]
    return Queue(jobs, drivers, unanswered)


def cancel_recorded(workspace: Workspace, eras: Sequence[str]) -> int:
    """Removes the batch jobs of all steps in these eras, and returns how many were alive."""
    from FLAF.engine.runner.cancellation import cancel_jobs

    def batch_jobs() -> list[Job]:
        jobs = read_jobs(workspace, stages_of(workspace, eras))
        return [job for job in jobs if job.backend in BATCH_BACKENDS]

    def backend(name: str, _: Callable[[], None]) -> Backend:
        return _backend(workspace, eras[0], name)

    if not workspace.data.is_dir():
        return 0
    leased = {*eras, *(job.era for job in batch_jobs())}
    with Lease(workspace, leased):
        return cancel_jobs(workspace, [j for j in batch_jobs() if _within(j, leased)], backend)


def _within(job: Job, leased: set[str]) -> bool:
    return set(split_eras(job.era)) <= {single for era in leased for single in split_eras(era)}


def _as_recorded(job: Job) -> JobStatus:
    state = JobState.ENDED if job.ended_at else JobState.HELD if job.held_since else JobState.IDLE
    return JobStatus(state, job.job_id, cause=job.cause, reason=job.reason)


def _backend(workspace: Workspace, era: str, name: str) -> Backend:
    def site(key: str, schema: type[T]) -> T:
        """Return a back end's settings. If the config is broken, the defaults are enough."""
        try:
            layers = read_globals(workspace.root, split_eras(era)[0], Overrides())
            return validate(layers.values.get(key) or {}, schema, layers.place(key))
        except FlafError:
            return schema()

    return open_backend(workspace, site, name)
