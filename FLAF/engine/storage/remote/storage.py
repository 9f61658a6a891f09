"""Storage on one server, over any protocol, with retries, checked transfers and atomic writes."""

import io
import os
import posixpath
import time
import uuid
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import cache
from itertools import compress, repeat
from pathlib import Path
from typing import BinaryIO, TypeVar, cast

from FLAF.engine.storage.contract import Listing, needing_extra, split_url
from FLAF.engine.storage.local import adler32_of_stream, replacing, temporary_name
from FLAF.engine.storage.remote.file import RemoteFile
from FLAF.engine.storage.remote.server import (
    CATCH_UP_SECONDS,
    FileAbsent,
    Server,
    ServerFile,
    Stat,
    TransferDamaged,
    retried,
)
from FLAF.errors import StorageError

T = TypeVar("T")

_PARALLEL_SERVERS = 16


class RemoteStorage:
    """The files under a URL. It connects on first use, and shares the connection to its server."""

    def __init__(self, root: str) -> None:
        self.root = root
        self._address, self._folder = split_url(root)

    def entries(self, folder: str, strict: bool = True) -> dict[str, Stat]:
        """Return the size and time of each entry by name. A folder that does not exist has none.

        With `strict`, a listing that may be incomplete is an error. Inputs need that: a missing
        input file would go unnoticed, whereas a missing output is made again.
        """
        return _unless_absent(lambda: self._server.entries(self._path(folder), strict)) or {}

    def listing(self, folder: str) -> Listing:
        entries = self.entries(folder, strict=False).items()
        return Listing({name: 0 if stat.is_folder else stat.size for name, stat in entries})

    def stat(self, path: str) -> Stat | None:
        return _unless_absent(lambda: self._server.stat(self._path(path)))

    def size(self, path: str) -> int | None:
        found = self.stat(path)
        return None if found is None else 0 if found.is_folder else found.size

    def checksum(self, path: str) -> str | None:
        """Return a file's Adler-32, or None if the server offers none."""
        return retried(lambda: self._server.checksum(self._path(path)))

    def read(self, path: str) -> bytes:
        buffer = io.BytesIO()
        retried(lambda: self._download(path, buffer, None))
        return buffer.getvalue()

    def open(self, path: str, adler32: str | None = None) -> BinaryIO:
        return cast(BinaryIO, RemoteFile(self._url(path), lambda: self._file(path, adler32).open()))

    def fetch(self, path: str, scratch: Path, adler32: str | None = None) -> Path:
        # In a folder of its own, since a job may fetch many files of the same name.
        target = scratch / uuid.uuid4().hex[:12] / posixpath.basename(self._path(path))
        with replacing(target) as part, part.open("w+b") as file:
            retried(lambda: self._download(path, file, adler32))
        return target

    def write(self, path: str, data: bytes) -> None:
        self._store(io.BytesIO(data), path)

    def publish(self, source: Path, path: str, *, may_move: bool = False) -> None:
        try:
            with source.open("rb") as file:
                self._store(file, path)
        except OSError as error:
            raise StorageError(f"Cannot read {source}: {error.strerror}.") from None

    def remove(self, path: str) -> None:
        target = self._path(path)
        retried(lambda: _remove_from(self._holders(target), target))

    @property
    def _server(self) -> Server:
        return _connect(self._address, os.getpid())

    def _path(self, path: str) -> str:
        return posixpath.normpath(posixpath.join(self._folder, path))

    def _url(self, path: str) -> str:
        return f"{self.root.removesuffix('/')}/{path}"

    def _holders(self, target: str) -> list[Server]:
        """Return the servers behind a redirector that have a file, or else the server itself."""
        addresses = self._server.data_servers(target)
        if len(addresses) < 2:
            return [self._server]
        servers = [_connect(address, os.getpid()) for address in addresses]
        with ThreadPoolExecutor(_PARALLEL_SERVERS) as pool:
            return list(compress(servers, pool.map(_has, servers, repeat(target))))

    def _file(self, path: str, adler32: str | None) -> ServerFile:
        """Return a copy of a file that has this checksum, if its server offers checksums."""
        target = self._path(path)
        *others, last = (adler32 and self._holders(target)) or [self._server]
        for server in others:
            with suppress(TransferDamaged):
                return server.file(target, adler32)
        return last.file(target, adler32)

    def _download(self, path: str, target: BinaryIO, adler32: str | None) -> None:
        target.seek(0)
        target.truncate()
        announced = self._file(path, adler32).download(target)
        if announced is None:
            announced = self._server.stat(self._path(path)).size
        expected = adler32 or self._server.checksum(self._path(path))
        _compare(f"The download of {self._url(path)}", (announced, expected), _measure(target))

    def _store(self, source: BinaryIO, path: str) -> None:
        size, adler32 = _measure(source)
        target = self._path(path)
        folder, name = posixpath.split(target)
        parts: list[str] = []

        def check(file: str) -> None:
            arrived = self._server.stat(file).size, self._server.checksum(file)
            _compare(f"The upload of {self._url(path)}", (size, adler32), arrived)

        def attempt() -> None:
            # A new name each time: the server may still hold the last one open.
            part = posixpath.join(folder, temporary_name(name))
            parts.append(part)
            source.seek(0)
            self._server.upload(source, size, part)
            check(part)
            # A rename replaces only the copy on the disk that took the upload.
            others = (one for one in self._holders(target) if one is not self._server)
            _remove_from([server for server in others if not _has(server, part)], target)
            self._server.rename(part, target)
            parts.pop()
            for pause in (0, *CATCH_UP_SECONDS):
                time.sleep(pause)
                with suppress(FileAbsent):
                    return check(target)
            raise TransferDamaged(
                f"{self._url(path)} is not there after the server said that it had renamed "
                "the upload. Use a name with only letters, digits and _-.+ on this server."
            )

        try:
            retried(attempt)
        finally:
            with suppress(StorageError):
                for part in parts:
                    with suppress(FileAbsent):
                        self._server.remove(part)


