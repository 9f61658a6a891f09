"""What all batch back ends share: staging, credentials, and running the system's commands."""

import dataclasses
import json
import os
import re
import signal
import subprocess
import tempfile
from abc import ABC, abstractmethod
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Generic, NamedTuple, TypeVar

from FLAF.engine.backends.batch.staging import Staging
from FLAF.engine.backends.contract import (
    BackendUnavailable,
    JobLog,
    JobRequest,
    SubmissionPostponed,
)
from FLAF.engine.bundles.bundle_store import Bundles
from FLAF.engine.core.fingerprint import digest_text
from FLAF.engine.core.graph import Place
from FLAF.engine.core.jobs import Job, JobState, JobStatus
from FLAF.engine.core.policy import Grouping, StepPolicy
from FLAF.engine.records.history import read_history
from FLAF.engine.records.jobfiles import read_jobs
from FLAF.engine.records.workspace import Workspace
from FLAF.engine.storage.credentials import JobCredentials, job_credentials
from FLAF.errors import FlafError, RunStopped, UsageError
from FLAF.registry.options import JobOptions
from FLAF.text import one_line

Site = TypeVar("Site")
T = TypeVar("T")

#: The most jobs that one command names, since one argument may hold only 128 kB.
JOBS_PER_COMMAND = 1000
_SCHEMES = ("root://", "roots://", "davs://", "https://")


class Orphans(NamedTuple):
    """Queued or running jobs that FLAF has no record of, as after `data/` was deleted."""

    #: Such as "3 jobs".
    what: str
    #: The shell command that removes them.
    removal: str


class BatchBackend(ABC, Generic[Site]):
    """The base of a back end whose jobs outlive the driver. `bundles` is for bundle jobs only."""

    def __init__(self, workspace: Workspace, site: Site, bundles: Bundles | None = None) -> None:
        self._workspace = workspace
        self._site = site
        self._staging = Staging(workspace, bundles)
        #: Jobs that have ended for good, so that the system's history is asked about each once.
        self._ended: dict[str, JobStatus] = {}
        #: The steps and eras for which the queue was searched for orphans, and had none.
        self._without_orphans: set[tuple[str, str]] = set()

    @property
    def grouping(self) -> Grouping | None:
        """The limits of a group, on a system that joins each submission's jobs, as CRAB does."""
        return None

    @property
    def least_memory_mb(self) -> int:
        """The least memory that a job asks for: the site's `memory_mb`. Retries may raise it."""
        return getattr(self._site, "memory_mb", None) or 0

    @property
    def site_digest(self) -> str:
        """A hash of this back end's settings in global.yaml that differ from their defaults.

        A field declared with `repr=False` does not affect the jobs, and is left out.
        """
        site: Any = self._site
        usual = type(site)()
        names = (one.name for one in dataclasses.fields(site) if one.repr)
        given = {n: getattr(site, n) for n in names if getattr(site, n) != getattr(usual, n)}
        return digest_text(json.dumps(given, sort_keys=True))

    def check_site(self) -> str:
        """Tests the system for `flaf check`. Returns what is in order, or raises a FlafError."""
        return ""

    def check(self, policy: StepPolicy, options: JobOptions, store: Place) -> None:
        """Raises a FlafError, before the run sends any job, if such jobs are sure to be refused."""

    def collect(self, job: Job) -> JobLog:
        return self._staging.collect(job)

    def close(self) -> None:
        """Do nothing: batch jobs outlive the driver."""

    @contextmanager
    def _preparing(self, jobs: Sequence[Job]) -> Iterator[None]:
        """Wraps the work before a submission, and removes the jobs' files if that fails.

        It first makes sure that the queue has no job of this step and era whose record was deleted.
        """
        try:
            self._refuse_orphans(jobs[0].step, jobs[0].era)
            yield
        except FlafError as error:
            self._unstage(jobs)
            if isinstance(error, BackendUnavailable):
                raise SubmissionPostponed(str(error)) from None
            raise

    def _refuse_orphans(self, step: str, era: str) -> None:
        """Raises if this step and era have orphans, whose work new jobs might repeat."""
        if (step, era) in self._without_orphans:
            return
        workspace = self._workspace
        # Submissions that were given up are no orphans: even if they arrive late, they cannot run.
        known = {job.token for job in read_history(workspace, step, era, failed_or=()).jobs}
        for job in read_jobs(workspace, [(step, era)]):
            known.update((job.token, job.group))
        if orphans := self._orphans(step, era, known):
            raise RunStopped(
                f"The queue has {orphans.what} of {step} {era} from this folder that "
                f"{workspace.data} has no record of. Was it deleted or restored? More would do "
                f"their work twice, so none was sent. Let them end, or run `{orphans.removal}`."
            )
        self._without_orphans.add((step, era))

    @abstractmethod
    def _orphans(self, step: str, era: str, known: Collection[str]) -> Orphans | None:
        """Returns the queued or running jobs of this step and era that FLAF has no record of.

        Their tokens start with `Workspace.token_prefix(step, era)`, and are not in `known`.
        """

    def _after_the_queue(self, job: Job, from_history: JobStatus | None) -> JobStatus:
        """Returns how a job that left the queue ended, by the system's history or else its log."""
        status = from_history or (self._staging.logged_status(job) if job.job_id else None)
        return status or JobStatus(JobState.ABSENT)

    def _unstage(self, jobs: Sequence[Job]) -> None:
        for job in jobs:
            self._staging.release(job)
            self._ended.pop(job.token, None)

    def _scheduler_of(self, job: Job, what: str) -> str:
        """Returns the name of the schedd or cluster that a job was sent to, or "" if unknown."""
        name = job.job_id.partition("@")[2]
        try:
            return name or (record.scheduler if (record := self._staging.record(job)) else "")
        except OSError as error:
            raise BackendUnavailable(f"Cannot tell which {what} has a job: {error}.") from None


