"""The local folder that a unit works in."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

#: The subfolder of a unit's folder in which its action works.
WORK = "work"


class Scratch:
    """Hands out scratch folders. An empty one is reused, since removing it can outlast a unit."""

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
