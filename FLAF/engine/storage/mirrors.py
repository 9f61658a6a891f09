"""Several storages as one. A write goes to the first mirror that answers.

A mirror that was down may come back with an older file of the same name. So a write removes the
other mirrors' copies, and if it cannot reach them all it leaves a note with the time beside the
file. Of several copies, the one with the latest note is read; without notes, the first.
"""

import logging
import posixpath
import time
from collections import ChainMap
from collections.abc import Callable
from pathlib import Path
from typing import Any, BinaryIO, TypeVar

from FLAF.engine.storage.contract import Listing, Storage
from FLAF.engine.storage.local import adler32_of
from FLAF.engine.storage.remote.server import backoff
from FLAF.errors import FormatError, StorageError, StorageUnavailable

T = TypeVar("T")

_NOTE = ".v1.flaf-written"
#: A mirror that is down is skipped for this many times FLAF_STORAGE_BACKOFF, so it slows few calls.
_SKIP_PERIODS = 15

_log = logging.getLogger(__name__)


class Mirrors:
    def __init__(self, mirrors: dict[str, Storage]) -> None:
        self._mirrors = mirrors
        self._down: dict[str, tuple[float, str]] = {}

    def listing(self, folder: str) -> Listing:
        listings, outage = self._ask_all(lambda mirror: mirror.listing(folder))
        if not listings:
            raise StorageUnavailable(outage)
        tables: list[Any] = [listing.sizes for listing in listings.values()]
        newest = {}
        for note in {name for table in tables for name in table if name.endswith(_NOTE)}:
            name = note[1:].removesuffix(_NOTE)
            sizes = {r: found.sizes[name] for r, found in listings.items() if name in found.sizes}
            if len(set(sizes.values())) > 1:
                root = self._newest_first(list(sizes), posixpath.join(folder, name))[0]
                newest[name] = sizes[root]
        return Listing(ChainMap(newest, *tables), outage)

    def size(self, path: str) -> int | None:
        return next(iter(self._copies(path).values()), None)

    def read(self, path: str) -> bytes:
        return self._holders(path)[0].read(path)

    def open(self, path: str, adler32: str | None = None) -> Path | BinaryIO:
        # Not every mirror gives checksums, so all must answer: any of them may have a newer copy.
        return self._holders(path, need_all=True)[0].open(path, adler32)

    def fetch(self, path: str, scratch: Path, adler32: str | None = None) -> Path:
        holders = self._holders(path)
        if adler32 is None:
            return holders[0].fetch(path, scratch)
        # The newer copy may be on a mirror that is down now. Only the checksum can tell.
        faults = []
        for mirror in holders:
            try:
                file = mirror.fetch(path, scratch, adler32)
            except StorageError as error:
                faults.append(str(error))
                continue
            if file.is_relative_to(scratch) or adler32_of(file) == adler32:
                return file
            faults.append(f"{file} is an older or damaged copy.")
        raise StorageError(f"No mirror that answers has the right {path}. {' '.join(faults)}")

    def write(self, path: str, data: bytes) -> None:
        self._store(path, lambda mirror: mirror.write(path, data))

    def publish(self, source: Path, path: str, *, may_move: bool = False) -> None:
        self._store(path, lambda mirror: mirror.publish(source, path))

    def remove(self, path: str) -> None:
        _, outage = self._ask_all(lambda mirror: _remove_with_note(mirror, path))
        if outage:
            raise StorageUnavailable(f"{path} may still be on a mirror. {outage}")

    def _store(self, path: str, put: Callable[[Storage], None]) -> None:
        faults = []
        for root, chosen in self._mirrors.items():
            try:
                self._ask(root, put)
            except StorageUnavailable as error:
                faults.append(str(error))
                continue
            _, outage = self._ask_all(lambda mirror: _remove_with_note(mirror, path), but=root)
            if outage:
                chosen.write(_note(path), str(time.time_ns()).encode())
            return
        raise StorageUnavailable(" ".join(faults))

    def _copies(self, path: str, need_all: bool = False) -> dict[str, int]:
        """Return the size on each mirror that has the file, the newest first."""
        answers, outage = self._ask_all(lambda mirror: mirror.size(path))
        sizes = {root: size for root, size in answers.items() if size is not None}
        if outage and (need_all or not sizes):
            raise StorageUnavailable(outage)
        return {root: sizes[root] for root in self._newest_first(list(sizes), path)}

    def _holders(self, path: str, need_all: bool = False) -> list[Storage]:
        if holders := [self._mirrors[root] for root in self._copies(path, need_all)]:
            return holders
        raise StorageError(f"Cannot read {path}: it is on none of {', '.join(self._mirrors)}.")

    def _newest_first(self, roots: list[str], path: str) -> list[str]:
        def written(root: str) -> int:
            mirror = self._mirrors[root]
            text = b"0" if mirror.size(_note(path)) is None else mirror.read(_note(path))
            if not text.isdigit():
                raise FormatError(f"{root}/{_note(path)} is damaged. Delete it and {path}.")
            return int(text)

        return sorted(roots, key=written, reverse=True) if len(roots) > 1 else roots

    def _ask_all(self, ask: Callable[[Storage], T], but: str = "") -> tuple[dict[str, T], str]:
        """Return the answer of each mirror by root, and the errors of those that gave none."""
        answers, faults = {}, []
        for root in self._mirrors:
            try:
                if root != but:
                    answers[root] = self._ask(root, ask)
            except StorageUnavailable as error:
                faults.append(str(error))
        return answers, " ".join(faults)

    def _ask(self, root: str, ask: Callable[[Storage], T]) -> T:
        since, fault = self._down.get(root, (0.0, ""))
        if fault and time.monotonic() - since < _SKIP_PERIODS * backoff():
            raise StorageUnavailable(fault)
        try:
            answer = ask(self._mirrors[root])
        except StorageUnavailable as error:
            if not fault:
                _log.warning("The mirror %s is down, and may hold newer files. %s", root, error)
            self._down[root] = time.monotonic(), str(error)
            raise
        self._down.pop(root, None)
        return answer


def _note(path: str) -> str:
    folder, name = posixpath.split(path)
    return posixpath.join(folder, f".{name}{_NOTE}")


def _remove_with_note(mirror: Storage, path: str) -> None:
    for name in (path, _note(path)):
        # A mirror that may only be read refuses even to remove what it does not have.
        if mirror.size(name) is not None:
            mirror.remove(name)
