"""Where a job's log goes, and getting it back."""

import re

from FLAF.engine.backends.contract import JobLog
from FLAF.engine.core.graph import Place
from FLAF.engine.records.workspace import Workspace
from FLAF.engine.storage.locations import is_local, open_storage
from FLAF.errors import StorageError

_LAST_LINE = re.compile(r"FLAF job ended with exit code (\d+)\.\n\Z")


def log_folder(
    workspace: Workspace, store: Place, step: str, era: str, bundle: bool = False
) -> Place:
    """Where the logs of a step's batch jobs are kept. `store` is `<fs_default>/<version>`."""
    if bundle or not all(map(is_local, store.roots)):
        return store.join("logs", step, era)
    return workspace.data_place.join(step, era)


def read_log(place: Place) -> JobLog:
    """The log as the job itself left it on storage; empty if it cannot be had."""
    try:
        data = open_storage(place.roots).read(place.path)
    except StorageError:
        return JobLog()
    return JobLog(str(place), data.decode(errors="replace"))


def logged_exit_code(text: str) -> int | None:
    """The exit code that ends a whole log; None for a log that breaks off."""
    found = _LAST_LINE.search(text[-100:])
    return int(found[1]) if found else None


def complete_log(stored: JobLog, output: str, places: list[Place]) -> JobLog:
    """Adds the batch system's copy of the last start to a log that lacks it.

    The result is written to the first of `places` that takes it.
    """
    if not output.strip() or output in stored.text:
        return stored
    # The stored log may hold earlier starts, and the beginning of this one.
    text = stored.text.partition(output.partition("\n")[0] + "\n")[0] + output
    for place in places:
        try:
            open_storage(place.roots).write(place.path, text.encode())
        except StorageError:
            continue
        return JobLog(str(place), text)
    return JobLog("", text)
