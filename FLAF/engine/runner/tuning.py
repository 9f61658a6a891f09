"""Sets up the memory management of a process that plans or runs units."""

import atexit
import ctypes
import gc
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3
_MEGABYTE = 2**20
_USUAL_THRESHOLD = gc.get_threshold()


def tune_for_planning() -> None:
    """A plan is many small objects and no garbage, so the collector may look far less often."""
    gc.set_threshold(20_000)
    _skip_last_collection()


@contextmanager
def tuned_for_units() -> Iterator[None]:
    """The collector runs as usual, since one cycle in a unit's code can hold large arrays."""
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
    """glibc would hand each large array back to the kernel, and fault in new pages for the next."""
    if mallopt := getattr(ctypes.CDLL(None), "mallopt", None):
        mallopt(_M_MMAP_THRESHOLD, 32 * _MEGABYTE)
        mallopt(_M_TRIM_THRESHOLD, 256 * _MEGABYTE)
