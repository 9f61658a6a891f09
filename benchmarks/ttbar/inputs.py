"""Writes the inputs: inputs corrections FOLDER, or inputs events FILE PROCESS COUNT.

The events have the multiplicities and the selection efficiency of semileptonic top quark pairs,
and no other physics. The corrections have the binning and the kind of formulas of those of CMS.
"""

import gzip
import json
import sys
import zlib
from itertools import pairwise
from pathlib import Path

import awkward as ak
import numpy as np
import uproot

from benchmarks.ttbar import workload

BASKET_EVENTS = 20_000


def rounded(values):
    """To 12 bits of mantissa, as in NanoAOD."""
    bits = np.asarray(values, np.float32).view(np.uint32)
    return ((bits + np.uint32(0x400)) & np.uint32(0xFFFFF800)).view(np.float32)


def collection(counts, **fields):
    stored = {name: rounded(v) if v.dtype.kind == "f" else v for name, v in fields.items()}
    return ak.unflatten(ak.zip(stored), counts)


def directions(rng, size, spread, limit):
    eta = rng.normal(0, spread, size)
    eta = np.where(abs(eta) < limit, eta, rng.uniform(-limit, limit, size))
    return {"eta": eta, "phi": rng.uniform(-np.pi, np.pi, size)}


def leptons(rng, prompt, mass):
    counts = prompt + rng.poisson(0.35, len(prompt))
    size = counts.sum()
    is_prompt = np.asarray(
        ak.flatten(ak.local_index(ak.unflatten(np.zeros(size), counts)) < prompt)
    )
    return collection(
        counts,
        pt=np.where(is_prompt, 5 + rng.gamma(2.2, 21, size), 5 + rng.exponential(6, size)),
        **directions(rng, size, 1.2, 2.5),
        mass=np.full(size, mass),
        charge=rng.choice(np.array([-1, 1], np.int32), size),
        tightId=rng.random(size) < np.where(is_prompt, 0.92, 0.4),
        pfRelIso03_all=rng.exponential(np.where(is_prompt, 0.04, 0.6)),
        dxy=rng.normal(0, 0.003, size),
        dz=rng.normal(0, 0.006, size),
        sip3d=rng.exponential(1.2, size),
    )


def jets(rng, events):
    counts = 2 + rng.poisson(5, events)
    size = counts.sum()
    pt = 15 + rng.exponential(np.where(rng.random(size) < 0.65, 62, 10))
    pt = np.asarray(ak.flatten(ak.sort(ak.unflatten(pt, counts), ascending=False)))
    flavour = rng.choice(np.array([0, 4, 5], np.uint8), size, p=[0.6, 0.08, 0.32])
    direction = directions(rng, size, 1.5, 4.7)
    index = np.asarray(ak.flatten(ak.local_index(ak.unflatten(pt, counts))), np.int16)
    shares = ("btagDeepFlavCvL", "btagDeepFlavCvB", "btagDeepFlavQG", "chHEF", "neHEF")
    measured = collection(
        counts,
        pt=pt,
        **direction,
        mass=pt * rng.uniform(0.08, 0.2, size),
        area=rng.normal(0.5, 0.02, size),
        rawFactor=rng.uniform(0.02, 0.2, size),
        muonSubtrFactor=rng.uniform(0, 0.3, size) * (rng.random(size) < 0.05),
        chEmEF=rng.beta(1, 8, size),
        neEmEF=rng.beta(2, 6, size),
        jetId=rng.choice(np.array([0, 2, 6], np.uint8), size, p=[0.01, 0.02, 0.97]),
        nConstituents=rng.poisson(18, size).astype(np.uint8),
        btagDeepFlavB=np.where(flavour == 5, rng.beta(1, 0.45, size), rng.beta(0.3, 6, size))
        * 0.999,
        **{name: rng.beta(2, 3, size) for name in shares},
        hadronFlavour=flavour,
        genJetIdx=np.where(rng.random(size) < 0.85, index, -1).astype(np.int16),
    )
    nearby = {name: values + rng.normal(0, 0.03, size) for name, values in direction.items()}
    return measured, collection(counts, pt=pt * rng.normal(1, 0.12, size), mass=pt / 7, **nearby)


