"""The data that a workflow's branch is sent in its job, and how its task reads that data."""

import copy
import pickle
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import lru_cache
from typing import TYPE_CHECKING, Any, ClassVar, NoReturn, Self

import law

from FLAF.errors import AnalysisError

if TYPE_CHECKING:
    from FLAF.engine.core.graph import Place
    from FLAF.lawbridge.workflows.places import BranchOutput


@dataclass(frozen=True, eq=False)
class WorkflowItem:
    """What all branches of a workflow are given in their jobs."""

    #: A pickle of the parameters, branch map and inputs. The last two are None if never read.
    payload: bytes
    #: By era, the global settings in the fingerprint. `keys` names all settings, read or not.
    configs: Mapping[str, Mapping[str, Any]]
    keys: frozenset[str]
    root: str
    #: Where the inputs of the workflow lie.
    paths: frozenset[str]


@lru_cache(maxsize=8)
def unpacked(item: WorkflowItem) -> Any:
    """Returns the item's payload, which is unpickled once for all branches of a job."""
    return pickle.loads(item.payload)


@dataclass(frozen=True)
class BranchItem:
    """What one branch is given in its job."""

    workflow: WorkflowItem
    number: int
    #: A pickle of the branch's data, outputs, inputs, and inputs from `FLAF.eager` requirements.
    payload: bytes
    outputs: "tuple[BranchOutput, ...]"
    #: The receipts of the files that are about to be replaced.
    old_receipts: "tuple[Place, ...]"
    #: The files that the branch data and the parameters name.
    files: tuple[str, ...]
    #: The paths of `files`, the inputs and the outputs. The fingerprint covers them already.
    paths: frozenset[str]


class RunningBranch:
    """Gives the running branch its data, inputs and settings. Any other task gets an error."""

    #: On a worker, the branch that it is running.
    current: "ClassVar[RunningBranch | None]" = None

    def __init__(self, item: BranchItem) -> None:
        self.task: Any = None
        self._workflow = item.workflow
        self.data, self.output, self.input, self._eager_inputs = pickle.loads(item.payload)
        _, self._branch_map, self._inputs = unpacked(item.workflow)

    def refuse(self, what: str) -> NoReturn:
        raise AnalysisError(
            f"run() asks for {what}, which a job cannot know and FLAF could not fingerprint. Pass "
            "it in the branch data, or require it and use self.input()."
        )

    def of(self, task: Any, what: str) -> Self:
        """Returns self after checking that `task` is the running branch.

        The check is skipped while that branch is being constructed.
        """
        if self.task is not None and task is not self.task:
            self.refuse(f"the {what} of {task}")
        return self

    def branch_map(self) -> Mapping[int, Any]:
        branch_map: Mapping[int, Any] | None = self._branch_map
        return self.refuse("the branch map") if branch_map is None else branch_map

    def workflow_input(self) -> Any:
        if self._inputs is None:
            self.refuse("workflow_input() by a computed name")
        return law.util.DotDict({**self._inputs, **self._eager_inputs})

    def config_of(self, era: str) -> Mapping[str, Any]:
        configs = self._workflow.configs
        is_another_era = era and self.task and era != self.task.era
        if era not in configs and (len(configs) > 1 or is_another_era):
            self.refuse(f"the config of {era}")
        values = configs.get(era, next(iter(configs.values())))
        return _Config(self, copy.deepcopy(values), self._workflow.keys)


class _Config(Mapping[str, Any]):
    """The settings in a job. Reading one that is not in the fingerprint raises an error."""

    def __init__(
        self, running: RunningBranch, values: Mapping[str, Any], known: frozenset[str]
    ) -> None:
        self._running, self._values, self._known = running, values, known

    def __getitem__(self, key: str) -> Any:
        if key not in self._values and key in self._known:
            self._running.refuse(f"the setting {key} by a computed name")
        return self._values[key]

    def __iter__(self) -> Iterator[str]:
        return iter(self._values)

    def __len__(self) -> int:
        return len(self._values)
