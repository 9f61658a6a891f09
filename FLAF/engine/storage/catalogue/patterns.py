"""Expands globs and folder patterns. Unlike `glob`, it never skips a folder it cannot list."""

import fnmatch
import os
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass

from FLAF.engine.storage.locations import is_local, join
from FLAF.engine.storage.remote.server import Stat
from FLAF.engine.storage.remote.storage import RemoteStorage
from FLAF.errors import ConfigError, StorageUnavailable

_WILDCARD = re.compile(r"[*?]|\[.+\]")
_MAX_DEPTH = 40

#: Tests a name against one part of a pattern, between slashes. None is `**`: any depth of folders.
Level = Callable[[str], object] | None


@dataclass(frozen=True)
class FileSearch:
    """Files to look for below one folder. With no levels, `start` is the file itself."""

    start: str
    levels: tuple[Level, ...] = ()


def has_wildcard(text: str) -> bool:
    return _WILDCARD.search(text) is not None


def glob_search(pattern: str) -> FileSearch:
    parts = pattern.split("/")
    fixed = next((i for i, part in enumerate(parts) if has_wildcard(part)), len(parts))
    rest = [part for part in parts[fixed:] if part]
    if rest[-1:] == ["**"]:
        rest.append("*")
    start = "/".join(parts[:fixed]) or ("/" if fixed else ".")
    return FileSearch(start, tuple(map(_glob_level, rest)))


def folder_search(folder: str, pattern: str) -> FileSearch:
    try:
        regex = re.compile(pattern)
    except re.error as error:
        raise ConfigError(
            f"fileNamePattern {pattern!r} is not a regular expression ({error}). "
            r"Write, for example, 'nano_.*\.root'."
        ) from None

    def matches(name: str) -> object:
        # A pattern may give only the start of a name, but must not then take in logs or backups.
        found = regex.match(name) if name.endswith(".root") else regex.fullmatch(name)
        return found and not name.startswith(".")

    return FileSearch(folder, (matches,))


def matches_below(root: str, levels: Sequence[Level], listed: dict[str, Stat]) -> list[str]:
    """Return the paths, relative to the folder `root`, of the files that match the `levels`.

    The size and time that a server reports for each entry are added to `listed`, by URL.
    """
    return list(dict.fromkeys(_walk(root, "", levels, listed)))


def _glob_level(part: str) -> Level:
    if part == "**":
        return None
    visible = "" if part.startswith(".") else r"(?!\.)"
    return re.compile(visible + fnmatch.translate(part)).match


def _walk(
    root: str, folder: str, levels: Sequence[Level], listed: dict[str, Stat]
) -> Iterator[str]:
    if folder.count("/") > _MAX_DEPTH:
        raise ConfigError(f"{root} has folders over {_MAX_DEPTH} deep. Does a link form a loop?")
    level, rest = levels[0], levels[1:]
    entries = _entries(root, folder, listed)
    if level is None:
        yield from _walk(root, folder, rest, listed)
        for name, is_folder in entries.items():
            if is_folder and not name.startswith("."):
                yield from _walk(root, f"{folder}{name}/", levels, listed)
    elif rest:
        for name, is_folder in entries.items():
            if is_folder and level(name):
                yield from _walk(root, f"{folder}{name}/", rest, listed)
    else:
        yield from [folder + n for n, is_folder in entries.items() if not is_folder and level(n)]


def _entries(root: str, folder: str, listed: dict[str, Stat]) -> Mapping[str, bool]:
    """List a folder, and return whether each entry is a folder."""
    if not is_local(root):
        stats, url = RemoteStorage(root).entries(folder), join(root, folder)
        listed.update((url + name, stat) for name, stat in stats.items())
        return {name: stat.is_folder for name, stat in stats.items()}
    path = os.path.join(root, folder)
    try:
        with os.scandir(path) as entries:
            return {entry.name: entry.is_dir() for entry in entries}
    except (FileNotFoundError, NotADirectoryError):
        return {}
    except OSError as error:
        raise StorageUnavailable(f"Cannot list {path}: {error.strerror}.") from None
