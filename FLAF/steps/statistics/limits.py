"""A limit for each signal from its datacard, and the tables and figures of all signals together."""

import json
import re
from dataclasses import asdict, dataclass
from math import fsum, isclose
from typing import Annotated, Any

from FLAF.engine.core.graph import Recipe, Unit, UnitId
from FLAF.engine.runner.context import Context
from FLAF.errors import ConfigError, suggest
from FLAF.physics.plots.settings import Heading
from FLAF.physics.statistics.settings import ScanSection
from FLAF.registry.steps import DATACARDS, LIMITS
from FLAF.steps import presentation
from FLAF.steps.planning.plan import Plan
from FLAF.steps.statistics import cards
from FLAF.steps.statistics.section import section_of

_SUFFIXES = ("csv", "png", "pdf")
_LIMIT_COLUMNS = [*(f"expected_{band:+d}sigma" for band in range(-2, 3)), "observed"]


@dataclass(frozen=True)
class ScanPoints:
    """The points of a meta-process that differ in the scanned parameter only."""

    #: The name of the files, without a suffix.
    stem: str
    caption: str
    #: The value of the parameter, by signal and in rising order.
    values: dict[str, float]
    #: In pb, by signal. None if a point has no single cross section.
    cross_sections: dict[str, float] | None


@dataclass(frozen=True)
class LimitSummary:
    #: The label of each signal.
    titles: Annotated[dict[str, str], "the signals, or their names in processes.yaml"]
    confidence_level: float
    heading: Heading
    scan: ScanSection | None = None
    scans: Annotated[tuple[ScanPoints, ...], "`statistics.scan`, or a cross section"] = ()


def plan_limits(plan: Plan, era: str) -> list[Unit]:
    """Returns a unit for each signal, and last the unit that summarises them."""
    all_cards, section = plan.units(DATACARDS, era), section_of(plan, era)
    folder = plan.folder(LIMITS, era)
    recipe = Recipe(f"{__name__}:fit_limit", 2, section.confidence_level, guess=2)
    limits = [
        Unit(
            card.id._replace(step=LIMITS),
            recipe,
            (folder.join(card.id.key, "limit.json"),),
            [card],
            size=card.size,
        )
        for card in all_cards
    ]
    plan.records.accepted.apply(limits)
    labels = {process.name: process.label for process in presentation.processes_of(plan, era)}
    titles = {card.id.key: labels[card.id.key] for card in all_cards}
    scans = _scans(plan, era, list(titles), section.scan.parameter) if section.scan else ()
    heading = cards.heading_of(plan, era)
    summary = LimitSummary(titles, section.confidence_level, heading, section.scan, scans)
    drawing = Recipe(f"{__name__}:summarise_limits", 1, summary)
    stems = ("limits", *(scan.stem for scan in scans))
    outputs = tuple(folder.join(f"{stem}.{suffix}") for stem in stems for suffix in _SUFFIXES)
    # No process has a name that starts with a dot, so this key is free.
    return [*limits, Unit(UnitId(LIMITS, era, key=".summary"), drawing, outputs, limits)]


def _scans(plan: Plan, era: str, signals: list[str], parameter: str) -> tuple[ScanPoints, ...]:
    points = [one for one in presentation.processes_of(plan, era) if one.name in signals]
    families: dict[tuple[str, ...], dict[str, float]] = {}
    for point in (one for one in points if parameter in one.parameters):
        others = (f"{key} = {value}" for key, value in point.parameters.items() if key != parameter)
        # Dataset names write 125.5 as 125p5, and -1 as m1.
        text = re.sub("^m", "-", point.parameters[parameter]).replace("p", ".")
        if not re.fullmatch(r"-?\d+(\.\d*)?", text):
            raise ConfigError(
                f"global.yaml: statistics.scan: {parameter} of {point.name} is "
                f"{point.parameters[parameter]!r}, which is not a number."
            )
        families.setdefault((str(point.meta_process), *others), {})[point.name] = float(text)
    if not families:
        known = {key for point in points for key in point.parameters}
        raise ConfigError(
            f"global.yaml: statistics.scan: no signal is a point of a meta-process with the "
            f"parameter {parameter!r}.{suggest(parameter, known)}"
        )
    return tuple(
        ScanPoints(
            re.sub(r"[^\w.-]+", "_", "_".join(("scan", *family))),
            ", ".join(family),
            dict(sorted(values.items(), key=lambda item: item[1])),
            _cross_sections(plan, era, list(values)),
        )
        for family, values in families.items()
    )


