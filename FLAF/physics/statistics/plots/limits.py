"""Draws the limits of all signals, and those of a scan against its parameter."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from FLAF.physics.plots.figure import PlotFigure, cms_style, draw_heading, save, shrink_to_fit
from FLAF.physics.plots.markup import literal, typeset
from FLAF.physics.plots.settings import Heading
from FLAF.physics.statistics.fitting.limits import Limit
from FLAF.physics.statistics.model import Bins
from FLAF.physics.statistics.settings import ScanSection

_ROW_INCHES = 0.9
# The index of the lower end among the expected limits, the colour, and the share in percent.
_BANDS = ((0, "#85d1fb", 95), (1, "#ffdf7f", 68))


@cms_style()
def plot_limits(
    limits: Sequence[tuple[str, Limit]],
    confidence_level: float,
    heading: Heading,
    targets: Sequence[Path],
) -> None:
    """Draws one row for each title, from the top, and saves the figure to the `targets`."""
    rows = np.arange(len(limits))
    expected, observed, least, most = _arrays([limit for _, limit in limits])
    frame = _ROW_INCHES * (len(limits) + 1.7)
    height = frame + 2
    figure = PlotFigure(figsize=(12, height))
    axes = figure.add_axes((0.25, 1.2 / height, 0.71, frame / height))
    for band, colour, share in _BANDS:
        low, high = expected[:, band], expected[:, -1 - band]
        axes.barh(rows, high - low, 0.7, low, color=colour, label=f"{share}% expected")
    axes.vlines(expected[:, 2], rows - 0.35, rows + 0.35, "black", "--", label="Median expected")
    if not np.isnan(observed).all():
        axes.plot(observed, rows, "ko", markersize=10, label="Observed")
    if most > 30 * least:
        axes.set(xscale="log", xlim=(least / 2, most * 2))
    else:
        axes.set_xlim(0, most * 1.15)
    axes.vlines(1, -0.5, len(limits) - 0.5, "#bd1f01")
    axes.set_ylim(len(limits) - 0.5, -2.2)
    axes.set_yticks(rows, [typeset(title) for title, _ in limits])
    axes.tick_params(axis="y", which="both", left=False, right=False)
    for label in axes.get_yticklabels():
        shrink_to_fit([label], 0.23 * figure.bbox.width)
    axes.set_xlabel(f"{100 * confidence_level:g}% CL upper limit on the signal strength")
    axes.legend(loc="upper center", ncols=2, fontsize=21)
    draw_heading(axes, heading)
    save(figure, targets)


@cms_style()
def plot_scan(
    values: Sequence[float],
    limits: Sequence[Limit],
    cross_sections: Sequence[float] | None,
    confidence_level: float,
    section: ScanSection,
    caption: str,
    heading: Heading,
    targets: Sequence[Path],
) -> None:
    """Draws limits against a parameter of the signal, with the bands of the expected ones.

    Args:
        values: The parameter at each point, in rising order.
        limits: The limits at each point: in pb, or on the strength without `cross_sections`.
        cross_sections: The predicted cross sections, in pb.
        section: The titles and scales of the axes.
        caption: The signal's name, printed in the frame.
    """
    expected, observed, least, most = _arrays(limits)
    figure = PlotFigure(figsize=(10, 10))
    axes = figure.add_axes((0.16, 0.11, 0.79, 0.82))
    axes.set_xscale("log" if section.log_x else "linear")
    axes.set_yscale("log" if section.log_y else "linear")
    for band, colour, share in _BANDS:
        low, high = expected[:, band], expected[:, -1 - band]
        # The outline is what shows the band of a single point.
        outline = 12 if len(values) == 1 else 0
        axes.fill_between(values, low, high, color=colour, lw=outline, label=f"{share}% expected")
    axes.plot(values, expected[:, 2], "k--_", lw=2, label="Median expected")
    if not np.isnan(observed).all():
        axes.plot(values, observed, "k-o", lw=2, label="Observed")
    theory = cross_sections or [1.0] * len(values)
    axes.plot(values, theory, "-_", color="#bd1f01", lw=2.5, label="Theory")
    axes.margins(x=0.03)
    # The limits set the range, and the top of the frame stays free for the legend.
    if section.log_y:
        axes.set_ylim(least / 2, most * (2 * most / least) ** 0.6)
    else:
        axes.set_ylim(0, 1.6 * most)
    quantity = "cross section [pb]" if cross_sections else "signal strength"
    y_title = section.y_title or f"{100 * confidence_level:g}% CL limit on the {quantity}"
    shrink_to_fit([axes.set_ylabel(typeset(y_title))], axes.bbox.height)
    x_title = typeset(section.x_title) if section.x_title else literal(section.parameter)
    shrink_to_fit([axes.set_xlabel(x_title)], axes.bbox.width)
    is_open = any(None in limit.expected for limit in limits)
    axes.legend(loc="upper right", fontsize=19, reverse=True, frameon=is_open, framealpha=1)
    name = axes.text(0.04, 0.955, literal(caption), transform=axes.transAxes, va="top", size=20)
    shrink_to_fit([name], 0.5 * axes.bbox.width)
    draw_heading(axes, heading)
    save(figure, targets)


def _arrays(limits: Sequence[Limit]) -> tuple[Bins, Bins, float, float]:
    """Returns the expected and observed limits, and their range. An open band ends off the plot."""
    every = np.array([[*limit.expected, limit.observed] for limit in limits], dtype=float)
    least, most = float(np.nanmin(every)), float(np.nanmax(every))
    return np.nan_to_num(every[:, :-1], nan=100 * most**2 / least), every[:, -1], least, most
