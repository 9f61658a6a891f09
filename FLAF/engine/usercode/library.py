"""Fingerprints the code and files that a step uses, and freezes them for its jobs."""

import hashlib
import os
import shutil
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass
from glob import iglob
from itertools import filterfalse, islice
from pathlib import Path
from typing import Any

from FLAF.engine.core.fingerprint import digest
from FLAF.engine.core.graph import Code
from FLAF.engine.records.manifest import SNAPSHOTS
from FLAF.engine.records.workspace import Workspace
from FLAF.engine.storage.digests import DigestCache
from FLAF.engine.storage.local import temporary_name
from FLAF.engine.usercode.paths import pieced_together, spelt_out
from FLAF.engine.usercode.source import Source, imported_modules, parse
from FLAF.errors import ConfigError, RunStopped, StorageError

MAX_FILES_PER_PATTERN = 1000
_OUTSIDE = "_outside"


@dataclass(frozen=True)
class Program:
    """A Python file with the analyst's modules that it imports."""

    modules: Mapping[str, Path]
    sources: tuple[Source, ...]

    def visible(self, config: Mapping[str, Any], own_keys: Collection[str]) -> dict[str, Any]:
        """Return the settings that the code can read. The worker gets no others."""
        named = frozenset().union(*(source.strings for source in self.sources))
        if "config" in named or any(source.reads_any_key for source in self.sources):
            named |= set(own_keys)
        return {key: config[key] for key in sorted(config) if key in named}

    def visible_metadata(self, metadata: Mapping[str, Any]) -> dict[str, Any]:
        """Return the dataset's metadata, or nothing if the code never uses `events.dataset`."""
        looks = any("dataset" in source.attributes | source.strings for source in self.sources)
        return dict(sorted(metadata.items())) if looks else {}


