from bisect import bisect_right
from math import isnan

import awkward as ak
import numpy as np
import pytest

from FLAF.composition import Subsample
from FLAF.errors import AnalysisError, ConfigError, FormatError
from FLAF.physics.histograms.fill import fill, fill_pass
from FLAF.physics.histograms.merging import merge
from FLAF.physics.histograms.results import add
from FLAF.physics.histograms.settings import Axis, Composition, FillSettings, MergeSettings
from FLAF.physics.histograms.split_file import EVENTS, read_split, write_split
from FLAF.physics.tuples.layout import Layout
from FLAF.physics.tuples.writer import TupleWriter

EDGES = (0.0, 0.1, 0.3, 0.7, 1.0)
ALL = {"all": "true"}


def write(path, columns, shifts=(), weights=(), data=False, normalised=True):
    rows = len(next(iter(columns.values())))
    with TupleWriter(path, Layout(data, tuple(shifts), tuple(weights), normalised)) as writer:
        writer.write({"selected": np.ones(rows, bool), "weight": np.ones(rows)} | columns)
    return [path]


def one(expression, source, categories=ALL, edges=EDGES):
    return fill(FillSettings({"v": Axis(expression, edges)}, categories), [source])["v"]


@pytest.mark.parametrize("categories", [2, 8])
def test_many_weights_are_filled_around_one_that_changes_a_column(tmp_path, categories):
    """With as many categories as weights, the two axes could be swapped without an error."""
    columns = {"x": np.array([0.2]), "x__cUp": np.array([0.5])}
    factors = {
        name + way: 2.0 + 2 * at + (way == "Up")
        for at, name in enumerate("abde")
        for way in ("Up", "Down")
    }
    columns |= {f"weight__{name}": np.array([factor]) for name, factor in factors.items()}
    columns["x__cDown"] = columns["x__cUp"]
    source = write(tmp_path / "t.root", columns, weights="abcde")
    found = one("x", source, {f"c{n}": "true" for n in range(categories)}).processes[EVENTS]
    for name, factor in factors.items():
        assert found.bins[:, found.variations.index(name), 2, 0].tolist() == [factor] * categories


@pytest.mark.parametrize(("weights", "bits", "chunk_rows"), [(1, 2, 37), (18, 40, 200)])
def test_every_histogram_equals_a_loop_over_events(tmp_path, weights, bits, chunk_rows):
    rng, rows = np.random.default_rng(1), 150
    names = [f"w{k}" for k in range(weights)]
    odd = np.array([np.nan, np.inf, -np.inf, 0.1, 0.3, 1.0], np.float32)
    columns = {"y": rng.random(rows), "weight__sUp": rng.normal(size=rows)}
    for suffix in ("", "__sUp", "__sDown"):
        columns["x" + suffix] = rng.permutation([*odd, *rng.normal(0.5, 0.5, rows - 6)]).astype(
            "f4"
        )
        columns["selected" + suffix] = rng.random(rows) < 0.8
        columns["flags" + suffix] = rng.integers(0, 2**bits, rows)
    for suffix in ["", *(f"__{name}{way}" for name in names for way in ("Up", "Down"))]:
        columns["weight" + suffix] = rng.normal(size=rows)
    source = write(tmp_path / "t.root", columns, ["s"], names)
    fine = tuple(np.linspace(0, 1, 1001).tolist())
    settings = FillSettings(
        {"x": Axis("x", EDGES), "y": Axis("y", fine)},
        {f"c{bit}": f"(flags & {2**bit}) != 0" for bit in range(bits)},
    )

    filled = fill(settings, [source], chunk_rows)

    for name, axis in settings.variables.items():
        found = filled[name].processes[EVENTS]
        assert len(found.variations) == 3 + 2 * weights
        bins, yields, nans = (np.zeros_like(a) for a in (found.bins, found.yields, found.nans))
        for at, variation in enumerate(found.variations):
            wanted = name, "weight", "flags", "selected"
            stored = [columns.get(f"{c}__{variation}", columns[c]).tolist() for c in wanted]
            for x, w, flags, selected in zip(*stored, strict=True):
                inside = [bit for bit in range(bits) if selected and flags >> bit & 1]
                yields[inside, at] += w, w * w
                if isnan(x):
                    nans[inside, at] += 1
                else:
                    bins[inside, at, bisect_right(axis.edges, x)] += w, w * w
        np.testing.assert_allclose(found.bins, bins, rtol=1e-10, atol=0)
        np.testing.assert_allclose(found.yields, yields, rtol=1e-10)
        np.testing.assert_array_equal(found.nans, nans)
    both = columns["selected"] & (columns["flags"] & 1 > 0) & (columns["flags"] >> bits - 1 > 0)
    assert filled["x"].shared_events("c0", f"c{bits - 1}") == both.sum()


