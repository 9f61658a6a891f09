"""Arithmetic on single numbers, as cross sections use it. Division is always exact division."""

import math
import operator
from collections.abc import Callable

from FLAF.errors import ConfigError
from FLAF.expressions.tree import Expression

_OPERATIONS: dict[str, Callable[..., float]] = {
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "/": operator.truediv,
    "neg": operator.neg,
    "**": math.pow,
    "abs": abs,
    "min": min,
    "max": max,
    "sqrt": math.sqrt,
    "exp": math.exp,
    "log": math.log,
    "log10": math.log10,
}


def calculate(expression: Expression, lookup: Callable[[str], float]) -> float:
    """Return the value of an arithmetic expression. Raises ConfigError unless it is finite."""
    if expression.op == "name":
        return lookup(str(expression.value))
    if expression.op == "literal" and not isinstance(expression.value, bool):
        return float(expression.value)
    if expression.op not in _OPERATIONS:
        raise ConfigError(f"{expression.text!r} is not arithmetic.")
    arguments = [calculate(argument, lookup) for argument in expression.args]
    try:
        value = _OPERATIONS[expression.op](*arguments)
    except (ArithmeticError, ValueError):
        value = math.nan
    if not math.isfinite(value):
        raise ConfigError(f"{expression.text!r} has no finite value.")
    return value
