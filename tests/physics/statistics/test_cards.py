import json
from dataclasses import replace

import numpy as np
import pyhf
import pytest
import uproot

from FLAF.errors import ConfigError
from FLAF.physics.histograms.eras import Eras
from FLAF.physics.histograms.results import Histograms, Sums
from FLAF.physics.histograms.settings import Overlap, Part, View
from FLAF.physics.statistics.cards.building import build_model
from FLAF.physics.statistics.cards.reading import read_card
from FLAF.physics.statistics.cards.rebinning import populated_edges, supported_bins
from FLAF.physics.statistics.cards.smoothing import smooth
from FLAF.physics.statistics.cards.writing import datacard, workspace, write_shapes
from FLAF.physics.statistics.fitting.likelihood import Likelihood
from FLAF.physics.statistics.fitting.results import complete_fit
from FLAF.physics.statistics.settings import (
    CardSettings,
    ChannelSettings,
    FitSettings,
    FreeNormalisation,
    LogNormal,
    Shape,
)

CATEGORIES = ("low", "high")
SETTINGS = CardSettings(
    "S",
    tuple(
        ChannelSettings((era,), category, "m", View(), ("DY", "TT"), ("Data",))
        for era in ("A", "B")
        for category in CATEGORIES
    ),
)


def sums(nominal, shared=0, is_data=False, overflow=0.0, **variations):
    values = np.array([[0, *row, overflow] for row in (nominal, *variations.values())], float)
    bins = np.stack([np.stack([values, np.abs(values) / 10], axis=-1)] * 2)
    both = np.array([[9, shared], [shared, 9]])
    nans = np.zeros(bins.shape[:2], int)
    return Sums(("", *variations), bins, bins.sum(axis=2), both, nans, is_data)


def inputs(per_object=False, **changes):
    processes = {
        "S": sums([0.1, 1 / 3, 0.2]),
        "DY": sums([30.1, 20.2, 10.3], jesUp=[33, 20, 9], jesDown=[28, 20, 11]),
        "TT": sums([3, 2, 1]),
        "Data": sums([7771, 7772, 7773], is_data=True),
    } | changes
    histograms = Histograms("m", np.arange(4.0), CATEGORIES, processes, per_object)
    return {"m": Eras({"A": histograms, "B": histograms})}


def rows_of(model):
    lines = [line.split() for line in datacard(model, "shapes.root").splitlines()]
    return [line for line in lines if line[0][0] not in "#-"]


def first_channel(**changes):
    model = build_model(SETTINGS, inputs(**changes))
    channel = model.channels[0]
    return channel, {sample.name: sample for sample in channel.samples}, "\n".join(model.notes)


def test_card_shapes_and_workspace_hold_the_same_numbers(tmp_path):
    model = build_model(replace(SETTINGS, blind=False), inputs(TT=sums([3, 2, 1], overflow=0.7)))
    write_shapes(model, tmp_path / "shapes.root")
    rows = rows_of(model)
    assert rows[:3] == [["imax", "4"], ["jmax", "2"], ["kmax", "1"]]
    assert rows[5] == ["observation", *["23316.0"] * 4]
    assert rows[8] == ["process", *"012" * 4]
    assert rows[10:] == [["jes", "shape", *"-1-" * 4], ["*", "autoMCStats", "10"]]
    spec = pyhf.Workspace(workspace(model))
    data = {(c["name"], s["name"]): s["data"] for c in spec["channels"] for s in c["samples"]}
    with uproot.open(tmp_path / "shapes.root") as shapes:
        for channel, process, rate in zip(rows[6][1:], rows[7][1:], rows[9][1:], strict=True):
            shape = shapes[f"{channel}/{process}"]
            assert shape.classname == "TH1D"
            assert float(rate) == shape.values(flow=True).sum()
            assert shape.values().tolist() == data[channel, process]
        assert shapes["high_B/TT"].values().tolist() == [3, 2, 1.7]
        assert shapes["high_B/TT"].variances() == pytest.approx([0.3, 0.2, 0.17])
        assert shapes["low_A/DY_jesUp"].values().tolist() == [33, 20, 9]
        assert shapes["low_A/data_obs"].values().tolist() == [7771, 7772, 7773]
    fitted = spec.model()
    parameters = fitted.config.suggested_init()
    parameters[fitted.config.par_slice("jes").start] = -1
    parameters[fitted.config.poi_index] = 1
    assert fitted.expected_actualdata(parameters)[:3] == pytest.approx([31.1, 22 + 1 / 3, 12.9])


