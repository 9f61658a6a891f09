"""The awkward functions that rearrange, combine or join objects, without reading their fields.

Awkward does the work on an array of slot numbers that has the shape of the objects, so lists,
None and errors are exactly its own. The objects then follow their slots.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import accumulate
from typing import Any

import awkward as ak
import numpy as np

from FLAF.physics.events import functions  # noqa: F401  (its fast paths come first)
from FLAF.physics.events.arrays import (
    SCALARS,
    RecordsArray,
    Values,
    adopted,
    flat_of,
    instead_of,
    is_ours,
    plain,
    rearranged,
    slots_of,
    spread,
    spread_all,
    wrapped,
)
from FLAF.physics.events.layouts import fields_from, numbers_layout
from FLAF.physics.events.records import PARTICLE, Flat, FlatRecords, Joined
from FLAF.physics.kernels.kinematics import COORDINATES, has_momentum
from FLAF.physics.kernels.lazy import repeated_patterns
from FLAF.physics.kernels.lists import Index, Lists, Mask, Pick, pick_pairs
from FLAF.physics.kernels.numbers import Numbers, both_valid

Function = Callable[..., Any]


def aligned(flats: Sequence[Flat]) -> list[Any] | None:
    """`flats` in the same lists, as `ak.zip` broadcasts them; None for an unusual result."""
    return spread_all(flats) or _fields(flats, ak.zip([slots_of(one) for one in flats]))


def _fields(flats: Sequence[Flat], slots: Any) -> list[Flat] | None:
    """The values for records whose fields hold the slots of each of `flats` in turn."""
    if (found := fields_from(slots.layout)) is None:
        return None
    lists, fields = found
    picks = (
        rearranged(flat, one.arranged(lists, one.valid))
        for flat, one in zip(flats, fields, strict=True)
    )
    return [one for one in picks if one is not None]


def _usual(options: Mapping[str, Any]) -> bool:
    """Whether a call leaves alone the options that ask for a special kind of result."""
    special = ("behavior", "attrs", "parameters")
    return options.get("highlevel", True) and not any(options.get(one) for one in special)


def _flats(arrays: Sequence[Any]) -> list[Flat] | None:
    """The flat forms of all `arrays`, if they have them and carry no behaviour or attributes."""
    ordinary = (one for one in arrays if not isinstance(one, ak.Array) or not _decorated(one))
    flats = [flat for one in ordinary if (flat := flat_of(one)) is not None]
    return flats if flats and len(flats) == len(arrays) and all(map(_has_slots, flats)) else None


def _has_slots(flat: Flat) -> bool:
    """Whether awkward treats `flat` as it does its slots: it builds lists inside a bare union."""
    return flat.lists is not None or not (isinstance(flat, FlatRecords) and flat.is_union)


def _decorated(array: Any) -> bool:
    return bool(array._behavior or array._attrs)


def _bundled(
    parts: Sequence[Flat] | None,
    names: Sequence[str] | None,
    name: str | None,
    valid: Mask | None = None,
) -> Any:
    """FlatRecords of `parts`, which are in the same lists. Without `names` they are tuples."""
    if parts is None:
        return None
    keys = map(str, range(len(parts))) if names is None else names
    own = {key: one.arranged(None, one.valid) for key, one in zip(keys, parts, strict=True)}
    size, lists = parts[0].size, parts[0].lists
    return _named(FlatRecords(None, size, lists, valid, own=own, name=name, numbered=names is None))


def _named(records: FlatRecords) -> Any:
    """The array of records that were just given their name; None if that is left to awkward."""
    # The type of a collection without a momentum, such as PV, shows no name.
    if records.name == PARTICLE and not has_momentum(records):
        return None
    return _with_methods(records) if records.name is None or is_ours(records.name) else None


def _with_methods(records: FlatRecords) -> Any:
    """The array of `records`; None for four-vectors whose coordinates are not plain numbers."""
    coordinates = COORDINATES.intersection(records.fields) if records.name else ()
    return wrapped(records) if all(map(records.is_plain, coordinates)) else None


def _keys_and_arrays(arrays: Any) -> tuple[list[str] | None, list[Any]]:
    if isinstance(arrays, Mapping):
        return list(arrays), list(arrays.values())
    return None, list(arrays) if isinstance(arrays, list | tuple) else []


def _on_slots(function: Function, array: Any, *args: Any, **options: Any) -> Any:
    """What `function` gives for the slots of `array`; None if its fields matter to the result."""
    if not isinstance(array, RecordsArray) or not _usual(options) or not _has_slots(array._flat):
        return None
    # With axis=None awkward goes into the fields.
    if any(one is None for one in (*args, options.get("axis", 0))):
        return None
    return function(slots_of(array._flat), *plain(args), **plain(options))


def _moved(function: Function, array: Any, *args: Any, **options: Any) -> Any:
    slots = _on_slots(function, array, *args, **options)
    found = None if slots is None else rearranged(array._flat, slots)
    return None if found is None else wrapped(found)


def _measured(function: Function, array: Any, *args: Any, **options: Any) -> Any:
    return adopted(_on_slots(function, array, *args, **options))


for _function in (
    *(ak.firsts, ak.pad_none, ak.mask, ak.singletons, ak.flatten, ak.unflatten),
    *(ak.to_regular, ak.from_regular, ak.to_packed),
):
    instead_of(_function)(partial(_moved, _function))
for _function in (ak.num, ak.local_index, ak.is_none):
    instead_of(_function)(partial(_measured, _function))


@instead_of(ak.drop_none)
def _drop_none(array: Any, *args: Any, **options: Any) -> Any:
    # Awkward drops the None inside fields too.
    if not isinstance(array, RecordsArray) or not all(
        map(array._flat.is_plain, array._flat.fields)
    ):
        return None
    return _moved(ak.drop_none, array, *args, **options)


@instead_of(ak.fields)
def _field_names(array: Any) -> Any:
    return array.fields if isinstance(array, RecordsArray) else None


@instead_of(ak.unzip)
def _unzip(array: Any, **options: Any) -> Any:
    if options or not isinstance(array, RecordsArray):
        return None
    return tuple(array[name] for name in array.fields)


@instead_of(ak.combinations)
def _combinations(array: Any, n: int, **options: Any) -> Any:
    if (flat := flat_of(array)) is None or not _usual(options):
        return None
    parts: Sequence[Flat] | None
    if flat.lists is None or not flat.lists.simple or options.get("axis", 1) not in (1, -1):
        parts = _fields([flat] * n, ak.combinations(slots_of(flat), n, **options))
    else:
        lists, slots = _combined_slots(flat.lists, n, options.get("replacement", False))
        parts = [flat.pick(Pick(one, lists)) for one in slots]
    return _bundled(parts, options.get("fields"), options.get("with_name"))


@instead_of(ak.argcombinations)
def _argcombinations(array: Any, n: int, **options: Any) -> Any:
    if options.get("axis", 1) != 1 or array.ndim == 1 or not _usual(options):
        return None
    places = adopted(ak.local_index(array, axis=1))
    return _combinations(places, n, **options) if isinstance(places, Values) else None


def _combined_slots(lists: Lists, n: int, replacement: bool) -> tuple[Lists, list[Index]]:
    """Awkward combines one list of each length, and the others repeat its pattern."""
    present = np.bincount(lists.counts, minlength=1) > 0
    examples = Lists(np.flatnonzero(present))
    places = ak.Array(numbers_layout(Numbers(examples.positions, examples)))
    found = fields_from(ak.combinations(places, n, replacement=replacement).layout)
    assert found is not None and found[0] is not None
    kinds = (np.cumsum(present) - 1).take(lists.counts)
    return repeated_patterns(lists, kinds, found[0], [one.data for one in found[1]])


@instead_of(ak.cartesian)
def _cartesian(arrays: Any, *args: Any, **options: Any) -> Any:
    names, values = _keys_and_arrays(arrays)
    nested = options.get("nested") or False
    usual = not args and options.keys() <= {"axis", "nested"} and options.get("axis", 1) == 1
    flats = _flats(values) if usual and isinstance(nested, bool) and len(values) == 2 else None
    lists = [one.lists for one in flats or () if one.lists is not None and one.lists.simple]
    if flats is None or len(lists) != 2 or len(lists[0]) != len(lists[1]):
        return _of_several(ak.cartesian, arrays, args, options)
    picks = pick_pairs(lists[0], lists[1], nested)
    return _bundled([one.pick(pick) for one, pick in zip(flats, picks, strict=True)], names, None)


@instead_of(ak.zip)
def _zip(arrays: Any, *args: Any, **options: Any) -> Any:
    names, values = _keys_and_arrays(arrays)
    outside = options.get("optiontype_outside_record", False)
    if args or options.keys() - {"with_name", "optiontype_outside_record", "behavior"}:
        return None if outside else _of_several(ak.zip, arrays, args, options)
    sized = next((one for one in values if isinstance(one, ak.Array)), None)
    if sized is None or not _usual(options):
        return None
    flats = _flats(
        [np.full(len(sized), one) if isinstance(one, SCALARS) else one for one in values]
    )
    parts = None if flats is None else aligned(flats)
    if parts is None or not outside:
        return _bundled(parts, names, options.get("with_name"))
    valid = None
    for one in parts:
        valid = both_valid(valid, one.valid)
    whole = [one.arranged(one.lists, None) for one in parts]
    return _bundled(whole, names, options.get("with_name"), valid)


def _of_several(function: Function, arrays: Any, args: Any, options: dict[str, Any]) -> Any:
    """FlatRecords with a field for each of `arrays`, as `ak.zip` and `ak.cartesian` make them."""
    names, values = _keys_and_arrays(arrays)
    if (flats := _flats(values)) is None or not _usual(options):
        return None
    slots = [slots_of(one) for one in flats]
    given = slots if names is None else dict(zip(names, slots, strict=True))
    parts = _fields(flats, function(given, *args, **options))
    return _bundled(parts, names, options.get("with_name"))


@instead_of(ak.with_name)
def _with_name(array: Any, name: Any, **options: Any) -> Any:
    if not isinstance(array, RecordsArray) or not _usual(options):
        return None
    records = array._flat
    return _named(replace(records.arranged(records.lists, records.valid), name=name))


@instead_of(ak.with_field)
def _with_field(array: Any, what: Any, where: Any = None, **options: Any) -> Any:
    if options or not isinstance(array, RecordsArray) or not isinstance(where, str):
        return None
    records = array._flat
    given = _flats([np.full(len(records), what) if isinstance(what, SCALARS) else what])
    if given is None or len(given[0]) != len(records) or records.numbered:
        return None
    if (values := spread(given[0], records.lists)) is None:
        return None
    if records.valid is None:
        return _with_methods(records.with_field(where, values.arranged(None, values.valid)))
    # Among objects that can be None, one whose new field is None becomes None itself.
    changed = records.with_field(where, values.arranged(None, None))
    return _with_methods(replace(changed, valid=both_valid(records.valid, values.valid)))


@instead_of(ak.concatenate)
def _concatenate(arrays: Any, *args: Any, **options: Any) -> Any:
    if not isinstance(arrays, list | tuple) or not _usual(options):
        return None
    parts = [one._flat for one in arrays if isinstance(one, RecordsArray)]
    if not parts or len(parts) != len(arrays) or not _joinable(joined := Joined(tuple(parts))):
        return None
    *starts, size = accumulate((one.size for one in parts), initial=0)
    slots = [slots_of(one, start) for one, start in zip(parts, starts, strict=True)]
    whole = FlatRecords(joined, size, None, name=parts[0].name)
    found = rearranged(whole, ak.concatenate(slots, *args, **options))
    return None if found is None else wrapped(found)


def _joinable(joined: Joined) -> bool:
    """Whether the common fields are numbers that numpy joins as awkward does."""
    first = joined.parts[0]
    for part in joined.parts:
        if part.numbered or (part.name is None) != (first.name is None):
            return False
        # Each collection must keep its own coordinates, such as no mass for photons.
        if COORDINATES.intersection(part.fields) != COORDINATES.intersection(first.fields):
            return False
        if part.is_union:
            return False
    for name in joined.fields:
        if not all(part.is_plain(name) for part in joined.parts):
            return False
        types = {part.dtype(name) for part in joined.parts}
        if len(types) > 1 and types != {np.dtype(np.int64), np.dtype(np.float64)}:
            return False
    return True
