"""The histogram, plot and table steps on a real analysis, with each unit run by the worker."""

import io
import json
import re
import shutil
from pathlib import Path

import numpy as np
import pytest
import uproot

from FLAF.engine.core.freshness import Freshness
from FLAF.engine.core.graph import closure
from FLAF.engine.records.manifest import Manifest
from FLAF.engine.runner.shell import spec_of
from FLAF.engine.runner.worker import run_job
from FLAF.errors import ConfigError
from FLAF.physics.histograms.merged_file import read_merged
from FLAF.steps.planning.plan import Plan, Request

ERAS = ("Run2_2018", "Run3_2022")
BOTH = "+".join(ERAS)
FILL, MERGE, PLOT = "HistFromNtupleProducerTask", "HistMergerTask", "HistPlotTask"
TABLES = "YieldTableTask"


def targets(root, steps, **request):
    plan = Plan(root, Request(ERAS, "v1", **request))
    return plan, [
        u for step in steps for era in plan.scopes(step) for u in plan.selected(step, era)
    ]


def run(root, *steps, **request):
    """Returns the units that had to run."""
    plan, wanted = targets(root, steps, **request)
    listings, made = plan.records.listings, []
    for unit in closure(wanted).values():
        if listings.verdict(unit).state is not Freshness.FRESH:
            if unit.recipe.code:
                plan.records.library.freeze(unit.recipe.code.snapshot)
            manifest = Manifest(str(root), str(plan.workspace.data), (spec_of(unit, listings),), 1)
            assert run_job(manifest, log := io.StringIO()) == 0, log.getvalue()
            listings.forget()
            made.append(unit.id)
    return made


def edit(path, old, new):
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new))


def rows(root, era, stem, at=0):
    return json.loads((root / f"output/v1/Yields/{era}/{stem}.json").read_text())["tables"][at][
        "rows"
    ]


def merged(root, era, variable="m_mumu", under=""):
    return root / "output/v1" / under / f"Hists_merged/{era}/{variable}/{variable}.root"


@pytest.fixture(scope="module")
def produced(shared, tmp_path_factory):
    base = tmp_path_factory.mktemp("histograms")
    (base / "nanoaod").symlink_to(shared / "nanoaod")
    root = shutil.copytree(shared / "dimuon", base / "dimuon", copy_function=shutil.copyfile)
    run(root, TABLES)
    shutil.copytree(root, base / "pristine")
    return root


@pytest.fixture
def root(produced):
    shutil.rmtree(produced)
    return shutil.copytree(produced.with_name("pristine"), produced)


@pytest.fixture(scope="module")
def expected(shared):
    return json.loads((shared / "dimuon/expected.json").read_text())


def test_the_merged_files_hold_exactly_the_expected_histograms(root, expected):
    for era, variables in expected.items():
        for variable, histograms in variables.items():
            with uproot.open(merged(root, era, variable)) as file:
                assert {k for k in file.keys(cycle=False) if "/" in k} == set(histograms)
                for name, sums in histograms.items():
                    found = file[name].values(flow=True), file[name].variances(flow=True)
                    np.testing.assert_allclose(found, [sums["sumw"], sums["sumw2"]], rtol=1e-5)


def test_tables_agree_with_the_expected_histograms(root, expected):
    def events(name):
        return sum(sum(expected[era]["mu1_pt"][name]["sumw"]) for era in ERAS)

    assert rows(root, BOTH, "yields")["DY"]["on_z"]["value"] == pytest.approx(events("on_z/DY"))
    *_, last = rows(root, BOTH, "cutflow").values()
    for process in ("DY", "TT", "Data"):
        assert last[process]["value"] == pytest.approx(events(f"inclusive/{process}"))
    processed = json.loads((root / "output/v1/Yields/Run2_2018/processed_lumis.json").read_text())
    events = uproot.open(root.parent / "nanoaod/nano_dimuon.root")["Events"]
    assert set(processed) == set(map(str, events["run"].array(library="np")))


@pytest.mark.parametrize(
    ("file", "old", "new", "redone"),
    [
        ("plot/histograms.yaml", "Muon $p_T$", "Leading $p_T$", {PLOT}),
        ("processes.yaml", "kAzure+7", "kRed", {PLOT}),
        ("global.yaml", "fs_default", "overflow: drop\nfs_default", {PLOT, TABLES}),
        ("plot/histograms.yaml", "12|60:120", "6|60:120", {FILL, MERGE, PLOT, TABLES}),
    ],
)
def test_an_edit_redoes_only_the_steps_it_affects(root, file, old, new, redone):
    def fingerprints():
        units = closure(targets(root, (PLOT, TABLES))[1]).values()
        return {(unit.id, unit.fingerprint) for unit in units}

    before = fingerprints()
    edit(root / "config" / file, old, new)
    assert {name.step for name, _ in fingerprints() - before} == redone


