"""Opens an input file on a worker, and makes sure that it is the file that was planned."""

from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO, cast

from FLAF.engine.storage.catalogue import das
from FLAF.engine.storage.catalogue.identity import by_ends, by_name, checksum_in
from FLAF.engine.storage.catalogue.records import InputFile
from FLAF.engine.storage.locations import is_local, place_of
from FLAF.engine.storage.remote.file import RemoteFile
from FLAF.engine.storage.remote.server import FileAbsent
from FLAF.engine.storage.remote.storage import RemoteStorage
from FLAF.errors import InputError, StorageError, StorageUnavailable

#: Servers that gave this process an error. They are tried last, so a job waits for each only once.
_failed: set[tuple[str, ...]] = set()


def open_input(file: InputFile) -> Path | BinaryIO:
    """Open the first replica that still has the file's identity, for `uproot.open`.

    If no replica of a DAS file can be read, Rucio is asked again, and then the global redirector.
    The caller closes what is not a path. If a server fails later, reads go on from the next one.
    Raises InputError if every replica is absent, unreadable or changed, and StorageUnavailable
    if one did not answer. Both name the file.
    """
    return cast(Path | BinaryIO, _open_first(file, _replicas(file)))


def _replicas(file: InputFile) -> Iterator[str]:
    yield from sorted(file.replicas, key=lambda replica: place_of(replica).roots in _failed)
    # A name like /store/... with only remote replicas is a logical file name from DAS.
    if file.name.startswith("/") and not any(map(is_local, file.replicas)):
        yield from (url for url in das.other_replicas(file.name) if url not in file.replicas)


def _open_first(file: InputFile, replicas: Iterator[str]) -> Path | RemoteFile:
    faults = []
    kind: type[InputError | StorageUnavailable] = InputError
    for replica in replicas:
        try:
            if is_local(replica):
                return _open_local(replica, file)
            return _open_remote(replica, file, replicas)
        except InputError as error:
            faults.append(str(error))
        except (FileAbsent, FileNotFoundError, NotADirectoryError):
            faults.append(f"{replica} does not exist.")
        except PermissionError:
            faults.append(f"{replica} may not be read.")
        except OSError as error:
            faults.append(f"{replica}: {error.strerror}.")
            kind = StorageUnavailable
        except StorageError as error:
            faults.append(str(error))
            kind = StorageUnavailable
            _failed.add(place_of(replica).roots)
    raise kind(f"Cannot read the input file {file.name}: {' '.join(faults) or 'no copy is left.'}")


def _open_local(path: str, file: InputFile) -> Path:
    with open(path, "rb") as stream:
        if by_ends(stream) != file.identity:
            raise _changed(path)
    return Path(path)


def _open_remote(url: str, file: InputFile, later: Iterator[str]) -> RemoteFile:
    (root,), path = place_of(url)
    storage = RemoteStorage(root)
    stream = cast(RemoteFile, storage.open(path))
    try:
        if checksum := checksum_in(file.identity):
            same = stream.size == file.size and storage.checksum(path) in (checksum, None)
        elif file.identity == by_name(file.size, file.name):
            same = stream.size == file.size
        else:
            same = by_ends(stream) == file.identity
        if not same:
            raise _changed(url)
    except BaseException:
        stream.close()
        raise
    others = (replica for replica in later if not is_local(replica))
    stream.substitute = lambda: cast(RemoteFile, _open_first(file, others))
    stream.seek(0)
    return stream


def _changed(replica: str) -> InputError:
    return InputError(
        f"{replica} has changed since the inputs were listed. "
        "Run again; for a dataset from Rucio, with --refresh-inputs."
    )
