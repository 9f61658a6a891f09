"""A dataset's input files, a check that none is listed twice, and their groups for merging."""

import json
import time
from collections.abc import Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, field
from math import inf
from os.path import expandvars
from typing import Any

from FLAF.config.records import Dataset
from FLAF.engine.core.fingerprint import digest, digest_text
from FLAF.engine.core.graph import Recipe, Unit, UnitId
from FLAF.engine.records.receipts import read_receipt
from FLAF.engine.runner.context import Context
from FLAF.engine.storage.catalogue.discovery import discover
from FLAF.engine.storage.catalogue.identity import checksum_in, size_in
from FLAF.engine.storage.catalogue.on_servers import PARALLEL_QUERIES, ServerStatus
from FLAF.engine.storage.catalogue.records import InputFile, InputFolder, InputSource
from FLAF.errors import ConfigError, StorageUnavailable
from FLAF.physics.tuples.dataset_checks import ALL_MODELS
from FLAF.registry.steps import INPUT_FILES, MERGE_GROUPS, MERGED_TUPLES
from FLAF.steps.planning.plan import Plan, per_plan
from FLAF.text import some

#: Typical of NanoAOD. It gives the number of events of a file that the catalogue has no count for.
BYTES_PER_EVENT = 1500
#: The defaults of `nEventsPerFile`. Simulation with variations gets the smaller one, since with
#: sixty shifts a tuple takes 4 kB per input event.
EVENTS_PER_FILE = 10_000_000
VARIED_EVENTS_PER_FILE = 2_000_000

_WRITE_JSON = Recipe("FLAF.steps.inputs:write_json", revision=1, guess=0.01)


def events_in(file: InputFile) -> float:
    return file.size / BYTES_PER_EVENT if file.events is None else file.events


def events_read(plan: Plan, file: InputFile) -> float:
    """Return how many of a file's events are processed, which --test limits."""
    return min(events_in(file), plan.request.test or inf)


def largest_file(plan: Plan, era: str, dataset: Dataset) -> InputFile:
    """Return the file to try code on: it is the least likely to be empty or untypical."""
    return max(input_files(plan, era, dataset), key=events_in)


def input_files(plan: Plan, era: str, dataset: Dataset) -> list[InputFile]:
    """Return the files that are processed: those listed, without the dropped ones."""
    return plan.once(("inputs", era, dataset.name), lambda: _discover(plan, era, dataset))


