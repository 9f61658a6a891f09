"""What every storage offers. Present, absent and "did not answer" are three different answers."""

from collections.abc import Mapping
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO, Protocol


@dataclass(frozen=True)
class Listing:
    #: The size of each entry by name; a folder's is 0.
    sizes: Mapping[str, int]
    #: Why the listing may lack entries, if one of several mirrors did not answer.
    outage: str = ""


def closing_source(source: Path | BinaryIO) -> AbstractContextManager[Path | BinaryIO]:
    """For what `Storage.open` returns: a server allows only so many open files."""
    return nullcontext(source) if isinstance(source, Path) else source


class Storage(Protocol):
    """Files under one root, by relative path. Safe to use from several threads.

    Every method raises StorageUnavailable if the storage does not answer, and StorageError if it
    refuses, if a transfer arrives damaged, or if a file to be read is absent. Nothing is cached.
    """

    def listing(self, folder: str) -> Listing:
        """Empty for a folder that does not exist."""

    def size(self, path: str) -> int | None:
        """None if the file is absent, and 0 for a folder."""

    def read(self, path: str) -> bytes: ...

    def open(self, path: str, adler32: str | None = None) -> Path | BinaryIO:
        """Open a file for uproot to read parts of. A server's copy must have the checksum given."""

    def fetch(self, path: str, scratch: Path, adler32: str | None = None) -> Path:
        """A local file to read and not to change: the file itself, or a checked copy in scratch."""

    def write(self, path: str, data: bytes) -> None:
        """Creates folders as needed, and replaces the file whole or not at all."""

    def publish(self, source: Path, path: str) -> None:
        """As `write`, from a local file that may be moved away."""

    def remove(self, path: str) -> None:
        """Removes a file, if it is there."""
