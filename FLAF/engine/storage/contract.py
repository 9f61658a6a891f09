"""The interface of all storage. Present, absent and "did not answer" are different answers."""

from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO, Protocol

from FLAF.errors import UsageError


@dataclass(frozen=True)
class Listing:
    #: The size of each entry by name; a folder's is 0.
    sizes: Mapping[str, int]
    #: Why the listing may lack entries, if one of several mirrors did not answer.
    outage: str = ""


def closing_source(source: Path | BinaryIO) -> AbstractContextManager[Path | BinaryIO]:
    """Wrap the result of `Storage.open` for a `with` that closes it: servers limit open files."""
    return nullcontext(source) if isinstance(source, Path) else source


class Storage(Protocol):
    """Files under one root, by relative path. Safe to use from several threads.

    Every method raises StorageUnavailable if the storage does not answer, and StorageError if it
    refuses, if a transfer arrives damaged, or if a file to be read is absent. Nothing is cached.
    """

    def listing(self, folder: str) -> Listing:
        """List a folder. One that does not exist is empty."""

    def size(self, path: str) -> int | None:
        """Return a file's size, None if it is absent, and 0 for a folder."""

    def read(self, path: str) -> bytes: ...

    def open(self, path: str, adler32: str | None = None) -> Path | BinaryIO:
        """Open a file for uproot to read parts of. A server's copy must have the checksum given."""

    def fetch(self, path: str, scratch: Path, adler32: str | None = None) -> Path:
        """Return a local file to read: the file itself, or a verified copy in `scratch`."""

    def write(self, path: str, data: bytes) -> None:
        """Write a file atomically, and create its folders as needed."""

    def publish(self, source: Path, path: str, *, may_move: bool = False) -> None:
        """Store a local file atomically. With `may_move`, `source` may be moved and not copied."""

    def remove(self, path: str) -> None:
        """Removes a file, if it is there."""


def split_url(url: str) -> tuple[str, str]:
    """Split a URL into `scheme://host:port` and the path with one leading slash."""
    scheme, _, rest = url.partition("://")
    host, _, path = rest.partition("/")
    return f"{scheme}://{host}", "/" + path.lstrip("/")


@contextmanager
def needing_extra(extra: str, packages: str, purpose: str) -> Iterator[None]:
    """Turn a failed import into an error that gives the pip command to fix it."""
    try:
        yield
    except ModuleNotFoundError as error:
        raise UsageError(
            f"{purpose} needs the package {error.name}. Run `pip install {packages}`, or "
            f'`pip install ".[{extra}]"` in the FLAF checkout.'
        ) from None