def test_a_blind_model_is_the_same_whatever_the_data():
    model = build_model(SETTINGS, inputs())
    other = build_model(SETTINGS, inputs(Data=sums([1, 2, 3], is_data=True)))
    assert model.channels[0].observed == pytest.approx([33.1, 22.2, 11.3])
    assert datacard(model, "s") == datacard(other, "s")
    assert json.dumps(workspace(model)) == json.dumps(workspace(other))


def test_blinded_bins_cannot_be_fitted():
    channel = replace(SETTINGS.channels[0], view=View(blind=((1, 2),)))
    with pytest.raises(ConfigError, match="blinded or absent"):
        build_model(replace(SETTINGS, channels=(channel,), blind=False), inputs())


def test_nuisances_follow_processes_categories_and_the_correlation_of_eras():
    settings = replace(
        SETTINGS,
        correlate_eras=False,
        lnN={
            "lumi": LogNormal(by_era={"A": 1.01, "B": 1.02}, processes=("S",)),
            "xs": LogNormal(
                by_process={"DY": 1.1, "TT": (0.9, 1.2)}, categories=("low",), correlate_eras=True
            ),
        },
    )
    rows = {row[0]: " ".join(row[1:]) for row in rows_of(build_model(settings, inputs()))[10:-1]}
    assert rows == {
        "lumi_A": "lnN 1.01 - - 1.01 - - - - - - - -",
        "lumi_B": "lnN - - - - - - 1.02 - - 1.02 - -",
        "xs": "lnN - 1.1 0.9/1.2 - - - - 1.1 0.9/1.2 - - -",
        "jes_A": "shape - 1 - - 1 - - - - - - -",
        "jes_B": "shape - - - - - - - 1 - - 1 -",
    }
    unused = replace(SETTINGS, shapes={"jes": Shape(use=False)}, mc_statistics=False)
    assert rows_of(build_model(unused, inputs()))[10:] == []


def test_bins_without_background_are_joined_before_shared_eras_are_added():
    sparse = {"DY": sums([30, 0, 10]), "TT": sums([3, 0, 1])}
    merged = {
        era: inputs(S=sums(signal), **sparse)["m"].merged[era]
        for era, signal in (("A", [0, 10, 0]), ("B", [0, 0, 90]))
    }
    eras = Eras(merged, overlaps=(Overlap(Part("A", "S"), Part("B", "S")),))
    settings = replace(SETTINGS, channels=(replace(SETTINGS.channels[0], eras=("A", "B")),))
    (channel,) = build_model(settings, {"m": eras}).channels
    assert channel.edges.tolist() == [0, 1, 3]
    assert channel.samples[0].variances == pytest.approx([0, (1 + 3) ** 2])


def summed_without(*processes):
    whole = inputs()["m"].merged["A"]
    kept = {name: one for name, one in whole.processes.items() if name not in processes}
    settings = replace(SETTINGS, channels=(replace(SETTINGS.channels[0], eras=("A", "B")),))
    return build_model(settings, {"m": Eras({"A": whole, "B": replace(whole, processes=kept)})})


def test_a_sum_of_eras_does_not_hide_that_one_lacks_the_backgrounds_or_the_signal():
    with pytest.raises(ConfigError, match="'low' of B expects signal but no background"):
        summed_without("DY", "TT")
    assert "low_A_B: S has no dataset in B" in summed_without("S").notes


