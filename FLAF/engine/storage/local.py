"""Storage in a folder of this machine."""

import errno
import os
import shutil
import stat
import uuid
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from zlib_ng import zlib_ng

from FLAF.engine.storage.contract import Listing
from FLAF.errors import StorageError, StorageUnavailable

TEMPORARY_SUFFIX = ".flaf-part"
# From this size on, moving a file saves time over copying it.
_LARGE_BYTES = 2**20
_REFUSALS = {errno.ENOENT, errno.ENOSPC, errno.EDQUOT, errno.EROFS, errno.EFBIG, errno.EISDIR}


def temporary_name(name: str) -> str:
    """Return a hidden name for `name` that no other writer picks and no output has."""
    return f".{name[:100]}.{uuid.uuid4().hex[:12]}{TEMPORARY_SUFFIX}"


def adler32_of(path: Path) -> str:
    with path.open("rb", buffering=0) as file:
        return adler32_of_stream(file)


def adler32_of_stream(file: BinaryIO) -> str:
    """Return the checksum of the rest of a file. zlib-ng is over ten times faster than zlib."""
    value = zlib_ng.adler32(b"")
    while block := file.read(1 << 17):
        value = zlib_ng.adler32(block, value)
    return f"{value:08x}"


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yields a temporary path that becomes `path` if the block succeeds, and vanishes if not."""
    part = path.with_name(temporary_name(path.name))
    with _as_storage_error("write", path):
        try:
            if not os.path.isdir(os.path.dirname(path)):
                path.parent.mkdir(parents=True, exist_ok=True)
            yield part
            os.replace(part, path)
        except BaseException:
            part.unlink(missing_ok=True)
            raise


def write_atomically(path: Path, data: bytes, *, sync: bool = False) -> None:
    with replacing(path) as part, part.open("wb") as file:
        file.write(data)
        if sync:
            file.flush()
            os.fsync(file.fileno())


def why_unwritable(folder: str) -> str:
    """Say why files cannot be made in a folder, or return "". It need not exist yet."""
    nearest = next(path for path in (Path(folder), *Path(folder).parents) if os.path.lexists(path))
    if not os.path.isdir(nearest):
        return f"{nearest} is not a folder"
    return "" if os.access(nearest, os.W_OK | os.X_OK) else f"{nearest} is read-only for you"


class LocalStorage:
    def __init__(self, root: str) -> None:
        self.root = Path(root)

    def listing(self, folder: str) -> Listing:
        place = os.path.join(self.root, folder)
        with _as_storage_error("list", place):
            try:
                return Listing(_Sizes(place, os.listdir(place)))
            except (FileNotFoundError, NotADirectoryError):
                return Listing({})

    def size(self, path: str) -> int | None:
        return _size(os.path.join(self.root, path))

    def read(self, path: str) -> bytes:
        with _as_storage_error("read", self.root / path):
            return (self.root / path).read_bytes()

    def open(self, path: str, adler32: str | None = None) -> Path:
        with _as_storage_error("read", self.root / path):
            (self.root / path).open("rb").close()
        return self.root / path

    def fetch(self, path: str, scratch: Path, adler32: str | None = None) -> Path:
        return self.open(path)

    def write(self, path: str, data: bytes) -> None:
        write_atomically(self.root / path, data)

    def publish(self, source: Path, path: str, *, may_move: bool = False) -> None:
        with replacing(self.root / path) as part:
            if not (may_move and source.stat().st_size > _LARGE_BYTES and _moved(source, part)):
                shutil.copyfile(source, part)

    def remove(self, path: str) -> None:
        place = os.path.join(self.root, path)
        with _as_storage_error("remove", place), suppress(FileNotFoundError):
            os.unlink(place)


def _moved(source: Path, new: Path) -> bool:
    """Move `source` to `new` if it has the owner and permissions of a new file there. Say if so."""

    def properties(path: Path) -> object:
        info = path.lstat()
        attributes = {name: os.getxattr(path, name) for name in os.listxattr(path)}
        return info.st_dev, info.st_mode, info.st_uid, info.st_gid, info.st_nlink, attributes

    new.touch()
    # Only Linux shows access lists as extended attributes.
    with suppress(OSError):
        if hasattr(os, "listxattr") and properties(source) == properties(new):
            os.replace(source, new)
            return True
    return False


class _Sizes(Mapping[str, int]):
    """The sizes of a folder's files, each looked up on first use, since a poll needs only a few."""

    def __init__(self, folder: str, names: list[str]) -> None:
        self._folder = folder
        self._sizes: dict[str, int | None] = dict.fromkeys(names)

    def __getitem__(self, name: str) -> int:
        size = self._sizes[name]
        if size is None:
            size = self._sizes[name] = _size(f"{self._folder}/{name}")
        if size is None:
            raise KeyError(name)
        return size

    def __iter__(self) -> Iterator[str]:
        return iter(self._sizes)

    def __len__(self) -> int:
        return len(self._sizes)


def _size(path: str) -> int | None:
    try:
        info = os.stat(path)
    except (FileNotFoundError, NotADirectoryError):
        return None
    except OSError as error:
        raise StorageUnavailable(f"Cannot access {path}: {error.strerror}.") from None
    return 0 if stat.S_ISDIR(info.st_mode) else info.st_size


@contextmanager
def _as_storage_error(verb: str, path: str | Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        # An expired AFS token reads as "permission denied", so that proves nothing of the file.
        kind = StorageError if error.errno in _REFUSALS else StorageUnavailable
        raise kind(f"Cannot {verb} {path}: {error.strerror or error}.") from None
