"""Runs one branch in a job, from the information that was recorded at submission."""

import os
import sys
from collections.abc import Iterator
from contextlib import chdir, contextmanager
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

import luigi

from FLAF.engine.records.receipts import Receipt, write_receipt
from FLAF.engine.runner.context import Context
from FLAF.engine.storage.locations import remove_file
from FLAF.errors import AnalysisError
from FLAF.lawbridge.engine import output_watchers
from FLAF.lawbridge.workflows.running import BranchItem, RunningBranch, WorkflowItem, unpacked
from FLAF.lawbridge.workflows.written import clear, unfinished_marker, written_files


@dataclass(frozen=True)
class WorkflowSettings:
    #: "module:Class"
    task: str
    #: The global settings that the code can read, by "<key>" or over several eras "<era>: <key>".
    config: dict[str, Any]
    #: The digest of the code, if the class is in an installed package and so in no snapshot.
    installed_code: str = ""

    always_fingerprinted = "installed_code"


def run_branch(context: Context, settings: WorkflowSettings) -> None:
    """Clears a branch's outputs, calls its `run()`, and tells the worker what it wrote."""
    item: BranchItem = context.item
    for place in item.old_receipts:
        remove_file(place)
    for output in item.outputs:
        clear(output)
    links = _link_files(context, item)
    if context.observer:
        context.observer.cover(item.paths)
        context.observer.cover(item.workflow.paths)
    with _unregistered(context.snapshot):
        cls = _task_class(settings.task, item.workflow)
        with _as_running(item) as running, chdir(context.scratch):
            task = running.task = _workflow(cls, item.workflow).with_branches(item.number)
            task.output = lambda: running.output
            task.set_status_message = task.set_progress_percentage = lambda _: None
            try:
                result = cls.run(task)
            except Exception as error:
                error.add_note(f"(branch {item.number} of {cls.__name__})")
                raise
    for link in links:
        link.unlink(missing_ok=True)
    if hasattr(result, "__next__"):
        raise AnalysisError(f"{cls.__name__}.run() yields, and a job never runs what it requires.")
    for output in item.outputs:
        context.outputs |= dict.fromkeys(written_files(output), context.scratch)
        if output.is_folder:
            context.obsolete.append(unfinished_marker(output.place))
    spec = context.spec
    for output in item.outputs[1:]:
        write_receipt(Receipt(spec.id, spec.fingerprint, {}, (), 0, 0, None), output.place)


# Cached for the branches of one job. A later run has another `WorkflowItem`, and so loads anew.


@lru_cache(maxsize=8)
def _task_class(name: str, _: WorkflowItem) -> Any:
    return resolve_name(name)


@lru_cache(maxsize=8)
def _workflow(cls: Any, item: WorkflowItem) -> Any:
    return cls(**unpacked(item)[0])


@contextmanager
def _as_running(item: BranchItem) -> Iterator[RunningBranch]:
    """Within the block, makes workflows take their data and inputs from `item`, and never plan."""
    running = RunningBranch.current = RunningBranch(item)
    output_watchers.append(lambda task: running.refuse(f"the output of {task}"))
    try:
        yield running
    finally:
        output_watchers.pop()
        RunningBranch.current = None


@contextmanager
def _unregistered(snapshot: Path | None) -> Iterator[None]:
    """Unregister the task classes loaded from `snapshot`: luigi refuses two of one name."""
    classes = luigi.task_register.Register._reg
    before = len(classes)
    try:
        yield
    finally:
        for cls in classes[before:]:
            file = getattr(sys.modules.get(cls.__module__), "__file__", "")
            if file.startswith(f"{snapshot}/"):
                classes.remove(cls)


def _link_files(context: Context, item: BranchItem) -> list[Path]:
    """Link the files that are in the fingerprint, and no others, into the working folder."""
    named = {os.path.normpath(name): Path(item.workflow.root, name) for name in item.files}
    files = {**named, **context.files} if context.spec.files else named
    links = {context.scratch / n: files[n] for n in files if not n.startswith(("/", "../"))}
    for link, path in links.items():
        link.parent.mkdir(parents=True, exist_ok=True)
        link.symlink_to(path)
    return list(links)
