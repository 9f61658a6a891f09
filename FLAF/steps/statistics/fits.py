"""A full fit of each signal's datacard: its results, its tables and its figures.

A signal has a unit for the fit and one for the figures. Where the impacts and toys would take
long, further units compute a share of them each, and the fit's unit collects those.
"""

import json
import sys
from dataclasses import asdict, dataclass, fields, replace
from math import ceil
from typing import Annotated, Any

from FLAF.engine.core.graph import Recipe, Unit, UnitId
from FLAF.engine.runner.context import Context
from FLAF.physics.plots.settings import Heading, PlotSettings, Style
from FLAF.physics.statistics.checks import channel_name
from FLAF.physics.statistics.settings import CardSettings, ChannelSettings, FitSection, FitSettings
from FLAF.registry.steps import DATACARDS, FITS
from FLAF.steps import filling, plot_options, plots, presentation
from FLAF.steps.planning.plan import Plan
from FLAF.steps.statistics import cards
from FLAF.steps.statistics.section import section_of

RESULTS = "fit.json"

_RESULT_FILES = (RESULTS, "fit.txt", "parameters.csv", "yields.csv")
# Work of about this many seconds is worth a unit of its own.
_SECONDS_PER_SHARE = 120


@dataclass(frozen=True)
class FitPlan:
    settings: FitSettings
    #: For each pre-fit and post-fit plot, the channels that are added up in it.
    sums: Annotated[dict[str, tuple[str, ...]], "`statistics.channels`"]


@dataclass(frozen=True)
class FitFigures:
    heading: Heading
    #: The settings of the pre-fit and post-fit plots, by category or channel.
    stacks: Annotated[dict[str, PlotSettings], "plot/histograms.yaml, or a process's style"]


def plan_fits(plan: Plan, era: str) -> list[Unit]:
    section = section_of(plan, era).fit or FitSection()
    chosen = [c for c in plan.units(DATACARDS, era) if c.id.key in (section.signals or [c.id.key])]
    return [unit for card in chosen for unit in _units(plan, era, section, card)]


def _units(plan: Plan, era: str, section: FitSection, card: Unit) -> list[Unit]:
    assert card.recipe and isinstance(card.recipe.settings, CardSettings)
    model, signal = card.recipe.settings, card.id.key
    folder = plan.folder(FITS, era, signal)
    settings = FitSettings(**{one.name: getattr(section, one.name) for one in fields(FitSettings)})
    seconds = _seconds(plan, era, model, settings, card)
    count = section.units or ceil(seconds / _SECONDS_PER_SHARE)
    recipe = Recipe(f"{__name__}:fit_share", 1, settings)
    shares = [
        Unit(
            UnitId(FITS, era, key=f"{signal}.share{number}"),
            recipe,
            (folder.join(f"share{number}.json"),),
            [card],
            item=(number, count),
            identity=f"{number} of {count}",
            size=card.size + seconds / count,
        )
        for number in range(count if count > 1 else 0)
    ]
    plan.records.accepted.apply(shares)

    sums: dict[str, tuple[str, ...]] = {}
    for channel in model.channels:
        sums[channel.category] = (*sums.get(channel.category, ()), channel_name(channel))
    if len(sums) < len(model.channels):
        sums |= {n: (n,) for n in map(channel_name, model.channels) if n not in sums}
    fit = Unit(
        UnitId(FITS, era, key=signal),
        Recipe(f"{__name__}:write_fit", 1, FitPlan(settings, sums)),
        tuple(map(folder.join, _RESULT_FILES)),
        [card, *shares],
        size=5 * card.size + (0 if shares else seconds),
    )
    plan.records.accepted.apply([fit])

    stacks = {}
    for channel in model.channels:
        stacks[channel.category] = _stack(plan, era, channel, signal)
        if section.plot_eras and channel_name(channel) in sums:
            stacks[channel_name(channel)] = _stack(plan, channel.era, channel, signal)
    stems = ["scan", *["impacts"] * settings.impacts, "correlation"]
    stems += ["goodness_of_fit"] * bool(settings.toys)
    stems += [f"{when}_{name}" for name in stacks for when in ("prefit", "postfit")]
    formats = plot_options.section_of(plan, era).formats
    figures = Unit(
        UnitId(FITS, era, key=f"{signal}.plots"),
        Recipe(
            f"{__name__}:draw_fit", 1, FitFigures(cards.heading_of(plan, era), stacks), guess=0.3
        ),
        tuple(folder.join(f"{stem}.{suffix}") for stem in stems for suffix in formats),
        [fit],
        identity=" ".join(formats),
        size=len(stems),
    )
    return [*shares, fit, figures]


