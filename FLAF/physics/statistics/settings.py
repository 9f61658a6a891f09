"""The `statistics` section of global.yaml, and the records made from it. Standard library only."""

from dataclasses import dataclass, field
from typing import Annotated

from FLAF.errors import ConfigError
from FLAF.physics.histograms.settings import Overlap, View

# One factor (its inverse serves for down), or the factors for down and up.
Factor = float | tuple[float, float]


@dataclass(frozen=True)
class LogNormal:
    """An lnN nuisance. It applies to all processes and categories unless some are named."""

    value: Factor | None = None
    by_process: dict[str, Factor] = field(default_factory=dict)
    by_era: dict[str, Factor] = field(default_factory=dict)
    processes: tuple[str, ...] = ()
    categories: tuple[str, ...] = ()
    correlate_eras: bool | None = None

    always_fingerprinted = "value by_process by_era processes categories correlate_eras"

    def __post_init__(self) -> None:
        if [self.value is not None, bool(self.by_process), bool(self.by_era)].count(True) != 1:
            raise ConfigError("give exactly one of value, by_process and by_era.")
        if self.by_process and self.processes:
            raise ConfigError("by_process already names the processes. Remove processes.")
        for factor in (self.value, *self.by_process.values(), *self.by_era.values()):
            if factor is None:
                continue
            # A single number below 0.5 is far more likely a relative uncertainty than a factor.
            values, least = (factor, 0.0) if isinstance(factor, tuple) else ((factor,), 0.499)
            if not all(least < value < 1e3 for value in values) or max(values) < 0.499:
                raise ConfigError(
                    "expected a factor, such as 1.05 for 5%, or the factors for down and "
                    f"up, such as [0.95, 1.06]; found {factor}."
                )

    def factors(self, era: str, category: str, process: str) -> tuple[float, float] | None:
        """Down and up, or None where the nuisance does not apply."""
        if self.processes and process not in self.processes:
            return None
        if self.categories and category not in self.categories:
            return None
        factor = self.by_process.get(process, self.by_era.get(era, self.value))
        if factor in (1, (1, 1)):
            return None
        return factor if factor is None or isinstance(factor, tuple) else (1 / factor, factor)


@dataclass(frozen=True)
class Shape:
    """Departs from the default, by which each variation of the histograms is a shape nuisance."""

    use: bool = True
    correlate_eras: bool | None = None

    always_fingerprinted = "use correlate_eras"


@dataclass(frozen=True)
class StatisticsSection:
    channels: dict[str, str]
    """The variable that is fitted in each category."""
    signals: tuple[str, ...] = ()
    lnN: dict[str, LogNormal] = field(default_factory=dict)
    shapes: dict[str, Shape] = field(default_factory=dict)
    mc_statistics: bool = True
    correlate_eras: bool = True
    blind: bool | None = None
    confidence_level: float = 0.95

    def __post_init__(self) -> None:
        if not self.channels:
            raise ConfigError("channels: expected at least one `category: variable`.")
        if not 0.5 < self.confidence_level < 1:
            raise ConfigError("confidence_level: expected a number between 0.5 and 1, as in 0.95.")


@dataclass(frozen=True)
class ChannelSettings:
    eras: tuple[str, ...]
    """One, or several that share simulated events and so are fitted as their sum."""
    category: str
    variable: str
    view: View
    backgrounds: tuple[str, ...]
    data: tuple[str, ...] = ()

    always_fingerprinted = "data"

    @property
    def era(self) -> str:
        return "+".join(self.eras)


@dataclass(frozen=True)
class CardSettings:
    """All that decides the model of one signal."""

    signal: str
    channels: Annotated[
        tuple[ChannelSettings, ...],
        "`statistics.channels`, the processes, or x_rebin or blinding in plot/histograms.yaml",
    ]
    blind: bool = True
    lnN: dict[str, LogNormal] = field(default_factory=dict)
    shapes: dict[str, Shape] = field(default_factory=dict)
    mc_statistics: bool = True
    correlate_eras: bool = True
    notes: Annotated[tuple[str, ...], "a `compute_unc_` key"] = ()
    overlaps: tuple[Overlap, ...] = ()

    always_fingerprinted = "blind lnN shapes mc_statistics correlate_eras notes overlaps"
