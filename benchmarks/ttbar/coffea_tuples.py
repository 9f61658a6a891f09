"""The tuples of the ttbar analysis in coffea: coffea_tuples OUTPUT INPUT CORRECTIONS

The leptons are selected, and the jets calibrated, once per chunk. Each uncertainty source is looked
up once for both directions. `Events` gets the nominal rows with all weights. One more tree,
`Shifted`, gets a row for each event and shift that passes, with only the columns that jets change.
"""

import sys
from itertools import combinations
from pathlib import Path

import awkward as ak
import correctionlib
import numpy as np
import uproot
from coffea.nanoevents import NanoAODSchema, NanoEventsFactory
from coffea.nanoevents.methods import vector

from benchmarks.ttbar import workload

CHUNK_EVENTS = 250_000
W_MASS, TOP_MASS, BTAG_MEDIUM = 80.4, 172.5, 0.3
LEPTON_FIELDS = ["pt", "eta", "phi", "mass", "charge", "pfRelIso03_all", "dxy", "dz", "sip3d"]
JET_FIELDS = [
    *("pt", "eta", "phi", "mass", "btagDeepFlavB", "btagDeepFlavCvL", "btagDeepFlavCvB"),
    *("btagDeepFlavQG", "hadronFlavour", "nConstituents", "chHEF", "neHEF"),
]
NanoAODSchema.warn_missing_crossrefs = False


def flat(array):
    return ak.to_numpy(ak.flatten(array))


def vectors(fields, name="PtEtaPhiMLorentzVector"):
    return ak.zip(fields, with_name=name, behavior=vector.behavior)


def mixed(state):
    for bits, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB), (31, 1)):
        state = (state ^ (state >> np.uint64(bits))) * np.uint64(factor)
    return state


def normal_numbers(events):
    """For each jet, from its position and its event's ids, so that the results can be compared."""
    step, seed = np.uint64(0x9E3779B97F4A7C15), np.zeros(len(events), np.uint64)
    for name in ("run", "luminosityBlock", "event"):
        seed = mixed(seed + ak.to_numpy(events[name]).astype(np.uint64) + step)
    seed = np.repeat(seed, ak.to_numpy(ak.num(events.Jet)))
    place = 2 * flat(ak.local_index(events.Jet.pt)).astype(np.uint64)
    u, v = (
        (mixed(seed + (place + np.uint64(n)) * step) >> np.uint64(11)) * 2.0**-53 for n in (1, 2)
    )
    return np.sqrt(-2 * np.log1p(-u)) * np.cos(2 * np.pi * v)


class MetJets:
    """The jets of one collection as flat arrays, and what a change in their pt does to MET."""

    def __init__(self, jets, pt, em_fraction=0.0):
        self.eta, self.pt, self.size = flat(jets.eta), pt, len(jets)
        self.event = np.repeat(np.arange(len(jets)), ak.to_numpy(ak.num(jets)))
        share, phi = 1 - flat(jets.muonSubtrFactor), flat(jets.phi)
        share = share * ((pt * share > 15) & (em_fraction < 0.9))
        self.axes = share * np.cos(phi), share * np.sin(phi)

    def push(self, change):
        return np.array([np.bincount(self.event, change * axis, self.size) for axis in self.axes])


