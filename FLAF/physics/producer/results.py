"""Checks what each kind of function returned, and brings it into flat form."""

from collections.abc import Callable, Mapping
from typing import Any, TypeVar

import awkward as ak
import numpy as np

from FLAF.errors import AnalysisError
from FLAF.physics.events.arrays import SCALARS, FlatBacked, adopted, numbers_of, take_events
from FLAF.physics.kernels.lists import Index
from FLAF.physics.kernels.numbers import Numbers
from FLAF.physics.producer.api import Rule, Varied, check_name
from FLAF.physics.tuples.layout import NOMINAL

# A cut or a column has the one key NOMINAL. A replacement has one per branch. A weight has
# `<name>` for each factor, with `<name>__Up` and `<name>__Down` if it is varied.
Result = dict[str, Numbers]
UP, DOWN = "__Up", "__Down"

T = TypeVar("T")


def without_variations(result: Mapping[str, T]) -> dict[str, T]:
    """Return a result without the Up and Down factors of a weight."""
    return {key: value for key, value in result.items() if not key.endswith((UP, DOWN))}


def as_mask(value: Any, events: int) -> Result:
    """Check what a cut returned. An event whose entry is None fails the cut."""
    numbers = _numbers(value, events, "a mask")
    if numbers.lists is not None:
        raise AnalysisError(
            "It returned a list per event. Expected one True or False per event: "
            "reduce with ak.any(..., axis=1) or ak.all(..., axis=1)."
        )
    if numbers.data.dtype != bool and events:
        raise AnalysisError(
            f"It returned {numbers.data.dtype} numbers. Expected True or False: compare them."
        )
    passed = numbers.data.astype(bool, copy=False)
    return {NOMINAL: Numbers(passed if numbers.valid is None else passed & numbers.valid)}


def as_column(value: Any, events: int) -> Result:
    return {NOMINAL: _complete(_numbers(value, events, "a column"))}


def as_factors(rule: Rule, value: Any, events: int, varied: bool) -> Result:
    factors: Result = {}
    for name, one in (value if isinstance(value, Mapping) else {rule.name: value}).items():
        check_name(name, "Its dict")
        factors[name] = _factor(one.nominal if isinstance(one, Varied) else one, events, name)
        if isinstance(one, Varied) and varied:
            factors[name + UP] = _factor(one.up, events, f"{name}Up")
            factors[name + DOWN] = _factor(one.down, events, f"{name}Down")
    return factors


def as_replacements(rule: Rule, value: Any, events: int, shape: Callable[[str], Numbers]) -> Result:
    """Check what a shift or a correction returned.

    `shape(branch)` gives the list lengths and the type that the new values of a branch must have.
    """
    if not isinstance(value, Mapping) and len(rule.targets) == 1:
        value = {rule.targets[0]: value}
    if not isinstance(value, Mapping) or set(value) != set(rule.targets):
        found = sorted(value) if isinstance(value, Mapping) else _describe(value)
        raise AnalysisError(f"Expected a dict with the keys {list(rule.targets)}, not {found}.")
    return {name: _replacement(name, value[name], events, shape(name)) for name in rule.targets}


def as_defined(value: Any, events: int) -> Any:
    """Check what a define returned: per-event arrays or constants, also in dicts and tuples."""
    if isinstance(value, Mapping):
        return {key: as_defined(one, events) for key, one in value.items()}
    if isinstance(value, tuple):
        return _same_tuple(value, [as_defined(one, events) for one in value])
    _refuse_reduction(value)
    if isinstance(value, (*SCALARS, str)):
        return value
    array = adopted(ak.Array(value)) if isinstance(value, list) else adopted(value)
    _check_length(array, events, "an array")
    return array


def each_array(value: Any, change: Callable[[Any], Any]) -> Any:
    """Apply `change` to a define's value, or to everything in its dicts and tuples."""
    if isinstance(value, dict):
        return {key: each_array(one, change) for key, one in value.items()}
    if isinstance(value, tuple):
        return _same_tuple(value, [each_array(one, change) for one in value])
    return change(value)


def defined_at(value: Any, places: Index | None) -> Any:
    """Return the events `places` of a define's value, or all, as arrays that may be changed."""

    def at(array: Any) -> Any:
        if isinstance(array, FlatBacked):
            return type(array)(array._flat) if places is None else take_events(array, places)
        if isinstance(array, ak.Array):
            return ak.Array(array) if places is None else array[places]
        if isinstance(array, np.ndarray):
            return array.copy() if places is None else array[places]
        return array

    return each_array(value, at)


