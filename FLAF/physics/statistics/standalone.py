"""Fits a datacard outside any analysis: the call behind `flaf fit`."""

from dataclasses import asdict
from os import PathLike
from pathlib import Path
from typing import Any

from threadpoolctl import threadpool_limits

from FLAF.errors import ConfigError, UsageError
from FLAF.physics.statistics.cards.diagnostics import diagnose
from FLAF.physics.statistics.cards.reading import read_card
from FLAF.physics.statistics.fitting.likelihood import Likelihood
from FLAF.physics.statistics.fitting.limits import asymptotic_limit, open_bands
from FLAF.physics.statistics.fitting.profile import Unbounded
from FLAF.physics.statistics.fitting.results import Progress, complete_fit
from FLAF.physics.statistics.settings import FitSettings


def fit_datacard(
    datacard: str | PathLike[str],
    *,
    blind: bool = False,
    mass: str | float | None = None,
    confidence_level: float = 0.95,
    impacts: bool = True,
    toys: int = 0,
    seed: int = FitSettings.seed,
    asimov_strength: float = FitSettings.asimov_strength,
    progress: Progress = lambda title, done, count: None,
) -> dict[str, Any]:
    """Fits a Combine counting or template datacard.

    Args:
        datacard: The path of the card. Its shape files are looked for beside it.
        blind: Whether to fit Asimov data. The data are then not read at all.
        mass: What replaces `$MASS` in the card.
        confidence_level: The confidence level of the limits.
        impacts: Whether to profile each nuisance, which fills `parameters`.
        toys: How many toys give the p-value of the goodness of fit.
        seed: The random seed of the toys.
        asimov_strength: The signal strength in the Asimov data of a blind fit.
        progress: A callback for a progress bar. It gets a title, the pieces done and their total.

    Returns:
        The limits, the significances and the fit, with the keys that the manual lists.

    Raises:
        FlafError: If the card is wrong or not supported, or a fit does not converge.
    """
    if not 0.5 < confidence_level < 1:
        raise UsageError("The confidence level must be between 0.5 and 1, as in 0.95.")
    try:
        settings = FitSettings(impacts, toys, seed, asimov_strength)
    except ConfigError as error:
        raise UsageError(str(error)) from None
    # Combine writes a whole mass without a decimal point.
    word = None if mass is None else str(mass).removesuffix(".0")
    progress("Reading", 0, 1)
    model = read_card(Path(datacard).expanduser(), blind, word)
    progress("Reading", 1, 1)
    # The matrices are small, and a second thread would only wait.
    with threadpool_limits(1):
        likelihood, notes = Likelihood(model), [*model.notes, *diagnose(model)]
        limits: dict[str, Any] = {"observed": None, "expected": None}
        progress("Limits", 0, 1)
        try:
            limit = asymptotic_limit(likelihood, confidence_level)
            limits = {"observed": limit.observed, "expected": limit.expected}
            notes += open_bands(limit, model)
        except Unbounded as error:
            notes.append(str(error))
        progress("Limits", 1, 1)
        fit = complete_fit(likelihood, settings, progress=progress)
    about = {"version": 1, "confidence_level": confidence_level}
    return about | limits | asdict(fit) | {"notes": (*notes, *fit.notes)}
