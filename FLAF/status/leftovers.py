"""Finds and removes the files of a version that nothing uses any more, for `flaf clean`."""

import os
import shutil
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from enum import Enum, auto
from io import BytesIO
from pathlib import Path

from FLAF.config.analysis import known_eras
from FLAF.engine.backends.batch.staging import MANIFEST, files_in_use
from FLAF.engine.bundles.bundle_store import checksum_file
from FLAF.engine.core.freshness import FolderListing, require_known
from FLAF.engine.core.graph import Place, Unit, UnitId, closure
from FLAF.engine.records.history import read_history, record_removal
from FLAF.engine.records.jobfiles import read_jobs
from FLAF.engine.records.manifest import SNAPSHOTS
from FLAF.engine.records.receipts import PublishedFile, Receipt, read_receipt
from FLAF.engine.records.workspace import Workspace
from FLAF.engine.storage.local import TEMPORARY_SUFFIX, adler32_of_stream
from FLAF.engine.storage.locations import is_local, open_storage, remove_file
from FLAF.errors import FlafError, FormatError, StorageError
from FLAF.registry.backends import BATCH_BACKENDS
from FLAF.registry.steps import PAYLOADS, PROBE, STEPS, Scope
from FLAF.status.inventory import address, folders_under, is_link, version_folders
from FLAF.status.stages import Stages, plan_stages
from FLAF.status.versions import eras_with_work
from FLAF.steps.fill_groups import ONE_VARIABLE
from FLAF.steps.outdated import OUTDATED
from FLAF.steps.planning import bundles
from FLAF.steps.planning.plan import Plan, split_eras

#: Files up to this size also have their checksum compared, since people edit small files.
_CHECKSUM_BYTES = 16 << 20
_WORKER_FILES = (MANIFEST, "snapshot.tar.gz", "inputs.tar.gz", "reads.tar.gz")
_FOREIGN = "Outputs that this folder has no record of making"


class LeftoverKind(Enum):
    """How safe it is to remove a leftover."""

    #: Nothing current or queued uses it.
    UNUSED = auto()
    #: The next run would remake it. Undoing the change, or --accept-stale, would make it current.
    STALE = auto()
    #: A run with other options, such as another --model, may still use it.
    OTHERS = auto()
    #: It cannot be judged, and is never removed.
    KEPT = auto()


@dataclass(frozen=True)
class Leftover:
    """Files that are kept or removed together, such as a receipt and its outputs."""

    kind: LeftoverKind
    why: str
    #: What to show the user.
    place: Place
    #: In the order of their removal: a receipt goes before its outputs.
    files: tuple[Place, ...] = ()
    size: int = 0
    unit: UnitId | None = None
    #: Whether `place` is a local folder that goes as a whole.
    is_tree: bool = False


def find_leftovers(plan: Plan) -> list[Leftover]:
    """Return the files that no current unit uses. The caller holds the version's leases."""
    workspace, stages = plan.workspace, plan_stages(plan)
    others = {*known_eras(workspace.root), *eras_with_work(workspace)} - set(plan.eras)
    listed = {top: dict(folders_under(top, others)) for top in version_folders(plan)}
    jobs = [job for job in read_jobs(workspace) if job.backend in BATCH_BACKENDS]
    busy = {era for job in jobs for era in split_eras(job.era)}
    outputs = list(_StepOutputs(plan, stages, busy).leftovers(listed))
    of_jobs = [
        *_bundles_and_worker_files(
            plan, {p: f for folders in listed.values() for p, f in folders.items()}
        ),
        *_temporary_files(plan, listed, bool(jobs)),
    ]
    if any(output.why == _FOREIGN for output in outputs):
        why = "Files that the jobs of whoever else writes here may be using"
        of_jobs = [replace(leftover, kind=LeftoverKind.KEPT, why=why) for leftover in of_jobs]
    return [*outputs, *of_jobs, *_snapshots(plan, stages)]