def calibrations(events, jerc):
    """Yield the name, the jets' pt and the x and y of MET, for the nominal and for each shift."""

    def table(level):
        return jerc[f"Bench_MC_{level}_AK4PFPuppi"].evaluate

    jet, counts = events.Jet, ak.to_numpy(ak.num(events.Jet))
    eta, raw = flat(jet.eta), flat(jet.pt * (1 - jet.rawFactor))
    corrected = raw * table("L1L2L3Res")(eta, raw)
    rho = np.repeat(ak.to_numpy(events.Rho.fixedGridRhoFastjetAll), counts)
    resolution = table("PtResolution")(eta, corrected, rho)
    linked = (jet.genJetIdx >= 0) & (jet.genJetIdx < ak.num(events.GenJet))
    match = events.GenJet[ak.mask(jet.genJetIdx, linked)]
    generated = flat(ak.fill_none(ak.mask(match.pt, jet.delta_r(match) < 0.2), np.nan))
    offset, noise = 1 - generated / corrected, resolution * normal_numbers(events)

    def smeared(systematic):
        scale = table("ScaleFactor")(eta, systematic)
        random = np.sqrt(np.maximum(scale**2 - 1, 0)) * noise
        change = np.where(abs(offset) < 3 * resolution, (scale - 1) * offset, random)
        return np.maximum(corrected * (1 + change), 0.01)

    hard = MetJets(jet, smeared("nom"), flat(jet.chEmEF + jet.neEmEF))
    soft_eta, soft_raw = flat(events.CorrT1METJet.eta), flat(events.CorrT1METJet.rawPt)
    soft = MetJets(events.CorrT1METJet, soft_raw * table("L1L2L3Res")(soft_eta, soft_raw))
    pt, phi = ak.to_numpy(events.RawPuppiMET.pt), ak.to_numpy(events.RawPuppiMET.phi)
    met = np.array([pt * np.cos(phi), pt * np.sin(phi)])
    for jets, before in ((hard, raw), (soft, soft_raw)):
        met = met - jets.push(jets.pt - before * table("L1FastJet")(jets.eta, before))
    yield "nominal", hard.pt, met
    for source in workload.SOURCES:
        change, soft_change = (one.pt * table(source)(one.eta, one.pt) for one in (hard, soft))
        push = hard.push(change) + soft.push(soft_change)
        yield f"JES_{source}Up", hard.pt + change, met - push
        yield f"JES_{source}Down", hard.pt - change, met + push
    for direction in ("Up", "Down"):
        pt = smeared(direction.lower())
        yield f"JER{direction}", pt, met - hard.push(pt - hard.pt)


def jet_columns(jets, forward, lep, met):
    by_btag = jets[ak.argsort(jets.btagDeepFlavB, ascending=False)]
    # Combinations need only the momenta, in the coordinates that add.
    p4 = vectors({"x": jets.x, "y": jets.y, "z": jets.z, "t": jets.t}, "LorentzVector")
    triples = ak.argcombinations(p4, 3, fields=["a", "b", "c"])
    distance = abs((p4[triples.a] + p4[triples.b] + p4[triples.c]).mass - TOP_MASS)
    best = triples[ak.from_regular(ak.argmin(distance, axis=1, keepdims=True, mask_identity=False))]
    padded = ak.pad_none(jets, 6)
    found = {f"jet{n + 1}": (jets if n < 4 else padded)[:, n] for n in range(6)}
    found |= {f"bjet{n + 1}": by_btag[:, n] for n in range(2)}
    found |= {f"top_jet{n + 1}": jets[best[k]][:, 0] for n, k in enumerate("abc")}
    out = {}
    for name, jet in found.items():
        out |= {f"{name}_{field}": jet[field] for field in JET_FIELDS}
        out[f"{name}_dr_lep"] = jet.delta_r(lep)
        out[f"{name}_dphi_met"] = abs(jet.delta_phi(met))

    half = W_MASS**2 / 2 + lep.x * met.x + lep.y * met.y
    middle, met_pt = half * lep.z / lep.pt**2, met.pt
    root = np.sqrt(np.maximum(half**2 - (lep.pt * met_pt) ** 2, 0)) * lep.t / lep.pt**2
    pz = middle - np.sign(middle) * root
    neutrino = vectors(
        {"x": met.x, "y": met.y, "z": pz, "t": np.hypot(met_pt, pz)}, "LorentzVector"
    )
    pairs = {(a, b): p4[:, a - 1] + p4[:, b - 1] for a, b in combinations((1, 2, 3, 4), 2)}
    systems = {"w_had": found["top_jet2"] + found["top_jet3"], "w_lep": lep + neutrino}
    systems["top_had"] = systems["w_had"] + found["top_jet1"]
    systems["top_lep"] = systems["w_lep"] + found["bjet1"]
    systems["ttbar"] = systems["top_had"] + systems["top_lep"]
    systems |= {"bb": found["bjet1"] + found["bjet2"], "lep_b": lep + found["bjet1"]}
    systems["four_jets"] = pairs[1, 2] + pairs[3, 4]
    for name, system in systems.items():
        out |= {f"{name}_{f}": getattr(system, f) for f in ("pt", "eta", "phi", "mass", "energy")}
    for (a, b), pair in pairs.items():
        out |= {f"jets{a}{b}_mass": pair.mass, f"jets{a}{b}_pt": pair.pt}
        out[f"jets{a}{b}_dr"] = found[f"jet{a}"].delta_r(found[f"jet{b}"])

    first, second = ak.unzip(ak.argcombinations(p4, 2))
    ht, dphi = ak.sum(jets.pt, axis=1), abs(lep.delta_phi(met))
    out |= {
        "njet": ak.num(jets),
        "nbjet": ak.sum(jets.btagDeepFlavB > BTAG_MEDIUM, axis=1),
        "nforward": forward,
        "ht": ht,
        "met": met_pt,
        "met_phi": met.phi,
        "st": ht + met_pt + lep.pt,
        "dphi_lep_met": dphi,
        "mt_w": np.sqrt(2 * lep.pt * met_pt * (1 - np.cos(dphi))),
        "chi2": ((out["top_had_mass"] - TOP_MASS) / 20) ** 2
        + ((out["w_had_mass"] - W_MASS) / 10) ** 2,
        "min_dr_jj": ak.min(jets[first].delta_r(jets[second]), axis=1),
        "max_m_jj": ak.max((p4[first] + p4[second]).mass, axis=1),
        "min_dr_lep_jet": ak.min(jets.delta_r(lep), axis=1),
        "centrality": ht / ak.sum(p4.t, axis=1),
        "sum_btag": ak.sum(jets.btagDeepFlavB, axis=1),
    }
    return {name: numbers(values) for name, values in out.items()}


