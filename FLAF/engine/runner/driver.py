"""Drives one run: finds the work, checks that it is safe to start, and loops until it is done.

The driver is the process on the submit host that submits the jobs and follows them.
"""

import time
import uuid
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass, field, replace
from functools import cached_property

from FLAF.engine.backends.batch.backend import BatchBackend
from FLAF.engine.core.cost import CostModel
from FLAF.engine.core.freshness import Backlog, find_backlog
from FLAF.engine.core.graph import Unit, UnitId
from FLAF.engine.core.jobs import Job
from FLAF.engine.core.machine.state import BackendState, Phase, Stage, State, TrackedUnit
from FLAF.engine.core.policy import StepPolicy
from FLAF.engine.records.history import read_costs, read_history, record_removal
from FLAF.engine.records.jobfiles import read_jobs, require_own, write_jobs
from FLAF.engine.records.lease import Lease
from FLAF.engine.records.receipts import read_receipt
from FLAF.engine.runner.assignment import Assignment
from FLAF.engine.runner.backups import Backup, find_backups, with_backups_spared
from FLAF.engine.runner.cancellation import cancel_jobs
from FLAF.engine.runner.display import Display, open_display
from FLAF.engine.runner.disposal import disposable, dispose, readers_of
from FLAF.engine.runner.process import interruptible
from FLAF.engine.runner.safeguards import (
    count_lost,
    guard_stale,
    refuse_to_replace_foreign,
    require_answers,
    require_writable,
)
from FLAF.engine.runner.shell import Shell
from FLAF.engine.storage.renewal import keeping_credentials
from FLAF.errors import StorageError
from FLAF.registry.backends import BACKENDS, BATCH_BACKENDS


class Workload:
    """The units that a run still has to make, and the batch jobs that earlier runs have left."""

    def __init__(self, assignment: Assignment) -> None:
        """Raises RunStopped if storage is down, or job files or borrowed inputs are unusable."""
        self._assignment = assignment
        self.own_jobs, self.other_jobs = _batch_jobs(assignment)
        self.backlog = backlog_of(assignment, self.own_jobs)
        require_answers(self.backlog)

    @cached_property
    def policies(self) -> dict[Stage, StepPolicy]:
        stages = dict.fromkeys(unit.id[:2] for unit in self.backlog.todo if unit.recipe)
        return {stage: self._assignment.setup(*stage).policy for stage in stages}

    @cached_property
    def costs(self) -> CostModel:
        return read_costs(self._assignment.records.workspace, self._assignment.eras)


