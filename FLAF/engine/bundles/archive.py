"""Writing archives. The same members give the same bytes, whoever packs them and whenever."""

import bz2
import gzip
import importlib.util
import io
import marshal
import os
import struct
import sys
import tarfile
import warnings
from collections import deque
from collections.abc import Callable, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO, cast

from FLAF.engine.bundles.flavours import ENVIRONMENT, Compression
from FLAF.engine.bundles.members import Member, listing_stamp
from FLAF.errors import StorageError

_BLOCK = 4 << 20
#: 2000-01-01. Some tools take a time of zero for an error, and zip files begin in 1980.
_MTIME = 946684800
#: Bytecode that Python checks against the hash of its source, as the source's mtime is lost.
_CHECKED_HASH = struct.pack("<I", 0b11)


def write_archive(
    members: Iterable[Member], target: Path, compression: Compression, bytecode: bool = True
) -> int:
    """Writes a compressed tar file, and returns its size before compression."""
    threads = min(8, os.cpu_count() or 1)
    with target.open("wb") as file, ThreadPoolExecutor(threads) as pool:
        blocks = _BlockWriter(file, _compressor(compression), pool, 2 * threads)
        with tarfile.TarFile(fileobj=cast(BinaryIO, blocks), mode="w") as tar:
            for member in members:
                _add(tar, member)
                if bytecode and (compiled := _bytecode(member)):
                    _add(tar, compiled)
                # The archive's name is a hash of the files as listed, so none may have changed.
                if member.is_file and _has_changed(member):
                    raise StorageError(f"{member.source} changed while it was being packed.")
        blocks.finish()
        return blocks.tell()


def _has_changed(member: Member) -> bool:
    return listing_stamp(member._replace(info=os.stat(member.source))) != listing_stamp(member)


def _add(tar: tarfile.TarFile, member: Member) -> None:
    entry = tarfile.TarInfo(member.name)
    entry.mtime = _MTIME
    entry.mode = 0o755 if member.executable or member.is_folder else 0o644
    if member.link or member.is_folder:
        entry.type = tarfile.SYMTYPE if member.link else tarfile.DIRTYPE
        entry.linkname = member.link
        tar.addfile(entry)
        return
    with open(member.source, "rb") if member.data is None else io.BytesIO(member.data) as content:
        entry.size = content.seek(0, os.SEEK_END)
        content.seek(0)
        tar.addfile(entry, content)


def _bytecode(member: Member) -> Member | None:
    if not member.is_file or not member.name.endswith(".py"):
        return None
    installed = member.name.startswith(f"{ENVIRONMENT}/")
    if installed and "/tests/" in member.name:
        return None
    source = Path(member.source).read_bytes()
    code = _installed_bytecode(member) if installed else None
    if code is None:
        try:
            with warnings.catch_warnings(action="ignore"):
                compiled = compile(source, member.name, "exec", dont_inherit=True, optimize=0)
        except (SyntaxError, ValueError):
            return None  # a template, or a script for another Python
        # Format 2 has no back references, which depend on what else is in memory.
        code = marshal.dumps(compiled, 2)
    header = importlib.util.MAGIC_NUMBER + _CHECKED_HASH + importlib.util.source_hash(source)
    return Member(_cache_name(member.name), data=header + code)


def _installed_bytecode(member: Member) -> bytes | None:
    """Return pip's bytecode if it is current, since compiling an environment takes a minute."""
    assert member.info
    stamp = struct.pack("<III", 0, int(member.info.st_mtime) % 2**32, member.info.st_size)
    with suppress(OSError):
        cached = Path(_cache_name(member.source)).read_bytes()
        if cached[:16] == importlib.util.MAGIC_NUMBER + stamp:
            return cached[16:]
    return None


def _cache_name(path: str) -> str:
    folder, name = os.path.split(path)
    return os.path.join(folder, "__pycache__", f"{name[:-3]}.{sys.implementation.cache_tag}.pyc")


def _compressor(compression: Compression) -> Callable[[bytes], bytes]:
    if compression == "zst":
        import zstandard

        return zstandard.compress
    if compression == "gz":
        return lambda block: gzip.compress(block, compresslevel=1, mtime=0)
    return bz2.compress


class _BlockWriter:
    """Compresses blocks in parallel. All three formats read concatenated streams as one."""

    def __init__(
        self, file: BinaryIO, compress: Callable[[bytes], bytes], pool: ThreadPoolExecutor, lag: int
    ) -> None:
        self._file, self._compress, self._pool, self._lag = file, compress, pool, lag
        self._buffer = bytearray()
        self._pending: deque[Future[bytes]] = deque()
        self._size = 0

    def tell(self) -> int:
        return self._size

    def write(self, data: bytes) -> None:
        self._size += len(data)
        self._buffer += data
        if len(self._buffer) >= _BLOCK:
            self._flush(self._lag)

    def finish(self) -> None:
        self._flush(0)

    def _flush(self, keep: int) -> None:
        self._pending.append(self._pool.submit(self._compress, bytes(self._buffer)))
        self._buffer.clear()
        while len(self._pending) > keep:
            self._file.write(self._pending.popleft().result())