def numbers(values):
    return np.ma.filled(ak.to_numpy(values).astype(np.float32), -99)


def btag_weight(jets, table, systematic):
    inputs = jets.hadronFlavour, abs(jets.eta), jets.pt, jets.btagDeepFlavB
    flavour, *rest = map(flat, inputs)
    factors = table.evaluate(systematic, flavour.astype(np.int64), *rest)
    return ak.to_numpy(ak.prod(ak.unflatten(factors, ak.num(jets)), axis=1))


def weight_ratios(events, jets, factors, tables):
    """The ratio of each weight variation to the nominal, for the selected events."""
    ratios = {name: (up / nominal, down / nominal) for name, (nominal, up, down) in factors.items()}
    central = btag_weight(jets, tables["btag"], "central")
    for source in workload.BTAG_SOURCES:
        ways = (btag_weight(jets, tables["btag"], f"{way}_{source}") for way in ("up", "down"))
        ratios[f"btag_{source}"] = tuple(one / central for one in ways)
    scale, shower, pdf = (
        flat(events[name]).reshape(len(events), -1).astype(np.float64)
        for name in ("LHEScaleWeight", "PSWeight", "LHEPdfWeight")
    )
    scale = scale / scale[:, 4:5]
    ratios |= {"muR": (scale[:, 7], scale[:, 1]), "muF": (scale[:, 5], scale[:, 3])}
    ratios |= {"ISR": (shower[:, 0], shower[:, 2]), "FSR": (shower[:, 1], shower[:, 3])}
    return ratios | {
        f"pdf{n}": (pdf[:, n], 2 - pdf[:, n]) for n in range(1, 1 + workload.PDF_MEMBERS)
    }


def select_leptons(events):
    def tight(found, min_pt, is_muon):
        good = (found.pt > min_pt) & (abs(found.eta) < 2.4) & found.tightId
        found = found[good & (found.pfRelIso03_all < 0.15)]
        return vectors({name: found[name] for name in LEPTON_FIELDS} | {"is_muon": is_muon})

    return ak.concatenate([tight(events.Muon, 26, True), tight(events.Electron, 32, False)], axis=1)


