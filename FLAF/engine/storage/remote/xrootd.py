"""root:// through the XRootD client, whose status codes tell "absent" from "no answer"."""

import math
import os
from collections.abc import Iterator, Sequence
from contextlib import closing, suppress
from typing import Any, BinaryIO

from XRootD import client
from XRootD.client.flags import AccessMode, DirListFlags, OpenFlags, QueryCode, StatInfoFlags

from FLAF.engine.storage.remote.server import (
    AccessDenied,
    FileAbsent,
    Range,
    Stat,
    timeout,
    wrong_checksum,
)
from FLAF.errors import StorageError, StorageUnavailable, UsageError

# The server's error numbers, from the XRootD protocol.
_NOT_FOUND, _UNSUPPORTED, _EXISTS = 3011, 3013, 3018
_DENIALS = {3010, 3028, 3030}
_REFUSALS = {3000, 3002, 3009, 3015, 3016, _EXISTS, 3021, 3025}
# The client's own codes.
_PARTIAL, _SERVER_ERROR = 3, 400
_LOGIN_FAILURES = {110, 203, 204}

#: kXR_prefname, which the bindings lack. A server's certificate holds its name, not its number.
_HOST_NAMES = 256

_BLOCK = 4 << 20
# Every kind of server takes a vector read of this many pieces of this size.
_PIECES, _PIECE_BYTES, _VECTOR_BYTES = 1024, (256 << 10) - 16, 16 << 20
_READABLE = AccessMode.UR | AccessMode.UW | AccessMode.GR | AccessMode.OR


class XRootD:
    def __init__(self, address: str) -> None:
        # Without a proxy the client would ask for the passphrase of the user's certificate.
        os.environ.setdefault("XrdSecGSICREATEPROXY", "0")
        # FLAF retries by itself. The client's retries take ten minutes, then block the server for
        # thirty.
        client.EnvPutInt("ConnectionRetry", 1)
        client.EnvPutInt("ConnectionWindow", _seconds())
        client.EnvPutInt("StreamErrorWindow", 0)
        client.EnvPutInt("TimeoutResolution", 1)
        client.EnvPutInt("RunForkHandler", 1)
        # Not File.set_property: it drops a reference to True, which in time aborts Python 3.11.
        client.EnvPutString("WriteRecovery", "false")
        self._address = address
        self._system = client.FileSystem(address)

    def data_servers(self, path: str) -> list[str]:
        # With "*" a redirector names its servers at once. Without, it waits for their replies.
        status, found = self._system.deeplocate(f"*{path}", _HOST_NAMES, timeout=_seconds())
        if not status.ok and status.code == _SERVER_ERROR:
            return []  # Storage with one name space, such as dCache, need not know the request.
        scheme = self._address.partition(":")[0]
        servers = _answer("reach", self._address, (status, found))
        return [f"{scheme}://{server.address}" for server in servers]

    def stat(self, path: str) -> Stat:
        url = self._url(path)
        return _stat(_answer("look at", url, self._system.stat(path, timeout=_seconds())))

    def entries(self, folder: str, strict: bool) -> dict[str, Stat]:
        url = self._url(folder)
        # Behind a redirector, a folder may be spread over many servers.
        flags = DirListFlags.STAT | DirListFlags.LOCATE | DirListFlags.MERGE
        status, listing = self._system.dirlist(folder, flags, timeout=_seconds())
        if not status.ok and not self.stat(folder).is_folder:
            raise FileAbsent(f"{url} is not a folder.")
        _answer("list", url, (status, listing))
        if status.code == _PARTIAL or any(entry.statinfo is None for entry in listing):
            raise StorageUnavailable(f"Cannot list {url}: only part of the folder was listed.")
        return {entry.name: _stat(entry.statinfo) for entry in listing}

    def checksum(self, path: str) -> str | None:
        url = self._url(path)
        query = f"{path}?cks.type=adler32"
        status, text = self._system.query(QueryCode.CHECKSUM, query, timeout=_seconds())
        if not status.ok and (status.errno == _UNSUPPORTED or "not supported" in status.message):
            return None
        kind, _, value = _answer("get the checksum of", url, (status, text)).partition(b" ")
        return f"{int(value.strip(bytes(1)), 16):08x}" if kind.lower() == b"adler32" else None

    def file(self, path: str, adler32: str | None = None) -> "_XRootDFile":
        if adler32 and (found := self.checksum(path)) not in (adler32, None):
            raise wrong_checksum(self._url(path), found, adler32)
        return _XRootDFile(self._url(path))

    def upload(self, source: BinaryIO, size: int, path: str) -> None:
        url = self._url(path)
        file = client.File()
        flags = OpenFlags.NEW | OpenFlags.MAKEPATH
        # EOS and dCache pick a disk that has room for the announced size.
        opened = file.open(f"{url}?oss.asize={size}", flags, _READABLE, timeout=_seconds())
        _answer("write", url, opened)
        try:
            for offset in range(0, size, _BLOCK):
                block = source.read(_BLOCK)
                _answer("write", url, file.write(block, offset, len(block), timeout=_seconds()))
        except BaseException:
            _close(file)
            raise
        _answer("write", url, file.close(timeout=_seconds()))

    def rename(self, path: str, target: str) -> None:
        url = self._url(target)
        reply = self._system.mv(path, target, timeout=_seconds())
        if reply[0].errno == _EXISTS:  # EOS does not rename onto a file
            with suppress(FileAbsent):
                self.remove(target)
            reply = self._system.mv(path, target, timeout=_seconds())
        _answer("write", url, reply)

    def remove(self, path: str) -> None:
        url = self._url(path)
        _answer("remove", url, self._system.rm(path, timeout=_seconds()))

    def _url(self, path: str) -> str:
        if "?" in path:
            raise UsageError(f"XRootD cannot address {path}, whose name holds a '?'. Rename it.")
        return f"{self._address}/{path}"


