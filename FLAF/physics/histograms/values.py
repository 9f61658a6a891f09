"""Cuts and bins of one chunk of rows, worked out once for all variations that share them."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from functools import cache, partial, reduce
from typing import Any

import numpy as np
from numpy.typing import NDArray

from FLAF.expressions.evaluate import evaluate_cut
from FLAF.expressions.syntax import parse
from FLAF.physics.histograms.binning import Binning, Indices
from FLAF.physics.histograms.cells import Mask
from FLAF.physics.histograms.settings import Axis
from FLAF.physics.tuples.expressions import entries
from FLAF.physics.tuples.layout import NOMINAL, SELECTED, WEIGHT, split_name
from FLAF.physics.tuples.reader import Chunk, Tuples

_CACHED_ROWS = 1024


@dataclass(frozen=True)
class Binned:
    """The bin of each entry. A jagged variable has an entry per object, and `events` its row."""

    index: NDArray[Any]
    events: Indices | None
    has_nan: bool


class Grid:
    """The bins of a variable in ROOT's order, followed by one slot for NaN."""

    def __init__(self, axis: Axis) -> None:
        self.texts = [one.expression for one in axis.dimensions]
        self.columns = frozenset().union(*(parse(text).names for text in self.texts))
        self.size = axis.bins + 1
        self._binnings = [Binning(one.edges) for one in axis.dimensions]

    def index(self, values: Sequence[NDArray[Any]]) -> Indices:
        """Return the slot of each entry, given its value along each axis."""
        x, *others = (binning(one) for binning, one in zip(self._binnings, values, strict=True))
        if not others:
            return x
        (y,), (x_nan, y_nan) = others, (binning.size - 1 for binning in self._binnings)
        return np.where((x == x_nan) | (y == y_nan), self.size - 1, y * x_nan + x)


class ChunkValues:
    """A range of rows. A column is read once, with its variations, and kept until `keep_only`."""

    def __init__(self, tuples: Tuples, start: int, stop: int) -> None:
        self.rows = stop - start
        self._tuples, self._start, self._stop = tuples, start, stop
        # A chunk keeps all that it has read, so each column has one of its own.
        self._chunks: dict[str, Chunk] = {}
        #: By column, then by variation.
        self._tables: dict[str, dict[str, NDArray[Any]]] = {}
        self._nominal_cuts: dict[str, Mask] = {}

    def keep_only(self, columns: Collection[str]) -> None:
        """Free the memory of all other columns."""
        self._chunks = {name: one for name, one in self._chunks.items() if name in columns}
        self._tables = {name: one for name, one in self._tables.items() if name in columns}

    def masks(self, cuts: Iterable[str], variation: str) -> list[Mask]:
        """Return the selected events that pass each cut. Cuts share their common terms."""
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

    def binned(self, grid: Grid, variation: str) -> Binned:
        """Return the slots of a variable's entries."""
        values, events = entries(
            self._tuples, grid.texts, partial(self.column, variation=variation), self.rows
        )
        index = grid.index(values)
        return Binned(index, events, bool(index.max(initial=0) == grid.size - 1))

    def changes(self, columns: Iterable[str], variation: str) -> bool:
        """Tell whether a variation changes any of the columns."""
        return any(self._tuples.resolve(name, variation) != name for name in columns)

    def column(self, name: str, variation: str = NOMINAL) -> Any:
        """Return a column under a variation."""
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