def test_in_a_sum_of_eras_each_nuisance_moves_only_its_own_share():
    late = inputs(DY=sums([90.3, 60.6, 30.9], jesUp=[91, 62, 33], jesDown=[89, 59, 30]))
    merged = {"A": inputs()["m"].merged["A"], "B": late["m"].merged["B"]}
    eras = Eras(merged, overlaps=(Overlap(Part("A", "DY"), Part("B", "DY")),))
    settings = replace(
        SETTINGS,
        channels=(replace(SETTINGS.channels[0], eras=("A", "B")),),
        blind=False,
        correlate_eras=False,
        lnN={
            "lumi": LogNormal(by_era={"A": 1.04, "B": (0.98, 1.02)}),
            "trigger": LogNormal(by_era={"A": 1.08, "B": 1}, correlate_eras=True),
            "xs": LogNormal(1.1, correlate_eras=True),
        },
    )
    (channel,) = build_model(settings, {"m": eras}).channels
    assert (channel.name, channel.observed.tolist()) == ("low_A_B", [15542, 15544, 15546])
    _, drell_yan, top = channel.samples
    assert drell_yan.variances == pytest.approx(np.array([3.01, 2.02, 1.03]) * (1 + 3**0.5) ** 2)
    assert top.variances == pytest.approx([0.6, 0.4, 0.2])
    assert drell_yan.shapes["jes_A"][1] == pytest.approx([33 + 90.3, 20 + 60.6, 9 + 30.9])
    assert drell_yan.shapes["jes_B"][0] == pytest.approx([30.1 + 89, 20.2 + 59, 10.3 + 30])
    ups = {name: up for name, (_, up) in drell_yan.factors.items()}
    assert ups == pytest.approx({"lumi_A": 1.01, "lumi_B": 1.015, "trigger": 1.02, "xs": 1.1})
    assert drell_yan.factors["lumi_B"][0] == pytest.approx(0.985)


def test_a_negative_bin_is_repaired_at_constant_integral_and_reported():
    _, samples, notes = first_channel(TT=sums([3, -1, 1], aUp=[-1, 2, 2], aDown=[-1, 0, 0]))
    assert samples["TT"].values.tolist() == [2.25, 0, 0.75]
    down, up = samples["TT"].shapes["a"]
    assert (up.tolist(), down.sum()) == ([0, 1.5, 1.5], pytest.approx(0.003))
    assert "low_A: TT: negative bins set to zero, keeping the integral: 2 (-1)" in notes
    assert "aDown sums to -1" in notes


def test_empty_processes_are_left_out_and_bins_without_background_joined():
    channel, samples, notes = first_channel(DY=sums([5, 4, 0]), TT=sums([0, 0, 0]))
    assert channel.edges.tolist() == [0, 1, 3]
    assert list(samples) == ["S", "DY"]
    assert samples["S"].values == pytest.approx([0.1, 1 / 3 + 0.2])
    assert "TT left out" in notes
    assert "edges removed: 2" in notes


@pytest.mark.parametrize(
    ("background", "starts"),
    [([0, 0, 1, 1], [0, 3]), ([5, 1, -2, 0], [0]), ([1, -1, 3, 1], [0, 1, 3]), ([1], [0])],
)
def test_every_group_of_bins_has_background(background, starts):
    assert supported_bins(np.array(background, float)) == starts


@pytest.mark.parametrize(
    ("options", "changes", "message"),
    [
        ({}, {"TT": sums([3, 2, 1], shared=1)}, "'low' and 'high' share events in A"),
        ({}, {"per_object": True}, "several values per event"),
        ({"lnN": {"jes": LogNormal(1.1)}}, {}, "lnN 'jes' and the shape 'jes' would both"),
        (
            {"lnN": {"a": LogNormal(1.1, correlate_eras=False), "a_B": LogNormal(1.1)}},
            {},
            "both be the nuisance 'a_B'",
        ),
        ({"lnN": {"two words": LogNormal(1.1)}}, {}, "cannot name a nuisance"),
        ({"lnN": {"r": LogNormal(1.1)}}, {}, "cannot name a nuisance"),
        ({"shapes": {"jess": Shape()}}, {}, "Did you mean 'jes'"),
        ({}, {"S": sums([0, 0, 0])}, "no positive yield in any channel"),
        ({}, {"DY": sums([0, 0, 0]), "TT": sums([0, -1, 0])}, "signal but no background"),
    ],
)
def test_a_model_that_would_mislead_is_refused(options, changes, message):
    with pytest.raises(ConfigError, match=message):
        build_model(replace(SETTINGS, **options), inputs(**changes))


