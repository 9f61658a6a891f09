"""The things that the analyst's code can read, and the state that each of them is in.

A read has a name that holds on any host, and that `flaf why` shows:

    file aux/sf.json                  relative to the analysis
    file $CORRECTIONS_PATH/sf.json    below a folder that a variable names
    folder aux matching *.json
    environment variable MY_SF
    package xgboost
"""

import os
import stat
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from glob import iglob

from FLAF.engine.core.fingerprint import digest
from FLAF.engine.records.manifest import READS, SNAPSHOTS
from FLAF.engine.storage.digests import DigestCache
from FLAF.engine.usercode.packages import is_own, location_of, package_digest
from FLAF.engine.usercode.variables import value_digest

FILE, FOLDER, VARIABLE, PACKAGE = "file ", "folder ", "environment variable ", "package "
MATCHING = " matching "
ABSENT, IS_FOLDER = "absent", "folder"
#: A larger file is known by its size and modification time, and is never shipped.
MAX_HASHED_BYTES = 1 << 28


def path_of(name: str) -> tuple[str, str]:
    """Returns the path in a read's name and, for a folder, the pattern. Either may be empty."""
    if name.startswith(FOLDER):
        path, _, pattern = name.removeprefix(FOLDER).rpartition(MATCHING)
        return path, pattern
    return name.removeprefix(FILE) if name.startswith(FILE) else "", ""


def variable_of(name: str) -> str:
    """Returns X for a read named "environment variable X" or "file $X/a", and otherwise ''."""
    path = path_of(name)[0]
    if path.startswith("$"):
        return path[1:].partition("/")[0]
    return name.removeprefix(VARIABLE) if name.startswith(VARIABLE) else ""


def copy_name(path: str) -> str:
    """Returns where a path lies among the copies that a bundle job is given."""
    return os.path.normpath(f"=root{path}" if path[0] == "/" else f"{path}/".replace("../", "=up/"))


def copied_path(name: str) -> str:
    """Returns the path for which `copy_name` gives `name`."""
    return name.removeprefix("=root") if name.startswith("=root/") else name.replace("=up", "..")


@dataclass(frozen=True)
class Host:
    """Finds the present state of a file, folder, variable or package on this machine."""

    #: Where a relative path is looked for: the analysis, then the folders of modules outside it.
    folders: tuple[str, ...]
    variables: Mapping[str, str]
    #: The packages that FLAF requires.
    dependencies: tuple[str, ...]
    digests: DigestCache

    def locate(self, path: str) -> str:
        """Returns the absolute form of a path in a read's name; empty if its variable is unset."""
        if path.startswith("$"):
            variable, _, rest = path[1:].partition("/")
            folder = self.variables.get(variable)
            return os.path.normpath(os.path.join(folder, rest)) if folder else ""
        candidates = [os.path.normpath(os.path.join(folder, path)) for folder in self.folders]
        return next(filter(os.path.exists, candidates), candidates[0])

    def state(self, name: str, location: str | None = None) -> str:
        """Returns a short text that changes whenever the thing read does.

        `location` is where a file or folder is, if not in the place that its name gives.
        """
        path, pattern = path_of(name)
        if path:
            location = self.locate(path) if location is None else location
            if not pattern:
                return self._file_state(location)
            return digest(sorted(matches(location, pattern))) if os.path.isdir(location) else ABSENT
        if name.startswith(VARIABLE):
            value = self.variables.get(variable := variable_of(name))
            return ABSENT if value is None else value_digest(variable, value)
        location = location_of(top := name.removeprefix(PACKAGE))
        if location is None:
            return ABSENT
        if is_own(location):
            return "own code"
        return package_digest(top, location, self.dependencies, self.digests)

    def _file_state(self, location: str) -> str:
        try:
            info = os.stat(location)
            if stat.S_ISDIR(info.st_mode):
                return IS_FOLDER
            if not stat.S_ISREG(info.st_mode):
                return "special file"
            if info.st_size > MAX_HASHED_BYTES:
                return f"{info.st_size} bytes of {int(info.st_mtime)}"
            return self.digests.sha256(location)[:16]
        except PermissionError:
            return "unreadable"
        except (OSError, ValueError):
            return ABSENT


def matches(folder: str, pattern: str) -> Iterator[str]:
    """Yields the names in `folder` that match a glob, without what Python and FLAF write there."""
    is_analysis = _has_bookkeeping(f"{folder}/data")
    for name in iglob(pattern, root_dir=folder, recursive=True):
        parts = name.split("/")
        if "__pycache__" in parts or READS in parts or (is_analysis and parts[0] == "output"):
            continue
        above = ("/".join((folder, *parts[: n + 1])) for n in range(min(len(parts), 2)))
        if not any(os.path.isdir(f"{path}/{SNAPSHOTS}") for path in above):
            yield name


def _has_bookkeeping(data: str) -> bool:
    return any(iglob(f"*/{SNAPSHOTS}", root_dir=data))
