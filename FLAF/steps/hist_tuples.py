"""HistTuples: the final weights of a merged AnaTuple's rows, and histTupleDef's columns."""

from dataclasses import dataclass
from typing import Annotated

from FLAF.config.records import Dataset
from FLAF.engine.core.graph import Recipe, Unit, UnitId
from FLAF.engine.runner.context import Context
from FLAF.physics.producer.settings import TupleSettings
from FLAF.physics.tuples.normalisation import shortfall
from FLAF.physics.tuples.settings import WeighSettings
from FLAF.registry.steps import FILE_LISTS, HIST_TUPLES, MERGED_TUPLES, TUPLES
from FLAF.steps.payloads import friends_of
from FLAF.steps.planning.plan import Plan
from FLAF.steps.weighing import factors_from, normalising_units, weigh_settings

STEP = HIST_TUPLES


@dataclass(frozen=True)
class HistTupleSettings:
    weights: WeighSettings
    hist_tuple_def: Annotated[TupleSettings | None, "`histTupleDef`"]


def plan_hist_tuples(plan: Plan, era: str, dataset: Dataset) -> list[Unit]:
    config = plan.config(era)
    extension, code, revision = None, None, 1
    if config.settings.hist_tuple_def:
        definition = plan.definition("histTupleDef", config.settings.hist_tuple_def, era, dataset)
        code, revision = definition.code, definition.revision
        extension = TupleSettings(
            definition.path,
            era,
            dataset.name,
            dataset.is_data,
            definition.metadata,
            definition.config,
            variations=dataset.is_varied and config.settings.compute_unc_variations,
        )
    settings = HistTupleSettings(weigh_settings(plan, era, dataset), extension)
    recipe = Recipe(
        f"{__name__}:make_hist_tuple",
        revision,
        settings,
        code,
        guess=5e-6,
        share_of=(TUPLES, 0.5 if code else 0.1),
    )
    if code:
        recipe = plan.records.reads.tracked(recipe, plan.store(era, "fs_hist_tuple"))
    folder = plan.folder(HIST_TUPLES, era, dataset.name)
    lists = normalising_units(plan, era, dataset)
    units = []
    for merged in plan.units(MERGED_TUPLES, era, dataset.name):
        key = merged.id.key.replace("anaTuple", "histTuple")
        units.append(
            Unit(
                UnitId(HIST_TUPLES, era, dataset.name, key),
                recipe,
                (folder.join(f"{key}.root"),),
                [merged, *friends_of(plan, era, dataset, merged), *lists],
                size=merged.size,
            )
        )
    return units


def files_of(hist_tuple: Unit) -> list[Unit]:
    """Return the units whose first outputs make up this HistTuple, in the order of reading."""
    return [*(need for need in hist_tuple.needs if need.id.step != FILE_LISTS), hist_tuple]


def make_hist_tuple(context: Context, settings: HistTupleSettings) -> None:
    from FLAF.physics.tuples.weigh import Weigher, weigh

    sources = [i.path() for i in context.inputs if i.id.step != FILE_LISTS]
    scale = factors_from(context.inputs_of(FILE_LISTS), settings.weights)
    context.notes += shortfall(settings.weights, scale)
    if settings.hist_tuple_def is None:
        weigh(settings.weights, scale, sources, context.output())
        return
    from FLAF.physics.producer.extend import extend

    weigher, target = Weigher(settings.weights, scale), context.output()
    summary = extend(settings.hist_tuple_def, sources, target, files=context.files, weigher=weigher)
    context.notes += [f"{label}: {count}" for label, count in summary.counters.items() if count]
