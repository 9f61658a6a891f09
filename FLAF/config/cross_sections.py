"""Cross sections and branching ratios. Each is a number, or a formula that may use others."""

import math
import operator
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from FLAF.config.layers import LayeredEntries
from FLAF.config.validation import ConfigPlace, check_references, convert, validate_known
from FLAF.config.yaml_file import plain_value
from FLAF.errors import ConfigError, suggest
from FLAF.expressions.syntax import parse
from FLAF.expressions.tree import Expression

_OPERATIONS: dict[str, Callable[..., float]] = {
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "/": operator.truediv,
    "neg": operator.neg,
    "**": math.pow,
    "abs": abs,
    "min": min,
    "max": max,
    "sqrt": math.sqrt,
    "exp": math.exp,
    "log": math.log,
    "log10": math.log10,
}


@dataclass(frozen=True)
class _CrossSectionEntry:
    crossSec: float | str | None = None
    BR: float | str | None = None
    reference: Any = None
    unc: Any = None
    comments: Any = None


class CrossSections:
    """The cross sections by name. Each is resolved on first use, so unused ones cannot fail.

    A stitching file adds its `entries` to the `common` ones of `crossSectionsFile`. If both have a
    name, the stitching file uses its own entry, and the common entries still use theirs.
    """

    def __init__(self, entries: LayeredEntries, common: "CrossSections | None" = None) -> None:
        self._entries, self._common = entries, common
        self._names: dict[str, Any] = (common._names if common else {}) | entries.values
        odd = (name for name in self._names if not name.isidentifier())
        self._odd_names = [name for name in odd if isinstance(plain_value(name), str)]
        self._resolved: dict[str, float] = {}
        #: The places of the uncertainties that the resolved entries give. FLAF does not use them.
        self.uncertainties: list[ConfigPlace] = []

    def nonzero(self, written: float | str, place: ConfigPlace) -> float:
        """Return the cross section of a sample, which is negative for some interference terms."""
        value = self.value(written, place)
        if not value:
            raise place.error(f"{written} is 0 pb. A cross section cannot be zero.")
        return value

    def value(self, written: float | str, place: ConfigPlace, chain: tuple[str, ...] = ()) -> float:
        """Return the value of a name, a number or a formula that is written at `place`."""
        text = str(written).strip()
        if isinstance(written, str) and text in self._names:
            return self._entry(text, place, chain)
        try:
            expression = parse(text, tuple(name for name in self._odd_names if name in text))
        except ConfigError as error:
            raise place.error(f"{error}{suggest(text, self._names)}") from None
        values = {name: self._entry(name, place, chain, text) for name in sorted(expression.names)}
        try:
            return calculate(expression, values.__getitem__)
        except ConfigError as error:
            raise place.error(error) from None

    def _entry(
        self, name: str, used_at: ConfigPlace, chain: tuple[str, ...], text: str = ""
    ) -> float:
        if name in self._resolved:
            return self._resolved[name]
        if name not in self._names:
            files = (self._common or self)._entries.default_file
            near = suggest(name, self._names) or suggest(text, self._names)
            raise used_at.error(f"there is no cross section {name!r} in {files}.{near}")
        if self._common and name not in self._entries.values:
            return self._common._entry(name, used_at, ())
        place = self._entries.place(name)
        check_references(name, chain, "cross sections", place)
        written = self._entries.entry(name)
        if isinstance(written, dict):
            entry, _ = validate_known(written, _CrossSectionEntry, place)
            if (entry.crossSec is None) == (entry.BR is None):
                raise place.error("expected exactly one of the keys 'crossSec' and 'BR'.")
            if entry.unc is not None:
                self.uncertainties.append(place)
            key = "BR" if entry.crossSec is None else "crossSec"
            written, place = written[key], place / key
        if convert(written, float | str, place) in (float("inf"), float("-inf")):
            raise place.error("expected a finite number.")
        self._resolved[name] = self.value(written, place, (*chain, name))
        return self._resolved[name]


def calculate(expression: Expression, lookup: Callable[[str], float]) -> float:
    """Return the value of an arithmetic expression. Raises ConfigError unless it is finite."""
    if expression.op == "name":
        return lookup(str(expression.value))
    if expression.op == "literal" and not isinstance(expression.value, bool):
        return float(expression.value)
    if expression.op not in _OPERATIONS:
        raise ConfigError(f"{expression.text!r} is not arithmetic.")
    arguments = [calculate(argument, lookup) for argument in expression.args]
    try:
        value = _OPERATIONS[expression.op](*arguments)
    except (ArithmeticError, ValueError):
        value = math.nan
    if not math.isfinite(value):
        raise ConfigError(f"{expression.text!r} has no finite value.")
    return value
