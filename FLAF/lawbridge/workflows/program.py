"""The code of a workflow class, and what its jobs can read."""

import sys
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from FLAF.engine.core.fingerprint import digest
from FLAF.engine.core.graph import Recipe
from FLAF.engine.usercode.library import Program
from FLAF.engine.usercode.packages import is_own
from FLAF.errors import UsageError
from FLAF.steps.planning.plan import Plan

#: No job runs these. What they return is fingerprinted, so what they read need not be.
PLANNING = frozenset(
    {
        *("create_branch_map", "requires", "workflow_requires", "output"),
        *("eager_branch_dependencies", "branch_cost"),
    }
)


@dataclass(frozen=True)
class WorkflowSettings:
    #: "module:Class"
    task: str
    #: The global settings that the code can read, by "<key>" or over several eras "<era>: <key>".
    config: dict[str, Any]
    #: For a class in an installed package, which is not frozen.
    installed_code: str = ""

    always_fingerprinted = "installed_code"


class TaskCode:
    def __init__(self, plan: Plan, cls: type) -> None:
        file = getattr(sys.modules[cls.__module__], "__file__", None)
        if file is None or "<locals>" in cls.__qualname__:
            raise UsageError(
                f"A job cannot import {cls.__qualname__}. Define it at the top level of a module."
            )
        self._path = path = Path(file).absolute()
        module = path.stem if cls.__module__ == "__main__" else cls.__module__
        self._name = f"{module}:{cls.__qualname__}"
        top = path.parents[module.count(".") + (path.stem == "__init__")]
        # An editable FLAF puts its example on the search path, and `law run` not the analysis.
        own = plan.workspace.root / path.relative_to(top)
        if (
            cls.__module__ != "__main__"
            and is_own(str(path))
            and own.is_file()
            and not own.samefile(path)
        ):
            raise UsageError(
                f"Python took {module} from {path}, and not from this analysis. To run {own}, use "
                f"`flaf run {module}.{cls.__name__}`."
            )
        self._program: Program = plan.records.library.module(path, top, PLANNING)
        #: The attribute names that its jobs can use, on whatever object.
        self.reads = frozenset().union(*(s.attributes | s.strings for s in self._program.sources))

    def visible(self, plan: Plan, era: str) -> dict[str, Any]:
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
        if not is_own(str(self._path)):
            installed = digest([source.digest for source in self._program.sources])
            return Recipe(action, 1, WorkflowSettings(self._name, config, installed), in_place=True)
        era = plan.eras[0] if len(plan.eras) == 1 and plan.config(plan.eras[0]).datasets else ""
        code = plan.records.library.code([self._program], era, config, is_output=is_output)
        return Recipe(action, 1, WorkflowSettings(self._name, config), code, in_place=True)


def code_of(plan: Plan, cls: type) -> TaskCode:
    return plan.once(("workflow code", cls), lambda: TaskCode(plan, cls))
