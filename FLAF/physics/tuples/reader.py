"""Reads a tuple and its row-aligned friends as one table."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from functools import cached_property
from typing import Any, cast

import numpy as np
from numpy.typing import NDArray

from FLAF.errors import AnalysisError, FormatError, suggest
from FLAF.physics.tuples.columns import Column, ColumnSchema, ColumnType, VariedColumn, concatenate
from FLAF.physics.tuples.layout import (
    EVENT_IDS,
    NOMINAL,
    SELECTED,
    WEIGHT,
    Layout,
    combine,
    split_name,
    varied_name,
)
from FLAF.physics.tuples.tuple_file import Source as Source
from FLAF.physics.tuples.tuple_file import TupleFile

# A chunk has at most this many rows, and its columns with their variations about this many bytes.
CHUNK_ROWS = 2**17
CHUNK_BYTES = 200_000_000


class _HeldColumns:
    """The columns of one chunk, held in memory, with the interface of a friend's TupleFile."""

    def __init__(self, first: TupleFile, held: Mapping[str, VariedColumn]) -> None:
        self.name, self.rows, self.record = first.name, first.rows, first.record
        self.columns = {name: column.names for name, column in held.items()}
        self._held = held

    def type_of(self, column: str) -> ColumnType:
        return self._held[column].schema.type

    def read(self, column: str, start: int, stop: int) -> Column:
        return self._held[column].nominal

    def with_variations(self, column: str, nominal: Column, start: int, stop: int) -> VariedColumn:
        return self._held[column]


class Tuples:
    """A tuple and its friends. A column and its variations come from the last file that has it.

    Wherever a column is named, `<column>__<variation>` names its values under that variation.
    """

    def __init__(self, files: Sequence[TupleFile]) -> None:
        for friend in files[1:]:
            _check_aligned(files[0], friend)
        self.files = tuple(files)
        self.name = files[0].name
        self.id_checksums = files[0].record.id_checksums
        self.rows = files[0].rows
        self.layout = combine(file.record.layout for file in files)
        self._owners = {column: file for file in files for column in file.columns}
        self._variations = {name: set(file.columns[name]) for name, file in self._owners.items()}
        self.columns = tuple(self._owners)
        self.event_ids = tuple(name for name in EVENT_IDS if name in self._owners)

    def __contains__(self, name: str) -> bool:
        column, variation = split_name(name)
        return name in self._owners or variation in self._variations.get(column, ())

    @cached_property
    def stored(self) -> tuple[str, ...]:
        """The names of all columns, each followed by those of its variations."""
        return tuple(
            varied_name(column, variation)
            for column in self.columns
            for variation in (NOMINAL, *self.variations_of(column))
        )

    @cached_property
    def variations(self) -> frozenset[str]:
        """The nominal and every variation of these files, also those that change no column."""
        return frozenset((NOMINAL, *self.layout.variations)).union(*self._variations.values())

    def resolve(self, column: str, variation: str = NOMINAL) -> str:
        """Return `<column>__<variation>` if the variation changes the column, else `column`."""
        if variation in self._variations.get(column, ()):
            return varied_name(column, variation)
        if column not in self:
            raise AnalysisError(
                f"There is no column {column!r} in {self.name}.{suggest(column, self.columns)} "
                "A column is stored by @producer.column."
            )
        return column

    def file_of(self, name: str) -> TupleFile:
        """Return the file that a column, or a variation of it, is read from."""
        return self._owners[split_name(self.resolve(name))[0]]

    def variations_of(self, column: str) -> tuple[str, ...]:
        """Return the variations that change a column."""
        return self.file_of(column).columns.get(column, ())

    def type_of(self, name: str) -> ColumnType:
        return self.file_of(name).type_of(split_name(name)[0])

    def schema_of(self, column: str) -> ColumnSchema:
        return ColumnSchema(self.type_of(column), self.variations_of(column))

    def read(self, name: str, start: int = 0, stop: int | None = None) -> Column:
        """Read one column. To read several of its variations, `chunks` is faster.

        Args:
            name: A column, or `<column>__<variation>`.
            start, stop: The range of rows, without `stop` itself. By default, all rows.

        Returns:
            A numpy array, or an awkward array if the column holds lists.
        """
        stop = self.rows if stop is None else min(stop, self.rows)
        if name in self._owners:
            return self._owners[name].read(name, start, stop)
        size = self.chunk_rows([name])
        starts = range(start, max(stop, start + 1), size)
        return concatenate([Chunk(self, at, min(at + size, stop)).column(name) for at in starts])

    def chunk_rows(self, columns: Iterable[str] | None = None) -> int:
        """Return how many rows of these columns, or of all, fit in a chunk, with variations."""
        wanted = self.columns if columns is None else (SELECTED, WEIGHT, *columns)
        known = {split_name(name)[0] for name in wanted if name in self}
        size = sum(self._owners[name].bytes_per_row(name) for name in known)
        return max(1, min(CHUNK_ROWS, int(CHUNK_BYTES / max(size, 1))))

    def chunks(
        self, rows: int | None = None, *, columns: Iterable[str] | None = None
    ) -> Iterator["Chunk"]:
        """Go through all rows in order, a range at a time.

        Args:
            rows: The length of each chunk. By default it is chosen to limit the memory used.
            columns: The columns that will be read. Naming them allows longer, faster chunks.

        Yields:
            Each `Chunk`. A tuple without rows gives one empty chunk.
        """
        rows = rows or self.chunk_rows(columns)
        for start in range(0, max(self.rows, 1), rows):
            yield Chunk(self, start, min(start + rows, self.rows))


