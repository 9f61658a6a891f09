"""The arrays that a tuple can hold: a number, or a list of numbers, per event."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import awkward as ak
import numpy as np
from numpy.typing import NDArray

from FLAF.errors import AnalysisError
from FLAF.physics.tuples.layout import set_of

# A one-dimensional numpy array, or an awkward array of lists of numbers.
Column = Any


@dataclass(frozen=True)
class ColumnType:
    dtype: np.dtype[Any]
    jagged: bool

    def __str__(self) -> str:
        return f"var * {self.dtype}" if self.jagged else str(self.dtype)


# The stand-in type of a column whose function was called without events, and failed.
UNKNOWN = ColumnType(np.dtype(np.float64), jagged=False)


class ColumnSchema(NamedTuple):
    """The type of a column, and the variations that change it."""

    type: ColumnType
    variations: tuple[str, ...] = ()


@dataclass(frozen=True, eq=False)
class VariedColumn:
    """Some rows of a column, with their values under each variation that changes the column.

    `varied` has the type of `nominal`. It holds the first row under all of `names`, then the
    second row, and so on: for numbers, `varied.reshape(rows, len(names))` is a table.
    """

    nominal: Column
    names: tuple[str, ...]
    varied: Column

    @classmethod
    def of(cls, nominal: Column, varied: Mapping[str, Column] | None = None) -> "VariedColumn":
        """Join separate arrays, given by variation. They are promoted to a common type."""
        if not varied:
            return cls(nominal, (), nominal[:0])
        names = tuple(sorted(varied))
        parts = [nominal, *(varied[name] for name in names)]
        kind = common_type([type_of(part) for part in parts])
        nominal, *parts = (cast(part, kind.dtype) for part in parts)
        if not kind.jagged:
            return cls(nominal, names, np.stack(parts, axis=1).ravel())
        order = np.arange(len(nominal) * len(names)).reshape(len(names), len(nominal)).T
        return cls(nominal, names, ak.concatenate(parts)[order.ravel()])

    def __len__(self) -> int:
        return len(self.nominal)

    @property
    def schema(self) -> ColumnSchema:
        return ColumnSchema(type_of(self.nominal), self.names)

    def under(self, variation: str) -> Column:
        """Return the values under a variation, which are the nominal if it is not in `names`."""
        if variation not in self.names:
            return self.nominal
        values = self.varied[self.names.index(variation) :: len(self.names)]
        return values.copy() if isinstance(values, np.ndarray) else ak.to_packed(values)

    def with_members_rounded(self) -> "VariedColumn":
        """Return these weights with the PDF members rounded to the precision of float32.

        That is far more than NanoAOD gives them, and they compress to about half the size.
        """
        members = np.array([set_of(name) is not None for name in self.names], np.bool_)
        if not members.any():
            return self
        table = self.varied.reshape(len(self), len(self.names))
        # Adding half of the last bit that is kept rounds to the nearest value.
        bits = (table.view(np.uint64) + np.uint64(2**28)) & ~np.uint64(2**29 - 1)
        changed = members & (table != self.nominal[:, None])
        rounded = np.where(changed, bits.view(np.float64), table)
        return VariedColumn(self.nominal, self.names, rounded.ravel())

    def rows(self, mask: NDArray[np.bool_]) -> "VariedColumn":
        """Return the rows where `mask` is true."""
        varied = self.varied[np.repeat(mask, len(self.names))]
        return VariedColumn(self.nominal[mask], self.names, varied)

    def conformed(self, schema: ColumnSchema) -> "VariedColumn":
        """Return the column in a wider type, or with more variations, which repeat the nominal.

        Raises ValueError if a value does not fit the type.
        """
        dtype, names = schema.type.dtype, schema.variations
        nominal, varied = cast(self.nominal, dtype), cast(self.varied, dtype)
        if names != self.names:
            own = {name: place for place, name in enumerate(self.names)}
            places = np.array([own.get(name, -1) for name in names], np.int64)
            row = np.arange(len(self))[:, None]
            index = np.where(places < 0, row, len(self) + row * len(own) + places)
            varied = concatenate([nominal, varied])[index.ravel()]
        return VariedColumn(nominal, names, varied)


def as_column(name: str, values: Any) -> Column:
    """Return `values` as a column. None, records, text and nested lists are refused."""
    try:
        column = _plain(values)
        dtype = type_of(column).dtype
    except (ValueError, TypeError) as error:
        raise _unstorable(name, values) from error
    if dtype.kind not in "biuf" or dtype.itemsize > 8:
        raise _unstorable(name, values)
    if dtype == np.float16:
        return cast(column, np.dtype(np.float32))
    return column


def type_of(column: Column) -> ColumnType:
    """Return the type of a column that `as_column` or a reader gave."""
    if isinstance(column, np.ndarray):
        return ColumnType(column.dtype.newbyteorder("="), jagged=False)
    return ColumnType(np.dtype(column.layout.content.dtype), jagged=True)


def common_type(types: Sequence[ColumnType]) -> ColumnType:
    """Return the type that all of `types` promote to. They must be all lists or all numbers."""
    dtypes = {one.dtype for one in types}
    dtype = np.result_type(*dtypes)
    if dtype.kind == "f" and all(one.kind != "f" for one in dtypes):
        # numpy joins uint64 and signed integers in float64, which would round event numbers.
        dtype = np.dtype(np.uint64)
    return ColumnType(dtype, types[0].jagged)


def common_schema(schemas: Sequence[ColumnSchema]) -> ColumnSchema:
    """Return the common type, with every variation that any of the schemas has."""
    variations = sorted(set().union(*{one.variations for one in schemas}))
    return ColumnSchema(common_type([one.type for one in schemas]), tuple(variations))


def cast(column: Column, dtype: np.dtype[Any]) -> Column:
    """Return the same values in another type. Raises ValueError if that would change one."""
    if type_of(column).dtype == dtype:
        return column
    if not isinstance(column, np.ndarray):
        content, counts = flattened(column)
        return as_lists(cast(content, dtype), counts)
    with np.errstate(invalid="ignore", over="ignore"):
        converted = column.astype(dtype)
        restored = converted.astype(column.dtype)
    # A round trip alone would let a negative number wrap to unsigned and back.
    if not np.array_equal(restored, column, equal_nan=True) or np.any(
        (converted < 0) != (column < 0)
    ):
        raise ValueError(f"its {column.dtype} values do not fit in {dtype}")
    return converted


def blank(rows: int, kind: ColumnType) -> Column:
    """Return a column of zeros, or of empty lists."""
    if kind.jagged:
        return as_lists(np.empty(0, kind.dtype), np.zeros(rows, np.int64))
    return np.zeros(rows, kind.dtype)


def without_rows(schema: ColumnSchema) -> VariedColumn:
    return VariedColumn(blank(0, schema.type), schema.variations, blank(0, schema.type))


def concatenate(parts: Sequence[Column]) -> Column:
    """Join columns of one type end to end."""
    if isinstance(parts[0], np.ndarray):
        return np.concatenate(parts)
    return as_lists(*map(np.concatenate, zip(*map(flattened, parts), strict=True)))


def flattened(column: Column) -> tuple[NDArray[Any], NDArray[np.int64]]:
    """Return the numbers of a column of lists end to end, and the length of each list."""
    packed = column.layout.to_ListOffsetArray64(True)
    offsets = np.asarray(packed.offsets.data)
    return np.asarray(packed.content.data[: offsets[-1]]), np.diff(offsets)


def _plain(values: Any) -> Column:
    if isinstance(values, np.ndarray) and values.ndim == 1 and not np.ma.isMaskedArray(values):
        return values
    array = ak.Array(values)
    if array.ndim == 1:
        return _numbers(array)
    counts = _numbers(ak.num(array, axis=1))
    return as_lists(_numbers(ak.flatten(array, axis=1)), counts)


def _numbers(array: Any) -> Column:
    numbers = ak.to_numpy(array, allow_missing=False)
    if numbers.ndim != 1:
        raise ValueError("nested lists")
    return numbers


def as_lists(content: Column, counts: Column) -> Column:
    """Build a column of lists from their numbers end to end and the length of each list."""
    offsets = np.zeros(len(counts) + 1, np.int64)
    np.cumsum(counts, out=offsets[1:])
    return ak.Array(
        ak.contents.ListOffsetArray(ak.index.Index64(offsets), ak.contents.NumpyArray(content))
    )


def _unstorable(name: str, values: Any) -> AnalysisError:
    found = values.type if isinstance(values, ak.Array) else getattr(values, "dtype", type(values))
    return AnalysisError(
        f"The column {name!r} cannot be stored: its type is {found}. Expected a number or a list "
        "of numbers per event. Replace missing values with ak.fill_none, and store the fields of "
        "an object as separate columns."
    )
