from dataclasses import replace

import numpy as np
import pytest
from matplotlib.text import Text

from FLAF.errors import ConfigError
from FLAF.physics.histograms.settings import EVERYTHING, View
from FLAF.physics.plots.colours import root_colour
from FLAF.physics.plots.content import content_of, poisson_interval
from FLAF.physics.plots.figure import cms_style, colours_of
from FLAF.physics.plots.markup import typeset
from FLAF.physics.plots.settings import Heading, PlotSettings, Style, luminosity_label
from FLAF.physics.plots.stack import content_figure, draw_plot
from FLAF.physics.plots.systematic import systematic_figure
from tests.physics.histograms.samples import histograms, sums

MADE = histograms(
    (1, 2, 4),
    Data=sums([0, 12, 30, 0], data=True),
    DY=sums([0, 10, 20, 0], sumw2=[0, 9, 9, 0], aUp=[0, 14, 24, 0], aDown=[0, 10, 20, 0]),
    H=sums([0, 1, 2, 0]),
)
STYLES = Style("Data", "Data", "data"), Style("DY", "_Z", "background"), Style("H", "H", "signal")
SETTINGS = PlotSettings({"all": View()}, STYLES)


def figure_of(made=MADE, **changes):
    with cms_style():
        settings = replace(SETTINGS, **changes)
        return content_figure(content_of(made, "all", settings), settings, "all")


def points(axes):
    return np.asarray(axes.containers[0].lines[0].get_ydata(), float)


def test_the_band_holds_statistics_and_systematics_and_all_is_divided_by_the_width():
    settings = replace(SETTINGS, divide_by_bin_width=True, signal_scale="bkg")
    content = content_of(MADE, "all", settings)
    assert content.prediction.low.tolist() == [7, 8.5]
    assert content.prediction.high.tolist() == [15, 12.5]
    assert content.data.value.tolist() == [12, 15]
    assert (content.signals[0].scale, content.signals[0].values.tolist()) == (10, [10, 10])


def test_data_errors_are_the_published_poisson_intervals():
    band = poisson_interval(np.array([0.0, 1, 10]))
    assert band.low == pytest.approx([0, 0.173, 6.891], abs=1e-3)
    assert band.high == pytest.approx([1.841, 3.300, 14.267], abs=1e-3)


def test_the_figure_shows_the_ratio_and_says_what_it_is():
    made = replace(MADE, notes=("Partial: --dataset $a$",))
    figure = figure_of(made, signal_scale=50, heading=Heading(toys=True))
    assert points(figure.axes[1]).tolist() == [1.2, 1.5]
    texts = {text.get_text() for text in figure.findobj(Text)}
    assert {"Simulated toys", r"Partial: --dataset \$a\$", "_Z", "Stat. + syst."} <= texts
    assert "H \N{MULTIPLICATION SIGN} 50" in texts


def test_blinded_data_changes_no_pixel(tmp_path):
    settings = replace(SETTINGS, views={"all": View(blind=((2, 3),))})
    for count in (30, 3000):
        made = replace(
            MADE, processes=MADE.processes | {"Data": sums([0, 12, count, 0], data=True)}
        )
        draw_plot(made, "all", settings, [tmp_path / f"{count}.png"])
    assert (tmp_path / "30.png").read_bytes() == (tmp_path / "3000.png").read_bytes()
    np.testing.assert_array_equal(points(figure_of(views=settings.views).axes[1]), [1.2, np.nan])


def test_negative_bins_are_within_the_axis_and_have_no_ratio():
    figure = figure_of(replace(MADE, processes=MADE.processes | {"DY": sums([0, -5, 20, 0])}))
    assert figure.axes[0].get_ylim()[0] < -5
    np.testing.assert_array_equal(points(figure.axes[1]), [np.nan, 1.5])


