"""Writes the file of a payload producer, whose columns are prefixed with the producer's name."""

from collections.abc import Sequence
from pathlib import Path

from FLAF.errors import AnalysisError
from FLAF.physics.tuples.layout import EVENT_IDS, GEN_WEIGHT, SELECTED, WEIGHT
from FLAF.physics.tuples.reader import Source, Tuples, open_tuples
from FLAF.physics.tuples.writer import TupleWriter

_CARRIED = (*EVENT_IDS, GEN_WEIGHT)


def write_payload(
    name: str, reserved: Sequence[str], sources: Sequence[Source], made: Path, target: Path
) -> None:
    """Copy the friend `made` to `target`, with each column renamed to `<name>_<column>`.

    Raises if `made` changes cuts, weights or shifts: payloads are independent, so one would undo
    another's changes. `reserved` names the other payloads, whose prefixes may not be used.
    """
    with open_tuples(sources) as before, open_tuples([made]) as added:
        if SELECTED in added or WEIGHT in added or added.layout.shifts != before.layout.shifts:
            raise AnalysisError(
                f"payload_producers.{name}: a payload producer only adds columns. Store a mask or "
                "a factor as a column, and move its cuts, weights and shifts to the histTupleDef."
            )
        names = {old: old if old in _CARRIED else f"{name}_{old}" for old in added.columns}
        refuse_taken(name, [new for old, new in names.items() if new != old], reserved, before)
        with TupleWriter(target, added.layout) as writer:
            for chunk in added.chunks():
                writer.write({new: chunk.with_variations(old) for old, new in names.items()})


def refuse_taken(name: str, new: Sequence[str], reserved: Sequence[str], tuples: Tuples) -> None:
    """Refuse `new` columns of the payload `name` that the tuples or a `reserved` payload own."""
    for column in new:
        if column in tuples or any(f"{column}_".startswith(f"{other}_") for other in reserved):
            raise AnalysisError(
                f"payload_producers.{name} would add the column {column!r}, but that name belongs "
                "to the anaTuple, another payload or a classifier. Rename one of them."
            )