class CodeLibrary:
    """Fingerprints and freezes code. Each module is read once, so that both see the same text."""

    def __init__(self, workspace: Workspace) -> None:
        self._workspace = workspace
        self.digests = DigestCache(workspace.data / "digests.json")
        self._contents: dict[Path, bytes] = {}
        self._programs: dict[str, Program] = {}
        self._matches: dict[tuple[Path, str, object], list[str]] = {}
        self._snapshots: dict[str, dict[str, tuple[Path, str]]] = {}

    def program(self, definition: str) -> Program:
        """Return a Python file with its imports. `definition` is its path in the config."""
        if definition not in self._programs:
            root = self._workspace.root
            modules = imported_modules(Path(os.path.normpath(root / definition)), root, self._read)
            self._programs[definition] = Program(modules, tuple(map(self._read, modules.values())))
        return self._programs[definition]

    def module(self, path: Path, top: Path, planning: frozenset[str]) -> Program:
        """Like `program`, for a module imported from the folder `top`. See also `parse`."""
        modules = imported_modules(path, top, self._read)
        return Program(modules, tuple(self._read(file, planning) for file in modules.values()))

    def entry(self, definition: str) -> str:
        """Return the path of the Python file `definition` within its snapshot."""
        path = Path(os.path.normpath(self._workspace.root / definition))
        return next(name for name, file in self.program(definition).modules.items() if file == path)

    def code(
        self,
        definitions: Iterable[str | Program],
        era: str = "",
        values: object = None,
        files: Iterable[str] = (),
        is_output: Callable[[str], bool] | None = None,
        named: bool = True,
    ) -> Code:
        """Return the digests and the snapshot of some Python files, their imports and `files`.

        With `named`, files whose names appear in that code or in the strings of `values` are added.
        `is_output` is asked with each one's absolute path, to leave out the files that steps write.
        """
        programs = [d if isinstance(d, Program) else self.program(d) for d in definitions]
        modules = {name: path for program in programs for name, path in program.modules.items()}
        sources = [source for program in programs for source in program.sources]
        digests = {name: self._read(path).digest for name, path in modules.items()}
        copies = {
            name: (path, hashlib.sha256(self._contents[path]).hexdigest())
            for name, path in modules.items()
        }
        places = {}
        names = set(map(os.path.normpath, files))
        if named:
            names.update(self._named_files(modules, sources, era, [*_strings(values)], is_output))
        for name in sorted(names - modules.keys()):
            path = self._workspace.root / name
            try:
                digests[name] = self.digests.sha256(path)
            except OSError as error:
                raise ConfigError(f"Cannot read {path}: {error.strerror}.") from None
            outside = name.startswith(("/", "../"))
            places[name] = f"{_OUTSIDE}/{digests[name][:16]}/{path.name}" if outside else name
            copies[places[name]] = (path, digests[name])
        snapshot = digest(sorted((name, content) for name, (_, content) in copies.items()))
        self._snapshots[snapshot] = copies
        tops = {str(path).removesuffix(f"/{name}") for name, path in modules.items()}
        return Code(digests, snapshot, places, tuple(sorted(tops - {str(self._workspace.root)})))

    def freeze(self, snapshot: str) -> None:
        """Writes a snapshot unless it is there. It appears whole or not at all."""
        target = self._workspace.data / SNAPSHOTS / snapshot
        if target.exists():
            return
        part = target.with_name(temporary_name(snapshot))
        try:
            part.mkdir(parents=True)
            for name, (path, content) in self._snapshots[snapshot].items():
                (part / name).parent.mkdir(parents=True, exist_ok=True)
                if path in self._contents:
                    (part / name).write_bytes(self._contents[path])
                    continue
                shutil.copy(path, part / name)
                with (part / name).open("rb") as copy:
                    if hashlib.file_digest(copy, "sha256").hexdigest() != content:
                        raise RunStopped(f"{path} changed while the run was starting. Run again.")
            part.rename(target)
        except OSError as error:
            if not target.exists():  # the driver of another era may have been quicker
                raise StorageError(f"Cannot write {target}: {error.strerror}.") from None
        finally:
            shutil.rmtree(part, ignore_errors=True)

    def _read(self, path: Path, planning: frozenset[str] = frozenset()) -> Source:
        if path not in self._contents:
            try:
                self._contents[path] = path.read_bytes()
            except OSError as error:
                raise ConfigError(f"Cannot read {path}: {error.strerror}.") from None
        return parse(self._contents[path], os.path.relpath(path, self._workspace.root), planning)

    def _named_files(
        self,
        modules: Mapping[str, Path],
        sources: list[Source],
        era: str,
        values: list[str],
        is_output: Callable[[str], bool] | None,
    ) -> Iterator[str]:
        """Yield the files that the code names.

        A name may be relative to the analysis, to a module, or to a folder that is named too.
        """
        root = self._workspace.root
        bases = {root, *(path.parent for path in modules.values() if path.is_relative_to(root))}
        searches = set(spelt_out(bases, sources, era, values))
        # A folder that a workflow names may hold a whole production, and so is not searched.
        if is_output is None:
            searches.update(pieced_together(bases, sources, era, values))
        for base, pattern in searches:
            yield from self._matching(base, pattern, is_output)

    def _matching(
        self, base: Path, pattern: str, is_output: Callable[[str], bool] | None
    ) -> list[str]:
        key = (base, pattern, is_output)
        if key not in self._matches:
            names = iglob(pattern, root_dir=base, recursive=True)
            paths = (os.path.normpath(base / name) for name in names)
            named = filterfalse(self._is_generated, paths)
            read = filterfalse(is_output, named) if is_output else named
            found = list(islice(read, MAX_FILES_PER_PATTERN + 1))
            if len(found) > MAX_FILES_PER_PATTERN:
                found = []  # too many to copy; those that the code reads are followed anyway
            root = self._workspace.root
            self._matches[key] = [
                path
                if os.path.isabs(pattern) and not _is_in(path, root)
                else os.path.relpath(path, root)
                for path in found
                if os.path.isfile(path)
            ]
        return self._matches[key]

    def _is_generated(self, path: str) -> bool:
        """Tell whether a file changes without an edit: bytecode, or a version's bookkeeping."""
        versions = self._workspace.root / "data"
        if _is_in(path, self._workspace.data) or "/__pycache__/" in path:
            return True
        top = path.removeprefix(f"{versions}/").partition("/")[0]
        return _is_in(path, versions) and (versions / top / SNAPSHOTS).is_dir()


def _is_in(path: str, folder: Path) -> bool:
    return path.startswith(f"{folder}/")


def _strings(value: object) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, Mapping | list | tuple):
        for item in value.values() if isinstance(value, Mapping) else value:
            yield from _strings(item)
