"""Backgrounds from data, on toys whose true QCD is known."""

import re

import numpy as np
import pytest
import uproot
import yaml

from FLAF.composition import DataDriven, Extrapolation, TransferRatio
from FLAF.errors import ConfigError, FlafError, UsageError
from FLAF.physics.histograms.from_data import Subtraction
from FLAF.physics.histograms.results import Histograms, Sums
from FLAF.physics.histograms.split_file import EVENTS as ENTRY
from FLAF.status.checks import check
from FLAF.status.reasons import reasons_to_run
from FLAF.steps.planning.plan import Plan, Request
from tests.services.in_process import units_of
from tests.services.pages import DOCS
from tests.services.toy_analysis import ToyAnalysis

PAGE = (DOCS / "data-driven.md").read_text()
SETTINGS, BY_ABCD, BY_FAKES, _ = map(yaml.safe_load, re.findall(r"```yaml\n(.*?)```", PAGE, re.S))
(FAKE_FACTOR,) = re.findall(r"```python\n(.*?)```", PAGE, re.S)
EDGES = np.linspace(0, 200, 6)
MC_WEIGHT = 0.25
PRODUCER = """
import numpy as np
from FLAF import Producer, Varied

producer = Producer()
producer.keep("m", "pt", "charge", "iso", "tags")


@producer.shift("pt")
def scale(events, sign):
    return events.pt * (1 + 0.125 * sign)


@producer.weight
def pileup(events):
    return Varied(1 + 0 * events.m, up=1 + events.m / 400, down=1 - events.m / 400)
"""
CATEGORIES = {"untagged": "tags == 0", "tagged": "tags > 0 && pt > 30"}
REGIONS = SETTINGS["custom_regions"]
ABCD, FAKES = BY_ABCD["QCD"]["from_data"], BY_FAKES["QCD"]["from_data"]
FAKE_SYSTEMATICS = BY_FAKES["QCD"]["systematics"]


def drawn(random, count, qcd):
    """In QCD the odds of being isolated are pt / 200, whatever the charge."""
    pt = random.uniform(20, 100, count)
    isolated = random.random(count) < (pt / (200 + pt) if qcd else 0.8)
    return {
        "m": random.uniform(0, 200, count) if qcd else random.normal(90, 30, count).clip(0, 199),
        "pt": pt,
        "charge": 2 * (random.random(count) > (0.6 if qcd else 0.7)).astype("i4"),
        "iso": np.where(isolated, 0.1, 0.5),
        "tags": (random.random(count) < 0.3).astype("i4"),
    }


def toys(seed):
    random = np.random.default_rng(seed)
    qcd, top = drawn(random, 20_000, True), drawn(random, 5000, False)
    data = {name: np.concatenate([qcd[name], top[name]]) for name in qcd}
    return {"QCD": qcd, "Data": data, "TT": drawn(random, 20_000, False)}


EVENTS = {"E": toys(0), "F": toys(1)}


def counted(sample, region, category, variation="", factor=None, era="E"):
    """Returns sumw and sumw2 by bin."""
    events = dict(EVENTS[era][sample])
    weight = np.full(len(events["m"]), MC_WEIGHT if sample == "TT" else 1.0)
    if sample == "TT" and variation == "scaleUp":
        events["pt"] = events["pt"] * 1.125
    if sample == "TT" and variation == "pileupDown":
        weight *= 1 - events["m"] / 400
    weight *= factor(events) if factor else 1
    tagged = (events["tags"] > 0) & (events["pt"] > 30)
    rows = tagged if category == "tagged" else events["tags"] == 0
    rows = rows & ((events["charge"] == 0) == region.startswith("OS"))
    rows = rows & ((events["iso"] >= 0.2) == region.endswith("AntiIso"))
    return np.array(
        [np.histogram(events["m"][rows], EDGES, weights=w[rows])[0] for w in (weight, weight**2)]
    )


def subtracted(*where, **how):
    return counted("Data", *where, **how) + [[-1], [1]] * counted("TT", *where, **how)


def abcd(category, variation="", era="E"):
    """Returns sumw and sumw2 by bin, and the relative error of the transfer factor."""
    b, c, d = (subtracted(r, category, variation, era=era) for r in list(REGIONS)[1:])
    (c, c2), (d, d2) = c.sum(axis=1), d.sum(axis=1)
    return b[0] * c / d, b[1] * (c / d) ** 2, np.sqrt(c2 / c**2 + d2 / d**2)


def estimate(analysis, from_data, **keys):
    analysis.change("processes", QCD={"from_data": from_data, **keys})


