"""Prepares what each branch of a user's workflow needs in its job, such as inputs and outputs.

All of it is worked out at submission, because a job does not rebuild the graph of tasks.
"""

import copy
import io
import os
import pickle
from collections.abc import Callable, Iterable, Mapping
from functools import cached_property
from typing import Any

import law
import luigi

from FLAF.engine.core.graph import Place, Unit
from FLAF.errors import UsageError
from FLAF.lawbridge.engine import EngineWorkflow, UserWorkflow
from FLAF.lawbridge.files import DirectoryTarget, FileTarget
from FLAF.lawbridge.targets import targets_of
from FLAF.lawbridge.workflows.contents import json_values
from FLAF.lawbridge.workflows.layout import layout_of, user_method
from FLAF.lawbridge.workflows.places import declared, is_folder, leaves, local_path
from FLAF.lawbridge.workflows.requirements import BranchNeeds, numbers_of
from FLAF.lawbridge.workflows.running import BranchItem, WorkflowItem
from FLAF.lawbridge.workflows.stage import WorkflowStage

#: A job is sent the paths of the required files. Beyond this many, it is sent their folders.
_MAX_PATHS = 2000


class _Pickler(pickle.Pickler):
    """Pickles targets as plain addresses: in a job, `exists()` means that the file is there."""

    def reducer_override(self, value: Any) -> Any:
        if luigi.Target not in type(value).__mro__:
            return NotImplemented
        if isinstance(value, law.TargetCollection):
            return law.TargetCollection, (value.targets,)
        if isinstance(value, FileTarget | DirectoryTarget):
            return DirectoryTarget if is_folder(value) else FileTarget, (value.place,)
        if isinstance(value, law.LocalTarget):
            cls = law.LocalDirectoryTarget if is_folder(value) else law.LocalFileTarget
            return cls, (local_path(value),)
        if isinstance(value, luigi.LocalTarget):
            return luigi.LocalTarget, (local_path(value), value.format)
        return NotImplemented


def _dumps(value: object) -> bytes:
    """Pickle a value apart from the manifest, since its classes may exist only in the snapshot."""
    stream = io.BytesIO()
    _Pickler(stream).dump(value)
    return stream.getvalue()


def _addresses(targets: Any) -> frozenset[str]:
    """Returns the paths of the targets in a nested structure, on each of their mirrors."""
    found = set()
    for target in leaves(targets):
        if path := local_path(target):
            found.add(path)
        elif isinstance(target, FileTarget | DirectoryTarget):
            found |= _mirrors(target.place)
    return frozenset(found)


def _mirrors(place: Place) -> set[str]:
    return {os.path.normpath(os.path.join(root, place.path)) for root in place.roots}


def _is_eager(tasks: Any) -> bool:
    return any(getattr(task, "is_eager", False) for task in law.util.flatten(tasks))


