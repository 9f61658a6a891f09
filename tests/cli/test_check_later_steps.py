"""`flaf check` finds what merging, plots and datacards would refuse at the end of a production."""

import json

import numpy as np
import pytest

from tests.services.analyses import small_analysis

FILES = {
    "config/global.yaml": """
        anaTupleDef: tuple.py
        luminosity: 10
        variables: [ x ]
        category_definition:
          { all: "true", low: x < 0.5, high: x >= 0.5, odd: event % 2 == 1, 4j1b: x > 2 }
        statistics: { channels: { low: x, high: x } }
    """,
    "config/plot/histograms.yaml": "x: { x_bins: [0, 1] }\npair: { x_bins: [0, 1] }",
    "config/phys_models.yaml": "M: { backgrounds: [B], signals: [S, T] }",
    "config/processes.yaml": json.dumps({p: {"datasets": [p]} for p in "BST"}),
    "config/A/datasets.yaml": json.dumps(
        {name: {"crossSection": 1, "files": [f"in/{name}.root"]} for name in "BST"}
    ),
    "tuple.py": """
        import numpy as np
        from FLAF import Producer, Varied
        producer = Producer()
        producer.keep("x")
        producer.column(lambda e: np.stack([np.asarray(e.x)] * 2, axis=1), name="pair")
        for name in ("pileup", "btag"):
            producer.weight(lambda e: Varied(1 + 0 * e.x, up=1 + e.x, down=1 - e.x), name=name)
    """,
}
CUSTOM, WEIGHTS = "config/user_custom.yaml", "config/weights.yaml"


@pytest.fixture
def analysis(tmp_path):
    def events(seed):
        ids = {"run": np.ones(20, np.uint32), "luminosityBlock": np.ones(20, np.uint32)}
        x = np.random.default_rng(seed).uniform(0, 1, 20)
        return ids | {"event": np.arange(20, dtype=np.uint64), "genWeight": np.ones(20), "x": x}

    return small_analysis(tmp_path, FILES, {name: events(at) for at, name in enumerate("BST")})


def fit(**keys):
    return {CUSTOM: json.dumps({"statistics": {"channels": {"low": "x"}, **keys}})}


def renamed(old, new):
    processes = {new if name == old else name: {"datasets": [name]} for name in "BST"}
    background, *signals = processes
    model = {"M": {"backgrounds": [background], "signals": signals}}
    files = {"processes": processes, "phys_models": model}
    return {f"config/{name}.yaml": json.dumps(content) for name, content in files.items()}


def second_era(files):
    return {"config/B/global.yaml": "reuse_mc_from_era: A"} | files


FROM_THE_CONFIGURATION = {
    "'4j1b_A' cannot name a channel": fit(channels={"4j1b": "x"}),
    "'all' and 'low' share events": fit(channels={"all": "x", "low": "x"}),
    "'r' cannot name a nuisance": fit(lnN={"r": {"value": 1.1}}),
    "would both be the nuisance 'a_A'": fit(
        lnN={"a": {"value": 1.1, "correlate_eras": False}, "a_A": {"value": 1.1}}
    ),
    "'2HDM' cannot name a process": renamed("T", "2HDM"),
    "expects signal but no background": {"config/phys_models.yaml": "M: { signals: [S] }"},
    "use_log_x would hide": {
        "config/plot/histograms.yaml": "x: { x_bins: [-1, 0, 1], use_log_x: true }"
    },
    "x has different bins in the eras": second_era(
        {"config/B/plot/histograms.yaml": "x: { x_bins: [2, 3] }"}
    ),
    "'max_depth' parameter": {
        CUSTOM: "classifiers: { bdt: { features: [x], parameters: { max_depth: -2 } } }"
    },
}
FROM_A_FEW_EVENTS = {
    "would both be named 'btag'": {WEIGHTS: "norm: { pileup: { name: btag } }"},
    "would both be the nuisance 'btag'": fit(lnN={"btag": {"value": 1.1}}),
    "'2018_pu' cannot name a nuisance": {WEIGHTS: "norm: { pileup: { name: 2018_pu } }"},
    "no variation 'btagg'. Did you mean 'btag'": fit(shapes={"btagg": {"use": False}}),
    "no systematic 'btagg'. Did you mean 'btag'": {CUSTOM: "plots: { systematics: btagg }"},
    "'pair' has several values per event": fit(channels={"low": "pair"}),
    "'low' and 'odd' share events": fit(channels={"low": "x", "odd": "x"}),
    "numerator low are not in the denominator odd": {
        "config/plot/histograms.yaml": """
            x:
              x_bins: [0, 1]
              efficiencies:
                right: { numerator: low, denominator: all }
                wrong: { numerator: low, denominator: odd }
        """
    },
    "both have a histogram named 'B_btagUp'": renamed("T", "B_btagUp"),
}


def test_the_unchanged_analysis_has_no_fault(analysis, flaf):
    assert flaf(analysis, "check").startswith("No fault in 1 era; 3 datasets tried")


@pytest.mark.parametrize("message", FROM_THE_CONFIGURATION | FROM_A_FEW_EVENTS)
def test_what_a_later_step_would_refuse_is_one_fault(analysis, flaf, message):
    for name, text in (FROM_THE_CONFIGURATION | FROM_A_FEW_EVENTS)[message].items():
        analysis.write(name, text)
    events = 20 if message in FROM_A_FEW_EVENTS else 0
    output = flaf(analysis, "check", "--events", events, code=1)
    assert output.count(message) == 1, output
    assert "\n1 fault in" in output


def test_a_misspelt_category_title_is_noted(analysis, flaf):
    analysis.write(CUSTOM, "plots: { category_titles: { hihg: High } }")
    assert "category_titles.hihg: no category" in flaf(analysis, "check", "--events", 0)


@pytest.mark.parametrize(
    ("entry", "cause"),
    [
        ({"crossSection": "xs_{}", "files": ["in/B.root"]}, "there is no cross section"),
        ({"crossSection": 1, "files": ["moved/{}.root"]}, "moved/Scan_M100.root"),
        ({"crossSection": 1, "files": ["moved/{}/*.root"]}, "moved/Scan_M100"),
        ({"files": ["in/B.root"]}, "crossSection: missing"),
    ],
)
def test_one_cause_that_hits_hundreds_of_datasets_is_said_once(analysis, flaf, entry, cause):
    names = [f"Scan_M{mass}" for mass in range(100, 525)]
    text = json.dumps(entry | {"allowRepeatedEvents": True, "extends": "none"})
    analysis.write(
        "config/datasets.yaml", "\n".join(f"{n}: {text.replace('{}', n)}" for n in names)
    )
    processes = {"B": {"datasets": ["B"]}, "S": {"datasets": ["S"]}, "T": {"datasets": names}}
    analysis.write("config/processes.yaml", json.dumps(processes))
    output = flaf(analysis, "check", "--events", 0, code=1)
    assert output.count(cause) == 1, output[:2000]
    assert "For Scan_M100 A, Scan_M101 A, Scan_M102 A and 422 more." in output
    assert "\n1 fault in" in output
