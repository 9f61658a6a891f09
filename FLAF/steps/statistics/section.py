"""Reads the `statistics` section, and checks it against the rest of the configuration."""

from FLAF.config.analysis import known_eras
from FLAF.config.era import EraConfig
from FLAF.errors import ConfigError, suggest
from FLAF.physics.statistics.settings import ChannelSettings, StatisticsSection
from FLAF.steps import presentation
from FLAF.steps.planning.plan import Plan, split_eras

WHERE = "global.yaml: statistics"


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
        for category in section.channels:
            _require("channels", "category", category, list(config.categories))
    simulated = [p.name for p in presentation.processes_of(plan, era) if p.kind != "data"]
    for name, entry in section.lnN.items():
        for process in (*entry.processes, *entry.by_process):
            _require(f"lnN.{name}", "simulated process", process, simulated)
        for category in entry.categories:
            _require(f"lnN.{name}", "fitted category", category, list(section.channels))
        for other in entry.by_era:
            _require(f"lnN.{name}", "era", other, list(known_eras(plan.workspace.root)))
        if entry.by_era and (lacking := [e for e in split_eras(era) if e not in entry.by_era]):
            raise ConfigError(
                f"{WHERE}.lnN.{name}: by_era has no value for {lacking[0]}. Add one, or 1 if "
                "the uncertainty does not apply there."
            )
    backgrounds = [p.name for p in presentation.processes_of(plan, era) if p.kind == "background"]
    for name, free in section.free_normalisations.items():
        for kind, given, known in (
            ("background", free.processes, backgrounds),
            ("fitted category", free.categories, list(section.channels)),
            ("era", free.eras, list(known_eras(plan.workspace.root))),
        ):
            for one in given:
                _require(f"free_normalisations.{name}", kind, one, known)
    for category in section.min_effective_events_by_category:
        _require("min_effective_events", "fitted category", category, list(section.channels))
    for name in section.fit.signals if section.fit else ():
        _require("fit.signals", "signal with a card named", name, signals_of(section, configs))
    return section


def _require(key: str, kind: str, name: str, known: list[str]) -> None:
    if name not in known:
        raise ConfigError(f"{WHERE}.{key}: there is no {kind} {name!r}.{suggest(name, known)}")


def present(config: EraConfig, kind: str) -> tuple[str, ...]:
    return tuple(name for name, p in config.processes.items() if p.kind == kind and p.has_events)


def signals_of(section: StatisticsSection, configs: list[EraConfig]) -> list[str]:
    known = list(dict.fromkeys(name for config in configs for name in present(config, "signal")))
    for name in section.signals:
        _require("signals", "signal with datasets named", name, known)
    if not known:
        raise ConfigError(f"{WHERE}: the model has no signal with datasets in these eras.")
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
