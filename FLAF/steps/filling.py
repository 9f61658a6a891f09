"""Fills split files. Each holds one group of variables, for a part of one dataset."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

from FLAF.config.era import EraConfig
from FLAF.config.records import Dataset
from FLAF.engine.core.fingerprint import digest
from FLAF.engine.core.graph import Place, Recipe
from FLAF.engine.runner.context import Context, Input
from FLAF.engine.storage.contract import closing_source
from FLAF.physics.histograms.settings import Axis, FillSettings
from FLAF.physics.tuples import lumi
from FLAF.registry.steps import (
    MERGED_HISTOGRAMS,
    MERGED_TUPLES,
    SPLIT_HISTOGRAMS,
    STEPS,
    TABLES,
)
from FLAF.steps import config_places, processes
from FLAF.steps.payloads import by_merged_file
from FLAF.steps.planning.plan import Plan, per_plan

#: A variable with one bin, filled for the event yields if no listed one has all categories and
#: systematics. No configured variable's name starts with a dot.
EVENT_COUNT = ".events"

# A producer's systematics are known only once it has run, so costs assume at least this many.
_ASSUMED_SYSTEMATICS = 50
# Variables whose sums need more memory than this are filled in several passes.
_MAX_SUM_BYTES = 700e6

#: Variables by name, sorted, so that reordering the list refills nothing.
Group = dict[str, Axis]


class FillItem(NamedTuple):
    is_data: bool
    places: config_places.ColumnPlaces


@per_plan
def axis_of(plan: Plan, era: str, name: str) -> Axis:
    """Return a variable's expression and bins, and the categories and variations to fill."""
    if name == EVENT_COUNT:
        return Axis("0", (0.0, 1.0))
    config = plan.config(era)
    variable = config.variable(name)
    y = Axis(variable.y.expression, variable.y.edges) if variable.y else None
    where = processes.categories_to_fill(config, variable.categories), variable.systematics
    return Axis(variable.expression, variable.edges, y, variable.var_list, *where)


def shown_in(plan: Plan, era: str, name: str) -> tuple[str, ...] | None:
    """Return the categories that a variable's merged file has, or None if it has all."""
    return None if name == EVENT_COUNT else plan.config(era).variable(name).categories


def systematic_names(config: EraConfig) -> list[tuple[str, str]]:
    """List the key and the name of each entry of weights.yaml."""
    norm, shape = config.systematics.norm, config.systematics.shape
    return [(one.key, one.name) for one in norm] + [(one.key, one.name) for one in shape]


def variation_count(config: EraConfig) -> int:
    """Estimate how many variations a simulated process has, the nominal included."""
    if not config.settings.fills_variations:
        return 1
    return 1 + 2 * max(len(systematic_names(config)), _ASSUMED_SYSTEMATICS)


def fill_settings(config: EraConfig, dataset: Dataset, variables: Group) -> FillSettings:
    """Return all that decides a dataset's histograms of these variables."""
    nominal = FillSettings(
        variables,
        config.categories,
        variations=False,
        selections=config.selections(dataset.name),
        factors=processes.factors_of(config, dataset),
    )
    # Data are varied only by the uncertainties of a fake factor.
    is_varied = dataset.is_varied or (dataset.is_data and nominal.factors)
    if not is_varied or not config.settings.fills_variations:
        return nominal
    return replace(
        nominal,
        variations=True,
        renamed={key: name for key, name in systematic_names(config) if name != key},
        omitted=tuple(
            one.key for one in config.systematics.norm if dataset.name not in one.datasets
        ),
    )


def merged_file(store: Place, era: str, variable: str) -> Place:
    if variable == EVENT_COUNT:
        return store.join(STEPS[TABLES].side_folder, era, "events.root")
    return store.join(STEPS[MERGED_HISTOGRAMS].folder, era, variable, f"{variable}.root")


def fill_recipe(plan: Plan, era: str, dataset: Dataset, group: Group) -> Recipe:
    config = plan.config(era)
    settings = fill_settings(config, dataset, group)
    guess = 1e-6 + 2e-7 * (variation_count(config) if dataset.is_varied else 1)
    # Most datasets have the same recipe, whose variables and categories are slow to digest.
    rest = digest(replace(settings, variables={}, categories={}))
    key = (SPLIT_HISTOGRAMS, era, id(settings.variables), id(settings.categories), rest)
    return plan.once(key, lambda: Recipe(f"{__name__}:fill_chunk", 1, settings, guess=guess))


def fill_chunk(context: Context, settings: FillSettings) -> dict[str, Any]:
    """Fill and write one split file.

    Returns:
        The number and the weight sums of the events that pass all cuts, in total and for each
        process's `selection`; the luminosity sections of data; and the variables that were filled.
    """
    from FLAF.physics.histograms.split_file import write_split
    from FLAF.physics.histograms.subsamples import DatasetFill

    item: FillItem = context.item
    inputs = partial(_with_friends, context.inputs)
    filling = DatasetFill(context.unit.dataset, settings, inputs, _MAX_SUM_BYTES)
    with config_places.naming(item.places):
        write_split(filling.histograms(), context.output())
    count, sumw, sumw2 = filling.totals.pop("")
    context.events = count
    return {
        "count": count,
        "sumw": sumw,
        "sumw2": sumw2,
        "selections": filling.totals,
        "sections": sections_of(context.inputs_of(MERGED_TUPLES) if item.is_data else (), "lumis"),
        "variables": {name: asdict(axis) for name, axis in settings.variables.items()},
    }


def unselected_notes(splits: Iterable[Input]) -> list[str]:
    """Say how many events of each dataset pass all cuts but belong to no process's `selection`."""
    events, left = Counter[tuple[str, str]](), Counter[tuple[str, str]]()
    for split in splits:
        if selected := split.facts.get("selections"):
            key = split.id.dataset, split.id.era
            events[key] += split.facts["count"]
            left[key] += split.facts["count"] - sum(count for count, *_ in selected.values())
    return [
        f"{dataset} in {era}: {count:,} of {events[dataset, era]:,} events pass the selection of "
        "no process, and are in no histogram"
        for (dataset, era), count in left.items()
        if count
    ]


def sections_of(inputs: Iterable[Input], fact: str) -> dict[str, list[list[int]]]:
    """Return the union of the luminosity sections that the inputs' receipts hold under `fact`."""
    return lumi.to_json(lumi.union(lumi.from_json(one.facts[fact]) for one in inputs))


def _with_friends(inputs: Sequence[Input]) -> Iterator[list[Path | BinaryIO]]:
    """Open one HistTuple after the other, each with the files that it is read with."""
    for files in by_merged_file(inputs):
        with ExitStack() as stack:
            yield [stack.enter_context(closing_source(one.source())) for one in files]
