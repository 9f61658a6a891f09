"""Computes the digest of a value, with all user code and globals that it can reach.

It follows live objects, so it sees a global as the script has set it, and ignores functions that
the value cannot call. Installed code counts by its name. A reference that cannot be resolved is
recorded as untracked, with the reason.
"""

import dis
import hashlib
import io
import sys
import threading
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cache
from importlib import import_module
from importlib.util import find_spec
from inspect import isroutine
from itertools import takewhile
from pathlib import Path
from types import BuiltinFunctionType, CodeType, FunctionType, ModuleType
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import cloudpickle

from FLAF.engine.usercode.packages import is_own
from FLAF.graph.pickling import look_up

_SCALARS = (type(None), bool, float, complex, str, type(...))
_LOCKS = (type(threading.Lock()), type(threading.RLock()))
#: Attributes that Python itself adds to modules and classes, some only once they are used.
_AUTOMATIC = {
    *("__builtins__", "__cached__", "__doc__", "__file__", "__loader__", "__path__", "__spec__"),
    *("__dict__", "__weakref__", "__slotnames__", "__firstlineno__", "_abc_impl"),
    "__warningregistry__",
}
#: With one of these, a function may read any global of its module.
_ANY_GLOBAL = {"eval", "exec", "globals"}
_FINDS_MODULES = {("importlib", "import_module"), ("importlib", "util"), ("sys", "modules")}


class Import(NamedTuple):
    name: str
    names: tuple[str, ...] | None
    level: int


@dataclass
class Footprint:
    """The digest of a value, and the parts of the user's code that the value can reach."""

    digest: str = ""
    #: Why the digest could miss a change, if it could. Such a task is run every time.
    untracked: str = ""
    #: The user's modules that another process has to import, with their files.
    modules: dict[str, str] = field(default_factory=dict)
    #: The data in those modules and their classes, by (module, class or "", name).
    data: dict[tuple[str, str, str], Any] = field(default_factory=dict)
    #: The classes of the script itself, by qualified name.
    classes: dict[str, type] = field(default_factory=dict)
    #: The top-level names of the modules of all functions, classes and modules that were met.
    packages: set[str] = field(default_factory=set)


def footprint_of(value: object) -> Footprint:
    footprint = Footprint()
    try:
        footprint.digest = _Hasher(footprint, {}).digest(value)
    except RecursionError:
        footprint.untracked = "it is nested too deeply"
    return footprint


def _is_users(module: object) -> bool:
    attributes = getattr(module, "__dict__", {})
    if attributes.get("__name__") == "__main__":
        return True
    file = attributes.get("__file__")
    return any(map(is_own, [file] if file else attributes.get("__path__", ())))


