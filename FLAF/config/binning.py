"""Bin edges and blinded ranges, as histograms.yaml writes them."""

import math
import re
from bisect import bisect_left
from collections.abc import Iterable
from fractions import Fraction
from itertools import pairwise
from typing import Any

from FLAF.config.validation import ConfigPlace, convert

MAX_BINS = 10_000

Edges = tuple[float, ...]
Ranges = tuple[tuple[float, float], ...]


def read_edges(written: Any, place: ConfigPlace) -> Edges:
    """Read bin edges from "N|low:high" or a list. They must be finite and strictly increasing."""
    if isinstance(written, list):
        _check_count(len(written) - 1, place)
        edges: Edges = convert(written, Edges, place)
    elif match := re.fullmatch(r"([^|:]+)\|([^|:]+):([^|:]+)", str(written)):
        bins = match[1]
        count = int(bins[:20]) if bins.isdecimal() else convert(bins.strip(), int, place)
        _check_count(count, place)
        low, high = (Fraction(repr(_finite(end, place))) for end in match.groups()[1:])
        # Exact arithmetic makes the fourth edge of "10|0:1" the 0.3 that a cut would have.
        edges = tuple(float(low + (high - low) * step / count) for step in range(count + 1))
    else:
        raise place.error(f'expected "N|low:high" or a list of edges, found {str(written)[:60]!r}.')
    if not all(map(math.isfinite, edges)):
        raise place.error("edges must be finite. Events beyond the last edge are the overflow.")
    for low_edge, high_edge in pairwise(edges):
        if low_edge >= high_edge:
            raise place.error(f"edges must increase, but {high_edge:g} follows {low_edge:g}.")
    return edges


def _finite(text: str, place: ConfigPlace) -> float:
    try:
        if math.isfinite(value := float(text)):
            return value
    except ValueError:
        pass
    raise place.error(f"expected a finite number, found {text[:60]!r}.")


def _check_count(bins: int, place: ConfigPlace) -> None:
    if not 1 <= bins <= MAX_BINS:
        raise place.error(f"expected 1 to {MAX_BINS} bins, found {max(bins, 0)}.")


def on_grid(wanted: Edges, grid: Edges, place: ConfigPlace) -> Edges:
    """Return the edges of `grid` that match `wanted`. They may differ only by rounding."""
    found: list[float] = []
    for edge in wanted:
        above = min(max(bisect_left(grid, edge), 1), len(grid) - 1)
        low, high = grid[above - 1], grid[above]
        nearest = low if edge - low < high - edge else high
        if abs(nearest - edge) > 1e-6 * (high - low) or nearest in found[-1:]:
            raise place.error(
                f"{edge:.10g} is not an edge of x_bins, so a bin would have to be split. "
                f"The nearest edges are {low:.10g} and {high:.10g}."
            )
        found.append(nearest)
    return tuple(found)


def read_ranges(written: Any, place: ConfigPlace) -> Ranges:
    """Read blinded ranges from true, false, [low, high] or a list of such pairs."""
    if written is None or written == []:
        return ()
    if not isinstance(written, list):
        return ((-math.inf, math.inf),) if convert(written, bool, place) else ()
    ranges: Ranges = convert(written if isinstance(written[0], list) else [written], Ranges, place)
    for low, high in ranges:
        if low >= high:
            raise place.error(f"expected [low, high], found [{low:g}, {high:g}].")
    return ranges


def merged_ranges(ranges: Iterable[tuple[float, float]]) -> Ranges:
    """Sort ranges, and join those that touch or overlap."""
    merged: list[tuple[float, float]] = []
    for low, high in sorted(ranges):
        if merged and low <= merged[-1][1]:
            merged[-1] = (merged[-1][0], max(high, merged[-1][1]))
        else:
            merged.append((low, high))
    return tuple(merged)
