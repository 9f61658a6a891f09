"""Writes a model as a Combine datacard with its shape file, and as a pyhf workspace."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from FLAF.physics.histograms.root_writer import HistogramWriter
from FLAF.physics.statistics.cards.diagnostics import rough_limit
from FLAF.physics.statistics.cards.grammar import BLIND_COMMENT, FORMULAS, PARTS_COMMENT
from FLAF.physics.statistics.model import SIGNAL_STRENGTH, Channel, Model, Sample
from FLAF.text import aligned

_RULE = "-" * 80


def datacard(model: Model, shape_file: str) -> str:
    """Returns the text of the card for a model from `build_model`.

    Numbers are written with all their digits, so a rate equals the integral of its template.
    """
    samples = model.samples
    backgrounds = dict.fromkeys(sample.name for sample in samples if not sample.is_signal)
    signal = next(sample.name for sample in samples if sample.is_signal)
    numbers = {name: number for number, name in enumerate([signal, *backgrounds])}
    factors = {name for sample in samples for name in sample.factors}
    shapes = {name for sample in samples for name in sample.shapes}
    # `shape?` is a shape for the processes that have templates, and an lnN for the others.
    kinds = {"lnN": factors - shapes, "shape?": factors & shapes, "shape": shapes - factors}
    nuisances = [
        [name, kind, *(_entry(sample, name) for sample in samples)]
        for kind, names in kinds.items()
        for name in sorted(names)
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
    table = aligned(rates + nuisances)
    lines = [
        *([BLIND_COMMENT] if model.blind else []),
        *(f"# {' '.join(note.split())}" for note in model.notes),
        *dict.fromkeys(f"{PARTS_COMMENT}{s.part_of}: {s.name}" for s in samples if s.part_of),
        f"imax {len(model.channels)}",
        f"jmax {len(backgrounds)}",
        f"kmax {len(nuisances)}",
        _RULE,
        f"shapes * * {shape_file} $CHANNEL/$PROCESS $CHANNEL/$PROCESS_$SYSTEMATIC",
        _RULE,
        *aligned(observations),
        _RULE,
        *table[: len(rates)],
        _RULE,
        *table[len(rates) :],
        *_free_normalisations(model),
        *(f"{name} group = {' '.join(members)}" for name, members in model.groups.items()),
    ]
    if rule := model.channels[0].mc_statistics:
        lines.append(f"* autoMCStats {rule.threshold:g}")
    return "\n".join(lines) + "\n"


def _free_normalisations(model: Model) -> list[str]:
    ranges = {one.name: "[{:g},{:g}]".format(*one.range) for one in model.parameters}
    columns = [(f"{c.name} {sample.name}", sample) for c in model.channels for sample in c.samples]
    return [
        f"{name} rateParam {column} 1 {ranges[name]}"
        for column, sample in columns
        for name in sample.multipliers
    ] + [
        f"{one.name} rateParam {column} {FORMULAS[one.sign]} {one.parameter}"
        for column, sample in columns
        for one in sample.formulas
    ]


def write_shapes(model: Model, target: Path) -> None:
    """Writes the ROOT file of templates that the card names."""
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


def _entry(sample: Sample, name: str) -> str:
    if name not in sample.factors:
        return "1" if name in sample.shapes else "-"
    down, up = sample.factors[name]
    return repr(up) if down == 1 / up else f"{down!r}/{up!r}"


def workspace(model: Model) -> dict[str, Any]:
    """Returns a model from `build_model` as pyhf's HistFactory JSON, as closely as that allows."""
    scale = rough_limit(model)
    parameters = [{"name": SIGNAL_STRENGTH, "inits": [scale], "bounds": [[0.0, 100 * scale]]}] + [
        {"name": one.name, "inits": [one.start], "bounds": [list(one.range)]}
        for one in model.nuisances
        if one.constraint == "none"
    ]
    signal = next(sample.name for sample in model.samples if sample.is_signal)
    return {
        "version": "1.0.0",
        "channels": [
            {
                "name": channel.name,
                "samples": [
                    {
                        "name": sample.name,
                        "data": sample.values.tolist(),
                        "modifiers": _modifiers(channel, sample),
                    }
                    for whole in channel.samples
                    for sample in _without_formulas(whole)
                ],
            }
            for channel in model.channels
        ],
        "observations": [
            {"name": channel.name, "data": channel.observed.tolist()} for channel in model.channels
        ],
        "measurements": [
            {"name": signal, "config": {"poi": SIGNAL_STRENGTH, "parameters": parameters}}
        ],
    }


def _without_formulas(sample: Sample) -> list[Sample]:
    """Writes (k - 1) times a template as two samples, since pyhf has no formulas."""
    if not sample.formulas:
        return [sample]
    (formula,) = sample.formulas
    values, multipliers = formula.sign * sample.values, (*sample.multipliers, formula.parameter)
    return [
        replace(sample, values=values, multipliers=multipliers),
        replace(sample, name=f"{sample.name}_offset", values=-values),
    ]


def _modifiers(channel: Channel, sample: Sample) -> list[dict[str, Any]]:
    found: list[tuple[str, str, Any]] = []
    if sample.is_signal:
        found.append((SIGNAL_STRENGTH, "normfactor", None))
    found += [(name, "normfactor", None) for name in sample.multipliers]
    for name, (low, high) in sample.factors.items():
        found.append((name, "normsys", {"lo": low, "hi": high}))
    for name, (down, up) in sample.shapes.items():
        # As in Combine, the change of rate is log-normal and only the form is morphed linearly.
        low, high = float(down.sum()) / sample.rate, float(up.sum()) / sample.rate
        form = {"lo_data": (down / low).tolist(), "hi_data": (up / high).tolist()}
        found += [(name, "normsys", {"lo": low, "hi": high}), (name, "histosys", form)]
    if channel.mc_statistics and not sample.formulas:
        # pyhf sizes a shared staterror at r = 1, where a large signal would hide the background's.
        group = "signal" if sample.is_signal else "background"
        errors = (sample.variances**0.5).tolist()
        found.append((f"mcstat_{group}_{channel.name}", "staterror", errors))
    return [{"name": name, "type": kind, "data": data} for name, kind, data in found]
