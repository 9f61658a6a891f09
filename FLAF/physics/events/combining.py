"""Fast versions of the awkward functions that combine objects or join collections.

As in `rearranging.py`, they work on the objects' indices (slots), and read no field.
"""

from collections.abc import Mapping, Sequence
from functools import reduce
from itertools import accumulate
from typing import Any

import awkward as ak
import numpy as np

from FLAF.physics.events.arrays import (
    SCALARS,
    RecordsArray,
    Values,
    adopted,
    flat_of,
    instead_of,
    rearranged,
    slots_of,
    wrapped,
)
from FLAF.physics.events.layouts import fields_from, numbers_layout
from FLAF.physics.events.rearranging import (
    aligned,
    flats_of,
    gives_plain_array,
    picked_fields,
    records_of,
)
from FLAF.physics.events.records import Concatenation, Flat, FlatRecords
from FLAF.physics.kernels.kinematics import COORDINATES
from FLAF.physics.kernels.lazy import repeated_patterns
from FLAF.physics.kernels.lists import Index, Lists, Pick, pick_pairs
from FLAF.physics.kernels.numbers import Numbers, both_valid


def _keys_and_arrays(arrays: Any) -> tuple[list[str] | None, list[Any]]:
    if isinstance(arrays, Mapping):
        return list(arrays), list(arrays.values())
    return None, list(arrays) if isinstance(arrays, list | tuple) else []


@instead_of(ak.combinations)
def _combinations(array: Any, n: int, **options: Any) -> Any:
    if (flat := flat_of(array)) is None or not gives_plain_array(options):
        return None
    parts: Sequence[Flat] | None
    if flat.lists is None or not flat.lists.simple or options.get("axis", 1) not in (1, -1):
        parts = picked_fields([flat] * n, ak.combinations(slots_of(flat), n, **options))
    else:
        lists, slots = _combined_slots(flat.lists, n, options.get("replacement", False))
        parts = [flat.pick(Pick(one, lists)) for one in slots]
    return records_of(parts, options.get("fields"), options.get("with_name"))


@instead_of(ak.argcombinations)
def _argcombinations(array: Any, n: int, **options: Any) -> Any:
    if options.get("axis", 1) != 1 or array.ndim == 1 or not gives_plain_array(options):
        return None
    places = adopted(ak.local_index(array, axis=1))
    return _combinations(places, n, **options) if isinstance(places, Values) else None


def _combined_slots(lists: Lists, n: int, replacement: bool) -> tuple[Lists, list[Index]]:
    """Return the lists of all combinations of `n` objects, and the indices of each member.

    Awkward works them out for one list of each length, and the other lists repeat that pattern.
    """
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
    flats = flats_of(values) if usual and isinstance(nested, bool) and len(values) == 2 else None
    lists = [one.lists for one in flats or () if one.lists is not None and one.lists.simple]
    if flats is None or len(lists) != 2 or len(lists[0]) != len(lists[1]):
        return _of_several(ak.cartesian, arrays, args, options)
    picks = pick_pairs(lists[0], lists[1], nested)
    return records_of([one.pick(pick) for one, pick in zip(flats, picks, strict=True)], names, None)


@instead_of(ak.zip)
def _zip(arrays: Any, *args: Any, **options: Any) -> Any:
    names, values = _keys_and_arrays(arrays)
    outside = options.get("optiontype_outside_record", False)
    if args or options.keys() - {"with_name", "optiontype_outside_record", "behavior"}:
        return None if outside else _of_several(ak.zip, arrays, args, options)
    sized = next((one for one in values if isinstance(one, ak.Array)), None)
    if sized is None or not gives_plain_array(options):
        return None
    flats = flats_of(
        [np.full(len(sized), one) if isinstance(one, SCALARS) else one for one in values]
    )
    parts = None if flats is None else aligned(flats)
    if parts is None or not outside:
        return records_of(parts, names, options.get("with_name"))
    valid = reduce(both_valid, [one.valid for one in parts])
    whole = [one.arranged(one.lists, None) for one in parts]
    return records_of(whole, names, options.get("with_name"), valid)


def _of_several(function: Any, arrays: Any, args: Any, options: dict[str, Any]) -> Any:
    """Run `function`, `ak.zip` or `ak.cartesian`, on the indices of `arrays`, and build records."""
    names, values = _keys_and_arrays(arrays)
    if (flats := flats_of(values)) is None or not gives_plain_array(options):
        return None
    slots = [slots_of(one) for one in flats]
    given = slots if names is None else dict(zip(names, slots, strict=True))
    parts = picked_fields(flats, function(given, *args, **options))
    return records_of(parts, names, options.get("with_name"))


@instead_of(ak.concatenate)
def _concatenate(arrays: Any, *args: Any, **options: Any) -> Any:
    if not isinstance(arrays, list | tuple) or not gives_plain_array(options):
        return None
    parts = [one._flat for one in arrays if isinstance(one, RecordsArray)]
    joined = Concatenation(tuple(parts))
    if not parts or len(parts) != len(arrays) or not _joinable(joined):
        return None
    *starts, size = accumulate((one.size for one in parts), initial=0)
    slots = [slots_of(one, start) for one, start in zip(parts, starts, strict=True)]
    whole = FlatRecords(joined, size, None, name=parts[0].name)
    found = rearranged(whole, ak.concatenate(slots, *args, **options))
    return None if found is None else wrapped(found)


def _joinable(joined: Concatenation) -> bool:
    """Return whether the common fields are numbers that numpy joins as awkward does."""
    first = joined.parts[0]
    for part in joined.parts:
        if part.numbered or part.is_union or (part.name is None) != (first.name is None):
            return False
        # Each collection must keep its own coordinates, such as no mass for photons.
        if COORDINATES.intersection(part.fields) != COORDINATES.intersection(first.fields):
            return False
    for name in joined.fields:
        if not all(part.is_plain(name) for part in joined.parts):
            return False
        types = {part.dtype(name) for part in joined.parts}
        if len(types) > 1 and types != {np.dtype(np.int64), np.dtype(np.float64)}:
            return False
    return True
