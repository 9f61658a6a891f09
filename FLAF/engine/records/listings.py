"""Lists the folders that units write to, and caches the units' states."""

from collections.abc import Iterable, Sequence
from contextlib import suppress

from FLAF.engine.core.freshness import FolderListing, Freshness, Verdict, freshness
from FLAF.engine.core.graph import Place, Unit, UnitId
from FLAF.engine.records.receipts import read_receipt
from FLAF.engine.storage.locations import ask_each, list_folder, remove_file
from FLAF.errors import FormatError, StorageError


class ListingCache:
    """Judges units from folder listings. A folder is listed only once, unless `afresh` is set."""

    def __init__(self) -> None:
        self._folders: dict[Place, FolderListing] = {}
        #: During `judge`, maps the receipts that were read in advance to the outputs they list.
        self._read_ahead: dict[Place, Sequence[Place]] = {}
        self.verdicts: dict[UnitId, Verdict] = {}

    def judge(self, units: Sequence[Unit], *, afresh: bool = False) -> dict[UnitId, Verdict]:
        """Returns the freshness of each unit. With `afresh`, their folders are listed again."""
        folders = {
            (roots, path.rpartition("/")[0])
            for unit in units
            for roots, path in ((unit.anchor, *unit.outputs) if unit.anchor else unit.outputs)
        }
        if afresh and any(unit.anchor for unit in units):
            self._folders.clear()  # such a unit may have written anywhere
        self.prefetch(map(Place._make, folders), afresh=afresh)
        self._read_ahead = self._receipts_of_anchored(units)
        try:
            verdicts = {unit.id: freshness(unit, self) for unit in units}
        finally:
            self._read_ahead = {}
        self.verdicts |= verdicts
        return verdicts

    def prefetch(self, folders: Iterable[Place], *, afresh: bool = False) -> None:
        """List the folders that are not known yet, or all if `afresh`; remote ones in parallel."""
        places = [place for place in set(folders) if afresh or place not in self._folders]
        self._folders.update(zip(places, ask_each(self._listed, places), strict=True))

    def forget(self) -> None:
        self._folders.clear()
        self.verdicts.clear()

    def verdict(self, unit: Unit) -> Verdict:
        return self.verdicts.get(unit.id) or self.judge([unit])[unit.id]

    def folder(self, place: Place) -> FolderListing:
        if place not in self._folders:
            self._folders[place] = self._listed(place)
        return self._folders[place]

    def published(self, receipt: Place) -> Sequence[Place]:
        known = self._read_ahead.get(receipt)
        return _outputs_in(receipt) if known is None else known

    def receipts(self, unit: Unit) -> list[Place]:
        """Returns a unit's receipts on storage. If the unit is fresh, the valid one is first."""
        return [unit.receipt_base.folder.join(str(name)) for name in self.verdict(unit).receipts]

    def remove(self, unit: Unit) -> None:
        """Deletes a unit's receipts, then its outputs, including any that the receipts list."""
        receipts = self.receipts(unit)
        listed = [out for r in receipts if unit.anchor for out in self.published(r)]
        for place in (*receipts, *unit.outputs, *listed):
            remove_file(place)
        self.verdicts[unit.id] = Verdict(Freshness.MISSING, "removed")

    def _receipts_of_anchored(self, units: Sequence[Unit]) -> dict[Place, Sequence[Place]]:
        """Reads in parallel the receipts of units with an `anchor`, to learn their outputs."""
        places = [
            unit.anchor.folder.join(str(name))
            for unit in units
            if unit.anchor
            for name in self.folder(unit.anchor.folder).receipts.get(unit.anchor.name, ())
            if name.fingerprint == unit.fingerprint
        ]
        with suppress(StorageError, FormatError):  # judging finds which unit is affected
            return dict(zip(places, ask_each(_outputs_in, places), strict=True))
        return {}

    def _listed(self, place: Place) -> FolderListing:
        try:
            listing = list_folder(place)
        except StorageError as error:
            return FolderListing(place, {}, outage=str(error))
        return FolderListing(place, listing.sizes, listing.outage, self._folders.get(place))


def _outputs_in(receipt: Place) -> Sequence[Place]:
    return [output.place for output in read_receipt(receipt).outputs]
