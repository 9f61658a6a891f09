"""The numbers in one plot, worked out before anything is drawn."""

import re
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy.special import gammaincinv

from FLAF.physics.histograms.results import Floats, Histograms
from FLAF.physics.histograms.uncertainty import ONE_SIGMA_TAIL, estimate, total
from FLAF.physics.plots.settings import PlotSettings, Style

# Anything in square brackets is a unit. Round ones also hold arguments, as in "pT (jet)".
_UNIT = re.compile(r"\s(?:\[([^\[\]]+)\]|\(([kMGT]eV|[cm]m|rad)\))\s*$")


@dataclass(frozen=True)
class Band:
    """Values with the lower and upper end of their uncertainty."""

    value: Floats
    low: Floats
    high: Floats

    def divided_by(self, divisor: Floats) -> "Band":
        """Divide all three arrays. The result is NaN where the divisor is not positive."""
        safe = np.where(divisor > 0, divisor, np.nan)
        return Band(self.value / safe, self.low / safe, self.high / safe)


@dataclass(frozen=True)
class Curve:
    """The bins of one process. `scale` is the factor that they already contain, for the legend."""

    style: Style
    values: Floats
    scale: float = 1.0


@dataclass(frozen=True)
class PlotContent:
    """All the numbers of a stacked plot, already divided by the bin widths if that is wanted."""

    edges: Floats
    #: The stacked processes, top first. They may include signals.
    backgrounds: list[Curve]
    signals: list[Curve]
    prediction: Band | None
    has_systematics: bool
    data: Band | None  # NaN where it is blinded
    blinded: NDArray[np.bool_]
    variable: str = ""
    per_object: bool = False
    notes: tuple[str, ...] = ()
    #: The legend's text for the band, if it is not the usual one.
    band_title: str = ""


def content_of(histograms: Histograms, category: str, settings: PlotSettings) -> PlotContent:
    """Compute the numbers of one category's plot. Processes need a style and histograms to show."""
    shown = histograms.shown(category, settings.views[category])
    widths = np.diff(shown.edges) if settings.divide_by_bin_width else np.ones(len(shown.edges) - 1)
    data, backgrounds, signals = (
        settings.styles_of(role, shown.processes) for role in ("data", "background", "signal")
    )
    backgrounds = [style for style in signals if style.stacked] + backgrounds
    signals = [style for style in signals if not style.stacked]
    prediction, observed, varied, expected = None, None, False, 0.0
    if backgrounds:
        sums = total(shown, [style.process for style in backgrounds])
        sm = estimate(sums.variations, sums.bins[0, :, 1:-1])
        low, high = sm.value - np.hypot(sm.stat, sm.down), sm.value + np.hypot(sm.stat, sm.up)
        prediction = Band(sm.value, low, high).divided_by(widths)
        varied, expected = sums.has_systematics, float(sm.value.sum())
    if data:
        counts = total(shown, [style.process for style in data]).bins[0, 0, 1:-1, 0]
        observed = poisson_interval(counts).divided_by(widths)

    def curve(style: Style) -> Curve:
        values, scale = shown.bins(category, style.process)[0], 1.0
        if style in signals and settings.signal_scale != "bkg":
            scale = settings.signal_scale
        elif style in signals and expected > 0 and values.sum() > 0:
            scale = expected / float(values.sum())
        return Curve(style, values * scale / widths, scale)

    return PlotContent(
        shown.edges,
        [curve(style) for style in backgrounds],
        [curve(style) for style in signals],
        prediction,
        varied,
        observed,
        np.isnan(observed.value) if observed else np.zeros(len(widths), bool),
        histograms.variable,
        histograms.per_object,
        histograms.notes,
    )


def is_uneven(edges: Floats) -> bool:
    return not np.allclose(np.diff(edges), edges[1] - edges[0], rtol=1e-6, atol=0)


def y_title_of(edges: Floats, per_object: bool, settings: PlotSettings) -> str:
    """Return the title of the y axis. It takes the unit from the end of the x axis's title."""
    counted = "Entries" if per_object else "Events"
    if settings.y_title:
        return settings.y_title
    if settings.divide_by_bin_width:
        unit = _UNIT.search(settings.x_title or "")
        return f"{counted} / {unit[1] or unit[2] if unit else 'bin width'}"
    return f"{counted} / bin" if is_uneven(edges) else counted


def poisson_interval(counts: Floats) -> Band:
    """Return the counts with Garwood's central 68% interval."""
    low = np.where(counts == 0, 0.0, gammaincinv(counts, ONE_SIGMA_TAIL))
    return Band(counts, low, gammaincinv(counts + 1, 1 - ONE_SIGMA_TAIL))
