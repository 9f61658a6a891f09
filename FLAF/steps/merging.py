"""Merges AnaTuples, or finds the merged ones of another production."""

from itertools import accumulate, islice, pairwise
from typing import Any

from FLAF.config.records import Dataset
from FLAF.engine.core.fingerprint import digest_text
from FLAF.engine.core.graph import Place, Recipe, Unit, UnitId
from FLAF.engine.runner.context import Context, Input
from FLAF.engine.storage.contract import closing_source
from FLAF.errors import UsageError
from FLAF.physics.tuples.dataset_checks import ALL_MODELS
from FLAF.physics.tuples.summary import Summary, total
from FLAF.registry.steps import FILE_LISTS, MERGE_GROUPS, MERGED_TUPLES, TUPLES
from FLAF.steps import file_lists
from FLAF.steps.inputs import input_files, merge_groups, refuse_copies, remark_on_dropped
from FLAF.steps.planning.plan import Plan, borrow

_MERGE = Recipe(
    f"{__name__}:merge_group",
    revision=1,
    guess=5e-6,
    share_of=(TUPLES, 0.4),
    restore=f"{__name__}:restore_tuple",
)


def plan_merges(plan: Plan, era: str, dataset: Dataset) -> list[Unit]:
    version = plan.request.ana_tuple_version
    folder = plan.folder(MERGED_TUPLES, era, dataset.name, version=version)
    if version is not None:
        return _borrowed(plan, era, dataset, folder)

    tuples = plan.units(TUPLES, era, dataset.name)
    groups = merge_groups(plan, era, dataset.name)
    sizes = [len(files) for files in groups]
    file_list = plan.units(FILE_LISTS, era, dataset.name)
    builder = plan.units(MERGE_GROUPS, era, dataset.name)
    # Each receipt records all this, for a run that reads the files with --anaTuple-version.
    # `whole` tells that run whether it has all files of one production.
    whole = {"files": len(sizes), "of": digest_text(f"{sizes} {file_list[0].fingerprint}")}
    origin = {
        "whole": whole,
        "counting": _weight_sum_settings(plan, era, dataset),
        "preferred": _preferred_datasets(plan, era, dataset),
        "dropped": dataset.drop_files,
    }
    remaining = iter(tuples)
    units = []
    for index, files in enumerate(groups):
        group = list(islice(remaining, len(files)))
        units.append(
            Unit(
                UnitId(MERGED_TUPLES, era, dataset.name, f"anaTuple_{index}"),
                _MERGE,
                (folder.join(f"anaTuple_{index}.root"),),
                [*group, *file_list],
                item=(origin, files),
                identity=" ".join([str(whole["of"]), *dataset.drop_files]),
                size=sum(unit.size for unit in group),
                after=builder,
            )
        )
    return units


def merged_files(plan: Plan, era: str, dataset: Dataset) -> dict[str, str]:
    """Return the identity of each input file in a dataset's merged tuples, by its key."""
    if plan.request.ana_tuple_version is None:
        return {file.key: file.identity for file in input_files(plan, era, dataset)}
    return _inputs_in(_borrowed_facts(plan, era, dataset))


def dropped_files(plan: Plan, era: str, dataset: Dataset) -> tuple[str, ...]:
    """Return the `dropFiles` that a dataset's merged tuples were made with."""
    if plan.request.ana_tuple_version is None:
        return dataset.drop_files
    return tuple(_borrowed_facts(plan, era, dataset)[0]["dropped"])


def _borrowed_facts(plan: Plan, era: str, dataset: Dataset) -> list[Any]:
    return [unit.item for unit in plan.units(MERGED_TUPLES, era, dataset.name)]


def _inputs_in(facts: list[Any]) -> dict[str, str]:
    return {key: identity for fact in facts for key, identity in fact["inputs"].items()}


def _weight_sum_settings(plan: Plan, era: str, dataset: Dataset) -> dict[str, Any]:
    """Return the settings that a dataset's weights were summed with, and must be used with."""
    config = plan.config(era)
    stitching = config.stitching(dataset.name)
    return {
        "data": dataset.is_data,
        "genWeight_sign_only": dataset.has_cross_section and config.settings.gen_weight_sign_only,
        "stitching bins": [part.selection for part in stitching.bins] if stitching else [],
        "genModel": None if dataset.gen_model == ALL_MODELS else dataset.gen_model,
    }


def _preferred_datasets(plan: Plan, era: str, dataset: Dataset) -> list[str]:
    """Return the data datasets that take precedence over this one for a duplicate event."""
    names = file_lists.data_in_order(plan, era)
    return names[: names.index(dataset.name)] if dataset.is_data else []


