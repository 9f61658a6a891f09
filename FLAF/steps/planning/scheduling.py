"""Turns the configuration and a task's options into the policy that the driver follows."""

from dataclasses import dataclass, fields
from typing import Any

from FLAF.config.era import EraConfig
from FLAF.engine.core.policy import HOUR, StepPolicy, Timeouts
from FLAF.engine.runner.assignment import RunOptions
from FLAF.registry.backends import BATCH_BACKENDS
from FLAF.registry.options import Choices, StepOptions, require_minimum

#: Local units share a job only to spare the driver work, so such a job is kept this short.
_LOCAL_JOB_SECONDS = 0.5
_LOCAL_JOB_UNITS = 500


@dataclass(frozen=True)
class Scheduling:
    """The section `anaTuple_scheduling`. Its last three keys are for AnaTupleFileTask alone."""

    target_job_hours: float = StepPolicy.target / HOUR
    max_units_per_job: int = StepPolicy.max_units
    runtime_safety: float = StepPolicy.runtime_safety
    parallel_jobs: int = RunOptions.parallel_jobs
    probe_enabled: bool = True
    probe_events: int = 5000
    retry_runtime_factor: float = StepPolicy.retry_runtime_factor
    retry_memory_factor: float = StepPolicy.retry_memory_factor
    retry_max_factor: float = StepPolicy.retry_max_factor
    overhead_sec: float = 10.0
    default_sec_per_event: float | None = None
    request_memory_mb: int | None = None

    def __post_init__(self) -> None:
        require_minimum(self, 0, "target_job_hours", "default_sec_per_event", above=True)
        require_minimum(self, 0, "overhead_sec", "parallel_jobs")
        require_minimum(
            self, 1, "max_units_per_job", "runtime_safety", "probe_events", "request_memory_mb"
        )
        require_minimum(self, 1, "retry_runtime_factor", "retry_memory_factor", "retry_max_factor")


@dataclass(frozen=True)
class DriverSettings:
    """The section `driver`."""

    stale_limit_hours: float = RunOptions.stale_limit_hours
    fill_wait_sec: float = 300.0
    #: The time limit, per era, of the trial on a few events before jobs are sent. 0 skips it.
    trial_limit_sec: float = 120.0
    retry_delay_sec: float = StepPolicy.retry_delay
    submit_grace_sec: float = Timeouts.submit_grace
    output_grace_sec: float = Timeouts.output_grace
    hold_grace_sec: float = Timeouts.hold_grace
    match_grace_sec: float = Timeouts.match_grace
    silence_limit_sec: float = Timeouts.outage_limit

    def __post_init__(self) -> None:
        require_minimum(self, 0, *(field.name for field in fields(self)))

    def run_options(self, choices: Choices, **others: Any) -> RunOptions:
        """Returns the driver's options, from the command line, these settings and `others`."""
        timeouts = Timeouts(
            first_poll=min(Timeouts.first_poll, choices.poll_interval),
            poll_interval=choices.poll_interval,
            submit_grace=self.submit_grace_sec,
            output_grace=self.output_grace_sec,
            hold_grace=self.hold_grace_sec,
            match_grace=self.match_grace_sec,
            outage_limit=self.silence_limit_sec,
        )
        given = vars(choices) | others
        return RunOptions(**given, timeouts=timeouts, stale_limit_hours=self.stale_limit_hours)


def step_policy(
    options: StepOptions,
    scheduling: Scheduling,
    driver: DriverSettings,
    *,
    reads_nano: bool = False,
) -> StepPolicy:
    batch = options.workflow in BATCH_BACKENDS
    return StepPolicy(
        backend=options.workflow,
        batch=batch,
        tasks_per_job=options.tasks_per_job,
        target=scheduling.target_job_hours * HOUR if batch else _LOCAL_JOB_SECONDS,
        max_units=scheduling.max_units_per_job if batch else _LOCAL_JOB_UNITS,
        overhead=(scheduling.overhead_sec if reads_nano else 1.0) if batch else 0.0,
        guess=scheduling.default_sec_per_event if reads_nano else None,
        fill_wait=driver.fill_wait_sec if batch else 0.0,
        max_runtime=options.max_runtime,
        runtime_safety=scheduling.runtime_safety,
        memory_mb=scheduling.request_memory_mb if reads_nano else None,
        retries=options.retries,
        retry_delay=driver.retry_delay_sec,
        retry_runtime_factor=scheduling.retry_runtime_factor,
        retry_memory_factor=scheduling.retry_memory_factor,
        retry_max_factor=scheduling.retry_max_factor,
        poll=not (batch and options.no_poll),
    )


def sections(config: EraConfig) -> tuple[Scheduling, DriverSettings]:
    scheduling = config.section("anaTuple_scheduling", Scheduling)
    return scheduling, config.section("driver", DriverSettings)
