"""Tells which of a unit's folders a path lies in, and names it in a way that holds on any host."""

import os
import re
import tempfile
from collections.abc import Mapping
from functools import lru_cache
from typing import NamedTuple

from FLAF.engine.usercode.packages import is_own
from FLAF.engine.usercode.reads import copied_path

#: Files in these folders describe the machine, and are never recorded as reads.
_MACHINE = re.compile(r"/(proc|sys|etc|run/user|dev(?!/shm/))/")
#: Files in these folders are recorded if the analyst's code reads them, but not if a package does.
_SYSTEM = ("/usr/", "/lib/", "/lib64/", "/bin/", "/sbin/", "/System/", "/Library/")


class UnitFolders(NamedTuple):
    #: The analysis, which in a bundle job is the folder of the unpacked bundles.
    analysis: str
    snapshot: str
    #: Maps the analyst's name for each auxiliary file to the file's path in the snapshot.
    frozen: Mapping[str, str]
    #: The unit's temporary folder, and its subfolder in which a workflow's branch runs.
    scratch: str
    work: str
    #: In a bundle job, the copies of what the code is known to read. Otherwise empty.
    copies: str
    #: Maps each variable that the code has read to the folder it names. It grows as the code runs.
    of_variables: dict[str, str]
    #: Maps the target of each link that the code has resolved to the link's name. It grows too.
    of_links: dict[str, str]

    def in_frozen_copy(self, given: str, full: str) -> str | None:
        """Returns the original's path if `given` starts in a copy of the analysis, else None."""
        snapshot, work, copies = self.snapshot, self.work, self.copies
        if copies and is_in(full, copies):
            return copied_path(os.path.relpath(full, copies))
        start = given if os.path.isabs(given) else f"{os.getcwd()}/{given}"
        if is_in(start, work):
            return os.path.relpath(full, work)
        if is_in(start, snapshot) or is_in(full, os.path.dirname(snapshot)):
            return os.path.relpath(full, snapshot)
        return None

    def needs_no_redirect(self, full: str, path: str, pattern: str) -> bool:
        """Whether the snapshot or the working folder can serve this read without redirection."""
        in_work = is_in(full, self.work)
        if not (in_work or is_in(full, self.snapshot)) or not os.path.lexists(full):
            return False
        if not pattern:
            return True
        # A workflow's folder starts with links to the frozen files. Any other file is its own.
        made = (entry.is_file(follow_symlinks=False) for entry in os.scandir(full))
        return in_work and (path == "." or any(list(made)))

    def is_system_path(self, full: str, by_package: bool) -> bool:
        """Whether a path belongs to the machine, the job or a library, and so is no input."""
        if _MACHINE.match(f"{full}/") or is_in(full, self.scratch):
            return True
        analysis = self.analysis
        if self.copies and not is_in(full, analysis):
            job = os.path.dirname(analysis)
            own = is_in(full, job) and not is_in(full, self.of_variables.get("HOME", analysis))
            if own or full == tempfile.gettempdir():
                return True
        if by_package and not is_in(full, analysis):
            hidden = "/." in self.name(full)  # as in ~/.cache and ~/.config
            if hidden or f"{full}/".startswith(_SYSTEM):
                return True
        return not is_own(full) and not full.endswith(".dist-info/RECORD")

    def name(self, full: str) -> str:
        """Returns a path relative to the analysis folder or a $VARIABLE, if it lies under one."""
        starts = {target: f"{link}/" for target, link in self.of_links.items()}
        starts |= {folder: f"${name}/" for name, folder in self.of_variables.items()}
        starts[self.analysis] = ""
        start = next((parent for parent in with_parents(full) if parent in starts), None)
        if start is None:
            return full
        return os.path.normpath(starts[start] + os.path.relpath(full, start))


def is_in(path: str, folder: str) -> bool:
    """Whether `path` is `folder` or lies below it."""
    return f"{path}/".startswith(f"{folder}/")


@lru_cache(maxsize=16)
def folders_of(paths: frozenset[str], all_levels: bool) -> set[str]:
    """Returns the folders that hold `paths`, and with `all_levels` those above them too."""
    folders = {os.path.dirname(path) for path in paths}
    return set().union(*map(with_parents, folders)) if all_levels else folders


def with_parents(path: str) -> list[str]:
    """Returns an absolute path and the folders above it, the nearest first."""
    parts = path.split("/")
    return ["/".join(parts[:end]) for end in range(len(parts), 1, -1)]
