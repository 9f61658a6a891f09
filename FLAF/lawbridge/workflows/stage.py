"""Makes a unit, with its fingerprint, for each branch of one user's workflow."""

import json
import math
import os
from collections.abc import Iterable
from functools import cached_property
from typing import Any

from FLAF.engine.core.fingerprint import digest, digest_text
from FLAF.engine.core.freshness import ReceiptName
from FLAF.engine.core.graph import Deferred, Place, Recipe, Unit, UnitId
from FLAF.errors import UsageError
from FLAF.lawbridge.engine import EngineWorkflow
from FLAF.lawbridge.parameters import RunParameters
from FLAF.lawbridge.workflows.contents import file_digest, json_values, outputs_digest
from FLAF.lawbridge.workflows.layout import require_complete, user_method
from FLAF.lawbridge.workflows.places import BranchOutput, leaves, local_path
from FLAF.lawbridge.workflows.program import TaskCode
from FLAF.lawbridge.workflows.requirements import Requirements
from FLAF.steps.planning.plan import Plan

_NOT_FINGERPRINTED = ("branch", "branches", "workflow", "effective_workflow")
#: By address, the stage that declares each output.
Owners = dict[str, "WorkflowStage"]


class WorkflowStage:
    """Makes a workflow's units. Each is named after its first output, so no two share a file."""

    def __init__(
        self, requirements: Requirements, plan: Plan, code: TaskCode, owners: Owners
    ) -> None:
        self.requirements, self.plan, self.code, self._owners = requirements, plan, code, owners
        self.layout, self.task = requirements.layout, requirements.layout.task
        self.era = plan.combined_era
        self.made: dict[int, Unit] = {}
        self._contents: dict[Any, str] = {}
        self._has_cost = self.task._has_cost
        self._prefix = f"{self.layout.root}/"

    def describe(self, address: str, *, last: bool = False) -> str:
        """Names the first or the last branch that has this output, for a message."""
        outputs = self.layout.outputs.items()
        numbers = [n for n, some in outputs if any(str(out.place) == address for out in some)]
        return f"branch {numbers[-last]} of {self.task}"

    def make_unit(self, number: int, needs: list[Unit], item: Deferred) -> Unit:
        outputs, contents = self.layout.outputs[number], []
        if ordinary := self.requirements.of(number).ordinary:
            require_complete(ordinary)
            contents = [self._content(task) for task in ordinary]
        first = outputs[0].place
        # Only the receipt can say what a folder holds, and whether an optional file is there.
        certain = tuple([out.place for out in outputs if not (out.is_folder or out.optional)])
        unit = Unit(
            UnitId(self.layout.name, self.era, "", str(first).removeprefix(self._prefix)),
            self.recipe,
            certain,
            needs,
            item,
            self._identity(number, outputs, contents),
            self._cost(number) if self._has_cost else 1.0,
            anchor=first if len(certain) < len(outputs) else None,
        )
        records = self.plan.records
        records.accepted.apply((unit,))
        if len(outputs) > 1:
            # A marker receipt stands beside each further output. Another unit that writes that file
            # removes it, so the clash is noticed.
            unit.outputs += tuple(
                out.place.folder.join(str(ReceiptName(out.place.name, unit.fingerprint, 0)))
                for out in outputs[1:]
            )
        records.branches.given[unit.id] = number
        self.made[number] = unit
        return unit

    def _content(self, task: Any) -> str:
        """Returns a digest of the outputs of a task that luigi has run."""
        if task not in self._contents:
            if isinstance(task, EngineWorkflow):
                found = digest([unit.fingerprint for unit in task.units(task.plan).values()])
            else:
                with user_method(self.task, "requires"):
                    self._refuse_to_overwrite(task)
                    found = outputs_digest(task, self.plan.records.library.digests)
            self._contents[task] = found
        return self._contents[task]

    def _refuse_to_overwrite(self, task: Any) -> None:
        for path in filter(None, map(local_path, leaves(task.output()))):
            inner = path
            while inner:
                if self._owners.get(inner) is self:
                    raise UsageError(f"{path} is made by {task}, and is among its own outputs.")
                inner = inner.rpartition("/")[0]

    def _identity(self, number: int, outputs: tuple[BranchOutput, ...], contents: list[str]) -> str:
        data, texts = self.layout.branch_map[number], list[str]()
        if type(data) is int:
            as_json = str(data)
        else:
            with user_method(self.task, "create_branch_map"):
                as_json = json.dumps(json_values(data, texts))
        # Code that can see the branch's number may use it, for example as a seed.
        position = str(number) if "branch" in self.code.reads else ""
        names = [output.place.name for output in outputs]
        files = self.files_among(texts).values() if texts else ()
        parts = (self._shared_identity, as_json, position, *names, *contents, *files)
        return digest_text("\0".join(parts))

    def files_among(self, texts: Iterable[str]) -> dict[str, str]:
        """Maps each of `texts` that is the path of a local file, and no output, to its digest."""
        found = {}
        for text in texts:
            path = os.path.normpath(os.path.join(self._prefix, text))
            if "://" not in text and os.path.lexists(path) and not self._is_output(path):
                found[text] = file_digest(path, self.plan.records.library.digests)
        return {text: content for text, content in found.items() if content}

    @cached_property
    def parameter_texts(self) -> list[str]:
        texts: list[str] = []
        for name in self._significant:
            value = getattr(self.task, name)
            values = value.values() if hasattr(value, "values") else [value]
            texts += [
                os.fspath(v) for v in leaves(list(values)) if isinstance(v, str | os.PathLike)
            ]
        return texts

    @cached_property
    def _significant(self) -> dict[str, str]:
        """Return the parameters to fingerprint. FLAF's own count only if the code reads them."""
        given = self.task.to_str_params(only_significant=True)
        cls = type(self.task)
        return {
            name: text
            for name, text in sorted(given.items())
            if name not in _NOT_FINGERPRINTED
            and (
                name in self.code.reads or getattr(cls, name) is not getattr(RunParameters, name, 0)
            )
        }

    @cached_property
    def _shared_identity(self) -> str:
        with user_method(self.task, "create_branch_map"):
            whole_map = json_values(self.layout.branch_map, []) if self.reads_map else None
        contents = [self._content(task) for task in self.requirements.ordinary]
        files = self.files_among(self.parameter_texts)
        return digest([self._significant, whole_map, contents, files])

    @property
    def reads_map(self) -> bool:
        return not self.code.reads.isdisjoint(("branch_map", "get_branch_map"))

    @cached_property
    def recipe(self) -> Recipe:
        recipe = self.code.recipe(self.plan, self._is_output)
        if recipe.code is None:
            return recipe
        # A workflow's outputs may be outside any version, so the records of its reads are too.
        store = Place(self.plan.store(self.era).roots)
        return self.plan.records.reads.tracked(recipe, store, self._significant)

    def _is_output(self, path: str) -> bool:
        """Tell whether this workflow, a required one or any finished unit writes the file."""
        own_and_required = [self.task, *(t.whole_workflow for t in self.requirements.workflows)]
        while (name := os.path.basename(path)) and f"{path}/" != self._prefix:
            folder = os.path.dirname(path)
            if (owner := self._owners.get(path)) and owner.task in own_and_required:
                return True
            if name in self.plan.records.listings.folder(Place((folder,))).receipts:
                return True
            path = folder
        return False

    def _cost(self, number: int) -> float:
        branch = self.task.with_branches(number)
        with user_method(branch, "branch_cost"):
            cost = float(branch.branch_cost() or 0)
            if not 0 <= cost < math.inf:
                raise UsageError(f"{cost} is not a number of seconds.")
        return cost
