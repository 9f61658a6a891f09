"""Draws an efficiency or turn-on curve for data and simulation, with their ratio below."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import FixedLocator, MaxNLocator

from FLAF.physics.histograms.efficiency import CategoryPair, Efficiency
from FLAF.physics.plots.content import Band
from FLAF.physics.plots.figure import cms_style, colours_of, save
from FLAF.physics.plots.frame import HATCHED, draw_steps, draw_ticks, new_frame
from FLAF.physics.plots.legend import Entries, draw_captions
from FLAF.physics.plots.markup import caption_of, typeset
from FLAF.physics.plots.settings import MAX_SIGNALS, PlotSettings
from FLAF.physics.plots.stack import draw_points, mark_points_beyond

_SIMULATION = "0.35"


def draw_efficiency(pair: CategoryPair, settings: PlotSettings, targets: Sequence[Path]) -> None:
    """Draw the efficiency of data, of all backgrounds and of each signal, and save it."""
    with cms_style():
        save(efficiency_figure(pair, settings), targets)


def efficiency_figure(pair: CategoryPair, settings: PlotSettings) -> Figure:
    """Return the figure of `draw_efficiency`. Call it within `cms_style`."""
    shown = pair.denominator
    styles = [style for style in settings.styles if style.process in shown.processes]
    data, backgrounds = (
        pair.efficiency(names) if (names := [s.process for s in styles if s.role == role]) else None
        for role in ("data", "background")
    )
    notes = [*shown.notes, *settings.notes]
    if data and np.isnan([s.bins for s in shown.processes.values() if s.is_data]).any():
        notes.append("Data blinded" if np.isnan(data.value).all() else "Data partly blinded")
        data = None if np.isnan(data.value).all() else data

    frame = new_frame(shown.edges, shown.variable, settings, bool(data and backgrounds))
    entries: Entries = []
    if data:
        band = Band(data.value, data.low, data.high)
        entries.append((draw_points(frame.main, shown.edges, band, settings.log_x), "Data"))
    signals = [style for style in styles if style.role == "signal"][:MAX_SIGNALS]
    title = "Backgrounds" if signals else "Simulation"
    curves = [(backgrounds, _SIMULATION, title)] if backgrounds else []
    colours = colours_of(settings.styles)
    for style in signals:
        colour = colours[style.process]
        curves.append((pair.efficiency([style.process]), colour, typeset(style.title)))
    for curve, colour, title in curves:
        shade = {"fill": True, "fc": colour, "alpha": 0.25, "lw": 0}
        draw_steps(frame.main, curve.high, curve.edges, baseline=curve.low, **shade)
        entries.append((draw_steps(frame.main, curve.value, curve.edges, ec=colour, lw=2), title))

    categories = pair.numerator.categories + shown.categories
    passing, every = (caption_of(name, settings.titles).replace("\n", ", ") for name in categories)
    free = draw_captions(frame.main, entries, f"{passing}\nout of {every}", notes)
    _set_y_axis(frame.main, [one for one in (data, *(c[0] for c in curves)) if one], free)
    if frame.ratio and data and backgrounds:
        _draw_ratio(frame.ratio, data, backgrounds, settings.log_x)
    draw_ticks(frame)
    return frame.figure


def _set_y_axis(axes: Axes, curves: Sequence[Efficiency], free: float) -> None:
    """Set the y axis to end at 1, unless all efficiencies are small, as fake rates are."""
    values = np.nan_to_num(np.concatenate([[0], *(curve.value for curve in curves)]))
    highest = 1.0 if values.max() > 0.4 or not values.any() else 1.5 * values.max()
    axes.set_ylim(max(1.1 * values.min(), -0.2), 1.02 * highest / free)
    ticks = MaxNLocator(6, steps=[1, 2, 5, 10]).tick_values(0, highest)
    axes.yaxis.set_major_locator(FixedLocator(list(ticks)))
    axes.set_ylabel("Efficiency")
    if highest == 1:
        axes.axhline(1, color="0.5", lw=1, ls=":")


def _draw_ratio(axes: Axes, data: Efficiency, simulated: Efficiency, log_x: bool) -> None:
    """Draw the ratio, with the data's interval on the points and the simulation's as a band."""
    ratio, band = (
        Band(one.value, one.low, one.high).divided_by(simulated.value) for one in (data, simulated)
    )
    high, low = np.nan_to_num(band.high, nan=1), np.nan_to_num(band.low, nan=1)
    draw_steps(axes, high, data.edges, baseline=low, **HATCHED)
    axes.axhline(1, color="black", lw=1)
    draw_points(axes, data.edges, ratio, log_x)
    # The precise points set the range, so that a scale factor of a few percent can be seen.
    widths = np.nan_to_num(ratio.high - ratio.low + high - low, nan=np.inf)
    precise = np.isfinite(widths) & (widths <= 3 * np.median(widths))
    reach = float(np.clip((abs(ratio.value - 1) + widths / 2)[precise].max(initial=0), 0.01, 1))
    axes.set_ylim(1 - 1.15 * reach, 1 + 1.15 * reach)
    mark_points_beyond(axes, data.edges, ratio, reach, log_x)
    axes.yaxis.set_major_locator(MaxNLocator(4, steps=[1, 2, 5, 10]))
    axes.yaxis.set_major_formatter("{x:g}")
    axes.set_ylabel("Data / Sim.", loc="center", size=22)
