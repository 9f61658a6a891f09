"""The command line of every FLAF task, and what it means to the engine."""

from dataclasses import replace
from typing import TYPE_CHECKING, Any, ClassVar

import law
import luigi

from FLAF.errors import UsageError
from FLAF.lawbridge.parameters import Flag, branch_ranges, parameter
from FLAF.registry.options import (
    OPTIONS,
    PRODUCTION,
    Choices,
    JobOptions,
    RunOption,
    StepOptions,
    filled,
    options_of,
)
from FLAF.registry.steps import MERGED_TUPLES, STEPS

if TYPE_CHECKING:
    from FLAF.steps.planning.plan import Request
#: These can be given to one task of a run, as --<Task>-<parameter>.
PER_STEP = {*options_of(StepOptions, JobOptions), "delete_inputs_after_merge"} - {"no_poll"}
_SHARE = "as a share up to 1 or else a number; default"


class RunParameters(law.BaseWorkflow):
    """The parameters of `FLAF.registry.options`, and those that only law's tasks have."""

    vars().update({name: parameter(spec, name in PRODUCTION) for name, spec in OPTIONS.items()})

    branch = parameter(RunOption("only this branch", "integer", -1), significant=True)
    branches = branch_ranges(
        "only these branches, as 0:100 (end excluded) or 0,2; over several eras, add 1000000 "
        "for each era before the one meant"
    )
    tolerance = parameter(RunOption(f"branches that may fail, {_SHARE}: 0", "number", 0.0))
    acceptance = parameter(RunOption(f"branches that must succeed, {_SHARE}: 1", "number", 1.0))
    refresh_inputs = Flag("use no earlier answer about the input files")
    dry_run = Flag("print the jobs that would be submitted, and change nothing")
    cancel_jobs = Flag("remove the batch jobs of this task and of those upstream of it")

    #: law's option, which has no effect here: a job never runs its requirements.
    pilot = None

    exclude_index = True
    prefer_params_cli = PER_STEP
    exclude_params_req: ClassVar[set[str]] = {"tasks_per_job", "no_poll", "tolerance", "acceptance"}
    exclude_params_branch: ClassVar[set[str]] = {"branches"}
    exclude_params_repr: ClassVar[set[str]] = {"effective_workflow"}
    exclude_params_repr_empty: ClassVar[set[str]] = PRODUCTION.keys() - {"era", "version"}

    def request(self) -> "Request":
        from FLAF.steps.planning.plan import Request

        if not self.version:
            raise UsageError("Name the production with --version, such as --version v1.")
        return Request.from_options(self, self.era, self.version)

    def step_options(self) -> StepOptions:
        return filled(StepOptions, self)

    def choices(self) -> Choices:
        for_merge = _given_per_task().get((MERGED_TUPLES, "delete_inputs_after_merge"))
        delete = type(self).delete_inputs_after_merge.parse(for_merge or "")
        choices = filled(Choices, self, workers=luigi.interface.core().workers)
        return replace(choices, delete_inputs_after_merge=True) if delete else choices

    def refuse_misplaced_options(self) -> None:
        """Raises for a --<Task>-<parameter> that luigi would accept and FLAF would ignore."""
        for (family, name), value in _given_per_task().items():
            if name == "workflow" and value and family in STEPS:
                StepOptions(value)  # this reports a mistake even if that task is not in this run
            if family != self.task_family and name not in PER_STEP and hasattr(RunParameters, name):
                option = f"--{name.replace('_', '-')}"
                hint = " To read other tuples, use --anaTuple-version." * (name == "version")
                raise UsageError(
                    f"--{family}{option[1:]}: {option} holds for the whole run, and cannot be set "
                    f"for one of its tasks.{hint}"
                )


def _given_per_task() -> dict[tuple[str, str], Any]:
    """The --<Task>-<parameter> options on the command line, for FLAF's tasks."""
    parser = luigi.cmdline_parser.CmdlineParser.get_instance()
    register = luigi.task_register.Register
    return {
        (family, name): value
        for family, _, name, _ in (register.get_all_params() if parser else ())
        if (value := getattr(parser.known_args, f"{family}_{name}", None)) is not None
        and issubclass(register.get_task_cls(family), RunParameters)
    }
