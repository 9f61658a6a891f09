"""One AnaTuple per NanoAOD file, and the probe that measures what that will cost."""

import json
import sys
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

from FLAF.config.golden import read_golden_json
from FLAF.config.records import Dataset
from FLAF.engine.core.graph import Recipe, Unit, UnitId
from FLAF.engine.core.jobs import ProbeResult
from FLAF.engine.runner.context import Context
from FLAF.engine.storage.catalogue.opening import open_input
from FLAF.engine.storage.catalogue.records import InputFile
from FLAF.engine.storage.contract import closing_source
from FLAF.errors import ConfigError
from FLAF.garbage import without_collecting
from FLAF.physics.tuples.dataset_checks import ALL_MODELS
from FLAF.physics.tuples.lumi import LumiRanges
from FLAF.physics.tuples.settings import StitchBin, TupleSettings
from FLAF.registry.steps import FILE_LISTS, INPUT_FILES, MERGED_TUPLES, PROBE, TUPLES
from FLAF.steps.inputs import events_in, events_read, largest_file, merge_groups
from FLAF.steps.planning.plan import Plan, per_plan
from FLAF.steps.planning.scheduling import Scheduling

STEP = TUPLES
# Guesses for a slow worker, per input event: reading it, and each shift's Up and Down.
_SECONDS_PER_EVENT = 2e-4
_SECONDS_PER_SHIFT = 1e-5


class TupleItem(NamedTuple):
    file: InputFile
    #: The events to read at a time. No result depends on that, so it is in no fingerprint.
    chunk_events: int | None


@dataclass(frozen=True)
class ProbeItem:
    file: InputFile
    events: int
    #: The digest of the recipe that the measurement is for.
    recipe: str


def tuple_recipe(plan: Plan, era: str, dataset: Dataset) -> Recipe:
    return plan.once(("tuple recipe", era, dataset.name), lambda: _recipe(plan, era, dataset))


def _recipe(plan: Plan, era: str, dataset: Dataset) -> Recipe:
    config = plan.config(era)
    if config.settings.ana_tuple_def is None:
        config.refuse_empty_globals()
        raise ConfigError(
            "config/global.yaml: set anaTupleDef to the file that holds the Producer."
        )
    definition = plan.definition("anaTupleDef", config.settings.ana_tuple_def, era, dataset)
    stitching = config.stitching(dataset.name)
    bins = stitching.bins if stitching else ()
    settings = replace(
        definition.settings,
        tree=config.settings.tree_name,
        # `runs_per_file` and `genModel: all` only relax later checks, so they must not redo tuples.
        normalization="runs" if dataset.normalization == "runs_per_file" else dataset.normalization,
        gen_model=None if dataset.gen_model == ALL_MODELS else dataset.gen_model,
        golden=None if dataset.has_cross_section else certified(plan, era),
        met_flags=config.settings.met_flags,
        sign_only=dataset.has_cross_section and config.settings.gen_weight_sign_only,
        stitch_bins=tuple(StitchBin(one.name, one.selection) for one in bins),
        max_events=plan.request.test,
    )
    # The planner does not run the producer, so it knows only the shifts that weights.yaml lists.
    shifts = len(config.systematics.shape) if settings.variations else 0
    guess = _SECONDS_PER_EVENT + shifts * _SECONDS_PER_SHIFT
    recipe = Recipe(f"{__name__}:make_tuple", definition.revision, settings, definition.code, guess)
    return plan.tracked(TUPLES, era, recipe)


@per_plan
def certified(plan: Plan, era: str) -> LumiRanges | None:
    """Return the era's golden JSON, or None for `lumiFile: none`."""
    config = plan.config(era)
    if config.settings.lumi_file is not None:
        return read_golden_json(
            config.root / config.existing("lumiFile", config.settings.lumi_file)
        )
    if config.settings.lumi_file_waived:
        return None
    raise ConfigError(
        f"config/{config.era}/global.yaml: data needs a golden JSON. Set lumiFile to its path, or "
        "to `none` to use all luminosity sections."
    )


def plan_tuples(plan: Plan, era: str, dataset: Dataset) -> list[Unit]:
    recipe = tuple_recipe(plan, era, dataset)
    folder = plan.folder(TUPLES, era, dataset.name)
    catalogue = plan.units(INPUT_FILES, era, dataset.name)
    chunk_events = plan.config(era).settings.chunk_events
    units = []
    for index, group in enumerate(merge_groups(plan, era, dataset.name)):
        consumers = partial(_consumers, plan, era, dataset.name, index)
        for file in group:
            outputs = (folder.join(f"{file.key}.root"),)
            units.append(
                Unit(
                    UnitId(TUPLES, era, dataset.name, file.key),
                    recipe,
                    outputs,
                    item=TupleItem(file, chunk_events),
                    identity=f"{file.key} {file.identity}",
                    size=events_read(plan, file),
                    after=catalogue,
                    intermediates=outputs,
                    consumers=None if plan.request.ana_tuple_version else consumers,
                )
            )
    return units


def _consumers(plan: Plan, era: str, dataset: str, group: int) -> list[Unit]:
    merge = plan.units(MERGED_TUPLES, era, dataset)[group]
    return [merge, *plan.units(FILE_LISTS, era, dataset)]


def make_tuple(context: Context, settings: TupleSettings) -> dict[str, Any]:
    # The first import makes many lasting objects, which `long_lived` hides from quick garbage
    # collections. For a worker's later files it is off: it would hide the last file's garbage too.
    with without_collecting(long_lived="uproot" not in sys.modules):
        from FLAF.physics.producer.produce import produce

    file, chunk_events = context.item
    with closing_source(open_input(file)) as source:
        summary = produce(
            settings,
            source,
            file.name,
            context.output(),
            files=context.files,
            chunk_events=chunk_events,
            threads=context.threads,
        )
    context.events = summary.events
    return summary.to_dict()


def plan_probe(plan: Plan, era: str, dataset: Dataset) -> list[Unit]:
    tuples = tuple_recipe(plan, era, dataset)
    file = largest_file(plan, era, dataset)
    events = plan.config(era).section("anaTuple_scheduling", Scheduling).probe_events
    return [
        Unit(
            UnitId(PROBE, era, dataset.name),
            replace(tuples, action=f"{__name__}:run_probe", guess=5.0),
            (plan.folder(PROBE, era, f"{dataset.name}.json"),),
            item=ProbeItem(file, events, tuples.digest),
            identity=f"{file.key} {file.identity} {events}",
            after=plan.units(INPUT_FILES, era, dataset.name),
        )
    ]


def run_probe(context: Context, settings: TupleSettings) -> None:
    from FLAF.physics.producer.produce import probe

    item: ProbeItem = context.item
    with closing_source(open_input(item.file)) as source:
        startup, per_event, entries = probe(
            settings, source, item.file.name, events=item.events, files=context.files
        )
    measured = {"startup_seconds": startup, "seconds_per_event": per_event, "events": entries}
    context.output().write_text(json.dumps({"file": item.file.name, **measured}, indent=1))
    # A unit's size may be a guess from the file's bytes, which the true count here corrects.
    per_size = per_event * entries / max(events_in(item.file), 1)
    context.calibration = ProbeResult(TUPLES, item.recipe, per_size)
