"""`FLAF.Workflow` and `FLAF.eager`. The planner is imported late, so that --help is quick."""

from collections.abc import Iterator, Mapping
from functools import cached_property
from typing import TYPE_CHECKING, Any, ClassVar, TypeVar

import luigi

from FLAF.errors import UsageError
from FLAF.lawbridge.engine import EngineWorkflow, UserWorkflow
from FLAF.lawbridge.parameters import PER_STEP, Option, RunParameters
from FLAF.lawbridge.reporting import ending_command, failing_task
from FLAF.lawbridge.workflows.running import RunningBranch

if TYPE_CHECKING:
    from FLAF.config.era import EraConfig
    from FLAF.engine.core.graph import Place, Unit
    from FLAF.lawbridge.files import DirectoryTarget, FileTarget
    from FLAF.registry.options import StepOptions
    from FLAF.steps.planning.plan import Plan, Request

T = TypeVar("T")

#: The methods that law and luigi call on a branch, and what replaces each outside a job.
_STAND_INS = {"run": "_run_on_engine", "complete": "all_fresh", "output": "_checked_output"}
#: The engine's attributes, which a parameter of the same name would hide.
_RESERVED = ("assignment", "choices", "collection", "drive", "eras", "plan", "request", "units")


def eager(task: T) -> T:
    """Mark a required workflow, so that a branch can start once the branches it needs are done.

    Args:
        task: A task in `workflow_requires()`. One that FLAF does not run is waited for as a whole.

    Returns:
        The marked task, to return from `workflow_requires()`.
    """
    if not isinstance(task, luigi.Task):
        raise UsageError(f"FLAF.eager takes one task, such as Produce.req(self), not {task!r}.")
    return task.as_eager() if isinstance(task, EngineWorkflow) else task


