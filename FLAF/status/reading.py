"""Reads finished results for the report and `open_results`, and checks that they are current."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from FLAF.engine.core.freshness import Freshness
from FLAF.engine.core.graph import Place, Unit, UnitId
from FLAF.engine.records.receipts import read_receipt
from FLAF.engine.records.workspace import decoded
from FLAF.engine.storage.locations import open_storage
from FLAF.errors import StorageError
from FLAF.physics.statistics.settings import StatisticsSection
from FLAF.physics.tables.formats import FORMAT as TABLE_FORMAT
from FLAF.physics.tables.formats import Table, from_json
from FLAF.registry.steps import STEPS
from FLAF.status.reasons import Effects
from FLAF.steps import yields
from FLAF.steps.planning.plan import Plan, split_eras
from FLAF.steps.statistics import limits

_BLINDED_WHEN_WRITTEN = {name for name, step in STEPS.items() if step.blinds}
OLD_BLINDING = "It was made with other settings, and may show data that is now blinded"


def reasons_by_unit(reasons: Mapping[str, Effects]) -> dict[UnitId, list[str]]:
    found: dict[UnitId, list[str]] = {}
    for reason, effects in reasons.items():
        for unit in (*effects.direct, *effects.downstream):
            found.setdefault(unit.id, []).append(reason)
    return found


def blinded_variables(plan: Plan, era: str) -> list[str]:
    """Return the variables that have a blinded range in some category of these eras."""
    found: list[str] = []
    for config in map(plan.config, split_eras(era)):
        found += config.blinding.variables
    return list(dict.fromkeys(found))


def may_unblind(plan: Plan, unit: Unit) -> bool:
    """Whether a plot, table or limit is stale, or kept as such, in an analysis that hides data."""
    outdated = plan.records.listings.verdict(unit).state is Freshness.STALE or any(
        one.id in plan.records.accepted.applied for one in _presenting([unit])
    )
    if not outdated or unit.id.step not in _BLINDED_WHEN_WRITTEN:
        return False
    sections = (_fit(plan, era) for era in split_eras(unit.id.era))
    hides = bool(blinded_variables(plan, unit.id.era)) or any(s and s.blind for s in sections)
    return hides and not _is_blind_limit(plan, unit)


def _is_blind_limit(plan: Plan, unit: Unit) -> bool:
    """Return whether the unit's stored output is a limit that was computed without any data."""
    if unit.id.step != limits.STEP or len(unit.outputs) > 1:
        return False
    receipts = plan.records.listings.receipts(unit)
    return bool(receipts) and all(read_receipt(one).facts["observed"] is None for one in receipts)


def _fit(plan: Plan, era: str) -> StatisticsSection | None:
    config = plan.config(era)
    if not config.values.get("statistics"):
        return None
    return config.section("statistics", StatisticsSection)


def _presenting(units: Iterable[Unit]) -> list[Unit]:
    own = [unit for unit in units if unit.id.step in _BLINDED_WHEN_WRITTEN]
    return own + [above for unit in own for above in _presenting(unit.needs)]


def read_output(plan: Plan, unit: Unit, place: Place) -> bytes:
    content = open_storage(place.roots).read(place.path)
    confirm_unchanged(plan, [unit])
    return content


def confirm_unchanged(plan: Plan, units: Sequence[Unit]) -> None:
    """Raise if a job replaced the units' files while they were read. Call it after reading."""
    for unit in units:
        receipt = plan.records.listings.receipts(unit)[0]
        if open_storage(receipt.roots).size(receipt.path) is None:
            raise StorageError(f"{unit.id} was being remade while it was read. Try again.")


def read_table(plan: Plan, unit: Unit, stem: str) -> Table:
    """Read the table of a unit of YieldTableTask. It is blinded, as it was written."""
    place = next(place for place in unit.outputs if place.name == f"{stem}.json")
    advice = f"Delete it, and run {yields.STEP} again."
    with decoded(read_output(plan, unit, place), TABLE_FORMAT, place, advice) as document:
        (table,) = from_json(document)
        return table


def read_json(plan: Plan, unit: Unit) -> dict[str, Any]:
    """Return the content of a signal's limit.json or fit.json."""
    place, advice = unit.outputs[0], f"Delete it, and run {unit.id.step} again."
    with decoded(read_output(plan, unit, place), 1, place, advice, key="version") as document:
        return document
