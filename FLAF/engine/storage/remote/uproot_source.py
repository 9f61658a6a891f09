"""Hands uproot's requests for many baskets to a remote file in one piece."""

import queue
from collections.abc import Callable, Sequence
from typing import Any

from uproot.source.chunk import Chunk, Source
from uproot.source.futures import TrivialFuture

from FLAF.engine.storage.remote.server import Range


def source_class(
    size: int,
    read_ranges: Callable[[Sequence[Range]], list[bytes]],
    disconnect: Callable[[], None],
) -> type:
    """Return an uproot source class that reads through `read_ranges`.

    uproot takes a class and a file name, and no ready-made source.
    """

    class RemoteSource(Source):  # type: ignore[misc]
        closed = False

        def __init__(self, name: str, **options: object) -> None:
            super().__init__()
            self._file_path = name
            self._num_bytes = size

        def chunk(self, start: int, stop: int) -> Any:
            return self.chunks([(start, stop)], queue.Queue())[0]

        def chunks(self, ranges: Sequence[Range], notifications: queue.Queue[Any]) -> list[Any]:
            ranges = [(int(start), int(stop)) for start, stop in ranges]
            self._num_requests += 1
            self._num_requested_chunks += len(ranges)
            self._num_requested_bytes += sum(stop - start for start, stop in ranges)
            chunks = [
                Chunk(self, start, stop, TrivialFuture(data))
                for (start, stop), data in zip(ranges, read_ranges(ranges), strict=True)
            ]
            for chunk in chunks:
                notifications.put(chunk)
            return chunks

        def __enter__(self) -> "RemoteSource":
            return self

        def __exit__(self, *error: object) -> None:
            self.closed = True
            disconnect()

    return RemoteSource
