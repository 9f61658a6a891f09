"""Stitching files: the bins of phase space that overlapping samples share."""

import math
from collections import Counter
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from FLAF.config.cross_sections import CrossSections
from FLAF.config.cuts import read_expression
from FLAF.config.layers import LayeredEntries
from FLAF.config.records import StitchingBin
from FLAF.config.validation import ConfigPlace, load_file
from FLAF.errors import ConfigError
from FLAF.expressions.tree import Expression

#: How far the bins' sum may be from the total. It allows for rounding, but not for a missing bin.
TOLERANCE = 1e-3


@dataclass(frozen=True)
class _Bin:
    name: str
    selection: str | bool
    crossSection: float | str


@dataclass(frozen=True)
class _StitchingVariable:
    name: str
    expression: Any


@dataclass(frozen=True)
class _StitchingFile:
    bins: tuple[_Bin, ...]
    totalCrossSection: float | str | None = None
    totalCrossSectionScaling: float | str | None = None
    crossSections: dict[str, Any] = field(default_factory=dict)
    variables: tuple[_StitchingVariable, ...] = ()

    def __post_init__(self) -> None:
        if not self.bins:
            raise ValueError("bins is empty.")
        for kind, entries in (("bins", self.bins), ("variables", self.variables)):
            for name, count in Counter(one.name for one in entries).most_common(1):
                if count > 1:
                    raise ValueError(f"{count} {kind} are named {name!r}.")


def read_bins(root: Path, file: str, values: Mapping[str, Any]) -> tuple[StitchingBin, ...]:
    """Return the bins of a stitching file, with its `variables` written out in their selections.

    `values` are the global settings, which fill in placeholders.
    """
    content, defined = load_file(root / file, _StitchingFile, file), dict[str, Expression]()
    for variable in content.variables:
        # A variable whose C++ cannot be parsed stays a plain name, which the producer must define.
        with suppress(ConfigError):
            expression = read_expression(variable.expression, values, ConfigPlace(file))
            defined[variable.name] = expression.substitute(defined.get)

    def selection(part: _Bin) -> str:
        place = ConfigPlace(file, ("bins", part.name))
        written = read_expression(part.selection, values, place)
        try:
            return written.substitute(defined.get).as_cut().text
        except ConfigError as error:
            raise place.error(f"with the variables that it uses, {error}") from None

    return tuple(StitchingBin(part.name, selection(part)) for part in content.bins)


def bin_cross_sections(root: Path, file: str, common: CrossSections) -> dict[str, float]:
    """Return the cross section of each bin in pb, checked against the total and then scaled.

    `common` holds the entries of `crossSectionsFile`, which the stitching file may refer to.
    """
    content, values = load_file(root / file, _StitchingFile, file), {}
    known = CrossSections(
        LayeredEntries(file, content.crossSections, section=("crossSections",)), common
    )
    for part in content.bins:
        place = ConfigPlace(file, ("bins", part.name, "crossSection"))
        values[part.name] = known.value(part.crossSection, place)
        if values[part.name] < 0:
            raise place.error(f"{values[part.name]:g} pb is negative.")
    if content.totalCrossSection is not None:
        place = ConfigPlace(file, ("totalCrossSection",))
        total, summed = known.nonzero(content.totalCrossSection, place), math.fsum(values.values())
        if abs(summed - total) > TOLERANCE * total:
            raise place.error(
                f"it is {total:.6g} pb, but the bins add up to {summed:.6g} pb. "
                f"They must agree within {TOLERANCE:.1%}: is a bin missing?"
            )
    if content.totalCrossSectionScaling is None:
        return values
    place = ConfigPlace(file, ("totalCrossSectionScaling",))
    if (scaling := known.value(content.totalCrossSectionScaling, place)) <= 0:
        raise place.error(f"expected a positive factor, found {scaling:g}.")
    return {name: scaling * value for name, value in values.items()}