@dataclass
class Run:
    """One run of the driver. Iterating runs it, and yields each unit once done, failed or blocked.

    `plan` makes the assignment. It is called again if accepting stale units changes the graph.
    """

    plan: Callable[[], Assignment]
    display: Callable[[], Display] = open_display
    assignment: Assignment = field(init=False)
    #: The units that this run had to make, each with its progress.
    works: Mapping[UnitId, TrackedUnit] = field(default_factory=dict)
    #: Why the run ended early, if it did.
    stopped: str = ""
    interrupted: bool = False
    #: Batch jobs that were left in the queue.
    live_jobs: int = 0

    def __iter__(self) -> Iterator[TrackedUnit]:
        self.assignment = self.plan()
        with self.display() as display:
            has_work = self._has_work()
            if self.assignment.records.reads.is_incomplete:  # storage has come back meanwhile
                self.assignment = self.plan()
                has_work = self._has_work()
            if not has_work:
                self._mention_accepted(display)
                return
            with Lease(self.assignment.records.workspace, self.assignment.eras) as lease:
                state, backups = self._start(display)
                self.works = state.works
                shell = Shell(self.assignment, state, lease, backups, display)
                has_batch = any(backend.batch for backend in state.backends.values())
                try:
                    with interruptible(), keeping_credentials(display.say, at_once=has_batch):
                        yield from self._follow(shell, state, display)
                except KeyboardInterrupt:
                    state.stopped, self.interrupted = "Interrupted.", True
                finally:
                    self.stopped = state.stopped
                    self.live_jobs = sum(1 for t in state.jobs.values() if t.batch and t.open_units)
                self._check_reads()

    def _check_reads(self) -> None:
        """Stop if a job has read a file or variable that differs from what the driver sees."""
        reads = self.assignment.records.reads
        recipes = {unit.recipe for unit in self.assignment.units.values()}
        with suppress(StorageError):  # the next run looks again
            if (changed := reads.refresh(recipes)) and not self.stopped:
                self.stopped = (
                    f"The {changed[0]}, which the analysis code reads, has changed during the run "
                    "or differs between hosts. What was made with it is stale."
                )
            reads.save(recipes)

    def _has_work(self) -> bool:
        """Checks for work without the lease, so that a run with nothing to do changes nothing."""
        assignment, workload = self.assignment, Workload(self.assignment)
        units = assignment.units.values()
        return bool(workload.own_jobs or workload.backlog.todo or disposable(assignment, units))

    def _start(self, display: Display) -> tuple[State, dict[UnitId, Backup]]:
        """Runs the safety checks, writes the files that jobs need, and returns the first state."""
        if self.assignment.options.ignore_submission:
            _forget(self.assignment, display)
        workload, backups = self._settle_stale_units()
        self._mention_accepted(display)
        assignment, backlog, policies = self.assignment, workload.backlog, workload.policies
        records, options = assignment.records, assignment.options

        histories = {
            stage: read_history(records.workspace, *stage)
            for stage, policy in policies.items()
            if policy.batch and not options.ignore_submission
        }
        earlier = count_lost(assignment, backlog, histories, workload.own_jobs)
        refuse_to_replace_foreign(assignment, backlog)
        require_writable(backlog)
        names = {p.backend for p in policies.values()} | {job.backend for job in workload.own_jobs}
        backends = {name: _backend_state(assignment, name, policies) for name in sorted(names)}
        assignment.preflight(backlog.todo, display.say)
        _prepare(assignment, backlog)
        state = State(
            started_at=time.time(),
            run_id=uuid.uuid4().hex[:12],
            backends=backends,
            costs=workload.costs,
            branch_of=records.branches.number,
            timeouts=options.timeouts,
            keep_going=options.keep_going,
            token_prefix=records.workspace.token_prefix,
            forced=backlog.forced,
            restorable=backups,
            other_jobs=workload.other_jobs,
        )
        retries = {name: a for one in histories.values() for name, a in one.retries.items()}
        todo = with_backups_spared(backlog.todo, backups)
        state.load(todo, policies, workload.own_jobs, assignment.units, retries)
        for stage, counted in earlier.items():
            state.stages[stage].earlier_jobs += counted.finished
            state.stages[stage].lost_jobs = counted.lost
        return state, backups

    def _settle_stale_units(self) -> tuple[Workload, dict[UnitId, Backup]]:
        """Applies the limit on stale work and --accept-stale, planning anew after each change."""
        may_accept = self.assignment.options.accept_stale
        while True:
            assignment, records = self.assignment, self.assignment.records
            records.listings.forget()  # another driver may have worked until the lease was taken
            workload = Workload(assignment)
            backlog, policies, costs = workload.backlog, workload.policies, workload.costs
            options = replace(assignment.options, accept_stale=may_accept)
            backups = find_backups(assignment, backlog)
            if lapsed := [unit.id for unit in backlog.todo if unit.id in records.accepted.applied]:
                # What has to be made again is made by the present code, under its own fingerprint.
                records.accepted.withdraw(lapsed)
            elif kept := guard_stale(options, records.listings, backlog, costs, policies, backups):
                _carry_reads_over(assignment, kept)
                records.accepted.record(kept)
                may_accept = False
            else:
                return workload, backups
            self.assignment = self.plan()

    def _follow(self, shell: Shell, state: State, display: Display) -> Iterator[TrackedUnit]:
        assignment, seen = self.assignment, 0
        readers = readers_of(assignment, state.works.values())
        dispose(assignment, assignment.units.values(), readers, display.say)
        display.begin(assignment.units.values(), state)
        with closing(shell.rounds()) as rounds:
            for _ in rounds:
                news, seen = state.settled[seen:], len(state.settled)
                done = (one.unit for one in news if one.phase is Phase.DONE)
                used = (need for unit in done for need in unit.needs)
                dispose(assignment, used, readers, display.say)
                display.update(state)
                yield from (one for one in news if not one.unit.is_barrier)

    def _mention_accepted(self, display: Display) -> None:
        records = self.assignment.records
        if steps := sorted({name.step for name in records.accepted.applied}):
            display.say(
                f"{len(records.accepted.applied)} stale units of {', '.join(steps)} are kept "
                f"(--accept-stale). Delete {records.workspace.data / 'accepted'} to redo them."
            )


