"""Jet energy correction, smearing and their uncertainties, each carried through to MET."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from FLAF.errors import AnalysisError
from FLAF.physics.corrections.calibration import Calibration, FlatJets, JetTags
from FLAF.physics.kernels.lists import Floats
from FLAF.physics.producer.api import Producer
from FLAF.physics.producer.view import computed_once

# The jets too soft for the Jet collection, which NanoAOD keeps for MET alone.
SOFT_JETS = "CorrT1METJet"
# Type-1 MET takes the jets above this pt in GeV, without their muons, that are not mostly photons
# and electrons.
MET_MIN_PT = 15.0
MET_MAX_EM_FRACTION = 0.9
PILEUP_LEVEL = "L1FastJet"


def calibrate_jets(
    producer: Producer,
    tags: JetTags | Callable[[Any], JetTags],
    *,
    met: str | None,
    sources: Sequence[str] = ("Total",),
    smear: bool = True,
    clamp: bool = False,
) -> None:
    """Add the correction `jet_energy`, a shift `JES_<source>` for each source, and the shift `JER`.

    Jets keep their order.

    Args:
        producer: The anaTupleDef's producer.
        tags: The file and its tags, or a function of `events` that gives them.
        met: The MET to rebuild, such as "PuppiMET"; None leaves it alone.
        sources: The sources of uncertainty on the energy scale.
        smear: Whether to smear simulated jets, and add the shift `JER`.
        clamp: Whether jets outside a table's bins take the nearest bin.
    """
    energy = _JetEnergy(tags if callable(tags) else lambda events: tags, met, smear, clamp)
    branches = ["Jet_pt", "Jet_mass", "Jet_rawFactor"]
    if met:
        branches += [f"{met}_pt", f"{met}_phi"]
    producer.correct(*branches, name="jet_energy")(energy.nominal)
    for source in [sources] if isinstance(sources, str) else sources:
        producer.shift(*branches, name=f"JES_{source}")(partial(energy.scale_shift, source))
    if smear:
        producer.shift(*branches, name="JER")(energy.resolution_shift)


def shift_unclustered(producer: Producer, met: str) -> None:
    """Add the shift `Unclustered`, for the energy in MET that belongs to no jet or lepton.

    Args:
        producer: The anaTupleDef's producer.
        met: The MET, such as "PuppiMET". NanoAOD's change is added to its corrected value.
    """

    def shifted(events: Any, sign: int) -> dict[str, Floats]:
        stored, way = events.uncorrected, "Up" if sign > 0 else "Down"
        if f"{met}_MetUnclustEnUpDeltaX" in events:
            change = sign * np.array([events[f"{met}_MetUnclustEnUpDelta{axis}"] for axis in "XY"])
        else:
            change = _Met(stored, met, f"Unclustered{way}").xy - _Met(stored, met).xy
        # NanoAOD has NaN here for a few events, which are left as they are.
        missing = ~np.isfinite(change).all(axis=0)
        if missing.any():
            events.count(f"{met}: no unclustered shift", missing)
        return _Met(events, met).moved(met, np.where(missing, 0.0, -change))

    producer.shift(f"{met}_pt", f"{met}_phi", name="Unclustered")(shifted)


class _MetJets:
    """The jets of one collection that enter type-1 MET, given their corrected `pt`."""

    def __init__(self, jets: FlatJets, pt: Floats) -> None:
        em_fraction = sum(jets[field] for field in ("chEmEF", "neEmEF", "EmEF") if field in jets)
        without_muons = 1 - jets["muonSubtrFactor"]
        hard = (pt * without_muons > MET_MIN_PT) & np.isfinite(pt)
        self.used = np.flatnonzero(hard & (em_fraction < MET_MAX_EM_FRACTION))
        phi = jets["phi"][self.used]
        if "muonSubtrDeltaPhi" in jets:
            phi = phi + jets["muonSubtrDeltaPhi"][self.used]
        self._axes = [without_muons[self.used] * f(phi) for f in (np.cos, np.sin)]
        self._parents, self._events = jets.lists.parents[self.used], len(jets.lists)

    def added_momentum(self, change: Floats) -> Floats:
        """Return the px and py that each event gains if its used jets' pt rises by `change`."""
        sums = [np.bincount(self._parents, change * axis, self._events) for axis in self._axes]
        return np.array(sums, np.float64)


class _Met:
    """A missing momentum, to be moved by changes in the jets."""

    def __init__(self, events: Any, name: str, suffix: str = "") -> None:
        self._pt, self._phi = (np.asarray(events[f"{name}_{f}{suffix}"]) for f in ("pt", "phi"))
        self.xy = self._pt * np.array([np.cos(self._phi), np.sin(self._phi)])

    def moved(self, name: str, momentum: Floats) -> dict[str, Floats]:
        """Return the branches of the MET `name`, after the jets have gained this `momentum`."""
        x, y = self.xy - momentum
        # Going through x and y would change the last digit of a MET that nothing moves.
        still = ~momentum.any(axis=0)
        return {
            f"{name}_pt": np.where(still, self._pt, np.sqrt(x * x + y * y)),
            f"{name}_phi": np.where(still, self._phi, np.arctan2(y, x)),
        }


