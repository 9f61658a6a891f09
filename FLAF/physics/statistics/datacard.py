"""A model as a Combine datacard and its shape file."""

from pathlib import Path

import numpy as np

from FLAF.physics.histograms.root_writer import HistogramWriter
from FLAF.physics.statistics.model import Model, Sample

_RULE = "-" * 80


def datacard(model: Model, shape_file: str) -> str:
    """Numbers are written with all their digits, so a rate equals the integral of its shape."""
    samples = model.samples
    backgrounds = dict.fromkeys(sample.name for sample in samples if not sample.is_signal)
    numbers = {name: number for number, name in enumerate([model.signal, *backgrounds])}
    nuisances = [
        [name, "lnN", *(_factor(sample, name) for sample in samples)]
        for name in sorted({name for sample in samples for name in sample.factors})
    ] + [
        [name, "shape", *("1" if name in sample.shapes else "-" for sample in samples)]
        for name in sorted({name for sample in samples for name in sample.shapes})
    ]
    rates = [
        ["bin", "", *(channel.name for channel in model.channels for _ in channel.samples)],
        ["process", "", *(sample.name for sample in samples)],
        ["process", "", *(str(numbers[sample.name]) for sample in samples)],
        ["rate", "", *(repr(sample.rate) for sample in samples)],
    ]
    observations = [
        ["bin", *(channel.name for channel in model.channels)],
        ["observation", *(repr(float(channel.observed.sum())) for channel in model.channels)],
    ]
    blind = ["Blind: data_obs is the sum of the backgrounds."] if model.blind else []
    table = _aligned(rates + nuisances)
    lines = [
        *(f"# {' '.join(note.split())}" for note in (*blind, *model.notes)),
        f"imax {len(model.channels)}",
        f"jmax {len(backgrounds)}",
        f"kmax {len(nuisances)}",
        _RULE,
        f"shapes * * {shape_file} $CHANNEL/$PROCESS $CHANNEL/$PROCESS_$SYSTEMATIC",
        _RULE,
        *_aligned(observations),
        _RULE,
        *table[: len(rates)],
        _RULE,
        *table[len(rates) :],
        # Threshold 0 gives every bin a Gaussian constraint, as the workspace does.
        *(["* autoMCStats 0"] if model.mc_statistics else []),
    ]
    return "\n".join(lines) + "\n"


def write_shapes(model: Model, target: Path) -> None:
    with HistogramWriter(target) as file:
        for channel in model.channels:
            contents = {"data_obs": (channel.observed, channel.observed)}
            for sample in channel.samples:
                contents[sample.name] = (sample.values, sample.variances)
                # Combine takes the MC statistics from the nominal alone.
                for name, (down, up) in sample.shapes.items():
                    contents[f"{sample.name}_{name}Down"] = (down, sample.variances)
                    contents[f"{sample.name}_{name}Up"] = (up, sample.variances)
            cells = np.pad(np.array(list(contents.values())), [(0, 0), (0, 0), (1, 1)])
            file.add(channel.name, list(contents), cells.swapaxes(1, 2), channel.edges)


def _factor(sample: Sample, name: str) -> str:
    if name not in sample.factors:
        return "-"
    down, up = sample.factors[name]
    return repr(up) if down == 1 / up else f"{down!r}/{up!r}"


def _aligned(rows: list[list[str]]) -> list[str]:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]
