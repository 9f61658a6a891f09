"""Asks servers and Rucio about input files."""

from collections.abc import Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from FLAF.engine.storage.catalogue.identity import UNREAD, by_checksum, by_ends, size_in
from FLAF.engine.storage.catalogue.records import Found
from FLAF.engine.storage.locations import is_local, open_remote, open_storage, place_of
from FLAF.engine.storage.remote import rucio
from FLAF.engine.storage.remote.server import AccessDenied
from FLAF.errors import ConfigError, StorageError, StorageUnavailable

_PARALLEL_QUERIES = 16


def ask_servers(files: Mapping[str, tuple[str, ...]], known: Iterable[Found]) -> list[Found]:
    """Identifies each file, given by name with its replicas, at the first replica that has it."""
    identities = {file.name: file.identity for file in known}
    silent: dict[tuple[str, ...], StorageUnavailable] = {}
    with ThreadPoolExecutor(_PARALLEL_QUERIES) as pool:
        return list(pool.map(lambda n: _ask(n, files[n], identities.get(n, UNREAD), silent), files))


def ask_rucio(das_name: str) -> list[Found]:
    return [
        Found(
            file.name, file.replicas, file.size, file.events, by_checksum(file.size, file.adler32)
        )
        for file in rucio.dataset_files(das_name)
    ]


def _ask(
    name: str,
    replicas: tuple[str, ...],
    known: str,
    silent: dict[tuple[str, ...], StorageUnavailable],
) -> Found:
    # A local copy has no checksum, and every mirror must give the same identity.
    use_ends = any(map(is_local, replicas)) or ":ends:" in known
    silence = None
    for replica in replicas:
        server = place_of(replica).roots
        if server in silent:
            silence = silent[server]
            continue
        try:
            identity = _identify(replica, use_ends)
        except StorageUnavailable as error:
            silence = error
            if not isinstance(error, AccessDenied):
                silent[server] = error
            continue
        if identity is None:
            continue
        if silence and ":adler32:" in known and ":ends:" in identity:
            break  # Only the silent mirror could tell whether the file has changed.
        return Found(name, replicas, size_in(identity), None, identity)
    if silence:
        raise silence
    return Found(name, replicas, 0, None, UNREAD)


def _identify(replica: str, use_ends: bool) -> str | None:
    roots, path = place_of(replica)
    storage = open_storage(roots)
    size = storage.size(path)
    if size is None:
        return None
    if size == 0 and not is_local(replica) and open_remote(roots[0]).is_folder(path):
        raise ConfigError(f"{replica} is not a file. For a folder, write {replica}/*.root.")
    try:
        if not use_ends and (checksum := open_remote(roots[0]).checksum(path)):
            return by_checksum(size, checksum)
        source = storage.open(path)
        with source.open("rb") if isinstance(source, Path) else source as file:
            return by_ends(file)
    except StorageUnavailable:
        raise
    except StorageError as error:
        # The file is there, so a failed read says nothing of what it holds.
        raise StorageUnavailable(str(error)) from None
