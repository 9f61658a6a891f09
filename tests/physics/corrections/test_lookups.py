import math
import subprocess
import sys

import awkward as ak
import pytest

from FLAF import Producer, corrections
from FLAF.errors import AnalysisError, ConfigError

JERC = "jet_jerc_Summer22_V3.json.gz"
TOTAL = "Summer22_22Sep2023_V3_MC_Total_AK4PFPuppi"


def bins(flow, content=(2, 3)):
    return {
        "nodetype": "binning",
        "input": "x",
        "edges": [0, 1, 2],
        "content": content,
        "flow": flow,
    }


def column_of(function):
    producer = Producer()
    producer.column(function, name="value")
    return producer


@pytest.fixture
def looked_up(run, correction_file):
    def look(data, x, pick=lambda x: x, **policy):
        def value(events):
            return ak.fill_none(
                corrections.lookup(events, "sf.json", x=pick(events.x), **policy), 0
            )

        result = run(column_of(value), {"x": x}, [correction_file(data, x="real")])
        return result.stored["value"], result.summary.counters

    return look


@pytest.mark.parametrize(("flow", "expected"), [("clamp", [2, 2, 3, 3]), (1.5, [2, 1.5, 3, 1.5])])
def test_the_files_own_flow_is_followed_and_counted(looked_up, flow, expected):
    assert looked_up(bins(flow), [0.0, -0.5, 1.0, 2.0]) == (expected, {"sf: outside the bins": 2})


@pytest.mark.parametrize("flow", ["error", -999.0])
def test_input_that_the_file_has_no_value_for_is_an_error(looked_up, flow):
    with pytest.raises(AnalysisError, match=r"does not cover x = -0\.5.*clamp=True"):
        looked_up(bins(flow), [[0.0, -0.5], [], [1.0, 2.0]])


@pytest.mark.parametrize("flow", ["error", "clamp", 1.0])
@pytest.mark.parametrize("clamp", [False, True])
def test_a_run_number_is_never_clamped(run, correction_file, flow, clamp):
    by_run = bins(flow, [bins("clamp"), bins("clamp", (4, 5))])
    file = correction_file(by_run | {"input": "run", "edges": [10, 20, 30]}, run="real", x="real")
    producer = column_of(lambda e: corrections.lookup(e, "sf.json", run=e.run, x=e.x, clamp=clamp))
    assert run(producer, {"run": [10, 29], "x": [-1.0, 7.0]}, [file]).stored["value"] == [2, 5]
    with pytest.raises(AnalysisError, match=r"run = 9, x = 0\.5, and a run number is never"):
        run(producer, {"run": [10, 9], "x": [0.5, 0.5]}, [file])


@pytest.mark.parametrize("flow", ["error", "clamp", 1.0, -999.0])
def test_clamp_and_default_hold_whatever_the_file_would_do(looked_up, flow):
    x = [[0.0, -0.5], [], [1.0, 2.0]]
    assert looked_up(bins(flow), x, clamp=True) == ([[2, 2], [], [3, 3]], {"sf: clamped": 2})
    assert looked_up(bins(flow), x, default=7) == ([[2, 7], [], [3, 7]], {"sf: default used": 2})


@pytest.mark.parametrize("x", [1.5, math.nan])
def test_clamping_does_not_excuse_a_sentinel_or_a_nan(looked_up, x):
    data = bins("clamp", (2.0, -999.0))
    with pytest.raises(AnalysisError, match="not a measured value"):
        looked_up(data, [0.5, x], clamp=True)
    assert looked_up(data, [-1, x], clamp=True, default=1.0) == (
        [2, 1],
        {"sf: clamped": 1, "sf: default used": 1},
    )


def test_a_formula_beyond_the_bins_is_in_range(looked_up):
    formula = {
        "nodetype": "formula",
        "expression": "10*x",
        "parser": "TFormula",
        "variables": ["x"],
    }
    assert looked_up(bins(formula), [0.5, 4.0]) == ([2, 40], {})


@pytest.mark.parametrize(
    ("pick", "expected"),
    [
        (lambda x: x[x < 2], [[2], [], [3]]),
        (ak.firsts, [2, 0, 3]),
        (lambda x: x.mask[x < 2], [[2, 0], [], [3]]),
        (lambda x: ak.to_numpy(ak.fill_none(ak.pad_none(x, 1, clip=True), 0)), [[2], [2], [3]]),
        (lambda x: 1.5, [3, 3, 3]),
    ],
)
def test_only_the_objects_given_are_looked_up(looked_up, pick, expected):
    assert looked_up(bins("error"), [[0.5, 9.0], [], [1.5]], pick) == (expected, {})


def test_the_sentinel_of_the_real_jet_file_never_comes_out(run, shared):
    def total(eta):
        producer = column_of(
            lambda events: corrections.lookup(events, JERC, TOTAL, JetPt=50, JetEta=events.eta)
        )
        return run(producer, {"eta": [eta]}, [shared / "nanoaod" / JERC]).stored["value"]

    assert total(1.0) == pytest.approx([0.0213538], abs=1e-7)
    with pytest.raises(AnalysisError, match=r"does not cover JetEta = 5\.5"):
        total(5.5)


@pytest.mark.parametrize(
    ("name", "inputs", "message"),
    [
        ("sff", {}, "Did you mean 'sf'"),
        ("sf", {"n": 1}, r"takes n= \(int\), wp= \(string\)"),
        ("sf", {"n": 1, "wp": "Loose"}, "wp is one of 'Tight'"),
        ("sf", {"n": 1, "wp": "tight"}, "Did you mean 'Tight'"),
        ("sf", {"n": 1.5, "wp": "Tight"}, "whole numbers"),
        ("sf", {"n": 1, "wp": 1}, "of type string"),
    ],
)
def test_a_wrong_call_says_what_the_file_expects(run, correction_file, name, inputs, message):
    data = {"nodetype": "category", "input": "wp", "content": [{"key": "Tight", "value": 1.0}]}
    producer = column_of(lambda events: corrections.lookup(events, "sf.json", name, **inputs))
    with pytest.raises(AnalysisError, match=message):
        run(producer, {"x": [1]}, [correction_file(data, n="int", wp="string")])


def test_a_file_that_is_not_correctionlib_is_named(run, tmp_path):
    (tmp_path / "sf.json").write_text("<html>Sign in</html>")
    with pytest.raises(ConfigError, match=r"sf\.json cannot be read"):
        run(
            column_of(lambda e: corrections.lookup(e, "sf.json")),
            {"x": [1]},
            [tmp_path / "sf.json"],
        )


def test_a_replaced_file_is_read_again(looked_up):
    assert looked_up(bins("error"), [0.5])[0] == [2]
    assert looked_up(bins("error", (5.25, 3.0)), [0.5])[0] == [5.25]


def test_corrections_is_an_attribute_of_the_package():
    code = "import FLAF; print(FLAF.corrections.pileup.__name__)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "pileup\n"
