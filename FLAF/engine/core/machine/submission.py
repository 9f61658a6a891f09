"""Packs ready units into jobs, and handles the back end's answer to each submission."""

from collections import Counter
from collections.abc import Sequence

from FLAF.engine.core.graph import Unit
from FLAF.engine.core.jobs import Job
from FLAF.engine.core.machine.messages import Action, ShowMessage, Submit, SubmitFailed, Submitted
from FLAF.engine.core.machine.state import (
    IN_A_JOB,
    BackendState,
    Phase,
    StageState,
    State,
    TrackedJob,
)
from FLAF.engine.core.packing import memory_limit, runtime_limit

#: The phases from which a unit may yet become ready.
_MAY_BECOME_READY = (Phase.WAITING, Phase.BACKOFF, *IN_A_JOB)
#: A back end with groups, such as CRAB, gets more jobs only once this share of its cap is free.
_FREE_SHARE = 0.2


def submit_ready(state: State, now: float) -> list[Submit]:
    """Packs ready units into jobs. The caller saves their tokens before they are submitted."""
    due = [one for at, one in state.backoff if at <= now]
    state.backoff = [(at, one) for at, one in state.backoff if at > now]
    for tracked_unit in due:
        state.reconsider(tracked_unit)
    for backend in state.backends.values():
        backend.has_more = False
    if state.stopped or state.draining:
        return []

    live = Counter(t.job.backend for t in state.jobs.values() if t.job.ended_at is None)
    # With no job under way, the earliest stage that has ready units has nothing to wait for.
    under_way = any(map(state.awaited, state.jobs.values()))
    earliest = next((stage for stage in state.stages.values() if stage.ready), None)
    if earliest is None:
        return []
    submits = []
    sent: Counter[str] = Counter()
    # Locally, early stages go first, so that a bad input shows at once. On a batch system, late
    # stages go first: under a cap on jobs, that turns finished work into results soonest.
    local = [stage for stage in state.stages.values() if not stage.policy.batch]
    batch = [stage for stage in state.stages.values() if stage.policy.batch]
    for stage in (*local, *reversed(batch)):
        policy, backend = stage.policy, state.backends[stage.policy.backend]
        if not stage.ready or now < backend.next_submit:
            continue
        stage.ready_since = now if stage.ready_since is None else stage.ready_since
        more_to_come = under_way or (stage is not earliest and earliest.policy.poll)
        may_grow = more_to_come and stage.counts[Phase.WAITING] > 0
        waited = now - stage.ready_since
        room = backend.cap - live[policy.backend] - sent[policy.backend]
        if more_to_come and not _is_wave_due(backend, stage, room, waited):
            continue
        allowed = min(room, (backend.allowance or backend.cap) - sent[policy.backend])
        packs = stage.ready.take(
            allowed,
            partly_filled=not may_grow or waited >= policy.fill_wait or bool(backend.grouping),
            workers=1 if policy.batch else backend.cap,
        )
        if not stage.ready:
            stage.ready_since = None
        sent[policy.backend] += len(packs)
        backend.has_more |= bool(stage.ready) and len(packs) == allowed < room
        jobs = [_new_job(state, stage, units, now) for units in packs]
        size = backend.grouping.max_jobs if backend.grouping else backend.submission_size
        for start in range(0, len(jobs), size):
            submits.append(Submit(jobs[start : start + size]))
            if backend.grouping:
                _make_group(submits[-1].jobs)
    return submits


def _is_wave_due(backend: BackendState, stage: StageState, room: int, waited: float) -> bool:
    """Whether to submit a stage's ready units now, and not wait to send a larger group later."""
    if backend.grouping is None or not stage.policy.poll:
        return True
    if room < _FREE_SHARE * backend.cap:
        return False
    may_grow = any(stage.counts[phase] for phase in _MAY_BECOME_READY)
    return not may_grow or waited >= backend.grouping.wave_wait


def _make_group(jobs: Sequence[Job]) -> None:
    """Names a group after its first job, and gives all its jobs the largest of their limits."""
    runtime = max(job.runtime for job in jobs)
    memory_mb = max(job.memory_mb or 0 for job in jobs) or None
    for job in jobs:
        job.group, job.runtime, job.memory_mb = jobs[0].token, runtime, memory_mb


