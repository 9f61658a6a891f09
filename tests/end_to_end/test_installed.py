"""The public dimuon analysis, unchanged, with FLAF installed from a wheel."""

import json
import re
import sys
from pathlib import Path

import pytest

from FLAF.engine.records.history import read_history
from FLAF.engine.records.jobfiles import recorded_stages
from FLAF.engine.records.workspace import Workspace
from tests.end_to_end.conftest import ERA
from tests.services.analyses import ERAS, Analysis, wait_for
from tests.services.installs import CHECKOUT, from_git, install

OWN_WORKFLOW = """
import uproot

import FLAF
from FLAF.Analysis.tasks import HistMergerTask


class Integral(FLAF.Workflow):
    def create_branch_map(self):
        return ["m_mumu"]

    def requires(self):
        return HistMergerTask.req(self, variables=(self.branch_data,))

    def output(self):
        return self.store_target("integrals", f"{self.branch_data}.json")

    def run(self):
        merged = self.input()["collection"].first_target
        with merged.localize("r") as local, uproot.open(local.abspath) as file:
            names = file.keys(filter_classname="TH1D", cycle=False)
            self.output().dump({name: file[name].values(flow=True).sum() for name in names})
"""
READING = """
import glob, os, sys

import FLAF


class Product(FLAF.Workflow):
    def create_branch_map(self):
        return [0]

    def output(self):
        return self.store_target("product.json")

    def run(self):
        sys.path.append(os.environ["MY_TOOLS"])
        import my_tool

        names = glob.glob("srotcaf"[::-1] + "/*")
        names.append(os.path.expanduser("~/factor"))
        assert not os.path.exists("absent" + "/factor")
        self.output().dump([my_tool.VALUE, *(int(open(name).read()) for name in names)])
"""


@pytest.fixture
def analysis(dimuon, wheel_bin):
    dimuon.bin = wheel_bin
    return dimuon


@pytest.mark.parametrize("how", ["sequentially", "two workers", "htcondor"])
def test_dimuon_gives_its_expected_histograms_and_plots(analysis, how, request):
    options = {"sequentially": (), "two workers": ("--workers", "2")}.get(how)
    if options is None:
        analysis.env = request.getfixturevalue("condor").variables
        options = ("--workflow", "htcondor", "--poll-interval", "2s")
    analysis.law("HistPlotTask", *options)
    analysis.assert_expected_histograms()
    plots = [name for name in analysis.outputs() if name.startswith("v1/Plots/")]
    assert len(plots) == 3 * 2 * 3 * 2  # eras and their sum, variables, categories, formats
    backend = "htcondor" if how == "htcondor" else "local"
    for step in ("AnaTupleFileTask", "HistPlotTask"):
        assert (analysis.root / f"data/v1/{step}/{ERA}/{backend}_jobs.json").exists()


def test_the_demo_runs_from_a_git_url(tmp_path):
    """The `demo` fixture runs it from the wheel."""
    user = Analysis(tmp_path)
    user.bin = install(from_git, tmp_path)
    assert "limit" in user.flaf("demo")
    assert list(tmp_path.glob("flaf-demo/output/demo/Plots/*+*/**/*.png"))


def on_xrootd(analysis, xrootd):
    """Moves the inputs to the server, and sends the outputs there."""
    for path in (analysis.root.parent / "nanoaod").glob("*.root"):
        xrootd.put(path, f"nanoaod/{path.name}")
        path.unlink()
    for era in ERAS.split(","):
        analysis.edit(f"config/{era}/datasets.yaml", "../nanoaod/", f"{xrootd.url}nanoaod/")
    analysis.append("config/user_custom.yaml", f"fs_default: {xrootd.url}out")
    analysis.prefix = xrootd.prefix


