"""Digests of files' content, remembered so that an unchanged file is read once."""

import hashlib
import json
import os
import time
from contextlib import suppress
from pathlib import Path

from FLAF.engine.core.fingerprint import digest_text
from FLAF.engine.storage.local import write_atomically

#: A file changed this recently could change again without its timestamps showing it.
_SETTLED_SECONDS = 2.0


def file_stamp(info: os.stat_result) -> str:
    """Return a text that changes whenever a file is written or replaced."""
    return f"{info.st_ino} {info.st_size} {info.st_mtime_ns} {info.st_ctime_ns}"


def sha256_of(file: str | Path) -> str:
    with open(file, "rb") as content:
        return hashlib.file_digest(content, "sha256").hexdigest()


class DigestCache:
    """Trusts a remembered digest only while inode, size, mtime and ctime are all the same."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._changed = False
        self._known: dict[str, list[str]] = {}
        with suppress(OSError, ValueError):  # it is only a cache
            self._known = json.loads(path.read_bytes())

    def sha256(self, file: str | Path) -> str:
        info = os.stat(file)
        stamp = file_stamp(info)
        # A path may hold the value of an environment variable, which is never to be stored.
        key = digest_text(str(file))
        known = self._known.get(key)
        if known and known[0] == stamp:
            return known[1]
        value = sha256_of(file)
        if time.time() - info.st_ctime > _SETTLED_SECONDS:
            self._known[key] = [stamp, value]
            self._changed = True
        return value

    def save(self) -> None:
        if self._changed:
            write_atomically(self._path, json.dumps(self._known).encode())
            self._changed = False