@pytest.mark.parametrize(
    "arguments",
    [(0.05,), ((-0.05, 0.05),), ((0.04, 0.05),), (float("nan"),), (), (1.1, {"DY": 1.2})],
)
def test_an_lnn_that_is_not_one_factor_is_refused(arguments):
    with pytest.raises(ConfigError, match=r"expected a factor|exactly one"):
        LogNormal(*arguments)


def written_and_read(settings, folder, **changes):
    model = build_model(settings, inputs(**changes))
    (folder / "card.txt").write_text(datacard(model, "shapes.root"))
    write_shapes(model, folder / "shapes.root")
    return read_card(folder / "card.txt")


def test_a_written_card_is_read_back_with_its_numbers_and_stays_blind(tmp_path):
    settings = replace(SETTINGS, lnN={"xs": LogNormal((0.9, 1.2), processes=("TT",))})
    model = written_and_read(settings, tmp_path)
    signal, drell_yan, top = model.channels[3].samples
    assert model.blind and model.channels[3].mc_statistics.threshold == 10
    assert signal.is_signal and signal.values.tolist() == [0.1, 1 / 3, 0.2]
    assert np.array(drell_yan.shapes["jes"]) == pytest.approx(np.array([[28, 20, 11], [33, 20, 9]]))
    assert top.factors == {"xs": (0.9, 1.2)} and top.variances == pytest.approx([0.3, 0.2, 0.1])


@pytest.mark.parametrize(
    ("options", "names"),
    [
        ({}, ["n", "n", "n", "n"]),
        ({"correlate_eras": False}, ["n_A", "n_A", "n_B", "n_B"]),
        ({"correlate_categories": False}, ["n_low", "n_high", "n_low", "n_high"]),
        ({"categories": ("high",), "eras": ("B",)}, ["", "", "", "n"]),
    ],
)
def test_a_free_normalisation_follows_processes_categories_and_eras(tmp_path, options, names):
    free = {"n": FreeNormalisation(("TT",), range=(0.5, 3), **options)}
    model = written_and_read(replace(SETTINGS, free_normalisations=free), tmp_path)
    found = [["".join(s.multipliers) for s in channel.samples] for channel in model.channels]
    assert found == [["", "", name] for name in names]
    assert {p.range for p in model.nuisances if p.constraint == "none"} == {(0.5, 3)}
    exported = pyhf.Workspace(workspace(model)).model().config
    assert exported.suggested_bounds()[exported.par_slice(names[-1]).start] == [0.5, 3]


def test_a_free_normalisation_of_half_a_summed_channel_is_refused():
    settings = replace(
        SETTINGS,
        channels=(replace(SETTINGS.channels[0], eras=("A", "B")),),
        free_normalisations={"n": FreeNormalisation(("TT",), eras=("A",))},
    )
    with pytest.raises(ConfigError, match="List all or none"):
        build_model(settings, inputs())


def test_a_group_holds_each_era_of_its_nuisances_and_a_slip_is_noted(tmp_path):
    settings = replace(SETTINGS, correlate_eras=False, groups={"jets": ("jes", "jer*")})
    assert written_and_read(settings, tmp_path).groups == {"jets": ("jes_A", "jes_B")}
    assert "names jer*, which is no nuisance" in (tmp_path / "card.txt").read_text()


def test_a_group_holds_each_category_of_a_free_normalisation():
    free = FreeNormalisation(SETTINGS.channels[0].backgrounds[:1], (), (), False, False)
    settings = replace(SETTINGS, free_normalisations={"n": free}, groups={"free": ("n",)})
    members = build_model(settings, inputs()).groups["free"]
    assert sorted(members) == ["n_high_A", "n_high_B", "n_low_A", "n_low_B"]


def test_automatic_bins_have_enough_simulated_background_whatever_the_data():
    # The background has 331, 222 and 113 effective events.
    settings = replace(SETTINGS, blind=False, min_effective_events={"high": 200})
    for data in ([9, 0, 0], [0, 0, 999]):
        low, high, *_ = build_model(settings, inputs(Data=sums(data, is_data=True))).channels
        assert (low.edges.tolist(), high.edges.tolist()) == ([0, 1, 2, 3], [0, 1, 3])
        assert high.observed.tolist() == [data[0], data[2]]


