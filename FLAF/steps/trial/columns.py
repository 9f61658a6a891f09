"""Checks the configured expressions against the columns of a trial's tuples."""

from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import permutations
from pathlib import Path
from typing import NamedTuple

from FLAF.config.validation import ConfigPlace
from FLAF.errors import ConfigError, FlafError, MissingColumn, suggest
from FLAF.expressions.syntax import parse
from FLAF.physics.histograms.settings import Axis, FillSettings
from FLAF.physics.ml.settings import ScoreSettings
from FLAF.physics.statistics.settings import StatisticsSection
from FLAF.physics.tuples.layout import names_of, systematic_of, variations_of
from FLAF.steps import config_places, filling
from FLAF.steps.planning.plan import Plan

_ANY_BINS = (0.0, 1.0)


class TrialHistograms(NamedTuple):
    """What the histograms of a trial's few events tell about those of the whole dataset."""

    #: The shifts and weight variations, by their names in histograms.
    systematics: tuple[str, ...]
    #: The fitted variables that have a value per object.
    per_object: tuple[str, ...]
    #: The pairs of fitted categories that share events.
    shared: tuple[tuple[str, str], ...]
    #: (variable, numerator, denominator) of each efficiency with events outside its denominator.
    uncontained: tuple[tuple[str, str, str], ...]


def fill_variations(plan: Plan, era: str, dataset: str, sources: Sequence[Path]) -> TrialHistograms:
    """Fill the fitted channels with all variations, into one bin, as the real step would."""
    from FLAF.physics.histograms.fill import fill

    config = plan.config(era)
    _fill_subsamples(plan, era, dataset, sources)
    channels = {c: v for c, v in _channels(plan, era).items() if c in config.categories}
    axes = {"": Axis("0", _ANY_BINS)}
    for name in channels.values():
        with suppress(ConfigError):  # the steps that fit it report that
            axes[name] = Axis(config.variable(name).expression, _ANY_BINS)
    efficiencies = []
    for name in plan.request.variables or config.settings.variables:
        with suppress(ConfigError):
            pairs = config.variable(name).efficiencies.values()
            efficiencies += [(name, *p) for p in pairs if set(p) <= config.categories.keys()]
    needed = [*channels, *(category for _, *pair in efficiencies for category in pair)]
    settings = replace(
        filling.fill_settings(config, config.datasets[dataset], axes),
        categories={name: config.categories[name] for name in needed} or {"all": "true"},
    )
    filled = fill(settings, [sources])
    some = next(iter(filled.values()))
    (process,) = some.processes
    return TrialHistograms(
        names_of(some.variations(process)),
        tuple(name for name, one in filled.items() if one.per_object),
        tuple(pair for pair in permutations(channels, 2) if some.shared_events(*pair)),
        tuple(
            (name, passing, every)
            for name, passing, every in efficiencies
            if some.shared_events(passing, passing) > some.shared_events(passing, every)
        ),
    )


def _fill_subsamples(plan: Plan, era: str, dataset: str, sources: Sequence[Path]) -> None:
    """Try the selections and fake factors that processes.yaml gives a dataset."""
    from FLAF.physics.histograms.subsamples import DatasetFill

    config = plan.config(era)
    settings = filling.fill_settings(config, config.datasets[dataset], {"": Axis("0", _ANY_BINS)})
    if settings.selections or settings.factors:
        try:
            list(DatasetFill(dataset, settings, lambda: [sources]).histograms())
        except MissingColumn as error:
            place = config_places.of_histograms(plan, era, ())[error.column][0]
            raise ConfigError(_absent(place, error.column, _columns(sources)[1])) from None


