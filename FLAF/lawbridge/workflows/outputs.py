"""A workflow's outputs as law sees them: `exists()` means that the branch is fresh."""

from collections.abc import Iterator, Mapping
from functools import cached_property, partial
from typing import Any

import luigi

from FLAF.engine.core.graph import Unit
from FLAF.lawbridge.engine import UserWorkflow
from FLAF.lawbridge.reporting import ending_command
from FLAF.lawbridge.targets import Outputs, UnitTarget
from FLAF.lawbridge.workflows.layout import PendingRequirements, layout_of
from FLAF.lawbridge.workflows.places import leaves
from FLAF.steps.launch import log_folders


def _planned(task: UserWorkflow) -> dict[int, Unit] | PendingRequirements:
    """Returns a task's units, or else the error that says what has to run first."""
    with ending_command():
        try:
            return task.units(task.plan)
        except PendingRequirements as waiting:
            return waiting


def checked_output(branch: UserWorkflow) -> Any:
    """Return the user's targets, changed so that `exists()` checks the branch's freshness."""
    output = layout_of(branch).output_of(branch)
    for target in leaves(output):
        for method in ("exists", "remove", "status_text"):
            setattr(target, method, partial(_call_on_unit, branch, method))
    return output


def _call_on_unit(branch: UserWorkflow, method: str, *args: Any, **options: Any) -> Any:
    planned = _planned(branch)
    if isinstance(planned, PendingRequirements):
        return _unplanned(method, planned)
    state = UnitTarget()
    state.unit, state.records = planned[branch.branch], branch.plan.records
    return getattr(state, method)(*args, **options)


def _unplanned(method: str, waiting: PendingRequirements) -> Any:
    """Stands in for `exists`, `remove` or `status_text` while a workflow cannot be planned."""
    if method == "remove":
        with ending_command():
            raise waiting
    return f"absent. {waiting}" if method == "status_text" else False


class BranchOutputs(Outputs):
    """A workflow's outputs. Its units are planned late, since the branch map may have to wait."""

    def __init__(self, task: UserWorkflow) -> None:
        super().__init__(task.plan.records, {})
        self._task = task
        del self._units, self._logs  # see the properties below

    @cached_property
    def _planned(self) -> dict[int, Unit] | PendingRequirements:
        return _planned(self._task)

    @cached_property
    def _units(self) -> Mapping[int, Unit]:  # type: ignore[override]
        with ending_command():
            if isinstance(self._planned, PendingRequirements):
                raise self._planned
        return self._planned

    @cached_property
    def _logs(self) -> str:  # type: ignore[override]
        plan, task = self._task.plan, self._task
        with ending_command():
            stages = [(task.task_family, plan.combined_era)]
            return ", ".join(log_folders(plan, stages, task.step_options()))

    @cached_property
    def targets(self) -> dict[int, Any]:
        whole = self._task.whole_workflow
        return {n: checked_output(whole.with_branches(n)) for n in self._task.branch_map}

    @cached_property
    def _flat_targets(self) -> dict[int, list[Any]]:
        return {number: list(leaves(output)) for number, output in self.targets.items()}

    def __len__(self) -> int:
        return len(self._task.branch_map)

    def exists(self, **options: Any) -> bool:
        return not isinstance(self._planned, PendingRequirements) and super().exists(**options)

    def status_text(self, max_depth: int = 0, flags: Any = None, color: bool = False) -> str:
        if isinstance(self._planned, PendingRequirements):
            return str(_unplanned("status_text", self._planned))
        return super().status_text(max_depth, flags, color)


class LazyInputs(Mapping[Any, Any]):
    """The value of `workflow_input()` during planning. Only the inputs in use are waited for."""

    def __init__(self, required: Mapping[Any, Any]) -> None:
        self._required = required

    def __getitem__(self, key: Any) -> Any:
        return luigi.task.getpaths(self._required[key])

    def __getattr__(self, key: str) -> Any:
        if key.startswith("_") or key not in self._required:
            raise AttributeError(key)
        return self[key]

    def __iter__(self) -> Iterator[Any]:
        return iter(self._required)

    def __len__(self) -> int:
        return len(self._required)
