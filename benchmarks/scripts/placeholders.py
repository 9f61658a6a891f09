"""Stands in for 100,000 tuples, which neither status nor a poll ever opens.

placeholders ERA VERSION   gives each AnaTupleFileTask unit here a one-byte output and its receipt
"""

import sys
import time
from pathlib import Path

from FLAF.engine.records.manifest import UnitSpec
from FLAF.engine.records.receipts import Published, Receipt, write_receipt
from FLAF.engine.storage.locations import open_storage


def finish(spec: UnitSpec) -> None:
    for place in spec.outputs:
        open_storage(place.roots).write(place.path, b"0")
    outputs = tuple(Published(place, 1, None) for place in spec.outputs)
    receipt = Receipt(spec.id, spec.fingerprint, spec.parts, outputs, 60.0, time.time(), None)
    write_receipt(receipt, spec.receipt_base)


def main(era: str, version: str) -> None:
    from FLAF.engine.runner.unit_specs import spec_of
    from FLAF.steps.planning.plan import Plan, Request

    plan = Plan(Path.cwd(), Request((era,), version))
    units, listings = plan.selected("AnaTupleFileTask", era), plan.records.listings
    listings.judge(units)
    for unit in units:
        if not listings.verdict(unit).done:
            finish(spec_of(unit, listings))
    plan.records.branches.save(unit.id for unit in units)


if __name__ == "__main__":
    main(*sys.argv[1:])