class Chunk:
    """A range of rows. Each column is read on first use and cached, so do not modify the arrays."""

    def __init__(self, tuples: Tuples, start: int, stop: int) -> None:
        self.start = start
        self.stop = stop
        self._tuples = tuples
        self._nominal: dict[str, Column] = {}
        self._varied: dict[str, VariedColumn] = {}
        # For each column, the variation that was last asked for.
        self._latest: dict[str, tuple[str, Column]] = {}

    def __len__(self) -> int:
        return self.stop - self.start

    def column(self, name: str, variation: str = NOMINAL) -> Column:
        """Return a column for all rows of the chunk. Only the `selected` rows have a meaning.

        Args:
            name: The column.
            variation: Such as "JERUp". One that leaves the column alone gives the nominal array.

        Returns:
            A numpy array, or an awkward array if the column holds lists.

        Raises:
            AnalysisError: If simulated rows have no such variation. Data gives its nominal.
        """
        tuples = self._tuples
        if len(self) and not tuples.layout.is_data and variation not in tuples.variations:
            raise AnalysisError(
                f"There is no variation {variation!r} in {tuples.name}."
                f"{suggest(variation, tuples.variations)} `tuples.variations` has the names."
            )
        name, variation = split_name(tuples.resolve(name, variation))
        if variation == NOMINAL:
            if name not in self._nominal:
                self._nominal[name] = self._tuples.read(name, self.start, self.stop)
            return self._nominal[name]
        if name not in self._latest or self._latest[name][0] != variation:
            self._latest[name] = variation, self.with_variations(name).under(variation)
        return self._latest[name][1]

    def with_variations(self, name: str) -> VariedColumn:
        """Return a column together with all variations that change it."""
        if name not in self._varied:
            file, nominal = self._tuples.file_of(name), self.column(name)
            self._varied[name] = (
                file.with_variations(name, nominal, self.start, self.stop)
                if name in file.columns
                else VariedColumn.of(nominal)
            )
        return self._varied[name]

    def extended(
        self, columns: Mapping[str, VariedColumn], layout: Layout
    ) -> tuple[Tuples, "Chunk"]:
        """Return the tuples and this chunk, with these columns added as if they were a friend."""
        files = self._tuples.files
        tuples = Tuples([*files, cast(TupleFile, _HeldColumns(files[0], columns))])
        tuples.layout = layout
        return tuples, Chunk(tuples, self.start, self.stop)

    def selected(self, variation: str = NOMINAL) -> NDArray[np.bool_]:
        """Tell which rows pass the cuts. A tuple also has rows that pass only under a shift.

        Args:
            variation: As for `column`.

        Returns:
            A boolean for each row.
        """
        return np.asarray(self.column(SELECTED, variation))

    def weight(self, variation: str = NOMINAL) -> NDArray[Any]:
        """Return the event weights. They are normalised only if the HistTuple was opened too.

        Args:
            variation: As for `column`.

        Returns:
            A weight for each row. It has a meaning only where `selected(variation)` is true.
        """
        return np.asarray(self.column(WEIGHT, variation))


@contextmanager
def open_tuples(sources: Sequence[Source]) -> Iterator[Tuples]:
    """Open a tuple and its friends as one table, in a `with` statement.

    Args:
        sources: Paths, URLs or open files: the tuple, then files with more columns for its rows.

    Yields:
        The `Tuples`, which can be read until the block ends.

    Raises:
        FormatError: If the files do not hold the same events in the same order.
    """
    with ExitStack() as stack:
        yield Tuples([TupleFile(source, stack) for source in sources])


def _check_aligned(first: TupleFile, friend: TupleFile) -> None:
    if (first.rows, first.record.id_checksums) != (friend.rows, friend.record.id_checksums):
        raise FormatError(
            f"{friend.name} ({friend.rows} rows) does not hold the same events, in the same "
            f"order, as {first.name} ({first.rows} rows). Remove it, so that it is made again."
        )
