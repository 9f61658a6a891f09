"""JME's rules, on made-up jets and files whose right results can be worked out by hand."""

import json
import math

import awkward as ak
import numpy as np
import pytest

from FLAF import Producer, corrections
from FLAF.errors import AnalysisError
from FLAF.steps.planning.fixes import ProducerCode
from tests.services.corrections import binned, category, correction, formula, write_corrections


def jerc(folder, tag, **levels):
    """Each level is its content, or that with its inputs beyond JetEta and JetPt."""
    levels = {name: one if isinstance(one, tuple) else (one,) for name, one in levels.items()}
    return write_corrections(
        folder / "jerc.json",
        *(
            correction(f"{tag}_{name}_AK4PFPuppi", data, "JetEta", "JetPt", *more)
            for name, (data, *more) in levels.items()
        ),
    )


def jets(pt, eta, generated=None):
    """One event. Only the first jet has a generated match, if its pt is given."""
    same = {"phi": 0.0, "mass": 5.0, "rawFactor": 0.0, "area": 0.5}
    branches = {f"Jet_{name}": [[value] * len(pt)] for name, value in same.items()}
    branches["Jet_genJetIdx"] = [[0 if generated else -1] + [-1] * (len(pt) - 1)]
    branches |= {"GenJet_pt": [[generated or 1.0]], "GenJet_eta": [eta[:1]], "GenJet_phi": [[0.0]]}
    return branches | {"Jet_pt": [pt], "Jet_eta": [eta], "run": [1], "luminosityBlock": [1]}


def calibrated(tag, **options):
    producer = Producer()
    tags = corrections.JetTags("jerc.json", tag, tag, **options)
    corrections.calibrate_jets(producer, tags, met=None, clamp=True)
    producer.keep("Jet_pt")
    return producer


SMEARING = {"L1L2L3Res": 1.0, "Total": 0.02, "PtResolution": 0.1, "ScaleFactor": 1.2}


def test_a_scale_factor_without_variations_takes_its_relative_uncertainty(run, tmp_path):
    file = jerc(tmp_path, "T_MC", **SMEARING, SFUncertainty=0.05)
    stored = run(calibrated("T_MC"), jets([50.0], [1.0], generated=40.0), [file]).stored
    for end, scale in {"": 1.2, "__JERUp": 1.26, "__JERDown": 1.14}.items():
        assert stored[f"Jet_pt{end}"] == [pytest.approx([40 + scale * 10])]


@pytest.mark.parametrize(
    ("tag", "year", "is_run3"),
    [
        ("Summer22_22Sep2023_V3_MC", None, True),
        ("Summer24Prompt25_V1_MC", None, True),
        ("Summer20UL18_V2_MC", None, False),
        ("Mine_MC", 2023, True),
    ],
)
def test_run3_smears_only_matched_jets_in_the_horns(run, tmp_path, tag, year, is_run3):
    file = jerc(tmp_path, tag, **SMEARING, SFUncertainty=0.05)
    source = jets([50.0] * 5, [2.7, 2.7, -2.9, 2.4, 3.1], generated=40.0)
    stored = run(calibrated(tag, year=year), source, [file]).stored
    assert stored["Jet_pt"][0][0] == pytest.approx(52)
    for name in ("Jet_pt", "Jet_pt__JERUp"):
        assert [pt == 50 for pt in stored[name][0][1:]] == [is_run3, is_run3, False, False]


@pytest.mark.parametrize(("campaign", "frozen"), [("Summer24Prompt24", 1.3), ("Summer23", 1.2)])
def test_the_residual_of_2024_is_frozen_for_soft_jets(run, tmp_path, campaign, frozen):
    tag = f"{campaign}_V1_DATA"
    levels = {"L1FastJet": 1.0, "L2Relative": 2.0, "L3Absolute": 1.0}
    levels["L2L3Residual"] = formula("1 + x / 100", "JetPt")
    file = jerc(tmp_path, tag, **levels, L1L2L3Res=formula("2 * (1 + 2 * x / 100)", "JetPt"))
    source = jets([10.0, 10.0, 10.0, 20.0], [-2.2, 1.9, 2.6, 2.2])
    stored = run(calibrated(tag), source, [file], is_data=True).stored
    assert stored["Jet_pt"] == [pytest.approx([20 * frozen, 24, 24, 56])]


def test_a_jet_without_a_pt_stays_so_and_spares_the_others(run, tmp_path):
    file = jerc(tmp_path, "T_MC", **SMEARING, SFUncertainty=0.05)
    stored = run(calibrated("T_MC"), jets([50.0, math.nan], [1.0, 1.0], 40.0), [file]).stored
    assert stored["Jet_pt__JES_TotalUp"] == [pytest.approx([52 * 1.02, math.nan], nan_ok=True)]


def test_a_shift_may_pass_a_nan_on_but_not_make_one(run):
    def selected(shift):
        producer = Producer()
        producer.shift("Jet_pt", name="jes")(shift)
        producer.cut(lambda e: ak.any(e.Jet.pt > 30, axis=1), name="jet")
        return run(producer, {"Jet_pt": [[math.nan], [50.0], [29.0]]}).stored["selected__jesUp"]

    assert selected(lambda e, sign: e.Jet.pt * (1 + 0.1 * sign)) == [True, True]
    with np.errstate(invalid="ignore"), pytest.raises(AnalysisError, match="infinite in 1 places"):
        selected(lambda e, sign: np.sqrt(e.Jet.pt - 30))


