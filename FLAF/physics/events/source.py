"""Reads the bytes of an input file, and tells a damaged file from a failure of storage."""

import os
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import IO, Any

import fsspec

from FLAF.errors import FlafError, InputError, StorageError

Source = Path | str | IO[bytes]


class SourceFile:
    """An input file for uproot. It remembers a failed read, even if other code catches the error.

    If `source` is an open file, the caller closes it. If it has a method `read_ranges`, which
    returns the bytes for each (start, stop), many baskets are requested from it at once.
    """

    def __init__(self, source: Source, name: str, stack: ExitStack) -> None:
        self.name = name
        self.closed = False
        self._failure: FlafError | None = None
        self._position = 0
        with self._transfer():
            self._file: Any = self._open(source, stack)
            self._file.seek(0, os.SEEK_END)
            self.size: int = self._file.tell()

    def seek(self, position: int, whence: int = os.SEEK_SET) -> int:
        self._position = position + (0, self._position, self.size)[whence]
        return self._position

    def tell(self) -> int:
        return self._position

    def read(self, size: int) -> bytes:
        start, self._position = self._position, min(self._position + size, self.size)
        return self.read_ranges([(start, self._position)])[0] if start < self._position else b""

    def read_ranges(self, ranges: Sequence[tuple[int, int]]) -> list[bytes]:
        if not all(0 <= start <= stop <= self.size for start, stop in ranges):
            raise self.damaged(f"it refers to data outside its {self.size} bytes")
        with self._transfer():
            parts = self._fetch(ranges)
            if [len(part) for part in parts] != [stop - start for start, stop in ranges]:
                raise OSError("fewer bytes arrived than the file holds")
        return parts

    def check(self) -> None:
        if self._failure is not None:
            raise self._failure

    @contextmanager
    def decoding(self) -> Iterator[None]:
        """Report any error from uproot within the block as a damaged file."""
        try:
            yield
        except (MemoryError, FlafError):
            self.check()
            raise
        except Exception as error:
            raise self.damaged(f"it is damaged ({_why(error)})") from error
        self.check()

    def damaged(self, reason: str) -> FlafError:
        """Return the error for a damaged file. If a read failed earlier, return that error."""
        advice = "Replace the file, or leave it out of the dataset."
        return self._fail(InputError(f"{self.name} cannot be read: {reason.rstrip('.')}. {advice}"))

    def _open(self, source: Source, stack: ExitStack) -> Any:
        if not isinstance(source, Path | str):
            return source
        if isinstance(source, str) and "://" in source:
            system, path = fsspec.url_to_fs(source)
            return stack.enter_context(system.open(path, "rb", cache_type="none"))
        try:
            return stack.enter_context(Path(source).open("rb", buffering=0))
        except (FileNotFoundError, IsADirectoryError, PermissionError) as error:
            raise InputError(f"{self.name} cannot be opened: {error.strerror}.") from error

    def _fetch(self, ranges: Sequence[tuple[int, int]]) -> list[bytes]:
        if hasattr(self._file, "read_ranges"):
            return list(self._file.read_ranges(ranges))
        return [self._fetch_one(start, stop - start) for start, stop in ranges]

    def _fetch_one(self, start: int, size: int) -> bytes:
        self._file.seek(start)
        parts = []
        while size and (part := self._file.read(size)):
            parts.append(part)
            size -= len(part)
        return b"".join(parts)

    @contextmanager
    def _transfer(self) -> Iterator[None]:
        """Report any error within the block, which only moves bytes, as a failure of storage."""
        try:
            yield
        except MemoryError:
            raise
        except FlafError as error:
            self._fail(error)
            raise
        except Exception as error:
            raise self._fail(StorageError(f"Reading {self.name} failed: {_why(error)}")) from error

    def _fail(self, error: FlafError) -> FlafError:
        self._failure = self._failure or error
        return self._failure


def _why(error: BaseException) -> str:
    lines = str(error).strip().splitlines()
    return f"{type(error).__name__}: {lines[0].strip()}" if lines else type(error).__name__