def test_bundle_jobs_need_nothing_but_the_storage(analysis, xrootd, start_condor_pool):
    on_xrootd(analysis, xrootd)
    hidden = [analysis.root.parent, analysis.bin.parent, CHECKOUT, Path(sys.prefix)]
    pool = start_condor_pool(hide=hidden, prefix=xrootd.prefix, slots=4)
    analysis.env = pool.variables
    options = ("--workflow", "htcondor", "--bundle", "--poll-interval", "2s")
    text = analysis.law("HistMergerTask", *options, "--AnaTupleMergeTask-htcondor-spool", "False")
    assert text.count("/soft_") == 1  # packed for one era, and copied for the other
    store = xrootd.folder / "out/v1"
    analysis.assert_expected_histograms(store)

    bundles = sorted(path.name for path in store.glob(f"bundles/{ERA}/[!.]*"))
    assert re.fullmatch(r"core_\w+\.tar\.bz2 soft_\w+\.tar\.gz", " ".join(bundles))
    assert len(list(store.glob("logs/*/*/stdall_*.txt"))) == len(pool.history()) >= 10
    assert list(store.glob(f"worker_files/{ERA}/*/*"))
    status = analysis.law("HistMergerTask", *options, "--print-status", "0")
    assert "existent (4/4)" in status and f"out/v1/logs/HistMergerTask/{ERA}" in status
    built = analysis.law("BundleTask", "--flavour", "core", era=ERA)
    assert built.strip().endswith(f"bundles/{ERA}/{bundles[0]}")

    analysis.write("integrals.py", OWN_WORKFLOW)
    analysis.law("integrals.Integral", *options, "--retries", "0", era=ERA)
    expected = json.loads(analysis.root.joinpath("expected.json").read_text())[ERA]["m_mumu"]
    found = json.loads((store / "integrals/m_mumu.json").read_text())
    assert found == pytest.approx({name: sum(one["sumw"]) for name, one in expected.items()}, 1e-5)
    assert list(store.glob(f"logs/Integral/{ERA}/stdall_*.txt"))

    # What the code is only seen to read on the worker is sent after it.
    outside = analysis.root.parent
    analysis.write("reading.py", READING)
    analysis.env |= {"MY_TOOLS": str(outside / "tools-7731"), "HOME": str(outside / "home")}
    for first in (1, 5):
        analysis.write("../tools-7731/my_tool.py", f"VALUE = {first}")
        analysis.write("factors/only", str(first + 1))
        analysis.write("../home/factor", str(first + 2))
        analysis.law("reading.Product", *options[:-1], "1s", "--retries", "0", era=ERA)
        assert json.loads((store / "product.json").read_text()) == [first, first + 1, first + 2]
    written = [*store.parent.rglob("*"), *analysis.root.glob("data/**/*")]
    assert not [p for p in written if p.is_file() and b"tools-7731" in p.read_bytes()]
    assert "tools-7731" not in str(pool.history())


def test_killing_the_server_mid_production_loses_nothing_and_redoes_nothing(analysis, xrootd):
    on_xrootd(analysis, xrootd)
    analysis.be_impatient(retry_delay_sec=1)
    analysis.env = {"FLAF_STORAGE_TIMEOUT": "3", "FLAF_STORAGE_RETRIES": "0"}
    store = xrootd.folder / "out/v1"

    def receipts():
        return {path: path.stat().st_mtime_ns for path in store.rglob("*.flaf-receipt")}

    driver = analysis.start(*analysis.law_command("HistMergerTask", "--workers", "2"))
    wait_for(lambda: len(receipts()) >= 3)
    xrootd.stop()
    finished = receipts()
    assert any("Waiting for storage" in line for line in driver.stdout)
    xrootd.start()
    text = driver.communicate(timeout=400)[0]
    assert driver.returncode == 0, text
    assert finished.items() < receipts().items()
    analysis.assert_expected_histograms(store)
    workspace = Workspace(analysis.root, "v1")
    jobs = [
        job for stage in recorded_stages(workspace) for job in read_history(workspace, *stage).jobs
    ]
    done = [name for job in jobs for name, unit in job.units.items() if unit.result == "done"]
    assert len(done) == len(set(done))
