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
from FLAF.physics.producer.results import DOWN, UP, without_variations


@dataclass(frozen=True)
class WeightProducts:
    product: Array
    # By variation, with Up or Down. A batch of shifts has none.
    varied: dict[str, Array]
    # The varied factors, without Up or Down.
    names: tuple[str, ...]
    # Whether a shift changes any factor.
    changed: bool
    reads: frozenset[str]


def weights_of(evaluation: Evaluation, rules: Sequence[Rule], rows: Rows) -> WeightProducts:
    """Return the product of the rules' factors on `rows`, and its variations.

    Factors are always multiplied in one order, so an unchanged one gives the nominal exactly.
    """
    factors: dict[str, Array] = {}
    # Factors of one, such as the nominal of a hundred PDF variations, need no multiplication.
    active: dict[str, Array] = {}
    changed, reads = False, frozenset[str]()
    taken = {rule.name for rule in evaluation.program.shifts}
    for rule in rules:
        with suppress(NoEvents):
            shared = evaluation.unshifted(rule, rows)
            known = shared or evaluation.result(rule, rows)
            places = evaluation.distinct(rows).places if shared else None
            for name in sorted(n for n in known.value if n in factors or n in taken):
                raise AnalysisError(
                    f"{rule} returned the name {name!r}, which "
                    f"another weight or a shift has ({evaluation.context.where})."
                )
            factors |= {name: numbers.data for name, numbers in known.value.items()}
            for name in without_variations(known.value):
                if (factors[name] != 1).any():
                    active[name] = factors[name] if places is None else factors[name].take(places)
            changed, reads = changed or not shared, reads | known.reads

    nominal = list(without_variations(factors))
    names = tuple(name for name in nominal if name + UP in factors)
    order = {name: place for place, name in enumerate(nominal)}
    product, varied = np.ones(len(rows)), {}
    with np.errstate(over="ignore", invalid="ignore"):
        # `product` holds the factors before `name`, which its variations share.
        for name in nominal:
            for end in (UP, DOWN) if name + UP in factors else ():
                result = product * factors[name + end]
                for later in (other for other in active if order[other] > order[name]):
                    result *= active[later]
                varied[name + end.strip("_")] = finite(result, evaluation.context)
            if name in active:
                product *= active[name]
    return WeightProducts(finite(product, evaluation.context), varied, names, changed, reads)


def finite(weights: Array, context: ProducerContext) -> Array:
    if not np.isfinite(weights).all():
        raise AnalysisError(f"The product of the weights overflows ({context.where}).")
    return weights
