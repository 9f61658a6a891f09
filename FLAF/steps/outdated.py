"""Moves away the results that the configuration no longer asks for.

A dropped signal leaves its limit behind, and a dropped variable its plots. No unit would ever
replace them, so a run moves them to `<version>/outdated/<time>/`. Nothing is deleted. Outputs of
single datasets stay, since another model may use them and they are expensive to make.
"""

import os
import shutil
import time
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

from FLAF.config.analysis import known_eras
from FLAF.config.records import Overrides
from FLAF.engine.core.graph import Place, Unit, UnitId, closure
from FLAF.engine.records.history import read_history, record_removal
from FLAF.engine.records.lease import Lease
from FLAF.engine.records.receipts import Receipt, read_receipt
from FLAF.engine.storage.local import write_atomically
from FLAF.engine.storage.locations import is_local, open_storage
from FLAF.errors import FlafError, FormatError, StorageError
from FLAF.registry.steps import STEPS, Scope
from FLAF.steps.declared.planning import RECEIPTS, declared_steps, declared_units
from FLAF.steps.old_tuples import refuse_old_pdf
from FLAF.steps.planning.plan import Plan, per_plan, split_eras
from FLAF.text import some

OUTDATED = "outdated"

_UNLISTED = "unlisted_variables.txt"
#: The steps that sum over datasets.
_RESULTS = [name for name, s in STEPS.items() if s.outputs and s.scope is not Scope.DATASET]
_STORES = {STEPS[step].storage for step in _RESULTS}


class _Result(NamedTuple):
    #: The version's folder on the storage that it lies on.
    store: Place
    place: Place
    receipt: Receipt


def set_outdated_aside(plan: Plan, units: Collection[Unit]) -> list[str]:
    """Move away the outdated results of a run's eras, and of eras that are no longer configured.

    Args:
        plan: The run's plan. Nothing is moved in a run with --dataset, --process or --variables.
        units: All units of the run. Nothing is moved if the run makes only tuples.

    Returns:
        What to tell the user.

    Raises:
        ConfigError: If the run's results would have the outdated `pdf` variation of 0.1.0.
    """
    refuse_old_pdf(plan, units)
    makes_results = any(
        unit.id.step in _RESULTS or (unit.anchor and unit.anchor.folder.name == RECEIPTS)
        for unit in units
    )
    _note_unlisted_variables(plan)
    if plan.selection or plan.request.variables or not makes_results:
        return []
    try:
        found = [*_of_built_in_steps(plan, units), *_of_declared_steps(plan, units)]
    except FlafError:
        # It is unknown what is current, and an error in a step outside this run must not stop it.
        return []
    if not found:
        return []
    folder = f"{OUTDATED}/{time.strftime('%Y-%m-%d_%H-%M-%S')}"
    with Lease(plan.workspace, plan.eras):
        record_removal(plan.workspace, (result.receipt.unit for result in found))
        for store, place, receipt in found:
            # The receipt goes last, so that the next run finishes a move that was interrupted.
            for file in (*(output.place for output in receipt.outputs), place):
                _move(file, store.join(folder, file.path.removeprefix(f"{store.path}/")))
    plan.records.listings.forget()
    names = list(dict.fromkeys(str(result.receipt.unit) for result in found))
    targets = " and ".join(dict.fromkeys(str(result.store.join(folder)) for result in found))
    return [f"No longer configured, and moved to {targets}: {some(names)}."]


def _of_built_in_steps(plan: Plan, units: Collection[Unit]) -> list[_Result]:
    """Find the built-in steps' outdated results. Storage is listed only if the history has any."""
    made = {
        name
        for step in _RESULTS
        for era in _eras_of(plan, step, plan.scopes(step))
        for name in _made(plan, step, era)
        if not name.dataset  # the results of --dataset or --process have their own folder
    }
    dropped = made - {unit.id for unit in units}
    if dropped:
        dropped -= closure(_configured(plan)).keys()
    found = [
        result
        for step, era in sorted({name[:2] for name in dropped})
        for store in {
            plan.store(plan.eras[0] if _is_gone(plan, era) else era, fs) for fs in _STORES
        }
        for result in _results_in(plan, store, store.join(STEPS[step].folder, era), ())
        if result.receipt.unit in dropped
    ]
    current = _asked_for_by_name(plan, found) | (_without_overrides(plan) if found else set())
    return [one for one in found if (one.receipt.unit, one.receipt.fingerprint) not in current]


def _without_overrides(plan: Plan) -> set[tuple[UnitId, str]]:
    """Return the units that a run without --model and other overrides would make. They stay."""
    if plan.request.overrides != Overrides():
        request = replace(plan.request, overrides=Overrides(), refresh_inputs=False)
        with suppress(FlafError):
            plain = Plan(plan.workspace.root, request, read_only=True)
            return {(unit.id, unit.fingerprint) for unit in closure(_configured(plain)).values()}
    return set()


def _unlisted_variables(plan: Plan) -> set[str]:
    """The variables that a run has asked for by --variables while the configuration lacked them."""
    path = plan.workspace.data / _UNLISTED
    return set(path.read_text().splitlines()) if path.exists() else set()


