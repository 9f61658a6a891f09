"""A batch system and a storage on a virtual clock, which fail as real ones do.

The site knows the truth, and checks the driver's promises against it as things happen.
"""

import heapq
import itertools
from collections import Counter
from dataclasses import dataclass, field

from FLAF.engine.core.freshness import FolderListing, ReceiptName
from FLAF.engine.core.jobs import Cause, JobState, JobStatus, Outcome


@dataclass(frozen=True)
class Faults:
    """Probabilities, and times in seconds."""

    crash: float = 0.0  # of the driver, after each action
    lost_reply: float = 0.0
    refusal: float = 0.0
    failed_query: float = 0.0
    failed_cancel: float = 0.0
    eviction: float = 0.0
    hold: float = 0.0
    death: float = 0.0
    silent_exit: float = 0.0
    lost_log: float = 0.0
    outage: float = 0.0  # per listing round
    lag: float = 0.0
    late_delivery: float = 0.0
    no_match: float = 0.0  # a job that no machine takes
    # Only where jobs are in groups:
    status_delay: float = 0.0
    own_retry: float = 0.0
    twin: float = 0.0  # one submission makes two groups
    late_refusal: float = 0.0


@dataclass(eq=False)
class BatchJob:
    job_id: str
    units: list
    runtime: float
    token: str
    state: JobState = JobState.IDLE
    #: Raised to void the events that were scheduled for an earlier start.
    start: int = 0
    started_at: float = 0.0
    exit_code: int | None = None
    cause: Cause | None = None
    stopped_at: float | None = None
    outcomes: dict = field(default_factory=dict)
    is_unmatched: bool = False


