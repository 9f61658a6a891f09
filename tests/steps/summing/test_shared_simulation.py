"""Sums of eras that have simulated events in common, against an event loop."""

import json
import shutil

import numpy as np
import pytest
from scipy.optimize import brentq, minimize_scalar
from scipy.stats import norm

import FLAF
from FLAF.engine.storage.catalogue.identity import by_checksum
from FLAF.physics.histograms.settings import Overlap, Part
from FLAF.physics.plots import stack
from FLAF.physics.plots.content import content_of
from FLAF.steps.inputs import input_files
from FLAF.steps.planning.plan import Plan, Request
from FLAF.steps.sharing import overlaps
from tests.services.in_process import made_by, units_of
from tests.steps.summing.two_eras import (
    PROCESSES,
    REUSED,
    SIMULATION,
    assert_tables,
    reading,
    table,
    truth,
)


def band(analysis, monkeypatch):
    """The value and the half-width that the combined plot draws."""
    drawn = []

    def watched(*arguments):
        drawn.append(content_of(*arguments))
        return drawn[-1]

    monkeypatch.setattr(stack, "content_of", watched)
    made_by(analysis, "HistPlotTask", "A,B")
    prediction = max((content.prediction for content in drawn), key=lambda one: one.value[0])
    return prediction.value[0], (prediction.high - prediction.value)[0]


def workspace(analysis):
    made_by(analysis, "DatacardTask", "A,B")
    text = (analysis.root / "output/v1/Datacards/A+B/S/workspace.json").read_text()
    return {channel["name"]: channel["samples"] for channel in json.loads(text)["channels"]}


def background_error(samples):
    modifiers = (modifier for sample in samples for modifier in sample["modifiers"])
    return np.linalg.norm([m["data"] for m in modifiers if "mcstat_background" in m["name"]])


def assert_everywhere(analysis, expected, monkeypatch):
    assert_tables(analysis, expected)
    background = expected(PROCESSES["Total background"])
    assert band(analysis, monkeypatch) == pytest.approx(background)
    ((name, samples),) = workspace(analysis).items()
    assert (name, background_error(samples)) == ("inclusive_A_B", pytest.approx(background[1]))
    top = FLAF.open_results("v1", analysis=analysis.root).histograms("A,B", "x")["inclusive"]["Top"]
    assert (top[0].value, top[0].variance ** 0.5) == pytest.approx(expected(PROCESSES["Top"]))


def test_reused_events_count_as_one_in_every_sum(analysis, events, monkeypatch):
    assert_everywhere(analysis, lambda datasets: truth(events, datasets), monkeypatch)
    assert not (analysis.root / "output/v1/Hists_by_dataset").exists()


def test_files_that_both_eras_list_are_shared_without_the_key(analysis, events, monkeypatch):
    shutil.copyfile(analysis.root / "in/TT.root", analysis.root / "in/renamed.root")
    analysis.edit("config/B/global.yaml", "reuse_mc_from_era: A", "")
    analysis.append("config/B/datasets.yaml", SIMULATION.replace("TT.root", "renamed.root"))
    made_by(analysis, "YieldTableTask", "A,B")
    assert_everywhere(analysis, lambda datasets: truth(events, datasets), monkeypatch)


@pytest.mark.parametrize("more", ["", "remove_merged_inputs: true"])
def test_a_dataset_of_its_own_stays_independent_within_a_shared_process(
    analysis, events, monkeypatch, more
):
    analysis.append("config/global.yaml", more)
    analysis.append("config/B/datasets.yaml", "TW: { crossSection: 15, files: in/TW_new.root }")
    for eras in ("A", "B", "A,B"):
        made_by(analysis, "YieldTableTask", eras)
    files = reading(TW=["TW_new"])
    assert_everywhere(analysis, lambda datasets: truth(events, datasets, files), monkeypatch)
    assert made_by(analysis, "YieldTableTask", "A,B") == []


