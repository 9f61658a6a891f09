"""Four-vector formulas in ufuncs only, so that they serve numpy and awkward arrays alike.

The conventions are those of the `vector` library: a space-like vector has a negative mass.
"""

from collections.abc import Callable, Container
from itertools import product
from operator import itemgetter
from typing import Any

import numpy as np

Formula = Callable[[Any], Any]


def delta_phi(first: Any, second: Any) -> Any:
    """Return `first - second`, wrapped into [-pi, pi)."""
    difference = first - second
    # Unlike the remainder, this is quick and leaves a difference within range exactly as it is.
    return difference - 2 * np.pi * np.floor(difference / (2 * np.pi) + 0.5)


def delta_r2(eta1: Any, phi1: Any, eta2: Any, phi2: Any) -> Any:
    eta, phi = eta1 - eta2, delta_phi(phi1, phi2)
    return eta * eta + phi * phi


def delta_r(eta1: Any, phi1: Any, eta2: Any, phi2: Any) -> Any:
    return np.sqrt(delta_r2(eta1, phi1, eta2, phi2))


def _sinh(x: Any) -> Any:
    # Several times faster than np.sinh, and its absolute error near zero is 1e-16.
    growth = np.exp(x)
    return 0.5 * (growth - 1 / growth)


def _cos(tangent: Any) -> Any:
    return 2 / (1 + tangent * tangent) - 1


def _sin(tangent: Any) -> Any:
    return 2 * tangent / (1 + tangent * tangent)


def _mass_from_energy(v: Any) -> Any:
    square = v.energy * v.energy - v.p2
    return np.copysign(np.sqrt(np.abs(square)), square)


def massless(v: Any) -> Any:
    """Return a mass of zero, for objects such as photons that have no mass branch."""
    return 0.0 * np.abs(v.eta)


_MASSES = ("mass", "M", "m")
# For each quantity its formulas, each with the field that it needs. The first that fits is used.
_FORMULAS: dict[str, list[tuple[str | None, Formula]]] = {
    # numpy vectorises the tangent but not sine or cosine, and this one call gives both to 1e-15.
    "tan_half_phi": [(None, lambda v: np.tan(0.5 * v.phi))],
    "px": [(None, lambda v: v.pt * _cos(v.tan_half_phi))],
    "py": [(None, lambda v: v.pt * _sin(v.tan_half_phi))],
    "pz": [("eta", lambda v: v.pt * _sinh(v.eta))],
    "pt": [(None, lambda v: np.sqrt(v.px * v.px + v.py * v.py))],
    "phi": [(None, lambda v: np.arctan2(v.py, v.px))],
    # The floor gives eta = 0, not NaN, to the sum of no objects.
    "eta": [("pz", lambda v: np.arcsinh(v.pz / np.maximum(v.pt, 1e-150)))],
    "p2": [
        ("px", lambda v: v.px * v.px + v.py * v.py + v.pz * v.pz),
        (None, lambda v: v.pt * v.pt + v.pz * v.pz),
    ],
    "p": [(None, lambda v: np.sqrt(v.p2))],
    "rapidity": [(None, lambda v: 0.5 * np.log((v.energy + v.pz) / (v.energy - v.pz)))],
    "energy": [
        *((name, itemgetter(name)) for name in ("E", "e")),
        (None, lambda v: np.sqrt(np.maximum(v.p2 + v.mass * np.abs(v.mass), 0.0))),
    ],
    "mass": [
        *((name, itemgetter(name)) for name in _MASSES),
        *((name, _mass_from_energy) for name in ("energy", "E", "e")),
        (None, massless),
    ],
}
# Pairs of fields of which the first follows from the second, so that they can disagree.
_REDUNDANT = (*product(("px", "py"), ("pt", "phi")), ("pz", "eta"), *product(["energy"], _MASSES))
# What coffea calls the Cartesian components.
CARTESIAN = {"px": "x", "py": "y", "pz": "z", "energy": "t"}
#: The fields that a formula may use, or whose presence decides which formula applies.
COORDINATES = frozenset([*_FORMULAS, *_MASSES, "E", "e", *CARTESIAN.values()])


def has_momentum(fields: Container[str]) -> bool:
    return ("pt" in fields and "phi" in fields) or ("px" in fields and "py" in fields)


def formula_for(name: str, fields: Container[str]) -> Formula | None:
    """Return the function that computes `name` from a four-vector with `fields`, or None.

    The fields x, y, z and t are taken as momentum only if no other fields give it: for a secondary
    vertex they are its position.
    """
    if "x" in fields and not has_momentum(fields):
        if CARTESIAN.get(name, "") in fields:
            return itemgetter(CARTESIAN[name])
        fields = {
            *(one for one in COORDINATES if one in fields),
            *(ours for ours, theirs in CARTESIAN.items() if theirs in fields),
        }
    formulas = _FORMULAS.get(name, ())
    return next((one for needed, one in formulas if needed is None or needed in fields), None)


def contradiction(v: Any, fields: Container[str]) -> tuple[str, str] | None:
    """Return two redundant fields, such as px and pt, that disagree beyond rounding; or None."""
    for name, other in _REDUNDANT:
        if name in fields and other in fields:
            given = np.abs(v[name]) if name == "energy" else v[name]
            # A pt that is not positive marks a missing object.
            with np.errstate(all="ignore"):
                apart = np.abs(_FORMULAS[name][-1][1](v) - given) > 1e-4 * (np.abs(given) + v.pt)
            if np.any(apart & (v.pt > 0)):
                return name, other
    return None
