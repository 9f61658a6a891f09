"""Evaluates a correctionlib file, and tells which inputs lie outside its bins.

Each correction is compiled clamped. What lies outside is told from the range of each input or,
where the bins form no box, by a second compiled correction that is 1 outside and 0 inside. Only for
those inputs is the file's own `flow` consulted.
"""

import gzip
import json
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any, Literal

import correctionlib
import numpy as np
from numpy.typing import NDArray

from FLAF.errors import AnalysisError, ConfigError, suggest
from FLAF.physics.corrections.interpolation import Interpolation
from FLAF.physics.corrections.repeats import distinct_points, edges_by_input
from FLAF.physics.events.nanoaod import no_collection

# What files put in a bin that has no measurement.
SENTINELS = (-99.0, -999.0, -9999.0, -99999.0, 999.0, 9999.0, 99999.0)
# Stands for the flow "error" in a compiled correction, which would otherwise raise for all inputs.
_NO_VALUE = -9.87e30
# The names of an input that is a run number, in lower case and without underscores.
RUN_INPUTS = ("run", "runnumber", "runnb")

OPERATIONS: dict[str, Callable[[Any, Any], Any]] = {
    "+": np.add,
    "*": np.multiply,
    "/": np.divide,
    "last": lambda _, new: new,
}

# By input name: a string, or a flat array.
Inputs = Mapping[str, Any]


@dataclass(frozen=True)
class Evaluated:
    """The values of a correction, and masks of the points with a bad or out-of-range input."""

    values: NDArray[np.float64]
    #: Outside the bins. The value is that of the nearest bin, or what the file's flow gives.
    outside: NDArray[np.bool_]
    #: Outside the bins and without a value: the file's flow gives none, or the run is unknown.
    uncovered: NDArray[np.bool_]
    #: NaN, infinite or a sentinel.
    unusable: NDArray[np.bool_]


class CorrectionTable:
    """One correction."""

    def __init__(self, stored: dict[str, Any]) -> None:
        self.name: str = stored["name"]
        # The type of each input: "real", "int" or "string".
        self.inputs: dict[str, str] = {one["name"]: one["type"] for one in stored["inputs"]}
        self._stored, self._data = stored, stored["data"]
        self._keys: dict[str, list[Any]] = {}
        self._box: frozenset[tuple[str, float, float]] | None
        try:
            self._clamped: Any = Interpolation(stored)
            self._box = self._clamped.box
        except ValueError:
            self._clamped = self._compiled("clamped")
            self._box = _box(self._data)

    @cached_property
    def _outside(self) -> Any:
        return self._compiled("outside")

    @cached_property
    def _own_flow(self) -> Any:
        return self._compiled("own flow")

    @cached_property
    def _unknown_run(self) -> Any:
        return self._compiled("unknown run") if any(map(is_run, self.inputs)) else None

    @cached_property
    def _edges(self) -> dict[str, list[float]]:
        return edges_by_input(_nodes([self._data, self._stored.get("generic_formulas")]))

    def _compiled(self, form: "_Form") -> Any:
        return _compile({**self._stored, "data": _rewrite(self._data, form)})

    def evaluate(
        self, inputs: Inputs, size: int, locate: bool, own_flow: bool = False, repeats: bool = False
    ) -> Evaluated:
        """Look up `size` points.

        Args:
            locate: False marks nothing as outside, which can save a second evaluation.
            own_flow: Whether points outside the bins get what the file says, or the nearest bin.
            repeats: Whether many points are likely to be alike, as under a batch of shifts.
        """
        arguments = [inputs[name] for name in self.inputs]
        known = np.ones(size, np.bool_)
        for argument in arguments:
            if not isinstance(argument, str) and argument.dtype.kind == "f":
                known &= ~np.isnan(argument)
        arrays = {name: inputs[name] for name in self.inputs if not isinstance(inputs[name], str)}
        if repeats and arrays and size and known.all():
            points, places = distinct_points(arrays, self._edges)
            fewer = {**inputs, **{name: values.take(points) for name, values in arrays.items()}}
            found = self.evaluate(fewer, len(points), locate, own_flow)
            return Evaluated(**{name: one.take(places) for name, one in vars(found).items()})

        def fill(result: NDArray[Any], correction: Any, mask: NDArray[np.bool_]) -> None:
            where: Any = slice(None) if mask.all() else mask
            points = (one if isinstance(one, str) else one[where] for one in arguments)
            try:
                if mask.any():
                    result[where] = correction.evaluate(*points)
            except (IndexError, RuntimeError, ValueError) as error:
                keys = "".join(
                    f" {name} is one of {', '.join(map(repr, self.keys(name)))}."
                    for name in self.inputs
                    if self.keys(name)
                )
                raise AnalysisError(f"The correction {self.name!r}: {error}.{keys}") from None

        values = np.full(size, np.nan)
        outside, uncovered = np.zeros(size, np.bool_), np.zeros(size, np.bool_)
        fill(values, self._clamped, known)
        if locate and self._box is None:
            fill(outside, self._outside, known)
        for name, low, high in self._box if locate and self._box else ():
            outside |= known & ((inputs[name] < low) | (inputs[name] >= high))
        if self._unknown_run is not None:
            fill(uncovered, self._unknown_run, known)
        if own_flow and outside.any():
            fill(values, self._own_flow, outside)
            uncovered |= outside & np.isin(values, (_NO_VALUE, *SENTINELS))
            values[uncovered] = np.nan
        unusable = ~(np.abs(values) < min(map(abs, SENTINELS)))
        if unusable.any():
            unusable = ~np.isfinite(values) | np.isin(values, SENTINELS)
        return Evaluated(values, outside, uncovered, unusable)

    def keys(self, name: str) -> list[Any]:
        """Return the values that the categories over this input list."""
        if name not in self._keys:
            nodes = (node for node in _nodes(self._data) if node["nodetype"] == "category")
            items = (item for node in nodes if node["input"] == name for item in node["content"])
            self._keys[name] = list(dict.fromkeys(item["key"] for item in items))
        return self._keys[name]


