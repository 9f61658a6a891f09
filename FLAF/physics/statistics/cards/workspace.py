"""Exports a model as a pyhf workspace. FLAF itself fits the datacard."""

from typing import Any

from FLAF.physics.statistics.cards.diagnostics import rough_limit
from FLAF.physics.statistics.model import SIGNAL_STRENGTH, Channel, Model, Sample


def workspace(model: Model) -> dict[str, Any]:
    """Returns the HistFactory JSON that is nearest to a model from `build_model`."""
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
                    for sample in channel.samples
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
    if channel.mc_statistics:
        # pyhf sizes a shared staterror at r = 1, where a large signal would hide the background's.
        group = "signal" if sample.is_signal else "background"
        errors = (sample.variances**0.5).tolist()
        found.append((f"mcstat_{group}_{channel.name}", "staterror", errors))
    return [{"name": name, "type": kind, "data": data} for name, kind, data in found]
