import gzip
import json
import math
from dataclasses import replace

import correctionlib
import numpy as np
import pytest
from scipy import stats

from FLAF import Producer, corrections
from FLAF.errors import AnalysisError
from FLAF.physics.kernels.random import normal_numbers

JERC = "jet_jerc_Summer22_V3.json.gz"
MC = corrections.JetTags(JERC, "Summer22_22Sep2023_V3_MC", "Summer22_22Sep2023_JRV1_MC")
DATA = corrections.JetTags(JERC, "Summer22_22Sep2023_RunCD_V3_DATA")
BRANCHES = ("Jet_*", "CorrT1METJet_*", "GenJet_*", "RawPuppiMET_*", "Rho_fixedGridRhoFastjetAll")
KEPT = ("Jet_pt", "Jet_mass", "Jet_rawFactor", "PuppiMET_pt", "PuppiMET_phi")


def calibrated(tags, met="PuppiMET", clamp=True, **options):
    producer = Producer()
    corrections.calibrate_jets(producer, tags, met=met, clamp=clamp, **options)
    producer.keep(*KEPT)
    producer.column(lambda events: events.identity, name="seed")
    return producer


@pytest.fixture(scope="module")
def jerc(shared):
    return correctionlib.CorrectionSet.from_file(str(shared / "nanoaod" / JERC))


def smearing(jerc, event, jet, pt, seed, key):
    eta, phi, match = event.Jet_eta[jet], event.Jet_phi[jet], event.Jet_genJetIdx[jet]
    rho = min(event.Rho_fixedGridRhoFastjetAll, 60.3)
    sigma = jerc[f"{MC.jer}_PtResolution_AK4PFPuppi"].evaluate(eta, pt, rho)
    scale = jerc[f"{MC.jer}_ScaleFactor_AK4PFPuppi"].evaluate(eta, max(pt, 10.0), key)
    if 0 <= match < len(event.GenJet_pt):
        delta_phi = math.remainder(phi - event.GenJet_phi[match], math.tau)
        near = math.hypot(eta - event.GenJet_eta[match], delta_phi) < 0.2
        if near and abs(pt - event.GenJet_pt[match]) < 3 * sigma * pt:
            return 1 + (scale - 1) * (pt - event.GenJet_pt[match]) / pt
    if 2.5 < abs(eta) < 3:
        return 1
    (normal,) = normal_numbers(np.array([seed], np.uint64), np.array([jet]))
    return max(1 + normal * sigma * math.sqrt(max(scale**2 - 1, 0)), 0.01 / pt)


def by_loop(jerc, tags, event, seed, jes=0, jer="nom"):
    """The jets' pt and the MET of one event, one jet at a time."""
    x = event.RawPuppiMET_pt * math.cos(event.RawPuppiMET_phi)
    y = event.RawPuppiMET_pt * math.sin(event.RawPuppiMET_phi)
    rho, pts = event.Rho_fixedGridRhoFastjetAll, []
    for group in ("Jet", "CorrT1METJet"):
        fields = {k[len(group) + 1 :]: v for k, v in vars(event).items() if k.startswith(group)}
        for index in range(len(fields["eta"])):
            jet = {name: values[index] for name, values in fields.items()}
            raw = jet["pt"] * (1 - jet["rawFactor"]) if group == "Jet" else jet["rawPt"]
            inputs = (jet["area"], min(max(jet["eta"], -5.19), 5.19), raw, rho)
            nominal = pt = raw * jerc.compound[f"{tags.jec}_L1L2L3Res_AK4PFPuppi"].evaluate(*inputs)
            if group == "Jet" and tags.jer:
                nominal = pt * smearing(jerc, event, index, pt, seed, "nom")
                pt = pt * smearing(jerc, event, index, pt, seed, jer)
            if jes:
                pt *= 1 + jes * jerc[f"{tags.jec}_Total_AK4PFPuppi"].evaluate(jet["eta"], pt)
            if group == "Jet":
                pts.append(pt)
            kept = 1 - jet["muonSubtrFactor"]
            em = jet.get("chEmEF", 0) + jet.get("neEmEF", 0) + jet.get("EmEF", 0)
            if nominal * kept > 15 and em < 0.9:
                level1 = raw * jerc[f"{tags.jec}_L1FastJet_AK4PFPuppi"].evaluate(*inputs)
                phi = jet["phi"] + jet.get("muonSubtrDeltaPhi", 0)
                x -= (pt - level1) * kept * math.cos(phi)
                y -= (pt - level1) * kept * math.sin(phi)
    return pts, math.hypot(x, y), math.atan2(y, x)


