"""A toy analysis of two eras, from events through payloads and a classifier to a limit."""

import csv
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import uproot
import yaml

from FLAF.errors import ConfigError, UsageError
from FLAF.physics.tuples.reader import open_tuples
from FLAF.steps.planning.plan import Plan, Request

ERAS = ("A", "B")
INJECTED = 2
# In pb; each era has 1/pb.
CROSS_SECTIONS = {"Bkg": 2000, "Signal": 100}

ANA_TUPLE_DEF = """
from FLAF import Producer
producer = Producer()

@producer.shift("a")
def scale(events, sign):
    return events.a + 0.05 * sign

@producer.cut
def inside(events):
    return events.a > -1

@producer.column
def x(events):
    return events.a

@producer.column
def y(events):
    return events.b
"""
PAYLOAD = """
from FLAF import Producer
producer = Producer()

@producer.column
def twice(events):
    return 2 * events.x
"""
CENTRED = """
from FLAF import Producer
producer = Producer()

@producer.column
def x(events):
    return (events.kin_twice - events.kin_total / events.kin_count) / 2
"""
GLOBAL = {
    "anaTupleDef": "anaTupleDef.py",
    "phys_model": "Model",
    "luminosity": 1,
    "lumiFile": "none",
    "nEventsPerFile": {"backgrounds": 1},
    "variables": ["score", "centred_x"],
    "category_definition": {"left": "y < 0", "right": "y >= 0"},
    "payload_producers": {
        "kin": {"definition": "kin.py", "sums": {"count": "1", "total": "kin_twice"}, "n_cpus": 4},
        "centred": {"definition": "centred.py", "dependencies": ["kin"]},
        "HME": {"producers_module_name": "HMEProducer", "columns": ["mass"], "save_as": "root"},
    },
    "classifiers": {
        "score": {
            "model": "sklearn.linear_model.LogisticRegression",
            "features": ["kin_twice", "abs(y)"],
            "folds": 2,
        }
    },
    "statistics": {
        "channels": {"left": "score", "right": "score"},
        "lnN": {"lumi": {"by_era": {"A": 1.01, "B": 1.02}, "correlate_eras": False}},
    },
}


def write_yaml(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(yaml.safe_dump(content, sort_keys=False))


def configure(root, blind=None, **changes):
    write_yaml(root / "config/global.yaml", GLOBAL | changes)
    binning = {
        "score": {"x_bins": "10|0:1"},
        "centred_x": {"x_bins": "8|-4:4"} | ({"blind": blind} if blind else {}),
    }
    write_yaml(root / "config/plot/histograms.yaml", binning)


def write_events(path, a, random, weights=None):
    n = len(a)
    branches = {
        "run": np.ones(n, np.uint32),
        "luminosityBlock": np.ones(n, np.uint32),
        "event": random.choice(2**40, n, replace=False).astype(np.uint64),
        "a": a,
        "b": random.normal(size=n),
    } | ({} if weights is None else {"genWeight": weights})
    with uproot.recreate(path) as file:
        file.mktree("Events", {name: v.dtype for name, v in branches.items()}).extend(branches)


def law(root, task, *options, version="v1", eras="A,B"):
    command = [Path(sys.executable).with_name("law"), "run", f"FLAF.Analysis.tasks.{task}"]
    done = subprocess.run(
        [*command, "--era", eras, "--version", version, *options],
        cwd=root,
        env=os.environ | {"ANALYSIS_PATH": str(root), "COLUMNS": "400"},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        check=False,
    )
    assert done.returncode == 0, done.stdout
    return done.stdout


@pytest.fixture(scope="module")
def toy(tmp_path_factory):
    root, random = tmp_path_factory.mktemp("toy"), np.random.default_rng(1)
    for name, text in (("anaTupleDef", ANA_TUPLE_DEF), ("kin", PAYLOAD), ("centred", CENTRED)):
        (root / f"{name}.py").write_text(text)
    configure(root)
    model = {"backgrounds": ["Bkg"], "signals": ["Signal"], "data": ["Data"]}
    write_yaml(root / "config/phys_models.yaml", {"Model": model})
    processes = {name: {"datasets": [name]} for name in ("Bkg", "Signal", "Data")}
    write_yaml(root / "config/processes.yaml", processes)
    for era in ERAS:
        for name, mean in (("Bkg_0", 0), ("Bkg_1", 0), ("Signal_0", 2)):
            weights = random.choice([7.0, -7.0], 5000, p=[0.9, 0.1])
            write_events(root / f"{era}_{name}.root", random.normal(mean, 1, 5000), random, weights)
        means = np.repeat([0, 2], [CROSS_SECTIONS["Bkg"], INJECTED * CROSS_SECTIONS["Signal"]])
        write_events(root / f"{era}_Data_0.root", random.normal(means), random)
        datasets = {name: {"files": [str(root / f"{era}_{name}_*.root")]} for name in processes}
        for name, value in CROSS_SECTIONS.items():
            datasets[name] |= {"crossSection": str(value), "normalization": "events"}
        write_yaml(root / f"config/{era}/datasets.yaml", datasets)
    return root


@pytest.fixture(scope="module")
def produced(toy):
    return toy, law(toy, "LimitTask")


@pytest.fixture
def copy(produced, tmp_path):
    return shutil.copytree(produced[0], tmp_path / "toy")


def inputs_of(root, era, name, branch):
    files = sorted(root.glob(f"{era}_{name}_*.root"))
    return uproot.concatenate({str(f): "Events" for f in files}, branch, library="np")[branch]


def stored(root, era, name, payload, pattern="anaTuple_?.root"):
    files = sorted((root / "output/v1/AnalysisCache" / era / name / payload).glob(pattern))
    parts = []
    for file in files:
        with open_tuples([file]) as tuples:
            parts.append({name: tuples.read(name) for name in tuples.stored})
    return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}, len(files)


