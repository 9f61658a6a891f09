"""Says why a unit would run, by comparing its receipt with what it would be made from now."""

from FLAF.engine.core.freshness import Freshness
from FLAF.engine.core.graph import Unit
from FLAF.engine.records.listings import ListingCache
from FLAF.engine.records.receipts import read_receipt
from FLAF.errors import StorageError

#: The parts of a fingerprint that say what a unit is made from, rather than how.
LINEAGE = ("input", "upstream units")


def changed_parts(unit: Unit, listings: ListingCache) -> list[str]:
    """The names of the fingerprint's parts that differ from those of the output on storage."""
    verdict = listings.verdict(unit)
    for name, place in zip(verdict.receipts, listings.receipts(unit), strict=True):
        if name.fingerprint != unit.fingerprint:
            then, now = read_receipt(place).parts, unit.parts
            return [part for part in {**now, **then} if then.get(part) != now.get(part)]
    return []


def explain(unit: Unit, listings: ListingCache) -> str:
    verdict = listings.verdict(unit)
    try:
        changed = changed_parts(unit, listings) if verdict.state is Freshness.STALE else []
    except StorageError:
        changed = []
    return f"changed: {', '.join(changed)}" if changed else verdict.reason
