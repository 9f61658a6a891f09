"""The law task that stands for all the results of an analysis, so that one run makes them."""

from typing import TYPE_CHECKING, Any

from FLAF.errors import UsageError
from FLAF.lawbridge.builtin import BuiltInTask
from FLAF.lawbridge.step_task import StepTask
from FLAF.registry.steps import STEPS

if TYPE_CHECKING:
    from FLAF.engine.core.graph import Unit
    from FLAF.steps.planning.plan import Plan


class AnalysisTask(BuiltInTask):
    """Makes the plots, the tables, the limits if there is a `statistics` section, and all steps."""

    @property
    def step_name(self) -> str:
        return "AnalysisTask"

    def upstream_steps(self) -> list[str]:
        return _last_steps(self.plan)

    def units(self, plan: "Plan") -> "dict[int, Unit]":
        if self.is_branch() or self.branches:
            raise UsageError(
                "AnalysisTask has no branch numbers of its own. Select branches of one of "
                f"{', '.join(_last_steps(plan))}."
            )
        tasks = (self.task_of(step, self) for step in _last_steps(plan))
        return dict(enumerate(unit for task in tasks for unit in task.units(plan).values()))

    def task_of(self, step: str, origin: BuiltInTask, **parameters: Any) -> Any:
        if step in _last_steps(self.plan):
            # These hold for the task that is asked for, and are not passed upstream.
            parameters |= {"no_poll": origin.no_poll, "tasks_per_job": origin.tasks_per_job}
        if step in STEPS:
            return super().task_of(step, origin, **parameters)
        return StepTask.req(origin, step=step, **parameters)


def _last_steps(plan: "Plan") -> list[str]:
    from FLAF.steps.declared.planning import declared_steps

    final = (name for name, step in STEPS.items() if step.final)
    wanted = [name for name in final if STEPS[name].applies(plan, plan.combined_era)]
    return [*wanted, *declared_steps(plan)]
