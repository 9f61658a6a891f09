"""What a job's ClassAd means for the driver."""

import re
from collections.abc import Mapping
from typing import Any

from FLAF.engine.backends.batch.script import exit_status
from FLAF.engine.core.jobs import Cause, JobState, JobStatus

ATTRIBUTES = (
    *("FlafToken", "ClusterId", "ProcId", "JobStatus", "EnteredCurrentStatus", "ServerTime"),
    *("ExitCode", "ExitBySignal", "ExitSignal", "CompletionDate", "RemoveReason"),
    *("HoldReason", "HoldReasonCode"),
)
#: A submission that takes longer is ended, so no job is spooling for longer than this.
SUBMIT_SECONDS = 1800.0

IDLE, REMOVED, COMPLETED, HELD = 1, 3, 4, 5
_SPOOLING = 16
_HOLD_CAUSES = {34: Cause.MEMORY, 46: Cause.RUNTIME, 47: Cause.RUNTIME}
_RUNTIME = re.compile(r"FlafRuntime|wall[ _-]?(clock|time)|run[ _-]?time|job duration", re.I)
_MEMORY = re.compile(r"memory|ResidentSetSize", re.I)


def job_status(ad: Mapping[str, Any], schedd: str, queued: bool) -> JobStatus:
    """`queued` says whether the ad comes from the queue or from the history."""
    job_id, status = f"{ad['ClusterId']}.{ad['ProcId']}@{schedd}", ad["JobStatus"]
    if queued and status == HELD:
        return _held(ad, job_id)
    if queued and status != COMPLETED:
        # A removed job stays in the queue for as long as it may be running.
        return JobStatus(JobState.IDLE if status == IDLE else JobState.RUNNING, job_id)
    stopped_at = ad.get("CompletionDate") or ad.get("EnteredCurrentStatus")
    if not ad.get("CompletionDate") and status != COMPLETED:
        reason = ad.get("RemoveReason") or "The job was removed."
        return JobStatus(JobState.ENDED, job_id, None, _cause(reason), reason, stopped_at)
    if ad.get("ExitBySignal") or ad.get("ExitCode") is None:
        reason = f"The job was killed by signal {ad.get('ExitSignal')}."
        return JobStatus(JobState.ENDED, job_id, None, None, reason, stopped_at)
    return exit_status(job_id, ad["ExitCode"], stopped_at)


def _held(ad: Mapping[str, Any], job_id: str) -> JobStatus:
    reason, code = ad.get("HoldReason") or "", ad.get("HoldReasonCode", 0)
    if code == _SPOOLING:
        if ad.get("ServerTime", 0) - ad.get("EnteredCurrentStatus", 0) <= SUBMIT_SECONDS:
            return JobStatus(JobState.IDLE, job_id)
        reason = "Its submission broke off before its input files were spooled."
    return JobStatus(JobState.HELD, job_id, None, _HOLD_CAUSES.get(code) or _cause(reason), reason)


def _cause(reason: str) -> Cause | None:
    """Pools word their own limits. A path in the reason says nothing of the cause."""
    words = re.sub(r"(?<!\w)/\S+", "", reason)
    if _MEMORY.search(words):
        return Cause.MEMORY
    return Cause.RUNTIME if _RUNTIME.search(words) else None
