"""Builds the feature matrix of a chunk, in the same way for training and for scoring."""

from dataclasses import dataclass
from functools import partial

import numpy as np
from numpy.typing import NDArray

from FLAF.errors import AnalysisError
from FLAF.expressions.evaluate import evaluate, evaluate_cut
from FLAF.physics.ml.settings import ScoreSettings
from FLAF.physics.tuples.layout import NOMINAL
from FLAF.physics.tuples.reader import Chunk

Mask = NDArray[np.bool_]
Matrix = NDArray[np.float32]


@dataclass(frozen=True)
class Features:
    matrix: Matrix
    in_selection: Mask
    usable: Mask
    """False where a feature is missing and the settings give no treatment for that."""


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