class _Hasher:
    """Hashes a value recursively, and adds what it meets on the way to a footprint."""

    def __init__(self, footprint: Footprint, seen: dict[int, tuple[int, object]]) -> None:
        self._footprint = footprint
        #: By id, each object met and its number. Keeping the object stops its id being reused.
        self._seen = seen
        self._hash = hashlib.sha256()

    def digest(self, value: object) -> str:
        self._add(value)
        return self._hash.hexdigest()[:32]

    def _write(self, *words: object) -> None:
        self._hash.update(ascii(words).encode())

    def _add(self, value: Any) -> None:
        kind = type(value)
        if kind in _SCALARS:
            self._write(value)
        elif kind is int:
            self._write("int", hex(value))
        elif kind in (bytes, bytearray):
            self._write(kind.__name__, hashlib.sha256(value).hexdigest())
        elif kind is tuple:
            self._write("tuple", len(value))
            for item in value:
                self._add(item)
        elif id(value) in self._seen:
            self._write("again", self._seen[id(value)][0])
        else:
            self._seen[id(value)] = (len(self._seen), value)
            self._add_object(value)

    def _add_object(self, value: Any) -> None:
        kind = type(value)
        if issubclass(kind, ModuleType | type | FunctionType | BuiltinFunctionType):
            module = value.__name__ if issubclass(kind, ModuleType) else value.__module__
            self._footprint.packages.add(str(module).partition(".")[0])
        if kind in (list, dict, WeakKeyDictionary):
            self._add((kind.__name__, tuple(value if kind is list else value.items())))
        elif kind in (set, frozenset):
            # The order of a set differs between processes.
            items = (_Hasher(self._footprint, dict(self._seen)).digest(item) for item in value)
            self._write(kind.__name__, sorted(items))
        elif kind is FunctionType:
            self._add_function(value)
        elif issubclass(kind, type):
            self._add_class(value)
        elif issubclass(kind, ModuleType):
            self._write("module", value.__name__)
            if _is_users(value):
                self._add_members(value, "", dict(vars(value)))
        elif kind in _LOCKS or (issubclass(kind, io.IOBase) and _is_output_stream(value)):
            self._write("no data")
        else:
            self._add_pickled(value)

    def _add_pickled(self, value: Any) -> None:
        reducer = cloudpickle.Pickler.dispatch_table.get(type(value))
        try:
            state = reducer(value) if reducer else value.__reduce_ex__(4)
        except Exception:
            self._footprint.untracked = f"it uses a {type(value).__name__}, which cannot be pickled"
            return
        home = sys.modules.get(getattr(value, "__module__", None) or "")
        if isinstance(state, str):
            self._add(("global", getattr(home, "__name__", ""), state))
            self._add(getattr(value, "__wrapped__", None))
            self._record_module(home)
        else:
            items = tuple(tuple(part or ()) for part in state[3:5])
            self._add(("object", type(value), state[:3], items))

    def _add_class(self, cls: type) -> None:
        self._write("class", cls.__module__, cls.__qualname__)
        home = sys.modules.get(cls.__module__)
        named = look_up(home, cls.__qualname__) is cls
        # Python's and extensions' own types may be nowhere to be found by name.
        if home is not None and not _is_users(home) and (named or not vars(cls).get("__module__")):
            return
        if named and cls.__module__ == "__main__":
            self._footprint.classes[cls.__qualname__] = cls
        self._add((cls.__bases__, type(cls)))
        self._add_members(home if named else None, cls.__qualname__, dict(vars(cls)))

    def _add_function(self, func: FunctionType) -> None:
        home = sys.modules.get(func.__module__)
        self._write("function", func.__module__, func.__qualname__)
        if home and not _is_users(home) and look_up(home, func.__qualname__) is func:
            return
        self._record_module(home)
        summary = _summarise(func.__code__)
        self._add((summary.shape, func.__defaults__, func.__kwdefaults__, func.__annotations__))
        self._add(tuple(vars(func).items()))
        for cell in func.__closure__ or ():
            try:
                self._add(cell.cell_contents)
            except ValueError:
                self._write("empty cell")
        home = sys.modules.get(func.__globals__.get("__name__", ""))
        if home and vars(home) is not func.__globals__:
            home = None
        if home and not _is_users(home):  # an installed decorator's wrapper
            return
        for names in summary.globals:
            self._add_global(home, func.__globals__, names)
        for statement in summary.imports:
            self._add_import(statement, func.__globals__)

    def _add_global(
        self, home: ModuleType | None, scope: dict[str, Any], names: tuple[str, ...]
    ) -> None:
        name, *attributes = names
        if name not in scope and name in _ANY_GLOBAL:
            self._add_members(home, "", dict(scope))
        value = scope.get(name)
        while attributes and isinstance(value, ModuleType) and attributes[0] in vars(value):
            if not _is_users(value):
                break
            self._record_module(value)
            home, name, scope = value, attributes.pop(0), vars(value)
            value = scope[name]
        computed = (value is import_module or name == "__import__") or (
            isinstance(value, ModuleType) and (value.__name__, *attributes[:1]) in _FINDS_MODULES
        )
        if computed:
            self._footprint.untracked = "it finds a module by a name that it may compute"
        if name in scope:
            self._add_member(home, "", name, value)

    def _add_import(self, statement: Import, scope: dict[str, Any]) -> None:
        """Import now, and hash, what a function imports in its body. Installed code is skipped."""
        try:
            if not statement.level:
                spec = find_spec(statement.name.partition(".")[0])
                file = spec.origin if spec and spec.has_location else None
                places = [file] if file else (spec and spec.submodule_search_locations) or []
                if statement.name != "__main__" and not any(map(is_own, places)):
                    return
            self._add(__import__(statement.name, scope, None, statement.names, statement.level))
        except Exception as error:
            self._footprint.untracked = f"importing {statement.name} raises {type(error).__name__}"

    def _add_members(self, home: ModuleType | None, owner: str, members: dict[str, Any]) -> None:
        self._record_module(home)
        for name in sorted(members.keys() - _AUTOMATIC):
            self._add_member(home, owner, name, members[name])

    def _add_member(self, home: ModuleType | None, owner: str, name: str, value: object) -> None:
        self._add((name, value))
        is_code = isroutine(value) or isinstance(value, type | ModuleType)
        is_data = not (is_code or hasattr(type(value), "__get__") or name.startswith("__"))
        if self._record_module(home) and home and is_data:
            self._footprint.data[home.__name__, owner, name] = value

    def _record_module(self, module: ModuleType | None) -> bool:
        """Record a module, and return whether it is one of the user's that a worker must import."""
        if module is None or module.__name__ == "__main__" or not _is_users(module):
            return False
        file = vars(module).get("__file__")
        if file and module.__name__ not in self._footprint.modules:
            self._footprint.modules[module.__name__] = file
            if not file.endswith(".py"):
                self._add(Path(file).read_bytes())
        return True


