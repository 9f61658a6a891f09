"""Subclasses of `ak.Array` that hold flat numpy arrays, and read an object's fields only on use.

The most common operations have a fast path in numpy, and awkward does all others. To rearrange
objects, awkward runs on their slots (their indices in the flat arrays), so that no field is read.
Values and types are the same as in plain awkward either way.
"""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property, reduce
from typing import Any

import awkward as ak
import numpy as np

from FLAF.physics.events.layouts import layout_of, numbers_from, numbers_layout
from FLAF.physics.events.records import Flat, FlatRecords
from FLAF.physics.kernels import lists as kernels
from FLAF.physics.kernels.lists import Array, Lists, Pick
from FLAF.physics.kernels.numbers import Numbers, both_valid

SCALARS = (bool, int, float, np.bool_, np.integer, np.floating)
# A fast path takes an awkward function's arguments, and returns None to leave the call to awkward.
FastPath = Callable[..., Any]
_FAST_PATHS: dict[Callable[..., Any], list[FastPath]] = {}


def instead_of(function: Callable[..., Any]) -> Callable[[FastPath], FastPath]:
    """Return a decorator for a fast path, which is tried before awkward's own `function`."""

    def register(fast: FastPath) -> FastPath:
        _FAST_PATHS.setdefault(function, []).append(fast)
        return fast

    return register


@dataclass(frozen=True)
class _Masker:
    """`array.mask`. Unlike awkward's it keeps its array alive, so `events.Jet.mask[...]` works."""

    array: Any

    def __getitem__(self, where: Any) -> Any:
        return ak.mask(self.array, where)


class FlatBacked(ak.Array):  # type: ignore[misc]
    """An awkward array in flat form. What it has no fast path for is left to plain awkward."""

    _behavior = None
    _attrs = None
    _flat: Flat

    def __init__(self, flat: Flat) -> None:
        self.__dict__["_flat"] = flat

    def __len__(self) -> int:
        return len(self._flat)

    @cached_property
    def _layout(self) -> Any:
        return layout_of(self._flat)

    @property
    def ndim(self) -> int:
        return 1 if self._flat.lists is None else 1 + self._flat.lists.depth

    @property
    def mask(self) -> "_Masker":
        return _Masker(self)

    def __getitem__(self, where: Any) -> Any:
        flat = self._flat
        if (pick := _pick_for(flat, where)) is not None:
            return picked(self, pick)
        if isinstance(flat, FlatRecords) and _keeps_objects(where):
            # If this fails, awkward's message below shows the objects, and not their slots.
            with suppress(IndexError, ValueError):
                if (found := rearranged(flat, slots_of(flat)[plain(where)])) is not None:
                    return wrapped(found)
        return adopted(plain(self)[plain(where)])

    def __array_ufunc__(self, ufunc: Any, method: str, *inputs: Any, **options: Any) -> Any:
        simple = method == "__call__" and not options and ufunc.nout == 1 and not ufunc.signature
        result = elementwise(ufunc, inputs, nested_numbers_of) if simple else None
        if result is not None:
            return Values(result)
        return adopted(getattr(ufunc, method)(*plain(inputs), **plain(options)))

    def __awkward_function__(self, function: Any, arrays: Any, args: Any, options: Any) -> Any:
        for fast in _FAST_PATHS.get(function, ()):
            if (result := fast(*args, **options)) is not None:
                return result
        return adopted(function(*plain(args), **plain(options)))

    def __reduce_ex__(self, protocol: Any) -> Any:
        return ak.Array, (ak.to_packed(ak.materialize(plain(self)), highlevel=False),)


# `x *= 2` binds a new array, as it does for a number, and leaves the cached input as it was.
for _operator in ("add", "sub", "mul", "truediv", "floordiv", "mod", "pow", "and", "or", "xor"):
    setattr(FlatBacked, f"__i{_operator}__", lambda self, other: NotImplemented)


class Values(FlatBacked):
    """A number, or lists of numbers, per event."""

    # correctionlib recognises an awkward array by the module of its class.
    __module__ = "awkward.highlevel"
    _flat: Numbers

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Any:
        numbers = self._flat
        if numbers.lists is None and numbers.valid is None and copy is not False:
            return np.array(numbers.data, dtype)
        return plain(self).__array__(dtype, copy is not False)