class _StepOutputs:
    """Finds the leftovers among the outputs with a receipt. `busy` eras have batch jobs."""

    def __init__(self, plan: Plan, stages: Stages, busy: set[str]) -> None:
        self._plan, self._stages, self._busy = plan, stages, busy
        graph = closure(stages.all_units()).values()
        units = [unit for unit in graph if unit.recipe]
        self._borrowed = {address(out) for unit in graph if not unit.recipe for out in unit.outputs}
        self._own_stages = {unit.id[:2] for unit in units}
        self._verdicts = plan.records.listings.judge(units)
        require_known(self._verdicts.values())
        self._planned = {address(unit.receipt_base): unit for unit in units}
        self._unfinished = {name[:3] for name, one in self._verdicts.items() if not one.done}

    def leftovers(self, listed: dict[Place, dict[Place, FolderListing]]) -> Iterator[Leftover]:
        judged: list[tuple[LeftoverKind, str, Place, Receipt]] = []
        #: The units that have each file as an output.
        claims: dict[str, set[Unit | Place]] = {}
        for unit in self._planned.values():
            for output in (*unit.outputs, *self._verdicts[unit.id].outputs):
                claims.setdefault(address(output), set()).add(unit)
        for top, base, place in self._receipts_to_read(listed):
            try:
                receipt = read_receipt(place)
            except FormatError:
                yield Leftover(LeftoverKind.KEPT, "Receipts that cannot be read", place)
                continue
            current = self._planned.get(address(base))
            for written in receipt.outputs:
                claims.setdefault(address(written.place), set()).add(current or base)
            if receipt.outputs and receipt.unit.step != PROBE:
                judged.append((*self._judge(receipt, top, base, current), place, receipt))
        for kind, why, place, receipt in judged:
            sole = [out for out in receipt.outputs if len(claims[address(out.place)]) == 1]
            ours = [] if kind is LeftoverKind.KEPT else list(filter(_is_as_written, sole))
            size = sum(out.size for out in (receipt.outputs if kind is LeftoverKind.KEPT else ours))
            files = (place, *(out.place for out in ours))
            yield Leftover(kind, why, receipt.outputs[0].place, files, size, receipt.unit)

    def _receipts_to_read(
        self, listed: dict[Place, dict[Place, FolderListing]]
    ) -> Iterator[tuple[Place, Place, Place]]:
        """Yield (version folder, first output, receipt) for receipts that match no current unit."""
        for top, folders in listed.items():
            for home, folder in folders.items():
                for base, names in folder.receipts.items():
                    if address(home.join(base)) in self._borrowed:
                        continue
                    unit = self._planned.get(address(home.join(base)))
                    for name in names:
                        if unit is None or unit.fingerprint != name.fingerprint:
                            yield top, home.join(base), home.join(str(name))

    def _judge(
        self, receipt: Receipt, top: Place, base: Place, current: Unit | None
    ) -> tuple[LeftoverKind, str]:
        plan, (step, era, dataset, key) = self._plan, receipt.unit
        is_declared = base.folder == top.join(".steps")
        if step not in STEPS and not is_declared:
            return (
                LeftoverKind.KEPT,
                "Outputs of your own workflows; remove them with --remove-output",
            )
        places = [output.place for output in receipt.outputs]
        is_inside = all(address(place).startswith(f"{address(top)}/") for place in places)
        if address(base).startswith(f"{address(top.join(OUTDATED))}/") and is_inside:
            return LeftoverKind.OTHERS, f"Results that a run has moved to {OUTDATED}/"
        if not is_inside or (receipt.moved and not current):
            return LeftoverKind.KEPT, "Files that were copied or moved here with their receipts"
        if not set(split_eras(era)) <= set(plan.eras):
            return LeftoverKind.KEPT, "Outputs of other eras"
        if self._busy & set(split_eras(era)):
            return LeftoverKind.KEPT, "Outputs of eras that have batch jobs, which may read them"
        if (receipt.unit, receipt.fingerprint) not in self._attempts(step, era):
            return LeftoverKind.KEPT, _FOREIGN
        if current:
            return LeftoverKind.STALE, "Stale outputs, which the next run would remake"
        if self._has_fault(step, era) or (is_declared and self._stages.faults):
            return LeftoverKind.KEPT, "Outputs of steps that cannot be planned; see `flaf check`"
        if any(address(place).startswith(address(top.join("partial")) + "/") for place in places):
            return LeftoverKind.OTHERS, "Results of --dataset, --process or --variables selections"
        if "+" in era and era != plan.combined_era:
            return LeftoverKind.OTHERS, "Results for other combinations of eras"
        config = plan.config(era)
        if step in STEPS and STEPS[step].scope is Scope.DATASET:
            if dataset and dataset not in config.datasets:
                model = config.settings.phys_model
                return (
                    LeftoverKind.OTHERS,
                    f"Outputs of datasets that the model {model} does not have",
                )
            is_moved = receipt.unit in self._verdicts
            # A payload of that name may be in another configuration.
            is_named = key.startswith(ONE_VARIABLE) or step == PAYLOADS
            if (step, era) in self._own_stages and not is_moved and not is_named:
                # While replacements are missing, these may be good outputs of other options.
                if (step, era, dataset) in self._unfinished:
                    return LeftoverKind.STALE, "Outputs whose replacements have not been made yet"
                return LeftoverKind.UNUSED, "Outputs of input files and groups that are gone"
        return LeftoverKind.OTHERS, "Results that this configuration does not ask for"

    def _attempts(self, step: str, era: str) -> set[tuple[UnitId, str]]:
        """Return the (unit, fingerprint) pairs in this analysis folder's job history.

        They tell its outputs from those of another analysis that writes to the same storage.
        """

        def read() -> set[tuple[UnitId, str]]:
            jobs = read_history(self._plan.workspace, step, era).jobs
            return {(name, unit.fingerprint) for job in jobs for name, unit in job.units.items()}

        return self._plan.once(("attempts", step, era), read)

    def _has_fault(self, step: str, era: str) -> bool:
        return any(
            name == step and not set(split_eras(eras)).isdisjoint(split_eras(era))
            for name, eras in self._stages.faults
        )


