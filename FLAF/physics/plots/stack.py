"""Draws data over stacked backgrounds, with signals, an uncertainty band and a ratio panel."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Patch, Rectangle
from matplotlib.ticker import FixedLocator

from FLAF.physics.histograms.results import Floats, Histograms
from FLAF.physics.plots.content import Band, PlotContent, content_of, y_title_of
from FLAF.physics.plots.figure import cms_style, colours_of, save
from FLAF.physics.plots.frame import (
    HATCHED,
    Frame,
    draw_points,
    draw_ratio_band,
    draw_ratio_points,
    draw_steps,
    draw_ticks,
    new_frame,
    set_y_axis,
)
from FLAF.physics.plots.legend import Entries, draw_captions
from FLAF.physics.plots.markup import caption_of, typeset
from FLAF.physics.plots.settings import PlotSettings

_SHADE = "0.92"


def draw_plot(
    histograms: Histograms, category: str, settings: PlotSettings, targets: Sequence[Path]
) -> None:
    draw_content(content_of(histograms, category, settings), settings, category, targets)


@cms_style()
def draw_content(
    content: PlotContent, settings: PlotSettings, category: str, targets: Sequence[Path]
) -> None:
    """Draw ready-made numbers, such as those of a fit, and save them to each of the `targets`.

    `category` is the caption, unless `settings.titles` has one for it. `settings.views` is unused.
    """
    save(content_figure(content, settings, category), targets)


def content_figure(content: PlotContent, settings: PlotSettings, category: str) -> Figure:
    """Return the figure of `content`, with a ratio panel if it shows data and a prediction."""
    all_blinded = bool(content.blinded.all())
    content = replace(content, data=None) if all_blinded else content
    with_ratio = bool(content.data and content.prediction)
    frame = new_frame(content.edges, content.variable, settings, with_ratio)
    entries = _draw_processes(frame.main, content, settings)
    if frame.ratio and content.data and content.prediction:
        _draw_ratio(frame.ratio, content.edges, content.data, content.prediction, settings.log_x)
        has_signal = any(curve.style.role == "signal" for curve in content.backgrounds)
        title = "Data / Pred." if has_signal else "Data / Bkg."
        frame.ratio.set_ylabel(title, loc="center", size=22)
    if all_blinded:
        entries.append((None, "Data blinded"))
    elif content.blinded.any():
        entries.append((Patch(facecolor=_SHADE, edgecolor="0.6"), "Blinded"))
    caption = caption_of(category, settings.titles)
    free = draw_captions(frame.main, entries, caption, content.notes + settings.notes)
    if not all_blinded:
        _shade_blinded(frame, content, free)
    title = y_title_of(content.edges, content.per_object, settings)
    set_y_axis(frame.main, title, *_values_to_fit(content), settings, free)
    draw_ticks(frame)
    return frame.figure


def _draw_processes(axes: Axes, content: PlotContent, settings: PlotSettings) -> Entries:
    colours, edges = colours_of(settings.styles), content.edges
    entries: Entries = []
    # Negative bins stack downwards from zero, where they hide nothing.
    above, below = np.zeros(len(edges) - 1), np.zeros(len(edges) - 1)
    for curve in reversed(content.backgrounds):
        base, colour = np.where(curve.values < 0, below, above), colours[curve.style.process]
        top = base + curve.values
        area = draw_steps(axes, top, edges, baseline=base, fill=True, fc=colour, lw=0)
        above, below = above + curve.values.clip(min=0), below + curve.values.clip(max=0)
        entries.insert(0, (area, typeset(curve.style.title)))
    if prediction := content.prediction:
        band = draw_steps(axes, prediction.high, edges, baseline=prediction.low, **HATCHED)
        draw_steps(axes, prediction.value, edges, ec="black", lw=1)
        kind = "Stat. + syst." if content.has_systematics else "Stat. unc."
        entries.append((band, content.band_title or kind))
    for curve in content.signals:
        line = draw_steps(axes, curve.values, edges, ec=colours[curve.style.process], lw=3)
        line.set_zorder(3)
        factor = f"{curve.scale:g}" if settings.signal_scale != "bkg" else f"{curve.scale:.3g}"
        scale = f" \N{MULTIPLICATION SIGN} {float(factor):g}" if curve.scale != 1 else ""
        entries.append((line, typeset(curve.style.title) + scale))
    if content.data:
        titles = [style.title for style in settings.styles if style.role == "data"]
        # Show an empty bin only where events are expected, and not on a logarithmic axis.
        expected = prediction.value > 0 if prediction and not settings.log_y else False
        drawn = content.data.divided_by(((content.data.value > 0) | expected).astype(float))
        points = draw_points(axes, edges, drawn, settings.log_x)
        entries.insert(0, (points, typeset(titles[0]) if len(titles) == 1 else "Data"))
    return entries


def _draw_ratio(axes: Axes, edges: Floats, data: Band, prediction: Band, log_x: bool) -> None:
    ratio, band = data.divided_by(prediction.value), prediction.divided_by(prediction.value)
    deviations = abs(ratio.value[np.isfinite(ratio.value)] - 1)
    reach = 0.5 if (deviations < 0.5).sum() >= 0.8 * len(deviations) else 1.0
    draw_ratio_band(axes, edges, band.low, band.high)
    draw_ratio_points(axes, edges, ratio, reach, log_x)
    axes.yaxis.set_major_locator(FixedLocator([1 - reach, 1, 1 + reach]))


def _shade_blinded(frame: Frame, content: PlotContent, free: float) -> None:
    """Shade the blinded bins. In the main panel the shade ends below the legend."""
    changes = np.flatnonzero(np.diff(content.blinded, prepend=False, append=False))
    for axes in frame.figure.axes:
        height = free if axes is frame.main else 1
        for low, high in content.edges[changes].reshape(-1, 2):
            shade = Rectangle((low, 0), high - low, height, color=_SHADE, lw=0, zorder=0)
            shade.set_transform(axes.get_xaxis_transform())
            axes.add_artist(shade)


def _values_to_fit(content: PlotContent) -> tuple[Floats, Floats]:
    """Return the values that set the bottom of a logarithmic axis, and all the others."""
    stack = np.array([curve.values for curve in content.backgrounds] or [0 * content.edges[1:]])
    bands = [band for band in (content.prediction, content.data) if band]
    signals = [curve.values for curve in content.signals]
    # A signal's far tail would stretch a logarithmic axis, so only its peak counts here.
    main = [
        *([band.value for band in bands] or signals),
        *(one.max(keepdims=True) / 10 for one in signals),
    ]
    others = [stack.clip(min=0).sum(0), stack.clip(max=0).sum(0), *(band.high for band in bands)]
    return np.concatenate([np.zeros(0), *main]), np.concatenate(others + signals)
