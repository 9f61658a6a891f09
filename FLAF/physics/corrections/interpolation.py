"""Evaluates the tables of jet energy uncertainties, which all have one form and the same bins.

An analysis looks each jet up in some thirty of them. Finding its bin is most of the work, so that
is done once for all, and the straight line within the bin is left to numpy.
"""

from collections.abc import Mapping
from functools import lru_cache
from typing import Any

import numpy as np

from FLAF.physics.kernels.lists import Floats, Index

# How the JERC files write a straight line between two points.
LINE = "[0]*max(min(x,[3]),[2])+[1]"


class _SharedBins:
    """Finds bins in two inputs. It caches two results: one for Jet, and one for CorrT1METJet."""

    def __init__(self, outer: tuple[float, ...], inner: tuple[float, ...]) -> None:
        self._outer, self._inner = np.array(outer[1:-1], float), np.array(inner[1:-1], float)
        self._recent: list[tuple[Floats, Floats, Index]] = []

    def find(self, x: Floats, y: Floats) -> Index:
        """Return the number of each point's bin, or of the nearest one."""
        for known_x, known_y, bins in self._recent:
            if np.array_equal(y, known_y) and np.array_equal(x, known_x):
                return bins
        bins = np.searchsorted(self._outer, x, side="right") * (len(self._inner) + 1)
        bins += np.searchsorted(self._inner, y, side="right")
        self._recent = [(x.copy(), y.copy(), bins), *self._recent[:1]]
        return bins


_shared_bins = lru_cache(maxsize=4)(_SharedBins)


class Interpolation:
    """A correction binned in two inputs, with a straight line along the second in each bin."""

    def __init__(self, stored: Mapping[str, Any]) -> None:
        """Raises ValueError for a correction of any other form."""
        outer, formulas = stored["data"], stored.get("generic_formulas") or ()
        rows = _bins_of(outer)
        leaves = [leaf for row in rows for leaf in _bins_of(row)]
        self._inputs = outer["input"], rows[0]["input"]
        lines = {
            index
            for index, formula in enumerate(formulas)
            if (formula["expression"], formula["variables"]) == (LINE, [self._inputs[1]])
        }
        if any((row["input"], row["edges"]) != (self._inputs[1], rows[0]["edges"]) for row in rows):
            raise ValueError("the inner bins differ")
        if not all(isinstance(leaf, dict) and leaf.get("index") in lines for leaf in leaves):
            raise ValueError("not every bin holds a straight line")
        self._parameters = np.array([leaf["parameters"] for leaf in leaves], np.float64).T.copy()
        if len(self._parameters) != 4:
            raise ValueError("a straight line has four parameters")
        self._bins = _shared_bins(tuple(outer["edges"]), tuple(rows[0]["edges"]))
        self._names = [one["name"] for one in stored["inputs"]]

    def evaluate(self, *arguments: Any) -> Floats:
        """Return the values for inputs in the correction's order, from the nearest bin."""
        x, y = (arguments[self._names.index(name)] for name in self._inputs)
        bins = self._bins.find(x, y)
        slope, offset, low, high = (one.take(bins) for one in self._parameters)
        return np.asarray(slope * np.maximum(np.minimum(y, high), low) + offset)


def _bins_of(node: Any) -> list[Any]:
    if (
        not isinstance(node, dict)
        or node["nodetype"] != "binning"
        or isinstance(node["flow"], dict)
    ):
        raise ValueError("not a plain binning")
    edges = node["edges"]
    if not isinstance(edges, list) or len(edges) != len(node["content"]) + 1:
        raise ValueError("not a list of edges around the bins")
    if not (np.diff(np.array(edges, np.float64)) > 0).all():
        raise ValueError("the edges do not ascend")
    return list(node["content"])
