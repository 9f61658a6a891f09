"""Evaluates expressions over a tuple's columns, per event or per object."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from FLAF.errors import AnalysisError, MissingColumn
from FLAF.expressions.evaluate import Lookup, evaluate
from FLAF.expressions.syntax import parse
from FLAF.expressions.tree import Expression
from FLAF.physics.tuples.reader import Tuples


def require_columns(tuples: Tuples, *expressions: str) -> set[str]:
    """Return the columns that the expressions read. Raises MissingColumn if one is absent."""
    stored = set()
    for column in sorted({name for text in expressions for name in parse(text).names}):
        try:
            stored.add(tuples.resolve(column))
        except AnalysisError as error:
            raise MissingColumn(str(error), column) from None
    return stored


def entries(
    tuples: Tuples, texts: Sequence[str], per_event: Lookup, rows: int
) -> tuple[list[NDArray[Any]], NDArray[np.int64] | None]:
    """Evaluate expressions for `rows` events, and return the values of each and an event index.

    If any uses a list column without an index, as in `jet_pt`, all get a value per object, and the
    event index has each object's event. Otherwise it is None. `per_event` looks up a column.
    """
    jagged = jagged_columns(tuples, texts)
    if not jagged:
        return [_evaluated(text, per_event, rows) for text in texts], None
    import awkward as ak

    counts = [ak.to_numpy(ak.num(per_event(name))) for name in jagged]
    if any(not np.array_equal(counts[0], other) for other in counts[1:]):
        raise AnalysisError(
            f"In {' and '.join(map(repr, texts))}: {' and '.join(jagged)} differ in length, so "
            "they are not about the same objects. Pick one element, as in x[0]."
        )
    events = np.repeat(np.arange(rows), counts[0])

    def per_object(text: str) -> NDArray[Any]:
        own = jagged_columns(tuples, [text])

        def lookup(name: str) -> Any:
            column = per_event(name)
            return ak.to_numpy(ak.flatten(column)) if name in own else column[events]

        return _evaluated(text, lookup, len(events))

    return list(map(per_object, texts)), events


def _evaluated(text: str, lookup: Any, length: int) -> NDArray[Any]:
    """Evaluate an expression. A bare column keeps its type, in which it is binned faster."""
    expression = parse(text)
    if expression.op == "name":
        return np.asarray(lookup(expression.text))
    return evaluate(text, lookup, length)


def jagged_columns(tuples: Tuples, texts: Iterable[str]) -> list[str]:
    """Return the list columns used without `[]` or `len`, which give a value per object."""
    names = {name for text in texts for name in _used_whole(parse(text))}
    return sorted(name for name in names if tuples.type_of(name).jagged)


def _used_whole(expression: Expression) -> Iterator[str]:
    if expression.op == "name":
        yield expression.text
    for argument in expression.args[1:] if expression.op in ("[]", "len") else expression.args:
        yield from _used_whole(argument)
