"""Notes on what could make a model's results misleading. They use simulation alone."""

from collections import defaultdict
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from FLAF.physics.statistics.cards.smoothing import smoothed_shapes
from FLAF.physics.statistics.model import FEW_SIGNAL_EVENTS, SIGNAL_STRENGTH, Bins, Channel, Model

# The asymptotic formulae are good to some percent from about this many background events.
_FEW_EVENTS = 5
# Noisy templates get a note if noise alone would constrain a nuisance to below this many sigma.
_CONSTRAINED = 0.85


def diagnose(model: Model) -> list[str]:
    """Returns notes on undetermined parameters, bins with little or no background, and noise."""
    checks = (_undetermined, _without_background, _noisy_templates, _few_events, _small_signal)
    return [note for check in checks for note in check(model)]


def bins_text(chosen: NDArray[np.bool_]) -> str:
    """Names the chosen bins as ROOT numbers them, as in "bins 1, 4"."""
    numbers = np.flatnonzero(chosen) + 1
    return f"bin{'s' * (len(numbers) > 1)} {', '.join(map(str, numbers))}"


def rough_limit(model: Model) -> float:
    """Returns a rough expected limit, from counting and MC statistics alone."""
    signal, background, variance = np.hstack([_totals(model, c) for c in model.channels])
    information = np.sum(signal**2 / (background + variance + 1e-9))
    return float(max(2 / np.sqrt(information), 3 / signal.sum()))


def _totals(model: Model, channel: Channel) -> Bins:
    """Returns the signal, the background and the background's variance in each bin."""
    totals = np.zeros((3, len(channel.observed)))
    for sample in channel.samples:
        norm = sample.norm(model.starts)
        totals[0 if sample.is_signal else 1] += norm * np.maximum(sample.values, 0)
        if channel.mc_statistics and not sample.is_signal:
            totals[2] += norm**2 * sample.variances
    return totals


def _undetermined(model: Model) -> list[str]:
    """Notes degenerate free parameters: those that can change together without changing a bin."""
    free = [p for p in model.nuisances if p.constraint == "none" and p.range[0] < p.range[1]]
    if not free:
        return []
    names = [SIGNAL_STRENGTH, *(parameter.name for parameter in free)]
    rows, blocks, starts = {name: row for row, name in enumerate(names)}, [], model.starts
    for channel in model.channels:
        # The change of each bin with the logarithm of each factor, as parameter x bin.
        block, total = np.zeros((len(names), len(channel.observed))), np.ones(len(channel.observed))
        for sample in channel.samples:
            plain = replace(sample, formulas=()).norm(starts)
            values = np.maximum(sample.values, 0) * (abs(plain) or 1)
            for one in (one for one in sample.formulas if one.parameter in rows):
                block[rows[one.parameter]] += one.sign * (starts[one.parameter] or 1) * values
            values *= replace(sample, multipliers=()).norm(starts)
            total += np.abs(values)
            block[0] += sample.is_signal * values
            for name in rows.keys() & {*sample.multipliers, *sample.factors}:
                down, up = sample.factors.get(name, (1, 1))
                block[rows[name]] += ((name in sample.multipliers) + np.log(up / down) / 2) * values
        blocks.append(block / np.sqrt(total))
    slopes = np.hstack(blocks)
    slopes /= np.linalg.norm(slopes, axis=1, keepdims=True) + 1e-300
    sizes, directions = np.linalg.eigh(slopes @ slopes.T)
    flat = np.flatnonzero(np.linalg.norm(directions[:, sizes < 1e-12], axis=1) > 1e-4)
    if len(flat) < 2:
        return []
    return [
        f"the data cannot tell {' and '.join(names[k] for k in flat)} apart, so their fitted "
        "values are arbitrary and only their ranges bound them; add a channel that measures one"
    ]


def _without_background(model: Model) -> list[str]:
    notes = []
    for channel in model.channels:
        signal, background = (
            np.any([s.values > 0 for s in channel.samples if s.is_signal == kind], axis=0)
            for kind in (True, False)
        )
        if (bare := signal & ~background).any():
            notes.append(
                f"{channel.name} expects signal but no background in {bins_text(bare)}, so one "
                "event there would look like a discovery; use wider bins"
            )
    return notes


def _few_events(model: Model) -> list[str]:
    signal, background, _ = np.hstack([_totals(model, channel) for channel in model.channels])
    sensitivity = signal**2 / (background + rough_limit(model) * signal + 1e-9)
    order = np.argsort(-signal / (background + 1e-9))
    enough = np.searchsorted(np.cumsum(sensitivity[order]), 0.7 * sensitivity.sum()) + 1
    if (events := background[order[:enough]].sum()) >= _FEW_EVENTS:
        return []
    return [
        f"the bins that give most of the sensitivity expect only {events:.2g} background events, "
        "so asymptotic limits and significances are unreliable; check them with toys in Combine"
    ]


def _small_signal(model: Model) -> list[str]:
    if (events := model.effective_signal_events) >= FEW_SIGNAL_EVENTS:
        return []
    return [
        f"the signal has only {events:.3g} effective simulated events, and their statistical "
        "uncertainty weakens the limit; simulate more"
    ]


def _noisy_templates(model: Model) -> list[str]:
    """Notes the shape nuisances that noise constrains more than their true change of shape does."""
    information = defaultdict[str, Bins](lambda: np.zeros(2))
    for channel in model.channels:
        signal, background, variance = _totals(model, channel)
        parts: dict[str, Bins] = {}
        # A signal that is larger than the limit would overstate its own noise.
        for sample in (s for s in channel.samples if s.shapes and not s.is_signal):
            templates = np.reshape(list(sample.shapes.values()), (-1, len(signal)))
            smoothed = smoothed_shapes(sample, list(sample.shapes), channel.grid)
            scaled = sample.values * templates.sum(axis=1, keepdims=True) / sample.rate
            both = sample.norm(model.starts) * np.array([templates - smoothed, smoothed - scaled])
            by_name = both.reshape(2, -1, 2, len(signal)).swapaxes(0, 1)
            for name, part in zip(sample.shapes, by_name, strict=True):
                parts[name] = parts.get(name, 0) + sample.shape_scales.get(name, 1.0) * part
        for name, part in parts.items():
            information[name] += (part**2 @ (1 / (background + variance + 1))).mean(axis=1)
    return [
        f"{name}: its change of shape is mostly noise, which alone could constrain it to "
        f"{width:.1f} of its size; smooth it or use wider bins"
        for name, (noise, shape) in sorted(information.items())
        if noise > shape and (width := (1 + noise) ** -0.5) < _CONSTRAINED
    ]
