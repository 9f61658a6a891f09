"""HistTuples: the final weights of a merged AnaTuple's rows, and histTupleDef's columns."""

from dataclasses import dataclass
from typing import Annotated

from FLAF.config.records import Dataset
from FLAF.engine.core.graph import Recipe, Unit, UnitId
from FLAF.engine.runner.context import Context
from FLAF.physics.tuples.normalisation import shortfall
from FLAF.physics.tuples.settings import TupleSettings, WeighSettings
from FLAF.registry.steps import FILE_LISTS, HIST_TUPLES, MERGED_TUPLES, TUPLES
from FLAF.steps.file_lists import counter_notes
from FLAF.steps.payloads import by_merged_file, friends_of
from FLAF.steps.planning.plan import Plan
from FLAF.steps.weighing import factors_from, normalising_units, weigh_settings


@dataclass(frozen=True)
class HistTupleSettings:
    weights: WeighSettings
    hist_tuple_def: Annotated[TupleSettings | None, "`histTupleDef`"]


def plan_hist_tuples(plan: Plan, era: str, dataset: Dataset) -> list[Unit]:
    recipe = _recipe(plan, era, dataset)
    folder = plan.folder(HIST_TUPLES, era, dataset.name)
    lists = normalising_units(plan, era, dataset)
    units = []
    for merged in plan.units(MERGED_TUPLES, era, dataset.name):
        key = merged.id.key.replace("anaTuple", "histTuple")
        name = UnitId(HIST_TUPLES, era, dataset.name, key)
        needs = [merged, *friends_of(plan, era, dataset, merged), *lists]
        units.append(Unit(name, recipe, (folder.join(f"{key}.root"),), needs, size=merged.size))
    return units


def _recipe(plan: Plan, era: str, dataset: Dataset) -> Recipe:
    file, action = plan.config(era).settings.hist_tuple_def, f"{__name__}:make_hist_tuple"
    own = plan.definition("histTupleDef", file, era, dataset) if file else None
    settings = HistTupleSettings(weigh_settings(plan, era, dataset), own.settings if own else None)
    if own is None:
        return Recipe(action, 1, settings, guess=5e-6, share_of=(TUPLES, 0.1))
    recipe = Recipe(action, own.revision, settings, own.code, guess=5e-6, share_of=(TUPLES, 0.5))
    return plan.tracked(HIST_TUPLES, era, recipe)


def files_of(hist_tuple: Unit) -> list[Unit]:
    """Return the units whose first outputs make up this HistTuple, in the order of reading."""
    return [*(need for need in hist_tuple.needs if need.id.step != FILE_LISTS), hist_tuple]


def make_hist_tuple(context: Context, settings: HistTupleSettings) -> None:
    from FLAF.physics.tuples.weigh import Weigher, weigh

    sources = [source.path() for source in by_merged_file(context.inputs)[0]]
    scale = factors_from(context.inputs_of(FILE_LISTS), settings.weights)
    context.notes += shortfall(settings.weights, scale)
    if settings.hist_tuple_def is None:
        weigh(settings.weights, scale, sources, context.output())
        return
    from FLAF.physics.producer.extend import extend

    weigher, target = Weigher(settings.weights, scale), context.output()
    summary = extend(settings.hist_tuple_def, sources, target, files=context.files, weigher=weigher)
    context.notes += counter_notes(summary)
