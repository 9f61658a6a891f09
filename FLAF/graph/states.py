"""What is known of a graph's tasks, without running any."""

from typing import Any, Literal, NamedTuple

from FLAF.engine.records.jobfiles import read_jobs
from FLAF.engine.runner.changes import explain
from FLAF.graph.execution import GraphOptions
from FLAF.graph.pickling import read_result
from FLAF.graph.planning import ERA, STEP
from FLAF.graph.tasks import Task, TaskGraph
from FLAF.status.attempts import UNFINISHED, attempts_of, latest, still_fails

_PARTS = {"setting code": "code", "input": "arguments or files", "upstream units": "tasks upstream"}


class TaskState(NamedTuple):
    state: Literal["done", "pending", "submitted", "error"]
    #: Why it has to run, or its error.
    reason: str
    log: str


def task_states(graph: TaskGraph, options: GraphOptions | None = None) -> dict[Task, TaskState]:
    """In the order in which the tasks were added."""
    plan = (options or GraphOptions()).plan(graph)
    workspace, listings = plan.records.workspace, plan.records.listings
    verdicts = listings.judge(list(plan.units.values()))
    attempts = attempts_of(workspace, [(STEP, ERA)], ())
    last = latest(attempt for attempt in attempts if attempt.result != UNFINISHED)
    held = {name: job for job in read_jobs(workspace, [(STEP, ERA)]) for name in job.units}
    states = {}
    for task in graph.tasks:
        unit, log = plan.units[task], str(plan.calls[task].log)
        verdict, tried, untracked = verdicts[unit.id], last.get(unit.id), plan.untracked.get(task)
        if verdict.done:
            states[task] = TaskState("done", "", log)
        elif job := held.get(unit.id):
            states[task] = TaskState("submitted", f"in a {job.backend} job", log)
        elif tried and (still_fails(tried, unit, verdict) or (tried.failed and untracked)):
            states[task] = TaskState("error", tried.message or tried.result, log)
        else:
            reason = f"always runs: {untracked}" if untracked else explain(unit, listings, _PARTS)
            states[task] = TaskState("pending", reason, log)
    return states


def task_results(graph: TaskGraph, options: GraphOptions | None = None) -> dict[Task, Any]:
    """The stored results of the tasks that are done."""
    plan = (options or GraphOptions()).plan(graph)
    verdicts = plan.records.listings.judge(list(plan.units.values()))
    done = (task for task in graph.tasks if verdicts[plan.units[task].id].done)
    return {task: read_result(plan.calls[task].result) for task in done}
