"""Runs the manual's two b-tag methods from NanoAOD to histograms, and compares them with a loop."""

import json
import math
import re
from collections import Counter
from functools import cache
from pathlib import Path

import awkward as ak
import correctionlib
import numpy as np
import pytest
import uproot
import yaml

from FLAF.physics.histograms.merged_file import read_merged
from tests.services.corrections import btag_file
from tests.services.tiny import Tiny

PAGE = (Path(__file__).parents[2] / "docs/b-tagging.md").read_text().replace(".json.gz", ".json")
JETS, SHAPE, SHAPE_WEIGHT, FIXED, FIXED_WEIGHT = re.findall(r"```python\n(.*?)```", PAGE, re.S)
SHAPE_SUMS, FIXED_SUMS = map(yaml.safe_load, re.findall(r"```yaml\n(.*?)```", PAGE, re.S))
START = "from FLAF import Producer, Varied, corrections\nproducer = Producer()\n"
SYSTEMATICS = """
from FLAF import Varied
producer.cut(lambda e: e.n_jets >= 1, name="a_jet")
producer.shift("Jet_pt", name="JES_Total")(lambda e, sign: e.Jet.pt * (1 + 0.125 * sign))
producer.shift("Jet_pt", name="JER")(lambda e, sign: e.Jet.pt + sign)
producer.weight(lambda e: Varied(1 + e.x, up=1 + 3 * e.x, down=1.0), name="pu")
"""
EVENTS = 120


