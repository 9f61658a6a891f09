"""Which certified luminosity sections the data of an era covers."""

from collections.abc import Mapping
from dataclasses import dataclass

from FLAF.physics.tables.formats import Cell, Table
from FLAF.physics.tuples import lumi
from FLAF.physics.tuples.lumi import LumiRanges


@dataclass(frozen=True)
class Coverage:
    """The processed sections, the certified ones that are missing, and a table by dataset."""

    processed: LumiRanges
    missing: LumiRanges
    table: Table


def coverage(
    title: str,
    datasets: Mapping[str, LumiRanges],
    certified: LumiRanges | None,
    notes: tuple[str, ...] = (),
) -> Coverage:
    """Compare each dataset's luminosity sections with the certified ones.

    A golden JSON often spans several eras, so the missing sections are also counted within the
    range of runs that were seen.
    """
    processed = lumi.union(datasets.values())
    rows = {}
    for name, own in {**datasets, "All datasets": processed}.items():
        counts = {"processed": lumi.size(own)}
        if certified is not None:
            lacking = lumi.difference(certified, own)
            runs = range(min(own, default=1), max(own, default=0) + 1)
            within = {run: spans for run, spans in lacking.items() if run in runs}
            counts |= {"missing in its run range": lumi.size(within), "missing": lumi.size(lacking)}
        rows[name] = {column: Cell(count) for column, count in counts.items()}
    if certified is None:
        notes = (*notes, "There is no golden JSON, so nothing is known to be missing.")
    table = Table(title, "Dataset", tuple(rows["All datasets"]), rows, notes)
    return Coverage(processed, lumi.difference(certified or {}, processed), table)