class RecordsArray(FlatBacked):
    """An array of records without methods, such as the pairs that `ak.combinations` gives."""

    _flat: FlatRecords

    @property
    def fields(self) -> list[str]:
        return list(self._flat.fields)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return self[name] if name in self._flat else getattr(plain(self), name)

    def __getitem__(self, where: Any) -> Any:
        if isinstance(where, str) and where in self._flat:
            return wrapped(self._flat.column(where))
        return super().__getitem__(where)

    def __setitem__(self, where: Any, what: Any) -> None:
        self._become(ak.with_field(self, what, where))

    def __delitem__(self, where: Any) -> None:
        self._become(ak.without_field(self, where))

    def _become(self, changed: Any) -> None:
        # Only this array changes: `events` hands out a new one each time.
        self.__dict__.clear()
        object.__setattr__(self, "__class__", type(changed))
        self.__dict__.update(changed.__dict__)


# By record name, such as "Particle": our class in flat form, and its class in `ak.behavior`.
NAMED_CLASSES: dict[str, tuple[type[RecordsArray], type]] = {}


def has_our_methods(name: str) -> bool:
    """Return whether awkward gives records of this name our methods, and not someone else's."""
    return name in NAMED_CLASSES and ak.behavior.get(("*", name)) is NAMED_CLASSES[name][1]


def wrapped(flat: Flat) -> Any:
    """Return the awkward array, of one of our classes, that holds `flat`."""
    if isinstance(flat, Numbers):
        return Values(flat)
    return RecordsArray(flat) if flat.name is None else NAMED_CLASSES[flat.name][0](flat)


def picked(array: FlatBacked, pick: Pick) -> Any:
    """Return an array of the same class with the values or objects that `pick` selects."""
    return type(array)(array._flat.pick(pick))


def slots_of(flat: Flat, start: int = 0) -> Any:
    """Return an awkward array shaped like `flat`, that numbers its entries from `start` on."""
    slots = np.arange(start, start + flat.size)
    return ak.Array(numbers_layout(Numbers(slots, flat.lists, flat.valid)))


def rearranged(flat: Flat, slots: Any) -> Flat | None:
    """Return the entries of `flat` at the indices `slots`, in their shape; None if not integers."""
    found = slots if isinstance(slots, Numbers) else nested_numbers_of(slots)
    if found is None or found.data.dtype != np.int64 or getattr(slots, "_attrs", None):
        return None
    # Only `slots` says which values are None, so the result can be None just where awkward's can.
    whole = flat if flat.valid is None else flat.arranged(flat.lists, None)
    return whole.pick(Pick(found.data, found.lists, found.valid))


def plain(value: Any) -> Any:
    """Return `value` with ordinary awkward arrays in place of ours, inside containers too."""
    if isinstance(value, FlatBacked):
        return ak.Array(value._layout)
    if isinstance(value, Mapping) and any(isinstance(one, ak.Array) for one in value.values()):
        return {key: plain(one) for key, one in value.items()}
    if isinstance(value, list | tuple):
        return (list if isinstance(value, list) else tuple)(map(plain, value))
    return value


def adopted(value: Any) -> Any:
    """Return an awkward array of numbers as `Values`, so that what follows is fast again."""
    if type(value) is not ak.Array or value._attrs or value._behavior:
        return value
    numbers = numbers_from(value.layout)
    return value if numbers is None else Values(numbers)


def flat_of(value: Any) -> Flat | None:
    """Return the flat form of our records or of an awkward or numpy array of numbers, or None."""
    if isinstance(value, FlatBacked):
        return value._flat
    if isinstance(value, ak.Array):
        return numbers_from(value.layout)
    if type(value) is np.ndarray and value.ndim == 1 and value.dtype.kind in "biuf":
        return Numbers(value)
    return None


def nested_numbers_of(value: Any) -> Numbers | None:
    """Return the flat form of numbers in lists of any depth; None for everything else."""
    flat = flat_of(value)
    return flat if isinstance(flat, Numbers) else None


