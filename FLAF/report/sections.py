"""Collects the current plots, tables and limits, and the reasons why the others are not shown."""

import io
from base64 import b64encode
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from PIL import Image

from FLAF.engine.core.freshness import Freshness
from FLAF.engine.core.graph import Place, Unit, UnitId, closure
from FLAF.errors import ConfigError, FlafError, FormatError
from FLAF.physics.statistics.summary import key_figures
from FLAF.physics.tables.formats import Table
from FLAF.registry.steps import FITS, LIMITS, PLOTS, TABLES
from FLAF.status import reading
from FLAF.status.stages import Stages
from FLAF.status.versions import stages_of
from FLAF.steps.old_tuples import refuse_old_pdf
from FLAF.steps.planning.plan import Plan, split_eras
from FLAF.steps.statistics import fits

#: Up to this size, a page can still be sent as a mail attachment.
MAX_PICTURE_BYTES = 15_000_000
#: In the order of preference. Browsers run no script of an SVG that is shown as an image.
_MEDIA = {"png": "image/webp", "svg": "image/svg+xml", "pdf": "application/pdf"}
_WEBP_LIMIT = 16383  # pixels a side
_MOST_FIT_PICTURES = 60
_TABLES = ("yields", "cutflow", "lumi_sections")


class Picture(NamedTuple):
    caption: str
    file: str
    media: str
    base64: str


class Omission(NamedTuple):
    """A reason why some results are not shown."""

    state: str
    reasons: tuple[str, ...] = ()


@dataclass
class ResultSection:
    """One kind of result for one era, single or combined."""

    #: The variables or signals that are not shown, by the reason.
    omissions: dict[Omission, list[str]] = field(default_factory=dict)
    pictures: list[Picture] = field(default_factory=list)
    #: Current plots for which the page has no room, and where they are.
    left_out: int = 0
    folder: str = ""
    tables: dict[str, Table] = field(default_factory=dict)
    limits: list[dict[str, Any]] = field(default_factory=list)
    #: The content of each fit.json, with its main results as text under "key_figures".
    fits: list[dict[str, Any]] = field(default_factory=list)


def find_results(
    stages: Stages, reasons: Mapping[UnitId, list[str]], max_plots: int
) -> dict[str, dict[str, ResultSection]]:
    """Return the "limits", "fits", "tables" and "plots" by era. Combined eras come first."""
    if stages.plan is None:
        return {"limits": {}, "fits": {}, "tables": {}, "plots": {}}
    reader = _SectionReader(stages.plan, stages, reasons, max_plots)
    return {
        "limits": reader.sections(LIMITS, reader.add_limit),
        "fits": reader.sections(FITS, reader.add_fit),
        "tables": reader.sections(TABLES, reader.add_tables),
        "plots": reader.sections(PLOTS, reader.add_plots),
    }


