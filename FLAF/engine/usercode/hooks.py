"""Tells the observer of each file, folder, variable and module that the analyst's code uses.

Python's audit events report an `open` but cannot send it elsewhere, and there are none for `stat`
and `os.environ`. So these functions are wrapped while a unit runs. The audit hook sees the rest.
"""

import builtins
import bz2
import glob
import io
import os
import sys
import tarfile
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache, partial, update_wrapper
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urlsplit

from FLAF.engine.usercode.callers import (
    analysts_frame,
    analysts_threads,
    is_an_argument,
    reader,
    reporting_to,
    running,
    untracked,
)
from FLAF.engine.usercode.observer import Observer, Reader
from FLAF.engine.usercode.programs import EnvironmentCopy, note_start

#: An object, the name of its attribute, and what to put there.
Patch = tuple[Any, str, Any]

_WRITE_FLAGS = os.O_WRONLY | os.O_RDWR | os.O_CREAT
_NAMES_OF_OPEN = ((builtins, "open"), (bz2, "_builtin_open"), (tarfile, "bltn_open"))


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
    try:
        with reporting_to(observer):
            yield
    finally:
        for owner, name, value in before:
            delattr(owner, name) if value is None else setattr(owner, name, value)


def located(path: Any, pattern: str = "", *, handed: bool = False) -> Any:
    """Report an access to `path` if the analyst's code makes it, and return the path to use."""
    observer = running()
    if not observer or not isinstance(path, str | bytes | os.PathLike) or not (who := reader()):
        return path
    with untracked():
        given = os.fsdecode(path)
        who = who._replace(was_given=bool(who.package) and is_an_argument(given))
        found = observer.path(given, who, pattern, handed)
    if found == given:
        return path
    return os.fsencode(found) if isinstance(path, bytes) else found


def _observer_of_own_call() -> Observer | None:
    """Returns the observer if the analyst's code makes the present call without any package."""
    observer = running()
    return observer if observer and (who := reader()) and not who.package else None


def _open(real: Callable[..., Any], file: Any, mode: str = "r", *more: Any, **named: Any) -> Any:
    if not set(mode).isdisjoint("wax"):
        return real(file, mode, *more, **named)
    # "r+" is often used only to read, as np.memmap does by default.
    file = located(file, handed="+" in mode)
    with untracked():
        return real(file, mode, *more, **named)


def _os_open(real: Callable[..., int], path: Any, flags: int, *more: Any, **named: Any) -> int:
    if flags & _WRITE_FLAGS and named.get("dir_fd") is None:
        return real(path, flags, *more, **named)
    return int(_access(real, path, flags, *more, **named))


def _access(real: Callable[..., Any], path: Any, *more: Any, **named: Any) -> Any:
    if named.get("dir_fd") is None:
        path = located(path)
    with untracked():
        return real(path, *more, **named)


def _realpath(real: Callable[..., Any], path: Any, **named: Any) -> Any:
    found = real(path, **named)
    if (observer := running()) and analysts_frame():
        with untracked():
            observer.resolved(os.fsdecode(path), os.fsdecode(found))
    return found


def _start_thread(real: Callable[[threading.Thread], None]) -> Callable[[threading.Thread], None]:
    def start(self: threading.Thread) -> None:
        # A library's threads may outlive the call, and go on to work for FLAF.
        if _observer_of_own_call():
            analysts_threads.add(self)
        real(self)

    return start


@cache
def _text_loader(numpy: Any, name: str) -> Callable[..., Any]:
    real = getattr(numpy, name)
    return update_wrapper(lambda fname, *more, **named: _access(real, fname, *more, **named), real)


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
    """Wrap `os.fspath`, which xgboost and the like call on a path that they then open in C."""
    caller = str(sys._getframe(1).f_globals.get("__name__")).partition(".")[0]
    if (observer := running()) and observer.imports(caller):
        return real(located(path, handed=True))
    return real(path)


def _environment_patches() -> list[Patch]:
    kind: Any = type(os.environ)
    get, iterate, put, remove = kind.__getitem__, kind.__iter__, kind.__setitem__, kind.__delitem__
    #: The analyst's line that last looped over `os.environ`. Its look-ups are not recorded singly.
    iterated_at: list[object] = [None]

    def line() -> object:
        frame = analysts_frame()
        return frame and (frame.f_code, frame.f_lasti)

    def getitem(self: Any, key: Any) -> Any:
        if (observer := running()) and (who := reader()) and line() != iterated_at[0]:
            with untracked():
                observer.variable(os.fsdecode(key), who)
        return get(self, key)

    def iterator(self: Any) -> Any:
        if observer := _observer_of_own_call():
            observer.copied_environment, iterated_at[0] = True, line()
        return iterate(self)

    def assign(self: Any, key: Any, *value: Any) -> None:
        if observer := _observer_of_own_call():
            with untracked():
                observer.assigned(os.fsdecode(key), os.fsdecode(*value) if value else None)
        (put if value else remove)(self, key, *value)

    def copy(self: Any) -> dict[str, str]:
        return EnvironmentCopy(self) if _observer_of_own_call() else dict(self)

    wrappers = {"getitem": getitem, "iter": iterator, "setitem": assign, "delitem": assign}
    patches = [(kind, f"__{name}__", wrapper) for name, wrapper in wrappers.items()]
    return [*patches, (kind, "copy", copy)]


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


def _moved(observer: Observer, *details: Any) -> None:
    """Report a removal or a rename as a write, unless its paths are relative to a `dir_fd`."""
    if details[-1] == -1:
        _written(observer, *details)


def _folder_made(observer: Observer, path: Any, _: int, folder: int) -> None:
    with untracked():
        is_new = folder == -1 and not os.path.lexists(path)
    if is_new:
        _written(observer, path)


def _addressed(observer: Observer, address: Any, *_: Any) -> None:
    """Report the read of a `file:/path?options` address, as SQLite and urllib take them."""
    if str(address).startswith("file:") and analysts_frame():
        with untracked():
            observer.path(unquote(urlsplit(str(address)).path), Reader("urllib"), handed=True)


def _connected(observer: Observer, path: Any) -> None:
    _addressed(observer, path) if str(path).startswith("file:") else located(path, handed=True)


_EVENTS: dict[str, Callable[..., Any]] = {
    "open": _opened,
    "os.mkdir": _folder_made,
    **dict.fromkeys(("os.remove", "os.rename", "os.rmdir"), _moved),
    **dict.fromkeys(("subprocess.Popen", "os.system"), note_start),
    # A new link's target counts as read, since reads through the link look like the unit's own.
    "os.symlink": lambda _, target, *link: os.path.isabs(target) and located(target, handed=True),
    "sqlite3.connect": _connected,
    "urllib.Request": _addressed,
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
        _access: [(os, "stat"), (os, "access"), (os.path, "lexists")],
        _list: [(os, "listdir"), (os, "scandir")],
        _glob: [(glob, "iglob")],
        _fspath: [(os, "fspath")],
        _realpath: [(os.path, "realpath")],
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
        # bz2 and tarfile keep the `open` that there was when they were imported.
        *((owner, name, patches[0][2]) for owner, name in _NAMES_OF_OPEN),
        (Path, "glob", _path_glob(Path.glob, "")),
        (Path, "rglob", _path_glob(Path.rglob, "**/")),
        (threading.Thread, "start", _start_thread(threading.Thread.start)),
        *_environment_patches(),
    ]
