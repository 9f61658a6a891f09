"""Makes folders writable for jobs that root submits, since HTCondor runs them as another user."""

import os
import stat
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path

from FLAF.engine.backends.contract import JobRequest
from FLAF.engine.core.graph import Place
from FLAF.engine.storage.locations import is_local
from FLAF.errors import UsageError

_ROOT_UID = _ROOT_GID = 0


def written_folders(requests: Sequence[JobRequest], logs: Place) -> set[tuple[Path, Path]]:
    """The folders on mounted disks that the jobs write in, each with its storage root."""
    places = {logs} | {
        place.folder
        for request in requests
        for spec in request.manifest.specs
        for place in (spec.receipt_base, *spec.outputs)
    }
    return {(Path(p.roots[0]), Path(p.roots[0], p.path)) for p in places if is_local(p.roots[0])}


def share_folders(folders: Iterable[tuple[Path, Path]], analysis: Path) -> None:
    """Lets the jobs write in each folder, given as (storage root, folder). Only root needs this.

    It finds a parent that others may write in: the analysis folder, else the storage root or the
    folder above that. Root's folders from there down get that parent's owner and mode, so nobody
    gains access who had none to the parent. No link is followed.
    """
    if os.geteuid() != _ROOT_UID:
        return
    analysis = analysis.resolve()
    for root, folder in set(folders):
        root, real = root.resolve(), folder.resolve()
        tops = [analysis, root] if real.is_relative_to(analysis) else [root, root.parent]
        try:
            top = next((top for top in tops if _others_may_write(top, top != root.parent)), None)
            if top is None:
                raise UsageError(
                    f"HTCondor runs the jobs of root as another user, who cannot write in "
                    f"{tops[0]}. Run as an ordinary user, or give that folder to the jobs' user."
                )
            _share(top, real.relative_to(top).parts)
        except (OSError, ValueError) as error:
            raise UsageError(f"Cannot let the jobs write in {folder}: {error}.") from None


def _others_may_write(folder: Path, chosen_by_user: bool) -> bool:
    """Says whether a user other than root may write in the folder."""
    if not folder.is_dir():
        return False
    info = folder.stat()
    # A folder like /tmp is open to all, but root's files in it are not meant to be. It counts only
    # if the user chose it, as the analysis folder or as a storage root.
    if info.st_mode & stat.S_ISVTX and not chosen_by_user:
        return False
    by_group = info.st_gid != _ROOT_GID and info.st_mode & stat.S_IWGRP
    return bool(info.st_uid != _ROOT_UID or by_group or info.st_mode & stat.S_IWOTH)


def _share(top: Path, names: tuple[str, ...]) -> None:
    current = os.open(top, os.O_RDONLY | os.O_DIRECTORY)
    try:
        model = os.fstat(current)
        for name in names:
            with suppress(FileExistsError):
                os.mkdir(name, dir_fd=current)
            parent = current
            current = os.open(name, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW, dir_fd=parent)
            os.close(parent)
            if os.fstat(current).st_uid == _ROOT_UID:
                os.fchown(current, model.st_uid, model.st_gid)
                # With the sticky bit, a job could not replace a stale output of root's.
                os.fchmod(current, stat.S_IMODE(model.st_mode) & ~stat.S_ISVTX)
    finally:
        os.close(current)
