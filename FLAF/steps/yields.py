"""The tables of an era, or of the eras combined: yields, cutflow and luminosity sections.

In a large analysis each variable is integrated by a unit of its own, and the era's unit collects
their tables.
"""

import json
from collections.abc import Sequence
from dataclasses import dataclass, replace
from math import fsum
from typing import Annotated

from FLAF.config.era import EraConfig
from FLAF.engine.core.graph import Recipe, Unit, UnitId
from FLAF.engine.runner.context import Context, Input
from FLAF.errors import ConfigError
from FLAF.physics.histograms.settings import Overlap, Part, View
from FLAF.physics.tables.formats import (
    BY_SUFFIX,
    SELECTION,
    Table,
    abridged,
    as_json,
    as_text,
    from_json,
)
from FLAF.physics.tables.lumi_coverage import coverage
from FLAF.physics.tuples import lumi
from FLAF.physics.tuples.normalisation import CutYield, Factors, normalised_cutflow, shortfall
from FLAF.physics.tuples.settings import WeighSettings
from FLAF.registry.steps import FILE_LISTS, SPLIT_HISTOGRAMS, STEPS, TABLES
from FLAF.steps import (
    file_lists,
    filling,
    histograms,
    merging,
    presentation,
    processes,
    sharing,
    summing,
    weighing,
)
from FLAF.steps.planning.plan import Plan
from FLAF.steps.tuples import certified

PROCESSED, MISSING = "processed_lumis.json", "missing_lumis.json"

# The time to read, rebin and add up one histogram of 50 bins.
_SECONDS_PER_HISTOGRAM = 1e-5
# With less work than this, further jobs would cost more than they save.
_SECONDS_FOR_ONE_UNIT = 20


@dataclass(frozen=True)
class CutflowSample:
    era: str
    process: str
    weights: WeighSettings
    #: The datasets whose file lists normalise its weights. "" stands for all data.
    lists: tuple[str, ...]
    #: The cuts by which the process takes only some of the dataset's events.
    selections: tuple[str, ...] = ()
    #: Whether its cutflow has a row for the selections, but none for histTupleDef.
    only_selected: bool = False


@dataclass(frozen=True)
class IntegralSettings:
    """The settings of the tables that are made from merged histograms: yields and integrals."""

    #: By variable, then by category.
    views: Annotated[
        dict[str, dict[str, View]],
        "x_rebin or blinding in plot/histograms.yaml, `overflow` or the categories",
    ]
    #: The categories that may hold blinded events, so that their totals of data are hidden.
    blinded: Annotated[tuple[str, ...], "blinding in plot/histograms.yaml"]
    roles: Annotated[dict[str, str], "the model's processes or their datasets"]
    overlaps: tuple[Overlap, ...]
    #: The variable that gives the event yields, which are the same in every variable's file.
    counting: Annotated[str, "`variables`"]


@dataclass(frozen=True, kw_only=True)
class YieldSettings(IntegralSettings):
    """The settings of all tables of an era, including the cutflow and luminosity sections."""

    samples: Annotated[
        tuple[CutflowSample, ...],
        "the datasets, their cross sections, `luminosity` or `norm` in weights.yaml",
    ]
    #: Whether to tabulate luminosity sections, and the certified ones if there is a golden JSON.
    sections: Annotated[bool, "the model's processes or their datasets"]
    certified: Annotated[lumi.LumiRanges | None, "`lumiFile` or its content"]
    notes: Annotated[tuple[str, ...], "the selection, `to_plot` or `simulated_toys`"]
    #: Empty where the last variable of `views` gives the event yields, as it did in FLAF 0.1.0.
    counting: Annotated[str, "`categories` or `systematics` in plot/histograms.yaml"] = ""


