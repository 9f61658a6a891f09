"""Tasks and their graph, as a user's script builds them."""

import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from graphlib import CycleError, TopologicalSorter
from itertools import pairwise
from pathlib import Path
from typing import Any

from FLAF.errors import UsageError, suggest

Files = Sequence[str | os.PathLike[str]] | None


class GraphError(UsageError, ValueError):
    """A graph that cannot be built or run as it is described."""


@dataclass(frozen=True)
class Task:
    """A handle of the task `task_id`. Among another task's arguments, it stands for the result."""

    task_id: str


@dataclass(frozen=True)
class TaskDesc:
    """The description of a task, as `TaskGraph.make_task` returns it.

    Args:
        task: The task's handle.
        func, args, kwargs: The function to call, and its arguments.
        deps: The tasks to wait for, including those among the arguments.
        input_files, output_files: The paths that the task reads, and that it writes.
        intermediate_output_files: Outputs that may be deleted until a later task needs them.
    """

    task: Task
    func: Callable[..., Any]
    args: list[Any]
    kwargs: dict[str, Any]
    deps: list[Task]
    input_files: list[str]
    output_files: list[str]
    intermediate_output_files: list[str]

    @property
    def written(self) -> list[str]:
        return [*self.output_files, *self.intermediate_output_files]


class TaskGraph:
    """A set of tasks and their dependencies. Running a graph does not change it."""

    def __init__(self) -> None:
        #: Inputs of every task.
        self.input_files: list[str] = []
        self._descs: dict[Task, TaskDesc] = {}

    @staticmethod
    def make_task(
        task_id: str,
        func: Callable[..., Any],
        *,
        args: Sequence[Any] = (),
        kwargs: Mapping[str, Any] | None = None,
        deps: Sequence[Task] | None = None,
        input_files: Files = None,
        output_files: Files = None,
        intermediate_output_files: Files = None,
    ) -> TaskDesc:
        """Describe a task without adding it to a graph.

        Args:
            task_id: A name that no other task of the graph has.
            func: The function to call.
            args, kwargs: Its arguments. A `Task` among them is replaced by that task's result.
            deps: Further tasks that must be done first.
            input_files: The files or folders that it reads. A change in them reruns the task.
            output_files: The files that it writes. The task reruns if one is missing.
            intermediate_output_files: Outputs that may be deleted. They are made again only when a
                task that depends on this one has to run.

        Returns:
            The description, for `add_task` or `chain_tasks`.
        """
        if not isinstance(task_id, str) or not task_id:
            raise GraphError(f"A task's id is a text that is not empty, not {task_id!r}.")
        if not callable(func):
            raise GraphError(f"Task {task_id!r}: give the function itself, not {func!r}.")

        def listed(name: str, items: Any) -> list[Any]:
            if isinstance(items, str | bytes | os.PathLike | Task):
                raise GraphError(f"Task {task_id!r}: {name} is a list. Write {name}=[{items!r}].")
            return [] if items is None else list(items)

        def paths(name: str, files: Files) -> list[str]:
            return list(map(os.fspath, listed(name, files)))

        args, kwargs, deps = listed("args", args), dict(kwargs or {}), listed("deps", deps)
        if not all(isinstance(dep, Task) for dep in deps):
            raise GraphError(f"Task {task_id!r}: deps takes the handles that create_task returns.")
        with_results([args, kwargs], deps.append)  # only to find the handles among them
        return TaskDesc(
            Task(task_id),
            func,
            args,
            kwargs,
            list(dict.fromkeys(deps)),
            paths("input_files", input_files),
            paths("output_files", output_files),
            paths("intermediate_output_files", intermediate_output_files),
        )

    def create_task(self, task_id: str, func: Callable[..., Any], **description: Any) -> Task:
        """Add a task and return its handle.

        Args:
            task_id: A name that no other task of the graph has.
            func: The function to call.
            description: The other arguments of `make_task`, such as `args` and `output_files`.
        """
        return self.add_task(self.make_task(task_id, func, **description))

    def add_task(self, task_desc: TaskDesc) -> Task:
        """Add the `task_desc` from `make_task` or `chain_tasks`, and return the task's handle."""
        return self.add_tasks([task_desc])[0]

    def add_tasks(self, task_descs: Iterable[TaskDesc]) -> list[Task]:
        """Add all `task_descs` and return their handles. If an id is taken, none is added."""
        added: dict[Task, TaskDesc] = {}
        for desc in task_descs:
            if desc.task in self._descs or desc.task in added:
                raise GraphError(f"There are two tasks with the id {desc.task.task_id!r}.")
            added[desc.task] = desc
        self._descs |= added
        return list(added)

    @property
    def tasks(self) -> Sequence[Task]:
        """The handles of all tasks, in the order in which they were added."""
        return list(self._descs)

    def empty(self) -> bool:
        """Return whether the graph has no task."""
        return not self._descs

    def has_task(self, task: Task) -> bool:
        """Return whether the handle `task` belongs to a task of this graph."""
        return task in self._descs

    def get_task_desc(self, task: Task) -> TaskDesc:
        """Return the description of `task`, with the graph's `input_files` before its own."""
        desc = self._descs[self._known(task)]
        return replace(desc, input_files=[*map(os.fspath, self.input_files), *desc.input_files])

    def prune(self, tasks_to_keep: Iterable[Task | str]) -> None:
        """Remove all tasks but `tasks_to_keep` (handles or ids) and all that they depend on."""
        queue = [self._known(Task(t) if isinstance(t, str) else t) for t in tasks_to_keep]
        upstream, kept = self.dependencies(), set()
        while queue:
            if (task := queue.pop()) not in kept:
                kept.add(task)
                queue += upstream[task]
        self._descs = {task: desc for task, desc in self._descs.items() if task in kept}

    def topological_order(self) -> Sequence[Task]:
        """Return the tasks in an order in which each follows those that it depends on."""
        return in_order(self.dependencies())

    def writers(self) -> dict[Path, Task]:
        """Return the task that writes each declared output."""
        writers: dict[Path, Task] = {}
        for task, desc in self._descs.items():
            for name in desc.written:
                if (other := writers.setdefault(Path(name).resolve(), task)) != task:
                    raise GraphError(
                        f"The tasks {other.task_id!r} and {task.task_id!r} both write {name}."
                    )
        return writers

    def dependencies(self) -> dict[Task, list[Task]]:
        """Return what each task waits for: its `deps`, and the writers of its input files."""
        writers, upstream = self.writers(), {}
        below: dict[Path, list[Task]] = {}
        for path, task in writers.items():
            for folder in path.parents:
                below.setdefault(folder, []).append(task)
        for task in self._descs:
            desc = self.get_task_desc(task)
            found = [self._known(dep, f", which {task.task_id!r} depends on") for dep in desc.deps]
            for path in (Path(name).resolve() for name in desc.input_files):
                found += [writers[one] for one in (path, *path.parents) if one in writers]
                found += below.get(path, [])
            upstream[task] = list(dict.fromkeys(found))
        return upstream

    def _known(self, task: Task, role: str = "") -> Task:
        if task not in self._descs:
            near = suggest(task.task_id, (one.task_id for one in self._descs))
            raise GraphError(f"The graph has no task {task.task_id!r}{role}.{near}")
        return task


