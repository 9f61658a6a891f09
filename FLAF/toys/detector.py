"""Simulates a toy detector: turns collisions into the branches of NanoAOD."""

from typing import Any

import awkward as ak
import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

from FLAF.toys.catalogue import TRIGGERS
from FLAF.toys.collisions import Collisions, Floats, ToyObjects, transverse_noise
from FLAF.toys.conditions import (
    JET_CONSTANT,
    JET_EDGES,
    JET_STOCHASTIC,
    MUON_EDGES,
    Conditions,
    at,
    simulated,
)

#: By name, a flat array or a whole collection.
Branches = dict[str, Any]

MUON_MASS = 0.10566
#: Softer jets are kept only for MET, in CorrT1METJet.
MIN_JET_PT = 15.0
#: The bits of a muon's trigger object: loose track isolation, isolation, single and double muon.
_SINGLE_BITS, _DOUBLE_BITS = 0b01010, 0b10001


def reconstruct(
    rng: Generator, collisions: Collisions, conditions: Conditions, *, with_truth: bool
) -> Branches:
    size = len(collisions.invisible)
    pileup_bins = rng.choice(len(conditions.pileup), size, p=conditions.pileup)
    pileup = pileup_bins + rng.uniform(0, 0.9, size)
    muons = _measured_muons(rng, collisions.muons)
    true = collisions.jets
    resolution = np.sqrt(JET_STOCHASTIC**2 / np.maximum(true.pt, 1) + JET_CONSTANT**2)
    resolution *= at(conditions.jet_widening, JET_EDGES, true.eta)
    response = at(conditions.jet_response, JET_EDGES, true.eta) * rng.normal(1, resolution)
    raw = ToyObjects(true.pt * np.maximum(response, 0.1) * (abs(true.eta) < 5), true.eta, true.phi)

    noisy = rng.random(size) < 0.005
    raw_met = collisions.invisible + true.transverse() - raw.transverse()
    raw_met += transverse_noise(rng, 9 + 0.15 * pileup + 200 * noisy, size)
    # The stored jets and MET have the simulation's calibration, in the pseudo-data too.
    stored = ToyObjects(raw.pt / at(simulated().jet_response, JET_EDGES, raw.eta), raw.eta, raw.phi)
    met = raw_met + raw.transverse() - stored.transverse()
    branches = {
        "Muon": _muon_collection(rng, muons, conditions),
        **_triggers(rng, muons),
        **_jet_collections(raw, stored, muons, with_truth),
        "PuppiMET_pt": _rounded(np.abs(met)),
        "PuppiMET_phi": _rounded(np.angle(met)),
        "RawPuppiMET_pt": _rounded(np.abs(raw_met)),
        "RawPuppiMET_phi": _rounded(np.angle(raw_met)),
        "PV_npvs": (1 + rng.poisson(0.75 * pileup)).astype(np.uint8),
        "Rho_fixedGridRhoFastjetAll": _rounded(0.6 * pileup),
        "Flag_goodVertices": rng.random(size) < 0.998,
        "Flag_globalSuperTightHalo2016Filter": ~noisy,
    }
    if with_truth:
        branches["GenJet"] = _collection(true.pt > 0, pt=true.pt, eta=true.eta, phi=true.phi)
        branches["Pileup_nTrueInt"] = pileup.astype(np.float32)
        branches["LHE_NpNLO"] = collisions.partons.astype(np.uint8)
        branches["LHEScaleWeight"] = _scale_weights(collisions)
        branches["LHEPdfWeight"] = _pdf_weights(collisions)
    return branches


def _measured_muons(rng: Generator, true: ToyObjects) -> ToyObjects:
    """Smear the muons. One outside the detector gets a pt of zero."""
    pt = true.pt * rng.normal(1, 0.012 + 0.003 * np.minimum(true.eta**2, 6))
    return ToyObjects(pt * ((abs(true.eta) < 2.4) & (pt > 5)), true.eta, true.phi)


def _muon_collection(rng: Generator, muons: ToyObjects, conditions: Conditions) -> Any:
    shape = muons.pt.shape
    return _collection(
        muons.pt > 0,
        by_pt=True,
        pt=muons.pt,
        eta=muons.eta,
        phi=muons.phi,
        mass=np.full(shape, MUON_MASS),
        charge=np.broadcast_to(np.array([-1, 1], np.int32), shape),
        mediumId=rng.random(shape) < at(conditions.muon_efficiency, MUON_EDGES, muons.eta),
        pfRelIso04_all=rng.exponential(0.1, shape) * (rng.random(shape) < 0.4),
    )


