"""Makes the configured scikit-learn pipeline, asks it for scores, and stores it on disk."""

import json
import pickle
import re
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np
import sklearn
from numpy.typing import NDArray
from scipy.special import expit
from sklearn.base import BaseEstimator, is_classifier
from sklearn.pipeline import Pipeline
from sklearn.utils import all_estimators

from FLAF.errors import ConfigError, FormatError, check_version, suggest
from FLAF.physics.ml.features import Matrix
from FLAF.physics.ml.settings import Estimator, TrainSettings

MODEL_STEP = "model"

# YAML 1.1 reads 1e-3 as text.
_EXPONENT = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)[eE][-+]?\d+")

FORMAT_VERSION = 1


def make_pipeline(settings: TrainSettings) -> Any:
    """Return an unfitted pipeline. Any `random_state` left unset is seeded, and `n_jobs` is 1."""
    where = f"classifiers.{settings.score.name}"
    model = _make(settings.estimator, where)
    if not is_classifier(model):
        raise ConfigError(f"{where}: {settings.estimator.model} is not a classifier.")
    steps = [(f"step{n}", _make(step, where)) for n, step in enumerate(settings.preprocessing)]
    pipeline = Pipeline([*steps, (MODEL_STEP, model)])
    for key, value in pipeline.get_params().items():
        if key.endswith("__random_state") and value is None:
            pipeline.set_params(**{key: settings.seed})
        elif key.endswith("__n_jobs") and value is not None:
            pipeline.set_params(**{key: 1})
    return pipeline


def scores_of(pipeline: Any, matrix: Matrix) -> NDArray[np.float32]:
    """Return scores in [0, 1): the signal probability, if the model gives one.

    Otherwise they are the logistic of its decision function, or else the predicted class.
    """
    if not len(matrix):
        return np.empty(0, np.float32)
    if hasattr(pipeline, "predict_proba"):
        scores = pipeline.predict_proba(matrix)[:, 1]
    elif hasattr(pipeline, "decision_function"):
        scores = expit(pipeline.decision_function(matrix))
    else:
        scores = pipeline.predict(matrix)
    # A score of exactly 1 would be in the overflow of a histogram from 0 to 1.
    return np.asarray(scores, np.float32).clip(0, np.nextafter(np.float32(1), np.float32(0)))


def _make(estimator: Estimator, where: str) -> Any:
    kind = _class_named(estimator.model, where)
    known = kind._get_param_names()
    for name in estimator.parameters:
        if name not in known:
            raise ConfigError(
                f"{where}: {kind.__name__} has no parameter {name!r}.{suggest(name, known)}"
            )
    try:
        made = kind(**{key: _value(item, where) for key, item in estimator.parameters.items()})
        if hasattr(made, "_parameter_constraints"):
            made._validate_params()  # scikit-learn itself would check this only in the training
    except (TypeError, ValueError) as error:
        raise ConfigError(f"{where}: {error}") from error
    return made


def _value(value: Any, where: str) -> Any:
    if isinstance(value, dict) and "model" in value and value.keys() <= {"model", "parameters"}:
        return _make(Estimator(**value), where)
    if isinstance(value, list | tuple):
        return [tuple(v) if isinstance(v, list) else v for v in (_value(v, where) for v in value)]
    return float(value) if isinstance(value, str) and _EXPONENT.fullmatch(value) else value


def _class_named(name: str, where: str) -> Any:
    module, _, short = name.rpartition(".")
    try:
        found = getattr(import_module(module), short) if module.startswith("sklearn.") else None
    except (ImportError, AttributeError):
        found = None
    if isinstance(found, type) and issubclass(found, BaseEstimator):
        return found
    known = {key: f"{kind.__module__.partition('._')[0]}.{key}" for key, kind in all_estimators()}
    raise ConfigError(
        f"{where}: {name!r} is not the full name of a scikit-learn estimator."
        + (f" Did you mean {known[short]!r}?" if short in known else suggest(name, known.values()))
    )


def write_model(pipeline: Any, target: Path) -> None:
    header = {"version": FORMAT_VERSION, "scikit-learn": sklearn.__version__}
    with target.open("wb") as file:
        file.write(json.dumps(header).encode() + b"\n")
        pickle.dump(pipeline, file, protocol=5)


def read_model(source: Path) -> Any:
    """Return the fitted pipeline. Unpickling runs code, so the file must be trustworthy."""
    with source.open("rb") as file:
        try:
            header = json.loads(file.readline())
            check_version(header["version"], FORMAT_VERSION, str(source))
            # scikit-learn does not promise the same predictions from another release's pickle.
            if header["scikit-learn"] != sklearn.__version__:
                raise FormatError(
                    f"{source} was trained with scikit-learn {header['scikit-learn']}, and this is "
                    f"{sklearn.__version__}. Use one release on the submit host and in all jobs."
                )
            return pickle.load(file)
        except (ValueError, KeyError, TypeError, EOFError, pickle.UnpicklingError) as error:
            raise FormatError(f"{source} is damaged. Remove it, and train again.") from error
