"""Collections of objects, their four-vector behaviour, and the selection tools."""

import sys
from collections.abc import Callable
from typing import Any

import awkward as ak
import numpy as np

from FLAF.errors import AnalysisError, MissingBranch, suggest
from FLAF.physics.events import (
    combining,  # noqa: F401  (registers its fast paths)
    flags,
    momenta,
    neighbours,
    references,
)
from FLAF.physics.events.arrays import (
    NAMED_CLASSES,
    FlatBacked,
    RecordsArray,
    Values,
    instead_of,
    picked,
    plain,
    wrapped,
)
from FLAF.physics.events.records import PARTICLE
from FLAF.physics.events.triggers import is_trigger, require_plain_read
from FLAF.physics.kernels import kinematics
from FLAF.physics.kernels.lists import pick_nth
from FLAF.physics.kernels.numbers import Numbers

SYNONYMS = {"E": "energy", "e": "energy", "M": "mass", "m": "mass"} | {
    theirs: ours for ours, theirs in kinematics.CARTESIAN.items()
}
# The names that make four-vectors in `ak.zip(..., with_name=)`: ours, and coffea's.
VECTOR_NAMES = (
    *(PARTICLE, "Candidate", "PtEtaPhiMCandidate", "PtEtaPhiECandidate", "PtEtaPhiMCollection"),
    *("LorentzVector", "PtEtaPhiMLorentzVector", "PtEtaPhiELorentzVector"),
    *("TwoVector", "PolarTwoVector", "ThreeVector", "MissingET"),
    *("Electron", "Muon", "Tau", "Photon", "Jet", "FatJet", "GenParticle"),
)


