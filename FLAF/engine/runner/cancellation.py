"""Cancels batch jobs. A job's record is kept until the job can no longer write any output."""

import time
from collections.abc import Sequence
from contextlib import closing
from dataclasses import replace

from FLAF.engine.backends.contract import Backend
from FLAF.engine.core.jobs import Job
from FLAF.engine.core.machine.messages import EndedJob
from FLAF.engine.records.history import record_jobs
from FLAF.engine.records.jobfiles import read_jobs, require_own, write_jobs
from FLAF.engine.records.workspace import Workspace
from FLAF.engine.runner.assignment import BackendMaker
from FLAF.engine.runner.shell import with_log
from FLAF.errors import RunStopped

_WAIT_SECONDS = 600.0


def cancel_jobs(workspace: Workspace, jobs: Sequence[Job], backend: BackendMaker) -> int:
    """Cancels the jobs, and returns how many were alive. The caller holds their eras' leases."""
    require_own(workspace, jobs)
    alive = 0
    for name in sorted({job.backend for job in jobs}):
        with closing(backend(name, lambda: None)) as system:
            alive += _cancel_on(workspace, system, [job for job in jobs if job.backend == name])
    return alive


def _require_whole_groups(workspace: Workspace, backend: Backend, jobs: Sequence[Job]) -> None:
    """Raises if removing the live ones of these jobs would take other live jobs with them."""
    tokens, groups = {job.token for job in jobs}, {job.group for job in jobs if job.group}
    stages = {job.stage for job in jobs if job.group}
    members = [job for job in read_jobs(workspace, stages) if job.group in groups]
    if all(job.token in tokens for job in members):
        return
    statuses = backend.query(members)
    alive = [j for j in members if not statuses[j.token].state.is_over]
    to_remove = {job.group for job in alive if job.token in tokens}
    if others := [job for job in alive if job.group in to_remove and job.token not in tokens]:
        first = others[0]
        raise RunStopped(
            f"{first.backend} can remove these jobs only together with {len(others)} others of "
            f"{first.step} {first.era}, so none was removed. `flaf cancel` removes all of an era."
        )


def _cancel_on(workspace: Workspace, backend: Backend, jobs: Sequence[Job]) -> int:
    deadline, pause = time.monotonic() + _WAIT_SECONDS, 0.5
    removed: set[str] = set()
    _require_whole_groups(workspace, backend, jobs)
    while True:
        statuses = backend.query(jobs)
        jobs = [replace(job, job_id=job.job_id or statuses[job.token].job_id) for job in jobs]
        alive = [j for j in jobs if not statuses[j.token].state.is_over]
        if not alive:
            break
        if time.monotonic() > deadline:
            raise RunStopped(f"{len(alive)} jobs are still being removed. Try again later.")
        backend.cancel(alive)
        removed |= {job.token for job in alive}
        time.sleep(pause)
        pause = min(2 * pause, 15)

    ended = [
        EndedJob(
            replace(job, ended_at=time.time()), with_log(backend, job, statuses[job.token]), (), {}
        )
        for job in jobs
    ]
    record_jobs(workspace, ended)
    backend.release(jobs)
    for step, era, name in {job.job_file for job in jobs}:
        recorded = read_jobs(workspace, [(step, era)])
        kept = [job for job in recorded if job.backend == name and job.token not in statuses]
        write_jobs(workspace, step, era, name, kept, sync=True)
    return len(removed)
