"""Split histograms for each dataset and chunk of files, and one merged file for each variable."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated, Any, BinaryIO, NamedTuple

from FLAF.config.era import EraConfig
from FLAF.config.records import Dataset
from FLAF.engine.core.graph import Deferred, Place, Recipe, Unit, UnitId
from FLAF.engine.runner.context import Context, Input
from FLAF.errors import ConfigError
from FLAF.physics.histograms.settings import Axis, FillSettings, MergeSettings
from FLAF.physics.tuples import lumi
from FLAF.steps import hist_tuples, merging, places, sharing
from FLAF.steps.planning.plan import Plan, split_eras

FILL = "HistFromNtupleProducerTask"
MERGE = "HistMergerTask"

FILES_PER_CHUNK = 8

#: Leads the key of a unit that keeps datasets apart. No variable's name starts with a dot.
BY_DATASET = ".by_dataset."

# Names the split files that hold all of `variables`.
_LISTED = "hists"

# No category can have this name.
_SELECTED = " "


class FillItem(NamedTuple):
    is_data: bool
    places: places.Places


@dataclass(frozen=True)
class Merger:
    histograms: MergeSettings
    #: The process of each dataset.
    processes: Annotated[dict[str, str], "the model's processes or their datasets"]
    #: The systematics that weights.yaml names, which some process should have.
    systematics: Annotated[tuple[str, ...], "the names in weights.yaml, or a `compute_unc_` key"]


def configured_variables(plan: Plan, era: str) -> tuple[str, ...]:
    """Those of `variables`; for combined eras, those that all of them list."""

    def common() -> tuple[str, ...]:
        first, *others = (plan.config(one).settings.variables for one in split_eras(era))
        return tuple(name for name in dict.fromkeys(first) if all(name in one for one in others))

    return plan.once(("variables", era), common)


def chosen_variables(plan: Plan, era: str) -> tuple[str, ...]:
    """Those of --variables, or else the configured ones."""
    chosen = tuple(dict.fromkeys(plan.request.variables)) or configured_variables(plan, era)
    if not chosen and era in plan.eras:
        raise ConfigError(
            f"config/global.yaml: `variables` is empty for {era}, so there is nothing to fill. "
            "List some columns there, or give --variables."
        )
    return chosen


def plan_splits(plan: Plan, era: str, dataset: Dataset) -> list[Unit]:
    units = (u for name in chosen_variables(plan, era) for u in splits(plan, era, dataset, name))
    return list(dict.fromkeys(units))


def splits(plan: Plan, era: str, dataset: Dataset, variable: str) -> list[Unit]:
    """The units that fill a variable. All configured variables share theirs; another has its own,
    so that trying one out refills nothing else."""
    configured = configured_variables(plan, era)
    stem, variables = (
        (_LISTED, configured) if variable in configured else (f"only_{variable}", (variable,))
    )
    return plan.once(
        (FILL, era, dataset.name, stem), lambda: _splits(plan, era, dataset, stem, variables)
    )


def _splits(
    plan: Plan, era: str, dataset: Dataset, stem: str, variables: Sequence[str]
) -> list[Unit]:
    settings = _fill_settings(plan, era, dataset, variables)
    recipe = Recipe(f"{__name__}:fill_chunk", 1, settings, guess=1e-6)
    folder = plan.store(era).join("Hists_split", era, dataset.name)
    tuples = plan.units(hist_tuples.STEP, era, dataset.name)

    def consumers() -> list[Unit]:
        units = [_merger(plan, era, variable) for variable in variables]
        if dataset.is_data or era not in sharing.partly_shared(plan, plan.combined_era):
            return units
        summed = configured_variables(plan, plan.combined_era) if stem == _LISTED else variables
        return units + [_dataset_merger(plan, era, variable) for variable in summed]

    def item(_: Unit) -> FillItem:
        written = plan.once(
            ("places", era, stem), lambda: places.of_histograms(plan, era, variables)
        )
        return FillItem(dataset.is_data, written)

    units = []
    for index, first in enumerate(range(0, len(tuples), FILES_PER_CHUNK)):
        chunk = tuples[first : first + FILES_PER_CHUNK]
        outputs = (folder.join(f"{stem}_{index}.npz"),)
        units.append(
            Unit(
                UnitId(FILL, era, dataset.name, f"{stem}_{index}"),
                recipe,
                outputs,
                [file for hist_tuple in chunk for file in hist_tuples.files_of(hist_tuple)],
                item=Deferred(item),
                size=sum(unit.size for unit in chunk),
                intermediates=outputs,
                # The mergers of a selection do not use up what those of the whole still need.
                consumers=None if plan.selection else consumers,
            )
        )
    plan.records.accepted.apply(units)
    return units


def _fill_settings(plan: Plan, era: str, dataset: Dataset, names: Sequence[str]) -> FillSettings:
    config = plan.config(era)

    def axes() -> dict[str, Axis]:
        # Sorted, so that reordering the list refills nothing.
        return {v.name: Axis(v.expression, v.edges) for v in map(config.variable, sorted(names))}

    plain = FillSettings(plan.once(("axes", era, tuple(names)), axes), config.categories, False)
    if dataset.is_data or not config.settings.fills_variations:
        return plain
    return replace(
        plain,
        variations=True,
        renamed={key: name for key, name in _systematic_names(config) if name != key},
        omitted=tuple(
            one.key for one in config.systematics.norm if dataset.name not in one.datasets
        ),
    )


def _systematic_names(config: EraConfig) -> list[tuple[str, str]]:
    """The key and the name of each entry of weights.yaml."""
    norm, shape = config.systematics.norm, config.systematics.shape
    return [(one.key, one.name) for one in norm] + [(one.key, one.name) for one in shape]


def fill_chunk(context: Context, settings: FillSettings) -> dict[str, Any]:
    """The facts give the events that pass all cuts, whatever their category, and the luminosity
    sections of data."""
    from FLAF.physics.histograms.fill import fill
    from FLAF.physics.histograms.split_file import EVENTS, write_split

    with_all = replace(settings, categories=settings.categories | {_SELECTED: "true"})
    item: FillItem = context.item
    with places.naming(item.places):
        filled = fill(with_all, _with_friends(context.inputs))
    wanted = list(settings.categories)
    write_split({name: one.only(wanted) for name, one in filled.items()}, context.output())
    some = next(iter(filled.values()))
    sumw, sumw2 = some.event_yield(_SELECTED, EVENTS)
    context.events = count = some.shared_events(_SELECTED, _SELECTED)
    sections = _sections(context.inputs_of(merging.STEP) if item.is_data else (), "lumis")
    return {"count": count, "sumw": sumw, "sumw2": sumw2, "sections": sections}


def _sections(inputs: Iterable[Input], fact: str) -> dict[str, list[list[int]]]:
    return lumi.to_json(lumi.union(lumi.from_json(one.facts[fact]) for one in inputs))


def _with_friends(inputs: Sequence[Input]) -> Iterator[list[Path | BinaryIO]]:
    sources = []
    for source in inputs:
        sources.append(source.source())
        if source.id.step == hist_tuples.STEP:
            yield sources
            sources = []


def plan_mergers(plan: Plan, era: str) -> list[Unit]:
    return [unit for name in chosen_variables(plan, era) for unit in mergers(plan, era, name)]


def mergers(plan: Plan, era: str, variable: str) -> list[Unit]:
    """The units whose outputs are a variable's merged files, whether it is configured or not: one
    for each of these eras that has a selected dataset."""
    return [_merger(plan, one, variable) for one in split_eras(era) if plan.datasets(one)]


def dataset_mergers(plan: Plan, era: str, variable: str) -> list[Unit]:
    """One for each of these eras that shares only some datasets of a process with another."""
    return [_dataset_merger(plan, one, variable) for one in sharing.partly_shared(plan, era)]


def _dataset_merger(plan: Plan, era: str, variable: str) -> Unit:
    def planned() -> Unit:
        simulated = [dataset for dataset in plan.datasets(era) if not dataset.is_data]
        settings = Merger(MergeSettings(variable), {one.name: one.name for one in simulated}, ())
        output = plan.merged_store(era).join("Hists_by_dataset", era, f"{variable}.root")
        return _merging(plan, era, BY_DATASET + variable, settings, output)

    return plan.once((MERGE, era, BY_DATASET + variable), planned)


def _merger(plan: Plan, era: str, variable: str) -> Unit:
    def planned() -> Unit:
        config, datasets = plan.config(era), plan.datasets(era)
        data = tuple(dict.fromkeys(dataset.process for dataset in datasets if dataset.is_data))
        named = _systematic_names(config) if config.settings.fills_variations else []
        settings = Merger(
            MergeSettings(variable, data, _notes(plan)),
            {dataset.name: dataset.process for dataset in datasets},
            () if plan.selection else tuple(name for _, name in named),
        )
        output = plan.merged_store(era).join("Hists_merged", era, variable, f"{variable}.root")
        return _merging(plan, era, variable, settings, output)

    return plan.once((MERGE, era, variable), planned)


def _merging(plan: Plan, era: str, key: str, settings: Merger, output: Place) -> Unit:
    datasets, variable = plan.config(era).datasets, settings.histograms.variable
    needs = [u for name in settings.processes for u in splits(plan, era, datasets[name], variable)]
    recipe = Recipe(f"{__name__}:merge_variable", 1, settings, guess=0.1)
    unit = Unit(UnitId(MERGE, era, plan.selection, key), recipe, (output,), needs, size=len(needs))
    plan.records.accepted.apply([unit])
    return unit


def _notes(plan: Plan) -> tuple[str, ...]:
    request, notes = plan.request, []
    if plan.selection:
        notes.append(f"Partial: only {', '.join(sorted({*request.datasets, *request.processes}))}")
    if request.test is not None:
        notes.append(f"Test run: at most {request.test} events per file")
    return tuple(notes)


def merge_variable(context: Context, settings: Merger) -> dict[str, Any]:
    from FLAF.physics.histograms.merged_file import write_merged
    from FLAF.physics.histograms.split_file import merge

    def sources() -> Iterator[tuple[str, Path | BinaryIO]]:
        for split in context.inputs:
            source = split.source()
            with nullcontext() if isinstance(source, Path) else source:
                yield settings.processes[split.id.dataset], source

    merged = merge(settings.histograms, sources())
    write_merged(merged, context.output())
    nans = merged.nan_counts()
    if nans and not context.unit.key.startswith(BY_DATASET):
        counts = ", ".join(f"{count} in {category}" for category, count in nans.items())
        context.notes.append(f"Values of {merged.variable} that are NaN, so in no bin: {counts}.")
    found = {variation for name in merged.processes for variation in merged.variations(name)}
    context.notes += [
        f"weights.yaml names the systematic {name}, but no process has it."
        for name in settings.systematics
        if f"{name}Up" not in found
    ]
    data = (
        i for i in context.inputs if settings.processes[i.id.dataset] in settings.histograms.data
    )
    return {"nans": nans, "sections": _sections(data, "sections")}
