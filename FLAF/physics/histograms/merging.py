"""Makes the processes of a merged file from the split files of datasets.

A process is the sum of its subsamples: datasets, or the parts of them that pass a `selection`.
Alternative samples and symmetrisation then set variations, and backgrounds from data come last.
"""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import reduce
from operator import add as plus
from pathlib import Path
from typing import IO

import numpy as np

from FLAF.composition import Alternative, Subsample, Symmetry
from FLAF.physics.histograms.from_data import Subtraction
from FLAF.physics.histograms.results import NOMINAL, Floats, Histograms, Sums, add
from FLAF.physics.histograms.settings import Axis, Composition, MergeSettings, Part
from FLAF.physics.histograms.split_file import EVENTS, entry_name, read_split
from FLAF.physics.tuples.layout import systematic_of, variations_of

#: Opens the split files of a dataset, one after the other.
Sources = Callable[[str], Iterable[Path | IO[bytes]]]


def merge(
    settings: MergeSettings, composition: Composition, sources: Sources, axis: Axis | None = None
) -> Iterator[Histograms]:
    """Yield the histograms of one process at a time, with the backgrounds from data last.

    `composition` says what each process is made of. If `axis` is given, the split files must have
    been filled with its expressions and bins.
    """
    if axis and not axis.variations:
        composition = replace(composition, alternatives={})
    reader = _ProcessReader(settings.variable, composition, sources, axis)
    subtractions = {
        name: Subtraction(name, one, not composition.by_dataset)
        for name, one in composition.estimates.items()
    }

    def finished(name: str, one: Histograms) -> Histograms:
        sums = replace(one.processes[EVENTS], is_data=name in settings.data)
        one = replace(one, variable=settings.variable, processes={name: sums}, notes=settings.notes)
        return one.only(composition.categories or one.categories)

    for name in composition.subsamples:
        histograms = reader.process(name)
        for subtraction in subtractions.values():
            subtraction.add(name, histograms)
        yield finished(name, histograms)
    for name, subtraction in subtractions.items():
        estimate = subtraction.estimate
        if estimate.factor and estimate.extrapolations:
            weighted = replace(reader, estimate=name)
            for process in (*estimate.data, *estimate.subtracted):
                subtraction.add_weighted(process, weighted.process(process))
        sums = symmetrised(subtraction.result(composition.is_test), estimate.symmetries)
        shown = Part.subtracted_in("", name).name if composition.by_dataset else name
        yield finished(shown, replace(histograms, processes={EVENTS: sums}))


@dataclass
class _ProcessReader:
    """Reads one variable of simulation and data, and adds up the subsamples of each process."""

    variable: str
    composition: Composition
    sources: Sources
    axis: Axis | None
    #: If set, read the histograms that were filled with the `weight` of this background from data.
    estimate: str = ""
    # The bins and categories of the first subsample that was read.
    _empty: Histograms | None = field(default=None, init=False)

    def process(self, name: str) -> Histograms:
        """Return a process with all its variations, under the name `EVENTS`."""
        composition, nominal = self.composition, dict[Subsample, Sums]()

        def parts() -> Iterator[Histograms]:
            for one in composition.subsamples[name]:
                part = self._read(one)
                nominal[one] = part.processes[EVENTS].with_rows([NOMINAL])
                yield part

        def nominal_of(subsamples: Iterable[Subsample]) -> Sums:
            for one in set(subsamples) - nominal.keys():
                nominal[one] = self._read(one).processes[EVENTS].with_rows([NOMINAL])
            return reduce(plus, (nominal[one] for one in subsamples))

        total = add(parts())
        sums = total.processes[EVENTS]
        if changes := [_change(one, nominal_of) for one in composition.alternatives.get(name, ())]:
            sums += reduce(plus, changes)
            # Where an alternative is empty, taking the nominal away can round to below zero.
            for contents in (sums.bins, sums.yields):
                contents[..., 1] = contents[..., 1].clip(min=0)
        return replace(total, processes={EVENTS: symmetrised(sums, composition.symmetries)})

    def _read(self, subsample: Subsample) -> Histograms:
        entry = entry_name(self.variable, subsample.selection, self.estimate)
        files = self.sources(subsample.dataset)
        total = add(
            replace(read_split(file, entry, self.axis), variable=self.variable) for file in files
        )
        if left_out := [n for n, own in self.composition.unvaried.items() if subsample in own]:
            total = replace(total, processes={EVENTS: _without(total.processes[EVENTS], left_out)})
        self._empty = self._empty or replace(total, processes={})
        # This checks the bins, and gives every subsample the same order of categories.
        return add([self._empty, total])


def _without(sums: Sums, systematics: Collection[str]) -> Sums:
    dropped = {*variations_of(systematics), *systematics}
    return sums.with_rows([name for name in sums.variations if systematic_of(name) not in dropped])


def _change(alternative: Alternative, nominal_of: Callable[[Iterable[Subsample]], Sums]) -> Sums:
    """Return what alternative samples add to a process: zero, except in their Up and Down."""
    replaced = nominal_of(alternative.replaces)
    up, down = (nominal_of(s) if s else replaced for s in (alternative.up, alternative.down))
    samples = replaced, up, down
    change = Sums(
        (NOMINAL, *variations_of([alternative.name])),
        np.concatenate([one.bins - replaced.bins for one in samples], axis=1),
        np.concatenate([one.yields - replaced.yields for one in samples], axis=1),
        np.zeros_like(replaced.shared),
        np.concatenate([one.nans - replaced.nans for one in samples], axis=1),
    )
    symmetry = alternative.symmetry
    return symmetrised(change, {alternative.name: symmetry} if symmetry else {})


def symmetrised(sums: Sums, symmetries: Mapping[str, Symmetry]) -> Sums:
    """Make the named systematics symmetric about the nominal, in each bin and in the yields."""
    pairs = [
        (sums.rows(variations_of([name])), symmetry)
        for name, symmetry in symmetries.items()
        if f"{name}Up" in sums.variations
    ]

    def changed(contents: Floats) -> Floats:
        contents = contents.copy()
        sumw = contents[..., 0]
        for (up, down), symmetry in pairs:
            if symmetry == "average":
                half = (sumw[:, up] - sumw[:, down]) / 2
                sumw[:, up], sumw[:, down] = sumw[:, 0] + half, sumw[:, 0] - half
            else:
                given, mirrored = (up, down) if symmetry == "up" else (down, up)
                contents[:, mirrored] = contents[:, given]
                sumw[:, mirrored] = 2 * sumw[:, 0] - sumw[:, given]
        return contents

    return replace(sums, bins=changed(sums.bins), yields=changed(sums.yields)) if pairs else sums
