"""Writes a classifier's score, and its shifted variants, as a friend of a merged tuple."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from threadpoolctl import threadpool_limits

from FLAF.errors import ConfigError
from FLAF.expressions.syntax import parse
from FLAF.physics.ml.estimators import scores_of
from FLAF.physics.ml.features import Mask, Matrix, event_hashes, features_of, fold_of
from FLAF.physics.ml.settings import ScoreSettings
from FLAF.physics.tuples.expressions import require_columns
from FLAF.physics.tuples.layout import NOMINAL, varied_name
from FLAF.physics.tuples.reader import Chunk, Source, Tuples, open_tuples
from FLAF.physics.tuples.writer import TupleWriter


def write_scores(
    settings: ScoreSettings,
    models: Sequence[Any],
    sources: Sequence[Source],
    target: Path,
    cores: int = 1,
) -> int:
    """Write the scores and return the number of rows. `models[k]` must not have seen fold k."""
    with open_tuples(sources) as tuples, threadpool_limits(cores):
        if settings.name in tuples:
            raise ConfigError(
                f"classifiers.{settings.name}: the score is stored under the classifier's name, "
                "and there is a column of that name already. Rename one of them."
            )
        read = require_columns(tuples, *settings.features, settings.selection)
        with TupleWriter(target, tuples.layout) as writer:
            for chunk in tuples.chunks(columns=read):
                ids = {name: chunk.column(name) for name in tuples.event_ids}
                writer.write(ids | _score_chunk(settings, models, tuples, chunk))
        return tuples.rows


def _score_chunk(
    settings: ScoreSettings, models: Sequence[Any], tuples: Tuples, chunk: Chunk
) -> dict[str, NDArray[np.float32]]:
    folds = fold_of(event_hashes(tuples, chunk), settings.folds)

    def predict(matrix: Matrix, rows: Mask) -> NDArray[np.float32]:
        scores = np.full(len(chunk), np.nan, np.float32)
        for fold, model in enumerate(models):
            mine = rows & (folds == fold)
            scores[mine] = scores_of(model, matrix[mine])
        return scores

    read = {name for text in (*settings.features, settings.selection) for name in parse(text).names}
    shifted = []
    # A variation that changes no feature gets the nominal score.
    rows = chunk.selected()
    for variation in tuples.layout.variations:
        if any(varied_name(name, variation) in tuples for name in read):
            shifted.append(variation)
        else:
            rows = rows | chunk.selected(variation)
    nominal = features_of(settings, chunk, NOMINAL, rows, tuples.name)
    scored = rows & nominal.usable
    columns = {settings.name: predict(nominal.matrix, scored)}
    for variation in shifted:
        rows = chunk.selected(variation)
        found = features_of(settings, chunk, variation, rows, tuples.name)
        same = scored & (found.matrix.view(np.uint32) == nominal.matrix.view(np.uint32)).all(axis=1)
        columns[varied_name(settings.name, variation)] = np.where(
            same, columns[settings.name], predict(found.matrix, rows & found.usable & ~same)
        )
    return columns