@pytest.fixture(scope="module")
def produced(tmp_path_factory):
    analysis = ToyAnalysis(tmp_path_factory.mktemp("from_data"))
    for era, events in EVENTS.items():
        analysis.dataset("Data", era=era, **events["Data"])
        analysis.dataset("TT", MC_WEIGHT, era, **events["TT"])
        analysis.dataset("H", 0.5, era, **drawn(np.random.default_rng(ord(era)), 200, False))
    analysis.write("producer.py", PRODUCER + FAKE_FACTOR)
    analysis.yaml("processes", {name: {"datasets": [name]} for name in ("TT", "H", "Data")})
    analysis.yaml(
        "phys_models", {"M": {"backgrounds": ["QCD", "TT"], "signals": ["H"], "data": ["Data"]}}
    )
    analysis.yaml("plot/histograms", {"m": {"x_bins": "5|0:200"}})
    channels = {"OS_Iso_untagged": "m", "OS_Iso_tagged": "m"}
    analysis.settings(
        variables=["m"],
        category_definition=CATEGORIES,
        custom_regions=REGIONS,
        statistics={"channels": channels},
    )
    estimate(analysis, ABCD)
    analysis.make(eras="E,F")
    return analysis


@pytest.mark.parametrize("variation", ["", "scaleUp", "pileupDown"])
def test_abcd_subtracts_each_variation_of_the_simulation_in_all_three_regions(produced, variation):
    for category in CATEGORIES:
        found = produced.merged("m").bins(f"OS_Iso_{category}", "QCD", variation)
        np.testing.assert_allclose(found, abcd(category, variation)[:2], rtol=1e-6)
    assert not produced.merged("m").bins("SS_Iso_tagged", "QCD", variation)[0].any()


def test_the_transfer_factors_error_moves_all_bins_of_its_own_category_and_era(produced):
    nominal, _, error = abcd("tagged")
    with uproot.open(produced.root / "output/v1/Hists_merged/E/m/m.root") as file:
        name = "QCD_QCD_transfer_OS_AntiIso_tagged_E"
        up, down = (file[f"OS_Iso_tagged/{name}{way}"].values() for way in ("Up", "Down"))
        other = file[f"OS_Iso_untagged/{name}Up"].values()
    np.testing.assert_allclose([up, down], [nominal * (1 + error), nominal / (1 + error)])
    np.testing.assert_allclose(other, abcd("untagged")[0])

    both = produced.results("E,F").histograms(["E", "F"], "m", shift=f"{name[4:]}Up")
    expected = nominal * (1 + error) + abcd("tagged", era="F")[0]
    np.testing.assert_allclose(both["OS_Iso_tagged"]["QCD"].values(), expected)


@pytest.mark.parametrize("method", [ABCD, FAKES])
def test_an_estimate_closes_on_the_true_qcd_and_reaches_tables_and_a_card(analysis, method):
    estimate(analysis, method)
    analysis.make("DatacardTask", "E,F")
    pulls = []
    with uproot.open(analysis.root / "output/v1/Datacards/E+F/H/shapes.root") as shapes:
        for era in EVENTS:
            for category in CATEGORIES:
                template = shapes[f"OS_Iso_{category}_{era}/QCD"]
                values, truth = template.values(), counted("QCD", "OS_Iso", category, era=era)[0]
                transfer = abcd(category, era=era)[2] * values * (method is ABCD)
                covariance = np.diag(template.variances() + truth) + np.outer(transfer, transfer)
                pulls.append((values - truth) @ np.linalg.solve(covariance, values - truth))
    # 99.99% of a chi-square with 20 degrees of freedom. The test below checks the errors closely.
    assert 4 < sum(pulls) < 55
    card = (analysis.root / "output/v1/Datacards/E+F/H/datacard.txt").read_text()
    assert ("QCD_transfer_OS_AntiIso_tagged_F" in card) == (method is ABCD)

    analysis.make("YieldTableTask")
    sumw, sumw2 = analysis.merged("m").bins("OS_Iso_tagged", "QCD")
    rows = analysis.results().yields("E").rows
    cell, top = rows["QCD"]["OS_Iso_tagged"], counted("TT", "OS_Iso", "tagged")[0].sum()
    assert (cell.value, cell.stat**2) == pytest.approx((sumw.sum(), sumw2.sum()))
    assert rows["Total background"]["OS_Iso_tagged"].value == pytest.approx(sumw.sum() + top)
    assert "Without QCD, which is estimated from data" in analysis.results().cutflow("E").notes


