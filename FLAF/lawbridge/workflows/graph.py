"""Joins workflows and built-in steps into the one graph of a run."""

import os
from collections.abc import Iterable, Mapping, Sequence
from itertools import chain

from FLAF.engine.core.fingerprint import digest_text
from FLAF.engine.core.graph import Deferred, Unit, UnitId, barrier, closure
from FLAF.errors import UsageError
from FLAF.garbage import without_collecting
from FLAF.lawbridge.engine import EngineWorkflow, UserWorkflow
from FLAF.lawbridge.workflows.layout import WorkflowPlan, select_branches
from FLAF.lawbridge.workflows.program import code_of
from FLAF.lawbridge.workflows.requirements import numbers_of, requirements_of
from FLAF.lawbridge.workflows.shipping import BranchPacker
from FLAF.lawbridge.workflows.stage import Owners, WorkflowStage
from FLAF.registry.options import StepOptions
from FLAF.registry.steps import STEPS
from FLAF.steps.planning.plan import Plan, Request


def graph_of(plan: Plan) -> "WorkflowGraph":
    return plan.once("workflows", lambda: WorkflowGraph(plan))


class WorkflowGraph:
    """The units of a run's workflows. They are made on demand, so planning one branch is quick."""

    def __init__(self, plan: Plan) -> None:
        self.plan = plan
        self._plans = {plan.request: plan}
        self._stages: dict[EngineWorkflow, WorkflowStage] = {}
        self._built_in: dict[EngineWorkflow, Mapping[int, Unit]] = {}
        self._barriers: dict[EngineWorkflow, Unit] = {}
        self._gates: dict[EngineWorkflow, Unit] = {}
        #: By step, the first task that asked for it, whose options it runs with.
        self._tasks: dict[str, EngineWorkflow] = {}
        self._items: dict[WorkflowStage, Deferred] = {}
        #: The branches whose requirements are being planned. Meeting one again means a cycle.
        self._linking: set[tuple[WorkflowStage, int]] = set()
        self._owners: Owners = {}
        #: The outputs that are folders. `_parents` maps each folder above an output to that output.
        self._folders: set[str] = set()
        self._parents: dict[str, str] = {}

    def targets(self, task: UserWorkflow) -> dict[int, Unit]:
        """Returns the units of the task that was asked for, linked to all that they need."""
        self.note_options(task)
        with without_collecting(long_lived=True):
            targets = self.selected(task)
        if not self.plan.read_only or task.dry_run:
            self._fill_gates(everything=task.is_workflow() and not task.branches)
            self._refuse_conflicting_units(targets.values())
        if not self.plan.read_only and self.plan.workspace.data.is_dir():
            self.plan.records.library.digests.save()
        return targets

    def note_options(self, task: EngineWorkflow) -> None:
        self._tasks.setdefault(str(getattr(task, "step_name", task.task_family)), task)

    def options_of(self, step: str) -> StepOptions:
        """Returns a step's options, from its own task or else from a built-in task downstream."""
        if step in self._tasks:
            return self._tasks[step].step_options()
        others = [item for item in self._tasks.items() if not isinstance(item[1], UserWorkflow)]
        task = next((task for name, task in others if _is_upstream(step, name)), others[0][1])
        return task.options_of(self.plan_for(task.request()), step)

    def plan_for(self, request: Request) -> Plan:
        if request not in self._plans:
            plan = WorkflowPlan(self.plan.workspace.root, request, read_only=self.plan.read_only)
            plan.records = self.plan.records
            self._plans[request] = plan
        return self._plans[request]

    def stage(self, task: UserWorkflow) -> WorkflowStage:
        whole = task.whole_workflow
        if whole not in self._stages:
            requirements = requirements_of(whole)
            for one in (task, *requirements.workflows):
                self.note_options(one)
            plan, code = self.plan_for(requirements.layout.request), code_of(self.plan, type(whole))
            stage = WorkflowStage(requirements, plan, code, self._owners)
            self._claim_outputs(stage)
            self._stages[whole] = stage
            self._items[stage] = Deferred(BranchPacker(stage, self.selected, self.pick).item)
        return self._stages[whole]

    def pick(self, whole: EngineWorkflow, numbers: Iterable[int]) -> list[Unit]:
        """Returns the units of these branches. Raises KeyError for a number that is no branch."""
        if isinstance(whole, UserWorkflow):
            stage = self.stage(whole)
            return [stage.made.get(number) or self._link(stage, number) for number in numbers]
        return list(map(self._units_of(whole).__getitem__, numbers))

    def selected(self, task: EngineWorkflow) -> dict[int, Unit]:
        if not isinstance(task, UserWorkflow):
            return dict(select_branches(self._units_of(task.whole_workflow), task))
        numbers = numbers_of(task)
        return dict(zip(numbers, self.pick(task.whole_workflow, numbers), strict=True))

    def _link(self, stage: WorkflowStage, number: int) -> Unit:
        """Makes the unit of a branch, after making the units that it needs."""
        if number not in stage.layout.outputs:
            raise KeyError(number)
        if (stage, number) in self._linking:
            raise UsageError(f"Branch {number} of {stage.task} requires itself.")
        self._linking.add((stage, number))
        try:
            return stage.make_unit(number, self._needs(stage, number), self._items[stage])
        finally:
            self._linking.remove((stage, number))

    def _needs(self, stage: WorkflowStage, number: int) -> list[Unit]:
        own, needs = stage.requirements.of(number), []
        for whole, numbers in own.named.items():
            try:
                needs += self.pick(whole, numbers)
            except KeyError as error:
                raise UsageError(
                    f"Branch {number} of {stage.task} requires branch {error} of {whole}, which "
                    "has none of that number."
                ) from None
        needs += map(self._barrier, own.entire)
        for task, whole, is_eager in stage.requirements.wholes:
            if whole not in own.named or (not is_eager and stage.layout.reads_workflow_input):
                needs.append(self._barrier(task))
            elif not is_eager:
                needs.append(self._gate(task))
        return needs

    def _barrier(self, task: EngineWorkflow) -> Unit:
        """Return a unit that groups all of a task's branches, for others to depend on."""
        if task not in self._barriers:
            units = list(self.selected(task).values())
            self._barriers[task] = barrier(_name("all of", task), units)
        return self._barriers[task]

    def _gate(self, task: EngineWorkflow) -> Unit:
        """Return a gate: a unit that makes others wait for a task, and changes no fingerprint."""
        if task not in self._gates:
            self._gates[task] = Unit(_name("the end of", task), None, fingerprint="gate")
        return self._gates[task]

    def _fill_gates(self, *, everything: bool) -> None:
        """Makes each gate wait for its task's branches: all, or only those planned so far."""
        filled: set[EngineWorkflow] = set()
        while tasks := [task for task in self._gates if task not in filled]:
            for task in tasks:
                if everything:
                    self._gates[task].needs = list(self.selected(task).values())
                elif isinstance(task, UserWorkflow):
                    made = self.stage(task).made
                    self._gates[task].needs = [made[n] for n in numbers_of(task) if n in made]
            filled.update(tasks)

    def _units_of(self, whole: EngineWorkflow) -> Mapping[int, Unit]:
        if whole not in self._built_in:
            self.note_options(whole)
            self._built_in[whole] = whole.units(self.plan_for(whole.request()))
        return self._built_in[whole]

    def _claim_outputs(self, stage: WorkflowStage) -> None:
        """Raises if two branches share an output, or one lies in another's output folder."""
        for output in chain.from_iterable(stage.layout.outputs.values()):
            address = str(output.place)
            if address in self._owners:
                raise _clash(address, self._owners[address], address, stage)
            self._owners[address] = stage
            parent = address.rpartition("/")[0]
            while parent and parent not in self._parents:
                if parent in self._folders:
                    raise _clash(parent, self._owners[parent], address, stage)
                self._parents[parent] = address
                parent = parent.rpartition("/")[0]
            if output.is_folder:
                if inner := self._parents.get(address):
                    raise _clash(address, stage, inner, self._owners[inner])
                self._refuse_to_empty(address, stage)
                self._folders.add(address)

    def _refuse_to_empty(self, folder: str, stage: WorkflowStage) -> None:
        store = stage.plan.store(stage.era)
        for kept in (str(self.plan.workspace.data), str(store)):
            if f"{kept}/".startswith(f"{folder.rstrip('/')}/") or (
                os.path.islink(folder) and f"{kept}/".startswith(f"{os.path.realpath(folder)}/")
            ):
                raise UsageError(
                    f"{stage.describe(folder)} has the output {folder}, which holds {kept}. An "
                    "output folder is emptied before its branch runs: give it one of its own."
                )

    def _refuse_conflicting_units(self, targets: Iterable[Unit]) -> None:
        if len(self._plans) == 1:
            return
        known = closure(targets)
        for unit in known.values():
            for need in unit.needs:
                if known[need.id].fingerprint != need.fingerprint:
                    raise UsageError(
                        f"{need.id} is required twice, with selections that give it different "
                        "content. Require it with the same --era, --dataset and --variables."
                    )


def _name(what: str, task: EngineWorkflow) -> UnitId:
    return UnitId(task.task_family, "", what, digest_text(task.task_id))


def _is_upstream(step: str, other: str) -> bool:
    upstream: Sequence[str] = STEPS[other].upstream if other in STEPS else ()
    return step in upstream or any(_is_upstream(step, name) for name in upstream)


def _clash(outer: str, first: WorkflowStage, inner: str, second: WorkflowStage) -> UsageError:
    if outer == inner:
        who = f"{first.describe(outer)} and {second.describe(inner, last=True)}"
        return UsageError(
            f"{who} both have the output {outer}. Put what tells them apart in its path."
        )
    return UsageError(
        f"The output {inner} of {second.describe(inner)} lies in the output folder of "
        f"{first.describe(outer)}, which is emptied before that runs. Keep them apart."
    )
