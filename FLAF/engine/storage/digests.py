"""Digests of files' content, remembered so that an unchanged file is read once."""

import hashlib
import json
import os
import time
from pathlib import Path

from FLAF.engine.core.fingerprint import digest_text
from FLAF.engine.storage.local import write_atomically

#: A file changed this recently could change again without its timestamps showing it.
_SETTLED_SECONDS = 2.0


class DigestCache:
    """Trusts a remembered digest only while inode, size, mtime and ctime are all the same."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._changed = False
        self._known: dict[str, list[str]] = {}
        try:
            self._known = json.loads(path.read_bytes())
        except (OSError, ValueError):
            return  # it is only a cache

    def sha256(self, file: str | Path) -> str:
        info = os.stat(file)
        stamp = f"{info.st_ino} {info.st_size} {info.st_mtime_ns} {info.st_ctime_ns}"
        # A path may hold the value of an environment variable, which is never to be stored.
        key = digest_text(str(file))
        known = self._known.get(key)
        if known and known[0] == stamp:
            return known[1]
        with open(file, "rb") as content:
            value = hashlib.file_digest(content, "sha256").hexdigest()
        if time.time() - info.st_ctime > _SETTLED_SECONDS:
            self._known[key] = [stamp, value]
            self._changed = True
        return value

    def save(self) -> None:
        if self._changed:
            write_atomically(self._path, json.dumps(self._known).encode())
            self._changed = False
