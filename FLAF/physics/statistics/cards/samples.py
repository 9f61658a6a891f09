"""Makes a card's sample of one process, with its templates and factors, from its histograms."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial, reduce
from operator import add

import numpy as np

from FLAF.physics.histograms.eras import Eras
from FLAF.physics.histograms.members import PROBE_STEP, member_systematics, probe_of, probed
from FLAF.physics.histograms.results import Histograms
from FLAF.physics.statistics import checks
from FLAF.physics.statistics.cards.smoothing import smoothed_shapes
from FLAF.physics.statistics.model import SIGNAL_STRENGTH, Bins, Formula, Grid, Sample
from FLAF.physics.statistics.settings import CardSettings, ChannelSettings, LogNormal, Shape

DEFAULT_SHAPE = Shape()
# Combine refuses an empty template, so one is replaced by this share of the nominal.
_VANISHED = 1e-3


def sample_of(
    settings: CardSettings, channel: ChannelSettings, shown: Eras, variances: Bins, process: str
) -> Sample:
    """Returns a process's sample for the card: its nominal template and its nuisances.

    Where eras are added up, a nuisance changes only the contribution of the eras that have it.
    """
    nuisance = partial(checks.nuisance_name, settings)
    nominal: dict[str, Bins] = {}
    pairs: dict[str, dict[str, tuple[float, float]]] = {}
    changes: dict[str, Bins] = {}
    excess: dict[str, float] = {}
    for era, one in shown.merged.items():
        if process not in one.processes:
            continue
        sums = one.processes[process].combined
        cells = sums.bins[one.categories.index(channel.category), :, 1:-1]
        contents, sumw2 = cells[..., 0], cells[..., 1].sum(axis=1)
        nominal[era] = contents[0]
        for name, entry in settings.lnN.items():
            if pair := _factors(settings, entry, era, channel.category, process):
                pairs.setdefault(nuisance(name, entry.correlate_eras, era), {})[era] = pair
        for label, change in _moves_of_estimate(settings, era, channel.category, one, process):
            changes[label] = changes.get(label, 0) + change
        names = systematics_of(one.variations(process))
        rows = sums.rows([name + way for name in names for way in ("Down", "Up")])
        differences = (contents[rows] - contents[0]).reshape(len(names), 2, len(variances))
        added = (sumw2[rows].reshape(-1, 2).max(axis=1) - sumw2[0]).tolist()
        for name, difference, more in zip(names, differences, added, strict=True):
            shape = settings.shapes.get(name, DEFAULT_SHAPE)
            if shape.use:
                label = nuisance(name, shape.correlate_eras, era)
                changes[label] = changes.get(label, 0) + difference
                excess[label] = excess.get(label, 0) + more
    if len(nominal) > 1:
        # The members of a PDF that the eras share are added up first, and then combined.
        sums = reduce(add, (shown.merged[era].processes[process] for era in nominal))
        for name in member_systematics(sums.variations) & changes.keys():
            contents = sums.combined.bins[0, :, 1:-1, 0]
            changes[name] = contents[sums.combined.rows([f"{name}Down", f"{name}Up"])] - contents[0]
    values = np.sum(list(nominal.values()), axis=0)
    rounding = 1e-12 * np.abs(values)
    shapes = {
        label: (values + change[0], values + change[1])
        for label, change in changes.items()
        if (np.abs(change) > rounding).any()
    }
    whole = float(variances.sum())
    ratios = {label: 1 + more / whole for label, more in excess.items() if more > 0 and whole}
    factors = {label: _mean_factors(of_era, nominal) for label, of_era in pairs.items()}
    # An lnN that names both an estimate and what it subtracts has one entry for the two effects.
    for label in factors.keys() & shapes.keys():
        low, high = factors.pop(label)
        shapes[label] = (low * shapes[label][0], high * shapes[label][1])
    free = tuple(
        label
        for label, key in checks.free_normalisations(settings, channel).items()
        if process in settings.free_normalisations[key].processes
    )
    is_signal = process == settings.signal
    return Sample(
        process, is_signal, values, variances, factors, shapes, free, shape_variances=ratios
    )


def smoothed(
    settings: CardSettings, channel: ChannelSettings, sample: Sample, grid: Grid | None
) -> tuple[Sample, set[str]]:
    """Smooths the shapes that `statistics.shapes` asks for. Also returns the names that failed."""
    names = {
        label: name
        for name, shape in settings.shapes.items()
        for era in channel.eras
        if shape.smooth
        and (label := checks.nuisance_name(settings, name, shape.correlate_eras, era))
        in sample.shapes
    }
    if not names:
        return sample, set()
    pairs = smoothed_shapes(sample, list(names), grid).reshape(len(names), 2, -1)
    shapes = {label: (down, up) for label, (down, up) in zip(names, pairs, strict=True)}
    unchanged = {
        name
        for label, name in names.items()
        for before, after in zip(sample.shapes[label], shapes[label], strict=True)
        if (before == after).all() and (before != sample.values).any()
    }
    return replace(sample, shapes=sample.shapes | shapes), unchanged


def repaired(sample: Sample) -> tuple[Sample, list[str]]:
    """Returns a sample of positive rate without its negative bins, and a note for each change.

    A negative bin becomes zero and the others shrink, so every template keeps its integral.
    Variances stay as they are.
    """
    values, notes, clipped = _without_negatives(sample.values), [], []
    if negative := np.flatnonzero(sample.values < 0).tolist():
        listed = ", ".join(f"{index + 1} ({sample.values[index]:.4g})" for index in negative)
        notes.append(f"negative bins set to zero, keeping the integral: {listed}")

    def repair(name: str, template: Bins) -> Bins:
        if (least := template.min()) > 0:
            return template
        if template.sum() <= 0:
            notes.append(
                f"{name} sums to {template.sum():.4g}; replaced by {_VANISHED:g} x nominal"
            )
            return _VANISHED * values
        if least < 0:
            clipped.append(name)
        return _without_negatives(template)

    shapes = {
        name: (repair(f"{name}Down", down), repair(f"{name}Up", up))
        for name, (down, up) in sample.shapes.items()
    }
    if clipped:
        notes.append(f"negative bins set to zero in {', '.join(clipped)}")
    return replace(sample, values=values, shapes=shapes), [f"{sample.name}: {n}" for n in notes]


def _without_negatives(values: Bins) -> Bins:
    """Sets negative bins to zero, and scales the others to keep the sum, which must be positive."""
    positive = np.maximum(values, 0)
    scaled: Bins = positive * (values.sum() / positive.sum())
    return scaled


def parts_of_estimate(
    settings: CardSettings, channel: ChannelSettings, shown: Histograms, estimate: Sample
) -> Iterator[Sample]:
    """Yields extra samples that let a data-driven background respond to the fit.

    The estimate is data minus simulation. If the fit scales a subtracted process by k, the estimate
    changes by k - 1 times a slope. A template cannot be negative, so the bins that rise with k form
    one sample, and those that fall another. For any other kind of process nothing is yielded.
    """
    sums = shown.processes[estimate.name]
    if not (subtracted := probed(sums.variations)):
        return
    contents = sums.bins[shown.categories.index(channel.category), :, 1:-1, 0]
    scaled: dict[str, Sequence[str]] = {SIGNAL_STRENGTH: [settings.signal]}
    for label, key in checks.free_normalisations(settings, channel).items():
        if (entry := settings.free_normalisations[key]).moves_estimates:
            scaled[label] = entry.processes
    for parameter, processes in scaled.items():
        rows = sums.rows(probe_of(other) for other in subtracted if other in processes)
        if not rows:
            continue
        moved = _without_negatives(contents[0] + (contents[rows] - contents[0]).sum(axis=0))
        slope = (moved - estimate.values) / PROBE_STEP
        slope[np.abs(slope) < 1e-9 * estimate.values] = 0
        for way, formula in (("rises", Formula(parameter, 1)), ("falls", Formula(parameter, -1))):
            if (values := np.maximum(formula.sign * slope, 0)).any():
                yield Sample(
                    f"{estimate.name}_{way}_with_{parameter}",
                    False,
                    values,
                    np.zeros_like(values),
                    estimate.factors,
                    multipliers=tuple(name for name in estimate.multipliers if name != parameter),
                    formulas=(formula,),
                    part_of=estimate.name,
                )


def variances_of(channel: ChannelSettings, total: Histograms, process: str) -> Bins:
    """Returns a process's variances. Two backgrounds that share events split their covariance."""
    variances = total.bins(channel.category, process)[1]
    for pair, term in total.crossed:
        if process in pair and pair.issubset(channel.backgrounds):
            variances += term.bins[0, 0, 1:-1, 1] / 2
    return variances


