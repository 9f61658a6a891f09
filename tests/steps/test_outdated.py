"""No result that the configuration has dropped lies among the current ones, and none is lost."""

import json
import shutil

import numpy as np
import pytest

from FLAF.config.records import Overrides
from tests.services.in_process import made_by
from tests.services.tiny import Tiny


@pytest.fixture
def tiny(tmp_path):
    tiny = Tiny(tmp_path)
    for number, name in enumerate("BST"):
        tiny.nano(name, 40, x=np.random.default_rng(number).random(40))
    tiny.configure(**{name: (name, {}) for name in "BST"})
    tiny.write("config/phys_models.yaml", "M: {backgrounds: [B], signals: [S, T]}")
    tiny.write(
        "config/plot/histograms.yaml",
        "{x: {x_bins: '1|0:1'}, y: {x_bins: '1|0:2', expression: 2 * x}}",
    )
    return tiny


def settings(tiny, **values):
    tiny.write("config/user_custom.yaml", json.dumps(values))


def names(tiny, folder):
    return sorted(path.name for path in (tiny.root / "output/v1" / folder).glob("[!.]*"))


def set_aside(tiny):
    top = tiny.root / "output/v1/outdated"
    return {
        "/".join(path.relative_to(top).parts[1:]): path.read_bytes()
        for path in top.rglob("[!.]*")
        if path.is_file()
    }


def test_a_dropped_signal_takes_its_limit_and_card_along_and_can_come_back(tiny):
    model = {"channels": {"inclusive": "x"}}
    settings(tiny, statistics=model)
    tiny.make("LimitTask")
    limit = (tiny.root / "output/v1/Limits/E/T/limit.json").read_bytes()
    settings(tiny, statistics=model | {"signals": ["S"]})
    tiny.make("LimitTask")
    assert names(tiny, "Datacards/E") == ["S"]
    assert "T" not in names(tiny, "Limits/E")
    assert set_aside(tiny)["Limits/E/T/limit.json"] == limit

    settings(tiny, statistics=model)
    tiny.make("LimitTask")
    assert (tiny.root / "output/v1/Limits/E/T/limit.json").read_bytes() == limit
    settings(tiny)
    assert tiny.make() == []
    assert names(tiny, "Limits") == names(tiny, "Datacards") == []


def test_a_dropped_variable_and_category_leave_no_plot_but_the_users_own_files_stay(tiny):
    fixed = {
        "plots": {"formats": ["svg"]},
        "category_definition": {"all": "x > 0", "low": "x < 0.5"},
    }
    settings(tiny, variables=["x", "y"], categories=["all", "low"], **fixed)
    tiny.make("HistPlotTask")
    tiny.write("output/v1/Plots/E/y/notes.txt", "mine")
    settings(tiny, categories=["all"], **fixed)
    assert "No longer configured" in tiny.law("HistPlotTask", era="E")
    assert names(tiny, "Plots/E/x") == ["x_all.svg"]
    assert names(tiny, "Plots/E/y") == ["notes.txt"]
    assert names(tiny, "Hists_merged/E") == ["x"]
    moved = {"Hists_merged/E/y/y.root", "Plots/E/y/y_all.svg", "Plots/E/y/y_low.svg"}
    assert set(set_aside(tiny)) == moved

    tiny.flaf("clean", "--era", "E", "--version", "v1", "--others", "--yes")
    assert not set_aside(tiny)


def test_overriding_a_setting_for_one_run_moves_nothing_that_the_files_ask_for(tiny):
    settings(tiny, variables=["x", "y"])
    tiny.make("HistMergerTask")
    tiny.make("HistMergerTask", overrides=Overrides(customisations="variables=[x]"))
    assert not set_aside(tiny)
    assert tiny.make("HistMergerTask") == []


def test_a_variable_of_the_command_line_stays_until_it_is_stale(tiny):
    tiny.make()
    tiny.make(variables=("y",))
    tiny.make(datasets=("B",))
    tiny.make()
    assert not set_aside(tiny)
    settings(tiny, luminosity=2)
    tiny.make()
    assert set(set_aside(tiny)) == {"Hists_merged/E/y/y.root"}


def test_another_eras_results_stay_until_that_era_is_removed(tiny):
    shutil.copytree(tiny.root / "config/E", tiny.root / "config/F")
    made_by(tiny, "YieldTableTask", "E,F")
    tiny.make("YieldTableTask")
    assert names(tiny, "Yields") == ["E", "E+F", "F"]
    shutil.rmtree(tiny.root / "config/F")
    tiny.make("YieldTableTask")
    assert names(tiny, "Yields") == names(tiny, "Hists_merged") == ["E"]
    assert names(tiny, "AnaTuples") == ["E", "F"]
    assert "Yields/E+F/yields.json" in set_aside(tiny)


def test_a_fold_that_is_no_longer_trained_is_set_aside(tiny):
    pytest.importorskip("sklearn")
    classifier = {"features": ["x"], "model": "sklearn.naive_bayes.GaussianNB"}
    for folds in (3, 2):
        settings(tiny, classifiers={"score": classifier | {"folds": folds}})
        tiny.make("ClassifierTrainTask")
    assert names(tiny, "Classifiers/E/score") == ["fold0", "fold1"]
    assert "Classifiers/E/score/fold2/model" in set_aside(tiny)


def test_the_outputs_of_a_declared_step_follow_its_variables(tiny):
    step = {"run": "echo 1 > sizes/{era}/{variable}.txt", "outputs": ["sizes/{era}/{variable}.txt"]}
    tiny.write("config/steps.yaml", json.dumps({"steps": {"size": step}}))
    settings(tiny, variables=["x", "y"])
    tiny.make("size")
    settings(tiny)
    assert tiny.make("size") == []
    assert names(tiny, "sizes/E") == ["x.txt"]
    assert set_aside(tiny) == {"sizes/E/y.txt": b"1\n"}


def test_results_on_a_server_are_moved_there(tiny, webdav):
    settings(tiny, variables=["x", "y"], fs_default=webdav.url + "out")
    tiny.make()
    merged = webdav.folder / "out/v1/Hists_merged/E/y/y.root"
    content = merged.read_bytes()
    settings(tiny, fs_default=webdav.url + "out")
    tiny.make()
    assert not list(merged.parent.iterdir())
    (moved,) = webdav.folder.glob("out/v1/outdated/*/Hists_merged/E/y/y.root")
    assert moved.read_bytes() == content


def test_results_that_another_analysis_wrote_to_the_same_store_stay(tiny):
    settings(tiny, variables=["x", "y"])
    tiny.make()
    shutil.rmtree(tiny.root / "data/v1/HistMergerTask")
    settings(tiny)
    tiny.law("HistMergerTask", "--redo-stale", era="E")
    assert names(tiny, "Hists_merged/E") == ["x", "y"]
