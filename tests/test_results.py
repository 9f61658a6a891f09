import json
import re
import shutil

import awkward as ak
import numpy as np
import pytest

import FLAF
from FLAF.errors import StorageError, StorageUnavailable, UsageError
from FLAF.registry.options import Choices
from FLAF.results import NotCurrent
from FLAF.status import reading
from tests.services.analyses import ERAS, Analysis, copy_dimuon
from tests.services.in_process import made_by
from tests.services.pages import DOCS

ERA = "Run2_2018"
PAGE = (DOCS / "results.md").read_text()
*SNIPPETS, LIMIT_SNIPPET = re.findall(r"^```python\n(.*?)^```", PAGE, re.M | re.S)
EDGES = [-np.inf, *range(60, 125, 5), np.inf]


@pytest.fixture(scope="module")
def original(shared, tmp_path_factory):
    analysis = copy_dimuon(shared, tmp_path_factory.mktemp("results"))
    made_by(analysis, "YieldTableTask", ERAS)
    return analysis


@pytest.fixture
def tabled(original, tmp_path):
    shutil.copytree(original.root.parent, tmp_path / "copy")
    return Analysis(tmp_path / "copy/dimuon")


def opened(analysis, **options):
    return FLAF.open_results("v1", analysis=analysis.root, **options)


def expected(analysis, name, era=ERA, key="sumw"):
    return np.array(
        json.loads((analysis.root / "expected.json").read_text())[era]["m_mumu"][name][key]
    )


def filled(events):
    mass, weight = np.asarray(events.m_mumu), np.asarray(events.weight)
    return pytest.approx(np.histogram(mass, EDGES, weights=weight)[0], rel=1e-5)


def blind(analysis):
    analysis.edit("config/plot/histograms.yaml", '"12|60:120"', '"12|60:120"\n  blind: [85, 95]')


def test_the_manuals_snippets_give_the_independent_values(original, monkeypatch):
    monkeypatch.delenv("ANALYSIS_PATH", raising=False)
    monkeypatch.chdir(original.root / "config")
    before, names = original.outputs("."), {}
    exec("".join(SNIPPETS), names)

    on_z = expected(original, "on_z/DY")
    assert expected(original, "inclusive/DY") == filled(names["events"])
    assert names["expected_on_z"] == pytest.approx(on_z.sum(), rel=1e-5)
    assert expected(original, "inclusive/DY_muon_scaleUp") == filled(names["shifted"])
    for key, found in (("sumw", "values"), ("sumw2", "variances")):
        wanted = sum(expected(original, f"on_z/{name}", key=key) for name in ("DY", "TT"))
        assert getattr(names["background"], found)(flow=True) == pytest.approx(wanted, rel=1e-5)
    wanted = sum(expected(original, "on_z/DY_pileupUp", era) for era in ERAS.split(","))
    assert names["both_eras"]["on_z"]["DY"].values(flow=True) == pytest.approx(wanted, rel=1e-5)
    assert names["cell"].value == pytest.approx(on_z.sum(), rel=1e-5)
    assert names["cell"].events == len(names["on_z"])
    assert names["flow"].events >= len(names["events"]) > 0
    assert original.outputs(".") == before


def test_the_example_gives_its_blind_limit_and_the_columns_of_its_friends(demo):
    results = FLAF.open_results("demo", analysis=demo.root)
    names = {"results": results}
    exec(LIMIT_SNIPPET, names)
    (table,) = demo.store.glob("Limits/*/limits.csv")
    assert names["median"] == float(table.read_text().splitlines()[1].split(",")[3])
    assert names["observed"] is None

    events = results.tuples("Run3_2022", "DY", ["bdt", "angles_cos_theta"], shift="CMS_scale_mUp")
    scores = results.histograms("Run3_2022", "bdt", shift="CMS_scale_mUp")
    high = sum(scores[f"{region}_high_score"]["DY"].sum(flow=True).value for region in ("SR", "CR"))
    assert ak.sum(events.weight[events.bdt > 0.65]) == pytest.approx(high)
    assert 0.5 < ak.max(abs(events.angles_cos_theta)) <= 1


