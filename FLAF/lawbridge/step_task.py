"""The law task of the steps in config/steps.yaml."""

from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

from FLAF.errors import UsageError
from FLAF.lawbridge.builtin import BuiltInTask
from FLAF.lawbridge.parameters import Option
from FLAF.registry.steps import STEPS

if TYPE_CHECKING:
    from FLAF.engine.core.graph import Unit
    from FLAF.steps.planning.plan import Plan


class StepTask(BuiltInTask):
    """Runs a step of config/steps.yaml, after whatever makes its inputs."""

    step = Option("the name of a step in config/steps.yaml", significant=True)

    @property
    def step_name(self) -> str:
        if not self.step:
            raise UsageError("Name a step of config/steps.yaml with --step.")
        return str(self.step)

    def all_units(self, plan: "Plan") -> "dict[int, Unit]":
        from FLAF.steps.declared.planning import declared_units
        from FLAF.steps.planning.branching import with_numbers

        def planned() -> "dict[int, Unit]":
            units = declared_units(plan, self.step_name)
            eras = plan.eras if all(u.id.era in plan.eras for u in units) else [plan.combined_era]
            return with_numbers(plan, [[u for u in units if u.id.era == era] for era in eras])

        return plan.once(("declared branches", self.step_name), planned)

    def upstream_steps(self) -> Iterable[str]:
        from FLAF.steps.declared.planning import upstream_steps

        return upstream_steps(self.plan, self.step_name)

    def task_of(self, step: str, origin: BuiltInTask, **parameters: Any) -> Any:
        if step in STEPS:
            return super().task_of(step, origin, **parameters)
        return StepTask.req(origin, step=step, **parameters)
