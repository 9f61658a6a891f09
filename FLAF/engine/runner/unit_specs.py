"""Writes a job's manifest from what the driver has seen on storage."""

from collections.abc import Mapping

from FLAF.engine.core.graph import Deferred, Unit, UnitId
from FLAF.engine.core.jobs import Job
from FLAF.engine.records.listings import ListingCache
from FLAF.engine.records.manifest import InputRef, Manifest, UnitSpec
from FLAF.engine.runner.assignment import Records


def manifest_of(job: Job, units: Mapping[UnitId, Unit], records: Records, threads: int) -> Manifest:
    specs = tuple(spec_of(units[name], records.listings) for name in job.units)
    workspace = records.workspace
    return Manifest(job.token, str(workspace.root), str(workspace.data), specs, threads)


def spec_of(unit: Unit, listings: ListingCache) -> UnitSpec:
    recipe = unit.recipe
    assert recipe is not None
    return UnitSpec(
        id=unit.id,
        fingerprint=unit.fingerprint,
        parts=unit.parts,
        action=recipe.action,
        settings=recipe.settings,
        item=unit.item.make(unit) if isinstance(unit.item, Deferred) else unit.item,
        in_place=recipe.in_place,
        receipt_base=unit.receipt_base,
        outputs=unit.outputs,
        inputs=tuple(
            InputRef(need.id, listings.receipts(need)[0], tuple(listings.verdict(need).outputs))
            for need in unit.needs
            if not need.is_barrier
        ),
        old_receipts=tuple(listings.receipts(unit)),
        snapshot=recipe.code.snapshot if recipe.code else None,
        files=recipe.code.files if recipe.code else {},
    )