def plan_tables(plan: Plan, era: str) -> list[Unit]:
    configs = presentation.configs_of(plan, era)
    if not configs:
        return []
    variables = histograms.configured_variables(plan, era)
    categories = presentation.categories_of(plan, era)
    if not variables or not categories:
        raise ConfigError(
            f"config/global.yaml: the tables of {era} need an entry of `variables` and one of "
            "`categories` that every era has."
        )
    counting = histograms.counting_variable(plan, era)
    views = {
        name: {c: presentation.view_of(plan, era, name, c) for c in own}
        for name in dict.fromkeys([*variables, counting])
        if (own := presentation.categories_of(plan, era, name))
    }
    integrals = IntegralSettings(
        views,
        tuple(name for config in configs for name in config.blinding.categories),
        {process.name: process.kind for process in presentation.processes_of(plan, era)},
        sharing.overlaps(plan, era),
        counting,
    )
    needs, work = _plan_integrals(plan, era, integrals)
    samples = []
    for config in configs:
        for part, subsamples in processes.parts_of(plan, config.era).items():
            dataset = config.datasets[part.dataset]
            lists = weighing.normalising_units(plan, config.era, dataset)
            weights = weighing.weigh_settings(plan, config.era, dataset)
            names = tuple(unit.id.dataset for unit in lists)
            selections = tuple(one.selection for one in subsamples if one.selection)
            alone = bool(selections) and not config.settings.hist_tuple_def
            samples.append(
                CutflowSample(config.era, part.process, weights, names, selections, alone)
            )
            needs += lists
            if config.settings.hist_tuple_def or selections:
                needs += histograms.splits(plan, config.era, dataset, variables[0])
    sections = era in plan.eras and any(dataset.is_data for dataset in plan.datasets(era))
    toys = ("Simulated toys",) if presentation.has_toys(plan, era) else ()
    settings = YieldSettings(
        views,
        integrals.blinded,
        integrals.roles,
        integrals.overlaps,
        counting="" if counting == list(views)[-1] else counting,
        samples=tuple(samples),
        sections=sections,
        certified=certified(plan, era) if sections else None,
        notes=toys + presentation.caveats_of(plan, era) + _dropped(plan, configs),
    )
    stems = ["yields", "histogram_yields", "cutflow", *(["lumi_sections"] if sections else [])]
    files = [f"{stem}.{suffix}" for stem in stems for suffix in BY_SUFFIX]
    if sections:
        files += [PROCESSED] if settings.certified is None else [PROCESSED, MISSING]
    folder = plan.folder(TABLES, era)
    recipe = Recipe(f"{__name__}:tabulate", 2, settings)
    name, outputs = UnitId(TABLES, era, plan.selection), tuple(map(folder.join, files))
    size = 1 + work + len(samples) / 100
    return [Unit(name, recipe, outputs, list(dict.fromkeys(needs)), size=size)]


def _plan_integrals(plan: Plan, era: str, settings: IntegralSettings) -> tuple[list[Unit], float]:
    """Return the inputs of the unit that writes the tables, and its seconds of integrating."""
    merged = {name: summing.needs(plan, era, name) for name in settings.views}
    seconds = {
        name: len(views) * histograms.histogram_count(plan, era, name) * _SECONDS_PER_HISTOGRAM
        for name, views in settings.views.items()
    }
    if len(merged) == 1 or sum(seconds.values()) <= _SECONDS_FOR_ONE_UNIT:
        return [unit for units in merged.values() for unit in units], sum(seconds.values())
    folder, units = plan.merged_store(era).join(STEPS[TABLES].side_folder, era), []
    for name, views in settings.views.items():
        counting = name if name == settings.counting else ""
        own = replace(settings, views={name: views}, counting=counting)
        recipe = Recipe(f"{__name__}:integrate_variable", 1, own)
        identity = UnitId(TABLES, era, plan.selection, name)
        outputs = (folder.join(f"{name}.json"),)
        units.append(Unit(identity, recipe, outputs, merged[name], size=1 + seconds[name]))
    plan.records.accepted.apply(units)
    cells = sum(map(len, settings.views.values())) * len(settings.roles)
    return units, 1e-4 * cells


def _dropped(plan: Plan, configs: Sequence[EraConfig]) -> tuple[str, ...]:
    return tuple(
        f"{dataset.name} in {config.era}: files left out of events and weight sums: "
        + ", ".join(dropped)
        for config in configs
        for dataset in plan.datasets(config.era)
        if (dropped := merging.dropped_files(plan, config.era, dataset))
    )


