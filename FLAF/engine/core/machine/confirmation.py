"""Decides from storage what an ended job achieved, and what is tried again."""

from collections import Counter

from FLAF.engine.core.freshness import Freshness
from FLAF.engine.core.graph import Unit
from FLAF.engine.core.jobs import Cause, JobState, Outcome
from FLAF.engine.core.machine.messages import Action, Checked, Ended, Failure, Retire, Say
from FLAF.engine.core.machine.polling import REPLACED
from FLAF.engine.core.machine.state import FINAL, Phase, State, Tracked, Work
from FLAF.engine.core.policy import too_many_lost

_MAX_RETRY_DELAY = 600.0
#: Code that reads a file of a new name each time would otherwise be resent for ever.
_MAX_REQUESTS = 30


def checked(state: State, event: Checked) -> list[Action]:
    jobs = [state.jobs[job.token] for job in event.jobs]
    _stop_if_outputs_were_lost(state, jobs, event)
    if state.stopped:
        return []
    actions: list[Action] = []
    retired = []
    for tracked in jobs:
        assert tracked.status is not None
        actions += _take_successes(state, tracked, event)
        outage, news = _note_outage(state, tracked, event)
        actions += news
        # Units leave a job all at once, so that no unit is ever in two recorded jobs.
        if not outage and (_is_explained(tracked) or _past_grace(state, tracked, event.asked_at)):
            actions += _release(state, tracked, event.now)
            actions += _note_refusal(state, tracked) if tracked.refusal else []
            retries = {
                work.unit.id: work.attempt
                for work in tracked.works
                if tracked.batch and work.attempt.failures and work.phase not in FINAL
            }
            retired.append(
                Ended(tracked.job, tracked.status, tracked.done, tracked.failed, retries)
            )
    if state.refusal and not any(tracked.refusal for tracked in state.jobs.values()):
        state.stopped = state.stopped or state.refusal
    return actions + ([Retire(retired)] if retired else [])


def _note_refusal(state: State, tracked: Tracked) -> list[Action]:
    """Ends the run after a refusal, unless the user may have fixed its cause since the submission.

    An earlier driver's job is therefore sent once more, if this driver stays to see the result.
    """
    job, stage = tracked.job, state.stages.get((tracked.job.step, tracked.job.era))
    message = f"Jobs of {job.step} {job.era} cannot run. {tracked.refusal}"
    stays = stage is None or stage.policy.poll
    if tracked.adopted and (stays or state.has_other_settings(job)):
        return state.say_once(f"From an earlier run: {message}")
    state.refusal, state.draining = state.refusal or message, True
    return []


def _past_grace(state: State, tracked: Tracked, now: float) -> bool:
    """Tell whether a job ended long enough ago for its outputs to be visible on storage."""
    assert tracked.job.ended_at is not None
    grace = max(state.timeouts.output_grace, state.timeouts.first_poll)
    if not tracked.job.job_id:
        # Packing bundles may have put its submission long after the time in the job file.
        grace = max(grace, state.timeouts.submit_grace)
    return not tracked.batch or now - tracked.job.ended_at >= grace


def _is_explained(tracked: Tracked) -> bool:
    """Whether the worker itself reported a failure for every unit that lacks its outputs.

    It is false for a job that also holds units outside this run, whose outputs may yet appear.
    """
    assert tracked.status is not None
    outcomes = (tracked.status.outcomes.get(work.unit.id) for work in tracked.works)
    return not tracked.shared and all(outcome and outcome.cause for outcome in outcomes)


def _stop_if_outputs_were_lost(state: State, jobs: list[Tracked], event: Checked) -> None:
    lost = Counter(
        (tracked.job.step, tracked.job.era)
        for tracked in jobs
        if tracked.found_finished
        and _past_grace(state, tracked, event.asked_at)
        and any(
            event.verdicts[work.unit.id].state in (Freshness.MISSING, Freshness.STALE)
            and _is_current(tracked, work)
            for work in tracked.works
        )
    )
    for (step, era), count in lost.items():
        stage = state.stages[step, era]
        if too_many_lost(stage.lost_jobs + count, stage.earlier_jobs):
            state.stopped = lost_outputs(step, era, stage.lost_jobs + count, stage.earlier_jobs)


def lost_outputs(step: str, era: str, lost: int, jobs: int) -> str:
    return (
        f"{step} {era}: the outputs of {lost} of {jobs} jobs that had finished are not on storage, "
        "so they were not resubmitted. If storage is down or not mounted, run again when it is "
        "back. To redo the work, add --ignore-submission."
    )


def _take_successes(state: State, tracked: Tracked, event: Checked) -> list[Action]:
    assert tracked.status is not None
    actions: list[Action] = []
    for work in tracked.works:
        outcome = tracked.status.outcomes.get(work.unit.id)
        worked = outcome is not None and outcome.seconds is not None and not outcome.cause
        # `consumed` is not enough: the unit was run because something has to read its outputs.
        fresh = event.verdicts[work.unit.id].state is Freshness.FRESH
        if fresh and (worked or work.unit.id not in state.forced):
            actions += _succeed(state, tracked, work, outcome)
    tracked.works = [work for work in tracked.works if work.phase is not Phase.DONE]
    return actions


