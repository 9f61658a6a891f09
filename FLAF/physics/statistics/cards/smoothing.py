"""Removes the statistical noise from the templates of shape nuisances."""

import numpy as np

from FLAF.physics.statistics.model import Bins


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
