"""Finds the tuples of FLAF 0.1.0 that are wrong, so that all others can stay fresh.

That release did not make the checks in `dataset_checks`. So the first run after an upgrade opens
one input file of each finished dataset, or all of a skim, and applies today's checks, once.
Tuples in which only the `pdf` variation is wrong stay fresh, but using that variation is refused.
"""

import json
import re
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, cast

from FLAF.engine.core.fingerprint import digest
from FLAF.engine.core.freshness import Freshness
from FLAF.engine.core.graph import Place, Unit
from FLAF.engine.records.receipts import read_receipt
from FLAF.engine.storage.catalogue.opening import open_input
from FLAF.engine.storage.catalogue.records import InputFile
from FLAF.engine.storage.contract import closing_source
from FLAF.engine.storage.local import write_atomically
from FLAF.engine.storage.locations import ask_each, open_file
from FLAF.errors import (
    ConfigError,
    FlafError,
    FormatError,
    InputError,
    StorageError,
    StorageUnavailable,
)
from FLAF.physics.histograms.settings import FillSettings
from FLAF.physics.tuples.dataset_checks import ALL_MODELS, Answers, checked_total
from FLAF.physics.tuples.layout import Layout, set_of, variations_of
from FLAF.physics.tuples.settings import TupleSettings
from FLAF.physics.tuples.summary import Summary
from FLAF.registry.steps import INPUT_FILES, MERGED_TUPLES, TUPLES
from FLAF.steps.planning.plan import Plan, per_plan
from FLAF.steps.tuples import TupleItem

_PDF = re.compile("(?!.*alpha).*pdf", re.IGNORECASE)


def check_once(plan: Plan, tuples: Sequence[Unit], answers: Answers) -> None:
    """Stop if a dataset's finished `tuples` fail a check that their release did not make.

    A pass is recorded and never repeated. A read-only plan opens no input: it reports what a run
    has found.
    """
    _, era, dataset, _ = tuples[0].id
    if answers.gen_model not in (None, ALL_MODELS):
        return  # 0.1.0 made no such tuples
    path = _result_file(plan, era, dataset)
    found = _read_result(path) or {"fault": "not checked yet", "of": ""}
    if found.get("has_old_tuples", True):
        _remark_on_pdf(plan, tuples)
    if not found["fault"]:
        return
    state = digest([answers, [unit.fingerprint for unit in tuples]])
    if found["of"] != state:
        verdicts = plan.records.listings.judge(tuples)
        if any(verdict.state is Freshness.UNKNOWN for verdict in verdicts.values()):
            return
        done = [unit for unit in tuples if verdicts[unit.id].done]
        if plan.read_only:
            if done:
                plan.remark(
                    f"{era}: the next run checks the finished tuples for miscounted inputs."
                )
            return
        try:
            found = {"fault": _fault_of(plan, done, answers) if done else "", "of": state}
            found["has_old_tuples"] = bool(done)
        except (InputError, StorageError) as error:
            plan.remark(f"The tuples of {dataset} {era} could not be checked yet. {error}")
            return
        write_atomically(path, json.dumps(found).encode())
    if found["fault"]:
        raise ConfigError(found["fault"])


def _result_file(plan: Plan, era: str, name: str) -> Path:
    """Return where a check's result is kept. Its key "of" is a digest of what was checked."""
    return plan.workspace.job_folder(INPUT_FILES, era) / "checked" / f"{name}.json"


def _read_result(path: Path) -> dict[str, Any]:
    try:
        return dict(json.loads(path.read_bytes()))
    except (FileNotFoundError, ValueError):
        return {}


def refuse_old_pdf(plan: Plan, units: Iterable[Unit], variation: str | None = None) -> None:
    """Stop if any of `units` fills, or would fill, the wrong `pdf` variation of 0.1.0.

    Pass all units that a result is made from. The tuples may be the plan's own or borrowed.
    If `variation` is given, by its name in histograms, stop only if it is the wrong one.
    """
    fills: dict[tuple[str, str], tuple[FillSettings, dict[Unit, None]]] = {}
    for unit in units:
        settings = unit.recipe and unit.recipe.settings
        if not isinstance(settings, FillSettings) or not settings.variations:
            continue
        if any(axis.variations for axis in settings.variables.values()):
            _, tuples = fills.setdefault((unit.id.era, unit.id.dataset), (settings, {}))
            tuples |= dict.fromkeys(unit.needs)
    for settings, tuples in fills.values():
        for name, refusal in _refusals(plan, tuples):
            is_read = variation in (None, *variations_of([settings.renamed.get(name, name)]))
            if is_read and name not in settings.omitted:
                raise refusal


