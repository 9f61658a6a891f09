"""Makes the friend trees of merged AnaTuples: payload producers' columns, classifiers' scores."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import chain
from pathlib import Path
from typing import Annotated, Any, BinaryIO, NamedTuple

from FLAF.config.records import Dataset
from FLAF.engine.core.fingerprint import digest
from FLAF.engine.core.graph import Place, Recipe, Unit, UnitId
from FLAF.engine.runner.context import Context, Input
from FLAF.errors import UsageError
from FLAF.expressions.syntax import parse
from FLAF.physics.ml.settings import ScoreSettings
from FLAF.physics.tuples.normalisation import FINAL_WEIGHT
from FLAF.physics.tuples.settings import TupleSettings, WeighSettings
from FLAF.registry.steps import FILE_LISTS, HIST_TUPLES, MERGED_TUPLES, PAYLOADS, TRAINING, TUPLES
from FLAF.steps import config_places, file_lists, weighing
from FLAF.steps.friends import PayloadSection, configured_friends
from FLAF.steps.planning.plan import Plan, borrow, per_plan

#: For each merged AnaTuple, the units that write one payload's or score's columns, then its sums.
Cache = dict[str, list[Unit]]


@dataclass(frozen=True)
class PayloadName:
    name: str
    #: The other payloads and scores whose names may clash with a column of this one.
    reserved: Annotated[tuple[str, ...], "the names in `payload_producers` or `classifiers`"]


@dataclass(frozen=True)
class PayloadSettings:
    payload: PayloadName
    producer: TupleSettings


@dataclass(frozen=True)
class SumSettings:
    expressions: Annotated[dict[str, str], "`sums` in `payload_producers`"]
    by: Annotated[tuple[tuple[str, tuple[float, ...]], ...], "`by` in `payload_producers`"]
    #: Set only if an expression uses the final weight, so a new cross section redoes no other sum.
    weights: Annotated[
        WeighSettings | None, "a cross section, `luminosity` or `genWeight_sign_only`"
    ] = None


class CacheItem(NamedTuple):
    #: The fingerprints of its tuple and its models, for a run with --anaCache-version to check.
    origin: dict[str, str]
    places: config_places.ColumnPlaces


def friends_of(
    plan: Plan, era: str, dataset: Dataset, merged: Unit, names: Sequence[str] | None = None
) -> list[Unit]:
    """Return the units of a merged AnaTuple's payloads and scores: all, or those named."""
    wanted = configured_friends(plan, era).names if names is None else names
    return [
        unit for name in wanted for unit in _cache(plan, era, dataset.name, name)[merged.id.key]
    ]


def plan_cache(plan: Plan, era: str, dataset: Dataset) -> list[Unit]:
    merges = plan.units(MERGED_TUPLES, era, dataset.name)
    units = [unit for merged in merges for unit in friends_of(plan, era, dataset, merged)]
    totals = [need for unit in units for need in unit.needs if need.id.step == PAYLOADS]
    return list(dict.fromkeys([*units, *totals]))


@per_plan
def _cache(plan: Plan, era: str, dataset: str, name: str) -> Cache:
    version = plan.request.ana_cache_version
    folder = plan.folder(PAYLOADS, era, dataset, name, version=version)
    make = _plan_own if version is None else _plan_borrowed
    return make(plan, era, plan.config(era).datasets[dataset], name, folder)


def _plan_own(plan: Plan, era: str, dataset: Dataset, name: str, folder: Place) -> Cache:
    """Plan a payload or a score. `sums` are added over all files, and then stored in each."""
    friends = configured_friends(plan, era)
    payload = PayloadName(name, tuple(n for n in friends.names if n.startswith(f"{name}_")))
    models, section = [], friends.payloads.get(name, PayloadSection())
    recipe: Recipe | None
    if classifier := friends.classifiers.get(name):
        recipe = Recipe(
            f"{__name__}:make_scores", 1, classifier.score, guess=2e-5, share_of=(TUPLES, 1.0)
        )
        trained = plan.units(TRAINING, plan.combined_era)
        models = [
            u for u in trained if (u.id.era, u.id.key.split(".")[0]) == (classifier.era, name)
        ]
        written = config_places.of_classifier(plan, era, classifier.score)
    else:
        script = section.definition
        recipe = _payload_recipe(plan, era, dataset, payload, script) if script else None
        written = config_places.of_sums(plan, era, name, section.sums, section.by)

    def unit(stem: str, suffix: str, recipe: Recipe, needs: list[Unit], size: float) -> Unit:
        origin = {"tuple": needs[0].fingerprint, "models": digest([m.fingerprint for m in models])}
        identity = UnitId(PAYLOADS, era, dataset.name, f"{name}.{stem}")
        item = CacheItem(origin, written)
        made = Unit(identity, recipe, (folder.join(stem + suffix),), needs, item, size=size)
        plan.records.accepted.apply([made])
        return made

    cache: Cache = {}
    files, read = [], friends.read_by(name)
    for merged in plan.units(MERGED_TUPLES, era, dataset.name):
        sources = [merged, *friends_of(plan, era, dataset, merged, read)]
        needs = sources + models
        made = [unit(merged.id.key, ".root", recipe, needs, merged.size)] if recipe else []
        cache[merged.id.key] = made
        files.append([*sources, *made])
    if files and section.sums:
        expressions = {f"{name}_{key}": text for key, text in section.sums.items()}
        summed, needs = SumSettings(expressions, tuple(section.by.items())), [*chain(*files)]
        if any(FINAL_WEIGHT in parse(text).names for text in expressions.values()):
            weights = replace(weighing.weigh_settings(plan, era, dataset), norm=())
            summed = replace(summed, weights=weights)
            needs += weighing.normalising_units(plan, era, dataset)
        adding = Recipe(f"{__name__}:add_sums", 2, summed, guess=1e-6)
        total = unit("sums", ".json", adding, needs, sum(f[0].size for f in files))
        spreading = Recipe(f"{__name__}:spread_sums", 2, payload, guess=1e-7)
        for file in files:
            key, size = file[0].id.key, file[0].size
            cache[key].append(unit(f"{key}_sums", ".root", spreading, [*file, total], size))
    return cache


