"""Reads the columns of one tuple file, of format version 1 or 2."""

from bisect import bisect_left, bisect_right
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from types import SimpleNamespace
from typing import IO, Any

import numpy as np
import uproot
from numpy.typing import NDArray
from uproot.models.TBasket import Model_TBasket

from FLAF.errors import FlafError, FormatError
from FLAF.physics.tuples import columns
from FLAF.physics.tuples.columns import Column, ColumnType, VariedColumn
from FLAF.physics.tuples.layout import (
    COUNTER_SUFFIX,
    LENGTHS_SUFFIX,
    NOMINAL,
    RECORD,
    TREE,
    VARIATIONS_SUFFIX,
    TupleRecord,
    split_name,
    varied_name,
)
from FLAF.physics.tuples.root_file import RootFile, branches_of

Source = Path | str | IO[bytes]


class TupleFile:
    """One open tuple, which `stack` closes."""

    def __init__(self, source: Source, stack: ExitStack) -> None:
        self.name = str(source if isinstance(source, Path) else getattr(source, "name", source))
        with self._reading():
            file = stack.enter_context(_open(source))
            self.record = TupleRecord.from_json(str(file.root_directory[RECORD]), self.name)
            tree = self._tree = file.tree(TREE)
        self.rows: int = tree.num_entries
        self._branches = branches_of(tree)
        self._readers: dict[str, _BranchReader] = {}
        found: dict[str, list[str]] = {}
        for name in self._branches:
            if not name.endswith((COUNTER_SUFFIX, VARIATIONS_SUFFIX, LENGTHS_SUFFIX)):
                column, variation = split_name(name)
                found.setdefault(column, []).extend(() if variation == NOMINAL else [variation])
        #: Each column, with the variations that change it.
        self.columns = {name: tuple(sorted(one)) for name, one in found.items()}
        self.columns |= self.record.variations

    def type_of(self, column: str) -> ColumnType:
        return self._reader(column).type

    def bytes_per_row(self, column: str) -> float:
        """Return the mean size in memory of a row of the column, with all its variations."""
        kind = self.type_of(column)
        nominal = self._branches[column].member("fTotBytes") / max(self.rows, 1)
        return float(
            (1 + len(self.columns[column])) * (nominal if kind.jagged else kind.dtype.itemsize)
        )

    def read(self, column: str, start: int, stop: int) -> Column:
        """Return the nominal values of some rows."""
        content, counts = self._read(column, start, stop)
        return content if counts is None else columns.as_lists(content, counts)

    def with_variations(self, column: str, nominal: Column, start: int, stop: int) -> VariedColumn:
        """Return the `nominal` values of some rows together with all their variations."""
        names = self.columns[column]
        if column not in self.record.variations:
            # Version 1 has a branch for each variation.
            separate = {name: self.read(varied_name(column, name), start, stop) for name in names}
            return VariedColumn.of(nominal, separate)
        varied, counts = self._read(column + VARIATIONS_SUFFIX, start, stop)
        if counts is not None:
            varied = columns.as_lists(varied, self._read(column + LENGTHS_SUFFIX, start, stop)[0])
        if len(varied) != len(names) * (stop - start):
            raise FormatError(f"{self.name}: its {RECORD} record is damaged. Remove it.")
        return VariedColumn(nominal, names, varied)

    def bytes_per_branch(self) -> float:
        """Return the mean size of the branches before compression."""
        return float(self._tree.member("fTotBytes") / len(self._branches))

    def largest(self, counter: str) -> int:
        """Return the largest value of a branch that holds the lengths of lists."""
        with self._reading():
            return int(self._branches[counter].member("fLeaves")[0].member("fMaximum"))

    def baskets(self, name: str) -> Iterator[bytes]:
        """Yield a branch's baskets as they are stored. Each is first decompressed, to check it."""
        with self._reading():
            branch, file = self._branches[name], self._tree.file
            for number, entries in enumerate(np.diff(branch.entry_offsets)):
                chunk, cursor = branch.basket_chunk_cursor(number)
                start, context = cursor.index, {"basket_num": number}
                basket = Model_TBasket.read(chunk, cursor, context, file, file, branch)
                size = branch.basket_compressed_bytes(number)
                if (basket.num_entries, basket.member("fNbytes")) != (entries, size):
                    raise ValueError(f"a basket of {name} has the wrong size")
                yield bytes(chunk.get(start, start + size, cursor, context))

    def _read(self, branch: str, start: int, stop: int) -> tuple[Any, NDArray[np.int64] | None]:
        with self._reading():
            return self._reader(branch).read(start, stop)

    def _reader(self, branch: str) -> "_BranchReader":
        if branch not in self._readers:
            with self._reading():
                self._readers[branch] = _BranchReader(self._branches[branch])
        return self._readers[branch]

    @contextmanager
    def _reading(self) -> Iterator[None]:
        try:
            yield
        except (FlafError, MemoryError):
            raise
        except Exception as error:
            # uproot and the decompressors raise many types for a damaged file.
            reason = str(error).partition("\n")[0]
            raise FormatError(f"{self.name} cannot be read as a FLAF tuple: {reason}") from error


class _BranchReader:
    """Takes rows straight from a branch's baskets. Reading in order decompresses each once."""

    def __init__(self, branch: Any) -> None:
        jagged = isinstance(branch.interpretation, uproot.AsJagged)
        numbers = branch.interpretation.content if jagged else branch.interpretation
        self.type = ColumnType(numbers.to_dtype.base, jagged)
        self._branch = branch
        self._stored_dtype = numbers.from_dtype.base
        self._row_bytes = numbers.from_dtype.itemsize
        self._offsets = branch.entry_offsets
        # The basket in which the last read ended, by its number, kept for the next read.
        self._unfinished: dict[int, Any] = {}

    def read(self, start: int, stop: int) -> tuple[NDArray[Any], NDArray[np.int64] | None]:
        """Return the numbers of the rows end to end, and for lists the length of each."""
        offsets, dtype = self._offsets, self._stored_dtype
        parts, counts = [np.empty(0, dtype)], [np.empty(0, np.int64)]
        numbers = range(bisect_right(offsets, start) - 1, bisect_left(offsets, stop))
        for number in numbers if start < stop else ():
            first, end = offsets[number : number + 2]
            basket = self._unfinished.get(number) or self._branch.basket(number)
            self._unfinished = {number: basket} if stop < end else {}
            low, high = max(start, first) - first, min(stop, end) - first
            if self.type.jagged:
                edges, rows = basket.byte_offsets[low : high + 1], len(basket.byte_offsets) - 1
                counts.append(np.diff(edges) // dtype.itemsize)
            else:
                edges = low * self._row_bytes, high * self._row_bytes
                rows = len(basket.data) / self._row_bytes
            if rows != end - first:
                raise ValueError(f"a basket of {self._branch.name} has the wrong number of rows")
            parts.append(basket.data[edges[0] : edges[-1]].view(dtype))
        content = np.concatenate(parts, dtype=self.type.dtype)
        return content, np.concatenate(counts) if self.type.jagged else None


def _open(source: Source) -> RootFile:
    if isinstance(source, str):
        return RootFile(source)
    if isinstance(source, Path):
        # A plain file has the least overhead, and unlike a memory map it keeps memory flat.
        return RootFile(str(source), handler=uproot.MultithreadedFileSource)
    # uproot would close the caller's file, which may be read again.
    methods = ("read", "seek", "tell", "seekable", "readable")
    return RootFile(SimpleNamespace(**{m: getattr(source, m) for m in methods}))