def _discover(plan: Plan, era: str, dataset: Dataset) -> list[InputFile]:
    remark_on_dropped(plan, era, dataset.name, dataset.drop_files)
    servers = plan.once(("servers", era), ServerStatus)
    listed = plan.once(("listed", era), lambda: _list_on_servers(plan, era, servers))
    early = listed.get(dataset.name)
    files = early.result() if early else _files_of(plan, era, dataset, servers)
    for reason, datasets in servers.remembered.items():
        plan.remark(
            f"The input files of {some(sorted(datasets), 1)} are as they were "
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


def _list_on_servers(
    plan: Plan, era: str, servers: ServerStatus
) -> dict[str, Future[list[InputFile]]]:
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


def _files_of(plan: Plan, era: str, dataset: Dataset, servers: ServerStatus) -> list[InputFile]:
    folders = tuple(InputFolder(d.mirrors, d.name, d.pattern) for d in dataset.directories)
    most = plan.config(era).settings.max_dropped_fraction
    return discover(
        InputSource(dataset.files, folders, dataset.das_names, dataset.drop_files, most),
        analysis=plan.workspace.root,
        memory=plan.workspace.job_folder(INPUT_FILES, era) / "answers" / f"{dataset.name}.json",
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


@per_plan
def merge_groups(plan: Plan, era: str, name: str) -> list[list[InputFile]]:
    """Group a dataset's consecutive files, up to `nEventsPerFile` input events in each group."""
    settings, dataset = plan.config(era).settings, plan.config(era).datasets[name]
    files = input_files(plan, era, dataset)
    limit = settings.events_per_file.get(dataset.kind)
    groups = _grouped(plan, files, limit or EVENTS_PER_FILE)
    if limit or not (dataset.is_varied and settings.compute_unc_variations):
        return groups
    smaller = _grouped(plan, files, VARIED_EVENTS_PER_FILE)
    # FLAF 0.1.0 had the larger default for all datasets, and its merged tuples must stay fresh.
    if len(smaller) == len(groups) or _groups_so_far(plan, era, dataset) == len(groups):
        return groups
    return smaller


def _groups_so_far(plan: Plan, era: str, dataset: Dataset) -> int | None:
    """Return into how many files an earlier run merged the dataset, or None if none did."""
    with suppress(FileNotFoundError, ValueError):
        listed = plan.workspace.job_folder(MERGE_GROUPS, era) / f"{dataset.name}.json"
        return len(json.loads(listed.read_bytes()))
    place = plan.folder(MERGED_TUPLES, era, dataset.name)
    merged = plan.records.listings.folder(place)
    if merged.outage:
        raise StorageUnavailable(f"Cannot tell how {dataset.name} was merged. {merged.outage}")
    if not merged.receipts:
        return None
    receipt = place.join(str(merged.receipts[min(merged.receipts)][0]))
    return int(read_receipt(receipt).facts["whole"]["files"])


def _grouped(plan: Plan, files: Sequence[InputFile], limit: int) -> list[list[InputFile]]:
    groups: list[list[InputFile]] = []
    events = 0.0
    for file in files:
        count = events_read(plan, file)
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
    return [_json_unit(plan, UnitId(INPUT_FILES, era, dataset.name), files, identity)]


def plan_groups(plan: Plan, era: str, dataset: Dataset) -> list[Unit]:
    groups = [[file.key for file in group] for group in merge_groups(plan, era, dataset.name)]
    unit = _json_unit(plan, UnitId(MERGE_GROUPS, era, dataset.name), groups, digest(groups))
    unit.after = plan.units(INPUT_FILES, era, dataset.name)
    return [unit]


def _json_unit(plan: Plan, name: UnitId, content: list[Any], identity: str) -> Unit:
    output = plan.folder(name.step, name.era, f"{name.dataset}.json")
    return Unit(name, _WRITE_JSON, (output,), item=content, identity=identity)


def write_json(context: Context, settings: None) -> None:
    rows = [row._asdict() if isinstance(row, InputFile) else row for row in context.item]
    context.output().write_text(json.dumps(rows, indent=1))


@dataclass
class _SimulatedFiles:
    """The simulated files that a plan has listed for an era.

    A copy is recognised by a mark: the file's identity, or its name and size.
    """

    marks: set[str] = field(default_factory=set)
    #: Per dataset: its point of a signal scan, and the key of the file for each mark.
    datasets: dict[str, tuple[str | None, dict[str, str]]] = field(default_factory=dict)


def refuse_copies(plan: Plan, era: str, dataset: Dataset, files: Mapping[str, str]) -> None:
    """Stop if a file is in a dataset twice, or also in another that this plan has seen in the era.

    `files` gives the identity of each file, by its key. Different eras may share simulation.
    """
    if dataset.is_data or dataset.allow_repeats:
        return
    # Both map a mark to a file's key: the file's own marks, and the marks that a copy would have.
    own: dict[str, str] = {}
    of_copies: dict[str, str] = {}
    for key, identity in files.items():
        if not (size := size_in(identity)):
            continue
        if own.setdefault(identity, key) != key:
            raise _copy_error(era, dataset.name, key, dataset.name, own[identity])
        # A checksum cannot be compared with a local copy, so there the name and size decide.
        has_checksum = bool(checksum_in(identity))
        own[f"{key} {size} {has_checksum}"] = key
        of_copies[identity] = of_copies[f"{key} {size} {not has_checksum}"] = key

    seen = plan.once(("simulated files", era), _SimulatedFiles)
    point = None if dataset.gen_model == ALL_MODELS else dataset.gen_model
    for name, (its_point, marks) in () if seen.marks.isdisjoint(own) else seen.datasets.items():
        # Two points of a signal scan share files, but no event.
        if name != dataset.name and not (point and its_point and point != its_point):
            for mark in sorted(own.keys() & marks.keys()):
                raise _copy_error(era, dataset.name, own[mark], name, marks[mark])
    seen.marks.update(of_copies)
    seen.datasets[dataset.name] = point, of_copies


def _copy_error(era: str, dataset: str, key: str, other: str, its_key: str) -> ConfigError:
    if other == dataset:
        fault = f"{key}.root of {dataset} is a copy of {its_key}.root, so the statistical "
        fault += "errors would be too small. List one of them"
    else:
        fault = f"{key}.root of {dataset} is also in {other}, as {its_key}.root, so its "
        fault += "events would count twice. List it in one dataset"
    return ConfigError(
        f"datasets.yaml of {era}: {fault}, or add `allowRepeatedEvents: true` to "
        f"{dataset} if this is meant, as when your code splits or reweights the sample."
    )
