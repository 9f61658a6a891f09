"""plot/histograms.yaml: how each variable is binned, shown and blinded."""

import math
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import chain, pairwise
from typing import Any

from FLAF.config.binning import Ranges, merged_ranges, on_grid, read_edges, read_ranges
from FLAF.config.blinding import BlindingRule
from FLAF.config.categories import Categories
from FLAF.config.cuts import read_expression
from FLAF.config.layers import LayeredEntries
from FLAF.config.records import Note, Variable
from FLAF.config.validation import ConfigPlace, misspelling_of
from FLAF.config.variable_entry import VariableEntry, read_entry, with_categories
from FLAF.errors import ConfigError, suggest
from FLAF.expressions.syntax import parse
from FLAF.expressions.tree import Expression

_BLINDING_KEYS = ("blind", "blind_region", "blind_ranges")
_FALLBACKS = ("other", "default")


@dataclass(frozen=True)
class _ResolvedEntry:
    """A variable before any category's rebinning and blinding, with the entry that it is from."""

    variable: Variable
    entry: VariableEntry
    place: ConfigPlace
    notes: list[Note]


class Variables:
    """The entries of histograms.yaml. Each is read on first use, so unused ones cannot fail."""

    def __init__(
        self, entries: LayeredEntries, values: dict[str, Any], categories: Categories
    ) -> None:
        self._entries, self._values, self._categories = entries, values, categories
        self._read: dict[str, _ResolvedEntry] = {}
        self._rules: dict[str, BlindingRule] = {}
        self._shown: dict[tuple[str, str | None], Variable] = {}

    def get(self, name: str, category: str | None) -> Variable:
        if (name, category) not in self._shown:
            self._shown[name, category] = self._as_shown(name, category)
        return self._shown[name, category]

    def _as_shown(self, name: str, category: str | None) -> Variable:
        read = self._entry(name)
        ranges = self.blinding_rule(name).ranges
        parts = ranges.values() if category is None else [ranges.get(category, ())]
        variable = replace(read.variable, blind=merged_ranges(chain(*parts)))
        if category is None:
            return variable
        if variable.y is not None:
            y = self._rebinned(variable.y, read.entry.y_rebin, category, read.place / "y_rebin")
            variable = replace(variable, y=y)
        return self._rebinned(variable, read.entry.x_rebin, category, read.place / "x_rebin")

    def _rebinned(
        self, variable: Variable, written: Any, category: str, at: ConfigPlace
    ) -> Variable:
        labels = self._categories.by_name[category].labels
        written, place = next(_applying(written, labels, at), (None, at))
        if written is None:
            return variable
        edges = on_grid(read_edges(written, place), variable.edges, place)
        return replace(variable, rebin_edges=edges)

    def axis_rules(self, name: str) -> list[BlindingRule]:
        """Return the blinding rules of the two variables in an entry's `var_list`."""
        variable = self._entry(name).variable
        return [
            self.blinding_rule(own)
            if self._has_entry(own)
            else BlindingRule(own, parse(axis.expression), {})
            for own, axis in zip(variable.var_list, (variable, variable.y or variable), strict=True)
        ]

    def blinding_rule(self, name: str) -> BlindingRule:
        if name not in self._rules:
            read = self._entry(name)
            expression = parse(read.variable.expression)
            self._rules[name] = self._rule(name, expression, read.entry, read.place)
        return self._rules[name]

    def blinding_rules(self, used: Iterable[str]) -> list[BlindingRule]:
        """Return the rules of the variables in use, and of every other entry that blinds.

        Any entry can be drawn with --variables, so its blinding counts even if it is not listed.
        """
        for key in _BLINDING_KEYS:
            written = self._entries.values.get(key, {"x_bins": None})
            if not (isinstance(written, dict) and "x_bins" in written):
                raise self._entries.place(key).error("indent it, under the variable to blind.")
        names = list(used)
        axes = [own for name in names for own in self._entry(name).variable.var_list]
        names = list(dict.fromkeys([*names, *filter(self._has_entry, axes)]))
        rules = [self.blinding_rule(name) for name in names]
        keys = set(map(self._key, names))
        for key, written in self._entries.values.items():
            if key in keys or not isinstance(written, dict) or not written.keys() & _BLINDING_KEYS:
                continue
            # An entry with a fault cannot be drawn, so it does no harm.
            with suppress(ConfigError):
                place = self._entries.place(key)
                entry = read_entry(self._entries.entry(key), place)[0]
                column = Expression("name", value=key)
                text = entry.expression
                expression = read_expression(text, self._values, place) if text else column
                rules.append(self._rule(key, expression, entry, place))
        return rules

    def expression_place(self, name: str) -> ConfigPlace | None:
        read = self._entry(name)
        if read.entry.var_list:
            return read.place / "var_list"
        return read.place / "expression" if read.entry.expression else None

    def notes(self, names: Iterable[str]) -> list[Note]:
        return [note for name in names for note in self._entry(name).notes]

    def _has_entry(self, name: str) -> bool:
        return any(key == name or _matches(key, name) for key in self._entries.values)

    def _key(self, name: str) -> str:
        """Return the key of a variable's entry: its name, or else a pattern that matches it."""
        keys = self._entries.values
        if name in keys:
            return name
        matching = [key for key in keys if _matches(key, name)]
        if not matching:
            raise ConfigPlace(self._entries.default_file).error(
                f"no entry gives x_bins for the variable {name!r}.{suggest(name, keys)}"
            )
        if any(keys[key] != keys[matching[0]] for key in matching):
            raise ConfigPlace(self._entries.files[matching[-1]]).error(
                f"the variable {name!r} matches {' and '.join(matching)}. Give it its own entry."
            )
        return matching[0]

    def _entry(self, name: str) -> _ResolvedEntry:
        if name in self._read:
            return self._read[name]
        key = self._key(ConfigPlace(self._entries.default_file).name("variable", name))
        place = self._entries.place(key)
        notes: list[Note] = []
        entry, own_bins, others = read_entry(self._entries.entry(key), place, notes)
        for other in others:
            if "blind" in other.lower():
                raise (place / other).error(f"unknown key. Use {' or '.join(_BLINDING_KEYS)}.")
        if entry.var_list and entry.x_bins is not None:
            notes.append((place / "x_bins").note(f"has no effect. Use {entry.var_list[0]}_bins."))
        for key in ("x_rebin", "y_rebin"):
            for label, where in self._unknown_labels(getattr(entry, key), place / key):
                meant = misspelling_of(label, tuple(sorted(self._categories.labels)))
                near = f" Did you mean {meant!r}?" if meant else ""
                notes.append(where.note(f"no category or region has this name.{near}", bool(meant)))
        if entry.var_list:
            x, y = (self._axis(own, own_bins.get(own), place) for own in entry.var_list)
            variable = replace(x, name=name, var_list=entry.var_list, y=y, y_title=y.x_title)
        else:
            variable = self._binned(name, entry.expression, entry.x_bins, place, "x_bins")
        variable = replace(
            with_categories(variable, entry, self._categories, place),
            x_title=variable.x_title if entry.x_title is None else entry.x_title,
            y_title=variable.y_title if entry.y_title is None else entry.y_title,
            log_x=entry.use_log_x,
            log_y=entry.use_log_y,
            log_z=entry.use_log_z,
            max_y_sf=entry.max_y_sf,
            divide_by_bin_width=entry.divide_by_bin_width,
            systematics=entry.systematics,
        )
        self._read[name] = _ResolvedEntry(variable, entry, place, notes)
        return self._read[name]

    def _binned(
        self, name: str, text: str | None, bins: Any, place: ConfigPlace, key: str
    ) -> Variable:
        if text is None and not name.isidentifier():
            raise place.error(f"{name!r} cannot be a column, so it needs an 'expression'.")
        edges = read_edges(bins, place / key)
        expression = read_expression(text or name, self._values, place / "expression")
        return Variable(name, expression.text, edges, edges, x_title=name)

    def _axis(self, name: str, bins: Any, place: ConfigPlace) -> Variable:
        """Read one variable of a `var_list`: a column, unless it has an entry of its own."""
        if not self._has_entry(name):
            if bins is None:
                near = suggest(name, self._entries.values)
                raise place.error(f"give {name}_bins here, or {name} an entry with x_bins.{near}")
            return self._binned(name, None, bins, place, f"{name}_bins")
        written = self._entries.entry(self._key(name))
        if isinstance(written, dict) and written.get("var_list"):
            raise (place / "var_list").error(f"{name} has two dimensions itself.")
        own = self._entry(name).variable
        edges = own.edges if bins is None else read_edges(bins, place / f"{name}_bins")
        return Variable(name, own.expression, edges, edges, own.x_title)

    def _rule(
        self, name: str, expression: Expression, entry: VariableEntry, place: ConfigPlace
    ) -> BlindingRule:
        ranges: dict[str, Ranges] = {}
        unblinded = set()
        for key in _BLINDING_KEYS:
            if (written := getattr(entry, key)) is None:
                continue
            written = self._by_label(written, place / key)
            for category, defined in self._categories.by_name.items():
                for part, where in _applying(written, defined.labels, place / key):
                    if part is None:
                        raise where.error("expected a range, true or false, found nothing.")
                    if found := read_ranges(part, where):
                        ranges[category] = merged_ranges(ranges.get(category, ()) + found)
                    elif part != []:
                        unblinded.add(category)
        if entry.var_list:
            if any(math.isfinite(end) for own in ranges.values() for span in own for end in span):
                raise place.error(
                    "a two-dimensional variable is blinded whole or not at all. Put the range in "
                    f"the entry of {' or '.join(entry.var_list)}, and it applies here too."
                )
            return BlindingRule(name, expression, ranges, frozenset(unblinded))
        edges = read_edges(entry.x_bins, place / "x_bins")
        coarse = all(high - low > 0.999 for low, high in pairwise(edges))
        return BlindingRule(name, expression, ranges, frozenset(unblinded), coarse)

    def _by_label(self, written: Any, place: ConfigPlace) -> Any:
        """Turn a list of names into a mapping, and check that each name in a mapping exists."""
        names = [written] if isinstance(written, str) else written
        if isinstance(names, list) and all(isinstance(n, str) and _is_label(n) for n in names):
            written = dict.fromkeys(names, True)
        # A misspelt name here would show the data that it was meant to hide.
        for label, where in self._unknown_labels(written, place):
            near = suggest(label, self._categories.labels)
            raise where.error(f"no category or region has this name.{near}")
        return written

    def _unknown_labels(
        self, written: Any, place: ConfigPlace
    ) -> Iterator[tuple[str, ConfigPlace]]:
        """Yield the keys of nested mappings that name no category or region, with their places."""
        for key, value in written.items() if isinstance(written, dict) else ():
            if str(key) not in self._categories.labels and key not in _FALLBACKS:
                yield str(key), place / key
            yield from self._unknown_labels(value, place / key)


def _is_label(text: str) -> bool:
    try:
        float(text)
    except ValueError:
        return text.lower() not in ("true", "false", "yes", "no")
    return False


def _matches(pattern: str, name: str) -> bool:
    try:
        return re.fullmatch(pattern, name) is not None
    except (re.error, OverflowError):
        return False


def _applying(
    written: Any, labels: tuple[str, ...], place: ConfigPlace
) -> Iterator[tuple[Any, ConfigPlace]]:
    """Yield the values that a setting by category or region gives `labels`, most specific first."""
    if not isinstance(written, dict):
        yield written, place
        return
    by_label = {str(label): value for label, value in written.items()}
    for keys in (labels, _FALLBACKS):
        found = [
            part
            for key in keys
            if key in by_label
            for part in _applying(by_label[key], labels, place / key)
        ]
        if found:
            yield from found
            return
