"""Evaluates an expression over columns, with the result that a loop in 64 bits would give.

A NaN, or an element past the end of a list, is unknown. So is whatever is computed from it, except
that `false && unknown` is false and `true || unknown` is true. An unknown cut does not pass, and an
unknown number comes out as NaN.
"""

from collections.abc import Callable
from functools import reduce
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from FLAF.errors import AnalysisError
from FLAF.expressions.syntax import parse
from FLAF.expressions.tree import LOGICAL, Expression

Array = NDArray[Any]
Lookup = Callable[[str], Any]

_ON_FLOATS: dict[str, Callable[..., Any]] = {
    **{name: getattr(np, name) for name in ("sqrt", "exp", "log", "log2", "log10", "hypot")},
    **{name: getattr(np, name) for name in ("sin", "cos", "tan", "sinh", "cosh", "tanh")},
    **{name: getattr(np, name) for name in ("asin", "acos", "atan", "atan2", "floor", "ceil")},
    "**": np.power,
    "/": np.divide,
    "float": np.positive,
}
_ON_NUMBERS: dict[str, Callable[..., Any]] = {
    "+": np.add,
    "-": np.subtract,
    "*": np.multiply,
    "neg": np.negative,
    "abs": np.abs,
    "//": np.floor_divide,
    "%": np.remainder,
    "min": lambda *arrays: reduce(np.minimum, arrays),
    "max": lambda *arrays: reduce(np.maximum, arrays),
}
_ON_BITS: dict[str, Callable[..., Any]] = {
    "&": np.bitwise_and,
    "|": np.bitwise_or,
    "~": np.invert,
    "<<": np.left_shift,
    ">>": np.right_shift,
}
_COMPARE: dict[str, Callable[..., Any]] = {
    "<": np.less,
    "<=": np.less_equal,
    ">": np.greater,
    ">=": np.greater_equal,
    "==": np.equal,
    "!=": np.not_equal,
}


class _Value(NamedTuple):
    """An intermediate result. Unknown rows are NaN in floats, and true in `gaps` for other types.

    `data` is bool, int64 or float64, or uint64 if a value is 2^63 or more.
    """

    data: Array
    gaps: Array | None = None

    @property
    def kind(self) -> str:
        return str(self.data.dtype.kind)

    def unknown(self) -> Array | None:
        if self.kind != "f":
            return self.gaps
        nan: Array = np.isnan(self.data)
        return nan if nan.any() else None

    def floats(self) -> Array:
        data = self.data.astype(np.float64, copy=False)
        return data if self.gaps is None else np.where(self.gaps, np.nan, data)

    def known_to_be(self, truth: bool) -> Array:
        data = self.data.astype(bool, copy=False)
        data, unknown = data if truth else ~data, self.unknown()
        return data if unknown is None else data & ~unknown


def evaluate(text: str, lookup: Lookup, length: int) -> Array:
    """Evaluate an expression to one bool, 64-bit integer or float64 per row.

    `lookup` gives a numpy or awkward column by name, and is called once for each. The result may
    share memory with a column.
    """
    return _run(parse(text), lookup, length)


def evaluate_cut(text: str, lookup: Lookup, length: int) -> NDArray[np.bool_]:
    """Return a mask of the rows on which the expression is known and not zero."""
    return _run(parse(text).as_cut(), lookup, length)


def _run(expression: Expression, lookup: Lookup, length: int) -> Array:
    columns = {}
    for name in sorted(expression.names):
        try:
            columns[name] = lookup(name)
        except KeyError:
            raise AnalysisError(f"In {expression.text!r}: there is no column {name!r}.") from None
        if len(columns[name]) != length:
            raise AnalysisError(f"Column {name!r} has {len(columns[name])} rows, not {length}.")
    try:
        with np.errstate(all="ignore"):
            value = _value(expression, columns)
    except AnalysisError as error:
        if not length:  # The type of a column that never had a row may be only a guess.
            return np.empty(0, np.bool_)
        raise AnalysisError(f"In {expression.text!r}: {error}") from None
    if value.kind == "b":
        result = value.known_to_be(True)
    else:
        result = value.floats() if value.gaps is not None and value.gaps.any() else value.data
    return result if np.ndim(result) else np.full(length, result)