def test_every_process_and_variation_fills_its_expected_histogram(original):
    results = opened(original)
    for era, histograms in json.loads((original.root / "expected.json").read_text()).items():
        for name, wanted in histograms["m_mumu"].items():
            if name.startswith("inclusive/"):
                process, _, shift = name.removeprefix("inclusive/").partition("_")
                events = results.tuples(era, process, "m_mumu", shift=shift)
                assert wanted["sumw"] == filled(events), (era, name)


def test_a_dataset_is_read_alone_and_duplicates_are_in_one_only(original):
    results = opened(original)
    first, second = (
        results.tuples(ERA, f"{name}Muon_Run2018A", "event", shift="pileupUp")
        for name in ("Single", "Double")
    )
    assert sorted([len(first), len(second)]) == [0, expected(original, "inclusive/Data").sum()]


def test_tuples_follow_the_names_and_processes_of_weights_yaml(tabled):
    tabled.write("config/weights.yaml", 'norm: {pileup: {name: "CMS_pu{}", processes: [TT]}}')
    results = opened(tabled)
    for process, name in (("TT", "inclusive/TT_pileupUp"), ("DY", "inclusive/DY")):
        for shift in ("CMS_puUp", "pileupUp"):
            events = results.tuples(ERA, process, "m_mumu", shift=shift)
            assert expected(tabled, name) == filled(events)


def test_a_stale_result_is_refused_with_the_change_and_read_only_on_request(tabled):
    results = opened(tabled)
    tabled.edit("config/global.yaml", "muon_min_pt: 20", "muon_min_pt: 25")
    with pytest.raises(NotCurrent) as refusal:
        results.histograms(ERA, "m_mumu")
    assert f"\n{refusal.value}\n" in PAGE
    for call in (lambda: results.tuples(ERA, "DY", []), lambda: results.yields(ERA)):
        with pytest.raises(NotCurrent, match="muon_min_pt"):
            call()
    with pytest.warns(UserWarning, match="not current.*muon_min_pt"):
        old = opened(tabled, allow_stale=True).histograms(ERA, "m_mumu")["on_z"]["DY"]
    assert old.values(flow=True) == pytest.approx(expected(tabled, "on_z/DY"), rel=1e-5)


def test_the_warning_about_a_stale_table_points_at_the_callers_line(tabled):
    tabled.edit("config/global.yaml", "muon_min_pt: 20", "muon_min_pt: 25")
    with pytest.warns(UserWarning, match="tables of .* not current") as caught:
        opened(tabled, allow_stale=True).yields(ERA)
    assert [one.filename for one in caught if "not current" in str(one.message)] == [__file__]


def test_a_process_that_lacks_a_file_is_refused_even_if_stale_results_are_allowed(tabled):
    (tabled.root / f"output/v1/AnaTuples/{ERA}/SingleMuon_Run2018A/anaTuple_0.root").unlink()
    with pytest.raises(NotCurrent, match=r"1 missing of 4.*deleted.*Run HistTupleProducerTask\.$"):
        opened(tabled, allow_stale=True).tuples(ERA, "Data", [])


def test_what_rests_on_accepted_units_is_read_with_a_warning(tabled):
    tabled.be_impatient(stale_limit_hours=0)
    tabled.edit("config/global.yaml", "muon_min_pt: 20", "muon_min_pt: 21")
    made_by(tabled, "AnaTupleFileTask", choices=Choices(accept_stale=True))
    with pytest.warns(UserWarning, match="rest on 2 stale unit.*AnaTupleFileTask Run2_2018 DYto2L"):
        events = opened(tabled).tuples(ERA, "DY", "m_mumu")
    assert expected(tabled, "inclusive/DY") == filled(events)


