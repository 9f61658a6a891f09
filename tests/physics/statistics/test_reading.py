"""The grammar of a datacard: what is read, and what is refused with its line."""

import boost_histogram as bh
import numpy as np
import pytest
import uproot

from FLAF.physics.statistics.cards.diagnostics import diagnose
from FLAF.physics.statistics.cards.grammar import CardError
from FLAF.physics.statistics.cards.reading import read_card
from FLAF.physics.statistics.model import AutoMCStats, Parameter
from FLAF.physics.statistics.standalone import fit_datacard

COUNTING = """\
imax 2 channels
jmax 1
kmax *
----------
bin          sr   cr
observation  5    40
----------
bin      sr   sr   cr   cr
process  sig  top  sig  top
process  0    1    0    1
rate     2    4    0    38
----------
"""
TEMPLATES = """\
shapes * * shapes.root $CHANNEL/$PROCESS $CHANNEL/$PROCESS_$SYSTEMATIC
shapes sig sr shapes.root sig$MASS sig$MASS_$SYSTEMATIC
shapes * cr FAKE
bin sr cr
observation -1 7
bin sr sr cr
process 0 1 1
process sig top top
rate -1 30 6
"""


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("cards")
    contents = {"sig125": [1, 2], "sr/top": [20, 10], "sr/data_obs": [19, 14]}
    contents |= {"sr/top_jesUp": [22, 9], "sr/top_jesDown": [19, 12], "sr/top_halfUp": [1, 1]}
    contents |= {"sr/top_wideUp": [1, 1, 1], "sr/top_voidUp": [0, 0]}
    contents |= {"spike": [30, 0], "dip": [31, -1], "faint": [0.002, 0.004]}
    with uproot.recreate(folder / "shapes.root") as file:
        for name, values in contents.items():
            # A TH1F, with entries in the flow bins that no fit may count.
            histogram = bh.Histogram(bh.axis.Regular(len(values), 0, 1))
            histogram[...] = [99, *values, 99]
            whole = uproot.to_writable(histogram)
            file[name] = uproot.writing.identify.to_TH1x(
                name,
                "",
                whole.values(flow=True).astype(">f4"),
                1,
                1,
                1,
                1,
                1,
                None,
                whole.member("fXaxis"),
            )
        file["sr/top_mapUp"] = np.histogram2d([1], [1])
    return folder


def read(folder, text, encoding="utf-8", **options):
    (folder / "card.txt").write_bytes(text.encode(encoding))
    return read_card(folder / "card.txt", **options)


def test_each_kind_of_nuisance_reaches_its_processes(folder):
    model = read(
        folder,
        COUNTING
        + """\
        lumi  lnN  1.25  -  1.25  0.9/1.2   from van der Meer scans, 5%
        loose lnU  -     2  -     -
        side  gmN 8  -   0.5  --  0   # a sideband
        all   group = lumi norm
        all   group += side
        norm  rateParam  *r  t?p  2
        norm  param  2  0.25
        free  rateParam  cr  top  1
        free  rateParam  sr  top  1  [0, 5]
        free  flatParam
        """,
    )
    (signal, top), (control,) = (channel.samples for channel in model.channels)
    assert [channel.observed.tolist() for channel in model.channels] == [[5], [40]]
    assert (signal.factors, control.factors) == ({"lumi": (0.8, 1.25)}, {"lumi": (0.9, 1.2)})
    assert (top.rate, top.multipliers, top.factors) == (
        0.5,
        ("side", "norm", "free"),
        {"loose": (0.5, 2)},
    )
    assert set(model.nuisances) == {
        Parameter("lumi"),
        Parameter("loose", "none", range=(-1, 1)),
        Parameter("side", "poisson", 8, range=(0, np.inf)),
        Parameter("norm", "normal", 2, 0.25, (1, 3)),
        Parameter("free", "none", 1, range=(0, 5)),
    }
    assert model.groups == {"all": ("lumi", "norm", "side")}


def test_a_gamma_of_no_events_keeps_a_process_of_rate_zero(folder):
    text = COUNTING.replace("0    38", "0 38").replace("sig  top  sig  top", "sig top qcd top")
    text = text.replace("0    1    0    1", "0 1 2 1").replace("jmax 1", "jmax 2")
    qcd = read(folder, text + "a lnN - - 1.5 -\nside gmN 0 - - 0.3 -\n").channels[1].samples[0]
    assert (qcd.rate, qcd.multipliers, list(qcd.factors)) == (0.3, ("side",), ["a"])


