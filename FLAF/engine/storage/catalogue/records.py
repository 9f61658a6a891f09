"""Where to look for a dataset's files, what is known of each, and what the last search found."""

import json
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from FLAF.engine.storage.local import write_atomically
from FLAF.errors import FormatError, check_version

_VERSION = 1


@dataclass(frozen=True)
class InputFolder:
    """The files in `<mirror>/<name>` whose names match the regular expression `pattern`."""

    mirrors: tuple[str, ...]
    name: str
    pattern: str


@dataclass(frozen=True)
class InputSource:
    """Where the configuration says a dataset's files are. It has the files of all entries."""

    #: Per entry, the mirrors of one path, glob or URL.
    files: tuple[tuple[str, ...], ...] = ()
    directories: tuple[InputFolder, ...] = ()
    das_names: tuple[str, ...] = ()
    #: Shell patterns for files to leave out, matched with the end of a file's name.
    drop_files: tuple[str, ...] = ()
    #: The largest share of the dataset's bytes that `drop_files` may leave out.
    max_dropped_fraction: float = 0.05


class ListedFile(NamedTuple):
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
    #: A text that changes with the file's content, but not with its address or modification time.
    identity: str


@dataclass
class SavedSearch:
    """What a search for a dataset's files found, which is saved for the next search."""

    #: Per entry and file name, "<identity> <inode, size, mtime and ctime when it was taken>".
    local: dict[str, dict[str, str]] = field(default_factory=dict)
    #: Per entry, the files that a server or Rucio listed.
    remote: dict[str, list[ListedFile]] = field(default_factory=dict)
    #: Per entry, when they were listed, in seconds since 1970.
    asked: dict[str, float] = field(default_factory=dict)
    #: Per remote file, its state on the server when it was identified. FLAF 0.1.0 kept none.
    stamps: dict[str, str] | None = field(default_factory=dict)
    #: Per DAS name, the files that DBS does not list as valid. Absent if DBS was not asked.
    invalid: dict[str, list[str]] = field(default_factory=dict)


def load_search(path: Path, *, refresh: bool) -> SavedSearch:
    """Return the saved search, or an empty one if the file is absent, or damaged with `refresh`."""
    try:
        stored = json.loads(path.read_bytes())
        check_version(stored["version"], _VERSION, path)
        remote = {
            entry: [ListedFile(name, tuple(replicas), *rest) for name, replicas, *rest in files]
            for entry, files in stored["remote"].items()
        }
        asked = dict.fromkeys(remote, path.stat().st_mtime) | stored.get("asked", {})
        invalid = dict(stored.get("invalid", {}))
        return SavedSearch(dict(stored["local"]), remote, asked, stored.get("stamps"), invalid)
    except FileNotFoundError:
        return SavedSearch()
    except (ValueError, KeyError, TypeError, AttributeError):
        if refresh:
            return SavedSearch()
        raise FormatError(f"{path} is damaged. Run with --refresh-inputs to rebuild it.") from None


def save_search(path: Path, search: SavedSearch) -> None:
    stored = {"version": _VERSION, **vars(search)}
    write_atomically(path, json.dumps(stored).encode())
