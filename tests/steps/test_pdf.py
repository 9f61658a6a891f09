"""PDF members and the scale envelope, from NanoAOD to merged files, tables and cards."""

import json
import math
import statistics
from itertools import pairwise

import awkward as ak
import numpy as np
import pytest
import uproot

import FLAF
from tests.services.in_process import made_by
from tests.services.tiny import Tiny

ERAS = {"E": 1.0, "F": 3.0}
DATASETS = {"one": 100.0, "two": 40.0}
EVENTS, EDGES = 60, (0.0, 0.25, 0.5, 0.75, 1.0)
CODE = """
from FLAF import corrections
producer.cut(lambda e: e.x > 0.1, name="accepted")
@producer.weight(preserve_normalization={preserve})
def theory(e):
    return corrections.lhe_pdf(e, "{method}") | corrections.lhe_scale(e, envelope=True)
@producer.weight
def by_era(e):
    return 2 * e.x if e.era == "F" else 1.0
"""


def generate(seed):
    random = np.random.default_rng(seed)
    pdf, scale = (random.normal(1, 0.1, (EVENTS, count)) for count in (33, 9))
    pdf[:, 0] = scale[:, 4] = 1
    return {"x": random.uniform(0, 1, EVENTS), "LHEPdfWeight": pdf, "LHEScaleWeight": scale}


SAMPLES = {name: generate(seed) for seed, name in enumerate(DATASETS)}


def by_loop(branch, entry, preserve, eras, low, high):
    """The yield of the process in one bin, for one entry of the generator's weights."""
    total = 0.0
    for era in eras:
        for name, sample in SAMPLES.items():
            weights = sample[branch][:, entry]
            scale = ERAS[era] * DATASETS[name] / (sum(weights) if preserve else EVENTS)
            for x, weight in zip(sample["x"], weights, strict=True):
                if x > 0.1 and low <= x < high:
                    total += scale * weight * (2 * x if era == "F" else 1)
    return total


def expected(name, method, *where):
    """The values down and up in one bin."""
    nominal = by_loop("LHEPdfWeight", 0, *where)
    if name == "scale":
        points = [by_loop("LHEScaleWeight", entry, *where) for entry in (0, 1, 3, 4, 5, 7, 8)]
        return min(points), max(points)
    members = [by_loop("LHEPdfWeight", entry, *where) for entry in range(1, 31)]
    hessian = math.sqrt(sum((member - nominal) ** 2 for member in members))
    change = hessian if method == "hessian" else statistics.stdev(members)
    return nominal - change, nominal + change


def analysis_with(root, method, preserve):
    """Both eras use the same simulation, so a card has their sum."""
    analysis = Tiny(root)
    for number, (name, sample) in enumerate(SAMPLES.items()):
        analysis.nano(name, EVENTS, 1000 * number, **sample)
        with uproot.open(root / f"{name}.root") as file:
            branches = file["Events"].arrays(how=dict)
        for branch in ("LHEPdfWeight", "LHEScaleWeight"):
            branches[branch] = ak.from_regular(branches[branch])
        with uproot.recreate(root / f"{name}.root") as file:
            file.mktree("Events", branches)
    analysis.nano("signal", first=5000)
    datasets = {name: (name, {"crossSection": pb}) for name, pb in DATASETS.items()}
    code = CODE.format(method=method, preserve=preserve)
    code = code.replace("    return corr", "    return {} if e.dataset == 'S' else corr")
    analysis.configure(code=code, S=("signal", {}), **datasets)
    processes = {"B": {"datasets": list(DATASETS)}, "S": {"datasets": ["S"]}}
    for name, content in {
        "E/processes.yaml": processes,
        "F/processes.yaml": processes,
        "F/datasets.yaml": json.loads((root / "config/E/datasets.yaml").read_text()),
        "F/global.yaml": {"luminosity": ERAS["F"]},
        "phys_models.yaml": {"M": {"backgrounds": ["B"], "signals": ["S"]}},
        "plot/histograms.yaml": {"x": {"x_bins": list(EDGES), "x_rebin": [0, 0.5, 1]}},
        "weights.yaml": {"norm": {"pdf": {"name": "PDF"}}},
        "user_custom.yaml": {"statistics": {"channels": {"inclusive": "x"}}},
    }.items():
        analysis.write(f"config/{name}", json.dumps(content))
    return analysis


@pytest.mark.parametrize(("method", "preserve"), [("hessian", True), ("replicas", False)])
def test_members_are_combined_after_datasets_eras_and_bins_are_added(tmp_path, method, preserve):
    analysis = analysis_with(tmp_path, method, preserve)
    for step in ("YieldTableTask", "DatacardTask"):
        made_by(analysis, step, "E,F")
    results, output = FLAF.open_results(version="v1", analysis=tmp_path), tmp_path / "output/v1"

    def in_bins(name, eras, edges):
        bins = [expected(name, method, preserve, eras, *one) for one in pairwise(edges)]
        return pytest.approx(np.array(bins).T, rel=1e-5)

    (card,) = output.glob("Datacards/*/S/*.root")
    assert "Warning" not in card.with_name("datacard.txt").read_text()
    with uproot.open(output / "Hists_merged/E/x/x.root") as merged, uproot.open(card) as shapes:
        assert len(merged["inclusive"].keys()) == 2 + 6
        for name in ("PDF", "scale"):
            ways = f"{name}Down", f"{name}Up"
            found = [merged[f"inclusive/B_{way}"].values() for way in ways]
            assert np.array(found) == in_bins(name, "E", EDGES)
            summed = (results.histograms(["E", "F"], "x", shift=w, as_plotted=True) for w in ways)
            found = [one["inclusive"]["B"].values() for one in summed]
            assert np.array(found) == in_bins(name, "EF", (0, 0.5, 1))
            found = [shapes[shapes.keys(filter_name=f"*B_{way}")[0]].values() for way in ways]
            assert np.array(found) == in_bins(name, "EF", (0, 0.5, 1))

    everything = preserve, "EF", 0, 1
    nominal = by_loop("LHEPdfWeight", 0, *everything)
    rises = [expected(name, method, *everything)[1] - nominal for name in ("PDF", "scale")]
    rises.append(max(0, *(by_loop("LHEPdfWeight", n, *everything) - nominal for n in (31, 32))))
    cell = results.yields(["E", "F"]).rows["B"]["inclusive"]
    assert (cell.value, cell.syst_up) == pytest.approx((nominal, math.hypot(*rises)), rel=1e-5)


def test_a_dataset_without_a_variation_gives_its_nominal_events_to_its_process(tmp_path):
    analysis = analysis_with(tmp_path, "hessian", preserve=False)
    analysis.edit("producer.py", "e.dataset == 'S'", "e.dataset != 'one'")
    made_by(analysis, "HistTupleProducerTask", "E")
    results = FLAF.open_results(version="v1", analysis=tmp_path)
    events = results.tuples("E", "B", "x", shift="pdf.hessian30.7")
    one, two = SAMPLES.values()
    varied = DATASETS["one"] * one["LHEPdfWeight"][one["x"] > 0.1, 7].sum()
    nominal = DATASETS["two"] * (two["x"] > 0.1).sum()
    assert ak.sum(events.weight) == pytest.approx((varied + nominal) / EVENTS, rel=1e-5)