class FourVector(neighbours.Matching):
    """The four-vector methods of objects with `pt` and `phi`, or `px` and `py`.

    Objects can be added, subtracted and scaled, as in `(a + b).mass`. They have `px`, `energy`,
    `rapidity` and the other properties and methods of the `vector` library. The argument `other`
    holds objects in the same shape, or one per event.
    """

    # The awkward class that a subclass also derives from provides these two.
    fields: Any
    __getitem__: Any
    # With this, `array * objects` calls our `__rmul__`, and likewise for other operators.
    __array_ufunc__: Any = None

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        fields = self.fields
        if name in fields:
            return self[name]
        if self._is_vector():
            if (formula := kinematics.formula_for(name, fields)) is not None:
                return self._derived(name, formula)
            if name in SYNONYMS:
                return getattr(self, SYNONYMS[name])
            if name == "p4":
                return self.to_vector()
            if name in ("boostvec", "pvec"):
                return getattr(self.to_vector(), "to_beta3" if name == "boostvec" else "to_xyz")()
            from FLAF.physics.events import vectors

            if name not in ("eta", "pz") and vectors.offers(name):
                return vectors.delegated(getattr(self.to_vector(), name))
        return self._missing(name)

    def __add__(self, other: Any) -> Any:
        return _combined(np.add, self, other)

    def __radd__(self, other: Any) -> Any:
        # Python's sum() starts from zero.
        return self if isinstance(other, int) and not other else self + other

    def __sub__(self, other: Any) -> Any:
        return _combined(np.subtract, self, other)

    def __mul__(self, factor: Any) -> Any:
        scaled = {name: getattr(self, name) for name in _summed_fields(self)}
        return _particles({k: v if k == "charge" else v * factor for k, v in scaled.items()})

    __rmul__ = __mul__

    def __truediv__(self, divisor: Any) -> Any:
        return self * (1 / divisor)

    def __neg__(self) -> Any:
        return self * -1

    def __abs__(self) -> Any:
        raise TypeError("abs() of a four-vector is ambiguous. Write .mass, .p or .pt.")

    def sum(self, axis: int = -1) -> Any:
        """Return the four-vector sum and total charge along `axis`: by default, of each list."""
        return _particles({n: ak.sum(getattr(self, n), axis=axis) for n in _summed_fields(self)})

    def delta_phi(self, other: Any) -> Any:
        """Return each object's phi minus the phi of `other`, wrapped into [-pi, pi)."""
        return _between(kinematics.delta_phi, self, other, ("phi",))

    def delta_r(self, other: Any) -> Any:
        """Return each object's distance in eta and phi to its counterpart in `other`."""
        return _between(kinematics.delta_r, self, other, ("eta", "phi"))

    def delta_r2(self, other: Any) -> Any:
        """Return the square of `delta_r(other)`."""
        return _between(kinematics.delta_r2, self, other, ("eta", "phi"))

    deltaphi = delta_phi
    deltaR = delta_r

    def sorted_by(self, field: str = "pt", *, ascending: bool = False) -> Any:
        """Return each event's objects, sorted.

        Args:
            field: The field or coordinate to sort by, such as "btagDeepFlavB" or "energy".
            ascending: Whether the lowest value comes first, and not the highest.
        """
        return self[ak.argsort(getattr(self, field), ascending=ascending)]

    def nth(self, position: int) -> Any:
        """Return one object per event, or None where the event has too few.

        Args:
            position: The object's index in its event: 0 is the first, and -1 the last.
        """
        lists = self._flat.lists if isinstance(self, FlatBacked) else None
        if isinstance(self, FlatBacked) and lists is not None and lists.simple:
            return picked(self, pick_nth(lists, position))
        return ak.firsts(self[:, position : position + 1 or None])

    def hasFlags(self, *names: Any) -> Any:
        """Return a mask of the `GenPart` with all the status flags `names`, such as "isPrompt"."""
        return flags.has_flags(self, names)

    def random_uniform(self, label: str) -> Any:
        """Return a random number in [0, 1) per object, the same in every run and shift.

        Args:
            label: What the numbers are for, such as "btag". Each label gives independent numbers.
        """
        return self._random(label, normal=False)

    def random_normal(self, label: str) -> Any:
        """Return a standard normal number per object. `label` acts as in `random_uniform`."""
        return self._random(label, normal=True)

    def to_vector(self) -> Any:
        """Return these objects as an array of the `vector` library."""
        from FLAF.physics.events import vectors

        spatial = "pz" in _summed_fields(self)
        if "pt" in self.fields and "phi" in self.fields:
            names = ("pt", "phi", "eta", "mass") if spatial else ("pt", "phi")
        else:
            names = ("px", "py", "pz", "energy") if spatial else ("px", "py")
        return vectors.as_vector({name: getattr(self, name) for name in names})

    def _is_vector(self) -> bool:
        return kinematics.has_momentum(self.fields) or {"x", "y"}.issubset(self.fields)

    def _derived(self, name: str, formula: kinematics.Formula) -> Any:
        return formula(self)

    def _random(self, label: str, normal: bool) -> Any:
        raise references.not_from_a_collection("Random numbers")

    def _missing(self, name: str) -> Any:
        if name in references.REFERENCES:
            raise MissingBranch(str(references.not_from_a_collection(name)))
        advice = flags.advice_for(name)
        hint = f" {advice}" if advice else suggest(name, self.fields)
        raise AttributeError(f"These objects have no field {name!r}.{hint}")


class Objects(FourVector, RecordsArray):
    """A collection such as `events.Jet`: an awkward array with the methods of `FourVector`.

    `jets.pt` reads the branch `Jet_pt` on first use. coffea's cross-references and ID masks, such
    as `jets.matched_gen` and `jets.isTight`, are attributes too.
    """

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        records = self._flat
        if name in records:
            return wrapped(records.column(name))
        if (branches := records.branches) is not None:
            if is_trigger(branch := f"{branches.name}_{name}"):
                require_plain_read(branch, sys._getframe(1))
            if (found := references.referenced(records, name)) is not None:
                return found
            if (found := flags.working_point(self, branches.name, name)) is not None:
                return found
        return super().__getattr__(name)

    def __getitem__(self, where: Any) -> Any:
        if isinstance(where, str) and where not in self._flat:
            branches = self._flat.branches
            if branches is not None and is_trigger(branch := f"{branches.name}_{where}"):
                require_plain_read(branch, sys._getframe(1), as_item=True)
            return self._missing(where)
        return super().__getitem__(where)

    def _is_vector(self) -> bool:
        # The x and y of a collection such as PV are a position.
        records = self._flat
        return kinematics.has_momentum(records) or (
            records.name != PARTICLE and super()._is_vector()
        )

    def _derived(self, name: str, formula: kinematics.Formula) -> Any:
        records = self._flat
        return Values(Numbers(momenta.coordinate(records, name), records.lists, records.valid))

    def _random(self, label: str, normal: bool) -> Any:
        return references.random_numbers(self._flat, label, normal)

    def _missing(self, name: str) -> Any:
        if self._flat.branches is None:
            return super()._missing(name)
        try:
            # This raises an error that names the missing branch, or gives False for a trigger.
            return Values(self._flat.column(name))
        except MissingBranch as error:
            if advice := flags.advice_for(name):
                raise MissingBranch(f"{str(error).partition(' Did you')[0]} {advice}") from None
            raise


