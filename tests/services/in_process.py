"""Runs steps of an analysis in the test's own process, which is quicker than `law run`."""

from FLAF.engine.core.machine.state import Phase
from FLAF.engine.runner.display import Display
from FLAF.engine.runner.driver import Run
from FLAF.engine.runner.summaries import conclude
from FLAF.registry.options import Choices, StepOptions
from FLAF.registry.steps import STEPS
from FLAF.steps.declared.planning import declared_units
from FLAF.steps.launch import assign
from FLAF.steps.outdated import set_outdated_aside
from FLAF.steps.planning.plan import Plan, Request


def units_of(plan, step):
    if step not in STEPS:
        return declared_units(plan, step)
    return [unit for era in plan.scopes(step) for unit in plan.selected(step, era)]


def made_by(analysis, step, eras="Run2_2018", choices=None, **request):
    """Runs a built-in or declared step, and returns the ids of the units that had to be made."""

    def assignment():
        plan = Plan(analysis.root, Request(tuple(eras.split(",")), "v1", **request))
        work = assign(plan, units_of(plan, step), lambda _: StepOptions(), choices or Choices())
        set_outdated_aside(plan, work.units.values())
        return work

    run = Run(assignment, Display)
    made = [work.unit.id for work in run if work.phase is Phase.DONE]
    conclude(run)
    return made
