"""Removes the statistical noise from the templates of shape nuisances."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from FLAF.physics.statistics.model import Bins, Grid, Sample


def smoothed_shapes(sample: Sample, names: Sequence[str], grid: Grid | None) -> Bins:
    """Returns the smoothed templates of the named shapes, a row each: down, up, down, up, ..."""
    templates = np.reshape([sample.shapes[name] for name in names], (-1, len(sample.values)))
    ratios = np.repeat([sample.shape_variances.get(name, 1.0) for name in names], 2)
    return smooth(sample.values, sample.variances, templates, ratios, grid)


def smooth(
    nominal: Bins,
    variances: Bins,
    templates: Bins,
    variance_ratios: Bins | float = 1.0,
    grid: Grid | None = None,
) -> Bins:
    """Removes the bin-to-bin noise from varied templates, given as template x bin.

    A template's ratio to the nominal is fitted with a penalty on its second differences, whose
    strength is chosen by generalised cross-validation. A template keeps its integral. It stays as
    it is if it changes too quickly to be smoothed, as for the shift of a narrow peak, if the noise
    would exceed the simulation's statistical errors, or if under four bins have simulated events.

    Args:
        nominal, variances: The nominal histogram.
        templates: The varied ones.
        variance_ratios: The variance of each template over that of the nominal. It is above 1 for
            a small alternative sample.
        grid: Where the bins lie, if the variable has two dimensions.
    """
    filled = (nominal > 0) & (variances > 0)
    size, errors = int(filled.sum()), np.sqrt(variances[filled])
    differences = _second_differences(filled, grid) * errors / nominal[filled]
    if len(differences) < 2:
        return templates
    _, singular, modes = np.linalg.svd(differences)
    # The modes beyond `rank` are straight along each axis, so the penalty leaves them alone.
    rank = int((singular > 1e-12 * singular[0]).sum())
    roughness = np.append(singular[:rank] ** 2, np.zeros(size - rank))
    steps = np.unique(np.geomspace(1, rank, 12).astype(int))
    strengths = np.array([1e6 / roughness[rank - 1], *(1 / roughness[rank - steps])])
    kept = 1 / (1 + strengths[:, None] * roughness)
    amplitudes = (templates - nominal)[:, filled] / errors @ modes.T
    removed, free = amplitudes**2 @ ((1 - kept) ** 2).T, size - kept.sum(axis=1)
    # Each fitted degree of freedom counts 1.2 times, since plain cross-validation keeps noise.
    spare = size - 1.2 * (size - free)
    choice = np.where(spare > 0, removed / spare**2, np.inf).argmin(axis=1)
    # Independent samples differ by the sum of their variances, so more than that is no noise.
    most = (1 + variance_ratios) * (free + 2 * np.sqrt(2 * free))[choice]
    is_noise = removed[np.arange(len(choice)), choice] <= most
    # A curve that needs over half the degrees of freedom follows a real, narrow feature.
    is_noise &= free[choice] > 0.499 * size
    smoothed = np.tile(nominal, (len(templates), 1))
    smoothed[:, filled] += (amplitudes * kept[choice]) @ modes * errors
    sums = smoothed.sum(axis=1, keepdims=True)
    usable = is_noise[:, None] & (sums > 0)
    scaled = smoothed * templates.sum(axis=1, keepdims=True) / np.where(usable, sums, 1)
    return np.where(usable, scaled, templates)


def _second_differences(filled: NDArray[np.bool_], grid: Grid | None) -> Bins:
    """Returns a row for each three filled bins that follow each other along an axis."""
    position, triples = np.cumsum(filled) - 1, set[tuple[int, int, int]]()
    for line in [np.arange(len(filled))] if grid is None else [*grid, *grid.T]:
        own = position[line[(line >= 0) & filled[line]]].tolist()
        triples.update(zip(own, own[1:], own[2:], strict=False))
    rows = np.zeros((len(triples), int(filled.sum())))
    for row, triple in zip(rows, sorted(triples), strict=True):
        row[list(triple)] = 1, -2, 1
    return rows
