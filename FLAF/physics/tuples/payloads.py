"""Payload files: a producer's columns under its name, and sums over a whole dataset."""

from collections.abc import Iterable, Mapping, Sequence
from functools import partial
from math import fsum, isfinite
from pathlib import Path

import numpy as np

from FLAF.errors import AnalysisError
from FLAF.expressions.evaluate import evaluate
from FLAF.physics.tuples.layout import (
    EVENT_IDS,
    GEN_WEIGHT,
    NOMINAL,
    SELECTED,
    WEIGHT,
    Layout,
    variations_of,
    varied_name,
)
from FLAF.physics.tuples.reader import Source, Tuples, open_tuples
from FLAF.physics.tuples.required import require_columns
from FLAF.physics.tuples.writer import TupleWriter

# By column, then by NOMINAL and each shift that changes the sum.
Sums = dict[str, dict[str, float]]

_CARRIED = (*EVENT_IDS, GEN_WEIGHT)


def write_payload(
    name: str, reserved: Sequence[str], sources: Sequence[Source], made: Path, target: Path
) -> None:
    """Copy the friend `made` to `target`, with each column renamed to `<name>_<column>`.

    Payloads are made side by side, so one that did more than add columns would undo another.
    `reserved` are the names of other payloads, which own the columns that start with them.
    """
    with open_tuples(sources) as before, open_tuples([made]) as added:
        if SELECTED in added or WEIGHT in added or added.layout != before.layout:
            raise AnalysisError(
                f"payload_producers.{name}: a payload producer only adds columns. Store a mask or "
                "a factor as a column, and move its cuts, weights and shifts to the histTupleDef."
            )
        names = {old: old if old in _CARRIED else f"{name}_{old}" for old in added.columns}
        _refuse_taken(name, [new for old, new in names.items() if new != old], reserved, before)
        with TupleWriter(target, added.layout) as writer:
            for chunk in added.chunks():
                writer.write({new: chunk.with_variations(old) for old, new in names.items()})


def dataset_sums(expressions: Mapping[str, str], files: Iterable[Sequence[Source]]) -> Sums:
    """Sum each expression over the selected events of all files, nominal and under each shift.

    A file is a merged tuple with its friends.
    """
    parts: list[dict[str, dict[str, float]]] = []
    for sources in files:
        with open_tuples(sources) as tuples:
            read = require_columns(tuples, *expressions.values())
            for chunk in tuples.chunks(columns=read):
                parts.append({})
                for variation in (NOMINAL, *variations_of(tuples.layout.shifts)):
                    lookup, rows = partial(chunk.column, variation=variation), chunk.selected
                    parts[-1][variation] = {
                        name: float(
                            evaluate(text, lookup, len(chunk))[rows(variation)].sum(dtype=float)
                        )
                        for name, text in expressions.items()
                    }
    sums: Sums = {name: {} for name in expressions}
    for variation in dict.fromkeys(variation for part in parts for variation in part):
        for name, found in sums.items():
            terms = [part.get(variation, part[NOMINAL])[name] for part in parts]
            if not all(map(isfinite, terms)):
                raise AnalysisError(
                    f"The sum {name} has no value ({variation}): {expressions[name]!r} is NaN or "
                    "infinite for some selected events."
                )
            if fsum(terms) != found.get(NOMINAL):
                found[variation] = fsum(terms)
    return sums


def write_sums(
    name: str, reserved: Sequence[str], sums: Sums, sources: Sequence[Source], target: Path
) -> None:
    """Write a friend with each sum in every row, so that later steps read it as a column."""
    values = {varied_name(n, v): value for n, found in sums.items() for v, value in found.items()}
    with open_tuples(sources) as tuples:
        _refuse_taken(name, list(sums), reserved, tuples)
        with TupleWriter(target, Layout(tuples.layout.is_data, tuples.layout.shifts)) as writer:
            for chunk in tuples.chunks(columns=()):
                ids = {column: chunk.column(column) for column in tuples.event_ids}
                writer.write(ids | {n: np.full(len(chunk), value) for n, value in values.items()})


def _refuse_taken(name: str, new: Sequence[str], reserved: Sequence[str], tuples: Tuples) -> None:
    for column in new:
        if column in tuples or any(f"{column}_".startswith(f"{other}_") for other in reserved):
            raise AnalysisError(
                f"payload_producers.{name} would add the column {column!r}, but that name belongs "
                "to the anaTuple, another payload or a classifier. Rename one of them."
            )
