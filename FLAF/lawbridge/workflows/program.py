"""Finds the code of a user's workflow class, and the global settings that this code can read."""

import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

from FLAF.engine.core.fingerprint import digest
from FLAF.engine.core.graph import Recipe
from FLAF.engine.usercode.library import Program
from FLAF.engine.usercode.packages import is_own
from FLAF.errors import UsageError
from FLAF.lawbridge.workflows.job import WorkflowSettings
from FLAF.steps.planning.plan import Plan

#: Methods that only planning calls. Their results are fingerprinted, so their reads need not be.
PLANNING = frozenset(
    {
        *("create_branch_map", "requires", "workflow_requires", "output"),
        *("eager_branch_dependencies", "branch_cost"),
    }
)


class TaskCode:
    """The module of a workflow class with the user's modules that it imports."""

    def __init__(self, plan: Plan, cls: type) -> None:
        file = getattr(sys.modules[cls.__module__], "__file__", None)
        if file is None or "<locals>" in cls.__qualname__:
            raise UsageError(
                f"A job cannot import {cls.__qualname__}. Define it at the top level of a module."
            )
        path = Path(file).absolute()
        module = path.stem if cls.__module__ == "__main__" else cls.__module__
        self._name = f"{module}:{cls.__qualname__}"
        self._is_own = is_own(str(path))
        top = path.parents[module.count(".") + (path.stem == "__init__")]
        # The module may have come from elsewhere: an editable FLAF has its example on the path.
        own = plan.workspace.root / path.relative_to(top)
        is_imported = self._is_own and cls.__module__ != "__main__"
        if is_imported and own.is_file() and not own.samefile(path):
            raise UsageError(
                f"Python took {module} from {path}, and not from this analysis. To run {own}, use "
                f"`flaf run {module}.{cls.__name__}`."
            )
        self._program: Program = plan.records.library.module(path, top, PLANNING)
        #: Every attribute name and string in the code that a job can run: all it might look up.
        self.reads = frozenset().union(*(s.attributes | s.strings for s in self._program.sources))

    def visible(self, plan: Plan, era: str) -> dict[str, Any]:
        """Returns the global settings of an era that the code can read."""
        if self.reads.isdisjoint(("config", "config_of")):
            return {}
        config = plan.config(era)
        return self._program.visible(config.values, config.own_keys)

    def recipe(self, plan: Plan, is_output: Callable[[str], bool]) -> Recipe:
        config = {
            f"{era}: {key}" if len(plan.eras) > 1 else key: value
            for era in plan.eras
            for key, value in self.visible(plan, era).items()
        }
        action = "FLAF.lawbridge.workflows.job:run_branch"
        if not self._is_own:
            installed = digest([source.digest for source in self._program.sources])
            return Recipe(action, 1, WorkflowSettings(self._name, config, installed), in_place=True)
        era = plan.eras[0] if len(plan.eras) == 1 and plan.config(plan.eras[0]).datasets else ""
        code = plan.records.library.code([self._program], era, config, is_output=is_output)
        return Recipe(action, 1, WorkflowSettings(self._name, config), code, in_place=True)


def code_of(plan: Plan, cls: type) -> TaskCode:
    return plan.once(("workflow code", cls), lambda: TaskCode(plan, cls))
