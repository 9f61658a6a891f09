"""Numpy versions of the awkward functions that analyses call most.

On short lists they are several times faster than awkward's. Each takes the arguments of the
function that it stands in for, and gives None for a case that it leaves to awkward.
"""

from collections.abc import Callable
from typing import Any

import awkward as ak
import numpy as np

from FLAF.physics.events.arrays import (
    SCALARS,
    FastPath,
    FlatBacked,
    Values,
    elementwise,
    instead_of,
    picked,
    plain,
)
from FLAF.physics.kernels import lists as kernels
from FLAF.physics.kernels.lists import Array, Lists
from FLAF.physics.kernels.numbers import Numbers


def _lists(array: Any, axis: Any, other: dict[str, Any]) -> Lists | None:
    """Return the `Lists` of a call with one list per event, `axis=1` and no `other`; else None."""
    lists = array._flat.lists if isinstance(array, FlatBacked) and axis == 1 and not other else None
    return lists if lists is not None and lists.simple else None


def _complete(array: Any, axis: Any, other: dict[str, Any]) -> tuple[Lists, Array] | None:
    """Return the innermost lists and their flat numbers, or None if there is no fast path.

    A fast path needs `axis` to mean these lists: short, of variable length and without None.
    """
    if other or not isinstance(array, Values) or (lists := array._flat.lists) is None:
        return None
    usual = lists.valid is None and lists.width is None and array._flat.valid is None
    within = axis in (-1, lists.depth)
    return (lists, array._flat.data) if usual and within and not lists.long else None


@instead_of(ak.num)
def _num(array: Any, axis: Any = 1, **other: Any) -> Any:
    lists = _lists(array, axis, other)
    return None if lists is None else Values(Numbers(lists.counts))


@instead_of(ak.sum)
def _sum(array: Any, axis: Any = None, **other: Any) -> Any:
    found = _complete(array, axis, other)
    if found is None or found[1].dtype not in (np.bool_, np.int64, np.float64):
        return None
    return Values(Numbers(kernels.sums(*found), found[0].outer))


def _counting(finish: Callable[[Array, Lists], Array]) -> FastPath:
    def fast(array: Any, axis: Any = None, **other: Any) -> Any:
        if (found := _complete(array, axis, other)) is None:
            return None
        lists, data = found
        true = kernels.sums(lists, data.astype(bool, copy=False))
        return Values(Numbers(finish(true, lists), lists.outer))

    return fast


instead_of(ak.count_nonzero)(_counting(lambda true, lists: true))
instead_of(ak.any)(_counting(lambda true, lists: true > 0))
instead_of(ak.all)(_counting(lambda true, lists: true == lists.counts))


@instead_of(ak.argsort)
def _argsort(array: Any, axis: Any = -1, *, ascending: bool = True, **other: Any) -> Any:
    found = _complete(array, axis, other)
    if found is None or not found[0].simple or found[1].dtype.kind != "f":
        return None
    if np.isnan(found[1]).any():
        return None
    lists, keys = found
    slots = kernels.sorting(lists, keys if ascending else -keys)
    return Values(Numbers(slots - lists.starts.take(lists.parents), lists))


@instead_of(ak.firsts)
def _firsts(array: Any, axis: Any = 1, **other: Any) -> Any:
    lists = _lists(array, axis, other)
    return None if lists is None else picked(array, kernels.pick_nth(lists, 0))


@instead_of(ak.fill_none)
def _fill_none(array: Any, value: Any, axis: Any = -1, **other: Any) -> Any:
    if other or axis != -1 or not isinstance(array, Values) or not isinstance(value, SCALARS):
        return None
    numbers, filler = array._flat, np.asarray(value)
    if numbers.valid is None:
        return array
    if (numbers.data.dtype == bool) != (filler.dtype == bool):
        return None
    if numbers.valid.all():
        dtype = np.result_type(numbers.data, filler)
        return Values(Numbers(numbers.data.astype(dtype, copy=False), numbers.lists))
    return Values(Numbers(np.where(numbers.valid, numbers.data, filler), numbers.lists))


@instead_of(ak.is_none)
def _is_none(array: Any, axis: Any = 0, **other: Any) -> Any:
    if other or axis != 0 or not isinstance(array, FlatBacked):
        return None
    flat = array._flat
    if flat.lists is not None and not flat.lists.simple:
        return None
    if flat.lists is not None or flat.valid is None:
        return Values(Numbers(np.zeros(len(flat), bool)))
    return Values(Numbers(~flat.valid))


@instead_of(ak.where)
def _where(condition: Any, *choices: Any, **other: Any) -> Any:
    if other or len(choices) != 2:
        return None
    # As arrays, Python numbers are promoted the way awkward promotes them.
    result = elementwise(lambda *parts: np.where(*map(np.asarray, parts)), (condition, *choices))
    # A missing value in the choice that is not taken must not make the result missing.
    return Values(result) if result is not None and result.valid is None else None


@instead_of(ak.flatten)
def _flatten(array: Any, axis: Any = 1, **other: Any) -> Any:
    lists = _lists(array, axis, other)
    return None if lists is None else type(array)(array._flat.arranged(None, array._flat.valid))


@instead_of(ak.to_numpy)
def _to_numpy(array: Any, **other: Any) -> Any:
    # The caller gets a copy, which it may change.
    if not isinstance(array, Values):
        return None
    if array._flat.lists is None and array._flat.valid is None:
        return np.asarray(array)
    return ak.to_numpy(plain(array), **other).copy()
