"""The physics of the example, on the output of `flaf demo`."""

import csv
import json
from collections import Counter

import awkward as ak
import numpy as np
import pytest
import uproot
from scipy import stats

from tests.services.demo import COMBINED, ERAS

LUMINOSITY = dict(zip(ERAS, (400, 1330), strict=True))
VARIABLES = ("m_mumu", "pt_mumu", "n_jets", "bdt")
CATEGORIES = ("inclusive", "low_score", "high_score")
REGIONS = ("SR", "CR")
#: The era whose simulated files both read.
LENDER = "Run3_2022EE"


def histogram(demo, eras, variable, name, regions=REGIONS):
    """Sums of weights and their variances, with the flow bins. The eras' events are the same in
    simulation, where their errors add linearly."""
    by_era = np.zeros((len(eras), 1, 1))
    for region in regions:
        path = f"{region}_{name}"
        files = (demo.store / "Hists_merged" / era / variable / f"{variable}.root" for era in eras)
        found = [uproot.open({file: path}) for file in files]
        by_era = by_era + [[one.values(flow=True), one.variances(flow=True)] for one in found]
    sumw, sumw2 = by_era.swapaxes(0, 1)
    variance = sumw2.sum(axis=0) if name.endswith("/Data") else np.sqrt(sumw2).sum(axis=0) ** 2
    return np.array([sumw.sum(axis=0), variance])


def selected(demo, era, dataset, column, weights="HistTuples"):
    """A column of the selected events, and their weights."""
    values, weight = [], []
    for path in sorted((demo.store / "AnaTuples" / era / dataset).glob("*.root")):
        (friend,) = (demo.store / weights / era / dataset).glob(f"*{path.stem.split('_')[-1]}.root")
        with uproot.open(path) as rows, uproot.open(friend) as weighed:
            passing = rows["Events/selected"].array(library="np")
            values.append(rows["Events"][column].array(library="np")[passing])
            weight.append(weighed["Events/weight"].array(library="np")[passing])
    return np.concatenate(values), np.concatenate(weight)


def agreement(observed, expected, variance):
    """The p-value of the bins that expect enough events for a chi-squared."""
    used = expected > 20
    chi2 = ((observed - expected)[used] ** 2 / (expected + variance)[used]).sum()
    return stats.chi2.sf(chi2, used.sum())


@pytest.mark.parametrize("variable", VARIABLES)
@pytest.mark.parametrize("category", CATEGORIES)
def test_pseudo_data_agrees_with_the_simulation_within_statistical_errors(demo, variable, category):
    observed = histogram(demo, ERAS, variable, f"{category}/Data")[0]
    parts = [histogram(demo, ERAS, variable, f"{category}/{p}") for p in ("DY", "TT", "Higgs")]
    assert observed.sum() > 1000
    assert agreement(observed, *sum(parts)) > 0.001


@pytest.mark.parametrize("era", ERAS)
def test_each_era_has_the_expected_yield_only_with_the_muon_scale_factor(demo, era):
    def pull(variation):
        names = (f"inclusive/{process}{variation}" for process in ("DY", "TT", "Higgs"))
        total, variance = sum(histogram(demo, [era], "n_jets", name) for name in names).sum(axis=1)
        observed = histogram(demo, [era], "n_jets", "inclusive/Data")[0].sum()
        return (observed - total) / np.sqrt(total + variance)

    assert abs(pull("")) < 3
    # The variation is 0.005 per muon, and the correction at least 0.025.
    per_step = pull("_CMS_eff_m_idUp") - pull("")
    assert pull("") + 6 * per_step < -3


@pytest.mark.parametrize("era", ERAS)
def test_the_pileup_weights_give_the_vertices_of_the_pseudo_data(demo, era):
    data = [selected(demo, era, name, "PV_npvs")[0] for name in ("SingleMuon", "DoubleMuon")]
    vertices, weights = selected(demo, era, "DYto2Mu", "PV_npvs")
    mean = np.concatenate(data).mean()
    assert np.average(vertices, weights=weights) == pytest.approx(mean, abs=0.45)
    assert abs(vertices.mean() - mean) > 1.5


@pytest.mark.parametrize("era", ERAS)
def test_stitched_drell_yan_has_the_yield_of_the_inclusive_sample_and_a_smaller_error(demo, era):
    files = f"{demo.root}/toys/{LENDER}/DYto2Mu/*.root:Events"
    generated = ak.sum(np.sign(uproot.concatenate(files, ["genWeight"]).genWeight))
    signs, factors = selected(demo, era, "DYto2Mu", "genWeight", weights="AnaTuples")
    jets = selected(demo, era, "DYto2Mu", "n_jets")[0]
    weights = 50 * LUMINOSITY[era] * np.sign(signs) * factors / generated
    sumw, sumw2 = histogram(demo, [era], "n_jets", "inclusive/DY")

    assert sumw.sum() == pytest.approx(weights.sum(), abs=2 * np.linalg.norm(weights))
    # Bin 0 is the underflow, so two jets and more start at bin 3.
    error = np.linalg.norm(weights[jets >= 2])
    assert sumw[3:].sum() == pytest.approx(weights[jets >= 2].sum(), abs=3 * error)
    assert np.sqrt(sumw2[3:].sum()) < 0.7 * error