def _is_as_written(output: PublishedFile) -> bool:
    """Say whether a file still matches its receipt. If not, it counts as the user's own."""
    storage, path = open_storage(output.place.roots), output.place.path
    if storage.size(path) != output.size or _behind_a_link(output.place):
        return False
    if output.adler32 is None or output.size > _CHECKSUM_BYTES:
        return True
    return adler32_of_stream(BytesIO(storage.read(path))) == output.adler32


def _behind_a_link(place: Place) -> bool:
    """Tell whether the path goes through a link below the version's folder."""
    parts = place.path.split("/")
    return any(is_link(Place(place.roots, "/".join(parts[:n]))) for n in range(2, len(parts) + 1))


def _bundles_and_worker_files(
    plan: Plan, folders: dict[Place, FolderListing]
) -> Iterator[Leftover]:
    """Yield the bundles and worker files that no job uses. Only FLAF's own files are considered."""
    in_use = set(files_in_use(plan.workspace))
    for home, folder in folders.items():
        for store in {plan.store(era) for era in plan.eras}:
            if home.roots != store.roots or not home.path.startswith(f"{store.path}/"):
                continue
            kind, *rest = home.path.removeprefix(f"{store.path}/").split("/")
            if not rest or not set(split_eras(rest[0])) <= set(plan.eras):
                continue
            free = [home.join(name) for name in folder.sizes if home.join(name) not in in_use]
            complete = [place for place in free if checksum_file(place).name in folder.sizes]
            if kind == "bundles" and len(rest) == 1 and complete:
                yield from _bundles(plan, rest[0], complete, folder)
            elif kind == "worker_files" and len(rest) == 2:
                for place in (place for place in free if place.name in _WORKER_FILES):
                    why, size = "Worker files of jobs that have ended", folder.sizes[place.name]
                    yield Leftover(
                        LeftoverKind.UNUSED, why, place, (checksum_file(place), place), size
                    )


