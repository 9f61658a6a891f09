"""After any series of edits, a run gives the same results as a run from scratch.

For more seeds: `FLAF_SEEDS=50 pytest tests/steps/test_random_edits.py`.
"""

import os
import shutil
from random import Random

import numpy as np
import pytest
import uproot

from FLAF.physics.histograms.merged_file import read_merged
from tests.services.toy_analysis import ToyAnalysis

ROWS = 256
PRODUCER = """
from FLAF import Producer, Varied

producer = Producer()
producer.keep("m", "y", "charge")


@producer.shift("m")
def scale(events, sign):
    return events.m * (1 + {size} * sign)


@producer.weight
def pileup(events):
    return Varied(1 + 0 * events.y, up=1 + events.y / 8, down=1 - events.y / 16)
"""
SCAN = {"dataset_name_pattern": r"X(\d+)$", "parameters": ["MASS"], "process_name": "X_${MASS}"}
#: What each setting can be. An analysis starts with the first of each.
CHOICES = {
    "cross section of TT": [16, 24],
    "cross section of X1": [2, 3, 5],
    "cross section of X2": [4, 6, 7],
    "cross section of Y": [3, 9],
    "cross section of Tune": [2, 1],
    "files of TT": [1, 2],
    "files of X2": [1, 2],
    "files of Data": [1, 2],
    "datasets of TT": [["TT"], ["TT", "ST"], ["ST", "TT"]],
    "signals": [["X1", "X2"], ["X1", "X2", "X3"], ["X3", "X1"]],
    "plotted": [[[1]], True],
    "subtracted": [["TT"], ["TT", "X_1"]],
    "transfer": [1.1, 0.9],
    "alternative of": [None, "TT", "Y"],
    "Y is plotted": [False, True],
    "Y is subtracted": [False, True],
    "stacked": [False, True],
    "signal scale": [1, "bkg"],
    "variables": [["m"], ["m", "y"], ["z", "m"], ["y", "m", "z"]],
    "m": [
        {"x_bins": "4|0:100"},
        {"x_bins": "2|0:100"},
        {"x_bins": "4|0:100", "x_rebin": [0, 25, 100]},
        {"x_bins": "4|0:100", "expression": "m / 2"},
        {"x_bins": "4|0:100", "categories": ["OS"]},
    ],
    "y": [{"x_bins": "2|0:4"}, {"x_bins": "4|0:4"}, {"x_bins": "2|0:4", "systematics": False}],
    "z": [{"x_bins": "2|0:100", "expression": text} for text in ("m + y", "m - y")],
    "categories": [
        {"OS": "charge == 0", "SS": "charge != 0"},
        {"SS": "charge != 0", "OS": "charge == 0"},
        {"OS": "charge == 0 && y > 1", "SS": "charge != 0"},
        {"high": "y > 3", "OS": "charge == 0", "SS": "charge != 0"},
    ],
    "weights": [
        {},
        {"shape": {"scale": {"symmetrize": "up"}}},
        {"norm": {"pileup": {"name": "PU"}}},
        {"norm": {"pileup": {"processes": ["TT"]}}},
        {"norm": {"pileup": {"processes": ["Y"], "symmetrize": True}}},
    ],
    "shift": [0.05, 0.1],
    "split files are removed": [False, True],
}


def input_file(analysis, dataset, number, era):
    """The eras share all simulation but ST."""
    name = f"{dataset}_{number}{era * (dataset in ('Data', 'ST'))}.root"
    if not (analysis.root / name).exists():
        random = np.random.default_rng(list(name.encode()))
        branches = {
            "run": np.full(ROWS, ord(era) if dataset == "Data" else 1, "u4"),
            "luminosityBlock": np.full(ROWS, 1 + number, "u4"),
            "event": random.integers(0, 2**40, ROWS).astype("u8"),
            "m": random.uniform(0, 100, ROWS),
            "y": random.uniform(0, 4, ROWS),
            "charge": random.integers(0, 2, ROWS),
        }
        with uproot.recreate(analysis.root / name) as file:
            file.mktree("Events", branches | {"genWeight": np.ones(ROWS, "f4")})
    return name


