"""A datacard for each signal, over all the eras of the run together."""

import json
from collections import defaultdict
from dataclasses import replace
from functools import cache
from itertools import product
from textwrap import shorten
from typing import TYPE_CHECKING, Any

from FLAF.config.era import EraConfig
from FLAF.engine.core.fingerprint import digest
from FLAF.engine.core.graph import Recipe, Unit, UnitId
from FLAF.engine.runner.context import Context, Input
from FLAF.errors import ConfigError, UsageError
from FLAF.expressions.overlap import condition_of, is_within
from FLAF.expressions.syntax import parse
from FLAF.physics.histograms.settings import Overlap, linked
from FLAF.physics.plots.settings import Heading
from FLAF.physics.statistics import checks
from FLAF.physics.statistics.settings import CardSettings, ChannelSettings, StatisticsSection
from FLAF.registry.steps import DATACARDS
from FLAF.steps import presentation, sharing, summing
from FLAF.steps.histograms import BY_DATASET, counting_variable, fingerprint_of, histogram_count
from FLAF.steps.planning.plan import Plan, per_plan
from FLAF.steps.statistics.section import WHERE, is_blind, present, section_of, signals_of

if TYPE_CHECKING:
    from FLAF.physics.statistics.fitting.likelihood import Likelihood

#: Writing a card is estimated to take one second, plus this much for each of its templates.
SECONDS_PER_TEMPLATE = 1e-4

#: Each category with the variable that is fitted in it.
Fitted = tuple[tuple[str, str], ...]

_CARD_FILES = ("datacard.txt", "shapes.root", "workspace.json")


def plan_cards(plan: Plan, era: str) -> list[Unit]:
    if plan.selection:
        raise UsageError(
            "A datacard needs every process of the model, so --dataset and --process do not "
            "apply. Choose signals with statistics.signals, or other processes with --model."
        )
    section = section_of(plan, era)
    configs = presentation.configs_of(plan, era)
    eras, overlaps = [config.era for config in configs], _overlaps_by_signal(plan, era)
    signals, apart = signals_of(section, configs), linked(eras, ())
    fitted = {signal: _fitted(section, configs, signal) for signal in signals}
    every_channel = [c for own in set(fitted.values()) for c in _channels(plan, own, apart)]
    blind = is_blind(section, configs, every_channel)
    notes = tuple(
        f"{config.era} has no shape uncertainties: compute_unc_variations or "
        "compute_unc_histograms is off"
        for config in configs
        if not config.settings.fills_variations
    )
    not_simulated = {c.era: names for c in configs if (names := _not_simulated(c))}

    @cache
    def needs(variables: Fitted) -> list[Unit]:
        near = {name for c in _channels(plan, variables, apart) for name in c.near_estimates}
        names = _variables(plan, era, dict(variables), near)
        return [unit for name in names for unit in summing.needs(plan, era, name)]

    kinds = [process.kind for process in presentation.processes_of(plan, era)]
    templates = sum(histogram_count(plan, era, name) for _, name in fitted[signals[0]])
    # A card reads only one of the signals.
    seconds = 1 + SECONDS_PER_TEMPLATE * templates * (1 + kinds.count("background")) / len(kinds)
    units: list[Unit] = []
    for signal in signals:
        own = (*overlaps[""], *overlaps[signal]) if section.mc_statistics else ()
        # Events that the signal shares with a background.
        mixed = [
            one for one in own if (one.first.process == signal) != (one.second.process == signal)
        ]
        settings = CardSettings(
            signal,
            # Neither Combine nor pyhf can correlate the MC statistics of two channels.
            _channels(plan, fitted[signal], linked(eras, (one for one in own if one not in mixed))),
            blind,
            section.lnN,
            section.shapes,
            section.mc_statistics,
            section.correlate_eras,
            (*notes, *map(_fitted_as_independent, mixed)),
            own,
            section.free_normalisations,
            section.groups,
            section.mc_statistics_threshold,
            section.min_effective_events_by_category,
            not_simulated,
        )
        _check_card(plan, settings, first=not units)
        folder = plan.folder(DATACARDS, era, signal)
        recipe = Recipe(f"{__name__}:write_card", 4, settings)
        outputs = tuple(folder.join(file) for file in _CARD_FILES)
        # One merged file has all signals. A change to another one must not redo this card.
        mergers, parts = needs(fitted[signal]), (_common_processes(settings), frozenset([signal]))
        lineage = digest([fingerprint_of(plan, one, part) for one in mergers for part in parts])
        name = UnitId(DATACARDS, era, key=signal)
        units.append(Unit(name, recipe, outputs, mergers, size=seconds, lineage=lineage))
    return units


