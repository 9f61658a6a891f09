"""law targets for the analyst's own tasks, on any storage that an `fs_*` setting can name."""

from __future__ import annotations

import os
import posixpath
import shutil
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

import law
from law.target.base import Target

from FLAF.config.analysis import working_root
from FLAF.engine.core.graph import Place
from FLAF.engine.storage.catalogue.patterns import glob_search, matches_below
from FLAF.engine.storage.contract import Storage
from FLAF.engine.storage.local import replacing
from FLAF.engine.storage.locations import expand, is_local, join, open_storage, resolve_roots
from FLAF.errors import StorageUnavailable, UsageError

Address = str | os.PathLike[str]

#: This marker is in a folder while its files are replaced, so that it does not look complete.
_INCOMPLETE = ".flaf-incomplete"
#: This marker makes a folder without files count as present.
PRESENT = ".flaf-folder"


def target(address: Address | Sequence[Address], **options: Any) -> FileTarget:
    """Return a law target for a file on any storage.

    Args:
        address: A path, URL or `SITE:/store/...`, or a list of such mirrors. A relative path starts
            at the analysis folder.
        options: law's options for a target, such as `optional`.
    """
    mirrors = _resolved(address)
    if len(names := {posixpath.basename(mirror) for mirror in mirrors}) != 1:
        raise UsageError(f"The mirrors {' and '.join(mirrors)} must end in the same file name.")
    return FileTarget(Place(tuple(map(posixpath.dirname, mirrors)), names.pop()), **options)


def directory_target(address: Address | Sequence[Address], **options: Any) -> DirectoryTarget:
    """Return a law target for the folder at `address`. It and `options` are as for `target`."""
    return DirectoryTarget(Place(_resolved(address)), **options)


class _StorageTarget(Target):
    """A target on FLAF's storage. `exists` raises StorageUnavailable if storage does not answer."""

    def __init__(self, place: Place, **options: Any) -> None:
        self.place = place
        super().__init__(**options)

    @property
    def basename(self) -> str:
        return posixpath.basename(str(self.uri()))

    def uri(self, return_all: bool = False, **_: Any) -> Any:
        uris = [join(root, self.place.path).removesuffix("/") for root in self.place.roots]
        return uris if return_all else uris[0]

    @property
    def _storage(self) -> Storage:
        return open_storage(self.place.roots)

    def _repr_pairs(self) -> list[tuple[str, str]]:
        return [("uri", self.uri())]


class FileTarget(_StorageTarget):
    """A target for a file, which is written atomically."""

    @property
    def parent(self) -> DirectoryTarget:
        return DirectoryTarget(self.place.folder)

    def exists(self, **_: Any) -> bool:
        return self._storage.size(self.place.path) is not None

    def remove(self, silent: bool = True, **_: Any) -> None:
        self._storage.remove(self.place.path)

    def touch(self) -> None:
        self._storage.write(self.place.path, b"")

    @contextmanager
    def localize(self, mode: str = "r", **_: Any) -> Iterator[Any]:
        """Yield a local copy to read, or a local file that is stored if the block succeeds."""
        with _scratch(mode) as scratch:
            path = scratch / self.basename
            if mode == "r":
                path = self._storage.fetch(self.place.path, scratch)
            elif mode == "a" and self.exists():
                self.copy_to_local(path)
            yield law.LocalFileTarget(str(path))
            if mode != "r":
                self.copy_from_local(path)

    @contextmanager
    def open(self, mode: str = "r") -> Iterator[IO[Any]]:
        if mode[:1] == "r" and "+" in mode:
            raise UsageError(f"Cannot open {self.uri()} with mode {mode!r}. Use r, w or a.")
        with self.localize(mode[:1]) as local, open(local.abspath, mode) as file:
            yield file

    def load(self, *args: Any, **options: Any) -> Any:
        with self.localize("r") as local:
            return local.load(*args, **options)

    def dump(self, *args: Any, **options: Any) -> Any:
        with self.localize("w") as local:
            return local.dump(*args, **options)

    def copy_to_local(self, destination: Any, **_: Any) -> str:
        path = _local_path(destination)
        path = path / self.basename if path.is_dir() else path
        with _scratch("r") as scratch, replacing(path) as part:
            shutil.copyfile(self._storage.fetch(self.place.path, scratch), part)
        return str(path)

    def copy_from_local(self, source: Any, **_: Any) -> None:
        path = _local_path(source)
        if not path.is_file():
            raise UsageError(f"Cannot store {self.uri()}: {path} was not written.")
        self._storage.publish(path, self.place.path)


