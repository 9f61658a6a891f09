import pytest

from FLAF.engine.backends.htcondor.schedd import job_status
from FLAF.engine.core.jobs import Cause, JobState

CERN_TIME = "Job removed by SYSTEM_PERIODIC_REMOVE due to wall time exceeded allowed max."
UNREADABLE = "Transfer input files failure: reading from file /afs/memory/runtime/job.sh"


def status(queued=True, **ad):
    return job_status({"ClusterId": 7, "ProcId": 2} | ad, "me@host", queued)


@pytest.mark.parametrize("code", [2, 3, 6, 7])
def test_running_removed_transferring_and_suspended_jobs_may_still_write(code):
    assert status(JobStatus=code).state is JobState.RUNNING


def test_the_spooling_hold_is_idle_for_as_long_as_a_submission_may_take():
    ad = {"JobStatus": 5, "HoldReasonCode": 16, "EnteredCurrentStatus": 1000}
    assert status(**ad, ServerTime=1100).state is JobState.IDLE
    assert status(**ad, ServerTime=9000).state is JobState.HELD


@pytest.mark.parametrize(
    ("code", "reason", "cause"),
    [
        (34, "Error from slot1: over the cgroup limit", Cause.MEMORY),
        (26, "Job exceeded its RequestMemory", Cause.MEMORY),
        (46, "The job exceeded allowed job duration", Cause.RUNTIME),
        (13, UNREADABLE, None),
    ],
)
def test_a_hold_gives_its_reason_and_the_limit_behind_it(code, reason, cause):
    held = status(JobStatus=5, HoldReasonCode=code, HoldReason=reason)
    assert (held.state, held.reason, held.cause) == (JobState.HELD, reason, cause)


def test_a_pools_own_time_limit_counts_as_the_runtime():
    ended = status(False, JobStatus=3, RemoveReason=CERN_TIME, EnteredCurrentStatus=500)
    assert (ended.job_id, ended.cause, ended.stopped_at) == ("7.2@me@host", Cause.RUNTIME, 500)


def test_a_job_killed_by_a_signal_has_no_exit_code():
    ended = status(JobStatus=4, ExitBySignal=True, ExitSignal=9, ExitCode=0)
    assert (ended.state, ended.exit_code) == (JobState.ENDED, None)