def tabulate(context: Context, settings: YieldSettings) -> None:
    from FLAF.physics.tables.yields import cutflow

    era, roles, blinded = context.unit.era, settings.roles, settings.blinded
    counting = settings.counting or list(settings.views)[-1]
    yields, by_variable = _histogram_tables(context, replace(settings, counting=counting))
    flows: dict[Part, Sequence[CutYield]] = {}
    losses: list[str] = []
    for sample in settings.samples:
        scale = weighing.factors_from(_lists(context, sample), sample.weights)
        part = Part(sample.era, sample.process, sample.weights.dataset, bool(sample.selections))
        flows[part] = _cutflow(context, sample, scale, roles[sample.process] == "data")
        # Stitched datasets share their bins, so the note is given once for their process.
        name = sample.process if len(sample.lists) > 1 else sample.weights.dataset
        losses += [f"{name} in {sample.era}: {text}" for text in shortfall(sample.weights, scale)]
    losses += filling.unselected_notes(context.inputs_of(SPLIT_HISTOGRAMS))
    notes = (*settings.notes, *dict.fromkeys(losses))
    estimated = [name for name in yields.rows if name in roles.keys() - {p.process for p in flows}]
    remarks = yields.notes + tuple(
        f"Without {name}, which is estimated from data" for name in estimated
    )
    flow = cutflow(f"Cutflow, {era}", flows, roles, bool(blinded), remarks, settings.overlaps)
    tables = {"yields": [yields], "histogram_yields": by_variable, "cutflow": [flow]}
    if settings.sections:
        tables["lumi_sections"] = [_sections(context, settings, yields.notes)]
    for stem, of_file in tables.items():
        noted = [replace(table, notes=notes + table.notes) for table in of_file]
        for suffix, write in BY_SUFFIX.items():
            context.output(f"{stem}.{suffix}").write_text(write(noted), encoding="utf-8")
    context.notes.append(_printed(replace(yields, notes=notes + yields.notes), roles))


def _histogram_tables(context: Context, settings: IntegralSettings) -> tuple[Table, list[Table]]:
    """Return the table of event yields, and that of each variable's integral."""
    made = {one.id.key: one for one in context.inputs_of(TABLES)}
    found = {
        name: from_json(json.loads(made[name].path().read_bytes()))
        if made
        else _integrated(context, settings, name)
        for name in settings.views
    }
    integrals = [own[0] for name, own in found.items() if name != filling.EVENT_COUNT]
    return found[settings.counting][1], integrals


def integrate_variable(context: Context, settings: IntegralSettings) -> None:
    """Write the tables of one variable, for the era's unit to collect."""
    context.output().write_text(as_json(_integrated(context, settings, context.unit.key)))


def _integrated(context: Context, settings: IntegralSettings, variable: str) -> list[Table]:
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


def _printed(yields: Table, roles: dict[str, str]) -> str:
    """Return the yields for the terminal, shortened if there are many signals or categories."""
    shown = abridged(yields, [name for name, role in roles.items() if role == "signal"])
    left = {
        "signals": len(yields.rows) - len(shown.rows),
        "categories": len(yields.columns) - len(shown.columns),
    }
    more = (f"More {what} are in yields.txt: {count}." for what, count in left.items() if count)
    return as_text([replace(shown, notes=(*shown.notes, *more))])


def _lists(context: Context, sample: CutflowSample) -> list[Input]:
    by_name = {i.id.dataset: i for i in context.inputs_of(FILE_LISTS) if i.id.era == sample.era}
    return [by_name[name] for name in sample.lists]


def _cutflow(
    context: Context, sample: CutflowSample, scale: Factors, is_data: bool
) -> list[CutYield]:
    lists, dataset = _lists(context, sample), sample.weights.dataset
    summary = file_lists.summary_of(lists[0], dataset)
    rows = list(normalised_cutflow(summary, scale))
    if rows and is_data:
        unique = rows[-1].count - file_lists.duplicates_of(lists[0], dataset)
        rows.append(CutYield("not a duplicate", unique, unique, unique))
    splits = context.inputs_of(SPLIT_HISTOGRAMS)
    if facts := [i.facts for i in splits if (i.id.era, i.id.dataset) == (sample.era, dataset)]:
        count, sumw, sumw2 = (fsum(f[key] for f in facts) for key in ("count", "sumw", "sumw2"))
        if not sample.only_selected:
            rows.append(CutYield("histTupleDef", int(count), sumw, sumw2))
        if sample.selections:
            each = [f["selections"][selection] for f in facts for selection in sample.selections]
            count, sumw, sumw2 = map(fsum, zip(*each, strict=True))
            rows.append(CutYield(SELECTION, int(count), sumw, sumw2))
    return rows


def _sections(context: Context, settings: YieldSettings, notes: tuple[str, ...]) -> Table:
    """Writes the processed and the missing luminosity sections as JSON, and returns their table."""
    data = {s.weights.dataset: s for s in settings.samples if settings.roles[s.process] == "data"}
    datasets = {
        name: file_lists.summary_of(_lists(context, sample)[0], name).lumis
        for name, sample in data.items()
    }
    found = coverage(
        f"Luminosity sections, {context.unit.era}", datasets, settings.certified, notes
    )
    context.output(PROCESSED).write_text(json.dumps(lumi.to_json(found.processed)) + "\n")
    if settings.certified is not None:
        context.output(MISSING).write_text(json.dumps(lumi.to_json(found.missing)) + "\n")
    return found.table