class Stack:
    """A compound correction: each table may change the inputs of those after it."""

    def __init__(self, stored: dict[str, Any], tables: list[CorrectionTable]) -> None:
        self.name: str = stored["name"]
        self.inputs: dict[str, str] = {one["name"]: one["type"] for one in stored["inputs"]}
        self.tables = tables
        self._stored = stored

    def evaluate(
        self, inputs: Inputs, size: int, locate: bool, own_flow: bool, repeats: bool = False
    ) -> Evaluated:
        inputs = dict(inputs)
        steps = []
        for table in self.tables:
            steps.append(table.evaluate(inputs, size, locate, own_flow, repeats))
            for name in self._stored["inputs_update"]:
                inputs[name] = OPERATIONS[self._stored["input_op"]](inputs[name], steps[-1].values)
        values = steps[0].values
        for step in steps[1:]:
            values = OPERATIONS[self._stored["output_op"]](values, step.values)
        return Evaluated(
            values,
            np.logical_or.reduce([step.outside for step in steps]),
            np.logical_or.reduce([step.uncovered for step in steps]),
            np.logical_or.reduce([step.unusable for step in steps]),
        )

    def keys(self, name: str) -> list[Any]:
        return list(dict.fromkeys(key for table in self.tables for key in table.keys(name)))


class CorrectionFile:
    """The corrections of one file, each compiled on first use."""

    def __init__(self, path: Path) -> None:
        self._path = path
        try:
            with (gzip.open if path.suffix == ".gz" else open)(path, "rb") as file, no_collection():
                stored = json.load(file)
            self._simple = {one["name"]: one for one in stored["corrections"]}
            self._compound = {one["name"]: one for one in stored.get("compound_corrections") or ()}
        except (OSError, EOFError, ValueError, KeyError, TypeError) as error:
            raise ConfigError(
                f"{path} cannot be read as a correctionlib file, .json or .json.gz: {error!r}"
            ) from error
        self.names = (*self._simple, *self._compound)
        self._compiled: dict[str, CorrectionTable | Stack] = {}

    def get(self, name: str | None) -> CorrectionTable | Stack:
        """Return the correction of that name. None stands for the only one in the file."""
        if name is None and len(self.names) == 1:
            name = self.names[0]
        if name is None or name not in self.names:
            known = f" It has {', '.join(self.names[:20])}{', ...' * (len(self.names) > 20)}."
            fault = "needs the name of a correction" if name is None else f"has no {name!r}"
            raise AnalysisError(f"{self._path} {fault}.{suggest(name or '', self.names) or known}")
        if name not in self._compiled:
            try:
                self._compiled[name] = self._build(name)
            except (RuntimeError, KeyError, TypeError) as error:
                raise ConfigError(
                    f"{name!r} in {self._path} is not a valid correction: {error!r}. "
                    "`correction validate FILE` tells more."
                ) from error
        return self._compiled[name]

    def _build(self, name: str) -> CorrectionTable | Stack:
        if name in self._simple:
            return CorrectionTable(self._simple[name])
        stored = self._compound[name]
        return Stack(stored, [CorrectionTable(self._simple[part]) for part in stored["stack"]])