def test_blinding_hides_data_everywhere_as_soon_as_it_is_configured(tabled):
    results = opened(tabled, allow_stale=True)
    blind(tabled)
    whole = expected(tabled, "inclusive/Data")
    data = results.histograms(ERA, "m_mumu")["inclusive"]["Data"].values(flow=True)
    np.testing.assert_array_equal(data, np.where(np.isin(range(14), (6, 7)), np.nan, whole))
    shown = results.histograms(ERA, "m_mumu", unblind=True)["inclusive"]["Data"]
    assert list(shown.values(flow=True)) == list(whole)

    with pytest.raises(UsageError, match=r"blinds m_mumu.*unblind=True"):
        results.tuples(ERA, "Data", "mu1_pt")
    assert whole == filled(results.tuples(ERA, "Data", "m_mumu", unblind=True))

    with pytest.raises(NotCurrent, match="now blinded"):
        results.yields(ERA)
    made_by(tabled, "YieldTableTask")
    assert results.yields(ERA).rows["Data"]["on_z"].value is None


def test_histograms_as_plotted_are_rebinned_and_folded(tabled):
    tabled.edit(
        "config/plot/histograms.yaml", '"12|60:120"', '"12|60:120"\n  x_rebin: [70, 90, 110]'
    )
    found = opened(tabled).histograms(ERA, "m_mumu", as_plotted=True)["inclusive"]["DY"]
    fine = expected(tabled, "inclusive/DY")
    assert list(found.axes[0].edges) == [70, 90, 110]
    assert found.values(flow=True) == pytest.approx(
        [0, fine[:7].sum(), fine[7:].sum(), 0], rel=1e-5
    )


@pytest.mark.parametrize(
    ("call", "meant"),
    [
        (lambda r: FLAF.open_results("v11", analysis=r.analysis), "v1"),
        (lambda r: r.yields("Run2_2019"), ERA),
        (lambda r: r.tuples(ERA, "DYto2l", []), "DYto2L"),
        (lambda r: r.tuples(ERA, "DY", ["m_mum"]), "m_mumu"),
        (lambda r: r.tuples(ERA, "DY", [], shift="pileupup"), "pileupUp"),
        (lambda r: r.histograms(ERA, "m_mumu", shift="pilupUp"), "pileupUp"),
        (lambda r: r.histograms(ERA, "m_mum"), "m_mumu"),
    ],
)
def test_a_misspelt_name_is_refused_with_the_nearest_one(original, call, meant):
    with pytest.raises(FLAF.FlafError, match=f"Did you mean '{meant}'"):
        call(opened(original))


def test_a_result_that_a_job_replaces_while_it_is_read_is_refused(tabled, monkeypatch):
    confirm = reading.confirm_unchanged

    def withdrawn_first(plan, units):
        for receipt in (tabled.root / f"output/v1/Hists_merged/{ERA}/m_mumu").glob(".*"):
            receipt.unlink()
        confirm(plan, units)

    monkeypatch.setattr(reading, "confirm_unchanged", withdrawn_first)
    with pytest.raises(StorageError, match="being remade"):
        opened(tabled).histograms(ERA, "m_mumu")


def test_results_are_read_from_a_server_and_a_silent_one_is_not_taken_for_empty(tabled, webdav):
    shutil.move(tabled.root / "output", webdav.folder / "store")
    tabled.append("config/user_custom.yaml", f"fs_default: {webdav.url}store")
    results, wanted = opened(tabled), expected(tabled, "inclusive/DY")
    assert wanted == filled(results.tuples(ERA, "DY", "m_mumu"))
    found = results.histograms(ERA, "m_mumu")["inclusive"]["DY"]
    assert found.values(flow=True) == pytest.approx(wanted, rel=1e-5)
    assert results.yields(ERA).rows["DY"]["inclusive"].value == pytest.approx(
        wanted.sum(), rel=1e-5
    )
    webdav.stop()
    with pytest.raises(StorageUnavailable, match="cannot be checked"):
        results.yields(ERA)