def _cross_sections(plan: Plan, era: str, signals: list[str]) -> dict[str, float] | None:
    """Returns each signal's cross section, unless one is stitched or differs between eras."""
    found: dict[str, float] = {}
    for config in presentation.configs_of(plan, era):
        for process in (config.processes[name] for name in signals if name in config.processes):
            if process.stitching:
                return None
            if process.datasets:
                total = fsum(map(config.cross_section, process.datasets))
                if not isclose(found.setdefault(process.name, total), total):
                    return None
    return found


def fit_limit(context: Context, confidence_level: float) -> dict[str, Any]:
    """Writes limit.json of one signal."""
    from FLAF.physics.statistics.fitting.limits import asymptotic_limit, open_bands

    (card,) = context.inputs
    likelihood = cards.likelihood_of(card)
    limit = asymptotic_limit(likelihood, confidence_level)
    own = open_bands(limit, likelihood.model)
    about = {"version": 1, "signal": card.id.key, "confidence_level": confidence_level}
    notes = {"notes": list(dict.fromkeys([*own, *card.facts["notes"]]))}
    context.output().write_text(json.dumps(about | asdict(limit) | card.facts | notes, indent=1))
    context.notes += [f"{note}." for note in own]
    return asdict(limit)


def summarise_limits(context: Context, settings: LimitSummary) -> None:
    """Writes the table and the figure of all signals, and those of each scan."""
    from FLAF.physics.statistics.fitting.limits import Limit
    from FLAF.physics.statistics.plots.limits import plot_limits, plot_scan
    from FLAF.physics.statistics.summary import limit_text, write_csv

    level, limits = settings.confidence_level, {i.id.key: Limit(**i.facts) for i in context.inputs}
    table, *plots = (context.output(f"limits.{suffix}") for suffix in _SUFFIXES)
    rows = [[name, *one.expected, one.observed] for name, one in limits.items()]
    write_csv(table, [["signal", *_LIMIT_COLUMNS], *rows])
    titled = [(settings.titles[name], limit) for name, limit in limits.items()]
    plot_limits(titled, level, settings.heading, plots)
    for scan in settings.scans:
        assert settings.scan is not None
        table, *plots = (context.output(f"{scan.stem}.{suffix}") for suffix in _SUFFIXES)
        theory = [scan.cross_sections[name] if scan.cross_sections else 1.0 for name in scan.values]
        scaled = [limits[name].times(unit) for name, unit in zip(scan.values, theory, strict=True)]
        unit = "cross_section_pb" if scan.cross_sections else "signal_strength"
        rows = [
            [name, value, predicted, *one.expected, one.observed]
            for (name, value), predicted, one in zip(
                scan.values.items(), theory, scaled, strict=True
            )
        ]
        write_csv(table, [["signal", settings.scan.parameter, unit, *_LIMIT_COLUMNS], *rows])
        plot_scan(
            list(scan.values.values()),
            scaled,
            theory if scan.cross_sections else None,
            level,
            settings.scan,
            scan.caption,
            settings.heading,
            plots,
        )
    for name, limit in limits.items():
        observed = "blind" if limit.observed is None else f"observed {limit.observed:.3g}"
        low, median, high = (limit_text(one, 3) for one in limit.expected[1:4])
        context.notes.append(
            f"{100 * level:g}% CL upper limit on the strength of {name}: "
            f"expected {median} (68%: {low} to {high}), {observed}."
        )
