"""The `classifiers` section of global.yaml, and each step's settings. It imports no ML library."""

from dataclasses import dataclass, field
from typing import Any, Literal

from FLAF.errors import ConfigError

MAX_FOLDS = 20

# What becomes of a feature that is NaN or infinite: an error, NaN, or this number.
Missing = Literal["error", "keep"] | float


@dataclass(frozen=True)
class Estimator:
    """A scikit-learn class by its full name, and the arguments that it is made with."""

    model: str
    parameters: dict[str, Any] = field(default_factory=dict)

    always_fingerprinted = "parameters"


@dataclass(frozen=True)
class ClassifierSection:
    """One entry of `classifiers`. Empty `signal`, `background` and `eras` mean all."""

    features: tuple[str, ...]
    model: str = "sklearn.ensemble.HistGradientBoostingClassifier"
    parameters: dict[str, Any] = field(default_factory=dict)
    preprocessing: tuple[Estimator, ...] = ()
    signal: tuple[str, ...] = ()
    background: tuple[str, ...] = ()
    eras: tuple[str, ...] = ()
    selection: str = "true"
    folds: int = 3
    seed: int = 0
    missing: Missing = "error"
    negative_weights: Literal["drop", "absolute"] = "drop"
    balance: Literal["classes", "signals", "none"] = "classes"
    max_events: int = 500_000

    def __post_init__(self) -> None:
        if not self.features:
            raise ConfigError("features: expected at least one column or expression.")
        if not 2 <= self.folds <= MAX_FOLDS:
            raise ConfigError(f"folds: expected 2 to {MAX_FOLDS}, found {self.folds}.")
        if not 0 <= self.seed < 2**32:
            raise ConfigError(f"seed: expected 0 to {2**32 - 1}, found {self.seed}.")
        if self.max_events < 100:
            raise ConfigError(f"max_events: expected at least 100, found {self.max_events}.")
        for process in set(self.signal) & set(self.background):
            raise ConfigError(f"{process!r} is both a signal and a background.")


@dataclass(frozen=True)
class ScoreSettings:
    """The settings that training and scoring share. The expressions are over tuple columns."""

    name: str
    features: tuple[str, ...]
    folds: int = 3
    selection: str = "true"
    missing: Missing = "error"

    always_fingerprinted = "folds selection missing"


@dataclass(frozen=True)
class TrainSettings:
    """The settings of a training. `max_events` limits each class, in training and in testing."""

    score: ScoreSettings
    estimator: Estimator
    preprocessing: tuple[Estimator, ...] = ()
    seed: int = 0
    negative_weights: Literal["drop", "absolute"] = "drop"
    balance: Literal["classes", "signals", "none"] = "classes"
    max_events: int = 500_000

    always_fingerprinted = "preprocessing seed negative_weights balance max_events"
