"""Backgrounds from data, split, stitched and extended samples and members, in one analysis."""

import json

import numpy as np
import pyhf
import pytest
import yaml

from FLAF.errors import FlafError, UsageError
from FLAF.physics.statistics.cards.reading import read_card
from FLAF.physics.statistics.fitting.likelihood import Likelihood
from FLAF.steps.planning.plan import Plan, Request
from tests.services.in_process import units_of
from tests.services.toy_analysis import ToyAnalysis

PRODUCER = """
import numpy as np
from FLAF import Members, Producer, Varied

producer = Producer()
producer.keep("m", "pt", "region", "n_true_b")
producer.column(lambda events: events.pt / 200, name="fake_factor")


@producer.shift("pt")
def scale(events, sign):
    return events.pt * (1 + 0.125 * sign)


@producer.cut
def hard(events):
    return events.pt > 30


@producer.weight(preserve_normalization=True)
def pdf(events):
    return Members(np.stack([1 + events.m / 256, 1 - events.m / 512], axis=1), "hessian")


@producer.weight
def pileup(events):
    return Varied(1 + 0 * events.m, up=1 + events.m / 400, down=1 - events.m / 400)
"""
PROCESSES = """
.dy: &dy
  datasets: [ DY, DY_high ]
  processors: [ { name: Stitcher, config: config/stitching.yaml } ]
DY_b:     { <<: *dy, selection: n_true_b > 0 && pt > 50 }
DY_light: { <<: *dy, selection: n_true_b == 0 || pt <= 50 }
TT:
  datasets: [ TT, TT_ext1 ]
  systematics: { model: { up: [ TT_other, TT_other_ext1 ] } }
H: { datasets: [ H ] }
Data: { datasets: [ Data ] }
"""
REGIONS = "OS_Iso", "SS_Iso", "OS_AntiIso", "SS_AntiIso"
SR = "OS_Iso_all"
ABCD = {"regions": {"OS_Iso": "SS_Iso"}, "transfer": ["OS_AntiIso", "SS_AntiIso"]}
FAKES = {"regions": {"OS_Iso": "OS_AntiIso"}, "weight": "fake_factor"}
BOTH = pytest.mark.parametrize("method", [ABCD, FAKES], ids=["abcd", "fakes"])
SIMULATED = "DY_b", "DY_light", "TT"
LUMINOSITY = {"E": 1, "F": 1.5}
EDGES = [0, 50, 100, 200]


def drawn(seed, count, lowest=0, odds=(0.4, 0.3, 0.2, 0.1)):
    random = np.random.default_rng(seed)
    return {
        "m": random.integers(lowest, 200, count) + 0.5,
        "pt": random.uniform(20, 100, count),
        "region": random.choice(4, count, p=odds),
        "n_true_b": random.integers(0, 2, count),
    }


SAMPLES = ("DY", "TT", "TT_ext1", "TT_other", "TT_other_ext1", "H")
EVENTS = {name: drawn(seed, 200 + 20 * seed) for seed, name in enumerate(SAMPLES)}
EVENTS["DY_high"] = drawn(9, 300, lowest=100)
DATA = {era: drawn(ord(era), 3000, odds=None) for era in "EF"}


def simulated(process, variation):
    """Returns the events of a simulated process, with their weights for 1/pb."""
    names = ("DY", "DY_high") if process != "TT" else ("TT", "TT_ext1")
    if (process, variation) == ("TT", "modelUp"):
        names = "TT_other", "TT_other_ext1"
    events = {key: np.concatenate([EVENTS[n][key] for n in names]) for key in EVENTS["H"]}
    m = events["m"]
    weight = {"pdf1": 1 + m / 256, "pdf2": 1 - m / 512}.get(variation, np.ones(len(m)))
    for rows, cross_section in (
        ((m > 0, 300),) if process == "TT" else ((m < 100, 240), (m > 100, 80))
    ):
        weight[rows] *= cross_section / weight[rows].sum()
    if variation == "pileupUp" and process != "DY_light":
        weight *= 1 + m / 400
    events["pt"] *= {"scaleUp": 1.125, "scaleDown": 0.875}.get(variation, 1)
    if process != "TT":
        weight *= ((events["n_true_b"] > 0) & (events["pt"] > 50)) == (process == "DY_b")
    return events, weight