def in_order(upstream: Mapping[Task, Sequence[Task]]) -> list[Task]:
    try:
        return list(TopologicalSorter(upstream).static_order())
    except CycleError as error:
        cycle = " -> ".join(repr(task.task_id) for task in error.args[1])
        raise GraphError(f"The tasks form a cycle through deps or files: {cycle}.") from None


def with_results(value: Any, result_of: Callable[[Task], Any]) -> Any:
    """Replaces each task by its result, at any depth of plain lists, tuples and dict values."""
    if isinstance(value, Task):
        return result_of(value)
    if type(value) in (list, tuple):
        return type(value)(with_results(item, result_of) for item in value)
    if type(value) is dict:
        return {key: with_results(item, result_of) for key, item in value.items()}
    return value


@dataclass(frozen=True)
class _Link:
    """A call in a chain, after the first.

    It is a class and no list, so `with_results` skips it, and `_chain` fills in its arguments.
    """

    func: Callable[..., Any]
    args: list[Any]
    kwargs: dict[str, Any]


def chain_tasks(*tasks: TaskDesc) -> TaskDesc:
    """Join tasks into one that calls them in turn.

    Args:
        tasks: Descriptions from `make_task`. Each but the first may depend only on the one before.

    Returns:
        A description for `add_task`, with the id and the result of the last task.
    """
    if not tasks:
        raise GraphError("chain_tasks needs at least one task.")
    for before, desc in pairwise(tasks):
        if others := [dep for dep in desc.deps if dep != before.task]:
            raise GraphError(
                f"In a chain, {desc.task.task_id!r} may depend only on {before.task.task_id!r}, "
                f"not on {others[0].task_id!r}."
            )
    first, links = tasks[0], [_Link(desc.func, desc.args, desc.kwargs) for desc in tasks[1:]]
    # A file that is read before it is written stays an input, and so is not deleted as an output.
    inputs, written = [], set[Path]()
    for desc in tasks:
        inputs += [name for name in desc.input_files if Path(name).resolve() not in written]
        written.update(Path(name).resolve() for name in desc.written)
    return TaskDesc(
        tasks[-1].task,
        _chain,
        [first.func, first.args, first.kwargs, links],
        {},
        first.deps,
        inputs,
        [name for desc in tasks for name in desc.output_files],
        [name for desc in tasks for name in desc.intermediate_output_files],
    )


def _chain(
    func: Callable[..., Any], args: list[Any], kwargs: dict[str, Any], links: list[_Link]
) -> Any:
    result = func(*args, **kwargs)
    for link in links:
        args, kwargs = with_results([link.args, link.kwargs], lambda _: result)  # noqa: B023
        result = link.func(*args, **kwargs)
    return result


def sync_tasks() -> None:
    """Do nothing. Use it as the function of a task that only waits for its `deps`."""