@dataclass(frozen=True, eq=False)
class _JetEnergy:
    """The correction and the shifts that `calibrate_jets` adds to a producer."""

    tags_for: Callable[[Any], JetTags]
    met: str | None
    smear: bool
    clamp: bool

    def nominal(self, events: Any) -> dict[str, Any]:
        """Return the jets and MET, from their raw values so that no old correction is left."""
        hard = self._calibration(events, "Jet")
        raw = _raw_pt(hard.jets)
        pt = hard.corrected(raw)
        if self.smear and not events.is_data:
            pt = pt * hard.smearing(pt, (0,))[0]
        mass = hard.jets["mass"] * pt / hard.jets["pt"]
        replaced = hard.jets.branches(pt=pt, mass=mass, rawFactor=1 - raw / pt)
        if not self.met:
            return replaced
        soft = self._calibration(events, SOFT_JETS)
        soft_raw = soft.jets["rawPt"]
        soft_pt = soft.corrected(soft_raw)
        momentum = np.zeros((2, len(events)))
        for calibration, before, after in ((hard, raw, pt), (soft, soft_raw, soft_pt)):
            in_met = _MetJets(calibration.jets, after)
            used = in_met.used
            pileup_free = before[used] * calibration.energy(PILEUP_LEVEL, before[used], used)
            momentum += in_met.added_momentum(after[used] - pileup_free)
        return replaced | _Met(events, f"Raw{self.met}").moved(self.met, momentum)

    def scale_shift(self, source: str, events: Any, sign: int) -> dict[str, Any]:
        """Return the jets and MET with one source of uncertainty added or subtracted."""

        def soft_jets() -> tuple[_MetJets, Floats]:
            soft = self._calibration(events, SOFT_JETS, counted=False)
            pt = soft.corrected(soft.jets["rawPt"])
            return _MetJets(soft.jets, pt), pt

        def upwards() -> tuple[Floats, Floats]:
            """Return the relative change of each jet, and the momentum that all jets gain."""
            hard = self._calibration(events, "Jet")
            uncertainty = hard.energy(source, hard.jets["pt"])
            if not self.met:
                return uncertainty, np.zeros(0)
            soft, pt = computed_once(events, (self, SOFT_JETS), soft_jets)
            pt = pt[soft.used]
            soft_uncertainty = self._calibration(events, SOFT_JETS).energy(source, pt, soft.used)
            momentum = self._added_momentum(events, uncertainty)
            return uncertainty, momentum + soft.added_momentum(pt * soft_uncertainty)

        # Only the latest source is kept, which is the one that the other direction needs.
        latest = computed_once(events, (self, "source"), dict[str, tuple[Floats, Floats]])
        if source not in latest:
            latest.clear()
            latest[source] = upwards()
        uncertainty, momentum = latest[source]
        return self._scaled(events, 1 + sign * uncertainty, sign * momentum)

    def resolution_shift(self, events: Any, sign: int) -> dict[str, Any]:
        """Smear again with the same random numbers, and the scale factor moved."""

        def factors() -> list[Floats]:
            stored = self._calibration(events.uncorrected, "Jet", counted=False)
            return stored.smearing(stored.corrected(_raw_pt(stored.jets)), (0, 1, -1))

        nominal, up, down = computed_once(events, (self, "smearing"), factors)
        factor = (up if sign > 0 else down) / nominal
        momentum = self._added_momentum(events, factor - 1) if self.met else np.zeros(0)
        return self._scaled(events, factor, momentum)

    def _calibration(self, events: Any, collection: str, counted: bool = True) -> Calibration:
        tags = self.tags_for(events)
        if not isinstance(tags, JetTags):
            raise AnalysisError(f"The jet tags must be a corrections.JetTags, not {tags!r}.")
        if tags.jec.endswith("_MC" if events.is_data else "_DATA"):
            kind = "data" if events.is_data else "simulation"
            raise AnalysisError(
                f"The jet tag {tags.jec!r} is not for {kind}. "
                "Give calibrate_jets a function that chooses the tags by events.is_data."
            )
        if self.met and ("Puppi" in self.met) != ("Puppi" in tags.algorithm):
            raise AnalysisError(
                f"{self.met} is not built from {tags.algorithm} jets. PuppiMET goes with Puppi "
                "jets, and MET or PFMET with CHS jets."
            )
        return Calibration(FlatJets(events, collection), tags, self.clamp, counted)

    def _added_momentum(self, events: Any, relative_change: Floats) -> Floats:
        """Return what a relative change of the calibrated jets adds to each event's momentum."""
        jets = FlatJets(events, "Jet")
        in_met = computed_once(events, (self, "Jet"), lambda: _MetJets(jets, jets["pt"]))
        return in_met.added_momentum((jets["pt"] * relative_change)[in_met.used])

    def _scaled(self, events: Any, factor: Floats, momentum: Floats) -> dict[str, Any]:
        jets = FlatJets(events, "Jet")
        raw_factor = jets["rawFactor"]
        replaced = jets.branches(
            pt=jets["pt"] * factor,
            mass=jets["mass"] * factor,
            rawFactor=raw_factor + (1 - raw_factor) * (1 - 1 / factor),
        )
        if not (name := self.met):
            return replaced
        met = computed_once(events, (self, name), lambda: _Met(events, name))
        return replaced | met.moved(name, momentum)


def _raw_pt(jets: FlatJets) -> Floats:
    return np.asarray(jets["pt"] * (1 - jets["rawFactor"]))
