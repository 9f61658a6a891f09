"""Writes a job's manifest from what the driver has seen on storage."""

from collections.abc import Mapping

from FLAF.engine.core.graph import Deferred, Unit, UnitId
from FLAF.engine.core.jobs import Job
from FLAF.engine.records.listings import ListingCache
from FLAF.engine.records.manifest import InputRef, Manifest, UnitSpec
from FLAF.engine.runner.assignment import RunRecords
from FLAF.engine.usercode.packages import dependencies
from FLAF.engine.usercode.read_log import ReadLog


def manifest_of(
    job: Job, units: Mapping[UnitId, Unit], records: RunRecords, threads: int
) -> Manifest:
    """Returns the manifest of `job`, whose units are among `units`."""
    specs = tuple(spec_of(units[name], records.listings, records.reads) for name in job.units)
    root, data = str(records.workspace.root), str(records.workspace.data)
    return Manifest(job.token, root, data, specs, threads, dependencies())


def spec_of(unit: Unit, listings: ListingCache, reads: ReadLog | None = None) -> UnitSpec:
    """Returns `unit` as a worker runs it. Without `reads`, its code is not observed."""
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
        reads=recipe.reads,
        expected=reads.expected(recipe.reads) if reads and recipe.reads else None,
    )