def test_without_data_there_is_no_ratio_panel():
    assert len(figure_of(styles=STYLES[1:]).axes) == 1


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("log", [False, True])
@pytest.mark.parametrize("styles", [STYLES, STYLES[:1], STYLES[2:], ()])
def test_a_plot_with_nothing_to_show_still_has_a_range(styles, log):
    empty = histograms(Data=sums([0] * 4, data=True), DY=sums([0] * 4), H=sums([0] * 4))
    views = {"all": View(blind=EVERYTHING)}
    figure = figure_of(empty, styles=styles, views=views, log_x=log, log_y=log, signal_scale="bkg")
    low, high = figure.axes[0].get_ylim()
    assert 0 <= low < high < np.inf


def test_a_log_axis_that_would_hide_bins_is_refused():
    with pytest.raises(ConfigError, match="use_log_x"):
        figure_of(replace(MADE, edges=np.array([-2.0, -1, 4])), log_x=True)


def test_a_title_that_cannot_be_typeset_is_drawn_as_written(tmp_path):
    targets = [tmp_path / "a.png", tmp_path / "a.pdf"]
    draw_plot(MADE, "all", replace(SETTINGS, x_title=r"$\nosuch{$", y_title="5$ #mu^{"), targets)
    assert [path.read_bytes()[:4] for path in targets] == [b"\x89PNG", b"%PDF"]
    assert typeset(r"$\nosuch{$") == r"\$\nosuch{\$"


@pytest.mark.parametrize(
    ("title", "expected"),
    [
        (r"$m_{\mu\mu}$ [GeV]", r"$m_{\mu\mu}$ [GeV]"),
        ("$m_{#mu#mu}$", r"$m_{\mu \mu }$"),
        ("#DeltaR", r"$\Delta $R"),
        ("p_{T}^{a b}", r"p${}_{T}^{a\ b}$"),
        (r"t#bar{t} $\to$ X", r"t$\bar {t}$ $\to$ X"),
        ("#muons in m_mumu, 5% & $3", r"#muons in m_mumu, 5% & \$3"),
    ],
)
def test_root_markup_and_latex_mix(title, expected):
    assert typeset(title) == expected


def test_root_colours_have_roots_values():
    names = ["kAzure+7", "ROOT.kRed - 4", "kGreen+2", "kOrange", "kGray+1", "867", "kRed+5"]
    values = ["#0099ff", "#ff3333", "#009900", "#ffcc00", "#999999", "#0099ff", None]
    assert [root_colour(name) for name in names] == values
    with pytest.raises(ConfigError, match=r"DY: 'kAzur'.*Did you mean 'kAzure'"):
        colours_of([Style("DY", "", "background", "kAzur")])


@pytest.mark.parametrize("backgrounds", [10, 16, 25])
def test_signal_lines_have_strong_colours_of_their_own_after_many_backgrounds(backgrounds):
    styles = [Style(f"B{n}", "", "background") for n in range(backgrounds)]
    colours = colours_of([*styles, *(Style(f"S{n}", "", "signal") for n in range(6))])
    lines = {colours[f"S{n}"] for n in range(6)}
    assert len(lines) == 6 and lines.isdisjoint(colours[one.process] for one in styles)
    assert all("00" in (line[1:3], line[3:5], line[5:]) for line in lines)


def test_luminosities_add_up_only_at_the_same_energy():
    label = luminosity_label([(59830, 13), (7980, 13.6), (26670, 13.6), (27.4, None)])
    assert label == "59.8 fb$^{-1}$ (13 TeV) + 34.6 fb$^{-1}$ (13.6 TeV) + 27.4 pb$^{-1}$"


def texts_of(figure):
    return {text.get_text(): text for text in figure.findobj(Text)}


def test_a_stacked_signal_is_part_of_the_prediction_and_is_not_scaled():
    styles = (*STYLES[:2], replace(STYLES[2], stacked=True))
    content = content_of(MADE, "all", replace(SETTINGS, styles=styles, signal_scale=50))
    assert [curve.values.tolist() for curve in content.backgrounds] == [[1, 2], [10, 20]]
    assert (content.prediction.value.tolist(), content.signals) == ([11, 22], [])
    figure = figure_of(styles=styles, signal_scale=50)
    assert points(figure.axes[1]) == pytest.approx([12 / 11, 30 / 22])
    assert {"H", "Data / Pred."} <= texts_of(figure).keys()


