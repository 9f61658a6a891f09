"""Runs one branch in a job, from the information that was recorded at submission."""

import copy
import os
import pickle
import sys
from collections.abc import Iterator, Mapping
from contextlib import chdir, contextmanager
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from pkgutil import resolve_name
from typing import Any, NoReturn, Self

import law
import luigi

from FLAF.engine.core.graph import Place
from FLAF.engine.records.receipts import Receipt, write_receipt
from FLAF.engine.runner.context import Context
from FLAF.engine.storage.locations import open_storage
from FLAF.errors import AnalysisError
from FLAF.lawbridge.engine import UserWorkflow, output_watchers
from FLAF.lawbridge.workflows.places import BranchOutput
from FLAF.lawbridge.workflows.written import clear, unfinished_marker, written_files


@dataclass(frozen=True)
class WorkflowSettings:
    #: "module:Class"
    task: str
    #: The global settings that the code can read, by "<key>" or over several eras "<era>: <key>".
    config: dict[str, Any]
    #: For a class in an installed package, which is not frozen.
    installed_code: str = ""

    always_fingerprinted = "installed_code"


@dataclass(frozen=True, eq=False)
class WorkflowItem:
    """What all branches of a workflow are given in their jobs."""

    #: The parameters, the branch map and the inputs of the workflow; None for what is never read.
    payload: bytes
    #: By era, the settings that are in the fingerprint; and the names of all settings.
    configs: Mapping[str, Mapping[str, Any]]
    keys: frozenset[str]
    root: str
    #: Where the inputs of the workflow lie.
    paths: frozenset[str]


@dataclass(frozen=True)
class BranchItem:
    """What one branch is given in its job."""

    workflow: WorkflowItem
    number: int
    #: The branch's data, outputs and inputs, and its share of the eager requirements.
    payload: bytes
    outputs: tuple[BranchOutput, ...]
    #: The receipts of the files that are about to be replaced.
    old_receipts: tuple[Place, ...]
    #: The files that the branch data and the parameters name.
    files: tuple[str, ...]
    #: Where those files, its inputs and its outputs lie. The fingerprint covers them already.
    paths: frozenset[str]


class RunningBranch:
    """Gives the running branch its data, inputs and settings. Any other task gets an error."""

    def __init__(self, item: BranchItem) -> None:
        self.task: Any = None
        self._workflow = item.workflow
        self.data, self.output, self.input, self._eager_inputs = pickle.loads(item.payload)
        _, self._branch_map, self._inputs = _unpacked(item.workflow)

    def refuse(self, what: str) -> NoReturn:
        raise AnalysisError(
            f"run() asks for {what}, which a job cannot know and FLAF could not fingerprint. Pass "
            "it in the branch data, or require it and use self.input()."
        )

    def of(self, task: Any, what: str) -> Self:
        """Returns itself if `task` is the running one. During its `__init__`, any task passes."""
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


def run_branch(context: Context, settings: WorkflowSettings) -> None:
    """Clears a branch's outputs, calls its `run()`, and tells the worker what it wrote."""
    item: BranchItem = context.item
    for place in item.old_receipts:
        open_storage(place.roots).remove(place.path)
    for output in item.outputs:
        clear(output)
    links = _link_files(context, item)
    if context.observer:
        context.observer.cover(item.paths)
        context.observer.cover(item.workflow.paths)
    with _unregistered(context.snapshot):
        cls = _task_class(settings.task, item.workflow)
        with _as_running(item) as running, chdir(context.scratch):
            task = running.task = _workflow(cls, item.workflow).with_branches(item.number)
            task.output = lambda: running.output
            task.set_status_message = task.set_progress_percentage = lambda _: None
            try:
                result = cls.run(task)
            except Exception as error:
                error.add_note(f"(branch {item.number} of {cls.__name__})")
                raise
    for link in links:
        link.unlink(missing_ok=True)
    if hasattr(result, "__next__"):
        raise AnalysisError(f"{cls.__name__}.run() yields, and a job never runs what it requires.")
    for output in item.outputs:
        context.outputs |= dict.fromkeys(written_files(output), context.scratch)
        if output.is_folder:
            context.obsolete.append(unfinished_marker(output.place))
    spec = context.spec
    for output in item.outputs[1:]:
        write_receipt(Receipt(spec.id, spec.fingerprint, {}, (), 0, 0, None), output.place)


# The branches of one job share these. A later run has a new item, and so loads them anew.


@lru_cache(maxsize=8)
def _task_class(name: str, _: WorkflowItem) -> Any:
    return resolve_name(name)


@lru_cache(maxsize=8)
def _unpacked(item: WorkflowItem) -> Any:
    return pickle.loads(item.payload)


@lru_cache(maxsize=8)
def _workflow(cls: Any, item: WorkflowItem) -> Any:
    return cls(**_unpacked(item)[0])


@contextmanager
def _as_running(item: BranchItem) -> Iterator[RunningBranch]:
    """Makes all workflows answer from `item` within the block, and plan nothing."""
    running = UserWorkflow._running = RunningBranch(item)
    output_watchers.append(lambda task: running.refuse(f"the output of {task}"))
    try:
        yield running
    finally:
        output_watchers.pop()
        UserWorkflow._running = None


@contextmanager
def _unregistered(snapshot: Path | None) -> Iterator[None]:
    """Hide the classes from luigi's registry, which refuses two classes of one name."""
    classes = luigi.task_register.Register._reg
    before = len(classes)
    try:
        yield
    finally:
        classes[before:] = [
            cls
            for cls in classes[before:]
            if not getattr(sys.modules.get(cls.__module__), "__file__", "").startswith(
                f"{snapshot}/"
            )
        ]


def _link_files(context: Context, item: BranchItem) -> list[Path]:
    """Link the files that are in the fingerprint, and no others, into the working folder."""
    named = {os.path.normpath(name): Path(item.workflow.root, name) for name in item.files}
    files = {**named, **context.files} if context.spec.files else named
    links = {context.scratch / n: files[n] for n in files if not n.startswith(("/", "../"))}
    for link, path in links.items():
        link.parent.mkdir(parents=True, exist_ok=True)
        link.symlink_to(path)
    return list(links)
