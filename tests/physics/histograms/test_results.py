from dataclasses import replace

import numpy as np
import pytest
import uproot

from FLAF.errors import ConfigError, FormatError, UsageError
from FLAF.physics.histograms.merged_file import read_merged, write_merged
from FLAF.physics.histograms.results import add
from FLAF.physics.histograms.settings import View
from FLAF.physics.histograms.uncertainty import estimate, total
from tests.physics.histograms.samples import histograms, sums

ROW = [1, 2, 4, 8, 16, 32]
FOUR = histograms(np.linspace(0, 0.4, 5), DY=sums(ROW), Data=sums(ROW, data=True))
# Two bins along x and one along y. With the flow bins, the bin (x, y) holds 4 * y + x.
MAP = replace(
    histograms(DY=sums(range(12)), Data=sums(range(12), data=True)),
    y_edges=np.array([5.0, 7]),
    var_list=("a", "b"),
)


def test_the_file_holds_th1d_under_the_agreed_names_and_nothing_else(tmp_path):
    made = histograms(
        DY=sums([1, 2, 3, 4], sumw2=[5, 6, 7, 8], puUp=[0] * 4), Z_jetUp=sums([9] * 4)
    )
    write_merged(replace(made, notes=("Test run",)), tmp_path / "x.root")

    with uproot.open(tmp_path / "x.root") as file:
        assert file.classnames(cycle=False) == {"all": "TDirectory"} | dict.fromkeys(
            ["all/DY", "all/DY_puUp", "all/Z_jetUp"], "TH1D"
        )
        assert file["all/DY"].values(flow=True).tolist() == [1, 2, 3, 4]
        assert file["all/DY"].variances(flow=True).tolist() == [5, 6, 7, 8]
        assert file["all/DY"].to_hist().axes[0].edges.tolist() == [0, 1, 2]
    back = read_merged(tmp_path / "x.root")
    assert {name: back.variations(name) for name in back.processes} == {
        "DY": ("puUp",),
        "Z_jetUp": (),
    }
    assert back.bins("all", "DY", flow=True)[1].tolist() == [5, 6, 7, 8]
    assert back.event_yield("all", "DY") == (10, 26)
    assert (back.shared_events("all", "all"), back.notes) == (14, ("Test run",))


def test_a_slice_is_read_without_parsing_a_histogram_or_touching_the_other_arrays(
    tmp_path, monkeypatch
):
    rows = {name: sums([n, 1, 2, 3], **{f"{name}Up": [0] * 4}) for n, name in enumerate("ABC")}
    write_merged([histograms(**{name: row}) for name, row in rows.items()], tmp_path / "x.root")
    content = bytearray((tmp_path / "x.root").read_bytes())
    content[content.index(b"2/bins_0.npy.zst") + 30] ^= 1
    (tmp_path / "x.root").write_bytes(content)
    monkeypatch.delattr(uproot, "open")

    part = read_merged(tmp_path / "x.root", processes=["B", "absent"], categories=["all"])

    assert list(part.processes) == ["B"]
    assert part.bins("all", "B", flow=True)[0].tolist() == [1, 1, 2, 3]
    assert part.known_variations() == ("AUp", "BUp", "CUp")
    with pytest.raises(FormatError, match="damaged"):
        read_merged(tmp_path / "x.root", processes=["C"])


@pytest.mark.parametrize("made", [FOUR, MAP], ids=["TH1D", "TH2D"])
def test_a_file_that_gained_another_key_still_opens_from_its_histograms(tmp_path, made):
    write_merged(made, tmp_path / "x.root")
    with uproot.update(tmp_path / "x.root") as file:
        file["comment"] = "checked"
    back = read_merged(tmp_path / "x.root")
    assert back.to_hist("all", "DY") == made.to_hist("all", "DY")


def test_a_th2d_has_its_bins_and_statistics_where_root_expects_them(tmp_path):
    write_merged(MAP, tmp_path / "x.root")
    found = uproot.open(tmp_path / "x.root")["all/DY"]
    assert found.values(flow=True).tolist() == [[0, 4, 8], [1, 5, 9], [2, 6, 10], [3, 7, 11]]
    assert [axis.edges().tolist() for axis in found.axes] == [[0, 1, 2], [5, 7]]
    # The two inner bins hold 5 and 6, with their centres at x = 0.5 and 1.5, and y = 6.
    statistics = [found.member(f"fTsumw{name}") for name in ("", "x", "x2", "y", "y2", "xy")]
    assert statistics == [11, 11.5, 14.75, 66, 396, 69]


def test_both_axes_of_a_map_are_folded_and_blinded_flow_hides_its_neighbours():
    assert MAP.shown("all", View()).bins("all", "DY")[0].tolist() == [[27], [39]]
    assert MAP.shown("all", View(overflow="drop")).bins("all", "DY")[0].tolist() == [[5], [6]]
    assert np.isnan(MAP.shown("all", View(y_blind=((8, 9),))).bins("all", "Data")[0]).all()


