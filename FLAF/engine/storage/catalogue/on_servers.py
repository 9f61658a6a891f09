"""Identifies input files on servers, and keeps track of the servers that are down."""

import os
import threading
import time
from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path

from FLAF.engine.storage.catalogue.identity import UNREAD, by_checksum, by_ends, size_in
from FLAF.engine.storage.catalogue.records import ListedFile
from FLAF.engine.storage.locations import is_local, open_storage, place_of
from FLAF.engine.storage.remote.server import AccessDenied, Stat
from FLAF.engine.storage.remote.storage import RemoteStorage
from FLAF.errors import ConfigError, StorageError, StorageUnavailable

#: With many more checksum queries at once, an XRootD server makes the client wait 30 seconds.
PARALLEL_QUERIES = 8
#: Servers give times in whole seconds, by their own clocks. A file that is newer than this many
#: seconds could change again unnoticed, so it is identified again by the next run.
_SETTLED_SECONDS = 60


@dataclass
class ServerStatus:
    """What one command has learnt of servers, shared by all its datasets."""

    #: The servers that did not answer, so that the command waits for each only once.
    unavailable: dict[tuple[str, ...], StorageUnavailable] = field(default_factory=dict)
    #: By reason and dataset, the date of each saved file list that was used in place of a new one.
    remembered: dict[str, dict[str, float]] = field(default_factory=dict)
    #: By dataset, the files that are left out because DBS does not list them as valid.
    invalid: dict[str, list[str]] = field(default_factory=dict)
    dbs_is_down: bool = False
    #: Limits all datasets together to `PARALLEL_QUERIES` at a time.
    _slots: threading.Semaphore = field(
        default_factory=lambda: threading.Semaphore(PARALLEL_QUERIES)
    )

    @contextmanager
    def asking(self, address: str) -> Iterator[None]:
        """Raise at once for a server that did not answer before, and note one that does not now."""
        server = place_of(address).roots
        with self._slots:
            if server in self.unavailable:
                raise StorageUnavailable(str(self.unavailable[server]))
            try:
                yield
            except StorageUnavailable as error:
                if not isinstance(error, AccessDenied) and not is_local(address):
                    self.unavailable[server] = error
                raise


class RemoteIdentifier:
    """Identifies remote files, and asks for a checksum only where size or time have changed."""

    def __init__(self, servers: ServerStatus, known: Mapping[str, str], stamps: Mapping[str, str]):
        """`known` and `stamps` have each file's saved identity and `_stamp`, by file name."""
        self._servers, self._known, self._stamps = servers, known, stamps
        #: What listings have said of files, by URL.
        self.listed: dict[str, Stat] = {}
        #: The stamps to keep for the next run, by file name.
        self.stamps: dict[str, str] = {}
        #: A file older than this time keeps its saved identity without a stamp, if its size agrees.
        self.trusted_until = 0.0

    def identify(
        self, files: Mapping[str, tuple[str, ...]]
    ) -> dict[str, ListedFile | StorageUnavailable]:
        """Identify each file, given by name with its replicas, at the first replica that has it."""
        answers: dict[str, ListedFile | StorageUnavailable] = {}
        for name, replicas in files.items():
            stat = self.listed.get(replicas[0])
            if stat and self._is_unchanged(name, replicas, stat):
                answers[name] = ListedFile(name, replicas, stat.size, None, self._known[name])
        if rest := {name: replicas for name, replicas in files.items() if name not in answers}:
            with ThreadPoolExecutor(PARALLEL_QUERIES) as pool:
                answers.update(zip(rest, pool.map(self._ask, rest, rest.values()), strict=True))
        return answers

    def _is_unchanged(self, name: str, replicas: tuple[str, ...], stat: Stat) -> bool:
        """Say whether a file's saved identity still holds. If so, keep its stamp to be saved."""
        known, stamp = self._known.get(name, UNREAD), _stamp(replicas, stat)
        if known == UNREAD or not stamp or size_in(known) != stat.size:
            return False
        if stamp != self._stamps.get(name) and stat.modified > self.trusted_until:
            return False
        self.stamps[name] = stamp
        return True

    def _ask(self, name: str, replicas: tuple[str, ...]) -> ListedFile | StorageUnavailable:
        known = self._known.get(name, UNREAD)
        # A local copy has no checksum, and every mirror must give the same identity.
        use_ends = any(map(is_local, replicas)) or ":ends:" in known
        failure = None
        for replica in replicas:
            try:
                with self._servers.asking(replica):
                    if (stat := self.listed.get(replica) or _stat(replica)) is None:
                        continue
                    if self._is_unchanged(name, replicas, stat):
                        return ListedFile(name, replicas, stat.size, None, known)
                    identity = _identity(replica, stat, use_ends)
            except StorageUnavailable as error:
                failure = error
                continue
            if failure and ":adler32:" in known and ":ends:" in identity:
                break  # Only the mirror that is down could tell whether the file has changed.
            if stamp := _stamp(replicas, stat):
                self.stamps[name] = stamp
            return ListedFile(name, replicas, size_in(identity), None, identity)
        return failure or ListedFile(name, replicas, 0, None, UNREAD)


def _stamp(replicas: tuple[str, ...], stat: Stat) -> str:
    """Return a text that changes with the file, or "" if its time is unknown or too recent."""
    if not 0 < stat.modified < time.time() - _SETTLED_SECONDS:
        return ""
    # A new mirror may call for another kind of identity.
    return f"{stat.modified:.0f} {stat.tag} {len(replicas)}"


def _stat(replica: str) -> Stat | None:
    (root,), path = place_of(replica)
    if not is_local(replica):
        return RemoteStorage(root).stat(path)
    if open_storage((root,)).size(path) is not None:
        with suppress(FileNotFoundError):
            info = os.stat(replica)
            return Stat(info.st_size, os.path.isdir(replica), info.st_ctime, str(info.st_ino))
    return None


def _identity(replica: str, stat: Stat, use_ends: bool) -> str:
    roots, path = place_of(replica)
    if stat.is_folder:
        raise ConfigError(f"{replica} is not a file. For a folder, write {replica}/*.root.")
    try:
        if not use_ends and (checksum := RemoteStorage(roots[0]).checksum(path)):
            return by_checksum(stat.size, checksum)
        source = open_storage(roots).open(path)
        with source.open("rb") if isinstance(source, Path) else source as file:
            return by_ends(file)
    except StorageUnavailable:
        raise
    except StorageError as error:
        # The file is there, so a failed read says nothing of what it holds. Nor is its server down.
        raise AccessDenied(str(error)) from None