class BranchPacker:
    """Makes a `BranchItem`, the description that a job gets, for each branch of one workflow.

    `selected` and `pick` give the units of a required workflow: all selected ones, or by number.
    """

    def __init__(
        self,
        stage: WorkflowStage,
        selected: Callable[[EngineWorkflow], Mapping[int, Unit]],
        pick: Callable[[EngineWorkflow, Iterable[int]], list[Unit]],
    ) -> None:
        self._stage, self._layout, self._requirements = stage, stage.layout, stage.requirements
        self._selected, self._pick = selected, pick

    def item(self, unit: Unit) -> BranchItem:
        stage, layout, requirements = self._stage, self._layout, self._requirements
        number = stage.plan.records.branches.given[unit.id]
        branch, data = stage.task.with_branches(number), layout.branch_map[number]
        outputs = layout.outputs[number]
        with user_method(branch, "output"):
            targets = layout.output_of(branch)
            if declared(targets) != outputs:
                raise UsageError("it returns other targets from one call to the next.")
        needs, required = requirements.of(number), requirements.required_by(number)
        with user_method(branch, "requires"):
            if requirements.stated is not None:
                self._refuse_unstated(requirements.classify(required), needs)
            inputs, eager = self._inputs(required), self._workflow_inputs(needs)
        texts = [*stage.parameter_texts]
        json_values(data, texts)
        with user_method(branch, "create_branch_map"):
            payload = _dumps((data, targets, inputs, eager))
        listings = stage.plan.records.listings
        receipts = tuple(
            out.place.folder.join(str(name))
            for out in outputs[1:]
            for name in listings.folder(out.place.folder).receipts.get(out.place.name, ())
        )
        files = tuple(stage.files_among(texts))
        named = (os.path.normpath(layout.root / name) for name in files)
        paths = _addresses([targets, inputs, eager]).union(named)
        return BranchItem(self._workflow_item, number, payload, outputs, receipts, files, paths)

    @cached_property
    def _workflow_item(self) -> WorkflowItem:
        stage, task = self._stage, self._stage.task
        with user_method(task, "workflow_requires"):
            interactive = task.interactive_params
            parameters = {k: v for k, v in task.param_kwargs.items() if k not in interactive}
            branch_map = self._layout.branch_map if stage.reads_map else None
            payload = _dumps((parameters, branch_map, self._workflow_inputs(None)))
        configs = {era: stage.code.visible(stage.plan, era) for era in stage.plan.eras}
        keys = frozenset(key for era in configs for key in stage.plan.config(era).values)
        return WorkflowItem(payload, configs, keys, str(self._layout.root), self._required_paths())

    def _workflow_inputs(self, needs: BranchNeeds | None) -> dict[Any, Any] | None:
        """Returns a part of `workflow_input()`, or None if the workflow never calls that.

        With a branch's `needs`, the part is the requirements marked with `FLAF.eager`. Without, it
        is the other requirements, which are the same for all branches.
        """
        if not self._layout.reads_workflow_input:
            return None
        return {
            key: self._inputs(tasks, needs)
            for key, tasks in self._layout.requirements.items()
            if _is_eager(tasks) == (needs is not None)
        }

    def _required_paths(self) -> frozenset[str]:
        """Returns the output paths of all `workflow_requires()`, or their folders if very many."""
        requirements = self._requirements
        units = (unit for task in requirements.workflows for unit in self._selected(task).values())
        places = {place for unit in units for place in (unit.receipt_base, *unit.outputs)}
        if len(places) > _MAX_PATHS:
            places = {place.folder for place in places}
        ordinary = _addresses([task.output() for task in requirements.ordinary])
        return ordinary.union(*map(_mirrors, places))

    def _refuse_unstated(self, actual: BranchNeeds, stated: BranchNeeds) -> None:
        """Raises if `requires()` returns more than `eager_branch_dependencies()` has promised."""
        requirements = self._requirements
        entire = [t for t in requirements.workflows if t.whole_workflow not in stated.named]
        entire += stated.entire
        extra: list[Any] = [task for task in actual.entire if task not in entire]
        extra += [t for t in actual.ordinary if t not in (*requirements.ordinary, *stated.ordinary)]
        for whole, numbers in actual.named.items():
            if whole not in entire:
                covered = set(stated.named.get(whole, ()))
                covered.update(*(numbers_of(t) for t in entire if t.whole_workflow == whole))
                extra += [whole.with_branches(n) for n in numbers if n not in covered]
        if extra:
            raise UsageError(
                f"it returns {extra[0]}, which neither eager_branch_dependencies() nor "
                "workflow_requires() gives for this branch. Add it to one of them."
            )

    def _inputs(self, required: Any, needs: BranchNeeds | None = None) -> Any:
        """Return luigi's `input()`. An eager workflow has only the branches in `needs`."""
        if isinstance(required, dict):
            paths = copy.copy(required)
            paths.update((key, self._inputs(item, needs)) for key, item in required.items())
            return paths
        if isinstance(required, list | tuple | set):
            items = [self._inputs(item, needs) for item in required]
            return tuple(items) if isinstance(required, tuple) else items
        if not self._layout.in_graph(required):
            return None if required is None else required.output()
        if required.is_branch():
            return self._output(required.whole_workflow, required.branch)
        numbers = needs.named.get(required.whole_workflow) if needs and required.is_eager else None
        if numbers is None:
            numbers = list(self._selected(required))
        targets = {number: self._output(required.whole_workflow, number) for number in numbers}
        return law.util.DotDict(collection=law.TargetCollection(targets))

    def _output(self, whole: EngineWorkflow, number: int) -> Any:
        if isinstance(whole, UserWorkflow):
            return layout_of(whole).output_of(whole.with_branches(number))
        return targets_of(self._stage.plan.records, self._pick(whole, [number])[0])