def _factors(
    settings: CardSettings, entry: LogNormal, era: str, category: str, process: str
) -> tuple[float, float] | None:
    """Returns an lnN's factors for a process. One that names no process is for simulation alone."""
    if process in settings.not_simulated.get(era, ()) and not (entry.processes or entry.by_process):
        return None
    return entry.factors(era, category, process)


def _moves_of_estimate(
    settings: CardSettings, era: str, category: str, shown: Histograms, process: str
) -> Iterator[tuple[str, Bins]]:
    """Yields how a data-driven background changes with each lnN of the simulation it subtracts.

    Each item is the nuisance's name and the change per bin for down and up, to first order in the
    transfer factor. An lnN that is limited to some categories is skipped, since it does not apply
    in the control region.
    """
    sums = shown.processes[process]
    contents = sums.bins[shown.categories.index(category), :, 1:-1, 0]
    for other in probed(sums.variations):
        slope = (contents[sums.variations.index(probe_of(other))] - contents[0]) / PROBE_STEP
        for name, entry in settings.lnN.items():
            if not entry.categories and (pair := _factors(settings, entry, era, category, other)):
                label = checks.nuisance_name(settings, name, entry.correlate_eras, era)
                yield label, np.outer(np.subtract(pair, 1), slope)


def _mean_factors(
    pairs: Mapping[str, tuple[float, float]], nominal: Mapping[str, Bins]
) -> tuple[float, float]:
    """Returns the down and up lnN factors for a sum of eras: their mean, weighted by yield."""
    each = [pairs.get(era, (1.0, 1.0)) for era in nominal]
    rates = [max(float(values.sum()), 0.0) for values in nominal.values()]
    if len(set(each)) == 1 or not any(rates):
        return each[0]
    down, up = np.average(each, axis=0, weights=rates).tolist()
    return down, up


def systematics_of(variations: Sequence[str]) -> list[str]:
    """Returns the names of the variations without Up and Down, each once."""
    names = (re.sub("(Up|Down)$", "", name) for name in variations)
    return list(dict.fromkeys(names))
