"""Builds the model of one signal from merged histograms."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from fnmatch import fnmatchcase
from functools import partial, reduce
from itertools import product
from operator import add

import numpy as np

from FLAF.errors import ConfigError
from FLAF.physics.histograms.eras import Eras
from FLAF.physics.histograms.members import PROBE_STEP, member_systematics, probe_of, probed
from FLAF.physics.histograms.results import Histograms
from FLAF.physics.statistics import checks
from FLAF.physics.statistics.cards.diagnostics import diagnose
from FLAF.physics.statistics.cards.templates import (
    populated_edges,
    repaired,
    smooth,
    supported_bins,
)
from FLAF.physics.statistics.model import (
    WARNING,
    AutoMCStats,
    Bins,
    Channel,
    Model,
    Parameter,
    Sample,
)
from FLAF.physics.statistics.settings import CardSettings, ChannelSettings, LogNormal, Shape

# By variable.
Inputs = Mapping[str, Eras]

_DEFAULT_SHAPE = Shape()
_PDF = re.compile("(?!.*alpha).*pdf", re.IGNORECASE)


def build_model(settings: CardSettings, inputs: Inputs) -> Model:
    """Builds the model that a card describes. A blind one is built without reading any data.

    Args:
        settings: The signal, the channels and the nuisances.
        inputs: The merged histograms of the fitted variables.

    Raises:
        ConfigError: If the model would be invalid or misleading.
    """
    _check(settings, inputs)
    notes = [*settings.notes, *(note for one in _merged(inputs) for note in one.notes)]
    channels, parameters = [], {}
    for wanted, (eras, joined) in zip(settings.channels, _binned(settings, inputs), strict=True):
        name, shown = checks.channel_name(wanted), eras.total()
        if len(wanted.eras) > 1:
            notes.append(
                f"{' and '.join(wanted.eras)} share simulated events, so each channel is their sum"
            )
            for era, one in eras.merged.items():
                if one.processes.keys().isdisjoint(wanted.backgrounds):
                    raise checks.without_background(wanted.category, era)
        signals = [settings.signal] if settings.signal in shown.processes else []
        samples = [
            _sample(settings, wanted, eras, _variances(wanted, shown, process), process)
            for process in (*signals, *wanted.backgrounds)
        ]
        for label, key in checks.free_normalisations(settings, wanted).items():
            parameters[label] = Parameter(
                label, "none", 1, 1, settings.free_normalisations[key].range
            )
        channel, changes = _channel(settings, wanted, shown, samples)
        changes += [
            f"{settings.signal} has no dataset in {era}"
            for era, one in eras.merged.items()
            if settings.signal not in one.processes
        ]
        notes += [
            f"{key} floats {other}, but {sample.name} subtracts that with its nominal yield"
            for sample in samples
            for other in probed(shown.processes[sample.name].variations)
            for key, free in settings.free_normalisations.items()
            if other in free.processes
        ]
        notes += [f"{name}: {change}" for change in (*joined, *changes)]
        channels += [channel] if channel else []
    model = Model(tuple(channels), settings.blind, tuple(parameters.values()))
    if not any(sample.is_signal for sample in model.samples):
        raise ConfigError(
            f"The signal {settings.signal!r} has no positive yield in any channel, so it has no "
            "limit. Change statistics.channels, or name the other signals in statistics.signals."
        )
    smoothed = [name for name, shape in settings.shapes.items() if shape.smooth and shape.use]
    notes += [f"the variations of {name} are smoothed" for name in smoothed]
    groups, unmatched = _groups(settings, model)
    notes = [*_old_pdf_warnings(settings, inputs, model), *notes, *unmatched, *diagnose(model)]
    return replace(model, groups=groups, notes=tuple(dict.fromkeys(notes)))


def _old_pdf_warnings(settings: CardSettings, inputs: Inputs, model: Model) -> Iterator[str]:
    """Yields a warning for each nuisance that is the wrong PDF variation of FLAF 0.1.0.

    That is a plain Up and Down, where later releases have members. The producer may give it
    a name of its own.
    """
    used = {(sample.name, name) for sample in model.samples for name in sample.shapes}
    for (era, usual), channel in product(settings.old_pdf.items(), settings.channels):
        if era not in channel.eras:
            continue
        merged = inputs[channel.variable].merged[era]
        names = _systematics(merged.known_variations())
        for name in [usual] if usual in names else filter(_PDF.match, names):
            shape = settings.shapes.get(name, _DEFAULT_SHAPE)
            label = checks.nuisance_name(settings, name, shape.correlate_eras, era)
            if any(
                f"{name}Up" in sums.variations and (process, label) in used
                for process, sums in merged.processes.items()
            ):
                yield (
                    f"{WARNING}DO NOT USE results with the nuisance {label}. The tuples of {era} "
                    "were made by FLAF 0.1.0, whose lhe_pdf can be wrong by a factor of ten. Make "
                    f"them with a new --version, or set statistics.shapes.{name}.use to false"
                )


def _groups(settings: CardSettings, model: Model) -> tuple[dict[str, tuple[str, ...]], list[str]]:
    """Returns the members of each group, and a note for each entry that matches no nuisance."""
    names = [parameter.name for parameter in model.nuisances]
    # A nuisance that is not correlated has its category or its eras appended.
    endings = {
        f"{category}_{era}".rstrip("_")
        for channel in settings.channels
        for category in ("", f"_{channel.category}")
        for era in ("", *channel.eras, "_".join(channel.eras))
    }
    groups, notes = {}, []
    for group, patterns in settings.groups.items():
        members: list[str] = []
        for pattern in patterns:
            found = [n for n in names if any(fnmatchcase(n, pattern + end) for end in endings)]
            members += found
            if not found:
                notes.append(
                    f"the group {group} names {pattern}, which is no nuisance of this card"
                )
        if members:
            groups[group] = tuple(dict.fromkeys(members))
    return groups, notes


def _merged(inputs: Inputs) -> list[Histograms]:
    return [one for eras in inputs.values() for one in eras.merged.values()]


def _binned(settings: CardSettings, inputs: Inputs) -> list[tuple[Eras, list[str]]]:
    """Returns the histograms of each channel in their final bins, and notes on joined bins."""
    wanted = settings.channels
    shown = [
        inputs[c.variable].only(c.eras).shown(c.category, c.view).each(Histograms.unrolled)
        for c in wanted
    ]
    notes: list[list[str]] = [[] for _ in wanted]

    def background(n: int) -> tuple[Bins, Bins, Bins]:
        """Returns the edges, contents and variances of the backgrounds that the card will have."""
        total, channel = shown[n].total(), wanted[n]
        each = [
            (values, _variances(channel, total, process))
            for process in channel.backgrounds
            if (values := total.bins(channel.category, process)[0]).sum() > 0
        ]
        values, variances = np.sum(each, axis=0) if each else np.zeros((2, len(total.edges) - 1))
        return total.edges, values, variances

    def rebin(n: int, edges: Bins) -> None:
        shown[n] = shown[n].each(lambda one: one.rebinned(edges.tolist()))

    for category, events in settings.min_effective_events.items():
        numbers = [n for n, channel in enumerate(wanted) if channel.category == category]
        edges = populated_edges([background(n) for n in numbers], events)
        for n in numbers:
            rebin(n, edges)
            notes[n].append(f"edges for {events:g} effective events per bin: {_listed(edges)}")
    for n in range(len(wanted)):
        edges, values, _ = background(n)
        kept = edges[[*supported_bins(values), -1]] if values.any() else edges
        if removed := _listed(np.setdiff1d(edges, kept)):
            rebin(n, kept)
            notes[n].append(
                f"bins without background joined their neighbours; edges removed: {removed}"
            )
    return list(zip(shown, notes, strict=True))


def _listed(edges: Bins) -> str:
    return ", ".join(f"{edge:g}" for edge in edges)


def _variances(channel: ChannelSettings, total: Histograms, process: str) -> Bins:
    """Returns a process's variances. Two backgrounds that share events split their covariance."""
    variances = total.bins(channel.category, process)[1]
    for pair, term in total.crossed:
        if process in pair and pair.issubset(channel.backgrounds):
            variances += term.bins[0, 0, 1:-1, 1] / 2
    return variances


