"""What is known of a graph's tasks, without running any."""

from typing import Any, Literal, NamedTuple

from FLAF.engine.core.freshness import Freshness
from FLAF.engine.records.history import read_history
from FLAF.engine.records.jobfiles import read_jobs
from FLAF.engine.runner.changes import changed_parts
from FLAF.graph.execution import GraphOptions
from FLAF.graph.pickling import read_result
from FLAF.graph.planning import ERA, STEP
from FLAF.graph.tasks import Task, TaskGraph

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
    jobs = read_history(workspace, STEP, ERA).jobs
    last = {name: record for job in jobs for name, record in job.units.items() if record.result}
    held = {name: job for job in read_jobs(workspace, [(STEP, ERA)]) for name in job.units}
    states = {}
    for task in graph.tasks:
        unit, log = plan.units[task], str(plan.calls[task].log)
        verdict, record = verdicts[unit.id], last.get(unit.id)
        failed = record and record.result != "done"
        if verdict.done:
            states[task] = TaskState("done", "", log)
        elif job := held.get(unit.id):
            states[task] = TaskState("submitted", f"in a {job.backend} job", log)
        elif record and failed and (record.fingerprint == unit.fingerprint or task in plan.doubts):
            states[task] = TaskState("error", record.message or record.result, log)
        elif task in plan.doubts:
            states[task] = TaskState("pending", f"always runs: {plan.doubts[task]}", log)
        else:
            parts = changed_parts(unit, listings) if verdict.state is Freshness.STALE else []
            changed = ", ".join(_PARTS.get(part, part) for part in parts)
            states[task] = TaskState(
                "pending", f"changed: {changed}" if parts else verdict.reason, log
            )
    return states


def task_results(graph: TaskGraph, options: GraphOptions | None = None) -> dict[Task, Any]:
    """The stored results of the tasks that are done."""
    plan = (options or GraphOptions()).plan(graph)
    verdicts = plan.records.listings.judge(list(plan.units.values()))
    done = (task for task in graph.tasks if verdicts[plan.units[task].id].done)
    return {task: read_result(plan.calls[task].result) for task in done}
