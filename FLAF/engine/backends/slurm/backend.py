"""Jobs on a Slurm cluster, whose nodes share the analysis folder with the submit host."""

import os
import re
from collections.abc import Collection, Sequence
from contextlib import suppress
from functools import cached_property
from pathlib import Path

from FLAF.engine.backends.batch.backend import BatchBackend, CommandResult, Orphans, credentials_for
from FLAF.engine.backends.contract import (
    BackendUnavailable,
    JobRequest,
    SubmissionPostponed,
    TooManyJobs,
)
from FLAF.engine.backends.slurm import cluster
from FLAF.engine.backends.slurm.cluster import job_name
from FLAF.engine.backends.slurm.site import SlurmSite
from FLAF.engine.backends.slurm.status import SlurmRow, job_status, limit_status
from FLAF.engine.core.jobs import Job, JobState, JobStatus
from FLAF.engine.storage.local import replacing
from FLAF.errors import FlafError, UsageError
from FLAF.text import counted

_NO_ANSWER = re.compile(r"timed? ?out|unable to contact|communication|zero bytes|socket", re.I)
_QUEUE_FULL = re.compile(r"(Max|Grp)Submit|temporarily", re.I)
#: Folders that each node has its own of, so that a job cannot see the submit host's files there.
_UNSHARED = ("/tmp/", "/var/tmp/", "/run/", "/dev/shm/")
_DAY = 86400.0