class _XRootDFile:
    def __init__(self, url: str) -> None:
        self._url = url
        self._file = client.File()
        self.size = 0

    def download(self, target: BinaryIO) -> int:
        with closing(self.open()):
            for offset in range(0, self.size, _BLOCK):
                reply = self._file.read(offset, min(_BLOCK, self.size - offset), timeout=_seconds())
                target.write(_answer("read", self._url, reply))
        return self.size

    def open(self) -> "_XRootDFile":
        _answer("read", self._url, self._file.open(self._url, OpenFlags.READ, timeout=_seconds()))
        self.size = _answer("read", self._url, self._file.stat(timeout=_seconds())).size
        return self

    def read(self, ranges: Sequence[Range]) -> list[bytes]:
        pieces: dict[int, bytes] = {}
        for vector in _vectors(ranges):
            reply = _answer("read", self._url, self._file.vector_read(vector, timeout=_seconds()))
            pieces |= {chunk.offset: chunk.buffer for chunk in reply.chunks}
        return [
            b"".join(pieces.get(offset, b"") for offset in range(start, stop, _PIECE_BYTES))
            for start, stop in ranges
        ]

    def close(self) -> None:
        _close(self._file)


def _vectors(ranges: Sequence[Range]) -> Iterator[list[tuple[int, int]]]:
    """Split ranges into requests within a server's limits, each a list of (offset, size)."""
    vector: list[tuple[int, int]] = []
    total = 0
    for start, stop in ranges:
        for offset in range(start, stop, _PIECE_BYTES):
            if len(vector) == _PIECES or total >= _VECTOR_BYTES:
                yield vector
                vector, total = [], 0
            vector.append((offset, min(_PIECE_BYTES, stop - offset)))
            total += vector[-1][1]
    yield vector


def _close(file: Any) -> None:
    if file.is_open():
        file.close(timeout=_seconds())


def _seconds() -> int:
    return math.ceil(timeout())


def _stat(info: Any) -> Stat:
    # Not ctime, which changes when the server stores a checksum.
    return Stat(info.size, bool(info.flags & StatInfoFlags.IS_DIR), info.modtime, str(info.id))


def _answer(verb: str, url: str, reply: tuple[Any, Any]) -> Any:
    status, response = reply
    if status.ok:
        return response
    number = status.errno if status.code == _SERVER_ERROR else None
    message = f"Cannot {verb} {url}: {' '.join(status.message.split()).removesuffix('.')}."
    if number == _NOT_FOUND:
        raise FileAbsent(message)
    if number in _DENIALS or status.code in _LOGIN_FAILURES:
        raise AccessDenied(f"{message} Check your proxy or token.")
    raise (StorageError if number in _REFUSALS else StorageUnavailable)(message)
