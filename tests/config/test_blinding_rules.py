"""What is hidden, by example, and by trying to solve for the blinded counts of random analyses."""

import json
import random
from itertools import pairwise, product
from math import inf

import numpy as np
import pytest

from FLAF.errors import ConfigError
from FLAF.expressions.evaluate import evaluate_cut
from tests.services.subtraction import solvable

ALL = ((-inf, inf),)
WINDOW = ((120, 130),)


@pytest.fixture
def blinded(load):
    def blinded(categories, variables=None, listed=("m", "x"), **more):
        entries = {"m": {"x_bins": "8|110:150", "blind": [120, 130]}, "x": {"x_bins": "10|0:1"}}
        for name, keys in (variables or {}).items():
            entries[name] = entries.get(name, {"x_bins": "10|0:1"}) | keys
        settings = {"variables": list(listed), "category_definition": categories, **more}
        return load(
            {"global.yaml": json.dumps(settings), "plot/histograms.yaml": json.dumps(entries)}
        )

    return blinded


@pytest.mark.parametrize(
    "cut",
    [
        "m < 120 || m >= 130",
        "!(120 <= m < 130)",
        "not (m >= 120 and m <= 130)",
        "abs(m - 125) > 5",
        "130 <= m && n > 2",
        "(m < 115 && n > 1) || (m > 140 && x < 0.5)",
        "m == 100",
        "m < -3",
        "false",
    ],
)
def test_a_sideband_shows_all_its_data(blinded, cut):
    config = blinded({"all": "true", "side": cut})
    assert config.blinding.categories == ("all",)
    assert config.hidden_ranges("x", "side") == config.hidden_ranges("m", "side") == ()
    assert (config.hidden_ranges("x", "all"), config.hidden_ranges("m", "all")) == (ALL, WINDOW)


@pytest.mark.parametrize(
    "cut",
    [
        "m < 121",
        "m <= 120",
        "m < 120 || n > 3",
        "abs(m - 125) > 4",
        "is_sideband",
        "m * 2 < 240",
        "m != 125",
        "n > 1 ? m < 120 : true",
        " && ".join(f"(a{n} > 0 || b{n} > 0)" for n in range(40)),
    ],
)
def test_a_cut_that_may_let_a_blinded_event_through_hides_other_variables(blinded, cut):
    assert blinded({"all": "true", "side": cut}).hidden_ranges("x", "side") == ALL


@pytest.mark.parametrize(
    ("signal", "control"),
    [
        ("is_OS", "!is_OS"),
        ("q1 * q2 < 0", "q1*q2 > 0"),
        ("q1 != q2", "q2 == q1"),
        ("a > b", "b >= a"),
        ("n == 0", "n >= 1"),
        ("iso && (a || b)", "!iso || (!a && !b)"),
        ("abs(z - 91.2) < 15", "z >= 106.2"),
        ("(bits & 4) != 0", "(bits & 4) == 0"),
    ],
)
def test_a_control_region_shows_all_its_data(blinded, signal, control):
    regions = {"SR": signal, "CR": control}
    config = blinded({"a_": "true"}, {"m": {"blind": {"SR": [120, 130]}}}, custom_regions=regions)
    assert config.blinding.categories == ("SR_a_",)


def test_a_category_that_contains_a_blinded_one_hides_the_same_range(blinded):
    categories = {"all": "true", "high": "x > 0.5", "low": "!high"}
    variables = {"m": {"blind": {"high": [120, 130]}}, "coarse": {"expression": "m"}}
    config = blinded(categories, variables)
    assert [config.hidden_ranges("m", name) for name in categories] == [WINDOW, WINDOW, ()]
    assert [config.hidden_ranges("coarse", name) for name in categories] == [WINDOW, WINDOW, ()]
    assert [config.hidden_ranges("x", name) for name in categories] == [ALL, ALL, ()]


def test_a_variable_shows_data_outside_its_own_range_or_if_it_says_so(blinded):
    config = blinded({"all": "true"}, {"x": {"blind": [0.8, 1]}, "y": {"blind": False}})
    assert [config.hidden_ranges(name, "all") for name in "mxy"] == [WINDOW, ((0.8, 1),), ()]


def test_an_own_range_does_not_uncover_a_category_that_lies_outside_it(blinded):
    config = blinded({"all": "true", "low": "x < 0.5"}, {"x": {"blind": [0.8, 1]}})
    assert config.hidden_ranges("x", "all") == ((-inf, 0.5), (0.8, 1))


def test_an_entry_that_is_not_listed_blinds_too_since_it_can_be_drawn(blinded):
    config = blinded({"all": "true"}, {"faulty": {"blind": "nowhere"}}, listed=["x"])
    assert config.hidden_ranges("x", "all") == ALL
    assert config.hidden_ranges("m", "all") == WINDOW
    with pytest.raises(ConfigError, match="no category or region"):
        blinded({"all": "true"}, {"m": {"blind": "nowhere"}}).hidden_ranges("x", "all")


