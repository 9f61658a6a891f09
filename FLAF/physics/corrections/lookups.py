"""Looks a correction up for events or objects, and handles input that is out of its range."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import awkward as ak
import numpy as np

from FLAF.errors import AnalysisError
from FLAF.physics.corrections.nodes import is_run
from FLAF.physics.corrections.tables import Correction, CorrectionValues, Inputs, correction_in
from FLAF.physics.events.arrays import SCALARS, Values, adopted, elementwise, numbers_of, plain
from FLAF.physics.kernels.lists import Floats
from FLAF.physics.kernels.numbers import Numbers
from FLAF.physics.producer.view import times_repeated

# In a batch of at least this many shifts, it pays to look up repeated inputs only once.
MANY_SHIFTS = 4


@dataclass(frozen=True)
class Lookup:
    """Evaluates a correction, and clamps, uses a default or raises where it has no value."""

    events: Any
    table: Correction
    clamp: bool = False
    default: float | None = None
    # Values that mark a bin without a measurement here, besides `tables.SENTINELS`.
    sentinels: tuple[float, ...] = ()
    # Whether to count out-of-range input. False if another lookup counts the same objects.
    counted: bool = True
    # Whether an error may suggest `default=`, which only some public functions take.
    offers_default: bool = True

    def __call__(self, inputs: Mapping[str, Any]) -> Any:
        """Return values in the inputs' broadcast shape. A missing object stays missing."""
        if inputs.keys() != self.table.inputs.keys():
            wanted = ", ".join(f"{name}= ({kind})" for name, kind in self.table.inputs.items())
            raise AnalysisError(
                f"The correction {self.table.name!r} takes {wanted}, but the call gives "
                f"{', '.join(inputs) or 'nothing'}."
            )
        texts = {name: value for name, value in inputs.items() if isinstance(value, str)}
        numbers = {name: value for name, value in inputs.items() if name not in texts}

        def at(*contents: Any) -> Floats:
            size, *_ = np.broadcast_shapes(*map(np.shape, contents)) or (len(self.events),)
            flat = (np.broadcast_to(content, size) for content in contents)
            return self.flat(texts | dict(zip(numbers, flat, strict=True)), size)

        if all(isinstance(value, SCALARS) for value in numbers.values()):
            return Values(Numbers(at(*numbers.values())))
        forms = map(numbers_of, numbers.values())
        if all(form is None or form.valid is None for form in forms):
            result = elementwise(at, tuple(numbers.values()))
            if result is not None:
                return Values(result)

        def at_numbers(layouts: Any, **_: Any) -> Any:
            layouts = layouts if isinstance(layouts, list | tuple) else [layouts]
            if all(
                layout.is_unknown or (layout.is_numpy and layout.data.ndim == 1)
                for layout in layouts
            ):
                return ak.contents.NumpyArray(at(*map(ak.to_numpy, layouts)))
            return None

        # Packing removes the objects that a selection has only hidden.
        arrays = map(ak.to_packed, ak.broadcast_arrays(*plain(list(numbers.values()))))
        return adopted(ak.transform(at_numbers, *arrays, numpy_to_regular=True))

    def flat(self, inputs: Inputs, size: int) -> Floats:
        """Evaluate `size` points, given as strings and flat arrays. Extra inputs are ignored."""
        inputs = {name: self._typed(name, inputs[name]) for name in self.table.inputs}
        own_flow = not self.clamp and self.default is None
        locate, repeats = self.counted or not self.clamp, times_repeated(self.events) >= MANY_SHIFTS
        found = self.table.evaluate(inputs, size, locate, own_flow, repeats)
        without_value = found.unusable | found.uncovered
        for sentinel in self.sentinels:
            without_value |= found.values == sentinel
        if not self.clamp and not own_flow:
            without_value |= found.outside
        if without_value.any():
            if self.default is None:
                raise self._no_value(inputs, found, int(without_value.argmax()))
            found.values[without_value] = self.default
        for what, mask in (
            ("default used", without_value),
            ("outside the bins" if own_flow else "clamped", found.outside & ~without_value),
        ):
            if self.counted and mask.any():
                self.events.count(f"{self.table.name}: {what}", mask)
        return found.values

    def _typed(self, name: str, value: Any) -> Any:
        kind = self.table.inputs[name]
        if isinstance(value, str) != (kind == "string"):
            raise AnalysisError(f"The input {name} of {self.table.name!r} must be of type {kind}.")
        if kind == "string":
            # A category's default would answer for a misspelt key, without a word.
            keys = self.table.keys(name)
            for key in () if value in keys else keys:
                if _letters(key) == _letters(value):
                    raise AnalysisError(
                        f"The input {name} of {self.table.name!r} has no value {value!r}. "
                        f"Did you mean {key!r}?"
                    )
            return value
        value = np.asarray(value)
        if kind == "int" and value.dtype.kind == "f" and np.any(value != np.floor(value)):
            raise AnalysisError(f"The input {name} of {self.table.name!r} must be whole numbers.")
        return np.asarray(value, np.int64 if kind == "int" else np.float64)

    def _no_value(self, inputs: Inputs, found: CorrectionValues, index: int) -> AnalysisError:
        where = ", ".join(
            f"{name} = {one if isinstance(one, str) else format(one[index], '.6g')}"
            for name, one in inputs.items()
        )
        remedies = ["leave such objects out", "pass default=NUMBER"] if self.offers_default else []
        if not found.uncovered[index]:
            fault = f"gives {found.values[index]:g} at {where}, which is not a measured value"
        elif any(map(is_run, inputs)) and self._lacks_run(inputs, index):
            fault = f"does not cover the run at {where}, and a run number is never clamped"
            remedies = ["use the file and the tag of this era's data"]
        else:
            fault = f"does not cover {where}"
            remedies.append("pass clamp=True for the nearest bin")
        advice = f" You can {', or '.join(remedies)}." if remedies else ""
        return AnalysisError(f"The correction {self.table.name!r} {fault}.{advice}")

    def _lacks_run(self, inputs: Inputs, index: int) -> bool:
        point = {
            name: one if isinstance(one, str) else one[[index]] for name, one in inputs.items()
        }
        return bool(self.table.evaluate(point, 1, locate=False, own_flow=False).uncovered[0])


def _letters(key: str) -> str:
    return key.casefold().replace("_", "").strip()


def lookup(
    events: Any,
    file: str | Path,
    name: str | None = None,
    /,
    *,
    clamp: bool = False,
    default: float | None = None,
    **inputs: Any,
) -> Any:
    """Evaluate any correction of a correctionlib file.

    Args:
        events: The function's `events`.
        file: The file's path from the analysis folder.
        name: The correction; it can be left out if the file has only one.
        clamp: Take the nearest bin for input outside the bins, except for a run number. With
            neither this nor `default`, the file's `flow` decides. Such input is always counted.
        default: The value for NaN input and sentinels such as -999, which are otherwise errors.
            Without `clamp`, it is also the value outside the bins.
        inputs: The inputs, by the names that the file has for them.

    Returns:
        The values, per event or per object as the inputs are.
    """
    return Lookup(events, correction_in(events, file, name), clamp, default)(inputs)
