"""Fast versions of the awkward functions that rearrange objects or set fields, and read no field.

Awkward does the work on the objects' indices (slots), arranged in the shape of the objects, so
lists, None and errors are exactly as in awkward. The resulting indices then pick the objects.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import awkward as ak
import numpy as np

from FLAF.physics.events import functions  # noqa: F401  (its fast paths come first)
from FLAF.physics.events.arrays import (
    SCALARS,
    RecordsArray,
    adopted,
    flat_of,
    has_our_methods,
    instead_of,
    plain,
    rearranged,
    slots_of,
    spread,
    spread_all,
    wrapped,
)
from FLAF.physics.events.layouts import fields_from
from FLAF.physics.events.records import PARTICLE, Flat, FlatRecords
from FLAF.physics.kernels.kinematics import COORDINATES, has_momentum
from FLAF.physics.kernels.lists import Mask
from FLAF.physics.kernels.numbers import both_valid


def aligned(flats: Sequence[Flat]) -> list[Any] | None:
    """Broadcast `flats` to one shape as `ak.zip` does; None if the result has no flat form."""
    return spread_all(flats) or picked_fields(flats, ak.zip([slots_of(one) for one in flats]))


def picked_fields(flats: Sequence[Flat], slots: Any) -> list[Flat] | None:
    """Index each of `flats` with its own field of `slots`, which holds records of indices."""
    if (found := fields_from(slots.layout)) is None:
        return None
    lists, fields = found
    picks = (
        rearranged(flat, one.arranged(lists, one.valid))
        for flat, one in zip(flats, fields, strict=True)
    )
    return [one for one in picks if one is not None]


def gives_plain_array(options: Mapping[str, Any]) -> bool:
    special = ("behavior", "attrs", "parameters")
    return options.get("highlevel", True) and not any(options.get(one) for one in special)


def flats_of(arrays: Sequence[Any]) -> list[Flat] | None:
    """Return the flat forms of all `arrays`, unless one has none, or has its own behaviour."""
    if any(isinstance(one, ak.Array) and (one._behavior or one._attrs) for one in arrays):
        return None
    flats = [flat for one in arrays if (flat := flat_of(one)) is not None]
    return flats if flats and len(flats) == len(arrays) and all(map(_has_slots, flats)) else None


def _has_slots(flat: Flat) -> bool:
    """Return whether awkward can work on the indices of `flat`: all but a union without lists."""
    return flat.lists is not None or not (isinstance(flat, FlatRecords) and flat.is_union)


def records_of(
    parts: Sequence[Flat] | None,
    names: Sequence[str] | None,
    name: str | None,
    valid: Mask | None = None,
) -> Any:
    """Zip `parts`, all of one shape, into records with the fields `names`, or else into tuples."""
    if parts is None:
        return None
    keys = map(str, range(len(parts))) if names is None else names
    own = {key: one.arranged(None, one.valid) for key, one in zip(keys, parts, strict=True)}
    size, lists = parts[0].size, parts[0].lists
    return _named(FlatRecords(None, size, lists, valid, own=own, name=name, numbered=names is None))


def _named(records: FlatRecords) -> Any:
    """Return `records` as an array, or None if only awkward can give their name its methods."""
    # The type of a collection without a momentum, such as PV, shows no name.
    if records.name == PARTICLE and not has_momentum(records):
        return None
    return _with_methods(records) if records.name is None or has_our_methods(records.name) else None


def _with_methods(records: FlatRecords) -> Any:
    """Return the array of `records`, or None if their coordinates are not plain numbers."""
    coordinates = COORDINATES.intersection(records.fields) if records.name else ()
    return wrapped(records) if all(map(records.is_plain, coordinates)) else None


def _on_slots(function: Any, array: Any, *args: Any, **options: Any) -> Any:
    """Apply `function` to the indices of the objects in `array`; None if it needs their fields."""
    if (
        not isinstance(array, RecordsArray)
        or not gives_plain_array(options)
        or not _has_slots(array._flat)
    ):
        return None
    # With axis=None awkward goes into the fields.
    if any(one is None for one in (*args, options.get("axis", 0))):
        return None
    return function(slots_of(array._flat), *plain(args), **plain(options))


def _rearrange(function: Any, array: Any, *args: Any, **options: Any) -> Any:
    slots = _on_slots(function, array, *args, **options)
    found = None if slots is None else rearranged(array._flat, slots)
    return None if found is None else wrapped(found)


def _describe_lists(function: Any, array: Any, *args: Any, **options: Any) -> Any:
    return adopted(_on_slots(function, array, *args, **options))


for _function in (
    *(ak.firsts, ak.pad_none, ak.mask, ak.singletons, ak.flatten, ak.unflatten),
    *(ak.to_regular, ak.from_regular, ak.to_packed),
):
    instead_of(_function)(partial(_rearrange, _function))
for _function in (ak.num, ak.local_index, ak.is_none):
    instead_of(_function)(partial(_describe_lists, _function))


@instead_of(ak.drop_none)
def _drop_none(array: Any, *args: Any, **options: Any) -> Any:
    # Awkward drops the None inside fields too.
    if isinstance(array, RecordsArray) and all(map(array._flat.is_plain, array.fields)):
        return _rearrange(ak.drop_none, array, *args, **options)
    return None


@instead_of(ak.fields)
def _field_names(array: Any) -> Any:
    return array.fields if isinstance(array, RecordsArray) else None


@instead_of(ak.unzip)
def _unzip(array: Any, **options: Any) -> Any:
    if options or not isinstance(array, RecordsArray):
        return None
    return tuple(array[name] for name in array.fields)


@instead_of(ak.with_name)
def _with_name(array: Any, name: Any, **options: Any) -> Any:
    if not isinstance(array, RecordsArray) or not gives_plain_array(options):
        return None
    records = array._flat
    return _named(replace(records.arranged(records.lists, records.valid), name=name))


@instead_of(ak.with_field)
def _with_field(array: Any, what: Any, where: Any = None, **options: Any) -> Any:
    if options or not isinstance(array, RecordsArray) or not isinstance(where, str):
        return None
    records = array._flat
    given = flats_of([np.full(len(records), what) if isinstance(what, SCALARS) else what])
    if given is None or len(given[0]) != len(records) or records.numbered:
        return None
    if (values := spread(given[0], records.lists)) is None:
        return None
    if records.valid is None:
        return _with_methods(records.with_field(where, values.arranged(None, values.valid)))
    # Among objects that can be None, one whose new field is None becomes None itself.
    changed = records.with_field(where, values.arranged(None, None))
    return _with_methods(replace(changed, valid=both_valid(records.valid, values.valid)))
