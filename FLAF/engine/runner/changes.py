"""Says why a unit would run, by comparing its receipt with what it would be made from now."""

from collections.abc import Mapping
from contextlib import suppress
from itertools import product

from FLAF.engine.core.fingerprint import digest, digest_text
from FLAF.engine.core.freshness import Freshness
from FLAF.engine.core.graph import Recipe, Unit
from FLAF.engine.records.listings import ListingCache
from FLAF.engine.records.receipts import read_receipt
from FLAF.errors import StorageError

#: The parts of a fingerprint that say what a unit is made from, rather than how.
INPUT, UPSTREAM = LINEAGE = ("input", "upstream units")


class Changes:
    """Finds what has changed in stale units, and opens as few receipts as it can.

    Similar units have usually changed in the same way. So the changes found in one receipt are
    tried on the next unit, and are right if they give the fingerprint in its receipt's file name.
    """

    def __init__(self, listings: ListingCache) -> None:
        self._listings = listings
        #: For each recipe, the digests of its older versions, each with the parts that differ.
        self._earlier: dict[Recipe, dict[str, list[str]]] = {}
        #: Maps a present `Unit.identity` to the older one. All merges of a dataset share one.
        self._identities: dict[str, str] = {}

    def of(self, unit: Unit) -> list[str]:
        """Returns the names of the fingerprint's parts that differ from those of the stored output.

        The list is empty for a unit that is not stale, or whose receipt cannot be read.
        """
        verdict = self._listings.verdict(unit)
        old = next((r for r in verdict.receipts if r.fingerprint != unit.fingerprint), None)
        if verdict.state is not Freshness.STALE or old is None or unit.recipe is None:
            return []
        earlier = self._earlier.setdefault(unit.recipe, {unit.recipe.digest: []})
        upstreams = {self._stored_upstream(unit): [UPSTREAM], unit.upstream: []}
        former = self._identities.get(unit.identity, unit.identity)
        identities = {former: [INPUT], unit.identity: []}
        for guess in product(earlier, identities, upstreams):
            if digest_text("\0".join(guess)) == old.fingerprint:
                recipe, identity, upstream = guess
                return [*earlier[recipe], *identities[identity], *upstreams[upstream]]
        with suppress(StorageError):  # a running driver may have replaced it
            then, now = read_receipt(unit.receipt_base.folder.join(str(old))).parts, unit.parts
            changed = [part for part in {**now, **then} if then.get(part) != now.get(part)]
            shared = sorted(item for item in then.items() if item[0] not in LINEAGE)
            earlier[digest(shared)] = [part for part in changed if part not in LINEAGE]
            self._identities[unit.identity] = then.get(INPUT, "")
            return changed
        return []

    def _stored_upstream(self, unit: Unit) -> str:
        verdicts = (self._listings.verdicts.get(need.id) for need in unit.needs)
        stored = [v.receipts[0].fingerprint for v in verdicts if v and v.receipts]
        return digest_text("".join(stored)) if unit.needs else ""


def explain(unit: Unit, listings: ListingCache, words: Mapping[str, str] | None = None) -> str:
    """Says in a phrase why a unit is not fresh. `words` renames parts of the fingerprint."""
    changed = [(words or {}).get(part, part) for part in Changes(listings).of(unit)]
    return f"changed: {', '.join(changed)}" if changed else listings.verdict(unit).reason
