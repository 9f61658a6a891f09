"""What the final weights of a dataset are made from: its settings and the sums of weights."""

from collections.abc import Sequence

from FLAF.config.records import Dataset
from FLAF.engine.core.graph import Unit
from FLAF.engine.runner.context import Input
from FLAF.physics.tuples.normalisation import Factors, factors
from FLAF.physics.tuples.settings import NormVariation, WeighSettings
from FLAF.registry.steps import FILE_LISTS
from FLAF.steps import file_lists
from FLAF.steps.planning.plan import Plan


def weigh_settings(plan: Plan, era: str, dataset: Dataset) -> WeighSettings:
    if dataset.is_data:
        return WeighSettings(dataset.name)
    config = plan.config(era)
    norm = tuple(
        NormVariation(entry.key, entry.up, entry.down, entry.nominal)
        for entry in config.systematics.norm
        if config.settings.compute_unc_variations and dataset.name in entry.datasets
        if entry.up and entry.down and entry.nominal
    )
    if not dataset.has_cross_section:
        return WeighSettings(dataset.name, norm=norm)
    stitching = config.stitching(dataset.name)
    if stitching:
        by_bin = config.bin_cross_sections(stitching)
        cross_sections = tuple(by_bin[part.name] for part in stitching.bins)
    else:
        cross_sections = (config.cross_section(dataset),)
    sign_only = config.settings.gen_weight_sign_only
    return WeighSettings(dataset.name, config.luminosity, cross_sections, sign_only, norm)


def normalising_units(plan: Plan, era: str, dataset: Dataset) -> list[Unit]:
    """Return the file lists that normalise a dataset: its own, then those stitched with it."""
    stitching = plan.config(era).stitching(dataset.name)
    others = sorted(set(stitching.datasets) - {dataset.name}) if stitching else []
    return [plan.units(FILE_LISTS, era, name)[0] for name in (dataset.name, *others)]


def factors_from(lists: Sequence[Input], settings: WeighSettings) -> Factors:
    """Return the normalisation factors. `lists` are the inputs from `normalising_units`."""
    own = file_lists.summary_of(lists[0], settings.dataset)
    others = [file_lists.summary_of(other, other.id.dataset) for other in lists[1:]]
    return factors(settings, own, others)
