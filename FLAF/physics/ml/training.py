"""Trains the model of one fold on the events of all other folds."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
from sklearn.ensemble import ExtraTreesClassifier, RandomForestClassifier
from sklearn.utils.validation import has_fit_parameter
from threadpoolctl import threadpool_limits

from FLAF.errors import AnalysisError, ConfigError
from FLAF.physics.ml.estimators import MODEL_STEP, make_pipeline, scores_of
from FLAF.physics.ml.features import Matrix
from FLAF.physics.ml.performance import Performance, ScoredEvents
from FLAF.physics.ml.sampling import Floats, LabelledFile, SampledEvents, sample_fold
from FLAF.physics.ml.settings import TrainSettings

_CLASSES = ("background", "signal")


@dataclass(frozen=True)
class TrainedFold:
    pipeline: Any
    performance: Performance
    #: Per class: the events available, their yield, the number kept, and how many have weight < 0.
    counts: dict[str, dict[str, float]]


def train_fold(
    settings: TrainSettings, fold: int, files: Iterable[LabelledFile], cores: int = 1
) -> TrainedFold:
    """Train one fold. The model does not depend on how the events are ordered or split in files."""
    pipeline = make_pipeline(settings)
    sample = sample_fold(settings, fold, files)
    for side, pair in (("outside", sample.training), ("in", sample.held_out)):
        for label, events in zip(_CLASSES, pair, strict=True):
            if events.weights.sum() <= 0:
                raise AnalysisError(
                    f"classifiers.{settings.score.name}: the {events.seen} {label} events {side} "
                    f"fold {fold} have no positive yield. Loosen `selection`, or use more events."
                )
    counts = {
        label: {
            "events": events.seen,
            "yield": float(events.weights.sum()),
            "kept": len(events.weights),
            "negative": int((events.weights < 0).sum()),
        }
        for label, events in zip(_CLASSES, sample.training, strict=True)
    }
    weights = training_weights(settings, *sample.training)
    matrix = np.concatenate([events.matrix for events in sample.training])
    labels = np.repeat([0, 1], [len(events.weights) for events in sample.training])
    with threadpool_limits(cores):
        _fit(settings, pipeline, matrix, labels, weights, cores)
        scored = [
            ScoredEvents(scores_of(pipeline, events.matrix), events.weights)
            for events in (*sample.training, *sample.held_out)
        ]
    performance = Performance(training=(scored[0], scored[1]), held_out=(scored[2], scored[3]))
    return TrainedFold(pipeline, performance, counts)


def training_weights(
    settings: TrainSettings, background: SampledEvents, signal: SampledEvents
) -> Floats:
    """Return the training weights: those of the background, then those of the signal.

    No weight is negative, and the non-zero ones average 1. However negative weights are treated,
    each process keeps its signed yield within its class, or gets 0 if that is negative. With
    `balance: signals`, all signals get the same yield.
    """
    classes = []
    for events in (background, signal):
        if settings.negative_weights == "drop":
            weights = np.maximum(events.weights, 0)
        else:
            weights = np.abs(events.weights)
        yields = np.maximum(np.bincount(events.processes, events.weights), 0)
        if events is signal and settings.balance == "signals":
            yields = np.sign(yields)
        sums = np.bincount(events.processes, weights)
        weights = weights * (yields / np.where(sums > 0, sums, 1))[events.processes]
        classes.append(weights if settings.balance == "none" else weights / weights.sum())
    joined = np.concatenate(classes)
    scaled: Floats = joined / joined[joined > 0].mean()
    return scaled


def _fit(
    settings: TrainSettings, pipeline: Any, matrix: Matrix, labels: Any, weights: Floats, cores: int
) -> None:
    model = pipeline[MODEL_STEP]
    random = np.random.default_rng(settings.seed)
    rows = random.permutation(np.flatnonzero(weights))
    arguments = {f"{MODEL_STEP}__sample_weight": weights[rows]}
    if not has_fit_parameter(model, "sample_weight"):
        rows = random.choice(len(weights), len(rows), p=weights / weights.sum())
        arguments = {}
    # Forests are parallel through threads of their own, with no OpenMP or BLAS below them.
    is_forest = isinstance(model, RandomForestClassifier | ExtraTreesClassifier)
    if is_forest:
        model.set_params(n_jobs=cores)
    try:
        pipeline.fit(matrix[rows], labels[rows], **arguments)
    except (ValueError, TypeError) as error:
        reason = str(error).partition("\n")[0]
        raise ConfigError(
            f"classifiers.{settings.score.name}: scikit-learn cannot train this model: {reason} "
            "Check `parameters`, `preprocessing` and `missing`."
        ) from error
    if is_forest:
        model.set_params(n_jobs=1)
