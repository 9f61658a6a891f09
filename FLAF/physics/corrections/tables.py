"""Evaluates a correctionlib file, and tells which inputs lie outside its bins.

Each correction is first evaluated at the nearest bin. Points outside the bins are found from each
input's range or, if that varies from bin to bin, by a copy of the correction that is 1 outside.
The file's `flow`, its rule for such points, is then applied to them alone.
"""

import gzip
import json
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property, lru_cache, reduce
from pathlib import Path
from typing import Any

import correctionlib
import numpy as np

from FLAF.errors import AnalysisError, ConfigError, suggest
from FLAF.garbage import without_collecting
from FLAF.physics.corrections import nodes
from FLAF.physics.corrections.interpolation import Interpolation
from FLAF.physics.corrections.repeats import distinct_points
from FLAF.physics.kernels.caching import cached_method
from FLAF.physics.kernels.lists import Array, Floats, Mask

# What files put in a bin that has no measurement.
SENTINELS = (-99.0, -999.0, -9999.0, -99999.0, 999.0, 9999.0, 99999.0)

OPERATIONS: dict[str, Callable[[Any, Any], Any]] = {
    "+": np.add,
    "*": np.multiply,
    "/": np.divide,
    "last": lambda _, new: new,
}

# By input name: a string, or a flat array.
Inputs = Mapping[str, Any]


@dataclass(frozen=True)
class CorrectionValues:
    """The values of a correction, and masks of the points with a bad or out-of-range input."""

    values: Floats
    #: Outside the bins. The value is that of the nearest bin, or what the file's flow gives.
    outside: Mask
    #: Outside the bins and without a value: the file's flow gives none, or the run is unknown.
    uncovered: Mask
    #: NaN, infinite or a sentinel.
    unusable: Mask


class Correction(ABC):
    """A correction of a file, simple or compound. `tree` holds its nodes."""

    def __init__(self, stored: dict[str, Any], tree: Any) -> None:
        self.name: str = stored["name"]
        #: The type of each input: "real", "int" or "string".
        self.inputs: dict[str, str] = {one["name"]: one["type"] for one in stored["inputs"]}
        self._stored, self._tree = stored, tree

    @abstractmethod
    def evaluate(
        self, inputs: Inputs, size: int, locate: bool, own_flow: bool, repeats: bool = False
    ) -> CorrectionValues:
        """Look up `size` points.

        Args:
            locate: Whether to fill the mask `outside`, which can take a second evaluation.
            own_flow: Whether points outside the bins get what the file says, or the nearest bin.
            repeats: Whether many points are likely to be alike, as under a batch of shifts.
        """

    @cached_method
    def keys(self, name: str) -> list[Any]:
        """Return the values that the file lists for the input `name`, such as "up" and "down"."""
        categories = (one for one in nodes.all_nodes(self._tree) if one["nodetype"] == "category")
        items = (item for one in categories if one["input"] == name for item in one["content"])
        return list(dict.fromkeys(item["key"] for item in items))

    def describe_keys(self, name: str) -> str:
        return f"{name} is one of {', '.join(map(repr, self.keys(name)))}."

    def require_variation(self, name: str, key: str) -> None:
        """Refuse a variation that the file does not list: a category's default would hide that."""
        if (keys := self.keys(name)) and key not in keys:
            raise AnalysisError(
                f"The correction {self.name!r} has no variation {key!r}.{suggest(key, keys)} "
                f"Its input {self.describe_keys(name)}"
            )


