"""Looking alike points up once gives what correctionlib gives for each of them."""

import correctionlib.schemav2
import numpy as np
import pytest

from FLAF.physics.corrections.repeats import distinct_points
from FLAF.physics.corrections.tables import CorrectionTable


def binned(name, edges, content):
    node = {"nodetype": "binning", "input": name, "edges": edges, "flow": "clamp"}
    return node | {"content": content}


def line(variable, slope):
    node = {"nodetype": "formula", "parser": "TFormula", "expression": f"1+{slope}*x"}
    return node | {"variables": [variable]}


def by_flavour(*nodes):
    content = [{"key": key, "value": node} for key, node in enumerate(nodes)]
    return {"nodetype": "category", "input": "flavour", "content": content}


IN_BINS = binned("pt", [20.0, 30.0, 50.0], [line("score", 0.1), line("score", 0.2)])
TABLES = {
    "other edges for each flavour": by_flavour(
        IN_BINS, binned("pt", [20.0, 40.0, 50.0], [2.0, 3.0])
    ),
    "a formula of pt for one flavour": by_flavour(IN_BINS, line("pt", 0.5)),
    "a shared formula of pt": binned(
        "pt", [20.0, 50.0], [{"nodetype": "formularef", "index": 0, "parameters": []}]
    ),
    "uniform bins": by_flavour(
        IN_BINS, binned("pt", {"n": 3, "low": 20.0, "high": 50.0}, [1.0, 2.0, 3.0])
    ),
    "two axes": {
        "nodetype": "multibinning",
        "inputs": ["pt", "score"],
        "edges": [[20.0, 30.0, 50.0], [0.0, 0.5, 1.0]],
        "content": [1.0, 2.0, 3.0, 4.0],
        "flow": "clamp",
    },
}


@pytest.mark.parametrize("name", TABLES)
def test_jets_under_many_shifts_each_get_their_own_value(name):
    rng = np.random.default_rng(5)
    pt = np.concatenate([rng.uniform(15, 55, 96), [20, 30, 40, 50]])
    inputs = {
        "flavour": np.tile(rng.integers(0, 2, 100), 21),
        "pt": np.outer(1 + np.arange(-10, 11) / 200, pt).ravel(),
        "score": np.tile(rng.random(100), 21),
    }
    stored = {
        "name": "sf",
        "version": 1,
        "inputs": [{"name": one, "type": "int" if one == "flavour" else "real"} for one in inputs],
        "output": {"name": "value", "type": "real"},
        "generic_formulas": [line("pt", 0.3)] if name == "a shared formula of pt" else None,
        "data": TABLES[name],
    }
    evaluator = correctionlib.schemav2.Correction.model_validate(stored).to_evaluator()
    found = CorrectionTable(stored).evaluate(inputs, 2100, locate=True, repeats=True)
    assert found.values.tolist() == evaluator.evaluate(*inputs.values()).tolist()
    assert (
        found.outside.tolist()
        == CorrectionTable(stored).evaluate(inputs, 2100, True).outside.tolist()
    )


def test_a_jet_that_stays_in_its_bin_is_looked_up_once():
    inputs = {"pt": np.array([31.0, 32, 29, 33] * 50), "score": np.full(200, 0.25)}
    points, places = distinct_points(inputs, {"pt": [20, 30, 50]})
    assert len(points) == 2
    assert (inputs["pt"][points][places] >= 30).tolist() == [True, True, False, True] * 50