def _payload_recipe(
    plan: Plan, era: str, dataset: Dataset, payload: PayloadName, file: str
) -> Recipe:
    own = plan.definition("payload_producers", file, era, dataset)
    settings = PayloadSettings(payload, replace(own.settings, variations=not dataset.is_data))
    action = f"{__name__}:make_payload"
    recipe = Recipe(action, own.revision, settings, own.code, guess=5e-5, share_of=(TUPLES, 1.0))
    return plan.tracked(PAYLOADS, era, recipe)


def _plan_borrowed(plan: Plan, era: str, dataset: Dataset, name: str, folder: Place) -> Cache:
    option = "--anaCache-version"
    # All payloads use the same file names, so the payload's name must be part of the unit's id.
    lent = borrow(plan, UnitId(PAYLOADS, era, f"{dataset.name}/{name}"), folder, option)
    found = {unit.id.key: unit for unit in lent}
    section = configured_friends(plan, era).payloads.get(name)
    suffixes = [""] if not section or section.definition else []
    suffixes += ["_sums"] if section and section.sums else []
    cache: Cache = {}
    for merged in plan.units(MERGED_TUPLES, era, dataset.name):
        key = merged.id.key
        for stem in (key + suffix for suffix in suffixes):
            if stem not in found:
                raise UsageError(f"{option}: {folder} has no finished {stem}.root.")
            unit = found[stem]
            (origin,) = plan.facts([unit])
            if origin["tuple"] != merged.fingerprint:
                raise UsageError(
                    f"{option}: {unit.outputs[0]} was made from other anaTuples than this run's. "
                    "Take both from one production, with --ana-version."
                )
            models = plan.once(("borrowed models", era, name), set[str])
            models.add(origin["models"])
            if len(models) > 1:
                raise UsageError(
                    f"{option}: the scores of {name} in {era} come from different trainings. That "
                    "production is being redone."
                )
            unit.id = UnitId(PAYLOADS, era, dataset.name, f"{name}.{stem}")
            cache.setdefault(key, []).append(unit)
    return cache


def by_merged_file(inputs: Sequence[Input]) -> list[list[Input]]:
    """Group the inputs into each merged AnaTuple with its friends, and leave out the rest."""
    files: list[list[Input]] = []
    for source in inputs:
        if source.id.step == MERGED_TUPLES:
            files.append([source])
        elif source.id.step in (PAYLOADS, HIST_TUPLES):
            files[-1].append(source)
    return files


def make_payload(context: Context, settings: PayloadSettings) -> Any:
    from FLAF.physics.producer.extend import extend
    from FLAF.physics.tuples.payloads import write_payload

    sources, made = [source.path() for source in context.inputs], context.scratch / "made.root"
    summary = extend(settings.producer, sources, made, files=context.files)
    payload = settings.payload
    write_payload(payload.name, payload.reserved, sources, made, context.output())
    context.events = summary.rows
    context.notes += file_lists.counter_notes(summary)
    return context.item.origin


def make_scores(context: Context, settings: ScoreSettings) -> Any:
    from FLAF.physics.ml.estimators import read_model
    from FLAF.physics.ml.scoring import write_scores

    models = [read_model(fold.path()) for fold in context.inputs_of(TRAINING)]
    sources = [source.source() for source in by_merged_file(context.inputs)[0]]
    with config_places.naming(context.item.places):
        context.events = write_scores(settings, models, sources, context.output(), context.threads)
    return context.item.origin


def add_sums(context: Context, settings: SumSettings) -> dict[str, Any]:
    from FLAF.physics.tuples.dataset_sums import dataset_sums
    from FLAF.physics.tuples.weigh import Weigher

    weigher = None
    if weights := settings.weights:
        lists = context.inputs_of(FILE_LISTS)
        weigher = Weigher(weights, weighing.factors_from(lists, weights))
    files: Iterator[list[Path | BinaryIO]] = (
        [source.source() for source in file] for file in by_merged_file(context.inputs)
    )
    with config_places.naming(context.item.places):
        sums = dataset_sums(settings.expressions, files, settings.by, weigher)
    facts = {"version": 1, "sums": sums, "by": settings.by}
    context.output().write_text(json.dumps(facts, indent=1))
    return facts


def spread_sums(context: Context, settings: PayloadName) -> Any:
    from FLAF.physics.tuples.dataset_sums import write_sums

    *file, total = context.inputs
    sources = [source.source() for source in file]
    sums, by = total.facts["sums"], total.facts.get("by", ())
    write_sums(settings.name, settings.reserved, sums, sources, context.output(), by)
    return context.item.origin