def expected(process, method, variation="", era="E", scales=None):
    """Returns a process's bins of m in the signal region. `scales` multiply processes."""

    def filled(name, region, weighted=False):
        events, weight = (DATA[era], 1) if name == "Data" else simulated(name, variation)
        weight = weight * (1 if name == "Data" else LUMINOSITY[era] * (scales or {}).get(name, 1))
        weight = weight * (events["pt"] > 30) * (events["region"] == region)
        weight = weight * (events["pt"] / 200 if weighted else 1)
        return np.histogram(events["m"], EDGES, weights=weight * 1.0)[0]

    def left(region, weighted=False):
        return filled("Data", region, weighted) - sum(
            filled(n, region, weighted) for n in SIMULATED
        )

    if process != "QCD":
        return filled(process, 0)
    return left(2, True) if method is FAKES else left(1) * left(2).sum() / left(3).sum()


def estimate(analysis, method):
    analysis.write("config/processes.yaml", PROCESSES + yaml.dump({"QCD": {"from_data": method}}))


@pytest.fixture(scope="module")
def produced(tmp_path_factory):
    analysis = ToyAnalysis(tmp_path_factory.mktemp("together"))
    for name, events in EVENTS.items():
        analysis.dataset(name, 1, **events)
        analysis.datasets["E"][name]["crossSection"] = 300
    for era, events in DATA.items():
        analysis.dataset("Data", era=era, **events)
    analysis.write("producer.py", PRODUCER)
    analysis.yaml("F/global", {"reuse_mc_from_era": "E", "luminosity": LUMINOSITY["F"]})
    bins = [("low", "m < 100", 240), ("high", "m >= 100", 80)]
    keys = "name", "selection", "crossSection"
    analysis.yaml("stitching", {"bins": [dict(zip(keys, one, strict=True)) for one in bins]})
    analysis.yaml("weights", {"norm": {"pileup": {"processes": ["DY_b", "TT"]}}})
    model = {"backgrounds": ["QCD", *SIMULATED], "signals": ["H"], "data": ["Data"]}
    analysis.yaml("phys_models", {"M": model})
    analysis.yaml("plot/histograms", {"m": {"x_bins": "4|0:200", "x_rebin": EDGES}})
    analysis.settings(
        variables=["m"],
        category_definition={"all": "m > 0"},
        custom_regions={name: f"region == {n}" for n, name in enumerate(REGIONS)},
        statistics={"channels": {SR: "m"}},
    )
    estimate(analysis, ABCD)
    analysis.make(eras="E,F")
    return analysis


def card_of(analysis, eras):
    analysis.make("DatacardTask", ",".join(eras))
    path = analysis.root / f"output/v1/Datacards/{'+'.join(eras)}/H/datacard.txt"
    return {sample.name: sample for sample in read_card(path).samples}, path.read_text()


@BOTH
def test_a_card_of_eras_that_share_simulation_matches_a_plain_calculation(analysis, method):
    estimate(analysis, method)
    samples, _ = card_of(analysis, "EF")
    for process in ("QCD", *SIMULATED):
        nominal, *varied = (
            sum(expected(process, method, variation, era) for era in "EF")
            for variation in ("", "scaleUp", "pileupUp", "modelUp", "pdf1", "pdf2")
        )
        # Where the PDF raises the simulation, it lowers what data leave for the estimate.
        pdf = np.hypot(*(varied[3:] - nominal)) * (-1 if process == "QCD" else 1)
        sample = samples[process]
        np.testing.assert_allclose(sample.values, nominal, rtol=1e-6)
        for name, up in zip(
            ("scale", "pileup", "model", "pdf"), (*varied[:3], nominal + pdf), strict=True
        ):
            found = sample.shapes[name][1] if name in sample.shapes else sample.values
            np.testing.assert_allclose(found, up, rtol=1e-6, err_msg=f"{process} {name}")


@BOTH
def test_an_lnn_of_subtracted_simulation_moves_the_estimate_the_other_way(analysis, method):
    estimate(analysis, method)
    nuisances = {
        "lumi": {"value": 1.02},
        "xs_TT": {"value": [0.9, 1.05], "processes": ["TT"]},
        "both": {"by_process": {"DY_b": 1.1, "QCD": 1.2}},
        "closure": {"value": 1.3, "processes": ["QCD"]},
        "acceptance": {"value": 1.1, "categories": [SR]},
    }
    analysis.change("global", statistics={"channels": {SR: "m"}, "lnN": nuisances})
    samples, _ = card_of(analysis, "E")
    qcd, nominal = samples["QCD"], expected("QCD", method)
    for found, scales in (
        (qcd.shapes["lumi"][1], dict.fromkeys(SIMULATED, 1.02)),
        (qcd.shapes["xs_TT"][0], {"TT": 0.9}),
        (qcd.shapes["both"][1] / 1.2, {"DY_b": 1.1}),
    ):
        change = expected("QCD", method, scales=scales) - nominal
        np.testing.assert_allclose(found - nominal, change, rtol=0.01 if method is ABCD else 1e-6)
    assert qcd.factors == {"closure": (1 / 1.3, 1.3)}
    assert "acceptance" not in qcd.shapes
    assert {name: up for name, (_, up) in samples["TT"].factors.items()} == {
        "lumi": 1.02,
        "xs_TT": 1.05,
        "acceptance": 1.1,
    }


