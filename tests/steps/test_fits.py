"""A mass scan with a control region, from events to limits, fits and the report."""

import csv

import numpy as np
import pytest
import yaml

import FLAF
from FLAF.cli.main import main
from FLAF.errors import ConfigError
from FLAF.steps.planning.plan import Plan, Request
from tests.services.analyses import small_analysis
from tests.services.in_process import made_by, units_of

MASSES = {"X_3": 3, "X_4p5": 4.5, "X_10": 10}
CROSS_SECTIONS = {"Top": 1000, "X_3": 80, "X_4p5": 40, "X_10": 20}
STATISTICS = {
    "channels": {"signal": "near_${MASS}", "control": "m"},
    "lnN": {"lumi": {"value": 1.05, "processes": list(MASSES)}},
    "free_normalisations": {"norm_top": {"processes": ["Top"]}},
    "scan": {"parameter": "MASS"},
    "fit": {"signals": ["X_4p5"], "toys": 10},
}
GLOBAL = {
    "anaTupleDef": "tuple.py",
    "lumiFile": "none",
    "luminosity": 1,
    "variables": ["m"],
    "category_definition": {"signal": "tag == 1", "control": "tag == 0"},
    "plots": {"formats": ["png"]},
}
HISTOGRAMS = {"m": {"x_bins": "4|0:12"}} | {
    f"near_{name[2:]}": {"expression": f"abs(m - {mass})", "x_bins": [0, 0.5, 1, 12]}
    for name, mass in MASSES.items()
}
META = {"dataset_name_pattern": "X_(.*)", "parameters": ["MASS"], "process_name": "X_${MASS}"}
PROCESSES = {
    "Top": {"datasets": ["Top"]},
    "Data": {"datasets": ["Mu"]},
    "X": {"is_meta_process": True, "meta_setup": META},
}
DATASETS = {"Mu": {"files": ["in/Mu.root"]}} | {
    name: {"crossSection": value, "files": [f"in/{name}.root"]}
    for name, value in CROSS_SECTIONS.items()
}
FILES = {
    "config/global.yaml": yaml.safe_dump(GLOBAL | {"statistics": STATISTICS}),
    "config/plot/histograms.yaml": yaml.safe_dump(HISTOGRAMS),
    "config/phys_models.yaml": "M: { backgrounds: [Top], signals: [X], data: [Data] }",
    "config/processes.yaml": yaml.safe_dump(PROCESSES),
    "config/A/datasets.yaml": yaml.safe_dump(DATASETS),
    "tuple.py": 'from FLAF import Producer\nproducer = Producer()\nproducer.keep("m", "tag")',
}


def branches(number, m, tag):
    ones = np.ones(len(m), np.uint32)
    event = np.arange(len(m), dtype=np.uint64) + number * 10**6
    return {"run": ones, "luminosityBlock": ones, "event": event, "genWeight": 1.0 * ones} | {
        "m": m,
        "tag": tag,
    }


