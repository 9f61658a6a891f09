"""From the configuration and a task's options to the policy that the driver follows."""

from dataclasses import dataclass, field, fields

from FLAF.config.era import EraConfig
from FLAF.engine.backends.contract import JobOptions
from FLAF.engine.core.policy import HOUR, StepPolicy, Timeouts
from FLAF.engine.runner.assignment import BATCH_BACKENDS
from FLAF.errors import UsageError, suggest

BACKENDS = ("local", "htcondor", "slurm", "dask")

#: Local units share a job only to spare the driver work, so such a job is kept this short.
_LOCAL_JOB_SECONDS = 0.5
_LOCAL_JOB_UNITS = 500


def _require(section: object, minimum: float, *names: str, above: bool = False) -> None:
    for name in names:
        value = getattr(section, name)
        if value is not None and not (value > minimum if above else value >= minimum):
            raise ValueError(f"{name} must be {'above' if above else 'at least'} {minimum:g}")


@dataclass(frozen=True)
class Scheduling:
    """The section `anaTuple_scheduling`. All steps follow it, but the last three keys are for
    AnaTupleFileTask alone."""

    target_job_hours: float = 6.0
    max_units_per_job: int = 50
    runtime_safety: float = 2.5
    parallel_jobs: int = 2000
    probe_enabled: bool = True
    probe_events: int = 5000
    retry_runtime_factor: float = 1.5
    retry_memory_factor: float = 1.25
    retry_max_factor: float = 3.0
    overhead_sec: float = 10.0
    default_sec_per_event: float | None = None
    request_memory_mb: int | None = None

    def __post_init__(self) -> None:
        _require(self, 0, "target_job_hours", "default_sec_per_event", above=True)
        _require(self, 0, "overhead_sec", "parallel_jobs")
        _require(
            self, 1, "max_units_per_job", "runtime_safety", "probe_events", "request_memory_mb"
        )
        _require(self, 1, "retry_runtime_factor", "retry_memory_factor", "retry_max_factor")


@dataclass(frozen=True)
class DriverSettings:
    """The section `driver`."""

    stale_limit_hours: float = 100.0
    fill_wait_sec: float = 300.0
    #: For the trial on a few events before jobs are sent, per era. 0 leaves it out.
    trial_limit_sec: float = 120.0
    retry_delay_sec: float = StepPolicy.retry_delay
    submit_grace_sec: float = Timeouts.submit_grace
    output_grace_sec: float = Timeouts.output_grace
    hold_grace_sec: float = Timeouts.hold_grace
    silence_limit_sec: float = Timeouts.silence_limit

    def __post_init__(self) -> None:
        _require(self, 0, *(field.name for field in fields(self)))

    def timeouts(self, poll_interval: float) -> Timeouts:
        return Timeouts(
            first_poll=min(Timeouts.first_poll, poll_interval),
            poll_interval=poll_interval,
            submit_grace=self.submit_grace_sec,
            output_grace=self.output_grace_sec,
            hold_grace=self.hold_grace_sec,
            silence_limit=self.silence_limit_sec,
        )


@dataclass(frozen=True)
class StepOptions:
    """The command line's choices for one step. Times are in seconds."""

    workflow: str = "local"
    tasks_per_job: int | None = None
    max_runtime: float | None = None
    retries: int = StepPolicy.retries
    poll: bool = True
    job: JobOptions = field(default_factory=JobOptions)

    def __post_init__(self) -> None:
        if self.workflow not in BACKENDS:
            raise UsageError(
                f"--workflow {self.workflow}: the choices are {', '.join(BACKENDS)}."
                + suggest(self.workflow, BACKENDS)
            )
        try:
            _require(self, 0, "tasks_per_job", "max_runtime", above=True)
            _require(self, 0, "retries")
            _require(self.job, 1, "n_cpus")
        except ValueError as error:
            raise UsageError(f"--{str(error).replace('_', '-')}.") from None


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
        poll=options.poll or not batch,
    )


def sections(config: EraConfig) -> tuple[Scheduling, DriverSettings]:
    return config.section("anaTuple_scheduling", Scheduling), config.section(
        "driver", DriverSettings
    )