def test_the_errors_of_abcd_are_the_scatter_of_many_experiments():
    random, regions = np.random.default_rng(0), tuple(REGIONS)
    qcd = np.outer([1.2, 1, 0.6, 0.5], [0, 2000, 1000, 500, 0])
    top = np.outer([4, 2, 1, 0.5], [0, 100, 200, 200, 0])
    ratio = TransferRatio(*regions[2:], "transfer")
    method = DataDriven(("Data",), ("TT",), {regions[0]: Extrapolation(regions[1], ratio)})

    def sample(mean, weight):
        bins = random.poisson(mean / weight)[:, None, :, None] * np.array([weight, weight**2])
        sums = Sums(("",), bins, bins.sum(axis=2), np.eye(4, dtype=int), np.zeros((4, 1), int))
        return Histograms("m", np.arange(4.0), regions, {ENTRY: sums})

    pulls = []
    for _ in range(1000):
        subtraction = Subtraction("QCD", method, data_errors=True)
        subtraction.add("Data", sample(qcd + top, 1.0))
        subtraction.add("TT", sample(top, 2.0))
        found = subtraction.result(is_test=False)
        nominal, up = found.bins[0, found.rows(["", "transferUp"]), 1:-1]
        moved = up[:, 0] - nominal[:, 0]
        covariance = np.diag(nominal[:, 1]) + np.outer(moved, moved)
        pulls.append(np.linalg.solve(np.linalg.cholesky(covariance), nominal[:, 0] - qcd[0, 1:-1]))
    # Both bounds are four standard errors or more.
    np.testing.assert_allclose(np.mean(pulls, axis=0), 0, atol=0.15)
    np.testing.assert_allclose(np.cov(np.transpose(pulls)), np.eye(3), atol=0.18)


def test_a_fake_factor_weights_data_and_simulation_follows_shifts_and_has_systematics(analysis):
    estimate(analysis, FAKES, systematics=FAKE_SYSTEMATICS)
    analysis.make()
    merged = analysis.merged("m")
    for variation, further in {
        "": lambda _: 1,
        "scaleUp": lambda _: 1,
        "pileupDown": lambda _: 1,
        "ff_slopeDown": lambda events: 1 - events["m"] / 500,
        "ff_closureUp": lambda _: 1.25,
        "ff_closureDown": lambda _: 0.75,
    }.items():
        factor = lambda events, further=further: events["pt"] / 200 * further(events)  # noqa: E731
        expected = subtracted("OS_AntiIso", "tagged", variation, factor)
        found = merged.bins("OS_Iso_tagged", "QCD", variation)
        np.testing.assert_allclose(found[0], expected[0], rtol=1e-6)
        if variation != "ff_closureDown":
            np.testing.assert_allclose(found[1], expected[1], rtol=1e-6)
    assert "ff_slopeUp" not in merged.variations("TT")
    assert merged.bins("OS_AntiIso_tagged", "Data")[0].tolist() == (
        counted("Data", "OS_AntiIso", "tagged")[0].tolist()
    )


def test_a_transfer_can_differ_by_category_and_negative_bins_stay(analysis):
    transfer = {"untagged": 1.5, "other": ["OS_AntiIso_untagged", "SS_AntiIso_untagged"]}
    estimate(analysis, ABCD | {"transfer": transfer, "subtract": ["TT", "H"]})
    datasets = {name: {"files": [f"{name}_E.root"]} for name in ("Data", "TT", "H")}
    datasets["TT"]["crossSection"], datasets["H"]["crossSection"] = 5000, 1e-9
    analysis.yaml("E/datasets", datasets)
    analysis.make()
    ratio = abcd("untagged")[0] / subtracted("SS_Iso", "untagged")[0]
    for category, factor in (("untagged", 1.5), ("tagged", ratio)):
        found = analysis.merged("m").bins(f"OS_Iso_{category}", "QCD")[0]
        np.testing.assert_allclose(found, factor * subtracted("SS_Iso", category)[0])

    analysis.change("global", luminosity=40)
    with pytest.raises(FlafError, match="in OS_AntiIso_untagged, data less simulation is -"):
        analysis.make()
    estimate(analysis, {"regions": ABCD["regions"]})
    analysis.make()
    data, top = (counted(name, "SS_Iso", "tagged")[0] for name in ("Data", "TT"))
    found = analysis.merged("m").bins("OS_Iso_tagged", "QCD")[0]
    assert found.sum() < 0
    np.testing.assert_allclose(found, data - 40 * top)


