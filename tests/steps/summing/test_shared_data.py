"""Sums of eras that have recorded events in common."""

import pytest

import FLAF
from FLAF.errors import ConfigError, RunStopped
from tests.services.in_process import made_by
from tests.steps.summing.two_eras import table

OVERLAP = r"data of A and of B both hold 2 luminosity section\(s\), such as section 9 of run 7"


@pytest.mark.parametrize("task", ["HistPlotTask", "YieldTableTask", "DatacardTask"])
def test_eras_with_sections_in_common_are_not_added(analysis, task):
    analysis.edit("config/B/datasets.yaml", "late", "middle")
    with pytest.raises(RunStopped, match=OVERLAP):
        made_by(analysis, task, "A,B")
    results = FLAF.open_results("v1", analysis=analysis.root)
    assert results.histograms("B", "x")["inclusive"]["Data"].sum().value > 300
    with pytest.raises(ConfigError, match=OVERLAP):
        results.histograms("A,B", "x")


def test_sections_that_are_not_certified_or_not_selected_do_not_overlap(analysis, events):
    analysis.edit("config/B/datasets.yaml", "late", "middle")
    assert made_by(analysis, "YieldTableTask", "A,B", processes=("DY",))
    analysis.write("golden.json", '{"7": [[11, 20]]}')
    analysis.append("config/B/global.yaml", "lumiFile: golden.json")
    made_by(analysis, "YieldTableTask", "A,B")
    early, middle = events["early"], events["middle"]
    count = sum(early["x"] > 0.2) + sum((middle["x"] > 0.2) & (middle["luminosityBlock"] > 10))
    assert table(analysis, "yields")["rows"]["Data"]["inclusive"]["value"] == count


def test_pseudo_data_with_the_run_number_of_simulation_is_added(analysis, events):
    analysis.edit("config/A/datasets.yaml", "early", "fake")
    analysis.edit("config/B/datasets.yaml", "late", "fake_2")
    made_by(analysis, "YieldTableTask", "A,B")
    count = sum(sum(events[name]["x"] > 0.2) for name in ("fake", "fake_2"))
    assert table(analysis, "yields")["rows"]["Data"]["inclusive"]["value"] == count


def test_eras_that_share_data_are_still_merged_each_on_its_own(analysis):
    analysis.append("config/global.yaml", "remove_merged_inputs: true")
    analysis.edit("config/B/datasets.yaml", "late", "early")
    made_by(analysis, "HistMergerTask", "A,B")
    assert made_by(analysis, "HistMergerTask", "A,B") == []
    with pytest.raises(ConfigError, match=r"early\.root of Mu is data of A too"):
        made_by(analysis, "YieldTableTask", "A,B")
