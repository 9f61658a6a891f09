"""What a line of squeue or sacct means for the driver."""

import re
from datetime import datetime
from typing import NamedTuple

from FLAF.engine.backends.batch.script import exit_status, killed_status
from FLAF.engine.core.jobs import Cause, JobState, JobStatus

_WAITING = {"PENDING", "REQUEUED", "REQUEUE_FED"}
_HELD = {"REQUEUE_HOLD", "SPECIAL_EXIT", "RESV_DEL_HOLD"}
#: The reason and the cause of each state in which Slurm has ended a job.
_ENDINGS = {
    "TIMEOUT": ("Slurm ended the job at its time limit.", Cause.RUNTIME),
    "OUT_OF_MEMORY": ("Slurm ended the job at its memory limit.", Cause.MEMORY),
    "CANCELLED": ("It was cancelled.", None),
    "PREEMPTED": ("It was preempted.", None),
    "NODE_FAIL": ("Its node failed.", None),
    "BOOT_FAIL": ("Its node did not boot.", None),
    "DEADLINE": ("It missed its deadline.", None),
}
_ON_HOLD = re.compile(r"[\w ]*[Hh]eld|JobHold")
#: Slurm's reasons for a job that can never start. Limits per user or group clear, so are not here.
_NEVER = re.compile(
    r"Partition(TimeLimit|NodeLimit|Config)|BadConstraints|Invalid"
    r"|DependencyNeverSatisfied|\w+NotAllowed|(QOS|Assoc)Max\w*Per(Job|Node)|QOSMin"
)
#: Slurm's reasons for a pending job that may clear, but that the user should hear of.
_UNAVAILABLE = re.compile(r"Partition(Down|Inactive)|ReqNodeNotAvail|NodeDown|Nodes required")
_TOO_LONG = re.compile("TimeLimit|WallDuration|PartitionConfig")
_MAX_HOURS = " If it asks for too much time, set slurm.max_hours to the site's limit."
#: What Slurm writes in a job's output when it ends the job at a limit.
_COMPLAINTS = {
    "OUT_OF_MEMORY": re.compile(
        r"error: (Detected \d+ oom.kill|Exceeded \w+ memory limit)"
        r"|error: (Job|Step).* exceeded memory limit"
    ),
    "TIMEOUT": re.compile(r"error: \*\*\* JOB .* DUE TO TIME LIMIT"),
}


class SlurmRow(NamedTuple):
    """One job, in the words of squeue or sacct."""

    number: str
    state: str
    #: `code:signal`, or from squeue before Slurm 23.02 the status as wait(2) gives it.
    exit: str
    end: str
    name: str
    reason: str

    @property
    def has_ended(self) -> bool:
        return self.state.partition(" ")[0] in (*_ENDINGS, "COMPLETED", "FAILED")


def job_status(row: SlurmRow, cluster: str) -> JobStatus:
    """Returns a row's status. An unknown state counts as running, so the job is not repeated."""
    job_id, state = f"{row.number}@{cluster}", row.state.partition(" ")[0]
    never = state == "PENDING" and _NEVER.match(row.reason)
    if state in _HELD or never or (state == "PENDING" and _ON_HOLD.match(row.reason)):
        advice = _MAX_HOURS if _TOO_LONG.search(row.reason) else ""
        reason = f"Slurm will not start it ({state}, {row.reason}).{advice}"
        return JobStatus(JobState.HELD, job_id, None, Cause.REFUSED if never else None, reason)
    if state in _WAITING:
        reason = f"Slurm says: {row.reason}." if _UNAVAILABLE.match(row.reason) else ""
        return JobStatus(JobState.IDLE, job_id, reason=reason)
    if not row.has_ended:
        return JobStatus(JobState.RUNNING, job_id)

    stopped_at = datetime.fromisoformat(row.end).timestamp() if row.end[:1].isdigit() else None
    if state in _ENDINGS:
        return killed_status(job_id, stopped_at, *_ENDINGS[state])
    code, signal = map(int, row.exit.split(":")) if ":" in row.exit else divmod(int(row.exit), 256)
    if signal % 128:
        reason = (
            "Slurm could not start it. Its nodes must be able to write in the analysis folder."
            if signal % 128 == 53  # what is left of Slurm's own error number for this
            else f"It was killed by signal {signal % 128}."
        )
        return killed_status(job_id, stopped_at, reason)
    return exit_status(job_id, code, stopped_at)


def limit_status(job_id: str, output: str, stopped_at: float | None) -> JobStatus | None:
    """The status of an ended job whose output says that Slurm ended it at a limit.

    Without control groups, a job that takes too much memory merely counts as failed.
    """
    for state, complaint in _COMPLAINTS.items():
        if complaint.search(output):
            return killed_status(job_id, stopped_at, *_ENDINGS[state])
    return None
