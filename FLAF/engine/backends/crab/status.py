"""What the output of `crab status` means for the driver."""

import json
import re
from dataclasses import dataclass
from typing import Any

from FLAF.engine.backends.batch.script import exit_status, killed_status
from FLAF.engine.core.jobs import Cause, JobState, JobStatus
from FLAF.text import one_line

_COLOURS = re.compile(r"\x1b\[[0-9;]*m")
#: A message goes on over the indented lines that follow it.
_MESSAGES = re.compile(r"^(?:Warning|Failure message from server):(.*(?:\n[ \t].*)*)", re.M)
_REFUSED = ("SUBMITREFUSED", "SUBMITFAILED")
#: A job that is held or cooling off is retried by CRAB itself, so it counts as waiting.
_WAITING = ("unsubmitted", "idle", "cooloff", "held")
_SCHEDULER_DONE = ("COMPLETED", "FAILED", "ERROR")
#: The reason and the cause of each error code with which CRAB removes a job.
_REMOVALS = {
    50660: ("CRAB removed the job at its memory limit.", Cause.MEMORY),
    50664: ("CRAB removed the job at its time limit.", Cause.RUNTIME),
    50662: ("CRAB removed the job for using too much disk.", None),
    50665: ("CRAB removed the job after it had waited for 7 days.", None),
}


@dataclass(frozen=True)
class CrabTaskStatus:
    #: Such as "SUBMITTED", or "QUEUED on command KILL".
    server: str
    #: Empty until the scheduler has the task.
    scheduler: str
    #: The server's warnings and failure message.
    messages: str
    #: By job number. Empty until the scheduler has made its first summary.
    jobs: dict[str, dict[str, Any]]

    @staticmethod
    def parse(output: str) -> "CrabTaskStatus":
        """Reads the client's prose and its line of JSON. Raises ValueError if it is incomplete."""
        text = _COLOURS.sub("", output)

        def state(where: str) -> str:
            found = re.search(rf"^Status on the {where}:[ \t]*(.*)", text, re.M)
            return found[1].strip() if found else ""

        summary = re.search(r"^\{.*", text, re.M)
        messages = one_line(" ".join(_MESSAGES.findall(text)))
        jobs = json.loads(summary[0]) if summary else {}
        return CrabTaskStatus(state("CRAB server"), state("scheduler"), messages, jobs)

    @property
    def is_refused(self) -> bool:
        return self.server in _REFUSED or (self.server == "FAILED" and not self.jobs)

    @property
    def is_over(self) -> bool:
        """Whether the server's status alone proves that no job of the task will run any more."""
        return self.is_refused or self.server in ("KILLED", "UNKNOWN")

    @property
    def has_ended(self) -> bool:
        """Whether CRAB will start none of the task's jobs again."""
        states = {self.job_status(number).state for number in self.jobs}
        return self.is_over or states == {JobState.ENDED}

    @property
    def is_abandoned(self) -> bool:
        """Whether the scheduler has stopped, so that the jobs it shows as running never change."""
        states = {record.get("State") for record in self.jobs.values()}
        has_live_jobs = not states <= {*_WAITING, "killed", "finished", "failed"}
        return has_live_jobs and self.scheduler.startswith(_SCHEDULER_DONE)

    @property
    def can_be_killed(self) -> bool:
        """Whether the server accepts a kill: not while it is submitting or killing the task."""
        return self.server in ("SUBMITTED", "KILLFAILED", "RESUBMITFAILED", "FAILED")

    def job_status(self, job_id: str) -> JobStatus:
        """Returns a job's status. It is ENDED only if CRAB will not start the job again."""
        if self.is_refused:
            reason = (
                f"The CRAB server did not take their task ({self.server}): "
                f"{self.messages or 'It gave no reason.'} Site settings are under `crab` in "
                "global.yaml."
            )
            return JobStatus(JobState.ENDED, job_id, None, Cause.REFUSED, reason)
        record = self.jobs.get(job_id.rpartition(".")[2], {})
        state = record.get("State", "unsubmitted")
        stopped_at = (record.get("EndTimes") or [None])[-1]
        if state == "finished":
            return exit_status(job_id, 0, stopped_at)
        if state == "failed":
            return _failed(job_id, record.get("Error") or [None, ""], stopped_at)
        # A kill fails if the scheduler has nothing left to kill.
        is_gone = state in (*_WAITING, "killed") or self.server == "KILLFAILED"
        never_again = is_gone and self.scheduler.startswith(_SCHEDULER_DONE)
        if self.is_over or (never_again and self.can_be_killed):
            ending = self.server if self.is_over else self.scheduler
            return JobStatus(JobState.ENDED, job_id, reason=f"Its CRAB task is {ending}.")
        # "killed" also follows a removal that CRAB retries, and an unknown state may be alive.
        return JobStatus(JobState.IDLE if state in _WAITING else JobState.RUNNING, job_id)


def _failed(job_id: str, error: list[Any], stopped_at: float | None) -> JobStatus:
    code = error[0]
    if code in _REMOVALS:
        return killed_status(job_id, stopped_at, *_REMOVALS[code])
    if isinstance(code, int) and 0 < code < 256:
        return exit_status(job_id, code, stopped_at)
    reason = one_line(f"CRAB reports error {code}: {error[1]}")
    return killed_status(job_id, stopped_at, reason)