def flat(count):
    """Evenly spread in mass, and half in each category."""
    return np.repeat((np.arange(count // 2) + 0.5) * 24 / count, 2), np.resize([0, 1], count)


@pytest.fixture(scope="module")
def produced(tmp_path_factory):
    """The data have 1.2 times the simulated background, and twice the signal at 4.5."""
    m, tag = flat(1200)
    events = {"Top": branches(0, *flat(12000))}
    events["Mu"] = branches(1, np.append(m, [4.5] * 80), np.append(tag, [1] * 80))
    for number, (name, mass) in enumerate(MASSES.items(), 2):
        events[name] = branches(number, np.full(500, float(mass)), np.ones(500, int))
    analysis = small_analysis(tmp_path_factory.mktemp("fits"), FILES, events)
    made_by(analysis, "LimitTask", "A")
    made_by(analysis, "FitTask", "A")
    return analysis


def configure(analysis, **changes):
    analysis.write(
        "config/global.yaml", yaml.safe_dump(GLOBAL | {"statistics": STATISTICS | changes})
    )


def fit_of(analysis):
    return FLAF.open_results(version="v1", analysis=analysis.root).fits()["X_4p5"]


def test_the_fit_finds_the_signal_and_the_normalisation_in_the_data(produced):
    fit = fit_of(produced)
    assert (fit["best_fit"], fit["parameters"]["norm_top"]["value"]) == pytest.approx(
        (2, 1.2), rel=0.002
    )
    assert fit["significance"] > 5 and fit["goodness_of_fit"]["p_value"] == 1
    folder = produced.root / "output/v1/Fits/A/X_4p5"
    rows = csv.DictReader((folder / "yields.csv").read_text().splitlines())
    yields = {(r["channel"], r["process"]): (float(r["prefit"]), float(r["postfit"])) for r in rows}
    assert yields["control", "Top"] == pytest.approx((500, 600), rel=0.002)
    assert yields["signal", "X_4p5"] == pytest.approx((40, 80), rel=0.002)
    assert yields["signal", "data"] == (680, 680)
    stacks = {f"{when}_{name}" for when in ("prefit", "postfit") for name in ("signal", "control")}
    others = {"scan", "impacts", "correlation", "goodness_of_fit"}
    assert {path.stem for path in folder.glob("*.png")} == stacks | others
    assert [path.name for path in folder.parent.iterdir()] == ["X_4p5"]


def test_a_scan_gives_the_limit_on_the_cross_section_in_the_order_of_the_mass(produced):
    limits = FLAF.open_results(version="v1", analysis=produced.root).limits()
    table = (produced.root / "output/v1/Limits/A/scan_X.csv").read_text()
    rows = list(csv.DictReader(table.splitlines()))
    assert [(row["signal"], float(row["MASS"])) for row in rows] == list(MASSES.items())
    for row in rows:
        strength = limits[row["signal"]]["observed"]
        assert float(row["observed"]) == pytest.approx(strength * CROSS_SECTIONS[row["signal"]])
        # Each point fits its own variable, whose first bin has all the signal on 50 events.
        assert 2 * 50**0.5 < float(row["expected_+0sigma"]) < 3 * 50**0.5
    assert [float(row["observed"]) > 80 for row in rows] == [False, True, False]


def test_a_card_depends_only_on_the_variables_of_its_own_point(produced):
    cards = units_of(Plan(produced.root, Request(("A",), "v1"), read_only=True), "DatacardTask")
    needs = {card.id.key: sorted(need.id.key for need in card.needs) for card in cards}
    assert needs == {name: ["m", f"near_{name[2:]}"] for name in MASSES}


def test_shares_in_several_units_give_the_same_fit(produced, analysis):
    configure(analysis, fit=STATISTICS["fit"] | {"units": 2})
    made = [unit.key for unit in made_by(analysis, "FitTask", "A")]
    assert sorted(made) == ["X_4p5", "X_4p5.plots", "X_4p5.share0", "X_4p5.share1"]
    whole, shared = fit_of(produced), fit_of(analysis)
    assert shared["parameters"] == whole["parameters"]
    toys = (sorted(fit["goodness_of_fit"]["toys"]) for fit in (whole, shared))
    assert next(toys) == pytest.approx(next(toys), abs=1e-3)


def test_a_range_blinded_for_one_point_turns_the_fit_to_asimov_data(analysis):
    blinded = HISTOGRAMS | {"near_10": HISTOGRAMS["near_10"] | {"blind": {"signal": [0, 0.5]}}}
    analysis.write("config/plot/histograms.yaml", yaml.safe_dump(blinded))
    configure(analysis, fit={"signals": ["X_4p5"], "toys": 0, "asimov_strength": 3})
    made_by(analysis, "FitTask", "A")
    fit = fit_of(analysis)
    assert (fit["blind"], fit["significance"]) == (True, None)
    assert (fit["best_fit"], fit["parameters"]["norm_top"]["value"]) == pytest.approx(
        (3, 1), rel=0.002
    )
    assert [sum(one["data"]) for one in fit["channels"].values()] == pytest.approx([500, 620])
    # The figure of the data's goodness of fit must not outlive the blinding.
    assert not (analysis.root / "output/v1/Fits/A/X_4p5/goodness_of_fit.png").exists()


def test_the_report_shows_the_fit_and_the_scan(analysis, monkeypatch):
    monkeypatch.chdir(analysis.root)
    monkeypatch.delenv("ANALYSIS_PATH", raising=False)
    assert main(["report", "--version", "v1", "--max-plots", "0"]) == 0
    page = (analysis.root / "data/v1/report.html").read_text()
    assert "<th>Signal strength</th><td>2.00 -" in page
    assert "X_4p5 · postfit_signal" in page and "scan_X" in page


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"channels": {"signal": "near_${MAS}"}}, "Did you mean 'MASS'"),
        ({"scan": {"parameter": "mass"}}, "Did you mean 'MASS'"),
        ({"free_normalisations": {"n": {"processes": ["X_3"]}}}, "no background 'X_3'"),
        ({"free_normalisations": {"lumi": {"processes": ["Top"]}}}, "both be the nuisance 'lumi'"),
        ({"free_normalisations": {"n": {"processes": ["Top"], "eras": ["B"]}}}, "no era 'B'"),
        ({"min_effective_events": {"signa": 10}}, "Did you mean 'signal'"),
        ({"fit": {"signals": ["X_4"]}}, "no signal with a card named 'X_4'"),
        ({"fit": {"toys": -1}}, "must be 0 or more"),
    ],
)
def test_a_wrong_setting_stops_the_planning(analysis, changes, message):
    configure(analysis, **changes)
    with pytest.raises(ConfigError, match=message):
        units_of(Plan(analysis.root, Request(("A",), "v1"), read_only=True), "LimitTask")
