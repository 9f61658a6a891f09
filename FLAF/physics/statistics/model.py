"""The binned model that a datacard describes. FLAF writes cards from it and reads cards into it."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from math import inf
from typing import Literal

import numpy as np
from numpy.typing import NDArray

Bins = NDArray[np.float64]

SIGNAL_STRENGTH = "r"
#: A note that starts with this says that the results are wrong. It stands before all other notes.
WARNING = "Warning: "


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
    #: The entry in the card of each shape nuisance for which it is not 1.
    shape_scales: dict[str, float] = field(default_factory=dict)

    @property
    def rate(self) -> float:
        return float(self.values.sum())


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
        listed = [parameter for parameter in self.parameters if parameter.name in used]
        return listed + [Parameter(name) for name in sorted(used - {one.name for one in listed})]


def common_edges(binnings: Sequence[Bins]) -> Bins:
    """Returns the edges that all these binnings of one variable have."""
    edges = binnings[0]
    for other in binnings[1:]:
        edges = edges[np.isclose(edges, other[nearest(other, edges)], rtol=1e-9, atol=1e-12)]
    return edges


def nearest(edges: Bins, values: Bins) -> NDArray[np.intp]:
    """Returns the index of the edge that is nearest to each value."""
    indices: NDArray[np.intp] = np.abs(edges - values[:, None]).argmin(axis=1)
    return indices
