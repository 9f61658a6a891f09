"""Tells the observer of each file, folder, variable and module that the analyst's code uses.

Python's audit events report an `open` but cannot send it elsewhere, and there are none for `stat`
and `os.environ`. So these functions are wrapped while a unit runs. The audit hook sees the rest.
"""

import builtins
import glob
import io
import os
import shlex
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cache, partial, update_wrapper
from pathlib import Path
from types import FrameType
from typing import Any

from FLAF.engine.usercode.observer import Observer, Reader
from FLAF.engine.usercode.packages import FRAMEWORK_FOLDER, in_site_packages, is_own

#: An object, the name of its attribute, and what to put there.
Patch = tuple[Any, str, Any]

_ANALYST, _PYTHON, _IMPORT, _PACKAGE, _FLAF = range(5)
#: The parts of FLAF that read a file for the analyst: the targets of workflows.
_TARGETS = ("lawbridge/files.py", "engine/storage/local.py", "engine/storage/mirrors.py")
#: The modules and functions of Python that only look at files and variables for themselves.
_FOR_THEMSELVES = {
    *("linecache", "tempfile", "subprocess", "gettext", "locale", "platform", "sysconfig"),
    *("inspect", "warnings", "getpass", "importlib.metadata", "urllib.request"),
    *("makedirs", "mkdir", "rmtree", "which", "get_terminal_size", "resolve"),
}
_WRITE_FLAGS = os.O_WRONLY | os.O_RDWR | os.O_CREAT


class _Thread(threading.local):
    paused = False


_thread = _Thread()
_kinds: dict[str, int] = {}
#: The observer of the unit that is running, if there is one.
_running: list[Observer] = []


@contextmanager
def untracked() -> Iterator[None]:
    """Keeps the files, variables and packages that the block uses out of the fingerprint.

    Use it for what cannot change a result, such as a cache or a password. Jobs are not given them.
    """
    before, _thread.paused = _thread.paused, True
    try:
        yield
    finally:
        _thread.paused = before


@contextmanager
def observing(observer: Observer, more: list[Patch]) -> Iterator[None]:
    """Reports to `observer` within the block, during which the patches in `more` hold too."""
    patches = [*_patches(), *more]
    if numpy := sys.modules.get("numpy"):
        # These use the `open` that there was when numpy was imported.
        patches += [(numpy, name, _text_loader(numpy, name)) for name in ("loadtxt", "genfromtxt")]
    before = [(owner, name, vars(owner).get(name)) for owner, name, _ in patches]
    for owner, name, value in patches:
        setattr(owner, name, value)
    _running.append(observer)
    try:
        yield
    finally:
        _running.pop()
        for owner, name, value in before:
            delattr(owner, name) if value is None else setattr(owner, name, value)


def running() -> Observer | None:
    """Returns the observer, unless there is none or this thread is not to be watched just now."""
    return _running[-1] if _running and not _thread.paused else None


def is_analysts(frame: FrameType) -> bool:
    """Whether a frame runs the analyst's code."""
    return _kind(frame) == _ANALYST


def _kind(frame: FrameType) -> int:
    file = frame.f_code.co_filename
    is_main = file in ("<string>", "<stdin>") and frame.f_globals.get("__name__") == "__main__"
    # cloudpickle gives this name to the functions of a script that it has brought here.
    if file == "<dynamic-code>" or is_main:
        return _ANALYST
    if (kind := _kinds.get(file)) is None:
        top = str(frame.f_globals.get("__name__")).partition(".")[0]
        with untracked():
            if file.startswith("<"):
                kind = _IMPORT if "importlib._bootstrap" in file else _PYTHON
            elif file.startswith(FRAMEWORK_FOLDER):
                passes = file.endswith(_TARGETS) or "/usercode/" in file
                kind = _PYTHON if passes else _FLAF
            elif is_own(file) and top not in _running[-1].host.dependencies:
                kind = _ANALYST
            else:
                standard = top in sys.stdlib_module_names and not in_site_packages(file)
                kind = _PYTHON if standard else _PACKAGE
        _kinds[file] = kind
    return kind