class CommandResult(NamedTuple):
    #: The command's name, for messages.
    name: str
    code: int
    output: str
    errors: str

    @property
    def message(self) -> str:
        """What a failed command said, on one line."""
        return one_line(self.errors.strip() or self.output) or f"exit code {self.code}"

    def failure(self) -> BackendUnavailable:
        return BackendUnavailable(f"{self.name} failed: {self.message}")

    def checked(self, complaint: str = "") -> str:
        """Returns the output. Raises if the command failed, or its stderr matches `complaint`."""
        # An empty queue and a failed query both print nothing, and may both exit with 0.
        if self.code or (complaint and re.search(complaint, self.errors)):
            raise self.failure()
        return self.output


def run_command(
    arguments: Sequence[str],
    limit: float,
    cwd: Path | None = None,
    env: Mapping[str, str] | None = None,
    name: str = "",
) -> CommandResult:
    """Runs a command without a shell, and raises BackendUnavailable after `limit` seconds.

    The command outlives a driver that is interrupted or killed, so that no submission is left half
    made: it has a session of its own, and writes to files, which unlike pipes cannot break.
    """
    name = name or arguments[0]
    with tempfile.TemporaryFile() as output, tempfile.TemporaryFile() as errors:
        try:
            process = subprocess.Popen(
                arguments,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=errors,
                cwd=cwd,
                env=env,
                start_new_session=True,
            )
        except OSError as error:
            if isinstance(error, FileNotFoundError) and error.filename == arguments[0]:
                raise UsageError(
                    f"{arguments[0]} is not on the PATH. Run this on a submit host of the batch "
                    "system, or use --workflow local."
                ) from None
            raise BackendUnavailable(f"Cannot start {name}: {error}.") from None
        try:
            code = process.wait(limit)
        except subprocess.TimeoutExpired:
            # The site's command may be a wrapper, whose children must not go on without it.
            os.killpg(process.pid, signal.SIGKILL)
            process.wait()
            raise BackendUnavailable(f"{name} did not answer in {limit:g} s.") from None
        output.seek(0)
        errors.seek(0)
        texts = (file.read().decode(errors="replace") for file in (output, errors))
        return CommandResult(name, code, *texts)


def chunks(jobs: Sequence[T]) -> Iterator[Sequence[T]]:
    """Splits jobs into groups that are small enough for one command."""
    for start in range(0, len(jobs), JOBS_PER_COMMAND):
        yield jobs[start : start + JOBS_PER_COMMAND]


def credentials_for(requests: Sequence[JobRequest]) -> JobCredentials:
    """Return the credentials for jobs. Raises UsageError if they are missing or expire too soon."""
    roots = set(requests[0].store.roots)
    for spec in (spec for request in requests for spec in request.manifest.specs):
        inputs = (place for source in spec.inputs for place in source.outputs)
        for place in (spec.receipt_base, *spec.outputs, *inputs):
            roots.update(place.roots)
        roots.update(text for text in texts_in(spec.item) if text.startswith(_SCHEMES))
    return job_credentials(sorted(roots), max(request.job.runtime for request in requests))


def texts_in(item: object) -> Iterator[str]:
    """Yields all strings in a unit's `item`, among them the addresses of its input files."""
    if isinstance(item, str):
        yield item
    elif isinstance(item, Mapping):
        yield from texts_in(list(item.values()))
    elif isinstance(item, list | tuple):
        for part in item:
            yield from texts_in(part)
    elif dataclasses.is_dataclass(item):
        yield from texts_in([getattr(item, field.name) for field in dataclasses.fields(item)])
