"""Writes the HistTuple: the final event weights, and the columns that histTupleDef adds."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from FLAF.errors import AnalysisError, ConfigError, suggest
from FLAF.expressions.evaluate import evaluate
from FLAF.expressions.syntax import parse
from FLAF.physics.tuples.columns import ColumnSchema, ColumnType, VariedColumn
from FLAF.physics.tuples.layout import (
    GEN_WEIGHT,
    NOMINAL,
    STITCH_BIN,
    WEIGHT,
    Layout,
    names_of,
    split_name,
    systematic_of,
    variations_of,
    varied_name,
)
from FLAF.physics.tuples.normalisation import FINAL_WEIGHT, Factors
from FLAF.physics.tuples.reader import Chunk, Source, Tuples, open_tuples
from FLAF.physics.tuples.settings import NormVariation, WeighSettings
from FLAF.physics.tuples.summary import PerBin
from FLAF.physics.tuples.writer import TupleWriter

# Weights in double precision barely compress, so zstd need not try hard.
ZSTD_LEVEL = -10
_FLOAT = ColumnType(np.dtype(np.float64), jagged=False)


@dataclass(frozen=True)
class Weigher:
    """Turns the weights in a dataset's tuples into final ones, normalised to the luminosity."""

    settings: WeighSettings
    factors: Factors

    def layout(self, stored: Layout) -> Layout:
        """Return the layout of the HistTuple, given that of the tuples it is made from."""
        # A weight that only other stitched datasets vary still changes their common sum of weights.
        names = list(dict.fromkeys([*stored.weight_variations, *names_of(self.factors)]))
        names = [name for name in names if name not in stored.shifts]
        for one in () if stored.is_data else self.settings.norm:
            if one.name in (*stored.shifts, *map(systematic_of, names)):
                raise ConfigError(
                    f"weights.yaml gives an expression for {one.name!r}, but the producer already "
                    "has a variation of that name. Remove the expression, or rename one of the two."
                )
            names.append(one.name)
        return replace(stored, weight_variations=tuple(names), normalised=True)

    def weights(self, tuples: Tuples, chunk: Chunk) -> VariedColumn:
        """Return the final weight of each row, with all its variations."""
        if tuples.layout.is_data:
            return VariedColumn.of(np.ones(len(chunk)))
        with np.errstate(all="ignore"):
            weights = self._normalised(tuples, chunk)
            for one in self.settings.norm:
                _set_norm_weights(one, tuples, chunk, weights)
        _make_finite(weights, tuples, chunk, self.settings.dataset)
        return weights

    def _normalised(self, tuples: Tuples, chunk: Chunk) -> VariedColumn:
        """Return the final weights in new arrays. The `norm` variations still equal the nominal."""
        settings, factors, stored = self.settings, self.factors, chunk.with_variations(WEIGHT)
        norm = variations_of(one.name for one in settings.norm)
        names = tuple(sorted({*stored.names, *factors, *norm} - {NOMINAL}))
        stored = stored.conformed(ColumnSchema(_FLOAT, names))
        scale = nominal = _scaled(tuples, chunk, settings, [factors[NOMINAL]])
        if len(factors) > 1:
            each = [factors.get(name, factors[NOMINAL]) for name in names]
            scale = _scaled(tuples, chunk, settings, each)
        varied = scale * stored.varied.reshape(len(chunk), len(names))
        return VariedColumn(nominal[:, 0] * stored.nominal, names, varied.ravel())