@pytest.mark.parametrize(
    ("counts", "edges"),
    [
        ([[50, 20, 6, 3, 1]], [0, 1, 2, 5]),
        ([[2, 3, 40, 10, 10]], [0, 3, 4, 5]),
        ([[1, 1, 1, 1, 1]], [0, 5]),
        ([[50, 50, 50, 50, 50], [10, 10, 10, 5, 5], [0, 0, 0, 0, 0]], [0, 1, 2, 3, 5]),
    ],
)
def test_bins_are_joined_from_the_top_until_every_era_has_ten_events(counts, edges):
    each = [(np.arange(6.0), 0.3 * np.array(one), 0.09 * np.array(one)) for one in counts]
    assert populated_edges(each, 10).tolist() == edges


def test_smoothing_removes_noise_and_keeps_the_trend_and_the_integral():
    nominal, trend = np.full(40, 1000.0), 1 + 0.05 * np.linspace(-1, 1, 40)
    noisy = nominal * trend + np.random.default_rng(1).normal(0, 15, (50, 40))
    smoothed = smooth(nominal, nominal, noisy)
    assert smoothed.sum(axis=1) == pytest.approx(noisy.sum(axis=1))
    assert np.std(smoothed - nominal * trend) < 5


def test_smoothing_keeps_the_shift_of_a_narrow_peak():
    x = np.arange(20.0)
    nominal, shifted = (500 + 1e4 * np.exp(-((x - at) ** 2) / 2) for at in (10, 10.3))
    (smoothed,) = smooth(nominal, nominal, shifted[None])
    assert np.abs(smoothed - shifted).max() < 0.05 * np.abs(shifted - nominal).max()


def test_a_noisy_variation_is_noted_and_smoothing_ends_that():
    rng, flat, slope = np.random.default_rng(2), np.full(30, 900.0), np.linspace(-30, 30, 30)
    variations = {f"noise{way}": flat + rng.normal(0, 8, 30) for way in ("Up", "Down")}
    variations |= {"slopeUp": flat + slope, "slopeDown": flat - slope}
    processes = {"S": sums(flat / 100), "DY": sums(flat, **variations), "TT": sums(flat / 9)}
    histograms = Histograms("m", np.arange(31.0), CATEGORIES, processes, False)
    merged = {"m": Eras({"A": histograms, "B": histograms})}
    (note,) = build_model(SETTINGS, merged).notes
    assert note.startswith("noise: its change of shape is mostly noise")
    smoothed = build_model(replace(SETTINGS, shapes={"noise": Shape(smooth=True)}), merged)
    assert smoothed.notes == ("the variations of noise are smoothed",)


def top_with(nominal, varied, shape, variance_ratio=1, events=None, **axes):
    """Returns the model of one channel, whose TT has the systematic `model` with `varied` as Up."""
    top = sums(nominal, modelUp=varied, modelDown=2 * nominal - varied)
    top.bins[..., 1] = np.outer([1, variance_ratio, variance_ratio], np.pad(nominal, 1))
    processes = {"S": sums(nominal / 100), "TT": top}
    edges, y_edges = axes.get("x", np.arange(len(nominal) + 1.0)), axes.get("y")
    if axes:
        for name, one in processes.items():
            cells = one.bins[:, :, 1:-1].reshape(2, -1, len(y_edges) - 1, len(edges) - 1, 2)
            cells = np.pad(cells, [(0, 0), (0, 0), (1, 1), (1, 1), (0, 0)])
            processes[name] = replace(one, bins=cells.reshape(*one.bins.shape[:2], -1, 2))
    histograms = Histograms("m", edges, CATEGORIES, processes, y_edges=y_edges)
    channel = ChannelSettings(("A",), "low", "m", View(), ("TT",))
    settings = CardSettings("S", (channel,), shapes={"model": shape})
    settings = replace(settings, min_effective_events={"low": events} if events else {})
    return build_model(settings, {"m": Eras({"A": histograms})})


