"""Takes the finished files of another production as they are."""

from FLAF.engine.core.freshness import Freshness
from FLAF.engine.core.graph import Place, Unit, UnitId, borrowed
from FLAF.errors import StorageUnavailable, UsageError
from FLAF.steps.planning.plan import Plan


def borrow(plan: Plan, name: UnitId, folder: Place, option: str) -> list[Unit]:
    """A unit for each file in the folder that has a receipt, keyed by the file's stem."""
    listings = plan.records.listings
    listed = listings.folder(folder)
    if listed.silence:
        raise StorageUnavailable(f"{option}: {listed.silence}")
    if not listed.receipts:
        raise UsageError(f"{option}: {folder} holds no finished file of {name.dataset}.")
    units = [
        borrowed(
            name._replace(key=file.removesuffix(".root")),
            (folder.join(file),),
            listed.receipts[file][0].fingerprint,
        )
        for file in sorted(listed.receipts, key=lambda file: (len(file), file))
    ]
    for unit in units:
        verdict = listings.verdict(unit)
        if verdict.state is not Freshness.FRESH:
            raise UsageError(f"{option}: {unit.outputs[0]} cannot be used: {verdict.reason}.")
    return units
