"""Records what a unit's code reads, checks that it has not changed, and redirects paths in jobs."""

import json
import os
import re
from contextlib import suppress
from dataclasses import dataclass, field
from typing import NamedTuple, NoReturn

from FLAF.engine.core.fingerprint import digest
from FLAF.engine.records.manifest import SubmitHost
from FLAF.engine.usercode import variables
from FLAF.engine.usercode.folders import UnitFolders, folders_of, is_in, with_parents
from FLAF.engine.usercode.reads import (
    ABSENT,
    FILE,
    FOLDER,
    MATCHING,
    PACKAGE,
    VARIABLE,
    Host,
    copy_name,
)
from FLAF.errors import AnalysisError

_OF_CHILDREN = "reads.jsonl"
_NO_INPUT = re.compile("://|__pycache__")
#: Maps the variables whose folder may be moved to the prefix that paths in that folder get.
_MOVABLE = {variables.CORRECTIONS_PATH: f"${variables.CORRECTIONS_PATH}/", "ANALYSIS_PATH": ""}
_UNTRACKED = "If no result depends on it, put the read under `with FLAF.untracked():`."


class UnknownRead(AnalysisError):
    """The job lacks something that the code reads. The driver sends the unit again with it."""


class Reader(NamedTuple):
    """Says who reads something: the analyst's code, or a package that it called."""

    #: The installed package that the analyst's code called, or empty if it reads by itself.
    package: str = ""
    #: Whether one of the analyst's modules is being imported, as opposed to a function running.
    on_import: bool = False
    #: Whether the package is being imported. It then looks for its own parts in many places.
    package_loads: bool = False
    #: Whether the analyst's code gave the package this very path, as in `np.load(path)`.
    was_given: bool = False


@dataclass
class ProcessReads:
    """What the modules of one snapshot have read in this process, and may have kept in memory."""

    states: dict[str, str] = field(default_factory=dict)
    #: Whether something was read after import time, and so may be cached for one dataset only.
    by_functions: bool = False
    #: The variables that the code has read and that name a folder, with that folder.
    folders: dict[str, str] = field(default_factory=dict)
    #: Maps the target of each link that the code has resolved to the link's name.
    links: dict[str, str] = field(default_factory=dict)
    #: Maps the prefix of each `_MOVABLE` variable that the code has read to the variable's folder.
    movable: dict[str, str] = field(default_factory=dict)
    #: The variables that the code has set itself; None for one that it has removed.
    assigned: dict[str, str | None] = field(default_factory=dict)
    #: The variables' values from before the unit, which are put back at its end.
    replaced: dict[str, str | None] = field(default_factory=dict)
    #: What each installed package has read. It stays loaded, and may cache that from step to step.
    of_packages: dict[str, dict[str, str]] = field(default_factory=dict)


