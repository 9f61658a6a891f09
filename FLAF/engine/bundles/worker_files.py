"""What bundle jobs need from `data/<version>`, published in one folder per content."""

import hashlib
from collections.abc import Sequence
from functools import cache

from FLAF.engine.bundles.archive import write_archive
from FLAF.engine.bundles.bundle_store import Shipped, ensure
from FLAF.engine.bundles.members import in_order, members_digest, walk
from FLAF.engine.bundles.secrets import without_secrets
from FLAF.engine.core.graph import Place
from FLAF.engine.records.manifest import SNAPSHOTS, Manifest
from FLAF.engine.records.workspace import Workspace
from FLAF.engine.storage.digests import DigestCache
from FLAF.engine.storage.locations import open_storage


class WorkerFiles:
    def __init__(self, workspace: Workspace) -> None:
        self._data = workspace.data

    def ship(self, data: bytes, name: str, folder: Place) -> Shipped:
        sha256 = hashlib.sha256(data).hexdigest()
        place = folder.join(sha256[:12], name)
        open_storage(place.roots).write(place.path, data)
        return Shipped(place, sha256, len(data))

    def ship_host_files(self, manifests: Sequence[Manifest], folder: Place) -> list[list[Shipped]]:
        """For each manifest, archives that together unpack to its `host_files`."""
        digests = DigestCache(self._data / "worker_file_digests.json")

        @cache
        def pack(name: str, paths: tuple[str, ...]) -> Shipped:
            found = (member for path in paths for member in walk(self._data / path, path))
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
            shipped.append([*archives, pack("inputs", others)] if others else archives)
        digests.save()
        return shipped
