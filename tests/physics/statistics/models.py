"""Small models for the tests of the likelihood and of fits."""

import numpy as np

from FLAF.physics.statistics.fitting.likelihood import Likelihood
from FLAF.physics.statistics.model import AutoMCStats, Channel, Model, Sample


def sample(name, values, variances=None, factors=None, shapes=None, multipliers=()):
    values = np.array(values, float)
    variances = np.zeros_like(values) if variances is None else np.array(variances, float)
    shapes = {key: tuple(np.array(t, float) for t in pair) for key, pair in (shapes or {}).items()}
    return Sample(name, name == "S", values, variances, factors or {}, shapes, multipliers)


def likelihood_of(*channels, threshold=10, blind=False, parameters=(), groups=None):
    rule = None if threshold is None else AutoMCStats(threshold)
    built = tuple(
        Channel(
            f"c{i}", np.arange(len(counts) + 1.0), tuple(samples), np.array(counts, float), rule
        )
        for i, (counts, samples) in enumerate(channels)
    )
    return Likelihood(Model(built, blind, parameters, groups or {}))


def with_shapes(counts, scale=1.0, **options):
    signal = scale * np.array([1.0, 6, 3])
    shape = {"jes": (signal * [1.3, 0.9, 0.8], signal * [0.8, 1.1, 1.2])}
    samples = [
        sample("S", signal, (0.05 * signal) ** 2, {"lumi": (1 / 1.1, 1.1)}, shape),
        sample("A", [50, 30, 8], [9, 6, 3], {"lumi": (1 / 1.1, 1.1), "xs": (0.85, 1.3)}),
        sample("B", [20, 9, 2], [2, 1, 1], shapes={"jes": ([23, 8, 1.6], [18, 11, 2.7])}),
    ]
    return likelihood_of((counts, samples), **options)
