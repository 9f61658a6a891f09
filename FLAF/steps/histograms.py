"""Which variables are filled, and the units that merge each one's split files into one file."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, BinaryIO, NamedTuple

from FLAF.composition import Subsample
from FLAF.config.records import Dataset
from FLAF.engine.core.graph import Deferred, Place, Recipe, Unit, UnitId
from FLAF.engine.runner.context import Context, Input
from FLAF.engine.storage.contract import closing_source
from FLAF.errors import ConfigError
from FLAF.physics.histograms.settings import Axis, Composition, MergeSettings
from FLAF.registry.steps import MERGED_HISTOGRAMS, STEPS
from FLAF.steps import filling, processes, sharing
from FLAF.steps.fill_groups import FillGroups, origins_of
from FLAF.steps.planning.plan import Plan, per_plan, split_eras

if TYPE_CHECKING:
    from FLAF.physics.histograms.results import Histograms


#: Starts the key of a unit that merges by dataset, not by process. No variable starts with a dot.
BY_DATASET = ".by_dataset."


@dataclass(frozen=True)
class Merger:
    histograms: MergeSettings
    #: The process of each dataset.
    processes: Annotated[dict[str, str], "the model's processes or their datasets"]
    #: The systematics that weights.yaml names, which some process should have.
    systematics: Annotated[tuple[str, ...], "the names in weights.yaml, or a `compute_unc_` key"]
    #: Empty if each process is just the sum of its datasets.
    composition: Annotated[
        Composition, "`selection`, `systematics` or `from_data` in processes.yaml, or `symmetrize`"
    ] = field(default_factory=Composition)


class MergeItem(NamedTuple):
    #: What the split files must have been filled with.
    axis: Axis
    origins: list[dict[str, Any]]


@per_plan
def configured_variables(plan: Plan, era: str) -> tuple[str, ...]:
    """Return the names in `variables`; for combined eras, those that all of them list."""
    first, *others = (plan.config(one).settings.variables for one in split_eras(era))
    return tuple(name for name in dict.fromkeys(first) if all(name in one for one in others))


def chosen_variables(plan: Plan, era: str) -> tuple[str, ...]:
    """Return the names in --variables, or else the configured ones."""
    chosen = tuple(dict.fromkeys(plan.request.variables)) or configured_variables(plan, era)
    if not chosen and era in plan.eras:
        raise ConfigError(
            f"config/global.yaml: `variables` is empty for {era}, so there is nothing to fill. "
            "List some columns there, or give --variables."
        )
    return chosen


@per_plan
def counting_variable(plan: Plan, era: str) -> str:
    """Return a variable with all categories and systematics, whose file has all event yields."""

    def is_complete(name: str) -> bool:
        each = (plan.config(one).variable(name) for one in split_eras(era))
        return all(variable.categories is None and variable.systematics for variable in each)

    complete = filter(is_complete, reversed(configured_variables(plan, era)))
    return next(complete, filling.EVENT_COUNT)


def plan_splits(plan: Plan, era: str, dataset: Dataset) -> list[Unit]:
    units = (u for name in chosen_variables(plan, era) for u in splits(plan, era, dataset, name))
    return list(dict.fromkeys(units))


def splits(plan: Plan, era: str, dataset: Dataset, variable: str) -> list[Unit]:
    """Return the units that fill a variable for one dataset, whether it is listed or not."""
    return _fill_groups(plan, era, dataset.name).units(variable)


@per_plan
def _fill_groups(plan: Plan, era: str, dataset_name: str) -> FillGroups:
    dataset, listed = plan.config(era).datasets[dataset_name], configured_variables(plan, era)
    if listed and counting_variable(plan, era) == filling.EVENT_COUNT:
        listed += (filling.EVENT_COUNT,)

    def consumers(name: str) -> list[Unit]:
        """Return the mergers that must have read a variable's split files before those may go."""
        units, eras = [_merger(plan, era, name)], plan.combined_era
        is_read = dataset.is_varied or (dataset.is_data and plan.config(era).estimates)
        if not is_read or era not in sharing.partly_shared(plan, eras):
            return units
        summed = (*configured_variables(plan, eras), counting_variable(plan, eras))
        is_summed = name in summed or name not in listed
        return [*units, _dataset_merger(plan, era, name)] if is_summed else units

    return FillGroups(plan, era, dataset, listed, consumers)


def histogram_count(plan: Plan, era: str, variable: str) -> float:
    """Estimate the work of reading one category of a variable, in histograms of 50 bins."""
    total = 0.0
    for one in split_eras(era):
        axis, config = filling.axis_of(plan, one, variable), plan.config(one)
        variations = filling.variation_count(config) if axis.variations else 1
        total += len(config.processes) * variations * (0.5 + axis.bins / 100)
    return total


def plan_mergers(plan: Plan, era: str) -> list[Unit]:
    return [unit for name in chosen_variables(plan, era) for unit in mergers(plan, era, name)]


def mergers(plan: Plan, era: str, variable: str) -> list[Unit]:
    """Return a variable's merger for each of these eras that has a selected dataset."""
    eras = (one for one in split_eras(era) if processes.selected_processes(plan, one))
    return [_merger(plan, one, variable) for one in eras]


def dataset_mergers(plan: Plan, era: str, variable: str) -> list[Unit]:
    """Return units that keep datasets apart, for eras that share some of a process's datasets."""
    return [_dataset_merger(plan, one, variable) for one in sharing.partly_shared(plan, era)]


@per_plan
def _dataset_merger(plan: Plan, era: str, variable: str) -> Unit:
    parts = processes.composition_by_dataset(plan, era, filling.shown_in(plan, era, variable))
    settings = _settings(MergeSettings(variable), parts, ())
    folder = plan.merged_store(era).join(STEPS[MERGED_HISTOGRAMS].side_folder, era)
    return _merging(plan, era, BY_DATASET + variable, settings, folder.join(f"{variable}.root"))


