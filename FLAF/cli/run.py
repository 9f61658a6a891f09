"""`flaf run`: `law run` with short task names, in this process."""

import sys
from argparse import ArgumentParser, Namespace
from importlib import import_module
from typing import Any

from FLAF import search_path
from FLAF.cli.production import add_version_arguments, chosen_version, configured
from FLAF.config.analysis import find_analysis, working_root
from FLAF.engine.records.workspace import Workspace
from FLAF.errors import UsageError, suggest
from FLAF.lawbridge.startup import is_absent, no_such_module
from FLAF.registry.options import add_options
from FLAF.registry.steps import DECLARED, built_in_tasks
from FLAF.status.versions import eras_with_work
from FLAF.steps.declared.schema import read_steps

HELP = "run a built-in task, a step of config/steps.yaml, or module.Class"


def add_arguments(parser: ArgumentParser) -> None:
    parser.usage = "flaf run TASK [OPTIONS]"
    parser.epilog = "Others, such as --workflow, --force, --keep-going and --dry-run, go to law."
    add = parser.add_argument
    add("task", metavar="TASK", help="such as HistPlotTask; `flaf list` has them all")
    add_version_arguments(parser)
    add("-j", "--jobs", "--workers", dest="workers", metavar="N", help="local jobs at once")
    add("-t", "--tasks", "--branches", dest="branches", metavar="0:5,7", help="only these branches")
    add_options(parser, ["fork_tasks"])
    add("--law-help", action="store_true", help="list the options of TASK")
    parser.set_defaults(passes_on=lambda args: True)


def run(args: Namespace) -> int:
    command = [args.task] if is_own_task(args.task) else _law_task(args.task)
    if args.law_help:
        return _law([command[0], "--help"])
    if command[0] in built_in_tasks().values():
        _fill_in_defaults(args)
    else:
        import_task(args.task)
    command += [f"--era={','.join(args.era)}"] if args.era else []
    for name in ("version", "test", "workers", "branches"):
        if getattr(args, name) is not None:
            command.append(f"--{name}={getattr(args, name)}")
    if args.fork_tasks:
        command += ["--fork-tasks=True", "--tasks-per-job=1"]
    return _law([*command, *args.passed_on])


def _law_task(name: str) -> list[str]:
    """Returns the arguments of `law run` that name a built-in task or a YAML step."""
    tasks = built_in_tasks()
    if name in tasks or name in tasks.values():
        return [tasks.get(name, name)]
    steps = read_steps(find_analysis())
    if name in steps:
        return [tasks[DECLARED], f"--step={name}"]
    hint = suggest(name, [*tasks, *steps]) or " `flaf list` has them; yours is module.Class."
    raise UsageError(f"There is no task or step {name!r}.{hint}")


def _fill_in_defaults(args: Namespace) -> None:
    if args.era and args.version is not None:
        return
    root = find_analysis()
    args.version = chosen_version(root, args.version, guess=True)
    workspace = Workspace(root, args.version, args.test)
    args.era = args.era or configured(root, eras_with_work(workspace))
    print(f"Using --era {','.join(args.era)} --version {args.version}", flush=True)


def _law(command: list[str]) -> int:
    import luigi
    from law.cli.cli import run as run_law

    # luigi would hand back the task of an earlier call, which believes that it has run.
    luigi.task_register.Register.clear_instance_cache()
    typed, sys.argv = sys.argv, ["law", "run", *command]
    try:
        run_law(sys.argv[1:])
    except SystemExit as end:
        if isinstance(end.code, str):
            raise UsageError(end.code) from None
        return end.code or 0
    finally:
        sys.argv = typed
    return 0


def is_own_task(name: str) -> bool:
    """Says whether a name is a user's `module.Class`, and no built-in task or YAML step."""
    return (
        "." in name
        and name not in built_in_tasks().values()
        and name not in read_steps(working_root())
    )


def import_task(task: str) -> Any:
    """Import a task's class from the analysis folder, even if called from a subfolder."""
    import law

    root, (module, _, name) = working_root(), task.rpartition(".")
    search_path.prepend(root)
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