def _note_outage(state: State, tracked: Tracked, event: Checked) -> tuple[bool, list[Action]]:
    """Says whether a storage error left the state of any of the job's units unknown."""
    job, verdicts = tracked.job, (event.verdicts[work.unit.id] for work in tracked.works)
    unknown = next((v for v in verdicts if v.state is Freshness.UNKNOWN), None)
    if unknown is None:
        if job.silent_since is not None:
            job.silent_since = None
            state.touch(job)
        return False, []
    if job.silent_since is None:
        job.silent_since = event.now
        state.touch(job)
        return True, [Say(f"Waiting for storage to confirm finished jobs. {unknown.reason}")]
    waited = event.now - job.silent_since
    if waited > state.timeouts.silence_limit:
        state.stopped = (
            f"Storage has not answered for {waited / 60:.0f} minutes, and nothing was "
            f"resubmitted. Run again when it is back. {unknown.reason}"
        )
    return True, []


def _release(state: State, tracked: Tracked, now: float) -> list[Action]:
    """Forgets the job, and retries or gives up the units that it left undone."""
    assert tracked.status is not None
    actions: list[Action] = []
    for work in tracked.works:
        outcome = tracked.status.outcomes.get(work.unit.id)
        if outcome and outcome.cause is Cause.UNKNOWN_READ and work.requests < _MAX_REQUESTS:
            work.requests += 1
            state.reconsider(work)
        elif _is_at_fault(tracked, work, outcome):
            actions += _fail(state, tracked, work, outcome, now)
        else:
            state.reconsider(work)
    for unit in tracked.made:
        actions += _learn(state, tracked, unit, tracked.status.outcomes.get(unit.id))
    del state.jobs[tracked.job.token]
    state.touch(tracked.job)
    return actions


def _is_current(tracked: Tracked, work: Work) -> bool:
    return tracked.job.units[work.unit.id].fingerprint == work.unit.fingerprint


def _is_at_fault(tracked: Tracked, work: Work, outcome: Outcome | None) -> bool:
    """Tell whether the attempt counts against the unit's retries: it does if the unit started.

    If a job dies before any unit has started, it counts for all of them, so that every run ends.
    """
    assert tracked.status is not None
    if not tracked.job.job_id or not _is_current(tracked, work):
        return False
    if tracked.refusal or tracked.job.reason == REPLACED:
        return False
    unfinished = any(other.seconds is None for other in tracked.status.outcomes.values())
    return outcome is not None or not unfinished


def _succeed(state: State, tracked: Tracked, work: Work, outcome: Outcome | None) -> list[Action]:
    tracked.done.append(work.unit.id)
    state.settle(work, Phase.DONE)
    stage = state.stage_of(work)
    stage.size_done += work.unit.size
    stage.events += outcome.events if outcome else 0
    return _learn(state, tracked, work.unit, outcome)


def _learn(state: State, tracked: Tracked, unit: Unit, outcome: Outcome | None) -> list[Action]:
    if outcome is None or outcome.seconds is None or outcome.cause or outcome.skipped:
        return []
    if not tracked.job.units[unit.id].restores:
        state.costs.finished(unit, outcome.seconds)
    if outcome.calibration:
        state.costs.calibrate(unit.id, outcome.calibration)
    return [Say(f"{unit.id}: {note}") for note in outcome.notes]


def _fail(
    state: State, tracked: Tracked, work: Work, outcome: Outcome | None, now: float
) -> list[Action]:
    assert tracked.status is not None
    failure = work.failure = tracked.failed[work.unit.id] = _diagnose(tracked, outcome)
    if failure.cause is Cause.RUNTIME and outcome and outcome.seconds is None:
        ran = (tracked.status.stopped_at or now) - outcome.started_at
        state.costs.timed_out(work.unit, min(ran, tracked.job.runtime))
    work.attempt = work.attempt._replace(
        failures=work.attempt.failures + 1,
        memory_failures=work.attempt.memory_failures + (failure.cause is Cause.MEMORY),
        restores=False,
    )

    policy = state.stage_of(work).policy
    # On a batch system an exception may be due to the node. Locally it would only recur.
    hopeless = failure.cause in (Cause.ANALYSIS, Cause.UNKNOWN_READ) or (
        failure.cause is Cause.EXCEPTION and not tracked.batch
    )
    was_restoring = tracked.job.units[work.unit.id].restores
    if not was_restoring and (hopeless or work.attempt.failures > policy.retries):
        state.settle(work, Phase.FAILED)
        state.draining |= not state.keep_going
        return []
    delay = min(policy.retry_delay * 2 ** min(work.attempt.failures - 1, 16), _MAX_RETRY_DELAY)
    waits = policy.poll and (tracked.batch or failure.cause is Cause.STORAGE)
    state.move(work, Phase.BACKOFF)
    state.backoff.append((now + delay * waits, work))
    job = tracked.job
    return [Say(f"{job.step} {job.era}: job {job.job_id} will be retried ({failure.cause}).")]


def _diagnose(tracked: Tracked, outcome: Outcome | None) -> Failure:
    job, status = tracked.job, tracked.status
    assert status is not None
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