def _sample(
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
        names = _systematics(one.variations(process))
        rows = sums.rows([name + way for name in names for way in ("Down", "Up")])
        differences = (contents[rows] - contents[0]).reshape(len(names), 2, len(variances))
        for name, difference in zip(names, differences, strict=True):
            shape = settings.shapes.get(name, _DEFAULT_SHAPE)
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


def _channel(
    settings: CardSettings, wanted: ChannelSettings, shown: Histograms, samples: list[Sample]
) -> tuple[Channel | None, list[str]]:
    """Returns the channel, or None if nothing is expected in it, and notes on what was changed."""
    notes = []
    for sample in samples:
        if sample.rate <= 0:
            notes.append(f"{sample.name} left out: its yield is {sample.rate:.4g}")
        if lost := int(shown.processes[sample.name].nans[0, 0]):
            notes.append(f"{sample.name}: {wanted.variable} is NaN in {lost} events, in no bin")
    samples = [sample for sample in samples if sample.rate > 0]
    if not samples:
        return None, [*notes, "channel left out: nothing is expected in it"]
    if all(sample.is_signal for sample in samples):
        raise checks.without_background(wanted.category, wanted.era)
    fixed = [repaired(sample) for sample in samples]
    samples = [sample for sample, _ in fixed]
    notes += [note for _, changes in fixed for note in changes]
    if settings.blind:
        observed = np.sum([sample.values for sample in samples if not sample.is_signal], axis=0)
    else:
        observed = np.sum([shown.bins(wanted.category, data)[0] for data in wanted.data], axis=0)
        if not wanted.data or np.isnan(observed).any():
            raise ConfigError(
                f"statistics.blind is false, but the data of {wanted.variable!r} in "
                f"{wanted.category!r} of {wanted.era} are blinded or absent."
            )
    rule = AutoMCStats(settings.mc_statistics_threshold) if settings.mc_statistics else None
    return Channel(checks.channel_name(wanted), shown.edges, tuple(samples), observed, rule), notes


def _systematics(variations: Sequence[str]) -> list[str]:
    names = (re.sub("(Up|Down)$", "", name) for name in variations)
    return list(dict.fromkeys(names))


def _check(settings: CardSettings, inputs: Inputs) -> None:
    per_object = [
        v for v, eras in inputs.items() if any(h.per_object for h in eras.merged.values())
    ]
    checks.check_one_value_per_event(settings, per_object)

    def shared_events(era: str, channel: ChannelSettings, other: str) -> int:
        both, files = (channel.category, other), (one.merged[era] for one in inputs.values())
        return next(one for one in files if set(both) <= set(one.categories)).shared_events(*both)

    checks.check_disjoint(settings.channels, shared_events)
    systematics = {
        (era, process): _systematics(histograms.variations(process))
        for eras in inputs.values()
        for era, histograms in eras.merged.items()
        for process in histograms.processes
    }
    # Another signal, which this card does not load, may have a systematic of its own.
    stored = [name for one in _merged(inputs) for name in _systematics(one.known_variations())]
    checks.check_shapes_exist(settings, {("", ""): stored})
    checks.check_names(settings, systematics)