def soft_jets(rng, events):
    counts = rng.poisson(3, events)
    size = counts.sum()
    return collection(
        counts,
        rawPt=rng.uniform(8, 15, size),
        **directions(rng, size, 2.5, 4.7),
        area=rng.normal(0.5, 0.02, size),
        muonSubtrFactor=np.zeros(size),
    )


def events(rng, first, size, is_data):
    flavour = rng.choice(3, size, p=[0.38, 0.38, 0.24])
    measured, generated = jets(rng, size)
    met, met_phi = rng.gamma(2.2, 30, size), rounded(rng.uniform(-np.pi, np.pi, size))
    numbers = first + np.arange(size)
    branches = {
        "run": np.ones(size, np.uint32),
        "luminosityBlock": (1 + numbers // 1000).astype(np.uint32),
        "event": (1 + numbers).astype(np.uint64),
        "Muon": leptons(rng, 1 * (flavour == 0), 0.10566),
        "Electron": leptons(rng, 1 * (flavour == 1), 0.000511),
        "Jet": measured,
        "CorrT1METJet": soft_jets(rng, size),
        "PuppiMET_pt": rounded(met),
        "PuppiMET_phi": met_phi,
        "RawPuppiMET_pt": rounded(met * rng.normal(0.95, 0.05, size)),
        "RawPuppiMET_phi": met_phi,
        "Flag_goodVertices": rng.random(size) < 0.998,
        **{name: rng.random(size) < 0.1 for name in workload.TRIGGERS},
        **{name: rounded(rng.gamma(9, 3, size)) for name in workload.EVENT_NUMBERS},
    }
    for name, wanted in zip(workload.TRIGGERS, (0, 1), strict=False):
        branches[name] = rng.random(size) < np.where(flavour == wanted, 0.85, 0.01)
    if is_data:
        return branches

    def near_one(spread, count):
        return ak.from_regular(rounded(1 + spread * rng.normal(size=(size, count))))

    return branches | {
        "GenJet": generated,
        "genWeight": np.where(rng.random(size) < 0.01, -300, 300).astype(np.float32),
        "Pileup_nTrueInt": np.clip(rng.normal(40, 10, size), 1, 98).astype(np.float32),
        "LHEScaleWeight": near_one(0.1, 9),
        "LHEPdfWeight": near_one(0.01, 103),
        "PSWeight": near_one(0.1, 4),
    }


def write_events(path, process, count):
    rng, count = np.random.default_rng(zlib.crc32(process.encode())), int(count)
    with uproot.recreate(path, compression=uproot.ZSTD(3)) as file:
        for first in range(0, count, BASKET_EVENTS):
            branches = events(rng, first, min(BASKET_EVENTS, count - first), process == "Data")
            if not first:
                types = {name: ak.type(values).content for name, values in branches.items()}
                tree = file.mktree("Events", types, initial_basket_capacity=200)
            tree.extend(branches)


def binned(name, edges, content, flow="clamp"):
    """`content` is a function of a bin's two edges."""
    edges = [float(edge) for edge in edges]
    nodes = [content(low, high) for low, high in pairwise(edges)]
    return {"nodetype": "binning", "input": name, "edges": edges, "content": nodes, "flow": flow}


def category(name, values):
    content = [{"key": key, "value": value} for key, value in values.items()]
    return {"nodetype": "category", "input": name, "content": content}


def formula(expression, variable, *parameters):
    node = {"nodetype": "formula", "parser": "TFormula", "expression": expression}
    return node | {"variables": [variable], "parameters": list(parameters)}


def correction(name, inputs, data):
    kinds = {"systematic": "string", "flavor": "int"}
    inputs = [{"name": one, "type": kinds.get(one, "real")} for one in inputs]
    output = {"name": "value", "type": "real"}
    return {"name": name, "version": 1, "inputs": inputs, "output": output, "data": data}


def jet_corrections(rng):
    etas, pts = np.linspace(-5.4, 5.4, 41), np.geomspace(9, 6500, 50).round(1)
    log = "log10(max(min(x,3000),8))"
    response = f"[0]+[1]/(pow({log},2)+[2])+[3]*exp(-[4]*({log}-[5])*({log}-[5]))"
    resolution = "sqrt([0]*[0]/(x*x)+[1]*[1]*pow(x,[2])+[3]*[3])"

    def named(level, inputs, data):
        return correction(f"Bench_{level}_AK4PFPuppi", inputs, data)

    def energy(*_):
        return formula(response, "JetPt", rng.normal(1, 0.01), 0.5, 2.0, 0.04, 3.0, 1.4)

    def falling(*_):
        size = rng.uniform(0.002, 0.06)

        def line(low, high):
            slope = size * (high**-0.4 - low**-0.4) / (high - low)
            parameters = [slope, size * low**-0.4 - slope * low, low, high]
            return {"nodetype": "formularef", "index": 0, "parameters": parameters}

        return binned("JetPt", pts, line)

    def width(*_):
        def one(*_):
            return formula(resolution, "JetPt", rng.normal(2, 0.1), 0.8, -0.9, 0.04)

        return binned("Rho", np.linspace(0, 90, 10), one)

    def widening(*_):
        factor = rng.uniform(1.05, 1.2)
        return category("systematic", {"nom": factor, "up": factor + 0.04, "down": factor - 0.04})

    linear = formula("[0]*max(min(x,[3]),[2])+[1]", "JetPt")
    del linear["parameters"]
    both = ["JetEta", "JetPt"]
    return [
        *(named(f"{kind}_L1FastJet", both, 1.0) for kind in ("MC", "DATA")),
        *(
            named(f"{kind}_L1L2L3Res", both, binned("JetEta", etas, energy))
            for kind in ("MC", "DATA")
        ),
        *(
            named(f"MC_{source}", both, binned("JetEta", etas, falling, -999.0))
            | {"generic_formulas": [linear]}
            for source in workload.SOURCES
        ),
        named("MC_PtResolution", [*both, "Rho"], binned("JetEta", etas, width)),
        named("MC_ScaleFactor", ["JetEta", "systematic"], binned("JetEta", etas, widening)),
    ]


def weight_corrections(rng):
    def varied(names, node):
        return category("systematic", {name: node(shift) for name, shift in names.items()})

    def pileup(shift):
        return binned(
            "NumTrueInteractions", range(100), lambda n, _: 1 + (shift + 0.003) * (n - 40)
        )

    def lepton(shift):
        def by_pt(*_):
            return binned("pt", [15, 30, 40, 60, 120, 5000], lambda *_: 0.98 + shift)

        return binned("eta", np.linspace(-2.5, 2.5, 11), by_pt)

    def btag(shift):
        def by_score(pt, _):
            def line(*_):
                return formula("[0]+[1]*x", "discriminant", 1 + shift + 1 / pt, -0.04)

            return binned("discriminant", np.linspace(0, 1, 17), line)

        by_pt = binned("pt", [20, 30, 50, 70, 100, 10000], by_score)
        return category(
            "flavor", dict.fromkeys((0, 4, 5), binned("abseta", [0, 2.5], lambda *_: by_pt))
        )

    usual = {"nominal": 0.0, "up": 0.002, "down": -0.002}
    sources = {"central": 0.0}
    for source in workload.BTAG_SOURCES:
        size = rng.uniform(0.002, 0.02)
        sources |= {f"up_{source}": size, f"down_{source}": -size}
    return [
        correction("pileup", ["NumTrueInteractions", "systematic"], varied(usual, pileup)),
        *(
            correction(name, ["eta", "pt", "systematic"], varied(usual, lepton))
            for name in workload.LEPTON_FACTORS
        ),
        correction(
            "btag", ["systematic", "flavor", "abseta", "pt", "discriminant"], varied(sources, btag)
        ),
    ]


def write_corrections(folder):
    rng = np.random.default_rng(13)
    for name, made in (("jerc", jet_corrections(rng)), ("weights", weight_corrections(rng))):
        text = json.dumps({"schema_version": 2, "corrections": made})
        Path(folder, f"{name}.json.gz").write_bytes(gzip.compress(text.encode(), mtime=0))


if __name__ == "__main__":
    {"events": write_events, "corrections": write_corrections}[sys.argv[1]](*sys.argv[2:])
