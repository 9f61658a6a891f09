"""Writes a tuple chunk by chunk, in bounded memory."""

import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Self

import numpy as np
import uproot

from FLAF.errors import AnalysisError
from FLAF.physics.tuples import columns
from FLAF.physics.tuples.codecs import Zstd
from FLAF.physics.tuples.columns import Column, ColumnSchema, VariedColumn
from FLAF.physics.tuples.layout import (
    COUNTER_SUFFIX,
    EVENT_IDS,
    LENGTHS_SUFFIX,
    NOMINAL,
    RECORD,
    TREE,
    VARIATIONS_SUFFIX,
    Layout,
    TupleRecord,
    split_name,
)
from FLAF.physics.tuples.tree_writer import Branch, TreeWriter
from FLAF.physics.tuples.tuple_file import TupleFile

# Event ids are read this many at a time.
_ID_ROWS = 2**20


class TupleWriter:
    """Writes one tuple. Use it as a context manager.

    Call `write` at least once, with no rows if there are none. `layout` may be replaced until the
    end. `level` is that of zstd, or None for no compression. After an exception no file is left.
    """

    def __init__(self, target: Path, layout: Layout, *, level: int | None = 1) -> None:
        self.layout = layout
        self.rows = 0
        self._target = Path(target)
        compression = None if level is None else Zstd(level)
        self._file = uproot.recreate(self._target.open("w+b"), compression=compression)
        self._tree = TreeWriter(self._file, TREE)
        self._schema: dict[str, ColumnSchema] = {}
        self._branches: dict[str, Branch] = {}
        self._checksums: dict[str, int] = {}

    def write(self, chunk: Mapping[str, Any]) -> None:
        """Append rows. The first chunk that has rows fixes the columns, types and variations.

        `chunk` has a VariedColumn or a numpy or awkward array for each name, all equally long.
        An array named `<column>__<variation>` is that variation of the column; one that a later
        chunk leaves out takes the nominal values. The arrays must not be changed afterwards.
        """
        given = _by_column(chunk)
        rows = len(next(iter(given.values())))
        if not self.rows and (rows or not self._schema):
            self._schema = {name: column.schema for name, column in given.items()}
        if not rows:
            return
        if not self.rows:
            self._add_branches()
        for name in given.keys() - self._schema.keys():
            raise _inconsistent(name, "appears only in later chunks")
        for name in self._schema:
            self._append(name, self._conformed(name, given.get(name)))
        self.rows += rows

    def copy(self, file: TupleFile) -> None:
        """Append all rows of a tuple of the current format version, without recompressing them.

        It must have rows, and exactly the columns, types and variations that were written so far.
        """
        if not self.rows:
            self._add_branches()
        for name in self._checksums:
            for start in range(0, file.rows, _ID_ROWS):
                self._add_to_checksum(
                    name, file.read(name, start, min(start + _ID_ROWS, file.rows))
                )
        for name, branch in self._branches.items():
            if (counter := branch.counter) is not None:
                counter.largest = max(counter.largest or 0, file.largest(counter.name))
                self._tree.append_baskets(counter, file.baskets(counter.name))
            self._tree.append_baskets(branch, file.baskets(name))
        self.rows += file.rows

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        complete = False
        try:
            if kind is None:
                self._finish()
                complete = True
        finally:
            self._file.close()
            if not complete:
                self._target.unlink()

    def _finish(self) -> None:
        if not self.rows:
            self._add_branches()
        self._tree.finish()
        varied = {name: one.variations for name, one in self._schema.items() if one.variations}
        self._file[RECORD] = TupleRecord(self.layout, self._checksums, varied).to_json()

    def _add_branches(self) -> None:
        self._checksums = {name: 0 for name in EVENT_IDS if name in self._schema}
        tree, added = self._tree, []
        for name, (kind, variations) in self._schema.items():
            varied, width = name + VARIATIONS_SUFFIX, len(variations)
            if kind.jagged:
                added.append(tree.add_lists(name, kind.dtype, name + COUNTER_SUFFIX))
                if variations:
                    added.append(tree.add_lists(varied, kind.dtype, varied + COUNTER_SUFFIX))
                    added.append(tree.add_numbers(name + LENGTHS_SUFFIX, np.dtype("i4"), width))
            else:
                added.append(tree.add_numbers(name, kind.dtype))
                if variations:
                    added.append(tree.add_numbers(varied, kind.dtype, width))
        self._branches = {branch.name: branch for branch in added}

    def _conformed(self, name: str, column: VariedColumn | None) -> VariedColumn:
        schema = self._schema[name]
        if column is None:
            raise _inconsistent(name, "is missing from some chunks")
        if column.schema == schema:
            return column
        if column.schema.type.jagged != schema.type.jagged:
            raise _inconsistent(name, "is a list in some chunks and a number in others")
        for variation in sorted(set(column.names) - set(schema.variations)):
            raise _inconsistent(name, f"depends on {variation} only in later chunks")
        try:
            return column.conformed(schema)
        except ValueError as error:
            raise _inconsistent(name, f"changes its type, and {error}") from error

    def _add_to_checksum(self, name: str, ids: Column) -> None:
        self._checksums[name] = zlib.crc32(ids.astype("<u8").data, self._checksums[name])

    def _append(self, name: str, column: VariedColumn) -> None:
        def append(suffix: str, *arrays: Any) -> None:
            self._tree.append(self._branches[name + suffix], *arrays)

        if name in self._checksums:
            self._add_to_checksum(name, column.nominal)
        if not self._schema[name].type.jagged:
            append("", column.nominal)
            if column.names:
                append(VARIATIONS_SUFFIX, column.varied)
            return
        append("", *columns.flattened(column.nominal))
        if column.names:
            content, lengths = columns.flattened(column.varied)
            append(VARIATIONS_SUFFIX, content, lengths.reshape(len(column), -1).sum(axis=1))
            append(LENGTHS_SUFFIX, lengths)


def _by_column(chunk: Mapping[str, Any]) -> dict[str, VariedColumn]:
    """Check the arrays of a chunk, and join those that are variations of one column."""
    arrays = {
        name: values if isinstance(values, VariedColumn) else columns.as_column(name, values)
        for name, values in chunk.items()
    }
    lengths = {len(array): name for name, array in arrays.items()}
    if len(lengths) != 1:
        found = ", ".join(f"{name!r} has {length}" for length, name in lengths.items())
        raise AnalysisError(f"Columns must have one value per event, but {found}.")
    grouped: dict[str, dict[str, Column]] = {}
    for stored, array in arrays.items():
        name, variation = split_name(stored)
        grouped.setdefault(name, {})[variation] = array
    joined = {}
    for name, parts in grouped.items():
        nominal = parts.pop(NOMINAL)
        is_joined = isinstance(nominal, VariedColumn)
        joined[name] = nominal if is_joined else VariedColumn.of(nominal, parts)
    return joined


def _inconsistent(name: str, fault: str) -> AnalysisError:
    return AnalysisError(
        f"The column {name!r} {fault}. What a function reads and the type that it returns must "
        "not depend on which events it is given."
    )