def test_a_file_in_two_processes_counts_in_their_total(analysis, events, monkeypatch):
    own = "DY: { crossSection: 50, files: in/TW.root }\nTW: { crossSection: 15, files: in/DY.root }"
    analysis.append("config/B/datasets.yaml", own)
    made_by(analysis, "YieldTableTask", "A,B")
    files = reading(DY=["TW"], TW=["DY"])
    assert_everywhere(analysis, lambda datasets: truth(events, datasets, files), monkeypatch)


def test_a_dataset_with_some_files_in_common_is_correlated_by_their_share(analysis, events):
    analysis.edit("config/A/datasets.yaml", "in/DY.root", "in/DY.root, in/DY_2.root")
    analysis.append("config/B/datasets.yaml", "DY: { crossSection: 50, files: in/DY_?.root }")
    made_by(analysis, "YieldTableTask", "A,B")
    files = reading(DY=["DY_2", "DY_3"]) | {"A": REUSED["A"] | {"DY": ["DY", "DY_2"]}}
    # No correlation would give 12% less, and a full one 11% more.
    assert_tables(analysis, lambda datasets: truth(events, datasets, files), rel=0.01)


def test_eras_with_other_weights_have_an_error_that_is_near_and_not_smaller(analysis, events):
    analysis.append("config/B/global.yaml", "slope: 1")
    made_by(analysis, "YieldTableTask", "A,B")
    stat = table(analysis, "yields")["rows"]["Top"]["inclusive"]["stat"]
    assert 1 <= stat / truth(events, PROCESSES["Top"], slope=1)[1] < 1.005


def test_an_integral_has_the_whole_error_of_events_that_change_their_bin(analysis, events):
    for era, expression in (("A", "x"), ("B", "x + 1")):
        entry = f"x: {{ expression: {expression}, x_bins: [0, 1, 2] }}"
        analysis.write(f"config/{era}/plot/histograms.yaml", entry)
    made_by(analysis, "YieldTableTask", "A,B")
    assert_tables(analysis, lambda datasets: truth(events, datasets))


def test_borrowed_tuples_tell_which_files_they_share(analysis, events):
    (analysis.root / "output/v1").rename(analysis.root / "output/theirs")
    shutil.rmtree(analysis.root / "in")
    analysis.edit("config/B/global.yaml", "reuse_mc_from_era: A", "")
    analysis.append("config/B/datasets.yaml", SIMULATION.replace("in/", "elsewhere/"))
    made_by(analysis, "YieldTableTask", "A,B", ana_tuple_version="theirs")
    assert_tables(analysis, lambda datasets: truth(events, datasets))


def test_borrowed_tuples_of_other_files_are_independent_whatever_this_config_reuses(
    analysis, events
):
    own = "TW: { crossSection: 15, files: in/TW_new.root }"
    analysis.append("config/B/datasets.yaml", own)
    made_by(analysis, "AnaTupleMergeTask", "A,B")
    (analysis.root / "output/v1").rename(analysis.root / "output/theirs")
    analysis.edit("config/B/datasets.yaml", own, "")
    made_by(analysis, "YieldTableTask", "A,B", ana_tuple_version="theirs")
    assert_tables(analysis, lambda datasets: truth(events, datasets, reading(TW=["TW_new"])))


def test_an_era_that_reuses_toys_is_labelled_as_toys(analysis):
    analysis.append("config/A/global.yaml", "simulated_toys: true")

    def labelled():
        plan = Plan(analysis.root, Request(("B",), "v1"))
        (plot,), (tables,) = (units_of(plan, step) for step in ("HistPlotTask", "YieldTableTask"))
        return plot.recipe.settings.heading.toys, "Simulated toys" in tables.recipe.settings.notes

    assert labelled() == (True, True)
    analysis.append("config/B/datasets.yaml", SIMULATION)
    assert labelled() == (False, False)