def may_read_later(value: Any) -> bool:
    """Tell whether a define's value can hold fields that have not been read yet."""
    if isinstance(value, dict | tuple):
        return any(map(may_read_later, value.values() if isinstance(value, dict) else value))
    if isinstance(value, FlatBacked):
        return not isinstance(value._flat, Numbers) and value._flat.reads_later
    return isinstance(value, ak.Array)


def _same_tuple(model: tuple[Any, ...], parts: list[Any]) -> Any:
    return getattr(type(model), "_make", tuple)(parts)


def _refuse_reduction(value: Any) -> None:
    # ak.sum without an axis gives a numpy scalar, whose value would depend on the chunk.
    if isinstance(value, np.generic):
        raise AnalysisError(
            "It returned one numpy number for all events. Is axis=1 missing in a call such as "
            "ak.sum or ak.any? If a constant is meant, return float(...) or bool(...) of it."
        )


def _check_length(value: Any, events: int, expected: str) -> None:
    if not isinstance(value, ak.Array | np.ndarray) or not value.ndim:
        advice = " Is a `return` missing?" if value is None else ""
        raise AnalysisError(f"It returned {_describe(value)}. Expected {expected}.{advice}")
    if len(value) != events:
        raise AnalysisError(
            f"It returned {len(value)} entries for {events} events. Expected one per event: "
            "only @producer.cut removes events."
        )


def _numbers(value: Any, events: int, expected: str) -> Numbers:
    _refuse_reduction(value)
    if isinstance(value, SCALARS):
        return Numbers(np.full(events, value))
    if isinstance(value, list):
        value = ak.Array(value)
    _check_length(value, events, expected)
    if (numbers := numbers_of(value)) is None:
        numbers = _unusual_numbers(ak.Array(value))
    if numbers is None:
        raise AnalysisError(
            f"It returned {_describe(value)}. Expected {expected} of numbers. "
            "An object is stored field by field."
        )
    return numbers


def _unusual_numbers(array: Any) -> Numbers | None:
    """Convert lists of fixed length, optional lists, and values of unknown or mixed type."""
    if array.fields or array.ndim > 2:
        return None
    if array.ndim == 2:
        if ak.any(ak.is_none(array)):
            raise _missing_values(ak.count_nonzero(ak.is_none(array)))
        array = ak.from_regular(ak.drop_none(array, axis=0), axis=1)
    if "unknown" in str(array.type):
        array = ak.values_astype(array, np.float64, including_unknown=True)
    return numbers_of(array)


def _complete(numbers: Numbers) -> Numbers:
    if numbers.valid is not None and not numbers.valid.all():
        raise _missing_values(np.count_nonzero(~numbers.valid))
    return Numbers(numbers.data, numbers.lists)


def _missing_values(count: Any) -> AnalysisError:
    return AnalysisError(
        f"It returned None for {count} entries. Say what stands for them with ak.fill_none, "
        "or cut those events first."
    )


def _factor(value: Any, events: int, name: str) -> Numbers:
    numbers = _complete(_numbers(value, events, "a weight factor"))
    if numbers.lists is not None:
        raise AnalysisError(
            f"The weight {name} is a list per event. Expected one number per event: "
            "multiply per-object factors with ak.prod(..., axis=1)."
        )
    factor = numbers.data.astype(np.float64, copy=False)
    if bad := np.count_nonzero(~np.isfinite(factor)):
        raise AnalysisError(f"The weight {name} is NaN or infinite for {bad} of {events} events.")
    return Numbers(factor)


def _replacement(name: str, value: Any, events: int, shape: Numbers) -> Numbers:
    numbers = _complete(_numbers(value, events, f"the new values of {name}"))
    if not (numbers.lists is None if shape.lists is None else shape.lists.same(numbers.lists)):
        raise AnalysisError(
            f"The new {name} must have as many values in each event as the old. "
            "Compute it from the whole collection, in its order."
        )
    with np.errstate(invalid="ignore"):
        data = numbers.data.astype(shape.data.dtype, copy=False)
    if data.dtype.kind != "f" and not np.array_equal(data, numbers.data):
        raise AnalysisError(f"{name} holds {data.dtype} values, and the new ones do not fit that.")
    if bad := np.count_nonzero(~np.isfinite(data)):
        # Such an object would silently fail every cut.
        raise AnalysisError(f"The new {name} is NaN or infinite in {bad} places.")
    return Numbers(data, shape.lists)


def _describe(value: Any) -> str:
    if isinstance(value, ak.Array):
        return "objects" if value.fields else str(value.type)
    return "None" if value is None else f"a {getattr(value, 'dtype', type(value).__name__)}"
