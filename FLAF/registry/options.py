"""The options of a run. Each is declared once, for `law run`, `flaf` and task graphs alike.

To add one, add a field made with `option` to `Choices`, `StepOptions` or `JobOptions`. Task
graphs take those that `GraphOptions` has a field for.
"""

from argparse import ArgumentParser, _ArgumentGroup
from collections.abc import Iterable
from dataclasses import dataclass, field, fields, is_dataclass, replace
from typing import Any, Literal, NamedTuple, TypeVar

from FLAF.errors import UsageError, suggest
from FLAF.registry.backends import BACKENDS

T = TypeVar("T")

#: A bare number of "hours" or "minutes" is in that unit, and the option's value is in seconds.
OptionKind = Literal["text", "names", "integer", "number", "flag", "hours", "minutes"]


class RunOption(NamedTuple):
    """One option, from which luigi's parameter and argparse's argument are both made."""

    help: str
    kind: OptionKind = "text"
    default: Any = None
    #: The option's name on the command line, with underscores, if it differs from the field's name.
    name: str = ""
    short: str = ""
    metavar: str | None = None


def option(help: str, kind: OptionKind = "text", default: Any = None, **spelling: str) -> Any:
    """Returns a dataclass field that is also a command-line option."""
    return field(default=default, metadata={"option": RunOption(help, kind, default, **spelling)})


#: The options that say which production is meant. `Request.from_options` reads them.
PRODUCTION = {
    "era": RunOption("one era, or several with commas between them", "names", ()),
    "version": RunOption("the name of the production, and of its output folder"),
    "test": RunOption("a test run on N events per file, in <version>/test_<N>", "integer"),
    "dataset": RunOption("only these datasets; their sums are in <version>/partial", "names", ()),
    "process": RunOption("only these processes; their sums are in <version>/partial", "names", ()),
    "variables": RunOption("only these variables", "names", ()),
    "model": RunOption("the model in phys_models.yaml; default: phys_model"),
    "user_custom": RunOption("global settings to lay over the others", metavar="FILE"),
    "customisations": RunOption("global settings as key=value,...", metavar="KEY=VALUE,..."),
    "anaTuple_version": RunOption("read this version's AnaTuples as they are", metavar="VERSION"),
    "anaCache_version": RunOption("read this version's payloads as they are", metavar="VERSION"),
    "ana_version": RunOption("both --anaTuple-version and --anaCache-version", metavar="VERSION"),
}


#: The flags that a law task acts on itself, before the driver starts or in its place.
ACTIONS = {
    "refresh_inputs": RunOption(
        "look up the input files again, with no cached list", "flag", False
    ),
    "dry_run": RunOption(
        "print the jobs that would be submitted, and change nothing", "flag", False
    ),
    "cancel_jobs": RunOption(
        "remove the batch jobs of this task and of those upstream of it", "flag", False
    ),
}


@dataclass(frozen=True)
class JobOptions:
    """The options of one step that a back end acts on."""

    n_cpus: int = option("cores per job; default: 1", "integer", 1)
    priority: int = option("priority among your own jobs; default: 0", "integer", 0)
    spool: bool = option("spool job inputs to the scheduler", "flag", True, name="htcondor_spool")
    transfer_logs: bool = option("keep the log of every batch job", "flag", True)
    bundle: bool = option(
        "ship code and environment to jobs that cannot see the analysis folder", "flag", False
    )


@dataclass(frozen=True)
class StepOptions:
    """The options that each step of a run may have its own values of."""

    workflow: str = option(f"one of {', '.join(BACKENDS)}; default: local", default="local")
    tasks_per_job: int | None = option("jobs of N units each, not packed by cost", "integer")
    max_runtime: float | None = option(
        "a job's runtime limit, such as 2h; default: from its cost", "hours"
    )
    retries: int = option("further attempts for a unit that fails; default: 3", "integer", 3)
    no_poll: bool = option(
        "submit this task's jobs and leave; run again to collect them", "flag", False
    )
    job: JobOptions = field(default_factory=JobOptions)

    def __post_init__(self) -> None:
        if self.workflow not in BACKENDS:
            raise UsageError(
                f"--workflow {self.workflow}: the choices are {', '.join(BACKENDS)}."
                + suggest(self.workflow, BACKENDS)
            )
        if BACKENDS[self.workflow].remote:
            object.__setattr__(self, "job", replace(self.job, bundle=True, spool=False))
        try:
            require_minimum(self, 0, "tasks_per_job", "max_runtime", above=True)
            require_minimum(self, 0, "retries")
            require_minimum(self.job, 1, "n_cpus")
        except ValueError as error:
            raise UsageError(f"--{str(error).replace('_', '-')}.") from None


