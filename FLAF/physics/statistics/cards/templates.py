"""Removes the negative bins and the empty templates that a likelihood cannot take."""

from dataclasses import replace

import numpy as np

from FLAF.physics.statistics.model import Bins, Sample

# Combine refuses an empty template, so one is replaced by this share of the nominal.
VANISHED = 1e-3


def repaired(sample: Sample) -> tuple[Sample, list[str]]:
    """Returns a sample of positive rate without its negative bins, and a note for each change.

    A negative bin becomes zero and the others shrink, so every template keeps its integral.
    Variances stay as they are.
    """
    notes = []
    values = without_negatives(sample.values)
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
            fixed.append(without_negatives(template))
        shapes[name] = (fixed[0], fixed[1])
    if touched:
        notes.append(f"{sample.name}: negative bins set to zero in {', '.join(touched)}")
    return replace(sample, values=values, shapes=shapes), notes


def without_negatives(values: Bins) -> Bins:
    """Returns bins of positive sum with the negative ones at zero, and with the same sum."""
    positive = np.maximum(values, 0)
    scaled: Bins = positive * (values.sum() / positive.sum())
    return scaled
