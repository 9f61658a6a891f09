"""For each variable, a plot of each category: per era, and for the eras combined."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from FLAF.engine.core.fingerprint import digest
from FLAF.engine.core.graph import Recipe, Unit, UnitId
from FLAF.engine.runner.context import Context
from FLAF.physics.plots.settings import PlotSettings, Style, check_log_axis
from FLAF.registry.steps import PLOTS
from FLAF.steps import plot_options, presentation, sharing, summing
from FLAF.steps.histograms import chosen_variables, fingerprint_of, histogram_count
from FLAF.steps.planning.plan import Plan, per_plan, split_eras
from FLAF.steps.processes import estimated_in_only_one, selected_processes

# With more points of one meta-process than this, neither their lines nor the legend can be read.
_MOST_POINTS = 6


def plan_plots(plan: Plan, era: str) -> list[Unit]:
    if not presentation.configs_of(plan, era):
        return []
    return [unit for name in chosen_variables(plan, era) for unit in _units(plan, era, name)]


def _drawn_in(plan: Plan, era: str, name: str) -> list[str]:
    """Return the categories in which all these eras draw a variable."""
    each = [set(c.variable(name).plot_categories) for c in presentation.configs_of(plan, era)]
    return [c for c in presentation.categories_of(plan, era, name) if all(c in own for own in each)]


def _units(plan: Plan, era: str, name: str) -> Iterator[Unit]:
    """Yield the unit of a variable's plots, and one for each systematic and efficiency."""
    variable = presentation.configs_of(plan, era)[0].variable(name)
    if categories := _drawn_in(plan, era, name):
        settings = settings_of(plan, era, name, categories)
        yield _unit(plan, era, name, name, settings)
        if variable.systematics and variable.y is None:
            for key, compared in plot_options.systematic_plots(plan, era, settings):
                yield _unit(plan, era, name, f"{name}.{key}", compared)
    for key, pair in variable.efficiencies.items():
        if set(pair) <= set(presentation.categories_of(plan, era, name)):
            settings = _of_efficiency(plan, era, name, pair)
            yield _unit(plan, era, name, f"{name}.efficiency.{key}", settings, efficiency=True)


def settings_of(plan: Plan, era: str, name: str, categories: list[str]) -> PlotSettings:
    """Return how a variable is drawn in these categories."""
    config = presentation.configs_of(plan, era)[0]
    variable = config.variable(name)
    processes = presentation.processes_of(plan, era)
    views = {category: presentation.view_of(plan, era, name, category) for category in categories}
    for view in views.values() if variable.log_x else ():
        check_log_axis(name, view.rebin or variable.edges)
    for view in views.values() if variable.y and variable.log_y else ():
        check_log_axis(name, view.y_rebin or (0, 1), "y")
    # A background that is not drawn is also missing from the ratio, so the plot names it.
    left_out = ", ".join(p.name for p in processes if p.kind == "background" and not p.to_plot)
    return PlotSettings(
        views=views,
        styles=_styles(plan, era),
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
        titles=plot_options.titles_of(plan, era, categories),
        log_z=variable.log_z,
    )