def weigh(
    settings: WeighSettings, factors: Factors, sources: Sequence[Source], target: Path
) -> Layout:
    """Write the HistTuple of a merged AnaTuple and its payloads, and return its layout.

    With a histTupleDef, `producer.extend` writes it instead, and is given a Weigher.
    """
    with open_tuples(sources) as tuples:
        weigher = Weigher(settings, factors)
        layout = weigher.layout(tuples.layout)
        # The weights of this many rows stay in the processor's cache.
        rows = max(2**12, 2**19 // (1 + len(layout.variations)))
        with TupleWriter(target, layout, level=ZSTD_LEVEL) as writer:
            for chunk in tuples.chunks(rows):
                ids = {name: chunk.column(name) for name in tuples.event_ids}
                writer.write(ids | {WEIGHT: weigher.weights(tuples, chunk)})
    return layout


def nominal_weights(
    settings: WeighSettings, factors: Factors, tuples: Tuples, chunk: Chunk
) -> NDArray[np.float64]:
    """Return the final weights of simulated rows, without those that histTupleDef adds."""
    return np.asarray(_scaled(tuples, chunk, settings, [factors[NOMINAL]])[:, 0] * chunk.weight())


def _scaled(
    tuples: Tuples, chunk: Chunk, settings: WeighSettings, factors: Sequence[PerBin]
) -> NDArray[np.float64]:
    """Return genWeight times each of the factors, as a table of (row, factor)."""
    generated = chunk.column(GEN_WEIGHT).astype(np.float64)[:, None]
    scale = np.array(factors).T[chunk.column(STITCH_BIN) if STITCH_BIN in tuples else 0]
    return np.asarray((np.sign(generated) if settings.sign_only else generated) * scale)


def _set_norm_weights(
    norm: NormVariation, tuples: Tuples, chunk: Chunk, weights: VariedColumn
) -> None:
    """Fill in the Up and Down weights of an expression in weights.yaml.

    They are the nominal weight times the expression, divided by its Central value so that no factor
    counts twice. Without Central columns, the expression must be the whole varied weight.
    """

    def is_final(name: str) -> bool:
        column, variation = split_name(name)
        own = column == WEIGHT and variation in (NOMINAL, *weights.names)
        return own or (name == FINAL_WEIGHT and name not in tuples)

    def value(text: str) -> NDArray[np.float64]:
        for name in sorted(missing(text)):
            raise ConfigError(
                f"The expression of {norm.name!r} in weights.yaml needs the column {name!r}, which "
                f"{tuples.name} lacks.{suggest(name, tuples.stored)}"
            )
        return evaluate(text, lookup, len(chunk)).astype(np.float64)

    def lookup(name: str) -> Any:
        return weights.under(split_name(name)[1]) if is_final(name) else chunk.column(name)

    def missing(text: str) -> list[str]:
        return [name for name in parse(text).names if name not in tuples and not is_final(name)]

    varied = {"Up": value(norm.up), "Down": value(norm.down)}
    if not missing(norm.nominal):
        central = value(norm.nominal)
        varied = {
            direction: weights.nominal * np.where(values == central, 1.0, values / central)
            for direction, values in varied.items()
        }
    elif not any(map(is_final, parse(norm.up).names)):
        raise ConfigError(
            f"The expression of {norm.name!r} in weights.yaml may be a factor or a ratio to its "
            f"nominal. For a factor, store the column {min(missing(norm.nominal))!r} too. For a "
            f"ratio, write `{WEIGHT} * (...)`."
        )
    for direction, values in varied.items():
        weights.varied[weights.names.index(norm.name + direction) :: len(weights.names)] = values


def _make_finite(weights: VariedColumn, tuples: Tuples, chunk: Chunk, dataset: str) -> None:
    """Refuse a NaN or infinite weight on a selected row, and set it to 0 on any other."""
    if np.isfinite(weights.nominal).all() and np.isfinite(weights.varied).all():
        return
    table = weights.varied.reshape(len(chunk), len(weights.names))
    for variation, values in zip(
        (NOMINAL, *weights.names), (weights.nominal, *table.T), strict=True
    ):
        name, bad = varied_name(WEIGHT, variation), ~np.isfinite(values)
        # A variation that weights.yaml adds has the nominal's rows.
        users = [variation if variation in tuples.variations else NOMINAL]
        if variation == NOMINAL:
            users += [other for other in tuples.layout.variations if other not in weights.names]
        for row in np.flatnonzero(bad & np.any([chunk.selected(v) for v in users], axis=0))[:1]:
            ids = "".join(f", {key} {chunk.column(key)[row]}" for key in tuples.event_ids)
            raise AnalysisError(
                f"The final {name} of the dataset {dataset!r} is {values[row]} in row "
                f"{chunk.start + row} of {tuples.name}{ids}. Weights must be finite; an expression "
                "in weights.yaml is divided by its Central value, which must not be 0."
            )
        values[bad] = 0.0
