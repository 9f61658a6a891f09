"""How `from_data` finds its categories, and what it refuses."""

import pytest

from FLAF.composition import Extrapolation, TransferRatio
from FLAF.config.era import load_era
from FLAF.errors import ConfigError
from tests.services.toy_analysis import ToyAnalysis

CUTS = {"A": "os && iso", "B": "!os && iso", "C": "os && !iso", "D": "!os && !iso"}


def load(root, cuts=CUTS, **estimates):
    analysis = ToyAnalysis(root)
    analysis.yaml("E/datasets", {name: {"files": [f"{name}.root"]} for name in ("TT", "Data")})
    plain = {name: {"datasets": [name]} for name in ("TT", "Data")}
    analysis.yaml("processes", plain | estimates)
    analysis.yaml("phys_models", {"M": {"backgrounds": [*estimates, "TT"], "data": ["Data"]}})
    analysis.settings(category_definition=cuts)
    return load_era(root, "E")


def test_without_regions_the_names_are_those_of_categories(tmp_path):
    qcd = {"from_data": {"regions": {"A": "B"}, "transfer": ["C", "D"]}}
    config = load(tmp_path, CUTS | {"tight": "A && pt > 50", "other": "B && pt > 50"}, QCD=qcd)
    estimate, ratio = config.estimates["QCD"], TransferRatio("C", "D", "QCD_transfer_C_E")
    assert estimate.extrapolations == {"A": Extrapolation("B", ratio)}
    assert (estimate.data, estimate.subtracted) == (("Data",), ("TT",))
    (note,) = (note for note in config.notes() if note.important)
    assert "QCD.from_data: it is zero in tight, though" in note.text


@pytest.mark.parametrize(
    ("keys", "more", "fault"),
    [
        ({"regions": {"A": "Z"}}, {}, "regions: no region or category in use is named 'Z'"),
        ({"regions": {}}, {}, "regions is empty"),
        ({"regions": {"A": "A"}}, {}, "the two share events"),
        ({"transfer": ["A", "B"]}, {}, "A is predicted from the data of A"),
        ({"transfer": ["C", "C"]}, {}, "it divides C by itself"),
        ({"transfer": ["C"]}, {}, "expected a list of 2"),
        ({"transfer": -1}, {}, "not negative"),
        ({"transfer": {"B": 1}}, {}, "it has no entry for A"),
        ({"transfer": {"B": 1, "other": 1}}, {}, "no category or region of this name is predicted"),
        ({"subtract": ["Data"]}, {}, "'Data' is no simulated process"),
        ({"wieght": "ff"}, {}, "Did you mean 'weight'"),
        ({}, {"systematics": {"a": {"up": "2"}}}, "they vary from_data.weight, which is not set"),
        ({}, {"datasets": ["TT"]}, "datasets: a process with from_data is made from"),
    ],
)
def test_a_faulty_estimate_names_its_key(tmp_path, keys, more, fault):
    qcd = {"from_data": {"regions": {"A": "B"}} | keys} | more
    with pytest.raises(ConfigError, match=rf"^config/processes\.yaml: QCD\..*{fault}"):
        _ = load(tmp_path, QCD=qcd).estimates


def test_an_estimate_that_would_include_another_must_say_what_it_subtracts(tmp_path):
    fakes, qcd = {"regions": {"B": "D"}}, {"regions": {"A": "B"}}
    with pytest.raises(ConfigError, match="it is measured in B, where Fakes is estimated too"):
        _ = load(tmp_path, Fakes={"from_data": fakes}, QCD={"from_data": qcd}).estimates
    config = load(tmp_path, Fakes={"from_data": fakes}, QCD={"from_data": qcd | {"subtract": []}})
    assert config.estimates["QCD"].subtracted == ()
