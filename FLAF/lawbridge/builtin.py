"""The law tasks of the built-in and the YAML steps. They never make a task per branch."""

import sys
from collections.abc import Iterable
from importlib import import_module
from typing import TYPE_CHECKING, Any, ClassVar

import law
from luigi.task_register import Register

from FLAF.errors import UsageError, suggest
from FLAF.lawbridge.branches import selected_ranges
from FLAF.lawbridge.engine import EngineWorkflow
from FLAF.lawbridge.parameters import Option
from FLAF.lawbridge.reporting import ending_command
from FLAF.registry.steps import EVERYTHING, MERGED_TUPLES, STEPS, built_in_tasks

if TYPE_CHECKING:
    from FLAF.engine.core.graph import Unit, UnitId
    from FLAF.registry.options import StepOptions
    from FLAF.steps.planning.plan import Plan


class BuiltInTask(EngineWorkflow):
    """The law task of a built-in step. A subclass has the name of its step."""

    exclude_index = True
    # Branch numbers of one step mean nothing to another.
    exclude_params_req_get: ClassVar[set[str]] = {"branch", "branches"}

    #: The task that was asked for, whose options the steps upstream of it inherit.
    _origin: "BuiltInTask | None" = None

    @property
    def step_name(self) -> str:
        return next(cls.__name__ for cls in type(self).__mro__ if cls.__name__ in STEPS)

    def all_units(self, plan: "Plan") -> "dict[int, Unit]":
        """Returns the step's units by branch number, whatever --branches selects."""
        from FLAF.steps.planning.branching import numbered

        return plan.once(("branches", self.step_name), lambda: numbered(plan, self.step_name))

    def units(self, plan: "Plan") -> "dict[int, Unit]":
        from FLAF.steps.planning.branching import select

        if unit := self.all_units(plan).get(self.branch):
            return {self.branch: unit}
        return select(self.all_units(plan), selected_ranges(self), self.step_name)

    def check_options(self, plan: "Plan") -> None:
        from FLAF.steps.launch import check_options

        check_options(plan, self.step_name)

    def options_of(self, plan: "Plan", step: str) -> "StepOptions":
        task: BuiltInTask = self if step == self.step_name else self.task_of(step, self)
        return task.step_options()

    def task_of(self, step: str, origin: "BuiltInTask", **parameters: Any) -> Any:
        """Returns the task of a built-in or YAML step upstream, with the options of `origin`."""
        if step not in STEPS:
            return StepTask.req(origin, step=step, **parameters)
        if step not in Register.task_names():
            import_module("FLAF.Analysis.tasks")
        return Register.get_task_cls(step).req(origin, **parameters)

    def create_branch_map(self) -> "dict[int, UnitId]":
        with ending_command():
            return {number: unit.id for number, unit in self.units(self.plan).items()}

    def get_branch_map(self, **_: Any) -> "dict[int, UnitId]":
        """Returns the selected branches. law's own method would list every number in each range."""
        return self.create_branch_map()

    def upstream_steps(self) -> Iterable[str]:
        if self.step_name == MERGED_TUPLES and self.request().ana_tuple_version:
            return ()
        return STEPS[self.step_name].upstream

    def workflow_requires(self) -> Any:
        """Returns the upstream tasks. With --branches, they have only the needed branches."""
        from FLAF.engine.core.graph import closure
        from FLAF.steps.planning.branching import as_ranges

        origin, required = self._origin or self, law.util.DotDict()
        with ending_command():
            needed = closure(self.units(self.plan).values()) if selected_ranges(self) else None
            for step in self.upstream_steps():
                task = self.task_of(step, origin)
                if needed is not None:
                    units = task.units(self.plan)
                    numbers = [number for number, unit in units.items() if unit.id in needed]
                    if not numbers:
                        continue
                    task = self.task_of(step, origin, branches=as_ranges(numbers))
                task._origin = origin
                required[step] = task
        return required

    def collection(self) -> Any:
        from FLAF.lawbridge.targets import Outputs
        from FLAF.steps.launch import log_folders

        with ending_command():
            plan = self.plan
            units = self.units(plan)
            stages = {unit.id[:2] for unit in units.values() if unit.recipe}
            logs = log_folders(plan, sorted(stages), self.step_options())
            return Outputs(plan.records, units, ", ".join(logs))

    # law calls these on a single branch. For a workflow it calls those of `EngineProxy`.

    def requires(self) -> Any:
        return self.workflow_requires()

    def output(self) -> Any:
        from FLAF.lawbridge.targets import targets_of

        self.outputs_wanted()
        with ending_command():
            return targets_of(self.plan.records, self.units(self.plan)[self.branch])

    def complete(self) -> bool:
        return self.all_fresh()

    def run(self) -> None:
        self.drive()


def no_such_task(module: str, name: str) -> AttributeError:
    """Returns the error for a module's `__getattr__`; in `law run` it suggests the right task."""
    if f"{module}.{name}" in sys.argv:
        tasks = built_in_tasks()
        hint = f" It is {tasks[name]}." if name in tasks else suggest(name, tasks)
        with ending_command():
            raise UsageError(f"{module} has no task {name}.{hint}")
    return AttributeError(f"module {module!r} has no attribute {name!r}")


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


class AnalysisTask(BuiltInTask):
    """Makes the plots, the tables, any configured limits and fits, and all YAML steps."""

    step_name = EVERYTHING

    def upstream_steps(self) -> list[str]:
        return _last_steps(self.plan)

    def units(self, plan: "Plan") -> "dict[int, Unit]":
        if selected_ranges(self):
            raise UsageError(
                "AnalysisTask has no branch numbers of its own. Select branches of one of "
                f"{', '.join(_last_steps(plan))}."
            )
        tasks = (self.task_of(step, self) for step in _last_steps(plan))
        return dict(enumerate(unit for task in tasks for unit in task.units(plan).values()))

    def task_of(self, step: str, origin: BuiltInTask, **parameters: Any) -> Any:
        if step in _last_steps(self.plan):
            # These options reach only the task that is asked for. Here the final steps count as it.
            parameters |= {"no_poll": origin.no_poll, "tasks_per_job": origin.tasks_per_job}
        return super().task_of(step, origin, **parameters)


def _last_steps(plan: "Plan") -> list[str]:
    """Returns the steps that AnalysisTask stands for."""
    from FLAF.steps.declared.planning import declared_steps

    final = (name for name, step in STEPS.items() if step.final)
    wanted = [name for name in final if STEPS[name].applies(plan, plan.combined_era)]
    return [*wanted, *declared_steps(plan)]
