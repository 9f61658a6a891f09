"""What the back ends share whose jobs end with the driver: logs in the job folder, and no queue."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from FLAF.engine.backends.contract import JobLog
from FLAF.engine.core.jobs import Job, JobState, JobStatus
from FLAF.engine.records.workspace import Workspace


class LocalJobs:
    """The status and the log of jobs that this process runs. A job's id is its token."""

    def __init__(self, workspace: Workspace) -> None:
        self._workspace = workspace
        self._statuses: dict[str, JobStatus] = {}

    def log_path(self, job: Job) -> Path:
        return self._workspace.job_folder(job.step, job.era) / job.log_name

    def set_status(self, token: str, status: JobStatus) -> None:
        self._statuses[token] = replace(status, job_id=token)

    def query(self, jobs: Sequence[Job]) -> dict[str, JobStatus]:
        return {
            job.token: self._statuses.get(job.token, JobStatus(JobState.ABSENT)) for job in jobs
        }

    def collect(self, job: Job) -> JobLog:
        path = self.log_path(job)
        try:
            return JobLog(str(path), path.read_text(errors="replace"))
        except OSError:
            return JobLog()

    def release(self, jobs: Sequence[Job]) -> None:
        for job in jobs:
            self._statuses.pop(job.token, None)
