"""Records, at submission, all that a branch may ask for in its job."""

import copy
import io
import os
import pickle
from collections.abc import Mapping
from functools import cached_property
from typing import TYPE_CHECKING, Any

import law
import luigi

from FLAF.engine.core.graph import Place, Unit
from FLAF.errors import UsageError
from FLAF.lawbridge.engine import EngineWorkflow, UserWorkflow
from FLAF.lawbridge.files import DirectoryTarget, FileTarget
from FLAF.lawbridge.targets import targets_of
from FLAF.lawbridge.workflows.contents import plain
from FLAF.lawbridge.workflows.job import BranchItem, WorkflowItem
from FLAF.lawbridge.workflows.layout import asking, layout_of
from FLAF.lawbridge.workflows.places import declared, is_folder, leaves, local_path
from FLAF.lawbridge.workflows.requirements import Needs, numbers_of

if TYPE_CHECKING:
    from FLAF.lawbridge.workflows.stage import Stage

#: Every job is told of the required files. Beyond this many, it is told of their folders.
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


class Shipper:
    def __init__(self, stage: "Stage") -> None:
        self._stage = stage

    def item(self, unit: Unit) -> BranchItem:
        stage, layout = self._stage, self._stage.layout
        number = stage.plan.records.branches.given[unit.id]
        branch, data = stage.task.with_branches(number), layout.branch_map[number]
        with asking(branch, "output"):
            output = layout.output_of(branch)
            if declared(output) != layout.outputs[number]:
                raise UsageError("it returns other targets from one call to the next.")
        needs = stage.requirements.of(number)
        required = stage.requirements.required_by(number)
        with asking(branch, "requires"):
            if stage.requirements.stated is not None:
                self._refuse_unstated(stage.requirements.derive(required), needs)
            inputs = self._paths(required)
            eager = {
                key: self._paths(tasks, needs)
                for key, tasks in self._workflow_requirements.items()
                if self._is_eager(tasks)
            }
        texts = [*stage.parameter_texts]
        plain(data, texts)
        with asking(branch, "create_branch_map"):
            payload = _dumps((data, output, inputs, eager))
        listings = stage.plan.records.listings
        claims = tuple(
            out.place.folder.join(str(name))
            for out in layout.outputs[number][1:]
            for name in listings.folder(out.place.folder).receipts.get(out.place.name, ())
        )
        files = tuple(stage.files_among(texts))
        named = (os.path.normpath(layout.root / name) for name in files)
        paths = _addresses([output, inputs, eager]).union(named)
        outputs = layout.outputs[number]
        return BranchItem(self._shared, number, payload, outputs, claims, files, paths)

    @cached_property
    def _shared(self) -> WorkflowItem:
        stage, task = self._stage, self._stage.task
        with asking(task, "workflow_requires"):
            required = self._workflow_requirements.items()
            inputs = {key: self._paths(some) for key, some in required if not self._is_eager(some)}
            interactive = task.interactive_params
            parameters = {k: v for k, v in task.param_kwargs.items() if k not in interactive}
            branch_map = stage.layout.branch_map if stage.reads_map else None
            payload = _dumps((parameters, branch_map, inputs if stage.layout.reads_all else None))
        configs = {era: stage.code.visible(stage.plan, era) for era in stage.plan.eras}
        keys = frozenset(key for era in configs for key in stage.plan.config(era).values)
        return WorkflowItem(payload, configs, keys, str(stage.layout.root), self._required_paths())

    def _required_paths(self) -> frozenset[str]:
        """Returns where the outputs of `workflow_requires()` lie, however a job finds them."""
        requirements = self._stage.requirements
        units = (
            u for task in requirements.joined for u in self._stage.graph.selected(task).values()
        )
        places = {place for unit in units for place in (unit.receipt_base, *unit.outputs)}
        if len(places) > _MAX_PATHS:
            places = {place.folder for place in places}
        ordinary = _addresses([task.output() for task in requirements.ordinary])
        return ordinary.union(*map(_mirrors, places))

    @property
    def _workflow_requirements(self) -> Mapping[Any, Any]:
        layout = self._stage.layout
        return layout.requirements if layout.reads_all else {}

    def _is_eager(self, tasks: Any) -> bool:
        return any(getattr(task, "is_eager", False) for task in law.util.flatten(tasks))

    def _refuse_unstated(self, actual: Needs, stated: Needs) -> None:
        requirements = self._stage.requirements
        entire = [t for t in requirements.joined if t.whole_workflow not in stated.named]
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

    def _paths(self, required: Any, needs: Needs | None = None) -> Any:
        """Return luigi's `input()`. An eager workflow has only the branches in `needs`."""
        if isinstance(required, dict):
            paths = copy.copy(required)
            paths.update((key, self._paths(item, needs)) for key, item in required.items())
            return paths
        if isinstance(required, list | tuple | set):
            items = [self._paths(item, needs) for item in required]
            return tuple(items) if isinstance(required, tuple) else items
        if not self._stage.layout.joins(required):
            return None if required is None else required.output()
        if required.is_branch():
            return self._output(required.whole_workflow, required.branch)
        numbers = needs.named.get(required.whole_workflow) if needs and required.is_eager else None
        if numbers is None:
            numbers = list(self._stage.graph.selected(required))
        targets = {number: self._output(required.whole_workflow, number) for number in numbers}
        return law.util.DotDict(collection=law.TargetCollection(targets))

    def _output(self, whole: EngineWorkflow, number: int) -> Any:
        if isinstance(whole, UserWorkflow):
            return layout_of(whole).output_of(whole.with_branches(number))
        return targets_of(self._stage.plan.records, self._stage.graph.pick(whole, [number])[0])
