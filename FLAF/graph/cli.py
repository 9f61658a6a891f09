"""The command line of a user's script, and the work folder of a tool that makes one output."""

import os
import shutil
import sys
from argparse import ArgumentParser
from collections import Counter
from collections.abc import Iterable
from copy import copy
from dataclasses import fields
from pathlib import Path
from typing import Any, NoReturn

from FLAF.engine.runner.display import open_display
from FLAF.engine.runner.driver import cancel
from FLAF.errors import FlafError, UsageError
from FLAF.graph.execution import GraphOptions, assignment_of, failures, print_failures, task_states
from FLAF.graph.tasks import TaskGraph
from FLAF.registry.options import OPTIONS, add_options, options_of

_COMMANDS = ("run", "list", "status", "cancel")
_PATHS = ("output", "work_dir", "task_status_dir", "task_log_dir", "site_config")
_COMPRESSED = (".gz", ".bgz", ".bz2", ".xz", ".zst")


class TaskGraphCli:
    """The commands `run`, `list`, `status` and `cancel`, for a script with its own parser."""

    @staticmethod
    def add_arguments(parser: ArgumentParser) -> None:
        """Add the command and its options to `parser`. Add your own positional arguments first."""
        group = parser.add_argument_group("task graph")
        add = group.add_argument
        add("command", nargs="?", choices=_COMMANDS, default="run", help="default: run")
        add(
            "-t",
            "--tasks",
            dest="task_ids",
            metavar="ID",
            nargs="+",
            action="extend",
            help="only these tasks and those that they depend on",
        )
        names = (one.name for one in fields(GraphOptions))
        add_options(group, names, OPTIONS | options_of(GraphOptions))

    @staticmethod
    def process_graph(task_graph: TaskGraph, **arguments: Any) -> bool:
        """Run the parsed `arguments` on `task_graph`. On failure, print why and return False."""
        try:
            return _process(task_graph, arguments)
        except FlafError as error:
            print(error, file=sys.stderr)
            return False


def main(graph: TaskGraph) -> NoReturn:
    """Run `graph` as the command line says, and exit with 0 on success or 1 on failure."""
    parser = ArgumentParser()
    TaskGraphCli.add_arguments(parser)
    sys.exit(0 if TaskGraphCli.process_graph(graph, **vars(parser.parse_args())) else 1)


def _process(graph: TaskGraph, arguments: dict[str, Any]) -> bool:
    options, command = GraphOptions.from_arguments(arguments), arguments.get("command") or "run"
    if command not in _COMMANDS:
        raise UsageError(f"The commands are {', '.join(_COMMANDS)}, not {command!r}.")
    if arguments.get("task_ids"):
        graph = copy(graph)
        graph.prune(arguments["task_ids"])
    if command == "run":
        errors = failures(graph, options, open_display)
        print_failures(errors)
        return not errors
    if command == "cancel":
        print(f"Removed {cancel(assignment_of(options.plan(graph), options))} jobs.")
    else:
        _show(graph, options, explained=command == "status")
    return True


def _show(graph: TaskGraph, options: GraphOptions, *, explained: bool) -> None:
    states = task_states(graph, options)
    width = max((len(task.task_id) for task in states), default=0)
    for task, (state, reason, log) in states.items():
        reason = reason.replace("\n", "\n    ") + f" (log: {log})" * (state == "error")
        print(f"{task.task_id:{width}}  {state:9}  {reason * explained}".rstrip())
    if explained:
        counts = Counter(one.state for one in states.values())
        print(", ".join(f"{count} {state}" for state, count in counts.items()) or "No tasks.")


def absolutize_path_args(
    args: dict[str, Any], *, input_key: str, extra_keys: Iterable[str] = ()
) -> None:
    """Make the paths in `args` absolute, so that the tool can change into its work folder.

    Args:
        args: The parsed arguments, which are changed in place.
        input_key, extra_keys: The tool's own keys that hold a path, besides `output`.
    """
    for key in (input_key, *_PATHS, *extra_keys):
        if args.get(key):
            args[key] = os.path.abspath(args[key])


def apply_work_dir_defaults(args: dict[str, Any]) -> None:
    """Create the folder `args["work_dir"]`, by default `<output without extensions>_work`.

    Changes the parsed `args` in place: the tasks' status and log folders default to that folder.
    """
    if not args.get("work_dir"):
        output = Path(args["output"])
        output = output.with_suffix("") if output.suffix in _COMPRESSED else output
        args["work_dir"] = f"{output.with_suffix('')}_work"
    folder = args["work_dir"] = os.path.abspath(args["work_dir"])
    args["work_dir_created"] = not os.path.exists(folder)
    os.makedirs(folder, exist_ok=True)
    for key, name in (("task_status_dir", ".task-status"), ("task_log_dir", ".task-log")):
        args[key] = os.path.abspath(args.get(key) or os.path.join(folder, name))


def maybe_remove_work_dir(args: dict[str, Any], *, result: bool) -> None:
    """Remove `args["work_dir"]` if all tasks were run, and `result` says that they succeeded.

    It stays if it existed before, holds the output, or `keep_work_dir` or `keep_parts` is set.
    """
    whole_run = args.get("command") in (None, "run") and not args.get("task_ids")
    kept = args.get("keep_work_dir") or args.get("keep_parts") or not args.get("work_dir_created")
    if kept or not (result and whole_run):
        return
    folder = Path(args["work_dir"]).resolve()
    if args.get("output") and Path(args["output"]).resolve().is_relative_to(folder):
        return
    try:
        shutil.rmtree(folder)
    except OSError as error:
        print(f"The work folder {folder} could not be removed: {error}", file=sys.stderr)
