"""Collections of objects, their four-vector behaviour, and the selection tools."""

import operator
import sys
from collections.abc import Callable
from dataclasses import replace
from functools import cached_property
from typing import Any

import awkward as ak
import numpy as np

from FLAF.errors import AnalysisError, suggest
from FLAF.physics.events import functions  # noqa: F401  (registers the fast paths)
from FLAF.physics.events.arrays import FlatBacked, Values, adopted, numbers_of, picked, plain
from FLAF.physics.events.branches import is_trigger
from FLAF.physics.events.layouts import PARTICLE, is_particle, records_layout
from FLAF.physics.events.probing import refuse_probe
from FLAF.physics.events.records import Records
from FLAF.physics.kernels import kinematics, matching
from FLAF.physics.kernels.lists import Pick, pick_nth
from FLAF.physics.kernels.numbers import Numbers, both_valid

SYNONYMS = {"E": "energy", "e": "energy", "M": "mass", "m": "mass"}


class FourVector:
    """For records with pt and phi, or px and py. What is not defined here, `vector` provides."""

    fields: list[str]
    # This makes an array on the left of an operator leave the operation to the methods here.
    __array_ufunc__: Any = None

    def __getitem__(self, where: Any) -> Any:
        return super().__getitem__(where)  # type: ignore[misc]

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        fields = self.fields
        if name in fields:
            return self[name]
        if is_particle(fields):
            if name in SYNONYMS:
                return getattr(self, SYNONYMS[name])
            if (formula := kinematics.formula_for(name, fields)) is not None:
                return self._derived(name, formula)
            if name == "p4":
                return _as_vector(self)
            if name not in ("eta", "pz") and _vector_offers(name):
                return _delegated(getattr(_as_vector(self), name))
        return self._missing(name)

    def __add__(self, other: Any) -> Any:
        return _combined(operator.add, self, other)

    def __radd__(self, other: Any) -> Any:
        # Python's sum() starts from zero.
        return self if isinstance(other, int) and not other else self + other

    def __sub__(self, other: Any) -> Any:
        return _combined(operator.sub, self, other)

    def __mul__(self, factor: Any) -> Any:
        scaled = {name: getattr(self, name) for name in _summed_fields(self)}
        return _particles({k: v if k == "charge" else v * factor for k, v in scaled.items()})

    __rmul__ = __mul__

    def __truediv__(self, divisor: Any) -> Any:
        return self * (1 / divisor)

    def __neg__(self) -> Any:
        return self * -1

    def sum(self, axis: int = -1) -> Any:
        """The four-vector sum of each event's objects, with their total charge."""
        return _particles({n: ak.sum(getattr(self, n), axis=axis) for n in _summed_fields(self)})

    def delta_phi(self, other: Any) -> Any:
        """This phi minus the other's, in [-pi, pi)."""
        return kinematics.delta_phi(self.phi, other.phi)

    def delta_r(self, other: Any) -> Any:
        """The distance in eta and phi, object by object."""
        return np.sqrt(kinematics.delta_r2(self.eta, self.phi, other.eta, other.phi))

    deltaphi = delta_phi
    deltaR = delta_r

    def sorted_by(self, field: str = "pt", *, ascending: bool = False) -> Any:
        """Each event's objects in order of a field, the highest first."""
        return self[ak.argsort(getattr(self, field), ascending=ascending)]

    def nth(self, position: int) -> Any:
        """Each event's object at `position`, or None where there are too few."""
        if isinstance(self, FlatBacked) and self._flat.lists is not None:
            return picked(self, pick_nth(self._flat.lists, position))
        return ak.firsts(self[:, position : position + 1 or None])

    def min_delta_r(self, others: Any) -> Any:
        """Each object's distance to the nearest of its event's `others`; infinite without any."""
        eta, phi = _directions(self)
        distance, _ = matching.nearest(eta, phi, *_directions(others, len(eta)))
        return Values(Numbers(distance, eta.lists, eta.valid))

    def far_from(self, *others: Any, dr: float = 0.4) -> Any:
        """A mask of the objects that are more than `dr` from every object in all of `others`."""
        mask = self.min_delta_r(others[0]) > dr
        return mask & self.far_from(*others[1:], dr=dr) if others[1:] else mask

    def matched_to(self, others: Any, *, dr: float) -> Any:
        """A mask of the objects that have one of `others` closer than `dr`."""
        return self.min_delta_r(others) < dr

    def nearest(self, others: Any, *, dr: float = np.inf) -> Any:
        """For each object the nearest of `others`, or None if none is closer than `dr`."""
        eta, phi = _directions(self)
        other_eta, other_phi = _directions(others, len(eta))
        distance, slots = matching.nearest(eta, phi, other_eta, other_phi)
        found = distance < dr if eta.valid is None else (distance < dr) & eta.valid
        if isinstance(others, FlatBacked):
            return picked(others, Pick(slots, eta.lists, found))
        content = others if other_eta.lists is None else ak.flatten(others)
        matches = content[ak.mask(slots, found)]
        return matches if eta.lists is None else ak.unflatten(matches, eta.lists.counts)

    def _derived(self, name: str, formula: kinematics.Formula) -> Any:
        return formula(self)

    def _missing(self, name: str) -> Any:
        raise AttributeError(f"These objects have no field {name!r}.{suggest(name, self.fields)}")


