"""What a protocol must offer. Each call is one attempt, and takes an absolute path."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import BinaryIO, NamedTuple, Protocol

from FLAF.errors import StorageError, StorageUnavailable, UsageError

#: The first byte, and the one after the last.
Range = tuple[int, int]


class Absent(StorageError):
    """The server says that there is no such file."""


class Damaged(StorageError):
    """A transfer arrived short or with another checksum."""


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


class Server(Protocol):
    """Every method raises Absent for a missing path, and StorageUnavailable without an answer."""

    def data_servers(self, path: str) -> list[str]:
        """Return the address of each server that may hold `path`, or none if that is unknown."""

    def stat(self, path: str) -> Stat: ...

    def entries(self, folder: str) -> dict[str, Stat]: ...

    def checksum(self, path: str) -> str | None:
        """Return the Adler-32 in eight hexadecimal digits, or None if the server offers none."""

    def open(self, path: str) -> RangeReader: ...

    def download(self, path: str, target: BinaryIO) -> int | None:
        """Returns the size that the server announced, if it did."""

    def upload(self, source: BinaryIO, size: int, path: str) -> None:
        """Upload a file, and create its folders as needed."""

    def rename(self, path: str, target: str) -> None:
        """Rename a file, and replace the target if it exists."""

    def remove(self, path: str) -> None: ...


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
