"""A law workflow that runs on FLAF's driver. luigi sees one task, however many steps it needs."""

import atexit
import signal
import sys
import threading
from abc import abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import law
import luigi
from law.workflow.base import BaseWorkflowProxy

from FLAF.engine.runner.process import (
    drop_closed_output,
    escape_what_cannot_be_shown,
    tune_for_planning,
)
from FLAF.lawbridge.branches import CheapBranches
from FLAF.lawbridge.command_line import configure_luigi
from FLAF.lawbridge.parameters import RunParameters
from FLAF.lawbridge.reporting import ending_command, failing_task, start_no_further_task
from FLAF.registry.backends import BATCH_BACKENDS

# The engine is imported where it is used, so that --help answers at once.
if TYPE_CHECKING:
    from FLAF.engine.core.graph import Unit
    from FLAF.engine.runner.assignment import Assignment
    from FLAF.registry.options import StepOptions
    from FLAF.steps.planning.plan import Plan, Request

configure_luigi()
escape_what_cannot_be_shown()
tune_for_planning()
atexit.register(drop_closed_output)  # before Python's last flush, which would complain

#: One callback for each call of the user's code that is under way, the innermost last. When that
#: code asks for a FLAF task's outputs, the last callback gets the task, and may raise to forbid it.
output_watchers: "list[Callable[[EngineWorkflow], None]]" = []


@cache
def shared_plan(kind: "Callable[..., Plan]", root: Path, request: "Request") -> "Plan":
    """Returns the read-only plan that all tasks with one request share. A run makes its own."""
    return kind(root, request, read_only=True)


class EngineProxy(BaseWorkflowProxy):
    """law's proxy for every --workflow: the driver picks the back end, not law."""

    workflow_type = "local"

    def complete(self) -> bool:
        return bool(self.task.all_fresh())

    def output(self) -> Any:
        self.task.outputs_wanted()
        return law.util.DotDict(collection=self.task.collection())

    def run(self) -> None:
        self.task.drive()


class EngineWorkflow(RunParameters, CheapBranches):
    """The base of FLAF's law tasks. Subclasses give their units, and the options of each step."""

    workflow_proxy_cls = EngineProxy
    exclude_index = True

    _has_run = False

    @abstractmethod
    def units(self, plan: "Plan") -> "dict[int, Unit]":
        """The selected units by branch number, linked to all that they need."""

    @abstractmethod
    def options_of(self, plan: "Plan", step: str) -> "StepOptions":
        """Returns the options of this task's step, or of a step upstream of it."""

    @abstractmethod
    def collection(self) -> Any:
        """The outputs of the selected branches."""

    @property
    def plan(self) -> "Plan":
        """The read-only plan, for status and outputs. A run makes its own."""
        from FLAF.config.analysis import find_analysis
        from FLAF.steps.planning.plan import Plan

        with ending_command():
            return shared_plan(Plan, find_analysis(), self.request())

    def new_plan(self, *, read_only: bool) -> "Plan":
        from FLAF.config.analysis import find_analysis
        from FLAF.steps.planning.plan import Plan

        return Plan(find_analysis(), self.request(), read_only=read_only)

    def check_options(self, plan: "Plan") -> None:
        """Raises UsageError for a wrong value in an option that planning did not use."""

    def outputs_wanted(self) -> None:
        if output_watchers:
            output_watchers[-1](self)

    def _remove_output(self, args: Sequence[Any]) -> Any:
        """Makes --remove-output obey --dry-run. law acts on it as soon as the task is made."""
        return super()._remove_output((args[0], "d") if self.dry_run else args)

    def deps(self) -> list[Any]:
        """Return the ordinary tasks that are required, for luigi to run. The driver runs FLAF's."""
        return []

    def process_resources(self) -> dict[str, int]:
        """Makes luigi run tasks in turn if they share an era, as only one can hold its lease."""
        own = {f"flaf:{self.version}:{era}": 1 for era in self.era}
        return {**super().process_resources(), **own}

    def all_fresh(self) -> bool:
        """Answers luigi's `complete()`."""
        if self.is_root_task():
            # Even with nothing to make, there may be jobs to cancel or to clean up.
            _end_quietly_on_interrupt()
            return self._has_run
        from FLAF.lawbridge.targets import all_done

        with ending_command():
            return all_done(self.plan.records, list(self.units(self.plan).values()))

    def drive(self) -> None:
        """Makes the units with all that they need, or acts on --dry-run or --cancel-jobs."""
        from FLAF.engine.runner.driver import Run, cancel
        from FLAF.engine.runner.summaries import conclude, forecast

        with failing_task():
            if self.dry_run:
                print(forecast(self.assignment(read_only=True)))
            elif self.cancel_jobs:
                print(f"Removed {cancel(self.assignment())} jobs.")
            else:
                run = Run(partial(self.assignment, say=cache(print), tidy=True))
                for _ in run:
                    pass
                if run.interrupted:
                    start_no_further_task()
                print(conclude(run, tolerance=self.tolerance, acceptance=self.acceptance))
            sys.stdout.flush()
        self._has_run = True
        shared_plan.cache_clear()

    def assignment(
        self, *, read_only: bool = False, say: Callable[[str], None] = print, tidy: bool = False
    ) -> "Assignment":
        """Plan the driver's work. With `tidy`, results no longer configured are moved away."""
        from FLAF.steps.launch import assign
        from FLAF.steps.outdated import set_outdated_aside

        self.refuse_misplaced_options()
        plan = self.new_plan(read_only=read_only)
        targets = list(self.units(plan).values())
        self.check_options(plan)
        assignment = assign(plan, targets, partial(self.options_of, plan), self.choices())
        for remark in plan.remarks():
            say(remark)
        for notice in set_outdated_aside(plan, assignment.units.values()) if tidy else ():
            say(notice)
        return assignment


class UserWorkflow(EngineWorkflow):
    """The base of `FLAF.Workflow`, with the methods that a user may override."""

    exclude_index = True

    def branch_cost(self) -> float | None:
        """Return this branch's expected run time in seconds, which decides how many a job gets."""
        return None

    def eager_branch_dependencies(self) -> Mapping[int, Mapping[str, Any]] | None:
        """Return `{branch: {key in workflow_requires(): the branches that it needs}}`, or None.

        Override this for a large workflow: FLAF then plans without each branch's `requires()`.
        """
        return None

    @property
    def _has_cost(self) -> bool:
        return type(self).branch_cost is not UserWorkflow.branch_cost

    def step_options(self) -> "StepOptions":
        options = super().step_options()
        if options.workflow in BATCH_BACKENDS and not (self._has_cost or options.tasks_per_job):
            return replace(options, tasks_per_job=1)
        return options


def _end_quietly_on_interrupt() -> None:
    """Lets luigi's own process exit on Ctrl-C without a traceback, when it forks the driver."""
    if luigi.interface.core().workers > 1 and threading.current_thread() is threading.main_thread():
        for number in (signal.SIGINT, signal.SIGTERM):
            if signal.getsignal(number) is not signal.SIG_IGN:
                signal.signal(number, lambda number, _: sys.exit(128 + number))