class Objects(FourVector, FlatBacked):
    """One object or a list of objects per event, whose fields are read when first used."""

    _flat: Records

    @cached_property
    def _layout(self) -> Any:
        return records_layout(self._flat)

    @property
    def fields(self) -> list[str]:  # type: ignore[override]
        return self._flat.fields

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        table = self._flat.table
        if table and is_trigger(branch := f"{table.name}_{name}") and name not in self._flat:
            refuse_probe(branch, sys._getframe(1))
        if name in self._flat.cache or name in self._flat:
            return Values(self._flat.column(name))
        return super().__getattr__(name)

    def __getitem__(self, where: Any) -> Any:
        if not isinstance(where, str):
            return super().__getitem__(where)
        return Values(self._flat.column(where)) if where in self._flat else self._missing(where)

    def __setitem__(self, where: Any, what: Any) -> None:
        changed = ak.with_field(self, what, where)
        # Only this handle changes: `events` hands out a new one each time.
        self.__dict__.clear()
        object.__setattr__(self, "__class__", type(changed))
        self.__dict__.update(changed.__dict__)

    def _derived(self, name: str, formula: kinematics.Formula) -> Any:
        result = formula(self)
        self._flat.cache[name] = result._flat
        return result

    def _missing(self, name: str) -> Any:
        if self._flat.table is None:
            return super()._missing(name)
        return Values(self._flat.column(name))


class ParticleArray(FourVector, ak.Array):  # type: ignore[misc]
    """What awkward makes of objects, for instance in `ak.combinations`."""

    def _derived(self, name: str, formula: kinematics.Formula) -> Any:
        # Joined collections list only their common fields, yet each keeps its own mass.
        return ak.transform(_own_mass, self) if formula is kinematics.massless else formula(self)


class ParticleRecord(FourVector, ak.Record):  # type: ignore[misc]
    """A single object."""


ak.behavior["*", PARTICLE] = ParticleArray
ak.behavior[PARTICLE] = ParticleRecord
ak.behavior[ak.sum, PARTICLE] = lambda array, mask_identity: plain(array.sum())


def _own_mass(layout: Any, **_: Any) -> Any:
    formula = kinematics.formula_for("mass", layout.fields) if layout.is_record else None
    return formula and formula(ak.Array(layout, with_name=PARTICLE)).layout


