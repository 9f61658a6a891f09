"""Jobs on an HTCondor pool. A restarted driver finds them by the queue and their files."""

import re
import shlex
import time
from collections import defaultdict
from collections.abc import Collection, Sequence
from contextlib import suppress
from functools import cached_property
from pathlib import Path

from FLAF.engine.backends.batch.backend import BatchBackend, CommandResult, Orphans, credentials_for
from FLAF.engine.backends.batch.script import STOPPED_EXIT_CODE
from FLAF.engine.backends.contract import BackendUnavailable, JobLog, JobRequest, TooManyJobs
from FLAF.engine.backends.htcondor.description import TOKEN, SubmitExtras, describe
from FLAF.engine.backends.htcondor.matching import MatchChecker
from FLAF.engine.backends.htcondor.schedd import (
    Schedd,
    default_schedd,
    job_status,
    sends_credentials,
)
from FLAF.engine.backends.htcondor.sharing import share_folders, written_folders
from FLAF.engine.backends.htcondor.site import CondorSite
from FLAF.engine.bundles.bundle_store import Bundles
from FLAF.engine.core.jobs import Job, JobState, JobStatus
from FLAF.engine.records.workspace import Workspace
from FLAF.engine.storage.local import replacing, write_atomically
from FLAF.engine.storage.renewal import find_ticket
from FLAF.errors import FlafError, UsageError
from FLAF.text import counted

_NO_ANSWER = re.compile(r"failed to connect|can't find address|timed? ?out|CEDAR:|SECMAN:", re.I)
_QUEUE_FULL = re.compile(r"MAX_JOBS_(PER_OWNER|SUBMITTED)")