@pytest.mark.parametrize("method", [ABCD, FAKES])
def test_a_variable_of_one_category_is_also_filled_where_its_estimate_is_measured(analysis, method):
    estimate(analysis, method)
    only = {"expression": "m", "x_bins": "5|0:200", "categories": ["OS_Iso_tagged"]}
    elsewhere = only | {"categories": ["SS_Iso_tagged"]}
    analysis.change("plot/histograms", only=only, elsewhere=elsewhere)
    analysis.change("global", variables=["m", "only", "elsewhere"])
    analysis.make("YieldTableTask")
    assert analysis.merged("only").categories == ("OS_Iso_tagged",)
    found, expected = (analysis.merged(v).bins("OS_Iso_tagged", "QCD") for v in ("only", "m"))
    np.testing.assert_allclose(found, expected)
    assert not analysis.merged("elsewhere").bins("SS_Iso_tagged", "QCD")[0].any()


def test_selecting_the_process_brings_what_it_is_made_from(analysis):
    analysis.make(processes=("QCD",))
    (path,) = analysis.root.glob("output/v1/partial/*/Hists_merged/E/m/m.root")
    with uproot.open(path) as file:
        np.testing.assert_allclose(file["OS_Iso_tagged/QCD"].values(), abcd("tagged")[0])
        assert "OS_Iso_tagged/H" not in file


def test_an_estimate_is_shown_in_the_blinded_bins_but_is_never_measured_in_them(analysis):
    analysis.change("plot/histograms", m={"x_bins": "5|0:200", "blind": {"OS_Iso": [80, 120]}})
    shown = analysis.results().histograms("E", "m")["OS_Iso_tagged"]
    assert np.isnan(shown["Data"].values()[2])
    np.testing.assert_allclose(shown["QCD"].values(), abcd("tagged")[0])
    with pytest.raises(UsageError, match="QCD is estimated from data"):
        analysis.results().tuples("E", "QCD", "m")

    for blind in ([80, 120], {"SS_AntiIso_tagged": [80, 120]}):
        analysis.change("plot/histograms", m={"x_bins": "5|0:200", "blind": blind})
        with pytest.raises(ConfigError, match=r"QCD\.from_data: it is measured in SS_.*blinded"):
            analysis.results().histograms("E", "m")


@pytest.mark.parametrize(
    "cut", ["charge == 0", "charge >= 0 && iso < 0.3", "pt > 50"], ids=["around", "text", "events"]
)
def test_a_measuring_region_that_overlaps_the_predicted_one_is_refused(analysis, cut):
    analysis.change("global", custom_regions=REGIONS | {"SS_Iso": cut})
    with pytest.raises(FlafError, match=r"OS_Iso_untagged is predicted from .* share events"):
        analysis.make()


@pytest.mark.parametrize("category", ["SS_Iso_tagged", "SS_tagged"])
def test_a_card_refuses_a_category_whose_data_give_the_estimate(analysis, category):
    regions = REGIONS | {"SS": "charge != 0"}
    analysis.change("global", custom_regions=regions, statistics={"channels": {category: "m"}})
    with pytest.raises(ConfigError, match=r"QCD is estimated from the data of SS_.*Iso_tagged"):
        analysis.make("DatacardTask")


def test_why_names_from_data_and_a_new_transfer_refills_nothing(analysis):
    estimate(analysis, ABCD | {"transfer": 1.1})
    plan = Plan(analysis.root, Request(("E",), "v1"), read_only=True)
    count, reasons = reasons_to_run(plan, units_of(plan, "HistMergerTask"))
    assert (count, list(reasons)) == (1, ["Changed: `from_data` in processes.yaml"])


@pytest.mark.parametrize(
    ("from_data", "fault"),
    [
        (FAKES | {"weight": "fake_facter"}, "QCD.from_data.weight: there is no column"),
        (ABCD | {"weight": "fake_factor"}, "`fake_factor` of from_data is NaN or infinite"),
    ],
)
def test_check_finds_a_weight_that_cannot_be_worked_out(analysis, from_data, fault):
    estimate(analysis, from_data)
    faults = check(analysis.root, Request(("E",), "v1"), 200, 1).faults
    assert [fault in text for text in faults] == [True]


def test_check_knows_the_systematics_of_an_estimate(analysis):
    estimate(analysis, FAKES, systematics=FAKE_SYSTEMATICS)
    shapes = {"ff_slope": {"smooth": True}}
    analysis.change("global", statistics={"channels": {"OS_Iso_tagged": "m"}, "shapes": shapes})
    assert not check(analysis.root, Request(("E",), "v1"), 200, 1).faults


