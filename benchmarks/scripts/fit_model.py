"""Writes a seeded card and its workspace: FOLDER CHANNELS NUISANCES STRENGTH MC_STATISTICS.

Each channel has 50 bins and 15 processes. Three quarters of the nuisances are shapes, and each of
those varies every process in every channel, a little asymmetrically.
"""

import json
import sys
from pathlib import Path

import numpy as np

from FLAF.physics.statistics.cards.writing import datacard, workspace, write_shapes
from FLAF.physics.statistics.model import AutoMCStats, Channel, Model, Parameter, Sample

BINS, PROCESSES = 50, 15


def make_model(channels: int, nuisances: int, strength: int, mc_statistics: bool) -> Model:
    rng, x = np.random.default_rng(1), np.linspace(0, 1, BINS)
    shape_count = 3 * nuisances // 4

    def sample(number: int) -> Sample:
        values = rng.uniform(10, 100) * np.exp(-rng.uniform(1, 5) * x)
        if number == 0:
            values = np.exp(-((x - 0.8) ** 2) / 0.02)
        shapes = {}
        for k in range(shape_count):
            effect = rng.normal(0, 0.01, 3) @ [x**0, 2 * x - 1, (2 * x - 1) ** 2]
            shapes[f"shape{k}"] = (
                values * (1 - rng.uniform(0.8, 1.2) * effect),
                values * (1 + effect),
            )
        sizes = {k: rng.uniform(1.01, 1.05) for k in range(nuisances - shape_count - 1)}
        factors = {f"rate{k}": (1 / up, up) for k, up in sizes.items() if rng.random() < 0.3}
        free = ("norm",) * (number == 1)
        return Sample(f"process{number}", number == 0, values, values / 10, factors, shapes, free)

    def channel(number: int) -> Channel:
        samples = tuple(map(sample, range(PROCESSES)))
        data = rng.poisson(
            strength * samples[0].values + sum(one.values for one in samples[1:])
        ).astype(float)
        rule = AutoMCStats(10) if mc_statistics else None
        return Channel(f"channel{number}", np.arange(BINS + 1.0), samples, data, rule)

    free = Parameter("norm", "none", 1.0, range=(0.0, 10.0))
    return Model(tuple(map(channel, range(channels))), False, (free,))


if __name__ == "__main__":
    folder, model = Path(sys.argv[1]), make_model(*map(int, sys.argv[2:5]), sys.argv[5] == "True")
    write_shapes(model, folder / "shapes.root")
    (folder / "workspace.json").write_text(json.dumps(workspace(model)))
    (folder / "datacard.txt").write_text(datacard(model, "shapes.root"))