@pytest.mark.parametrize("empty", [[], [3, 8]], ids=["whole", "joined bins"])
def test_smoothing_a_two_dimensional_variable_keeps_its_trend_along_x(empty):
    nominal, trend = np.full(32, 1000.0), np.tile(np.linspace(-0.04, 0.04, 4), 8)
    nominal[empty] = 0
    varied = nominal * (1 + trend + np.random.default_rng(3).normal(0, 0.02, 32))
    axes = {"x": np.arange(5.0), "y": np.arange(9.0)}
    _, top = top_with(nominal, varied, Shape(smooth=True), **axes).samples
    found, truth = top.shapes["model"][1] / top.values - 1, np.delete(trend, empty)
    assert found @ truth / (truth @ truth) == pytest.approx(1, abs=0.25)
    assert np.std(found - truth) < 0.013


@pytest.mark.parametrize(
    ("events", "edges"), [(None, [0, 1, 3, 4, 5, 6, 7, 8, 12]), (10, [0, 1, 3, 6, 7, 12])]
)
def test_bins_of_two_dimensions_are_joined_within_their_row(events, edges):
    nominal = np.array([[50.0, 20, 0], [4, 30, 2], [40, 20, 3], [0, 0, 0]]).ravel()
    axes = {"x": np.arange(4.0), "y": np.arange(5.0)}
    (channel,) = top_with(nominal, nominal, Shape(), events=events, **axes).channels
    assert channel.edges.tolist() == edges


def test_a_trend_along_x_is_not_taken_for_noise():
    nominal = np.full(32, 1000.0)
    varied = nominal * (1 + np.tile(np.linspace(-0.03, 0.03, 4), 8))
    assert top_with(nominal, varied, Shape(), x=np.arange(5.0), y=np.arange(9.0)).notes == ()


def test_the_noise_of_a_small_alternative_sample_is_noted_and_smoothed():
    nominal = np.full(30, 1000.0)
    varied = nominal + np.random.default_rng(4).normal(0, np.sqrt(11 * nominal))
    (note,) = top_with(nominal, varied, Shape(), variance_ratio=10).notes
    assert note.startswith("model: its change of shape is mostly noise")
    model = top_with(nominal, varied, Shape(smooth=True), variance_ratio=10)
    assert np.std(model.samples[1].shapes["model"][1]) < np.std(varied) / 3
    assert model.notes == ("the variations of model are smoothed",)
    # In a large sample the same changes are real.
    model = top_with(nominal, varied, Shape(smooth=True))
    assert model.samples[1].shapes["model"][1] == pytest.approx(varied)
    assert "smoothed, except for TT in low_A" in model.notes[0]


def test_a_signal_of_few_simulated_events_is_noted():
    assert "signal has only 25.3 effective simulated events" in first_channel()[2]
    assert "signal has only" not in first_channel(S=sums([1, 2, 3]))[2]


def test_few_events_in_the_sensitive_bins_are_noted():
    rare = {"S": sums([0, 0, 2]), "DY": sums([30, 20, 0.2]), "TT": sums([3, 2, 0.1])}
    assert "asymptotic limits and significances are unreliable" in first_channel(**rare)[2]
    assert "asymptotic" not in first_channel()[2]


@pytest.mark.parametrize(
    ("narrow", "wide", "background"),
    [((0, 1, 2, 3), [0, 1, 2, 4], [50, 50, 55]), ((1, 2, 3, 4), [0, 3, 4], [105, 50])],
)
def test_automatic_binning_loses_no_event_of_an_era_with_a_wider_range(narrow, wide, background):
    processes = {"S": sums([1, 1, 1, 9]), "DY": sums([50, 50, 5, 50])}
    histograms = Histograms("m", np.arange(5.0), CATEGORIES, processes)
    views = {"A": View(narrow), "B": View()}
    channels = tuple(ChannelSettings((e,), "low", "m", v, ("DY",)) for e, v in views.items())
    settings = CardSettings("S", channels, min_effective_events={"low": 200})
    model = build_model(settings, {"m": Eras({"A": histograms, "B": histograms})})
    first, second = model.channels
    assert first.edges.tolist() == [narrow[0], *wide[1:-1], narrow[-1]]
    assert second.edges.tolist() == wide and second.samples[1].values.tolist() == background
    assert [sample.rate for sample in model.samples] == [12, 155] * 2

    both = {"low": [first.name, second.name]}
    fit = complete_fit(Likelihood(model), FitSettings(impacts=False, toys=0), sums=both)
    assert fit.channels["low"].prefit["DY"].bins == pytest.approx(2 * np.array(background))