@cache
def _connect(address: str, process: int) -> Server:
    """Return this process's connection. A forked child must not use its parent's."""
    if address.startswith("root"):
        with needing_extra("xrootd", "xrootd cryptography", address):
            from FLAF.engine.storage.remote.xrootd import XRootD
        return XRootD(address)
    with needing_extra("webdav", "httpx cryptography", address):
        from FLAF.engine.storage.remote.webdav import WebDav
    return WebDav(address)


def _has(server: Server, path: str) -> bool:
    try:
        server.stat(path)
    except FileAbsent:
        return False
    return True


def _remove_from(servers: Sequence[Server], path: str) -> None:
    refusals = []
    for server in servers:
        try:
            with suppress(FileAbsent):
                server.remove(path)
        except StorageError as error:
            refusals.append((server, error))
    # A read-only server may share its disk with one that has removed the file.
    for server, refusal in refusals:
        if len(servers) == 1 or _has(server, path):
            raise refusal


def _unless_absent(attempt: Callable[[], T]) -> T | None:
    try:
        return retried(attempt)
    except FileAbsent:
        return None


def _measure(file: BinaryIO) -> tuple[int, str]:
    file.seek(0)
    checksum = adler32_of_stream(file)
    return file.tell(), checksum


def _compare(what: str, sent: tuple[int, str | None], arrived: tuple[int, str | None]) -> None:
    if sent[0] != arrived[0]:
        raise TransferDamaged(f"{what} is truncated: {arrived[0]} of {sent[0]} bytes arrived.")
    if sent[1] and arrived[1] and sent[1] != arrived[1]:
        raise TransferDamaged(f"{what} is damaged: its Adler-32 is {arrived[1]}, not {sent[1]}.")
