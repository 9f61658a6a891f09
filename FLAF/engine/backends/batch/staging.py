"""Staging: each batch job has a folder with its files, from submission until it is collected."""

import errno
import json
import os
import re
import shutil
import sys
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from FLAF.engine.backends.batch.script import (
    BOOTSTRAP_EXIT_CODE,
    Downloads,
    exit_status,
    job_script,
    log_folder,
)
from FLAF.engine.backends.contract import WORKER, JobLog, JobRequest, SubmissionPostponed
from FLAF.engine.bundles.bundle_store import Bundles, withdraw_if_damaged
from FLAF.engine.bundles.environment import FRAMEWORK
from FLAF.engine.bundles.worker_files import WorkerFiles
from FLAF.engine.core.graph import Place
from FLAF.engine.core.jobs import Job, JobStatus
from FLAF.engine.records.workspace import Workspace
from FLAF.engine.storage.locations import is_local, read_file, remove_file, write_file
from FLAF.errors import FormatError, StorageError, UsageError, check_version

#: The files of a staged job. `bash BOOTSTRAP JOB_ID` runs it, from here or from a copy of them.
BOOTSTRAP, SCRIPT, MANIFEST = "bootstrap.sh", "job.sh", "manifest.pickle"
#: Where the batch system is to put the job's standard output and error.
OUTPUT = "output.txt"

_STAGED = "staged"
_RECORD = "job.json"
_FORMAT = 1
_LAST_LINE = re.compile(r"FLAF job ended with exit code (\d+)\.\n\Z")
_HINT = (
    "If it is on AFS or EOS, your Kerberos ticket or AFS token may have expired: `klist -f` and "
    "`tokens` show them, and `kinit && aklog` renews them."
)


@dataclass(frozen=True)
class StagedJob:
    """What a restarted driver must know of a job, beyond its entry in the job file."""

    logs: Place
    keep_log: bool
    #: The scheduler that the job was sent to, where a batch system has several.
    scheduler: str
    spooled: bool
    #: The files that the job fetches from storage: bundles, code snapshot, inputs and manifest.
    uses: tuple[Place, ...]
    #: The disk space that the fetched files take on the worker, packed and unpacked.
    disk_bytes: int


class Staging:
    """Writes, reads and removes the files of batch jobs, and collects their logs."""

    def __init__(self, workspace: Workspace, bundles: Bundles | None = None) -> None:
        self._workspace = workspace
        self.bundles = bundles
        self._worker_files = WorkerFiles(workspace)

    def folder(self, job: Job) -> Path:
        return self._workspace.job_folder(job.step, job.era) / _STAGED / job.token

    def stage(
        self,
        requests: Sequence[JobRequest],
        environment: Mapping[str, object],
        scheduler: str = "",
        token_file: str = "",
    ) -> list[StagedJob]:
        """Writes the folders of jobs of one step and era, and uploads what the jobs will fetch."""
        bootstrap = _read_bootstrap()
        job, options, store = requests[0].job, requests[0].options, requests[0].store
        logs = log_folder(self._workspace, store, job.step, job.era, options.bundle)
        records = []
        for request, downloads in zip(requests, self._downloads(requests), strict=True):
            fetched = downloads.files if downloads else []
            record = StagedJob(
                logs=logs,
                keep_log=options.transfer_logs,
                scheduler=scheduler,
                spooled=options.spool,
                uses=tuple(file.place for file in fetched),
                disk_bytes=sum(file.size + file.unpacked_size for file in fetched),
            )
            script = job_script(request, logs, downloads, environment, token_file)
            files = {
                _RECORD: json.dumps({"format": _FORMAT, **vars(record)}).encode(),
                BOOTSTRAP: bootstrap,
                SCRIPT: os.fsencode(script),
            }
            if not (downloads and downloads.manifest):
                files[MANIFEST] = request.manifest.dumps()
            _write(self.folder(request.job), files)
            records.append(record)
        if is_local(logs.roots[0]):
            _write(Path(str(logs)), {})
        return records

    def record(self, job: Job) -> StagedJob | None:
        """Reads a job's record, or returns None if the job has no folder. May raise OSError."""
        return _read_record(self.folder(job) / _RECORD)

    def output(self, job: Job) -> str:
        """Returns the batch system's copy of what the job printed, or "" if there is none."""
        with suppress(OSError):
            return (self.folder(job) / OUTPUT).read_text("utf-8", errors="replace")
        return ""

    def logged_status(self, job: Job) -> JobStatus | None:
        """Returns how a job ended according to its log, or None if the log is incomplete."""
        code = _logged_exit_code(_read_log(self._log_places(job)[0]).text)
        return None if code is None else exit_status(job.job_id, code)

    def collect(self, job: Job) -> JobLog:
        """Return the log, completed from the batch system's copy if that has more. Never raises.

        If the job found a bundle damaged, the bundle is marked to be built again.
        """
        log = _complete_log(self._log_places(job), self.output(job))
        record = self._record_if_readable(job)
        if record and _logged_exit_code(log.text) == BOOTSTRAP_EXIT_CODE:
            for place in record.uses:
                if f"{place.path} is damaged" in log.text:
                    withdraw_if_damaged(place)
        return JobLog("", log.text) if record and not record.keep_log else log

    def release(self, job: Job) -> None:
        """Removes the job's files, so that it can no longer start. Never raises."""
        if record := self._record_if_readable(job):
            # Only the manifest is this job's alone: other jobs share the rest.
            own = [place for place in record.uses if place.name == MANIFEST]
            for place in own if record.keep_log else own + self._log_places(job):
                with suppress(StorageError):
                    remove_file(place)
        shutil.rmtree(self.folder(job), ignore_errors=True)

    def _record_if_readable(self, job: Job) -> StagedJob | None:
        with suppress(OSError, FormatError):
            return self.record(job)
        return None

    def _log_places(self, job: Job) -> list[Place]:
        """Return where the log belongs, and a fallback in case that storage refuses it."""
        record = self._record_if_readable(job)
        fallback = self._workspace.data_place.join(job.step, job.era)
        return [
            folder.join(job.log_name) for folder in (record and record.logs, fallback) if folder
        ]

    def _downloads(self, requests: Sequence[JobRequest]) -> Sequence[Downloads | None]:
        job, options, store = requests[0].job, requests[0].options, requests[0].store
        if not options.bundle:
            return [None] * len(requests)
        if self.bundles is None:
            raise UsageError(f"{job.step} has no bundles to ship. Run it without --bundle.")
        bundles = self.bundles(job.step, job.era)
        folder = store.join("worker_files", job.era)
        host_files = self._worker_files.ship_host_files([r.manifest for r in requests], folder)
        if options.spool:
            return [Downloads(bundles, files, None) for files in host_files]
        with ThreadPoolExecutor(8) as pool:
            manifests = pool.map(
                lambda r: self._worker_files.ship(r.manifest.dumps(), MANIFEST, folder), requests
            )
            return [Downloads(bundles, *own) for own in zip(host_files, manifests, strict=True)]


