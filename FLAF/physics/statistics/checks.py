"""Checks of a statistical model that need no bin contents. Standard library only.

Planning, `flaf check` and the step that writes a card all call them.
"""

import re
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from itertools import combinations

from FLAF.errors import ConfigError, suggest
from FLAF.physics.statistics.settings import CardSettings, ChannelSettings, Shape

#: The names of the shape systematics, by era and simulated process.
Systematics = Mapping[tuple[str, str], Sequence[str]]

_CARD_WORD = re.compile(r"[A-Za-z_][A-Za-z0-9_.-]*")
_RESERVED = re.compile(r"r|MH|data_obs|autoMCStats|(mcstat_|prop_bin).*")


class _CardNames:
    """The names of one kind in a card. Each must be valid there, and mean only one thing."""

    def __init__(self, kind: str) -> None:
        self._kind = kind
        self._owners: dict[str, str] = {}

    def claim(self, name: str, owner: str) -> None:
        if not _CARD_WORD.fullmatch(name) or _RESERVED.fullmatch(name):
            raise ConfigError(
                f"statistics: {name!r} cannot name a {self._kind} in a datacard. Rename {owner}: "
                "start with a letter, go on with letters, digits and _ . -, and avoid r, MH, "
                "data_obs, autoMCStats, mcstat_* and prop_bin*."
            )
        if self._owners.setdefault(name, owner) != owner:
            raise ConfigError(
                f"statistics: {self._owners[name]} and {owner} would both be the {self._kind} "
                f"{name!r}. Rename one of them."
            )


def channel_name(channel: ChannelSettings) -> str:
    return "_".join((channel.category, *channel.eras))


def nuisance_name(settings: CardSettings, name: str, correlated: bool | None, era: str) -> str:
    """Return a nuisance's name in the card. `correlated` overrides `settings.correlate_eras`."""
    shared = settings.correlate_eras if correlated is None else correlated
    return name if shared else f"{name}_{era}"


def free_normalisations(settings: CardSettings, channel: ChannelSettings) -> dict[str, str]:
    """Map the card's name of each free normalisation in a channel to its key in global.yaml."""
    found = {}
    for key, entry in settings.free_normalisations.items():
        eras = [era for era in channel.eras if era in (entry.eras or channel.eras)]
        if not eras or channel.category not in (entry.categories or (channel.category,)):
            continue
        if len(eras) < len(channel.eras):
            raise ConfigError(
                f"statistics.free_normalisations.{key}: {' and '.join(channel.eras)} share "
                "simulated events and are fitted as their sum. List all or none of them in eras."
            )
        name = key if entry.correlate_categories else f"{key}_{channel.category}"
        found[nuisance_name(settings, name, entry.correlate_eras, "_".join(eras))] = key
    return found


def check_names(settings: CardSettings, systematics: Systematics) -> None:
    """Raise ConfigError for a channel, process or nuisance name that is invalid or taken twice."""
    channels, nuisances = _CardNames("channel"), _CardNames("nuisance")
    histograms = _CardNames("process or template")

    def claim_nuisance(name: str, kind: str, correlated: bool | None, era: str) -> str:
        nuisances.claim(name, f"the {kind} {name!r}")
        label = nuisance_name(settings, name, correlated, era)
        if label != name:
            nuisances.claim(label, f"the {kind} {name!r} of {era}")
        return label

    for group in settings.groups:
        _CardNames("group").claim(group, f"the group {group!r}")
    categories: dict[tuple[str, str], list[str]] = {}
    for channel in settings.channels:
        owner = f"the category {channel.category!r} of {channel.era}"
        channels.claim(channel_name(channel), owner)
        for name, key in free_normalisations(settings, channel).items():
            nuisances.claim(name, f"the free normalisation {key!r}")
        for era in channel.eras:
            for process in (settings.signal, *channel.backgrounds):
                categories.setdefault((era, process), []).append(channel.category)
    for (era, process), fitted in categories.items():
        histograms.claim(process, f"the process {process!r}")
        for name, entry in settings.lnN.items():
            if any(entry.factors(era, category, process) for category in fitted):
                claim_nuisance(name, "lnN", entry.correlate_eras, era)
        for name in systematics.get((era, process), ()):
            shape = settings.shapes.get(name, Shape())
            if shape.use:
                label = claim_nuisance(name, "shape", shape.correlate_eras, era)
                for way in ("Down", "Up"):
                    histograms.claim(f"{process}_{label}{way}", f"{label} of {process!r}")


def signal_alone(settings: CardSettings) -> CardSettings:
    """Return the settings without backgrounds, so that each further signal is quick to check."""
    by_eras = {one.eras: replace(one, backgrounds=()) for one in settings.channels}
    return replace(settings, channels=tuple(by_eras.values()))


def check_shapes_exist(settings: CardSettings, systematics: Systematics) -> None:
    """Raise ConfigError if `statistics.shapes` names a systematic that no process has."""
    known = {name for names in systematics.values() for name in names}
    for name in settings.shapes:
        if name not in known:
            raise ConfigError(
                f"statistics.shapes: the histograms have no variation {name!r}."
                + suggest(name, known)
            )


def check_one_value_per_event(settings: CardSettings, per_object: Collection[str]) -> None:
    """Raise ConfigError if a fitted variable is in `per_object`, so has a value per object."""
    for channel in settings.channels:
        if channel.variable in per_object:
            raise ConfigError(
                f"statistics.channels: {channel.variable!r} has several values per event, so its "
                "bins share events. Fit a variable with one value per event."
            )


def check_same_grid(channels: Iterable[ChannelSettings]) -> None:
    """Raise ConfigError if a variable of two dimensions has other bins in another era.

    A card numbers its bins 0, 1, 2, ..., and a fit's results add up the eras by that number.
    """
    first: dict[str, ChannelSettings] = {}
    for one in (channel for channel in channels if channel.view.y_rebin):
        other = first.setdefault(one.category, one)
        if (one.view.rebin, one.view.y_rebin) != (other.view.rebin, other.view.y_rebin):
            raise ConfigError(
                f"statistics.channels: {one.variable!r} has two dimensions, and other bins in "
                f"{one.era} than in {other.era}. Give it the same in plot/histograms.yaml."
            )


def check_disjoint(
    channels: Iterable[ChannelSettings], share: Callable[[str, ChannelSettings, str], object]
) -> None:
    """Raise ConfigError if `share(era, channel, category)` is true for two fitted categories."""
    for first, second in combinations(channels, 2):
        for era in first.eras if first.eras == second.eras else ():
            if share(era, first, second.category):
                raise ConfigError(
                    f"statistics.channels: the categories {first.category!r} and "
                    f"{second.category!r} share events in {era}, which the fit would count twice. "
                    "Make their cuts exclude each other, or fit only one."
                )


def without_background(category: str, era: str) -> ConfigError:
    """Return the error for a channel that expects signal alone."""
    return ConfigError(
        f"The category {category!r} of {era} expects signal but no background, which would give "
        "too strong a limit. Give the era its backgrounds, loosen the category, or take it out of "
        "statistics.channels."
    )


def data_used_twice(estimate: str, measured_in: str, category: str) -> ConfigError:
    """Return the error for a fitted category that has events from which an estimate is made."""
    return ConfigError(
        f"global.yaml: statistics.channels: {estimate} is estimated from the data of "
        f"{measured_in}, so a fit of {category} would use them twice. Take it out of the channels, "
        "or make their cuts exclude each other."
    )
