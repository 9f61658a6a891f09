"""Decides from their text whether cuts can all pass for one event.

A cut is read as comparisons of terms (such as `pt` or `a + b`) with numbers, joined by and, or and
not. Different terms count as unrelated. So the answer "no" is always right, while "yes" means only
that the text does not rule it out. A NaN passes no comparison, so it needs no special case.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from fractions import Fraction
from functools import lru_cache
from math import inf

from FLAF.expressions.tree import COMPARISONS, Expression

#: A point on the number line: just below (0) or just above (1) a number.
Bound = tuple[float, int]
#: The values that a term may have, as intervals between two such points.
Intervals = tuple[tuple[Bound, Bound], ...]

_LOWEST: Bound = (-inf, 0)
_HIGHEST: Bound = (inf, 1)
_ANY: Intervals = ((_LOWEST, _HIGHEST),)
_NEGATED = {"<": ">=", "<=": ">", ">": "<=", ">=": "<", "==": "!=", "!=": "=="}
_MIRRORED = {"<": ">", "<=": ">=", ">": "<", ">=": "<=", "==": "==", "!=": "!="}
# The search through alternatives gives up after this many, and then the cuts count as overlapping.
_MAX_ALTERNATIVES = 300


@dataclass(frozen=True)
class Condition:
    """A cut that passes if each term is in `allowed`, and one option of each of `choices` holds."""

    allowed: Mapping[Expression, Intervals] = field(default_factory=dict)
    choices: tuple[tuple["Condition", ...], ...] = ()

    def __and__(self, other: "Condition") -> "Condition":
        allowed = dict(self.allowed)
        for term, intervals in other.allowed.items():
            allowed[term] = _common(allowed[term], intervals) if term in allowed else intervals
        return Condition(allowed, self.choices + other.choices)

    def can_hold(self) -> bool:
        """Return False only if no event can meet this condition."""
        pending = [self]
        for _ in range(_MAX_ALTERNATIVES):
            if not pending:
                return False
            current = pending.pop()
            if not all(current.allowed.values()):
                continue
            if not current.choices:
                return True
            rest = Condition(current.allowed, current.choices[1:])
            pending += [rest & alternative for alternative in current.choices[0]]
        return True

    def comparisons(self) -> Iterator[tuple[Expression, Intervals]]:
        """Yield each term that the condition tests, with the values that the test allows."""
        yield from self.allowed.items()
        for choice in self.choices:
            for alternative in choice:
                yield from alternative.comparisons()


@lru_cache(maxsize=4096)
def condition_of(cut: Expression, passes: bool = True) -> Condition:
    """Return the condition under which `cut` is true, or false if `passes` is False."""
    if cut.op == "!":
        return condition_of(cut.args[0], not passes)
    if cut.op == "literal":
        return Condition() if bool(cut.value) == passes else Condition(choices=((),))
    if cut.op in ("&&", "||"):
        parts = [condition_of(part, passes) for part in cut.args]
        if (cut.op == "&&") != passes:
            return _either(parts)
        joined = Condition()
        for part in parts:
            joined &= part
        return joined
    if cut.op not in COMPARISONS:
        return _compared(cut, "!=" if passes else "==", 0)
    (left, right), sign = cut.args, cut.op if passes else _NEGATED[cut.op]
    if _number(right) is None and (_number(left) is not None or right.text < left.text):
        left, right, sign = right, left, _MIRRORED[sign]
    if (number := _number(right)) is None:
        return _compared(Expression("versus", (left, right)), sign, 0)
    return _compared(left, sign, number)


def is_within(inner: Expression, outer: Expression) -> bool:
    """Tell whether the cut `inner` can pass, and no event can pass it while `outer` is false."""
    passing = condition_of(inner)
    return passing.can_hold() and not (passing & condition_of(outer, False)).can_hold()


def between(term: Expression, low: Bound, high: Bound) -> Condition:
    """Return the condition that `term` lies between two points on the number line."""
    above = _compared(term, ">" if low[1] else ">=", low[0])
    return above & _compared(term, "<=" if high[1] else "<", high[0])


def _either(parts: list[Condition]) -> Condition:
    """Return the OR of conditions, as one test if they all test the same single term."""
    terms = {term for part in parts for term in part.allowed}
    if len(terms) != 1 or any(part.choices or not part.allowed for part in parts):
        return Condition(choices=(tuple(parts),))
    (term,) = terms
    return Condition({term: tuple(one for part in parts for one in part.allowed[term])})


def _compared(term: Expression, sign: str, number: float) -> Condition:
    if term.op == "abs" and abs(number) < inf and sign not in ("==", "!="):
        return _distance(term.args[0], sign, number)
    below, above = (number, 0), (number, 1)
    intervals = {
        "<": ((_LOWEST, below),),
        "<=": ((_LOWEST, above),),
        ">": ((above, _HIGHEST),),
        ">=": ((below, _HIGHEST),),
        "==": ((below, above),),
        "!=": ((_LOWEST, below), (above, _HIGHEST)),
    }[sign]
    return Condition({term: _common(intervals, _ANY)})


def _distance(inner: Expression, sign: str, distance: float) -> Condition:
    """Turn `abs(x - 91.2) < 15` into limits on x, with the decimal numbers that were written."""
    centre: float = 0
    if inner.op == "-" and (offset := _number(inner.args[1])) is not None:
        inner, centre = inner.args[0], offset
    middle, half = Fraction(repr(centre)), Fraction(repr(distance))
    lower = _compared(inner, _MIRRORED[sign], float(middle - half))
    upper = _compared(inner, sign, float(middle + half))
    return lower & upper if sign[0] == "<" else _either([lower, upper])


def _number(expression: Expression) -> float | None:
    if expression.op == "neg" and (number := _number(expression.args[0])) is not None:
        return -number
    if expression.op == "literal" and not isinstance(expression.value, str):
        return expression.value + 0  # true counts as 1
    return None


def _common(first: Intervals, second: Intervals) -> Intervals:
    pairs = ((max(a[0], b[0]), min(a[1], b[1])) for a in first for b in second)
    return tuple(dict.fromkeys(pair for pair in pairs if pair[0] < pair[1]))
