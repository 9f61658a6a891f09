"""Hands what our four-vectors do not define themselves to the `vector` library.

Importing `vector` takes time that most analyses need not spend, so this module is imported on
first use.
"""

from collections.abc import Mapping
from typing import Any

import awkward as ak
import vector
from vector.backends.awkward import MomentumArray4D, behavior

from FLAF.physics.events.arrays import adopted, plain


class VectorArray(MomentumArray4D):  # type: ignore[misc]
    """An array of the `vector` library, such as a boost gives, that knows coffea's names too."""

    def delta_r(self, other: Any) -> Any:
        return self.deltaR(_converted(other))

    def delta_r2(self, other: Any) -> Any:
        return self.deltaR2(_converted(other))

    def delta_phi(self, other: Any) -> Any:
        return self.deltaphi(_converted(other))

    @property
    def boostvec(self) -> Any:
        return self.to_beta3()

    @property
    def pvec(self) -> Any:
        return self.to_xyz()


_BEHAVIOR = {**behavior, ("*", "Momentum4D"): VectorArray}


def offers(name: str) -> bool:
    return hasattr(vector.MomentumObject4D, name)


def as_vector(coordinates: Mapping[str, Any]) -> Any:
    """Return an array of `vector` with these coordinates, or one object if they are numbers."""
    if not any(isinstance(one, ak.Array) for one in coordinates.values()):
        return vector.obj(**coordinates)
    return ak.Array(vector.zip(plain(coordinates)), behavior=_BEHAVIOR)


def delegated(attribute: Any) -> Any:
    """Adapt a `vector` attribute: a value is returned, and a method made to take our objects."""
    if not callable(attribute):
        return adopted(attribute)
    return lambda *args, **options: adopted(
        attribute(*map(_converted, args), **{key: _converted(one) for key, one in options.items()})
    )


def _converted(value: Any) -> Any:
    return value.to_vector() if hasattr(type(value), "to_vector") else plain(value)