class Workflow(UserWorkflow):
    """A law workflow on any of FLAF's back ends, whose outputs count only while they are fresh."""

    era = Option("one era, or several with commas between them", default="", significant=True)

    exclude_index = True
    # A branch's fingerprint must not depend on which others were asked for.
    exclude_params_req_get: ClassVar[set[str]] = {"branches"}
    exclude_params_repr_empty: ClassVar[set[str]] = {"version"}

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        # `req` must not pass on FLAF's unset options. A required task may have its own `dataset`,
        # say, whose default they would replace.
        unset = {
            name
            for name, param in self.get_params()
            if isinstance(param, Option)
            and name not in ("branch", "workflow")
            and getattr(self, name) == param.parse("")
        }
        kept_back = {"exclude_params_req_set": type(self).exclude_params_req_set | unset}
        self.__dict__.update(kept_back)
        self._pristine |= kept_back

    @property
    def eras(self) -> tuple[str, ...]:
        return tuple(RunParameters.era.parse(self.era or ""))

    @property
    def config(self) -> Mapping[str, Any]:
        """The global settings of the era. Those that run() can read enter the fingerprint."""
        return self.config_of(self._only_era())

    def config_of(self, era: str) -> Mapping[str, Any]:
        """Return the global settings of `era`, for a workflow that runs over several."""
        if RunningBranch.current:
            return RunningBranch.current.config_of(era)
        return self.era_config(era).values

    def era_config(self, era: str | None = None) -> "EraConfig":
        """Return the whole configuration of `era`, with datasets and cross sections.

        It is not available in `run()`. Pass the values that a job needs as branch data.
        """
        self._refuse_in_job("era_config()")
        return self.plan.config(era or self._only_era())

    def store_target(self, *parts: object) -> "FileTarget":
        """Return a target for `<fs_default>/<version>/<parts>`, the `parts` joined by slashes."""
        from FLAF.lawbridge.files import FileTarget

        return FileTarget(self._in_store(parts))

    def store_directory(self, *parts: object) -> "DirectoryTarget":
        """Return a target for the folder `<fs_default>/<version>/<parts>`."""
        from FLAF.lawbridge.files import DirectoryTarget

        return DirectoryTarget(self._in_store(parts))

    def _in_store(self, parts: tuple[object, ...]) -> "Place":
        self._refuse_in_job("the store outside self.output()")
        path = "/".join(filter(None, "/".join(map(str, parts)).split("/")))
        if not path or ".." in path.split("/"):
            raise UsageError(f"{self.task_family}: {path!r} is not a path inside the store.")
        return self.whole_workflow._store.join(path)

    @cached_property
    def _store(self) -> "Place":
        return self.plan.merged_store(self.plan.combined_era)

    def _only_era(self) -> str:
        if len(self.eras) > 1:
            raise UsageError(
                f"{self.task_family} reads the config of one era, and was given {self.era}. Run "
                "it for each, or use self.config_of(era) for each of self.eras."
            )
        return self.eras[0] if self.eras else ""

    def _refuse_in_job(self, what: str) -> None:
        if RunningBranch.current:
            RunningBranch.current.refuse(what)

    # What law and luigi call

    def __getattribute__(self, name: str, proxy: bool | None = None) -> Any:
        """Swaps in FLAF's `run`, `complete` and `output`, except on the branch that a job runs."""
        if name not in _STAND_INS and name != "requires":
            return object.__getattribute__(self, name)
        if not self._proxy_attribute_task_init:
            return object.__getattribute__(self, name)
        if self.branch == -1 and name != "run":
            return super().__getattribute__(name, proxy)
        if name == "requires" or (RunningBranch.current and RunningBranch.current.task is self):
            return object.__getattribute__(self, name)
        return object.__getattribute__(self, _STAND_INS[name])

    @classmethod
    def modify_task_attributes(cls) -> None:
        super().modify_task_attributes()
        for name, param in cls.get_params():
            ours = getattr(RunParameters, name, None)
            is_option = isinstance(ours, Option) and not ours.significant and name not in PER_STEP
            if (is_option and param.significant) or name in _RESERVED:
                with ending_command():
                    raise UsageError(
                        f"{cls.__name__}: every FLAF task has its own use for `{name}`. Give your "
                        "parameter another name."
                    )

    @classmethod
    def find_workflow_cls(cls, name: str | None = None, fallback_to_first: bool = False) -> Any:
        """Returns FLAF's workflow class, even if one of law's own is among the bases."""
        return EngineWorkflow

    def _repr_params(self, *args: Any, **kwargs: Any) -> Any:
        params = super()._repr_params(*args, **kwargs)
        return {name: value for name, value in params.items() if name != "era" or value}

    def get_branch_map(self, **_: Any) -> Mapping[int, Any]:
        if RunningBranch.current:
            return RunningBranch.current.of(self, "branch map").branch_map()
        from FLAF.lawbridge.workflows.layout import visible_map

        return visible_map(self)

    @property
    def branch_data(self) -> Any:
        if RunningBranch.current:
            return RunningBranch.current.of(self, "branch data").data
        if self.branch == -1:
            raise UsageError(f"{self.task_family}: only a branch has branch_data.")
        branch_map = self.get_branch_map()
        if self.branch not in branch_map:
            raise UsageError(f"{self.task_family} has no branch {self.branch}.")
        return branch_map[self.branch]

    def input(self) -> Any:
        running = RunningBranch.current
        return running.of(self, "input").input if running else super().input()

    def workflow_input(self) -> Any:
        if RunningBranch.current:
            return RunningBranch.current.of(self, "input").workflow_input()
        from FLAF.lawbridge.workflows.outputs import LazyInputs

        return LazyInputs(self.whole_workflow.workflow_proxy.requires())

    def _checked_output(self) -> Any:
        from FLAF.lawbridge.workflows.outputs import checked_output

        self.outputs_wanted()
        return checked_output(self)

    def _run_on_engine(self) -> Iterator[list[Any]]:
        """Yields ordinary requirements to luigi until none is left, and then runs the driver."""
        from FLAF.lawbridge.workflows.layout import forget

        asked: list[Any] = []
        while tasks := self._pending():
            if tasks == asked:
                with failing_task():
                    raise UsageError(f"{tasks[0]} has run, and still is not complete.")
            asked = tasks
            yield tasks
        try:
            self.drive()
        finally:
            forget()

    def _pending(self) -> list[Any]:
        from FLAF.lawbridge.workflows.requirements import pending

        with ending_command():
            return [] if self.dry_run or self.cancel_jobs else pending(self)

    @cached_property
    def _deps(self) -> list[Any]:
        return self._pending()

    def deps(self) -> list[Any]:
        """Return luigi's requirements. They are cached: luigi fails a task that gains one."""
        return self._deps

    def process_resources(self) -> dict[str, int]:
        request = self.request()
        return {**self.resources, **{f"flaf:{request.version}:{era}": 1 for era in request.eras}}

    # What `EngineWorkflow` calls

    def request(self) -> "Request":
        from FLAF.lawbridge.workflows.layout import request_of

        with ending_command():
            return request_of(self)

    @property
    def plan(self) -> "Plan":
        from FLAF.lawbridge.workflows.layout import layout_of

        with ending_command():
            return layout_of(self).plan

    def new_plan(self, *, read_only: bool) -> "Plan":
        from FLAF.config.analysis import working_root
        from FLAF.lawbridge.workflows.layout import WorkflowPlan

        return WorkflowPlan(working_root(), self.request(), read_only=read_only)

    def units(self, plan: "Plan") -> "dict[int, Unit]":
        from FLAF.lawbridge.workflows.graph import graph_of

        return graph_of(plan).targets(self)

    def options_of(self, plan: "Plan", step: str) -> "StepOptions":
        from FLAF.lawbridge.workflows.graph import graph_of

        return graph_of(plan).options_of(step)

    def collection(self) -> Any:
        from FLAF.lawbridge.workflows.outputs import BranchOutputs

        return BranchOutputs(self)

    def all_fresh(self) -> bool:
        return (self.is_root_task() or not self._pending()) and super().all_fresh()
