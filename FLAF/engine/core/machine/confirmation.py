"""Checks the outputs of ended jobs, and decides which units are done, failed or to be retried."""

from collections import Counter

from FLAF.engine.core.freshness import Freshness
from FLAF.engine.core.graph import Unit
from FLAF.engine.core.jobs import Cause, Job, JobState, Outcome
from FLAF.engine.core.machine.messages import (
    Action,
    Checked,
    EndedJob,
    Failure,
    Retire,
    ShowMessage,
)
from FLAF.engine.core.machine.polling import REPLACED
from FLAF.engine.core.machine.state import FINAL, Phase, State, TrackedJob, TrackedUnit
from FLAF.engine.core.policy import lost_outputs_message

_MAX_RETRY_DELAY = 600.0
#: Limits the resends for UNKNOWN_READ, which would never end if the code read a new file each time.
_MAX_REQUESTS = 30


def checked(state: State, event: Checked) -> list[Action]:
    """Decides from the new listings of storage what became of each unit of the ended jobs."""
    jobs = [state.jobs[job.token] for job in event.jobs]
    _stop_if_outputs_were_lost(state, jobs, event)
    if state.stopped:
        return []
    actions: list[Action] = []
    retired = []
    for tracked in jobs:
        actions += _take_successes(state, tracked, event)
        verdicts = (event.verdicts[one.unit.id] for one in tracked.open_units)
        if unknown := next((v for v in verdicts if v.state is Freshness.UNKNOWN), None):
            actions += _wait_for_storage(state, tracked.job, unknown.reason, event.now)
            continue
        if tracked.job.silent_since is not None:
            tracked.job.silent_since = None
            state.touch(tracked.job)
        # Units leave a job all at once, so that no unit is ever in two recorded jobs.
        if _all_failures_logged(tracked) or _past_grace(state, tracked, event.asked_at):
            actions += _release(state, tracked, event.now)
            actions += _note_refusal(state, tracked) if tracked.refusal else []
            retired.append(_ended(tracked))
    if state.refusal and not any(tracked.refusal for tracked in state.jobs.values()):
        state.stopped = state.stopped or state.refusal
    return actions + ([Retire(retired)] if retired else [])


def _ended(tracked: TrackedJob) -> EndedJob:
    retries = {
        one.unit.id: one.attempt
        for one in tracked.open_units
        if tracked.batch and one.attempt.failures and one.phase not in FINAL
    }
    return EndedJob(tracked.job, tracked.status, tracked.done, tracked.failed, retries)


def _note_refusal(state: State, tracked: TrackedJob) -> list[Action]:
    """Ends the run after a job was refused, unless the user may have fixed the cause since.

    So an earlier run's job is sent once more if this driver polls, or has other site settings.
    """
    job, stage = tracked.job, state.stages.get(tracked.job.stage)
    message = f"Jobs of {job.step} {job.era} cannot run. {tracked.refusal}"
    stays = stage is None or stage.policy.poll
    if tracked.adopted and (stays or state.has_other_settings(job)):
        return state.say_once(f"From an earlier run: {message}")
    state.refusal, state.draining = state.refusal or message, True
    return []


def _past_grace(state: State, tracked: TrackedJob, now: float) -> bool:
    """Whether a job ended long enough ago for its outputs to be visible on storage."""
    assert tracked.job.ended_at is not None
    grace = max(state.timeouts.output_grace, state.timeouts.first_poll)
    if not tracked.job.job_id:
        # It may have been submitted long after it was recorded, if packing bundles was slow.
        grace = max(grace, state.timeouts.submit_grace)
    return not tracked.batch or now - tracked.job.ended_at >= grace


def _all_failures_logged(tracked: TrackedJob) -> bool:
    """Whether the worker itself reported a failure for every unit that lacks its outputs.

    It is false for a job that also holds units outside this run, whose outputs may yet appear.
    """
    outcomes = (tracked.status.outcomes.get(one.unit.id) for one in tracked.open_units)
    return not tracked.shared and all(outcome and outcome.cause for outcome in outcomes)


def _stop_if_outputs_were_lost(state: State, jobs: list[TrackedJob], event: Checked) -> None:
    lost = Counter(
        tracked.job.stage
        for tracked in jobs
        if tracked.found_finished
        and _past_grace(state, tracked, event.asked_at)
        and any(
            event.verdicts[one.unit.id].state in (Freshness.MISSING, Freshness.STALE)
            and tracked.job.makes(one.unit)
            for one in tracked.open_units
        )
    )
    for key, count in lost.items():
        stage = state.stages[key]
        if reason := lost_outputs_message(*key, stage.lost_jobs + count, stage.earlier_jobs):
            state.stopped = reason


def _take_successes(state: State, tracked: TrackedJob, event: Checked) -> list[Action]:
    actions: list[Action] = []
    for tracked_unit in tracked.open_units:
        outcome = tracked.status.outcomes.get(tracked_unit.unit.id)
        # `consumed` is not enough: the unit was run because something has to read its outputs.
        fresh = event.verdicts[tracked_unit.unit.id].state is Freshness.FRESH
        if fresh and (tracked_unit.unit.id not in state.forced or (outcome and outcome.succeeded)):
            tracked.done.append(tracked_unit.unit.id)
            state.settle(tracked_unit, Phase.DONE)
            stage = state.stage_of(tracked_unit)
            stage.size_done += tracked_unit.unit.size
            stage.events += outcome.events if outcome else 0
            actions += _take_measurements(state, tracked, tracked_unit.unit)
    tracked.open_units = [one for one in tracked.open_units if one.phase is not Phase.DONE]
    return actions


