"""Makes branch tasks by copying their workflow, since law takes 2.5 ms to instantiate one."""

from collections.abc import Callable, Iterable
from functools import cache, cached_property
from typing import Any, Self

import law
import luigi
from law.workflow.base import WorkflowParameter

#: A subclass that overrides one of these may have branches that are no copies of the workflow.
_HOOKS = (
    *("__new__", "__init__", "req_params"),
    *("get_param_values", "modify_param_args", "modify_param_values"),
)
_OWN_PACKAGES = ("FLAF", "law", "luigi", "builtins")
#: What luigi derives from the parameters, and so differs between the copies.
_DERIVED = ("task_id", "param_kwargs", "_Task__hash")


class CheapBranches(law.BaseWorkflow):
    """A workflow that makes the tasks of its branches by copying itself, where that is safe."""

    exclude_index = True

    #: In a copy: the original workflow, which has all the branches.
    _whole: Self | None = None
    #: Whether `FLAF.eager` has marked this requirement.
    is_eager = False

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        #: What `req` has returned for this workflow or its branches, by class and arguments.
        self._required: dict[tuple[Any, ...], Any] = {}
        #: The state that each copy starts from.
        self._pristine = {k: v for k, v in vars(self).items() if k not in _DERIVED}

    @classmethod
    def modify_param_values(cls, params: dict[str, Any]) -> Any:
        params["branches"] = _ranges(params["branches"])
        return super().modify_param_values(params)

    @classmethod
    def req(cls, inst: Any, **kwargs: Any) -> Any:
        copyable = _is_copyable(cls) and _is_copyable(type(inst))
        if not copyable or any(name[0] == "_" for name in kwargs):
            return super().req(inst, **kwargs)
        inherited = -1 if "branch" in cls.exclude_params_req_get else inst.branch
        branch, branches = kwargs.pop("branch", inherited), kwargs.pop("branches", ())
        key = (cls, *kwargs.items())
        try:
            whole = inst._required.get(key)
        except TypeError:  # a list among the arguments
            return super().req(inst, branch=branch, branches=branches, **kwargs)
        if whole is None:
            whole = inst._required[key] = super().req(inst, branch=-1, branches=(), **kwargs)
        return whole.with_branches(int(branch), branches)

    def req_branch(self, branch: int, **kwargs: Any) -> Any:
        if kwargs or branch == -1 or not _is_copyable(type(self)):
            return super().req_branch(branch, **kwargs)
        return self.whole_workflow.with_branches(branch)

    @property
    def whole_workflow(self) -> Self:
        """The workflow with all its branches."""
        if self._whole is None:
            self._whole = self._instantiated(-1, ()) if selected_ranges(self) else self
        return self._whole

    def with_branches(self, branch: int, branches: Any = ()) -> Self:
        """Returns the task of one `branch`. With branch -1, it is the workflow of `branches`."""
        if branch == -1 and not branches:
            return self
        if not _is_copyable(type(self)):
            return self._instantiated(branch, branches)
        task = object.__new__(type(self))
        state = self._pristine.copy()
        state["_whole"] = state["_workflow_task"] = self
        state["branch"] = branch
        if branch == -1:
            state["branches"] = _ranges(branches)
        task.__dict__ = state
        return task

    def as_eager(self) -> Self:
        task = object.__new__(type(self))
        task.__dict__ = {**vars(self), "_whole": self.whole_workflow, "is_eager": True}
        return task

    def _instantiated(self, branch: int, branches: Any) -> Self:
        task: Self = super().req(
            self,
            branch=branch,
            branches=branches,
            _exclude=self._workflow_param_names,
            _skip_task_excludes=True,
        )
        return task

    def _repr_flags(self) -> list[str]:
        return [*super()._repr_flags(), *["eager"] * self.is_eager]

    # luigi sets these two in `__init__`, which a copy skips. So a copy computes them on first use.

    @cached_property
    def param_kwargs(self) -> dict[str, Any]:
        return {
            **self.whole_workflow.param_kwargs,
            "branch": self.branch,
            "branches": self.branches,
        }

    @cached_property
    def task_id(self) -> str:
        params = self.to_str_params(only_significant=True, only_public=True)
        return str(luigi.task.task_id_str(self.get_task_family(), params))

    def __hash__(self) -> int:
        return hash(object.__getattribute__(self, "task_id"))


def selected_ranges(task: CheapBranches) -> Any:
    """Returns the ranges that --branch or --branches selects. A whole workflow has none."""
    return [(task.branch,)] if task.is_branch() else task.branches


def _copies_will_do(cls: Any) -> bool:
    foreign = (c for c in cls.__mro__ if c.__module__.partition(".")[0] not in _OWN_PACKAGES)
    return (
        issubclass(cls, CheapBranches)
        and not any(hook in vars(base) for base in foreign for hook in _HOOKS)
        and not hasattr(cls, "_condition_attr")
        and not any(isinstance(param, WorkflowParameter) for _, param in cls.get_params())
    )


_is_copyable: Callable[[Any], bool] = cache(_copies_will_do)


def _ranges(branches: Any) -> tuple[tuple[int | None, ...], ...]:
    """Normalises a branch selection, which law also takes as bare numbers or as text."""
    if isinstance(branches, str):
        branches = law.BaseWorkflow.branches.parse(branches) if branches else ()
    return tuple(tuple(part) if isinstance(part, Iterable) else (int(part),) for part in branches)
