"""Reads one entry of plot/histograms.yaml, and checks the categories that it names."""

import math
from collections.abc import Collection
from dataclasses import dataclass, field, replace
from typing import Any

from FLAF.config.categories import Categories
from FLAF.config.records import Note, Variable
from FLAF.config.validation import ConfigPlace, validate_known
from FLAF.errors import suggest


@dataclass(frozen=True)
class EfficiencyEntry:
    numerator: str
    denominator: str


@dataclass(frozen=True)
class VariableEntry:
    x_bins: Any = None
    expression: str | None = None
    var_list: tuple[str, ...] = ()
    x_rebin: Any = None
    y_rebin: Any = None
    x_title: str | None = None
    y_title: str | None = None
    use_log_x: bool = False
    use_log_y: bool = False
    use_log_z: bool = False
    max_y_sf: float | None = None
    divide_by_bin_width: bool = False
    blind: Any = None
    blind_region: Any = None
    blind_ranges: Any = None
    categories: tuple[str, ...] | None = None
    plot_categories: tuple[str, ...] | None = None
    systematics: bool = True
    efficiencies: dict[str, EfficiencyEntry] = field(default_factory=dict)

    def __post_init__(self) -> None:
        if self.max_y_sf is not None and not 0 < self.max_y_sf < math.inf:
            raise ValueError(f"max_y_sf must be a positive number, not {self.max_y_sf}.")
        if self.var_list and len(self.var_list) != 2:
            raise ValueError("var_list takes two variables: that of x and that of y.")
        if self.var_list and (self.expression or self.efficiencies):
            raise ValueError("an entry with var_list takes no expression and no efficiencies.")
        if not self.var_list and self.x_bins is None:
            raise ValueError("x_bins is missing. Give it, or var_list for two dimensions.")
        if not self.var_list and self.y_rebin is not None:
            raise ValueError("y_rebin needs a second dimension, from var_list.")


def read_entry(
    written: Any, place: ConfigPlace, notes: list[Note] | None = None
) -> tuple[VariableEntry, dict[str, Any], dict[str, Any]]:
    """Return a checked entry, the `<variable>_bins` of its `var_list`, and its unknown keys."""
    names = written.get("var_list") if isinstance(written, dict) else None
    keys = {f"{name}_bins": name for name in names} if isinstance(names, list) else {}
    bins = {name: written[key] for key, name in keys.items() if key in written}
    rest = {key: value for key, value in written.items() if key not in keys} if keys else written
    entry, others = validate_known(rest, VariableEntry, place, notes)
    return entry, bins, others


def with_categories(
    variable: Variable, entry: VariableEntry, categories: Categories, place: ConfigPlace
) -> Variable:
    """Add the categories in which a variable is filled and drawn, and its efficiencies."""
    in_use, labels = categories.by_name, categories.labels

    def chosen(key: str, among: Collection[str]) -> tuple[str, ...]:
        if (written := getattr(entry, key)) is None:
            return tuple(among)
        for label in written:
            if label not in labels:
                near = suggest(label, labels)
                raise (place / key).error(f"no category or region is named {label!r}.{near}")
        return tuple(name for name in among if set(written) & set(in_use[name].labels))

    filled = chosen("categories", in_use)
    if not filled:
        raise (place / "categories").error(
            "none of these is in use, so there is nothing to fill. Name a category of "
            "global.yaml's `categories`, or take the variable out of `variables`."
        )
    efficiencies = {}
    for name, pair in entry.efficiencies.items():
        where = place / "efficiencies" / place.name("efficiency", name)
        efficiencies[name] = pair.numerator, pair.denominator
        if pair.numerator == pair.denominator:
            raise where.error("the numerator and the denominator are the same category.")
        for category in efficiencies[name]:
            if category not in filled:
                known = suggest(category, filled) or f" It is filled in: {', '.join(filled)}."
                raise where.error(f"{variable.name} has no category {category!r}.{known}")
    return replace(
        variable,
        categories=None if len(filled) == len(in_use) else filled,
        plot_categories=chosen("plot_categories", filled),
        efficiencies=efficiencies,
    )
