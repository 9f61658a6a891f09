"""Takes a task's function and arguments to a worker as they were when they were fingerprinted."""

import pickle
import uuid
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from importlib import import_module
from pathlib import Path
from typing import NamedTuple

import cloudpickle

from FLAF import search_path
from FLAF.engine.usercode.source import parse
from FLAF.errors import AnalysisError
from FLAF.graph.footprint import Footprint, footprint_of
from FLAF.graph.pickling import adopted_classes, dumps, look_up

#: Identifies this run of the script. Processes that are forked from it have the same value.
_PROGRAM = uuid.uuid4().hex
#: What this process has already been given by `restore`.
_restored: set[object] = set()


class PickledValue(NamedTuple):
    footprint: Footprint
    pickled: bytes


@dataclass(frozen=True)
class ScriptState:
    """What a worker needs before it can unpickle a task's function and arguments."""

    program: str
    search_path: tuple[str, ...]
    #: The digest of the source of each of the user's modules, by its file.
    sources: Mapping[str, str]
    #: A pickle of the classes that the script defines, by name.
    classes: bytes
    #: The digest and pickle of each variable in the user's modules, which the script may have set.
    data: Mapping[tuple[str, str, str], tuple[str, bytes]]


class PickleCache:
    """Pickles the tasks' functions and arguments, each object once however many tasks share it."""

    def __init__(self) -> None:
        self._packed: dict[int, tuple[object, PickledValue]] = {}
        self._source_digest = cache(_source_digest)
        self._classes: dict[frozenset[str], bytes] = {}
        self._search_path = search_path.absolute()

    def pack(self, value: object) -> PickledValue:
        if id(value) not in self._packed:
            self._packed[id(value)] = value, PickledValue(footprint_of(value), dumps(value))
        return self._packed[id(value)][1]

    def script_state(self, used: Iterable[Footprint], classes: Mapping[str, type]) -> ScriptState:
        files, data = set(), {}
        for footprint in used:
            files |= {file for file in footprint.modules.values() if file.endswith(".py")}
            for key, value in footprint.data.items():
                with suppress(Exception):  # such as a lock, which the worker's import makes anew
                    packed = self.pack(value)
                    data[key] = packed.footprint.digest, packed.pickled
        if (names := frozenset(classes)) not in self._classes:
            self._classes[names] = cloudpickle.dumps(dict(classes))
        sources = {file: self._source_digest(file) for file in files}
        return ScriptState(_PROGRAM, self._search_path, sources, self._classes[names], data)


def restore(script_state: ScriptState) -> None:
    """Sets this process up as the script was. Raises if one of the user's modules was edited."""
    if script_state.program == _PROGRAM:
        return
    search_path.prepend(*script_state.search_path)
    for file, digest in script_state.sources.items():
        if _source_digest(file) != digest:
            raise AnalysisError(f"{file} was edited after the run had started. Run again.")
    if script_state.classes not in _restored:
        adopted_classes.update(pickle.loads(script_state.classes))
        _restored.add(script_state.classes)
    for key, (digest, pickled) in script_state.data.items():
        module, cls, name = key
        owner = look_up(import_module(module), cls) if cls else import_module(module)
        if (key, digest) not in _restored and footprint_of(vars(owner).get(name)).digest != digest:
            setattr(owner, name, pickle.loads(pickled))
        _restored.add((key, digest))


def _source_digest(file: str) -> str:
    return parse(Path(file).read_bytes(), file).digest
