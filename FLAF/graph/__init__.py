"""Graphs of Python functions, run by the same driver and back ends as the built-in steps."""

from FLAF.graph.cli import (
    TaskGraphCli,
    absolutize_path_args,
    apply_work_dir_defaults,
    main,
    maybe_remove_work_dir,
)
from FLAF.graph.execution import (
    GraphOptions,
    TaskFailed,
    TaskState,
    execute,
    run_graph,
    task_results,
    task_states,
)
from FLAF.graph.tasks import Task, TaskDesc, TaskGraph, chain_tasks, sync_tasks

__all__ = [
    "GraphOptions",
    "Task",
    "TaskDesc",
    "TaskFailed",
    "TaskGraph",
    "TaskGraphCli",
    "TaskState",
    "absolutize_path_args",
    "apply_work_dir_defaults",
    "chain_tasks",
    "execute",
    "main",
    "maybe_remove_work_dir",
    "run_graph",
    "sync_tasks",
    "task_results",
    "task_states",
]
