"""The `statistics` section of global.yaml, and the records made from it. Standard library only."""

from dataclasses import dataclass, field
from math import inf
from typing import Annotated

from FLAF.errors import ConfigError
from FLAF.physics.histograms.settings import Overlap, View

# One factor (its inverse serves for down), or the factors for down and up.
Factor = float | tuple[float, float]


@dataclass(frozen=True)
class LogNormal:
    """An lnN nuisance. It applies to all simulation and all categories unless some are named."""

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
        """Returns the factors for down and up, or None where the nuisance does not apply."""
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
    """Settings for one shape nuisance. By default each systematic of the histograms becomes one."""

    use: bool = True
    correlate_eras: bool | None = None
    smooth: bool = False

    always_fingerprinted = "use correlate_eras"


@dataclass(frozen=True)
class FreeNormalisation:
    """A factor without a constraint on some backgrounds: a `rateParam` in the card."""

    processes: tuple[str, ...]
    #: The categories and eras in which it applies. Empty means all.
    categories: tuple[str, ...] = ()
    eras: tuple[str, ...] = ()
    correlate_categories: bool = True
    correlate_eras: bool | None = None
    range: tuple[float, float] = (0.0, 10.0)
    #: Whether it also scales the processes where a background from data subtracts them.
    moves_estimates: bool = True

    def __post_init__(self) -> None:
        if not self.processes:
            raise ConfigError("processes: name at least one background.")
        if not 0 <= self.range[0] < 1 < self.range[1] < inf:
            raise ConfigError("range: expected two factors around 1, as in [0, 10].")


@dataclass(frozen=True)
class ScanSection:
    """Draws the limits of a meta-process's points against one of its parameters."""

    parameter: str
    x_title: str | None = None
    y_title: str | None = None
    log_x: bool = False
    log_y: bool = True


@dataclass(frozen=True)
class FitSettings:
    """What a fit computes beyond the best fit."""

    impacts: bool = True
    #: How many toys give the p-value of the goodness of fit.
    toys: int = 500
    seed: int = 1
    #: The signal strength in the Asimov data of a blind fit.
    asimov_strength: float = 1.0

    def __post_init__(self) -> None:
        if not all(0 <= one < inf for one in (self.toys, self.seed, self.asimov_strength)):
            raise ConfigError("toys, seed and asimov_strength must be 0 or more.")


@dataclass(frozen=True)
class FitSection(FitSettings):
    """`statistics.fit` in global.yaml."""

    #: The signals that are fitted. Empty means all that get a card.
    signals: tuple[str, ...] = ()
    #: How many units share the impacts and toys. By default it follows from the model's size.
    units: int | None = None
    #: Whether each era's channels are drawn too, and not only their sums.
    plot_eras: bool = False

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.units is not None and self.units < 1:
            raise ConfigError("units: expected 1 or more.")


@dataclass(frozen=True)
class StatisticsSection:
    """`statistics` in global.yaml."""

    #: The variable that is fitted in each category. It may hold a signal's ${PARAMETER}.
    channels: dict[str, str]
    signals: tuple[str, ...] = ()
    lnN: dict[str, LogNormal] = field(default_factory=dict)
    shapes: dict[str, Shape] = field(default_factory=dict)
    mc_statistics: bool = True
    correlate_eras: bool = True
    blind: bool | None = None
    confidence_level: float = 0.95
    free_normalisations: dict[str, FreeNormalisation] = field(default_factory=dict)
    #: The nuisances in each group, by name or wildcard.
    groups: dict[str, tuple[str, ...]] = field(default_factory=dict)
    mc_statistics_threshold: int = 10
    #: The least number of effective background events per bin, for all categories or by category.
    min_effective_events: float | dict[str, float] = 0.0
    scan: ScanSection | None = None
    fit: FitSection | None = None

    @property
    def min_effective_events_by_category(self) -> dict[str, float]:
        least = self.min_effective_events
        each = least if isinstance(least, dict) else dict.fromkeys(self.channels, least)
        return {category: events for category, events in each.items() if events}

    def __post_init__(self) -> None:
        if self.mc_statistics_threshold < 0:
            raise ConfigError("mc_statistics_threshold: expected 0 or more.")
        if not all(0 < events < inf for events in self.min_effective_events_by_category.values()):
            raise ConfigError("min_effective_events: expected a number of events, such as 10.")
        if not self.channels:
            raise ConfigError("channels: expected at least one `category: variable`.")
        if not 0.5 < self.confidence_level < 1:
            raise ConfigError("confidence_level: expected a number between 0.5 and 1, as in 0.95.")


@dataclass(frozen=True)
class ChannelSettings:
    """One category in one era, or in several that share simulated events and so are summed."""

    eras: tuple[str, ...]
    category: str
    variable: str
    view: View
    backgrounds: tuple[str, ...]
    data: tuple[str, ...] = ()
    #: Control regions of backgrounds from data that may overlap this category, and are checked.
    near_estimates: tuple[str, ...] = ()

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
    free_normalisations: dict[str, FreeNormalisation] = field(default_factory=dict)
    groups: dict[str, tuple[str, ...]] = field(default_factory=dict)
    mc_statistics_threshold: int = StatisticsSection.mc_statistics_threshold
    #: The least number of effective background events per bin, by category.
    min_effective_events: dict[str, float] = field(default_factory=dict)
    #: By era, the backgrounds from data and the embedded ones. An lnN must name them to apply.
    not_simulated: Annotated[
        dict[str, tuple[str, ...]], "`from_data` in processes.yaml, or `normalization: embedded`"
    ] = field(default_factory=dict)

    always_fingerprinted = "blind lnN shapes mc_statistics correlate_eras notes overlaps"
