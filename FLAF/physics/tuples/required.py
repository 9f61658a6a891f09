"""The columns that a configured expression reads, and an error that tells which one is absent."""

from FLAF.errors import AnalysisError, MissingColumn
from FLAF.expressions.syntax import parse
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
