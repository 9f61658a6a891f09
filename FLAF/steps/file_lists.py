"""Sums the weights of each dataset, and finds the duplicate events in all data of an era."""

import json
from collections.abc import Iterator, Sequence
from typing import Any

from FLAF.config.records import Dataset
from FLAF.engine.core.graph import Recipe, Unit, UnitId
from FLAF.engine.records.receipts import read_receipt
from FLAF.engine.runner.context import Context, Input
from FLAF.engine.storage.contract import closing_source
from FLAF.engine.storage.locations import ask_each
from FLAF.physics.tuples.dataset_checks import ALL_MODELS, Answers, checked_total
from FLAF.physics.tuples.summary import Summary
from FLAF.registry.steps import FILE_LISTS, MERGED_TUPLES, TUPLES
from FLAF.steps.old_tuples import check_once
from FLAF.steps.planning.plan import Plan

DROPS = "duplicates.zip"

_SUM = Recipe(f"{__name__}:sum_files", revision=1, guess=0.01)
_SUM_AND_DEDUPLICATE = Recipe(f"{__name__}:sum_data", revision=1, guess=1.0)


def plan_file_list(plan: Plan, era: str, dataset: Dataset) -> list[Unit]:
    """Return the unit of a dataset's file list. All datasets of data in an era share one."""
    if dataset.is_data:
        names = data_in_order(plan, era)
        return plan.once(("data list", era), lambda: [_unit(plan, era, "", names)])
    return [_unit(plan, era, dataset.name, [dataset.name])]


def data_in_order(plan: Plan, era: str) -> list[str]:
    """List the datasets of data, sorted by name. A duplicate event is kept in the first."""
    return sorted(name for name, dataset in plan.config(era).datasets.items() if dataset.is_data)


def _unit(plan: Plan, era: str, name: str, datasets: Sequence[str]) -> Unit:
    """Return the unit that sums these datasets. Its `name` is "" for the data of an era."""
    borrowed, is_data = plan.request.ana_tuple_version is not None, not name
    answers, needs = {}, []
    for dataset in (plan.config(era).datasets[one] for one in datasets):
        tuples = plan.units(MERGED_TUPLES if borrowed else TUPLES, era, dataset.name)
        needs += tuples
        if borrowed:  # these were checked by the version that made them
            answers[dataset.name] = Answers(gen_model=ALL_MODELS)
        else:
            own = Answers(dataset.normalization, dataset.gen_model, dataset.allow_repeats)
            answers[dataset.name] = own
            check_once(plan, tuples, own)
    # A list of borrowed tuples must not replace this version's own, which could be made again only
    # from all its per-file tuples.
    folder = plan.folder(FILE_LISTS, era, "borrowed" * borrowed)
    key = "data" if is_data else ""
    recipe, files = _SUM, [f"{name or 'summary'}.json"]
    if is_data and not borrowed:
        recipe, files = _SUM_AND_DEDUPLICATE, [*files, DROPS]
    outputs = tuple(folder.join(key, file) for file in files)
    return Unit(
        UnitId(FILE_LISTS, era, name, key), recipe, outputs, needs, answers, size=len(needs)
    )


def summary_of(file_list: Input, dataset: str) -> Summary:
    """Return a dataset's event counts and sums of weights from its file list, on the worker."""
    return Summary.from_dict(file_list.facts[dataset])


def duplicates_of(file_list: Input, dataset: str) -> int:
    """Return how many of the dataset's selected events were removed as duplicates."""
    return int(file_list.facts[dataset]["duplicates"])


def counter_notes(summary: Summary) -> list[str]:
    """Return a line for each of a Producer's counters that is not zero."""
    return [f"{label}: {count}" for label, count in summary.counters.items() if count]


def sum_files(context: Context, settings: None) -> dict[str, Any]:
    return _written(context, _totals(context))


def sum_data(context: Context, settings: None) -> dict[str, Any]:
    from FLAF.physics.tuples.duplicates import DataTuple, find_duplicates

    def tuples() -> Iterator[DataTuple]:
        for each in context.inputs:
            with closing_source(each.source()) as source:
                yield DataTuple(each.id.dataset, each.id.key, source)

    totals = _totals(context)
    counts = find_duplicates(tuples(), context.output(DROPS), context.scratch)
    for dataset, count in counts.items():
        totals[dataset]["duplicates"] = count
        if count:
            context.notes.append(
                f"{count} selected events of {dataset} are duplicates, and removed."
            )
    return _written(context, totals)


def _totals(context: Context) -> dict[str, dict[str, Any]]:
    """Add up the summaries of each dataset's tuples, and check that none is miscounted."""
    by_dataset: dict[str, dict[str, Any]] = {}
    places = [source.receipt_place for source in context.inputs]
    found = ask_each(lambda place: read_receipt(place).facts, places)
    for source, facts in zip(context.inputs, found, strict=True):
        by_dataset.setdefault(source.id.dataset, {})[f"{source.id.key}.root"] = facts
    totals = {}
    for dataset, files in by_dataset.items():
        summaries = {name: Summary.from_dict(facts) for name, facts in files.items()}
        summary, warnings = checked_total(dataset, summaries, context.item[dataset])
        context.notes += warnings
        duplicates = sum(facts.get("duplicates", 0) for facts in files.values())
        totals[dataset] = summary.to_dict() | {"duplicates": duplicates}
    return totals


def _written(context: Context, totals: dict[str, dict[str, Any]]) -> dict[str, Any]:
    for dataset, total in totals.items():
        summary = Summary.from_dict(total)
        context.notes += [
            f"{trigger} is absent from some files of {dataset}, and false there ({count} events)."
            for trigger, count in summary.absent_triggers.items()
        ]
        context.notes += [f"{dataset}: {note}" for note in counter_notes(summary)]
    context.output().write_text(json.dumps(totals, indent=1))
    return totals
