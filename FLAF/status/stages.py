"""Plans every step that an analysis configures, and keeps one step's fault from hiding others."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import partial

from FLAF.engine.core.graph import Unit
from FLAF.errors import FlafError, UsageError, suggest
from FLAF.registry.steps import STEPS
from FLAF.steps.declared.planning import declared_steps, declared_units
from FLAF.steps.declared.schema import FILE, read_steps
from FLAF.steps.launch import check_options
from FLAF.steps.planning.plan import Plan, split_eras

#: A step in one era.
Stage = tuple[str, str]


@dataclass
class Stages:
    """The units of each step in each era."""

    #: In the order of the workflow: each step comes after those that it needs.
    units: dict[Stage, list[Unit]] = field(default_factory=dict)
    #: Why a step could not be planned. The steps that need it get the same message.
    faults: dict[Stage, str] = field(default_factory=dict)
    #: None if no era's configuration loads.
    plan: Plan | None = None

    def all_units(self) -> list[Unit]:
        return [unit for units in self.units.values() for unit in units]

    def stages_by_fault(self) -> dict[str, list[Stage]]:
        found: dict[str, list[Stage]] = {}
        for stage, message in self.faults.items():
            found.setdefault(message, []).append(stage)
        return found


def plan_stages(plan: Plan) -> Stages:
    """Plan every built-in step that applies, and every step of config/steps.yaml."""
    stages = Stages(plan=plan)
    for step in STEPS:
        for era in plan.scopes(step):
            if not _is_configured(plan, step, era):
                continue
            # If an earlier step failed to plan, do not repeat that: it may cost a server's timeout.
            if inherited := next(_upstream_faults(stages, step, era), None):
                stages.faults[step, era] = inherited
            else:
                _add(stages, (step, era), partial(plan.selected, step, era))
    try:
        declared = declared_steps(plan) if read_steps(plan.workspace.root) else {}
    except FlafError as error:
        stages.faults[FILE, plan.combined_era] = str(error)
        return stages
    for step in declared:
        _add(stages, (step, plan.combined_era), partial(declared_units, plan, step))
    return stages


def units_of_task(plan: Plan, task: str) -> list[Unit]:
    """Return the units of a built-in task, by its short or full name, or of a YAML step."""
    step = task.rpartition(".")[2] if task.startswith("FLAF.") else task
    if step in STEPS:
        units = [unit for era in plan.scopes(step) for unit in plan.selected(step, era)]
    elif step in (declared := read_steps(plan.workspace.root)):
        units = declared_units(plan, step)
    else:
        hint = suggest(step, [*STEPS, *declared]) or " Your own is module.Class."
        raise UsageError(f"There is no built-in task or declared step {task!r}.{hint}")
    check_options(plan, step)
    return units


def _add(stages: Stages, stage: Stage, planned: Callable[[], list[Unit]]) -> None:
    try:
        units = planned()
    except FlafError as error:
        stages.faults[stage] = str(error)
        return
    for unit in units:
        stages.units.setdefault(unit.id[:2], []).append(unit)


def _upstream_faults(stages: Stages, step: str, era: str) -> Iterator[str]:
    for (other, eras), message in stages.faults.items():
        if other in STEPS[step].upstream and set(split_eras(eras)) <= set(split_eras(era)):
            yield message


def _is_configured(plan: Plan, step: str, era: str) -> bool:
    variables = STEPS[step].variables
    needs_list = variables and not (variables == "chosen" and plan.request.variables)
    listed = (plan.config(one).settings.variables for one in split_eras(era))
    return (not needs_list or all(listed)) and STEPS[step].applies(plan, era)
