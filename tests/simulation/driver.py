"""A shell for the real state machine that acts on a simulated site, and can be killed."""

from copy import copy
from dataclasses import dataclass, field

from FLAF.engine.core.cost import CostModel
from FLAF.engine.core.freshness import Freshness, find_backlog, freshness
from FLAF.engine.core.graph import closure
from FLAF.engine.core.jobs import Cause
from FLAF.engine.core.machine import messages as m
from FLAF.engine.core.machine.handle import handle
from FLAF.engine.core.machine.state import BackendState, Phase, State
from FLAF.engine.core.policy import Grouping, Timeouts

BACKEND = "batch"
GROUPING = Grouping(max_jobs=4, wave_wait=600)


class Killed(Exception):
    pass


@dataclass
class Disk:
    """What outlives a driver."""

    job_files: dict = field(default_factory=dict)
    history: list = field(default_factory=list)
    retries: dict = field(default_factory=dict)
    costs: CostModel = field(default_factory=CostModel)
    drivers: int = 0
    actions: int = 0
    #: Stands for the site settings in the configuration.
    settings: str = "first"


class Driver:
    def __init__(self, site, disk, targets, policy, cap, timeouts=None, kill_after=None):
        """`policy` gives that of a (step, era). `kill_after` counts the actions of all drivers."""
        self.site, self.disk, self.cap, self.kill_after = site, disk, cap, kill_after
        self.units = closure(targets)
        self.said, self.queries = [], 0
        disk.drivers += 1
        grouping = GROUPING if site.groups_jobs else None
        backends = {
            BACKEND: BackendState(batch=True, cap=cap, grouping=grouping, site=disk.settings)
        }
        self.state = State(
            site.now,
            f"run{disk.drivers}",
            backends,
            disk.costs,
            lambda _: 0,
            timeouts or Timeouts(),
        )
        recorded = [copy(job) for saved in disk.job_files.values() for job in saved]
        jobs = [job for job in recorded if not self.units.keys().isdisjoint(job.units)]
        self.state.other_jobs = [job for job in recorded if self.units.keys().isdisjoint(job.units)]
        in_flight = {name: a.fingerprint for job in jobs for name, a in job.units.items()}
        backlog = find_backlog(targets, self.units.values(), self._judge, in_flight)
        if any(verdict.state is Freshness.UNKNOWN for verdict in backlog.verdicts.values()):
            self.state.stopped = "Storage did not answer at the start."
            return
        policies = {unit.id[:2]: policy(*unit.id[:2]) for unit in backlog.todo}
        self.state.load(backlog.todo, policies, jobs, self.units, disk.retries)

    def run(self, *, check=True, max_rounds=20_000):
        state, site = self.state, self.site
        for _ in range(max_rounds):
            if not state.stopped:
                self._dispatch(m.Tick(site.now))
            if check:
                self._check()
            if state.finished:
                return state
            site.advance(max(state.backends[BACKEND].next_poll - site.now, 5))
        raise AssertionError("the run does not end")

    def _check(self):
        self.state.check_invariants()
        for work in self.state.settled:
            if work.phase is Phase.DONE:
                assert self.site.stored[work.unit.outputs[0]] == work.unit.fingerprint

    def _judge(self, units):
        view = self.site.view()
        return {unit.id: freshness(unit, view) for unit in units}

    def _dispatch(self, event):
        for action in handle(self.state, event):
            answer = self._perform(action)
            self.disk.actions += 1
            if self.disk.actions == self.kill_after or self.site.happens(self.site.faults.crash):
                raise Killed
            if answer:
                self._dispatch(answer)

    def _perform(self, action):
        site, faults = self.site, self.site.faults
        match action:
            case m.Save():
                self.disk.job_files[action.step, action.era] = [copy(job) for job in action.jobs]
            case m.Submit():
                return self._submit(action.jobs)
            case m.Query():
                self.queries += 1
                if site.happens(faults.failed_query):
                    return m.PollFailed(site.now, BACKEND, "timed out")
                statuses = {job.token: site.status(job.token) for job in action.jobs}
                return m.Polled(site.now, BACKEND, statuses, site.now)
            case m.Cancel():
                if not site.happens(faults.failed_cancel):
                    site.cancel(action.jobs)
            case m.Check():
                asked, verdicts = site.now, self._judge(action.units)
                return m.Checked(site.now, action.jobs, verdicts, asked)
            case m.Retire():
                for ended in action.jobs:
                    assert not site.is_alive(ended.job.token), "a live job was forgotten"
                    refused = any(job.is_unmatched for job in site.copies(ended.job.token))
                    if refused or ended.status.cause is Cause.REFUSED:
                        assert not ended.failed, "a job that could not run cost an attempt"
                    for name in ended.job.units:
                        self.disk.retries.pop(name, None)
                    self.disk.retries |= ended.retries
                self.disk.history += action.jobs
            case m.ShowMessage():
                self.said.append(f"{action.unit}: " * bool(action.unit) + action.message)
        return None

    def _submit(self, jobs):
        site, faults = self.site, self.site.faults
        recorded = {job.token for job in self.disk.job_files[jobs[0].step, jobs[0].era]}
        for job in jobs:
            assert job.token in recorded, "a job was submitted before it was recorded"
            assert {name[:2] for name in job.units} == {(job.step, job.era)}
            for name in job.units:
                assert site.has_inputs(self.units[name]), f"{name} went before its inputs"
                made = site.stored.get(self.units[name].outputs[0])
                assert made != self.units[name].fingerprint, f"{name} was made, and sent again"
        if limit := site.limit_passed_by(jobs):
            return m.SubmitFailed(site.now, jobs, "too many", False, True, limit)
        if site.happens(faults.refusal):
            return m.SubmitFailed(site.now, jobs, "unreadable", uncertain=False, transient=True)
        if not site.happens(faults.lost_reply):
            return m.Submitted(site.now, self._deliver(jobs))
        delivered = jobs[: site.random.randint(0, len(jobs))]
        if site.groups_jobs and delivered:
            delivered = jobs  # a group arrives whole, or not at all
        site.later(site.random.uniform(0, faults.late_delivery), lambda: self._deliver(delivered))
        return m.SubmitFailed(site.now, jobs, "no reply", uncertain=True, transient=True)

    def _deliver(self, jobs):
        site = self.site
        ids = site.submit(jobs, self.units)
        assert len(set(site.live.values())) <= self.cap, "the cap on jobs was passed"
        return ids
