"""The command line of a user's script."""

import sys
from argparse import ArgumentParser
from collections import Counter
from copy import copy
from dataclasses import fields
from typing import Any, NoReturn

from FLAF.engine.runner.display import open_display
from FLAF.engine.runner.driver import cancel
from FLAF.errors import FlafError, UsageError
from FLAF.graph.execution import GraphOptions, assignment_of, failures, report
from FLAF.graph.states import task_states
from FLAF.graph.tasks import TaskGraph
from FLAF.registry.options import OPTIONS, add_options, options_of

_COMMANDS = ("run", "list", "status", "cancel")


class TaskGraphCli:
    @staticmethod
    def add_arguments(parser: ArgumentParser) -> None:
        """Adds the command as an optional positional argument, so add your own before it."""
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
        """Follows the parsed arguments. False if that failed, with the reason already printed."""
        try:
            return _process(task_graph, arguments)
        except FlafError as error:
            print(error, file=sys.stderr)
            return False


def main(graph: TaskGraph) -> NoReturn:
    """For a script that has no options of its own. Exits with 1 if the command fails."""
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
        report(errors)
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