class DirectoryTarget(_StorageTarget):
    """A folder's target. It exists if it holds a file or was touched, and is not half stored."""

    def child(self, path: str, type: str = "f") -> FileTarget | DirectoryTarget:
        """The file, or with `type="d"` the folder, at a relative path."""
        return (DirectoryTarget if type == "d" else FileTarget)(self.place.join(path))

    def listdir(self) -> list[str]:
        listing = self._storage.listing(self.place.path)
        if listing.outage:
            raise StorageUnavailable(listing.outage)
        return sorted(name for name in listing.sizes if not _is_bookkeeping(name))

    def glob(self, pattern: str) -> list[str]:
        """The relative paths of the files that match; `**` stands for any folders."""
        return [path for path in self._matches(pattern) if not _is_bookkeeping(path)]

    def exists(self, **_: Any) -> bool:
        if self.child(_INCOMPLETE).exists():
            return False
        return self.child(PRESENT).exists() or bool(self.files())

    def touch(self) -> None:
        self.child(PRESENT).touch()

    def remove(self, silent: bool = True, **_: Any) -> None:
        """Remove the files. Links are removed but not followed, and empty folders stay."""
        for top in filter(is_local, self.uri(return_all=True)):
            for folder, names, _files in os.walk(top):
                for link in filter(os.path.islink, (os.path.join(folder, n) for n in names)):
                    os.unlink(link)
        files = self.files()
        if files:
            self.child(_INCOMPLETE).touch()
        for path in (*files, *self._matches(f"**/{PRESENT}"), _INCOMPLETE):
            self.child(path).remove()

    @contextmanager
    def localize(self, mode: str = "r", **_: Any) -> Iterator[Any]:
        """Yield a local copy to read, or a local folder to store if the block succeeds."""
        with _scratch(mode) as scratch:
            if mode != "w":
                self.copy_to_local(scratch)
            yield law.LocalDirectoryTarget(str(scratch))
            if mode != "r":
                self.remove()
                self.copy_from_local(scratch)

    def copy_to_local(self, destination: Any, **_: Any) -> str:
        for path in self.files():
            self.child(path).copy_to_local(_local_path(destination) / path)
        return str(_local_path(destination))

    def copy_from_local(self, source: Any, **_: Any) -> None:
        folder = _local_path(source)
        if not folder.is_dir():
            raise UsageError(f"Cannot store {self.uri()}: {folder} is not a folder.")
        self.child(_INCOMPLETE).touch()
        for path in filter(Path.is_file, sorted(folder.rglob("*"))):
            self.child(path.relative_to(folder).as_posix()).copy_from_local(path)
        self.touch()
        self.child(_INCOMPLETE).remove()

    def _matches(self, pattern: str) -> list[str]:
        search = glob_search(pattern)
        if not search.levels:
            return [pattern] if self.child(pattern).exists() else []
        start = "" if search.start == "." else search.start
        folders = [join(folder, start) for folder in self.uri(return_all=True)]
        paths = {path for folder in folders for path in matches_below(folder, search.levels, {})}
        return sorted(posixpath.join(start, path) for path in paths)

    def files(self) -> list[str]:
        return self.glob("**/*") + self.glob("**/.*")


def _resolved(address: Address | Sequence[Address]) -> tuple[str, ...]:
    mirrors = [address] if isinstance(address, str | os.PathLike) else address
    texts = [os.fspath(mirror) for mirror in mirrors]
    standalone = all(text.startswith("/") or "://" in text for text in map(expand, texts))
    return resolve_roots(texts, Path("/") if standalone else working_root())


def _is_bookkeeping(path: str) -> bool:
    name = posixpath.basename(path)
    return name.startswith(".") and ".flaf-" in name


def _local_path(local: Any) -> Path:
    return Path(getattr(local, "abspath", local))


@contextmanager
def _scratch(mode: str) -> Iterator[Path]:
    if mode not in ("r", "w", "a"):
        raise UsageError(f"{mode!r} is not a mode for a target. Use r, w or a.")
    with tempfile.TemporaryDirectory(prefix="flaf-") as folder:
        yield Path(folder)
