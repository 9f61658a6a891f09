"""Reads and writes job files. Each lists the jobs in flight of one step, era and back end."""

import json
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path
from weakref import WeakKeyDictionary

from FLAF.engine.core.graph import UnitId
from FLAF.engine.core.jobs import Attempt, Cause, Job
from FLAF.engine.records.workspace import Workspace, decoded, encode
from FLAF.engine.storage.local import write_atomically
from FLAF.errors import RunStopped

#: Format 2 added `group`, `site` and an attempt's `restores`. A job of format 1 has their defaults.
JOB_FILE_FORMAT = 2
_SUFFIX = "_jobs.json"
_ADVICE = (
    "Nothing was submitted, since its jobs may be alive. When the batch system shows none of them "
    "any more, delete the file and run again: finished work is kept."
)

_json = json.JSONEncoder(separators=(",", ":")).encode
#: Caches each job's units as JSON. They never change, and are most of an often rewritten file.
_units_as_json: WeakKeyDictionary[Job, str] = WeakKeyDictionary()


def write_jobs(
    workspace: Workspace, step: str, era: str, backend: str, jobs: Iterable[Job], *, sync: bool
) -> None:
    records = ",".join(map(_record, jobs)).encode()
    path = workspace.job_folder(step, era) / f"{backend}{_SUFFIX}"
    empty = encode(JOB_FILE_FORMAT, {"jobs": [], "folder": str(path.parent)})
    document = empty.replace(b"[]", b"[%b]" % records, 1)
    write_atomically(path, document, sync=sync)


def _record(job: Job) -> str:
    if job not in _units_as_json:
        _units_as_json[job] = _json([(*name[2:], *attempt) for name, attempt in job.units.items()])
    fields = vars(job).copy()
    del fields["units"]
    return f'{_json(fields)[:-1]},"units":{_units_as_json[job]}}}'


def read_jobs(workspace: Workspace, stages: Iterable[tuple[str, str]] | None = None) -> list[Job]:
    """The recorded jobs of some (step, era) pairs, or of the whole version."""
    if stages is None:
        stages = recorded_stages(workspace)
    return [
        job
        for stage in stages
        for path in sorted(workspace.job_folder(*stage).glob(f"*{_SUFFIX}"))
        for job in _read(path)
    ]


def require_own(workspace: Workspace, jobs: Sequence[Job]) -> None:
    """Raise if the job files were copied from another folder, which still lists these jobs."""
    tokens = [f'"{job.token}"'.encode() for job in jobs]
    for step, era, backend in sorted({job.job_file for job in jobs}):
        path = workspace.job_folder(step, era) / f"{backend}{_SUFFIX}"
        with suppress(OSError):
            original = Path(json.loads(path.read_bytes())["folder"], path.name)
            if original.parent.samefile(path.parent):
                continue
            theirs = original.read_bytes()
            if any(token in theirs for token in tokens):
                raise RunStopped(
                    f"{path} is a copy of {original}, and its jobs belong to that production. "
                    "Nothing was submitted or removed. To run here beside them, delete the copy; "
                    "to follow them from here, delete the original."
                )


def recorded_stages(workspace: Workspace) -> list[tuple[str, str]]:
    """Every (step, era) that has had jobs."""
    paths = workspace.data.glob(f"*/*/*{_SUFFIX}")
    return sorted({(path.parent.parent.name, path.parent.name) for path in paths})


def _read(path: Path) -> list[Job]:
    with decoded(path.read_bytes(), JOB_FILE_FORMAT, f"The job file {path}", _ADVICE) as document:
        jobs = [Job(**record) for record in document["jobs"]]
        for job, record in zip(jobs, document["jobs"], strict=True):
            job.cause = Cause(job.cause) if job.cause else None
            job.units = {
                UnitId(job.step, job.era, dataset, key): Attempt(*attempt)
                for dataset, key, *attempt in record["units"]
            }
    return jobs