def _seconds(plan: Plan, era: str, model: CardSettings, settings: FitSettings, card: Unit) -> float:
    """Estimates how long the impacts and toys take, from the size of the card."""
    shapes = max(map(filling.variation_count, presentation.configs_of(plan, era))) // 2
    nuisances = shapes + len(model.lnN) + len(model.free_normalisations)
    one_evaluation = 4e-4 + 5e-8 * (card.size - 1) / cards.SECONDS_PER_TEMPLATE
    return one_evaluation * (1 + 70 * nuisances * settings.impacts + 25 * settings.toys)


def _stack(plan: Plan, era: str, channel: ChannelSettings, signal: str) -> PlotSettings:
    """Returns the settings of a pre-fit or post-fit plot, which shows just the card's processes."""
    variable, category = channel.variable, channel.category
    usual = plots.settings_of(plan, era, variable, [category])
    styles = tuple(
        Style(process.name, process.label, process.kind, process.color)
        for process in presentation.processes_of(plan, era)
        if process.kind != "signal" or process.name == signal
    )
    usual = replace(usual, x_title=usual.x_title or variable)
    if presentation.configs_of(plan, era)[0].variable(variable).y is not None:
        usual = replace(usual, x_title=f"Bin of {variable}", y_title=None, log_x=False)
    heading = cards.heading_of(plan, era)
    return replace(usual, views={}, styles=styles, heading=heading, notes=(), overlaps=())


def _log_progress(title: str, done: int, count: int) -> None:
    """Writes a line to the job's log at every tenth of a long piece of work."""
    if count >= 20 and done * 10 // count > (done - 1) * 10 // count:
        print(f"{title}: {done} of {count}", file=sys.stderr, flush=True)


def fit_share(context: Context, settings: FitSettings) -> None:
    from FLAF.physics.statistics.fitting.results import best_fit, compute_share

    fit = best_fit(cards.likelihood_of(context.inputs[0]), settings)
    number, count = context.item
    share = compute_share(fit, settings, number, count, _log_progress)
    context.output().write_text(json.dumps(asdict(share)))


def write_fit(context: Context, plan: FitPlan) -> None:
    """Fits a card, and writes the results and their tables."""
    from pydantic import TypeAdapter

    from FLAF.physics.statistics import summary
    from FLAF.physics.statistics.fitting.results import FitShare, complete_fit

    card, *others = context.inputs
    likelihood = cards.likelihood_of(card)
    shares = [TypeAdapter(FitShare).validate_json(one.path().read_bytes()) for one in others]
    # A channel in which nothing is expected is not in the card.
    present = {channel.name for channel in likelihood.model.channels}
    sums = {
        key: own for key, names in plan.sums.items() if (own := [n for n in names if n in present])
    }
    fit = complete_fit(likelihood, plan.settings, shares, sums, _log_progress)
    results: dict[str, Any] = {"version": 1, "signal": card.id.key, **asdict(fit)}
    results["notes"] = list(dict.fromkeys([*fit.notes, *card.facts["notes"]]))
    document, text, parameters, yields = map(context.output, _RESULT_FILES)
    document.write_text(json.dumps(results))
    text.write_text(summary.as_text(results), encoding="utf-8")
    summary.write_parameters(results, parameters)
    summary.write_yields(results, yields)
    data = "Asimov data" if fit.blind else "data"
    context.notes.append(
        f"Strength of {card.id.key}, fitted to {data}: {summary.strength_text(results)}."
    )
    context.notes += [f"The fit of {card.id.key}: {note}." for note in fit.notes[:3]]


def draw_fit(context: Context, settings: FitFigures) -> None:
    from FLAF.physics.statistics.plots.fits import FIGURES, plot_prediction

    results = json.loads(context.inputs[0].path(RESULTS).read_bytes())
    for stem, files in plots.outputs_by_stem(context).items():
        if stem in FIGURES:
            FIGURES[stem](results, settings.heading, files)
        else:
            when, _, name = stem.partition("_")
            plot_prediction(results, name, when, settings.stacks[name], files)