def histogram_faults(plan: Plan, era: str, sources: Sequence[Path]) -> list[str]:
    """Find the errors in variables and categories that show only on a tuple's columns."""
    stored, shown = _columns(sources)
    config, faults = plan.config(era), []
    # Each variable and cut whose columns exist: where it is written, and what to fill for it.
    fills: list[tuple[ConfigPlace, tuple[str, str]]] = []
    for name in _variables(plan, era):
        with suppress(FlafError):
            texts = config.variable(name).expressions
            # Try two dimensions as their sum: it reads the same columns, of the same lengths.
            text = " + ".join(f"({one})" for one in texts) if len(texts) > 1 else texts[0]
            absent, place = (
                sorted(parse(text).names - stored),
                config_places.of_variable(plan, era, name),
            )
            faults += [_absent(place, one, shown) for one in absent]
            if not absent:
                fills.append((place, (text, "true")))
    with suppress(FlafError):
        for name, text in config.categories.items():
            absent = sorted(parse(text).names - stored)
            for one in absent:
                known = shown if suggest(one, shown) else tuple(config.categories)
                faults += [_absent(place, one, known) for place in config.cut_places[one]]
            if not absent:
                fills.append((config.place("category_definition") / name, ("0", text)))
    # One pass over all is quick, and usually finds nothing.
    if _fill_fault([pair for _, pair in fills], sources):
        for place, pair in fills:
            if fault := _fill_fault([pair], sources):
                faults.append(f"{place}: {fault}")
    return list(dict.fromkeys(faults))


def classifier_faults(
    plan: Plan, era: str, score: ScoreSettings, sources: Sequence[Path]
) -> list[str]:
    stored, shown = _columns(sources)
    written = config_places.of_classifier(plan, era, score)
    absent = sorted(written.keys() - stored)
    return [_absent(place, name, shown) for name in absent for place in written[name]]


def variations_in(sources: Sequence[Path]) -> dict[str, bool | None]:
    """Tell for each variation whether it changes a value, or None if no row was selected."""
    import awkward as ak

    from FLAF.physics.tuples.reader import open_tuples

    found: dict[str, bool | None] = {}
    with open_tuples(sources) as tuples:
        chunk = next(tuples.chunks())
        for name in (*tuples.layout.shifts, *tuples.layout.weight_variations):
            ways = variations_of([name])
            varied = [
                (c, way) for c in tuples.columns for way in ways if way in tuples.variations_of(c)
            ]
            same = all(
                ak.array_equal(chunk.column(*pair), chunk.column(pair[0]), equal_nan=True)
                for pair in varied
            )
            changed = None if varied and not len(chunk) else not same
            found[systematic_of(name)] = found.get(systematic_of(name)) or changed
    return found


def _columns(sources: Sequence[Path]) -> tuple[set[str], tuple[str, ...]]:
    """Return all readable columns, and those of them that are not variations."""
    from FLAF.physics.tuples.reader import open_tuples

    with open_tuples(sources) as tuples:
        return set(tuples.stored), tuples.columns


def _absent(place: ConfigPlace, column: str, known: Collection[str]) -> str:
    near = suggest(column, known) or " A column is stored by @producer.column."
    return f"{place}: there is no column {column!r}.{near}"


def _fill_fault(expressions: Sequence[tuple[str, str]], sources: Sequence[Path]) -> str:
    """Try to fill pairs of a variable and a cut. Return the error message, or "" for none."""
    from FLAF.physics.histograms.fill import fill

    axes = {text: Axis(text, _ANY_BINS) for text, _ in expressions}
    cuts = {f"c{n}": text for n, text in enumerate({text: 0 for _, text in expressions})}
    try:
        fill(FillSettings(axes, cuts, False), [sources] if expressions else [])
    except FlafError as error:
        return str(error)
    return ""


def _variables(plan: Plan, era: str) -> list[str]:
    config = plan.config(era)
    names = list(plan.request.variables or config.settings.variables)
    fitted = config.fitted_variables if _channels(plan, era) else []
    return list(dict.fromkeys([*names, *fitted]))


def _channels(plan: Plan, era: str) -> dict[str, str]:
    """Return the fitted variable of each category, or nothing if the section has a fault."""
    config = plan.config(era)
    if config.values.get("statistics") and not plan.request.variables:
        with suppress(FlafError):
            channels = config.section("statistics", StatisticsSection).channels
            # Where the variable depends on the signal, that of the first one stands for all.
            return {c: v for c, name in channels.items() for v in config.fitted_as(name)[:1]}
    return {}