def test_the_injected_signal_strength_is_recovered(produced):
    root, printed = produced
    folder = root / "output/v1/Limits/A+B"
    limit = json.loads((folder / "Signal/limit.json").read_text())
    low, high = limit["best_fit_interval"]
    assert 0.05 < (high - low) / 2 < 0.3
    assert limit["best_fit"] == pytest.approx(INJECTED, abs=high - low)
    assert limit["expected"][4] < 1 < limit["best_fit"] < limit["observed"]
    (row,) = csv.DictReader((folder / "limits.csv").read_text().splitlines())
    assert float(row["observed"]) == limit["observed"]
    assert (folder / "limits.png").read_bytes().startswith(b"\x89PNG")
    assert f"observed {limit['observed']:.3g}" in printed
    card = (root / "output/v1/Datacards/A+B/Signal/datacard.txt").read_text()
    assert "imax 4\njmax 1\nkmax 3\n" in card


def test_training_sees_the_normalised_yields_of_both_eras(produced):
    root, _ = produced
    files = root.glob("output/v1/Classifiers/A+B/score/fold?/report.json")
    reports = [json.loads(file.read_text()) for file in files]
    for label, name in (("signal", "Signal"), ("background", "Bkg")):
        expected = 0
        for era in ERAS:
            a, weights = (inputs_of(root, era, name, branch) for branch in ("a", "genWeight"))
            expected += CROSS_SECTIONS[name] * weights[a > -1].sum() / weights.sum()
        assert sum(report[label]["yield"] for report in reports) == pytest.approx(expected)


def test_a_payload_reads_sums_over_all_files_of_its_dataset_under_each_shift(produced):
    root, _ = produced
    centred, files = stored(root, "A", "Bkg", "centred")
    assert files == 2
    a = inputs_of(root, "A", "Bkg", "a")
    kept = a[a + 0.05 > -1]
    for column, shift in (("centred_x", 0), ("centred_x__scaleUp", 0.05)):
        passing = kept + shift > -1
        expected = kept[passing] - kept[passing].mean()
        assert centred[column][passing] == pytest.approx(expected, abs=1e-9)


def test_settings_of_cms_flaf_payloads_load_and_are_reported(produced):
    _, printed = produced
    assert "payload_producers.HME: not run" in printed
    assert "payload_producers.kin: FLAF does not act on n_cpus" in printed


