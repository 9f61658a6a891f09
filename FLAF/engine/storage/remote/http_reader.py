"""Reads a file over HTTP, in ranges or whole. Behind a redirector, the checksum picks the copy."""

import os
import re
import tempfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager
from typing import IO, BinaryIO

import httpx

from FLAF.engine.storage.remote.file import cut, merged
from FLAF.engine.storage.remote.http import Headers, Http
from FLAF.engine.storage.remote.server import Range, Stat, wrong_checksum
from FLAF.errors import StorageError

WANT_DIGEST = {"Want-Digest": "adler32"}
_PARALLEL_READS = 8
#: The share of unwanted bytes that a read may take in to save requests.
_SPARE = 0.15
#: How often a redirector is asked before it is taken to have no right copy.
_MAX_TRIES = 24


def adler32_in(response: httpx.Response) -> str | None:
    digest = re.search(r"adler32=([\da-f]{1,8})(,|$)", response.headers.get("Digest", "").lower())
    return digest[1].zfill(8) if digest else None


class HttpFile:
    def __init__(self, http: Http, path: str, stat: Callable[[], Stat]) -> None:
        self._http, self._path, self._stat = http, path, stat
        self._url = http.address + path
        self.size = 0
        #: The whole file, from a server that does not serve ranges.
        self._copy: IO[bytes] | None = None

    def download(self, target: BinaryIO) -> int | None:
        with self._request("GET", {}) as response:
            target.writelines(response.iter_raw())
            size = response.headers.get("Content-Length")
        return None if size is None else int(size)

    def open(self) -> "HttpFile":
        found = self._stat()
        if found.is_folder:
            raise StorageError(f"Cannot read {self._url}: it is a folder.")
        self.size = found.size
        return self

    def read(self, ranges: Sequence[Range]) -> list[bytes]:
        spans = merged(ranges, int(_SPARE * sum(stop - start for start, stop in ranges)))
        blocks = [self._get(spans[0])]
        with ThreadPoolExecutor(_PARALLEL_READS) as pool:
            blocks += pool.map(self._get, spans[1:])
        return cut(ranges, spans, blocks)

    def close(self) -> None:
        if self._copy:
            self._copy.close()

    def _get(self, span: Range) -> bytes:
        start, stop = span
        if self._copy is None:
            wanted = f"{start}-{stop - 1}"
            with self._request("GET", {"Range": f"bytes={wanted}"}) as got:
                if got.status_code == 206:
                    if got.headers.get("Content-Range") != f"bytes {wanted}/{self.size}":
                        raise StorageError(f"{self._url} was replaced while it was being read.")
                    return got.read()
                self._copy = _temporary_copy(got.iter_raw())
        return os.pread(self._copy.fileno(), stop - start, start)

    def _request(self, method: str, headers: Headers) -> AbstractContextManager[httpx.Response]:
        return self._http.request(method, self._path, "read", headers)


class RedirectedFile(HttpFile):
    """A file behind a redirector, read only from the servers whose copy has a given checksum.

    The redirector sends each request to any server with a copy, by an address that may work only
    once. So every request goes through it, and is repeated if it reaches a wrong copy.
    """

    def __init__(self, http: Http, path: str, adler32: str) -> None:
        super().__init__(http, path, self._stat_of_copy)
        self._adler32 = adler32
        #: The checksum of each server's copy. It is cached, as it may cost the server a full read.
        self._checksums: dict[bytes, str | None] = {}

    @contextmanager
    def _request(self, method: str, headers: Headers) -> Iterator[httpx.Response]:
        asks = not self._checksums
        for _ in range(_MAX_TRIES):
            with super()._request(method, {**headers, **WANT_DIGEST} if asks else headers) as reply:
                server = reply.url.netloc
                if asks:
                    self._checksums[server] = adler32_in(reply)
                if self._checksums.get(server, "unknown") in (self._adler32, None):
                    yield reply
                    return
                asks = asks or server not in self._checksums
        raise wrong_checksum(self._url, self._checksums.get(server), self._adler32)

    def _stat_of_copy(self) -> Stat:
        with self._request("HEAD", {}) as reply:
            return Stat(int(reply.headers["Content-Length"]), False)


def _temporary_copy(blocks: Iterable[bytes]) -> IO[bytes]:
    try:
        copy = tempfile.TemporaryFile()  # noqa: SIM115
        copy.writelines(blocks)
        copy.flush()
    except OSError as error:
        raise StorageError(f"Cannot write to {tempfile.gettempdir()}: {error.strerror}.") from None
    return copy