def _backend_state(
    assignment: Assignment, name: str, policies: Mapping[Stage, StepPolicy]
) -> BackendState:
    """Returns a back end's state. Raises if the back end is sure to refuse a stage's jobs."""
    options = assignment.options
    cap = options.workers if BACKENDS[name].local else options.parallel_jobs
    state = BackendState(BACKENDS[name].batch, cap)
    stages = [stage for stage, policy in policies.items() if policy.backend == name]
    if state.batch and stages:
        with closing(assignment.backend(name, lambda: None)) as backend:
            if isinstance(backend, BatchBackend):
                state.grouping, state.site = backend.grouping, backend.site_digest
                state.least_memory_mb = backend.least_memory_mb
                for stage in stages:
                    backend.check(*assignment.setup(*stage))
    return state


def _batch_jobs(assignment: Assignment) -> tuple[list[Job], list[Job]]:
    """Returns the recorded batch jobs that hold a unit of the assignment, and then the others."""
    workspace, names = assignment.records.workspace, assignment.units.keys()
    # The jobs of other back ends ended with their driver.
    jobs = [job for job in read_jobs(workspace, assignment.stages) if job.backend in BATCH_BACKENDS]
    require_own(workspace, jobs)
    return (
        [job for job in jobs if not names.isdisjoint(job.units)],
        [job for job in jobs if names.isdisjoint(job.units)],
    )


def backlog_of(assignment: Assignment, jobs: Sequence[Job]) -> Backlog:
    in_flight = {name: attempt.fingerprint for job in jobs for name, attempt in job.units.items()}
    judge, force = assignment.records.listings.judge, assignment.options.force
    return find_backlog(assignment.targets, assignment.units.values(), judge, in_flight, force)


def cancel(assignment: Assignment) -> int:
    """Removes the assignment's batch jobs, and returns how many were alive."""
    with Lease(assignment.records.workspace, assignment.eras):
        return _cancel(assignment)


def _cancel(assignment: Assignment) -> int:
    own_jobs, _ = _batch_jobs(assignment)
    return cancel_jobs(assignment.records.workspace, own_jobs, assignment.backend)


def _forget(assignment: Assignment, display: Display) -> None:
    """Acts on --ignore-submission: cancels earlier jobs, and lets missing outputs be remade.

    Those outputs are recorded as removed on purpose, so the check for lost outputs passes.
    """
    if alive := _cancel(assignment):
        display.say(f"Removed {alive} jobs of an earlier run (--ignore-submission).")
    assignment.records.listings.forget()
    missing = (unit.id for unit in backlog_of(assignment, ()).todo)
    record_removal(assignment.records.workspace, missing)


def _carry_reads_over(assignment: Assignment, kept: Iterable[Unit]) -> None:
    """Keep the recorded reads of accepted stale units, so a later change still makes them stale."""
    records = assignment.records
    for recipe, key in {
        (unit.recipe, read_receipt(records.listings.receipts(unit)[0]).reads)
        for unit in kept
        if unit.recipe and unit.recipe.reads
    }:
        if recipe.reads:
            records.reads.carry_over(recipe.reads, key)


def _prepare(assignment: Assignment, backlog: Backlog) -> None:
    """Saves branch numbers and code snapshots, and clears replaced outputs and dead local jobs."""
    records = assignment.records
    records.branches.save(name for name, unit in assignment.units.items() if unit.recipe)
    recipes = {unit.recipe for unit in backlog.todo}
    for snapshot in {recipe.code.snapshot for recipe in recipes if recipe and recipe.code}:
        records.library.freeze(snapshot)
    records.reads.save(recipes)
    records.library.digests.save()
    for unit in assignment.superseded(backlog.todo):
        records.listings.remove(unit)
    recorded = read_jobs(records.workspace, assignment.stages)
    for step, era, backend in {job.job_file for job in recorded}:
        if backend not in BATCH_BACKENDS:
            write_jobs(records.workspace, step, era, backend, (), sync=False)
