"""The one module that changes `sys.path`, so that Python finds the user's code."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


def absolute() -> tuple[str, ...]:
    """Returns the search path in a form that holds in any working folder."""
    return tuple(map(os.path.abspath, sys.path))


def prepend(*folders: str | Path) -> None:
    """Puts `folders` at the start of the search path, in their order."""
    sys.path[:] = dict.fromkeys([*map(str, folders), *sys.path])


@contextmanager
def extended(top: Path, first: list[str], last: list[str]) -> Iterator[None]:
    """Searches `first`, then `top`, then the usual folders and then `last` within the block.

    Folders that the block adds are removed at its end, and saved in `first` or `last` for reuse.
    """
    usual = sys.path[:]
    sys.path[:] = [*first, str(top), *usual, *last]
    try:
        yield
    finally:
        start = sys.path.index(str(top)) if str(top) in sys.path else 0
        first[:] = dict.fromkeys(sys.path[:start])
        last[:] = dict.fromkeys(name for name in sys.path[start + 1 :] if name not in usual)
        sys.path[:] = usual