def test_each_process_starts_from_its_cross_section_and_every_cut_removes_events(demo):
    with (demo.store / "Yields" / COMBINED / "cutflow.csv").open() as file:
        rows = list(csv.DictReader(file))
    cross_sections = {"DY": 50, "TT": 10.9, "Higgs": (52.2 + 4.078) * 2.176e-4}
    for process, cross_section in cross_sections.items():
        flow = {row["row"]: float(row["value"]) for row in rows if row["column"] == process}
        assert flow["all events"] == pytest.approx(1730 * cross_section)
        cuts = ("MET_flags", "trigger", "two_opposite_muons", "trigger_match", "mass_window")
        assert np.all(np.diff([flow[name] for name in ("all events", *cuts)]) < 0)


def test_every_variation_moves_a_histogram(demo):
    nominal = histogram(demo, ERAS, "n_jets", "high_score/DY")[0]
    for name in (
        *("CMS_pileup", "CMS_eff_m_id", "CMS_scale_m", "CMS_scale_j", "CMS_res_j"),
        *("QCDscale_ren_DY", "QCDscale_fac_DY", "pdf", "alphaS"),
    ):
        up, down = (
            histogram(demo, ERAS, "n_jets", f"high_score/DY_{name}{side}")[0]
            for side in ("Up", "Down")
        )
        assert np.allclose(up, nominal, rtol=0.3, atol=5), name
        assert not np.allclose(up, down, rtol=1e-9), name


def test_the_control_region_measures_the_free_top_normalisation_on_asimov_data(demo):
    fit = json.loads((demo.store / "Fits" / COMBINED / "Higgs" / "fit.json").read_text())
    norm, events = fit["parameters"]["norm_TT"], sum(fit["channels"]["CR_inclusive"]["data"])
    assert fit["blind"] and norm["value"] == pytest.approx(1, abs=1e-3)
    # Systematic uncertainties add a little to that of counting the region's events.
    assert 1 < np.ptp(norm["interval"]) / 2 * np.sqrt(events) < 2
    assert not [note for note in fit["notes"] if "noise" in note]


def test_the_limit_is_blind_and_near_that_of_the_counts_alone(demo):
    limit = json.loads((demo.store / "Limits" / COMBINED / "Higgs" / "limit.json").read_text())
    information = 0
    for category in ("low_score", "high_score"):
        signal, *backgrounds = (
            histogram(demo, ERAS, "m_mumu", f"{category}/{process}", ["SR"])[:, 1:-1]
            for process in ("Higgs", "DY", "TT")
        )
        information += (signal[0] ** 2 / sum(backgrounds).sum(axis=0)).sum()
    assert limit["observed"] is None
    assert 1 < limit["expected"][2] / (1.96 / np.sqrt(information)) < 1.3


def test_the_declared_step_counts_the_events_under_the_peak(demo):
    with (demo.store / "significance" / ERAS[0] / "table.csv").open() as file:
        rows = {row["category"]: row for row in csv.DictReader(file)}
    signals = ("GluGluHto2Mu", "VBFHto2Mu")
    masses, weights = np.hstack([selected(demo, ERAS[0], name, "m_mumu") for name in signals])
    met, _ = np.hstack([selected(demo, ERAS[0], name, "PuppiMET_pt") for name in signals])
    assert list(rows) == [
        f"{region}_{name}" for region in REGIONS for name in (*CATEGORIES, "sideband")
    ]
    signal = weights[(masses >= 122) & (masses < 128) & (met < 60)].sum()
    assert float(rows["SR_inclusive"]["signal"]) == pytest.approx(signal, rel=1e-3)


def test_the_control_region_is_mostly_top_quark_pairs_and_alone_shows_its_data(demo):
    rows = json.loads((demo.store / "Yields" / COMBINED / "yields.json").read_text())["tables"][0]
    data, top = (rows["rows"][process] for process in ("Data", "TT"))
    assert data["SR_inclusive"]["value"] is None
    assert 0.8 < top["CR_inclusive"]["value"] / data["CR_inclusive"]["value"] < 1.05


def test_the_error_of_both_eras_is_that_of_each_events_two_weights_together(demo):
    weights = Counter()
    for era in ERAS:
        numbers, weight = selected(demo, era, "TTto2Mu2Nu", "event")
        angles = selected(demo, era, "TTto2Mu2Nu", "y_mumu")[0]
        met = selected(demo, era, "TTto2Mu2Nu", "PuppiMET_pt")[0]
        # The extension repeats the event numbers.
        for event, value in zip(
            zip(numbers, angles, strict=True), weight * (met < 60), strict=True
        ):
            weights[event] += value
    rows = json.loads((demo.store / "Yields" / COMBINED / "yields.json").read_text())["tables"][0]
    stat = rows["rows"]["TT"]["SR_inclusive"]["stat"]
    assert 1 <= stat / np.linalg.norm(list(weights.values())) < 1.1
