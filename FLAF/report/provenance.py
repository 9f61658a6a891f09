"""What a production was made from: software, code, options and input files."""

import platform
import subprocess
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from importlib.metadata import version
from pathlib import Path
from typing import NamedTuple

from FLAF.config.records import Dataset
from FLAF.engine.core.fingerprint import digest
from FLAF.engine.core.graph import UnitId
from FLAF.engine.records.history import read_history
from FLAF.engine.records.receipts import read_receipt
from FLAF.engine.storage.locations import join
from FLAF.errors import FlafError
from FLAF.registry.steps import INPUT_FILES, MERGED_TUPLES
from FLAF.status.stages import Stages
from FLAF.steps import merging
from FLAF.steps.inputs import input_files
from FLAF.steps.planning.plan import Plan, Request

_LIBRARIES = ("uproot", "awkward", "numpy", "correctionlib", "scikit-learn", "pyhf", "law")


class GitState(NamedTuple):
    #: Empty before the first commit.
    commit: str
    branch: str
    #: The paths under the analysis folder that differ from the commit, or are not tracked.
    changed: list[str]


class DatasetInputs(NamedTuple):
    era: str
    dataset: Dataset
    files: int
    size: int
    #: A digest of the files' identities. Equal digests mean equal inputs.
    digest: str

    @property
    def sources(self) -> list[str]:
        named = (mirrors[0] for mirrors in self.dataset.files)
        folders = (join(one.mirrors[0], one.name) for one in self.dataset.directories)
        return [*named, *folders, *self.dataset.das_names]


class DroppedFiles(NamedTuple):
    era: str
    dataset: str
    files: list[str]


@dataclass
class Provenance:
    """What a production was made from. Fields with defaults stay empty if planning fails."""

    software: dict[str, str]
    git: GitState | None
    options: dict[str, str]
    #: By package, the versions that the finished units were made with, and the steps that had each.
    made_with: dict[str, dict[str, list[str]]] = field(default_factory=dict)
    #: By step, what its code was seen to read.
    reads: dict[str, list[str]] = field(default_factory=dict)
    inputs: list[DatasetInputs] = field(default_factory=list)
    dropped: list[DroppedFiles] = field(default_factory=list)
    #: The stale units that --accept-stale kept.
    accepted: list[UnitId] = field(default_factory=list)
    #: For each step, the hashes of each ingredient of its fingerprints (a file, a setting, ...).
    parts: dict[str, dict[str, set[str]]] = field(default_factory=dict)
    remarks: list[str] = field(default_factory=list)


def find_provenance(root: Path, request: Request, stages: Stages) -> Provenance:
    software = {"FLAF": version("FLAF"), "Python": platform.python_version()}
    software |= {name: version(name) for name in _LIBRARIES}
    found = Provenance(software, git_state(root), options_of(request))
    if (plan := stages.plan) is None:
        return found
    for (step, era), units in stages.units.items():
        for recipe in dict.fromkeys(unit.recipe for unit in units if unit.recipe):
            for part, value in recipe.parts.items():
                found.parts.setdefault(step, {}).setdefault(part, set()).add(value)
            if recipe.reads and (names := plan.records.reads.names(recipe.reads)):
                found.reads[step] = sorted({*found.reads.get(step, ()), *names})
        if step == INPUT_FILES:
            found.inputs += [_inputs(plan, era, dataset) for dataset in plan.datasets(era)]
    found.made_with = _made_with(plan, stages)
    found.dropped = list(_all_dropped(plan, stages))
    found.accepted = sorted(plan.records.accepted.applied)
    found.remarks = plan.remarks()
    return found


def _made_with(plan: Plan, stages: Stages) -> dict[str, dict[str, list[str]]]:
    """Return `Provenance.made_with`, from the first and last finished unit of each step and era."""
    listings = plan.records.listings
    found: dict[str, dict[str, list[str]]] = {}
    for (step, era), units in stages.units.items():
        done = {unit.id: unit for unit in units if listings.verdict(unit).done and unit.recipe}
        jobs = read_history(plan.workspace, step, era).made_by
        order = sorted(done, key=lambda name: jobs[name].submitted_at if name in jobs else 0)
        for name in {*order[:1], *order[-1:]}:
            with suppress(FlafError):
                receipt = read_receipt(listings.receipts(done[name])[0])
                for package, release in receipt.software.items():
                    steps = found.setdefault(package, {}).setdefault(release, [])
                    steps += [] if step in steps else [step]
    return found


def git_state(root: Path) -> GitState | None:
    """Return the commit and the changed files, or None outside a repository or if git fails."""
    command = ["git", "--no-optional-locks", "status", "--porcelain=v2", "--branch", "-z"]
    try:
        answer = subprocess.run(
            [*command, "--no-renames", "."], cwd=root, capture_output=True, check=True, timeout=60
        )
    except (OSError, subprocess.SubprocessError):
        return None
    entries = answer.stdout.decode(errors="replace").split("\0")[:-1]
    heads = dict(entry[2:].split(" ", 1) for entry in entries if entry.startswith("# "))
    fields = {"1": 8, "u": 10, "?": 1}  # before the path, by the kind of entry
    changed = [entry.split(" ", fields[entry[0]])[-1] for entry in entries if entry[0] in fields]
    return GitState(heads["branch.oid"].replace("(initial)", ""), heads["branch.head"], changed)


def options_of(request: Request) -> dict[str, str]:
    """Return the options that were given, by their names on the command line."""
    options = {
        "--version": request.version,
        "--era": ",".join(request.eras),
        "--test": request.test,
        "--model": request.overrides.model,
        "--user-custom": request.overrides.user_custom,
        "--customisations": request.overrides.customisations,
        "--dataset": ",".join(request.datasets),
        "--process": ",".join(request.processes),
        "--variables": ",".join(request.variables),
        "--anaTuple-version": request.ana_tuple_version,
        "--anaCache-version": request.ana_cache_version,
    }
    return {name: str(value) for name, value in options.items() if value}


def _inputs(plan: Plan, era: str, dataset: Dataset) -> DatasetInputs:
    files = input_files(plan, era, dataset)
    identities = digest([file.identity for file in files])
    return DatasetInputs(era, dataset, len(files), sum(file.size for file in files), identities)


def _all_dropped(plan: Plan, stages: Stages) -> Iterator[DroppedFiles]:
    """List the files that `dropFiles` left out. For borrowed tuples, list just the patterns."""
    borrowed = plan.request.ana_tuple_version is not None
    source = MERGED_TUPLES if borrowed else INPUT_FILES
    for era in (era for step, era in stages.units if step == source):
        for dataset in plan.datasets(era):
            if patterns := merging.dropped_files(plan, era, dataset):
                files = list(patterns) if borrowed else _dropped(plan, era, dataset)
                yield from [DroppedFiles(era, dataset.name, files)] if files else []


def _dropped(plan: Plan, era: str, dataset: Dataset) -> list[str]:
    """List a dataset's dropped files, or its `dropFiles` patterns if they cannot be listed."""
    whole = plan.once(
        "without drops", lambda: Plan(plan.workspace.root, plan.request, read_only=True)
    )
    try:
        listed = input_files(whole, era, replace(dataset, drop_files=()))
    except FlafError:
        return list(dataset.drop_files)
    kept = {file.key for file in input_files(plan, era, dataset)}
    return [file.name for file in listed if file.key not in kept]