def test_a_process_named_like_a_variation_of_another_is_refused(tmp_path):
    clash = histograms(DY=sums([0] * 4, puUp=[0] * 4), DY_puUp=sums([0] * 4))
    with pytest.raises(ConfigError, match="'DY' and 'DY_puUp'"):
        write_merged(clash, tmp_path / "x.root")


def test_a_newer_foreign_or_truncated_file_is_refused(tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr("FLAF.physics.histograms.merged_file.FORMAT", 3)
        write_merged(MAP, tmp_path / "x.root")
    with pytest.raises(FormatError, match="Update FLAF"):
        read_merged(tmp_path / "x.root")
    with uproot.recreate(tmp_path / "y.root") as file:
        file["all/DY"] = np.histogram([1.0])
    (tmp_path / "z.root").write_bytes((tmp_path / "x.root").read_bytes()[:700])
    for name in ("y.root", "z.root"):
        with pytest.raises(FormatError, match="not a merged histogram file"):
            read_merged(tmp_path / name)


def test_a_file_whose_histograms_were_changed_is_refused(tmp_path):
    write_merged(FOUR, tmp_path / "x.root")
    with uproot.update(tmp_path / "x.root") as file:
        file["all/Data"] = FOUR.to_hist("all", "Data") * 2
    with pytest.raises(FormatError, match="hadd"):
        read_merged(tmp_path / "x.root")


def test_eras_add_up_although_their_processes_and_variations_differ():
    first = histograms(DY=sums([0, 1, 2, 0], aUp=[0, 3, 4, 0]))
    second = histograms(DY=sums([0, 10, 20, 0], bUp=[0, 30, 40, 0]), TT=sums([0, 5, 5, 0]))
    both = add([first, second])
    assert both.bins("all", "DY", "aUp")[0].tolist() == [13, 24]
    assert both.bins("all", "DY", "bUp")[0].tolist() == [31, 42]
    assert both.bins("all", "TT", "aUp")[0].tolist() == [5, 5]
    with pytest.raises(UsageError, match="Did you mean 'aUp'"):
        both.bins("all", "DY", "aup")


def test_eras_with_other_bins_or_categories_are_not_added():
    row = sums([0] * 4)
    with pytest.raises(ConfigError, match="different bins"):
        add([histograms(DY=row), histograms((0, 1, 3), DY=row)])
    with pytest.raises(ConfigError, match="category 'all'"):
        add([histograms(DY=row), histograms(category="some", DY=row)])


@pytest.mark.parametrize(
    ("view", "expected"),
    [
        (View(), [3, 4, 8, 48]),
        (View(overflow="drop"), [2, 4, 8, 16]),
        (View((0.1, 0.2, 0.3)), [7, 56]),
        (View((0.1, 0.3), "drop"), [12]),
        (View((0.1, 0.3)), [63]),
    ],
)
def test_what_lies_outside_the_shown_bins_is_folded_in_or_dropped(view, expected):
    assert FOUR.shown("all", view).bins("all", "DY", flow=True)[0].tolist() == [0, *expected, 0]


def test_rebinning_never_splits_a_bin():
    with pytest.raises(ConfigError, match=r"0.26 is not an edge.*nearest edge, 0.3,"):
        FOUR.rebinned((0, 0.26, 0.4))


@pytest.mark.parametrize(
    ("view", "hidden"),
    [
        (View(blind=((0.1, 0.2),)), [0, 1, 0, 0]),
        (View(blind=((0.2, 0.3),)), [0, 0, 1, 0]),
        (View(blind=((0.3, 0.4),)), [0, 0, 0, 1]),
        (View(blind=((0.15, 0.21),)), [0, 1, 1, 0]),
        (View((0, 0.2, 0.4), blind=((0.1, 0.2),)), [1, 0]),
        (View(blind=((5, 6),)), [0, 0, 0, 1]),
        (View(overflow="drop", blind=((5, 6),)), [0, 0, 0, 0]),
    ],
)
def test_data_is_hidden_in_every_shown_bin_that_a_blinded_event_could_reach(view, hidden):
    shown = FOUR.shown("all", view)
    assert np.isnan(shown.bins("all", "Data")).tolist() == [hidden, hidden]
    assert np.isnan(shown.event_yield("all", "Data")).all()
    assert np.isfinite(shown.bins("all", "DY")).all()


def test_a_hist_object_keeps_flow_bins_and_variances():
    found = histograms(DY=sums([1, 2, 3, 4], sumw2=[5, 6, 7, 8])).to_hist("all", "DY")
    assert found.values(flow=True).tolist() == [1, 2, 3, 4]
    assert found.variances(flow=True).tolist() == [5, 6, 7, 8]


def test_a_systematic_moves_processes_together_and_systematics_add_in_quadrature():
    made = histograms(
        A=sums([10] * 4, sumw2=9, aUp=[11] * 4, aDown=[8] * 4, bUp=[14] * 4, bDown=[12] * 4),
        B=sums([20] * 4, sumw2=16, aUp=[22] * 4, aDown=[20] * 4),
    )
    both = total(made, ["A", "B"])
    found = estimate(both.variations, both.yields[0] / 4)
    assert (found.value, found.stat, found.up, found.down) == (30, 5, 5, 2)