class SlurmBackend(BatchBackend[SlurmSite]):
    """Runs jobs on a Slurm cluster. A job's id is `<number>@<cluster>`."""

    def check_site(self) -> str:
        cluster.queue([os.getuid()])
        return f"The Slurm cluster {self._cluster} answers."

    def submit(self, requests: Sequence[JobRequest]) -> dict[str, str]:
        jobs = [request.job for request in requests]
        ids: dict[str, str] = {}
        with self._preparing(jobs):
            self._stage(requests)
        # One sbatch per job and no job array, since each job has its own limits and name.
        for request in requests:
            reply = cluster.sbatch(request, self._staging.folder(request.job), self._site)
            found = re.search(r"^(\d+)(;\S+)?$", reply.output, re.M)
            if reply.code or not found:
                raise self._failure(reply, bool(ids), jobs)
            ids[request.job.token] = f"{found[1]}@{self._cluster}"
        return ids

    def query(self, jobs: Sequence[Job]) -> dict[str, JobStatus]:
        unsure = [job for job in jobs if job.token not in self._ended]
        queued = self._queued(unsure)
        past = self._history([job for job in unsure if job.token not in queued])
        statuses = {}
        for job in unsure:
            if row := queued.get(job.token):
                status = job_status(row, self._cluster)
            else:
                status = self._after_the_queue(job, past.get(job_name(job)))
            if status.state.is_over and status.exit_code != 0:
                job_id, output = status.job_id or job.job_id, self._staging.output(job)
                status = limit_status(job_id, output, status.stopped_at) or status
            if status.state is JobState.ENDED:
                self._ended[job.token] = status
            statuses[job.token] = status
        return {job.token: statuses.get(job.token) or self._ended[job.token] for job in jobs}

    def cancel(self, jobs: Sequence[Job]) -> None:
        # The numbers come from the queue, since Slurm may have given a recorded one to another job.
        cluster.remove([row.number for row in self._queued(jobs).values() if not row.has_ended])

    def release(self, jobs: Sequence[Job]) -> None:
        with suppress(FlafError):
            self.cancel([job for job in jobs if job.token not in self._ended])
        # Without its files, a job whose submission is still on its way has nothing to run.
        self._unstage(jobs)

    def _orphans(self, step: str, era: str, known: Collection[str]) -> Orphans | None:
        prefix = self._workspace.token_prefix(step, era)
        rows = {name.rpartition(".")[2]: row for name, row in cluster.queue([os.getuid()]).items()}
        numbers = sorted(
            row.number
            for token, row in rows.items()
            if token.startswith(prefix) and token not in known and not row.has_ended
        )
        if not numbers:
            return None
        return Orphans(counted(len(numbers), "job"), f"scancel {' '.join(numbers)}")

    def _stage(self, requests: Sequence[JobRequest]) -> None:
        credentials = credentials_for(requests)
        environment: dict[str, object] = dict(credentials.environment)
        if credentials.proxy:
            environment["X509_USER_PROXY"] = _for_the_nodes(credentials.proxy)
        environment |= self._site.environment
        token_file = _for_the_nodes(credentials.token_file) if credentials.token_file else ""
        self._staging.stage(requests, environment, self._cluster, token_file)

    def _failure(self, reply: CommandResult, has_ids: bool, jobs: list[Job]) -> FlafError:
        """Returns the error for a failed submission: BackendUnavailable if a job may be queued."""
        unclear = has_ids or reply.code <= 0 or _NO_ANSWER.search(reply.message)
        # Slurm lists some jobs that it has refused, as failed.
        if unclear or any(row.state != "FAILED" for row in self._queued(jobs).values()):
            return reply.failure()
        self._unstage(jobs)
        if _QUEUE_FULL.search(reply.message):
            return TooManyJobs(f"The queue takes no more jobs for now: {reply.message}")
        return UsageError(
            f"Slurm refused the jobs: {reply.message.rstrip('.')}. Site settings are under "
            "`slurm` in global.yaml."
        )

    def _queued(self, jobs: Sequence[Job]) -> dict[str, SlurmRow]:
        """Returns the queue's rows for these jobs by token, from one squeue."""
        if not jobs:
            return {}
        rows = cluster.queue({os.getuid(), *map(self._submitter, jobs)})
        for job in jobs:
            if job_name(job) not in rows:
                self._require_this_cluster(job)
        return {job.token: rows[name] for job in jobs if (name := job_name(job)) in rows}

    def _submitter(self, job: Job) -> int:
        """Returns the user who submitted a job, who may be a colleague."""
        try:
            return self._staging.folder(job).stat().st_uid
        except FileNotFoundError:
            return os.getuid()
        except OSError as error:
            raise BackendUnavailable(f"Cannot tell whose job this is: {error}.") from None

    def _require_this_cluster(self, job: Job) -> None:
        """Raises if a job was sent to another cluster, where it may still be running."""
        name = self._scheduler_of(job, "cluster")
        if name and name != self._cluster:
            raise UsageError(
                f"Jobs of {job.step} {job.era} were sent to the Slurm cluster {name}, and this "
                f"host talks to {self._cluster}. Run this on a submit host of {name}."
            )

    def _history(self, jobs: Sequence[Job]) -> dict[str, JobStatus]:
        """Asks sacct how jobs ended, by their names. Without an answer, it returns nothing."""
        rows = {}
        if jobs:
            with suppress(FlafError):
                since = min(job.submitted_at for job in jobs) - _DAY
                rows = cluster.history([job_name(job) for job in jobs], since)
        # sacct may lag, and show a job as running that has left the queue.
        return {name: job_status(row, self._cluster) for name, row in rows.items() if row.has_ended}

    @cached_property
    def _cluster(self) -> str:
        return cluster.cluster_name()


def _for_the_nodes(credential: Path) -> str:
    """Returns a path that the nodes can read, copying a host-local file to the home folder."""
    if not str(credential).startswith(_UNSHARED):
        return str(credential)
    # Outside the analysis, so that no bundle can pack it and no colleague can read it.
    copy = Path.home() / ".flaf" / credential.name
    try:
        copy.parent.mkdir(mode=0o700, exist_ok=True)
        with replacing(copy) as part:
            part.touch(mode=0o600)
            part.write_bytes(credential.read_bytes())
    except OSError as error:
        raise SubmissionPostponed(f"Cannot copy {credential} to {copy}: {error}.") from None
    return str(copy)