def numbers_of(value: Any) -> Numbers | None:
    """Return the flat form of a number or a list of numbers per event, and otherwise None."""
    numbers = nested_numbers_of(value)
    return numbers if numbers is None or numbers.lists is None or numbers.lists.simple else None


def elementwise(
    function: Callable[..., Array],
    inputs: tuple[Any, ...],
    read: Callable[[Any], Numbers | None] = numbers_of,
) -> Numbers | None:
    """Broadcast `inputs` as awkward does, and apply the numpy `function` to their flat arrays.

    Returns None, to leave the call to awkward, if `read` rejects an input or `spread_all` fails.
    """
    given = [read(one) for one in inputs if not isinstance(one, SCALARS)]
    arrays: Any = None if None in given else spread_all(given)  # type: ignore[arg-type]
    if arrays is None:
        return None
    lists, data = arrays[0].lists, (one.data for one in arrays)
    valid = reduce(both_valid, [one.valid for one in arrays])
    contents = [one if isinstance(one, SCALARS) else next(data) for one in inputs]
    if valid is None:
        return Numbers(function(*contents), lists)
    # The slots of missing values hold arbitrary numbers, which must not raise warnings.
    with np.errstate(all="ignore"):
        return Numbers(function(*contents), lists, valid)


def spread(flat: Flat, lists: Lists | None) -> Flat | None:
    """Broadcast `flat` to the shape `lists`, or return None if only awkward can do that."""
    if lists is None or lists.same(flat.lists):
        return flat if lists is not None or flat.lists is None else None
    # A missing value would make a whole list missing.
    slots = lists.enclosing(flat.lists) if flat.valid is None else None
    return None if slots is None else flat.pick(Pick(slots, lists))


def spread_all(flats: Sequence[Flat]) -> list[Flat] | None:
    """Broadcast `flats` to the most deeply nested one, or return None if only awkward can."""
    if len({len(one) for one in flats}) != 1:
        return None
    nested = [one.lists for one in flats if one.lists is not None]
    if not nested:
        return list(flats)
    lists = max(nested, key=lambda one: one.depth)
    found = [one for flat in flats if (one := spread(flat, lists)) is not None]
    return found if len(found) == len(flats) else None


def _keeps_objects(where: Any) -> bool:
    """Return whether `objects[where]` selects objects, and not a field or a single event."""
    parts = where if isinstance(where, tuple) else (where,)
    names = (one[0] if isinstance(one, list) and one else one for one in parts)
    single = bool(parts) and isinstance(parts[0], int | np.integer)
    return not single and not any(isinstance(one, str) for one in names)


def _pick_for(flat: Flat, where: Any) -> Pick | None:
    """Return the slots that the index `where` selects, or None to leave that to awkward."""
    lists = flat.lists
    if isinstance(where, tuple):
        all_events = len(where) == 2 and isinstance(where[0], slice) and where[0] == slice(None)
        if lists is None or not lists.simple or not all_events:
            return None
        return _pick_in_lists(lists, where[1])
    index = nested_numbers_of(where)
    if index is None or len(index) != len(flat):
        return None
    kind, within, complete = index.data.dtype.kind, index.lists, index.valid is None
    if within is None:
        is_mask = kind == "b" and complete
        return kernels.pick_events(lists, np.flatnonzero(index.data)) if is_mask else None
    if lists is None or not lists.simple:
        return None
    if kind == "b":
        return kernels.pick_masked(lists, index.data) if complete and lists.same(within) else None
    # `keepdims=True` gives one position, or None, per event.
    if not complete and within.width == 1 and within.outer is None and within.valid is None:
        within = Lists(within.counts)
    if kind != "i" or not within.simple:
        return None
    return kernels.pick_positions(lists, index.data, within, index.valid)


def _pick_in_lists(lists: Lists, where: Any) -> Pick | None:
    """Return the slots that `array[:, where]` selects, or None to leave that to awkward."""
    if type(where) is int:
        slots, _, present = kernels.pick_nth(lists, where)
        return Pick(slots, None) if present is not None and present.all() else None
    if isinstance(where, slice) and where.step is None:
        bounds = [one for one in (where.start, where.stop) if one is not None]
        if all(type(one) is int and 0 <= one < 2**31 for one in bounds):
            return kernels.pick_slice(lists, where.start or 0, where.stop)
    return None
