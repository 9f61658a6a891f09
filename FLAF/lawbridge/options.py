"""The command line of every FLAF task, and what it means to the engine."""

from typing import TYPE_CHECKING, Any, ClassVar

import law
import luigi

from FLAF.errors import UsageError
from FLAF.lawbridge.parameters import Flag, Option, branch_ranges, duration, integer, names
from FLAF.registry.steps import STEPS

if TYPE_CHECKING:
    from FLAF.steps.planning.launch import Choices
    from FLAF.steps.planning.plan import Request
    from FLAF.steps.planning.scheduling import StepOptions

#: These can be given to one task of a run, as --<Task>-<parameter>.
PER_STEP = {
    *("workflow", "tasks_per_job", "max_runtime", "n_cpus", "priority", "retries"),
    *("htcondor_spool", "transfer_logs", "bundle", "delete_inputs_after_merge"),
}
_SELECTIONS = {"dataset", "process", "variables", "model", "user_custom", "customisations"}
_BORROWED = {"anaTuple_version", "anaCache_version", "ana_version"}


class RunParameters(law.BaseWorkflow):
    era = names("one era, or several with commas between them")
    version = Option("the name of the production, and of its output folder", significant=True)
    test = integer("read this many events per file, into <version>/test_<N>", significant=True)
    dataset = names("only these datasets; merged results go to <version>/partial")
    process = names("only these processes; merged results go to <version>/partial")
    variables = names("only these variables")
    model = Option("the model in phys_models.yaml; default: phys_model", significant=True)
    user_custom = Option("a YAML file of global settings to lay over the others", significant=True)
    customisations = Option("global settings as key=value,...", significant=True)
    anaTuple_version = Option("read this version's AnaTuples as they are", significant=True)
    anaCache_version = Option("read this version's payloads as they are", significant=True)
    ana_version = Option("both --anaTuple-version and --anaCache-version", significant=True)
    refresh_inputs = Flag("ask the catalogues and servers for the input files again")

    workflow = Option("local, htcondor, slurm or dask; default: local", default="local")
    branch = integer("only this branch", default=-1, significant=True)
    branches = branch_ranges(
        "only these branches, as 0:100 (end excluded) or 0,2; over several eras, add 1000000 "
        "for each era before the one meant"
    )
    tasks_per_job = integer("fixed chunks of this many branches instead of packing by cost")
    parallel_jobs = integer("the most jobs in flight, over all eras and stages; default: 2000")
    max_runtime = duration("a job's runtime limit, such as 2h; default: from its cost", "h")
    n_cpus = integer("cores per job; default: 1", default=1)
    priority = integer("priority among your own jobs; default: 0", default=0)
    retries = integer("further attempts for a unit that fails; default: 3", default=3)
    tolerance = Option(
        "branches that may fail, as a share up to 1 or else a number; default: 0",
        float,
        "a number",
        default=0.0,
    )
    acceptance = Option(
        "branches that must succeed, as a share up to 1 or else a number; default: 1",
        float,
        "a number",
        default=1.0,
    )
    poll_interval = duration("the longest time between polls; default: 1m", "m", default=60.0)
    htcondor_spool = Flag("spool job inputs to the scheduler; default: True", default=True)
    transfer_logs = Flag("keep the log of every batch job; default: True", default=True)
    bundle = Flag("ship code and environment to jobs that cannot see the analysis folder")

    no_poll = Flag("submit this task's jobs and leave; run again to collect them")
    dry_run = Flag("print the jobs that would be submitted, and change nothing")
    cancel_jobs = Flag("remove the batch jobs of this task and of those upstream of it")
    ignore_submission = Flag("remove recorded jobs first, and redo outputs that were lost")
    redo_stale = Flag("redo stale units however much that costs")
    accept_stale = Flag("keep the stale units that would cost too much to redo, and record it")
    force = Flag("redo this task's fresh units too; those upstream of it are kept")
    keep_going = Flag("go on with independent units after one fails; default: True", default=True)
    fork_tasks = Flag("give each local job a process of its own")
    delete_inputs_after_merge = Flag("delete each per-file tuple once it is merged")

    #: law's, and meaningless here: a job never runs what it requires.
    pilot = None

    exclude_index = True
    prefer_params_cli = PER_STEP
    exclude_params_req: ClassVar[set[str]] = {"tasks_per_job", "no_poll", "tolerance", "acceptance"}
    exclude_params_branch: ClassVar[set[str]] = {"branches"}
    exclude_params_repr: ClassVar[set[str]] = {"effective_workflow"}
    exclude_params_repr_empty: ClassVar[set[str]] = {"test", *_SELECTIONS, *_BORROWED}

    def request(self) -> "Request":
        from FLAF.config.records import Overrides
        from FLAF.steps.planning.plan import Request

        if not self.version:
            raise UsageError("Name the production with --version, such as --version v1.")
        return Request(
            eras=tuple(self.era),
            version=self.version,
            test=self.test,
            overrides=Overrides(self.user_custom, self.customisations or "", self.model),
            datasets=tuple(self.dataset),
            processes=tuple(self.process),
            variables=tuple(self.variables),
            ana_tuple_version=self.anaTuple_version or self.ana_version,
            ana_cache_version=self.anaCache_version or self.ana_version,
            refresh_inputs=self.refresh_inputs,
        )

    def step_options(self) -> "StepOptions":
        from FLAF.engine.backends.contract import JobOptions
        from FLAF.steps.planning.scheduling import StepOptions

        job = JobOptions(
            self.n_cpus, self.priority, self.htcondor_spool, self.transfer_logs, self.bundle
        )
        return StepOptions(
            self.workflow, self.tasks_per_job, self.max_runtime, self.retries, not self.no_poll, job
        )

    def choices(self) -> "Choices":
        from FLAF.steps.planning.launch import Choices

        for_merge = _given_per_task().get(("AnaTupleMergeTask", "delete_inputs_after_merge"))
        delete = type(self).delete_inputs_after_merge.parse(for_merge or "")
        return Choices(
            workers=luigi.interface.core().workers,
            parallel_jobs=self.parallel_jobs,
            poll_interval=self.poll_interval,
            ignore_submission=self.ignore_submission,
            redo_stale=self.redo_stale,
            accept_stale=self.accept_stale,
            force=self.force,
            keep_going=self.keep_going,
            fork_tasks=self.fork_tasks,
            delete_inputs_after_merge=self.delete_inputs_after_merge or delete,
        )

    def refuse_misplaced_options(self) -> None:
        """luigi accepts --<Task>-<parameter> for anything, and most would be ignored silently."""
        from FLAF.steps.planning.scheduling import StepOptions

        for (family, name), value in _given_per_task().items():
            if name == "workflow" and value and family in STEPS:
                StepOptions(value)  # it refuses a slip even if that task has no part in this run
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