def _wait_for_storage(state: State, job: Job, error: str, now: float) -> list[Action]:
    if job.silent_since is None:
        job.silent_since = now
        state.touch(job)
        return [ShowMessage(f"Waiting for storage to confirm finished jobs. {error}")]
    state.stop_if_unreachable("Storage", now - job.silent_since, error)
    return []


def _release(state: State, tracked: TrackedJob, now: float) -> list[Action]:
    """Forgets the job, and retries or gives up the units that it left undone."""
    actions: list[Action] = []
    for tracked_unit in tracked.open_units:
        outcome = tracked.status.outcomes.get(tracked_unit.unit.id)
        lacked_a_read = outcome and outcome.cause is Cause.UNKNOWN_READ
        if lacked_a_read and tracked_unit.requests < _MAX_REQUESTS:
            tracked_unit.requests += 1
            state.reconsider(tracked_unit)
        elif _is_at_fault(tracked, tracked_unit, outcome):
            actions += _fail(state, tracked, tracked_unit, now)
        else:
            state.reconsider(tracked_unit)
    for unit in tracked.made:
        actions += _take_measurements(state, tracked, unit)
    del state.jobs[tracked.job.token]
    state.touch(tracked.job)
    return actions


def _is_at_fault(tracked: TrackedJob, tracked_unit: TrackedUnit, outcome: Outcome | None) -> bool:
    """Whether the attempt counts against the unit's retries: it does if the unit started.

    If a job dies before any unit has started, it counts for all of them, so that every run ends.
    """
    if not tracked.job.job_id or not tracked.job.makes(tracked_unit.unit):
        return False
    if tracked.refusal or tracked.job.reason == REPLACED:
        return False
    unfinished = any(other.seconds is None for other in tracked.status.outcomes.values())
    return outcome is not None or not unfinished


def _take_measurements(state: State, tracked: TrackedJob, unit: Unit) -> list[Action]:
    """Adds a finished unit's runtime to the cost model, and shows the unit's notes to the user."""
    outcome = tracked.status.outcomes.get(unit.id)
    if outcome is None or outcome.seconds is None or outcome.cause or outcome.skipped:
        return []
    if not tracked.job.units[unit.id].restores:
        state.costs.finished(unit, outcome.seconds)
    if outcome.calibration:
        state.costs.calibrate(unit.id, outcome.calibration)
    return [ShowMessage(note, unit.id) for note in outcome.notes]


def _fail(state: State, tracked: TrackedJob, tracked_unit: TrackedUnit, now: float) -> list[Action]:
    """Counts a failed attempt, and then schedules a retry or gives the unit up."""
    job, unit = tracked.job, tracked_unit.unit
    outcome = tracked.status.outcomes.get(unit.id)
    failure = tracked_unit.failure = tracked.failed[unit.id] = _diagnose(tracked, outcome)
    if failure.cause is Cause.RUNTIME and outcome and outcome.seconds is None:
        ran = (tracked.status.stopped_at or now) - outcome.started_at
        state.costs.timed_out(unit, min(ran, job.runtime))
    attempt = tracked_unit.attempt = tracked_unit.attempt._replace(
        failures=tracked_unit.attempt.failures + 1,
        memory_failures=tracked_unit.attempt.memory_failures + (failure.cause is Cause.MEMORY),
        restores=False,
    )

    policy = state.stage_of(tracked_unit).policy
    # On a batch system an exception may be due to the node. Locally it would only recur.
    hopeless = failure.cause in (Cause.ANALYSIS, Cause.UNKNOWN_READ) or (
        failure.cause is Cause.EXCEPTION and not tracked.batch
    )
    was_restoring = job.units[unit.id].restores
    if not was_restoring and (hopeless or attempt.failures > policy.retries):
        state.settle(tracked_unit, Phase.FAILED)
        state.draining |= not state.keep_going
        return []
    delay = min(policy.retry_delay * 2 ** min(attempt.failures - 1, 16), _MAX_RETRY_DELAY)
    waits = policy.poll and (tracked.batch or failure.cause is Cause.STORAGE)
    state.move(tracked_unit, Phase.BACKOFF)
    state.backoff.append((now + delay * waits, tracked_unit))
    message = f"{job.step} {job.era}: job {job.job_id} will be retried ({failure.cause})."
    return [ShowMessage(message)]


def _diagnose(tracked: TrackedJob, outcome: Outcome | None) -> Failure:
    job, status = tracked.job, tracked.status
    if outcome and outcome.cause:
        return Failure(outcome.cause, outcome.message, status.log)
    if cause := job.cause or status.cause:
        return Failure(cause, job.reason or status.reason, status.log)
    if status.exit_code == 0 or (outcome and outcome.seconds is not None):
        return Failure(Cause.NO_OUTPUT, "The job finished, and left no output.", status.log)
    if status.state is JobState.ABSENT:
        return Failure(Cause.LOST, f"{job.backend} has no trace of the job.", status.log)
    ending = "was removed" if status.exit_code is None else f"exited with {status.exit_code}"
    return Failure(Cause.LOST, f"The job {ending}. {status.reason}".strip(), status.log)
