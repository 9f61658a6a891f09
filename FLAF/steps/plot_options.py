"""Applies `plots` of global.yaml to an era: stacked signals, category titles and systematics."""

from collections.abc import Collection, Iterable, Iterator
from dataclasses import replace

from FLAF.config.validation import ConfigPlace
from FLAF.physics.plots.settings import PlotSettings, PlotsSection, Style
from FLAF.steps import presentation
from FLAF.steps.config_places import require_known
from FLAF.steps.planning.plan import Plan, per_plan


@per_plan
def section_of(plan: Plan, era: str) -> PlotsSection:
    """Return the `plots` section of an era. Combined eras have that of the first."""
    return presentation.configs_of(plan, era)[0].section("plots", PlotsSection)


def styles_of(plan: Plan, era: str) -> tuple[Style, ...]:
    """Return how each process with `to_plot` is drawn."""
    processes, stacked = presentation.processes_of(plan, era), section_of(plan, era).stack_signals
    signals = [process.name for process in processes if process.kind == "signal"]
    if isinstance(stacked, bool):
        stacked = tuple(signals) if stacked else ()
    require_known(stacked, signals, "signal", _place(plan, era) / "stack_signals")
    return tuple(
        Style(process.name, process.label, process.kind, process.color, process.name in stacked)
        for process in processes
        if process.to_plot
    )


def titles_of(plan: Plan, era: str, categories: Iterable[str]) -> dict[str, str]:
    """Return the captions of those categories that `category_titles` has something for.

    A pair of region and category without a title of its own has their titles on two lines.
    """
    config, titles = presentation.configs_of(plan, era)[0], section_of(plan, era).category_titles
    found = {}
    for name in categories:
        parts = config.category_labels(name)[:0:-1]
        if name in titles:
            found[name] = titles[name]
        elif titles.keys() & parts:
            found[name] = "\n".join(filter(None, (titles.get(part, part) for part in parts)))
    return found


def systematic_plots(
    plan: Plan, era: str, settings: PlotSettings
) -> Iterator[tuple[str, PlotSettings]]:
    """Yield a name and the settings for each comparison that `plots.systematics` asks for."""
    written = section_of(plan, era).systematics
    simulated = {p.name: p for p in presentation.processes_of(plan, era) if p.kind != "data"}
    place = _place(plan, era) / "systematics"
    for name, chosen in (written if isinstance(written, dict) else dict.fromkeys(written)).items():
        place.name("systematic", name)
        require_known(chosen or (), simulated, "simulated process", place / name)
        groups = {f"{name}.{process}": [simulated[process]] for process in chosen or ()}
        backgrounds = [process for process in simulated.values() if process.kind == "background"]
        for key, processes in (groups or {name: backgrounds}).items():
            styles = tuple(Style(one.name, one.label, one.kind) for one in processes)
            yield key, replace(settings, styles=styles, systematic=name, notes=(), signal_scale=1.0)


def check_systematics_exist(plan: Plan, era: str, known: Collection[str]) -> None:
    """Raise ConfigError if `plots.systematics` names one that is not among the `known`."""
    wanted = section_of(plan, era).systematics
    require_known(wanted, known, "systematic", _place(plan, era) / "systematics")


def _place(plan: Plan, era: str) -> ConfigPlace:
    return presentation.configs_of(plan, era)[0].place("plots")
