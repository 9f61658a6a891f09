"""A batch system like CRAB: each submission is one group, and news of it comes late."""

from dataclasses import replace

from FLAF.engine.core import jobs as core
from FLAF.engine.core.jobs import Cause, JobState, JobStatus
from tests.simulation.site import BatchJob, Site

RETRY_DELAY = 900


class GroupedSite(Site):
    groups_jobs = True

    def __init__(self, *arguments):
        super().__init__(*arguments)
        self.groups = {}
        self.own_retries = 0
        #: The second copies of jobs whose submission made two groups, by token.
        self.twins = {}
        self._summaries = {}

    def submit(self, jobs, units):
        if not jobs:
            return {}
        group = jobs[0].group
        assert group and group not in self.groups, "a submission has no group of its own"
        assert len({(job.group, job.runtime, job.memory_mb) for job in jobs}) == 1
        self.groups[group] = [job.token for job in jobs]
        ids = super().submit(jobs, units)
        refused, twice = (self.happens(p) for p in (self.faults.late_refusal, self.faults.twin))
        for token in ids:
            job = self.jobs[token]
            if twice:
                twin = self.twins[token] = BatchJob(job.job_id, job.units, job.runtime, token)
                self._queue(twin)
            for copy in self.copies(token) if refused else ():
                copy.start, copy.cause = copy.start + 1, Cause.REFUSED
                self.later(200, lambda copy=copy: self._end(copy, None))
        return ids

    def copies(self, token):
        return super().copies(token) + ([self.twins[token]] if token in self.twins else [])

    def cancel(self, jobs):
        asked = {job.token for job in jobs}
        for token in (
            token for group in {job.group for job in jobs} for token in self.groups[group]
        ):
            assert token in asked or not self.is_alive(token), "a job was removed unasked"
            self.remove(token)

    def status(self, token):
        """It is up to `status_delay` old, and a job that has ended in it stays so."""
        if token not in self.jobs:
            return JobStatus(JobState.ABSENT)
        made_at, status = self._summaries.get(token, (None, None))
        if made_at is None or self.now - made_at >= self.faults.status_delay:
            status = core.status_of_copies([self._status_of(job) for job in self.copies(token)])
            if status.state in (JobState.HELD, JobState.IDLE):
                status = replace(status, state=JobState.IDLE, cause=None, reason="")
            self._summaries[token] = self.now, status
        return status

    def _hold(self, job):
        job.state, job.start = JobState.HELD, job.start + 1
        self.later(420, lambda: self._queue(job), job)

    def _end(self, job, exit_code):
        if exit_code == 137 and job.start < 4 and self.happens(self.faults.own_retry):
            self.own_retries += 1
            job.state, job.start = JobState.IDLE, job.start + 1
            self.later(RETRY_DELAY, lambda: self._queue(job), job)
        else:
            super()._end(job, exit_code)

    def _store(self, unit):
        # Two copies of one job may both be making the unit, with the same result.
        is_copy = self.live[unit.id].token in self.twins
        if not (is_copy and self.stored.get(unit.outputs[0]) == unit.fingerprint):
            super()._store(unit)
