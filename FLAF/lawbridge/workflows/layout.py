"""Works out the branches and outputs of a user's workflow, and caches what its methods return."""

import inspect
import sys
import traceback
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from types import SimpleNamespace, TracebackType
from typing import Any

import luigi
from law.util import is_classmethod

from FLAF.config.analysis import known_eras, working_root
from FLAF.config.era import EraConfig
from FLAF.config.layers import read_globals
from FLAF.config.model_builder import PhysicsModel
from FLAF.config.settings import read_settings
from FLAF.engine.usercode.packages import is_own
from FLAF.errors import AnalysisError, FlafError, UsageError
from FLAF.lawbridge.branches import selected_ranges
from FLAF.lawbridge.engine import EngineWorkflow, UserWorkflow, output_watchers, shared_plan
from FLAF.lawbridge.parameters import NAME_THE_VERSION, RunParameters
from FLAF.lawbridge.reporting import ending_command
from FLAF.lawbridge.workflows.places import BranchOutput, anchored, declared, leaves
from FLAF.lawbridge.workflows.program import code_of
from FLAF.registry.options import PRODUCTION
from FLAF.steps.planning.branching import select
from FLAF.steps.planning.plan import NO_ERA, NO_VERSION, Plan, Request
from FLAF.text import some

_layouts: dict[UserWorkflow, "BranchLayout"] = {}
#: The required tasks that were seen to be complete.
_complete: set[Any] = set()


class WorkflowPlan(Plan):
    """A plan that also works without an era, as a user's workflow may."""

    def config(self, era: str) -> EraConfig:
        """Returns an era's configuration, or without an era just the global settings."""
        return (
            super().config(era) if era not in ("", NO_ERA) else self.once("globals", self._globals)
        )

    def _globals(self) -> EraConfig:
        layers = read_globals(self.workspace.root, NO_ERA, self.request.overrides)
        return EraConfig(self.workspace.root, NO_ERA, layers, read_settings(layers), PhysicsModel())

    def remarks(self) -> list[str]:
        return [] if self.eras == (NO_ERA,) else super().remarks()

    def _check_selection(self) -> None:
        if self.eras != (NO_ERA,):
            super()._check_selection()


def request_of(task: Any) -> Request:
    """Returns a workflow's request. If no era is configured, `era` is an ordinary parameter."""
    eras = task.eras if task.eras and known_eras(working_root()) else ()
    if eras and not task.version:
        raise UsageError(NAME_THE_VERSION)
    # A parameter that the workflow redefines, such as its own `dataset`, means nothing to FLAF.
    names = (*PRODUCTION, "refresh_inputs")
    ours = (name for name in names if getattr(type(task), name) is getattr(RunParameters, name))
    given = SimpleNamespace(**{name: getattr(task, name) for name in ours})
    return Request.from_options(given, eras or (NO_ERA,), str(task.version or NO_VERSION))


def can_share_run(first: Request, second: Request) -> bool:
    """Says whether two requests differ at most in their eras, datasets, processes and variables."""
    selections: dict[str, Any] = dict.fromkeys(("eras", "datasets", "processes", "variables"), ())
    return replace(first, **selections) == replace(second, **selections)


class PendingRequirements(UsageError):
    """Raised when a workflow cannot be planned until luigi has run these tasks."""

    def __init__(self, tasks: Sequence[Any]) -> None:
        super().__init__(f"It cannot be planned before {some(tasks, 1)} has run.")
        self.tasks = list(tasks)


def layout_of(task: UserWorkflow) -> "BranchLayout":
    whole = task.whole_workflow
    layout = _layouts.get(whole)
    if layout is None:
        layout = _layouts[whole] = BranchLayout(whole)
    return layout


def forget() -> None:
    """Clears all cached branch maps and plans, after a run has changed the files."""
    _layouts.clear()
    _complete.clear()
    shared_plan.cache_clear()


def require_complete(tasks: Sequence[Any]) -> None:
    """Raises PendingRequirements with those of the tasks that luigi has yet to run."""
    _complete.update(task for task in tasks if task not in _complete and task.complete())
    if missing := [task for task in tasks if task not in _complete]:
        raise PendingRequirements(missing)


def unwrapped(task: UserWorkflow, method: str) -> Any:
    """Return the user's own method, bypassing law's proxy and the engine."""
    return object.__getattribute__(task, method)


class user_method:
    """A `with` block around a call of the user's method. It reports errors with the user's lines.

    `watcher` is called with each FLAF task whose outputs that method asks for.
    """

    def __init__(
        self, task: Any, method: str, watcher: Callable[[EngineWorkflow], None] = lambda _: None
    ) -> None:
        self._task, self._method, self._watcher = task, method, watcher

    def __enter__(self) -> None:
        output_watchers.append(self._watcher)

    def __exit__(self, _: object, error: BaseException | None, trace: TracebackType | None) -> None:
        output_watchers.pop()
        if not isinstance(error, Exception) or isinstance(error, PendingRequirements):
            return
        frames = [frame for frame in traceback.extract_tb(trace) if is_own(frame.filename)]
        what = f"{error}" if isinstance(error, FlafError) else f"{type(error).__name__}: {error}"
        branch = f" of branch {self._task.branch}" if self._task.is_branch() else ""
        head = f"{self._task.task_family}.{self._method}(){branch}: {what}\n"
        raise AnalysisError((head + "".join(traceback.format_list(frames))).rstrip()) from None


