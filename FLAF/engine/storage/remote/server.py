"""What a protocol must offer. Each call is one attempt, and takes an absolute path."""

from collections.abc import Sequence
from typing import BinaryIO, NamedTuple, Protocol

from FLAF.errors import StorageError, StorageUnavailable

#: The first byte, and the one after the last.
Range = tuple[int, int]


class Absent(StorageError):
    """The server says that there is no such file."""


class Damaged(StorageError):
    """A transfer arrived short or with another checksum."""


def other_copy(url: str, found: str | None, wanted: str) -> Damaged:
    return Damaged(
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


class RangeReader(Protocol):
    """One open file."""

    size: int

    def read(self, ranges: Sequence[Range]) -> list[bytes]:
        """Read ranges that are sorted, not empty, inside the file, and do not overlap."""

    def close(self) -> None: ...


class File(Protocol):
    def open(self) -> RangeReader: ...

    def download(self, target: BinaryIO) -> int | None:
        """Returns the size that the server announced, if it did."""


class Server(Protocol):
    """Every method raises Absent for a missing path, and StorageUnavailable without an answer."""

    def data_servers(self, path: str) -> list[str]:
        """Return the address of each server that may hold `path`, or none if that is unknown."""

    def stat(self, path: str) -> Stat: ...

    def entries(self, folder: str, strict: bool) -> dict[str, Stat]:
        """List a folder. With `strict`, raise unless the listing is known to be whole."""

    def checksum(self, path: str) -> str | None:
        """Return the Adler-32 in eight hexadecimal digits, or None if the server offers none."""

    def file(self, path: str, adler32: str | None = None) -> File:
        """Return a file to read. Raises Damaged if the server says it has another checksum."""

    def upload(self, source: BinaryIO, size: int, path: str) -> None:
        """Upload a file, and create its folders as needed."""

    def rename(self, path: str, target: str) -> None:
        """Rename a file, and replace the target if it exists."""

    def remove(self, path: str) -> None: ...
