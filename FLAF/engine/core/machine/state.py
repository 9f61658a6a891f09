"""The driver's state during a run, and how a unit moves from one phase to the next."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from enum import StrEnum

from FLAF.engine.core.cost import CostModel
from FLAF.engine.core.graph import Unit, UnitId
from FLAF.engine.core.jobs import Attempt, Cause, Job, JobState, JobStatus
from FLAF.engine.core.machine.messages import Action, Failure, Save, ShowMessage
from FLAF.engine.core.packing import ReadyUnits
from FLAF.engine.core.policy import Grouping, StepPolicy, Timeouts

#: A step and an era.
Stage = tuple[str, str]


class Phase(StrEnum):
    WAITING = "waiting"
    READY = "ready"
    SUBMITTING = "submitting"
    ACTIVE = "active"
    CONFIRMING = "confirming"
    DONE = "done"
    BACKOFF = "backoff"
    FAILED = "failed"
    BLOCKED = "blocked"


IN_A_JOB = (Phase.SUBMITTING, Phase.ACTIVE, Phase.CONFIRMING)
FINAL = (Phase.DONE, Phase.FAILED, Phase.BLOCKED)


@dataclass(eq=False, slots=True)
class TrackedUnit:
    """A unit that this run has to make, with its progress so far."""

    unit: Unit
    attempt: Attempt
    phase: Phase = Phase.WAITING
    waits_for: int = 0
    #: The length of the longest chain of units that have to be made before this one.
    depth: int = 0
    #: The units that wait for this one, each with True if it also reads this one's outputs.
    dependents: list[tuple[TrackedUnit, bool]] = field(default_factory=list)
    failure: Failure | None = None
    #: How often the unit was resent because its job lacked something that the code reads.
    requests: int = 0
    #: The upstream unit that failed for good.
    blocked_by: UnitId | None = None


@dataclass(eq=False)
class TrackedJob:
    """A recorded job, with what this driver has learnt of it."""

    job: Job
    batch: bool
    #: The units whose outcome in this job is still open.
    open_units: list[TrackedUnit]
    #: Whether the job also holds units outside this run, whose outputs this run cannot check.
    shared: bool = False
    #: Whether an earlier driver submitted the job, and this driver has not yet polled it.
    unpolled: bool = False
    #: Whether an earlier driver's job had already exited with 0 when it was first polled.
    found_finished: bool = False
    #: The units of an earlier driver's job that this run need not make. Only their log is read.
    made: list[Unit] = field(default_factory=list)
    #: A job counts as queued until its back end has been asked.
    status: JobStatus = field(default_factory=lambda: JobStatus(JobState.IDLE))
    done: list[UnitId] = field(default_factory=list)
    failed: dict[UnitId, Failure] = field(default_factory=dict)
    #: Whether an earlier driver submitted the job.
    adopted: bool = False

    @property
    def refusal(self) -> str:
        """Why the system will never run the job; empty unless that is settled."""
        if self.job.cause is Cause.REFUSED:
            return self.job.reason
        if self.status.cause is Cause.REFUSED and self.job.ended_at is not None:
            return self.status.reason
        return ""


@dataclass(eq=False)
class StageState:
    """The units of one step in one era."""

    policy: StepPolicy
    ready: ReadyUnits
    counts: Counter[Phase] = field(default_factory=Counter)
    ready_since: float | None = None
    #: For the display: when the first job was submitted, and the total and finished `Unit.size`.
    started_at: float | None = None
    size: float = 0.0
    size_done: float = 0.0
    events: int = 0
    #: How many jobs earlier drivers ran, and how many of these have lost their outputs.
    earlier_jobs: int = 0
    lost_jobs: int = 0


@dataclass(eq=False)
class BackendState:
    batch: bool
    cap: int
    #: None for a back end that takes each job by itself.
    grouping: Grouping | None = None
    #: A digest of the present site settings; empty if this run sends the back end no jobs.
    site: str = ""
    #: The memory that the site settings give every job, or 0.
    least_memory_mb: int = 0
    #: Jobs per submission, which bounds what one refusal or one slow call can hold up.
    submission_size: int = 500
    #: Jobs per round, once the back end has refused some as too many. Each success raises it.
    allowance: int | None = None
    #: Whether `allowance` has held jobs back. Then even a driver that does not poll goes on.
    has_more: bool = False
    next_poll: float = 0.0
    next_submit: float = 0.0
    #: Since when every query has failed, and since when every submission has.
    unreachable_since: float | None = None
    refusing_since: float | None = None


@dataclass(eq=False)
class State:
    """All that the driver knows during one run."""

    started_at: float
    #: Makes this driver's tokens unlike any other's.
    run_id: str
    backends: dict[str, BackendState]
    costs: CostModel
    #: A unit's branch number, for the names of logs.
    branch_of: Callable[[UnitId], int]
    timeouts: Timeouts = field(default_factory=Timeouts)
    keep_going: bool = True
    #: Gives the start of all job tokens of a step and era, to find jobs whose record was deleted.
    token_prefix: Callable[[str, str], str] = lambda step, era: ""
    #: Units that --force reruns. Their old outputs look fresh, so only the log can show success.
    forced: Collection[UnitId] = ()
    #: Units whose first attempt restores their deleted outputs. A retry makes them as usual.
    restorable: Collection[UnitId] = ()
    #: Recorded jobs that this run has no part in. They are neither removed nor forgotten.
    other_jobs: Sequence[Job] = ()
    #: The units that this run has to make.
    works: dict[UnitId, TrackedUnit] = field(default_factory=dict)
    #: Upstream stages first.
    stages: dict[Stage, StageState] = field(default_factory=dict)
    jobs: dict[str, TrackedJob] = field(default_factory=dict)
    #: The units that wait for a retry, each with the time at which it is due.
    backoff: list[tuple[float, TrackedUnit]] = field(default_factory=list)
    #: The (step, era, back end) of job files that are out of date.
    unsaved: set[tuple[str, str, str]] = field(default_factory=set)
    #: The units that have reached a final phase, in that order.
    settled: list[TrackedUnit] = field(default_factory=list)
    tokens_used: int = 0
    #: Why the run cannot go on.
    stopped: str = ""
    #: Nothing more is submitted, and live jobs are seen to their end.
    draining: bool = False
    #: Why the back end refused jobs. The run stops once no refused job is left in the job files.
    refusal: str = ""
    #: The messages that are shown only once in a run, and have been.
    said: set[str] = field(default_factory=set)

    def load(
        self,
        todo: Iterable[Unit],
        policies: Mapping[Stage, StepPolicy],
        jobs: Iterable[Job],
        units: Mapping[UnitId, Unit],
        retries: Mapping[UnitId, Attempt],
    ) -> None:
        """Takes the units to make, upstream first, and the jobs and retries of earlier drivers.

        `units` has all units of the run, including those that need no work.
        """
        step_depths: dict[str, int] = {}
        for unit in todo:
            tracked_unit = self.works[unit.id] = TrackedUnit(unit, Attempt(unit.fingerprint))
            for earlier, needed in ((unit.needs, True), (unit.after, False)):
                for other in earlier:
                    if upstream := self.works.get(other.id):
                        upstream.dependents.append((tracked_unit, needed))
                        tracked_unit.waits_for += 1
                        tracked_unit.depth = max(tracked_unit.depth, upstream.depth + 1)
            step_depths[unit.id.step] = max(step_depths.get(unit.id.step, 0), tracked_unit.depth)
            if not unit.is_barrier:
                key = unit.id[:2]
                if key not in self.stages:
                    policy = policies[key]
                    self.stages[key] = StageState(policy, ReadyUnits(policy, self.costs))
                self.stages[key].counts[Phase.WAITING] += 1
                self.stages[key].size += unit.size
        self.stages = dict(sorted(self.stages.items(), key=lambda item: step_depths[item[0][0]]))
        for name, attempt in retries.items():
            if name in self.works and attempt.fingerprint == self.works[name].unit.fingerprint:
                self.works[name].attempt = attempt
        for job in jobs:
            self._adopt(job, units)
        for tracked_unit in [one for one in self.works.values() if not one.waits_for]:
            if tracked_unit.phase is Phase.WAITING:
                self.reconsider(tracked_unit)

    def _adopt(self, job: Job, units: Mapping[UnitId, Unit]) -> None:
        open_units = [self.works[name] for name in job.units if name in self.works]
        shared = any(name not in units for name in job.units)
        idle = (units[name] for name in job.units if name in units and name not in self.works)
        made = [unit for unit in idle if unit.recipe and job.makes(unit)]
        self.jobs[job.token] = TrackedJob(
            job, True, open_units, shared, unpolled=True, made=made, adopted=True
        )
        if stage := self.stages.get(job.stage):
            stage.earlier_jobs += 1
        for tracked_unit in open_units:
            if job.makes(tracked_unit.unit):
                tracked_unit.attempt = job.units[tracked_unit.unit.id]
            self.move(tracked_unit, Phase.ACTIVE if job.job_id else Phase.SUBMITTING)

    def stage_of(self, tracked_unit: TrackedUnit) -> StageState:
        return self.stages[tracked_unit.unit.id[:2]]

    def move(self, tracked_unit: TrackedUnit, phase: Phase) -> None:
        if not tracked_unit.unit.is_barrier:
            counts = self.stage_of(tracked_unit).counts
            counts[tracked_unit.phase] -= 1
            counts[phase] += 1
        tracked_unit.phase = phase

    def reconsider(self, tracked_unit: TrackedUnit) -> None:
        """Moves a unit that is in no job to ready, waiting or blocked, as its inputs dictate."""
        if final := self._advance(tracked_unit):
            self.settle(tracked_unit, final)

    def _advance(self, tracked_unit: TrackedUnit) -> Phase | None:
        """Moves a unit to waiting or ready. If it is to end instead, returns its final phase."""
        if tracked_unit.blocked_by:
            return Phase.BLOCKED
        if tracked_unit.waits_for:
            self.move(tracked_unit, Phase.WAITING)
        elif tracked_unit.unit.is_barrier:
            return Phase.DONE
        else:
            self.move(tracked_unit, Phase.READY)
            self.stage_of(tracked_unit).ready.add(tracked_unit.unit)
        return None

    def settle(self, tracked_unit: TrackedUnit, final: Phase) -> None:
        """Gives a unit its final phase, and releases or blocks what waited for it."""
        self.move(tracked_unit, final)
        settled = [tracked_unit]
        while settled:
            upstream = settled.pop()
            self.settled.append(upstream)
            for dependent, needed in upstream.dependents:
                dependent.waits_for -= 1
                if needed and upstream.phase is not Phase.DONE and not dependent.blocked_by:
                    failed = upstream.phase is Phase.FAILED
                    dependent.blocked_by = upstream.unit.id if failed else upstream.blocked_by
                may_move = dependent.blocked_by or not dependent.waits_for
                is_waiting = dependent.phase is Phase.WAITING
                if is_waiting and may_move and (phase := self._advance(dependent)):
                    self.move(dependent, phase)
                    settled.append(dependent)

    def say_once(self, message: str) -> list[Action]:
        is_new = message not in self.said
        self.said.add(message)
        return [ShowMessage(message)] if is_new else []

    def has_other_settings(self, job: Job) -> bool:
        """Whether the site settings have changed since a job was sent."""
        present = self.backends[job.backend].site
        return bool(job.site and present) and job.site != present

    def stop_if_unreachable(self, what: str, seconds: float, error: str) -> None:
        """Stops the run if storage or a back end has not answered for too many `seconds`."""
        if seconds > self.timeouts.outage_limit:
            self.stopped = (
                f"{what} has not answered for {seconds / 60:.0f} minutes, and nothing was "
                f"resubmitted. Run again when it is back. {error}"
            )

    def touch(self, job: Job) -> None:
        """Marks the file that records this job as needing to be saved."""
        self.unsaved.add(job.job_file)

    def saves(self) -> list[Save]:
        """Returns the actions that bring the job files up to date."""
        if not self.unsaved:
            return []
        files: dict[tuple[str, str, str], list[Job]] = {key: [] for key in sorted(self.unsaved)}
        for job in (*self.other_jobs, *(tracked.job for tracked in self.jobs.values())):
            if job.job_file in files:
                files[job.job_file].append(job)
        self.unsaved.clear()
        return [Save(*key, jobs) for key, jobs in files.items()]

    def awaited(self, tracked: TrackedJob) -> bool:
        return bool(tracked.open_units) and self.stages[tracked.job.stage].policy.poll

    @property
    def finished(self) -> bool:
        if self.stopped:
            return True
        if any(t.unpolled or t.refusal or self.awaited(t) for t in self.jobs.values()):
            return False
        if self.draining:
            return True
        if any(backend.has_more for backend in self.backends.values()):
            return False
        return not self.backoff and not any(
            stage.ready and stage.policy.poll for stage in self.stages.values()
        )

    def check_invariants(self) -> None:
        """Raises AssertionError if the state contradicts itself."""
        job_count = Counter(one for tracked in self.jobs.values() for one in tracked.open_units)
        phases: dict[Stage, Counter[Phase]] = {key: Counter() for key in self.stages}
        for tracked_unit in self.works.values():
            unit, phase, jobs = tracked_unit.unit, tracked_unit.phase, job_count[tracked_unit]
            assert jobs == (phase in IN_A_JOB), f"{unit.id} is in {jobs} jobs"
            if phase is Phase.READY:
                needs = [self.works.get(need.id) for need in unit.needs]
                assert all(need is None or need.phase is Phase.DONE for need in needs)
            if not unit.is_barrier:
                phases[unit.id[:2]][phase] += 1
        limits = {(t.job.group, t.job.runtime, t.job.memory_mb) for t in self.jobs.values()}
        groups = [group for group, *_ in limits if group]
        assert len(groups) == len(set(groups)), "the jobs of a group differ in their limits"
        for key, stage in self.stages.items():
            assert +stage.counts == phases[key], f"the counts of {key} are off"
            assert len(stage.ready) == stage.counts[Phase.READY]