def test_retraining_redoes_no_tuple_and_any_blinding_hides_the_data(copy):
    def times(pattern):
        return {file: file.stat().st_mtime_ns for file in copy.glob(f"output/v1/{pattern}")}

    kept = times("AnaTuples*/*/*/*.root") | times("AnalysisCache/*/*/kin/*.root")
    before, _ = stored(copy, "A", "Data", "score")
    retrained = GLOBAL["classifiers"]["score"] | {"parameters": {"C": "1e-4"}}
    configure(copy, blind=[0, 1], classifiers={"score": retrained})
    law(copy, "LimitTask")
    assert kept
    assert kept == {file: file.stat().st_mtime_ns for file in kept}
    assert stored(copy, "A", "Data", "score")[0]["score"].std() < 0.9 * before["score"].std()
    limit = json.loads((copy / "output/v1/Limits/A+B/Signal/limit.json").read_text())
    assert (limit["blind"], limit["observed"], limit["best_fit"]) == (True, None, None)
    with uproot.open(copy / "output/v1/Datacards/A+B/Signal/shapes.root") as shapes:
        assert shapes["left_A/data_obs"].values().tolist() == shapes["left_A/Bkg"].values().tolist()


def planned(root, step, eras=ERAS, version="v1", **request):
    plan = Plan(root, Request(eras, version, **request), read_only=True)
    return [unit for era in plan.scopes(step) for unit in plan.selected(step, era)]


def test_a_classifier_with_its_own_eras_is_the_same_in_any_run(copy):
    def fingerprints(**request):
        return [unit.fingerprint for unit in planned(copy, "ClassifierTrainTask", **request)]

    both = fingerprints()
    assert fingerprints(processes=("Signal",)) == both != fingerprints(eras=("A",))
    configure(copy, classifiers={"score": GLOBAL["classifiers"]["score"] | {"eras": ["B", "A"]}})
    assert fingerprints(eras=("A",)) == both


def test_a_cache_is_borrowed_only_with_the_tuples_that_it_was_made_from(copy):
    own = [unit for unit in planned(copy, "AnalysisCacheTask") if unit.id.key != "kin.sums"]
    borrowed = planned(copy, "AnalysisCacheTask", version="v2", ana_cache_version="v1")
    assert [(u.id, u.outputs) for u in borrowed] == [(u.id, u.outputs) for u in own]
    (copy / "anaTupleDef.py").write_text(ANA_TUPLE_DEF.replace("events.b", "-events.b"))
    with pytest.raises(UsageError, match="made from other anaTuples"):
        planned(copy, "AnalysisCacheTask", version="v2", ana_cache_version="v1")


def payloads(**dependencies):
    entries = {
        name: {"definition": "kin.py", "dependencies": d} for name, d in dependencies.items()
    }
    return {"payload_producers": entries}


def classifier(**keys):
    return {"classifiers": GLOBAL["classifiers"] | {"other": {"features": ["x"]} | keys}}


def statistics(**keys):
    return {"statistics": GLOBAL["statistics"] | keys}


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        (payloads(a=["b"], b=["a"]), "circle: a -> b -> a"),
        (payloads(kin=[], a=["kim"]), "Did you mean 'kin'"),
        (payloads(score=[]), "same name"),
        (payloads(kin=["score"]), "reads the score 'score'"),
        (classifier(features=["score"]), "reads the score 'score'"),
        (classifier(features=["x +"]), r"classifiers\.other\.features"),
        (classifier(signal=["Data"]), "no simulated process 'Data'"),
        (classifier(signal=["Bkg"]), "no background to train on"),
        (classifier(folds=1), "folds: expected 2"),
        ({"statistics": None}, "statistics is not set"),
        (statistics(channels={"lef": "score"}), "Did you mean 'left'"),
        (statistics(signals=["Bkg"]), "no signal"),
        (statistics(lnN={"xs": {"value": 0.05}}), r"lnN\.xs: expected a factor"),
        (statistics(lnN={"xs": {"by_process": {"bkg": 1.1}}}), "Did you mean 'Bkg'"),
        (statistics(lnN={"xs": {"by_era": {"A": 1.1}}}), "no value for B"),
        (statistics(blind=False, channels={"left": "centred_x"}), "blinded in plot"),
    ],
)
def test_a_wrong_section_stops_the_planning(toy, tmp_path, changes, message):
    root = shutil.copytree(toy, tmp_path / "toy", ignore=shutil.ignore_patterns("*.root", "v1"))
    configure(root, blind=[0, 1], **changes)
    with pytest.raises(ConfigError, match=message):
        planned(root, "LimitTask")


def test_a_card_of_selected_processes_is_refused(copy):
    with pytest.raises(UsageError, match="every process"):
        planned(copy, "DatacardTask", processes=("Signal",))
