"""How a run groups, limits, retries and waits. None of it enters a fingerprint."""

from dataclasses import dataclass

HOUR = 3600.0


@dataclass(frozen=True)
class StepPolicy:
    """How the units of one step and era are packed and retried. Times are in seconds."""

    backend: str
    #: Whether jobs run on a batch system: they outlive the driver, and storage may lag behind them.
    batch: bool = False
    #: If set, a job has this many units whatever they cost, and a retry gets no higher limits.
    tasks_per_job: int | None = None
    #: Otherwise a job is filled up to this estimated runtime, with at most `max_units` units.
    target: float = 6 * HOUR
    max_units: int = 50
    #: The time that each unit takes whatever its size.
    overhead: float = 0.0
    #: Replaces `Recipe.guess`.
    guess: float | None = None
    #: How long ready units may wait for others to fill their job.
    fill_wait: float = 0.0
    max_runtime: float | None = None
    runtime_safety: float = 2.5
    memory_mb: int | None = None
    retries: int = 3
    retry_delay: float = 10.0
    retry_runtime_factor: float = 1.5
    retry_memory_factor: float = 1.25
    retry_max_factor: float = 3.0
    #: Whether the driver stays until the step's jobs have ended.
    poll: bool = True


@dataclass(frozen=True)
class Grouping:
    """How to use a back end on which each submission is one group of jobs, such as a CRAB task.

    Every group costs a query at each poll, so jobs are sent in a few large waves.
    """

    max_jobs: int
    #: The seconds that ready units wait for others to join their wave.
    wave_wait: float


@dataclass(frozen=True)
class Timeouts:
    """How long the driver waits for things, in seconds."""

    #: Polls start this far apart, and back off to `poll_interval`.
    first_poll: float = 1.0
    poll_interval: float = 60.0
    #: For a job whose submission was cut short to show up in the queue.
    submit_grace: float = 60.0
    #: For the outputs of an ended job to show up on storage.
    output_grace: float = 30.0
    #: For a held job to be released by the site or the user.
    hold_grace: float = 60.0
    #: For a suitable machine to appear, when none in the pool can run a job.
    match_grace: float = 300.0
    #: For storage, a batch system or the software tree to answer again.
    outage_limit: float = 1800.0


def lost_outputs_message(step: str, era: str, lost: int, jobs: int) -> str:
    """Returns a message if so many jobs lost their outputs that storage is suspect, else ''."""
    if lost < 2 or lost <= 0.1 * jobs:
        return ""
    return (
        f"{step} {era}: the outputs of {lost} of {jobs} jobs that had finished are not on storage, "
        "so they were not resubmitted. If storage is down or not mounted, run again when it is "
        "back. To redo the work, add --ignore-submission."
    )