VARIATIONS = {
    "": {},
    "__JES_TotalUp": {"jes": 1},
    "__JES_TotalDown": {"jes": -1},
    "__JERUp": {"jer": "up"},
    "__JERDown": {"jer": "down"},
}


@pytest.mark.parametrize("name", ["nano_tt_v12.root", "nano_tt_v15.root", "EGamma_2022E_v13.root"])
def test_real_jets_and_met_equal_a_loop(run, shared, jerc, event_loop, name):
    source, is_data = shared / "nanoaod" / name, name.startswith("EGamma")
    producer = calibrated(lambda events: DATA if events.is_data else MC)
    stored = run(producer, source, [source.with_name(JERC)], is_data=is_data, max_events=60).stored
    assert ("Jet_pt__JERUp" in stored) != is_data
    for row, event in enumerate(event_loop(source, *BRANCHES)[:60]):
        for suffix, shift in ({"": {}} if is_data else VARIATIONS).items():
            pts, met, phi = by_loop(
                jerc, DATA if is_data else MC, event, stored["seed"][row], **shift
            )
            old = np.array([event.Jet_pt, event.Jet_mass, event.Jet_rawFactor])
            found = {column: stored[column + suffix][row] for column in KEPT}
            assert found["Jet_pt"] == pytest.approx(pts, rel=1e-6)
            assert found["Jet_mass"] == pytest.approx(old[1] * pts / old[0], rel=1e-6)
            assert found["Jet_rawFactor"] == pytest.approx(
                1 - old[0] * (1 - old[2]) / pts, rel=1e-5
            )
            assert (found["PuppiMET_pt"], found["PuppiMET_phi"]) == pytest.approx(
                (met, phi), rel=1e-6
            )


def test_smearing_does_not_depend_on_chunks(run, shared):
    source = shared / "nanoaod/ggH_M125_amcatnlo_v13.root"
    whole, split = (
        run(calibrated(MC), source, [source.with_name(JERC)], chunk_events=size)
        for size in (100, 37)
    )
    assert whole.stored == split.stored
    assert whole.summary.counters == split.summary.counters


def test_a_zero_shift_reproduces_the_nominal_exactly(run, shared, tmp_path):
    stored = json.loads(gzip.decompress((shared / "nanoaod" / JERC).read_bytes()))
    for correction in stored["corrections"]:
        if "_Total_" in correction["name"] or "_ScaleFactor_" in correction["name"]:
            correction["data"] = 0.0 if "_Total_" in correction["name"] else 1.1
    stored["corrections"] = [
        one
        for one in stored["corrections"]
        if any(k in one["name"] for k in ("MC_L", "MC_T", "JRV"))
    ]
    (tmp_path / "zero.json").write_text(json.dumps(stored))
    producer = calibrated(replace(MC, file="zero.json"))
    for name in KEPT:
        producer.column(
            lambda events, name=name: events[name], name=f"full_{name}", dtype="float64"
        )
    source = shared / "nanoaod/ggH_M125_amcatnlo_v13.root"
    found = run(producer, source, [tmp_path / "zero.json"]).stored
    for name in KEPT:
        for suffix in VARIATIONS:
            assert found.get(f"full_{name}{suffix}", found[f"full_{name}"]) == found[f"full_{name}"]


@pytest.mark.parametrize(
    ("producer", "message"),
    [
        (calibrated(DATA), "is not for simulation"),
        (calibrated(replace(MC, jer=None)), "smear=False"),
        (calibrated(MC, met="MET"), "not built from AK4PFPuppi"),
        (calibrated(MC, sources=["Totl"]), f"Did you mean '{MC.jec}_Total_"),
    ],
)
def test_a_calibration_that_cannot_be_right_is_refused(run, shared, producer, message):
    source = shared / "nanoaod/ggH_M125_amcatnlo_v13.root"
    with pytest.raises(AnalysisError, match=message):
        run(producer, source, [source.with_name(JERC)])


def test_the_random_numbers_are_normal_and_independent():
    seeds = np.arange(50_000, dtype=np.uint64)
    first, second = (normal_numbers(seeds, np.full(len(seeds), position)) for position in (0, 1))
    assert stats.kstest(np.concatenate([first, second]), "norm").pvalue > 0.01
    assert abs(np.corrcoef(first, second)[0, 1]) < 0.015
    assert abs(np.corrcoef(first[1:], first[:-1])[0, 1]) < 0.015
