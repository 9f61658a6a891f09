"""Removes leftovers, so that no later run takes them for lost."""

import os
import shutil
from collections.abc import Sequence
from contextlib import suppress

from FLAF.engine.core.graph import Place
from FLAF.engine.records.history import record_removal
from FLAF.engine.records.workspace import Workspace
from FLAF.engine.storage.locations import is_local, open_storage
from FLAF.errors import StorageError
from FLAF.status.leftovers import Leftover


def remove(workspace: Workspace, leftovers: Sequence[Leftover]) -> None:
    """Deletes leftovers and records their removal. The caller holds the version's leases."""
    record_removal(workspace, (leftover.unit for leftover in leftovers if leftover.unit))
    for leftover in leftovers:
        for place in leftover.files:
            open_storage(place.roots).remove(place.path)
        if leftover.is_tree:
            try:
                shutil.rmtree(str(leftover.place))
            except OSError as error:
                raise StorageError(f"Cannot remove {leftover.place}: {error}.") from None
    for folder in {place.folder for leftover in leftovers for place in leftover.files}:
        _remove_if_empty(folder)


def _remove_if_empty(folder: Place) -> None:
    """Removes a folder and its parents while they are empty, but not the version's folder."""
    for root in filter(is_local, folder.roots):
        place = folder
        with suppress(OSError):
            while "/" in place.path:
                os.rmdir(f"{root}/{place.path}")
                place = place.folder
