"""Polls the back ends, follows each job until it has ended, and removes unwanted jobs."""

from collections.abc import Callable

from FLAF.engine.core.jobs import Cause, Job, JobState, JobStatus
from FLAF.engine.core.machine.messages import (
    Action,
    Cancel,
    Check,
    Polled,
    PollFailed,
    Query,
    ShowMessage,
)
from FLAF.engine.core.machine.state import Phase, State, TrackedJob
from FLAF.engine.core.machine.submission import note_accepted, poll_gap

OUTDATED = "its code, config or inputs have changed"
REPLACED = "the site settings have changed"


def poll_due(state: State, now: float) -> list[Action]:
    """Sends one query per back end, or only checks storage if all its jobs have ended."""
    actions: list[Action] = []
    for name, backend in state.backends.items():
        tracked = [t for t in state.jobs.values() if t.job.backend == name]
        if not tracked or now < backend.next_poll:
            continue
        if backend.batch:
            backend.next_poll = now + poll_gap(state, now)
        # An absent job is asked for again: it may be between the queue and the history.
        unsure = [t.job for t in tracked if t.status.state is not JobState.ENDED]
        actions += [Query(name, unsure)] if unsure else _check_ended(state, name)
    return actions


def polled(state: State, event: Polled) -> list[Action]:
    """Takes the jobs' statuses, removes unwanted jobs, and checks the outputs of ended ones."""
    state.backends[event.backend].unreachable_since = None
    actions: list[Action] = []
    alive = []
    for token, status in event.statuses.items():
        tracked = state.jobs[token]
        if status.job_id and not tracked.job.job_id:
            note_accepted(state, tracked, status.job_id)
        if status.state.is_over:
            _note_ended(state, tracked, status, event)
        else:
            actions += _note_alive(state, tracked, status, event.now)
            alive.append(tracked)
        tracked.unpolled = False
    for tracked in _in_whole_groups(state, alive, lambda t: _should_be_replaced(state, t)):
        if not tracked.job.reason:
            tracked.job.reason = REPLACED
            state.touch(tracked.job)
            actions += state.say_once(f"Replacing waiting jobs of {_stage(tracked)}: {REPLACED}.")
    if unwanted := _in_whole_groups(state, alive, lambda t: bool(t.job.reason)):
        # Saved first, so that a restarted driver knows why the jobs were removed.
        actions += [*state.saves(), Cancel(event.backend, [t.job for t in unwanted])]
    return actions + _check_ended(state, event.backend)


def _in_whole_groups(
    state: State, alive: list[TrackedJob], is_chosen: Callable[[TrackedJob], bool]
) -> list[TrackedJob]:
    """Returns the chosen jobs, except those whose group has a live job that is still wanted."""
    wanted = {t.job.group for t in alive if t.job.group and not (t.job.reason or is_chosen(t))}
    wanted.update(job.group for job in state.other_jobs if job.group and job.ended_at is None)
    return [t for t in alive if t.job.group not in wanted and is_chosen(t)]


def _should_be_replaced(state: State, tracked: TrackedJob) -> bool:
    """Whether a job is not running, and was submitted with site settings that have changed."""
    if tracked.status.state is JobState.RUNNING or tracked.shared or not tracked.open_units:
        return False
    return state.has_other_settings(tracked.job)


def _note_ended(state: State, tracked: TrackedJob, status: JobStatus, event: Polled) -> None:
    job = tracked.job
    if not job.job_id and event.asked_at < job.submitted_at + state.timeouts.submit_grace:
        return  # a submit command that outlived its driver may yet deliver it
    tracked.status = status
    tracked.found_finished |= tracked.unpolled and status.exit_code == 0
    if job.ended_at is None:
        job.ended_at = event.now
        if tracked.batch:
            state.touch(job)
    for tracked_unit in tracked.open_units:
        state.move(tracked_unit, Phase.CONFIRMING)


def _note_alive(state: State, tracked: TrackedJob, status: JobStatus, now: float) -> list[Action]:
    """Takes a live job's status, and sets `job.reason` if the job is to be removed."""
    job = tracked.job
    tracked.status = status
    if job.ended_at is not None:
        job.ended_at = None
        state.touch(job)
        for tracked_unit in tracked.open_units:
            state.move(tracked_unit, Phase.ACTIVE)
    if job.reason:
        return []
    if _is_outdated(tracked):
        job.reason = OUTDATED
        state.touch(job)
        when = " once its group has no other work" if job.group else ""
        return [ShowMessage(f"Removing {_name(job)}{when}: {OUTDATED}.")]
    if _should_be_replaced(state, tracked) and not job.group:
        return []  # whatever keeps it waiting may have been fixed

    held, refused = status.state is JobState.HELD, status.cause is Cause.REFUSED
    news: list[Action] = []
    if (held or refused) != (job.held_since is not None):
        job.held_since = now if held or refused else None
        state.touch(job)
        news += [ShowMessage(f"{_name(job)} is held: {status.reason}")] if held else []
    if status.state is JobState.IDLE and status.reason:
        news += state.say_once(f"Jobs of {_stage(tracked)} do not start. {status.reason}")
    grace = state.timeouts.hold_grace if held else state.timeouts.match_grace
    # Releasing a job that hit a limit would only hit it again.
    at_a_limit = status.cause and not refused
    if job.held_since is not None and (at_a_limit or now - job.held_since >= grace):
        job.cause, job.reason = status.cause or Cause.HELD, status.reason or "no reason given"
        state.touch(job)
    return news


def _is_outdated(tracked: TrackedJob) -> bool:
    return len(tracked.open_units) == len(tracked.job.units) and all(
        not tracked.job.makes(one.unit) for one in tracked.open_units
    )


def _check_ended(state: State, backend: str) -> list[Action]:
    ended = [t for t in state.jobs.values() if t.job.backend == backend and t.status.state.is_over]
    units = [one.unit for tracked in ended for one in tracked.open_units]
    return [Check([tracked.job for tracked in ended], units)] if ended else []


def poll_failed(state: State, event: PollFailed) -> list[Action]:
    """Handles a failed query, which tells nothing about any job and so changes none."""
    backend = state.backends[event.backend]
    if backend.unreachable_since is None:
        backend.unreachable_since = event.now
        message = f"{event.backend} did not answer, and will be asked again. {event.message}"
        return [ShowMessage(message)]
    state.stop_if_unreachable(event.backend, event.now - backend.unreachable_since, event.message)
    return []


def _name(job: Job) -> str:
    return f"job {job.job_id} ({job.step} {job.era})"


def _stage(tracked: TrackedJob) -> str:
    return f"{tracked.job.step} {tracked.job.era}"