def test_nan_is_counted_and_in_the_yield_but_in_no_bin(tmp_path):
    found = one("x", write(tmp_path / "t.root", {"x": np.array([np.nan, np.inf, -np.inf, 0.2])}))
    assert found.bins("all", EVENTS, flow=True)[0].tolist() == [1, 0, 1, 0, 0, 1]
    assert found.nan_counts() == {"all": 1}
    assert found.event_yield("all", EVENTS) == (4, 4)


@pytest.mark.parametrize(
    ("expression", "expected", "per_object", "nans"),
    [
        ("pt", [0, 2, 0, 5, 7, 0], True, {}),
        ("pt * scale", [0, 2, 5, 5, 2, 0], True, {}),
        ("pt[0]", [0, 2, 0, 5, 0, 0], False, {"all": 1}),
    ],
)
def test_a_list_column_fills_once_per_object(tmp_path, expression, expected, per_object, nans):
    columns = {
        "pt": ak.Array([[0.05, 0.8], [], [0.5, 0.9]]),
        "scale": np.array([1, 1, 0.5]),
        "weight": np.array([2.0, 3, 5]),
    }
    found = one(expression, write(tmp_path / "t.root", columns))
    assert found.bins("all", EVENTS, flow=True)[0].tolist() == expected
    assert (found.per_object, found.nan_counts()) == (per_object, nans)
    assert found.event_yield("all", EVENTS) == (10, 38)


def test_many_weights_reach_every_one_of_many_variables_lists_included(tmp_path):
    names = [f"w{k}" for k in range(6)]
    varied = [f"weight__{name}{way}" for name in names for way in ("Up", "Down")]
    columns = {"pt": ak.Array([[0.05, 0.8], [], [0.5]]), "x": np.array([0.0, 1, 2])}
    columns |= {name: np.array([1.0, 10, 100]) * (k + 2) for k, name in enumerate(varied)}
    axes = {f"x{k}": Axis(f"x + {k}", tuple(map(float, range(k + 4)))) for k in range(7)}
    settings = FillSettings(axes | {"pt": Axis("pt", EDGES)}, ALL)

    filled = fill(settings, [write(tmp_path / "t.root", columns, weights=names)])

    for k in range(7):
        sumw, _ = filled[f"x{k}"].bins("all", EVENTS, "w5Down")
        assert sumw.tolist() == [0] * k + [13, 130, 1300]
    assert filled["pt"].bins("all", EVENTS, "w0Up")[0].tolist() == [2, 0, 200, 2]


def test_maps_and_lists_equal_a_loop_over_events_under_shifts_and_many_weights(
    tmp_path, monkeypatch
):
    monkeypatch.setattr("FLAF.physics.histograms.weight_variations._BLOCK_ROWS", (7, 7))
    rng, rows, names = np.random.default_rng(2), 60, [f"w{k}" for k in range(5)]
    counts = rng.integers(0, 4, rows)
    columns = {"y": rng.choice([np.nan, -1, 0.2, 0.5, 2], rows), "bits": rng.integers(0, 512, rows)}
    for suffix in ("", "__sUp", "__sDown"):
        columns["pt" + suffix] = ak.unflatten(rng.normal(0.5, 0.5, counts.sum()), counts)
        columns["selected" + suffix] = rng.random(rows) < 0.7
    anywhere = columns["selected"] | columns["selected__sUp"] | columns["selected__sDown"]
    for suffix in ["", *(f"__{name}{way}" for name in names for way in ("Up", "Down"))]:
        columns["weight" + suffix] = np.where(anywhere, rng.normal(size=rows), np.nan)
    fine = tuple(np.linspace(0, 1, 201).tolist())
    axis = Axis("pt", fine, Axis("y", EDGES), ("pt", "y"), categories=("c1", "c8"))
    settings = FillSettings({"map": axis}, {f"c{n}": f"bits & {2**n}" for n in range(9)})

    found = fill(settings, [write(tmp_path / "t.root", columns, ["s"], names)], 25)["map"]

    assert found.categories == ("c1", "c8")
    for variation in ("", *found.variations(EVENTS)):
        expected, nans = np.zeros((2, 202, 6)), 0
        wanted = "pt", "y", "weight", "bits", "selected"
        stored = [columns.get(f"{c}__{variation}", columns[c]).tolist() for c in wanted]
        for pts, y, w, bits, selected in zip(*stored, strict=True):
            for pt in pts if selected and bits & 256 else ():
                nans += isnan(y)
                if not isnan(y):
                    expected[:, bisect_right(fine, pt), bisect_right(EDGES, y)] += w, w * w
        np.testing.assert_allclose(found.bins("c8", EVENTS, variation, flow=True), expected)
        sums = found.processes[EVENTS]
        assert sums.nans[1, sums.rows([variation])[0]] == nans > 0


