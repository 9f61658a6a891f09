"""Stitching files: the bins of phase space that overlapping samples share."""

import math
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from FLAF.config.cross_sections import CrossSections
from FLAF.config.cuts import read_expression
from FLAF.config.records import StitchingBin
from FLAF.config.validation import Place, load_file

#: How far the bins' sum may be from the total: room for rounding, none for a missing bin.
TOLERANCE = 1e-3


@dataclass(frozen=True)
class _Bin:
    name: str
    selection: str | bool
    crossSection: float | str


@dataclass(frozen=True)
class _File:
    bins: tuple[_Bin, ...]
    totalCrossSection: float | str | None = None

    def __post_init__(self) -> None:
        if not self.bins:
            raise ValueError("bins is empty.")
        name, count = Counter(part.name for part in self.bins).most_common(1)[0]
        if count > 1:
            raise ValueError(f"{count} bins are named {name!r}.")


def read_bins(root: Path, file: str, values: Mapping[str, Any]) -> tuple[StitchingBin, ...]:
    return tuple(
        StitchingBin(
            part.name,
            read_expression(part.selection, values, Place(file, ("bins", part.name))).as_cut().text,
        )
        for part in load_file(root / file, _File, file).bins
    )


def bin_cross_sections(root: Path, file: str, known: CrossSections) -> dict[str, float]:
    content, values = load_file(root / file, _File, file), {}
    for part in content.bins:
        place = Place(file, ("bins", part.name, "crossSection"))
        values[part.name] = known.value(part.crossSection, place)
        if values[part.name] < 0:
            raise place.error(f"{values[part.name]:g} pb is negative.")
    if content.totalCrossSection is not None:
        place = Place(file, ("totalCrossSection",))
        total, summed = known.nonzero(content.totalCrossSection, place), math.fsum(values.values())
        if abs(summed - total) > TOLERANCE * total:
            raise place.error(
                f"it is {total:.6g} pb, but the bins add up to {summed:.6g} pb. "
                f"They must agree within {TOLERANCE:.1%}: is a bin missing?"
            )
    return values