@per_plan
def _styles(plan: Plan, era: str) -> tuple[Style, ...]:
    """Return the styles to draw. A long scan has only its first, middle and last point."""
    styles = plot_options.styles_of(plan, era)
    lines = {style.process for style in styles if style.role == "signal" and not style.stacked}
    lines &= {name for one in split_eras(era) for name in selected_processes(plan, one)}
    scans: dict[str | None, list[str]] = {}
    for process in presentation.processes_of(plan, era):
        if process.plotted_by_default and process.name in lines:
            scans.setdefault(process.meta_process, []).append(process.name)
    left_out: set[str] = set()
    for name, points in scans.items():
        if len(points) > _MOST_POINTS:
            left_out |= set(points[1:-1]) - {points[len(points) // 2]}
            plan.remark(
                f"Plots show 3 of the {len(points)} points of {name}. To choose them, set "
                "`to_plot` in its meta_setup.",
                topic=("plotted points", name),
            )
    return tuple(style for style in styles if style.process not in left_out)


def _unit(
    plan: Plan,
    era: str,
    variable: str,
    key: str,
    settings: PlotSettings,
    *,
    efficiency: bool = False,
) -> Unit:
    """Return a unit that draws one plot for each category, or else one efficiency.

    Signals that it does not draw are not in its fingerprint, so changing them does not redraw it.
    """
    stems = [key] if efficiency else [f"{key}_{category}" for category in settings.views]
    action = "draw_curve" if efficiency else "draw_variable"
    drawn = {style.process for style in settings.styles}
    every = presentation.processes_of(plan, era)
    read = frozenset(one.name for one in every if one.kind != "signal" or one.name in drawn)
    needs = summing.needs(plan, era, variable)
    lineage = ""
    if len(read) < len(every):
        lineage = digest([fingerprint_of(plan, merger, read) for merger in needs])
    folder = plan.folder(PLOTS, era, variable)
    formats = plot_options.section_of(plan, era).formats
    histograms = histogram_count(plan, era, variable)
    return Unit(
        UnitId(PLOTS, era, plan.selection, key),
        Recipe(f"{__name__}:{action}", 1, settings, guess=0.2),
        tuple(folder.join(f"{stem}.{suffix}") for stem in stems for suffix in formats),
        needs,
        item=read,
        identity=" ".join(formats),
        size=len(stems) * (1 + 2e-5 * histograms * len(read) / len(every)),
        lineage=lineage,
    )


def _of_efficiency(plan: Plan, era: str, name: str, pair: tuple[str, str]) -> PlotSettings:
    view = presentation.common_view(plan, era, name, pair)
    settings = replace(settings_of(plan, era, name, list(pair)), views=dict.fromkeys(pair, view))
    configs = presentation.configs_of(plan, era)
    if lacking := sorted({n for config in configs for n in estimated_in_only_one(config, pair)}):
        styles = tuple(style for style in settings.styles if style.process not in lacking)
        notes = (*settings.notes, f"Without {', '.join(lacking)}")
        settings = replace(settings, styles=styles, notes=notes)
    return settings


def draw_curve(context: Context, settings: PlotSettings) -> None:
    """Draw one efficiency. `settings.views` has its numerator, then its denominator."""
    from FLAF.physics.histograms.efficiency import CategoryPair
    from FLAF.physics.plots.efficiencies import draw_efficiency

    (numerator, view), (denominator, _) = settings.views.items()
    variable = next(iter(context.outputs)).folder.name
    categories = [numerator, denominator]
    eras = summing.inputs(context, variable, settings.overlaps, context.item, categories)
    pair = CategoryPair.of(eras, numerator, denominator, view)
    draw_efficiency(pair, settings, list(context.outputs.values()))


def draw_variable(context: Context, settings: PlotSettings) -> None:
    """Draw one variable in each of its categories."""
    from FLAF.physics.plots.maps import draw_maps
    from FLAF.physics.plots.stack import draw_plot
    from FLAF.physics.plots.systematic import draw_systematic

    draw = draw_systematic if settings.systematic else draw_plot
    files = outputs_by_stem(context)
    variable, views = next(iter(context.outputs)).folder.name, settings.views
    each = summing.by_category(context, variable, settings.overlaps, views, context.item)
    for category, eras in each:
        shown = eras.shown(category, views[category]).total()
        targets = files[f"{context.unit.key}_{category}"]
        (draw if shown.y_edges is None else draw_maps)(shown, category, settings, targets)


def outputs_by_stem(context: Context) -> dict[str, list[Path]]:
    """Return the files of each figure, one for each format, by their name without the suffix."""
    files: dict[str, list[Path]] = {}
    for place, file in context.outputs.items():
        files.setdefault(place.name.rpartition(".")[0], []).append(file)
    return files