def test_a_pass_takes_only_the_variables_whose_sums_fit_into_memory(tmp_path):
    source = write(tmp_path / "t.root", {"x": np.full(3, 0.5), "weight": np.full(3, 2.0)})
    settings = FillSettings(dict.fromkeys("abc", Axis("x", EDGES)), {"none": "x < 0"})
    # Each variable has six bins of two doubles.
    passes = [fill_pass(settings, [source], max_bytes=room) for room in (1, 200)]
    assert [list(one.histograms) for one in passes] == [["a"], ["a", "b"]]
    assert (passes[0].count, passes[0].sumw, passes[0].sumw2) == (3, 6, 12)


def test_an_infinite_weight_is_named_among_many_variations(tmp_path):
    names = [f"w{k}" for k in range(5)]
    columns = {f"weight__{name}{way}": np.ones(2) for name in names for way in ("Up", "Down")}
    columns |= {"x": np.zeros(2), "weight__w3Down": np.array([1, np.inf])}
    with pytest.raises(AnalysisError, match="infinite w3Down weight"):
        one("x", write(tmp_path / "t.root", columns, weights=names))


def test_lists_of_different_objects_are_not_paired_up(tmp_path):
    columns = {"a": ak.Array([[1.0], []]), "b": ak.Array([[], [1.0]])}
    with pytest.raises(AnalysisError, match="a and b differ in length"):
        one("a + b", write(tmp_path / "t.root", columns))


def test_only_a_selected_event_needs_a_finite_weight(tmp_path):
    columns = {"x": np.full(2, 0.5), "weight": np.array([2, np.nan])}
    source = write(tmp_path / "a.root", columns | {"selected": np.array([True, False])})
    assert one("x", source).bins("all", EVENTS)[0].tolist() == [0, 0, 2, 0]
    with pytest.raises(AnalysisError, match="NaN or infinite"):
        one("x", write(tmp_path / "b.root", columns))


def test_a_tuple_without_rows_gives_empty_histograms_and_still_checks_names(tmp_path):
    source = write(tmp_path / "t.root", {"mass": np.zeros(0)}, ["s"])
    found = one("mass", source)
    assert found.variations(EVENTS) == ("sUp", "sDown")
    assert not found.processes[EVENTS].bins.any()
    with pytest.raises(AnalysisError, match=r"category 'low'.*Did you mean 'mass'"):
        one("mass", source, {"low": "mas < 1"})


def test_a_tuple_without_final_weights_is_refused(tmp_path):
    with pytest.raises(FormatError, match="no final weights"):
        one("x", write(tmp_path / "t.root", {"x": np.zeros(1)}, normalised=False))


def test_a_dataset_without_a_variation_adds_its_nominal_to_it(tmp_path):
    x, varied = np.array([0.5]), {"weight__puUp": np.array([3.0])}
    inputs = {
        "plain": write(tmp_path / "a.root", {"x": x, "weight": np.array([10.0])}),
        "varied": write(tmp_path / "b.root", {"x": x} | varied, weights=["pu"]),
        "data": write(tmp_path / "c.root", {"x": x}, weights=["pu"], data=True),
    }
    settings = FillSettings({"other": Axis("2 * x", (0.0, 9.0)), "x": Axis("x", EDGES)}, ALL)
    for name, source in inputs.items():
        filled = fill(settings, [source])
        write_split(((settings.variables[n], filled[n]) for n in filled), tmp_path / name)
    plain, other, data = map(Subsample, inputs)
    processes = Composition({"DY": (plain, other), "TT": (plain,), "Data": (data,)})

    merged = add(merge(MergeSettings("x", ("Data",)), processes, lambda name: [tmp_path / name]))

    assert [column[2] for column in merged.bins("all", "DY", "puUp")] == [13, 109]
    assert merged.variations("TT") == merged.variations("Data") == ()
    assert [sums.is_data for sums in merged.processes.values()] == [False, False, True]


def test_two_systematics_cannot_be_given_one_name(tmp_path):
    source = write(tmp_path / "t.root", {"x": np.zeros(1)}, ["jes"], ["pu"])
    with pytest.raises(ConfigError, match="'jes' and 'pu' would both be named 'jes'"):
        fill(FillSettings({"x": Axis("x", EDGES)}, ALL, renamed={"pu": "jes"}), [source])


def test_a_truncated_or_newer_split_file_is_refused(tmp_path, monkeypatch):
    filled = [(Axis("x", EDGES), one("x", write(tmp_path / "t.root", {"x": np.zeros(1)})))]
    with monkeypatch.context() as patch:
        patch.setattr("FLAF.physics.histograms.split_file.FORMAT", 3)
        write_split(filled, tmp_path / "split")
    with pytest.raises(FormatError, match="Update FLAF"):
        read_split(tmp_path / "split", "v")
    (tmp_path / "split").write_bytes((tmp_path / "split").read_bytes()[:-30])
    with pytest.raises(FormatError, match="damaged"):
        read_split(tmp_path / "split", "v")