def test_a_variable_that_only_a_pattern_blinds_shows_data_once_it_is_listed(blinded):
    variables = {"m": {"blind": None}, "s_.*": {"blind": [0.8, 1]}}
    config = blinded({"all": "true"}, variables, listed=["x"])
    assert config.hidden_ranges("x", "all") == config.hidden_ranges("s_1", "all") == ALL
    config = blinded({"all": "true"}, variables, listed=["x", "s_1"])
    assert config.hidden_ranges("s_1", "all") == ((0.8, 1),)


def test_a_sideband_that_includes_the_edge_is_told_what_to_write(blinded):
    config = blinded({"all": "true", "side": "m <= 120 || m >= 130"})
    (note,) = (note for note in config.notes() if "shows no data" in note.text)
    assert note.important
    assert "side shows no data, since it includes m == 120" in note.text


#: For each column its bin edges, and the values that events have: one or more in each bin.
GRID = {
    "m": ([0, 1, 2, 3], [-1, 0.5, 1, 1.5, 2, 2.5, 4]),
    "x": ([0, 0.25, 0.5, 0.75, 1], [-1, 0.1, 0.3, 0.5, 0.6, 0.8, 2]),
    "n": ([-0.5, 0.5, 1.5, 2.5], [-1, 0, 1, 2, 3]),
}
RANGES = {
    "m": [[1, 2], [0, 1], [2, inf]],
    "x": [[0.75, 1], [0.25, 0.5]],
    "n": [[1.5, 2.5], [0.5, 2.5]],
}
CUTS = ["m < 1 || m >= 2", "m <= 1", "x > 0.5", "x < 0.75", "n >= 2", "n == 0", "q", "m > x"]


def random_analysis(seed):
    draw = random.Random(seed)

    def cut():
        parts = [draw.choice(["({})", "!({})"]).format(c) for c in draw.sample(CUTS, 2)]
        return draw.choice([parts[0], parts[0], " && ".join(parts), " || ".join(parts)])

    categories = {"all": "true"} | {f"c{at}": cut() for at in range(draw.randint(1, 3))}
    entries = {name: {"x_bins": edges, "blind": {}} for name, (edges, _) in GRID.items()}
    for name in draw.sample(list(GRID), draw.randint(1, 3)):
        for category in draw.sample(list(categories), draw.randint(1, len(categories))):
            entries[name]["blind"][category] = draw.choice(RANGES[name])
    return categories, entries


def test_no_blinded_count_of_a_random_analysis_follows_from_what_it_shows(load):
    values = np.array(list(product(*(values for _, values in GRID.values()), (0, 1))), float)
    columns = dict(zip([*GRID, "q"], values.T, strict=True))

    def shown_bins(name, hidden):
        bins = pairwise([-inf, *GRID[name][0], inf])
        shown = (b for b in bins if not any(b[0] < end and b[1] > start for start, end in hidden))
        return [(columns[name] >= low) & (columns[name] < high) for low, high in shown]

    tried = shown_beside_a_secret = 0
    for seed in range(120):
        categories, entries = random_analysis(seed)
        settings = json.dumps({"variables": list(GRID), "category_definition": categories})
        written = json.dumps(entries | {"map": {"var_list": ["m", "x"]}}).replace(
            "Infinity", ".inf"
        )
        config = load({"global.yaml": settings, "plot/histograms.yaml": written})
        passes = {c: evaluate_cut(t, columns.get, len(values)) for c, t in categories.items()}
        shown = [passes[c] for c in categories if c not in config.blinding.categories]
        for category in categories:
            along_m, along_x = map(shown_bins, "mx", config.hidden_by_axis("map", category))
            shown += [passes[category] & m & x for m, x in product(along_m, along_x)]
        secrets = []
        for name, category in product(GRID, categories):
            bins, value = shown_bins(name, config.hidden_ranges(name, category)), columns[name]
            shown += [passes[category] & one for one in bins]
            shown_beside_a_secret += len(bins) * (category in config.blinding.categories)
            if span := entries[name]["blind"].get(category):
                inside = passes[category] & (value >= span[0]) & (value < span[1])
                # Also the part of the range that is inside, or outside, each other category.
                secrets += [inside & side for cut in passes.values() for side in (cut, ~cut)]
        secrets = [secret for secret in secrets if secret.any()]
        assert not any(solvable(shown, secrets)), (categories, entries)
        tried += len(secrets)
    assert min(tried, shown_beside_a_secret) > 500


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("m:\n  x_bins: [0, 1]\nblind: [0, 1]", "blind: indent it"),
        ("m:\n  x_bins: [0, 1]\n  blind:\n    inclusive:", "blind.inclusive: expected a range"),
    ],
)
def test_a_slip_in_typing_does_not_unblind(load, text, message):
    with pytest.raises(ConfigError, match=message):
        load({"plot/histograms.yaml": text}).hidden_ranges("m", "inclusive")
