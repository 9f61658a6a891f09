"""Where a dataset's files are to be looked for, and what is known of each one found."""

from dataclasses import dataclass
from typing import NamedTuple


@dataclass(frozen=True)
class InputFolder:
    """The files in `<mirror>/<name>` whose names match the regular expression `pattern`."""

    mirrors: tuple[str, ...]
    name: str
    pattern: str


@dataclass(frozen=True)
class InputSource:
    """A dataset as the configuration spells it. Its files are those of all entries together."""

    #: Per entry, the mirrors of one path, glob or URL.
    files: tuple[tuple[str, ...], ...] = ()
    directories: tuple[InputFolder, ...] = ()
    das_names: tuple[str, ...] = ()
    #: Shell patterns for files to leave out, matched with the end of a file's name.
    drop_files: tuple[str, ...] = ()
    #: The largest share of the dataset's bytes that `drop_files` may leave out.
    max_dropped_fraction: float = 0.05


class Found(NamedTuple):
    """A file before it has a key. The first five fields are those of an InputFile."""

    name: str
    replicas: tuple[str, ...]
    size: int
    events: int | None
    identity: str
    #: Equal for all names of one local file.
    inode: tuple[int, int] | None = None


class InputFile(NamedTuple):
    #: Unique in its dataset, safe as a file name, and the same for any mirror and checkout.
    key: str
    #: What to call it in a message.
    name: str
    #: Absolute paths and URLs, in the order to try them.
    replicas: tuple[str, ...]
    #: In bytes; 0 if the file could not be read.
    size: int
    events: int | None
    #: Follows the content, not the address or the time of the last change.
    identity: str
