"""Public NanoAOD files give the values of plain float64 loops."""

import math
import re
from pathlib import Path

import pytest
import uproot

from FLAF.physics.producer.produce import probe
from FLAF.physics.tuples.settings import TupleSettings

DIMUON = """
@producer.define
def muons(events):
    good = events.Muon[(events.Muon.pt > 20) & (abs(events.Muon.eta) < 2.4)]
    return good[ak.argsort(good.pt, ascending=False)]

producer.cut(lambda events: (ak.num(events.muons) >= 2) & (events.nMuon >= 2), name="two")
producer.define(lambda events: events.muons[:, 0] + events.muons[:, 1], name="pair")
producer.cut(lambda events: events.pair.charge == 0, name="opposite")
producer.column(lambda events: events.pair.mass, name="mass")
producer.column(lambda events: events.muons.pt, name="pts")
"""
RUN_2012 = "Run2012BC_DoubleMuParked_Muons_1000evts_rntuple_v1-0-0-0"
# Events, selected, on the Z peak, and the sum of genWeight over all and over the selected.
REFERENCE = {
    "nano_dy": (40, 4, 4, 578762.4355, 105324.8047),
    "nano_dy_rntuple": (40, 4, 4, 578762.4355, 105324.8047),
    "nano_dy_empty": (0, 0, 0, 0, 0),
    "nano_dy_empty_rntuple": (0, 0, 0, 0, 0),
    "nano_dimuon": (40, 5, 4),
    "nano_dimuon_rntuple": (40, 5, 4),
    "nano_tt_v12": (200, 4, 2, 66735.3054, 1348.1880),
    "nano_tt_v15": (200, 0, 0, 70034.0027, 0),
    "missing_luminosityBlock": (2, 0, 0, 19.4409, 0),
    "NanoAODv5_sample": (1000, 19, 10, 997.5803, 18.9900),
    "ggH_M125_amcatnlo_v13": (100, 0, 0, 10908.4266, 0),
    "EGamma_2022E_v13": (100, 1, 0),
    RUN_2012: (1000, 126, 99),
}


@pytest.mark.parametrize("name", REFERENCE)
def test_each_file_gives_its_reference_values(run, shared, name):
    events, selected, on_peak, *sums = REFERENCE[name]
    path = shared / "nanoaod" / f"{name}.root"
    result = run(DIMUON, path, is_data=not sums, normalization="events", chunk=events // 3 + 1)
    assert (result.summary.events, result.summary.rows) == (events, selected)
    assert sum(60 < mass < 120 for mass in result.columns["mass"]) == on_peak
    assert result.types[-2:] == [("mass", "float64"), ("pts", "var * float64")]
    if sums:
        found = *result.summary.sums["nominal"], sum(result.columns["genWeight"])
        assert found == pytest.approx(tuple(sums), abs=1e-3)


def test_trigger_matching_agrees_with_a_loop(run, shared):
    path = shared / "nanoaod" / "nano_dimuon.root"
    code = """
    @producer.column
    def matched(events):
        return events.Muon.matched_to(events.trigger_objects(13, bits=[1, 3], min_pt=24), dr=0.1)
    """
    fields = ["Muon_eta", "Muon_phi", *(f"TrigObj_{f}" for f in ("id", "filterBits", "pt"))]
    with uproot.open(path) as file:
        events = file["Events"].arrays([*fields, "TrigObj_eta", "TrigObj_phi"]).tolist()
    expected = []
    for event in events:
        mu_eta, mu_phi, *trigger = event.values()
        fired = [
            (eta, phi)
            for kind, bits, pt, eta, phi in zip(*trigger, strict=True)
            if kind == 13 and bits & 2 and bits & 8 and pt > 24
        ]
        expected.append(
            [
                any(math.hypot(e - x, math.remainder(p - y, math.tau)) < 0.1 for x, y in fired)
                for e, p in zip(mu_eta, mu_phi, strict=True)
            ]
        )
    assert {flag for event in expected for flag in event} == {True, False}
    assert run(code, path, is_data=True).columns["matched"] == expected


def test_combinations_read_only_the_fields_in_use(run, shared, monkeypatch):
    from FLAF.physics.events.trees import TTreeReader

    read, original = set(), TTreeReader.read
    monkeypatch.setattr(
        TTreeReader,
        "read",
        lambda self, names, *span: read.update(names) or original(self, names, *span),
    )
    code = """
    producer.define(lambda e: ak.combinations(e.Muon[e.Muon.pt > 20], 2), name="pairs")
    producer.cut(lambda e: ak.num(e.pairs) > 0, name="any_pair")
    producer.column(lambda e: (e.pairs["0"] + e.pairs["1"]).mass, name="masses")
    """
    result = run(code, shared / "nanoaod" / "nano_dy.root", normalization="events", threads=2)
    assert [60 < masses[0] < 120 for masses in result.columns["masses"]] == [True] * 4
    kinematics = {f"Muon_{field}" for field in ("pt", "eta", "phi", "mass", "charge")}
    always = {"run", "luminosityBlock", "event", "genWeight", "Generator_x1"}
    assert read == {*always, "nMuon", *kinematics}


def test_probe_measures_with_the_real_producer_and_writes_nothing(shared, monkeypatch):
    monkeypatch.chdir(shared / "dimuon")
    monkeypatch.syspath_prepend(shared / "dimuon")
    config = {"muon_min_pt": 20}
    settings = TupleSettings("AnaProd/anaTupleDef.py", "era", "TT", False, config=config)
    path = shared / "nanoaod" / "NanoAODv5_sample.root"
    startup, per_event, entries = probe(settings, path, "tt", events=100, files={})
    assert (startup > 0, per_event > 0, entries) == (True, True, 1000)


def test_the_manual_runs_as_written(run, shared):
    manual = (Path(__file__).parents[3] / "docs" / "producer.md").read_text()
    code = "\n".join(re.findall(r"```python\n(.*?)```", manual, re.DOTALL))
    result = run(code, shared / "nanoaod" / "nano_dy.root", normalization="events")
    assert {"m_mumu__muon_scaleUp", "weight__muon_idUp", "mu1_eta"} <= set(result.columns)
    assert [60 < mass < 120 for mass in result.under("m_mumu")] == [True] * 4
