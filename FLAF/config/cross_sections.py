"""Cross sections and branching ratios, which may be arithmetic over each other."""

import math
import operator
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from FLAF.config.layers import Layered, read_files
from FLAF.config.validation import ConfigPlace, convert, validate_known
from FLAF.config.yaml_file import plain_value
from FLAF.errors import ConfigError, suggest
from FLAF.expressions.syntax import parse
from FLAF.expressions.tree import Expression

MAX_CHAIN = 50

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
    """The cross sections by name. Each is resolved on first use, so unused ones cannot fail."""

    def __init__(self, root: Path, files: tuple[str, ...]) -> None:
        self._root = root
        self._files = files
        self._known: dict[str, float] = {}
        #: Set by `with_entries`: what is extended, the further names, and where they are.
        self._common: CrossSections | None = None
        self._own: frozenset[str] = frozenset()
        self._own_place = ConfigPlace("")
        #: The places of the uncertainties that the resolved entries give. FLAF does not use them.
        self.uncertainties: list[ConfigPlace] = []

    def with_entries(self, entries: Mapping[str, Any], place: ConfigPlace) -> "CrossSections":
        """Return these cross sections and further `entries`, which are written at `place`.

        A further entry hides one of the same name, but not from the entries that were there before.
        """
        extended = CrossSections(self._root, self._files)
        extended._common, extended._own_place = self, place
        extended._entries = Layered("", self._entries.values | dict(entries))
        extended._own = frozenset(entries)
        return extended

    def nonzero(self, written: float | str, place: ConfigPlace) -> float:
        """Return the cross section of a sample, which is negative for some interference terms."""
        value = self.value(written, place)
        if not value:
            raise place.error(f"{written} is 0 pb. A cross section cannot be zero.")
        return value

    def value(self, written: float | str, place: ConfigPlace, chain: tuple[str, ...] = ()) -> float:
        """Work out a name, a number or arithmetic that was found at `place`."""
        text = str(written).strip()
        if isinstance(written, str) and text in self._entries.values:
            return self._entry(text, place, chain)
        try:
            expression = parse(text, tuple(name for name in self._odd_names if name in text))
        except ConfigError as error:
            raise place.error(f"{error}{suggest(text, self._entries.values)}") from None
        values = {name: self._entry(name, place, chain, text) for name in sorted(expression.names)}
        try:
            return calculate(expression, values.__getitem__)
        except ConfigError as error:
            raise place.error(error) from None

    @cached_property
    def _entries(self) -> Layered:
        return read_files(self._root, self._files, "", defer=True)

    @cached_property
    def _odd_names(self) -> list[str]:
        names = (name for name in self._entries.values if not name.isidentifier())
        return [name for name in names if isinstance(plain_value(name), str)]

    def _entry(
        self, name: str, asker: ConfigPlace, chain: tuple[str, ...], text: str = ""
    ) -> float:
        if name in self._known:
            return self._known[name]
        names = self._entries.values
        if name not in names:
            where = " or ".join(self._files) or "any file, as crossSectionsFile is not set"
            near = suggest(name, names) or suggest(text, names)
            raise asker.error(f"there is no cross section {name!r} in {where}.{near}")
        if self._common and name not in self._own:
            return self._common._entry(name, asker, ())
        place = self._own_place / name if self._common else self._entries.place(name)
        if name in chain:
            cycle = " -> ".join((*chain[chain.index(name) :], name))
            raise place.error(f"these cross sections are defined by each other: {cycle}.")
        if len(chain) >= MAX_CHAIN:
            raise place.error(f"cross sections refer to each other more than {MAX_CHAIN} deep.")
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
        self._known[name] = self.value(written, place, (*chain, name))
        return self._known[name]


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
