"""Counts how far each step of a version has come in each era. It changes nothing."""

from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass, field, replace
from pathlib import Path

from FLAF.engine.core.freshness import Freshness
from FLAF.engine.core.graph import UnitId
from FLAF.engine.core.jobs import Cause, JobState
from FLAF.engine.records.lease import LeaseHolder
from FLAF.engine.records.listings import ListingCache
from FLAF.engine.records.workspace import Workspace
from FLAF.errors import FlafError
from FLAF.registry.steps import STEPS
from FLAF.status.attempts import UnitAttempt, attempts_of, still_fails
from FLAF.status.queue import read_queue
from FLAF.status.stages import Stage, Stages, plan_stages
from FLAF.status.versions import stages_of
from FLAF.steps.planning.plan import Plan, Request

#: The columns of the status table. They count units by the state of their outputs, or their jobs.
STORED = ("fresh", "stale", "missing", "unknown")
_IN_QUEUE = ("running", "idle", "held")
IN_JOBS = (*_IN_QUEUE, "failed")


@dataclass(frozen=True)
class StatusRow:
    step: str
    era: str
    #: False for a user's own workflow, or a step with a fault: only its jobs are known.
    planned: bool
    counts: Counter[str]


@dataclass
class Status:
    rows: list[StatusRow] = field(default_factory=list)
    drivers: dict[str, LeaseHolder] = field(default_factory=dict)
    #: The ids of held jobs, by reason.
    held: dict[str, list[str]] = field(default_factory=dict)
    #: The ids of jobs that are known to be unable to start, by reason.
    not_starting: dict[str, list[str]] = field(default_factory=dict)
    #: Batch jobs that have ended since a driver last looked.
    uncollected: int = 0
    #: The stages that cannot be planned, by the reason.
    faults: dict[str, list[Stage]] = field(default_factory=dict)
    #: The storage and batch systems that did not answer.
    unanswered: list[str] = field(default_factory=list)
    #: The planned units and all attempts to make them (oldest first), from which `rows` is counted.
    stages: Stages = field(default_factory=Stages)
    attempts: list[UnitAttempt] = field(default_factory=list)
    #: The last attempts of the units that count as failed.
    failures: list[UnitAttempt] = field(default_factory=list)


def status_of(
    root: Path, request: Request, job_eras: Collection[str], now: float, *, every_unit: bool = True
) -> Status:
    """Count the units of each step and era by state. Jobs are looked for in `job_eras`."""
    workspace = Workspace(root, request.version, request.test)
    queue = read_queue(workspace, job_eras, now)
    status = Status(drivers=queue.drivers, unanswered=queue.unanswered)
    for job, found in queue.jobs:
        name = job.job_id.partition("@")[0] or job.token
        if found.state is JobState.HELD:
            reason = found.reason or job.reason or "no reason given"
            status.held.setdefault(reason, []).append(name)
        elif found.reason and (found.state is JobState.IDLE or found.cause is Cause.REFUSED):
            status.not_starting.setdefault(found.reason, []).append(name)
        status.uncollected += found.state.is_over

    recorded = stages_of(workspace, job_eras)
    attempts: dict[Stage, dict[UnitId, UnitAttempt]] = {stage: {} for stage in recorded}
    status.attempts = attempts_of(workspace, recorded, queue.jobs, every_unit=every_unit)
    for attempt in status.attempts:
        attempts[attempt.unit[:2]][attempt.unit] = attempt

    stages = status.stages = _planned(root, request) if request.eras else Stages()
    listings = stages.plan.records.listings if stages.plan else ListingCache()
    status.faults = stages.stages_by_fault()
    verdicts = listings.judge(stages.all_units())
    undone = {name: verdict for name, verdict in verdicts.items() if not verdict.done}
    errors = (verdict.reason for verdict in undone.values() if verdict.state is Freshness.UNKNOWN)
    status.unanswered += list(dict.fromkeys(errors))[:3]
    for stage, units in stages.units.items():
        counts = Counter(undone[unit.id].state.value for unit in units if unit.id in undone)
        counts.update({"fresh": len(units) - counts.total()})
        last = attempts.pop(stage, {})
        for unit in units if last else ():
            if not (latest := last.get(unit.id)):
                continue
            verdict = verdicts[unit.id]
            if still_fails(latest, unit, verdict):
                status.failures.append(latest)
                counts["failed"] += 1
            elif not (latest.failed or (verdict.done and latest.fingerprint == unit.fingerprint)):
                counts[latest.result] += 1
        status.rows.append(StatusRow(*stage, True, counts))
    for stage, last in attempts.items():
        # Without a plan for a unit, its last attempt is all that is known.
        counts = Counter("failed" if one.failed else one.result for one in last.values())
        # A built-in step for other eras than those asked for is shown only while it has jobs.
        is_outside = stage[0] in STEPS and not status.faults
        status.failures += [one for one in last.values() if one.failed and not is_outside]
        shown = _IN_QUEUE if is_outside else IN_JOBS
        if any(counts[key] for key in shown) or stage[0] not in STEPS:
            status.rows.append(StatusRow(*stage, False, counts))
    return status


def _planned(root: Path, request: Request) -> Stages:
    """Plan all stages, leaving out any era whose configuration does not load."""
    try:
        return plan_stages(Plan(root, request, read_only=True))
    except FlafError as error:
        faults = {("config", "+".join(request.eras)): str(error)}
    loading = []
    for era in request.eras if len(request.eras) > 1 else ():
        try:
            Plan(root, replace(request, eras=(era,)), read_only=True)
        except FlafError:
            continue
        loading.append(era)
    stages = _planned(root, replace(request, eras=tuple(loading))) if loading else Stages()
    stages.faults |= faults
    return stages
