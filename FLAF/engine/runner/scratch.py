"""The local folder that a unit works in."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

#: In a unit's folder, the one that is its action's own.
WORK = "work"


class Scratch:
    """A folder that a unit leaves empty serves the next: removing one can outlast a quick unit."""

    def __init__(self) -> None:
        self._folder: TemporaryDirectory[str] | None = None

    @contextmanager
    def for_unit(self) -> Iterator[Path]:
        if self._folder is None:
            self._folder = TemporaryDirectory(prefix="flaf-", ignore_cleanup_errors=True)
        path, unused = self._folder.name, False
        try:
            yield Path(path)
            unused = os.listdir(path) == [WORK] and not os.listdir(f"{path}/{WORK}")
        finally:
            if not unused:
                self.close()

    def close(self) -> None:
        if self._folder:
            self._folder.cleanup()
        self._folder = None