@pytest.mark.parametrize(("name", "met"), [("nano_tt_v15", "PuppiMET"), ("nano_dy", "MET")])
def test_the_unclustered_shift_moves_the_corrected_met(run, shared, event_loop, name, met):
    producer, source = Producer(), shared / f"nanoaod/{name}.root"
    producer.correct(f"{met}_pt", name="twice")(lambda events: 2 * events[f"{met}_pt"])
    corrections.shift_unclustered(producer, met)
    producer.keep(f"{met}_pt")
    stored = run(producer, source).stored
    for way, sign in (("Up", 1), ("Down", -1)):
        expected = []
        for event in map(vars, event_loop(source, f"{met}_*")):
            old = event[f"{met}_pt"] * np.exp(1j * event[f"{met}_phi"])
            if met == "MET":
                change = sign * complex(*(event[f"MET_MetUnclustEnUpDelta{x}"] for x in "XY"))
            else:
                pt, phi = (event[f"{met}_{field}Unclustered{way}"] for field in ("pt", "phi"))
                change = pt * np.exp(1j * phi) - old
            expected.append(abs(2 * old + change))
        assert stored[f"{met}_pt__Unclustered{way}"] == pytest.approx(expected, rel=1e-5)


def test_jet_id_and_veto_map_equal_a_loop(run, shared, event_loop, tmp_path):
    crowded = binned("multiplicity", [0, 8, 9], [0.0, 1.0], "clamp")
    neutral = binned("neHEF", [0, 0.3], [crowded], 0.0)
    hot = binned("eta", [-5.191, 0, 5.191], [0.0, binned("phi", [-math.pi, 1, math.pi], [0, 100])])
    files = [
        write_corrections(
            tmp_path / "id.json", correction("AK4PUPPI_Tight", neutral, "neHEF", "multiplicity")
        ),
        write_corrections(
            tmp_path / "veto.json",
            correction("map", category("type", jetvetomap=hot), "type", "eta", "phi"),
        ),
    ]
    producer, source = Producer(), shared / "nanoaod/nano_tt_v15.root"
    producer.column(lambda e: corrections.jet_id(e, "id.json"), name="tight")
    producer.column(lambda e: corrections.passes_jet_veto(e, "veto.json", e.tight), name="kept")
    stored, outcomes = run(producer, source, files).stored, set()
    for row, event in enumerate(map(vars, event_loop(source, "Jet_*"))):
        kept = True
        for index in range(len(event["Jet_pt"])):
            jet = {name[4:]: values[index] for name, values in event.items()}
            tight = jet["neHEF"] < 0.3 and jet["chMultiplicity"] + jet["neMultiplicity"] >= 8
            assert stored["tight"][row][index] == tight
            counts = tight and jet["pt"] > 15 and jet["chEmEF"] + jet["neEmEF"] < 0.9
            if counts and jet["muonIdx1"] == jet["muonIdx2"] == -1:
                kept &= not (jet["eta"] >= 0 and jet["phi"] >= 1)
        assert stored["kept"][row] == kept
        outcomes.add(kept)
    assert outcomes == {True, False}


JETS = "corrections.calibrate_jets(producer, tags, met=None)"
BY_RUN = correction("scale", binned("run", [1, 2], [1.0]), "run")
WITH_DEFAULT = correction("tau", category("syst", up=1.0, down=0.8) | {"default": 0.9}, "syst")


@pytest.mark.parametrize(
    ("code", "table", "redone"),
    [
        (JETS, "Summer22_22Sep2023_V3_MC", {"simulation"}),
        (JETS, "Summer24Prompt24_V1_MC", {"simulation", "data"}),
        (JETS, "Summer20UL18_V2_MC", set()),
        ("# calibrate_jets\ncorrections.lookup(events, file)", "Summer22_22Sep2023_V3_MC", set()),
        ("lookup(events, file, clamp=True)", BY_RUN, {"data"}),
        ("lookup(events, file)", BY_RUN, set()),
        ("f(variations=('nom', 'Up', 'Down'))", WITH_DEFAULT, {"simulation", "data"}),
        ("f(variations=('nom', 'up', 'down'))", WITH_DEFAULT, set()),
    ],
)
def test_a_fix_redoes_only_the_producers_that_it_reaches(tmp_path, code, table, redone):
    if isinstance(table, str):
        table = correction(f"{table}_L1FastJet_AK4PFPuppi", 1.0, "JetPt")
    (module := tmp_path / "producer.py").write_text(code)
    (file := tmp_path / "sf.json").write_text(json.dumps({"corrections": [table]}, indent=1))
    kinds = {"data": True, "simulation": False}
    usages = {
        kind: ProducerCode((module,), (file,), is_data, True) for kind, is_data in kinds.items()
    }
    assert {kind for kind, usage in usages.items() if usage.revision() != 1} == redone
