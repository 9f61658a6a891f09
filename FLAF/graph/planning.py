"""Turns a task graph into the engine's units."""

import os
import re
import uuid
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache, cached_property, partial
from pathlib import Path

from FLAF.engine.core.fingerprint import digest, digest_text
from FLAF.engine.core.graph import Place, Recipe, Unit, UnitId, borrowed
from FLAF.engine.records.workspace import Workspace
from FLAF.engine.runner.assignment import RunRecords
from FLAF.engine.runner.disposal import replaced
from FLAF.graph.call import ACTION, Call, content_digest
from FLAF.graph.shipping import PickleCache, PickledValue
from FLAF.graph.tasks import GraphError, Task, TaskDesc, TaskGraph, in_order

#: All tasks are units of one step and era, which name their job folder.
STEP, ERA = "tasks", "graph"

_GUESSED_SECONDS = 600.0


@dataclass(frozen=True)
class _StatusFolder(Workspace):
    """The workspace of a task graph. Its `version` is the path of the status folder."""

    @cached_property
    def data(self) -> Path:
        return Path(self.version)


@dataclass(frozen=True)
class _Function:
    """The settings of a task's recipe: the digest of its function."""

    code: str


class GraphPlan:
    """The units of a graph as it is now. Planning reads the input files and writes nothing."""

    def __init__(self, graph: TaskGraph, status_folder: Path, log_folder: Path) -> None:
        self.records = RunRecords(_StatusFolder(Path.cwd(), str(status_folder.resolve())))
        self.units: dict[Task, Unit] = {}
        self.calls: dict[Task, Call] = {}
        #: For each task whose changes FLAF cannot detect, the reason. Such a task runs every time.
        self.untracked: dict[Task, str] = {}
        self._results = self.records.workspace.data / "results"
        #: Receipts name files relative to this, so a copied project never touches the original's.
        self.store = Place((str(self._results),))
        self._logs = log_folder.absolute()
        self._writers = graph.writers()
        self._written_folders = {folder for path in self._writers for folder in path.parents}
        self._pickles = PickleCache()
        self._recipe = cache(self._make_recipe)
        self._content = cache(partial(content_digest, digests=self.records.library.digests))
        self._classes: dict[Task, dict[str, type]] = {}
        self._consumers: dict[Task, list[Unit]] = {}
        upstream = graph.dependencies()
        for task in in_order(upstream):
            self._add(graph.get_task_desc(task), sorted(upstream[task], key=lambda t: t.task_id))

    def superseded(self, todo: Sequence[Unit]) -> list[Unit]:
        """Return the results of renamed or removed tasks whose files these units will overwrite."""
        written = {place for unit in todo for place in unit.outputs[1:]}
        folders = [self.store.join(f"{n:02x}") for n in range(256) if written]
        bases = replaced(self.records.listings, folders, todo, written.__contains__)
        return [borrowed(UnitId(STEP, ERA, key=base.name), (base,), "-") for base in bases]

    def _add(self, desc: TaskDesc, upstream: Sequence[Task]) -> None:
        task = desc.task
        func = self._pack(task, "its function", desc.func)
        args = [self._pack(task, f"args[{n}]", value) for n, value in enumerate(desc.args)]
        kwargs = {k: self._pack(task, f"kwargs[{k!r}]", value) for k, value in desc.kwargs.items()}
        footprints = [packed.footprint for packed in (func, *args, *kwargs.values())]
        # A result may hold instances of classes from any task upstream.
        classes = self._classes[task] = {}
        for some in (*(self._classes[one] for one in upstream), *(f.classes for f in footprints)):
            classes |= some
        with _pickling(task, "a class of the script"):
            script_state = self._pickles.script_state(footprints, classes)

        inputs = self._external_inputs(desc)
        outputs = [Path(name).resolve() for name in desc.written]
        places = dict(zip(desc.written, map(self._place, outputs), strict=True))
        stem = f"{re.sub(r'[^A-Za-z0-9_-]', '_', task.task_id)[:80]}-{digest_text(task.task_id)}"
        # Checking a finished task lists its folder, so the results are spread over 256 folders.
        result = self._results / digest_text(task.task_id)[:2] / f"{stem}.pickle"
        call = self.calls[task] = Call(
            script_state,
            func.pickled,
            tuple(packed.pickled for packed in args),
            {name: packed.pickled for name, packed in kwargs.items()},
            {one.task_id: self.calls[one].result for one in desc.deps},
            inputs,
            self.records.workspace.data / "digests.json",
            tuple(outputs),
            result,
            self._logs / f"{stem}.log",
            self.records.workspace.root,
            os.getpid(),
            frozenset().union(*(footprint.packages for footprint in footprints)),
        )
        identity = [
            [footprint.digest for footprint in footprints[1:]],
            list(kwargs),
            [one.task_id for one in upstream],
            [(self._place(path).path, content) for path, content in inputs.items()],
            sorted(place.path for place in places.values()),
        ]
        if reasons := [footprint.untracked for footprint in footprints if footprint.untracked]:
            self.untracked[task] = reasons[0]
            identity.append([uuid.uuid4().hex])
        final = {places[name] for name in desc.output_files}
        unit = self.units[task] = Unit(
            # Costs are learnt for each value of `dataset`, and so for each function.
            UnitId(STEP, ERA, getattr(desc.func, "__name__", ""), task.task_id),
            self._recipe(func.footprint.digest),
            (self._place(result), *dict.fromkeys(places.values())),
            [self.units[one] for one in upstream],
            item=call,
            identity=digest(identity),
            intermediates=tuple(set(places.values()) - final),
            consumers=self._consumers.setdefault(task, []).copy,
        )
        for one in upstream:
            self._consumers[one].append(unit)

    def _pack(self, task: Task, what: str, value: object) -> PickledValue:
        with _pickling(task, what):
            return self._pickles.pack(value)

    def _make_recipe(self, code: str) -> Recipe:
        recipe = Recipe(ACTION, 1, _Function(code), guess=_GUESSED_SECONDS, in_place=True)
        return self.records.reads.tracked(recipe, self.store)

    def _external_inputs(self, desc: TaskDesc) -> Mapping[Path, str]:
        """Returns the digest of each input file that no task writes. A folder means its files."""
        paths: set[Path] = set()
        for path in (Path(name).resolve() for name in desc.input_files):
            if path.is_dir() or path in self._written_folders:
                walked = os.walk(path, followlinks=True)
                paths.update(Path(folder, name) for folder, _, names in walked for name in names)
            else:
                paths.add(path)
        external = sorted(p for p in paths if self._writers.keys().isdisjoint((p, *p.parents)))
        return {path: self._content(path) for path in external}

    def _place(self, path: Path) -> Place:
        return self.store.join(os.path.relpath(path, self._results))


@contextmanager
def _pickling(task: Task, what: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        raise GraphError(
            f"Task {task.task_id!r}: {what}, or a global that it uses, cannot be pickled: "
            f"{error}. Make such an object within the function."
        ) from error
