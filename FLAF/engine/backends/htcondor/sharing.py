"""Folders for the jobs of a driver that runs as root, which HTCondor runs as another user."""

import os
import stat
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from FLAF.errors import UsageError

_ROOT_UID = _ROOT_GID = 0


def share_folders(folders: Iterable[tuple[Path, Path]], analysis: Path) -> None:
    """Makes each folder, given with its storage root, as writable as the user made its parent.

    The parent is the analysis folder, else the storage root or the folder above it. Root's folders
    on the way down from there take its owner and mode, so nobody gains access who did not have
    it to the parent. No link is followed. Does nothing for other users than root.
    """
    if os.geteuid() != _ROOT_UID:
        return
    for root, folder in set(folders):
        if folder.resolve().is_relative_to(analysis.resolve()):
            tops = [analysis.resolve(), root.resolve()]
        else:
            tops = [root.resolve(), root.resolve().parent]
        try:
            top = next((top for top in tops if _is_open(top, top != root.resolve().parent)), None)
            if top is None:
                raise UsageError(
                    f"HTCondor runs the jobs of root as another user, who cannot write in "
                    f"{tops[0]}. Run as an ordinary user, or give that folder to the jobs' user."
                )
            _share(top, folder.resolve().relative_to(top).parts)
        except (OSError, ValueError) as error:
            raise UsageError(f"Cannot let the jobs write in {folder}: {error}.") from None


def _is_open(folder: Path, named: bool) -> bool:
    if not folder.is_dir():
        return False
    info = folder.stat()
    # That everyone may write in /tmp says nothing about what root keeps there.
    if info.st_mode & stat.S_ISVTX and not named:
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
