"""Packs bundles: archives of software for workers that cannot see the analysis folder.

A flavour is one entry of `bundles` in global.yaml, and says which files to pack. Each archive's
name holds a hash of its content.
"""

import glob
import os
from collections.abc import Callable, Iterator, Mapping
from fnmatch import fnmatchcase
from pathlib import Path
from typing import NamedTuple

from FLAF.engine.bundles.archive import write_archive
from FLAF.engine.bundles.bundle_store import ChecksummedFile, copy_intact, ensure
from FLAF.engine.bundles.environment import (
    FRAMEWORK,
    Environment,
    environment_members,
    environment_stamp,
)
from FLAF.engine.bundles.flavours import (
    ENVIRONMENT,
    FRAMEWORK_PATTERN,
    Compression,
    Flavour,
    expand_patterns,
)
from FLAF.engine.bundles.members import (
    Member,
    in_order,
    listing_stamp,
    members_digest,
    relink,
    walk,
    without_secrets,
)
from FLAF.engine.core.graph import Place
from FLAF.engine.records.workspace import Workspace
from FLAF.engine.storage.digests import DigestCache
from FLAF.errors import ConfigError, StorageError


class Bundle(NamedTuple):
    file_name: str
    members: list[Member]
    compression: Compression


class Packer:
    """Builds the bundles of one run, and copies them to storage.

    It lists each flavour's files only once, so all jobs get the code that the run started with.
    """

    def __init__(
        self, workspace: Workspace, environment: Environment, report: Callable[[str], None]
    ) -> None:
        self._workspace = workspace
        self._environment = environment
        self._report = report
        self._listings: dict[tuple[str, ...], list[Member]] = {}
        #: By file name. An archive that was published for another era is copied, not packed again.
        self._published: dict[str, ChecksummedFile] = {}
        self._bundles: dict[str, dict[str, Bundle]] = {}

    def for_job(self, flavours: Mapping[str, Flavour], era: str, step: str) -> dict[str, Flavour]:
        """Return the flavours that a job gets: `flavours`, plus one for FLAF if none packs it.

        Raises ConfigError if none packs the Python environment.
        """
        patterns = [p for name, one in flavours.items() for p in self._patterns(name, one, era)]
        if not self._covers_environment(tuple(patterns)):
            raise ConfigError(
                f"{step}: none of the bundle flavours it ships {list(flavours)} packs flaf_env "
                f"({self._environment.prefix}). Add the pattern {ENVIRONMENT} to one of them, "
                "under `bundles` in global.yaml."
            )
        if any(_matches(FRAMEWORK_PATTERN, pattern) for pattern in patterns):
            return dict(flavours)
        name = "framework" + "_" * sum(name.startswith("framework") for name in flavours)
        return {**flavours, name: Flavour((FRAMEWORK_PATTERN,), hashed=True)}

    def bundles(self, flavours: Mapping[str, Flavour], era: str) -> dict[str, Bundle]:
        """Return each flavour's bundle. A job unpacks them together, so links may join them."""
        key = repr((flavours, era))
        if key not in self._bundles:
            listed = {name: self._list(name, flavour, era) for name, flavour in flavours.items()}
            digests = DigestCache(self._workspace.data / "bundle_digests.json")
            bundles = {}
            for name, flavour in flavours.items():
                packed = (member for members in listed.values() for member in members)
                members = relink(listed[name], packed, self._workspace.root)
                content = members_digest(members, _stamp(flavour, digests))
                file_name = f"{name}_{content}.tar.{flavour.compression}"
                bundles[name] = Bundle(file_name, members, flavour.compression)
            digests.save()
            self._bundles[key] = bundles
        return self._bundles[key]

    def publish(
        self, flavours: Mapping[str, Flavour], era: str, store: Place, only: str | None = None
    ) -> list[ChecksummedFile]:
        """Builds the bundles that `store` lacks. None is ever removed: jobs may be queued."""
        try:
            bundles = self.bundles(flavours, era)
            return [
                self._publish(bundles[name], era, store) for name in ([only] if only else bundles)
            ]
        except (StorageError, OSError) as error:
            # A file may have changed since it was listed, and the next try must see that.
            self._listings.clear()
            self._bundles.clear()
            if isinstance(error, OSError):
                raise StorageError(f"Cannot pack {error.filename}: {error.strerror}.") from None
            raise

    def _publish(self, bundle: Bundle, era: str, store: Place) -> ChecksummedFile:
        place = bundle_folder(store, era).join(bundle.file_name)

        def write(target: Path) -> int:
            earlier = self._published.get(bundle.file_name)
            if earlier and copy_intact(earlier, target):
                return earlier.unpacked_size
            self._report(f"Packing {place}")
            return write_archive(bundle.members, target, bundle.compression)

        shipped = self._published[bundle.file_name] = ensure(place, write)
        return shipped

    def _patterns(self, name: str, flavour: Flavour, era: str) -> tuple[str, ...]:
        return expand_patterns(name, flavour, era, self._workspace.prefix)

    def _environment_paths(self) -> list[str]:
        """Return the paths that stand for the Python environment when a pattern matches them."""
        prefix, root = self._environment.prefix, self._workspace.root.resolve()
        inside = prefix.is_relative_to(root) and prefix != root
        return [ENVIRONMENT, *([str(prefix.relative_to(root))] if inside else [])]

    def _covers_environment(self, patterns: tuple[str, ...]) -> bool:
        return any(_matches(path, p) for path in self._environment_paths() for p in patterns)

    def _list(self, name: str, flavour: Flavour, era: str) -> list[Member]:
        patterns = self._patterns(name, flavour, era)
        if patterns not in self._listings:
            members = [member for pattern in patterns for member in self._match(name, pattern)]
            if self._covers_environment(patterns):
                members += environment_members(self._environment, self._workspace.root)
            self._listings[patterns] = in_order(without_secrets(members))
        return self._listings[patterns]

    def _match(self, name: str, pattern: str) -> Iterator[Member]:
        root, special = self._workspace.root, self._environment_paths()
        # A name that exists is taken as it is, whatever brackets it holds.
        paths = [pattern] if (root / pattern).exists() else []
        paths = paths or glob.glob(pattern, root_dir=root, recursive=True)
        is_framework = _matches(FRAMEWORK_PATTERN, pattern)
        if not (paths or is_framework or self._covers_environment((pattern,))):
            self._report(f"global.yaml: bundles.{name}.patterns: {pattern!r} matches nothing.")
        if is_framework:
            special.append(FRAMEWORK_PATTERN)
            yield from walk(FRAMEWORK, FRAMEWORK_PATTERN)
        for path in map(os.path.normpath, paths):
            if not any(_matches(path, folder) for folder in special):
                yield from walk(root / path, path, skip=special)


def bundle_folder(store: Place, era: str) -> Place:
    return store.join("bundles", era)


def _matches(path: str, pattern: str) -> bool:
    """Tell whether the pattern names this path or a folder above it."""
    names, wanted = path.split("/"), pattern.split("/")
    return len(wanted) <= len(names) and all(map(fnmatchcase, names, wanted))


def _stamp(flavour: Flavour, digests: DigestCache) -> Callable[[Member], str]:
    def stamp(member: Member) -> str:
        if flavour.hashed:
            return digests.sha256(member.source)
        if member.name.startswith(f"{ENVIRONMENT}/"):
            return environment_stamp(member)
        return listing_stamp(member)

    return stamp
