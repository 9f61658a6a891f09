"""Checks that stop a run before it submits.

They look for storage errors, lost outputs, outputs of another analysis, and too much stale work.
"""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

from FLAF.engine.core.cost import CostModel
from FLAF.engine.core.freshness import Backlog, Freshness
from FLAF.engine.core.graph import Unit, UnitId, closure
from FLAF.engine.core.jobs import Job
from FLAF.engine.core.machine.state import Stage
from FLAF.engine.core.policy import HOUR, StepPolicy, lost_outputs_message
from FLAF.engine.records.history import History
from FLAF.engine.records.jobfiles import recorded_stages
from FLAF.engine.records.listings import ListingCache
from FLAF.engine.runner.assignment import Assignment, RunOptions
from FLAF.engine.runner.changes import LINEAGE, Changes, explain
from FLAF.engine.storage.local import why_unwritable
from FLAF.engine.storage.locations import is_local, join
from FLAF.errors import RunStopped
from FLAF.registry.backends import BATCH_BACKENDS


class EarlierJobs(NamedTuple):
    """How many batch jobs of a stage earlier runs saw finish, and how many now lack outputs."""

    finished: int
    lost: int


def require_answers(backlog: Backlog) -> None:
    """Raises if storage did not answer, or an input from another production is not fresh."""
    for name, verdict in backlog.verdicts.items():
        if verdict.state is Freshness.UNKNOWN:
            raise RunStopped(
                f"Storage did not say whether {name} is done, so nothing was submitted. Run again "
                f"when it is back. {verdict.reason}"
            )
    for unit in backlog.todo:
        if unit.recipe is None and not unit.is_barrier:
            raise RunStopped(
                f"{unit.outputs[0]} belongs to another production, and cannot be used: "
                f"{backlog.verdicts[unit.id].reason}."
            )


def require_writable(backlog: Backlog) -> None:
    """Raises if an output folder is not writable, before any unit is computed in vain."""
    samples = {unit.id[:3]: unit for unit in backlog.todo if unit.recipe}
    for folder in dict.fromkeys(unit.receipt_base.folder for unit in samples.values()):
        faults = [
            is_local(root) and why_unwritable(join(root, folder.path)) for root in folder.roots
        ]
        if all(faults):
            raise RunStopped(
                f"Cannot write in {folder}: {faults[0]}. Nothing was submitted. Fix that, or "
                "send the results elsewhere with `fs_default`."
            )


def refuse_to_replace_foreign(assignment: Assignment, backlog: Backlog) -> None:
    """Raises for stale outputs of a step never run here: they may be another analysis's."""
    if assignment.options.redo_stale:
        return
    ran = set(recorded_stages(assignment.records.workspace))
    for unit in backlog.todo:
        # In-place and anchored outputs have the same path for several versions or sets of eras.
        if not unit.recipe or unit.recipe.in_place or unit.anchor or unit.id[:2] in ran:
            continue
        if any(r.fingerprint != unit.fingerprint for r in backlog.verdicts[unit.id].receipts):
            raise RunStopped(
                f"{unit.receipt_base} was made from other code, config or inputs, and this "
                f"folder has no record of running {unit.id.step} {unit.id.era}. It may be "
                "someone else's, so nothing was replaced. Use another --version or "
                "fs_default, or add --redo-stale to replace it."
            )


def count_lost(
    assignment: Assignment,
    backlog: Backlog,
    histories: Mapping[Stage, History],
    live: Sequence[Job],
) -> dict[Stage, EarlierJobs]:
    """Counts earlier runs' finished jobs, and those that lost outputs. Raises if too many did."""
    in_jobs = {name for job in live for name in job.units}
    counts = {}
    for stage, history in histories.items():
        finished = {j.token for j in history.made_by.values() if j.backend in BATCH_BACKENDS}
        lost = finished & {
            job.token
            for name, job in history.made_by.items()
            if name in backlog.verdicts
            and name not in in_jobs
            and backlog.verdicts[name].state is Freshness.MISSING
            and job.units[name].fingerprint == assignment.units[name].fingerprint
        }
        jobs = len(finished) + sum(job.stage == stage for job in live)
        if reason := lost_outputs_message(*stage, len(lost), jobs):
            raise RunStopped(reason)
        counts[stage] = EarlierJobs(len(finished), len(lost))
    return counts


def _edited_upstream(costliest: list[Unit], redone: list[Unit], changes: Changes) -> list[Unit]:
    """If the inputs of all `costliest` have changed, returns upstream units with edited code."""
    if any(set(changes.of(unit) or LINEAGE).isdisjoint(LINEAGE) for unit in costliest):
        return []
    earlier = closure(costliest)
    return [
        unit
        for unit in redone
        if unit.id in earlier
        and (changed := changes.of(unit))
        and all(name.endswith(".py") for name in changed)
    ]


def guard_stale(
    options: RunOptions,
    listings: ListingCache,
    backlog: Backlog,
    costs: CostModel,
    policies: Mapping[Stage, StepPolicy],
    restorable: Collection[UnitId] = (),
) -> dict[Unit, str]:
    """Raises if redoing the stale units would cost more than the limit.

    With --accept-stale it returns the units to keep instead, each with its old fingerprint.
    """
    if options.redo_stale:
        return {}
    verdicts = backlog.verdicts
    # An intermediate that was deleted after use is work done twice, just as a stale unit is.
    redone = [
        unit
        for unit in backlog.todo
        if unit.recipe
        and unit.id not in restorable
        and (
            verdicts[unit.id].state is Freshness.STALE
            or (unit.intermediates and verdicts[unit.id].receipts and not verdicts[unit.id].done)
        )
    ]
    hours: dict[str, float] = defaultdict(float)
    for unit in redone:
        hours[unit.id.step] += costs.estimate(unit, policies[unit.id[:2]]).seconds / HOUR
    total = sum(hours.values())
    if total <= options.stale_limit_hours:
        return {}

    step, changes = max(hours, key=hours.__getitem__), Changes(listings)
    costliest = [unit for unit in redone if unit.id.step == step]
    acceptable = _edited_upstream(costliest, redone, changes) or costliest
    if options.accept_stale:
        kept = {
            unit: receipts[0].fingerprint
            for unit in acceptable
            if len(receipts := verdicts[unit.id].receipts) == 1
            and (changed := changes.of(unit))
            and set(changed).isdisjoint(LINEAGE)
        }
        if kept:
            return kept
    keep = (
        "They cannot be accepted, because what they are made from has changed."
        if options.accept_stale or not set(changes.of(acceptable[0])).isdisjoint(LINEAGE)
        else f"If the change cannot alter the results of {acceptable[0].id.step}, add "
        "--accept-stale to keep them."
    )
    raise RunStopped(
        f"{len(redone)} units, done or in live jobs, would be redone, for about {total:.3g} CPU "
        f"hours; the limit (driver.stale_limit_hours) is {options.stale_limit_hours:g}. Most is "
        f"{step}: {costliest[0].id}, for one, {explain(costliest[0], listings)}.\n"
        f"Add --redo-stale to redo them, or use a new --version. {keep}"
    )
