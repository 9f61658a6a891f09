"""Resolves categories and regions into cuts that refer to no other definition."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from FLAF.config.cuts import read_expression
from FLAF.config.layers import LayeredEntries
from FLAF.config.validation import ConfigPlace, check_references, convert
from FLAF.errors import ConfigError, suggest
from FLAF.expressions.tree import Expression, node

MAX_CATEGORIES = 10_000


@dataclass(frozen=True)
class Category:
    cut: str
    #: The names by which histograms.yaml can refer to it: its full name, category and region.
    labels: tuple[str, ...]


class Categories:
    """An era's categories in each region: those listed, or else all defined, or `inclusive`."""

    def __init__(self, layers: LayeredEntries) -> None:
        self._values = layers.values
        self._resolved: dict[str, Expression] = {}
        #: For each column, where the definitions that name it directly are written.
        self.places: dict[str, list[ConfigPlace]] = {}
        place = layers.place("category_definition")
        defined = convert(layers.values.get("category_definition") or {}, dict, place)
        self._written = {name: (text, place / name) for name, text in defined.items()}
        written, self._regions_place = _regions(layers)
        if isinstance(written, dict):
            written = convert(written, dict, self._regions_place)
            for name, text in written.items():
                if defined.get(name, text) != text:
                    raise (self._regions_place / name).error("a category has this name too.")
                self._written[name] = (text, self._regions_place / name)
        regions = list(dict.fromkeys(convert(list(written), list[str], self._regions_place)))
        if max(1, len(defined)) * max(1, len(regions)) > MAX_CATEGORIES:
            raise place.error(f"more than {MAX_CATEGORIES} categories, counting each region's.")
        self._odd_names = tuple(filter(_is_odd, self._written))
        listed, place = layers.values.get("categories"), layers.place("categories")
        names = defined if listed is None else convert(listed, list[str], place)
        #: The categories in use.
        self.by_name = self._combined(names, regions, place)
        #: The names of all categories and regions, whether or not they are in use.
        self.labels = {*defined, *(f"{region}_{name}" for region in regions for name in defined)}
        self.labels.update(*(category.labels for category in self.by_name.values()))

    def _combined(
        self, names: Iterable[str], regions: list[str], place: ConfigPlace
    ) -> dict[str, Category]:
        cuts = {name: self._cut("category", name, place) for name in names}
        cuts = cuts or {"inclusive": Expression("literal", value=True)}
        if not regions:
            return {name: Category(cut.text, (name,)) for name, cut in cuts.items()}
        combined: dict[str, Category] = {}
        for region in regions:
            region_cut = self._cut("region", region, self._regions_place)
            for own, cut in cuts.items():
                name = place.name("category", f"{region}_{own}")
                if name in combined:
                    raise place.error(f"two pairs of region and category are named {name!r}.")
                combined[name] = Category(node("&&", region_cut, cut).text, (name, own, region))
        return combined

    def _cut(self, kind: str, name: str, place: ConfigPlace) -> Expression:
        if place.name(kind, name) not in self._written:
            near = suggest(name, self._written) or f" To use a column, add '{name}: {name}' there."
            raise place.error(f"the {kind} {name!r} is not in category_definition.{near}")
        return self._resolve(name, ()).as_cut()

    def _resolve(self, name: str, chain: tuple[str, ...]) -> Expression:
        if name in self._resolved:
            return self._resolved[name]
        text, place = self._written[name]
        check_references(name, chain, "categories", place)
        expression = read_expression(text, self._values, place, self._odd_names)
        is_column = expression.text == name and name.isidentifier()  # `name: name`
        for column in expression.names if is_column else expression.names - self._written.keys():
            self.places.setdefault(column, []).append(place)
        if not is_column:
            used = sorted(expression.names & self._written.keys())
            others = {other: self._resolve(other, (*chain, name)) for other in used}
            try:
                expression = expression.substitute(others.get)
            except ConfigError as error:
                raise place.error(f"with the categories that it uses, {error}") from None
        self._resolved[name] = expression
        return expression


def _is_odd(name: str) -> bool:
    """Tell whether a name starts with a digit and is no number, as `2j` does."""
    return name[:1].isdigit() and not name.replace(".", "").isdigit()


def _regions(layers: LayeredEntries) -> tuple[dict[Any, Any] | list[Any], ConfigPlace]:
    regions, place = layers.values.get("custom_regions"), layers.place("custom_regions")
    if isinstance(regions, str):
        if regions not in layers.values:
            raise place.error(f"there is no key {regions!r}.{suggest(regions, layers.values)}")
        regions, place = layers.values[regions], layers.place(regions)
    if regions is None:
        return [], place
    return (regions if isinstance(regions, dict | list) else [regions]), place
