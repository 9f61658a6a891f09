"""Lets `law run my_module.MyTask` find the module in the analysis folder, or say that it cannot.

law imports a task's module before anything of ours is loaded, so this is called by the .pth file
that is installed beside the package. That file does nothing for any other command.
"""

import sys
from pathlib import Path
from types import TracebackType

from FLAF import search_path
from FLAF.config.analysis import working_root
from FLAF.errors import suggest


def find_task_module(task: str) -> None:
    """Makes the module of `module.Task` importable, or reports its absence in one line."""
    top, module, root = task.partition(".")[0], task.rpartition(".")[0], working_root()
    is_there = (root / top).is_dir() or (root / f"{top}.py").is_file()
    if is_there and top.isidentifier() and top != "FLAF":
        search_path.prepend(root)
    usual = sys.excepthook

    def show(kind: type[BaseException], error: BaseException, trace: TracebackType | None) -> None:
        if is_absent(module, error):
            print(no_such_module(root, module), file=sys.stderr)
        else:
            usual(kind, error, trace)

    sys.excepthook = show


def is_absent(module: str, error: BaseException) -> bool:
    """Whether the error is about the module itself, and not one that it imports."""
    return isinstance(error, ModuleNotFoundError) and f"{module}.".startswith(f"{error.name}.")


def no_such_module(root: Path, module: str) -> str:
    files = (*root.glob("*.py"), *root.glob("*/*.py"))
    modules = [".".join(path.relative_to(root).with_suffix("").parts) for path in files]
    known = [*modules, "FLAF.AnaProd.tasks", "FLAF.Analysis.tasks"]
    return f"There is no module {module!r} in {root}.{suggest(module, known)}"
