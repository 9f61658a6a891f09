"""Files in the forms that CMS FLAF's analyses have them."""

import numpy as np
import pytest

from FLAF.config.era import eras_in_use, load_era
from FLAF.errors import ConfigError
from tests.services.tiny import Tiny

STITCHING = """
crossSections:
  low: { crossSec: 0.6 * total }
  total: { crossSec: DY / 2 }
totalCrossSection: total
totalCrossSectionScaling: 1 - BR_lost
variables:
  - { name: twice, expression: 2 * x }
  - { name: is_low, expression: twice < 8 }
  - { name: n_leptons, expression: "Sum(abs(LHEPart_pdgId) == 11)" }
bins:
  - { name: low, selection: is_low, crossSection: low }
  - { name: one, selection: "!is_low && n_leptons == 1", crossSection: 10 }
  - { name: none, selection: "!is_low && n_leptons == 0", crossSection: total - low - 10 }
"""
DEFINE = "producer.define(lambda events: 1 * (events.x > 8), name='n_leptons')\n"
CUT = "producer.cut(lambda events: events.x % 2 == 1, name='odd')\n"


@pytest.fixture
def analysis(tmp_path):
    """Of x = 0 to 9, the bin `low` has four events, `none` five and `one` one."""
    analysis = Tiny(tmp_path)
    analysis.nano("a", x=np.arange(10.0))
    stitch(analysis, DEFINE + CUT)
    return analysis


def stitch(analysis, code):
    analysis.configure(code=code, DY=("a", {}))
    analysis.write("config/E/global.yaml", "crossSectionsFile: config/xs.yaml")
    analysis.write("config/xs.yaml", "{ DY: 2 * total, total: 100, BR_lost: { BR: 10e-02 } }")
    analysis.write("config/stitching.yaml", STITCHING)
    analysis.write("config/plot/histograms.yaml", "x: { x_bins: [ 0, 10 ] }")
    processor = "{ name: Stitcher, class: DYStitcher, config: config/stitching.yaml }"
    analysis.write("config/E/processes.yaml", f"DY: {{datasets: [DY], processors: [{processor}]}}")


def test_stitching_with_own_cross_sections_scaling_variables_and_a_name_of_the_producer(analysis):
    assert analysis.yields()["DY"] == 0.9 * (60 * 2 / 4 + 30 * 2 / 5 + 10)


def test_the_producers_name_also_sorts_the_events_that_a_skim_set_aside(analysis):
    rest = {"genWeight": np.ones(3, "f4"), "x": np.array([9.0, 9.0, 5.0])}
    analysis.nano("a", x=np.arange(10.0), trees={"Events_NotSelected": rest})
    assert analysis.yields()["DY"] == 0.9 * (60 * 2 / 4 + 30 * 2 / 6 + 10 / 3)


@pytest.mark.parametrize(
    ("code", "fault"),
    [(CUT, "compute it in a @producer.define"), (CUT + DEFINE, "Move 'n_leptons' above")],
)
def test_a_name_that_is_not_known_for_every_event_is_refused(analysis, code, fault):
    stitch(analysis, code)
    analysis.refuses(fault)


def test_a_placeholder_of_weights_yaml_is_asked_for_only_when_it_is_needed(analysis):
    entry = "{ expression: 'w_{mu_wp}{scale}', name: 'CMS_eff_{mu_wp}{}', processes: [ %s ] }"
    analysis.write("config/weights.yaml", f"norm: {{ muon: {entry % 'Other'} }}")
    assert "varies nothing" in "".join(map(str, load_era(analysis.root, "E").notes()))
    load_era(analysis.root, "E").check()

    analysis.write("config/weights.yaml", f"norm: {{ muon: {entry % 'DY'} }}")
    with pytest.raises(ConfigError, match=r"norm\.muon.*Add the key `mu_wp` to config/global"):
        load_era(analysis.root, "E").check()
    analysis.write("config/user_custom.yaml", "compute_unc_variations: false")
    load_era(analysis.root, "E").check()

    analysis.write("config/user_custom.yaml", "mu_wp: Tight")
    (muon,) = load_era(analysis.root, "E").systematics.norm
    assert (muon.name, muon.up) == ("CMS_eff_Tight", "w_TightUp")


def test_an_era_that_only_the_framework_describes_stops_nothing(analysis):
    analysis.write("FLAF/config/Unused/global.yaml", "luminosity: 5")
    analysis.write("FLAF/config/Unused/datasets.yaml", "DY: *anchor_of_another_analysis")
    analysis.write("FLAF/config/Shared/processes.yaml", "DY: { datasets: [ DY ] }")
    analysis.write("FLAF/config/Shared/datasets.yaml", "DY: { files: [a.root], crossSection: 1 }")
    assert eras_in_use(analysis.root) == ("E", "Shared")
    assert "No fault in 2 eras" in analysis.run("flaf", "check", "--events", "0")
    assert "Unused" not in analysis.run("flaf", "list", "datasets")