def configure(analysis, chosen, eras):
    analysis.write("producer.py", PRODUCER.format(size=chosen["shift"]))
    for era in eras:
        datasets = {}
        for name in ("Data", "TT", "ST", "Y", "Tune", *chosen["signals"]):
            numbers = range(chosen.get(f"files of {name}", 1))
            datasets[name] = {"files": [input_file(analysis, name, n, era) for n in numbers]}
            if name != "Data":
                datasets[name]["crossSection"] = chosen.get(f"cross section of {name}", 8)
        analysis.yaml(f"{era}/datasets", datasets)
    subtracted = chosen["subtracted"] + ["Y"] * chosen["Y is subtracted"]
    estimate = {"regions": {"OS": "SS"}, "transfer": chosen["transfer"], "subtract": subtracted}
    processes = {
        "Data": {"datasets": ["Data"]},
        "TT": {"datasets": chosen["datasets of TT"]},
        "QCD": {"from_data": estimate},
        "X": {"is_meta_process": True, "meta_setup": SCAN | {"to_plot": chosen["plotted"]}},
        "Y": {"datasets": ["Y"], "to_plot": chosen["Y is plotted"]},
    }
    if name := chosen["alternative of"]:
        processes[name]["systematics"] = {"tune": {"up": "Tune"}}
    analysis.yaml("processes", processes)
    model = {"backgrounds": ["TT", "QCD"], "signals": ["X", "Y"], "data": ["Data"]}
    analysis.yaml("phys_models", {"M": model})
    drawn = {"plot_categories": ["OS"]}
    analysis.yaml("plot/histograms", {name: chosen[name] | drawn for name in "myz"})
    analysis.yaml("weights", chosen["weights"])
    analysis.settings(
        variables=chosen["variables"],
        category_definition=chosen["categories"],
        statistics={"channels": {"OS": "m"}},
        signal_plot_scale=chosen["signal scale"],
        plots={"formats": ["png"], "stack_signals": chosen["stacked"]},
    )
    if chosen["split files are removed"]:
        for path in analysis.root.glob("output/v1/Hists_split/*/*/*.npz"):
            path.unlink()


def results(analysis, eras):
    """Runs all steps, and returns what each of the final files holds."""
    for step in ("HistPlotTask", "DatacardTask", "YieldTableTask"):
        analysis.make(step, ",".join(eras))
    top, found = analysis.root / "output/v1", {}
    for path in top.glob("Hists_merged/*/*/*.root"):
        merged = read_merged(path)
        for process, sums in merged.processes.items():
            for category in merged.categories:
                for row, variation in enumerate(sums.variations):
                    cells = sums.bins[merged.categories.index(category), row].round(9).tolist()
                    found[path.relative_to(top), process, category, variation] = cells
    for pattern in (
        "Plots/**/*.png",
        "Datacards/**/*.txt",
        "Datacards/**/*.json",
        "Yields/*/*.txt",
    ):
        paths = list(top.glob(pattern))
        assert paths
        found |= {path.relative_to(top): path.read_bytes() for path in paths}
    return found


@pytest.mark.parametrize("seed", range(int(os.environ.get("FLAF_SEEDS", 1))))
def test_results_after_edits_are_those_of_a_run_from_scratch(tmp_path, seed):
    random, eras = Random(seed), "EF" if seed % 3 == 2 else "E"
    chosen = {key: values[0] for key, values in CHOICES.items()}
    chosen |= {key: random.choice(CHOICES[key]) for key in random.sample(list(CHOICES), 16)}
    edited = ToyAnalysis(tmp_path / "edited")
    configure(edited, chosen, eras)
    results(edited, eras)
    for step in range(int(os.environ.get("FLAF_EDITS", 2))):
        # Every other edit is one that must reach only some of the cards and plots.
        keys = list(CHOICES) if step % 2 else [key for key in CHOICES if "cross" in key]
        for key in random.sample(keys, random.choice([1, 1, 2])):
            chosen[key] = random.choice([one for one in CHOICES[key] if one != chosen[key]])
            print(f"Edit {step}: {key} is now {chosen[key]}")
        configure(edited, chosen, eras)
        ignored = shutil.ignore_patterns("output", "data")
        fresh = ToyAnalysis(shutil.copytree(edited.root, tmp_path / str(step), ignore=ignored))
        found, expected = results(edited, eras), results(fresh, eras)
        assert [key for key in found | expected if found.get(key) != expected.get(key)] == []
