"""Multiplies the event weights by a fake factor, or any other `weight` of a `from_data`."""

from collections.abc import Iterable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from FLAF.composition import EventFactor
from FLAF.errors import AnalysisError
from FLAF.expressions.evaluate import evaluate
from FLAF.expressions.syntax import parse
from FLAF.physics.histograms.binning import Indices
from FLAF.physics.histograms.values import ChunkValues, Mask
from FLAF.physics.tuples.expressions import require_columns
from FLAF.physics.tuples.layout import NOMINAL, WEIGHT, names_of, variations_of
from FLAF.physics.tuples.reader import Tuples


def factor_columns(tuples: Tuples, factor: EventFactor) -> set[str]:
    """Return the columns that a factor reads. Raises MissingColumn if one is absent."""
    varied = (text for pair in factor.systematics.values() for text in pair)
    return require_columns(tuples, factor.expression, *varied)


def stored_systematics(tuples: Tuples, factor: EventFactor) -> set[str]:
    """Return the tuples' weight systematics that change a `Varied` column read by the factor."""
    columns = factor_columns(tuples, factor) - {WEIGHT}
    changing = names_of(name for column in columns for name in tuples.variations_of(column))
    return set(changing).intersection(tuples.layout.weight_variations)


class FactorValues(ChunkValues):
    """A chunk whose weights are multiplied by a factor, which is computed anew under each shift.

    `stored` maps each systematic's name in the histograms to its name in the tuples.
    """

    def __init__(
        self, tuples: Tuples, start: int, stop: int, factor: EventFactor, stored: Mapping[str, str]
    ) -> None:
        super().__init__(tuples, start, stop)
        self._nominal = factor.expression
        #: The factor's expression under each of its own variations, by their names in the tuples.
        self._varied = {
            variation: text
            for name, pair in factor.systematics.items()
            for variation, text in zip(variations_of([stored[name]]), pair, strict=True)
        }
        self._unshifted: dict[str, NDArray[np.float64]] = {}

    def masks(self, cuts: Iterable[str], variation: str) -> list[Mask]:
        """Return the events that pass each cut. Raises if the factor is not finite for one."""
        masks = super().masks(cuts, variation)  # the last has all selected events: not checked
        for checked in (NOMINAL, *self._varied) if variation == NOMINAL else (variation,):
            undefined = np.flatnonzero(~np.isfinite(self._factor(checked)))
            if any(mask[undefined].any() for mask in masks[:-1]):
                under = "" if variation == NOMINAL else f" under {variation}"
                raise AnalysisError(
                    f"processes.yaml: the weight `{self._varied.get(checked, self._nominal)}` of "
                    f"from_data is NaN or infinite{under} for an event of {self._tuples.name} "
                    "where the background is measured. Give those events a value."
                )
        return masks

    def column(self, name: str, variation: str = NOMINAL) -> Any:
        """Return a column under a variation. `weight` includes the factor."""
        values = super().column(name, variation)
        if name != WEIGHT:
            return values
        # A factor may be undefined outside its categories.
        factor = self._factor(variation)
        return values * np.where(np.isfinite(factor), factor, 0.0)

    def weights(self, variations: Sequence[str], rows: Indices) -> NDArray[Any]:
        return np.stack([self.column(WEIGHT, name)[rows] for name in variations], axis=1)

    def _factor(self, variation: str) -> NDArray[np.float64]:
        text = self._varied.get(variation, self._nominal)
        if self.changes(parse(text).names - {WEIGHT}, variation):
            return self._evaluated(text, variation)
        if text not in self._unshifted:
            self._unshifted[text] = self._evaluated(text, NOMINAL)
        return self._unshifted[text]

    def _evaluated(self, text: str, variation: str) -> NDArray[np.float64]:
        lookup = partial(super().column, variation=variation)
        return evaluate(text, lookup, self.rows).astype(np.float64)
