"""Builds bundles in advance. Otherwise a submission builds the missing ones itself."""

from typing import TYPE_CHECKING, Any

import law

from FLAF.lawbridge.branches import selected_ranges
from FLAF.lawbridge.builtin import BuiltInTask
from FLAF.lawbridge.parameters import Option
from FLAF.lawbridge.reporting import ending_command, failing_task
from FLAF.registry.steps import BUNDLES

if TYPE_CHECKING:
    from FLAF.engine.core.graph import Place, Unit
    from FLAF.steps.planning.plan import Plan


class BundleTask(BuiltInTask):
    """Builds a bundle for each entry of `bundles`. It is named by its content, with no receipt."""

    flavour = Option("only these flavours of `bundles`", "names", (), significant=True)

    step_name = BUNDLES

    def flavours(self, plan: "Plan") -> dict[int, tuple[str, str]]:
        """The selected (era, flavour) pairs by branch number."""
        from FLAF.steps.planning.branching import ERA_STRIDE, select
        from FLAF.steps.planning.bundles import flavours

        branches = {
            position * ERA_STRIDE + number: (era, name)
            for position, era in enumerate(plan.eras)
            for number, name in enumerate(self.flavour or flavours(plan, era))
        }
        return select(branches, selected_ranges(self), self.step_name)

    def units(self, plan: "Plan") -> "dict[int, Unit]":
        """Returns the units whose outputs the flavours pack."""
        from FLAF.steps.planning.bundles import packed_units

        packed = (
            unit for pair in self.flavours(plan).values() for unit in packed_units(plan, *pair)
        )
        return dict(enumerate(dict.fromkeys(packed)))

    def create_branch_map(self) -> dict[int, Any]:
        with ending_command():
            return self.flavours(self.plan)

    def workflow_requires(self) -> Any:
        with ending_command():
            steps = dict.fromkeys(unit.id.step for unit in self.units(self.plan).values())
        return law.util.DotDict({step: self.task_of(step, self) for step in steps})

    def _archives(self) -> "dict[int, Place]":
        from FLAF.steps.planning.bundles import bundle_place

        with ending_command():
            plan = self.plan
            return {n: bundle_place(plan, *pair) for n, pair in self.flavours(plan).items()}

    def collection(self) -> Any:
        from FLAF.lawbridge.files import FileTarget

        return law.TargetCollection({n: FileTarget(place) for n, place in self._archives().items()})

    def all_fresh(self) -> bool:
        from FLAF.engine.bundles.bundle_store import find

        fresh = super().all_fresh()
        if not fresh or self.is_root_task():
            return fresh
        with ending_command():
            return all(map(find, self._archives().values()))

    def drive(self) -> None:
        from FLAF.steps.planning.bundles import build

        with failing_task():
            packs_outputs = bool(self.units(self.plan))
            self.refuse_misplaced_options()
            self.check_options(self.plan)
        if packs_outputs or self.dry_run or self.cancel_jobs:
            super().drive()
        if not (self.dry_run or self.cancel_jobs):
            with failing_task():
                plan = self.new_plan(read_only=False)
                for era, name in self.flavours(plan).values():
                    print(build(plan, era, name).place, flush=True)
        self._has_run = True

    def output(self) -> Any:
        return self.collection()[self.branch]
