"""Checks what each kind of function returned, and converts it to flat numpy arrays."""

from collections.abc import Callable, Iterable, Mapping
from functools import lru_cache
from typing import Any, TypeVar

import awkward as ak
import numpy as np

from FLAF.errors import AnalysisError
from FLAF.physics.events.arrays import SCALARS, FlatBacked, adopted, numbers_of, picked
from FLAF.physics.kernels.lists import Array, Index, pick_events
from FLAF.physics.kernels.numbers import Numbers
from FLAF.physics.producer.api import Members, Rule, Varied, check_name
from FLAF.physics.tuples.layout import NOMINAL

# A function's arrays by key: NOMINAL for a cut or column, each branch for a shift or correction,
# and each factor's name for a weight. A variation of one of these has the key `<key>:<variation>`.
Result = dict[str, Numbers]
VARIED = ":"

T = TypeVar("T")


def without_variations(result: Mapping[str, T]) -> dict[str, T]:
    return {key: value for key, value in result.items() if VARIED not in key}


def variations_by_key(result: Result) -> dict[str, dict[str, Array]]:
    """Return the variations in a result as `{key: {variation: values}}`."""
    found: dict[str, dict[str, Array]] = {}
    for key, numbers in result.items():
        own, _, variation = key.partition(VARIED)
        if variation:
            found.setdefault(own, {})[variation] = numbers.data
    return found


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


def as_column(rule: Rule, value: Any, events: int, varied: bool) -> Result:
    """Check what a column returned. Its variations are computed only if `varied`."""
    if isinstance(value, Varied):
        return _with_variations(NOMINAL, rule.name, value, events, varied)
    return {NOMINAL: _complete(_numbers(value, events, "a column"))}


def as_factors(rule: Rule, value: Any, events: int, varied: bool) -> Result:
    """Check what a weight returned. Its variations are computed only if `varied`."""
    factors: Result = {}
    for name, one in (value if isinstance(value, Mapping) else {rule.name: value}).items():
        check_name(name, "Its dict")
        for key, numbers in _with_variations(name, name, one, events, varied).items():
            if bad := np.count_nonzero(~np.isfinite(numbers.data)):
                raise AnalysisError(
                    f"The weight {key.rpartition(VARIED)[2]} is NaN or infinite for {bad} of "
                    f"{events} events."
                )
            factors[key] = numbers
    return factors


def _with_variations(key: str, name: str, value: Any, events: int, varied: bool) -> Result:
    if not isinstance(value, Varied | Members):
        return {key: _factor(value, events, name)}
    result = {key: _factor(value.nominal, events, name)}
    for variation, factor in value.variations(name).items() if varied else ():
        result[key + VARIED + variation] = _factor(factor, events, variation)
    return result


def as_replacements(
    rule: Rule,
    value: Any,
    events: int,
    shape: Callable[[str], Numbers],
    read: Callable[[], Iterable[Numbers]],
) -> Result:
    """Check the branches that a shift or a correction gave.

    Args:
        shape: Given a branch's name, returns the list lengths and dtype that it must keep.
        read: Gives the branches that the function has read.
    """
    if not isinstance(value, Mapping) and len(rule.targets) == 1:
        value = {rule.targets[0]: value}
    if not isinstance(value, Mapping) or set(value) != set(rule.targets):
        found = sorted(value) if isinstance(value, Mapping) else _describe(value)
        raise AnalysisError(f"Expected a dict with the keys {list(rule.targets)}, not {found}.")
    result = {name: _replacement(name, value[name], events, shape(name)) for name in rule.targets}
    for name, numbers in result.items():
        if np.isfinite(numbers.data).all():
            continue
        # A NaN silently fails every cut, so it is allowed only in events whose input had one too.
        excused = np.concatenate([[], *map(_non_finite_events, read())])
        if bad := np.count_nonzero(~np.isin(_non_finite_events(numbers), excused)):
            raise AnalysisError(f"The new {name} is NaN or infinite in {bad} places.")
    return result


def _non_finite_events(numbers: Numbers) -> Index:
    """Return the event of each value that is NaN or infinite."""
    places = np.flatnonzero(~np.isfinite(numbers.data))
    return places if numbers.lists is None else numbers.lists.parents[places]


def as_defined(value: Any, events: int) -> Any:
    """Check what a define returned: per-event arrays or constants, also in dicts and tuples."""

    def checked(one: Any) -> Any:
        _refuse_reduction(one)
        if isinstance(one, (*SCALARS, str)):
            return one
        array = adopted(ak.Array(one) if isinstance(one, list) else one)
        _check_length(array, events, "an array")
        return array

    return each_array(value, checked)


def each_array(value: Any, change: Callable[[Any], Any]) -> Any:
    """Apply `change` to a define's value, or to everything in its dicts and tuples."""
    if isinstance(value, Mapping):
        return {key: each_array(one, change) for key, one in value.items()}
    if isinstance(value, tuple):
        # A named tuple keeps its type.
        return getattr(type(value), "_make", tuple)([each_array(one, change) for one in value])
    return change(value)


def defined_at(value: Any, places: Index | None) -> Any:
    """Return a define's value for the events at the indices `places`, or for all if None.

    The arrays are new objects, so the caller may assign to them.
    """

    def at(array: Any) -> Any:
        if isinstance(array, FlatBacked):
            if places is None:
                return type(array)(array._flat)
            return picked(array, pick_events(array._flat.lists, places))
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
    if type(value) in (int, float) and value == 1:
        return _ones(events)
    numbers = _complete(_numbers(value, events, "a weight factor"))
    if numbers.lists is not None:
        raise AnalysisError(
            f"The weight {name} is a list per event. Expected one number per event: "
            "multiply per-object factors with ak.prod(..., axis=1)."
        )
    return Numbers(numbers.data.astype(np.float64, copy=False))


@lru_cache(maxsize=2)
def _ones(events: int) -> Numbers:
    """Return an array of ones. It is cached, so that all factors of exactly 1 share it."""
    return Numbers(np.ones(events))


def is_one(factor: Numbers) -> bool:
    return factor is _ones(len(factor)) or not (factor.data != 1).any()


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
    return Numbers(data, shape.lists)


def _describe(value: Any) -> str:
    if isinstance(value, ak.Array):
        return "objects" if value.fields else str(value.type)
    return "None" if value is None else f"a {getattr(value, 'dtype', type(value).__name__)}"