def refuse_old_pdf_weights(plan: Plan, tuples: Iterable[Unit], variation: str) -> None:
    """Stop if `variation`, as one dataset's `tuples` name it, is the `pdf` of 0.1.0."""
    for name, refusal in _refusals(plan, tuples):
        if variation in variations_of([name]):
            raise refusal


def _refusals(plan: Plan, tuples: Iterable[Unit]) -> Iterator[tuple[str, ConfigError]]:
    """Yield each wrong variation of one dataset's tuples, with the error for using it."""
    merged = tuple(unit for unit in tuples if unit.id.step == MERGED_TUPLES)
    for name in _old_pdf_in(plan, merged):
        _, era, dataset, _ = merged[0].id
        message = (
            f"The tuples of {dataset} {era} in {merged[0].outputs[0].folder} are from "
            f"FLAF 0.1.0, whose `{name}` uncertainty can be wrong by a factor of ten. To get "
            "the right one, make the tuples again under a new --version; your producer needs "
            "no change. To go on without a PDF uncertainty, put "
            f"`{name}: {{ processes: [] }}` under `norm` in config/weights.yaml, and run again."
        )
        yield name, ConfigError(message)


@per_plan
def _old_pdf_in(plan: Plan, merged: tuple[Unit, ...]) -> list[str]:
    """Return the variations that are the `pdf` of 0.1.0 in a dataset's tuples, if they are made."""
    _, era, dataset, _ = merged[0].id
    uses_lhe_pdf = _calls_lhe_pdf(plan, era)
    # The producer's code says nothing about borrowed or --accept-stale tuples, so check those.
    if per_file := [need for unit in merged for need in unit.needs if need.id.step == TUPLES]:
        may_call = uses_lhe_pdf or plan.records.accepted.applied
        if not may_call or not _read_result(_result_file(plan, era, dataset)).get(
            "has_old_tuples", True
        ):
            return []
    verdicts = plan.records.listings.judge([*merged, *per_file])
    for verdict in verdicts.values():
        if verdict.state is Freshness.UNKNOWN:
            raise StorageUnavailable(f"The tuples of {dataset} cannot be checked. {verdict.reason}")
    stored = [unit for unit in merged if verdicts[unit.id].state is Freshness.FRESH]
    if len(stored) < len(merged):
        stored += [unit for unit in per_file if verdicts[unit.id].state is Freshness.FRESH]

    path = _result_file(plan, era, f"pdf/{dataset}")
    state = digest([uses_lhe_pdf, [unit.fingerprint for unit in stored]])
    if (found := _read_result(path)).get("of") != state:
        layouts = ask_each(
            _layout_of, [u.outputs[0] for u in _may_be_old(plan, stored, uses_lhe_pdf)]
        )
        names = {name for layout in layouts for name in _per_event_pdf(layout, uses_lhe_pdf)}
        found = {"of": state, "names": sorted(names)}
        if not plan.read_only:
            write_atomically(path, json.dumps(found).encode())
    return list(found["names"])


def _may_be_old(plan: Plan, stored: list[Unit], uses_lhe_pdf: bool) -> list[Unit]:
    """Return the tuples to open, since they may be from 0.1.0 or merged from such tuples."""
    listings = plan.records.listings
    merged = [unit for unit in stored if unit.id.step == MERGED_TUPLES]
    per_file = (unit for unit in stored if unit.id.step == TUPLES)
    old = next((unit for unit in per_file if _is_old(listings.receipts(unit)[0])), None)
    if merged and not uses_lhe_pdf:
        _, era, dataset, _ = merged[0].id
        folder = plan.folder(TUPLES, era, dataset, version=plan.request.ana_tuple_version)
        names = list(listings.folder(folder).receipts.values())[:1]
        receipts = [listings.receipts(merged[0])[0], *(folder.join(str(n[0])) for n in names)]
        merged = merged if any(map(_is_old, receipts)) else []
    return merged + ([old] if old else [])


def _is_old(receipt: Place) -> bool:
    # Only receipts of 0.1.0 lack "models", the list of the points of a signal scan.
    return "models" not in read_receipt(receipt).facts


def _layout_of(place: Place) -> Layout:
    from FLAF.physics.tuples.reader import open_tuples

    with (
        closing_source(open_file(place)) as source,
        open_tuples([source]) as tuples,
    ):
        return tuples.layout


