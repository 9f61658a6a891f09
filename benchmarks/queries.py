"""The combinatorics and ADL workloads as FLAF producers, in ordinary awkward.

Each function declares one workload on a producer. `peers/coffea_queries.py` has the same in coffea.
The ADL queries are those of https://github.com/iris-hep/adl-benchmarks-index.
"""

import awkward as ak
import numpy as np

TOP_MASS, Z_MASS = 172.5, 91.2
JET_SHIFTS = 5


def _column(producer, name, function):
    producer.column(function, name=name, dtype="float32")


def _best_trijet(producer, jets):
    @producer.define
    def top(events):
        trijets = ak.combinations(events[jets], 3, fields=["a", "b", "c"])
        trijets["p4"] = trijets.a + trijets.b + trijets.c
        best = ak.argmin(abs(trijets.p4.mass - TOP_MASS), axis=1, keepdims=True)
        return trijets[best][:, 0]

    def highest_btag(events):
        top = events.top
        return np.maximum(top.a.btag, np.maximum(top.b.btag, top.c.btag))

    _column(producer, "top_pt", lambda events: events.top.p4.pt)
    _column(producer, "top_btag", highest_btag)


def trijets(producer):
    """The three of all jets whose mass is nearest to the top quark's."""
    producer.cut(lambda events: ak.num(events.Jet) >= 3, name="three_jets")
    _best_trijet(producer, "Jet")
    _column(producer, "top_mass", lambda events: events.top.p4.mass)


def pairs(producer):
    """The opposite-sign muon pair nearest to the Z, and the jets that are far from all muons."""

    @producer.define
    def muons(events):
        return events.Muon[(events.Muon.pt > 10) & (abs(events.Muon.eta) < 2.4)]

    producer.cut(lambda events: ak.num(events.muons) >= 2, name="two_muons")

    @producer.define
    def z(events):
        first, second = ak.unzip(ak.combinations(events.muons, 2))
        candidates = (first + second)[first.charge != second.charge]
        best = ak.argmin(abs(candidates.mass - Z_MASS), axis=1, keepdims=True)
        return ak.firsts(candidates[best])

    producer.cut(lambda events: ~ak.is_none(events.z), name="opposite_signs")

    @producer.define
    def jets(events):
        jets = events.Jet[events.Jet.pt > 30]
        jet, muon = ak.unzip(ak.cartesian([jets, events.muons], nested=True))
        return jets[ak.all(jet.delta_r(muon) > 0.4, axis=2)]

    _column(producer, "z_mass", lambda events: events.z.mass)
    _column(producer, "z_pt", lambda events: events.z.pt)
    _column(producer, "ht", lambda events: ak.sum(events.jets.pt, axis=1))
    _column(producer, "btag", lambda events: ak.fill_none(ak.max(events.jets.btag, axis=1), -1))


def shifted_trijets(producer):
    """Four selected jets and the best three of them, under ten shifts of the jet energy."""
    for source in range(JET_SHIFTS):

        def scale(events, sign, source=source):
            factor = 1 + sign * (0.01 + 0.002 * source * abs(events.Jet.eta))
            return {"Jet_pt": events.Jet.pt * factor, "Jet_mass": events.Jet.mass * factor}

        producer.shift("Jet_pt", "Jet_mass", name=f"jes{source}")(scale)

    @producer.define
    def jets(events):
        return events.Jet[(events.Jet.pt > 25) & (abs(events.Jet.eta) < 2.4)]

    producer.cut(lambda events: ak.num(events.jets) >= 4, name="four_jets")
    _best_trijet(producer, "jets")
    _column(producer, "top_mass", lambda events: events.top.p4.mass)


def adl1(producer):
    """The missing transverse momentum of all events."""
    _column(producer, "met", lambda events: events.MET.pt)


def adl2(producer):
    """The pt of all jets."""
    _column(producer, "jet_pt", lambda events: events.Jet.pt)


def adl3(producer):
    """The pt of the jets with |eta| < 1."""
    _column(producer, "jet_pt", lambda events: events.Jet[abs(events.Jet.eta) < 1].pt)


def adl4(producer):
    """The missing momentum of events with at least two jets above 40 GeV."""
    producer.cut(lambda events: ak.sum(events.Jet.pt > 40, axis=1) >= 2, name="two_jets")
    adl1(producer)


def adl5(producer):
    """The missing momentum of events with opposite-sign muons of 60 to 120 GeV in mass."""

    @producer.cut
    def z_candidate(events):
        first, second = ak.unzip(ak.combinations(events.Muon, 2))
        mass = (first + second).mass
        return ak.any((mass > 60) & (mass < 120) & (first.charge != second.charge), axis=1)

    adl1(producer)


def adl6(producer):
    """The pt and the highest b-tag score of the trijet nearest to the top quark in mass."""
    producer.cut(lambda events: ak.num(events.Jet) >= 3, name="three_jets")
    _best_trijet(producer, "Jet")


def adl7(producer):
    """The sum of the pt of jets above 30 GeV that are far from all leptons above 10 GeV."""

    def ht(events):
        jets = events.Jet[events.Jet.pt > 30]
        leptons = ak.concatenate([events.Electron, events.Muon], axis=1)
        distances = jets.metric_table(leptons[leptons.pt > 10])
        return ak.sum(jets[ak.all(distances >= 0.4, axis=2)].pt, axis=1)

    _column(producer, "ht", ht)


def adl8(producer):
    """The transverse mass of the missing momentum and the hardest lepton outside the best Z."""
    producer.cut(lambda e: ak.num(e.Electron) + ak.num(e.Muon) >= 3, name="three_leptons")

    @producer.define
    def third(events):
        leptons = ak.concatenate([events.Electron, events.Muon], axis=1)
        pairs = ak.argcombinations(leptons, 2, fields=["a", "b"])
        pairs = pairs[leptons[pairs.a].pdgId == -leptons[pairs.b].pdgId]
        mass = (leptons[pairs.a] + leptons[pairs.b]).mass
        best = ak.firsts(pairs[ak.argmin(abs(mass - Z_MASS), axis=1, keepdims=True)])
        index = ak.local_index(leptons)
        others = leptons[(index != best.a) & (index != best.b)]
        return ak.firsts(others[ak.argmax(others.pt, axis=1, keepdims=True)])

    producer.cut(lambda events: ~ak.is_none(events.third), name="z_candidate")

    def mt(events):
        lepton, met = events.third, events.MET
        return np.sqrt(2 * lepton.pt * met.pt * (1 - np.cos(met.delta_phi(lepton))))

    _column(producer, "mt", mt)