def _summed_fields(particles: Any) -> tuple[str, ...]:
    fields = getattr(particles, "fields", ())
    if not hasattr(type(particles), "deltaphi"):
        raise TypeError(f"Expected objects with a momentum, not {type(particles).__name__}.")
    if found := kinematics.contradiction(particles, fields):
        raise AnalysisError(
            f"The fields {' and '.join(found)} of these objects disagree, as after replacing only "
            'one. Make new objects with ak.zip({"pt": ..., "eta": ..., "phi": ..., "mass": ...}, '
            'with_name="Particle").'
        )
    # MET has no longitudinal part, so neither has a sum that includes it.
    transverse = not any(name in fields for name in ("eta", "pz", "z", "theta"))
    names = ("px", "py") if transverse else ("px", "py", "pz", "energy")
    return (*names, "charge") if "charge" in fields else names


def _combined(operation: Callable[[Any, Any], Any], first: Any, second: Any) -> Any:
    if all(isinstance(one, Objects) and one._flat.lists is None for one in (first, second)):
        same_events = len(first) == len(second)
        valid = both_valid(first._flat.valid, second._flat.valid) if same_events else None
        if valid is not None:
            # Trigonometry is the main cost, and most events lack, say, a second jet.
            present = Pick(np.flatnonzero(valid), None)
            pair = (replace(one._flat.pick(present), valid=None) for one in (first, second))
            total = _combined(operation, *map(Objects, pair))
            return picked(total, Pick(np.cumsum(valid) - 1, None, valid))
    ours, theirs = _summed_fields(first), _summed_fields(second)
    names = [name for name in ours if name in theirs]
    return _particles({n: operation(getattr(first, n), getattr(second, n)) for n in names})


def _particles(fields: dict[str, Any]) -> Any:
    px = fields["px"]
    if not all(isinstance(one, Values) and one.ndim == px.ndim for one in fields.values()):
        if not isinstance(px, ak.Array):
            return ak.Record(fields, with_name=PARTICLE)
        return ak.zip(fields, with_name=PARTICLE, optiontype_outside_record=True)
    valid = None
    for one in fields.values():
        valid = both_valid(valid, one._flat.valid)
    own = {name: one._flat.data for name, one in fields.items()}
    return Objects(Records(None, len(own["px"]), px._flat.lists, valid, own=own))


def _directions(objects: Any, events: int | None = None) -> tuple[Numbers, Numbers]:
    eta, phi = (numbers_of(_without_missing_lists(one)) for one in (objects.eta, objects.phi))
    if eta is None or phi is None or events not in (None, len(eta)):
        raise TypeError(
            "Matching expects one object or one list of objects for each of the same events, "
            f"not {objects.eta.type}."
        )
    return eta, phi


def _without_missing_lists(numbers: Any) -> Any:
    if isinstance(numbers, Values) or numbers.ndim != 2:
        return numbers
    return ak.fill_none(ak.from_regular(numbers), [], axis=0)


def _vector_offers(name: str) -> bool:
    import vector

    return hasattr(vector.MomentumObject4D, name)


def _as_vector(particles: Any) -> Any:
    # Importing `vector` takes time that most analyses need not spend.
    import vector

    spatial = "pz" in _summed_fields(particles)
    if "pt" in particles.fields and "phi" in particles.fields:
        names = ("pt", "phi", "eta", "mass") if spatial else ("pt", "phi")
    else:
        names = ("px", "py", "pz", "energy") if spatial else ("px", "py")
    coordinates = {name: plain(getattr(particles, name)) for name in names}
    if isinstance(particles, ak.Record):
        return vector.obj(**coordinates)
    return vector.zip(coordinates)


def _delegated(attribute: Any) -> Any:
    if not callable(attribute):
        return adopted(attribute)

    def convert(value: Any) -> Any:
        return _as_vector(value) if isinstance(value, FourVector) else plain(value)

    return lambda *args, **options: adopted(
        attribute(*map(convert, args), **{key: convert(one) for key, one in options.items()})
    )