def _borrowed(plan: Plan, era: str, dataset: Dataset, folder: Place) -> list[Unit]:
    """Return another version's merged tuples. Each unit's `item` is what its receipt records."""
    units = borrow(plan, UnitId(MERGED_TUPLES, era, dataset.name), folder, "--anaTuple-version")
    facts = plan.facts(units)
    if any(fact["whole"] != {**facts[0]["whole"], "files": len(units)} for fact in facts):
        raise UsageError(
            f"--anaTuple-version: the files in {folder} are not one whole production of "
            f"{dataset.name}. It is unfinished, or is being redone."
        )
    for key, own in _weight_sum_settings(plan, era, dataset).items():
        if (made := facts[0]["counting"].get(key)) != own:
            raise UsageError(
                f"--anaTuple-version: the files in {folder} were made with {key}: {made}, and "
                f"this run has {own}, so its weights would be wrong. Use the same setting, or "
                "make your own AnaTuples."
            )
    _check_duplicates(dataset.name, _preferred_datasets(plan, era, dataset), facts)
    refuse_copies(plan, era, dataset, _inputs_in(facts))
    remark_on_dropped(plan, era, dataset.name, facts[0]["dropped"])
    for unit, fact in zip(units, facts, strict=True):
        unit.item, unit.size = fact, Summary.from_dict(fact).events
    return units


def _check_duplicates(dataset: str, preferred: list[str], facts: list[dict[str, Any]]) -> None:
    """Refuse borrowed data whose duplicates were removed against other datasets than this run's."""
    theirs, advice = facts[0]["preferred"], "Use their data sets, or make your own AnaTuples."
    if unseen := [name for name in preferred if name not in theirs]:
        raise UsageError(
            f"--anaTuple-version: {dataset} was merged without {', '.join(unseen)}, so an event "
            f"in both would count twice. {advice}"
        )
    absent = [name for name in theirs if name not in preferred]
    if absent and any(fact["duplicates"] for fact in facts):
        raise UsageError(
            f"--anaTuple-version: {dataset} lacks the events that {' or '.join(absent)} also has, "
            f"which this model leaves out. {advice}"
        )


def merge_group(context: Context, settings: None) -> dict[str, Any]:
    from FLAF.physics.tuples.duplicates import read_duplicates
    from FLAF.physics.tuples.merge import are_alike, describe, merge

    *tuples, file_list = context.inputs
    drops = None
    if any(output.name == file_lists.DROPS for output in file_list.outputs):
        keys = [source.id.key for source in tuples]
        drops = read_duplicates(file_list.path(file_lists.DROPS), context.unit.dataset, keys)
    paths = [source.path() for source in tuples]
    headers = [describe(path) for path in paths]
    rows = merge(paths, context.output(), drops, headers)
    summary = total(Summary.from_dict(source.facts) for source in tuples)
    origin, files = context.item
    inputs = {file.key: file.identity for file in files}
    facts = {**summary.to_dict(), "duplicates": summary.rows - rows, "inputs": inputs, **origin}
    if drops is not None:
        return facts
    # A tuple whose types or variations the merge has changed cannot be restored from it.
    return facts | {"holds": _held(tuples) if are_alike(headers) else {}}


def _held(tuples: list[Input]) -> dict[str, tuple[int, int]]:
    """Return each tuple's range of rows in the merged file, by the tuple's fingerprint."""
    bounds = accumulate((source.facts["rows"] for source in tuples), initial=0)
    return dict(zip((one.receipt.fingerprint for one in tuples), pairwise(bounds), strict=True))


def restore_tuple(context: Context, settings: object) -> Any:
    """Copy a deleted per-file tuple out of a merged one, and return its old receipt's facts."""
    from FLAF.physics.tuples.columns import without_rows
    from FLAF.physics.tuples.reader import Chunk, open_tuples
    from FLAF.physics.tuples.writer import TupleWriter

    (merged, deleted), (start, stop) = context.inputs, context.item
    with (
        closing_source(merged.source()) as source,
        open_tuples([source]) as tuples,
        TupleWriter(context.output(), tuples.layout) as writer,
    ):
        writer.write({name: without_rows(tuples.schema_of(name)) for name in tuples.columns})
        step = tuples.chunk_rows()
        for first in range(start, stop, step):
            chunk = Chunk(tuples, first, min(first + step, stop))
            writer.write({name: chunk.with_variations(name) for name in tuples.columns})
    return deleted.facts