class CorrectionTable(Correction):
    """A correction that is not compound: one tree of bins, categories and formulas."""

    def __init__(self, stored: dict[str, Any]) -> None:
        super().__init__(stored, stored["data"])
        try:
            self._clamped: Any = Interpolation(stored)
        except ValueError:
            self._clamped = self._compiled("clamped")
        self._ranges = nodes.common_ranges(self._tree)

    @cached_property
    def _edges(self) -> dict[str, list[float]]:
        return nodes.edges_by_input([self._tree, self._stored.get("generic_formulas")])

    @cached_method
    def _compiled(self, form: nodes.Form) -> Any:
        stored = {**self._stored, "data": nodes.rewritten(self._tree, form)}
        text = json.dumps({"schema_version": 2, "corrections": [stored]})
        return correctionlib.CorrectionSet.from_string(text)[self.name]

    def evaluate(
        self, inputs: Inputs, size: int, locate: bool, own_flow: bool = False, repeats: bool = False
    ) -> CorrectionValues:
        arguments = [inputs[name] for name in self.inputs]
        arrays = {name: inputs[name] for name in self.inputs if not isinstance(inputs[name], str)}
        known = np.ones(size, np.bool_)
        for array in arrays.values():
            if array.dtype.kind == "f":
                known &= ~np.isnan(array)
        if repeats and arrays and size and known.all():
            points, places = distinct_points(arrays, self._edges)
            fewer = {**inputs, **{name: values.take(points) for name, values in arrays.items()}}
            found = self.evaluate(fewer, len(points), locate, own_flow)
            return CorrectionValues(**{name: one.take(places) for name, one in vars(found).items()})

        def fill(result: Array, correction: Any, mask: Mask) -> None:
            where: Any = slice(None) if mask.all() else mask
            points = (one if isinstance(one, str) else one[where] for one in arguments)
            try:
                if mask.any():
                    result[where] = correction.evaluate(*points)
            except (IndexError, RuntimeError, ValueError) as error:
                keys = "".join(f" {self.describe_keys(n)}" for n in self.inputs if self.keys(n))
                raise AnalysisError(f"The correction {self.name!r}: {error}.{keys}") from None

        values = np.full(size, np.nan)
        outside, uncovered = np.zeros(size, np.bool_), np.zeros(size, np.bool_)
        fill(values, self._clamped, known)
        if locate and self._ranges is None:
            fill(outside, self._compiled("outside"), known)
        for name, low, high in self._ranges if locate and self._ranges else ():
            outside |= known & ((inputs[name] < low) | (inputs[name] >= high))
        if any(map(nodes.is_run, self.inputs)):
            fill(uncovered, self._compiled("unknown run"), known)
        if own_flow and outside.any():
            fill(values, self._compiled("own flow"), outside)
            uncovered |= outside & np.isin(values, (nodes.NO_VALUE, *SENTINELS))
            values[uncovered] = np.nan
        unusable = ~(np.abs(values) < min(map(abs, SENTINELS)))
        if unusable.any():
            unusable = ~np.isfinite(values) | np.isin(values, SENTINELS)
        return CorrectionValues(values, outside, uncovered, unusable)


class CompoundCorrection(Correction):
    """A chain of simple corrections, each of which may change the inputs of those after it."""

    def __init__(self, stored: dict[str, Any], parts: list[dict[str, Any]]) -> None:
        super().__init__(stored, [part["data"] for part in parts])
        self._tables = list(map(CorrectionTable, parts))

    def evaluate(
        self, inputs: Inputs, size: int, locate: bool, own_flow: bool, repeats: bool = False
    ) -> CorrectionValues:
        inputs = dict(inputs)
        steps = []
        for table in self._tables:
            steps.append(table.evaluate(inputs, size, locate, own_flow, repeats))
            for name in self._stored["inputs_update"]:
                inputs[name] = OPERATIONS[self._stored["input_op"]](inputs[name], steps[-1].values)
        return CorrectionValues(
            reduce(OPERATIONS[self._stored["output_op"]], (step.values for step in steps)),
            np.logical_or.reduce([step.outside for step in steps]),
            np.logical_or.reduce([step.uncovered for step in steps]),
            np.logical_or.reduce([step.unusable for step in steps]),
        )


class CorrectionFile:
    """The corrections of one file, each compiled on first use."""

    def __init__(self, path: Path) -> None:
        self._path = path
        try:
            with (
                (gzip.open if path.suffix == ".gz" else open)(path, "rb") as file,
                without_collecting(),
            ):
                stored = json.load(file)
            self._simple = {one["name"]: one for one in stored["corrections"]}
            self._compound = {one["name"]: one for one in stored.get("compound_corrections") or ()}
        except (OSError, EOFError, ValueError, KeyError, TypeError) as error:
            raise ConfigError(
                f"{path} cannot be read as a correctionlib file, .json or .json.gz: {error!r}"
            ) from error
        self.names = (*self._simple, *self._compound)

    def get(self, name: str | None) -> Correction:
        """Return the correction of that name. None stands for the only one in the file."""
        if name is None and len(self.names) == 1:
            name = self.names[0]
        if name is None or name not in self.names:
            known = f" It has {', '.join(self.names[:20])}{', ...' * (len(self.names) > 20)}."
            fault = "needs the name of a correction" if name is None else f"has no {name!r}"
            raise AnalysisError(f"{self._path} {fault}.{suggest(name or '', self.names) or known}")
        return self._built(name)

    @cached_method
    def _built(self, name: str) -> Correction:
        try:
            if name in self._simple:
                return CorrectionTable(self._simple[name])
            stored = self._compound[name]
            return CompoundCorrection(stored, [self._simple[part] for part in stored["stack"]])
        except (RuntimeError, KeyError, TypeError) as error:
            raise ConfigError(
                f"{name!r} in {self._path} is not a valid correction: {error!r}. "
                "`correction validate FILE` tells more."
            ) from error


@lru_cache(maxsize=32)
def _load(path: Path, stamp: tuple[int, ...]) -> CorrectionFile:
    return CorrectionFile(path)


def correction_in(events: Any, file: str | Path, name: str | None) -> Correction:
    """Return a correction. Its file is parsed once per process, and again if it changes."""
    # Going through `events.file` puts the file in the fingerprint.
    path = Path(events.file(file))
    status = path.stat()
    stamp = status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns
    return _load(path.absolute(), stamp).get(name)
