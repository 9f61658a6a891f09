"""Multiplies the analyst's weight factors, and forms their variations."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass

import numpy as np

from FLAF.errors import AnalysisError
from FLAF.physics.events.rows import Rows
from FLAF.physics.kernels.lists import Array
from FLAF.physics.producer.api import Rule
from FLAF.physics.producer.context import ProducerContext
from FLAF.physics.producer.evaluation import Evaluation, NoEvents
from FLAF.physics.producer.results import DOWN, UP
from FLAF.physics.producer.variations import Variation


@dataclass(frozen=True)
class WeightProducts:
    product: Array
    # By variation, with Up or Down.
    varied: dict[str, Array]
    # The varied factors, without Up or Down.
    names: tuple[str, ...]
    reads: frozenset[str]


def weights_of(
    evaluation: Evaluation, rules: Sequence[Rule], variation: Variation, rows: Rows
) -> WeightProducts:
    """Factors are always multiplied in one order, so an unchanged one gives the nominal exactly."""
    factors: dict[str, Array] = {}
    reads = frozenset[str]()
    taken = {rule.name for rule in evaluation.program.shifts}
    for rule in rules:
        with suppress(NoEvents):
            known = evaluation.result(rule, variation, rows)
            for name in sorted(known.value.keys() & (factors.keys() | taken)):
                raise AnalysisError(
                    f"{rule} returned the name {name!r}, which "
                    f"another weight or a shift has ({evaluation.context.where})."
                )
            factors |= {name: numbers.data for name, numbers in known.value.items()}
            reads |= known.reads
    nominal = {name: one for name, one in factors.items() if not name.endswith((UP, DOWN))}
    # A hundred PDF variations of a factor of one should not cost a hundred squared products.
    active = {name for name, one in nominal.items() if (one != 1).any()}

    def product(replaced: str = "", suffix: str = "") -> Array:
        result = np.ones(len(rows))
        with np.errstate(over="ignore", invalid="ignore"):
            for name, factor in nominal.items():
                if name == replaced or name in active:
                    result *= factors[name + suffix] if name == replaced else factor
        return finite(result, evaluation.context)

    names = tuple(name for name in nominal if name + UP in factors)
    varied = {name + end.strip("_"): product(name, end) for name in names for end in (UP, DOWN)}
    return WeightProducts(product(), varied, names, reads)


def finite(weights: Array, context: ProducerContext) -> Array:
    if not np.isfinite(weights).all():
        raise AnalysisError(f"The product of the weights overflows ({context.where}).")
    return weights