def _is_output_stream(stream: io.IOBase) -> bool:
    return stream in (sys.stdout, sys.stderr) or (not stream.closed and not stream.readable())


class CodeSummary(NamedTuple):
    #: The instructions and signature as plain values, without line numbers, comments or docstrings.
    shape: tuple[Any, ...]
    #: Each global name with the attributes that directly follow it: `lib.fit` is ("lib", "fit").
    globals: tuple[tuple[str, ...], ...]
    imports: tuple[Import, ...]


@cache
def _summarise(code: CodeType) -> CodeSummary:
    """Return the instructions, globals and imports of some code and of the code nested in it."""
    steps = [step for step in dis.get_instructions(code) if step.opname != "EXTENDED_ARG"]
    inner = [_summarise(step.argval) for step in steps if isinstance(step.argval, CodeType)]
    imports = [
        Import(step.argval, steps[n - 1].argval, steps[n - 2].argval)
        for n, step in enumerate(steps)
        if step.opname == "IMPORT_NAME"
    ]
    shape = (
        (code.co_name, code.co_flags, code.co_exceptiontable),
        (code.co_argcount, code.co_posonlyargcount, code.co_kwonlyargcount),
        (code.co_varnames, code.co_freevars, code.co_names),
        tuple((step.opname, _operand(step, code)) for step in steps),
    )
    return CodeSummary(
        shape,
        tuple(dict.fromkeys([*_globals(steps), *(name for one in inner for name in one.globals)])),
        (*imports, *(found for one in inner for found in one.imports)),
    )


def _operand(step: dis.Instruction, code: CodeType) -> Any:
    """Return an operand. A constant counts by value, since adding a docstring moves its index."""
    if step.opcode not in dis.hasconst or step.arg is None:
        return step.arg
    constant = code.co_consts[step.arg]
    return _summarise(constant).shape if isinstance(constant, CodeType) else constant


def _globals(steps: list[dis.Instruction]) -> Iterator[tuple[str, ...]]:
    for n, step in enumerate(steps):
        if step.opname in ("LOAD_GLOBAL", "LOAD_NAME", "LOAD_FROM_DICT_OR_GLOBALS"):
            after = (steps[later] for later in range(n + 1, len(steps)))
            taken = takewhile(lambda one: one.opname in ("LOAD_ATTR", "LOAD_METHOD"), after)
            yield (step.argval, *(one.argval for one in taken))