def _write(folder: Path, files: Mapping[str, bytes]) -> None:
    try:
        folder.mkdir(parents=True, exist_ok=True)
        for name, data in files.items():
            (folder / name).write_bytes(data)
    except OSError as error:
        raise SubmissionPostponed(f"Cannot write in {folder}: {error.strerror}.") from None


def _read_log(place: Place) -> JobLog:
    """Return the log that the job left on storage, or an empty one if it cannot be read."""
    try:
        data = read_file(place)
    except StorageError:
        return JobLog()
    return JobLog(str(place), data.decode(errors="replace"))


def _logged_exit_code(text: str) -> int | None:
    """Return the exit code at the end of a log, or None if the log is incomplete."""
    found = _LAST_LINE.search(text[-100:])
    return int(found[1]) if found else None


def _complete_log(places: list[Place], output: str) -> JobLog:
    """Return the log at `places[0]`, completed with the batch system's `output` if that has more.

    A completed log is saved at the first of `places` that can be written.
    """
    stored = _read_log(places[0])
    if not output.strip() or output in stored.text:
        return stored
    # The stored log may hold earlier starts, and the beginning of this one.
    text = stored.text.partition(output.partition("\n")[0] + "\n")[0] + output
    for place in places:
        with suppress(StorageError):
            write_file(place, text.encode())
            return JobLog(str(place), text)
    return JobLog("", text)


def files_in_use(workspace: Workspace) -> Iterator[Place]:
    """Yields the files on storage that jobs may still fetch, and that must not be deleted."""
    for path in workspace.data.glob(f"*/*/{_STAGED}/*/{_RECORD}"):
        if record := _read_record(path):
            yield from record.uses


def _read_record(path: Path) -> StagedJob | None:
    try:
        values = json.loads(path.read_bytes())
    except (FileNotFoundError, ValueError):
        return None  # a job is submitted only after its record is complete
    check_version(values.pop("format"), _FORMAT, path)
    logs, *uses = (Place(tuple(roots), name) for roots, name in (values["logs"], *values["uses"]))
    return StagedJob(**values | {"logs": logs, "uses": tuple(uses)})


def _read_bootstrap() -> bytes:
    """Return bootstrap.sh. Raises SubmissionPostponed if any of the software is unreadable."""
    # A wheel has the script inside the package, and a checkout beside it.
    places = (FRAMEWORK / "bootstrap.sh", FRAMEWORK.parent / "bootstrap.sh")
    worker = FRAMEWORK.parent / f"{WORKER.replace('.', '/')}.py"
    try:
        for path in (worker, Path(sys.executable)):
            with path.open("rb") as file:
                file.read(1)
        return next(filter(Path.exists, places), places[-1]).read_bytes()
    except OSError as error:
        code = errno.errorcode.get(error.errno or 0, "")
        raise SubmissionPostponed(
            f"Cannot read {error.filename or FRAMEWORK}: {error.strerror} "
            f"(errno {error.errno}, {code}). {_HINT}"
        ) from None