def _common_processes(settings: CardSettings) -> frozenset[str]:
    """Returns the processes that a card reads besides its signal."""
    return frozenset(name for one in settings.channels for name in (*one.backgrounds, *one.data))


def _check_card(plan: Plan, settings: CardSettings, first: bool) -> None:
    """Refuse what the configuration alone shows to be wrong, before any job is sent."""

    def one_contains_the_other(era: str, channel: ChannelSettings, other: str) -> bool:
        one, two = (parse(plan.config(era).categories[c]) for c in (channel.category, other))
        return is_within(one, two) or is_within(two, one)

    checks.check_same_grid(settings.channels)
    if not first:
        checks.check_names(checks.signal_alone(settings), {})
        return
    for channel in settings.channels:
        for config in map(plan.config, channel.eras):
            if not present(config, "background") and present(config, "signal"):
                raise checks.without_background(channel.category, config.era)
            _refuse_measuring_category(config, channel.category)
    checks.check_disjoint(settings.channels, one_contains_the_other)
    checks.check_names(settings, {})


def _refuse_measuring_category(config: EraConfig, category: str) -> None:
    fitted = parse(config.categories[category])
    for name, estimate in config.estimates.items():
        for used in sorted({c for one in estimate.extrapolations.values() for c in one.categories}):
            cut = parse(config.categories[used])
            if is_within(cut, fitted) or is_within(fitted, cut):
                raise checks.data_used_twice(name, used, category)


def _overlapping_control_regions(
    plan: Plan, eras: tuple[str, ...], category: str
) -> tuple[str, ...]:
    """Return the control regions of backgrounds from data that may overlap a fitted category.

    The category's own control regions are left out, since merging has compared it with those.
    """
    found: set[str] = set()
    for config in map(plan.config, eras):
        each = [item for one in config.estimates.values() for item in one.extrapolations.items()]
        used = {name for _, one in each for name in one.categories}
        used -= {name for own, one in each if own == category for name in one.categories}
        cuts = {name: condition_of(parse(config.categories[name])) for name in {category, *used}}
        found |= {name for name in used if (cuts[name] & cuts[category]).can_hold()}
    shared = presentation.categories_of(plan, "+".join(eras)) if found else ()
    return tuple(name for name in shared if name in found)


def _fitted(section: StatisticsSection, configs: list[EraConfig], signal: str) -> Fitted:
    config = next(config for config in configs if signal in config.processes)
    return tuple((c, config.fitted_variable(name, signal)) for c, name in section.channels.items())


def _variables(plan: Plan, era: str, channels: dict[str, str], near: set[str]) -> list[str]:
    """Return the variables whose merged files a card with these `channels` reads."""
    fitted = sorted(set(channels.values()))
    for config, name in product(presentation.configs_of(plan, era), fitted):
        if config.settings.fills_variations and not config.variable(name).systematics:
            raise ConfigError(
                f"{WHERE}.channels fits {name}, which has `systematics: false` in "
                "plot/histograms.yaml, so the limit would lack its shape uncertainties. Remove "
                "that key, or fit another variable."
            )
    filled_in = (set(presentation.categories_of(plan, era, name)) for name in fitted)
    if any(categories >= near | channels.keys() for categories in filled_in):
        return fitted
    # Only a file that has two categories can tell whether they share events.
    return [*fitted, counting_variable(plan, era)]