def total_of(analysis, eras, **values):
    """Returns the card's prediction for these parameters, having compared it with pyhf's."""
    folder = analysis.root / f"output/v1/Datacards/{'+'.join(eras)}/H"
    likelihood = Likelihood(read_card(folder / "datacard.txt"))
    start = dict(zip(likelihood.names, likelihood.observed.centres, strict=True))
    layout = likelihood.expectation
    yields = layout.at(np.array(list((start | values).values())))
    total = layout.per_bin(yields.norms[layout.sample_of_cell] * yields.forms)
    exported = pyhf.Workspace(json.loads((folder / "workspace.json").read_text())).model()
    parameters = exported.config.suggested_init()
    for name, value in values.items():
        parameters[exported.config.par_slice(name).start] = value
    np.testing.assert_allclose(exported.expected_actualdata(parameters), total)
    return total


@BOTH
@pytest.mark.parametrize("eras", ["E", "EF"])
def test_a_free_normalisation_moves_the_estimate_that_subtracts_it(analysis, method, eras):
    estimate(analysis, method)
    free = {
        "norm_TT": {"processes": ["TT"]},
        "norm_DY": {"processes": ["DY_b", "DY_light"]},
        "isolation": {"processes": ["TT"], "moves_estimates": False},
    }
    analysis.change("global", statistics={"channels": {SR: "m"}, "free_normalisations": free})
    card_of(analysis, eras)

    def by_hand(processes, **scales):
        return sum(expected(p, method, era=era, scales=scales) for p in processes for era in eras)

    for values, scales, subtracted in (
        ({}, {}, {}),
        ({"norm_TT": 1.2}, *[{"TT": 1.2}] * 2),
        ({"norm_DY": 0.8}, *[{"DY_b": 0.8, "DY_light": 0.8}] * 2),
        ({"isolation": 1.2}, {"TT": 1.2}, {}),
    ):
        found = total_of(analysis, eras, r=0, **values) - by_hand(SIMULATED, **scales)
        change = by_hand(["QCD"], **subtracted) - by_hand(["QCD"])
        tolerance = 0.03 if method is ABCD else 1e-5
        np.testing.assert_allclose(found - by_hand(["QCD"]), change, rtol=tolerance, atol=1e-4)


def test_the_strength_of_a_subtracted_signal_moves_the_estimate(analysis):
    estimate(analysis, FAKES | {"subtract": [*SIMULATED, "H"]})
    samples, _ = card_of(analysis, "E")
    without_signal = sum(expected(process, FAKES) for process in ("QCD", *SIMULATED))
    assert (samples["QCD"].values < 0.99 * expected("QCD", FAKES)).all()
    np.testing.assert_allclose(total_of(analysis, "E", r=0), without_signal, rtol=1e-6)


def test_a_fit_reports_the_estimate_at_the_fitted_normalisation(analysis):
    estimate(analysis, FAKES)
    free = {"norm_TT": {"processes": ["TT"]}}
    fit = {"toys": 0, "impacts": False}
    statistics = {"channels": {SR: "m"}, "free_normalisations": free, "fit": fit}
    analysis.change("global", statistics=statistics | {"mc_statistics": False})
    analysis.change("global", compute_unc_histograms=False)
    analysis.make("FitTask")
    results = analysis.results().fits()["H"]
    yields = results["channels"][SR]["postfit"]
    assert [name for name in yields if "QCD" in name] == ["QCD"]
    scale = yields["TT"]["total"] / expected("TT", FAKES).sum()
    assert abs(scale - 1) > 0.1
    found = yields["QCD"]["bins"]
    np.testing.assert_allclose(found, expected("QCD", FAKES, scales={"TT": scale}), rtol=1e-5)


