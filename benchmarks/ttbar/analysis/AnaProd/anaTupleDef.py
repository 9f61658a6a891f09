"""Semileptonic top quark pairs: 300 columns, 31 jet shifts and 100 weight systematics."""

from itertools import combinations

import awkward as ak
import numpy as np

from FLAF import Producer, Varied, corrections

JERC, WEIGHTS = "corrections/jerc.json.gz", "corrections/weights.json.gz"
W_MASS, TOP_MASS, BTAG_MEDIUM = 80.4, 172.5, 0.3
BTAG_SOURCES = ["hf", "lf", "hfstats1", "hfstats2", "lfstats1", "lfstats2", "cferr1", "cferr2"]
LEPTON_FIELDS = ["pt", "eta", "phi", "mass", "charge", "pfRelIso03_all", "dxy", "dz", "sip3d"]
JET_FIELDS = [
    *("pt", "eta", "phi", "mass", "btagDeepFlavB", "btagDeepFlavCvL", "btagDeepFlavCvB"),
    *("btagDeepFlavQG", "hadronFlavour", "nConstituents", "chHEF", "neHEF"),
]

producer = Producer()
producer.keep("HLT_IsoMu24", "HLT_Ele30_WPTight_Gsf", *(f"HLT_Path{n}" for n in range(38)))
producer.keep("PV_npvs", "Rho_fixedGridRhoFastjetAll", *(f"Extra_value{n}" for n in range(21)))


def jet_tags(events):
    if events.is_data:
        return corrections.JetTags(JERC, jec="Bench_DATA")
    return corrections.JetTags(JERC, jec="Bench_MC", jer="Bench_MC")


sources = [f"Source{number}" for number in range(30)]
corrections.calibrate_jets(producer, jet_tags, met="PuppiMET", sources=sources, clamp=True)


@producer.weight(preserve_normalization=True)
def pileup(events):
    return corrections.pileup(events, WEIGHTS, "pileup")


@producer.cut
def trigger(events):
    return events.triggered("IsoMu24", "Ele30_WPTight_Gsf")


@producer.define
def leptons(events):
    def tight(found, min_pt, is_muon):
        good = (found.pt > min_pt) & (abs(found.eta) < 2.4) & found.tightId
        found = found[good & (found.pfRelIso03_all < 0.15)]
        fields = {name: found[name] for name in LEPTON_FIELDS} | {"is_muon": is_muon}
        return ak.zip(fields, with_name="Particle")

    return ak.concatenate([tight(events.Muon, 26, True), tight(events.Electron, 32, False)], axis=1)


@producer.cut
def one_lepton(events):
    return ak.num(events.leptons) == 1


@producer.define
def lep(events):
    return events.leptons[:, 0]


@producer.define
def is_clean(events):
    """No shift changes this, so it is computed once, as in the coffea script."""
    return (events.Jet.jetId >= 2) & (events.Jet.delta_r(events.lep) > 0.4)


@producer.define
def clean_jets(events):
    return events.Jet[events.is_clean & (events.Jet.pt > 30)]


@producer.define
def jets(events):
    jet = events.clean_jets[abs(events.clean_jets.eta) < 2.4]
    return jet[ak.argsort(jet.pt, ascending=False)]


@producer.cut
def four_jets_one_tag(events):
    return (ak.num(events.jets) >= 4) & ak.any(events.jets.btagDeepFlavB > BTAG_MEDIUM, axis=1)


@producer.define
def by_btag(events):
    return events.jets[ak.argsort(events.jets.btagDeepFlavB, ascending=False)]


@producer.define
def trijet(events):
    """The three jets whose mass is nearest to the top quark's."""
    triples = ak.combinations(events.jets, 3, fields=["a", "b", "c"])
    distance = abs((triples.a + triples.b + triples.c).mass - TOP_MASS)
    return ak.firsts(triples[ak.argmin(distance, axis=1, keepdims=True)])


@producer.define
def jet_pairs(events):
    return ak.combinations(events.jets, 2, fields=["a", "b"])


@producer.define
def neutrino(events):
    """The W mass gives pz: the smaller solution, or the real part of a complex one."""
    lep, met = events.lep, events.PuppiMET
    half = W_MASS**2 / 2 + lep.px * met.px + lep.py * met.py
    middle = half * lep.pz / lep.pt**2
    root = np.sqrt(np.maximum(half**2 - (lep.pt * met.pt) ** 2, 0)) * lep.energy / lep.pt**2
    pz = middle - np.sign(middle) * root
    fields = {"px": met.px, "py": met.py, "pz": pz, "energy": np.hypot(met.pt, pz)}
    return ak.zip(fields, with_name="Particle")


