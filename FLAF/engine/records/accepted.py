"""Records the stale units that the user chose to keep with --accept-stale.

Such a unit keeps the fingerprint that it was made with, so no receipt is ever relabelled, and
the units made from it stay fresh.
"""

from collections.abc import Iterable, Mapping

from FLAF.engine.core.graph import Unit, UnitId
from FLAF.engine.records.workspace import Workspace, decoded, encode
from FLAF.engine.storage.local import write_atomically

ACCEPTED_FORMAT = 1


class AcceptedUnits:
    """The choices made with --accept-stale, in one file per era."""

    def __init__(self, workspace: Workspace) -> None:
        self._folder = workspace.data / "accepted"
        #: For each era, maps a unit's present fingerprint to the one that it was made with.
        self._eras: dict[str, dict[str, str]] = {}
        #: The present fingerprints of the units that `apply` changed.
        self.applied: dict[UnitId, str] = {}

    def apply(self, units: Iterable[Unit]) -> None:
        """Give accepted units their old fingerprints. Call it before planning later steps."""
        for unit in units:
            if unit.id not in self.applied and (kept := self.kept(unit)):
                self.applied[unit.id], unit.fingerprint = unit.fingerprint, kept

    def kept(self, unit: Unit) -> str | None:
        """Return the old fingerprint of an accepted stale unit, or None for any other unit."""
        return self._of(unit.id.era).get(unit.fingerprint)

    def record(self, kept: Mapping[Unit, str]) -> None:
        for unit, fingerprint in kept.items():
            self._of(unit.id.era)[unit.fingerprint] = fingerprint
        self._save({unit.id.era for unit in kept})

    def withdraw(self, units: Iterable[UnitId]) -> None:
        names = list(units)
        for name in names:
            del self._of(name.era)[self.applied[name]]
        self._save({name.era for name in names})

    def _of(self, era: str) -> dict[str, str]:
        if era not in self._eras:
            path = self._folder / f"{era}.json"
            self._eras[era] = {}
            if path.exists():
                advice = "Delete it, and the units that it kept count as stale again."
                with decoded(path.read_bytes(), ACCEPTED_FORMAT, path, advice) as document:
                    self._eras[era] = dict(document["kept"])
        return self._eras[era]

    def _save(self, eras: Iterable[str]) -> None:
        for era in eras:
            content = encode(ACCEPTED_FORMAT, {"kept": self._eras[era]})
            write_atomically(self._folder / f"{era}.json", content, sync=True)
