"""Adds up eras, whose statistical errors are correlated where they share simulated events.

An event with the weights a and b in two eras adds (a + b)² to the variance of their sum. Histograms
do not tell which event is which, so the sum of ab over a bin is taken as the product of the two
errors. That is exact if the weights are proportional, and never too small.
"""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from FLAF.physics.histograms.merged_file import MergedFile
from FLAF.physics.histograms.results import Floats, Histograms, Sums, add
from FLAF.physics.histograms.settings import Overlap, Part, View


@dataclass(frozen=True)
class Eras:
    """The histograms of one variable in each of some eras, before they are added up."""

    merged: Mapping[str, Histograms]
    #: The same by dataset, for the eras that share only some of a process's datasets with another.
    by_dataset: Mapping[str, Histograms] = field(default_factory=dict)
    overlaps: tuple[Overlap, ...] = ()

    def only(self, eras: Collection[str]) -> "Eras":
        return Eras(
            {era: one for era, one in self.merged.items() if era in eras},
            {era: one for era, one in self.by_dataset.items() if era in eras},
            tuple(o for o in self.overlaps if o.first.era in eras and o.second.era in eras),
        )

    def each(self, change: Callable[[Histograms], Histograms]) -> "Eras":
        """Apply a function to the histograms of each era.

        Rebin this way, before `total`: a shared event can be in different bins in two eras.
        """
        merged, by_dataset = (
            {era: change(one) for era, one in of_era.items()}
            for of_era in (self.merged, self.by_dataset)
        )
        return Eras(merged, by_dataset, self.overlaps)

    def shown(self, category: str, view: View) -> "Eras":
        """Keep one category, as `Histograms.shown` presents it."""
        return self.each(lambda one: one.shown(category, view))

    def integrated(self) -> "Eras":
        """Join all bins into one."""
        flat = self.each(Histograms.unrolled)
        return flat.each(lambda one: one.rebinned((one.edges[0], one.edges[-1])))

    def total(self) -> Histograms:
        """Add up the eras, with the correlation of the simulated events that they share."""
        total = add(self.merged.values())
        processes, crossed = dict(total.processes), []
        for overlap in self.overlaps:
            parts = overlap.first, overlap.second
            first, second = (self._sums(part, total.categories) for part in parts)
            if first is None or second is None:
                continue  # stale histograms may lack a sample
            term = _cross_term(first, second, overlap.correlation)
            if (name := overlap.first.process) == overlap.second.process:
                processes[name] += term
            else:
                crossed.append((frozenset(part.process for part in parts), term))
        return replace(total, processes=processes, crossed=tuple(crossed))

    def _sums(self, part: Part, categories: tuple[str, ...]) -> Sums | None:
        histograms = (self.by_dataset if part.dataset else self.merged)[part.era]
        name = part.name
        if name not in histograms.processes:
            return None
        alone = replace(histograms, processes={name: histograms.processes[name]})
        return alone.only(categories).processes[name]


@dataclass(frozen=True)
class EraFiles:
    """The open merged files of one variable, by era. `read` loads them as `Eras`."""

    merged: Mapping[str, MergedFile]
    by_dataset: Mapping[str, MergedFile]
    overlaps: tuple[Overlap, ...]

    def read(
        self, processes: Collection[str] | None = None, categories: Sequence[str] | None = None
    ) -> Eras:
        """Load some processes and categories, and only those datasets that the eras share."""
        overlaps = tuple(
            one
            for one in self.overlaps
            if processes is None or {one.first.process, one.second.process}.issubset(processes)
        )
        parts = [part for one in overlaps for part in (one.first, one.second)]
        by_dataset = {
            era: file.read({part.name for part in parts if part.era == era}, categories)
            for era, file in self.by_dataset.items()
        }
        merged = {era: file.read(processes, categories) for era, file in self.merged.items()}
        return Eras(merged, by_dataset, overlaps)


def _cross_term(first: Sums, second: Sums, correlation: float) -> Sums:
    """Return the term to add for two correlated parts: sumw is 0, sumw2 twice their covariance."""
    names = tuple(dict.fromkeys(first.variations + second.variations))
    mine, theirs = first.rows(names), second.rows(names)

    def term(one: Floats, other: Floats) -> Floats:
        sumw2 = 2 * correlation * np.sqrt(one[:, mine][..., 1]) * np.sqrt(other[:, theirs][..., 1])
        return np.stack([np.zeros_like(sumw2), sumw2], axis=-1)

    bins, yields = term(first.bins, second.bins), term(first.yields, second.yields)
    return Sums(names, bins, yields, 0 * first.shared, 0 * first.nans[:, mine])
