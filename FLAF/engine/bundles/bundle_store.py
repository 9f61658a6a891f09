"""Archives on storage. An archive is complete only if its checksum file gives its size."""

import json
import shutil
import tempfile
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from FLAF.engine.core.graph import Place
from FLAF.engine.storage.digests import sha256_of
from FLAF.engine.storage.locations import open_storage
from FLAF.errors import FormatError, StorageError, check_version

_FORMAT = 1


class ChecksummedFile(NamedTuple):
    """A file on storage, with the size and checksum by which a worker verifies it."""

    place: Place
    sha256: str
    size: int
    unpacked_size: int = 0


#: A function of (step, era) that puts the bundles for those jobs on storage, and returns them.
Bundles = Callable[[str, str], Sequence[ChecksummedFile]]


def checksum_file(archive: Place) -> Place:
    return archive.folder.join(f".{archive.name}.json")


def find(place: Place) -> ChecksummedFile | None:
    """Return the archive at `place`, or None unless it was stored whole and still has its size."""
    storage, record = open_storage(place.roots), checksum_file(place)
    if storage.size(record.path) is None:
        return None
    try:
        values = json.loads(storage.read(record.path))
    except ValueError:
        return None
    check_version(values["format"], _FORMAT, record)
    if storage.size(place.path) != values["size"]:
        return None
    return ChecksummedFile(place, values["sha256"], values["size"], values["unpacked_size"])


def ensure(place: Place, write: Callable[[Path], int]) -> ChecksummedFile:
    """Publishes an archive unless it is there. `write` makes it, and returns its unpacked size."""
    if found := find(place):
        return found
    storage = open_storage(place.roots)
    try:
        with tempfile.TemporaryDirectory(prefix="flaf-bundle-") as scratch:
            path = Path(scratch, place.name)
            unpacked_size = write(path)
            shipped = ChecksummedFile(place, sha256_of(path), path.stat().st_size, unpacked_size)
            storage.remove(checksum_file(place).path)
            storage.publish(path, place.path)
    except OSError as error:
        raise StorageError(
            f"Cannot pack {place.name} in {tempfile.gettempdir()}: {error}. If that disk is full, "
            "set TMPDIR to another."
        ) from None
    values = {"format": _FORMAT, **shipped._asdict()}
    del values["place"]
    storage.write(checksum_file(place).path, json.dumps(values).encode())
    return shipped


def copy_intact(archive: ChecksummedFile, target: Path) -> bool:
    """Copies a published archive to a local file. False if it is gone or damaged."""
    with suppress(StorageError), tempfile.TemporaryDirectory(dir=target.parent) as scratch:
        storage = open_storage(archive.place.roots)
        shutil.copyfile(storage.fetch(archive.place.path, Path(scratch)), target)
        return sha256_of(target) == archive.sha256
    return False


def withdraw_if_damaged(place: Place) -> None:
    """Remove the checksum file of a damaged archive, so that the archive is built again."""
    with suppress(StorageError, FormatError, OSError), tempfile.TemporaryDirectory() as scratch:
        storage, found = open_storage(place.roots), find(place)
        if found and sha256_of(storage.fetch(place.path, Path(scratch))) != found.sha256:
            storage.remove(checksum_file(place).path)
