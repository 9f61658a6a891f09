"""A ttbar analysis with split processes, alternative samples and b-tagging, against a loop."""

import json
import math
from collections import Counter
from functools import cache

import awkward as ak
import correctionlib
import numpy as np
import pytest
import uproot
import yaml

from FLAF.errors import ConfigError, FlafError, UsageError
from FLAF.status.checks import check
from FLAF.steps.planning.plan import Request
from tests.services.corrections import btag_file
from tests.services.pages import DOCS
from tests.services.toy_analysis import ToyAnalysis
from tests.steps import test_btag as manual

COLUMNS = """
producer.column(lambda e: ak.sum(e.jets.hadronFlavour == 5, axis=1), name="n_true_b")
producer.keep("x")
"""
WEIGHTS = {"TT": 1.0, "ST": 0.5, "TT_hdampUp": 1.5, "TT_hdampDown": 0.75, "TT_herwig": 1.25}
EXAMPLE = yaml.safe_load((DOCS / "processes.md").read_text().split("```")[1].removeprefix("yaml"))
SYSTEMATICS = EXAMPLE[".modelling"]
PROCESSES = EXAMPLE | {
    "Other": {"sub_processes": ["TT_light", "ST"]},
    "ST": {"datasets": ["ST"]},
}
MODEL = {"M": {"backgrounds": ["Other"], "signals": ["TT_b"]}}
EVENTS = {name: manual.generate(1000 * number) for number, name in enumerate(WEIGHTS)}
METHODS = {
    "shape": (manual.SHAPE, manual.SHAPE_SUMS, manual.SHAPE_WEIGHT),
    "fixed": (manual.FIXED, manual.FIXED_SUMS, manual.FIXED_WEIGHT),
}


def produce(root, method):
    code, sums, weight = METHODS[method]
    analysis = ToyAnalysis(root)
    for name, events in EVENTS.items():
        arrays = ak.Array(events)
        analysis.dataset(name, WEIGHTS[name], x=arrays.x, Jet=arrays.Jet)
    analysis.write("producer.py", manual.JETS + manual.SYSTEMATICS + COLUMNS + code)
    analysis.write("final.py", manual.START + weight)
    btag_file(root / "corrections/btagging.json")
    analysis.yaml("processes", PROCESSES)
    analysis.yaml("phys_models", MODEL)
    analysis.yaml("plot/histograms", {"n_b": {"x_bins": "6|0:6"}})
    statistics = {"channels": {"inclusive": "n_b"}}
    analysis.settings(variables=["n_b"], histTupleDef="final.py", statistics=statistics, **sums)
    analysis.make()
    return analysis


def shape_factors(file, events):
    before, after, factors = Counter(), Counter(), []
    for weight, jets in events:
        inputs = ((j["hadronFlavour"], abs(j["eta"]), j["pt"], j["btagDeepFlavB"]) for j in jets)
        factors.append(math.prod(file["deepJet_shape"].evaluate("central", *one) for one in inputs))
        before[min(len(jets), 4)] += weight
        after[min(len(jets), 4)] += weight * factors[-1]
    groups = (min(len(jets), 4) for _, jets in events)
    return [factor * before[n] / after[n] for factor, n in zip(factors, groups, strict=True)]


def fixed_factors(file, events):
    def place(jet):
        return jet["hadronFlavour"], jet["pt"] >= 50, jet["pt"] >= 100, abs(jet["eta"]) >= 1.2

    every = [jet for _, jets in events for jet in jets]
    total, tagged = Counter(map(place, every)), Counter(map(place, filter(manual.is_tagged, every)))

    def factor(jet):
        table = file["deepJet_comb" if jet["hadronFlavour"] else "deepJet_light"]
        scale = table.evaluate("central", "M", jet["hadronFlavour"], abs(jet["eta"]), jet["pt"])
        chance = tagged[place(jet)] / total[place(jet)]
        return scale if manual.is_tagged(jet) else max(1 - scale * chance, 0) / (1 - chance)

    return [math.prod(map(factor, jets)) for _, jets in events]