def generate(first):
    random = np.random.default_rng(first)

    def jet():
        pt, eta, score = random.uniform(25, 130), random.uniform(-2.6, 2.6), random.uniform()
        flavour = int(random.choice([0, 4, 5]))
        return {"pt": pt, "eta": eta, "hadronFlavour": flavour, "btagDeepFlavB": score}

    return [
        {"event": n, "x": random.uniform(), "Jet": [jet() for _ in range(random.integers(6))]}
        for n in range(first, first + EVENTS // 2)
    ]


FILES = {"a": generate(0), "b": generate(1000)}


def run(root, code, sums, weight):
    analysis = Tiny(root)
    analysis.configure(data=["Muon"], TT=("a b", {}), Muon=("data", {}))
    for name, events in (FILES | {"data": FILES["a"]}).items():
        arrays, ones = ak.Array(events), np.ones(len(events), "u4")
        branches = {"run": ones, "luminosityBlock": ones, "genWeight": 1.0 * ones}
        if name == "data":
            del branches["genWeight"], arrays["Jet", "hadronFlavour"]
        with uproot.recreate(root / f"{name}.root") as file:
            file.mktree("Events", branches | {field: arrays[field] for field in arrays.fields})
    settings = json.loads((root / "config/global.yaml").read_text()) | sums
    settings |= {"histTupleDef": "final.py", "variables": ["n_b", "n_jets"]}
    analysis.write("config/global.yaml", json.dumps(settings))
    bins = {name: {"x_bins": "6|0:6"} for name in settings["variables"]}
    analysis.write("config/plot/histograms.yaml", json.dumps(bins))
    analysis.write("producer.py", JETS + SYSTEMATICS + code)
    analysis.write("final.py", START + weight)
    file = correctionlib.CorrectionSet.from_file(str(btag_file(root / "corrections/btagging.json")))
    analysis.make()
    merged = (read_merged(root / f"output/v1/Hists_merged/E/{v}/{v}.root") for v in bins)
    n_b, n_jets = merged
    has_jet = sum(any(j["pt"] > 30 and abs(j["eta"]) < 2.4 for j in e["Jet"]) for e in FILES["a"])
    assert n_b.event_yield("inclusive", "Data") == (has_jet, has_jet)
    return file, n_b, n_jets


@cache
def selected(variation):
    """Each selected event's weight without b-tagging, and its jets."""
    scale = {"JES_TotalUp": 1.125, "JES_TotalDown": 0.875}.get(variation, 1)
    offset = {"JERUp": 1, "JERDown": -1}.get(variation, 0)
    slope = {"puUp": 3, "puDown": 0}.get(variation, 1)
    found = []
    for event in (event for events in FILES.values() for event in events):
        jets = [jet | {"pt": jet["pt"] * scale + offset} for jet in event["Jet"]]
        if jets := [jet for jet in jets if jet["pt"] > 30 and abs(jet["eta"]) < 2.4]:
            found.append((100 / EVENTS * (1 + slope * event["x"]), jets))
    return found


def is_tagged(jet):
    return jet["btagDeepFlavB"] > 0.3086


def compare(merged, variation, factors):
    expected = [0.0] * 6
    for (weight, jets), factor in zip(selected(variation), factors, strict=True):
        expected[sum(map(is_tagged, jets))] += weight * factor
    assert merged.bins("inclusive", "TT", variation)[0] == pytest.approx(expected, rel=1e-6)


def key_of(variation, prefix):
    match = re.fullmatch(f"{prefix}(.+)(Up|Down)", variation.replace("JES_Total", "btag_jes"))
    return f"{match[2].lower()}_{match[1]}" if match else "central"


def test_the_shape_method_equals_a_loop_and_keeps_each_yield(tmp_path):
    file, n_b, n_jets = run(tmp_path, SHAPE, SHAPE_SUMS, SHAPE_WEIGHT)
    assert len(n_b.variations("TT")) == 2 * (3 + 8)
    for variation in ("", *n_b.variations("TT")):
        key, rows, before, after = key_of(variation, "btag_"), [], Counter(), Counter()
        for weight, jets in selected(variation):
            factor, group = 1.0, min(len(jets), 4)
            for jet in jets:
                own = key if (jet["hadronFlavour"] == 4) == ("cferr" in key) else "central"
                inputs = jet["hadronFlavour"], abs(jet["eta"]), jet["pt"], jet["btagDeepFlavB"]
                factor *= file["deepJet_shape"].evaluate(own, *inputs)
            before[group] += weight
            after[group] += weight * factor
            rows.append((factor, group))
        compare(n_b, variation, [factor * before[group] / after[group] for factor, group in rows])
        kept = n_jets.bins("inclusive", "TT", variation)[0][1:4]
        assert kept == pytest.approx([before[count] for count in (1, 2, 3)])


@pytest.mark.parametrize("sign_only", [False, True])
def test_the_manuals_sums_keep_the_yield_of_stitched_samples(tmp_path, sign_only):
    analysis = Tiny(tmp_path)
    code = """from FLAF import Varied
producer.keep("n_jets")
producer.column(lambda e: Varied(1 + e.n, up=1 + 3 * e.n, down=1.0), name="btag_sf")
producer.weight(lambda e: Varied(1.0, up=1 + e.n, down=1.0), name="pu", preserve_normalization=True)
"""
    analysis.configure(code=code, DY=("a", {}), DY1=("b", {}))
    analysis.nano("a", 4, n=[0, 0, 0, 1], n_jets=[1] * 4, genWeight=[1.0, 2.0, 3.0, 4.0])
    analysis.nano("b", 2, first=10, n=[1, 1], n_jets=[1] * 2)
    bins = [
        {"name": f"n{n}", "selection": f"n == {n}", "crossSection": pb}
        for n, pb in enumerate((90, 10))
    ]
    stitcher = {"name": "Stitcher", "config": "config/stitching.yaml"}
    settings = json.loads((tmp_path / "config/global.yaml").read_text()) | SHAPE_SUMS
    for name, content in {
        "global": settings | {"histTupleDef": "final.py", "genWeight_sign_only": sign_only},
        "stitching": {"bins": bins},
        "E/processes": {"DY": {"datasets": ["DY", "DY1"], "processors": [stitcher]}},
        "phys_models": {"M": {"backgrounds": ["DY"]}},
    }.items():
        analysis.write(f"config/{name}.yaml", json.dumps(content))
    analysis.write("final.py", START + SHAPE_WEIGHT)
    names = ("DY", "DY_puUp", "DY_puDown", "DY_btag_sfUp", "DY_btag_sfDown")
    assert analysis.yields() == dict.fromkeys(names, 100)


PAYLOAD = FIXED_WEIGHT.replace("producer.weight", "producer.column")


@pytest.mark.parametrize("in_payload", [False, True])
def test_a_fixed_working_point_with_its_efficiency_map_equals_a_loop(tmp_path, in_payload):
    sums, weight = FIXED_SUMS, FIXED_WEIGHT
    if in_payload:
        (tmp_path / "sf.py").write_text(START + PAYLOAD)
        payload = {"sf": {"definition": "sf.py", "dependencies": ["eff"]}}
        sums = {"payload_producers": sums["payload_producers"] | payload}
        weight = "producer.weight(lambda events: events.sf_btag, name='btag')"
    file, n_b, _ = run(tmp_path, FIXED, sums, weight)
    assert len(n_b.variations("TT")) == 2 * (3 + 4)

    def place(jet):
        return jet["hadronFlavour"], jet["pt"] >= 50, jet["pt"] >= 100, abs(jet["eta"]) >= 1.2

    for variation in ("", *n_b.variations("TT")):
        everything = [jet for _, jets in selected(variation) for jet in jets]
        total, tagged = Counter(map(place, everything)), Counter()
        tagged.update(map(place, filter(is_tagged, everything)))

        def factor(jet, variation=variation, total=total, tagged=tagged):
            name, group = ("comb", "bc") if jet["hadronFlavour"] else ("light", "light")
            inputs = "M", jet["hadronFlavour"], abs(jet["eta"]), jet["pt"]
            scale = file[f"deepJet_{name}"].evaluate(key_of(variation, f"btag_{group}_"), *inputs)
            chance = tagged[place(jet)] / total[place(jet)]
            return scale if is_tagged(jet) else max(1 - scale * chance, 0) / (1 - chance)

        compare(n_b, variation, [math.prod(map(factor, jets)) for _, jets in selected(variation)])