class BranchLayout:
    """The branches and outputs of a workflow. Its properties may raise PendingRequirements."""

    def __init__(self, task: UserWorkflow) -> None:
        self.task = task
        self.name: str = task.task_family
        self.root = working_root()
        self.request = task.request()
        #: Where `requirements_of` keeps its result.
        self.branch_requirements: Any = None
        self._in_graph: dict[Any, bool] = {}
        self._provisional: Mapping[int, Any] | None = None
        self._asking_requirements = False
        if inspect.isgeneratorfunction(type(task).run):
            raise UsageError(
                f"{self.name}.run() yields requirements, and a job never runs what it requires. "
                "Return them from requires()."
            )

    @cached_property
    def plan(self) -> Plan:
        return shared_plan(WorkflowPlan, self.root, self.request)

    @cached_property
    def reads_workflow_input(self) -> bool:
        """Whether the code calls `workflow_input()`, and so may read any required output."""
        return "workflow_input" in code_of(self.plan, type(self.task)).reads

    def in_graph(self, task: Any) -> bool:
        """Tell whether FLAF makes a required task in this run. If not, luigi runs it beforehand."""
        if EngineWorkflow not in type(task).__mro__:
            return False
        whole = task.whole_workflow
        if whole not in self._in_graph:
            self._in_graph[whole] = can_share_run(self.request, whole.request())
        return self._in_graph[whole]

    @cached_property
    def requirements(self) -> dict[Any, Any]:
        """Return what `workflow_requires()` gives, once luigi has run its ordinary tasks."""
        self._asking_requirements, self._provisional = True, None
        try:
            with user_method(self.task, "workflow_requires"):
                required = dict(self.task.workflow_requires() or {})
                tasks = tasks_in(required)
        finally:
            self._asking_requirements = False
        require_complete([task for task in tasks if not self.in_graph(task)])
        return required

    @property
    def branch_map(self) -> Mapping[int, Any]:
        return self.provisional_map() if self._asking_requirements else self._branch_map

    def provisional_map(self) -> Mapping[int, Any]:
        """Returns the branch map as law would make it: before the requirements have run."""
        if self._provisional is None:
            with user_method(self.task, "create_branch_map"):
                self._provisional = self._create_map()
        return self._provisional

    @cached_property
    def _branch_map(self) -> Mapping[int, Any]:
        tasks = [task for task in leaves(self.requirements) if self.in_graph(task)]
        eager = {task.whole_workflow for task in tasks if task.is_eager}

        def await_outputs(task: EngineWorkflow) -> None:
            if task.whole_workflow in eager:
                raise UsageError(
                    f"the branches depend on the outputs of {task.task_family}, so none can start "
                    "before it has ended. Remove FLAF.eager from that requirement."
                )
            require_complete([task])

        with user_method(self.task, "create_branch_map", await_outputs):
            condition = getattr(self.task, "_condition_attr", None)
            if condition and not getattr(self.task, condition)():
                for task in tasks:
                    await_outputs(task)
                raise UsageError(f"{condition}() is false although all requirements are complete.")
            return self._create_map()

    def _create_map(self) -> Mapping[int, Any]:
        task, create = self.task, self.task.create_branch_map
        made = create(dict(task.param_kwargs)) if is_classmethod(create, type(task)) else create()
        return dict(task._sanitize_branch_map(made, task.force_contiguous_branches))

    def output_of(self, branch: UserWorkflow) -> Any:
        return anchored(unwrapped(branch, "output")(), self.root)

    @cached_property
    def outputs(self) -> dict[int, tuple[BranchOutput, ...]]:
        outputs, branch_of = {}, self.task.with_branches
        for number in self.branch_map:
            branch = branch_of(number)
            with user_method(branch, "output"):
                outputs[number] = declared(self.output_of(branch))
        return outputs


def tasks_in(structure: Any) -> list[Any]:
    tasks = list(leaves(structure))
    for task in tasks:
        if luigi.Task not in type(task).__mro__:
            raise UsageError(f"{task!r} is not a task.")
    return tasks


def select_branches(branches: Mapping[int, Any], task: EngineWorkflow) -> Mapping[int, Any]:
    """Returns the entries of `branches` that the task's --branch or --branches selects, or all."""
    if not (ranges := selected_ranges(task)):
        return branches
    if all(len(part) == 1 and part[0] in branches for part in ranges):
        return {part[0]: branches[part[0]] for part in ranges}
    if len(ranges) == 1 and None not in (span := ranges[0]) and 0 < span[-1] - span[0] < 1000:
        # Many branches may each select a few, so avoid a pass over the whole map.
        branches = {n: branches[n] for n in range(*span) if n in branches} or branches
    return select(branches, ranges, task.task_family)


def visible_map(task: UserWorkflow) -> Mapping[int, Any]:
    """Return `branch_map` as the user's code and law see it."""
    if output_watchers:  # the user's planning code asks, and may have to wait
        branches = layout_of(task).branch_map
        return branches if task.branch != -1 else select_branches(branches, task)
    with ending_command():
        layout = layout_of(task)
        try:
            branches = layout.branch_map
        except PendingRequirements:
            # law asks for the map of every task that it shows, and then makes no use of it.
            if task.is_workflow() and any(word.startswith("--print-status") for word in sys.argv):
                return {}
            branches = layout.provisional_map()
        return branches if task.is_branch() else select_branches(branches, task)
