"""Uploads what jobs without a shared disk need of `data/<version>`, to folders named by a hash."""

import hashlib
import os
import stat
from collections.abc import Iterable, Sequence
from functools import cache

from FLAF.engine.bundles.archive import write_archive
from FLAF.engine.bundles.bundle_store import ChecksummedFile, ensure
from FLAF.engine.bundles.members import Member, in_order, members_digest, walk, without_secrets
from FLAF.engine.core.graph import Place
from FLAF.engine.records.manifest import READS, SNAPSHOTS, Manifest, SubmitHost
from FLAF.engine.records.workspace import Workspace
from FLAF.engine.storage.digests import DigestCache
from FLAF.engine.storage.locations import write_file
from FLAF.engine.usercode.packages import is_own
from FLAF.engine.usercode.reads import ABSENT, MAX_HASHED_BYTES, Host, copy_name, matches, path_of


class WorkerFiles:
    def __init__(self, workspace: Workspace) -> None:
        self._data, self._root = workspace.data, workspace.root

    def ship(self, data: bytes, name: str, folder: Place) -> ChecksummedFile:
        sha256 = hashlib.sha256(data).hexdigest()
        place = folder.join(sha256[:12], name)
        write_file(place, data)
        return ChecksummedFile(place, sha256, len(data))

    def ship_host_files(
        self, manifests: Sequence[Manifest], folder: Place
    ) -> list[list[ChecksummedFile]]:
        """Upload and return each job's archives: snapshot, inputs and the files its code reads."""
        digests = DigestCache(self._data / "worker_file_digests.json")

        @cache
        def pack(name: str, paths: tuple[str, ...]) -> ChecksummedFile:
            return publish(name, (m for path in paths for m in walk(self._data / path, path)))

        @cache
        def pack_reads(
            code: str, folders: tuple[str, ...], expected: SubmitHost
        ) -> ChecksummedFile:
            host = Host((str(self._root), *folders), os.environ, (), digests)
            return publish("reads", _copies(expected, host, f"{READS}/{code}"))

        def publish(name: str, found: Iterable[Member]) -> ChecksummedFile:
            members = in_order(without_secrets(found))
            content = members_digest(members, lambda member: digests.sha256(member.source))
            place = folder.join(content, f"{name}.tar.gz")
            return ensure(place, lambda target: write_archive(members, target, "gz", False))

        shipped = []
        for manifest in manifests:
            paths = manifest.host_files()
            # A snapshot may be large, and is the same for many jobs whose other files differ.
            snapshots = [path for path in paths if path.startswith(f"{SNAPSHOTS}/")]
            others = tuple(path for path in paths if path not in snapshots)
            archives = [pack("snapshot", (path,)) for path in snapshots]
            archives += {
                pack_reads(spec.reads.code, spec.reads.folders, spec.expected)
                for spec in manifest.specs
                if spec.reads and spec.expected and spec.expected.states
            }
            shipped.append([*archives, pack("inputs", others)] if others else archives)
        digests.save()
        return shipped


def _copies(expected: SubmitHost, host: Host, top: str) -> list[Member]:
    """Returns the files that the analysis code is known to read. Those only listed are empty."""
    members: dict[str, Member] = {}
    # Folder listings go first, so that a file that is also read replaces its empty stand-in.
    for name in sorted(expected.states, key=lambda name: not path_of(name)[1]):
        path, pattern = path_of(name)
        if not path or expected.states[name] == ABSENT or path.startswith("/cvmfs/"):
            continue
        source, copy = host.locate(path), os.path.normpath(f"{top}/{copy_name(path)}")
        if os.path.isdir(source):
            for entry in (".", *(matches(source, pattern) if pattern else ())):
                inner, at = os.path.join(source, entry), os.path.normpath(f"{copy}/{entry}")
                is_folder = os.path.isdir(inner)
                members[at] = next(walk(inner, at)) if is_folder else Member(at, data=b"")
        elif _may_be_shipped(source, host.folders[0]):
            members[copy] = next(walk(source, copy))
    return list(members.values())


def _may_be_shipped(source: str, analysis: str) -> bool:
    """Tell whether a file may be uploaded. A hidden or private one outside the analysis may not."""
    if not os.path.isfile(source) or not is_own(source):
        return False
    info = os.stat(source)
    is_shared = info.st_mode & (stat.S_IRGRP | stat.S_IROTH) and "/." not in source
    return info.st_size <= MAX_HASHED_BYTES and bool(is_shared or source.startswith(f"{analysis}/"))
