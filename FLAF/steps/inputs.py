"""A dataset's input files, and the groups that their tuples are merged in."""

import json
from collections.abc import Sequence
from typing import Any

from FLAF.config.records import Dataset
from FLAF.engine.core.fingerprint import digest, digest_text
from FLAF.engine.core.graph import Recipe, Unit, UnitId
from FLAF.engine.runner.context import Context
from FLAF.engine.storage.catalogue.discovery import discover
from FLAF.engine.storage.catalogue.records import InputFile, InputFolder, InputSource
from FLAF.steps.planning.plan import Plan

#: Typical of NanoAOD. It stands in where the catalogue has no event count.
BYTES_PER_EVENT = 1500

_WRITE_JSON = Recipe("FLAF.steps.inputs:write_json", revision=1, guess=0.01)


def events_in(file: InputFile) -> float:
    return file.size / BYTES_PER_EVENT if file.events is None else file.events


def input_files(plan: Plan, era: str, dataset: Dataset) -> list[InputFile]:
    """The files that are processed: those listed, without the dropped ones."""
    return plan.once(("inputs", era, dataset.name), lambda: _discover(plan, era, dataset))


def _discover(plan: Plan, era: str, dataset: Dataset) -> list[InputFile]:
    folders = tuple(InputFolder(d.mirrors, d.name, d.pattern) for d in dataset.directories)
    most = plan.config(era).settings.max_dropped_fraction
    remark_on_dropped(plan, era, dataset.name, dataset.drop_files)
    return discover(
        InputSource(dataset.files, folders, dataset.das_names, dataset.drop_files, most),
        analysis=plan.workspace.root,
        memory=plan.workspace.job_folder("InputFileTask", era) / "answers" / f"{dataset.name}.json",
        refresh=plan.request.refresh_inputs,
        save=not plan.read_only,
        what=f"dataset {dataset.name} of {era}",
    )


def remark_on_dropped(plan: Plan, era: str, dataset: str, patterns: Sequence[str]) -> None:
    if patterns:
        dropped = ", ".join(patterns)
        plan.remark(f"{dataset} {era}: files are left out of events and weight sums: {dropped}")


def merge_groups(plan: Plan, era: str, dataset: Dataset) -> list[list[InputFile]]:
    """Consecutive files up to nEventsPerFile input events; a test run merges them all."""
    limit = plan.config(era).settings.events_per_file[dataset.kind]
    groups: list[list[InputFile]] = []
    events = 0.0
    for file in input_files(plan, era, dataset):
        count = min(events_in(file), plan.request.test or float("inf"))
        if not groups or events + count > limit:
            groups.append([])
            events = 0.0
        groups[-1].append(file)
        events += count
    return groups


def plan_catalogue(plan: Plan, era: str, dataset: Dataset) -> list[Unit]:
    files = input_files(plan, era, dataset)
    identity = digest_text(
        repr([(file.key, file.name, file.events, file.identity) for file in files])
    )
    return [_json_unit(plan, UnitId("InputFileTask", era, dataset.name), files, identity)]


def plan_groups(plan: Plan, era: str, dataset: Dataset) -> list[Unit]:
    groups = [[file.key for file in group] for group in merge_groups(plan, era, dataset)]
    unit = _json_unit(
        plan, UnitId("AnaTupleFileListBuilderTask", era, dataset.name), groups, digest(groups)
    )
    unit.after = plan.units("InputFileTask", era, dataset.name)
    return [unit]


def _json_unit(plan: Plan, name: UnitId, content: list[Any], identity: str) -> Unit:
    output = plan.workspace.data_place.join(name.step, name.era, f"{name.dataset}.json")
    return Unit(name, _WRITE_JSON, (output,), item=content, identity=identity)


def write_json(context: Context, settings: None) -> None:
    rows = [row._asdict() if isinstance(row, InputFile) else row for row in context.item]
    context.output().write_text(json.dumps(rows, indent=1))
