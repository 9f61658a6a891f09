"""Event weights with up and down variations, from correctionlib files."""

from functools import partial
from pathlib import Path
from typing import Any

import awkward as ak
import numpy as np

from FLAF.errors import AnalysisError
from FLAF.physics.corrections.lookups import Lookup
from FLAF.physics.corrections.tables import Correction, correction_in
from FLAF.physics.producer.api import Varied

# Files of scale factors also mark a bin without a measurement with -1.
SENTINELS = (-1.0,)

# What the CMS object groups call the nominal value and its total uncertainty.
USUAL_VARIATIONS = (
    ("nominal", "up", "down"),
    ("nominal", "systup", "systdown"),
    ("central", "up", "down"),
    ("nom", "up", "down"),
    ("sf", "sfup", "sfdown"),
    ("sf", "systup", "systdown"),
)


def scale_factor(
    events: Any,
    file: str | Path,
    name: str | None = None,
    /,
    *,
    variations: tuple[str, str, str] | None = None,
    clamp: bool = False,
    default: float | None = None,
    **inputs: Any,
) -> Varied:
    """Weight each event by the product of its objects' scale factors, which vary together.

    Args:
        events, file, name, clamp, default: As for `lookup`.
        variations: The file's keys for nominal, up and down, if they are not the usual ones.
        inputs: All inputs of the correction but the string that picks the variation.

    Returns:
        The weight with its variations. An event without objects has the weight 1.
    """
    table = correction_in(events, file, name)
    free = [key for key, kind in table.inputs.items() if kind == "string" and key not in inputs]
    if len(free) != 1:
        raise AnalysisError(
            f"The correction {table.name!r} takes {', '.join(table.inputs)}. Give all but the one "
            "string that picks the variation, or use corrections.lookup if there is none."
        )
    nominal, up, down = variations or _usual_variations(table, free[0])
    for key in (up, down):
        table.require_variation(free[0], key)

    def product(key: str, counted: bool = False) -> Any:
        # Only the nominal counts, so that an object out of range is counted once.
        lookup = Lookup(events, table, clamp, default, SENTINELS, counted)
        return _per_event(lookup({**inputs, free[0]: key}))

    return Varied(
        product(nominal, counted=True), up=partial(product, up), down=partial(product, down)
    )


def pileup(
    events: Any,
    file: str | Path,
    name: str | None = None,
    *,
    clamp: bool = False,
    default: float | None = None,
) -> Varied:
    """Reweight the simulation's pileup. Declare it with `preserve_normalization=True`.

    Args:
        events, file, name, clamp, default: As for `lookup`.

    Returns:
        The weight at each event's `Pileup_nTrueInt`, with its variations.
    """
    table = correction_in(events, file, name)
    numbers = [key for key, kind in table.inputs.items() if kind != "string"]
    if len(numbers) != 1:
        raise AnalysisError(
            f"{table.name!r} is not a pileup weight: it takes {', '.join(table.inputs)}."
        )
    inputs = {numbers[0]: events["Pileup_nTrueInt"]}
    return scale_factor(events, file, name, clamp=clamp, default=default, **inputs)


def _usual_variations(table: Correction, name: str) -> tuple[str, ...]:
    keys = table.keys(name)
    fitting = [usual for usual in USUAL_VARIATIONS if set(usual) <= set(keys)]
    if not {usual[0] for usual in USUAL_VARIATIONS} & set(keys):
        # The nominal may be the category's default, which any key that is not listed selects.
        pairs = {usual[1:] for usual in USUAL_VARIATIONS if set(usual[1:]) <= set(keys)}
        fitting = [("nom", *pair) for pair in pairs]
    if len(fitting) != 1:
        raise AnalysisError(
            f"Pass variations=(nominal, up, down) for the correction {table.name!r}. Its input "
            f"{table.describe_keys(name)}"
        )
    return fitting[0]


def _per_event(values: Any) -> Any:
    while values.ndim > 1:
        values = ak.prod(values, axis=-1)
    return np.asarray(ak.fill_none(values, 1.0))
