"""The legend of a histogram plot, with the caption beside it and the warnings below it.

matplotlib's legend lays its texts out several times for each file, which took a third of a plot's
time. This one is laid out once, in a font that is sure to fit.
"""

from collections.abc import Sequence
from functools import lru_cache
from math import ceil
from typing import Any

from matplotlib.axes import Axes
from matplotlib.container import ErrorbarContainer
from matplotlib.lines import Line2D
from matplotlib.patches import Rectangle

from FLAF.physics.plots.figure import PlotFigure, shrink_to_fit
from FLAF.physics.plots.markup import literal

#: The lines of a legend: a patch, points with error bars or None, and the text beside it.
Entries = list[tuple[Any, str]]

_LARGEST_FONT = 19
# In font sizes: a row's height, a symbol's width, where the text starts, the gap between columns.
_ROW, _KEY, _TEXT_START, _GAP = 1.45, 1.5, 2.1, 1.0
# The upper right corner of the legend, and its largest size, as fractions of the panel.
_RIGHT, _TOP, _MAX_WIDTH, _MAX_HEIGHT = 0.97, 0.965, 0.7, 0.42


def draw_captions(axes: Axes, entries: Entries, caption: str, notes: Sequence[str]) -> float:
    """Draw the legend, the `caption` beside it and the red `notes` below it.

    Returns the fraction of the panel's height that stays free below them all.
    """
    left, floor = _draw_legend(axes, entries) if entries else (_RIGHT, _TOP)
    name = axes.text(0.04, 0.955, caption, transform=axes.transAxes, va="top", size=20)
    room = (left - 0.06) * axes.bbox.width
    if name.get_window_extent().width > 1.4 * room:
        # Beside the legend it would be too small to read.
        name.set_y(floor - 0.01)
        room = 0.92 * axes.bbox.width
    shrink_to_fit([name], room)
    floor = min(floor, (name.get_window_extent().y0 - axes.bbox.y0) / axes.bbox.height) - 0.01
    for note in notes:
        text = axes.text(0.04, floor, literal(note), transform=axes.transAxes, va="top", size=18)
        text.set(color="#bd1f01", weight="bold", zorder=6)
        shrink_to_fit([text], 0.92 * axes.bbox.width)
        floor -= 0.05
    return max(float(floor) - 0.02, 0.3)


def _draw_legend(axes: Axes, entries: Entries) -> tuple[float, float]:
    """Draw the legend, and return its lower left corner as fractions of the panel."""
    rows = ceil(len(entries) / min(ceil(len(entries) / 4), 2 if len(entries) < 15 else 3))
    columns = [entries[first : first + rows] for first in range(0, len(entries), rows)]
    widths = [_TEXT_START + max(_width(text) for _, text in one) + _GAP for one in columns]
    panel_width, panel_height = (pixels * 72 / axes.figure.dpi for pixels in axes.bbox.size)
    fitting = min(
        _MAX_WIDTH * panel_width / (sum(widths) - _GAP), _MAX_HEIGHT * panel_height / (rows * _ROW)
    )
    size = max(int(min(fitting, _LARGEST_FONT)), 4)
    across, up = size / panel_width, size / panel_height
    left = x = _RIGHT - (sum(widths) - _GAP) * across
    for column, width in zip(columns, widths, strict=True):
        for row, (handle, text) in enumerate(column):
            y = _TOP - (row + 0.5) * _ROW * up
            for key in _keys(handle, x, y, _KEY * across, 0.7 * up):
                key.set(transform=axes.transAxes, zorder=5)
                axes.add_artist(key)
            place = x + _TEXT_START * across, y - 0.35 * up
            axes.text(*place, text, transform=axes.transAxes, size=size, zorder=5)
        x += width * across
    return left, _TOP - rows * _ROW * up


def _keys(handle: Any, x: float, y: float, width: float, height: float) -> list[Any]:
    """Return the legend's symbol for `handle`, with the middle of its left side at x and y."""
    if handle is None:
        return []
    if isinstance(handle, ErrorbarContainer):
        middle, heights = [x + width / 2] * 3, [y - 0.7 * height, y, y + 0.7 * height]
        return [Line2D(middle, heights, color="black", marker="o", ms=7, markevery=[1])]
    line = {"lw": handle.get_linewidth(), "ls": handle.get_linestyle()}
    if isinstance(handle, Line2D):
        return [Line2D([x, x + width], [y, y], color=handle.get_color(), **line)]
    if not handle.get_fill():
        return [Line2D([x, x + width], [y, y], color=handle.get_edgecolor(), **line)]
    look = {"fc": handle.get_facecolor(), "ec": handle.get_edgecolor(), "hatch": handle.get_hatch()}
    return [Rectangle((x, y - height / 2), width, height, **line, **look)]


@lru_cache(maxsize=4096)
def _width(text: str) -> float:
    """Return the width of a text in units of its font size."""
    figure = PlotFigure(figsize=(1, 1))
    pixels = figure.text(0, 0, text, size=_LARGEST_FONT).get_window_extent().width
    return float(pixels * 72 / figure.dpi / _LARGEST_FONT)