@dataclass(frozen=True)
class Choices:
    """The options that hold for a whole run. One that is None comes from the configuration."""

    #: Local jobs at once. luigi declares this option itself.
    workers: int = 1
    parallel_jobs: int | None = option(
        "the most jobs in flight, over all eras and stages; default: 2000", "integer"
    )
    poll_interval: float = option("the longest time between polls; default: 1m", "minutes", 60.0)
    ignore_submission: bool = option(
        "remove recorded jobs first, and redo outputs that were lost", "flag", False
    )
    redo_stale: bool = option("redo stale units however much that costs", "flag", False)
    accept_stale: bool = option(
        "keep the stale units that would cost too much to redo, and record it", "flag", False
    )
    force: bool = option(
        "redo this task's fresh units too; those upstream of it are kept", "flag", False
    )
    keep_going: bool = option("go on with independent units after one fails", "flag", True)
    fork_tasks: bool = option("give each local job a process of its own", "flag", False)
    delete_inputs_after_merge: bool = option(
        "delete each per-file tuple of simulation once it is merged; data's are kept", "flag", False
    )

    def __post_init__(self) -> None:
        if self.workers < 1 or (self.parallel_jobs or 0) < 0 or self.poll_interval < 0:
            raise UsageError("--workers, --parallel-jobs and --poll-interval cannot be so small.")
        if self.redo_stale and self.accept_stale:
            raise UsageError("--redo-stale and --accept-stale contradict each other.")


def options_of(*records: Any) -> dict[str, RunOption]:
    """Returns the options that the fields of some dataclasses declare, by name."""
    declared = ((one.name, one.metadata.get("option")) for r in records for one in fields(r))
    return {spec.name or name: spec for name, spec in declared if spec}


OPTIONS = PRODUCTION | ACTIONS | options_of(StepOptions, JobOptions, Choices)


def read_options(record: type[T], given: object, **others: Any) -> T:
    """Fills the dataclass `record` from `given`, a law task or parsed arguments, and from `others`.

    An attribute of `given` that is absent or None leaves the default.
    """
    values: dict[str, Any] = {}
    for one in fields(record):  # type: ignore[arg-type]
        if isinstance(one.type, type) and is_dataclass(one.type):
            values[one.name] = read_options(one.type, given)
        elif spec := one.metadata.get("option"):
            values[one.name] = getattr(given, spec.name or one.name, None)
    return record(**{name: v for name, v in (values | others).items() if v is not None})


def add_options(
    parser: ArgumentParser | _ArgumentGroup,
    names: Iterable[str],
    options: dict[str, RunOption] = OPTIONS,
    **notes: str,
) -> None:
    """Adds the named options to an argparse parser. `notes` go after their help texts.

    An option that is not given is None, so `read_options` leaves its default. Durations are read by
    law, and cannot be added.
    """
    types = {"text": str, "names": split_names, "integer": int, "number": float}
    for name in names:
        spec = options[name]
        spellings = filter(None, (spec.short, f"--{name.replace('_', '-')}"))
        how: dict[str, Any] = {"action": "store_true", "default": None}
        if spec.kind != "flag":
            how = {"type": types[spec.kind], "default": () if spec.kind == "names" else None}
            how["metavar"] = "N" if spec.kind == "integer" else spec.metavar
        parser.add_argument(*spellings, help=spec.help + notes.get(name, ""), **how)


def split_names(text: str) -> tuple[str, ...]:
    return tuple(dict.fromkeys(filter(None, map(str.strip, text.split(",")))))


def require_minimum(record: object, minimum: float, *names: str, above: bool = False) -> None:
    """Raises ValueError if one of the named fields is set, and too small."""
    for name in names:
        value = getattr(record, name)
        if value is not None and not (value > minimum if above else value >= minimum):
            raise ValueError(f"{name} must be {'above' if above else 'at least'} {minimum:g}")
