"""Recorded events with weights: embedded samples, and weights that are written for data."""

import numpy as np
import pytest

import FLAF
from tests.services.tiny import Tiny

EMBEDDED = {"normalization": "embedded", "crossSection": None}
WEIGHT = """
from FLAF import Varied
producer.weight(lambda events: Varied(2.0, up=3.0, down=1.0), name="trigger")
"""


@pytest.fixture
def analysis(tmp_path):
    analysis = Tiny(tmp_path)
    sections = {"run": np.full(4, 7, "u4"), "luminosityBlock": np.array([1, 1, 2, 3], "u4")}
    analysis.nano("a", 4, genWeight=np.array([0.5, 0.25, 0.125, 1], "f4"), **sections)
    return analysis


def test_an_embedded_sample_has_its_own_weights_and_only_certified_events(analysis):
    analysis.configure(code=WEIGHT, golden={"7": [[1, 2]]}, Emb=("a", EMBEDDED))
    analysis.write("config/E/global.yaml", "{ luminosity: 1000, genWeight_sign_only: true }")
    assert analysis.yields() == {"Emb": 1.75, "Emb_triggerUp": 2.625, "Emb_triggerDown": 0.875}
    analysis.make("YieldTableTask")
    rows = FLAF.open_results("v1", analysis=analysis.root).cutflow("E").rows
    found = {cut: cells["Emb"].value for cut, cells in rows.items()}
    assert found == {"all events": 1.875, "certified": 0.875, "all weights": 1.75}


def test_an_embedded_sample_refuses_a_weight_that_would_be_normalised(analysis):
    code = "producer.weight(lambda events: 2.0, name='pileup', preserve_normalization=True)"
    analysis.configure(code=code, Emb=("a", EMBEDDED))
    analysis.refuses("has no sum of weights")


@pytest.mark.parametrize("file", ["producer.py", "final.py"])
def test_a_weight_with_a_factor_for_data_is_refused(analysis, file):
    def configure(on_data):
        analysis.configure(data=["D"], D=("a", {}))
        analysis.write("config/E/global.yaml", "histTupleDef: final.py")
        analysis.write("final.py", "from FLAF import Producer\nproducer = Producer()")
        analysis.append(file, f"producer.weight(lambda e: {on_data} if e.is_data else 3, name='f')")

    configure(0.1)
    analysis.refuses(r"gives 0\.1 for data .* `from_data`")
    configure(1)
    assert analysis.yields() == {"Data": 4}