def _note_unlisted_variables(plan: Plan) -> None:
    unlisted = {
        name
        for name in plan.request.variables
        if any(name not in plan.config(era).settings.variables for era in plan.eras)
    }
    if unlisted and not unlisted <= (known := _unlisted_variables(plan)):
        lines = "".join(f"{name}\n" for name in sorted(known | unlisted))
        write_atomically(plan.workspace.data / _UNLISTED, lines.encode())


def _asked_for_by_name(plan: Plan, found: Sequence[_Result]) -> set[tuple[UnitId, str]]:
    """The units that --variables asked for, as they would be made now. They are not outdated."""
    names, asked = set(), _unlisted_variables(plan)
    for step, era, _, key in (result.receipt.unit for result in found):
        if STEPS[step].variables == "chosen" and key in asked and not _is_gone(plan, era):
            with suppress(FlafError):
                names.add(plan.config(era).variable(key).name)
    if not names:
        return set()
    request = replace(plan.request, variables=tuple(sorted(names)), refresh_inputs=False)
    steps = [step for step in _RESULTS if STEPS[step].variables == "chosen"]
    chosen = Plan(plan.workspace.root, request, read_only=True)
    with suppress(FlafError):
        planned = (chosen.selected(step, era) for step in steps for era in chosen.scopes(step))
        return {(unit.id, unit.fingerprint) for some in planned for unit in some}
    return set()


def _of_declared_steps(plan: Plan, units: Collection[Unit]) -> Iterator[_Result]:
    stores = {plan.store(era) for era in plan.eras}
    current = {unit.anchor for unit in units}
    listed = (plan.records.listings.folder(store.join(RECEIPTS)) for store in stores)
    if not {base for folder in listed for base in folder.receipts} - {a.name for a in current if a}:
        return
    current |= {unit.anchor for step in declared_steps(plan) for unit in declared_units(plan, step)}
    for store in stores:
        for result in _results_in(plan, store, store.join(RECEIPTS), current):
            step, era, dataset, _ = name = result.receipt.unit
            if (
                era in _eras_of(plan, step, [*plan.eras, plan.combined_era])
                and (not dataset or _is_gone(plan, era) or dataset in plan.config(era).datasets)
                and name in _made(plan, step, era)
            ):
                yield result


@per_plan
def _made(plan: Plan, step: str, era: str) -> Collection[UnitId]:
    """Return the units that this analysis has made; another may write to the same storage."""
    return read_history(plan.workspace, step, era).made_by


def _configured(plan: Plan) -> Iterator[Unit]:
    for step in _RESULTS:
        for era in plan.scopes(step):
            listed = all(plan.config(one).settings.variables for one in split_eras(era))
            if STEPS[step].applies(plan, era) and (listed or not STEPS[step].variables):
                yield from plan.selected(step, era)


def _eras_of(plan: Plan, step: str, planned: Sequence[str]) -> list[str]:
    """The `planned` eras, and those that a step once ran for and that are no longer configured."""
    ran = (path.parent.name for path in (plan.workspace.data / step).glob("*/history.jsonl"))
    return [*planned, *(era for era in ran if _is_gone(plan, era))]


@per_plan
def _is_gone(plan: Plan, era: str) -> bool:
    """Tell whether an era, or one of several combined, is no longer configured."""
    return not {*known_eras(plan.workspace.root), *plan.eras}.issuperset(split_eras(era))


def _results_in(
    plan: Plan, store: Place, folder: Place, skipped: Collection[Place | None]
) -> Iterator[_Result]:
    """Yield the results in and below a folder, except those under `partial/` or in `skipped`."""
    listing = plan.records.listings.folder(folder)
    for base, names in listing.receipts.items():
        for name in () if folder.join(base) in skipped else names:
            with suppress(FormatError):
                receipt = read_receipt(place := folder.join(str(name)))
                paths = [output.place.path for output in receipt.outputs]
                is_partial = any(path.startswith(f"{store.path}/partial/") for path in paths)
                is_inside = all(path.startswith(f"{store.path}/") for path in paths)
                if is_inside and not is_partial:
                    yield _Result(store, place, receipt)
    for entry, size in listing.sizes.items():
        # A folder is listed with size 0.
        if size == 0 and not os.path.islink(str(folder.join(entry))):
            yield from _results_in(plan, store, folder.join(entry), skipped)


def _move(source: Place, target: Place) -> None:
    storage = open_storage(source.roots)
    if storage.size(source.path) is None:
        return
    if len(source.roots) > 1 or not is_local(source.roots[0]):
        with TemporaryDirectory() as scratch:
            storage.publish(storage.fetch(source.path, Path(scratch)), target.path)
        storage.remove(source.path)
        return
    try:
        os.makedirs(str(target.folder), exist_ok=True)
        shutil.move(str(source), str(target))
    except OSError as error:
        raise StorageError(f"Cannot move {source} to {target}: {error.strerror}.") from None
    with suppress(OSError):
        os.removedirs(str(source.folder))