def reader(*, of_modules: bool = False) -> Reader | None:
    """Returns on whose behalf the present call is made, or None if not on the analyst's.

    With `of_modules`, the question is whether the analyst's own code imports a module.
    """
    frame: FrameType | None = sys._getframe(1)
    package, importing = "", False
    while frame and (kind := _kind(frame)) != _ANALYST:
        module = frame.f_globals.get("__name__", "")
        if kind == _FLAF or (kind == _PYTHON and _FOR_THEMSELVES & {module, frame.f_code.co_name}):
            return None
        if kind == _IMPORT and not package and not of_modules:
            return None
        importing |= kind == _IMPORT
        package = module.partition(".")[0] if kind == _PACKAGE else package
        frame = frame.f_back
    if frame is None or (package and of_modules):
        return None
    # What FLAF's dependencies read when they are imported is their own configuration.
    if importing and package and not _running[-1].imports(package):
        return None
    while frame and _kind(frame) != _FLAF and frame.f_code.co_name != "<module>":
        frame = frame.f_back
    return Reader(
        package, frame is not None and _kind(frame) == _ANALYST, importing and bool(package)
    )


def located(path: Any, pattern: str = "", *, handed: bool = False) -> Any:
    """Reports a look at `path` if the analyst's code takes it, and returns the path to use."""
    observer = running()
    if not observer or not isinstance(path, str | bytes | os.PathLike) or not (who := reader()):
        return path
    with untracked():
        given = os.fsdecode(path)
        found = observer.path(given, who, pattern, handed)
    if found == given:
        return path
    return os.fsencode(found) if isinstance(path, bytes) else found


def _open(real: Callable[..., Any], file: Any, mode: str = "r", *more: Any, **named: Any) -> Any:
    if not set(mode).isdisjoint("wax+"):
        return real(file, mode, *more, **named)
    file = located(file)
    with untracked():
        return real(file, mode, *more, **named)


def _os_open(real: Callable[..., int], path: Any, flags: int, *more: Any, **named: Any) -> int:
    if flags & _WRITE_FLAGS and named.get("dir_fd") is None:
        return real(path, flags, *more, **named)
    return int(_look(real, path, flags, *more, **named))


def _look(real: Callable[..., Any], path: Any, *more: Any, **named: Any) -> Any:
    if named.get("dir_fd") is None:
        path = located(path)
    with untracked():
        return real(path, *more, **named)


@cache
def _text_loader(numpy: Any, name: str) -> Callable[..., Any]:
    real = getattr(numpy, name)
    return update_wrapper(lambda fname, *more, **named: _look(real, fname, *more, **named), real)


def _list(real: Callable[..., Any], path: Any = ".") -> Any:
    return real(located("." if path is None else path, "*"))


def _glob(real: Callable[..., Any], pathname: Any, *, root_dir: Any = None, **named: Any) -> Any:
    if not running() or not isinstance(pathname, str) or not reader() or not pathname:
        return real(pathname, root_dir=root_dir, **named)
    start, pattern = _split(pathname)
    folder = located(os.path.join(root_dir or "", start) or ".", pattern)
    with untracked():
        return iter([os.path.join(start, name) for name in real(pattern, root_dir=folder, **named)])


def _split(pathname: str) -> tuple[str, str]:
    """Returns the folder in which a glob starts, and the rest of it."""
    parts = pathname.split("/")
    last = len(pathname.rstrip("/").split("/")) - 1
    fixed = next((n for n, part in enumerate(parts) if glob.has_magic(part)), last)
    return "/".join([*parts[:fixed], ""]), "/".join(parts[fixed:])


def _path_glob(real: Callable[..., Iterator[Path]], prefix: str) -> Callable[..., Iterator[Path]]:
    def wrapper(self: Path, pattern: Any, **named: Any) -> Iterator[Path]:
        if not running() or not reader():
            return real(self, pattern, **named)
        start, rest = ("", str(pattern)) if prefix else _split(str(pattern))
        folder = Path(located(self / start, prefix + rest))
        with untracked():
            return iter([self / start / p.relative_to(folder) for p in real(folder, rest, **named)])

    return wrapper


def _fspath(real: Callable[[Any], Any], path: Any) -> Any:
    """Libraries such as xgboost and onnxruntime call this on a path that they then open in C."""
    caller = str(sys._getframe(1).f_globals.get("__name__")).partition(".")[0]
    if (observer := running()) and observer.imports(caller):
        return real(located(path, handed=True))
    return real(path)


