"""The records that say how a process's histograms are made from those of datasets.

`FLAF.config` builds these records. The code that fills and merges histograms reads them.
"""

from dataclasses import dataclass, field
from typing import Literal

#: How a systematic is made symmetric: by mirroring its Up or its Down about the nominal, or by
#: moving half the difference between the two in each direction.
Symmetry = Literal["up", "down", "average"]


@dataclass(frozen=True)
class Subsample:
    """The events of a dataset that pass the cut `selection`. An empty cut keeps all events."""

    dataset: str
    selection: str = ""


@dataclass(frozen=True)
class Alternative:
    """A systematic whose Up and Down come from other samples. An empty side equals the nominal."""

    name: str
    replaces: tuple[Subsample, ...]
    up: tuple[Subsample, ...]
    down: tuple[Subsample, ...]
    symmetry: Symmetry | None = None


@dataclass(frozen=True)
class EventFactor:
    """An extra weight per event, such as a fake factor, given as an expression of columns."""

    expression: str
    #: The categories in which it is applied.
    categories: tuple[str, ...]
    #: For each systematic, the two expressions that replace `expression` for Up and for Down.
    systematics: dict[str, tuple[str, str]] = field(default_factory=dict)


@dataclass(frozen=True)
class TransferRatio:
    """A transfer factor: the ratio of two categories' yields of data minus simulation."""

    numerator: str
    denominator: str
    #: The name of the systematic that carries its statistical error.
    systematic: str


@dataclass(frozen=True)
class Extrapolation:
    """The control region in which a background is measured, and the transfer factor from there."""

    measured_in: str
    transfer: float | TransferRatio = 1.0

    @property
    def categories(self) -> tuple[str, ...]:
        """The categories whose data it uses."""
        if isinstance(self.transfer, TransferRatio):
            return self.measured_in, self.transfer.numerator, self.transfer.denominator
        return (self.measured_in,)


@dataclass(frozen=True)
class DataDriven:
    """A background that is estimated as the processes `data` less the processes `subtracted`."""

    data: tuple[str, ...]
    subtracted: tuple[str, ...]
    #: For each predicted category, where the background is measured and how it is scaled.
    extrapolations: dict[str, Extrapolation]
    factor: EventFactor | None = None
    #: How each systematic of `factor` is symmetrised, if it is.
    symmetries: dict[str, Symmetry] = field(default_factory=dict)


def overlap_fault(predicted: str, measured: str) -> str:
    """Return the message for a category that is predicted from some of its own events."""
    return (
        f"{predicted} is predicted from the data of {measured}, but the two share events, so data "
        "would be compared with itself. Make their cuts exclude each other."
    )