def _bundles(
    plan: Plan, era: str, complete: Sequence[Place], folder: FolderListing
) -> Iterator[Leftover]:
    try:
        current = bundles.current_names(plan, era)
        kind, why = LeftoverKind.UNUSED, "Bundles of earlier code or environments"
    except FlafError as error:
        current, kind, why = set(), LeftoverKind.KEPT, f"Bundles that cannot be judged: {error}"
    for place in complete:
        if place.name not in current:
            size = folder.sizes[place.name]
            yield Leftover(kind, why, place, (checksum_file(place), place), size)


def _snapshots(plan: Plan, stages: Stages) -> Iterator[Leftover]:
    """Yield the unused code snapshots. A run that needs one again writes it anew."""
    folder = plan.workspace.data / SNAPSHOTS
    names = {path.name for path in folder.glob("[0-9a-f]" * 16) if not path.is_symlink()}
    recipes = {unit.recipe for unit in stages.all_units()}
    names -= {recipe.code.snapshot for recipe in recipes if recipe and recipe.code}
    # Search the bytes of each job's manifest, since loading it may import the analyst's code.
    # A job whose manifest is not here has its own copy of the snapshot.
    for manifest in plan.workspace.data.glob(f"*/*/*/*/{MANIFEST}") if names else ():
        content = manifest.read_bytes()
        names = {name for name in names if name.encode() not in content}
    for name in sorted(names):
        place = plan.workspace.data_place.join(SNAPSHOTS, name)
        why = "Snapshots of code that no job runs"
        yield Leftover(LeftoverKind.UNUSED, why, place, size=_size_of(folder / name), is_tree=True)


def _temporary_files(
    plan: Plan, listed: dict[Place, dict[Place, FolderListing]], has_jobs: bool
) -> Iterator[Leftover]:
    kind, why = LeftoverKind.UNUSED, "Temporary files of writers that were killed"
    if has_jobs:
        kind, why = LeftoverKind.KEPT, "Temporary files, which batch jobs may be writing"
    snapshots = plan.workspace.data_place.join(SNAPSHOTS)
    for folders in listed.values():
        for home, folder in folders.items():
            for name in folder.sizes:
                if name.startswith(".") and name.endswith(TEMPORARY_SUFFIX):
                    place = home.join(name)
                    if home == snapshots:
                        size = _size_of(Path(str(place)))
                        yield Leftover(kind, why, place, size=size, is_tree=True)
                    else:
                        yield Leftover(kind, why, place, (place,), folder.sizes.get(name, 0))


def _size_of(folder: Path) -> int:
    return sum(path.lstat().st_size for path in folder.rglob("*") if not path.is_dir())


def remove(workspace: Workspace, leftovers: Sequence[Leftover]) -> None:
    """Delete leftovers and record their removal. The caller holds the version's leases."""
    record_removal(workspace, (leftover.unit for leftover in leftovers if leftover.unit))
    for leftover in leftovers:
        for place in leftover.files:
            remove_file(place)
        if leftover.is_tree:
            try:
                shutil.rmtree(str(leftover.place))
            except OSError as error:
                raise StorageError(f"Cannot remove {leftover.place}: {error}.") from None
    for folder in {place.folder for leftover in leftovers for place in leftover.files}:
        _remove_if_empty(folder)


def _remove_if_empty(folder: Place) -> None:
    """Remove a folder and its parents while they are empty, but not the version's folder."""
    for root in filter(is_local, folder.roots):
        place = folder
        with suppress(OSError):
            while "/" in place.path:
                os.rmdir(f"{root}/{place.path}")
                place = place.folder