def _environment_patches() -> list[Patch]:
    kind: Any = type(os.environ)
    get, iterate, put, remove = kind.__getitem__, kind.__iter__, kind.__setitem__, kind.__delitem__
    #: The line of the analyst's code that last went through all variables.
    whole: list[object] = [None]

    def line() -> object:
        frame: Any = sys._getframe(1)
        while not is_analysts(frame):
            frame = frame.f_back
        return frame.f_code, frame.f_lasti

    def getitem(self: Any, key: Any) -> Any:
        if (observer := running()) and (who := reader()) and line() != whole[0]:
            with untracked():
                observer.variable(os.fsdecode(key), who)
        return get(self, key)

    def iterator(self: Any) -> Any:
        if (observer := running()) and (who := reader()) and not who.package:
            observer.copied_environment, whole[0] = True, line()
        return iterate(self)

    def assign(self: Any, key: Any, *value: Any) -> None:
        if (observer := running()) and (who := reader()) and not who.package:
            with untracked():
                observer.assigned(os.fsdecode(key), os.fsdecode(*value) if value else None)
        (put if value else remove)(self, key, *value)

    wrappers = {"getitem": getitem, "iter": iterator, "setitem": assign, "delitem": assign}
    return [(kind, f"__{name}__", wrapper) for name, wrapper in wrappers.items()]


def _opened(observer: Observer, path: Any, mode: Any, flags: int) -> None:
    if isinstance(path, int):
        return
    if flags & _WRITE_FLAGS:
        _written(observer, path)
    elif located(path) is not path:
        with untracked():
            if not os.path.exists(path):
                observer.refuse_unredirected(os.fsdecode(path))


def _written(observer: Observer, *paths: Any) -> None:
    for path in paths[:2]:
        if isinstance(path, str | bytes | os.PathLike):
            with untracked():
                observer.written(os.fsdecode(path))


def _folder_made(observer: Observer, path: Any, *_: Any) -> None:
    with untracked():
        is_new = not os.path.lexists(path)
    if is_new:
        _written(observer, path)


def _started(observer: Observer, *details: Any) -> None:
    """Of what a program reads, only the files on its command line can be seen."""
    frame: FrameType | None = sys._getframe()
    while frame and _kind(frame) not in (_ANALYST, _FLAF):
        frame = frame.f_back
    if frame is None or _kind(frame) == _FLAF:
        return
    observer.started_program = True
    with untracked(), suppress(ValueError):
        words = [os.fsdecode(word) for word in (details[1] if len(details) > 1 else details)]
        for word in [*words, *(part for text in words for part in shlex.split(text))]:
            if (path := word.rpartition("=")[2]).startswith("/") and os.path.isfile(path):
                observer.path(path, Reader("subprocess"), handed=True)


_EVENTS: dict[str, Callable[..., Any]] = {
    "open": _opened,
    "os.mkdir": _folder_made,
    **dict.fromkeys(("os.remove", "os.rename", "os.rmdir"), _written),
    **dict.fromkeys(("subprocess.Popen", "os.system"), _started),
    "sqlite3.connect": lambda _, path: located(path, handed=True),
    "ctypes.dlopen": lambda _, path: "/" in str(path) and located(path),
}


def _audit(event: str, details: tuple[Any, ...]) -> None:
    if event in _EVENTS and (observer := running()):
        _EVENTS[event](observer, *details)


@cache
def _patches() -> list[Patch]:
    sys.addaudithook(_audit)
    wrapped: dict[Callable[..., Any], list[tuple[Any, str]]] = {
        _open: [(io, "open")],
        _os_open: [(os, "open")],
        _look: [(os, "stat"), (os, "access"), (os.path, "lexists")],
        _list: [(os, "listdir"), (os, "scandir")],
        _glob: [(glob, "iglob")],
        _fspath: [(os, "fspath")],
    }
    patches: list[Patch] = []
    for wrapper, places in wrapped.items():
        for owner, name in places:
            real = getattr(owner, name)
            patches.append((owner, name, stand_in := update_wrapper(partial(wrapper, real), real)))
            # shutil asks these sets what a function of `os` can do.
            for able in (os.supports_fd, os.supports_dir_fd, os.supports_follow_symlinks):
                able.update([stand_in] if real in able else [])
    return [
        *patches,
        (builtins, "open", patches[0][2]),
        (Path, "glob", _path_glob(Path.glob, "")),
        (Path, "rglob", _path_glob(Path.rglob, "**/")),
        *_environment_patches(),
    ]
