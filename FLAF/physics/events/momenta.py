"""Coordinates, sums and distances of four-vectors in flat form, each worked out once per object."""

from collections.abc import Callable, Container, Sequence
from functools import partial
from typing import Any

import numpy as np

from FLAF.physics.events.rearranging import aligned
from FLAF.physics.events.records import FlatRecords, VectorSums
from FLAF.physics.kernels import kinematics
from FLAF.physics.kernels.lazy import IndexedColumn, LazyColumn, SummedColumn, in_blocks
from FLAF.physics.kernels.lists import Array
from FLAF.physics.kernels.numbers import Numbers, both_valid


class _Coordinates:
    """The four-vector `v` that the formulas in `kinematics` take. It computes on first use.

    `stored(name)` gives the coordinates that are in `known`, and formulas give the others.
    """

    def __init__(
        self, fields: Container[str], known: Container[str], stored: Callable[[str], Array]
    ) -> None:
        self._fields = fields
        self._known = known
        self._stored = stored

    def __getattr__(self, name: str) -> Array:
        vars(self)[name] = values = self._stored(name) if name in self._known else self.derive(name)
        return values

    def __getitem__(self, name: str) -> Any:
        return getattr(self, name)

    def derive(self, name: str) -> Array:
        if (formula := kinematics.formula_for(name, self._fields)) is None:
            raise AttributeError(f"These objects have no field {name!r}.")
        values: Array = formula(self)
        return values


def coordinate(records: FlatRecords, name: str) -> Array:
    """Return a field or a derived coordinate, such as px or mass, for each slot of `records`."""
    if name in records.cache or name in records:
        return records.numbers(name)
    holder = records.cheapest_source(name, records.lineage(kinematics.COORDINATES))
    if holder is records:
        # Objects that are None, or that no selection keeps, must not raise warnings.
        with np.errstate(all="ignore"):
            values = _derived(records, name)
    else:
        values = records.take_from(holder, coordinate(holder, name))
    records.remember(name, Numbers(values))
    return values


def summed(
    operation: np.ufunc, first: FlatRecords, second: FlatRecords, names: Sequence[str]
) -> FlatRecords | None:
    """Add or subtract the components `names` of two collections; None if they cannot be aligned.

    The branches are read right away. For combinations, which repeat the same objects many times,
    the additions are put off until a component is asked for.
    """
    if (pair := aligned([first, second])) is None:
        return None
    first, second = pair
    fields: dict[str, LazyColumn] = {}
    for name in names:
        total = SummedColumn(operation, _lazy(first, name), _lazy(second, name))
        # A sum with more entries than its inputs is added up on each use; any other is stored.
        repeats = first.size > total.inputs
        fields[name] = total if repeats else IndexedColumn(in_blocks(first.size, total.at))
    valid = both_valid(first.valid, second.valid)
    return FlatRecords(VectorSums(first.size, fields), first.size, first.lists, valid)


def between(
    formula: Callable[..., Array], first: FlatRecords, second: FlatRecords, names: Sequence[str]
) -> Numbers | None:
    """Apply `formula` to the coordinates `names` of each pair; None if they cannot be aligned."""
    if (pair := aligned([first, second])) is None:
        return None
    first, second = pair
    columns = [_lazy(one, name) for one in pair for name in names]
    with np.errstate(all="ignore"):
        data = in_blocks(first.size, lambda block: formula(*(one.at(block) for one in columns)))
    return Numbers(data, first.lists, both_valid(first.valid, second.valid))


def _lazy(records: FlatRecords, name: str) -> LazyColumn:
    """Return a coordinate as a column that is gathered, or added, only when it is read."""
    lineage = records.lineage([name] if name in records else kinematics.COORDINATES)
    holder = records.cheapest_source(name, lineage)
    slots = records.slots_in(holder)
    is_stored = name in holder.cache or name in holder.own
    if isinstance(holder.source, VectorSums) and name in holder and slots is None and not is_stored:
        return holder.source.fields[name]
    padded = any(one.valid is not None for one in lineage)
    return IndexedColumn(coordinate(holder, name), slots, padded)


def _derived(records: FlatRecords, name: str) -> Array:
    sums = records.source
    if not isinstance(sums, VectorSums) or records.own:
        # Every intermediate coordinate is kept too: px and py share one call of the tangent.
        kept = _Coordinates(records, kinematics.COORDINATES, partial(coordinate, records))
        return kept.derive(name)

    def in_block(block: slice) -> Array:
        return _Coordinates(records, records, lambda one: sums.fields[one].at(block)).derive(name)

    return in_blocks(records.size, in_block)
