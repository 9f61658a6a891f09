"""Hashes a branch's inputs that FLAF does not produce: its branch data and external files."""

import hashlib
import os
import stat
from pathlib import Path
from typing import Any

import luigi

from FLAF.engine.core.fingerprint import canonical, digest
from FLAF.engine.storage.digests import DigestCache
from FLAF.engine.storage.locations import open_storage
from FLAF.engine.usercode.reads import MAX_HASHED_BYTES
from FLAF.errors import InputError, UsageError
from FLAF.lawbridge.files import DirectoryTarget
from FLAF.lawbridge.workflows.places import leaves, local_path, place_of


def json_values(value: Any, texts: list[str]) -> Any:
    """Return branch data as JSON values. Its strings, which may name files, go in `texts` too."""
    return canonical(value, texts, _array_or_target)


def _array_or_target(value: Any) -> Any:
    if hasattr(value, "tolist"):
        return value.tolist()
    if isinstance(value, luigi.Target):
        return local_path(value) or str(place_of(value))
    raise UsageError(
        f"FLAF cannot tell when a {type(value).__name__} in the branch data changes. Use numbers, "
        "strings, paths, lists, dicts and dataclasses of them."
    )


def file_digest(path: str, digests: DigestCache) -> str | None:
    """Returns the digest of a local file, or None if there is no such file."""
    try:
        info = os.stat(path)
    except (FileNotFoundError, NotADirectoryError, ValueError):
        return None
    except OSError as error:
        if len(max(path.split("/"), key=len).encode()) > 255 or len(path) > 4000:
            return None  # the string is not a valid path
        raise InputError(f"Cannot access {path}: {error.strerror}.") from None
    if not stat.S_ISREG(info.st_mode):
        return None
    if info.st_size > MAX_HASHED_BYTES:
        return f"{info.st_size} {info.st_mtime_ns}"
    try:
        return digests.sha256(path)
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from None


def outputs_digest(task: Any, digests: DigestCache) -> str:
    """Returns a digest of the content of an ordinary law task's outputs."""
    if isinstance(task, luigi.WrapperTask):
        return digest([outputs_digest(other, digests) for other in leaves(task.requires())])
    return digest([_target_digest(target, digests) for target in leaves(task.output())])


def _target_digest(target: Any, digests: DigestCache) -> Any:
    if path := local_path(target):
        if not os.path.isdir(path):
            return file_digest(path, digests)
        files = sorted(str(file) for file in Path(path).rglob("*") if ".flaf-" not in file.name)
        return [(file[len(path) :], file_digest(file, digests)) for file in files]
    if isinstance(target, DirectoryTarget):
        return [(name, _target_digest(target.child(name), digests)) for name in target.files()]
    place = place_of(target)
    if len(place.roots) == 1 and place.roots[0].startswith("/"):
        return file_digest(str(place), digests)
    storage = open_storage(place.roots)
    size = storage.size(place.path)
    if size is None or size > MAX_HASHED_BYTES:
        return size
    return hashlib.sha256(storage.read(place.path)).hexdigest()
