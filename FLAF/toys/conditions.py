"""How the toy detector differs between pseudo-data and simulation, and the corrections for it.

The events and the correction files come from the same numbers, so the two kinds agree only once an
analysis applies the corrections.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from FLAF.toys.catalogue import LABEL, Era
from FLAF.toys.collisions import Floats

Json = dict[str, Any]

PILEUP_EDGES = np.arange(100.0)
SIMULATED_PILEUP = 40.0
MUON_EDGES = (-2.4, -1.2, 1.2, 2.4)
JET_EDGES = (-5.2, -2.5, -1.3, 1.3, 2.5, 5.2)
#: A jet's relative resolution is JET_STOCHASTIC / sqrt(pt) and JET_CONSTANT in quadrature.
JET_STOCHASTIC, JET_CONSTANT = 0.9, 0.05

_JET_RESPONSE = np.array([0.8, 0.86, 0.92, 0.86, 0.8])
_JET_RESIDUAL = np.array([1.08, 1.05, 1.03, 1.05, 1.08])
_JET_WIDENING = np.array([1.2, 1.15, 1.1, 1.15, 1.2])
_JET_UNCERTAINTY = np.array([0.05, 0.03, 0.02, 0.03, 0.05])


@dataclass(frozen=True)
class Conditions:
    """The response of the toy detector. Each array has a value per bin of pileup or eta."""

    pileup: Floats
    muon_efficiency: Floats
    #: Raw pt over true pt.
    jet_response: Floats
    #: The jet resolution, over that in the simulation.
    jet_widening: Floats


def simulated() -> Conditions:
    efficiency = np.array([0.95, 0.97, 0.95])
    return Conditions(_profile(SIMULATED_PILEUP, 13), efficiency, _JET_RESPONSE, np.ones(5))


def recorded(era: Era) -> Conditions:
    efficiency = simulated().muon_efficiency * era.muon_efficiency * np.array([0.98, 1, 0.98])
    response = _JET_RESPONSE / _JET_RESIDUAL
    return Conditions(_profile(era.pileup), efficiency, response, _JET_WIDENING)


def at(values: Floats, edges: tuple[float, ...], eta: Floats) -> Floats:
    return np.asarray(values[np.digitize(eta, edges[1:-1])])


def correction_files(era: Era) -> dict[str, Json]:
    """Return the correctionlib documents by file name."""
    data, mc = recorded(era), simulated()
    pileup = {
        name: _binned("NumTrueInteractions", PILEUP_EDGES, _profile(era.pileup * f) / mc.pileup)
        for name, f in (("nominal", 1), ("up", 1.046), ("down", 0.954))
    }
    muon = {
        name: _binned("eta", MUON_EDGES, data.muon_efficiency / mc.muon_efficiency + change)
        for name, change in (("nominal", 0), ("systup", 0.005), ("systdown", -0.005))
    }
    files = {
        "pileup.json": [_varied("Toy_pileup", ["NumTrueInteractions"], "weights", pileup)],
        "muon.json": [_varied("Toy_MediumID", ["eta", "pt"], "scale_factors", muon)],
        "jet_jerc.json": _jet_corrections(data, mc),
    }
    return {
        name: {"schema_version": 2, "description": LABEL, "corrections": corrections}
        for name, corrections in files.items()
    }


def _jet_corrections(data: Conditions, mc: Conditions) -> list[Json]:
    by_eta = {
        # Puppi jets need no pileup offset.
        "MC_L1FastJet": np.ones(5),
        "DATA_L1FastJet": np.ones(5),
        "MC_L1L2L3Res": 1 / mc.jet_response,
        "DATA_L1L2L3Res": 1 / data.jet_response,
        "MC_Total": _JET_UNCERTAINTY,
    }
    resolution = {
        "nodetype": "formula",
        "parser": "TFormula",
        "expression": f"sqrt({JET_STOCHASTIC**2} / x + {JET_CONSTANT**2})",
        "variables": ["JetPt"],
    }
    widening = {
        name: _binned("JetEta", JET_EDGES, data.jet_widening + change)
        for name, change in (("nom", 0), ("up", 0.04), ("down", -0.04))
    }
    return [
        *(
            _correction(f"Toy_{level}_AK4PFPuppi", ["JetEta"], _binned("JetEta", JET_EDGES, values))
            for level, values in by_eta.items()
        ),
        _correction("Toy_MC_PtResolution_AK4PFPuppi", ["JetPt"], resolution),
        _varied("Toy_MC_ScaleFactor_AK4PFPuppi", ["JetEta"], "systematic", widening),
    ]


def _profile(mean: float, width: float = 9.0) -> Floats:
    density = np.exp(-0.5 * ((PILEUP_EDGES[:-1] + 0.5 - mean) / width) ** 2)
    return np.asarray(density / density.sum())


def _binned(name: str, edges: Any, values: Floats) -> Json:
    # Rounded, so that the file is the same wherever it is made.
    content = np.round(values, 6).tolist()
    edges = list(map(float, edges))
    return {
        "nodetype": "binning",
        "input": name,
        "edges": edges,
        "content": content,
        "flow": "error",
    }


def _correction(name: str, numbers: list[str], data: Json, *texts: str) -> Json:
    inputs = [{"name": number, "type": "real"} for number in numbers]
    inputs += [{"name": text, "type": "string"} for text in texts]
    output = {"name": "value", "type": "real"}
    return {"name": name, "version": 1, "inputs": inputs, "output": output, "data": data}


def _varied(name: str, numbers: list[str], key: str, variations: dict[str, Json]) -> Json:
    content = [{"key": variation, "value": node} for variation, node in variations.items()]
    category = {"nodetype": "category", "input": key, "content": content}
    return _correction(name, numbers, category, key)
