"""Measures and plots how well a fold's model separates the classes. Weights keep their sign."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from numpy.typing import NDArray
from scipy.special import kolmogorov

from FLAF.physics.kernels.lists import Floats
from FLAF.physics.plots.figure import cms_style, draw_heading, save
from FLAF.physics.plots.markup import literal
from FLAF.physics.plots.settings import Heading

_COLOURS = {"Background": "#3f90da", "Signal": "#bd1f01"}
_MARGINS = {"left": 0.14, "right": 0.96, "bottom": 0.11, "top": 0.92}
_POINTS = 2000


@dataclass(frozen=True)
class ScoredEvents:
    scores: NDArray[np.float32]
    weights: Floats

    @property
    def effective_events(self) -> float:
        return float(self.weights.sum() ** 2 / np.square(self.weights).sum())


@dataclass(frozen=True)
class Performance:
    """A model's scores on its training and held-out events. Each pair is (background, signal)."""

    training: tuple[ScoredEvents, ScoredEvents]
    held_out: tuple[ScoredEvents, ScoredEvents]

    def figures(self) -> dict[str, float]:
        return {
            "auc_training": auc(*self.training),
            "auc_held_out": auc(*self.held_out),
            "ks_background": agreement(self.training[0], self.held_out[0]),
            "ks_signal": agreement(self.training[1], self.held_out[1]),
        }


def efficiencies(first: ScoredEvents, second: ScoredEvents) -> tuple[Floats, Floats]:
    """Return the efficiency of each of two samples as the cut on the score is loosened."""
    cuts = np.unique(-np.concatenate([first.scores, second.scores]))

    def passing(events: ScoredEvents) -> Floats:
        sums = np.bincount(np.searchsorted(cuts, -events.scores), events.weights, len(cuts))
        return np.concatenate([[0.0], np.cumsum(sums) / sums.sum()])

    return passing(first), passing(second)


def auc(background: ScoredEvents, signal: ScoredEvents) -> float:
    false_rate, true_rate = efficiencies(background, signal)
    return float(np.trapezoid(true_rate, false_rate))


def agreement(first: ScoredEvents, second: ScoredEvents) -> float:
    """The Kolmogorov-Smirnov p-value, approximated with the effective numbers of events."""
    distance = np.abs(np.subtract(*efficiencies(first, second))).max()
    events = 1 / (1 / first.effective_events + 1 / second.effective_events)
    return float(kolmogorov(distance * np.sqrt(events)))


@contextmanager
def _plot(heading: Heading, targets: Sequence[Path]) -> Iterator[Axes]:
    """Yield empty axes, and save their figure afterwards."""
    with cms_style():
        figure = Figure()
        axes = figure.subplots(gridspec_kw=_MARGINS)
        yield axes
        axes.tick_params(pad=10)
        draw_heading(axes, heading)
        save(figure, targets)


def plot_roc(result: Performance, title: str, heading: Heading, targets: Sequence[Path]) -> None:
    curves = ("Held out", result.held_out, "-"), ("Training", result.training, "--")
    with _plot(heading, targets) as axes:
        for label, pair, line in curves:
            x, y = efficiencies(*pair)
            shown = np.linspace(0, len(x) - 1, min(len(x), _POINTS)).astype(int)
            axes.plot(x[shown], y[shown], line, lw=2.5, label=f"{label}: AUC {auc(*pair):.3f}")
        axes.plot([0, 1], [0, 1], ":", color="grey")
        axes.set(xlabel="Background efficiency", ylabel="Signal efficiency")
        axes.set(xlim=(0, 1), ylim=(0, 1.02))
        axes.legend(title=literal(title), loc="lower right")


def plot_overtraining(
    result: Performance, title: str, heading: Heading, targets: Sequence[Path]
) -> None:
    edges = np.linspace(0, 1, 26)
    centres = (edges[1:] + edges[:-1]) / 2
    with _plot(heading, targets) as axes:
        for (name, colour), training, held_out in zip(
            _COLOURS.items(), result.training, result.held_out, strict=True
        ):
            shares, _ = _shares(training, edges)
            axes.stairs(
                shares, edges, fill=True, color=colour, alpha=0.35, label=f"{name}, training"
            )
            label = f"{name}, held out (KS p = {agreement(training, held_out):.2g})"
            axes.errorbar(centres, *_shares(held_out, edges), fmt="o", color=colour, label=label)
        axes.set(xlabel="Score", ylabel="Share of the class", xlim=(0, 1))
        axes.set_ylim(0, axes.get_ylim()[1] * 1.45)
        axes.legend(title=literal(title), loc="upper center", fontsize=19, title_fontsize=21)


def _shares(events: ScoredEvents, edges: Floats) -> tuple[Floats, Floats]:
    weights = events.weights / events.weights.sum()
    sumw, sumw2 = (np.histogram(events.scores, edges, weights=w)[0] for w in (weights, weights**2))
    return sumw, np.sqrt(np.abs(sumw2))
