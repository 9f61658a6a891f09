"""A file on a server, as an ordinary binary file that uproot can also read many parts of."""

from __future__ import annotations

import io
from bisect import bisect_right
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

from FLAF.engine.storage.remote.server import Range, ServerFile, TransferDamaged, retried
from FLAF.errors import FlafError, InputError, StorageError, StorageUnavailable


def merged(ranges: Sequence[Range], spare: int = 0) -> list[Range]:
    """Join ranges into fewer, closing the smallest gaps until `spare` extra bytes are used up."""
    spans: list[Range] = []
    for start, stop in sorted(ranges):
        if spans and start <= spans[-1][1]:
            spans[-1] = (spans[-1][0], max(stop, spans[-1][1]))
        elif start < stop:
            spans.append((start, stop))
    fillers = []
    gaps = [(spans[i][1], spans[i + 1][0]) for i in range(len(spans) - 1)]
    for start, stop in sorted(gaps, key=lambda gap: gap[1] - gap[0]):
        spare -= stop - start
        if spare < 0:
            break
        fillers.append((start, stop))
    return merged(spans + fillers) if fillers else spans


class RemoteFile(io.RawIOBase):
    """Reads exactly what is asked for. A failed or short read raises StorageError."""

    def __init__(self, name: str, connect: Callable[[], ServerFile]) -> None:
        self.name = name
        self._connect = connect
        self._position = 0
        #: Opens another copy of the same bytes, to go on with if this one's server fails.
        self.substitute: Callable[[], RemoteFile] | None = None
        self._reader: ServerFile | None = None
        self._reader = retried(connect)
        self.size = self._reader.size

    def __str__(self) -> str:
        return self.name

    @property
    def storage_options(self) -> dict[str, Any]:
        """The options of `uproot.open` that make it ask for many baskets at once."""
        from FLAF.engine.storage.remote.uproot_source import source_class

        return {"handler": source_class(self.size, self.read_ranges, self.disconnect)}

    def read_ranges(self, ranges: Sequence[Range]) -> list[bytes]:
        """Read each range, in few requests. A range is cut off at the end of the file."""
        ranges = [(min(start, self.size), min(stop, self.size)) for start, stop in ranges]
        spans = merged(ranges)
        while True:
            try:
                return cut(ranges, spans, retried(lambda: self._read(spans)) if spans else [])
            except StorageError as error:
                if self.substitute is None:
                    raise
                try:
                    other = self.substitute()
                except FlafError as further:
                    kind = type(error) if isinstance(further, InputError) else StorageUnavailable
                    raise kind(f"{error} {further}") from None
                self._connect, self.substitute = other._connect, other.substitute
                other.close()

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = 0) -> int:
        self._position = offset + (0, self._position, self.size)[whence]
        return self._position

    def readinto(self, buffer: Any) -> int:
        (data,) = self.read_ranges([(self._position, self._position + len(buffer))])
        buffer[: len(data)] = data
        self._position += len(data)
        return len(data)

    def readall(self) -> bytes:
        return self.read(max(self.size - self._position, 0)) or b""

    def disconnect(self) -> None:
        """Free the server's handle. A later read takes a new one."""
        reader, self._reader = self._reader, None
        if reader is not None:
            with suppress(StorageError):
                reader.close()

    def close(self) -> None:
        self.disconnect()
        super().close()

    def _read(self, spans: list[Range]) -> list[bytes]:
        reader = self._reader = self._reader or self._connect()
        try:
            if reader.size != self.size:
                raise StorageError(f"{self.name} was replaced while it was being read.")
            blocks = reader.read(spans)
            if [len(block) for block in blocks] != [stop - start for start, stop in spans]:
                raise TransferDamaged(f"A read from {self.name} arrived truncated.")
        except StorageError:
            self.disconnect()
            raise
        return blocks


def cut(ranges: Sequence[Range], spans: Sequence[Range], blocks: Sequence[bytes]) -> list[bytes]:
    """Return the bytes of each range. `blocks` has the bytes of the sorted, covering `spans`."""
    starts = [start for start, _ in spans]
    parts = []
    for start, stop in ranges:
        index = bisect_right(starts, start) - 1
        offset = starts[index] if start < stop else 0
        parts.append(blocks[index][start - offset : stop - offset] if start < stop else b"")
    return parts