def test_choosing_a_variable_refills_nothing_and_an_unlisted_one_is_filled_apart(root):
    assert run(root, MERGE, variables=("mu1_pt",)) == []
    with (root / "config/plot/histograms.yaml").open("a") as file:
        file.write('n_jets:\n  x_bins: "3|0:3"\n')
    assert {name.key for name in run(root, MERGE, variables=("n_jets",))} == {
        "only_n_jets_0",
        "n_jets",
    }
    assert run(root, TABLES) == []


def test_a_selection_is_written_apart_and_says_so(root):
    whole = merged(root, "Run3_2022").read_bytes()
    made = run(root, PLOT, datasets=("ggH",), variables=("m_mumu",))
    assert {name.era for name in made} == {"Run3_2022", BOTH}
    (folder,) = (root / "output/v1/partial").iterdir()
    part = read_merged(merged(root, "Run3_2022", under=folder))
    assert (list(part.processes), part.notes) == (["Signal"], ("Partial: only ggH",))
    assert (folder / f"Plots/{BOTH}/m_mumu/m_mumu_on_z.pdf").read_bytes().startswith(b"%PDF")
    assert merged(root, "Run3_2022").read_bytes() == whole
    assert not (root / "output/v1/Plots").exists()


def test_blinding_in_one_era_hides_data_in_every_table_that_includes_it(root):
    (root / "config/Run2_2018/plot").mkdir()
    (root / "config/Run2_2018/plot/histograms.yaml").write_text(
        'm_mumu: {x_bins: "6|60:120", blind: {on_z: [85, 95]}}'
    )
    run(root, TABLES)
    for table in (rows(root, BOTH, "yields"), rows(root, BOTH, "histogram_yields", at=1)):
        assert table["Data"]["on_z"] == dict.fromkeys(table["Data"]["on_z"])
        assert table["Data"]["inclusive"]["value"] is None  # it contains on_z
    assert rows(root, BOTH, "cutflow")["opposite_charge"]["Data"]["events"] is None
    assert rows(root, "Run3_2022", "yields")["Data"]["on_z"]["value"] is not None


def test_eras_that_share_a_data_file_are_not_combined(root):
    edit(root / "config/Run3_2022/datasets.yaml", "EGamma_2022E_v13", "nano_dimuon")
    with pytest.raises(ConfigError, match=r"nano_dimuon\.root .* would count twice"):
        targets(root, (PLOT,))


def test_eras_with_different_overflow_policies_are_not_combined(root):
    edit(root / "config/Run3_2022/global.yaml", "luminosity", "overflow: drop\nluminosity")
    with pytest.raises(ConfigError, match="overflow differs"):
        targets(root, (PLOT,))


def test_weights_yaml_renames_and_restricts_systematics(root, expected):
    (root / "config/weights.yaml").write_text(
        "norm: {pileup: {name: CMS_pu, processes: [DY]}}\nshape: {muon_scale: {name: CMS_mu}}"
    )
    assert {name.step for name in run(root, MERGE)} == {FILL, MERGE}
    found = read_merged(merged(root, "Run2_2018"))
    assert found.variations("TT") == ("CMS_muUp", "CMS_muDown")
    assert found.bins("on_z", "DY", "CMS_puUp", flow=True)[0] == pytest.approx(
        expected["Run2_2018"]["m_mumu"]["on_z/DY_pileupUp"]["sumw"]
    )


def test_the_cutflow_ends_with_the_cuts_of_the_hist_tuple(root, expected):
    (root / "late.py").write_text(
        "from FLAF import Producer\nproducer = Producer()\n"
        "@producer.cut\ndef heavy(events):\n    return events.m_mumu >= 90\n"
    )
    edit(root / "config/global.yaml", "phys_model", "histTupleDef: late.py\nphys_model")
    run(root, TABLES)
    heavy = sum(expected["Run2_2018"]["m_mumu"]["inclusive/DY"]["sumw"][7:])
    assert rows(root, "Run2_2018", "cutflow")["histTupleDef"]["DY"]["value"] == pytest.approx(heavy)


def test_the_manuals_example_runs(root, monkeypatch):
    page = (Path(__file__).parents[2] / "docs/histograms.md").read_text()
    (code,) = re.findall(r"```python\n(.*?)```", page, re.DOTALL)
    monkeypatch.chdir(root)
    exec(code.replace("Run3_2022EE", "Run2_2018"), names := {})
    assert names["sumw"].sum() == 4
