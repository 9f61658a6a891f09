"""Sets up a process that plans or runs units: its output, signals and memory management."""

import atexit
import ctypes
import gc
import io
import multiprocessing
import os
import select
import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from functools import cache
from multiprocessing.process import BaseProcess

from FLAF.engine.interruption import interrupted_by

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3
_MEGABYTE = 2**20
_USUAL_THRESHOLD = gc.get_threshold()


def escape_what_cannot_be_shown() -> None:
    """Makes stdout escape what it cannot encode, such as a Greek letter in a Latin-1 terminal."""
    if isinstance(sys.stdout, io.TextIOWrapper) and sys.stdout.errors == "strict":
        sys.stdout.reconfigure(errors="backslashreplace")


def drop_closed_output() -> bool:
    """Says whether stdout's reader has left, as `head` does, and if so discards further output."""
    watch = select.poll()
    watch.register(1, 0)
    if not any(event & (select.POLLERR | select.POLLHUP) for _, event in watch.poll(0)):
        return False
    os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
    return True


def interruptible() -> AbstractContextManager[None]:
    """Returns the context in which Ctrl-C, a kill or a hang-up raises KeyboardInterrupt."""
    is_main = threading.current_thread() is threading.main_thread()
    if is_main and (parent := multiprocessing.parent_process()):
        threading.Thread(target=_follow, args=(parent,), daemon=True).start()
    return interrupted_by(signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


def _follow(parent: BaseProcess) -> None:
    """Kills this process when its parent dies: with --workers, luigi forks the driver."""
    parent.join()
    os.kill(os.getpid(), signal.SIGKILL)


def tune_for_planning() -> None:
    """Makes the garbage collector run rarely: a plan is many small objects and no garbage."""
    gc.set_threshold(20_000)
    _skip_last_collection()


@contextmanager
def tuned_for_units() -> Iterator[None]:
    """Restores the usual garbage collection, since a cycle in a unit can hold large arrays."""
    _skip_last_collection()
    _keep_freed_memory()
    before = gc.get_threshold()
    gc.set_threshold(*_USUAL_THRESHOLD)
    try:
        yield
    finally:
        gc.set_threshold(*before)


@cache
def _skip_last_collection() -> None:
    atexit.register(gc.freeze)


@cache
def _keep_freed_memory() -> None:
    """Stops glibc from returning each large array to the kernel and faulting in new pages."""
    if mallopt := getattr(ctypes.CDLL(None), "mallopt", None):
        mallopt(_M_MMAP_THRESHOLD, 32 * _MEGABYTE)
        mallopt(_M_TRIM_THRESHOLD, 256 * _MEGABYTE)