class Observer:
    """Follows one unit. The hooks call it for each read that the analyst's code makes."""

    def __init__(
        self, host: Host, submit_host: SubmitHost, folders: UnitFolders, so_far: ProcessReads
    ) -> None:
        # `host` is the machine that runs the unit. `so_far` is shared by the units of a process.
        self.host, self.folders, self.so_far = host, folders, so_far
        self._submit_host = submit_host
        self._pid = os.getpid()
        self._is_remote = submit_host.process != digest(variables.KEY)
        #: This unit's reads, each with its state and, for a file or folder, where it is.
        self._reads: dict[str, tuple[str, str | None]] = {}
        #: Paths that are not recorded: those that the unit wrote, and those given to `cover`.
        self._written: set[str] = set()
        self._covered: list[frozenset[str]] = []
        #: Files handed to compiled code or to a program, which may write them as well as read them.
        self._handed_over: set[str] = set()
        #: The names of the reads that this job lacks, and asks the driver for.
        self.unknown: list[str] = []
        #: The first error about a read. It is raised again at the end, in case it was caught.
        self.fault: AnalysisError | None = None
        self.copied_environment = False
        self.started_program = False
        #: False for code that declares its files, so that only variables and packages are noted.
        self.follows_files = True

    def cover(self, paths: frozenset[str]) -> None:
        """Ignores reads of these files and folders, such as the unit's own inputs and outputs."""
        self._covered.append(paths)

    def written(self, path: str) -> None:
        """Notes that the unit writes or removes `path`, which therefore is no input."""
        self._written.add(full := os.path.abspath(path))
        relative = self.folders.in_frozen_copy(path, full)
        name = FILE + (relative or self.folders.name(full))
        self._reads.pop(name, None)

    def path(self, given: str, reader: Reader, pattern: str = "", handed: bool = False) -> str:
        """Notes an access to a file, or with `pattern` a listing. Returns the path to use for it.

        `handed` says that the path is passed on to code that FLAF cannot watch.
        """
        full = os.path.abspath(given)
        above = with_parents(full)
        known = any(not paths.isdisjoint(above) for paths in (self._written, *self._covered))
        if known or not self.follows_files or not given or _NO_INPUT.search(given):
            return given
        path = self.folders.in_frozen_copy(given, full)
        in_copy, in_work = path is not None, is_in(full, self.folders.work)
        if path is None:
            # The folder of an output changes as the other units write theirs.
            holds = any(full in folders_of(paths, not pattern) for paths in self._covered)
            for_itself = bool(reader.package) and not reader.was_given
            if holds or self.folders.is_system_path(full, for_itself):
                return given
            path = self.folders.name(full)
            if reader.package_loads and path[0] != "$" and not os.path.isfile(full):
                return given
        frozen = self.folders.frozen.get(path) or self.folders.frozen.get(full)
        if frozen and not pattern:
            return given if handed and os.path.exists(full) else frozen
        if in_copy and (
            (handed and in_work) or self.folders.needs_no_redirect(full, path, pattern)
        ):
            return given

        name = f"{FOLDER}{path}{MATCHING}{pattern}" if pattern else FILE + path
        location = self._location(name, path, full if not in_copy else None)
        if handed:
            self._handed_over.add(name)
        self._note(name, reader, location)
        # The path may have been built as in "$ANALYSIS_PATH/../x", so it is recorded that way too.
        for start, folder in self.so_far.movable.items() if path[0] == "/" and not handed else ():
            if is_in(full, os.path.dirname(folder)):
                beside = start + os.path.relpath(full, folder)
                self._note(name.replace(path, beside, 1), reader, location)
        if in_work and not pattern and os.path.isdir(location):
            os.makedirs(full, exist_ok=True)  # the code has seen it, and may go on to write in it
        return location if location != full and os.path.lexists(location) else given

    def resolved(self, given: str, target: str) -> None:
        """Notes where a link leads, so that what is read there is known by the link's name.

        The read then changes when a link such as `latest` is pointed elsewhere.
        """
        full = os.path.abspath(given)
        if full == target or self.folders.in_frozen_copy(given, full) is not None:
            return
        is_temporary = not self._written.isdisjoint(with_parents(full))
        if not is_temporary and not self.folders.is_system_path(full, by_package=False):
            self.so_far.links[target] = self.folders.name(full)

    def variable(self, name: str, reader: Reader) -> None:
        """Notes the read of an environment variable."""
        if name in self.so_far.assigned:
            return
        value, of_the_host = os.environ.get(name, ""), variables.is_of_the_host(name)
        if value.startswith("/") and (not of_the_host or (name == "HOME" and not reader.package)):
            self.so_far.folders[name] = os.path.normpath(value)
        if name in _MOVABLE and value.startswith("/") and not self.folders.copies:
            self.so_far.movable[_MOVABLE[name]] = os.path.normpath(value)
        if of_the_host or reader.package:
            return
        is_set = name in self._submit_host.set_variables or name in os.environ
        if self._is_remote and is_set and VARIABLE + name not in self._submit_host.states:
            self._ask_driver(VARIABLE + name)
        self._note(VARIABLE + name, reader, None)

    def assigned(self, name: str, value: str | None) -> None:
        """Notes that the code is about to set a variable, or with None to remove it."""
        self.so_far.replaced.setdefault(name, os.environ.get(name))
        self.so_far.assigned[name] = value

    def imports(self, top: str) -> bool:
        """Whether the code imports the installed package `top`, which FLAF does not require."""
        return PACKAGE + top in self._reads or PACKAGE + top in self.so_far.states

    def package(self, top: str, found: bool) -> None:
        """Notes the import of an installed package, or an import that has failed."""
        name = PACKAGE + top
        if name in self.so_far.states:
            return
        if self.folders.copies and not found and name not in self._submit_host.states:
            self._ask_driver(name)
        self._note(name, Reader(on_import=True), None)

    def finish(self) -> None:
        """Raises if the unit's reads could not be tracked, or have changed while it ran."""
        self.take_in_children()
        if self.fault:
            raise self.fault
        if self.copied_environment and not self.started_program:
            raise AnalysisError(
                "The code reads all of os.environ at once, so FLAF cannot tell which variables "
                f'matter. Read each by its name, as in `os.environ.get("NAME")`. {_UNTRACKED}'
            )
        for name in self._changed():
            self._refuse(name, "changed while the unit ran. Run again.")
        for top, states in self.so_far.of_packages.items():
            if self.imports(top):
                self.so_far.states = states | self.so_far.states

    def keep(self) -> None:
        """Remembers this unit's reads for later units, whether it has succeeded or not."""
        if self.started_program or self._handed_over:
            self._changed()
        self.so_far.states |= {name: state for name, (state, _) in self._reads.items()}

    def _changed(self) -> list[str]:
        """Returns the reads that changed meanwhile. Drops any that a program may have written."""
        changed = []
        for name, (state, location) in list(self._reads.items()):
            if location is not None and self.host.state(name, location) != state:
                if self.started_program or name in self._handed_over:
                    del self._reads[name]
                else:
                    changed.append(name)
        return changed

    def _note(self, name: str, reader: Reader, location: str | None) -> None:
        """Adds a read. Raises if its state is not what the driver or an earlier unit saw."""
        if name in self._reads:
            return
        state = self.host.state(name, location)
        if self.so_far.states.get(name, state) != state:
            self._refuse(name, "has changed since the run started. Run again.")
        if self._submit_host.states.get(name, state) != state:
            self._refuse(name, self._difference(name, state))
        self._reads[name] = (state, location)
        self.so_far.by_functions |= not reader.on_import
        if self.imports(reader.package):
            self.so_far.of_packages.setdefault(reader.package, {})[name] = state
        self._tell_parent(name, state, location)

    def _tell_parent(self, name: str, state: str | None, location: str | None) -> None:
        if os.getpid() != self._pid:
            with open(f"{self.folders.scratch}/{_OF_CHILDREN}", "a") as file:
                file.write(json.dumps([name, state, location]) + "\n")

    def take_in_children(self) -> None:
        """Adds the reads of the processes that the code has forked."""
        with suppress(FileNotFoundError), open(f"{self.folders.scratch}/{_OF_CHILDREN}") as file:
            for name, state, location in map(json.loads, file):
                if state is not None:
                    self._reads.setdefault(name, (state, location))
                else:
                    with suppress(UnknownRead):
                        self._ask_driver(name)

    def _difference(self, name: str, state: str) -> str:
        if not self._is_remote:
            return "has changed since the run started. Run again."
        variable = name.removeprefix(VARIABLE)
        if name.startswith(VARIABLE) and self._submit_host.states[name] == ABSENT:
            return f"is set in the job only. Add `export {variable}=...` before you start the run."
        if name.startswith(VARIABLE):
            return (
                f"could not be passed to the job. Add `environment: {{{variable}: ...}}` to the "
                "section of this back end in global.yaml."
            )
        if name.startswith(PACKAGE):
            return (
                "differs between the job and the submit host. Install it in FLAF's environment "
                "with `pip install`, and run again."
            )
        if self.folders.copies and state == ABSENT:
            return (
                "is not on the worker, and is too large or too private to be shipped unasked. Put "
                "it, or a link to it, in the analysis, and add it to `patterns` under `bundles`."
            )
        return "differs between the job and the submit host. If it has changed since, run again."

    def _refuse(self, name: str, problem: str) -> NoReturn:
        error = AnalysisError(f"The code reads the {name}, which {problem} {_UNTRACKED}")
        self.fault = self.fault or error
        raise error

    def refuse_unredirected(self, path: str) -> NoReturn:
        """Stops a read that would miss its file, which lies elsewhere in this job."""
        self._refuse(FILE + path, "this library cannot find in a job. Pass it `open(path, 'rb')`.")

    def refuse_missing(self, path: str) -> NoReturn:
        """Stops a command that has not found a file which the submit host has."""
        problem = "the job does not have. Put it in the analysis, and add it to the step's `code`."
        self._refuse(FILE + self.folders.name(path), problem)

    def _ask_driver(self, name: str) -> NoReturn:
        self.unknown.append(name)
        self._tell_parent(name, None, None)
        error = UnknownRead(f"The job was not given the {name}, which the code reads. {_UNTRACKED}")
        self.fault = self.fault or error
        raise error

    def _location(self, name: str, path: str, named: str | None) -> str:
        """Returns where this job has `path`. `named` is the absolute path that the code gave."""
        location = self.host.locate(path) if named is None or path[0] == "$" else named
        if not self.folders.copies:
            return location
        if name in self._submit_host.states:
            copy = os.path.normpath(f"{self.folders.copies}/{copy_name(path)}")
            return copy if os.path.lexists(copy) else location
        # A bundle holds only part of a folder, and the worker's home is not the user's.
        if not os.path.lexists(location) or (name.startswith(FOLDER) and path[0] != "/"):
            self._ask_driver(name)
        return location
