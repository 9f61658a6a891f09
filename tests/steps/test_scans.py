"""A scan of signals: what is shown of it, and that an edit of one point redoes no other."""

import shutil

import numpy as np
import pytest

from FLAF.engine.core.freshness import Freshness
from FLAF.status.reasons import reasons_to_run
from FLAF.steps.planning.plan import Plan, Request
from tests.services.in_process import units_of
from tests.services.toy_analysis import ToyAnalysis

PRODUCER = """
from FLAF import Producer

producer = Producer()
producer.keep("m", "charge")


@producer.shift("m")
def scale(events, sign):
    return events.m * (1 + 0.05 * sign)
"""
SETUP = {"dataset_name_pattern": r"X(\d+)$", "parameters": ["MASS"], "process_name": "X_${MASS}"}
ESTIMATE = {"regions": {"OS": "SS"}, "transfer": 1.1}
BOTH = {"X_1", "X_2"}


def add(analysis, name, weight=None, era="E"):
    random = np.random.default_rng(list(name.encode()))
    columns = {"m": random.uniform(0, 100, 400), "charge": random.integers(0, 2, 400)}
    analysis.dataset(name, weight, era, **columns)


def scale(analysis, name):
    analysis.datasets["E"][name]["crossSection"] *= 2
    analysis.yaml("E/datasets", analysis.datasets["E"])


def drop(analysis, name):
    del analysis.datasets["E"][name]
    analysis.yaml("E/datasets", analysis.datasets["E"])


def estimate(analysis, **keys):
    analysis.change("processes", QCD={"from_data": ESTIMATE | keys})


def cards_made(analysis, eras="E"):
    return {unit.key for unit in analysis.make("DatacardTask", eras) if unit.step == "DatacardTask"}


def workspaces(analysis, eras="E"):
    files = analysis.root.glob(f"output/v1/Datacards/{eras.replace(',', '+')}/*/workspace.json")
    return {file.parent.name: file.read_text() for file in files}


def assert_cards_are_current(analysis, eras="E"):
    kept = workspaces(analysis, eras)
    shutil.rmtree(analysis.root / "output/v1/Datacards")
    assert cards_made(analysis, eras) == kept.keys()
    assert workspaces(analysis, eras) == kept


@pytest.fixture(scope="module")
def produced(tmp_path_factory):
    analysis = ToyAnalysis(tmp_path_factory.mktemp("scan"))
    for name, weight in {"Data": None, "TT": 0.2, "X1": 0.01, "X2": 0.02}.items():
        add(analysis, name, weight)
    analysis.write("producer.py", PRODUCER)
    plain = {name: {"datasets": [name]} for name in ("TT", "Data")}
    analysis.yaml("processes", plain | {"X": {"is_meta_process": True, "meta_setup": SETUP}})
    model = {"backgrounds": ["TT", "QCD"], "signals": ["X"], "data": ["Data"]}
    analysis.yaml("phys_models", {"M": model})
    analysis.yaml("plot/histograms", {"m": {"x_bins": "4|0:100"}})
    cuts = {"OS": "charge == 0", "SS": "charge != 0"}
    analysis.settings(
        variables=["m"], category_definition=cuts, statistics={"channels": {"OS": "m"}}
    )
    estimate(analysis)
    analysis.make("DatacardTask")
    return analysis


@pytest.fixture
def analysis(analysis, produced):
    analysis.datasets = {"E": {name: dict(one) for name, one in produced.datasets["E"].items()}}
    return analysis


@pytest.mark.parametrize(
    ("edit", "redone"),
    [
        (lambda a: add(a, "X3", 0.03), {"X_3"}),
        (lambda a: drop(a, "X1"), set()),
        (lambda a: scale(a, "X2"), {"X_2"}),
        (lambda a: scale(a, "TT"), BOTH),
        (lambda a: estimate(a, transfer=1.2), BOTH),
        (lambda a: a.yaml("weights", {"shape": {"scale": {"symmetrize": "up"}}}), BOTH),
        (
            lambda a: a.yaml("plot/histograms", {"m": {"x_bins": "4|0:100", "expression": "m/2"}}),
            BOTH,
        ),
    ],
    ids=["add", "drop", "signal", "background", "transfer", "symmetrize", "variable"],
)
def test_an_edit_redoes_only_the_cards_that_it_changes(analysis, edit, redone):
    before = workspaces(analysis)
    edit(analysis)
    assert cards_made(analysis) == redone
    assert {n for n, text in workspaces(analysis).items() if text != before.get(n)} == redone
    assert_cards_are_current(analysis)


def test_a_signal_that_an_estimate_subtracts_enters_every_card(analysis):
    estimate(analysis, subtract=["TT", "X_1"])
    analysis.make("DatacardTask")
    scale(analysis, "X1")
    assert cards_made(analysis) == BOTH