@cache
def loop(root, method, dataset, with_b=None, variation=""):
    """Returns the weights of a dataset's events, and of their squares, by number of b-tags."""
    offset, slope = {"JERUp": 1, "JERDown": -1}.get(variation, 0), 3 if variation == "puUp" else 1
    events = []
    for event in EVENTS[dataset]:
        jets = [jet | {"pt": jet["pt"] + offset} for jet in event["Jet"]]
        if jets := [jet for jet in jets if jet["pt"] > 30 and abs(jet["eta"]) < 2.4]:
            events.append((WEIGHTS[dataset] * (1 + slope * event["x"]), jets))
    file = correctionlib.CorrectionSet.from_file(str(root / "corrections/btagging.json"))
    factors = (shape_factors if method == "shape" else fixed_factors)(file, events)
    sums = np.zeros((2, 6))
    for (weight, jets), factor in zip(events, factors, strict=True):
        if with_b in (None, any(jet["hadronFlavour"] == 5 for jet in jets)):
            sums[:, sum(map(manual.is_tagged, jets))] += weight * factor, (weight * factor) ** 2
    return sums


@pytest.fixture(scope="module")
def produced(tmp_path_factory):
    return produce(tmp_path_factory.mktemp("ttbar"), "shape")


@pytest.fixture
def by_hand(produced):
    return lambda *which: loop(produced.root, "shape", *which)


def assert_close(found, expected):
    np.testing.assert_allclose(found, expected, rtol=1e-5, atol=1e-4)


@pytest.mark.parametrize("method", METHODS)
def test_split_processes_and_alternative_samples_equal_a_loop(produced, tmp_path, method):
    analysis = produced if method == "shape" else produce(tmp_path, method)
    merged = analysis.merged("n_b")
    assert list(merged.processes) == ["Other", "TT_b"]

    def expected(process, dataset="TT", variation=""):
        own = loop(analysis.root, method, dataset, process == "TT_b", variation)
        return (
            own if process == "TT_b" else own + loop(analysis.root, method, "ST", None, variation)
        )

    assert expected("TT_b")[0].sum() != expected("TT_b", "TT", "JERUp")[0].sum()
    for process in merged.processes:
        for variation in ("", "JERUp", "JERDown", "puUp"):
            found = merged.bins("inclusive", process, variation)
            assert_close(found, expected(process, "TT", variation))
        for variation in ("hdampUp", "hdampDown", "showerUp"):
            sample = "TT_herwig" if variation == "showerUp" else f"TT_{variation}"
            assert_close(merged.bins("inclusive", process, variation), expected(process, sample))
        mirrored = 2 * expected(process)[0] - expected(process, "TT_herwig")[0]
        assert_close(merged.bins("inclusive", process, "showerDown")[0], mirrored)


def test_tables_and_the_card_count_each_nominal_event_once(analysis, by_hand):
    analysis.make("DatacardTask")
    with uproot.open(analysis.root / "output/v1/Datacards/E/TT_b/shapes.root") as shapes:
        found = shapes["inclusive_E/TT_b_hdampUp"].values().sum()
    assert_close(found, by_hand("TT_hdampUp", True)[0].sum())

    analysis.yaml("phys_models", {"M": {"backgrounds": ["TT_b", "TT_light", "ST"]}})
    analysis.make("YieldTableTask")
    flow, yields = analysis.results().cutflow("E"), analysis.results().yields("E")
    assert flow.columns == ("TT_b", "TT_light", "ST", "Total background")
    first, *_, before, last = flow.rows.values()
    assert [cell.value for cell in first.values()] == pytest.approx([60, 60, 30, 90])
    assert first["Total background"].stat == pytest.approx(math.sqrt(60 + 60 / 4))
    assert_close(before["TT_b"].value, by_hand("TT")[0].sum())
    parts = [by_hand("TT", True), by_hand("TT", False), by_hand("ST")]
    for name, sums in zip(flow.columns, (*parts, sum(parts)), strict=True):
        for cell in (last[name], yields.rows[name]["inclusive"]):
            assert_close((cell.value, cell.stat**2), sums.sum(axis=1))
    assert not flow.notes


