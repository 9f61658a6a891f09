"""Finds the deleted intermediates that can be restored, and need not be made again.

A deleted intermediate keeps its receipt. If a later unit's outputs hold all of it, as a merged file
does, it is copied out of those when it is needed again, even if that later unit is now stale.
"""

from collections.abc import Iterable, Mapping
from typing import NamedTuple

from FLAF.engine.core.freshness import Backlog, Freshness
from FLAF.engine.core.graph import Place, Unit, UnitId, closure
from FLAF.engine.records.listings import ListingCache
from FLAF.engine.records.manifest import InputRef
from FLAF.engine.records.receipts import Receipt, read_receipt
from FLAF.engine.runner.assignment import Assignment
from FLAF.engine.storage.locations import ask_each
from FLAF.errors import FormatError, StorageError, StorageUnavailable

_DELETED = (Freshness.MISSING, Freshness.CONSUMED)


class Backup(NamedTuple):
    """The action, item and inputs that restore a unit's deleted outputs."""

    action: str
    #: Where the unit lies within the later unit's outputs, such as a range of rows.
    item: object
    #: The later unit that holds the outputs, and the deleted unit, whose receipt is still read.
    inputs: tuple[InputRef, InputRef]


def find_backups(assignment: Assignment, backlog: Backlog) -> dict[UnitId, Backup]:
    """Return the backups of the deleted units that this run needs. With --force none is used."""
    listings, backups = assignment.records.listings, {}
    # The files may have been grouped differently at the merge, so the whole folder is searched.
    deleted: dict[tuple[Place, str], list[Unit]] = {}
    for unit in () if assignment.options.force else backlog.todo:
        verdict = backlog.verdicts.get(unit.id)
        if unit.consumers and verdict and verdict.receipts and verdict.state in _DELETED:
            for one in unit.consumers():
                if one.recipe and one.recipe.restore:
                    key = one.receipt_base.folder, one.recipe.restore
                    deleted.setdefault(key, []).append(unit)
    held = _holders(listings, {folder for folder, _ in deleted})
    for (folder, action), units in deleted.items():
        for unit in units:
            if found := held.get((folder, unit.fingerprint)):
                holder, item = found
                own = InputRef(unit.id, listings.receipts(unit)[0], ())
                backups[unit.id] = Backup(action, item, (holder, own))
    return backups


def _holders(
    listings: ListingCache, folders: Iterable[Place]
) -> dict[tuple[Place, str], tuple[InputRef, object]]:
    """Map (folder, a unit's fingerprint) to the intact output that holds the unit, and where."""
    places = [
        folder.join(str(names[0]))
        for folder in folders
        for names in listings.folder(folder).receipts.values()
        if len(names) == 1
    ]
    held = {}
    for place, receipt in zip(places, ask_each(_readable, places), strict=True):
        if receipt and all(
            listings.folder(out.place.folder).sizes.get(out.place.name) == out.size
            for out in receipt.outputs
        ):
            holder = InputRef(receipt.unit, place, tuple(out.place for out in receipt.outputs))
            for fingerprint, item in receipt.facts.get("holds", {}).items():
                held[place.folder, fingerprint] = holder, item
    return held


def _readable(place: Place) -> Receipt | None:
    try:
        return read_receipt(place)
    except StorageUnavailable:
        raise  # a short outage must not cause expensive work
    except (StorageError, FormatError):
        return None


def with_backups_spared(todo: list[Unit], backups: Mapping[UnitId, Backup]) -> list[Unit]:
    """Return `todo` with added waits, so that no backup is overwritten before it has been used."""
    if not backups:
        return todo
    restored: dict[Place, list[Unit]] = {}
    for unit in todo:
        if unit.id in backups:
            restored.setdefault(backups[unit.id].inputs[0].receipt.folder, []).append(unit)
    gates: dict[Place, Unit] = {}
    for unit in todo:
        if unit.recipe and (folder := unit.receipt_base.folder) in restored:
            name = unit.id._replace(key="the restored inputs")
            gate = gates.setdefault(folder, Unit(name, None, after=restored[folder]))
            unit.after = (*unit.after, gate)
    wanted = {*todo, *gates.values()}
    return [unit for unit in closure(todo).values() if unit in wanted]
