"""Tells from the call stack whether a read is made by the analyst's code, a library or FLAF."""

import inspect
import os
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import PurePath
from types import FrameType
from weakref import WeakSet

from FLAF.engine.usercode.observer import Observer, Reader
from FLAF.engine.usercode.packages import FRAMEWORK_FOLDER, in_site_packages, is_own

_ANALYST, _PYTHON, _IMPORT, _PACKAGE, _FLAF = range(5)
#: FLAF's modules behind a workflow's law targets. Their reads count as the analyst's.
_TARGETS = ("lawbridge/files.py", "engine/storage/local.py", "engine/storage/mirrors.py")
#: Python's modules and functions that read files and variables only for their own use.
_FOR_THEMSELVES = {
    *("linecache", "tempfile", "subprocess", "gettext", "locale", "platform", "sysconfig"),
    *("inspect", "warnings", "getpass", "importlib.metadata", "urllib.request"),
    *("makedirs", "mkdir", "rmtree", "which", "get_terminal_size", "resolve"),
}


class _Thread(threading.local):
    paused = False


_thread = _Thread()
_kinds: dict[str, int] = {}
#: The observer of the unit that is running, if there is one.
_running: list[Observer] = []
#: Threads that the analyst started. In `pool.map(np.load, files)`, no stack frame would show it.
analysts_threads: WeakSet[threading.Thread] = WeakSet()


@contextmanager
def untracked() -> Iterator[None]:
    """Keeps the files, variables and packages that a `with` block reads out of the fingerprint.

    Use it for reads that cannot change a result, such as a cache or a password. What is read in the
    block is not sent to batch jobs. It takes no arguments, and also works as a decorator.
    """
    before, _thread.paused = _thread.paused, True
    try:
        yield
    finally:
        _thread.paused = before


@contextmanager
def reporting_to(observer: Observer) -> Iterator[None]:
    """Makes `observer` the one that `running` returns within the block."""
    _running.append(observer)
    try:
        yield
    finally:
        _running.pop()


def running() -> Observer | None:
    """Returns the running unit's observer, or None if there is none or within `untracked`."""
    return _running[-1] if _running and not _thread.paused else None


def is_analysts(frame: FrameType) -> bool:
    return _kind(frame) == _ANALYST


def analysts_frame() -> FrameType | None:
    """Returns the nearest stack frame of the analyst's code, or None if FLAF's code is nearer."""
    frame: FrameType | None = sys._getframe(1)
    while frame and _kind(frame) not in (_ANALYST, _FLAF):
        frame = frame.f_back
    return frame if frame and is_analysts(frame) else None


def is_an_argument(path: str) -> bool:
    """Whether the analyst's code has passed `path` to the function that it is now calling."""
    called = sys._getframe(1)
    while called.f_back and not is_analysts(called.f_back):
        called = called.f_back
    arguments = inspect.getargvalues(called)
    values = [arguments.locals.get(name) for name in arguments.args]
    values += arguments.locals.get(arguments.varargs or "", ())
    full = os.path.abspath(path)
    # uproot takes "file.root:object".
    names = (str(one).partition(":")[0] for one in values if issubclass(type(one), str | PurePath))
    return any(name and os.path.abspath(os.path.expanduser(name)) == full for name in names)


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
    """Returns who makes the present read, or None if it is not made for the analyst's code.

    With `of_modules` the read is an import, which does not count if an installed package makes it.
    """
    frame: FrameType | None = sys._getframe(1)
    package, importing = "", False
    while frame and (kind := _kind(frame)) != _ANALYST:
        module = frame.f_globals.get("__name__", "")
        if kind == _FLAF or (kind == _PYTHON and _FOR_THEMSELVES & {module, frame.f_code.co_name}):
            return None
        if kind == (_PACKAGE if of_modules else _IMPORT) and not package:
            return None
        importing |= kind == _IMPORT
        package = module.partition(".")[0] if kind == _PACKAGE else package
        frame = frame.f_back
    is_theirs = frame is not None or threading.current_thread() in analysts_threads
    if not is_theirs:
        return None
    # What FLAF's dependencies read when they are imported is their own configuration.
    if importing and package and not _running[-1].imports(package):
        return None
    while frame and _kind(frame) != _FLAF and frame.f_code.co_name != "<module>":
        frame = frame.f_back
    return Reader(
        package, frame is not None and _kind(frame) == _ANALYST, importing and bool(package)
    )