@pytest.mark.parametrize(("cut", "is_refused"), [("n_true_b > 0", True), ("n_true_b > 1", False)])
def test_a_channel_may_not_hold_some_of_the_data_of_an_estimate(analysis, cut, is_refused):
    estimate(analysis, FAKES)
    regions = {name: f"region == {n}" for n, name in enumerate(REGIONS)}
    regions["control"] = f"region == 3 || (region == 2 && {cut})"
    analysis.change("plot/histograms", m={"x_bins": EDGES, "categories": ["OS_Iso", "control"]})
    channels = {SR: "m", "control_all": "m"}
    analysis.change("global", custom_regions=regions, statistics={"channels": channels})
    if is_refused:
        with pytest.raises(FlafError, match="OS_AntiIso_all, so a fit of control_all would use"):
            analysis.make("DatacardTask")
    else:
        assert "control_all_E" in card_of(analysis, "E")[1]


@BOTH
def test_variables_that_are_added_later_get_the_same_estimate(analysis, method):
    estimate(analysis, method)
    analysis.make()
    same = {"expression": "m", "x_bins": EDGES}
    added = {
        "plain": same | {"systematics": False, "categories": [SR]},
        "map": {"var_list": ["m", "pt"], "m_bins": EDGES, "pt_bins": [0, 200], "categories": [SR]},
    }
    analysis.change("plot/histograms", **added)
    analysis.change("global", variables=["m", *added])
    analysis.make()
    plain, two = analysis.merged("plain"), analysis.merged("map")
    for process in ("QCD", *SIMULATED):
        np.testing.assert_allclose(plain.bins(SR, process)[0], expected(process, method), rtol=1e-6)
        for variation in ("scaleUp", "modelUp"):
            found = two.bins(SR, process, variation)[0][:, 0]
            np.testing.assert_allclose(found, expected(process, method, variation), rtol=1e-6)
    assert [name for name in plain.known_variations() if "transfer" not in name] == []


def test_a_table_adds_the_members_of_an_estimate_and_of_the_simulation_first(analysis):
    estimate(analysis, FAKES)
    analysis.make("YieldTableTask")
    rows = analysis.results().yields("E").rows

    for row, processes in (("QCD", ["QCD"]), ("Total background", ["QCD", *SIMULATED])):
        names = "", "scaleUp", "scaleDown", "pileupUp", "modelUp", "pdf1", "pdf2"
        nominal, *varied = (sum(expected(p, FAKES, v).sum() for p in processes) for v in names)
        up, down, *symmetric = varied - nominal
        cell = rows[row][SR]
        assert cell.value == pytest.approx(nominal)
        assert cell.syst_up == pytest.approx(np.linalg.norm([max(up, down, 0), *symmetric]))


def test_the_luminosity_moves_neither_an_embedded_sample_nor_its_subtraction(analysis):
    datasets = yaml.safe_load((analysis.root / "config/E/datasets.yaml").read_text())
    analysis.datasets = {"E": datasets}
    analysis.dataset("Embedded", 1, **drawn(20, 100))
    datasets["Embedded"] = {"files": ["Embedded_E.root"], "normalization": "embedded"}
    analysis.yaml("E/datasets", datasets)
    estimate(analysis, FAKES)
    analysis.append("config/processes.yaml", "Embedded: { datasets: [ Embedded ] }")
    model = {"backgrounds": ["QCD", "Embedded"], "signals": ["H"], "data": ["Data"]}
    analysis.yaml("phys_models", {"M": model})
    analysis.write("producer.py", PRODUCER.replace("(preserve_normalization=True)", ""))
    nuisances = {"lumi": {"value": 1.02}, "embedding": {"by_process": {"Embedded": 1.04}}}
    analysis.change("global", statistics={"channels": {SR: "m"}, "lnN": nuisances})
    samples, _ = card_of(analysis, "E")
    found = {name: {*one.factors, *one.shapes} & {*nuisances} for name, one in samples.items()}
    assert found == {"H": {"lumi"}, "Embedded": {"embedding"}, "QCD": {"embedding"}}


VARIED_FACTOR = """
@producer.column
def measured(events):
    value = np.where(events.region == 2, events.pt / 200, np.nan)
    return Varied(value, up=1.5 * value, down=0.75 * value)
"""