def test_patterns_find_templates_beside_a_counting_channel(folder):
    text = TEMPLATES + "jes shape? 1.25 0.5 1.25\ns* autoMCStats 5 1\n"
    region, control = read(folder, text, mass="125").channels
    signal, top = region.samples
    assert (region.observed.tolist(), signal.values.tolist()) == ([19, 14], [1, 2])
    assert np.array(top.shapes["jes"]).tolist() == [[19, 12], [22, 9]]
    assert (top.shape_scales, top.variances.tolist()) == ({"jes": 0.5}, [20, 10])
    assert signal.factors == control.samples[0].factors == {"jes": (0.8, 1.25)}
    assert (region.mc_statistics, control.mc_statistics) == (AutoMCStats(5, True), None)


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        (COUNTING.replace("\n", "\r\n"), "utf-8-sig"),
        (COUNTING.replace("\n", "\r"), "utf-8"),
        ("# M\xfcller's card\n" + COUNTING.replace("  ", "\t"), "latin-1"),
        (COUNTING.replace("  ", "\xa0").replace("\n", "  # rate 9\n\n  "), "utf-8"),
        ("Combination of a.txt  b.txt\n" + COUNTING.replace("observation", "Observation"), "utf-8"),
    ],
)
def test_a_card_as_people_save_it_gives_the_same_model(folder, text, encoding):
    model = read(folder, text, encoding)
    assert [sample.rate for sample in model.samples] == [2, 4, 38]
    assert [channel.observed.tolist() for channel in model.channels] == [[5], [40]]


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("a shapeN - 1 - 1", "does not implement 'shapeN'"),
        ("a gmM - 0.1 - -", "does not implement 'gmM'"),
        ("a lnn - 1.1 - -", "Did you mean 'lnN'"),
        ("nuisance edit rename a b", "does not implement 'nuisance edit rename'"),
        ("a rateParam sr top (@0*@1) b,c", r"does not implement a rateParam given by '\(@0"),
        ("a rateParam sr top (1-@0) b", "expected one parameter of this card"),
        ("a param 0 1", "only for a rateParam"),
        ("a[nofloat] lnN - 1.1 - -", "does not implement the option"),
        ("* autoMCStats 0 0 2", "hist-mode 2"),
        ("signal autoMCStats 0", "no channel signal"),
        ("a lnN - 1.1 -", "fewer entries than the 4"),
        ("a lnN - 1.1 - - 1.1", "more entries than the 4"),
        ("a lnN - 1,1 - -", "found '1,1'"),
        ("a lnN - nan - -", "found 'nan'"),
        ("a lnN - -0.1 - -", "give a positive number"),
        ("a shape - 1 - -", "in the counting channel sr"),
        ("a gmN 8 - 2 - -", "is not the rate 4"),
        ("a rateParam * tpo 1", "no process tpo"),
        ("a rateParam * top 7 [0,5]", "outside the range"),
        ("r rateParam * top 1", "is the signal strength"),
        ("a group = b", "no nuisance b"),
    ],
)
def test_a_line_that_cannot_be_followed_is_refused_by_number(folder, line, message):
    with pytest.raises(CardError, match=f"card.txt, line 13: .*{message}"):
        read(folder, COUNTING + line)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (COUNTING.replace("kmax *", "kmax 3"), "line 3: kmax is 3, but the card has 0"),
        (COUNTING.replace("imax 2", "imax 1"), "line 1: imax is 1"),
        (COUNTING.replace("kmax *", "a lnN 1.1 - - -"), "line 3: 'a' cannot stand before"),
        ("a param 1 0.1\n" + COUNTING + "a rateParam * top 1", "line 1: 'a' cannot stand before"),
        ("shape * * shapes.root $PROCESS\n" + COUNTING, "line 1: .*Did you mean 'shapes'"),
        (
            COUNTING.replace("bin          sr   cr", "").replace("40", "40\nbin cr sr"),
            "line 7: this bin line must stand before the observation",
        ),
        (COUNTING.replace("4    0", "4"), "line 11: 3 entries"),
        (COUNTING.replace("2    4", "2 0"), "line 11: the channel sr has no background"),
        (COUNTING.replace("0    1    0    1", "2 1 2 1"), "line 11: no signal"),
        (COUNTING.replace("observation  5    40", ""), "no observation for sr"),
        (COUNTING + "a lnN - 2 - -\na lnU 2 - - -", "line 14: an earlier line gives a another"),
        (TEMPLATES.replace("30", "33"), "line 9: the rate of top in sr is 33, but .* sums to 30"),
        (TEMPLATES.replace("-1 7", "30 7"), "line 5: the observation of sr is 30, but .* 33"),
        (TEMPLATES.replace("sig$MASS ", "w:sig "), "line 2: .* RooFit workspace"),
        (TEMPLATES.replace("$MASS ", "$ERA "), r"line 2: \$ERA has no value"),
        (TEMPLATES.replace("shapes.root", "other.root"), "other.root: it does not exist"),
        (TEMPLATES + "half shape - 1 -", "line 10: there is no histogram sr/top_halfDown"),
        (TEMPLATES + "wide shape - 1 -", "line 10: sr/top_wideUp .* needs the bins"),
        (TEMPLATES + "void shape - 1 -", "line 10: .* a positive sum"),
        (TEMPLATES + "map shape - 1 -", "is a TH2D"),
        ("", "no rate line"),
    ],
)
def test_an_inconsistent_card_is_refused(folder, text, message):
    with pytest.raises(CardError, match=message):
        read(folder, text, mass="125")


