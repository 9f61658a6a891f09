"""Draws a two-dimensional histogram as maps: backgrounds, data, their ratio, and signals."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import ceil
from pathlib import Path

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.colors import ListedColormap, LogNorm, Normalize
from numpy.typing import NDArray

from FLAF.physics.histograms.results import Floats, Histograms
from FLAF.physics.plots.figure import PlotFigure, cms_style, draw_heading, save, shrink_to_fit
from FLAF.physics.plots.frame import set_range
from FLAF.physics.plots.markup import caption_of, literal, typeset
from FLAF.physics.plots.settings import MAX_SIGNALS, PlotSettings, Style

_BLINDED = "0.8"
# In inches: one panel with its titles and colour scale, and the heading above all panels.
_WIDTH, _HEIGHT, _HEADING = 8.6, 7.2, 1.3


@dataclass(frozen=True)
class MapPanel:
    """One panel. Its arrays are indexed by x, then y."""

    title: str
    #: NaN where there is nothing to show.
    values: Floats
    blinded: NDArray[np.bool_]
    is_ratio: bool = False


def maps_of(shown: Histograms, category: str, settings: PlotSettings) -> list[MapPanel]:
    """Return the panels, from histograms that are already rebinned and blinded."""
    areas = np.outer(*map(np.diff, shown.axes))
    divisor = areas if settings.divide_by_bin_width else np.ones_like(areas)

    def summed(styles: Sequence[Style], title: str) -> list[MapPanel]:
        if not styles:
            return []
        values = sum(shown.bins(category, style.process)[0] for style in styles) / divisor
        return [MapPanel(title, values, np.isnan(values))]

    backgrounds = summed(settings.styles_of("background", shown.processes), "Backgrounds")
    data = summed(settings.styles_of("data", shown.processes), "Data")
    ratios = []
    if backgrounds and data and not data[0].blinded.all():
        expected = np.where(backgrounds[0].values > 0, backgrounds[0].values, np.nan)
        ratios = [
            MapPanel("Data / Bkg.", data[0].values / expected, data[0].blinded, is_ratio=True)
        ]
    signals = settings.styles_of("signal", shown.processes)[:MAX_SIGNALS]
    others = [one for style in signals for one in summed([style], typeset(style.title))]
    return [*backgrounds, *data, *ratios, *others]


@cms_style()
def draw_maps(
    histograms: Histograms, category: str, settings: PlotSettings, targets: Sequence[Path]
) -> None:
    """Draw one category of two-dimensional `histograms`, and save it to each of the `targets`."""
    shown = histograms.shown(category, settings.views[category])
    maps = maps_of(shown, category, settings)
    columns = 3 if len(maps) in (3, 5, 6) else min(max(len(maps), 1), 2)
    width, height = columns * _WIDTH, max(ceil(len(maps) / columns), 1) * _HEIGHT + _HEADING
    figure = PlotFigure(figsize=(width, height))

    def axes_at(left: float, top: float, across: float, down: float) -> Axes:
        box = left / width, 1 - (top + down) / height, across / width, down / height
        return figure.add_axes(box)

    heading = axes_at(1.3, 0.7, width - 1.6, 0.5)
    heading.set_axis_off()
    draw_heading(heading, settings.heading)
    caption = caption_of(category, settings.titles).replace("\n", ", ")
    notes = literal("; ".join((*shown.notes, *settings.notes)))
    texts = [
        heading.text(0, 0.3, caption, size=22),
        heading.text(1, 0.3, notes, size=18, color="#bd1f01", weight="bold", ha="right"),
    ]
    shrink_to_fit(texts, 0.96 * heading.bbox.width)

    # Backgrounds and data share a colour scale, so that they can be compared by eye.
    compared = [one for one in maps if one.title in ("Backgrounds", "Data")]
    for at, one in enumerate(maps):
        left, top = at % columns * _WIDTH + 1.3, at // columns * _HEIGHT + _HEADING + 0.5
        alike = compared if any(one is other for other in compared) else [one]
        scale = Normalize(0.5, 1.5) if one.is_ratio else _colour_scale(alike, settings.log_z)
        panel, bar = axes_at(left, top, 5.6, 5.6), axes_at(left + 5.72, top, 0.25, 5.6)
        _draw_map(panel, bar, one, shown, scale, settings)
    save(figure, targets)


def _colour_scale(maps: Sequence[MapPanel], logarithmic: bool) -> Normalize:
    values = np.nan_to_num(np.concatenate([one.values.ravel() for one in maps]))
    highest = float(values.max()) if values.max() > 0 else 1.0
    if logarithmic:
        lowest = float(values[values > 0].min(initial=highest / 10))
        return LogNorm(max(lowest, highest * 1e-8), highest)
    return Normalize(min(float(values.min()), 0), highest)


def _draw_map(
    axes: Axes,
    bar: Axes,
    one: MapPanel,
    shown: Histograms,
    scale: Normalize,
    settings: PlotSettings,
) -> None:
    """Draw one map. Empty bins stay white, and blinded ones are grey."""
    empty = np.isnan(one.values) | ((one.values == 0) & (not one.is_ratio))
    colours = colormaps["RdYlBu_r" if one.is_ratio else "viridis"]
    values = np.ma.array(one.values, mask=empty).T
    mesh = axes.pcolormesh(*shown.axes, values, cmap=colours, norm=scale, rasterized=True)
    title = one.title
    if one.blinded.any():
        hidden = np.ma.array(np.zeros(one.blinded.shape), mask=~one.blinded).T
        axes.pcolormesh(*shown.axes, hidden, cmap=ListedColormap([_BLINDED]), rasterized=True)
        title += " (blinded)" if one.blinded.all() else " (grey: blinded)"
    shrink_to_fit([axes.set_title(title, loc="left", size=22)], axes.bbox.width)

    counted = "Entries" if shown.per_object else "Events"
    unit = " / bin area" if settings.divide_by_bin_width else " / bin"
    legend = axes.figure.colorbar(mesh, bar, extend="both" if one.is_ratio else "neither")
    legend.set_label("" if one.is_ratio else counted + unit, size=20)
    bar.tick_params(labelsize=17)
    axes.tick_params(labelsize=18)

    written, logarithmic = (settings.x_title, settings.y_title), (settings.log_x, settings.log_y)
    for at, way in enumerate("xy"):
        set_range(axes, way, shown.axes[at], logarithmic[at], shown.variable)
        text = typeset(own) if (own := written[at]) else literal(shown.axis_names[at])
        label = axes.set_ylabel(text, size=22) if at else axes.set_xlabel(text, size=22)
        shrink_to_fit([label], axes.bbox.width)
