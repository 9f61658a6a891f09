"""The command line of a user's script."""

import sys
from argparse import ArgumentParser
from collections import Counter
from copy import copy
from typing import Any, NoReturn

from FLAF.engine.runner.display import open_display
from FLAF.engine.runner.driver import cancel
from FLAF.errors import FlafError, UsageError
from FLAF.graph.execution import GraphOptions, assignment_of, failures, report
from FLAF.graph.states import task_states
from FLAF.graph.tasks import TaskGraph
from FLAF.steps.planning.scheduling import BACKENDS

_COMMANDS = ("run", "list", "status", "cancel")


class TaskGraphCli:
    @staticmethod
    def add_arguments(parser: ArgumentParser) -> None:
        """Adds the command as an optional positional argument, so add your own before it."""
        add = parser.add_argument_group("task graph").add_argument
        add("command", nargs="?", choices=_COMMANDS, default="run", help="default: run")
        add("-j", "--jobs", type=int, help="tasks at once, or batch jobs at once")
        add(
            "-t",
            "--tasks",
            dest="task_ids",
            metavar="ID",
            nargs="+",
            action="extend",
            help="only these tasks and those that they depend on",
        )
        add("--force", action="store_true", help="run the tasks that are done too")
        add("--keep-going", action="store_true", help="go on with other tasks after one fails")
        add("--fork-tasks", action="store_true", help="give each task a process of its own")
        add("--workflow", choices=BACKENDS, default="local", help="the back end; default: local")
        add("-c", "--site-config", metavar="FILE", help="YAML settings for the back end")
        add("--tasks-per-job", type=int, metavar="N", help="instead of packing by cost")
        add("--n-cpus", type=int, metavar="N", help="cores per job; default: 1")
        add("--max-runtime", type=float, metavar="HOURS", help="of a batch job")
        add(
            "--ignore-submission",
            action="store_true",
            help="remove recorded batch jobs first, and redo outputs that were lost",
        )
        add("-d", "--task-status-dir", metavar="DIR", help="default: .task-progress")
        add("--task-log-dir", metavar="DIR", help="default: .task-log")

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