def _value(expression: Expression, columns: dict[str, Any], parent: str = "") -> _Value:
    op = expression.op
    if op == "literal":
        return _widened(np.asarray(expression.value), expression.text)
    if op == "name":
        return _flat(columns[expression.text], expression.text)
    if op in ("[]", "len"):
        name = expression.args[0].text
        counts, content = _lists(columns[name], name)
        if op == "len":
            return _Value(counts)
        return _element(counts, content, _value(expression.args[1], columns), name)
    args = [_value(argument, columns, op) for argument in expression.args]
    if op in LOGICAL and all(arg.kind == "b" for arg in args):
        op = LOGICAL[op]
    if op == "~" and parent != "&":
        raise AnalysisError("'~' flips the bits of a number, so ~1 is true as well. Write '!'.")
    if op in ("&&", "||"):
        return _junction(op == "||", args)
    if op == "!":
        return _Value(~args[0].data.astype(bool, copy=False), args[0].unknown())
    if op == "?:":
        return _choice(*args)
    if op in _COMPARE:
        return _Value(_COMPARE[op](args[0].data, args[1].data), _any_unknown(args))
    if op in ("isnan", "isinf", "isfinite"):
        return _Value(getattr(np, op)(args[0].floats()))
    return _arithmetic(op, args)


def _widened(data: Array, name: str) -> _Value:
    kind = data.dtype.kind
    if kind not in "biuf":
        raise AnalysisError(f"{name} holds {data.dtype}, not numbers.")
    if kind == "b" or (data.dtype == np.uint64 and data.max(initial=0) >= 2**63):
        return _Value(data)
    return _Value(data.astype(np.float64 if kind == "f" else np.int64, copy=False))


def _flat(column: Any, name: str) -> _Value:
    if getattr(column, "ndim", 1) != 1:
        raise AnalysisError(f"{name} has several values per event. Pick one, as in {name}[0].")
    data = column.to_numpy() if hasattr(column, "to_numpy") else column
    value = _widened(np.asarray(data), name)
    return _with_gaps(value.data, np.ma.getmaskarray(data)) if np.ma.is_masked(data) else value


def _with_gaps(data: Array, gaps: Array | None) -> _Value:
    value = _Value(data, gaps)
    return _Value(value.floats()) if value.kind == "f" else value


def _lists(column: Any, name: str) -> tuple[Array, Any]:
    """The length of each row's list, and all the elements."""
    if getattr(column, "ndim", 1) != 2:
        raise AnalysisError(f"{name} is not a list of numbers per event, so it has no elements.")
    import awkward as ak  # slow to import, and flat columns do not need it

    lists = ak.fill_none(ak.Array(column), [], axis=0)
    return ak.to_numpy(ak.num(lists, axis=1)).astype(np.int64), ak.flatten(lists, axis=1)


def _element(counts: Array, column: Any, index: _Value, name: str) -> _Value:
    if index.kind != "i":
        raise AnalysisError(f"the index of {name} must be an integer.")
    content = _flat(column, name)
    # A literal -1 is the last element, while a stored index of -1 means "no match".
    from_end = np.ndim(index.data) == 0 and index.data < 0
    position = index.data + counts if from_end else index.data
    present = (position >= 0) & (position < counts)
    if index.gaps is not None:
        present &= ~index.gaps
    taken = (np.cumsum(counts) - counts + position)[present]
    data, gaps = np.zeros(len(counts), content.data.dtype), ~present
    data[present] = content.data[taken]
    if content.gaps is not None:
        gaps[present] = content.gaps[taken]
    return _with_gaps(data, gaps)


