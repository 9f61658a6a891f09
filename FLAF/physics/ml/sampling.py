"""Reads the events that a fold is trained and tested on, in bounded memory."""

import zlib
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from FLAF.expressions.evaluate import evaluate_cut
from FLAF.physics.kernels.random import mix
from FLAF.physics.ml.features import Matrix, event_hashes, features_of, fold_of
from FLAF.physics.ml.settings import TrainSettings
from FLAF.physics.tuples.expressions import require_columns
from FLAF.physics.tuples.layout import NOMINAL
from FLAF.physics.tuples.reader import Chunk, Tuples

Floats = NDArray[np.float64]


@dataclass(frozen=True)
class LabelledFile:
    """An open merged tuple with its friends. `weigh` gives a chunk's final nominal weights."""

    tuples: Tuples
    dataset: str
    process: str
    is_signal: bool
    weigh: Callable[[Chunk], Floats]
    #: The cut for the events that belong to the process.
    selection: str = "true"


@dataclass(frozen=True)
class SampledEvents:
    """Events of one class, in an order that does not depend on the order of the files."""

    matrix: Matrix
    weights: Floats
    processes: NDArray[np.int32]
    #: The number of events from which these were sampled.
    seen: int


@dataclass
class _Reservoir:
    """Keeps at most `capacity` events, by priority sampling (Duffield, Lund and Thorup, 2007).

    Events with large weights are all kept. A kept event with a small weight gets a larger one, to
    make up for those that are dropped, so every weighted sum stays unbiased.
    """

    capacity: int
    seen: int = 0
    threshold: float = 0.0
    parts: list[tuple[NDArray[Any], ...]] = field(default_factory=list)

    def add(self, priorities: Floats, *columns: NDArray[Any]) -> None:
        self.seen += len(priorities)
        rows = priorities > self.threshold
        self.parts.append(tuple(column[rows] for column in (priorities, *columns)))
        if sum(len(part[0]) for part in self.parts) > 1.5 * self.capacity:
            self._trim()

    def events(self) -> SampledEvents:
        self._trim()
        _, matrix, weights, processes = self.parts[0]
        weights = np.copysign(np.maximum(np.abs(weights), self.threshold), weights)
        return SampledEvents(matrix, weights, processes, self.seen)

    def _trim(self) -> None:
        columns = [np.concatenate(pieces) for pieces in zip(*self.parts, strict=True)]
        # The features break ties, which arise where a dataset repeats event numbers.
        order = np.lexsort((columns[1].sum(axis=1), -columns[0]))
        if len(order) > self.capacity:
            self.threshold = max(self.threshold, float(columns[0][order[self.capacity]]))
        self.parts = [tuple(column[order[: self.capacity]] for column in columns)]


@dataclass(frozen=True)
class FoldSample:
    """The training and test events of a fold. Each pair is (background, signal).

    `SampledEvents.processes` are positions in `processes`.
    """

    training: tuple[SampledEvents, SampledEvents]
    held_out: tuple[SampledEvents, SampledEvents]
    processes: tuple[str, ...]


def sample_fold(settings: TrainSettings, fold: int, files: Iterable[LabelledFile]) -> FoldSample:
    """Sample the nominal events that pass the cuts and the selection, one file at a time."""
    nothing = np.empty((0, len(settings.score.features)), np.float32)
    reservoirs = [[_Reservoir(settings.max_events) for _ in range(2)] for _ in range(2)]
    for reservoir in (*reservoirs[0], *reservoirs[1]):
        reservoir.add(np.empty(0), nothing, np.empty(0), np.empty(0, np.int32))
    codes: dict[str, int] = {}
    for file in files:
        read = require_columns(
            file.tuples, *settings.score.features, settings.score.selection, file.selection
        )
        code = codes.setdefault(file.process, len(codes))
        salt = np.uint64(zlib.crc32(f"{settings.seed} {file.dataset}".encode()))
        for chunk in file.tuples.chunks(columns=read):
            hashes = event_hashes(file.tuples, chunk)
            found = features_of(settings.score, chunk, NOMINAL, chunk.selected(), file.dataset)
            weights = file.weigh(chunk)
            wanted = chunk.selected() & found.in_selection & (weights != 0)
            wanted &= evaluate_cut(file.selection, chunk.column, len(chunk))
            held_out = fold_of(hashes, settings.score.folds) == fold
            chance = (mix(hashes ^ salt) + 1.0) / 2.0**64
            for pair, rows in zip(reservoirs, (wanted & ~held_out, wanted & held_out), strict=True):
                pair[file.is_signal].add(
                    np.abs(weights[rows]) / chance[rows],
                    found.matrix[rows],
                    weights[rows],
                    np.full(rows.sum(), code, np.int32),
                )
    training, held = ((pair[0].events(), pair[1].events()) for pair in reservoirs)
    return FoldSample(training, held, tuple(codes))
