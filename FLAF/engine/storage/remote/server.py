"""The interface that XRootD and WebDAV both implement, with its errors, timeouts and retries."""

import random
from collections.abc import Callable, Sequence
from time import sleep
from typing import BinaryIO, NamedTuple, Protocol, TypeVar

from FLAF.engine.storage.credentials import numeric_variable
from FLAF.errors import StorageError, StorageUnavailable

T = TypeVar("T")

#: The pauses between tries, while a redirector learns that a file has been added or removed.
CATCH_UP_SECONDS = 0.01, 0.05, 0.2, 0.5
#: The first byte, and the one after the last.
Range = tuple[int, int]


class FileAbsent(StorageError):
    """The server says that there is no such file."""


class TransferDamaged(StorageError):
    """A transfer arrived short or with another checksum."""


def wrong_checksum(url: str, found: str | None, wanted: str) -> TransferDamaged:
    return TransferDamaged(
        f"{url} is damaged or an older copy: its Adler-32 is {found}, and its receipt has "
        f"{wanted}. Delete it, and run again."
    )


class AccessDenied(StorageUnavailable):
    """The server refuses the user, or its certificate is refused. Nothing is known of the file."""


class Stat(NamedTuple):
    size: int
    is_folder: bool
    #: When it was last changed, in seconds since 1970; 0 if the server does not say.
    modified: float = 0
    #: Whatever else the server offers that tells a file from its replacement, such as an ETag.
    tag: str = ""


class ServerFile(Protocol):
    """One copy of a file, which is either downloaded, or opened to read ranges of it."""

    #: Known once the file is open.
    size: int

    def download(self, target: BinaryIO) -> int | None:
        """Write the whole file to `target`. Return the size that the server announced, if any."""

    def open(self) -> "ServerFile":
        """Prepare for `read`, and return this same object."""

    def read(self, ranges: Sequence[Range]) -> list[bytes]:
        """Read ranges that are sorted, not empty, inside the file, and do not overlap."""

    def close(self) -> None: ...


class Server(Protocol):
    """A connection to a server. Each method takes an absolute path, and tries only once.

    Every method raises FileAbsent for a missing path, and StorageUnavailable without an answer.
    """

    def data_servers(self, path: str) -> list[str]:
        """Return the address of each server that may hold `path`, or none if that is unknown."""

    def stat(self, path: str) -> Stat: ...

    def entries(self, folder: str, strict: bool) -> dict[str, Stat]:
        """List a folder. With `strict`, raise unless the listing is known to be whole."""

    def checksum(self, path: str) -> str | None:
        """Return the Adler-32 in eight hexadecimal digits, or None if the server offers none."""

    def file(self, path: str, adler32: str | None = None) -> ServerFile:
        """Return a file to read. Raises TransferDamaged if the server gives another checksum."""

    def upload(self, source: BinaryIO, size: int, path: str) -> None:
        """Upload a file, and create its folders as needed."""

    def rename(self, path: str, target: str) -> None:
        """Rename a file, and replace the target if it exists."""

    def remove(self, path: str) -> None: ...


def timeout() -> float:
    """Return the seconds without an answer after which one request is given up."""
    return max(numeric_variable("FLAF_STORAGE_TIMEOUT", 60), 0.1)


def backoff() -> float:
    return numeric_variable("FLAF_STORAGE_BACKOFF", 2)


def retried(attempt: Callable[[], T]) -> T:
    """Call `attempt` again, with growing pauses, after no answer or a damaged transfer."""
    for failures in range(int(numeric_variable("FLAF_STORAGE_RETRIES", 3))):
        try:
            return attempt()
        except AccessDenied:
            raise
        except (StorageUnavailable, TransferDamaged):
            # Thousands of jobs that lost one server must not all come back at the same moment.
            sleep(min(backoff() * 2**failures, 300) * random.SystemRandom().uniform(0.5, 1))
    return attempt()
