"""Draws the up and down variations of one systematic against the nominal histogram."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from FLAF.physics.histograms.results import Floats, Histograms
from FLAF.physics.histograms.uncertainty import total
from FLAF.physics.plots.content import y_title_of
from FLAF.physics.plots.figure import cms_style, save
from FLAF.physics.plots.frame import (
    HATCHED,
    draw_ratio_band,
    draw_steps,
    draw_ticks,
    label_ratio_axis,
    new_frame,
    set_y_axis,
)
from FLAF.physics.plots.legend import Entries, draw_captions
from FLAF.physics.plots.markup import caption_of, literal, typeset
from FLAF.physics.plots.settings import PlotSettings

_LINES = {"Up": {"ec": "#bd1f01", "lw": 2.5}, "Down": {"ec": "#3f90da", "lw": 2.5, "ls": "--"}}


@cms_style()
def draw_systematic(
    histograms: Histograms, category: str, settings: PlotSettings, targets: Sequence[Path]
) -> None:
    """Draw `settings.systematic` for the sum of `settings.styles`, and save it to the `targets`."""
    save(systematic_figure(histograms, category, settings), targets)


def systematic_figure(histograms: Histograms, category: str, settings: PlotSettings) -> Figure:
    """Return the figure of `draw_systematic`. Call it within `cms_style`."""
    shown, name = histograms.shown(category, settings.views[category]), settings.systematic
    edges, notes = shown.edges, [*histograms.notes, *settings.notes]
    # The nominal, up and down, each with sumw and sumw2.
    cells, is_varied = np.zeros((3, len(edges) - 1, 2)), False
    if processes := [one.process for one in settings.styles if one.process in shown.processes]:
        sums = total(shown, processes).combined
        rows = sums.rows(["", *(f"{name}{way}" for way in _LINES)])
        cells, is_varied = sums.bins[0, rows, 1:-1], any(rows)
    if not is_varied:
        notes.append(f"No variation {name} here")
    yields = cells[..., 0].sum(axis=1)
    widths = np.diff(edges) if settings.divide_by_bin_width else 1.0
    values, error = cells[..., 0] / widths, np.sqrt(cells[0, :, 1]) / widths
    nominal = values[0]

    frame = new_frame(edges, histograms.variable, settings, with_ratio=True)
    band = draw_steps(frame.main, nominal + error, edges, baseline=nominal - error, **HATCHED)
    entries: Entries = [(draw_steps(frame.main, nominal, edges, ec="black", lw=2), "Nominal")]
    for (way, line), varied, events in zip(_LINES.items(), values[1:], yields[1:], strict=True):
        change = f" ({events / yields[0] - 1:+.1%})" if yields[0] > 0 else ""
        entries.append((draw_steps(frame.main, varied, edges, **line), way + change))
    entries.append((band, "Stat. unc."))
    process = typeset(settings.styles[0].title) if len(settings.styles) == 1 else "All backgrounds"
    caption = "\n".join([caption_of(category, settings.titles), process, literal(name)])
    free = draw_captions(frame.main, entries, caption, notes)
    title = y_title_of(edges, histograms.per_object, settings)
    set_y_axis(frame.main, title, values.ravel(), nominal + error, settings, free)
    assert frame.ratio is not None
    divisor = np.where(nominal > 0, nominal, np.nan)
    _draw_ratios(frame.ratio, edges, values[1:] / divisor, error / divisor)
    draw_ticks(frame)
    return frame.figure


def _draw_ratios(axes: Axes, edges: Floats, ratios: Floats, error: Floats) -> None:
    draw_ratio_band(axes, edges, 1 - error, 1 + error)
    for line, ratio in zip(_LINES.values(), ratios, strict=True):
        draw_steps(axes, ratio, edges, **line)
    reach = 1.25 * float(np.clip(np.nan_to_num(abs(ratios - 1)).max(), 0.002, 1))
    axes.set_ylim(1 - reach, 1 + reach)
    label_ratio_axis(axes, "Var. / Nom.")