def process(events, jerc, tables):
    """Yield the name and the rows of the nominal and of each shift."""
    events = events[events.Flag.goodVertices & (events.HLT.IsoMu24 | events.HLT.Ele30_WPTight_Gsf)]
    leptons = select_leptons(events)
    events, leptons = events[ak.num(leptons) == 1], leptons[ak.num(leptons) == 1][:, 0]
    ways, directions = (
        ("nominal", "up", "down"),
        (ak.to_numpy(leptons.eta), ak.to_numpy(leptons.pt)),
    )
    factors = {
        n: [tables[n].evaluate(*directions, w) for w in ways] for n in workload.LEPTON_FACTORS
    }
    factors["pileup"] = [
        tables["pileup"].evaluate(ak.to_numpy(events.Pileup.nTrueInt), w) for w in ways
    ]
    common = np.prod([one[0] for one in factors.values()], axis=0, dtype=np.float64)

    stored = ak.to_packed(vectors({field: events.Jet[field] for field in JET_FIELDS}))
    usable = (events.Jet.jetId >= 2) & (stored.delta_r(leptons) > 0.4)
    central, counts, old_pt = abs(stored.eta) < 2.4, ak.num(stored), flat(stored.pt)
    for name, pt, (x, y) in calibrations(events, jerc):
        factor = ak.unflatten((pt / old_pt).astype(np.float32), counts)
        jets = ak.with_field(
            ak.with_field(stored, stored.pt * factor, "pt"), stored.mass * factor, "mass"
        )
        clean = usable & (jets.pt > 30)
        jets = jets[clean & central]
        passed = ak.to_numpy((ak.num(jets) >= 4) & ak.any(jets.btagDeepFlavB > BTAG_MEDIUM, axis=1))
        jets, lep = jets[passed], leptons[passed]
        jets = ak.to_packed(jets[ak.argsort(jets.pt, ascending=False)])
        met = vectors({"x": x[passed].astype("f4"), "y": y[passed].astype("f4")}, "TwoVector")
        out = jet_columns(jets, ak.sum(clean & ~central, axis=1)[passed], lep, met)
        out["event"] = ak.to_numpy(events.event)[passed]
        out["weight"] = common[passed] * btag_weight(jets, tables["btag"], "central")
        if name == "nominal":
            out |= nominal_only(events[passed], lep)
            chosen = {key: [way[passed] for way in one] for key, one in factors.items()}
            for key, (up, down) in weight_ratios(events[passed], jets, chosen, tables).items():
                out[f"weight__{key}Up"] = out["weight"] * up
                out[f"weight__{key}Down"] = out["weight"] * down
        yield name, out


def nominal_only(events, lep):
    out = {f"lep_{field}": numbers(lep[field]) for field in LEPTON_FIELDS}
    for name in (
        "run",
        "luminosityBlock",
        "genWeight",
        *workload.TRIGGERS,
        *workload.EVENT_NUMBERS,
    ):
        out[name] = ak.to_numpy(events[tuple(name.split("_", 1))])
    return out | {"lep_is_muon": ak.to_numpy(lep.is_muon)}


def main(output, source, corrections):
    jerc, tables = (
        correctionlib.CorrectionSet.from_file(str(Path(corrections, f"{name}.json.gz")))
        for name in ("jerc", "weights")
    )
    # Opened once for all chunks, which coffea's own runner does not do.
    file = uproot.open(source, array_cache=None)
    entries, trees = file["Events"].num_entries, {}
    with uproot.recreate(output, compression=uproot.ZSTD(1)) as target:
        for start in range(0, entries, CHUNK_EVENTS):
            factory = NanoEventsFactory.from_root(
                file,
                treepath="Events",
                mode="virtual",
                schemaclass=NanoAODSchema,
                entry_start=start,
                entry_stop=min(start + CHUNK_EVENTS, entries),
            )
            names = []
            for name, out in process(factory.events(), jerc, tables):
                tree = "Shifted" if names else "Events"
                if names:
                    out["variation"] = np.full(len(out["event"]), len(names), np.uint8)
                if tree not in trees:
                    types = {key: values.dtype for key, values in out.items()}
                    room = 2 + 64 * (1 + entries // CHUNK_EVENTS) if names else 20
                    trees[tree] = target.mktree(tree, types, initial_basket_capacity=room)
                trees[tree].extend(out)
                names.append(name)
        target["variations"] = " ".join(names)


if __name__ == "__main__":
    main(*sys.argv[1:])
