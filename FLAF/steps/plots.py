"""For each variable, a plot of each category: per era, and for the eras combined."""

from FLAF.engine.core.graph import Recipe, Unit, UnitId
from FLAF.engine.runner.context import Context
from FLAF.physics.plots.settings import PlotSettings, PlotsSection, Style
from FLAF.steps import presentation, sharing, summing
from FLAF.steps.histograms import chosen_variables, histogram_count
from FLAF.steps.planning.plan import Plan

STEP = "HistPlotTask"


def plan_plots(plan: Plan, era: str) -> list[Unit]:
    if not presentation.configs_of(plan, era):
        return []
    names = chosen_variables(plan, era)
    return [_unit(plan, era, name) for name in names if _drawn_in(plan, era, name)]


def _drawn_in(plan: Plan, era: str, name: str) -> list[str]:
    """Return the categories in which all these eras draw a variable."""
    each = [set(c.variable(name).plot_categories) for c in presentation.configs_of(plan, era)]
    return [c for c in presentation.categories_of(plan, era, name) if all(c in own for own in each)]


def _unit(plan: Plan, era: str, name: str) -> Unit:
    config = presentation.configs_of(plan, era)[0]
    categories = _drawn_in(plan, era, name)
    variable, formats = config.variable(name), config.section("plots", PlotsSection).formats
    processes = presentation.processes_of(plan, era)
    # The ratio is not what it seems without one of the backgrounds.
    left_out = ", ".join(p.name for p in processes if p.kind == "background" and not p.to_plot)
    settings = PlotSettings(
        views={
            category: presentation.view_of(plan, era, name, category) for category in categories
        },
        styles=tuple(
            Style(process.name, process.label, process.kind, process.color)
            for process in processes
            if process.to_plot
        ),
        heading=presentation.heading_of(plan, era),
        x_title=variable.x_title,
        y_title=variable.y_title,
        log_x=variable.log_x,
        log_y=variable.log_y,
        max_y_sf=variable.max_y_sf,
        divide_by_bin_width=variable.divide_by_bin_width,
        signal_scale=config.settings.signal_plot_scale,
        notes=presentation.caveats_of(plan, era) + ((f"Without {left_out}",) if left_out else ()),
        overlaps=sharing.overlaps(plan, era),
    )
    folder = plan.merged_store(era, "fs_plots").join("Plots", era, name)
    return Unit(
        UnitId(STEP, era, plan.selection, name),
        Recipe(f"{__name__}:draw_variable", 1, settings, guess=0.5),
        tuple(folder.join(f"{name}_{c}.{suffix}") for c in categories for suffix in formats),
        summing.needs(plan, era, name),
        identity=" ".join(formats),
        size=len(categories) * (1 + 2e-5 * histogram_count(plan, era, name)),
    )


def draw_variable(context: Context, settings: PlotSettings) -> None:
    from FLAF.physics.plots.stack import draw_plot

    views = settings.views
    for category, eras in summing.by_category(context, context.unit.key, settings.overlaps, views):
        stem = f"{context.unit.key}_{category}"
        files = [f for place, f in context.outputs.items() if place.name.rpartition(".")[0] == stem]
        draw_plot(eras.shown(category, views[category]).total(), category, settings, files)