def test_tuples_of_a_process_follow_its_selection_and_its_alternative_samples(produced, by_hand):
    def weights(sample, shift=None):
        return ak.sum(produced.results().tuples("E", sample, "n_b", shift=shift).weight)

    assert_close(weights("TT"), by_hand("TT")[0].sum())
    assert_close(weights("TT_b", "JERUp"), by_hand("TT", True, "JERUp")[0].sum())
    expected = by_hand("TT_hdampDown", False) + by_hand("ST")
    assert_close(weights("Other", "hdampDown"), expected[0].sum())
    with pytest.raises(UsageError, match="showerDown of TT_b is made by symmetrising"):
        weights("TT_b", "showerDown")


def test_symmetrising_and_naming_one_part_of_a_dataset_refill_nothing(analysis, by_hand):
    sides = {
        "hdamp": SYSTEMATICS["hdamp"] | {"symmetrize": True},
        "shower": {"down": "TT_herwig", "symmetrize": False},
    }
    analysis.change("processes", TT_b=PROCESSES["TT_b"] | {"systematics": sides})
    weights = {
        "shape": {"JER": {"symmetrize": "up"}},
        "norm": {"pu": {"processes": ["TT_b", "ST"]}},
    }
    analysis.yaml("weights", weights)
    assert [unit.step for unit in analysis.make()] == ["HistMergerTask"]

    def found(variation, process="TT_b"):
        return analysis.merged("n_b").bins("inclusive", process, variation)[0]

    nominal, up, down = (by_hand(f"TT{end}", True)[0] for end in ("", "_hdampUp", "_hdampDown"))
    assert_close(found("hdampDown"), nominal - (up - down) / 2)
    assert_close([found("showerUp"), found("showerDown")], [nominal, by_hand("TT_herwig", True)[0]])
    assert_close(found("JERDown"), 2 * nominal - by_hand("TT", True, "JERUp")[0])
    assert_close(found("puUp"), by_hand("TT", True, "puUp")[0])
    assert_close(found("puUp", "Other"), by_hand("TT", False)[0] + by_hand("ST", None, "puUp")[0])


def test_events_in_no_process_are_reported(analysis):
    analysis.change("processes", TT_b=PROCESSES["TT_b"] | {"selection": "n_true_b > 1"})
    analysis.make("YieldTableTask")
    counts = analysis.results().tuples("E", "TT", "n_true_b").n_true_b
    (note,) = analysis.results().cutflow("E").notes
    assert note.startswith(f"TT in E: {ak.sum(counts == 1)} of {len(counts)} events pass the selec")


def test_an_event_in_two_processes_is_an_error_that_check_finds_too(analysis):
    selection, fault = "n_true_b <= 1", "events pass both `n_true_b <= 1` and `n_true_b > 0`"
    analysis.change("processes", TT_light=PROCESSES["TT_light"] | {"selection": selection})
    with pytest.raises(FlafError, match=fault):
        analysis.make()
    assert any(fault in text for text in check(analysis.root, Request(("E",), "v1"), 60, 1).faults)


def test_an_event_that_only_a_shift_puts_into_two_processes_is_an_error(tmp_path):
    analysis = ToyAnalysis(tmp_path)
    analysis.dataset("DY", 1, x=np.array([1.0, 5.0]))
    analysis.write(
        "producer.py",
        "from FLAF import Producer\nproducer = Producer()\nproducer.keep('x')\n"
        "producer.shift('x', name='scale')(lambda events, sign: events.x + sign)",
    )
    cuts = {"low": "x < 4.5", "high": "x > 3.5"}
    analysis.yaml("processes", {k: {"datasets": ["DY"], "selection": v} for k, v in cuts.items()})
    analysis.yaml("phys_models", {"M": {"backgrounds": list(cuts)}})
    analysis.yaml("plot/histograms", {"x": {"x_bins": "1|0:9"}})
    analysis.settings(variables=["x"])
    with pytest.raises(FlafError, match="pass two of them under scaleDown"):
        analysis.make()


