"""Deletes outputs on purpose, and records it, so that no later run takes them for lost."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence

from FLAF.engine.core.freshness import Freshness, require_known
from FLAF.engine.core.graph import Place, Unit, UnitId
from FLAF.engine.core.machine.state import Phase, TrackedUnit
from FLAF.engine.records.history import record_removal
from FLAF.engine.records.lease import Lease
from FLAF.engine.records.listings import ListingCache
from FLAF.engine.runner.assignment import Assignment, RunRecords
from FLAF.engine.storage.locations import remove_file
from FLAF.errors import StorageError


def disposable(assignment: Assignment, units: Iterable[Unit]) -> list[Unit]:
    steps, listings = assignment.options.dispose, assignment.records.listings
    chosen = {unit.id: unit for unit in units if unit.id.step in steps} if steps else {}
    return [
        unit
        for unit in chosen.values()
        if unit.intermediates
        and unit.consumers
        and unit.id[:3] not in assignment.options.keep
        and listings.verdict(unit).state is Freshness.FRESH
        and all(listings.verdict(consumer).done for consumer in unit.consumers())
    ]


def readers_of(
    assignment: Assignment, tracked_units: Iterable[TrackedUnit]
) -> dict[UnitId, list[TrackedUnit]]:
    """Return, for each unit that this run may delete, the units that still have to read it.

    Besides its `consumers`, these may be units of a YAML step, or fresh units that --force reruns.
    """
    readers: dict[UnitId, list[TrackedUnit]] = {}
    for tracked_unit in tracked_units if assignment.options.dispose else ():
        for need in tracked_unit.unit.needs:
            if need.intermediates:
                readers.setdefault(need.id, []).append(tracked_unit)
    return readers


def dispose(
    assignment: Assignment,
    units: Iterable[Unit],
    readers: Mapping[UnitId, Sequence[TrackedUnit]],
    say: Callable[[str], None],
) -> None:
    """Delete the intermediate outputs that no unit still has to read. Their receipts stay."""
    read = (u for u in units if all(one.phase is Phase.DONE for one in readers.get(u.id, ())))
    spent = disposable(assignment, read)
    record_removal(assignment.records.workspace, (unit.id for unit in spent))
    try:
        for unit in spent:
            for place in unit.intermediates:
                remove_file(place)
    except StorageError as error:
        say(f"Some merged inputs are left for the next run to delete. {error}")
    assignment.records.listings.judge(spent, afresh=True)


def remove_outputs(records: RunRecords, units: Sequence[Unit]) -> None:
    """Removes the units' outputs, except another production's. Raises if a driver is running."""
    own = [unit for unit in units if unit.recipe]
    with Lease(records.workspace, {unit.id.era for unit in own}):
        require_known(records.listings.judge(own, afresh=True).values())
        record_removal(records.workspace, (unit.id for unit in own))
        for unit in own:
            records.listings.remove(unit)


def replaced(
    listings: ListingCache,
    folders: Iterable[Place],
    todo: Iterable[Unit],
    is_rewritten: Callable[[Place], bool],
) -> Iterator[Place]:
    """Yield the `receipt_base` of each other unit in `folders` whose outputs `todo` rewrites."""
    own = {unit.receipt_base for unit in todo}
    for folder in folders:
        for base, receipts in listings.folder(folder).receipts.items():
            listed = (
                out for name in receipts for out in listings.published(folder.join(str(name)))
            )
            if folder.join(base) not in own and any(map(is_rewritten, listed)):
                yield folder.join(base)
