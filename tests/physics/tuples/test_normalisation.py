from dataclasses import replace

import pytest

from FLAF.errors import ConfigError, InputError
from FLAF.physics.tuples.dataset_checks import Answers, checked_total
from FLAF.physics.tuples.normalisation import (
    CutYield,
    factors,
    normalised_cutflow,
    shortfall,
)
from FLAF.physics.tuples.settings import WeighSettings
from FLAF.physics.tuples.summary import CutRow, Summary


def sample(*sums, **changes):
    summary = Summary(rows=1, generated=tuple(int(s != 0) for s in sums), sums={"nominal": sums})
    return replace(summary, **changes)


def settings(*cross_sections):
    return WeighSettings("DY", 10.0, cross_sections)


def test_a_trigger_must_be_in_some_file_that_has_events():
    without = Summary(events=5, absent_triggers={"HLT_Mu": 5})
    some = {"a": without, "b": Summary(events=1)}
    assert checked_total("A", some, Answers())[0].absent_triggers == {"HLT_Mu": 5}
    with pytest.raises(InputError, match="HLT_Mu"):
        checked_total("A", {"a": without, "b": without, "c": Summary(events=0)}, Answers())


def test_stitched_datasets_share_each_bin():
    own = sample(4.0, 1.0, cutflow=(CutRow("cut", 2, (2.0, 1.0), (4.0, 1.0)),))
    found = factors(settings(8.0, 2.0), own, [sample(0.0, 3.0)])
    assert found == {"nominal": (20.0, 5.0)}
    assert normalised_cutflow(own, found) == (CutYield("cut", 2, 45.0, 1625.0),)


@pytest.mark.parametrize("sumw", [0.0, -1.0])
def test_events_need_a_positive_total_weight(sumw):
    with pytest.raises(InputError, match="cannot be normalised"):
        factors(settings(1.0), sample(sumw, generated=(2,)))
    assert factors(settings(1.0), sample(sumw, rows=0)) == {"nominal": (0.0,)}


def test_cross_section_that_no_sample_covers_is_an_error_unless_it_is_tiny():
    with pytest.raises(ConfigError, match=r"bin\(s\) 2, which hold 20%"):
        factors(settings(8.0, 2.0), sample(4.0, 0.0))
    assert factors(settings(8.0, 0.01), sample(4.0, 0.0)) == {"nominal": (20.0, 0.0)}
    assert factors(settings(8.0, 2.0), sample(4.0, 0.0, partial=True)) == {"nominal": (20.0, 0.0)}


def test_a_tiny_bin_that_chance_cannot_have_left_empty_is_an_error():
    many = sample(4.0, 0.0, generated=(10**6, 0))
    with pytest.raises(ConfigError, match=r"bin\(s\) 2, which hold 0.01%"):
        factors(settings(10.0, 1e-3), many)
    assert factors(settings(10.0, 1e-6), many) == {"nominal": (25.0, 0.0)}


def test_only_cross_section_without_events_is_reported():
    def notes(cross_sections, summary):
        return shortfall(settings(*cross_sections), factors(settings(*cross_sections), summary))

    assert "its 3 pb are missing" in notes([3.0], sample(0.0, rows=0))[0]
    assert notes([3.0, 0.0], sample(4.0, 0.0)) == notes([], Summary(events=3)) == ()


def test_tuples_made_with_other_stitching_are_refused():
    with pytest.raises(ConfigError, match="made with 1 stitching bin"):
        factors(settings(8.0, 2.0), sample(4.0))


def test_data_has_the_factor_one():
    assert factors(settings(), Summary(events=3, rows=3)) == {"nominal": (1.0,)}