def test_a_variable_that_only_a_pattern_blinds_is_not_shown_through_an_estimate(analysis):
    analysis.change("plot/histograms", **{"p.*": {"x_bins": "5|0:200", "blind": [80, 120]}})
    with pytest.raises(ConfigError, match="measured in SS_Iso_untagged, which may hold blinded"):
        analysis.make(variables=("pt",))


@pytest.mark.parametrize("method", [ABCD, FAKES])
def test_eras_that_subtract_the_same_simulation_add_its_errors_as_correlated(analysis, method):
    estimate(analysis, method)
    analysis.yaml("F/datasets", {"Data": {"files": ["Data_F.root"]}})
    analysis.yaml("F/global", {"reuse_mc_from_era": "E"})
    analysis.make("DatacardTask", "E,F")

    def both(region, **how):
        top = counted("TT", region, "tagged", **how)
        return [counted("Data", region, "tagged", era=era, **how) for era in "EF"], top

    if method is ABCD:
        (c, top_c), (d, top_d) = both("OS_AntiIso"), both("SS_AntiIso")
        ratios = [(c[n] - top_c)[0].sum() / (d[n] - top_d)[0].sum() for n in (0, 1)]
        data, top = both("SS_Iso")
    else:
        ratios, (data, top) = (1, 1), both("OS_AntiIso", factor=lambda events: events["pt"] / 200)
    expected = sum(r**2 * one[1] for r, one in zip(ratios, data, strict=True))
    expected += sum(ratios) ** 2 * top[1]
    found = analysis.results("E,F").histograms("E,F", "m")["OS_Iso_tagged"]["QCD"]
    np.testing.assert_allclose(found.variances(), expected, rtol=1e-6)
    with uproot.open(analysis.root / "output/v1/Datacards/E+F/H/shapes.root") as shapes:
        np.testing.assert_allclose(shapes["OS_Iso_tagged_E_F/QCD"].variances(), expected, rtol=1e-6)


def test_a_fake_factor_carries_split_processes_alternatives_members_and_two_dimensions(analysis):
    members = "Members(np.stack([1 + e.m / 900, 1 - e.pt / 700], axis=1), 'hessian')"
    analysis.append("producer.py", "from FLAF import Members")
    analysis.append("producer.py", f"producer.weight(lambda e: {members}, name='pdf')")
    many = {f"ff{n}": {"up": f"fake_factor * (1 + {n} * m / 1000)"} for n in range(1, 5)}
    estimate(analysis, FAKES, systematics=many)
    datasets = {name: {"files": [f"{name}_E.root"]} for name in ("Data", "TT", "H")}
    datasets["TT_other"] = {"files": ["TT_F.root"]}
    for name in ("TT", "H", "TT_other"):
        datasets[name]["crossSection"] = MC_WEIGHT * len(EVENTS["E"]["TT"]["m"])
    analysis.yaml("E/datasets", datasets)
    other = {"datasets": ["TT"], "systematics": {"model": {"up": "TT_other"}}}
    parts = {"Soft": other | {"selection": "pt < 50"}, "Hard": other | {"selection": "pt >= 50"}}
    analysis.change("processes", TT={"sub_processes": list(parts)}, **parts)
    analysis.change("plot/histograms", pt={"x_bins": "1|0:200"}, map={"var_list": ["m", "pt"]})
    analysis.change("global", variables=["map"])
    analysis.make()

    def found(variation):
        return analysis.merged("map").bins("OS_Iso_tagged", "QCD", variation)[0][:, 0]

    def weighted(sample, further=lambda _: 1, **how):
        factor = lambda events: events["pt"] / 200 * further(events)  # noqa: E731
        return counted(sample, "OS_AntiIso", "tagged", factor=factor, **how)[0]

    data, slope = weighted("Data"), lambda events: 1 + 3 * events["m"] / 1000
    moves = weighted("TT", lambda e: e["m"] / 900), weighted("TT", lambda e: e["pt"] / 700)
    for variation, expected in {
        "": data - weighted("TT"),
        "scaleUp": data - weighted("TT", variation="scaleUp"),
        "pileupDown": data - weighted("TT", variation="pileupDown"),
        "ff3Up": weighted("Data", slope) - weighted("TT", slope),
        "modelUp": data - weighted("TT", era="F"),
        "pdfUp": data - weighted("TT") - np.hypot(*moves),
    }.items():
        np.testing.assert_allclose(found(variation), expected, rtol=1e-5, err_msg=variation)
