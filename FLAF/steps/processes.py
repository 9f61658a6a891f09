"""What the processes of a run are made of: subsamples, alternative samples and estimates."""

from collections.abc import Collection
from dataclasses import replace

from FLAF.composition import DataDriven, EventFactor, Subsample, TransferRatio
from FLAF.config.era import EraConfig
from FLAF.config.records import Dataset, Process
from FLAF.errors import UsageError, suggest
from FLAF.physics.histograms.settings import Composition, Part
from FLAF.steps.planning.plan import Plan, per_plan


@per_plan
def selected_processes(plan: Plan, era: str) -> dict[str, Process]:
    """Return the processes that have events in an era, narrowed by --dataset and --process.

    A systematic from alternative samples, or a background from data, is kept only if all that it
    needs is selected.
    """
    config, request = plan.config(era), plan.request
    if not plan.selection:
        return {name: one for name, one in config.processes.items() if one.has_events}
    named = (name for name in request.processes if name in config.processes)
    whole = {needed for name in named for needed in config.needed_by(name)}
    found: dict[str, Process] = {}
    for name, one in config.processes.items():
        if name not in whole:
            kept = [
                each
                for each in one.alternatives
                if all(s.dataset in request.datasets for s in each.replaces + each.up + each.down)
            ]
            own = tuple(s for s in one.subsamples if s.dataset in request.datasets)
            one = replace(one, subsamples=own, alternatives=tuple(kept), from_data=False)
        if one.has_events:
            found[name] = one
    return found


@per_plan
def parts_of(plan: Plan, era: str) -> dict[Part, tuple[Subsample, ...]]:
    """Return an era's nominal subsamples, grouped by `Part`: one dataset of one process."""
    parts: dict[Part, tuple[Subsample, ...]] = {}
    for process in selected_processes(plan, era).values():
        for one in process.subsamples:
            part = Part(era, process.name, one.dataset, bool(one.selection))
            parts[part] = (*parts.get(part, ()), one)
    return parts


@per_plan
def composition_of(plan: Plan, era: str, categories: tuple[str, ...] | None) -> Composition:
    """Return how an era's processes are merged, for a variable with these categories or all."""
    config, processes = plan.config(era), selected_processes(plan, era)
    varied = config.settings.fills_variations
    estimates = {
        name: _narrowed(one, categories)
        for name, one in config.estimates.items()
        if name in processes
    }
    return Composition(
        {name: one.subsamples for name, one in processes.items() if one.subsamples},
        {name: one.alternatives for name, one in processes.items() if one.alternatives and varied},
        _unvaried(config),
        config.systematics.symmetries if varied else {},
        estimates,
        categories if config.estimates else None,
        bool(estimates) and plan.request.test is not None,
    )


def composition_by_dataset(plan: Plan, era: str, categories: tuple[str, ...] | None) -> Composition:
    """Like `composition_of`, but keep datasets apart. Data is left out if no estimate needs it."""
    whole, parts = composition_of(plan, era, categories), parts_of(plan, era)

    def names(processes: tuple[str, ...]) -> tuple[str, ...]:
        return tuple(part.name for part in parts if part.process in processes)

    subsamples = {
        part.name: own
        for part, own in parts.items()
        if whole.estimates or not plan.config(era).datasets[part.dataset].is_data
    }
    estimates = {
        name: replace(one, data=names(one.data), subtracted=names(one.subtracted))
        for name, one in whole.estimates.items()
    }
    by_dataset = bool(estimates)
    return replace(
        whole, subsamples=subsamples, alternatives={}, estimates=estimates, by_dataset=by_dataset
    )


def with_datasets(whole: Composition, datasets: Collection[str]) -> Composition:
    """Leave out of a composition the processes that have none of these datasets."""
    subsamples = {
        name: own
        for name, own in whole.subsamples.items()
        if any(one.dataset in datasets for one in own)
    }
    alternatives = {name: own for name, own in whole.alternatives.items() if name in subsamples}
    unvaried = {
        name: kept
        for name, own in whole.unvaried.items()
        if (kept := tuple(one for one in own if one.dataset in datasets))
    }
    return replace(whole, subsamples=subsamples, alternatives=alternatives, unvaried=unvaried)


def _unvaried(config: EraConfig) -> dict[str, tuple[Subsample, ...]]:
    norm = config.systematics.norm if config.settings.fills_variations else ()
    return {one.name: one.unvaried for one in norm if one.unvaried}


def _narrowed(estimate: DataDriven, categories: tuple[str, ...] | None) -> DataDriven:
    every = estimate.extrapolations.items()
    kept = {name: one for name, one in every if name in (categories or (name,))}
    return replace(estimate, extrapolations=kept)


def categories_to_fill(config: EraConfig, shown: tuple[str, ...] | None) -> tuple[str, ...] | None:
    """Add to a variable's categories the control regions of their backgrounds from data."""
    if shown is None or not config.estimates:
        return shown
    used = {
        category
        for estimate in config.estimates.values()
        for one in _narrowed(estimate, shown).extrapolations.values()
        for category in one.categories
    }
    return tuple(name for name in config.categories if name in shown or name in used)


def estimated_in_only_one(config: EraConfig, pair: tuple[str, str]) -> list[str]:
    """List the backgrounds from data that just one of two categories has."""
    each = config.estimates.items()
    return [name for name, one in each if len({c in one.extrapolations for c in pair}) > 1]


def factors_of(config: EraConfig, dataset: Dataset) -> dict[str, EventFactor]:
    """Return the fake factors that a dataset is also filled with, by their background's name."""
    return {
        name: estimate.factor
        for name, estimate in config.estimates.items()
        if estimate.factor and dataset.name in config.datasets_of(name)
    }


def added_systematics(config: EraConfig, process: str) -> list[str]:
    """List the systematics that merging gives a process, beyond those in any of the tuples."""
    found: list[str] = []
    for name in config.needed_by(process) if config.settings.fills_variations else ():
        found += [one.name for one in config.processes[name].alternatives]
    if estimate := config.estimates.get(process):
        found += estimate.factor.systematics if estimate.factor else ()
        transfers = (one.transfer for one in estimate.extrapolations.values())
        found += [one.systematic for one in transfers if isinstance(one, TransferRatio)]
    return list(dict.fromkeys(found))


def subsamples_to_read(
    config: EraConfig, sample: str, shift: str | None
) -> tuple[list[Subsample], str | None]:
    """Find the events of a process, or else of the dataset of that name, under a variation.

    Returns:
        The subsamples, and the variation to read them under. Alternative samples are read as
        their nominal.
    """
    process = config.processes.get(sample)
    if process and process.from_data:
        raise UsageError(
            f"{sample} is estimated from data, and has histograms but no tuples. Read those of "
            f"{', '.join(config.needed_by(sample)[1:])}."
        )
    if not process or not process.subsamples:
        if sample not in config.datasets:
            hint = suggest(sample, [*config.processes.keys() - {sample}, *config.datasets])
            raise UsageError(f"{config.era} has no dataset, or process with one, {sample!r}.{hint}")
        return [Subsample(sample)], shift
    found, left = list(process.subsamples), shift
    for one in process.alternatives:
        for way, side in (("Up", one.up), ("Down", one.down)):
            if shift != one.name + way:
                continue
            if one.symmetry not in (None, way.lower()):
                raise UsageError(f"{shift} of {sample} is made by symmetrising, and has no events.")
            kept = [subsample for subsample in found if subsample not in one.replaces]
            found, left = [*kept, *(side or one.replaces)], None
    return found, left
