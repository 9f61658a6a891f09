"""The event counts, weight sums and cutflow of a processed NanoAOD file, or of several."""

import hashlib
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass, field
from math import fsum
from typing import Any

from FLAF.errors import check_version
from FLAF.physics.tuples import lumi
from FLAF.physics.tuples.layout import NOMINAL

FORMAT_VERSION = 1

# One value per stitching bin; a dataset that is not stitched has one bin.
PerBin = tuple[float, ...]


@dataclass(frozen=True)
class CutRow:
    """The events left after a cut, with their weights before normalisation."""

    name: str
    count: int
    sumw: PerBin
    sumw2: PerBin


@dataclass(frozen=True)
class Summary:
    """All that normalisation and tables need to know of some files. It is stored in receipts."""

    files: int = 1
    # Entries of the event tree that were read, and rows of the tuple.
    events: int = 0
    rows: int = 0
    # Whether it was made under --test.
    partial: bool = False
    # How many generated events `sums` covers, per stitching bin. Data has neither.
    generated: tuple[int, ...] = ()
    # The sums of weights: NOMINAL, and each variation of a weight that preserves the normalisation.
    sums: dict[str, PerBin] = field(default_factory=dict)
    cutflow: tuple[CutRow, ...] = ()
    counters: dict[str, int] = field(default_factory=dict)
    # For each trigger that a file lacks, the events read without it.
    absent_triggers: dict[str, int] = field(default_factory=dict)
    # The certified sections processed.
    lumis: lumi.LumiRanges = field(default_factory=dict)
    # The models of a signal scan that the files hold.
    models: tuple[str, ...] = ()
    # Under `normalization: shared_runs`, the count and weight sum of each different Runs tree.
    shared_runs: dict[str, tuple[int, float]] = field(default_factory=dict)
    # For a single file, to compare it with others: digests of its Runs tree and of a few events.
    runs_record: str = ""
    sampled_events: tuple[str, ...] = ()

    def to_dict(self) -> dict[str, Any]:
        """Return plain values that pass through JSON without loss."""
        return {"version": FORMAT_VERSION, **asdict(self), "lumis": lumi.to_json(self.lumis)}

    @classmethod
    def from_dict(cls, stored: Mapping[str, Any]) -> "Summary":
        """Rebuild a summary from the result of `to_dict`. Other keys are ignored."""
        check_version(stored["version"], FORMAT_VERSION, "The summary in a receipt")
        return cls(
            files=stored["files"],
            events=stored["events"],
            rows=stored["rows"],
            partial=stored["partial"],
            generated=tuple(stored["generated"]),
            sums={variation: tuple(sums) for variation, sums in stored["sums"].items()},
            cutflow=tuple(
                CutRow(row["name"], row["count"], tuple(row["sumw"]), tuple(row["sumw2"]))
                for row in stored["cutflow"]
            ),
            counters=dict(stored["counters"]),
            absent_triggers=dict(stored["absent_triggers"]),
            lumis=lumi.from_json(stored["lumis"]),
            # Receipts of FLAF 0.1.0 lack these.
            models=tuple(stored.get("models", ())),
            shared_runs={key: tuple(one) for key, one in stored.get("shared_runs", {}).items()},
            runs_record=stored.get("runs_record", ""),
            sampled_events=tuple(stored.get("sampled_events", ())),
        )


def total(summaries: Iterable[Summary]) -> Summary:
    """Add up summaries. One that lacks the weight sum of a variation gives its nominal sum.

    Each sum is rounded once, so the order of the files does not matter.
    """
    parts = list(summaries)
    shared_runs = dict(sorted(item for part in parts for item in part.shared_runs.items()))
    weighed = [part for part in parts if part.sums and not part.shared_runs]
    weighed += [Summary(generated=(n,), sums={NOMINAL: (w,)}) for n, w in shared_runs.values()]
    return Summary(
        files=sum(part.files for part in parts),
        events=sum(part.events for part in parts),
        rows=sum(part.rows for part in parts),
        partial=any(part.partial for part in parts),
        generated=tuple(map(sum, zip(*(part.generated for part in weighed), strict=True))),
        sums={
            variation: _add_per_bin(
                part.sums.get(variation, part.sums[NOMINAL]) for part in weighed
            )
            for variation in sorted({variation for part in weighed for variation in part.sums})
        },
        cutflow=add_cutflows(part.cutflow for part in parts),
        counters=_add_counts(part.counters for part in parts),
        absent_triggers=_add_counts(part.absent_triggers for part in parts),
        lumis=lumi.union(part.lumis for part in parts),
        models=tuple(sorted({model for part in parts for model in part.models})),
        shared_runs=shared_runs,
    )


def add_cutflows(cutflows: Iterable[Sequence[CutRow]]) -> tuple[CutRow, ...]:
    """Add up cutflows, row by row of the same name."""
    by_name: dict[str, list[CutRow]] = {}
    # The longest goes first and sets the order: an empty file may have fewer rows.
    for cutflow in sorted(cutflows, key=len, reverse=True):
        for row in cutflow:
            by_name.setdefault(row.name, []).append(row)
    return tuple(
        CutRow(
            name,
            sum(row.count for row in rows),
            _add_per_bin(row.sumw for row in rows),
            _add_per_bin(row.sumw2 for row in rows),
        )
        for name, rows in by_name.items()
    )


def short_digest(content: Any, length: int) -> str:
    """Return a digest for `runs_record` or `sampled_events`. Receipts store it: keep it stable."""
    return hashlib.sha256(repr(content).encode()).hexdigest()[:length]


def _add_per_bin(terms: Iterable[PerBin]) -> PerBin:
    return tuple(map(fsum, zip(*terms, strict=True)))


def _add_counts(counts: Iterable[Mapping[str, int]]) -> dict[str, int]:
    added: Counter[str] = Counter()
    for one in counts:
        added.update(one)
    return dict(sorted(added.items()))
