"""Reads the `statistics` section, and checks it against the rest of the configuration."""

from FLAF.config.analysis import known_eras
from FLAF.config.era import EraConfig
from FLAF.config.validation import ConfigPlace
from FLAF.errors import ConfigError
from FLAF.physics.statistics.settings import ChannelSettings, StatisticsSection
from FLAF.steps import presentation
from FLAF.steps.config_places import require_known
from FLAF.steps.planning.plan import Plan, split_eras

WHERE = ConfigPlace("global.yaml", ("statistics",))


def section_of(plan: Plan, era: str) -> StatisticsSection:
    """Returns the `statistics` section of these eras, with the names in it checked."""
    configs = presentation.configs_of(plan, era)
    if not any(config.values.get("statistics") for config in configs):
        raise ConfigError(
            f"{WHERE} is not set. Name the variable to fit in each category, as in "
            "`statistics: { channels: { CATEGORY: VARIABLE } }`."
        )
    section = configs[0].section("statistics", StatisticsSection)
    for config in configs:
        if config.section("statistics", StatisticsSection) != section:
            raise ConfigError(
                f"{WHERE} differs between {configs[0].era} and {config.era}. Set it once in "
                "config/global.yaml, with `by_era` for values that depend on the era."
            )
        require_known(section.channels, config.categories, "category", WHERE / "channels")
    processes = presentation.processes_of(plan, era)
    simulated = [process.name for process in processes if process.kind != "data"]
    backgrounds = [process.name for process in processes if process.kind == "background"]
    fitted, eras = section.channels, known_eras(plan.workspace.root)
    for name, entry in section.lnN.items():
        place = WHERE / "lnN" / name
        require_known((*entry.processes, *entry.by_process), simulated, "simulated process", place)
        require_known(entry.categories, fitted, "fitted category", place)
        require_known(entry.by_era, eras, "era", place)
        if entry.by_era and (lacking := [e for e in split_eras(era) if e not in entry.by_era]):
            raise place.error(
                f"by_era has no value for {lacking[0]}. Add one, or 1 if the uncertainty does not "
                "apply there."
            )
    for name, free in section.free_normalisations.items():
        place = WHERE / "free_normalisations" / name
        require_known(free.processes, backgrounds, "background", place)
        require_known(free.categories, fitted, "fitted category", place)
        require_known(free.eras, eras, "era", place)
    limited = section.min_effective_events_by_category
    require_known(limited, fitted, "fitted category", WHERE / "min_effective_events")
    if section.fit and section.fit.signals:
        signals, place = signals_of(section, configs), WHERE / "fit" / "signals"
        require_known(section.fit.signals, signals, "signal with a card named", place)
    return section


def present(config: EraConfig, kind: str) -> tuple[str, ...]:
    """Return the processes of a kind, such as "signal", that have events in an era."""
    return tuple(name for name, p in config.processes.items() if p.kind == kind and p.has_events)


def signals_of(section: StatisticsSection, configs: list[EraConfig]) -> list[str]:
    known = list(dict.fromkeys(name for config in configs for name in present(config, "signal")))
    require_known(section.signals, known, "signal with datasets named", WHERE / "signals")
    if not known:
        raise WHERE.error("the model has no signal with datasets in these eras.")
    return list(dict.fromkeys(section.signals)) or known


def is_blind(
    section: StatisticsSection, configs: list[EraConfig], channels: list[ChannelSettings]
) -> bool:
    if section.blind is None:
        without_data = any(not channel.data for channel in channels)
        return without_data or any(config.blinding.categories for config in configs)
    for channel in channels:
        if not section.blind and (channel.view.blind or channel.view.y_blind or not channel.data):
            raise ConfigError(
                f"{WHERE}.blind is false, but the data of {channel.variable!r} in "
                f"{channel.category!r} of {channel.era} are "
                + ("blinded in plot/histograms.yaml." if channel.data else "not in the model.")
            )
    return section.blind
