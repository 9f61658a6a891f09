"""Finds the receipts of units that are gone from the graph, and whose files others now write.

Left in place, such a receipt would vouch for the other unit's file if its own unit came back.
"""

from collections.abc import Callable, Iterable, Iterator

from FLAF.engine.core.graph import Place, Unit
from FLAF.engine.records.listings import ListingCache


def replaced(
    listings: ListingCache,
    folders: Iterable[Place],
    todo: Iterable[Unit],
    is_rewritten: Callable[[Place], bool],
) -> Iterator[Place]:
    """What such receipts in these folders are named after."""
    own = {unit.receipt_base for unit in todo}
    for folder in folders:
        for base, receipts in listings.folder(folder).receipts.items():
            listed = (
                out for name in receipts for out in listings.published(folder.join(str(name)))
            )
            if folder.join(base) not in own and any(map(is_rewritten, listed)):
                yield folder.join(base)
