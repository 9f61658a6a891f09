"""Writes a tuple chunk by chunk, although a column's type and variations may differ by chunk."""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path
from tempfile import TemporaryDirectory

from FLAF.errors import AnalysisError
from FLAF.physics.tuples import columns
from FLAF.physics.tuples.columns import ColumnSchema, ColumnType, VariedColumn
from FLAF.physics.tuples.layout import Layout
from FLAF.physics.tuples.reader import open_tuples
from FLAF.physics.tuples.writer import TupleWriter

# About this many bytes of columns and variations are computed before they are written.
OUTPUT_BYTES = 200_000_000
FIRST_CHUNK_EVENTS = 25_000


class TupleOutput:
    """The tuple being written. Each column gets the variations of all chunks, and a common type.

    If a chunk needs a wider type or a new variation, which is rare, the file so far is rewritten.
    `stack` closes the file, and removes it after an exception.
    """

    def __init__(
        self, target: Path, names: Sequence[str], stack: ExitStack, *, level: int | None = 1
    ) -> None:
        self.rows = 0
        self._target = target
        self._level = level
        self._stack = stack.enter_context(ExitStack())
        self._writer: TupleWriter | None = None
        self._order = {name: place for place, name in enumerate(names)}
        self._variations: dict[str, tuple[str, ...]] = dict.fromkeys(names, ())
        # A type from a chunk without rows is only suggested: any chunk with rows overrides it.
        self._types: dict[str, ColumnType] = {}
        self._suggested: dict[str, ColumnType] = {}
        self._written: dict[str, ColumnSchema] = {}
        self._events = self._bytes = 0

    def next_chunk(self, shifts: int) -> int:
        """Return how many input events to take next, so that their output fits in memory.

        At first every event is assumed to be stored under all of the `shifts` variations. Later
        chunks are sized from the bytes per event so far, with caps in case that number grows.
        """
        safe = max(1, OUTPUT_BYTES // (8 * len(self._order) * (1 + shifts) + 1))
        if not self._events:
            return min(safe, FIRST_CHUNK_EVENTS)
        expected = OUTPUT_BYTES * self._events // max(self._bytes, 1)
        return max(1, min(expected, 8 * self._events, 64 * safe))

    def write(self, chunk: Mapping[str, VariedColumn], events: int) -> None:
        """Append the output columns of one chunk, which had `events` input events."""
        rows = len(next(iter(chunk.values())))
        for name, column in chunk.items():
            self._widen(name, column.schema, strict=rows > 0)
        self._events += events
        self._bytes += sum(one.nominal.nbytes + one.varied.nbytes for one in chunk.values())
        if rows:
            self._append(chunk, rows)
            self.rows += rows

    def finish(self, layout: Layout) -> None:
        self._append({}, 0).layout = layout

    def _widen(self, name: str, schema: ColumnSchema, strict: bool) -> None:
        types, kind = self._types if strict else self._suggested, schema.type
        if (known := types.get(name, kind)) != kind:
            both = [known, kind]
            kind = common_type(name, both) if strict else columns.common_type(both)
        types[name] = kind
        if (variations := self._variations.get(name)) != schema.variations:
            self._variations[name] = tuple(sorted({*(variations or ()), *schema.variations}))

    def _schema(self) -> dict[str, ColumnSchema]:
        types = self._suggested | self._types
        return {
            name: ColumnSchema(types.get(name, columns.UNKNOWN), self._variations[name])
            for name in sorted(self._variations, key=lambda name: (self._order.get(name, -1), name))
        }

    def _append(self, chunk: Mapping[str, VariedColumn], rows: int) -> TupleWriter:
        schema = self._schema()
        if self._writer is None or schema != self._written:
            self._writer = self._start_again(schema)
        self._writer.write(_conformed(chunk, rows, schema))
        return self._writer

    def _start_again(self, schema: dict[str, ColumnSchema]) -> TupleWriter:
        self._stack.close()
        self._written = schema
        with TemporaryDirectory(dir=self._target.parent) as folder:
            earlier = self._target.rename(Path(folder, "earlier.root")) if self.rows else None
            writer = TupleWriter(self._target, Layout(is_data=False), level=self._level)
            self._stack.enter_context(writer)
            for chunk, rows in _chunks_of(earlier) if earlier else ():
                writer.write(_conformed(chunk, rows, schema))
        return writer


def common_type(name: str, kinds: Sequence[ColumnType]) -> ColumnType:
    if len({kind.jagged for kind in kinds}) > 1:
        raise AnalysisError(f"The column {name!r} is a list for some events, a number for others.")
    return columns.common_type(kinds)


def _chunks_of(path: Path) -> Iterable[tuple[dict[str, VariedColumn], int]]:
    with open_tuples([path]) as tuples:
        for chunk in tuples.chunks():
            yield {name: chunk.with_variations(name) for name in tuples.columns}, len(chunk)


def _conformed(
    chunk: Mapping[str, VariedColumn], rows: int, schema: Mapping[str, ColumnSchema]
) -> dict[str, VariedColumn]:
    conformed = {}
    for name, wanted in schema.items():
        column = chunk.get(name)
        # A column is absent, or of the wrong shape, only where its type was still unknown.
        if column is None or column.schema.type.jagged != wanted.type.jagged:
            column = VariedColumn.of(columns.blank(rows, wanted.type))
        try:
            conformed[name] = column.conformed(wanted)
        except ValueError as error:
            raise AnalysisError(f"The column {name!r} changes its type, and {error}.") from error
    return conformed
