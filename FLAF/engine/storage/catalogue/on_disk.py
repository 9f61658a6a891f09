"""Looks at local input files, and reads only those that changed since the last look."""

import errno
import os
import stat
from collections.abc import Mapping

from FLAF.engine.storage.catalogue.identity import UNREAD, by_ends, size_in
from FLAF.engine.storage.catalogue.records import Found
from FLAF.errors import ConfigError, StorageUnavailable

_ABSENT = {errno.ENOENT, errno.ENOTDIR, errno.ELOOP, errno.ENAMETOOLONG}


def look_at(name: str, replicas: tuple[str, ...], notes: Mapping[str, str]) -> tuple[Found, str]:
    """Identify a file by its first readable replica. Also return the note to keep for next time."""
    known = notes.get(name, "")
    identity, _, known_stamp = known.partition(" ")
    forbidden = False
    for path in replicas:
        try:
            info = os.stat(path)
            if not stat.S_ISREG(info.st_mode):
                raise ConfigError(f"{name} is not a file. For a folder, write {name}/*.root.")
            stamp = f"{info.st_ino} {info.st_size} {info.st_mtime_ns} {info.st_ctime_ns}"
            if stamp != known_stamp:
                with open(path, "rb") as file:
                    identity = by_ends(file)
                known = f"{identity} {stamp}"
        except PermissionError:
            forbidden = True
        except OSError as error:
            if error.errno not in _ABSENT:
                raise StorageUnavailable(f"Cannot look at {path}: {error.strerror}.") from None
        else:
            inode = (info.st_dev, info.st_ino)
            return Found(name, replicas, info.st_size, None, identity, inode), known
    if forbidden and known:
        # An expired AFS token reads as "permission denied", and must not make finished work stale.
        return Found(name, replicas, size_in(identity), None, identity), known
    return Found(name, replicas, 0, None, UNREAD), ""
