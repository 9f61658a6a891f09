"""Prepares histograms for a likelihood: joins bins, removes negative ones, and smooths."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from FLAF.physics.statistics.model import Bins, Sample, common_edges, nearest

# Combine refuses an empty template, so one is replaced by this share of the nominal.
VANISHED = 1e-3


def supported_bins(background: Bins) -> list[int]:
    """Returns the first bin of each group, such that every group expects some background.

    A bin without background would pass for a perfectly clean one, when it only lacks simulated
    events. Such a bin joins the next, and those at the end join the last group. The sum of all
    bins must be positive.
    """
    starts, pending = [0], 0.0
    for index, value in enumerate(background):
        pending += value
        if pending > 0:
            starts.append(index + 1)
            pending = 0.0
    starts.pop()
    while len(starts) > 1 and background[starts[-1] :].sum() <= 0:
        starts.pop()
    return starts


def populated_edges(backgrounds: Sequence[tuple[Bins, Bins, Bins]], events: float) -> Bins:
    """Joins bins, from the highest down, until each has enough simulated background.

    Args:
        backgrounds: The edges, contents and variances of the background in each channel. All
            channels get the same edges. One without any background does not count.
        events: The least number of effective events, (sum of weights)^2 / sum of weights^2.
    """
    edges = common_edges([own for own, _, _ in backgrounds])
    sums = np.array(
        [
            np.add.reduceat([values, variances], nearest(own, edges[:-1]), axis=1)
            for own, values, variances in backgrounds
            if values.any()
        ]
    ).reshape(-1, 2, len(edges) - 1)

    def is_enough(first: int, end: int) -> bool:
        values, variances = sums[:, :, first:end].sum(axis=2).T
        return bool(((values > 0) & (values**2 >= events * variances * (1 - 1e-9))).all())

    kept = [len(edges) - 1]
    for first in reversed(range(1, len(edges) - 1)):
        if is_enough(first, kept[-1]):
            kept.append(first)
    # What is left at the low end joins the bins above it.
    while len(kept) > 1 and not is_enough(0, kept[-1]):
        kept.pop()
    return edges[[0, *reversed(kept)]]


def smooth(nominal: Bins, variances: Bins, templates: Bins) -> Bins:
    """Removes the bin-to-bin noise from varied templates, given as template x bin.

    A template's ratio to the nominal is fitted with a penalty on its second differences, whose
    strength is chosen by generalised cross-validation. A template keeps its integral. It stays as
    it is if it changes too quickly to be smoothed, as for the shift of a narrow peak, if the noise
    would exceed the simulation's statistical errors, or if under four bins have simulated events.
    """
    filled = (nominal > 0) & (variances > 0)
    if (size := int(filled.sum())) < 4:
        return templates
    errors = np.sqrt(variances[filled])
    differences = np.diff(np.eye(size), 2, axis=0) * errors / nominal[filled]
    _, singular, modes = np.linalg.svd(differences)
    # The last two modes are the straight lines, which cost nothing.
    roughness = np.append(singular**2, [0, 0])
    steps = np.unique(np.geomspace(1, size - 2, 12).astype(int))
    strengths = np.array([1e6 / roughness[-3], *(1 / roughness[-2 - steps])])
    kept = 1 / (1 + strengths[:, None] * roughness)
    amplitudes = (templates - nominal)[:, filled] / errors @ modes.T
    removed, free = amplitudes**2 @ ((1 - kept) ** 2).T, size - kept.sum(axis=1)
    # Each fitted degree of freedom counts 1.2 times, since plain cross-validation keeps noise.
    spare = size - 1.2 * (size - free)
    choice = np.where(spare > 0, removed / spare**2, np.inf).argmin(axis=1)
    # Independent samples differ by twice the variance, so more than that is no noise.
    is_noise = removed[np.arange(len(choice)), choice] <= 2 * (free + 2 * np.sqrt(2 * free))[choice]
    # A curve that needs over half the degrees of freedom follows a real, narrow feature.
    is_noise &= free[choice] > 0.499 * size
    smoothed = np.tile(nominal, (len(templates), 1))
    smoothed[:, filled] += (amplitudes * kept[choice]) @ modes * errors
    sums = smoothed.sum(axis=1, keepdims=True)
    usable = is_noise[:, None] & (sums > 0)
    scaled = smoothed * templates.sum(axis=1, keepdims=True) / np.where(usable, sums, 1)
    return np.where(usable, scaled, templates)


def repaired(sample: Sample) -> tuple[Sample, list[str]]:
    """Returns a sample of positive rate without its negative bins, and a note for each change.

    A negative bin becomes zero and the others shrink, so every template keeps its integral.
    Variances stay as they are.
    """
    notes = []
    values = _without_negatives(sample.values)
    if negative := np.flatnonzero(sample.values < 0).tolist():
        listed = ", ".join(f"{index + 1} ({sample.values[index]:.4g})" for index in negative)
        notes.append(f"{sample.name}: negative bins set to zero, keeping the integral: {listed}")
    shapes, touched = {}, []
    for name, pair in sample.shapes.items():
        fixed = []
        for direction, template in zip(("Down", "Up"), pair, strict=True):
            if template.min() > 0:
                fixed.append(template)
                continue
            if template.sum() <= 0:
                notes.append(
                    f"{sample.name}: {name}{direction} sums to {template.sum():.4g}; "
                    f"replaced by {VANISHED:g} x nominal"
                )
                fixed.append(VANISHED * values)
                continue
            if (template < 0).any():
                touched.append(name + direction)
            fixed.append(_without_negatives(template))
        shapes[name] = (fixed[0], fixed[1])
    if touched:
        notes.append(f"{sample.name}: negative bins set to zero in {', '.join(touched)}")
    return replace(sample, values=values, shapes=shapes), notes


def _without_negatives(values: Bins) -> Bins:
    positive = np.maximum(values, 0)
    scaled: Bins = positive * (values.sum() / positive.sum())
    return scaled
