"""Reads the merged histograms that plots, tables, cards and notebooks add up over eras."""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from itertools import combinations
from pathlib import Path
from typing import TYPE_CHECKING, Any, BinaryIO

from FLAF.engine.core.graph import Unit, UnitId
from FLAF.engine.runner.context import Context, Input
from FLAF.engine.storage.contract import closing_source
from FLAF.errors import ConfigError
from FLAF.physics.histograms.settings import Overlap
from FLAF.physics.tuples import lumi
from FLAF.registry.steps import MERGED_HISTOGRAMS
from FLAF.steps import histograms
from FLAF.steps.planning.plan import Plan

if TYPE_CHECKING:
    from FLAF.physics.histograms.eras import EraFiles, Eras

# All simulation has this run number, and so has pseudo-data that is made from it.
_SIMULATED_RUN = 1


def needs(plan: Plan, era: str, variable: str) -> list[Unit]:
    """Return the units that a variable's sum over these eras is made from."""
    by_dataset = histograms.dataset_mergers(plan, era, variable)
    return [*histograms.mergers(plan, era, variable), *by_dataset]


def inputs(
    context: Context,
    variable: str,
    overlaps: tuple[Overlap, ...],
    processes: Collection[str],
    categories: Sequence[str],
) -> "Eras":
    """Load a variable's histograms on the worker, for a unit that depends on `needs(...)`.

    `overlaps` are the simulated events that the eras share. A process or a category that an era
    lacks is skipped there.
    """
    merged = ((one.id, one.source(), one.facts) for one in _inputs_of(context, variable))
    with opened(merged, overlaps) as files:
        return files.read(processes, categories)


def by_category(
    context: Context,
    variable: str,
    overlaps: tuple[Overlap, ...],
    categories: Iterable[str],
    processes: Collection[str] | None = None,
) -> Iterator[tuple[str, "Eras"]]:
    """Like `inputs`, but yield each category with its histograms, and hold only one in memory."""
    merged = ((one.id, one.path(), one.facts) for one in _inputs_of(context, variable))
    with opened(merged, overlaps) as files:
        for category in categories:
            yield category, files.read(processes, [category])


def _inputs_of(context: Context, variable: str) -> list[Input]:
    keys = variable, histograms.BY_DATASET + variable
    return [one for one in context.inputs_of(MERGED_HISTOGRAMS) if one.id.key in keys]


@contextmanager
def opened(
    merged: Iterable[tuple[UnitId, Path | BinaryIO, Mapping[str, Any]]],
    overlaps: tuple[Overlap, ...],
) -> Iterator["EraFiles"]:
    """Open the merged files from `needs`, given as (unit id, file, facts of its receipt).

    Raises ConfigError if the eras share data.
    """
    from FLAF.physics.histograms.eras import EraFiles
    from FLAF.physics.histograms.merged_file import open_merged

    by_process, by_dataset, sections = {}, {}, []
    with ExitStack() as stack:
        for name, source, facts in merged:
            file = stack.enter_context(open_merged(stack.enter_context(closing_source(source))))
            if name.key.startswith(histograms.BY_DATASET):
                by_dataset[name.era] = file
            else:
                by_process[name.era] = file
                sections.append((name.era, lumi.from_json(facts["sections"])))
        _refuse_shared_sections(sections)
        yield EraFiles(by_process, by_dataset, overlaps)


def _refuse_shared_sections(sections: Sequence[tuple[str, lumi.LumiRanges]]) -> None:
    """Raise if eras share luminosity sections, whose events and luminosity would count twice."""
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
