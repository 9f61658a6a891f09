"""Finds each value's bin exactly as a binary search in float64 would, but several times faster."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from FLAF.expressions.syntax import parse
from FLAF.physics.histograms.settings import Axis

Indices = NDArray[np.intp]

_MAX_STEPS = 20_000


@dataclass(frozen=True)
class BinIndices:
    """The bin of each entry. If entries are objects (jets, say), `events` has each one's event."""

    index: NDArray[Any]
    events: Indices | None
    has_nan: bool


class Grid:
    """The bins of a variable in ROOT's order, in one or two dimensions, and a last one for NaN."""

    def __init__(self, axis: Axis) -> None:
        self.texts = [one.expression for one in axis.dimensions]
        self.columns = frozenset().union(*(parse(text).names for text in self.texts))
        self.size = axis.bins + 1
        self._binnings = [Binning(one.edges) for one in axis.dimensions]

    def binned(self, values: Sequence[NDArray[Any]], events: Indices | None) -> BinIndices:
        """Find the bin of each entry, given its value along each axis."""
        index, *others = (find(one) for find, one in zip(self._binnings, values, strict=True))
        if others:
            x, (y,), (x_nan, y_nan) = index, others, (one.size - 1 for one in self._binnings)
            index = np.where((x == x_nan) | (y == y_nan), self.size - 1, y * x_nan + x)
        return BinIndices(index, events, bool(index.max(initial=0) == self.size - 1))


class Binning:
    """Finds bins [lo, hi) on one axis. They are numbered: underflow (0), bins, overflow, NaN."""

    def __init__(self, edges: tuple[float, ...]) -> None:
        self.edges = np.array(edges, dtype=np.float64)
        self.size = len(edges) + 2
        self._steps = {kind: _EvenSteps(self.edges, kind) for kind in (np.float32, np.float64)}

    def __call__(self, values: NDArray[Any]) -> Indices:
        narrow = self._steps[np.float32]
        fits = narrow.usable and np.can_cast(values.dtype, np.float32)
        steps = narrow if fits else self._steps[np.float64]
        values = values.astype(steps.kind, copy=False)
        index = steps.index(values) if steps.usable else self.edges.searchsorted(values, "right")
        nan = np.isnan(values)
        if nan.any():
            index[nan] = self.size - 1
        return index


class _EvenSteps:
    """A lookup table of equal steps with at most one edge each, so one comparison finds the bin.

    `_step` never decreases, however it rounds, and the edges go through the same arithmetic as the
    values. So an edge in an earlier step is below the value, and one in a later step is above it.
    """

    def __init__(self, edges: NDArray[np.float64], kind: type[np.floating[Any]]) -> None:
        self.kind = kind
        with np.errstate(all="ignore"):
            # With edges rounded up to `kind`, `value >= edge` gives the same as with exact edges.
            near = edges.astype(kind)
            near = np.where(near < edges, np.nextafter(near, kind(np.inf)), near)
            width = np.diff(edges).min()
            steps = (edges[-1] - edges[0]) / width
            self.origin, self.scale = kind(edges[0] - width / 2), kind(1 / width)
        self.usable = bool(
            steps < _MAX_STEPS and np.isfinite([*near, self.origin, self.scale]).all()
        )
        if not self.usable:
            return
        self.last = kind(np.floor(steps + 0.5))
        at = self._step(near)
        self.usable = bool((np.diff(at) > 0).all())
        self.edge_in_step = np.full(int(self.last) + 1, np.nan, kind)
        self.edge_in_step[at] = near
        self.uniform = len(self.edge_in_step) == len(edges)
        self.edges_before = np.searchsorted(at, np.arange(len(self.edge_in_step)))

    def index(self, values: NDArray[Any]) -> Indices:
        step = self._step(values)
        # A NaN has an arbitrary step, which the caller overwrites.
        above = values >= self.edge_in_step.take(step, mode="clip")
        index = step if self.uniform else self.edges_before.take(step, mode="clip")
        index += above
        return index

    def _step(self, values: NDArray[Any]) -> Indices:
        with np.errstate(over="ignore", invalid="ignore"):
            position = values - self.origin
            position *= self.scale
            return np.asarray(position.clip(self.kind(0), self.last, out=position), np.intp)
