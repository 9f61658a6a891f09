"""What each branch needs: branches of other workflows, and tasks that luigi runs."""

from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from typing import Any, NamedTuple, cast

from FLAF.errors import UsageError, suggest
from FLAF.lawbridge.engine import EngineWorkflow, UserWorkflow
from FLAF.lawbridge.workflows.layout import (
    BranchLayout,
    PendingRequirements,
    layout_of,
    require_complete,
    select_branches,
    tasks_in,
    unwrapped,
    user_method,
)


class BranchNeeds(NamedTuple):
    #: For each required workflow, the numbers of the particular branches that are needed.
    named: Mapping[EngineWorkflow, Sequence[int]]
    #: Workflows, or selections of them, that are needed entirely.
    entire: Sequence[EngineWorkflow]
    #: The tasks that luigi runs, and whose outputs count by their content.
    ordinary: Sequence[Any]


_NOTHING = BranchNeeds({}, (), ())


def requirements_of(task: UserWorkflow) -> "Requirements":
    layout = layout_of(task)
    if layout.branch_requirements is None:
        layout.branch_requirements = Requirements(layout)
    return cast(Requirements, layout.branch_requirements)


class Requirements:
    """The requirements of a workflow as a whole, and of each of its branches."""

    def __init__(self, layout: BranchLayout) -> None:
        self.layout = layout
        tasks = tasks_in(layout.requirements)
        #: The tasks in `workflow_requires()` that FLAF makes in this run, for all branches.
        self.workflows: list[EngineWorkflow] = [task for task in tasks if layout.in_graph(task)]
        #: Each of `workflows` with its `whole_workflow` and `is_eager`, which are slow to look up.
        self.wholes = [(task, task.whole_workflow, task.is_eager) for task in self.workflows]
        self.ordinary = [task for task in tasks if not layout.in_graph(task)]
        self._has_requires = type(layout.task).requires is not UserWorkflow.requires
        self._needs: dict[int, BranchNeeds] = {}

    @cached_property
    def stated(self) -> Mapping[int, Mapping[str, Any]] | None:
        """What `eager_branch_dependencies()` returns."""
        with user_method(self.layout.task, "eager_branch_dependencies"):
            stated = self.layout.task.eager_branch_dependencies()
            if unknown := set(stated or ()) - self.layout.branch_map.keys():
                raise UsageError(f"{unknown.pop()!r} is not one of its own branches.")
        return stated

    @property
    def vary(self) -> bool:
        """Whether the branches may have different requirements."""
        return self._has_requires or self.stated is not None

    def of(self, number: int) -> BranchNeeds:
        """Return a branch's needs, from `eager_branch_dependencies` or its `requires()`."""
        if not self.vary:
            return _NOTHING
        if number not in self._needs:
            if self.stated is not None and number in self.stated:
                with user_method(self.layout.task, "eager_branch_dependencies"):
                    self._needs[number] = self._read_stated(self.stated[number])
            else:
                self._needs[number] = self.classify(self.required_by(number))
        return self._needs[number]

    def required_by(self, number: int) -> Any:
        branch = self.layout.task.with_branches(number)
        with user_method(branch, "requires"):
            required = unwrapped(branch, "requires")()
            required = list(required) if hasattr(required, "__next__") else required
            tasks_in(required)
        return required

    def classify(self, required: Any) -> BranchNeeds:
        """Sorts what `requires()` returned into branches, whole workflows and ordinary tasks."""
        named: dict[EngineWorkflow, list[int]] = {}
        entire, ordinary = [], []
        last, numbers = None, []
        for task in tasks_in(required):
            whole = getattr(task, "whole_workflow", None)
            if whole is not None and whole is last and task.branch != -1:
                numbers.append(task.branch)  # the usual case, quickly
            elif not self.layout.in_graph(task):
                ordinary.append(task)
            elif task.is_branch() or task.branches:
                last, numbers = whole, named.setdefault(task.whole_workflow, [])
                numbers += [task.branch] if task.is_branch() else numbers_of(task)
            else:
                entire.append(task)
        return BranchNeeds(named, entire, ordinary)

    def _read_stated(self, stated: Mapping[str, Any]) -> BranchNeeds:
        named: dict[EngineWorkflow, Sequence[int]] = {}
        required = self.layout.requirements
        for key, numbers in stated.items():
            if not self.layout.in_graph(required.get(key)):
                known = [str(name) for name, task in required.items() if self.layout.in_graph(task)]
                raise UsageError(
                    f"{key!r} is not the key of a FLAF workflow in workflow_requires()."
                    + suggest(str(key), known)
                )
            whole = required[key].whole_workflow
            listed = numbers if isinstance(numbers, Iterable) else (numbers,)
            named[whole] = (*named.get(whole, ()), *listed)
        return BranchNeeds(named, (), ())


def numbers_of(task: EngineWorkflow) -> Iterable[int]:
    """Returns the numbers of the branches that a task selects, which by default are all."""
    if isinstance(task, UserWorkflow):
        return select_branches(layout_of(task).branch_map, task).keys()
    return select_branches(task.whole_workflow.units(task.plan), task).keys()


def pending(task: UserWorkflow) -> list[Any]:
    """Return the tasks that luigi has yet to run for this one, at any depth of its requirements."""
    waiting: dict[Any, None] = {}
    seen: dict[EngineWorkflow, set[int]] = {}
    taken_whole: set[EngineWorkflow] = set()
    queue: list[tuple[EngineWorkflow, Iterable[int] | None]] = [(task, None)]
    everything = task.is_workflow() and not task.branches
    while queue:
        workflow, numbers = queue.pop()
        if not isinstance(workflow, UserWorkflow) or (numbers is None and workflow in taken_whole):
            continue
        if numbers is None:
            taken_whole.add(workflow)
        try:
            requirements = requirements_of(workflow)
            visited = seen.setdefault(workflow.whole_workflow, set())
            # The planner reports a number that is not a branch.
            known = requirements.layout.branch_map
            wanted = (
                numbers_of(workflow) if numbers is None else filter(known.__contains__, numbers)
            )
            new = [number for number in wanted if number not in visited]
            visited.update(new)
            each = [requirements.of(n) for n in (new if requirements.vary else new[:1])]
            for other in requirements.workflows if new else ():
                # Is all of it needed, or only the branches that `requires()` names?
                unmapped = any(other.whole_workflow not in needs.named for needs in each)
                if unmapped or (
                    not other.is_eager and (everything or requirements.layout.reads_workflow_input)
                ):
                    queue.append((other, None))
            named: dict[EngineWorkflow, set[int]] = {}
            for needs in each:
                queue += [(other, None) for other in needs.entire]
                for other, some in needs.named.items():
                    named.setdefault(other, set()).update(some)
            queue += named.items()
            require_complete([other for needs in each for other in needs.ordinary])
        except PendingRequirements as error:
            waiting |= dict.fromkeys(error.tasks)
    return list(waiting)