@per_plan
def _channels(
    plan: Plan, fitted: Fitted, groups: tuple[tuple[str, ...], ...]
) -> tuple[ChannelSettings, ...]:
    def of_kind(eras: tuple[str, ...], kind: str) -> tuple[str, ...]:
        return tuple(dict.fromkeys(n for era in eras for n in present(plan.config(era), kind)))

    return tuple(
        ChannelSettings(
            eras,
            category,
            variable,
            presentation.view_of(plan, "+".join(eras), variable, category),
            of_kind(eras, "background"),
            of_kind(eras, "data"),
            _overlapping_control_regions(plan, eras, category),
        )
        for eras in groups
        for category, variable in fitted
    )


def _overlaps_by_signal(plan: Plan, era: str) -> dict[str, list[Overlap]]:
    """Returns the simulation that eras share, by signal. The key "" has that of backgrounds."""
    found = defaultdict[str, list[Overlap]](list)
    for one in sharing.overlaps(plan, era):
        processes = (plan.config(p.era).processes[p.process] for p in (one.first, one.second))
        signals = {process.name for process in processes if process.kind == "signal"} or {""}
        if len(signals) == 1:
            found[signals.pop()].append(one)
    return found


def _fitted_as_independent(one: Overlap) -> str:
    return (
        f"{one.first.process} of {one.first.era} and {one.second.process} of {one.second.era} "
        "share simulated events, but the MC statistics of the signal and of the backgrounds are "
        "fitted as independent"
    )


def _not_simulated(config: EraConfig) -> tuple[str, ...]:
    """Returns the backgrounds that are not scaled to a cross section and the luminosity."""
    return tuple(
        name
        for name in present(config, "background")
        if not any(config.datasets[d].has_cross_section for d in config.processes[name].datasets)
    )


def write_card(context: Context, settings: CardSettings) -> dict[str, Any]:
    """Writes a signal's card, shape file and workspace. It loads no other signal's histograms."""
    from FLAF.physics.statistics.cards.building import build_model
    from FLAF.physics.statistics.cards.writing import datacard, workspace, write_shapes

    variables = dict.fromkeys(one.id.key.removeprefix(BY_DATASET) for one in context.inputs)
    processes = {settings.signal, *_common_processes(settings)}
    categories = [name for c in settings.channels for name in (c.category, *c.near_estimates)]
    merged = {
        name: summing.inputs(context, name, settings.overlaps, processes, categories)
        for name in variables
    }
    model = build_model(settings, merged)
    card, shapes, spec = map(context.output, _CARD_FILES)
    card.write_text(datacard(model, _CARD_FILES[1]), encoding="utf-8")
    write_shapes(model, shapes)
    spec.write_text(json.dumps(workspace(model)))
    if model.notes:
        context.notes.append(
            f"The datacard of {settings.signal} opens with {len(model.notes)} note(s) on its "
            f"histograms, such as: {shorten(model.notes[0], 200, placeholder=' ..')}."
        )
    return {"blind": model.blind, "notes": model.notes}


def likelihood_of(card: Input) -> "Likelihood":
    """Returns the likelihood of the card that an upstream unit wrote."""
    from FLAF.physics.statistics.cards.reading import read_card
    from FLAF.physics.statistics.fitting.likelihood import Likelihood

    text, shapes = (card.path(name) for name in _CARD_FILES[:2])
    return Likelihood(read_card(text, card.facts["blind"], files={_CARD_FILES[1]: shapes}))


def heading_of(plan: Plan, era: str) -> Heading:
    """Returns the heading of a figure of limits or fits. That of a test run says so."""
    heading = presentation.heading_of(plan, era)
    if plan.request.test is None:
        return heading
    return replace(heading, luminosity=f"Test run, {plan.request.test} events per file")
