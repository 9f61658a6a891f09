import re

import pytest

from FLAF.errors import ConfigError
from FLAF.steps.planning.plan import Plan, Request
from tests.services.in_process import made_by, units_of

ERA, STEP = "Run2_2018", "HistPlotTask"


def planned(analysis, text):
    analysis.append("config/user_custom.yaml", text)
    return units_of(Plan(analysis.root, Request((ERA,), "v1")), STEP)


def test_a_systematic_adds_its_own_plots_and_redraws_no_others(finished):
    finished.append("config/user_custom.yaml", "plots: { systematics: { pileup: DY, absent: } }")
    made = made_by(finished, STEP, variables=("m_mumu",))
    assert {u.key for u in made if u.step == STEP} == {"m_mumu.pileup.DY", "m_mumu.absent"}
    folder = finished.root / f"output/v1/Plots/{ERA}/m_mumu"
    assert (folder / "m_mumu.pileup.DY_on_z.pdf").read_bytes().startswith(b"%PDF")


def test_the_title_of_a_pair_is_made_of_those_of_its_region_and_category(dimuon):
    titles = "{ A: Region A, inclusive: '', B_on_z: Both }"
    text = f"custom_regions: {{ A: 'true', B: 'true' }}\nplots: {{ category_titles: {titles} }}"
    assert planned(dimuon, text)[0].recipe.settings.titles == {
        "A_inclusive": "Region A",
        "A_on_z": "Region A\non_z",
        "A_on_z_jets": "Region A\non_z_jets",
        "B_inclusive": "B",
        "B_on_z": "Both",
    }


@pytest.mark.parametrize("value", ["true", "[ Signal ]", "Signal"])
def test_only_signals_are_stacked_on_request(dimuon, value):
    styles = planned(dimuon, f"plots: {{ stack_signals: {value} }}")[0].recipe.settings.styles
    assert [style.process for style in styles if style.stacked] == ["Signal"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("stack_signals: [ DY ]", "plots.stack_signals: there is no signal 'DY'"),
        ("systematics: { pileup: Data }", "systematics.pileup: there is no simulated process"),
        ("systematics: [ ../up ]", "plots.systematics"),
    ],
)
def test_a_wrong_name_stops_the_planning(dimuon, text, message):
    with pytest.raises(ConfigError, match=re.escape(message)):
        planned(dimuon, f"plots: {{ {text} }}")
