"""Builds the model of one signal from merged histograms."""

from collections.abc import Mapping
from dataclasses import replace
from fnmatch import fnmatchcase
from itertools import product

import numpy as np

from FLAF.errors import ConfigError
from FLAF.physics.histograms.eras import Eras
from FLAF.physics.histograms.results import Histograms
from FLAF.physics.statistics import checks
from FLAF.physics.statistics.cards.diagnostics import diagnose
from FLAF.physics.statistics.cards.rebinning import binned
from FLAF.physics.statistics.cards.samples import (
    parts_of_estimate,
    repaired,
    sample_of,
    smoothed,
    systematics_of,
    variances_of,
)
from FLAF.physics.statistics.model import (
    SIGNAL_STRENGTH,
    AutoMCStats,
    Channel,
    Model,
    Parameter,
    Sample,
)
from FLAF.physics.statistics.settings import CardSettings, ChannelSettings

#: The merged histograms of each fitted variable.
Inputs = Mapping[str, Eras]


def build_model(settings: CardSettings, inputs: Inputs) -> Model:
    """Builds the model that a card describes. A blind one is built without reading any data.

    Raises ConfigError if the model would be invalid or misleading.
    """
    _check(settings, inputs)
    notes = [*settings.notes, *(note for one in _merged(inputs) for note in one.notes)]
    channels, parameters, unsmoothed = [], {}, dict[str, list[str]]()
    for wanted, final in zip(settings.channels, binned(settings, inputs), strict=True):
        eras, grid = final.eras, final.grid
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
            sample_of(settings, wanted, eras, variances_of(wanted, shown, process), process)
            for process in (*signals, *wanted.backgrounds)
        ]
        for label, key in checks.free_normalisations(settings, wanted).items():
            parameters[label] = Parameter(
                label, "none", 1, 1, settings.free_normalisations[key].range
            )
        for at, sample in enumerate(samples):
            samples[at], names = smoothed(settings, wanted, sample, grid)
            for key in names if sample.rate > 0 else ():
                unsmoothed.setdefault(key, []).append(f"{sample.name} in {name}")
        channel, changes = _channel(settings, wanted, shown, samples)
        changes += [
            f"{settings.signal} has no dataset in {era}"
            for era, one in eras.merged.items()
            if settings.signal not in one.processes
        ]
        notes += [f"{name}: {change}" for change in (*final.notes, *changes)]
        channels += [replace(channel, grid=grid)] if channel else []
    model = Model(_without_loose_parts(channels), settings.blind, tuple(parameters.values()))
    if not any(sample.is_signal for sample in model.samples):
        raise ConfigError(
            f"The signal {settings.signal!r} has no positive yield in any channel, so it has no "
            "limit. Change statistics.channels, or name the other signals in statistics.signals."
        )
    for name, shape in settings.shapes.items():
        if shape.smooth and shape.use:
            notes.append(f"the variations of {name} are smoothed")
            if name in unsmoothed:
                left = ", ".join(unsmoothed[name])
                notes[-1] += f", except for {left}, which have too few bins or change too quickly"
    groups, unmatched = _groups(settings, model)
    notes = [*notes, *unmatched, *diagnose(model)]
    return replace(model, groups=groups, notes=tuple(dict.fromkeys(notes)))


def _without_loose_parts(channels: list[Channel]) -> tuple[Channel, ...]:
    """Drops the samples from `parts_of_estimate` whose parameter scales no process in the card."""
    fitted = {SIGNAL_STRENGTH}.union(*(s.multipliers for c in channels for s in c.samples))

    def kept(channel: Channel) -> tuple[Sample, ...]:
        return tuple(s for s in channel.samples if all(f.parameter in fitted for f in s.formulas))

    return tuple(replace(channel, samples=kept(channel)) for channel in channels)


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
    samples += [part for one in samples for part in parts_of_estimate(settings, wanted, shown, one)]
    rule = AutoMCStats(settings.mc_statistics_threshold) if settings.mc_statistics else None
    return Channel(checks.channel_name(wanted), shown.edges, tuple(samples), observed, rule), notes


def _check(settings: CardSettings, inputs: Inputs) -> None:
    per_object = [
        v for v, eras in inputs.items() if any(h.per_object for h in eras.merged.values())
    ]
    checks.check_one_value_per_event(settings, per_object)

    def shared_events(era: str, channel: ChannelSettings, other: str) -> int:
        both, files = (channel.category, other), (one.merged[era] for one in inputs.values())
        return next(one for one in files if set(both) <= set(one.categories)).shared_events(*both)

    checks.check_disjoint(settings.channels, shared_events)
    for channel in settings.channels:
        for era, other in product(channel.eras, channel.near_estimates):
            if shared_events(era, channel, other):
                raise checks.data_used_twice("a background", other, channel.category)
    systematics = {
        (era, process): systematics_of(histograms.variations(process))
        for eras in inputs.values()
        for era, histograms in eras.merged.items()
        for process in histograms.processes
    }
    # Another signal, which this card does not load, may have a systematic of its own.
    stored = [name for one in _merged(inputs) for name in systematics_of(one.known_variations())]
    checks.check_shapes_exist(settings, {("", ""): stored})
    checks.check_names(settings, systematics)
