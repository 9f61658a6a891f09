"""Lists all folders of one version, on every storage that it writes to."""

import os
import re
from collections.abc import Collection, Iterator

from FLAF.config.records import OUTPUT_STORES
from FLAF.engine.core.freshness import FolderListing
from FLAF.engine.core.graph import Place
from FLAF.engine.records.manifest import SNAPSHOTS
from FLAF.engine.storage.local import TEMPORARY_SUFFIX
from FLAF.engine.storage.locations import ask_each, is_local, list_folder
from FLAF.errors import StorageUnavailable
from FLAF.steps.planning.plan import Plan, split_eras

#: A test run is a version of its own, inside another's folder.
_TEST_RUN = re.compile(r"test_\d+")


def version_folders(plan: Plan) -> list[Place]:
    """Return the version's folder on each storage that it writes to, and in `data/`."""
    request = plan.request
    read_only = {
        "fs_ana_tuple": request.ana_tuple_version,
        "fs_ana_cache_tuple": request.ana_cache_version,
    }
    written = [setting for setting in OUTPUT_STORES if not read_only.get(setting)]
    stores = [plan.store(era, setting) for era in plan.eras for setting in written]
    return list({address(top): top for top in (*stores, plan.workspace.data_place)}.values())


def address(place: Place) -> str:
    """Return a place's path or URL, normalised so that two spellings of it compare equal."""
    text = str(place)
    return os.path.normpath(text) if is_local(text) else text


def folders_under(top: Place, other_eras: Collection[str]) -> Iterator[tuple[Place, FolderListing]]:
    """List the folders below `top`, but not links, test runs, snapshots or `other_eras`.

    Raises if a listing fails.
    """
    level = [top]
    while level:
        listed = list(zip(level, ask_each(_listed, level), strict=True))
        yield from listed
        level = [
            place.join(name)
            for place, folder in listed
            if place != top.join(SNAPSHOTS)
            for name in folder.sizes
            if not (place == top and _TEST_RUN.fullmatch(name))
            and not name.endswith((TEMPORARY_SUFFIX, ".flaf-receipt"))
            and not any(era in other_eras for era in split_eras(name))
            # A folder is listed with size 0. So is an empty file, whose own listing is empty.
            and folder.sizes.get(name) == 0
            and not is_link(place.join(name))
        ]


def is_link(place: Place) -> bool:
    return any(os.path.islink(f"{root}/{place.path}") for root in place.roots if is_local(root))


def _listed(place: Place) -> FolderListing:
    listing = list_folder(place)
    if listing.outage:
        raise StorageUnavailable(listing.outage)
    return FolderListing(place, listing.sizes)
