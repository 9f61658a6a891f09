"""Decides how plots, tables and cards show the results of one era, or of several together."""

from dataclasses import replace

from FLAF.config.era import EraConfig
from FLAF.config.layers import read_globals
from FLAF.config.records import Overrides, Process, Variable
from FLAF.config.settings import read_settings
from FLAF.errors import ConfigError
from FLAF.physics.histograms.settings import View
from FLAF.physics.plots.settings import Heading, PlotsSection, luminosity_label
from FLAF.steps.filling import EVENT_COUNT, shown_in
from FLAF.steps.planning.plan import Plan, per_plan, split_eras
from FLAF.steps.processes import selected_processes

_ENERGY_OF_RUN = {"Run2": 13.0, "Run3": 13.6}


def configs_of(plan: Plan, era: str) -> list[EraConfig]:
    """Return the config of each era in "A+B", except eras with no selected dataset."""
    return [plan.config(one) for one in split_eras(era) if selected_processes(plan, one)]


def categories_of(plan: Plan, era: str, variable: str | None = None) -> list[str]:
    """Return the categories that all the eras have, or those in which all fill a variable."""
    first, *others = (
        (variable and shown_in(plan, config.era, variable)) or config.categories
        for config in configs_of(plan, era)
    )
    return [name for name in first if all(name in other for other in others)]


def processes_of(plan: Plan, era: str) -> list[Process]:
    """Return the processes of all these eras, each as described by the first era that has it."""
    processes: dict[str, Process] = {}
    for config in configs_of(plan, era):
        for name, process in config.processes.items():
            if (processes.setdefault(name, process).kind == "data") != (process.kind == "data"):
                raise ConfigError(
                    f"phys_models.yaml: the process {name!r} is data in only some eras of {era}, "
                    "so they cannot be added. Give data and simulation different names."
                )
    return list(processes.values())


def view_of(plan: Plan, era: str, variable: str, category: str) -> View:
    """Return how a variable is shown in a category.

    Several eras are shown at the edges that all have, and blinded wherever any of them is.
    """
    configs = configs_of(plan, era)
    if len({config.settings.overflow for config in configs}) > 1:
        raise ConfigError(
            f"global.yaml: overflow differs between the eras of {era}, so their sum would not be "
            "what each of them shows. Set it once, in config/global.yaml."
        )
    overflow = configs[0].settings.overflow
    if variable == EVENT_COUNT:
        return View(None, overflow)
    shown = [config.variable(variable, category) for config in configs]
    for config, one in zip(configs, shown, strict=True):
        if category not in (one.categories or (category,)):
            raise ConfigError(
                f"plot/histograms.yaml: {variable} is needed in the category {category} of "
                f"{config.era}, but its `categories` leave that out. Add it there."
            )
    hidden = [config.hidden_by_axis(variable, category) for config in configs]
    x, y = (tuple(sorted({span for one in hidden for span in one[at]})) for at in (0, 1))
    y_edges = _common_edges([one.y for one in shown if one.y])
    protecting = {span for c in configs for span in c.blinding.protecting(variable, category)}
    return View(_common_edges(shown), overflow, x, y_edges, y, tuple(sorted(protecting)))


def common_view(plan: Plan, era: str, variable: str, pair: tuple[str, str]) -> View:
    """Return the view of an efficiency: the denominator's bins, and the blinding of both."""
    numerator, denominator = (view_of(plan, era, variable, category) for category in pair)
    return replace(
        denominator,
        blind=tuple(sorted({*numerator.blind, *denominator.blind})),
        protecting=tuple(sorted({*numerator.protecting, *denominator.protecting})),
    )


def _common_edges(shown: list[Variable]) -> tuple[float, ...] | None:
    edges = shown[0].rebin_edges if shown else ()
    for other in {one.rebin_edges for one in shown} - {edges}:
        rounded = {f"{edge:.12g}" for edge in other}
        edges = tuple(edge for edge in edges if f"{edge:.12g}" in rounded)
    if len(edges) < 2 and len({one.edges for one in shown}) > 1:
        raise ConfigError(
            f"plot/histograms.yaml: {shown[0].name} has different bins in the eras, so they cannot "
            "be added. Give it the same x_bins, or the same x_rebin, in every era."
        )
    return edges if len(edges) > 1 else None


def heading_of(plan: Plan, era: str) -> Heading:
    """Return the heading of plots. It has no luminosity unless every era states its own."""
    configs = configs_of(plan, era)
    eras = [
        (config.settings.luminosity, config.settings.energy or _ENERGY_OF_RUN.get(config.era[:4]))
        for config in configs
        if config.settings.luminosity is not None
    ]
    return Heading(
        configs[0].section("plots", PlotsSection).label,
        luminosity_label(eras) if len(eras) == len(configs) else "",
        has_toys(plan, era),
    )


@per_plan
def has_toys(plan: Plan, era: str) -> bool:
    """Whether one of these eras sets `simulated_toys`, or reuses simulation from one that does."""
    configs = [plan.config(one) for one in split_eras(era)]
    reused = {dataset.reused_from for config in configs for dataset in config.datasets.values()}
    layers = (read_globals(plan.workspace.root, one, Overrides()) for one in reused if one)
    own = (config.settings for config in configs)
    return any(one.simulated_toys for one in (*own, *map(read_settings, layers)))


def caveats_of(plan: Plan, era: str) -> tuple[str, ...]:
    """List the reasons why data and simulation of these eras cannot be compared as they stand."""
    eras = [config.era for config in configs_of(plan, era)]
    caveats = []
    for kind, name in (("data", "data"), ("background", "backgrounds")):
        present = {one: selected_processes(plan, one).values() for one in eras}
        lacking = [one for one in eras if all(process.kind != kind for process in present[one])]
        if 0 < len(lacking) < len(eras):
            caveats.append(f"No {name} for {', '.join(lacking)}")
    return tuple(caveats)