@pytest.mark.parametrize(
    ("edges", "changes", "title"),
    [
        ((0.1, 0.2, 0.3), {}, "Events"),
        ((1, 2, 4), {}, "Events / bin"),
        ((1, 2, 4), {"divide_by_bin_width": True, "x_title": "$m$ [GeV]"}, "Events / GeV"),
        ((1, 2, 4), {"divide_by_bin_width": True, "x_title": "m (TeV)"}, "Events / TeV"),
        ((1, 2, 4), {"divide_by_bin_width": True, "x_title": "y (jet)"}, "Events / bin width"),
        ((1, 2, 4), {"y_title": "Pairs"}, "Pairs"),
    ],
)
def test_uneven_bins_get_horizontal_bars_and_say_what_the_height_is(edges, changes, title):
    figure = figure_of(replace(MADE, edges=np.array(edges, float)), **changes)
    assert figure.axes[0].get_ylabel() == title
    for axes in figure.axes:
        (drawn,) = axes.containers
        bars = drawn.lines[2][0].get_segments() if drawn.has_xerr else []
        assert [bar[:, 0].tolist() for bar in bars] == ([[1, 2], [2, 4]] if edges[0] == 1 else [])


def test_the_blinded_band_ends_below_the_legend_and_the_caption():
    titles = {"all": "Signal region\n#mu#mu\nthird\nline"}
    figure = figure_of(views={"all": View(blind=((1, 2),))}, titles=titles)
    (band,) = (patch for patch in figure.axes[0].patches if patch.get_zorder() == 0)
    texts = texts_of(figure)
    for text in ("Blinded", "Stat. + syst.", typeset(titles["all"])):
        assert texts[text].get_window_extent().y0 > band.get_window_extent().y1


def test_a_plot_whose_data_is_all_hidden_says_so_and_has_no_ratio_panel():
    figure = figure_of(views={"all": View(blind=EVERYTHING)})
    assert len(figure.axes) == 1
    assert texts_of(figure).keys() & {"Data", "Data blinded"} == {"Data blinded"}


@pytest.mark.parametrize(("log_y", "number", "value"), [(False, "20", 20), (True, "10^{1}", 10)])
def test_a_number_on_the_axis_stands_at_its_value(log_y, number, value):
    main = figure_of(log_y=log_y).axes[0]
    (text,) = (text for text in main.texts if number in text.get_text())
    place = text.get_transform().transform(text.get_position())
    assert main.transData.inverted().transform(place)[1] == pytest.approx(value)


@pytest.mark.parametrize("caption", ["all", "A title that is too long to stand beside the legend"])
def test_a_long_legend_and_the_caption_stay_apart_and_within_the_frame(caption):
    names = [f"A rather long name, number {at}" for at in range(20)]
    made = replace(MADE, processes=dict.fromkeys(names, MADE.processes["H"]))
    styles = tuple(Style(name, name, "background") for name in names)
    figure = figure_of(made, styles=styles, titles={"all": caption})
    assert texts_of(figure)[caption].get_fontsize() > 14
    boxes = [texts_of(figure)[name].get_window_extent() for name in (*names, caption)]
    assert all(figure.axes[0].bbox.contains(*corner) for box in boxes for corner in box.corners())
    assert [box.count_overlaps(boxes) for box in boxes] == [1] * len(boxes)


def test_a_systematic_is_drawn_against_the_nominal():
    with cms_style():
        settings = replace(SETTINGS, styles=STYLES[1:2], systematic="a")
        figure = systematic_figure(MADE, "all", settings)
        absent = systematic_figure(MADE, "all", replace(settings, styles=STYLES[2:]))
    ratios = [patch.get_data().values.tolist() for patch in figure.axes[1].patches[1:]]
    assert ratios == [[1.4, 1.2], [1, 1]]
    assert {"Up (+26.7%)", "Down (+0.0%)"} <= texts_of(figure).keys()
    assert "No variation a here" in texts_of(absent).keys() - texts_of(figure).keys()