def test_the_limit_is_that_of_one_count_with_the_whole_error(analysis, events):
    analysis.edit("config/global.yaml", "inclusive: x }", "inclusive: x }, blind: true")
    made_by(analysis, "LimitTask", "A,B")
    limit = json.loads((analysis.root / "output/v1/Limits/A+B/S/limit.json").read_text())
    (s, s_error), (b, b_error) = (truth(events, PROCESSES[p]) for p in ("S", "Total background"))

    def deviance(strength):
        variance = b_error**2 + (strength * s_error) ** 2

        def at(mean):
            return 2 * (mean - b + b * np.log(b / mean)) + (mean - b - strength * s) ** 2 / variance

        return minimize_scalar(at, bounds=(b, b + strength * s), method="bounded").fun

    median = brentq(lambda strength: deviance(strength) - norm.ppf(0.975) ** 2, 0.1, 100)
    assert limit["expected"][2] == pytest.approx(median, rel=1e-3)


def test_eras_stay_channels_of_their_own_without_mc_statistics(analysis):
    analysis.edit("config/global.yaml", "inclusive: x }", "inclusive: x }, mc_statistics: false")
    assert list(workspace(analysis)) == ["inclusive_A", "inclusive_B"]


def test_only_the_eras_that_share_events_become_one_channel(analysis):
    analysis.write("config/C/global.yaml", "luminosity: 1")
    analysis.write("config/C/datasets.yaml", "DY: { crossSection: 50, files: in/DY_2.root }")
    empty = "".join(f"{name}: {{ datasets: [] }}\n" for name in ("Top", "S", "Data"))
    analysis.write("config/C/processes.yaml", empty)
    (card,) = units_of(Plan(analysis.root, Request(("C", "B", "A"), "v1")), "DatacardTask")
    assert [channel.eras for channel in card.recipe.settings.channels] == [("A", "B"), ("C",)]


def test_a_card_knows_only_what_its_own_processes_share(analysis):
    analysis.edit("config/phys_models.yaml", "[DY, Top], signals: [S]", "[DY], signals: [S, Top]")
    analysis.append("config/B/datasets.yaml", "DY: { crossSection: 50, files: in/S.root }")
    analysis.append("config/B/datasets.yaml", "S: { crossSection: 1, files: in/DY_2.root }")
    cards = units_of(Plan(analysis.root, Request(("A", "B"), "v1")), "DatacardTask")
    mixed, top = (card.recipe.settings for card in cards)
    assert mixed.overlaps == (Overlap(Part("A", "S"), Part("B", "DY")),)
    assert [channel.eras for channel in mixed.channels] == [("A",), ("B",)]
    assert "S of A and DY of B share simulated events" in mixed.notes[-1]
    assert top.overlaps == (Overlap(Part("A", "Top"), Part("B", "Top")),)
    assert [channel.eras for channel in top.channels] == [("A", "B")]


def test_split_files_are_removed_although_one_era_has_a_variable_more(analysis, events):
    analysis.append("config/global.yaml", "remove_merged_inputs: true")
    analysis.append("config/A/global.yaml", "variables: [ x, twice ]")
    analysis.write("config/A/plot/histograms.yaml", "twice: { expression: 2 * x, x_bins: [0, 2] }")
    analysis.append("config/B/datasets.yaml", "TW: { crossSection: 15, files: in/TW_new.root }")
    made_by(analysis, "YieldTableTask", "A,B")
    assert_tables(analysis, lambda datasets: truth(events, datasets, reading(TW=["TW_new"])))
    assert not list(analysis.root.glob("output/v1/Hists_split/*/*/*.npz"))


def test_a_local_copy_of_a_catalogued_file_is_told_by_its_name_and_size(analysis):
    analysis.edit("config/B/global.yaml", "reuse_mc_from_era: A", "")
    analysis.append("config/B/datasets.yaml", SIMULATION)
    plan = Plan(analysis.root, Request(("A", "B"), "v1"))
    for name, dataset in plan.config("A").datasets.items():
        (file,) = input_files(plan, "A", dataset)
        size = file.size + (name != "DY")
        listed = [file._replace(size=size, identity=by_checksum(size, "abc"))]
        plan.once(("inputs", "B", name), listed.copy)
    assert overlaps(plan, "A+B") == (Overlap(Part("A", "DY"), Part("B", "DY")),)
