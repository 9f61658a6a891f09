"""The features and the fold of each event, found in the same way for training and scoring."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from FLAF.errors import AnalysisError, InputError
from FLAF.expressions.evaluate import evaluate, evaluate_cut
from FLAF.physics.kernels.random import mix
from FLAF.physics.ml.settings import ScoreSettings
from FLAF.physics.tuples.layout import NOMINAL
from FLAF.physics.tuples.reader import Chunk, Tuples

Mask = NDArray[np.bool_]
Matrix = NDArray[np.float32]

Hashes = NDArray[np.uint64]


@dataclass(frozen=True)
class Features:
    matrix: Matrix
    in_selection: Mask
    #: False for an event with a NaN or infinite feature, if the setting `missing` is "error".
    usable: Mask


def features_of(
    settings: ScoreSettings, chunk: Chunk, variation: str, rows: Mask, where: str
) -> Features:
    """Return the features of all rows. Raises if one of `rows` is selected but lacks a feature."""
    lookup = partial(chunk.column, variation=variation)
    matrix = np.empty((len(chunk), len(settings.features)), np.float32)
    with np.errstate(over="ignore"):
        for index, text in enumerate(settings.features):
            matrix[:, index] = evaluate(text, lookup, len(chunk))
    in_selection = evaluate_cut(settings.selection, lookup, len(chunk))
    missing = ~np.isfinite(matrix)
    if settings.missing != "error":
        matrix[missing] = np.nan if settings.missing == "keep" else settings.missing
        return Features(matrix, in_selection, np.ones(len(chunk), bool))
    for index in np.flatnonzero(missing[rows & in_selection].any(axis=0)).tolist():
        under = "" if variation == NOMINAL else f" under {variation}"
        raise AnalysisError(
            f"classifiers.{settings.name}: the feature {settings.features[index]!r} is NaN, "
            f"infinite or absent for some events of {where}{under}. Exclude them with `selection`, "
            "or set `missing` to a number, or to `keep` for a model that takes NaN."
        )
    return Features(matrix, in_selection, missing.sum(axis=1) == 0)


def hash_ids(columns: Sequence[NDArray[Any]]) -> Hashes:
    """Hash event IDs. Stored models rely on these values, so they must never change."""
    hashes = np.zeros(len(columns[0]), np.uint64)
    for column in columns:
        hashes = mix(hashes ^ column.astype(np.uint64))
    return hashes


def event_hashes(tuples: Tuples, chunk: Chunk) -> Hashes:
    """Hash each event's run, luminosityBlock and event. The first two may be absent."""
    if "event" not in tuples:
        raise InputError(
            f"{tuples.name} has no event numbers, from which a classifier's folds are made. "
            "Its input files need the branch 'event'."
        )
    hashes = hash_ids([chunk.column(name) for name in tuples.event_ids])
    if len(hashes) >= 20 and (hashes == hashes[0]).all():
        raise InputError(
            f"The events of {tuples.name} all have the same run, luminosityBlock and event, so "
            "they cannot be split into a classifier's folds. Number the events of its input."
        )
    return hashes


def fold_of(hashes: Hashes, folds: int) -> NDArray[np.int64]:
    return (hashes % np.uint64(folds)).astype(np.int64)
