"""Finds each value's bin exactly as a binary search in float64 would, but several times faster."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Indices = NDArray[np.intp]

_MAX_GRID = 20_000


class Binning:
    """Bins are [lo, hi). 0 is the underflow, then come the bins, the overflow, and one for NaN."""

    def __init__(self, edges: tuple[float, ...]) -> None:
        self.edges = np.array(edges, dtype=np.float64)
        self.size = len(edges) + 2
        self._grids = {kind: _EvenSteps(self.edges, kind) for kind in (np.float32, np.float64)}

    def __call__(self, values: NDArray[Any]) -> Indices:
        narrow = self._grids[np.float32]
        fits = narrow.usable and np.can_cast(values.dtype, np.float32)
        grid = narrow if fits else self._grids[np.float64]
        values = values.astype(grid.kind, copy=False)
        index = grid.index(values) if grid.usable else np.searchsorted(self.edges, values, "right")
        nan = np.isnan(values)
        if nan.any():
            index[nan] = self.size - 1
        return index


class _EvenSteps:
    """Even steps that hold at most one edge each, so that one comparison settles the bin.

    `_step` never decreases, however it rounds, and the edges go through the same arithmetic as the
    values. So an edge in an earlier step is below the value, and one in a later step is above it.
    """

    def __init__(self, edges: NDArray[np.float64], kind: type[np.floating[Any]]) -> None:
        self.kind = kind
        with np.errstate(all="ignore"):
            # Rounded up, an edge divides the values of this type as the exact edge does.
            near = edges.astype(kind)
            near = np.where(near < edges, np.nextafter(near, kind(np.inf)), near)
            width = np.diff(edges).min()
            steps = (edges[-1] - edges[0]) / width
            self.origin, self.scale = kind(edges[0] - width / 2), kind(1 / width)
        self.usable = bool(
            steps < _MAX_GRID and np.isfinite([*near, self.origin, self.scale]).all()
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
