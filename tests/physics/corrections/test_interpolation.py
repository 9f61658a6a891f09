"""The shortcut for jet energy uncertainties gives what correctionlib gives."""

import correctionlib.schemav2
import numpy as np
import pytest

from FLAF.physics.corrections.interpolation import LINE, Interpolation
from FLAF.physics.corrections.tables import CorrectionTable


def uncertainty(rng, pt_edges=((9, 20, 50, 400),) * 3):
    def row(edges):
        lines = [[*rng.normal(size=2), edges[n], edges[n + 1]] for n in range(len(edges) - 1)]
        content = [{"nodetype": "formularef", "index": 0, "parameters": one} for one in lines]
        binning = {"nodetype": "binning", "input": "JetPt", "edges": list(map(float, edges))}
        return binning | {"content": content, "flow": "clamp"}

    line = {"nodetype": "formula", "parser": "TFormula", "expression": LINE, "variables": ["JetPt"]}
    data = {"nodetype": "binning", "input": "JetEta", "edges": [-5.0, -1.0, 1.0, 5.0]}
    return {
        "name": "source",
        "version": 1,
        "inputs": [{"name": name, "type": "real"} for name in ("JetEta", "JetPt")],
        "output": {"name": "value", "type": "real"},
        "generic_formulas": [line],
        "data": data
        | {"content": [row(np.array(one, float)) for one in pt_edges], "flow": "clamp"},
    }


def by_correctionlib(stored, eta, pt):
    schema = correctionlib.schemav2.Correction.model_validate(stored)
    return schema.to_evaluator().evaluate(eta, pt)


def test_sources_that_share_their_bins_each_give_their_own_values():
    rng = np.random.default_rng(3)
    eta = np.concatenate([rng.uniform(-6, 6, 200), [-5, -1, 1, 5]])
    for stored in (uncertainty(rng), uncertainty(rng)):
        for _ in range(3):
            pt = np.concatenate([rng.uniform(1, 500, 200), [9, 20, 50, 400]])
            found = CorrectionTable(stored).evaluate(
                {"JetEta": eta, "JetPt": pt}, len(pt), locate=True
            )
            assert found.values == pytest.approx(by_correctionlib(stored, eta, pt), rel=1e-12)
            inside = (eta >= -5) & (eta < 5) & (pt >= 9) & (pt < 400)
            assert found.outside.tolist() == (~inside).tolist()


def test_a_table_whose_rows_have_different_bins_is_left_to_correctionlib():
    stored = uncertainty(np.random.default_rng(4), [(9, 20, 400), (9, 30, 400), (15, 20, 400)])
    with pytest.raises(ValueError, match="differ"):
        Interpolation(stored)
    found = CorrectionTable(stored).evaluate(
        {"JetEta": np.array([0.0, 2]), "JetPt": np.full(2, 10.0)}, 2, True
    )
    assert found.outside.tolist() == [False, True]
