"""Runs a task graph on the engine's driver, or says how far it has come."""

import os
import sys
from collections.abc import Callable, Generator
from contextlib import closing, suppress
from dataclasses import dataclass, fields, replace
from functools import partial
from pathlib import Path
from typing import Any, Literal, NamedTuple, TypeVar

from FLAF.config.validation import ConfigPlace, validate
from FLAF.config.yaml_file import read_yaml
from FLAF.engine.core.jobs import Cause
from FLAF.engine.core.machine.state import Phase, TrackedUnit
from FLAF.engine.core.policy import HOUR
from FLAF.engine.records.jobfiles import read_jobs
from FLAF.engine.runner.assignment import Assignment, StepSetup, open_backend
from FLAF.engine.runner.changes import explain
from FLAF.engine.runner.display import Display
from FLAF.engine.runner.driver import Run
from FLAF.errors import AnalysisError, FormatError, RunStopped, UsageError, suggest
from FLAF.graph.call import Call
from FLAF.graph.pickling import read_result
from FLAF.graph.planning import ERA, STEP, GraphPlan
from FLAF.graph.tasks import Task, TaskGraph
from FLAF.registry.backends import BATCH_BACKENDS, SITES
from FLAF.registry.options import Choices, JobOptions, StepOptions, option, read_options
from FLAF.status.attempts import UNFINISHED, attempts_of, latest, still_fails
from FLAF.steps.planning.scheduling import DriverSettings, Scheduling, step_policy

T = TypeVar("T")
_Path = str | os.PathLike[str]

_SECTIONS = (*SITES, "driver", "scheduling")
_FROM_THE_WORKER = (Cause.ANALYSIS, Cause.EXCEPTION, Cause.STORAGE, Cause.MEMORY)
_PARTS = {"setting code": "code", "input": "arguments or files", "upstream units": "tasks upstream"}


class TaskFailed(AnalysisError):
    """The error of a task that raised nothing itself: its process died, or it never ran."""


@dataclass(frozen=True)
class GraphOptions:
    """How to run a task graph. Each field is also an option of the script's command line.

    Args:
        jobs: The most tasks at once (default: 1), or on a batch system the most jobs.
        workflow, site_config: The back end, such as "htcondor", and a YAML file of its settings.
        task_status_dir, task_log_dir: The folders for results and job records, and for logs.
        force: Run the tasks that are done too.
        keep_going: After a failure, go on with the tasks that do not need the failed one.
        fork_tasks: Give each task a process of its own.
        tasks_per_job, n_cpus, max_runtime: A batch job's number of tasks, cores and hours.
        ignore_submission: First remove the jobs of an earlier run, and do not wait for them.
    """

    jobs: int | None = option("tasks at once, or batch jobs at once", "integer", short="-j")
    workflow: str = StepOptions.workflow
    site_config: _Path | None = option("YAML settings for the back end", short="-c", metavar="FILE")
    task_status_dir: _Path = option(
        "results and job records; default: .task-progress",
        default=".task-progress",
        short="-d",
        metavar="DIR",
    )
    task_log_dir: _Path = option(
        "a log for each task; default: .task-log", default=".task-log", metavar="DIR"
    )
    # A field without `option` is declared in the registry. `force` and `max_runtime` are not, since
    # here the one covers upstream tasks too, and the other is a number of hours.
    force: bool = option("run the tasks that are done too", "flag", False)
    keep_going: bool = False  # unlike under law
    fork_tasks: bool = Choices.fork_tasks
    tasks_per_job: int | None = StepOptions.tasks_per_job
    n_cpus: int = JobOptions.n_cpus
    max_runtime: float | None = option("a batch job's runtime limit", "number", metavar="HOURS")
    ignore_submission: bool = Choices.ignore_submission

    def __post_init__(self) -> None:
        if self.jobs is not None and self.jobs < 1:
            raise UsageError(f"-j must be at least 1, not {self.jobs}.")
        if self.fork_tasks and (self.tasks_per_job or 1) > 1:
            raise UsageError("--fork-tasks and --tasks-per-job contradict each other.")

    @classmethod
    def from_arguments(cls, arguments: dict[str, Any]) -> "GraphOptions":
        """Return the options that the parsed `arguments` give. None leaves an option's default."""
        given = {one.name: arguments.get(one.name) for one in fields(cls)}
        return cls(**{name: value for name, value in given.items() if value is not None})

    def plan(self, graph: TaskGraph) -> GraphPlan:
        """Return the engine's units for `graph`, with their records in these options' folders."""
        return GraphPlan(graph, Path(self.task_status_dir), Path(self.task_log_dir))


def execute(
    graph: TaskGraph, options: GraphOptions | None = None, display: Callable[[], Display] = Display
) -> Generator[tuple[Task, Any], None, None]:
    """Run the tasks that are not done. Closing the generator ends the running local tasks.

    Args:
        graph: The tasks.
        options: How to run them. After a failure no further task starts, unless `keep_going`.
        display: Makes the progress display. The default shows messages only.

    Yields:
        Each task as it ends, with its result or its exception.
    """
    options = options or GraphOptions()
    plan = options.plan(graph)
    with closing(_outcomes(plan, options, display)) as outcomes:
        for task, error in outcomes:
            yield task, read_result(plan.calls[task].result) if error is None else error