@per_plan
def _merger(plan: Plan, era: str, variable: str) -> Unit:
    config, selected = plan.config(era), processes.selected_processes(plan, era)
    data = tuple(name for name, process in selected.items() if process.kind == "data")
    named = filling.systematic_names(config) if config.settings.fills_variations else []
    settings = _settings(
        MergeSettings(variable, data, _notes(plan)),
        processes.composition_of(plan, era, filling.shown_in(plan, era, variable)),
        () if plan.selection else tuple(name for _, name in named),
    )
    output = filling.merged_file(plan.merged_store(era), era, variable)
    return _merging(plan, era, variable, settings, output)


def _settings(
    histograms: MergeSettings, composition: Composition, systematics: tuple[str, ...]
) -> Merger:
    """Return a merger's settings. A trivial composition is omitted, so old files stay current."""
    process_of = {one.dataset: n for n, own in composition.subsamples.items() for one in own}
    for name, alternatives in composition.alternatives.items():
        process_of |= {one.dataset: name for each in alternatives for one in each.up + each.down}
    if composition == _plain(process_of):
        return Merger(histograms, process_of, systematics)
    return Merger(histograms, process_of, systematics, composition)


def _composition(settings: Merger) -> Composition:
    """Return a merger's composition, including one that `_settings` omitted."""
    return settings.composition if settings.composition.subsamples else _plain(settings.processes)


def _plain(process_of: dict[str, str]) -> Composition:
    """Return the composition in which each process is just the sum of its datasets."""
    subsamples: dict[str, tuple[Subsample, ...]] = {}
    for dataset, process in process_of.items():
        subsamples[process] = (*subsamples.get(process, ()), Subsample(dataset))
    return Composition(subsamples)


@per_plan
def fingerprint_of(plan: Plan, merger: Unit, names: frozenset[str]) -> str:
    """Return a fingerprint that covers only the processes `names` in a merged file.

    It is computed as if only their datasets were merged. A name that the era lacks is skipped.
    """
    # A file kept by --accept-stale was not made with the present settings, so use its own.
    if merger.id in plan.records.accepted.applied:
        return merger.fingerprint
    assert merger.recipe and isinstance(merger.recipe.settings, Merger)
    config, settings = plan.config(merger.id.era), merger.recipe.settings
    datasets = {one for n in names if n in config.processes for one in config.datasets_of(n)}
    whole = plan.once(("whole composition", merger.id), partial(_composition, settings))
    own = replace(settings, processes={}, composition=processes.with_datasets(whole, datasets))
    needs = [split for split in merger.needs if split.id.dataset in datasets]
    return Unit(merger.id, replace(merger.recipe, settings=own), needs=needs).fingerprint


def _merging(plan: Plan, era: str, key: str, settings: Merger, output: Place) -> Unit:
    datasets, variable = plan.config(era).datasets, settings.histograms.variable
    needs = [u for name in settings.processes for u in splits(plan, era, datasets[name], variable)]
    axis, config = filling.axis_of(plan, era, variable), plan.config(era)
    per_process = histogram_count(plan, era, variable) / len(config.processes)
    per_process *= len(axis.categories or config.categories)
    # Writing a process takes about as long as reading and adding ten split files.
    files = len(needs) + 10 * len(set(settings.processes.values()))
    unit = Unit(
        UnitId(MERGED_HISTOGRAMS, era, plan.selection, key),
        Recipe(f"{__name__}:merge_variable", 1, settings, guess=0.02),
        (output,),
        needs,
        item=Deferred(lambda _: MergeItem(axis, origins_of(needs))),
        size=files * (1 + per_process / 4000),
    )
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
    """Merge and write one process at a time.

    Returns:
        The number of simulated NaN values by category, the luminosity sections of the data, and
        the groups of variables that the split files were filled in.
    """
    from FLAF.physics.histograms.merged_file import write_merged
    from FLAF.physics.histograms.merging import merge

    variable, process_of = settings.histograms.variable, settings.processes
    nans, variations = Counter[str](), set[str]()

    by_dataset: dict[str, list[Input]] = {}
    for split in context.inputs:
        by_dataset.setdefault(split.id.dataset, []).append(split)

    def sources(dataset: str) -> Iterator[Path | BinaryIO]:
        for split in by_dataset[dataset]:
            with closing_source(split.source()) as source:
                yield source

    def counted(part: "Histograms") -> "Histograms":
        # NaN values are not counted in data, or in estimates from data, which may be blinded.
        if part.processes.keys().isdisjoint((*settings.histograms.data, *composition.estimates)):
            nans.update(part.nan_counts())
        variations.update(part.known_variations())
        return part

    axis, origins = context.item
    composition = _composition(settings)
    merged = merge(settings.histograms, composition, sources, axis)
    write_merged(map(counted, merged), context.output())
    # A merger by dataset stays silent, since the merger by process gives the same notes.
    reports = not context.unit.key.startswith(BY_DATASET)
    context.notes += filling.unselected_notes(context.inputs) if reports else []
    if nans and reports:
        counts = ", ".join(f"{count} in {category}" for category, count in nans.items())
        context.notes.append(
            f"Simulated values of {variable} that are NaN, so in no bin: {counts}."
        )
    context.notes += [
        f"weights.yaml names the systematic {name}, but no process has it."
        for name in settings.systematics
        if axis.variations and f"{name}Up" not in variations
    ]
    data = (i for i in context.inputs if process_of[i.id.dataset] in settings.histograms.data)
    sections = filling.sections_of(data, "sections")
    return {"nans": dict(nans), "sections": sections, "origins": origins}
