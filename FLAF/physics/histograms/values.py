"""Reads the columns of one chunk of rows, and evaluates cuts and variables under each variation."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace
from functools import cache, partial, reduce
from typing import Any

import numpy as np
from numpy.typing import NDArray

from FLAF.expressions.evaluate import evaluate_cut
from FLAF.expressions.syntax import parse
from FLAF.physics.histograms.binning import BinIndices, Grid, Indices
from FLAF.physics.tuples.expressions import entries
from FLAF.physics.tuples.layout import NOMINAL, SELECTED, WEIGHT, split_name
from FLAF.physics.tuples.reader import Chunk, Tuples

Mask = NDArray[np.bool_]

_CACHED_ROWS = 1024


class ChunkValues:
    """The columns of a range of rows. Each is read once, and cached until `keep_only` drops it."""

    def __init__(self, tuples: Tuples, start: int, stop: int) -> None:
        self.rows = stop - start
        self._tuples, self._start, self._stop = tuples, start, stop
        # A Chunk caches all that it reads, so each column gets its own, to be freed separately.
        self._chunks: dict[str, Chunk] = {}
        #: By column, then by variation.
        self._tables: dict[str, dict[str, NDArray[Any]]] = {}
        self._nominal_cuts: dict[str, Mask] = {}

    def keep_only(self, columns: Collection[str]) -> None:
        """Free the memory of all other columns."""
        self._chunks = {name: one for name, one in self._chunks.items() if name in columns}
        self._tables = {name: one for name, one in self._tables.items() if name in columns}

    def masks(self, cuts: Iterable[str], variation: str) -> list[Mask]:
        """Return the selected events that pass each cut. Common `&&` terms are evaluated once."""
        shifted: dict[str, Mask] = {}

        def passing(term: str) -> Mask:
            known = shifted if self.changes(parse(term).names, variation) else self._nominal_cuts
            if term not in known:
                known[term] = evaluate_cut(term, lambda n: self.column(n, variation), self.rows)
            return known[term]

        selected = np.asarray(self.column(SELECTED, variation))
        return [reduce(np.logical_and, map(passing, _terms(cut)), selected) for cut in cuts]

    def weights(self, variations: Sequence[str], rows: Indices) -> NDArray[Any]:
        """Return the weights of some rows, with a column for each variation."""
        stored = self._chunk(WEIGHT).with_variations(WEIGHT)
        if not set(variations) <= set(stored.names):
            return np.stack([self.column(WEIGHT, name)[rows] for name in variations], axis=1)
        first, columns = rows.min(), list(map(stored.names.index, variations))
        block = stored.varied.reshape(self.rows, len(stored.names))[first : rows.max() + 1]
        return np.asarray(block.take(columns, 1).take(rows - first, 0))

    def binned(self, grid: Grid, variation: str) -> BinIndices:
        """Return the bin of each entry of a variable, under a variation."""
        lookup = partial(self.column, variation=variation)
        if grid.columns:
            return grid.binned(*entries(self._tuples, grid.texts, lookup, self.rows))
        constant = grid.binned(*entries(self._tuples, grid.texts, lookup, 1))
        return replace(constant, index=constant.index.repeat(self.rows))

    def changes(self, columns: Iterable[str], variation: str) -> bool:
        """Tell whether a variation changes any of the columns."""
        return any(self._tuples.resolve(name, variation) != name for name in columns)

    def column(self, name: str, variation: str = NOMINAL) -> Any:
        name, variation = split_name(self._tuples.resolve(name, variation))
        if name in self._tables:
            return self._tables[name][variation]
        chunk = self._chunk(name)
        if variation == NOMINAL or name == WEIGHT or self._tuples.type_of(name).jagged:
            return chunk.column(name, variation)
        stored = self._chunks.pop(name).with_variations(name)
        table = _transposed(stored.varied.reshape(self.rows, len(stored.names)))
        self._tables[name] = dict(zip(stored.names, table, strict=True))
        self._tables[name][NOMINAL] = stored.nominal
        return self._tables[name][variation]

    def _chunk(self, name: str) -> Chunk:
        if name not in self._chunks:
            self._chunks[name] = Chunk(self._tuples, self._start, self._stop)
        return self._chunks[name]


def _transposed(table: NDArray[Any]) -> NDArray[Any]:
    """Return a transposed copy. It is made in blocks of rows that stay in the processor's cache."""
    copy = np.empty(table.shape[::-1], table.dtype)
    for start in range(0, len(table), _CACHED_ROWS):
        copy[:, start : start + _CACHED_ROWS] = table[start : start + _CACHED_ROWS].T
    return copy


@cache
def _terms(cut: str) -> tuple[str, ...]:
    """Split a cut into the terms that `&&` joins."""
    expression = parse(cut)
    if expression.op != "&&":
        return () if expression.text == "true" else (cut,)
    return tuple(term for part in expression.args for term in _terms(part.text))
