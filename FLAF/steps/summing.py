"""The merged histograms that plots, tables, cards and notebooks add up over eras."""

from collections.abc import Iterable, Mapping, Sequence
from itertools import combinations
from pathlib import Path
from typing import TYPE_CHECKING, Any, BinaryIO

from FLAF.engine.core.graph import Unit, UnitId
from FLAF.engine.runner.context import Context
from FLAF.errors import ConfigError
from FLAF.physics.histograms.settings import Overlap
from FLAF.physics.tuples import lumi
from FLAF.steps import histograms
from FLAF.steps.planning.plan import Plan

if TYPE_CHECKING:
    from FLAF.physics.histograms.eras import Eras

# All simulation has this run number, and so has pseudo-data that is made from it.
_SIMULATED_RUN = 1


def needs(plan: Plan, era: str, variable: str) -> list[Unit]:
    """The units that a variable's sum over these eras is made from."""
    by_dataset = histograms.dataset_mergers(plan, era, variable)
    return [*histograms.mergers(plan, era, variable), *by_dataset]


def inputs(context: Context, variable: str, overlaps: tuple[Overlap, ...]) -> "Eras":
    """For the action of a unit that has `needs`."""
    keys = variable, histograms.BY_DATASET + variable
    merged = (one for one in context.inputs_of(histograms.MERGE) if one.id.key in keys)
    return read(((one.id, one.path(), one.facts) for one in merged), overlaps)


def read(
    merged: Iterable[tuple[UnitId, Path | BinaryIO, Mapping[str, Any]]],
    overlaps: tuple[Overlap, ...],
) -> "Eras":
    """From the name, output and facts of each of `needs`. Raises if the eras share data."""
    from FLAF.physics.histograms.eras import Eras
    from FLAF.physics.histograms.merged_file import read_merged

    by_process, by_dataset, sections = {}, {}, []
    for name, source, facts in merged:
        if name.key.startswith(histograms.BY_DATASET):
            by_dataset[name.era] = read_merged(source)
        else:
            by_process[name.era] = read_merged(source)
            sections.append((name.era, lumi.from_json(facts["sections"])))
    _refuse_shared_sections(sections)
    return Eras(by_process, by_dataset, overlaps)


def _refuse_shared_sections(sections: Sequence[tuple[str, lumi.LumiRanges]]) -> None:
    """Duplicates are sought within an era, and each era brings its own luminosity."""
    for (first, mine), (second, theirs) in combinations(sections, 2):
        common = lumi.intersection(mine, theirs)
        common.pop(_SIMULATED_RUN, None)
        if common:
            run = min(common)
            raise ConfigError(
                f"The data of {first} and of {second} both hold {lumi.size(common):,} luminosity "
                f"section(s), such as section {common[run][0][0]} of run {run}, which would count "
                "twice in their sum. Give each section to one era, through datasets.yaml or "
                "lumiFile, or run the eras one at a time."
            )
