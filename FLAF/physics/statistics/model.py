"""The binned model that a datacard describes. FLAF writes cards from it and reads cards into it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from math import inf, prod
from typing import Literal

import numpy as np
from numpy.typing import NDArray

Bins = NDArray[np.float64]
#: Where the bins of a two-dimensional variable lie: a bin's number, or -1, by y and then x.
Grid = NDArray[np.intp]

SIGNAL_STRENGTH = "r"
#: The MC statistics of a signal with this many effective events weaken its median limit by 5%.
FEW_SIGNAL_EVENTS = 40


@dataclass(frozen=True)
class Parameter:
    """A parameter of the likelihood. The defaults are those of an lnN nuisance."""

    name: str
    constraint: Literal["normal", "poisson", "none"] = "normal"
    #: The pre-fit value, which is also the centre of the constraint.
    start: float = 0.0
    #: The standard deviation of a normal constraint.
    width: float = 1.0
    range: tuple[float, float] = (-inf, inf)


@dataclass(frozen=True)
class Formula:
    """A rateParam that is computed from another parameter k: k - 1, or with `sign` -1, 1 - k."""

    parameter: str
    sign: Literal[1, -1]

    @property
    def name(self) -> str:
        return f"{self.parameter}_minus_1" if self.sign > 0 else f"one_minus_{self.parameter}"


@dataclass(frozen=True)
class Sample:
    """One process in one channel. Every template has a positive sum."""

    name: str
    is_signal: bool
    values: Bins
    variances: Bins
    #: The down and up factors of each lnN or lnU nuisance.
    factors: dict[str, tuple[float, float]] = field(default_factory=dict)
    #: The down and up templates of each shape nuisance.
    shapes: dict[str, tuple[Bins, Bins]] = field(default_factory=dict)
    #: The rateParam and gmN parameters, whose values multiply the yield.
    multipliers: tuple[str, ...] = ()
    #: For each shape nuisance whose entry in the card is not 1, that entry.
    shape_scales: dict[str, float] = field(default_factory=dict)
    #: The variance of a shape's templates over that of the nominal, where it is known to be larger.
    shape_variances: dict[str, float] = field(default_factory=dict)
    #: The rateParams that are formulas. They multiply the yield too.
    formulas: tuple[Formula, ...] = ()
    #: For a sample from `parts_of_estimate`, the background from data that it is reported with.
    part_of: str = ""

    @property
    def rate(self) -> float:
        return float(self.values.sum())

    @property
    def process(self) -> str:
        return self.part_of or self.name

    def norm(self, values: Mapping[str, float]) -> float:
        """Returns the product of the multipliers and formulas, for these values of parameters."""
        computed = (one.sign * (values[one.parameter] - 1) for one in self.formulas)
        return prod(values[name] for name in self.multipliers) * prod(computed)


@dataclass(frozen=True)
class AutoMCStats:
    """The arguments of a channel's `autoMCStats` line. A negative threshold adds no parameters."""

    threshold: float
    include_signal: bool = False


@dataclass(frozen=True)
class Channel:
    """A histogram that is fitted. A counting experiment is a channel with one bin."""

    name: str
    edges: Bins
    samples: tuple[Sample, ...]
    #: The data or, in a blind model, the sum of the backgrounds.
    observed: Bins
    mc_statistics: AutoMCStats | None = None
    #: Where the bins of a 2D variable lie. A model that is read from a card does not know.
    grid: Grid | None = None


@dataclass(frozen=True)
class Model:
    """The channels and parameters of one datacard."""

    channels: tuple[Channel, ...]
    #: A blind model holds no data, and is fitted on Asimov data.
    blind: bool
    #: A nuisance that a sample names and that is not listed here has a unit normal constraint.
    parameters: tuple[Parameter, ...] = ()
    #: The names of the parameters in each group.
    groups: dict[str, tuple[str, ...]] = field(default_factory=dict)
    #: What was changed in the histograms, and what the user should know about them.
    notes: tuple[str, ...] = ()

    @property
    def samples(self) -> list[Sample]:
        return [sample for channel in self.channels for sample in channel.samples]

    @property
    def nuisances(self) -> list[Parameter]:
        """All parameters that act on a sample, apart from the signal strength and MC statistics."""
        used: set[str] = set()
        for sample in self.samples:
            used.update(sample.factors, sample.shapes, sample.multipliers)
            used.update({one.parameter for one in sample.formulas} - {SIGNAL_STRENGTH})
        listed = [parameter for parameter in self.parameters if parameter.name in used]
        return listed + [Parameter(name) for name in sorted(used - {one.name for one in listed})]

    @property
    def starts(self) -> dict[str, float]:
        """The pre-fit values of the signal strength and of the listed parameters."""
        return {SIGNAL_STRENGTH: 1.0} | {one.name: one.start for one in self.parameters}

    @property
    def effective_signal_events(self) -> float:
        """The signal's effective simulated events, summed over bins; infinite without errors."""
        events = 0.0
        for channel in self.channels:
            signals = [(s.values, s.variances) for s in channel.samples if s.is_signal]
            values, variances = np.sum(signals, axis=0) if signals else np.zeros((2, 0))
            values, variances = values[values > 0], variances[values > 0]
            rule = channel.mc_statistics
            if len(values) and not (rule and rule.threshold >= 0 and variances.all()):
                return inf
            events += float(np.sum(values**2 / variances))
        return events


def common_edges(binnings: Sequence[Bins]) -> Bins:
    """Returns the inner edges that all these binnings share, between the ends of the widest range.

    So each binning can be joined to these edges without losing a bin.
    """
    inner = binnings[0][1:-1]
    for other in binnings[1:]:
        at = nearest(other, inner)
        is_shared = np.isclose(inner, other[at], rtol=1e-9, atol=1e-12)
        inner = inner[is_shared & (at > 0) & (at < len(other) - 1)]
    return np.array([min(one[0] for one in binnings), *inner, max(one[-1] for one in binnings)])


def nearest(edges: Bins, values: Bins) -> NDArray[np.intp]:
    """Returns the index of the edge that is nearest to each value."""
    indices: NDArray[np.intp] = np.abs(edges - values[:, None]).argmin(axis=1)
    return indices


def summed(contents: Bins, edges: Bins, kept: Bins) -> Bins:
    """Sums the bins on the last axis between the `kept` edges, and drops those outside them."""
    *starts, end = nearest(edges, kept)
    return np.add.reduceat(contents[..., :end], starts, axis=-1)