@pytest.mark.parametrize(
    ("text", "note"),
    [
        (TEMPLATES, None),
        (TEMPLATES + "jse shape? - 1 -", "jse has no effect on top"),
        ("shapes tpo sr shapes.root spike\n" + TEMPLATES, "line 1 has no effect"),
        ("shapes * rs shapes.root spike\n" + TEMPLATES, "line 1 has no effect"),
        ("shapes top sr shapes.root spike\n" + TEMPLATES, "signal but no background in bin 2"),
        ("shapes top sr shapes.root dip\n" + TEMPLATES, "top in sr is negative in bin 2"),
        (
            "shapes top sr shapes.root spike\n" + TEMPLATES.replace("sig$MASS ", "spike "),
            "sr has data in bin 2, where nothing is expected",
        ),
        (
            TEMPLATES.replace("sig$MASS ", "faint ").replace("rate -1", "rate 0.001"),
            "the rate of sig in sr is 0.001, but its histogram sums to 0.006",
        ),
        (COUNTING.replace(" 4 ", " 40 ") + "n rateParam * top 1 [0,5]", None),
        (COUNTING.replace(" 4 ", " 40 ") + "n rateParam sr top 1 [1,1]", None),
        (COUNTING + "n rateParam sr top 1 [0,5]", "cannot tell r and n apart"),
        (COUNTING + "n lnU - 2 - -", "cannot tell r and n apart"),
        (TEMPLATES + "n rateParam * top 1 [0,5]\nm lnU - 2 2", "cannot tell n and m apart"),
    ],
)
def test_what_would_silently_change_a_result_is_noted(folder, text, note):
    model = read(folder, text, mass="125")
    notes = " | ".join((*model.notes, *diagnose(model)))
    assert note in notes if note else not notes


def test_a_fixed_factor_is_no_nuisance_and_a_poor_start_is_noted(folder):
    text = COUNTING.replace("5    40", "92 760") + "k rateParam * * 2 [2,2]\nn rateParam * top 1"
    (folder / "card.txt").write_text(text)
    fit = fit_datacard(folder / "card.txt")
    # 760 = 2 x 38 n, and 92 = 2 x (2 r + 4 n).
    assert list(fit["parameters"]) == ["n"]
    assert (fit["best_fit"], fit["parameters"]["n"]["value"]) == pytest.approx((3, 10), rel=0.005)
    (note,) = fit["notes"]
    assert note.startswith("n is fitted to 10, but the expected significance")


def test_a_rate_parameter_can_be_one_minus_another(folder):
    """The fraction f of 42 events is in cr, and the others are in sr."""
    card = COUNTING.replace("2    4    0    38", "2    42   0    42")
    lines = "g rateParam sr top (1-@0) f\nf rateParam cr top 0.9 [0,1]\n"
    assert read(folder, card + lines).samples[1].norm({"f": 0.9}) == pytest.approx(0.1)
    fit = fit_datacard(folder / "card.txt")
    assert fit["parameters"]["f"]["value"] == pytest.approx(40 / 42, abs=1e-3)
    assert fit["best_fit"] == pytest.approx((5 - 2) / 2, abs=0.02)
