"""What a run prints instead of running (--dry-run), and what it prints at its end."""

from collections import Counter
from collections.abc import Iterable
from itertools import takewhile
from textwrap import indent

from FLAF.engine.core.graph import Unit, UnitId
from FLAF.engine.core.machine.state import FINAL, Phase, Stage, TrackedUnit
from FLAF.engine.core.packing import ReadyUnits
from FLAF.engine.core.policy import HOUR
from FLAF.engine.runner.assignment import Assignment
from FLAF.engine.runner.driver import Run, Workload
from FLAF.errors import RunStopped
from FLAF.text import aligned, counted, duration, some

_HEAD = ("Step", "Era", "Back end", "Units", "Jobs", "CPU hours", "Longest job", "Estimates")
_MESSAGES_PER_CAUSE = 5


def forecast(assignment: Assignment) -> str:
    """Returns the table of --dry-run: the jobs that each stage would submit, and their cost."""
    workload = Workload(assignment)
    live, policies, costs = workload.own_jobs, workload.policies, workload.costs
    in_jobs = {name for job in live for name in job.units}
    stages: dict[Stage, list[Unit]] = {}
    for unit in workload.backlog.todo:
        if unit.recipe and unit.id not in in_jobs:
            stages.setdefault(unit.id[:2], []).append(unit)

    rows, all_jobs, all_hours = [_HEAD], 0, 0.0
    for stage, units in stages.items():
        policy = policies[stage]
        ready = ReadyUnits(policy, costs)
        for unit in units:
            ready.add(unit)
        estimates = {unit: costs.estimate(unit, policy) for unit in units}
        groups = ready.take(len(units), partly_filled=True)
        seconds = [sum(estimates[unit].seconds for unit in group) for group in groups]
        hours = sum(seconds) / HOUR * assignment.setup(*stage).options.n_cpus
        bases = Counter(estimate.basis for estimate in estimates.values())
        known = ", ".join(f"{count} {basis}" for basis, count in bases.most_common())
        figures = (str(len(units)), str(len(groups)), f"{hours:.3f}", duration(max(seconds)))
        rows.append((*stage, policy.backend, *figures, known))
        all_jobs, all_hours = all_jobs + len(groups), all_hours + hours

    lines = aligned(rows) if stages else []
    jobs = counted(all_jobs, "job")
    lines.append(f"{jobs} would be submitted, for about {all_hours:.3g} CPU hours.")
    if live:
        lines.append(f"{len(live)} jobs of an earlier run hold {len(in_jobs)} further units.")
    return "\n".join(lines)


def conclude(run: Run, *, tolerance: float = 0.0, acceptance: float = 1.0) -> str:
    """Return the closing message of a successful run, and raise RunStopped for any other.

    As in law, a run with failures still succeeds if at most `tolerance` of the requested units
    failed, or at least `acceptance` of them are done. A value up to 1 is a fraction, and a larger
    one a number of units. Units that need a failed one are never run.
    """
    targets = run.assignment.targets
    phases = Counter(run.works[unit.id].phase for unit in targets if unit.id in run.works)
    bad = phases[Phase.FAILED] + phases[Phase.BLOCKED]
    pending = sum(count for phase, count in phases.items() if phase not in FINAL)
    done = len(targets) - bad - pending
    lines = failure_summary(run.works.values())

    if run.stopped or pending:
        lines += [run.stopped] if run.stopped else []
        if run.live_jobs:
            lines.append(
                f"Batch jobs left in the queue: {run.live_jobs:,}. `{_cancel(run)}` removes them."
            )
        lines.append("Run the same command again to resume.")
    excused = bad <= _count(tolerance, len(targets)) or done >= _count(acceptance, len(targets))
    if bad:
        lines.append(
            f"{bad} of the {len(targets)} requested units could not be made"
            + (", which is tolerated. Nothing that needs them is made." if excused else ".")
        )
    elif not pending and not run.stopped:
        made = sum(w.phase is Phase.DONE and not w.unit.is_barrier for w in run.works.values())
        lines.append(f"Done: {made} units were made." if made else "Nothing to do: all is fresh.")
        listings = run.assignment.records.listings
        outputs = (listings.verdict(u).outputs if u.anchor else u.outputs[:1] for u in targets)
        folders = {str(place.folder) for places in outputs for place in places}
        lines += [f"The results are in {_common_folder(folders)}"] if folders else []
    failed = any(one.phase is Phase.FAILED for one in run.works.values())
    cut_short = pending and failed and not run.assignment.options.keep_going
    if run.stopped or cut_short or not excused:
        raise RunStopped("\n".join(lines))
    return "\n".join(lines)


def failure_summary(tracked_units: Iterable[TrackedUnit]) -> list[str]:
    """Returns lines that list the failed units by cause and message, and the units they block."""
    causes: dict[str, dict[str, list[TrackedUnit]]] = {}
    #: By the step that failed: each blocked unit, and the failed unit that it needs.
    blocked: dict[str, dict[UnitId, UnitId]] = {}
    for tracked in tracked_units:
        if tracked.phase is Phase.FAILED and tracked.failure:
            messages = causes.setdefault(tracked.failure.cause, {})
            messages.setdefault(tracked.failure.message, []).append(tracked)
        elif tracked.phase is Phase.BLOCKED and tracked.blocked_by and not tracked.unit.is_barrier:
            blocked.setdefault(tracked.blocked_by.step, {})[tracked.unit.id] = tracked.blocked_by

    lines = []
    for cause, messages in causes.items():
        count = sum(map(len, messages.values()))
        lines.append(f"Failed ({cause}): {counted(count, 'unit')}")
        for message, failed in list(messages.items())[:_MESSAGES_PER_CAUSE]:
            lines += [f"  {_some(one.unit.id for one in failed)}:", indent(message, "    ")]
            if (failure := failed[0].failure) and failure.log:
                lines.append(f"    Log: {failure.log}")
        if len(messages) > _MESSAGES_PER_CAUSE:
            lines.append(f"  `flaf logs` has {len(messages) - _MESSAGES_PER_CAUSE} more messages.")
    lines += [f"Blocked: {_some(ids)}, by {_some(ids.values())}" for ids in blocked.values()]
    return lines


def _some(units: Iterable[UnitId]) -> str:
    return some(list(dict.fromkeys(units)), 1)


def _count(limit: float, total: int) -> float:
    return limit * total if limit <= 1 else limit


def _common_folder(folders: set[str]) -> str:
    levels = zip(*(folder.split("/") for folder in folders), strict=False)
    return "/".join(names[0] for names in takewhile(lambda names: len(set(names)) == 1, levels))


def _cancel(run: Run) -> str:
    workspace = run.assignment.records.workspace
    eras = ",".join(era for era in run.assignment.eras if "+" not in era)
    test = f" --test {workspace.test}" if workspace.test else ""
    return f"flaf cancel --era {eras} --version {workspace.version}{test}"
