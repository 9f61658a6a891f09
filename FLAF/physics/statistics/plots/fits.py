"""Draws a fit: the likelihood scan, impacts, correlations, goodness of fit and post-fit plots."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
from matplotlib.axes import Axes
from matplotlib.patches import Patch
from matplotlib.ticker import MaxNLocator, NullLocator
from scipy.interpolate import PchipInterpolator

from FLAF.physics.plots.content import Band, Curve, PlotContent, poisson_interval
from FLAF.physics.plots.figure import PlotFigure, cms_style, draw_heading, save, shrink_to_fit
from FLAF.physics.plots.frame import Frame, draw_steps, draw_ticks, new_frame, set_y_axis
from FLAF.physics.plots.legend import Entries, draw_captions
from FLAF.physics.plots.markup import literal
from FLAF.physics.plots.settings import Heading, PlotSettings, Style
from FLAF.physics.plots.stack import draw_content
from FLAF.physics.statistics.fitting.predictions import BACKGROUND, TOTAL
from FLAF.physics.statistics.summary import Results, p_value_text, strength_text, with_errors

#: The ranking and the correlation matrix show this many parameters, those of the largest impact.
MOST_PARAMETERS = 30

_BLUE, _RED = "#3f90da", "#e42536"
_ROW_INCHES = 0.42
# A value with its errors as a subscript and a superscript.
_STACKED = "{}_{{-{}}}^{{+{}}}"


def _frame(low: float, high: float, title: str, heading: Heading) -> tuple[Frame, PlotSettings]:
    settings = PlotSettings({}, (), heading, title)
    return new_frame(np.array([low, high]), "", settings, with_ratio=False), settings


def _data_title(results: Results) -> str:
    return "Asimov data" if results["blind"] else "Observed"


def _strength(results: Results) -> str:
    return rf"$\hat{{r}} = {strength_text(results, _STACKED)}$"


@cms_style()
def plot_likelihood_scan(results: Results, heading: Heading, targets: Sequence[Path]) -> None:
    """Draws -2 ln L against the signal strength, with and without the systematic uncertainties."""
    scan = results["scan"]
    frame, settings = _frame(
        scan["strengths"][0], scan["strengths"][-1], "Signal strength", heading
    )
    entries: Entries = []
    for x, y, title, colour, dashes in (
        ("strengths", "total", "Total", "black", "-"),
        ("statistical_strengths", "statistical", "Stat. only", _BLUE, "--"),
    ):
        fine = np.union1d(np.linspace(scan[x][0], scan[x][-1], 200), scan[x])
        # The square root of a parabola is straight, so it is what is interpolated.
        roots = np.sqrt(scan[y]) * np.sign(np.subtract(scan[x], scan[x][np.argmin(scan[y])]))
        curve = PchipInterpolator(scan[x], roots)(fine) ** 2
        entries.append((frame.main.plot(fine, curve, lw=3, color=colour, ls=dashes)[0], title))
    for level in (1, 4):
        frame.main.axhline(level, color="0.6", lw=1, zorder=1)
    caption = f"{_data_title(results)}\n{_strength(results)}"
    free = draw_captions(frame.main, entries, caption, ())
    rises = np.minimum([*scan["total"], *scan["statistical"]], 9)
    set_y_axis(frame.main, r"$-2\,\Delta\ln L$", rises, rises, settings, free)
    top = frame.main.get_ylim()[1] * free
    for line, _ in entries:
        line.set_ydata(np.where(line.get_ydata() > top, np.nan, line.get_ydata()))
    draw_ticks(frame)
    save(frame.figure, targets)


@cms_style()
def plot_goodness(results: Results, heading: Heading, targets: Sequence[Path]) -> None:
    """Draws the saturated statistic of the toys, and that of the data."""
    goodness = results["goodness_of_fit"]
    toys, statistic = goodness["toys"], goodness["statistic"]
    edges = np.linspace(0, 1.1 * max([1, statistic, *toys]), 31)
    counts = np.histogram(np.maximum(toys, 0), edges)[0].astype(float)
    frame, settings = _frame(-0.02 * edges[-1], edges[-1], r"Saturated $-2\ln\lambda$", heading)
    area = draw_steps(frame.main, counts, edges, baseline=0, fill=True, fc=_BLUE, lw=0)
    (line,) = frame.main.plot([statistic] * 2, [0, counts.max()], color="black", lw=3)
    entries: Entries = [(line, _data_title(results)), (area, f"{len(toys)} toys")]
    free = draw_captions(frame.main, entries, p_value_text(goodness), ())
    set_y_axis(frame.main, "Toys", counts, counts, settings, free)
    draw_ticks(frame)
    save(frame.figure, targets)


@cms_style()
def plot_impacts(results: Results, heading: Heading, targets: Sequence[Path]) -> None:
    """Draws the pulls, constraints and impacts of the parameters with the largest impacts."""
    ranked = list(results["parameters"].items())[:MOST_PARAMETERS]
    rows = max(len(ranked), 3)
    height = _ROW_INCHES * rows + 2.7
    figure = PlotFigure(figsize=(13, height))
    bottom, tall = 1.2 / height, _ROW_INCHES * rows / height
    pulls, shifts = (figure.add_axes((left, bottom, 0.32, tall)) for left in (0.31, 0.65))
    for axes in (pulls, shifts):
        axes.set_ylim(rows - 0.5, -0.5)
        axes.yaxis.set_major_locator(NullLocator())
        axes.minorticks_off()
        axes.tick_params(labelsize=18)
        for row in range(0, len(ranked), 2):
            axes.axhspan(row - 0.5, row + 0.5, color="0.94", lw=0, zorder=0)
    reach = 2.4
    for row, (name, one) in enumerate(ranked):
        _label(pulls, row, name, 0.29 * figure.bbox.width)
        down, up = (abs(end - one["value"]) for end in one["interval"])
        if (width := one["prefit_width"]) is None:
            text = f"${with_errors(one['value'], down, up, _STACKED)}$"
            pulls.text(0, row, text, size=16, ha="center", va="center")
            continue
        pull = (one["value"] - one["prefit"]) / width
        ends = [pull - down / width, pull, pull + up / width]
        pulls.plot(ends, [row] * 3, "k-o", lw=2, ms=8, markevery=[1])
        reach = max(reach, 1.1 * max(map(abs, ends)))
    pulls.set_xlim(-reach, reach)
    pulls.xaxis.set_major_locator(MaxNLocator(6, integer=True))
    pulls.vlines([-1, 1], -0.5, rows - 0.5, "0.6", ":", lw=1.5, zorder=1)
    pulls.set_xlabel(r"$(\hat{\theta} - \theta_0)\,/\,\Delta\theta$", size=22)
    impacts = np.reshape([one["impact"] for _, one in ranked], (-1, 2))
    for side, colour in enumerate((_BLUE, _RED)):
        shifts.barh(
            np.arange(len(ranked)) + 0.36 * (0.5 - side), impacts[:, side], 0.36, color=colour
        )
    reach = 1.15 * np.abs(impacts).max(initial=1e-9)
    shifts.set_xlim(-reach, reach)
    shifts.xaxis.set_major_locator(MaxNLocator(4, steps=[1, 2, 5, 10], symmetric=True))
    shifts.xaxis.set_major_formatter("{x:g}")
    shifts.axvline(0, color="black", lw=1)
    shifts.set_xlabel(r"$\Delta\hat{r}$", size=22)

    top = figure.add_axes((0.02, bottom + tall, 0.95, 0.75 / height))
    top.set_axis_off()
    draw_heading(top, heading)
    caption = f"{_data_title(results)}: {_strength(results)}"
    if len(ranked) < len(results["parameters"]):
        caption += f", {len(ranked)} of {len(results['parameters'])} parameters"
    top.text(0, 0.5, caption, size=20, va="center")
    keys = [Patch(color=_RED, label=r"$+1\sigma$"), Patch(color=_BLUE, label=r"$-1\sigma$")]
    top.legend(handles=keys, loc="center right", ncols=2, fontsize=20, borderaxespad=0)
    save(figure, targets)


@cms_style()
def plot_correlation(results: Results, heading: Heading, targets: Sequence[Path]) -> None:
    """Draws the correlations of the signal strength and the parameters with the largest impacts."""
    names, whole = results["correlation_names"], np.array(results["correlation"])
    ranked = [names.index(name) for name in results["parameters"]]
    order = [0, *(ranked or 1 + np.argsort(-abs(whole[0, 1:])))][: 1 + MOST_PARAMETERS]
    matrix, size = whole[np.ix_(order, order)], min(17, 380 / len(order))
    figure = PlotFigure(figsize=(12, 11.5))
    axes = figure.add_axes((0.25, 0.25, 0.64, 0.68))
    image = axes.imshow(matrix, cmap="RdBu_r", vmin=-1, vmax=1, aspect="auto")
    axes.xaxis.set_major_locator(NullLocator())
    axes.yaxis.set_major_locator(NullLocator())
    axes.minorticks_off()
    room = 0.23 * figure.bbox.height
    for row, index in enumerate(order):
        _label(axes, row, names[index], room, size)
        below = axes.text(row, -0.01, literal(names[index]), transform=axes.get_xaxis_transform())
        below.set(rotation=90, ha="center", va="top", size=size)
        shrink_to_fit([below], room)
    for row, column in np.argwhere((abs(matrix) >= 0.1) & ~np.eye(len(order), dtype=bool)):
        value = matrix[row, column]
        cell = axes.text(column, row, f"{value:.2f}", ha="center", va="center")
        cell.set(size=min(17, 190 / len(order)), color="white" if abs(value) > 0.6 else "black")
    bar = figure.colorbar(image, figure.add_axes((0.905, 0.25, 0.025, 0.68)), ticks=[-1, 0, 1])
    bar.minorticks_off()
    figure.text(0.02, 0.12, f"Correlations\n{_data_title(results)}", size=20, va="center")
    draw_heading(axes, heading)
    save(figure, targets)


def _label(axes: Axes, row: int, name: str, room: float, size: float = 17) -> None:
    text = axes.text(-0.015, row, literal(name), transform=axes.get_yaxis_transform())
    text.set(ha="right", va="center", size=size)
    shrink_to_fit([text], room)


#: The function that draws each figure, by the name of its files.
FIGURES: dict[str, Callable[[Results, Heading, Sequence[Path]], None]] = {
    "scan": plot_likelihood_scan,
    "impacts": plot_impacts,
    "correlation": plot_correlation,
    "goodness_of_fit": plot_goodness,
}


def plot_prediction(
    results: Results, name: str, when: str, settings: PlotSettings, targets: Sequence[Path]
) -> None:
    """Draws the pre-fit or post-fit distribution of a channel, from the content of fit.json.

    `name` is a channel, or a category whose channels are added up. `when` is "prefit", where the
    signal is a line, or "postfit", where it is in the stack.
    """
    if results["blind"]:
        simulated = (style for style in settings.styles if style.role != "data")
        settings = replace(settings, styles=(Style("", "Asimov data", "data"), *simulated))
    if name not in results["channels"]:
        note = ("Not fitted: nothing is expected here",)
        empty = PlotContent(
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

    content = PlotContent(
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
