"""Makes a card's sample of one process, with its templates and factors, from its histograms."""

import re
from collections.abc import Iterator, Mapping, Sequence
from functools import partial, reduce
from operator import add

import numpy as np

from FLAF.physics.histograms.eras import Eras
from FLAF.physics.histograms.members import PROBE_STEP, member_systematics, probe_of, probed
from FLAF.physics.histograms.results import Histograms
from FLAF.physics.statistics import checks
from FLAF.physics.statistics.cards.smoothing import smooth
from FLAF.physics.statistics.model import (
    Bins,
    Sample,
)
from FLAF.physics.statistics.settings import CardSettings, ChannelSettings, LogNormal, Shape

DEFAULT_SHAPE = Shape()


def sample_of(
    settings: CardSettings,
    channel: ChannelSettings,
    shown: Eras,
    variances: Bins,
    process: str,
) -> Sample:
    """Returns a process's sample. In a sum of eras, a nuisance moves only those that have it."""
    nuisance = partial(checks.nuisance_name, settings)
    nominal: dict[str, Bins] = {}
    pairs: dict[str, dict[str, tuple[float, float]]] = {}
    changes: dict[str, Bins] = {}
    to_smooth = set()
    for era, one in shown.merged.items():
        if process not in one.processes:
            continue
        sums = one.processes[process].combined
        contents = sums.bins[one.categories.index(channel.category), :, 1:-1, 0]
        nominal[era] = contents[0]
        for name, entry in settings.lnN.items():
            if pair := _factors(settings, entry, era, channel.category, process):
                pairs.setdefault(nuisance(name, entry.correlate_eras, era), {})[era] = pair
        for label, change in _moves_of_estimate(settings, era, channel.category, one, process):
            changes[label] = changes.get(label, 0) + change
        names = systematics_of(one.variations(process))
        rows = sums.rows([name + way for name in names for way in ("Down", "Up")])
        differences = (contents[rows] - contents[0]).reshape(len(names), 2, len(variances))
        for name, difference in zip(names, differences, strict=True):
            shape = settings.shapes.get(name, DEFAULT_SHAPE)
            if shape.use:
                label = nuisance(name, shape.correlate_eras, era)
                changes[label] = changes.get(label, 0) + difference
                to_smooth |= {label} if shape.smooth else set()
    if len(nominal) > 1:
        # The members of a PDF that the eras share are added up first, and then combined.
        sums = reduce(add, (shown.merged[era].processes[process] for era in nominal))
        for name in member_systematics(sums.variations) & changes.keys():
            contents = sums.combined.bins[0, :, 1:-1, 0]
            changes[name] = contents[sums.combined.rows([f"{name}Down", f"{name}Up"])] - contents[0]
    values = np.sum(list(nominal.values()), axis=0)
    rounding = 1e-12 * np.abs(values)
    shapes = {}
    for label, change in changes.items():
        if (np.abs(change) > rounding).any():
            pair_of_bins = values + change
            down, up = (
                smooth(values, variances, pair_of_bins) if label in to_smooth else pair_of_bins
            )
            shapes[label] = (down, up)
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
    return Sample(process, process == settings.signal, values, variances, factors, shapes, free)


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
    """Yields each lnN of what a background from data subtracts, with its change for down and up.

    That is to first order in the transfer factor. An lnN of some fitted categories does not apply
    where the background is measured.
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
    """Returns what the factors of each era do to the yield of their sum."""
    each = [pairs.get(era, (1.0, 1.0)) for era in nominal]
    rates = [max(float(values.sum()), 0.0) for values in nominal.values()]
    if len(set(each)) == 1 or not any(rates):
        return each[0]
    down, up = np.average(each, axis=0, weights=rates).tolist()
    return down, up


def systematics_of(variations: Sequence[str]) -> list[str]:
    names = (re.sub("(Up|Down)$", "", name) for name in variations)
    return list(dict.fromkeys(names))
