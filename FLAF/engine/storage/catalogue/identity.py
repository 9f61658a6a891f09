"""Identifies an input file without reading all of it."""

import hashlib
from io import RawIOBase
from typing import BinaryIO

#: The identity of a listed file that is absent or unreadable. No file ever has it.
UNREAD = "unread"

# A ROOT file has its UUID at the start and its list of keys at the end.
_END_BYTES = 64 * 1024


def by_ends(file: BinaryIO | RawIOBase) -> str:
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
