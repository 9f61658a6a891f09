"""Gives an input file an identity: a text that changes with its content, and needs no full read."""

import errno
import hashlib
import os
import stat
from collections.abc import Mapping
from io import RawIOBase
from typing import BinaryIO

from FLAF.engine.storage.catalogue.records import ListedFile
from FLAF.engine.storage.digests import file_stamp
from FLAF.errors import ConfigError, StorageUnavailable

#: The identity of a listed file that is absent or unreadable. No file ever has it.
UNREAD = "unread"

# A ROOT file has its UUID at the start and its list of keys at the end.
_END_BYTES = 64 * 1024

_ABSENT = {errno.ENOENT, errno.ENOTDIR, errno.ELOOP, errno.ENAMETOOLONG}


def by_ends(file: BinaryIO | RawIOBase) -> str:
    """Identify a file by its size and a digest of its first and last bytes."""
    size = file.seek(0, 2)
    file.seek(0)
    digest = hashlib.sha256(file.read(_END_BYTES) or b"")
    if size > _END_BYTES:
        file.seek(size - _END_BYTES)
        digest.update(file.read(_END_BYTES) or b"")
    return f"{size}:ends:{digest.hexdigest()[:16]}"


def by_checksum(size: int, adler32: str) -> str:
    return f"{size}:adler32:{int(adler32, 16):08x}"


def by_name(size: int, name: str) -> str:
    """Identify a catalogued file that has no checksum. CMS never reuses a logical file name."""
    return f"{size}:name:{hashlib.sha256(name.encode()).hexdigest()[:16]}"


def checksum_in(identity: str) -> str | None:
    return identity.partition(":adler32:")[2] or None


def size_in(identity: str) -> int:
    return 0 if identity == UNREAD else int(identity.partition(":")[0])


def identify_local(
    name: str, replicas: tuple[str, ...], earlier: Mapping[str, str]
) -> tuple[ListedFile, str]:
    """Identify a file by its first readable replica. Also return "<identity> <stamp>", to be saved.

    `earlier` has those texts by file name. A file is read only if its `file_stamp` has changed.
    """
    known = earlier.get(name, "")
    identity, _, known_stamp = known.partition(" ")
    forbidden = False
    for path in replicas:
        try:
            info = os.stat(path)
            if not stat.S_ISREG(info.st_mode):
                raise ConfigError(f"{name} is not a file. For a folder, write {name}/*.root.")
            stamp = file_stamp(info)
            if stamp != known_stamp:
                with open(path, "rb") as file:
                    identity = by_ends(file)
                known = f"{identity} {stamp}"
        except PermissionError:
            forbidden = True
        except OSError as error:
            if error.errno not in _ABSENT:
                raise StorageUnavailable(f"Cannot access {path}: {error.strerror}.") from None
        else:
            inode = (info.st_dev, info.st_ino)
            return ListedFile(name, replicas, info.st_size, None, identity, inode), known
    if forbidden and known:
        # An expired AFS token reads as "permission denied", and must not make finished work stale.
        return ListedFile(name, replicas, size_in(identity), None, identity), known
    return ListedFile(name, replicas, 0, None, UNREAD), ""
