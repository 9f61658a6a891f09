"""Joins the AnaTuples of a dataset end to end, one input and one chunk at a time."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from FLAF.errors import FormatError, InputError
from FLAF.physics.tuples import columns
from FLAF.physics.tuples.columns import ColumnSchema, VariedColumn
from FLAF.physics.tuples.duplicates import DuplicateRows
from FLAF.physics.tuples.layout import FORMAT_VERSION, Layout, combine
from FLAF.physics.tuples.reader import Chunk, Source, Tuples, open_tuples
from FLAF.physics.tuples.writer import TupleWriter

# The baskets of an input with this many bytes per branch are copied still compressed. Smaller
# inputs are rewritten into larger baskets, which are quicker to read.
COPIED_BYTES = 100_000


@dataclass(frozen=True)
class TupleHeader:
    """What a tuple holds: its number of rows, its variations and the schema of each column."""

    name: str
    rows: int
    layout: Layout
    schema: dict[str, ColumnSchema]


def merge(
    sources: Sequence[Source],
    target: Path,
    drop: Sequence[DuplicateRows] | None = None,
    headers: Sequence[TupleHeader] = (),
) -> int:
    """Write the rows of all sources in order, and return how many.

    Types are promoted without changing a value. Where only some inputs store a variation of a
    column, the others give their nominal. The columns of inputs without rows are ignored. `drop`
    has the duplicates to leave out of each source. `headers` are the results of `describe`, if the
    caller has them already.
    """
    inputs = headers or [describe(source) for source in sources]
    schema = _merged_schema([one for one in inputs if one.rows] or inputs[:1])
    drops = [None] * len(sources) if drop is None else drop
    with TupleWriter(target, combine(one.layout for one in inputs)) as writer:
        writer.write({name: columns.without_rows(one) for name, one in schema.items()})
        for source, dropped in zip(sources, drops, strict=True):
            with open_tuples([source]) as tuples:
                _copy(tuples, dropped, schema, writer)
    return writer.rows


def describe(source: Source) -> TupleHeader:
    """Return what a tuple holds, without reading its rows."""
    with open_tuples([source]) as tuples:
        schema = {name: tuples.schema_of(name) for name in tuples.columns}
        return TupleHeader(tuples.name, tuples.rows, tuples.layout, schema)


def are_alike(headers: Sequence[TupleHeader]) -> bool:
    """Return whether a merge leaves the types and variations of all these tuples as they are."""
    schemas = {tuple(one.schema.items()) for one in headers if one.rows}
    return len(schemas) <= 1 and len({one.layout for one in headers}) <= 1


def _merged_schema(inputs: Sequence[TupleHeader]) -> dict[str, ColumnSchema]:
    holders = {name: one for one in inputs for name in one.schema}
    for name, holder in holders.items():
        kind = holder.schema[name].type
        for one in inputs:
            if name not in one.schema or one.schema[name].type.jagged != kind.jagged:
                has = (
                    f"has it as {one.schema[name].type}"
                    if name in one.schema
                    else "does not have it"
                )
                raise InputError(
                    f"{holder.name} has the column {name!r} as {kind}, but "
                    f"{one.name} {has}. The files of a dataset must give the same columns: "
                    "make the producer store the same for all, or split the dataset."
                )
    return {name: columns.common_schema([one.schema[name] for one in inputs]) for name in holders}


def _copy(
    tuples: Tuples, drop: DuplicateRows | None, schema: dict[str, ColumnSchema], writer: TupleWriter
) -> None:
    if drop and (drop.rows, drop.id_checksums) != (tuples.rows, tuples.id_checksums):
        raise FormatError(
            f"The list of duplicates was made for other events than {tuples.name} holds. "
            "Remove the list, so that it is made again."
        )
    if not tuples.rows:
        return
    kept = drop.kept() if drop and drop.bits.any() else None
    (file,) = tuples.files
    is_alike = file.record.version == FORMAT_VERSION and all(
        tuples.schema_of(name) == one for name, one in schema.items()
    )
    if kept is None and is_alike and file.bytes_per_branch() >= COPIED_BYTES:
        writer.copy(file)
        return
    for chunk in tuples.chunks():
        copied = {name: _promoted(tuples, chunk, name, one) for name, one in schema.items()}
        if kept is not None:
            copied = {
                name: one.rows(kept[chunk.start : chunk.stop]) for name, one in copied.items()
            }
        writer.write(copied)
        del copied


def _promoted(tuples: Tuples, chunk: Chunk, name: str, schema: ColumnSchema) -> VariedColumn:
    try:
        return chunk.with_variations(name).conformed(schema)
    except ValueError as error:
        raise InputError(
            f"The column {name!r} of {tuples.name} cannot be merged with the other files: {error}. "
            "Make the producer return one type for all files."
        ) from error