def _new_job(state: State, stage: StageState, units: Sequence[Unit], now: float) -> Job:
    step, era = units[0].id[:2]
    open_units = [state.works[unit.id] for unit in units]
    estimates = [state.costs.estimate(unit, stage.policy) for unit in units]
    attempts = [one.attempt for one in open_units]
    runtime = runtime_limit(list(zip(estimates, attempts, strict=True)), stage.policy)
    for tracked_unit in open_units:
        if not tracked_unit.attempt.failures:
            restores = tracked_unit.unit.id in state.restorable
            tracked_unit.attempt = tracked_unit.attempt._replace(
                first_runtime=runtime, restores=restores
            )
        state.move(tracked_unit, Phase.SUBMITTING)
    stage.started_at = now if stage.started_at is None else stage.started_at
    branches = [state.branch_of(unit.id) for unit in units]
    backend = state.backends[stage.policy.backend]
    state.tokens_used += 1
    job = Job(
        token=f"{state.token_prefix(step, era)}{state.run_id}-{state.tokens_used}",
        backend=stage.policy.backend,
        step=step,
        era=era,
        units={one.unit.id: one.attempt for one in open_units},
        label=f"{min(branches)}To{max(branches) + 1}",
        estimate=sum(estimate.seconds for estimate in estimates),
        runtime=runtime,
        memory_mb=memory_limit(attempts, stage.policy, backend.least_memory_mb),
        submitted_at=now,
        site=backend.site,
    )
    state.jobs[job.token] = TrackedJob(job, stage.policy.batch, open_units)
    state.touch(job)
    return job


def submitted(state: State, event: Submitted) -> list[Action]:
    for token, job_id in event.ids.items():
        note_accepted(state, state.jobs[token], job_id)
        backend = state.backends[state.jobs[token].job.backend]
        if backend.allowance:
            backend.allowance = max(backend.allowance, 2 * len(event.ids))
    return []


def note_accepted(state: State, tracked: TrackedJob, job_id: str) -> None:
    tracked.job.job_id = job_id
    state.backends[tracked.job.backend].refusing_since = None
    if tracked.batch:
        state.touch(tracked.job)
    for tracked_unit in tracked.open_units:
        state.move(tracked_unit, Phase.ACTIVE)


def submit_failed(state: State, event: SubmitFailed) -> list[Action]:
    """Takes back the jobs that are surely not queued, and decides when to submit again."""
    first = event.jobs[0]
    backend = state.backends[first.backend]
    for job in event.jobs:
        state.touch(job)
        if event.uncertain:
            job.submitted_at = event.now  # the grace counts from the end of a slow call
        else:
            for tracked_unit in state.jobs.pop(job.token).open_units:
                state.reconsider(tracked_unit)

    if event.limit and len(event.jobs) > 1:
        # Half as many are tried at once, until some fit.
        backend.allowance, backend.has_more = len(event.jobs) // 2, True
        if event.limit == "submission":
            backend.submission_size = min(backend.submission_size, backend.allowance)
        return []
    backend.has_more = False
    # A queue that is full of this run's own jobs will have room again, however long they take.
    own = (t.job for t in state.jobs.values() if t.job.backend == first.backend)
    if event.limit == "queue" and any(job.job_id for job in own):
        backend.refusing_since = None
    backend.refusing_since = event.now if backend.refusing_since is None else backend.refusing_since
    backend.next_submit = event.now + poll_gap(state, event.now)
    waited = event.now - backend.refusing_since
    if not event.transient or not state.stages[first.stage].policy.poll:
        state.stopped = event.message
    elif waited > state.timeouts.outage_limit:
        state.stopped = f"No submission has worked for {waited / 60:.0f} minutes. {event.message}"
    elif event.limit:
        return state.say_once(f"Further jobs are sent as others end. {event.message}")
    else:
        message = f"{first.step} {first.era}: submission will be tried again. {event.message}"
        return [ShowMessage(message)]
    return []


def poll_gap(state: State, now: float) -> float:
    """Returns the time between polls: a tenth of the run's age, so a long run polls rarely."""
    timeouts = state.timeouts
    return min(max((now - state.started_at) / 10, timeouts.first_poll), timeouts.poll_interval)
