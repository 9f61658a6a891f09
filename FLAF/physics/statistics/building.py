"""Builds the model of one signal from merged histograms."""

import re
from collections.abc import Mapping, Sequence
from functools import partial

import numpy as np

from FLAF.errors import ConfigError
from FLAF.physics.histograms.eras import Eras
from FLAF.physics.histograms.results import Histograms
from FLAF.physics.statistics import checks
from FLAF.physics.statistics.model import Bins, Channel, Model, Sample
from FLAF.physics.statistics.settings import CardSettings, ChannelSettings, Shape
from FLAF.physics.statistics.templates import repaired, supported_bins

# By variable.
Inputs = Mapping[str, Eras]


def build_model(settings: CardSettings, inputs: Inputs) -> Model:
    """A blind model is built without reading the bins of any data process."""
    _check(settings, inputs)
    notes = [*settings.notes, *(note for one in _merged(inputs) for note in one.notes)]
    channels = []
    for wanted in settings.channels:
        name = checks.channel_name(wanted)
        eras = inputs[wanted.variable].only(wanted.eras).shown(wanted.category, wanted.view)
        eras = eras.each(Histograms.unrolled)
        eras, joined = _with_background_in_each_bin(eras, wanted)
        shown = eras.total()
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
        channel, changes = _channel(name, wanted, shown, samples, settings.blind)
        changes += [
            f"{settings.signal} has no dataset in {era}"
            for era, one in eras.merged.items()
            if settings.signal not in one.processes
        ]
        notes += [f"{name}: {change}" for change in (*joined, *changes)]
        channels += [channel] if channel else []
    model = Model(
        settings.signal,
        tuple(channels),
        settings.blind,
        settings.mc_statistics,
        tuple(dict.fromkeys(notes)),
    )
    if not any(sample.is_signal for sample in model.samples):
        raise ConfigError(
            f"The signal {settings.signal!r} has no positive yield in any channel, so it has no "
            "limit. Change statistics.channels, or name the other signals in statistics.signals."
        )
    return model


def _merged(inputs: Inputs) -> list[Histograms]:
    return [one for eras in inputs.values() for one in eras.merged.values()]


def _with_background_in_each_bin(eras: Eras, channel: ChannelSettings) -> tuple[Eras, list[str]]:
    total = eras.total()
    each = (total.bins(channel.category, process)[0] for process in channel.backgrounds)
    backgrounds = [values for values in each if values.sum() > 0]
    if not backgrounds:
        return eras, []
    edges = total.edges[[*supported_bins(np.sum(backgrounds, axis=0)), -1]].tolist()
    removed = ", ".join(f"{edge:g}" for edge in np.setdiff1d(total.edges, edges))
    note = f"bins without background joined their neighbours; edges removed: {removed}"
    return (eras.each(lambda one: one.rebinned(edges)), [note]) if removed else (eras, [])


def _variances(channel: ChannelSettings, total: Histograms, process: str) -> Bins:
    """The backgrounds have one uncertainty per bin, so two with the same events split the rest."""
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
    """A nuisance moves the eras that have it, and the others add their nominal."""
    nuisance = partial(checks.nuisance_name, settings)
    nominal: dict[str, Bins] = {}
    pairs: dict[str, dict[str, tuple[float, float]]] = {}
    templates: dict[str, dict[str, list[Bins]]] = {}
    for era, one in shown.merged.items():
        if process not in one.processes:
            continue
        nominal[era] = one.bins(channel.category, process)[0]
        for name, entry in settings.lnN.items():
            if pair := entry.factors(era, channel.category, process):
                pairs.setdefault(nuisance(name, entry.correlate_eras, era), {})[era] = pair
        for name in _systematics(one.variations(process)):
            shape = settings.shapes.get(name, Shape())
            if shape.use:
                both = [one.bins(channel.category, process, name + w)[0] for w in ("Down", "Up")]
                templates.setdefault(nuisance(name, shape.correlate_eras, era), {})[era] = both
    values, shapes = np.sum(list(nominal.values()), axis=0), {}
    for label, varied in templates.items():
        down, up = np.sum([varied.get(era, [own, own]) for era, own in nominal.items()], axis=0)
        if not np.allclose([down, up], values, rtol=1e-12, atol=0):
            shapes[label] = (down, up)
    factors = {label: _mean_factors(of_era, nominal) for label, of_era in pairs.items()}
    return Sample(process, process == settings.signal, values, variances, factors, shapes)


def _mean_factors(
    pairs: Mapping[str, tuple[float, float]], nominal: Mapping[str, Bins]
) -> tuple[float, float]:
    """What the factors of each era do to the yield of their sum."""
    each = [pairs.get(era, (1.0, 1.0)) for era in nominal]
    rates = [max(float(values.sum()), 0.0) for values in nominal.values()]
    if len(set(each)) == 1 or not any(rates):
        return each[0]
    down, up = np.average(each, axis=0, weights=rates).tolist()
    return down, up


def _channel(
    name: str, wanted: ChannelSettings, shown: Histograms, samples: list[Sample], blind: bool
) -> tuple[Channel | None, list[str]]:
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
    mended = [repaired(sample) for sample in samples]
    samples = [sample for sample, _ in mended]
    notes += [note for _, changes in mended for note in changes]
    if blind:
        observed = np.sum([sample.values for sample in samples if not sample.is_signal], axis=0)
    else:
        observed = np.sum([shown.bins(wanted.category, data)[0] for data in wanted.data], axis=0)
        if not wanted.data or np.isnan(observed).any():
            raise ConfigError(
                f"statistics.blind is false, but the data of {wanted.variable!r} in "
                f"{wanted.category!r} of {wanted.era} are blinded or absent."
            )
    return Channel(name, shown.edges, tuple(samples), observed), notes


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