@dataclass
class _SectionReader:
    plan: Plan
    stages: Stages
    reasons: Mapping[UnitId, list[str]]
    plots_left: int
    bytes_left: int = MAX_PICTURE_BYTES

    def sections(
        self, step: str, add: Callable[[ResultSection, Unit], None]
    ) -> dict[str, ResultSection]:
        sections = {era: ResultSection() for era in self._eras(step)}
        for era, section in sections.items():
            try:
                if fault := self.stages.faults.get((step, era)):
                    raise FlafError(fault)
                units = self.plan.units(step, era)
                # Check all units at once first, since that is quicker and usually finds nothing.
                some_wrong = self._old_pdf_weights(units)
            except FlafError as error:
                section.omissions[Omission("cannot be planned", (str(error),))] = []
                continue
            self.plan.records.listings.judge(units)
            for unit in units:
                try:
                    if not (
                        omission := (some_wrong and self._old_pdf_weights([unit]))
                        or self._not_current(unit)
                    ):
                        add(section, unit)
                except FlafError as error:
                    omission = Omission("unreadable", (str(error),))
                if omission:
                    section.omissions.setdefault(omission, []).extend(
                        filter(None, [unit.id.key.lstrip(".")])
                    )
        return sections

    def add_limit(self, section: ResultSection, unit: Unit) -> None:
        if len(unit.outputs) == 1:
            section.limits.append(reading.read_json(self.plan, unit))
            return
        for caption, place in _one_format(unit.outputs).items():
            section.pictures.append(self._picture(unit, place, caption))

    def add_fit(self, section: ResultSection, unit: Unit) -> None:
        if unit.outputs[0].name == fits.RESULTS:
            results = reading.read_json(self.plan, unit)
            section.fits.append(results | {"key_figures": key_figures(results)})
        elif not unit.outputs[0].name.endswith(".json"):
            section.folder = str(unit.outputs[0].folder.folder)
            for stem, place in _one_format(unit.outputs).items():
                # A scan's many fits must leave room for the plots of the histograms.
                if len(section.pictures) >= _MOST_FIT_PICTURES:
                    section.left_out += 1
                    continue
                section.pictures.append(self._picture(unit, place, f"{place.folder.name} · {stem}"))

    def add_tables(self, section: ResultSection, unit: Unit) -> None:
        written = {place.name for place in unit.outputs}
        section.folder = str(unit.outputs[0].folder)
        section.tables = {
            stem: reading.read_table(self.plan, unit, stem)
            for stem in _TABLES
            if f"{stem}.json" in written
        }

    def add_plots(self, section: ResultSection, unit: Unit) -> None:
        section.folder = str(unit.outputs[0].folder.folder)
        for stem, place in _one_format(unit.outputs).items():
            if self.plots_left <= 0 or self.bytes_left <= 0:
                section.left_out += 1
                continue
            caption = stem.replace(f"{unit.id.key}_", f"{unit.id.key} · ", 1)
            section.pictures.append(self._picture(unit, place, caption))
            self.plots_left -= 1

    def _eras(self, step: str) -> list[str]:
        """List the requested eras, and each other combination of them that has been run."""
        planned = [era for name, era in (*self.stages.units, *self.stages.faults) if name == step]
        recorded = stages_of(self.plan.workspace, self.plan.eras) if planned else []
        others = [
            era
            for name, era in recorded
            if name == step and set(split_eras(era)) <= set(self.plan.eras)
        ]
        return sorted({*planned, *others}, key=lambda era: (-len(split_eras(era)), era))

    def _old_pdf_weights(self, units: Sequence[Unit]) -> Omission | None:
        try:
            refuse_old_pdf(self.plan, closure(units).values())
        except ConfigError as error:
            return Omission("wrong", (str(error),))
        return None

    def _not_current(self, unit: Unit) -> Omission | None:
        verdict = self.plan.records.listings.verdict(unit)
        if verdict.state is Freshness.FRESH:
            risky = reading.may_unblind(self.plan, unit)
            return Omission("stale", (reading.OLD_BLINDING,)) if risky else None
        traced = self.reasons.get(unit.id) if verdict.state is Freshness.STALE else None
        return Omission(verdict.state.value, tuple(traced or [verdict.reason]))

    def _picture(self, unit: Unit, place: Place, caption: str) -> Picture:
        content = reading.read_output(self.plan, unit, place)
        suffix = place.name.rpartition(".")[2]
        text = b64encode(_as_webp(content, place) if suffix == "png" else content).decode()
        self.bytes_left -= len(text)
        return Picture(caption, place.name, _MEDIA[suffix], text)


def _one_format(outputs: Sequence[Place]) -> dict[str, Place]:
    """Choose the best file of each figure, and give it by its name without the suffix."""
    named = {tuple(place.name.rsplit(".", 1)): place for place in outputs}
    suffix = next(suffix for suffix in _MEDIA if any(suffix == own for _, own in named))
    return {stem: place for (stem, own), place in named.items() if own == suffix}


def _as_webp(png: bytes, place: Place) -> bytes:
    """Convert a PNG to lossless WebP, which takes a third of the bytes."""
    smaller = io.BytesIO()
    try:
        image = Image.open(io.BytesIO(png)).convert("RGB")
        image.thumbnail((_WEBP_LIMIT, _WEBP_LIMIT))
        image.save(smaller, "webp", lossless=True, method=1)
    except (OSError, SyntaxError, ValueError):
        raise FormatError(f"{place} is damaged. Delete it, and it will be drawn again.") from None
    return smaller.getvalue()