def _any_unknown(args: list[_Value]) -> Array | None:
    masks = [mask for arg in args if (mask := arg.unknown()) is not None]
    return reduce(np.logical_or, masks) if masks else None


def _junction(decisive: bool, args: list[_Value]) -> _Value:
    """Evaluate || or &&. One `decisive` operand settles it: true for ||, false for &&."""
    settled = reduce(np.logical_or, (arg.known_to_be(decisive) for arg in args))
    unknown = _any_unknown(args)
    return _Value(
        settled if decisive else ~settled, None if unknown is None else unknown & ~settled
    )


def _choice(condition: _Value, then: _Value, otherwise: _Value) -> _Value:
    chosen = condition.data.astype(bool, copy=False)
    gaps = [
        np.False_ if (m := arg.unknown()) is None else m for arg in (condition, then, otherwise)
    ]
    data = np.where(chosen, then.data, otherwise.data)
    return _with_gaps(data, gaps[0] | np.where(chosen, gaps[1], gaps[2]))


def _arithmetic(op: str, args: list[_Value]) -> _Value:
    whole = all(arg.kind != "f" for arg in args)
    constant = all(np.ndim(arg.data) == 0 for arg in args)
    if op == "/" and whole and not (constant and args[0].data % args[1].data == 0):
        raise AnalysisError(
            "'/' between two integers truncates in C++ but not in Python. "
            "Write float(a) / b or a / 2.0 for the exact quotient, or a // b to round down."
        )
    if op in _ON_FLOATS:
        result = _ON_FLOATS[op](*(arg.floats() for arg in args))
        # pow(NaN, 0) and hypot(NaN, inf) are numbers by IEEE rules.
        return _with_gaps(result, _any_unknown(args) if op in ("**", "hypot") else None)
    if op == "int" and not whole:
        return _Value(args[0].data.astype(np.int64), ~(np.abs(args[0].data) < 2.0**63))
    if op == "int":
        return _Value(_integers(op, args)[0], args[0].gaps)
    if op in _ON_BITS and not whole:
        raise AnalysisError(f"'{op}' works on integers and truth values, not on floating point.")
    arrays = _integers(op, args) if whole else [arg.floats() for arg in args]
    result = (_ON_BITS.get(op) or _ON_NUMBERS[op])(*arrays)
    gaps = _any_unknown(args)
    if op in ("//", "%"):
        gaps = (arrays[1] == 0) if gaps is None else gaps | (arrays[1] == 0)
    if op == "%" and _anywhere(result != np.fmod(*arrays), gaps):
        raise AnalysisError(
            "'%' of a negative number differs between C++ and Python. "
            "Write abs(a) % b, or a - b * floor(float(a) / b)."
        )
    if whole and op in ("+", "-", "*", "<<"):
        a, b = (array.astype(np.float64) for array in arrays)
        estimate = a * 2.0**b if op == "<<" else _ON_NUMBERS[op](a, b)
        if _anywhere(np.abs(estimate - result) > 2.0**62, gaps):
            raise AnalysisError(f"'{op}' overflows 64-bit integers. Convert with float(...).")
    return _with_gaps(result, gaps)


def _anywhere(found: Array, gaps: Array | None) -> bool:
    return bool(np.any(found if gaps is None else found & ~gaps))


def _integers(op: str, args: list[_Value]) -> list[Array]:
    """Convert the operands to one integer type: numpy would mix int64 and uint64 as floats."""
    if all(arg.kind != "u" for arg in args):
        return [arg.data.astype(np.int64, copy=False) for arg in args]
    if op == "neg" or any(_anywhere(arg.data < 0, arg.gaps) for arg in args):
        raise AnalysisError("negative numbers and integers over 2^63 do not mix. Use float(...).")
    return [arg.data.astype(np.uint64, copy=False) for arg in args]
