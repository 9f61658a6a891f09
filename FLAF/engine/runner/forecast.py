"""The jobs that a run would submit, from what is known of costs now. Changes nothing."""

from collections import Counter

from FLAF.engine.core.graph import Unit
from FLAF.engine.core.machine.state import Stage
from FLAF.engine.core.packing import ReadyUnits
from FLAF.engine.core.policy import HOUR
from FLAF.engine.records.costs import read_costs
from FLAF.engine.runner.assignment import Assignment
from FLAF.engine.runner.driver import backlog_of, own_jobs, policies_of
from FLAF.engine.runner.progress import duration
from FLAF.engine.runner.safeguards import require_answers

_HEAD = ("Step", "Era", "Back end", "Units", "Jobs", "CPU hours", "Longest job", "Estimates")


def forecast(assignment: Assignment) -> str:
    live = own_jobs(assignment)
    backlog = backlog_of(assignment, live)
    require_answers(backlog)
    policies = policies_of(assignment, backlog)
    costs = read_costs(assignment.records.workspace, assignment.eras)
    held = {name for job in live for name in job.units}
    stages: dict[Stage, list[Unit]] = {}
    for unit in backlog.todo:
        if unit.recipe and unit.id not in held:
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

    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    lines = ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows] if stages else []
    lines.append(f"{all_jobs} jobs would be submitted, for about {all_hours:.3g} CPU hours.")
    if live:
        lines.append(f"{len(live)} jobs of an earlier run hold {len(held)} further units.")
    return "\n".join(lines)
