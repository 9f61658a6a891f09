"""The tables that are read from merged histograms: event yields, and each variable's integral.

In a large analysis each variable is a unit of its own, and the era's table only collects them.
"""

import json
from dataclasses import dataclass, replace
from typing import Annotated

from FLAF.engine.core.graph import Recipe, Unit, UnitId
from FLAF.engine.runner.context import Context
from FLAF.physics.histograms.settings import Overlap, View
from FLAF.physics.tables.formats import Table, as_json, from_json
from FLAF.steps import filling, histograms, summing
from FLAF.steps.planning.plan import Plan

# The time to read, rebin and add up one histogram of 50 bins.
_SECONDS_PER_HISTOGRAM = 1e-5
# With less work than this, further jobs would cost more than they save.
_SECONDS_FOR_ONE_UNIT = 20


@dataclass(frozen=True)
class Integration:
    """The settings of these tables."""

    #: By variable, then by category.
    views: Annotated[
        dict[str, dict[str, View]],
        "x_rebin or blinding in plot/histograms.yaml, `overflow` or the categories",
    ]
    #: The categories whose totals of data are hidden.
    blinded: Annotated[tuple[str, ...], "blinding in plot/histograms.yaml"]
    roles: Annotated[dict[str, str], "the model's processes or their datasets"]
    overlaps: tuple[Overlap, ...]
    #: The variable that gives the event yields, which are the same in every variable's file.
    counting: Annotated[str, "`variables`"]


def plan_inputs(plan: Plan, step: str, era: str, settings: Integration) -> tuple[list[Unit], float]:
    """Return the units that `tables` needs, and the seconds of work that are left for it."""
    merged = {name: summing.needs(plan, era, name) for name in settings.views}
    seconds = {
        name: len(views) * histograms.histogram_count(plan, era, name) * _SECONDS_PER_HISTOGRAM
        for name, views in settings.views.items()
    }
    if len(merged) == 1 or sum(seconds.values()) <= _SECONDS_FOR_ONE_UNIT:
        return [unit for units in merged.values() for unit in units], sum(seconds.values())
    folder, units = plan.merged_store(era).join(filling.YIELD_PARTS, era), []
    for name, views in settings.views.items():
        counting = name if name == settings.counting else ""
        own = replace(settings, views={name: views}, counting=counting)
        recipe = Recipe(f"{__name__}:integrate_variable", 1, own)
        identity, outputs = UnitId(step, era, plan.selection, name), (folder.join(f"{name}.json"),)
        units.append(Unit(identity, recipe, outputs, merged[name], size=1 + seconds[name]))
    plan.records.accepted.apply(units)
    cells = sum(map(len, settings.views.values())) * len(settings.roles)
    return units, 1e-4 * cells


def tables(context: Context, settings: Integration) -> tuple[Table, list[Table]]:
    """Return the table of event yields, and that of each variable's integral."""
    made = {one.id.key: one for one in context.inputs_of(context.unit.step)}
    found = {
        name: from_json(json.loads(made[name].path().read_bytes()))
        if made
        else _integrated(context, settings, name)
        for name in settings.views
    }
    integrals = [own[0] for name, own in found.items() if name != filling.EVENT_COUNT]
    return found[settings.counting][1], integrals


def integrate_variable(context: Context, settings: Integration) -> None:
    """Write the tables of one variable, for `tables` to collect."""
    context.output().write_text(as_json(_integrated(context, settings, context.unit.key)))


def _integrated(context: Context, settings: Integration, variable: str) -> list[Table]:
    """Return a variable's integrals and, for the counting variable, the event yields."""
    from FLAF.physics.tables.yields import event_yields, histogram_yields

    era, views = context.unit.era, settings.views[variable]
    shown = {
        category: eras.shown(category, views[category]).integrated().total()
        for category, eras in summing.by_category(context, variable, settings.overlaps, views)
    }
    title = f"Integral of {variable}, {era} (overflow: {next(iter(views.values())).overflow})"
    found = [histogram_yields(title, shown, settings.roles, settings.blinded)]
    if variable == settings.counting:
        found.append(event_yields(f"Event yields, {era}", shown, settings.roles, settings.blinded))
    return found
