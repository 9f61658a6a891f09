"""A dataset's input files, and the groups that their tuples are merged in."""

import json
import time
from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from os.path import expandvars
from typing import Any

from FLAF.config.records import Dataset
from FLAF.engine.core.fingerprint import digest, digest_text
from FLAF.engine.core.graph import Recipe, Unit, UnitId
from FLAF.engine.runner.context import Context
from FLAF.engine.storage.catalogue.discovery import discover
from FLAF.engine.storage.catalogue.on_servers import PARALLEL_QUERIES, Servers
from FLAF.engine.storage.catalogue.records import InputFile, InputFolder, InputSource
from FLAF.steps.copies import refuse_copies
from FLAF.steps.planning.plan import Plan

#: Typical of NanoAOD. It stands in where the catalogue has no event count.
BYTES_PER_EVENT = 1500

_WRITE_JSON = Recipe("FLAF.steps.inputs:write_json", revision=1, guess=0.01)


def events_in(file: InputFile) -> float:
    return file.size / BYTES_PER_EVENT if file.events is None else file.events


def input_files(plan: Plan, era: str, dataset: Dataset) -> list[InputFile]:
    """Return the files that are processed: those listed, without the dropped ones."""
    return plan.once(("inputs", era, dataset.name), lambda: _discover(plan, era, dataset))


def _discover(plan: Plan, era: str, dataset: Dataset) -> list[InputFile]:
    remark_on_dropped(plan, era, dataset.name, dataset.drop_files)
    servers = plan.once(("servers", era), Servers)
    listed = plan.once(("listed", era), lambda: _list_on_servers(plan, era, servers))
    early = listed.get(dataset.name)
    files = early.result() if early else _files_of(plan, era, dataset, servers)
    for reason, datasets in servers.remembered.items():
        first, more = min(datasets), len(datasets) - 1
        plan.remark(
            f"The input files of {first}{f' and {more} more' if more else ''} are as they were "
            f"listed {_age(time.time() - min(datasets.values()))} ago. {reason}",
            topic=(era, reason),
        )
    for what, names in servers.invalid.items():
        plan.remark(
            f"{what}: DBS does not list {len(names)} of its files as valid, and they are left "
            f"out: {', '.join(names[:3])}{', ...' * (len(names) > 3)}",
            topic=(what, "invalid"),
        )
    refuse_copies(plan, era, dataset, {file.key: file.identity for file in files})
    return files


def _list_on_servers(plan: Plan, era: str, servers: Servers) -> dict[str, Future[list[InputFile]]]:
    """List the folders of all datasets at once, so that a server's round trips do not add up."""

    def is_on_a_server(dataset: Dataset) -> bool:
        entries = (*dataset.files, *(folder.mirrors for folder in dataset.directories))
        addresses = (expandvars(address) for mirrors in entries for address in mirrors)
        return not dataset.das_names and any(":/" in address for address in addresses)

    with ThreadPoolExecutor(PARALLEL_QUERIES) as pool:
        return {
            dataset.name: pool.submit(_files_of, plan, era, dataset, servers)
            for dataset in filter(is_on_a_server, plan.datasets(era))
        }


def _files_of(plan: Plan, era: str, dataset: Dataset, servers: Servers) -> list[InputFile]:
    folders = tuple(InputFolder(d.mirrors, d.name, d.pattern) for d in dataset.directories)
    most = plan.config(era).settings.max_dropped_fraction
    return discover(
        InputSource(dataset.files, folders, dataset.das_names, dataset.drop_files, most),
        analysis=plan.workspace.root,
        memory=plan.workspace.job_folder("InputFileTask", era) / "answers" / f"{dataset.name}.json",
        refresh=plan.request.refresh_inputs,
        save=not plan.read_only,
        what=f"dataset {dataset.name} of {era}",
        servers=servers,
    )


def _age(seconds: float) -> str:
    for unit, length in (("days", 86400), ("hours", 3600), ("minutes", 60)):
        if seconds >= 2 * length:
            return f"{seconds // length:.0f} {unit}"
    return "a moment"


def remark_on_dropped(plan: Plan, era: str, dataset: str, patterns: Sequence[str]) -> None:
    if patterns:
        dropped = ", ".join(patterns)
        plan.remark(f"{dataset} {era}: files are left out of events and weight sums: {dropped}")


def merge_groups(plan: Plan, era: str, dataset: Dataset) -> list[list[InputFile]]:
    """Group consecutive files up to nEventsPerFile input events. A test run has one group."""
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