def run_graph(
    graph: TaskGraph, options: GraphOptions | None = None, display: Callable[[], Display] = Display
) -> bool:
    """Run the tasks that are not done, and raise the first failure.

    Args:
        graph, options, display: As for `execute`. With `options.keep_going`, failures are printed
            and not raised.

    Returns:
        Whether all tasks are done.
    """
    options = options or GraphOptions()
    errors = failures(graph, options, display)
    if errors and not options.keep_going:
        raise next(iter(errors.values()))
    print_failures(errors)
    return not errors


def failures(
    graph: TaskGraph, options: GraphOptions, display: Callable[[], Display]
) -> dict[Task, Exception]:
    """Runs the graph, and returns the error of each task that failed. No result is loaded."""
    outcomes = _outcomes(options.plan(graph), options, display)
    return {task: error for task, error in outcomes if error is not None}


def print_failures(errors: dict[Task, Exception]) -> None:
    for task, error in errors.items():
        kind = "" if isinstance(error, AnalysisError) else f"{type(error).__name__}: "
        notes = getattr(error, "__notes__", [])
        print(f"{task.task_id}: {kind}{error}", *notes, sep="\n  ", file=sys.stderr)


def assignment_of(plan: GraphPlan, options: GraphOptions) -> Assignment:
    section = _site_sections(options.site_config)
    scheduling, driver = section("scheduling", Scheduling), section("driver", DriverSettings)
    # Off a batch system a job is cheap, so each task gets its own and is reported once it ends.
    usual = None if options.workflow in BATCH_BACKENDS and not options.fork_tasks else 1
    per_job = usual if options.tasks_per_job is None else options.tasks_per_job
    seconds = options.max_runtime and options.max_runtime * HOUR
    chosen = read_options(StepOptions, options, tasks_per_job=per_job, max_runtime=seconds)
    # Do not wait to fill a job: the tasks that could join it often depend on those already in it.
    policy = replace(step_policy(chosen, scheduling, driver), fill_wait=0.0)
    setup = StepSetup(policy, chosen.job, plan.store)
    cap = options.jobs or scheduling.parallel_jobs or sys.maxsize
    choices = read_options(
        Choices, options, workers=options.jobs, parallel_jobs=cap, redo_stale=True
    )
    workspace, run_options = plan.records.workspace, driver.run_options(choices)
    backend = partial(open_backend, workspace, section, choices=choices, only_local=True)
    units = list(plan.units.values())
    return Assignment(plan.records, units, lambda *_: setup, backend, run_options, plan.superseded)


def _site_sections(file: _Path | None) -> Callable[[str, type[T]], T]:
    """Reads the file of `-c`, and returns a function that validates one of its sections."""
    values, place = read_yaml(Path(file)) if file else {}, ConfigPlace(str(file))
    for key in values:
        if key not in _SECTIONS:
            near = suggest(key, _SECTIONS) or f" The sections are: {', '.join(_SECTIONS)}."
            raise (place / key).error(f"unknown key.{near}")
    return lambda key, schema: validate(values.get(key) or {}, schema, place / key)


def _outcomes(
    plan: GraphPlan, options: GraphOptions, display: Callable[[], Display]
) -> Generator[tuple[Task, Exception | None], None, None]:
    """Runs the plan, and yields each task as it ends, with its error or None."""
    assignment = assignment_of(plan, options)
    run = Run(lambda: assignment, display)
    for work in run:
        task = Task(work.unit.id.key)
        yield task, None if work.phase is Phase.DONE else _error(work, plan.calls[task])
    queued = f" Batch jobs left in the queue: {run.live_jobs:,}. The command `cancel` ends them."
    if run.stopped:
        raise RunStopped(f"{run.stopped}{queued * bool(run.live_jobs)} Run again to resume.")


def _error(work: TrackedUnit, call: Call) -> Exception:
    """Returns the exception that a failed task raised, or else a TaskFailed that says why."""
    if work.blocked_by is not None:
        return TaskFailed(f"Not run, because {work.blocked_by.key!r} failed.")
    assert work.failure is not None
    error: Exception = TaskFailed(work.failure.message or work.failure.cause)
    log = work.failure.log
    if work.failure.cause in _FROM_THE_WORKER:
        with suppress(OSError, FormatError):
            raised = read_result(call.error)
            error = raised if isinstance(raised, Exception) else error
    if call.log.exists():
        log = str(call.log)
    error.add_note(f"Log of the task {work.unit.id.key!r}: {log}")
    return error


class TaskState(NamedTuple):
    """How far a task has come.

    Args:
        state: "done", "pending", "submitted" or "error".
        reason: Why the task has to run, which job has it, or its error. Empty if it is done.
        log: The path of the task's log.
    """

    state: Literal["done", "pending", "submitted", "error"]
    reason: str
    log: str


def task_states(graph: TaskGraph, options: GraphOptions | None = None) -> dict[Task, TaskState]:
    """Say how far each task has come, without running any.

    Args:
        graph, options: The tasks, and the options of their run, which name the status folder.

    Returns:
        The `TaskState` of each task, in the order in which the tasks were added.
    """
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
    """Load the stored results, without running any task.

    Args:
        graph, options: The tasks, and the options of their run, which name the status folder.

    Returns:
        What each task's function returned. Tasks that are not done are left out.
    """
    plan = (options or GraphOptions()).plan(graph)
    verdicts = plan.records.listings.judge(list(plan.units.values()))
    done = (task for task in graph.tasks if verdicts[plan.units[task].id].done)
    return {task: read_result(plan.calls[task].result) for task in done}
