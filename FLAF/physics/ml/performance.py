"""How well a fold's model separates the classes, on signed physical weights."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy.special import kolmogorov

Floats = NDArray[np.float64]


@dataclass(frozen=True)
class Scored:
    scores: NDArray[np.float32]
    weights: Floats

    @property
    def effective_events(self) -> float:
        return float(self.weights.sum() ** 2 / np.square(self.weights).sum())


@dataclass(frozen=True)
class Performance:
    """The scores and weights of some events. Each pair is (background, signal)."""

    training: tuple[Scored, Scored]
    held_out: tuple[Scored, Scored]

    def figures(self) -> dict[str, float]:
        return {
            "auc_training": auc(*self.training),
            "auc_held_out": auc(*self.held_out),
            "ks_background": agreement(self.training[0], self.held_out[0]),
            "ks_signal": agreement(self.training[1], self.held_out[1]),
        }


def efficiencies(first: Scored, second: Scored) -> tuple[Floats, Floats]:
    """Return the background and signal efficiencies as the cut on the score is loosened."""
    cuts = np.unique(-np.concatenate([first.scores, second.scores]))

    def passing(events: Scored) -> Floats:
        sums = np.bincount(np.searchsorted(cuts, -events.scores), events.weights, len(cuts))
        return np.concatenate([[0.0], np.cumsum(sums) / sums.sum()])

    return passing(first), passing(second)


def auc(background: Scored, signal: Scored) -> float:
    false_rate, true_rate = efficiencies(background, signal)
    return float(np.trapezoid(true_rate, false_rate))


def agreement(first: Scored, second: Scored) -> float:
    """The Kolmogorov-Smirnov p-value, approximated with the effective numbers of events."""
    distance = np.abs(np.subtract(*efficiencies(first, second))).max()
    events = 1 / (1 / first.effective_events + 1 / second.effective_events)
    return float(kolmogorov(distance * np.sqrt(events)))
