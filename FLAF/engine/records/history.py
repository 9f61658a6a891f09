"""The jobs that have ended, and what their units cost. Both are kept per step and era."""

import json
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from FLAF.engine.core.cost import CostModel, CostRate
from FLAF.engine.core.graph import UnitId
from FLAF.engine.core.jobs import Attempt
from FLAF.engine.core.machine.messages import EndedJob
from FLAF.engine.records.workspace import Workspace, decoded, encode
from FLAF.engine.storage.local import write_atomically
from FLAF.errors import StorageError

#: Format 2 added `retries`.
HISTORY_FORMAT = 2
COSTS_FORMAT = 1

_ADVICE = "It can be deleted."


class UnitRecord(NamedTuple):
    fingerprint: str
    #: "done", the cause of a failure, or "" if the unit never started or its result is unknown.
    result: str
    message: str
    started_at: float | None
    seconds: float | None


@dataclass(frozen=True)
class JobRecord:
    """An ended job, as one line of the history has it."""

    token: str
    backend: str
    job_id: str
    estimate: float
    runtime: float
    memory_mb: int | None
    submitted_at: float
    ended_at: float
    exit_code: int | None
    log: str
    units: Mapping[UnitId, UnitRecord]


@dataclass(frozen=True)
class History:
    """The ended jobs of one step and era."""

    jobs: list[JobRecord]
    #: For each unit whose outputs should be on storage, the job that made them.
    made_by: dict[UnitId, JobRecord]
    #: The next attempt of each unit that was waiting for a retry when its last job ended.
    retries: dict[UnitId, Attempt]


def record_jobs(workspace: Workspace, jobs: Iterable[EndedJob]) -> None:
    lines: dict[Path, list[bytes]] = {}
    for ended in jobs:
        path = _path(workspace, *ended.job.stage)
        lines.setdefault(path, []).append(encode(HISTORY_FORMAT, _described(ended)))
    for path, content in lines.items():
        _append(path, b"".join(content))


def record_removal(workspace: Workspace, units: Iterable[UnitId]) -> None:
    """Record that outputs were removed on purpose, so that no later run counts them as lost."""
    names: dict[Path, list[tuple[str, ...]]] = {}
    for unit in units:
        names.setdefault(_path(workspace, unit.step, unit.era), []).append(unit[2:])
    for path, removed in names.items():
        if path.exists():
            _append(path, encode(HISTORY_FORMAT, {"removed": removed}))


def read_history(
    workspace: Workspace, step: str, era: str, *, failed_or: Iterable[UnitId] | None = None
) -> History:
    """Read the ended jobs of a step and era.

    With `failed_or`, each job lists only the units in `failed_or` and the units that have ever
    failed. That is much quicker for a large production.
    """
    path = _path(workspace, step, era)
    entries = []
    wanted = {name[2:] for name in failed_or or () if name[:2] == (step, era)}
    for line in path.read_bytes().splitlines() if path.exists() else ():
        try:
            parsed = json.loads(line)
        except ValueError:
            continue  # a writer that was killed leaves part of a line
        with decoded(parsed, HISTORY_FORMAT, path, _ADVICE) as entry:
            rows = entry.get("units", ())
            wanted.update((row[0], row[1]) for row in rows if row[3] not in ("", "done"))
            entries.append(entry)

    jobs: dict[str, JobRecord] = {}
    made_by: dict[UnitId, JobRecord] = {}
    retries: dict[UnitId, Attempt] = {}
    for entry in entries:
        with decoded(entry, HISTORY_FORMAT, path, _ADVICE):
            if "removed" in entry:
                for name in entry["removed"]:
                    made_by.pop(UnitId(step, era, *name), None)
                    retries.pop(UnitId(step, era, *name), None)
                continue
            del entry["format"]
            for row in entry["units"] if retries else ():
                retries.pop(UnitId(step, era, row[0], row[1]), None)
            for dataset, key, *attempt in entry.pop("retries", ()):
                retries[UnitId(step, era, dataset, key)] = Attempt(*attempt)
            units = {
                UnitId(step, era, row[0], row[1]): UnitRecord._make(row[2:])
                for row in entry["units"]
                if failed_or is None or (row[0], row[1]) in wanted
            }
            entry["units"] = units
            # A job is in the history twice if its driver was killed before saving the job file.
            job = jobs.setdefault(entry["token"], JobRecord(**entry))
            made_by |= {name: job for name, unit in units.items() if unit.result == "done"}
    return History(list(jobs.values()), made_by, retries)


def _described(ended: EndedJob) -> dict[str, Any]:
    job, done = ended.job, set(ended.done)
    units = []
    for name, attempt in job.units.items():
        outcome, failure = ended.status.outcomes.get(name), ended.failed.get(name)
        worked = name in done or (outcome and outcome.succeeded)
        result = failure.cause if failure else "done" if worked else ""
        times = (outcome.started_at, outcome.seconds) if outcome else (None, None)
        message = failure.message if failure else ""
        units.append((*name[2:], attempt.fingerprint, result, message, *times))
    kept = ("token", "backend", "job_id", "estimate", "runtime", "memory_mb", "submitted_at")
    return {field: getattr(job, field) for field in kept} | {
        "ended_at": ended.status.stopped_at or job.ended_at,
        "exit_code": ended.status.exit_code,
        "log": ended.status.log,
        "units": units,
        "retries": [(*name[2:], *attempt) for name, attempt in ended.retries.items()],
    }


def _path(workspace: Workspace, step: str, era: str) -> Path:
    return workspace.job_folder(step, era) / "history.jsonl"


def _append(path: Path, lines: bytes) -> None:
    try:
        with path.open("ab") as file:
            file.write(b"\n" + lines.removesuffix(b"\n"))
    except OSError as error:
        raise StorageError(f"Cannot write {path}: {error.strerror}.") from None


def read_costs(workspace: Workspace, eras: Iterable[str]) -> CostModel:
    model = CostModel()
    for era in eras:
        path = _costs_path(workspace, era)
        if not path.exists():
            continue
        advice = "Delete it, and costs are measured anew."
        with decoded(path.read_bytes(), COSTS_FORMAT, path, advice) as document:
            for step, rates in document["rates"].items():
                model.rates[step, era] = {name: CostRate(**rate) for name, rate in rates.items()}
            for step, dataset, key, seconds in document["timeouts"]:
                model.timeouts[UnitId(step, era, dataset, key)] = seconds
    return model


def write_costs(workspace: Workspace, model: CostModel, era: str) -> None:
    rates = {
        step: {dataset: vars(rate) for dataset, rate in by_dataset.items()}
        for (step, of_era), by_dataset in model.rates.items()
        if of_era == era
    }
    timeouts = [
        (unit.step, unit.dataset, unit.key, seconds)
        for unit, seconds in model.timeouts.items()
        if unit.era == era
    ]
    content = encode(COSTS_FORMAT, {"rates": rates, "timeouts": timeouts})
    write_atomically(_costs_path(workspace, era), content)


def _costs_path(workspace: Workspace, era: str) -> Path:
    return workspace.data / "costs" / f"{era}.json"
