"""The combinatorics and ADL workloads in coffea: coffea_queries FORM WORKLOAD OUTPUT INPUT

A workload yields `(variation, events that pass, columns)`. FORM is `tuples`, for a tree per
variation, or `histograms`.
"""

import sys

import awkward as ak
import numpy as np
import uproot
from coffea.nanoevents import NanoAODSchema, NanoEventsFactory

from benchmarks.queries import JET_SHIFTS, TOP_MASS, Z_MASS
from benchmarks.workload import ADL_BINS, ADL_RANGES

F = np.float32
CHUNK_EVENTS = 100_000
ALL = slice(None)
# The columns that a tuple always has.
IDS = ("run", "luminosityBlock", "event", "genWeight")
NanoAODSchema.warn_missing_crossrefs = False


def cartesian(objects, *fields):
    """With x, y, z and t worked out once per object, and not once per combination."""
    columns = {name: getattr(objects, name) for name in ("x", "y", "z", "t", *fields)}
    return ak.zip(columns, with_name="LorentzVector", behavior=objects.behavior)


def best_trijet(jets):
    trijets = ak.combinations(cartesian(jets, "btag"), 3, fields=["a", "b", "c"])
    p4 = trijets.a + trijets.b + trijets.c
    best = ak.argmin(abs(p4.mass - TOP_MASS), axis=1, keepdims=True)
    return p4[best][:, 0], trijets[best][:, 0]


def top_columns(p4, top):
    return {"top_pt": p4.pt, "top_btag": np.maximum(top.a.btag, np.maximum(top.b.btag, top.c.btag))}


def trijets(events):
    passed = ak.num(events.Jet) >= 3
    p4, top = best_trijet(events.Jet[passed])
    yield "nominal", passed, top_columns(p4, top) | {"top_mass": p4.mass}


def pairs(events):
    muons = events.Muon[(events.Muon.pt > 10) & (abs(events.Muon.eta) < F(2.4))]
    passed = ak.any(muons.charge > 0, axis=1) & ak.any(muons.charge < 0, axis=1)
    muons, jets = muons[passed], events.Jet[passed]
    first, second = ak.unzip(ak.combinations(muons, 2))
    z = (first + second)[first.charge != second.charge]
    z = z[ak.argmin(abs(z.mass - Z_MASS), axis=1, keepdims=True)][:, 0]
    jets = jets[jets.pt > 30]
    jets = jets[ak.all(jets.metric_table(muons) > 0.4, axis=2)]
    btag = ak.fill_none(ak.max(jets.btag, axis=1), -1)
    columns = {"z_mass": z.mass, "z_pt": z.pt, "ht": ak.sum(jets.pt, axis=1), "btag": btag}
    yield "nominal", passed, columns


def shifted_trijets(events):
    central = events.Jet[abs(events.Jet.eta) < F(2.4)]
    fields = {name: central[name] for name in ("pt", "eta", "phi", "mass", "btag")}
    shifts = {"nominal": (0, 0)}
    for source in range(JET_SHIFTS):
        shifts |= {f"jes{source}Up": (source, 1), f"jes{source}Down": (source, -1)}
    for variation, (source, sign) in shifts.items():
        factor = F(1) + F(sign) * (F(0.01) + F(0.002 * source) * abs(fields["eta"]))
        scaled = fields | {"pt": fields["pt"] * factor, "mass": fields["mass"] * factor}
        jets = ak.zip(scaled, with_name="PtEtaPhiMLorentzVector", behavior=central.behavior)
        jets = jets[jets.pt > 25]
        passed = ak.num(jets) >= 4
        p4, top = best_trijet(jets[passed])
        yield variation, passed, top_columns(p4, top) | {"top_mass": p4.mass}


def adl1(events):
    yield "nominal", ALL, {"met": events.MET.pt}


def adl2(events):
    yield "nominal", ALL, {"jet_pt": events.Jet.pt}


def adl3(events):
    yield "nominal", ALL, {"jet_pt": events.Jet.pt[abs(events.Jet.eta) < 1]}


def adl4(events):
    passed = ak.sum(events.Jet.pt > 40, axis=1) >= 2
    yield "nominal", passed, {"met": events.MET.pt[passed]}