class Site:
    groups_jobs = False

    def __init__(self, random, faults, seconds, broken=()):
        self.random, self.faults = random, faults
        #: What each unit really takes, and the units that can never succeed.
        self.seconds, self.broken = seconds, set(broken)
        self.now = 0.0
        self.jobs = {}
        self.live = {}
        self.stored = {}
        self.successes = Counter()
        self.timeouts = 0
        #: The most jobs in one submission, and the most that are alive at once.
        self.max_submission = self.max_queued = 10**9
        self._visible = {}
        self._down_until = 0.0
        self._events = []
        self._order = itertools.count()

    def happens(self, probability):
        return probability > 0 and self.random.random() < probability

    def advance(self, seconds):
        until = self.now + seconds
        while self._events and self._events[0][0] <= until:
            self.now, _, action = heapq.heappop(self._events)
            action()
        self.now = until

    def later(self, seconds, action, job=None):
        start = job.start if job else None

        def unless_void():
            if job is None or job.start == start:
                action()

        heapq.heappush(self._events, (self.now + seconds, next(self._order), unless_void))

    # The batch system

    def limit_passed_by(self, jobs):
        if len(jobs) > self.max_submission:
            return "submission"
        return "queue" if len(set(self.live.values())) + len(jobs) > self.max_queued else None

    def submit(self, jobs, units):
        return {
            job.token: self.enqueue(job.token, [units[name] for name in job.units], job.runtime)
            for job in jobs
        }

    def cancel(self, jobs):
        for job in jobs:
            self.remove(job.token)

    def copies(self, token):
        return [self.jobs[token]] if token in self.jobs else []

    def is_alive(self, token):
        return any(job.state is not JobState.ENDED for job in self.copies(token))

    def enqueue(self, token, units, runtime):
        assert token not in self.jobs, "a token was used twice"
        for unit in units:
            assert unit.id not in self.live, f"{unit.id} has two live attempts"
        job = self.jobs[token] = BatchJob(f"{len(self.jobs)}.0", units, runtime, token)
        self.live.update((unit.id, job) for unit in units)
        if self.happens(self.faults.no_match) and not self.groups_jobs:
            job.is_unmatched = True
        else:
            self._queue(job)
        return job.job_id

    def _queue(self, job):
        job.state, job.start = JobState.IDLE, job.start + 1
        self.later(self.random.uniform(1, 120), lambda: self._begin(job), job)

    def _begin(self, job):
        job.state, job.started_at = JobState.RUNNING, self.now
        if self.happens(self.faults.silent_exit):
            self._end(job, 0)
            return
        self.later(job.runtime, lambda: self._time_out(job), job)
        moment = self.random.uniform(0, sum(self.seconds[unit.id] for unit in job.units))
        if self.happens(self.faults.eviction):
            self.later(moment, lambda: self._queue(job), job)
        elif self.happens(self.faults.hold):
            self.later(moment, lambda: self._hold(job), job)
        elif self.happens(self.faults.death):
            self.later(moment, lambda: self._end(job, 137), job)
        self._next_unit(job, 0, 0)

    def _next_unit(self, job, index, exit_code):
        while index < len(job.units):
            unit = job.units[index]
            if self.stored.get(unit.outputs[0]) != unit.fingerprint:
                break
            job.outcomes[unit.id] = Outcome(self.now, 0.0, skipped=True)
            index += 1
        else:
            self._end(job, exit_code)
            return
        job.outcomes[unit.id] = Outcome(self.now)
        self.later(self.seconds[unit.id], lambda: self._finish_unit(job, index, exit_code), job)

    def _finish_unit(self, job, index, exit_code):
        unit, cause = job.units[index], None
        if unit.id in self.broken:
            cause = Cause.ANALYSIS
        elif self.now < self._down_until or not self.has_inputs(unit):
            cause = Cause.STORAGE
        else:
            self._store(unit)
        started = job.outcomes[unit.id].started_at
        job.outcomes[unit.id] = Outcome(started, self.now - started, cause)
        self._next_unit(job, index + 1, 60 if cause else exit_code)

    def _hold(self, job):
        job.state, job.start = JobState.HELD, job.start + 1
        job.cause = self.random.choice([None, Cause.MEMORY])
        if not job.cause and self.happens(0.5):
            self.later(self.random.uniform(0, 120), lambda: self._queue(job), job)

    def _time_out(self, job):
        self.timeouts += 1
        job.cause = Cause.RUNTIME
        self._end(job, None)

    def _end(self, job, exit_code):
        if job.state is JobState.ENDED:
            return
        job.state, job.start = JobState.ENDED, job.start + 1
        job.exit_code, job.stopped_at = exit_code, self.now
        if self.happens(self.faults.lost_log):
            job.outcomes = {}
        for unit in () if self.is_alive(job.token) else job.units:
            del self.live[unit.id]

    def remove(self, token):
        """It takes a while, during which a running job goes on writing."""
        for job in self.copies(token):
            self.later(self.random.uniform(0, 60), lambda job=job: self._end(job, None))

    def status(self, token):
        job = self.jobs.get(token)
        if job is None or (job.stopped_at is not None and self.now - job.stopped_at < 2):
            return JobStatus(JobState.ABSENT)  # not yet in the history
        return self._status_of(job)

    def _status_of(self, job):
        if job.is_unmatched and job.state is JobState.IDLE:
            return JobStatus(job.state, job.job_id, None, Cause.REFUSED, "No machine fits.")
        reason = "It was refused." if job.cause is Cause.REFUSED else ""
        outcomes = dict(job.outcomes) if job.state is JobState.ENDED else {}
        return JobStatus(
            job.state, job.job_id, job.exit_code, job.cause, reason, job.stopped_at, outcomes
        )

    # The storage

    def has_inputs(self, unit):
        return all(self.stored.get(need.outputs[0]) == need.fingerprint for need in unit.needs)

    def _store(self, unit):
        place = unit.outputs[0]
        self.stored[place] = unit.fingerprint
        self.successes[unit.id, unit.fingerprint] += 1

        def show():
            self._visible.setdefault(place.folder, {})[place.name] = self.stored[place]

        self.later(self.random.uniform(0, self.faults.lag), show)

    def view(self):
        """Storage as one round of listings shows it."""
        if self.happens(self.faults.outage):
            self._down_until = self.now + self.random.uniform(10, 2400)
        return _View(self._visible, "down" if self.now < self._down_until else "")


class _View:
    def __init__(self, visible, outage):
        self._visible, self._outage, self._folders = visible, outage, {}

    def folder(self, place):
        if place not in self._folders:
            sizes = {}
            for name, fingerprint in {} if self._outage else self._visible.get(place, {}).items():
                sizes |= {name: 1, str(ReceiptName(name, fingerprint, 1)): 1}
            self._folders[place] = FolderListing(place, sizes, self._outage)
        return self._folders[place]