def load(path: Path | str) -> CorrectionFile:
    """Return a correction file. It is parsed once per process, and again if it changes."""
    status = Path(path).stat()
    stamp = status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns
    return _load(Path(path).absolute(), stamp)


@lru_cache(maxsize=32)
def _load(path: Path, stamp: tuple[int, ...]) -> CorrectionFile:
    return CorrectionFile(path)


def _compile(stored: dict[str, Any]) -> Any:
    text = json.dumps({"schema_version": 2, "corrections": [stored]})
    return correctionlib.CorrectionSet.from_string(text)[stored["name"]]


def is_run(name: str) -> bool:
    """Tell whether an input of this name is a run number."""
    return name.lower().replace("_", "") in RUN_INPUTS


# The first two give the correction's values. The others are 1 where they apply, and 0 elsewhere.
_Form = Literal["clamped", "own flow", "outside", "unknown run"]


def _rewrite(node: Any, form: _Form) -> Any:
    """Return a node of a correction in one of the forms that are compiled."""
    kind = node["nodetype"] if isinstance(node, dict) else None
    if kind in ("binning", "multibinning"):
        for name, low, high in _ranges(node) if form == "unknown run" else ():
            if is_run(name):
                edges = [max(low, -1e30), min(high, 1e30)]
                one_bin = {"edges": edges, "content": [0.0], "flow": 1.0}
                return {"nodetype": "binning", "input": name, **one_bin}
        flow = node["flow"]
        if isinstance(flow, dict):
            # A formula or a table continues the bins, so nothing lies outside them.
            flow = _rewrite(flow, form)
        elif form == "own flow":
            flow = _NO_VALUE if flow == "error" else _as_floats(flow)
        else:
            flow = 1.0 if form == "outside" else "clamp"
        content = [_rewrite(one, form) for one in node["content"]]
        return {**node, "edges": _as_floats(node["edges"]), "content": content, "flow": flow}
    if kind == "category":
        items = [{**item, "value": _rewrite(item["value"], form)} for item in node["content"]]
        default = None if node.get("default") is None else _rewrite(node["default"], form)
        return {**node, "content": items, "default": default}
    if kind == "transform":
        return {**node, "content": _rewrite(node["content"], form)}
    return _as_floats(node) if form in ("clamped", "own flow") else 0.0


def _ranges(node: dict[str, Any]) -> Iterator[tuple[str, float, float]]:
    """Yield each input of a binning with its two outer edges."""
    several = node["nodetype"] == "multibinning"
    names, axes = (node["inputs"], node["edges"]) if several else ([node["input"]], [node["edges"]])
    for name, edges in zip(names, axes, strict=True):
        low, high = (
            (edges["low"], edges["high"]) if isinstance(edges, dict) else (edges[0], edges[-1])
        )
        yield name, float(low), float(high)


def _box(node: Any) -> frozenset[tuple[str, float, float]] | None:
    """Return each binned input with its two outer edges; None if they differ from bin to bin."""
    kind = node["nodetype"] if isinstance(node, dict) else None
    own = []
    if kind == "category":
        children = [item["value"] for item in node["content"]]
        children += [] if node.get("default") is None else [node["default"]]
    elif kind in ("binning", "multibinning") and not isinstance(node["flow"], dict):
        children, own = node["content"], list(_ranges(node))
    else:
        return None if kind in ("binning", "multibinning", "transform") else frozenset()
    boxes = set(map(_box, children))
    inner = boxes.pop() if len(boxes) == 1 else None
    return None if inner is None else inner.union(own)


def _as_floats(value: Any) -> Any:
    """Turn integers into floats: correctionlib refuses a hand-written 20 in place of 20.0."""
    if isinstance(value, list):
        return [_as_floats(one) for one in value]
    return float(value) if isinstance(value, int) else value


def _nodes(node: Any) -> Iterator[dict[str, Any]]:
    if isinstance(node, dict) and "nodetype" in node:
        yield node
    if isinstance(node, dict | list):
        for child in node.values() if isinstance(node, dict) else node:
            yield from _nodes(child)
