"""Resolves categories and regions into cuts that refer to no other definition."""

from dataclasses import dataclass
from typing import Any

from FLAF.config.cuts import read_expression
from FLAF.config.layers import Layered
from FLAF.config.validation import ConfigPlace, convert
from FLAF.errors import ConfigError, suggest
from FLAF.expressions.tree import Expression, node

MAX_CATEGORIES = 10_000
MAX_CHAIN = 50


@dataclass(frozen=True)
class Category:
    cut: str
    #: What histograms.yaml may call it, most specific first: its name, category and region.
    labels: tuple[str, ...]


@dataclass(frozen=True)
class Categories:
    by_name: dict[str, Category]
    #: For each column, where the definitions that name it directly are written.
    places: dict[str, list[ConfigPlace]]


def resolve_categories(layers: Layered) -> Categories:
    """Return the listed categories, or else all defined ones, or else just `inclusive`."""
    definitions = _CutDefinitions(layers)
    return Categories(_listed(layers, definitions), definitions.places)


def _listed(layers: Layered, definitions: "_CutDefinitions") -> dict[str, Category]:
    place = layers.place("categories")
    if (listed := layers.values.get("categories")) is None:
        names = tuple(definitions.of_categories)
    else:
        names = tuple(dict.fromkeys(convert(listed, tuple[str, ...], place)))
    cuts = {name: definitions.cut("category", name, place) for name in names}
    cuts = cuts or {"inclusive": Expression("literal", value=True)}
    if not definitions.regions:
        return {name: Category(cut.text, (name,)) for name, cut in cuts.items()}
    combined: dict[str, Category] = {}
    for region in definitions.regions:
        region_cut = definitions.cut("region", region, definitions.regions_place)
        for category, cut in cuts.items():
            name = place.name("category", f"{region}_{category}")
            if name in combined:
                raise place.error(f"two pairs of region and category are named {name!r}.")
            combined[name] = Category(node("&&", region_cut, cut).text, (name, category, region))
    return combined


def defined_labels(layers: Layered) -> set[str]:
    """Return the names of all defined categories and regions, whether or not they are in use."""
    definitions = _CutDefinitions(layers)
    categories, regions = definitions.of_categories, definitions.regions
    return {*categories, *regions, *(f"{r}_{c}" for r in regions for c in categories)}


class _CutDefinitions:
    def __init__(self, layers: Layered) -> None:
        self._values = layers.values
        self._resolved: dict[str, Expression] = {}
        self.places: dict[str, list[ConfigPlace]] = {}
        place = layers.place("category_definition")
        self.of_categories = convert(layers.values.get("category_definition") or {}, dict, place)
        self._written: dict[str, tuple[Any, ConfigPlace]] = {
            name: (text, place / name) for name, text in self.of_categories.items()
        }
        regions, self.regions_place = _regions(layers)
        if isinstance(regions, dict):
            regions = convert(regions, dict, self.regions_place)
            for name, text in regions.items():
                if self.of_categories.get(name, text) != text:
                    raise (self.regions_place / name).error("a category has this name too.")
                self._written[name] = (text, self.regions_place / name)
        self.regions = tuple(dict.fromkeys(convert(list(regions), list[str], self.regions_place)))
        if max(1, len(self.of_categories)) * max(1, len(self.regions)) > MAX_CATEGORIES:
            raise place.error(f"more than {MAX_CATEGORIES} categories, counting each region's.")
        self._odd_names = tuple(filter(_is_odd, self._written))

    def cut(self, kind: str, name: str, place: ConfigPlace) -> Expression:
        if place.name(kind, name) not in self._written:
            near = suggest(name, self._written) or f" To use a column, add '{name}: {name}' there."
            raise place.error(f"the {kind} {name!r} is not in category_definition.{near}")
        return self._resolve(name, ()).as_cut()

    def _resolve(self, name: str, chain: tuple[str, ...]) -> Expression:
        if name in self._resolved:
            return self._resolved[name]
        text, place = self._written[name]
        if name in chain:
            cycle = " -> ".join((*chain[chain.index(name) :], name))
            raise place.error(f"these categories are defined by each other: {cycle}.")
        if len(chain) >= MAX_CHAIN:
            raise place.error(f"categories refer to each other more than {MAX_CHAIN} deep.")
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


def _regions(layers: Layered) -> tuple[dict[Any, Any] | list[Any], ConfigPlace]:
    regions, place = layers.values.get("custom_regions"), layers.place("custom_regions")
    if isinstance(regions, str):
        if regions not in layers.values:
            raise place.error(f"there is no key {regions!r}.{suggest(regions, layers.values)}")
        regions, place = layers.values[regions], layers.place(regions)
    if regions is None:
        return [], place
    return (regions if isinstance(regions, dict | list) else [regions]), place
