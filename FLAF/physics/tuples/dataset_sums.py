"""Adds up expressions over a whole dataset, and writes the sums as columns of a friend tuple.

That lets a producer depend on all events, as for a normalisation or an efficiency map.
"""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import awkward as ak
import numpy as np
from numpy.typing import NDArray

from FLAF.errors import AnalysisError
from FLAF.expressions.syntax import parse
from FLAF.physics.tuples.columns import Column, VariedColumn
from FLAF.physics.tuples.expressions import entries, require_columns
from FLAF.physics.tuples.layout import NOMINAL, SELECTED, Layout
from FLAF.physics.tuples.normalisation import FINAL_WEIGHT
from FLAF.physics.tuples.payloads import refuse_taken
from FLAF.physics.tuples.reader import Chunk, Source, Tuples, open_tuples
from FLAF.physics.tuples.weigh import Weigher
from FLAF.physics.tuples.writer import TupleWriter

# By column, then by NOMINAL and each variation that changes the sum: a number, or nested lists.
Sums = dict[str, dict[str, Any]]
# Each expression that the sums are binned in, with its edges.
Axes = Sequence[tuple[str, Sequence[float]]]


def dataset_sums(
    expressions: Mapping[str, str],
    files: Iterable[Sequence[Source]],
    by: Axes = (),
    weigher: Weigher | None = None,
) -> Sums:
    """Add up each expression over the selected events, nominally and under each variation.

    Args:
        expressions: The expression of each sum. One that uses a list column adds up its objects.
        files: The dataset's merged tuples, each with its friends.
        by: The bins. A value beyond the edges counts in the nearest bin.
        weigher: Gives the column `final_weight`.
    """
    shape = _shape(by)
    totals = {name: {NOMINAL: np.zeros(shape)} for name in expressions}
    for tuples, chunk in _chunks(files, [*expressions.values(), *dict(by)], weigher):
        for name, text in expressions.items():
            varying = _varying(tuples, [SELECTED, *require_columns(tuples, text, *dict(by))])
            part = {v: _sum(tuples, chunk, v, text, by) for v in (NOMINAL, *varying)}
            old = totals[name]
            totals[name] = {
                v: old.get(v, old[NOMINAL]) + part.get(v, part[NOMINAL]) for v in old | part
            }
    for name, found in totals.items():
        for variation in (v for v, total in found.items() if not np.isfinite(total).all()):
            raise AnalysisError(
                f"The sum {name} has no value ({variation}): {expressions[name]!r} is NaN or "
                "infinite for some selected events."
            )
    return {
        name: {
            variation: total.tolist()
            for variation, total in found.items()
            if variation == NOMINAL or (total != found[NOMINAL]).any()
        }
        for name, found in totals.items()
    }


def write_sums(
    name: str,
    reserved: Sequence[str],
    sums: Sums,
    sources: Sequence[Source],
    target: Path,
    by: Axes = (),
) -> None:
    """Write a friend in which each event, or each object, has the sums of its own bin."""
    tables = {n: {v: np.ravel(total) for v, total in found.items()} for n, found in sums.items()}
    with open_tuples(sources) as tuples:
        refuse_taken(name, list(sums), reserved, tuples)
        read = require_columns(tuples, *dict(by))
        moving = _varying(tuples, read)
        # The rows are limited by what is written too, which is a value for each variation.
        rows = min(tuples.chunk_rows(read), max(1000, 2**22 // sum(map(len, tables.values()))))
        with TupleWriter(target, _layout_with(tuples.layout, sums)) as writer:
            for chunk in tuples.chunks(rows):
                bins = {v: _bins(tuples, chunk, v, (), by)[1:] for v in (NOMINAL, *moving)}
                columns = {one: VariedColumn.of(chunk.column(one)) for one in tuples.event_ids}
                for column, table in tables.items():
                    values = {
                        v: _spread(table.get(v, table[NOMINAL]), *bins.get(v, bins[NOMINAL]), chunk)
                        for v in {*table, *bins}
                    }
                    columns[column] = VariedColumn.of(values.pop(NOMINAL), values)
                writer.write(columns)


def _layout_with(layout: Layout, sums: Sums) -> Layout:
    """Add the variations that only the sums have, so that a producer reading the sums gets them.

    These come from `final_weight`, which has the variations of all datasets stitched together.
    """
    new = {name for found in sums.values() for name in found} - {NOMINAL, *layout.variations}
    names = sorted({re.sub("(Up|Down)$", "", variation) for variation in new})
    return replace(layout, weight_variations=(*layout.weight_variations, *names))


def _chunks(
    files: Iterable[Sequence[Source]], texts: Sequence[str], weigher: Weigher | None
) -> Iterator[tuple[Tuples, Chunk]]:
    """Yield the rows of all files, with `final_weight` unless the analyst has such a column."""
    for sources in files:
        with open_tuples(sources) as tuples:
            for chunk in tuples.chunks(columns={n for text in texts for n in parse(text).names}):
                if weigher is None or FINAL_WEIGHT in tuples:
                    yield tuples, chunk
                else:
                    final = {FINAL_WEIGHT: weigher.weights(tuples, chunk)}
                    yield chunk.extended(final, tuples.layout)


def _shape(by: Axes) -> tuple[int, ...]:
    return tuple(len(edges) - 1 for _, edges in by)


def _varying(tuples: Tuples, columns: Iterable[str]) -> list[str]:
    """Return the variations that change any of the columns."""
    return sorted({variation for name in columns for variation in tuples.variations_of(name)})


def _bins(
    tuples: Tuples, chunk: Chunk, variation: str, texts: Sequence[str], by: Axes
) -> tuple[list[NDArray[Any]], NDArray[np.int64], NDArray[np.int64] | None]:
    """Return the values of `texts`, each entry's bin and, if entries are objects, their events."""
    lookup = partial(chunk.column, variation=variation)
    values, events = entries(tuples, [*texts, *dict(by)], lookup, len(chunk))
    bins = np.zeros(len(chunk) if events is None else len(events), np.int64)
    for (text, edges), value in zip(by, values[len(texts) :], strict=True):
        unknown = np.flatnonzero(np.isnan(value))
        if chunk.selected(variation)[unknown if events is None else events[unknown]].any():
            raise AnalysisError(f"The sums cannot be binned: {text!r} is NaN for a selected event.")
        bins = bins * (len(edges) - 1) + np.searchsorted(edges[1:-1], value, side="right")
    return values[: len(texts)], bins, events


def _sum(tuples: Tuples, chunk: Chunk, variation: str, text: str, by: Axes) -> NDArray[Any]:
    (values,), bins, events = _bins(tuples, chunk, variation, [text], by)
    selected, shape = chunk.selected(variation), _shape(by)
    kept = selected if events is None else selected[events]
    if not by:
        return np.asarray(values[kept].sum(dtype=float))
    return np.bincount(bins[kept], values[kept], int(np.prod(shape))).reshape(shape)


def _spread(
    table: NDArray[Any], bins: NDArray[np.int64], events: NDArray[np.int64] | None, chunk: Chunk
) -> Column:
    values = table.astype(np.float64).take(bins)
    if events is None:
        return values
    return ak.unflatten(values, np.bincount(events, minlength=len(chunk)))