def adl5(events):
    first, second = ak.unzip(ak.combinations(events.Muon, 2))
    mass = (first + second).mass
    passed = ak.any((mass > 60) & (mass < 120) & (first.charge != second.charge), axis=1)
    yield "nominal", passed, {"met": events.MET.pt[passed]}


def adl6(events):
    passed = ak.num(events.Jet) >= 3
    yield "nominal", passed, top_columns(*best_trijet(events.Jet[passed]))


def light_leptons(electrons, muons, *fields):
    """With the same few fields, so that joining them reads no others and makes no union."""
    parts = [
        ak.zip(
            {name: one[name] for name in ("pt", "eta", "phi", "mass", *fields)},
            with_name="PtEtaPhiMLorentzVector",
            behavior=one.behavior,
        )
        for one in (electrons, muons)
    ]
    return ak.concatenate(parts, axis=1)


def adl7(events):
    jets = events.Jet[events.Jet.pt > 30]
    leptons = light_leptons(events.Electron, events.Muon)
    distances = jets.metric_table(leptons[leptons.pt > 10])
    yield "nominal", ALL, {"ht": ak.sum(jets.pt[ak.all(distances >= 0.4, axis=2)], axis=1)}


def adl8(events):
    rows = np.flatnonzero((ak.num(events.Electron) + ak.num(events.Muon) >= 3).to_numpy())
    events = events[rows]
    leptons = light_leptons(events.Electron, events.Muon, "pdgId")
    pairs = ak.argcombinations(leptons, 2, fields=["a", "b"])
    pairs = pairs[leptons.pdgId[pairs.a] == -leptons.pdgId[pairs.b]]
    passed = ak.num(pairs) > 0
    leptons, pairs, met = leptons[passed], pairs[passed], events.MET[passed]
    mass = (leptons[pairs.a] + leptons[pairs.b]).mass
    best = pairs[ak.argmin(abs(mass - Z_MASS), axis=1, keepdims=True)][:, 0]
    index = ak.local_index(leptons)
    others = leptons[(index != best.a) & (index != best.b)]
    lepton = others[ak.argmax(others.pt, axis=1, keepdims=True)][:, 0]
    mt = np.sqrt(2 * lepton.pt * met.pt * (1 - np.cos(met.delta_phi(lepton))))
    yield "nominal", rows[passed.to_numpy()], {"mt": mt}


def chunks(source):
    # Opened once for all chunks, which coffea's own runner does not do.
    file = uproot.open(source, array_cache=None)
    entries = file["Events"].num_entries
    for start in range(0, entries, CHUNK_EVENTS):
        yield NanoEventsFactory.from_root(
            file,
            treepath="Events",
            mode="virtual",
            schemaclass=NanoAODSchema,
            entry_start=start,
            entry_stop=min(start + CHUNK_EVENTS, entries),
        ).events()


def write_histograms(workload, target, source):
    import hist

    histograms = {}
    for events in chunks(source):
        ((_, _, columns),) = workload(events)
        for name, values in columns.items():
            if name not in histograms:
                histograms[name] = hist.Hist.new.Reg(ADL_BINS, *ADL_RANGES[name]).Double()
            histograms[name].fill(ak.to_numpy(ak.ravel(values), allow_missing=False))
    for name, histogram in histograms.items():
        target[name] = histogram


def stored(values):
    if values.ndim > 1:
        return values
    return ak.to_numpy(values, allow_missing=False).astype(F, copy=False)


def write_tuples(workload, target, source):
    trees = {}
    for events in chunks(source):
        for variation, passed, columns in workload(events):
            out = {name: stored(values) for name, values in columns.items()}
            rows = passed.to_numpy() if isinstance(passed, ak.Array) else passed
            out |= {name: events[name].to_numpy()[rows] for name in IDS}
            if variation not in trees:
                types = {name: ak.type(values).content for name, values in out.items()}
                trees[variation] = target.mktree(variation, types)
            trees[variation].extend(out)


def main(form, name, output, source):
    with uproot.recreate(output, compression=uproot.ZSTD(2)) as target:
        write = {"tuples": write_tuples, "histograms": write_histograms}[form]
        write(globals()[name], target, source)


if __name__ == "__main__":
    main(*sys.argv[1:])