def _triggers(rng: Generator, muons: ToyObjects) -> Branches:
    shape = muons.pt.shape
    online = muons.pt * rng.normal(1, 0.02, shape)
    single = (online > 24) & (rng.random(shape) < 0.85)
    legs = (online > 8) & (rng.random(shape) < 0.94)
    double = legs.all(axis=1) & (online.max(axis=1) > 17)
    bits = single * _SINGLE_BITS | double[:, None] * _DOUBLE_BITS
    # Some triggers are fired by something else than the muon.
    astray = rng.normal(0, 1, shape) * (rng.random(shape) < 0.08)
    objects = _collection(
        bits > 0,
        pt=online,
        eta=np.clip(muons.eta + astray, -2.4, 2.4),
        phi=muons.phi,
        id=np.full(shape, 13, np.uint16),
        filterBits=bits.astype(np.int32),
    )
    fired = {TRIGGERS["SingleMuon"]: single.any(axis=1), TRIGGERS["DoubleMuon"]: double}
    return {"TrigObj": objects, **fired}


def _jet_collections(
    raw: ToyObjects, stored: ToyObjects, muons: ToyObjects, with_truth: bool
) -> Branches:
    """Build the jet collections. As in NanoAOD, each muon is also a jet."""
    pt = np.hstack([stored.pt, 1.03 * muons.pt])
    raw_pt = np.hstack([raw.pt, muons.pt])
    slots = np.broadcast_to(np.arange(pt.shape[1], dtype=np.int16), pt.shape)
    is_muon = slots >= raw.pt.shape[1]
    common = {
        "eta": np.hstack([raw.eta, muons.eta]),
        "phi": np.hstack([raw.phi, muons.phi]),
        "area": np.full(pt.shape, 0.5),
        "muonSubtrFactor": 1.0 * is_muon,
    }
    hard = {"pt": pt, "mass": pt / 8, "rawFactor": 1 - raw_pt / np.maximum(pt, 1)}
    if with_truth:
        hard["genJetIdx"] = np.where(is_muon, -1, slots)
    return {
        "Jet": _collection(pt >= MIN_JET_PT, by_pt=True, **hard, **common),
        "CorrT1METJet": _collection((pt > 0) & (pt < MIN_JET_PT), rawPt=raw_pt, **common),
    }


def _scale_weights(collisions: Collisions) -> Any:
    """Return LHEScaleWeight, for muR and muF at 0.5, 1 and 2. muR's effect grows with jet pt."""
    renormalisation, factorisation = np.mgrid[-1:2, -1:2].reshape(2, 9)
    slope = 0.02 + 0.05 * np.log1p(collisions.jets.pt.sum(axis=1, keepdims=True) / 50)
    forward = 0.012 * np.minimum(abs(collisions.muons.eta.mean(axis=1, keepdims=True)), 4)
    return ak.from_regular(_rounded(1 - slope * renormalisation + forward * factorisation))


def _pdf_weights(collisions: Collisions) -> Any:
    """Return LHEPdfWeight: the central member, 30 Hessian ones, and alpha_s down and up."""
    forward = np.minimum(abs(collisions.muons.eta.mean(axis=1, keepdims=True)), 4)
    # Rounded, so that the weights compress well.
    members = (0.002 + 0.003 * np.round(forward, 1)) * np.cos(np.arange(30))
    hardness = np.round(np.log1p(collisions.jets.pt.sum(axis=1, keepdims=True) / 50), 1)
    alpha_s = 0.01 * (1 + hardness) * np.array([-1, 1])
    return ak.from_regular(_rounded(1 + np.hstack([0 * forward, members, alpha_s])))


def _collection(present: NDArray[np.bool_], by_pt: bool = False, **fields: NDArray[Any]) -> Any:
    """Turn tables with a row per event into lists of objects, keeping the entries `present`."""
    slots = np.arange(present.size).reshape(present.shape)
    if by_pt:
        slots = np.take_along_axis(slots, np.argsort(-fields["pt"], axis=1), axis=1)
    taken = slots[present.ravel()[slots]]
    flat = {name: values.ravel()[taken] for name, values in fields.items()}
    stored = {name: _rounded(v) if v.dtype.kind == "f" else v for name, v in flat.items()}
    return ak.unflatten(ak.zip(stored), present.sum(axis=1))


def _rounded(values: Floats) -> NDArray[np.float32]:
    """Round to 15 bits of mantissa to save space, as NanoAOD does."""
    bits = values.astype(np.float32).view(np.uint32)
    return ((bits + np.uint32(0x80)) & np.uint32(0xFFFFFF00)).view(np.float32)
