"""The user's own law tasks, which a command line names as module.Class."""

import sys
from importlib import import_module
from typing import Any

from FLAF.config.analysis import working_root
from FLAF.errors import UsageError, suggest
from FLAF.lawbridge.startup import is_absent, no_such_module
from FLAF.registry.steps import built_in_tasks
from FLAF.steps.declared.schema import read_steps


def is_own_task(name: str) -> bool:
    return (
        "." in name
        and name not in built_in_tasks().values()
        and name not in read_steps(working_root())
    )


def import_task(task: str) -> Any:
    """The class, from the analysis folder, wherever in it the command is typed."""
    import law

    root, (module, _, name) = working_root(), task.rpartition(".")
    if str(root) not in sys.path:
        sys.path.insert(0, str(root))
    try:
        members = vars(import_module(module)) if all(module.split(".")) else None
    except ModuleNotFoundError as error:
        if not is_absent(module, error):
            raise
        members = None
    if members is None:
        raise UsageError(no_such_module(root, module))
    tasks = [n for n, x in members.items() if isinstance(x, type) and issubclass(x, law.Task)]
    if name not in tasks:
        raise UsageError(f"{module} has no task {name}.{suggest(name, tasks)}")
    return members[name]