def test_a_selected_process_has_its_alternative_samples_and_no_other_process(analysis, by_hand):
    analysis.make(processes=("TT_b",))
    (path,) = analysis.root.glob("output/v1/partial/*/Hists_merged/E/n_b/n_b.root")
    with uproot.open(path) as file:
        assert_close(file["inclusive/TT_b_hdampUp"].values(), by_hand("TT_hdampUp", True)[0])
        assert "inclusive/Other" not in file


def test_eras_that_share_a_split_sample_add_its_errors_part_by_part(analysis, by_hand):
    analysis.yaml("F/global", {"reuse_mc_from_era": "E", "luminosity": 2})
    analysis.make("YieldTableTask", "E,F")
    results = analysis.results("E,F")
    other = by_hand("TT", False) + by_hand("ST")
    flow, total = results.cutflow("E,F").rows, results.histograms("E,F", "n_b")["inclusive"]
    for name, sums in (("TT_b", by_hand("TT", True)), ("Other", other)):
        assert_close((total[name].values(), total[name].variances()), sums * [[3], [9]])
        assert_close(flow["process selection"][name].stat ** 2, 9 * sums[1].sum())

    # With one dataset of its own, the process is added up dataset by dataset.
    analysis.datasets = {"E": json.loads((analysis.root / "config/E/datasets.yaml").read_text())}
    arrays = ak.Array(EVENTS["ST"])
    analysis.dataset("ST", WEIGHTS["ST"], "F", x=arrays.x, Jet=arrays.Jet)
    analysis.make("YieldTableTask", "E,F")
    total = results.histograms("E,F", "n_b")["inclusive"]
    assert_close(total["Other"].variances(), 9 * by_hand("TT", False)[1] + 5 * by_hand("ST")[1])


@pytest.mark.parametrize(
    ("entry", "fault"),
    [
        ({"datasets": ["TT"]}, "'TT' is in both Other and TT_b.*its own `selection`"),
        ({"datasets": ["TT"], "selection": "n_true_b == 0"}, "in both Other and TT_b"),
        (PROCESSES["TT_b"] | {"systematics": {"a": {"up": "ST"}}}, "both a nominal and an alter"),
        (PROCESSES["TT_b"] | {"systematics": {"a": {"up": "TT_herwg"}}}, "mean 'TT_herwig'"),
        (PROCESSES["TT_b"] | {"systematics": {"a": {}}}, "expected up, down or both"),
        ({"from_data": {"regions": {"a": "b"}}}, "list TT_b under the model's backgrounds"),
    ],
)
def test_a_faulty_process_is_refused_on_loading(analysis, entry, fault):
    analysis.change("processes", TT_b=entry)
    with pytest.raises(ConfigError, match=rf"^config/processes\.yaml: TT_b.*{fault}"):
        analysis.make()


def test_a_classifier_learns_to_tell_the_parts_of_a_dataset_apart(tmp_path):
    analysis, random = ToyAnalysis(tmp_path), np.random.default_rng(1)
    for name in ("TT", "TT_other"):
        x = random.uniform(0, 1, 300)
        analysis.dataset(name, 1, x=x, is_b=(x > 0.7) == (name == "TT"))
    analysis.write("producer.py", manual.START + "producer.keep('x', 'is_b')")
    common = {"datasets": ["TT"], "systematics": {"model": {"up": "TT_other"}}}
    analysis.yaml(
        "processes", {"B": common | {"selection": "is_b"}, "L": common | {"selection": "!is_b"}}
    )
    analysis.yaml("phys_models", {"M": {"backgrounds": ["L"], "signals": ["B"]}})
    analysis.yaml("plot/histograms", {"bdt": {"x_bins": "2|0:1"}})
    analysis.settings(variables=["bdt"], classifiers={"bdt": {"features": ["x"], "folds": 2}})
    analysis.make()
    signal, background = (analysis.merged("bdt").bins("inclusive", p)[0] for p in "BL")
    assert signal[1] > 0.9 * signal.sum() > 0
    assert background[0] > 0.9 * background.sum() > 0