class HTCondorBackend(BatchBackend[CondorSite]):
    """Runs jobs on an HTCondor pool. A job's id is `<cluster>.<proc>@<schedd>`."""

    def __init__(
        self, workspace: Workspace, site: CondorSite, bundles: Bundles | None = None
    ) -> None:
        super().__init__(workspace, site, bundles)
        #: By token, the jobs that have ended and stay in the queue until their output is fetched.
        self._spooled: dict[str, Job] = {}
        self._matches = MatchChecker()

    def check_site(self) -> str:
        schedd = self._schedd()
        schedd.alive("false")
        if self._kerberos and not ((ticket := find_ticket()) and ticket.end > time.time()):
            raise UsageError(f"Jobs on {schedd.name} need your Kerberos ticket. Run `kinit`.")
        return f"The schedd {schedd.name} answers."

    def submit(self, requests: Sequence[JobRequest]) -> dict[str, str]:
        requests = sorted(requests, key=lambda request: request.job.memory_mb is not None)
        jobs = [request.job for request in requests]
        with self._preparing(jobs):
            schedd = self._schedd()
            description = self._prepare(requests, schedd)
        reply = schedd.submit(description, requests[0].options.spool, self._workspace.data)
        ranges = re.findall(r"^(\d+)\.(\d+) - \d+\.(\d+)", reply.output, re.M)
        ids = [
            f"{cluster}.{proc}@{schedd.name}"
            for cluster, first, last in ranges
            for proc in range(int(first), int(last) + 1)
        ]
        if reply.code or len(ids) != len(jobs):
            raise self._failure(reply, bool(ids), jobs, description)
        return {job.token: job_id for job, job_id in zip(jobs, ids, strict=True)}

    def query(self, jobs: Sequence[Job]) -> dict[str, JobStatus]:
        statuses = {job.token: self._ended[job.token] for job in jobs if job.token in self._ended}
        for schedd, own in self._by_schedd([j for j in jobs if j.token not in statuses]).items():
            statuses |= self._query(schedd, own)
        return statuses

    def cancel(self, jobs: Sequence[Job]) -> None:
        for schedd, own in self._by_schedd(jobs).items():
            schedd.remove(own)

    def collect(self, job: Job) -> JobLog:
        if job.token in self._spooled and not self._has_whole_log(job):
            # Fetch the output of all such jobs at once: when storage is down, every job needs it.
            waiting, self._spooled = list(self._spooled.values()), {}
            with suppress(FlafError):
                for schedd, own in self._by_schedd(waiting).items():
                    schedd.fetch_output(own, self._workspace.data)
        return self._staging.collect(job)

    def release(self, jobs: Sequence[Job]) -> None:
        by_schedd = {}
        with suppress(FlafError):
            by_schedd = self._by_schedd([job for job in jobs if job.token not in self._ended])
        # Files first: a submission that is still on its way then has nothing to run.
        self._unstage(jobs)
        for schedd, own in by_schedd.items():
            with suppress(FlafError):
                schedd.remove(own)

    def _orphans(self, step: str, era: str, known: Collection[str]) -> Orphans | None:
        schedd = self._schedd()
        alive = schedd.alive(self._workspace.token_prefix(step, era))
        if not (ads := [ad for ad in alive if ad["FlafToken"] not in known]):
            return None
        clusters = map(str, sorted({ad["ClusterId"] for ad in ads}))
        removal = shlex.join(["condor_rm", *schedd.option, *clusters])
        return Orphans(counted(len(ads), "job"), removal)

    def _prepare(self, requests: Sequence[JobRequest], schedd: Schedd) -> Path:
        credentials = credentials_for(requests)
        environment = {**credentials.environment, **self._site.environment}
        token_file = TOKEN if credentials.token_file else ""
        records = self._staging.stage(requests, environment, schedd.name, token_file)
        folders = [self._staging.folder(request.job) for request in requests]
        if credentials.token_file:
            for folder in folders:
                with replacing(folder / TOKEN) as link:
                    link.symlink_to(credentials.token_file)
        written = written_folders(requests, records[0].logs)
        share_folders(written | {(self._workspace.data, f) for f in folders}, self._workspace.root)
        disk_bytes = max(record.disk_bytes for record in records)
        extras = SubmitExtras(credentials.proxy, bool(token_file), self._kerberos, disk_bytes)
        text = describe(requests, self._workspace, folders[0].parent, self._site, extras)
        description = folders[0] / "submit.txt"
        write_atomically(description, text.encode())
        return description

    def _failure(
        self, reply: CommandResult, has_ids: bool, jobs: list[Job], file: Path
    ) -> FlafError:
        """Returns the error for a failed submission: BackendUnavailable if a job may be queued."""
        unclear = has_ids or reply.code <= 0 or _NO_ANSWER.search(reply.message)
        if unclear or self._schedd().queue(jobs):
            return reply.failure()
        kept = self._workspace.job_folder(jobs[0].step, jobs[0].era) / "refused_submit.txt"
        write_atomically(kept, file.read_bytes())
        self._unstage(jobs)
        if full := _QUEUE_FULL.search(reply.message):
            return TooManyJobs(f"The queue takes no more jobs for now: {full[0]} is reached.")
        if "MAX_JOBS_PER_SUBMISSION" in reply.message:
            return TooManyJobs(f"condor_submit refused the jobs: {reply.message}", "submission")
        return UsageError(
            f"condor_submit refused the jobs: {reply.message} The submit file is {kept}; site "
            "settings are under `htcondor` in global.yaml."
        )

    def _query(self, schedd: Schedd, jobs: list[Job]) -> dict[str, JobStatus]:
        queued = {ad.get("FlafToken"): ad for ad in schedd.queue(jobs)}
        statuses = {}
        for job in jobs:
            if ad := queued.get(job.token):
                status = job_status(ad, schedd.name, queued=True)
                statuses[job.token] = self._matches.explain(schedd, job, ad, status)
                if status.state is JobState.ENDED:
                    self._spooled[job.token] = job
        if gone := [job for job in jobs if job.token not in queued]:
            past = {}
            # A job that left the queue has ended. The history only adds how, so it may fail.
            with suppress(BackendUnavailable):
                past = {ad.get("FlafToken"): ad for ad in schedd.history(gone)}
            for job in gone:
                ad = past.get(job.token)
                recorded = job_status(ad, schedd.name, queued=False) if ad else None
                status = statuses[job.token] = self._after_the_queue(job, recorded)
                if status.state is JobState.ENDED:
                    self._ended[job.token] = status
        return statuses

    def _has_whole_log(self, job: Job) -> bool:
        """Says whether the log covers the last start: an evicted job's may end at the eviction."""
        logged = self._staging.logged_status(job)
        return logged is not None and logged.exit_code != STOPPED_EXIT_CODE

    def _unstage(self, jobs: Sequence[Job]) -> None:
        super()._unstage(jobs)
        for job in jobs:
            self._spooled.pop(job.token, None)

    def _by_schedd(self, jobs: Sequence[Job]) -> dict[Schedd, list[Job]]:
        """Groups jobs by the schedd that they were sent to, which may not be the default one."""
        by_name = defaultdict(list)
        for job in jobs:
            name = self._scheduler_of(job, "schedd")
            by_name[name or self._site.schedd or self._default].append(job)
        return {self._schedd(name): own for name, own in by_name.items()}

    def _schedd(self, name: str | None = None) -> Schedd:
        """Returns the schedd of this name, or else the one that new jobs go to."""
        name = name or self._site.schedd or self._default
        with suppress(BackendUnavailable):  # the default may be down while this one answers
            return Schedd(name, is_default=not self._site.schedd and name == self._default)
        return Schedd(name, is_default=False)

    @cached_property
    def _default(self) -> str:
        return default_schedd()

    @cached_property
    def _kerberos(self) -> bool:
        wanted = self._site.send_credential
        return sends_credentials() if wanted is None else wanted
