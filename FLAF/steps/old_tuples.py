"""Finds the tuples of FLAF 0.1.0 that are wrong, so that all others can stay fresh.

That release did not look at what `dataset_checks` needs. So the first run after an upgrade opens
one input file of each finished dataset, or all of a skim, and applies today's checks, once.
"""

import json
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace
from typing import cast

from FLAF.engine.core.fingerprint import digest
from FLAF.engine.core.freshness import Freshness
from FLAF.engine.core.graph import Unit
from FLAF.engine.records.receipts import read_receipt
from FLAF.engine.storage.catalogue.opening import open_input
from FLAF.engine.storage.catalogue.records import InputFile
from FLAF.engine.storage.contract import closing_source
from FLAF.engine.storage.local import write_atomically
from FLAF.engine.storage.locations import ask_each
from FLAF.errors import ConfigError, FormatError, InputError, StorageError
from FLAF.physics.producer.settings import TupleSettings
from FLAF.physics.tuples.dataset_checks import ALL_MODELS, Answers, checked_total
from FLAF.physics.tuples.summary import Summary
from FLAF.steps.planning.plan import Plan
from FLAF.steps.tuples import TupleItem


def check_once(plan: Plan, tuples: Sequence[Unit], answers: Answers) -> None:
    """Stop if a dataset's finished `tuples` fail a check that their release did not make.

    A pass is recorded and never repeated. A read-only plan opens no input: it reports what a run
    has found.
    """
    _, era, dataset, _ = tuples[0].id
    if answers.gen_model not in (None, ALL_MODELS):
        return  # 0.1.0 made no such tuples
    note = plan.workspace.job_folder("InputFileTask", era) / "checked" / f"{dataset}.json"
    try:
        found = json.loads(note.read_bytes())
    except (FileNotFoundError, ValueError):
        found = {"fault": "not checked yet", "of": ""}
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
                plan.remark(f"{era}: the next run checks the tuples of FLAF 0.1.0 for miscounts.")
            return
        try:
            found = {"fault": _fault_of(plan, done, answers) if done else "", "of": state}
            found["has_old_tuples"] = bool(done)
        except (InputError, StorageError) as error:
            plan.remark(f"The tuples of {dataset} {era} could not be checked yet. {error}")
            return
        write_atomically(note, json.dumps(found).encode())
    if found["fault"]:
        raise ConfigError(found["fault"])


def may_have_old_pdf(plan: Plan, era: str) -> bool:
    """Return whether an era's tuples may hold the `pdf` variation of 0.1.0.

    The release of another version's tuples is not known here. Their histograms tell.
    """
    if not _calls_lhe_pdf(plan, era):
        return False
    if plan.request.ana_tuple_version is not None:
        return True
    # Planning the file lists checks the tuples.
    plan.selected("AnaTupleFileListTask", era)
    return bool(plan.once(("old pdf", era), list[str]))


def _calls_lhe_pdf(plan: Plan, era: str) -> bool:
    file = plan.config(era).settings.ana_tuple_def
    sources = plan.records.library.program(file).sources if file else ()
    return any("lhe_pdf" in source.calls for source in sources)


def _remark_on_pdf(plan: Plan, tuples: Sequence[Unit]) -> None:
    """Warn on every run if tuples hold the `pdf` variation of 0.1.0, which had no members."""
    era, listings = tuples[0].id.era, plan.records.listings
    assert tuples[0].recipe
    varied = cast(TupleSettings, tuples[0].recipe.settings).variations
    # One dataset is enough to tell, which spares the receipts of the others.
    told = plan.once(("old pdf", era), list[str])
    if told or not varied or not _calls_lhe_pdf(plan, era):
        return
    verdicts = listings.judge(tuples)
    done = [unit for unit in tuples if verdicts[unit.id].done]
    for unit in dict.fromkeys(done[:1] + done[-1:]):
        with suppress(FormatError, StorageError):  # the steps that need the receipt report that
            # Every later release notes the models of a signal scan, even if there are none.
            if "models" not in read_receipt(listings.receipts(unit)[0]).facts:
                told.append(unit.id.dataset)
    if told:
        plan.remark(
            f"{era}: DO NOT USE the `pdf` uncertainty of this version. Its tuples, such as those "
            f"of {told[0]}, were made by FLAF 0.1.0, whose lhe_pdf can be wrong by a factor of "
            "ten. All else in them is valid. To get the right one, run with a new --version; the "
            "code of your producer needs no change."
        )


def _fault_of(plan: Plan, done: Sequence[Unit], answers: Answers) -> str:
    """The message of the first check that fails, or "" if all pass."""
    assert done[0].recipe
    settings = cast(TupleSettings, done[0].recipe.settings)
    # Any file of a skim may repeat a Runs entry.
    looked_at = done if answers.normalization == "runs" else [max(done, key=lambda unit: unit.size)]
    summaries = dict.fromkeys(looked_at, Summary())
    if settings.is_data:
        receipts = [plan.records.listings.receipts(unit)[0] for unit in done]
        facts = ask_each(lambda place: read_receipt(place).facts, receipts)
        summaries = dict(zip(done, map(Summary.from_dict, facts), strict=True))
    try:
        if not settings.is_data:
            with ThreadPoolExecutor(8) as pool:
                seen = pool.map(lambda u: _looked_at(u, summaries[u], settings), looked_at)
                summaries.update(zip(looked_at, list(seen), strict=True))
    except ConfigError as error:
        return str(error)
    # The rest of an unfinished dataset may have the certified runs, or the trigger.
    whole = len(done) == len(plan.units(*done[0].id[:3]))
    files = {
        _file_of(unit).name: replace(one, absent_triggers={}, partial=one.partial or not whole)
        for unit, one in summaries.items()
    }
    try:
        checked_total(settings.dataset, files, answers)
    except (ConfigError, InputError) as error:
        return str(error)
    return ""


def _file_of(unit: Unit) -> InputFile:
    return cast(TupleItem, unit.item).file


def _looked_at(unit: Unit, summary: Summary, settings: TupleSettings) -> Summary:
    """Complete the summary of a simulated file with what its Runs and Events trees hold."""
    from FLAF.physics.events.nanoaod import open_events
    from FLAF.physics.tuples.generator import Bookkeeper

    file = _file_of(unit)
    with (
        closing_source(open_input(file)) as source,
        open_events(source, file.name, settings.tree) as (directory, events),
        events.file.decoding(),
    ):
        book = Bookkeeper(settings.generator, directory, events.tree, file.name)
    return replace(summary, models=book.models, runs_record=book.runs_record)
