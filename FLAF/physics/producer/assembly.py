"""Runs the variations one after another, and joins their results into the columns of a tuple."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from FLAF.errors import AnalysisError
from FLAF.physics.events.rows import Rows
from FLAF.physics.kernels.lists import Array
from FLAF.physics.kernels.numbers import Numbers, scatter
from FLAF.physics.producer.api import Rule
from FLAF.physics.producer.evaluation import Evaluation, NoEvents
from FLAF.physics.producer.variations import CORRECTED, Variation
from FLAF.physics.producer.weights import WeightProducts, weights_of
from FLAF.physics.tuples.layout import NOMINAL, SELECTED, WEIGHT, varied_name


class ColumnPart(NamedTuple):
    """A column on the events that one variation selects."""

    numbers: Numbers
    # Whether the variation's shift can change the column.
    changed: bool


@dataclass(frozen=True)
class VariationResult:
    """What the analyst's functions give in one variation."""

    variation: Variation
    rows: Rows
    selection_changed: bool
    columns: dict[str, ColumnPart]
    weights: WeightProducts

    @property
    def weight_changed(self) -> bool:
        return WEIGHT in self.variation.changes or not self.weights.reads.isdisjoint(
            self.variation.changes
        )


def outcome_of(
    evaluation: Evaluation, variation: Variation, branches: Sequence[str] = ()
) -> VariationResult:
    """Run the nominal first, so that shifts can reuse it. `branches` are stored as columns too."""
    program = evaluation.program
    stage = evaluation.stage(variation, len(program.cuts))
    rows, columns = stage.rows, {}
    for rule in program.columns:
        with suppress(NoEvents):
            known = evaluation.result(rule, variation, rows)
            stored = _stored(rule, known.value[NOMINAL], evaluation)
            columns[rule.name] = ColumnPart(stored, not known.reads.isdisjoint(variation.changes))
    for name in branches:
        with suppress(NoEvents):
            columns[name] = ColumnPart(
                evaluation.branch(name, variation, rows), name in variation.changes
            )
    weights = weights_of(evaluation, program.weights, variation, rows)
    if variation != CORRECTED:
        evaluation.forget(variation)
    changed = SELECTED in variation.changes or not stage.reads.isdisjoint(variation.changes)
    return VariationResult(variation, rows, changed, columns, weights)


def selected_columns(outcomes: Sequence[VariationResult], rows: Rows) -> dict[str, Numbers]:
    """The masks of the nominal, and of each shift that can change the selection."""
    return {
        varied_name(SELECTED, one.variation.name): Numbers(rows.places_in(one.rows) >= 0)
        for one in outcomes
        if one.variation == CORRECTED or one.selection_changed
    }


def analyst_columns(outcomes: Sequence[VariationResult], rows: Rows) -> dict[str, Numbers]:
    """Every column, and its variations."""
    stored: dict[str, Numbers] = {}
    for name in dict.fromkeys(name for one in outcomes for name in one.columns):
        parts = [(one, one.columns[name]) for one in outcomes if name in one.columns]
        stored |= _laid_out(name, parts, rows)
    return stored


def weight_columns(
    outcomes: Sequence[VariationResult],
    products: Sequence[Array],
    varied: Mapping[str, Array],
    rows: Rows,
) -> dict[str, Numbers]:
    """`weight` from a product per outcome, and its `varied` values on the nominal's events."""
    parts = [
        (one, ColumnPart(Numbers(product), one.weight_changed))
        for one, product in zip(outcomes, products, strict=True)
    ]
    places = outcomes[0].rows.places_in(rows)
    return _laid_out(WEIGHT, parts, rows) | {
        varied_name(WEIGHT, variation): scatter(len(rows), [(places, Numbers(product))])
        for variation, product in varied.items()
    }


def _laid_out(
    name: str, parts: Sequence[tuple[VariationResult, ColumnPart]], rows: Rows
) -> dict[str, Numbers]:
    """The stored columns on `rows`. An unused row holds zero or an empty list.

    The nominal column also serves each shift that does not change it, on that shift's rows too.
    """
    if len({part.numbers.lists is None for one, part in parts if len(one.rows)}) > 1:
        raise AnalysisError(f"The column {name!r} is a list for some events, a number for others.")
    unchanged = {one.rows: part.numbers for one, part in parts if not part.changed}
    placed = [(at.places_in(rows), numbers) for at, numbers in unchanged.items()]
    nowhere = rows.index[:0]
    stored = {name: scatter(len(rows), placed or [(nowhere, parts[0][1].numbers.take(nowhere))])}
    for one, (numbers, changed) in parts:
        if changed:
            places = one.rows.places_in(rows)
            stored[varied_name(name, one.variation.name)] = scatter(len(rows), [(places, numbers)])
    return stored


def _stored(rule: Rule, numbers: Numbers, evaluation: Evaluation) -> Numbers:
    dtype = rule.dtype
    if rule.kept and rule.name in evaluation.catalogue:
        replaced = any(rule.name in other.targets for other in evaluation.program.declared)
        dtype = None if replaced else str(evaluation.catalogue.type_of(rule.name).dtype)
    if dtype is None:
        return numbers
    try:
        with np.errstate(invalid="ignore", over="raise"):
            data = numbers.data.astype(dtype, copy=False)
        fits = data.dtype.kind == "f" or np.array_equal(data, numbers.data)
    except FloatingPointError:
        fits = False
    if not fits:
        raise AnalysisError(
            f"{rule} has values that do not fit in {dtype} ({evaluation.context.where}). "
            "Choose a wider dtype."
        )
    return Numbers(data, numbers.lists)
