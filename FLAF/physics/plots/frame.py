"""The frame of a histogram plot: its panels, axes and titles."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.markers import TICKDOWN, TICKLEFT, TICKRIGHT, TICKUP
from matplotlib.patches import StepPatch
from matplotlib.ticker import LogLocator, MaxNLocator, NullFormatter, NullLocator

from FLAF.physics.histograms.results import Floats
from FLAF.physics.plots.figure import PlotFigure, draw_heading, shrink_to_fit
from FLAF.physics.plots.markup import literal, typeset
from FLAF.physics.plots.settings import PlotSettings, check_log_axis

HATCHED: dict[str, Any] = {"fill": True, "fc": "none", "ec": "0.35", "hatch": "////", "lw": 0}

_LEFT, _WIDTH = 0.15, 0.8
_X_MARKS: Any = TICKUP, TICKDOWN
_Y_MARKS: Any = TICKRIGHT, TICKLEFT


@dataclass(frozen=True)
class Frame:
    """A figure with a main panel and, if `ratio` is not None, a ratio panel below it."""

    figure: Figure
    main: Axes
    ratio: Axes | None


def new_frame(edges: Floats, variable: str, settings: PlotSettings, with_ratio: bool) -> Frame:
    """Make an empty frame with the heading, and an x axis that spans `edges`."""
    figure = PlotFigure(figsize=(10, 10))
    ratio = None
    if with_ratio:
        main = figure.add_axes((_LEFT, 0.315, _WIDTH, 0.615))
        ratio = figure.add_axes((_LEFT, 0.11, _WIDTH, 0.18))
    else:
        main = figure.add_axes((_LEFT, 0.11, _WIDTH, 0.82))
    for axes in figure.axes:
        axes.set_autoscale_on(False)
        _set_x_axis(axes, edges, settings.log_x, variable)
        # Titles at fixed places spare matplotlib from measuring all the numbers on the axes.
        axes.yaxis.set_label_coords(-0.125, 1 if axes is main else 0.5)
        axes.xaxis.set_label_coords(1, -0.043 / axes.get_position().height)
    lowest = ratio or main
    x_title = typeset(settings.x_title) if settings.x_title else literal(variable)
    shrink_to_fit([lowest.set_xlabel(x_title)], lowest.bbox.width)
    draw_heading(main, settings.heading)
    return Frame(figure, main, ratio)


def draw_steps(axes: Axes, values: Floats, edges: Floats, **style: Any) -> StepPatch:
    """Draw like `Axes.stairs`, which spends most of its time on axis limits that we set anyway."""
    patch = StepPatch(values, edges, **{"baseline": None, "fill": False, **style})
    axes.add_artist(patch)
    return patch


def set_y_axis(
    axes: Axes, title: str, main: Floats, others: Floats, settings: PlotSettings, free: float
) -> None:
    """Fit all values into the fraction `free` of the panel.

    A logarithmic axis reaches down to the smallest positive value of `main` only.
    """
    shrink_to_fit([axes.set_ylabel(typeset(title))], axes.bbox.height)
    everything = np.concatenate([[0], main, others])
    lowest, highest = float(np.nanmin(everything)), float(np.nanmax(everything))
    if highest <= 0:
        highest = -lowest or 1.0
    if settings.log_y:
        bottom = min([highest / 10, *main[main > 0]]) / 3
        top = bottom * (highest / bottom) ** (1 / free)
    else:
        bottom = 1.15 * lowest
        top = bottom + (highest - bottom) / free
        axes.yaxis.set_major_locator(MaxNLocator(7, steps=[1, 2, 5, 10]))
        axes.ticklabel_format(axis="y", scilimits=(-2, 4), useMathText=True)
    axes.set_ylim(bottom, highest * settings.max_y_sf if settings.max_y_sf else top)
    if settings.log_y:
        axes.set_yscale("log")


def draw_ticks(frame: Frame) -> None:
    """Draw the ticks and their numbers. Call it last, once all limits are set.

    matplotlib chooses them as usual. It would then make five objects for each tick and measure
    each number twice for each file, which took half of a plot's time.
    """
    for axes in frame.figure.axes:
        for axis in (axes.xaxis, axes.yaxis):
            major, minor = np.array(axis.get_majorticklocs()), np.array(axis.get_minorticklocs())
            _draw_marks(axes, axis, major, ms=12, mew=0.8)
            _draw_marks(axes, axis, minor, ms=6, mew=0.6)
            if axis is not frame.main.xaxis or not frame.ratio:
                _draw_numbers(axes, axis, major)
            axis.set_major_locator(NullLocator())
            axis.set_minor_locator(NullLocator())
            axis.set_major_formatter(NullFormatter())


def _draw_marks(axes: Axes, axis: Axis, along: Floats, **size: Any) -> None:
    for side in (0, 1):
        across = np.full(len(along), side)
        if axis is axes.xaxis:
            line = Line2D(along, across, marker=_X_MARKS[side], **size)
            line.set_transform(axes.get_xaxis_transform())
        else:
            line = Line2D(across, along, marker=_Y_MARKS[side], **size)
            line.set_transform(axes.get_yaxis_transform())
        line.set(linestyle="none", color="black", zorder=2.5)
        axes.add_artist(line)


def _draw_numbers(axes: Axes, axis: Axis, ticks: Floats) -> None:
    formatter = axis.get_major_formatter()
    width, height = axes.bbox.size
    shares = axis.get_transform().transform([*axis.get_view_interval(), *ticks])
    shares = (shares[2:] - shares[0]) / (shares[1] - shares[0])
    style: dict[str, Any] = {"transform": axes.transAxes, "size": "small"}
    for share, number in zip(shares, formatter.format_ticks(ticks.tolist()), strict=True):
        if not -1e-9 <= share <= 1 + 1e-9:
            continue
        if axis is axes.xaxis:
            axes.text(share, -8 / height, number, ha="center", va="top", **style)
        else:
            axes.text(-5 / width, share, number, ha="right", va="center_baseline", **style)
    if factor := formatter.get_offset():
        place = (0.15, -75 / height) if axis is axes.xaxis else (-0.01, 1 + 5 / height)
        axes.text(*place, factor, ha="right", **style)


def _set_x_axis(axes: Axes, edges: Floats, log_x: bool, variable: str) -> None:
    if not log_x:
        axes.set_xlim(edges[0], edges[-1])
        return
    check_log_axis(variable, edges.tolist())
    axes.set_xscale("log")
    # A first bin that starts at zero has no left edge here; its point must still show.
    left = edges[0] if edges[0] > 0 else edges[1] / 4
    axes.set_xlim(left, edges[-1])
    number_log_axis(axes.xaxis, edges[-1] / left)


def number_log_axis(axis: Axis, span: float) -> None:
    """Choose the numbers on a logarithmic axis whose upper end is `span` times its lower."""
    axis.set_minor_formatter(NullFormatter())
    if span < 200:
        # Powers of ten alone would leave so short an axis almost without numbers.
        axis.set_major_locator(MaxNLocator(5) if span < 10 else LogLocator(subs=(1, 2, 5)))
        axis.set_major_formatter("{x:g}")
