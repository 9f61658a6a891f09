"""Draws the data over the stacked prediction, before and after a fit."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from FLAF.physics.plots.content import Band, Content, Curve, poisson_interval
from FLAF.physics.plots.settings import PlotSettings, Style
from FLAF.physics.plots.stack import draw_content
from FLAF.physics.statistics.fitting.predictions import BACKGROUND, TOTAL
from FLAF.physics.statistics.summary import Results


def plot_prediction(
    results: Results, name: str, when: str, settings: PlotSettings, targets: Sequence[Path]
) -> None:
    """Draws one prediction of a fit.

    Args:
        results: The content of fit.json.
        name: The channel, or the category whose channels are added up.
        when: "prefit", where the signal is a line, or "postfit", where it is in the stack.
        settings: The titles, axes and styles.
        targets: The files to write.
    """
    if results["blind"]:
        simulated = (style for style in settings.styles if style.role != "data")
        settings = replace(settings, styles=(Style("", "Asimov data", "data"), *simulated))
    if name not in results["channels"]:
        note = ("Not fitted: nothing is expected here",)
        empty = Content(
            np.array([1.0, 2.0]), [], [], None, False, None, np.zeros(1, bool), notes=note
        )
        draw_content(empty, settings, name, targets)
        return
    channel, is_fitted = results["channels"][name], when == "postfit"
    yields, edges = channel[when], np.array(channel["edges"])
    widths = np.diff(edges) if settings.divide_by_bin_width else np.ones(len(edges) - 1)
    styles = [style for style in settings.styles if style.process in yields]
    curves = [Curve(style, yields[style.process]["bins"] / widths) for style in styles]
    signals = [curve for curve in curves if curve.style.role == "signal"]
    stacked = [curve for curve in curves if curve.style.role != "signal"]
    total = yields[TOTAL if is_fitted else BACKGROUND]
    value, error = np.array(total["bins"]), np.array(total["bin_errors"])

    def scaled(curve: Curve) -> Curve:
        scale = settings.signal_scale
        if scale == "bkg":
            scale = total["total"] / yields[curve.style.process]["total"]
        return Curve(curve.style, curve.values * scale, scale)

    content = Content(
        edges,
        [*signals, *stacked] if is_fitted else stacked,
        [] if is_fitted else [*map(scaled, signals)],
        Band(value, value - error, value + error).divided_by(widths),
        True,
        poisson_interval(np.array(channel["data"])).divided_by(widths),
        np.zeros(len(widths), bool),
        band_title="Post-fit unc." if is_fitted else "Pre-fit unc.",
    )
    draw_content(content, settings, name, targets)
