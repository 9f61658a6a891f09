"""Clears a branch's outputs before it runs, and lists the files that it wrote afterwards."""

import os
import shutil
from collections.abc import Iterator

from FLAF.engine.core.graph import Place
from FLAF.engine.storage.locations import is_local, join, open_storage, remove_file, size_of
from FLAF.errors import AnalysisError
from FLAF.lawbridge.files import PRESENT, DirectoryTarget
from FLAF.lawbridge.workflows.places import BranchOutput


def clear(output: BranchOutput) -> None:
    """Remove what an earlier attempt left. The files that had a receipt are already gone."""
    place = output.place
    if output.is_folder:
        _empty(place)
    else:
        remove_file(place)
    if is_local(place.roots[0]) and not os.path.isdir(folder := os.path.dirname(str(place))):
        os.makedirs(folder, exist_ok=True)


def written_files(output: BranchOutput) -> list[Place]:
    """Return the files whose names only a run reveals: an optional output, or a folder's files."""
    place = output.place
    if not output.is_folder:
        there = output.optional and size_of(place) is not None
        return [place] * there
    folder = DirectoryTarget(place)
    if not (os.path.isdir(str(place)) or folder.exists()):
        if output.optional:
            return []
        raise AnalysisError(f"The unit did not write its output {place}.")
    if not _is_unfinished(place):
        raise AnalysisError(
            f"run() made its output {place} a link, and redoing it would delete the files behind "
            "that. Put the link inside the folder, or copy the files."
        )
    if not (files := list(_files(place))):
        folder.touch()
    return [place.join(name) for name in files or [PRESENT]]


def unfinished_marker(place: Place) -> Place:
    """Returns the hidden file that marks an output folder as being filled.

    It is written beside the folder when that is emptied, and stays until there is a receipt.
    """
    return place.folder.join(f".{place.name}.flaf-unfinished")


def _empty(place: Place) -> None:
    """Empties an output folder. Raises if it holds a file that no failed attempt left there."""
    storage, retried = open_storage(place.roots), _is_unfinished(place)
    for name in _files(place):
        file = place.join(name)
        is_ours = retried and not name.endswith(".flaf-receipt")
        if not is_ours and not os.path.islink(str(file)) and storage.size(file.path):
            raise AnalysisError(
                f"The output folder {place} holds {name}, which this branch did not write, or "
                "which was changed since. A branch starts in an empty folder: move such files "
                "away, or give it a folder of its own."
            )
    storage.write(unfinished_marker(place).path, _link_target(place))
    for root in filter(is_local, place.roots):
        if os.path.isdir(path := join(root, place.path)):
            # A folder that the user has linked to another disk stays a link.
            inside = (os.path.join(path, name) for name in os.listdir(path))
            for entry in inside if os.path.islink(path) else (path,):
                is_folder = os.path.isdir(entry) and not os.path.islink(entry)
                (shutil.rmtree if is_folder else os.unlink)(entry)
    if not all(map(is_local, place.roots)):
        DirectoryTarget(place).remove()


def _files(place: Place) -> Iterator[str]:
    """Yields a folder's files, hidden ones included. It follows no link to a folder."""
    if not all(map(is_local, place.roots)):
        yield from DirectoryTarget(place).files()
        return
    for top in (join(root, place.path) for root in place.roots):
        for folder, _, names in os.walk(top):
            paths = (os.path.join(folder, name) for name in sorted(names))
            yield from (os.path.relpath(path, top) for path in paths if os.path.exists(path))


def _is_unfinished(place: Place) -> bool:
    """Says whether an earlier attempt began to fill this folder, and did not finish.

    If the folder is a symbolic link that now points elsewhere, the answer is no.
    """
    storage, marker = open_storage(place.roots), unfinished_marker(place).path
    return storage.size(marker) is not None and storage.read(marker) == _link_target(place)


def _link_target(place: Place) -> bytes:
    return os.fsencode(os.readlink(str(place))) if os.path.islink(str(place)) else b""