def test_an_alternative_sample_enters_the_card_of_its_signal_alone(analysis):
    for name in ("X1_up", "X2_up"):
        add(analysis, name, 0.01)
    entry = {"is_meta_process": True, "meta_setup": SETUP}
    analysis.change("processes", X=entry | {"systematics": {"tune": {"up": "X${MASS}_up"}}})
    assert cards_made(analysis) == BOTH
    scale(analysis, "X1_up")
    assert cards_made(analysis) == {"X_1"}


def test_a_new_signal_redoes_no_other_card_of_eras_that_share_simulation(analysis):
    add(analysis, "ST", 0.15)
    add(analysis, "Data", era="F")
    shared = {name: analysis.datasets["E"][name] for name in ("TT", "X1", "X2")}
    analysis.datasets["F"] |= shared
    add(analysis, "ST", 0.3, "F")
    analysis.change("processes", TT={"datasets": ["TT", "ST"]})
    assert cards_made(analysis, "E,F") == BOTH
    assert list(analysis.root.glob("output/v1/Hists_by_dataset/*/m.root"))
    add(analysis, "X3", 0.03)
    assert cards_made(analysis, "E,F") == {"X_3"}
    scale(analysis, "ST")
    assert cards_made(analysis, "E,F") == {*BOTH, "X_3"}


def test_a_card_from_an_accepted_merged_file_does_not_pass_for_a_current_one(analysis):
    def planned():
        return Plan(analysis.root, Request(("E",), "v1"))

    (old,) = units_of(planned(), "HistMergerTask")
    estimate(analysis, transfer=1.2)
    plan = planned()
    plan.records.accepted.record({units_of(plan, "HistMergerTask")[0]: old.fingerprint})
    assert {unit.step for unit in analysis.make("DatacardTask")} == {"DatacardTask"}
    shutil.rmtree(analysis.root / "data/v1/accepted")
    plan = planned()
    verdicts = plan.records.listings.judge(units_of(plan, "DatacardTask"))
    assert [one.state for one in verdicts.values()] == [Freshness.STALE] * 2


def test_why_names_the_cross_section_and_only_the_limit_of_its_signal(analysis):
    analysis.make("LimitTask")
    scale(analysis, "X2")
    plan = Plan(analysis.root, Request(("E",), "v1"), read_only=True)
    _, reasons = reasons_to_run(plan, units_of(plan, "LimitTask"))
    following = {u.id for text, one in reasons.items() if "cross" in text for u in one.downstream}
    assert {name.key for name in following if name.step == "LimitTask"} == {"X_2", ".summary"}


def plotted(analysis, **request):
    plan = Plan(analysis.root, Request(("E",), "v1", **request), read_only=True)
    styles = units_of(plan, "HistPlotTask")[0].recipe.settings.styles
    return [style.process for style in styles if style.role == "signal"], plan.remarks()


def plot_only(analysis, points):
    entry = {"is_meta_process": True, "meta_setup": SETUP | {"to_plot": points}}
    analysis.change("processes", X=entry)


@pytest.fixture
def long_scan(analysis):
    for mass in range(3, 8):
        add(analysis, f"X{mass}", 0.01)
    return analysis


def test_plots_show_three_points_of_a_long_scan_and_say_so(long_scan):
    points, (remark,) = plotted(long_scan)
    assert points == ["X_1", "X_4", "X_7"] and "3 of the 7 points of X" in remark
    drop(long_scan, "X7")
    assert plotted(long_scan) == ([f"X_{mass}" for mass in range(1, 7)], [])


def test_points_that_are_asked_for_or_stacked_are_all_plotted(long_scan):
    every = [f"X_{mass}" for mass in range(1, 8)]
    assert "X_2" in plotted(long_scan, processes=("X_2",))[0]
    long_scan.change("global", plots={"stack_signals": True})
    assert plotted(long_scan)[0] == every
    long_scan.change("global", plots={})
    plot_only(long_scan, True)
    assert plotted(long_scan)[0] == every


def test_a_plot_is_redrawn_only_for_a_signal_that_it_shows(analysis):
    def is_redrawn():
        return any(unit.step == "HistPlotTask" for unit in analysis.make("HistPlotTask"))

    plot_only(analysis, [[1]])
    assert is_redrawn()
    scale(analysis, "X2")
    add(analysis, "X3", 0.03)
    assert not is_redrawn()
    for name in ("X1", "TT"):
        scale(analysis, name)
        assert is_redrawn()


def test_the_printed_yields_have_six_signals_and_the_file_has_all(long_scan, capsys):
    long_scan.make("YieldTableTask")
    printed = capsys.readouterr().out
    assert "X_6" in printed and "X_7" not in printed and "\nData " in printed
    assert "More signals are in yields.txt: 1." in printed
    assert "X_7" in (long_scan.root / "output/v1/Yields/E/yields.txt").read_text()