@pytest.mark.parametrize("file", ["producer.py", "payload.py", "final.py"])
def test_a_fake_factor_that_is_a_varied_column_varies_data_too(analysis, file):
    for name in ("payload.py", "final.py"):
        analysis.write(name, PRODUCER.partition("producer.keep")[0])
        analysis.append(name, f"producer.column(lambda events: events.m, name='{name[:-3]}')")
    analysis.append(file, VARIED_FACTOR)
    payloads = {"ff": {"definition": "payload.py"}}
    analysis.change("global", histTupleDef="final.py", payload_producers=payloads)
    analysis.change("weights", shape={"measured": {"name": "CMS_fakes"}})
    estimate(analysis, FAKES | {"weight": "ff_measured" if file == "payload.py" else "measured"})
    samples, _ = card_of(analysis, "E")
    nominal = expected("QCD", FAKES)
    found = samples["QCD"].values, *samples["QCD"].shapes["CMS_fakes"]
    np.testing.assert_allclose(found, np.outer([1, 0.75, 1.5], nominal), rtol=1e-6)
    assert "CMS_fakes" not in samples["TT"].shapes
    assert analysis.merged("m").variations("Data") == ()


def test_weights_yaml_symmetrises_alternative_samples_too(analysis):
    text = (analysis.root / "config/processes.yaml").read_text()
    analysis.write("config/processes.yaml", text.replace("_ext1 ] }", "_ext1 ], symmetrize: no }"))
    analysis.change("weights", shape={"model": {"symmetrize": True}})
    samples, _ = card_of(analysis, "E")
    nominal = expected("TT", ABCD)
    half = (expected("TT", ABCD, "modelUp") - nominal) / 2
    np.testing.assert_allclose(samples["TT"].shapes["model"], [nominal - half, nominal + half])


def test_an_efficiency_follows_the_members_of_a_pdf_and_leaves_out_half_an_estimate(analysis):
    regions = {name: f"region == {n}" for n, name in enumerate(REGIONS)} | {"any": "true"}
    analysis.change("global", custom_regions=regions)
    curves = {"iso": {"numerator": SR, "denominator": "any_all"}}
    analysis.yaml("plot/histograms", {"m": {"x_bins": "1|0:200", "efficiencies": curves}})
    analysis.make()

    def by_hand(variation):
        events, weight = simulated("TT", variation)
        weight = weight * (events["pt"] > 30)
        return weight[events["region"] == 0].sum() / weight.sum()

    nominal, *members = map(by_hand, ("", "pdf1", "pdf2"))
    found = analysis.results().efficiency("E", "m", SR, "any_all", "TT", shift="pdfDown")
    assert nominal - found.value == pytest.approx([np.hypot(*(members - nominal))], rel=1e-3)
    with pytest.raises(UsageError, match="QCD is estimated from data in only one"):
        analysis.results().efficiency("E", "m", SR, "any_all", ["TT", "QCD"])
    units = units_of(Plan(analysis.root, Request(("E",), "v1")), "HistPlotTask")
    (drawn,) = (unit.recipe.settings for unit in units if "efficiency" in unit.id.key)
    assert "QCD" not in [style.process for style in drawn.styles]
    assert drawn.notes == ("Without QCD",)


def test_a_fitted_variable_of_two_dimensions_needs_the_same_bins_in_all_eras(analysis):
    entry = {"var_list": ["m", "pt"], "m_bins": EDGES, "pt_bins": [0, 50, 200]}
    analysis.change("plot/histograms", map=entry)
    analysis.yaml("F/plot/histograms", {"map": entry | {"x_rebin": [0, 100, 200]}})
    analysis.change("global", statistics={"channels": {SR: "map"}, "mc_statistics": False})
    with pytest.raises(FlafError, match="'map' has two dimensions, and other bins in F than in E"):
        analysis.make("DatacardTask", "E,F")


def test_a_signal_of_ten_simulated_events_gets_a_limit_with_an_open_band(analysis):
    analysis.datasets = {
        "E": yaml.safe_load((analysis.root / "config/E/datasets.yaml").read_text())
    }
    analysis.dataset("H", 1, **drawn(30, 10, odds=(1, 0, 0, 0)) | {"pt": np.full(10, 60.0)})
    analysis.change("global", statistics={"channels": {SR: "m"}, "blind": True})
    analysis.make("LimitTask")
    limit = analysis.results().limits()["H"]
    assert [one is None for one in limit["expected"]] == [False] * 4 + [True]
    assert "97.5% quantile up. The signal has only 10 effective" in limit["notes"][0]
    analysis.flaf("report", "--version", "v1", "--era", "E")
    assert "<td>∞</td>" in (analysis.root / "data/v1/report.html").read_text()
    assert "to infinity" in analysis.flaf(
        "fit", "output/v1/Datacards/E/H/datacard.txt", "--no-impacts"
    )