JETS = {
    **{f"jet{n + 1}": lambda e, n=n: ak.firsts(e.jets[:, n:]) for n in range(6)},
    **{f"bjet{n + 1}": lambda e, n=n: e.by_btag[:, n] for n in range(2)},
    **{f"top_jet{n + 1}": lambda e, key=key: e.trijet[key] for n, key in enumerate("abc")},
}
SYSTEMS = {
    "top_had": lambda e: e.top_jet1 + e.top_jet2 + e.top_jet3,
    "w_had": lambda e: e.top_jet2 + e.top_jet3,
    "w_lep": lambda e: e.lep + e.neutrino,
    "top_lep": lambda e: e.w_lep + e.bjet1,
    "ttbar": lambda e: e.top_had + e.top_lep,
    "bb": lambda e: e.bjet1 + e.bjet2,
    "lep_b": lambda e: e.lep + e.bjet1,
    "four_jets": lambda e: e.jet1 + e.jet2 + e.jet3 + e.jet4,
}
PAIRS = {f"jets{a}{b}": (f"jet{a}", f"jet{b}") for a, b in combinations((1, 2, 3, 4), 2)}
EVENT_COLUMNS = {
    "njet": lambda e: ak.num(e.jets),
    "nbjet": lambda e: ak.sum(e.jets.btagDeepFlavB > BTAG_MEDIUM, axis=1),
    "nforward": lambda e: ak.sum(abs(e.clean_jets.eta) >= 2.4, axis=1),
    "ht": lambda e: ak.sum(e.jets.pt, axis=1),
    "met": lambda e: e.PuppiMET.pt,
    "met_phi": lambda e: e.PuppiMET.phi,
    "st": lambda e: e.ht + e.met + e.lep.pt,
    "dphi_lep_met": lambda e: abs(e.lep.delta_phi(e.PuppiMET)),
    "mt_w": lambda e: np.sqrt(2 * e.lep.pt * e.met * (1 - np.cos(e.dphi_lep_met))),
    "chi2": lambda e: ((e.top_had.mass - TOP_MASS) / 20) ** 2 + ((e.w_had.mass - W_MASS) / 10) ** 2,
    "min_dr_jj": lambda e: ak.min(e.jet_pairs.a.delta_r(e.jet_pairs.b), axis=1),
    "max_m_jj": lambda e: ak.max((e.jet_pairs.a + e.jet_pairs.b).mass, axis=1),
    "min_dr_lep_jet": lambda e: ak.min(e.jets.delta_r(e.lep), axis=1),
    "centrality": lambda e: e.ht / ak.sum(e.jets.energy, axis=1),
    "sum_btag": lambda e: ak.sum(e.jets.btagDeepFlavB, axis=1),
}


def store(name, function):
    producer.column(lambda e: ak.fill_none(function(e), -99), name=name, dtype="float32")


for name, function in (JETS | SYSTEMS).items():
    producer.define(function, name=name)
for field in LEPTON_FIELDS:
    store(f"lep_{field}", lambda e, field=field: e.lep[field])
producer.column(lambda e: e.lep.is_muon, name="lep_is_muon")
for name in JETS:
    for field in JET_FIELDS:
        store(f"{name}_{field}", lambda e, name=name, field=field: e[name][field])
    store(f"{name}_dr_lep", lambda e, name=name: e[name].delta_r(e.lep))
    store(f"{name}_dphi_met", lambda e, name=name: abs(e[name].delta_phi(e.PuppiMET)))
for name in SYSTEMS:
    for field in ("pt", "eta", "phi", "mass", "energy"):
        store(f"{name}_{field}", lambda e, name=name, field=field: getattr(e[name], field))
for name, (a, b) in PAIRS.items():
    producer.define(lambda e, a=a, b=b: e[a] + e[b], name=name)
    store(f"{name}_mass", lambda e, name=name: e[name].mass)
    store(f"{name}_pt", lambda e, name=name: e[name].pt)
    store(f"{name}_dr", lambda e, a=a, b=b: e[a].delta_r(e[b]))
for name, function in EVENT_COLUMNS.items():
    store(name, function)


@producer.weight
def lepton_factors(events):
    lep, names = events.lep, ("lepton_id", "lepton_iso", "lepton_trigger")
    return {n: corrections.scale_factor(events, WEIGHTS, n, eta=lep.eta, pt=lep.pt) for n in names}


@producer.weight
def btag(events):
    jet = events.jets
    inputs = {"flavor": jet.hadronFlavour, "abseta": abs(jet.eta), "pt": jet.pt}
    inputs["discriminant"] = jet.btagDeepFlavB

    def product(systematic):
        factors = corrections.lookup(events, WEIGHTS, "btag", systematic=systematic, **inputs)
        return ak.prod(factors, axis=1)

    central = product("central")
    return {"btag_central": central} | {
        f"btag_{source}": Varied(
            1,
            up=lambda source=source: product(f"up_{source}") / central,
            down=lambda source=source: product(f"down_{source}") / central,
        )
        for source in BTAG_SOURCES
    }


@producer.weight
def theory(events):
    shower, pdf = events.PSWeight, events.LHEPdfWeight
    return (
        corrections.lhe_scale(events)
        | {"ISR": Varied(1, up=shower[:, 0], down=shower[:, 2])}
        | {"FSR": Varied(1, up=shower[:, 1], down=shower[:, 3])}
        | {
            f"pdf{n}": Varied(1, up=lambda n=n: pdf[:, n], down=lambda n=n: 2 - pdf[:, n])
            for n in range(1, 85)
        }
    )