def _per_event_pdf(layout: Layout, uses_lhe_pdf: bool) -> list[str]:
    """Find the old `pdf`, which has an Up and a Down where today's `lhe_pdf` gives members.

    A producer that calls `lhe_pdf` may have renamed the variation. Otherwise it is recognised
    only by the names `pdf` and `alphaS` together, since the analyst may have a `pdf` of their own.
    """
    sets = (set_of(name) for name in layout.weight_variations)
    with_members = {one.systematic for one in sets if one and one.combine != "envelope"}
    plain = [name for name in layout.weight_variations if not set_of(name)]
    if with_members:
        return [name for name in plain if name in with_members]
    if "pdf" in plain:
        return ["pdf"] if uses_lhe_pdf or "alphaS" in plain else []
    return list(filter(_PDF.match, plain)) if uses_lhe_pdf else []


def _calls_lhe_pdf(plan: Plan, era: str) -> bool:
    try:
        file = plan.config(era).settings.ana_tuple_def
        sources = plan.records.library.program(file).sources if file else ()
    except FlafError:
        return False  # a run on borrowed tuples needs no producer
    imported = (name.rpartition(".")[2] for source in sources for _, name in source.imports)
    return "lhe_pdf" in imported or any("lhe_pdf" in one.attributes | one.calls for one in sources)


def _remark_on_pdf(plan: Plan, tuples: Sequence[Unit]) -> None:
    """Warn that tuples hold the `pdf` of 0.1.0, since users may read it without FLAF."""
    era, listings = tuples[0].id.era, plan.records.listings
    assert tuples[0].recipe
    varied = cast(TupleSettings, tuples[0].recipe.settings).variations
    # Warn for only one dataset, so that the receipts of the others need not be read.
    warned = plan.once(("old pdf", era), list[str])
    if warned or not varied or not _calls_lhe_pdf(plan, era):
        return
    verdicts = listings.judge(tuples)
    done = [unit for unit in tuples if verdicts[unit.id].done]
    for unit in dict.fromkeys(done[:1] + done[-1:]):
        with suppress(FormatError, StorageError):  # the steps that need the receipt report that
            if _is_old(listings.receipts(unit)[0]):
                warned.append(unit.id.dataset)
    if warned:
        plan.remark(
            f"{era}: DO NOT USE the `pdf` weights in the tuples of this version, such as those of "
            f"{warned[0]}. They were made by FLAF 0.1.0, whose lhe_pdf can be wrong by a factor of "
            "ten. All else in them is valid. To get the right ones, run with a new --version."
        )


def _fault_of(plan: Plan, done: Sequence[Unit], answers: Answers) -> str:
    """The message of the first check that fails, or "" if all pass."""
    assert done[0].recipe
    settings = cast(TupleSettings, done[0].recipe.settings)
    if settings.is_data:
        opened, summaries = done, list(map(Summary.from_dict, plan.facts(done)))
    else:
        # Any file of a skim may repeat a Runs entry.
        opened = done if answers.normalization == "runs" else [max(done, key=lambda u: u.size)]
        try:
            with ThreadPoolExecutor(8) as pool:
                summaries = list(pool.map(partial(_summary_of_input, settings), opened))
        except ConfigError as error:
            return str(error)
    # The rest of an unfinished dataset may have the certified runs, or the trigger.
    whole = len(done) == len(plan.units(*done[0].id[:3]))
    files = {
        _file_of(unit).name: replace(one, absent_triggers={}, partial=one.partial or not whole)
        for unit, one in zip(opened, summaries, strict=True)
    }
    try:
        checked_total(settings.dataset, files, answers)
    except (ConfigError, InputError) as error:
        return str(error)
    return ""


def _file_of(unit: Unit) -> InputFile:
    return cast(TupleItem, unit.item).file


def _summary_of_input(settings: TupleSettings, unit: Unit) -> Summary:
    """Return what the Runs and Events trees of a simulated input file say of its generator."""
    from FLAF.physics.events.nanoaod import open_events
    from FLAF.physics.tuples.generator import Bookkeeper

    file = _file_of(unit)
    with (
        closing_source(open_input(file)) as source,
        open_events(source, file.name, settings.tree) as (directory, events),
        events.file.decoding(),
    ):
        book = Bookkeeper(settings, directory, events.tree, file.name)
    return Summary(models=book.models, runs_record=book.runs_record)
