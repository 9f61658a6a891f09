"""Reads finished results for the report and `open_results`, and checks that they are current."""

import warnings
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from FLAF.engine.core.freshness import Freshness
from FLAF.engine.core.graph import Place, Unit, UnitId, closure
from FLAF.engine.records.receipts import read_receipt
from FLAF.engine.records.workspace import decoded
from FLAF.engine.storage.locations import read_file, size_of
from FLAF.errors import FlafError, StorageError, StorageUnavailable
from FLAF.physics.statistics.settings import StatisticsSection
from FLAF.physics.tables.formats import FORMAT as TABLE_FORMAT
from FLAF.physics.tables.formats import Table, from_json
from FLAF.registry.steps import LIMITS, STEPS, TABLES
from FLAF.status.reasons import AffectedUnits, reasons_to_run
from FLAF.steps.planning.plan import Plan, split_eras

_BLINDED_WHEN_WRITTEN = {name for name, step in STEPS.items() if step.blinds}
OLD_BLINDING = "It was made with other settings, and may show data that is now blinded"


class NotCurrent(FlafError):
    """A result is missing, or was made from other code, configuration or inputs."""


def require_current(
    plan: Plan, units: Sequence[Unit], task: str, what: str, allow_stale: bool, depth: int = 0
) -> None:
    """Raise NotCurrent unless the units are fresh. With `allow_stale`, stale ones give a warning.

    The warning points at the user's line. `depth` counts the calls between the method that the
    user called and the caller of this function.
    """
    verdicts = plan.records.listings.judge(units)
    for verdict in verdicts.values():
        if verdict.state is Freshness.UNKNOWN:
            raise StorageUnavailable(f"{what} cannot be checked. {verdict.reason}")
    states = Counter(v.state for v in verdicts.values() if v.state is not Freshness.FRESH)
    if risky := any(may_unblind(plan, unit) for unit in units):
        states = states or Counter({Freshness.STALE: len(units)})
    if states:
        counts = " and ".join(f"{count:,} {state}" for state, count in states.items())
        traced = reasons_by_unit(reasons_to_run(plan, units)[1])
        own = dict.fromkeys(reason for unit in units for reason in traced.get(unit.id, ()))
        reasons = [*list(own)[:5], *[OLD_BLINDING] * risky]
        head = f"{what} are not current ({counts} of {len(units):,})"
        text = " ".join(sentence.rstrip(".") + "." for sentence in (head, *reasons))
        readable = set(states) == {Freshness.STALE} and not risky
        if not (readable and allow_stale):
            way_out = ", or open the results with allow_stale=True" * readable
            raise NotCurrent(f"{text} Run {task}{way_out}.")
        warnings.warn(text, stacklevel=3 + depth)
    applied = plan.records.accepted.applied
    if applied and (kept := applied.keys() & closure(units).keys()):
        warnings.warn(
            f"{what} rest on {len(kept):,} stale unit(s) that --accept-stale kept, such as "
            f"{min(kept)}.",
            stacklevel=3 + depth,
        )


def reasons_by_unit(reasons: Mapping[str, AffectedUnits]) -> dict[UnitId, list[str]]:
    found: dict[UnitId, list[str]] = {}
    for reason, affected in reasons.items():
        for unit in (*affected.direct, *affected.downstream):
            found.setdefault(unit.id, []).append(reason)
    return found


def blinded_variables(plan: Plan, era: str) -> list[str]:
    """Return the variables that have a blinded range in some category of these eras."""
    configs = map(plan.config, split_eras(era))
    return list(dict.fromkeys(name for config in configs for name in config.blinding.variables))


def may_unblind(plan: Plan, unit: Unit) -> bool:
    """Tell whether a plot, table or limit may show data that the analysis now hides.

    It may if the analysis blinds anything, and the result is stale or was kept by --accept-stale.
    """
    outdated = plan.records.listings.verdict(unit).state is Freshness.STALE or any(
        one.id in plan.records.accepted.applied for one in _blinding_units([unit])
    )
    if not outdated or unit.id.step not in _BLINDED_WHEN_WRITTEN:
        return False
    hides = bool(blinded_variables(plan, unit.id.era)) or any(
        config.section("statistics", StatisticsSection).blind
        for config in map(plan.config, split_eras(unit.id.era))
        if config.values.get("statistics")
    )
    return hides and not _is_blind_limit(plan, unit)


def _is_blind_limit(plan: Plan, unit: Unit) -> bool:
    """Return whether the unit's stored output is a limit that was computed without any data."""
    if unit.id.step != LIMITS or len(unit.outputs) > 1:
        return False
    receipts = plan.records.listings.receipts(unit)
    return bool(receipts) and all(read_receipt(one).facts["observed"] is None for one in receipts)


def _blinding_units(units: Iterable[Unit]) -> list[Unit]:
    """Return the plots, tables, cards, limits and fits among `units` and their inputs."""
    own = [unit for unit in units if unit.id.step in _BLINDED_WHEN_WRITTEN]
    return own + [above for unit in own for above in _blinding_units(unit.needs)]


def read_output(plan: Plan, unit: Unit, place: Place) -> bytes:
    content = read_file(place)
    confirm_unchanged(plan, [unit])
    return content


def confirm_unchanged(plan: Plan, units: Sequence[Unit]) -> None:
    """Raise if a job replaced the units' files while they were read. Call it after reading."""
    for unit in units:
        receipt = plan.records.listings.receipts(unit)[0]
        if size_of(receipt) is None:
            raise StorageError(f"{unit.id} was being remade while it was read. Try again.")


def read_table(plan: Plan, unit: Unit, stem: str) -> Table:
    """Read one table of YieldTableTask. Blinded cells were already emptied when it was written."""
    place = next(place for place in unit.outputs if place.name == f"{stem}.json")
    advice = f"Delete it, and run {TABLES} again."
    with decoded(read_output(plan, unit, place), TABLE_FORMAT, place, advice) as document:
        (table,) = from_json(document)
        return table


def read_json(plan: Plan, unit: Unit) -> dict[str, Any]:
    """Return the content of a signal's limit.json or fit.json."""
    place, advice = unit.outputs[0], f"Delete it, and run {unit.id.step} again."
    with decoded(read_output(plan, unit, place), 1, place, advice, key="version") as document:
        return document
