"""Draws an efficiency or turn-on curve for data and simulation, with their ratio below."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import FixedLocator, MaxNLocator

from FLAF.physics.histograms.efficiency import CategoryPair
from FLAF.physics.histograms.results import Floats
from FLAF.physics.plots.content import Band
from FLAF.physics.plots.figure import cms_style, colours_of, save
from FLAF.physics.plots.frame import (
    draw_points,
    draw_ratio_band,
    draw_ratio_points,
    draw_steps,
    draw_ticks,
    label_ratio_axis,
    new_frame,
)
from FLAF.physics.plots.legend import Entries, draw_captions
from FLAF.physics.plots.markup import caption_of, typeset
from FLAF.physics.plots.settings import MAX_SIGNALS, PlotSettings, Style

_SIMULATION = "0.35"


@cms_style()
def draw_efficiency(pair: CategoryPair, settings: PlotSettings, targets: Sequence[Path]) -> None:
    """Draw the efficiency of data, of all backgrounds and of each signal, and save it."""

    def efficiency_of(styles: Sequence[Style]) -> Band:
        found = pair.efficiency([style.process for style in styles])
        return Band(found.value, found.low, found.high)

    shown, edges = pair.denominator, pair.denominator.edges
    data, backgrounds = (
        efficiency_of(styles) if (styles := settings.styles_of(role, shown.processes)) else None
        for role in ("data", "background")
    )
    notes = [*shown.notes, *settings.notes]
    if data and np.isnan([s.bins for s in shown.processes.values() if s.is_data]).any():
        notes.append("Data blinded" if np.isnan(data.value).all() else "Data partly blinded")
        data = None if np.isnan(data.value).all() else data

    frame = new_frame(edges, shown.variable, settings, bool(data and backgrounds))
    entries: Entries = []
    if data:
        entries.append((draw_points(frame.main, edges, data, settings.log_x), "Data"))
    signals = settings.styles_of("signal", shown.processes)[:MAX_SIGNALS]
    title = "Backgrounds" if signals else "Simulation"
    curves = [(backgrounds, _SIMULATION, title)] if backgrounds else []
    colours = colours_of(settings.styles)
    curves += [(efficiency_of([one]), colours[one.process], typeset(one.title)) for one in signals]
    for curve, colour, title in curves:
        shade = {"fill": True, "fc": colour, "alpha": 0.25, "lw": 0}
        draw_steps(frame.main, curve.high, edges, baseline=curve.low, **shade)
        entries.append((draw_steps(frame.main, curve.value, edges, ec=colour, lw=2), title))

    categories = pair.numerator.categories + shown.categories
    passing, every = (caption_of(name, settings.titles).replace("\n", ", ") for name in categories)
    free = draw_captions(frame.main, entries, f"{passing}\nout of {every}", notes)
    _set_y_axis(frame.main, [one for one in (data, *(c[0] for c in curves)) if one], free)
    if frame.ratio and data and backgrounds:
        _draw_ratio(frame.ratio, edges, data, backgrounds, settings.log_x)
    draw_ticks(frame)
    save(frame.figure, targets)


def _set_y_axis(axes: Axes, curves: Sequence[Band], free: float) -> None:
    """Fit 0 to 1 into the share `free` of the panel, or less for small values like fake rates."""
    values = np.nan_to_num(np.concatenate([[0], *(curve.value for curve in curves)]))
    highest = 1.0 if values.max() > 0.4 or not values.any() else 1.5 * values.max()
    axes.set_ylim(max(1.1 * values.min(), -0.2), 1.02 * highest / free)
    ticks = MaxNLocator(6, steps=[1, 2, 5, 10]).tick_values(0, highest)
    axes.yaxis.set_major_locator(FixedLocator(list(ticks)))
    axes.set_ylabel("Efficiency")
    if highest == 1:
        axes.axhline(1, color="0.5", lw=1, ls=":")


def _draw_ratio(axes: Axes, edges: Floats, data: Band, simulated: Band, log_x: bool) -> None:
    """Draw the ratio, with the data's interval on the points and the simulation's as a band."""
    ratio, band = data.divided_by(simulated.value), simulated.divided_by(simulated.value)
    # The precise points set the range, so that a scale factor of a few percent can be seen.
    high, low = np.nan_to_num(band.high, nan=1), np.nan_to_num(band.low, nan=1)
    widths = np.nan_to_num(ratio.high - ratio.low + high - low, nan=np.inf)
    precise = np.isfinite(widths) & (widths <= 3 * np.median(widths))
    reach = float(np.clip((abs(ratio.value - 1) + widths / 2)[precise].max(initial=0), 0.01, 1))
    draw_ratio_band(axes, edges, low, high)
    draw_ratio_points(axes, edges, ratio, reach, log_x)
    label_ratio_axis(axes, "Data / Sim.")
