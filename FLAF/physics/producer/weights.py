"""Multiplies the analyst's weight factors, and forms their variations."""

from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass

import numpy as np

from FLAF.errors import AnalysisError, FlafError
from FLAF.physics.events.rows import Rows
from FLAF.physics.kernels.lists import Array
from FLAF.physics.producer.api import Rule
from FLAF.physics.producer.context import ProducerContext
from FLAF.physics.producer.evaluation import Evaluation, NoEvents
from FLAF.physics.producer.results import is_one, variations_by_key, without_variations
from FLAF.physics.tuples.layout import names_of, systematic_of


@dataclass(frozen=True)
class WeightProducts:
    product: Array
    # The product under each weight variation. It is empty for a batch of shifts.
    varied: dict[str, Array]
    # Whether a shift changes any factor.
    changed: bool
    reads: frozenset[str]


def weights_of(evaluation: Evaluation, rules: Sequence[Rule], rows: Rows) -> WeightProducts:
    """Return the product of the rules' factors on `rows`, and its variations.

    Factors are always multiplied in one order, so a variation that changes nothing is exact.
    """
    # The variations of each factor.
    factors: dict[str, dict[str, Array]] = {}
    # Factors of one, such as the nominal of a PDF's members, need no multiplication.
    active: dict[str, Array] = {}
    changed, reads = False, frozenset[str]()
    taken = {rule.name for rule in evaluation.program.shifts}
    for rule in rules:
        with suppress(NoEvents):
            shared = evaluation.unshifted(rule, rows)
            known = shared or evaluation.result(rule, rows)
            places = evaluation.distinct(rows).places if shared else None
            nominal, own = without_variations(known.value), variations_by_key(known.value)
            names = [
                name
                for key in nominal
                for name in {key, *map(systematic_of, names_of(own.get(key, ())))}
            ]
            for name in sorted(n for n, count in Counter(names).items() if n in taken or count > 1):
                raise AnalysisError(
                    f"{rule} returned the name {name!r}, which "
                    f"another weight or a shift has ({evaluation.context.where})."
                )
            taken.update(names)
            for name, numbers in nominal.items():
                factors[name], factor = own.get(name, {}), numbers.data
                if not is_one(numbers):
                    active[name] = factor if places is None else factor.take(places)
            changed, reads = changed or not shared, reads | known.reads

    order = {name: place for place, name in enumerate(factors)}
    product, varied = np.ones(len(rows)), {}
    with np.errstate(over="ignore", invalid="ignore"):
        # `product` holds the factors before `name`, which its variations share.
        for name, variations in factors.items():
            for variation, factor in variations.items():
                result = product * factor
                for later in (other for other in active if order[other] > order[name]):
                    result *= active[later]
                varied[variation] = finite(result, evaluation.context)
            if name in active:
                product *= active[name]
    return WeightProducts(finite(product, evaluation.context), varied, changed, reads)


def refuse_weights_on_data(evaluation: Evaluation, rows: Rows) -> None:
    """Raise if a weight that tests `events.is_data` has a factor for data, which would be lost."""
    for rule in evaluation.program.weights_on_data:
        try:
            factors = weights_of(evaluation, [rule], rows).product
        except FlafError:
            continue  # it is not meant for data after all
        if (factors != 1).any():
            raise AnalysisError(
                f"{rule} gives {factors[factors != 1][0]:g} for data ({evaluation.context.where}), "
                "but weights apply to simulation only. For a fake factor, make it a "
                "@producer.column, and name that as `weight` under `from_data` in processes.yaml. "
                "Otherwise return 1 for data."
            )


def finite(weights: Array, context: ProducerContext) -> Array:
    if not np.isfinite(weights).all():
        raise AnalysisError(f"The product of the weights overflows ({context.where}).")
    return weights