class ParticleArray(FourVector, ak.Array):  # type: ignore[misc]
    """Objects in an ordinary awkward array, as the functions without a fast path give them."""

    def _derived(self, name: str, formula: kinematics.Formula) -> Any:
        # Joined collections list only their common fields, yet each keeps its own mass.
        return ak.transform(_own_mass, self) if formula is kinematics.massless else formula(self)


class ParticleRecord(FourVector, ak.Record):  # type: ignore[misc]
    """A single object."""


for _name in VECTOR_NAMES:
    # A name that the analyst or another library has defined keeps its meaning.
    if _name == PARTICLE or ("*", _name) not in ak.behavior:
        NAMED_CLASSES[_name] = Objects, ParticleArray
        ak.behavior["*", _name] = ParticleArray
        ak.behavior[_name] = ParticleRecord
        ak.behavior[ak.sum, _name] = lambda array, mask_identity: plain(array.sum())


@instead_of(ak.sum)
def _sum_of_objects(array: Any, axis: Any = None, **options: Any) -> Any:
    if options or not isinstance(array, Objects) or not array._is_vector():
        return None
    return array.sum() if array.ndim > 1 and axis in (-1, array.ndim - 1) else None


def _own_mass(layout: Any, **_: Any) -> Any:
    formula = kinematics.formula_for("mass", layout.fields) if layout.is_record else None
    return formula and formula(ak.Array(layout, with_name=PARTICLE)).layout


def _summed_fields(particles: Any) -> tuple[str, ...]:
    """Return the fields that add up in a sum. Raise for objects that are no four-vectors."""
    fields = getattr(particles, "fields", ())
    if not hasattr(type(particles), "deltaphi"):
        raise TypeError(f"Expected objects with a momentum, not {type(particles).__name__}.")
    if isinstance(particles, FourVector) and not particles._is_vector():
        raise TypeError(
            f"These objects have the fields {', '.join(fields)}. A four-vector needs pt and phi, "
            "or px and py (x and y)."
        )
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


def _combined(operation: np.ufunc, first: Any, second: Any) -> Any:
    ours, theirs = _summed_fields(first), _summed_fields(second)
    names = [name for name in ours if name in theirs]
    if _flat_vectors(first, second):
        total = momenta.summed(operation, first._flat, second._flat, names)
        if total is not None:
            return Objects(total)
    return _particles({n: operation(getattr(first, n), getattr(second, n)) for n in names})


def _between(formula: Callable[..., Any], first: Any, second: Any, names: tuple[str, ...]) -> Any:
    if _flat_vectors(first, second):
        numbers = momenta.between(formula, first._flat, second._flat, names)
        if numbers is not None:
            return Values(numbers)
    return formula(*(getattr(one, name) for one in (first, second) for name in names))


def _flat_vectors(*arrays: Any) -> bool:
    return all(isinstance(one, Objects) and one._is_vector() for one in arrays)


def _particles(fields: dict[str, Any]) -> Any:
    if not isinstance(fields["px"], ak.Array):
        return ak.Record(fields, with_name=PARTICLE)
    return ak.zip(fields, with_name=PARTICLE, optiontype_outside_record=True)
