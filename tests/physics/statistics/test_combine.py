"""`flaf fit` gives what Combine gives for the same cards."""

import json
from pathlib import Path

import numpy as np
import pytest

import FLAF
from FLAF.cli.main import main

CARDS = Path(__file__).with_name("combine")


@pytest.mark.parametrize("name", sorted(path.parent.name for path in CARDS.glob("*/expected.json")))
def test_every_value_agrees_with_combine(name, capsys):
    expected = json.loads((CARDS / name / "expected.json").read_text())
    assert main(["fit", str(CARDS / name / "datacard.txt"), "--json"]) == 0
    found = json.loads(capsys.readouterr().out)
    for key in expected.keys() - {"best_fit", "best_fit_interval", "parameters"}:
        assert found[key] == pytest.approx(expected[key], rel=0.002), key
    error = np.ptp(expected["best_fit_interval"]) / 2
    for key in ("best_fit", "best_fit_interval"):
        assert found[key] == pytest.approx(expected[key], abs=0.01 * error)
    for parameter, theirs in expected.get("parameters", {}).items():
        ours, width = found["parameters"][parameter], np.ptp(theirs["interval"]) / 2
        for key, size in (("value", width), ("interval", width), ("impact", error)):
            assert ours[key] == pytest.approx(theirs[key], abs=0.01 * size), (parameter, key)


def test_the_text_ranks_the_parameters_by_impact(capsys):
    assert main(["fit", str(CARDS / "counting/datacard.txt")]) == 0
    lines = [" ".join(line.split()) for line in capsys.readouterr().out.splitlines()]
    assert "Signal strength 0.3 -1.6 +1.2" in lines
    assert "Significance observed 0.20, expected 0.71" in lines
    ranking = [line.split()[0] for line in lines[-5:]]
    assert ranking == ["transfer", "norm_top", "xs_rest", "eff", "lumi"]


def test_a_blind_fit_is_the_same_whatever_the_data_and_does_not_read_them(tmp_path):
    text = (CARDS / "excess/datacard.txt").read_text()
    shapes = f"shapes * * {CARDS}/excess/shapes.root"
    unreadable = text.replace("548", "secret").replace(
        "shapes * * shapes.root", f"shapes data_obs * absent.root data\n{shapes}"
    )
    (tmp_path / "card.txt").write_text(unreadable)
    blind = FLAF.fit_datacard(tmp_path / "card.txt", blind=True, toys=3)
    assert blind == FLAF.fit_datacard(CARDS / "excess/datacard.txt", blind=True, toys=3)
    assert (blind["observed"], blind["significance"]) == (None, None)
    assert blind["best_fit"] == pytest.approx(1, abs=1e-3)
    assert blind["expected_significance"] == pytest.approx(1.6634, rel=1e-3)
