"""The panels and axes of a histogram plot, and the steps and points that are drawn in them."""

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
from FLAF.physics.plots.content import Band, is_uneven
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
        set_range(axes, "x", edges, settings.log_x, variable)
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


def draw_points(axes: Axes, edges: Floats, band: Band, log_x: bool) -> Any:
    """Draw points with error bars. Horizontal bars show the bin widths, if those vary."""
    errors = [band.value - band.low, band.high - band.value]
    centres, size = _centres(edges, log_x), 7 if len(edges) < 60 else 4
    widths = [centres - edges[:-1], edges[1:] - centres] if is_uneven(edges) else None
    return axes.errorbar(
        centres, band.value, errors, widths, fmt="o", color="black", ms=size, zorder=4
    )


def draw_ratio_band(axes: Axes, edges: Floats, low: Floats, high: Floats) -> None:
    """Draw the line at 1 in a ratio panel, and the hatched uncertainty from `low` to `high`."""
    low, high = np.nan_to_num(low, nan=1), np.nan_to_num(high, nan=1)
    draw_steps(axes, high, edges, baseline=low, **HATCHED)
    axes.axhline(1, color="black", lw=1)


def draw_ratio_points(axes: Axes, edges: Floats, ratio: Band, reach: float, log_x: bool) -> None:
    """Draw ratios in a panel that spans a little more than 1 +- `reach`.

    A triangle marks each ratio outside the panel, which would otherwise look like an empty bin.
    """
    draw_points(axes, edges, ratio, log_x)
    axes.set_ylim(1 - 1.15 * reach, 1 + 1.15 * reach)
    for sign, marker in ((1, "^"), (-1, "v")):
        beyond = _centres(edges, log_x)[sign * (ratio.value - 1) > 1.15 * reach]
        if len(beyond):
            heights = np.full(len(beyond), 1 + sign * reach)
            axes.plot(beyond, heights, marker, mfc="white", mec="black", zorder=5)


def label_ratio_axis(axes: Axes, title: str) -> None:
    """Give a ratio panel its title, and round numbers that suit any range."""
    axes.yaxis.set_major_locator(MaxNLocator(4, steps=[1, 2, 5, 10]))
    axes.yaxis.set_major_formatter("{x:g}")
    axes.set_ylabel(title, loc="center", size=22)


def set_range(axes: Axes, way: str, edges: Floats, logarithmic: bool, variable: str) -> None:
    """Make the "x" or "y" axis span the bins of a variable."""
    lowest, axis = edges[0], axes.xaxis if way == "x" else axes.yaxis
    if logarithmic:
        check_log_axis(variable, edges.tolist(), way)
        axes.set(**{f"{way}scale": "log"})
        axis.set_minor_formatter(NullFormatter())
        # A first bin that starts at zero has no lower edge here; its point must still show.
        lowest = edges[0] if edges[0] > 0 else edges[1] / 4
        if (span := edges[-1] / lowest) < 200:
            # Powers of ten alone would leave so short an axis almost without numbers.
            axis.set_major_locator(MaxNLocator(5) if span < 10 else LogLocator(subs=(1, 2, 5)))
            axis.set_major_formatter("{x:g}")
    axes.set(**{f"{way}lim": (lowest, edges[-1])})


def set_y_axis(
    axes: Axes, title: str, main: Floats, others: Floats, settings: PlotSettings, free: float
) -> None:
    """Set the y axis so that `main` and `others` fill the lowest fraction `free` of the panel.

    The bottom of a logarithmic axis follows from the smallest positive value of `main` alone.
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

    matplotlib still chooses the ticks, but does not draw them: it makes five objects for each and
    measures each number twice for each file, which took half of a plot's time.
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


def _centres(edges: Floats, log_x: bool) -> Floats:
    low, high = edges[:-1], edges[1:]
    return np.where(log_x & (low > 0), np.sqrt(abs(low * high)), (low + high) / 2)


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
