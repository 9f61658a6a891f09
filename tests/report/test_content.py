import io
import json
import shutil
import subprocess
from importlib.metadata import version

import pytest
from PIL import Image

from FLAF.registry.options import Choices
from tests.services.in_process import made_by
from tests.services.pages import example_commands

ERA = "Run2_2018"
PLOTS = f"output/v1/Plots/{ERA}"
CATEGORIES = ("inclusive", "on_z", "on_z_jets")
RAISES = """
@producer.column
def fragile(events):
    print("working on", events.dataset)
    if str(events.dataset) == "TT_v5":
        raise ValueError("no top quarks, please")
    return events.event * 0
"""


@pytest.fixture
def tabled(finished):
    made_by(finished, "YieldTableTask")
    return finished


def blind(analysis):
    analysis.edit("config/plot/histograms.yaml", '"12|60:120"', '"12|60:120"\n  blind: [85, 95]')


def test_the_page_holds_the_plots_and_the_independent_yields_and_nothing_else_changes(
    tabled, report
):
    before = tabled.outputs(".")
    page = report(tabled)
    assert tabled.outputs(".") == before

    assert list(page.images) == [f"{v} · {c}" for v in ("m_mumu", "mu1_pt") for c in CATEGORIES]
    drawn = Image.open(tabled.root / PLOTS / "mu1_pt/mu1_pt_on_z.png").convert("RGB")
    assert Image.open(io.BytesIO(page.images["mu1_pt · on_z"])).tobytes() == drawn.tobytes()
    expected = json.loads((tabled.root / "expected.json").read_text())[ERA]["m_mumu"]
    for process in ("DY", "Data"):
        shown = [float(cell.split()[0].replace(",", "")) for cell in page.row("yields", process)]
        wanted = [sum(expected[f"{category}/{process}"]["sumw"]) for category in CATEGORIES]
        assert shown == pytest.approx(wanted, rel=1e-5)
    assert page.row("cutflows", "all events")[-1] == "80"
    assert "AnaTupleFileTask Run2_2018" in page["timeline"]
    assert "AnaTupleFileTask" in page["job-times"]
    links = [
        value for _, named in page.elements for k, value in named.items() if k in ("src", "href")
    ]
    assert all(link.startswith(("#", "data:")) for link in links)


def test_the_manuals_commands_write_their_pages(finished, flaf):
    for command in example_commands("report.md"):
        flaf(finished, *command.split()[1:])
    assert "mu1_pt · on_z" in (finished.root / "data/v1/report.html").read_text(encoding="utf-8")
    chosen = (finished.root / "m_mumu.html").read_text(encoding="utf-8")
    assert "m_mumu · on_z" in chosen and "mu1_pt · on_z" not in chosen
    assert "--variables m_mumu" in chosen
    assert "ends in .html" in flaf(finished, "report", "-o", "config/global.yaml", code=2)


def test_stale_missing_and_damaged_results_give_way_to_their_reasons(finished, report):
    finished.edit("config/plot/histograms.yaml", "use_log_y: true", "use_log_y: false")
    page = report(finished)
    assert list(page.images) == [f"m_mumu · {category}" for category in CATEGORIES]
    assert "stale Not shown: mu1_pt Changed: use_log_y in plot/histograms.yaml" in page["plots"]
    assert "missing Not shown never made" in page["yields"]

    plot = finished.root / PLOTS / "m_mumu/m_mumu_inclusive.png"
    plot.write_bytes(bytes(plot.stat().st_size))
    assert f"unreadable Not shown: m_mumu {plot} is damaged" in report(finished)["plots"]


def test_what_was_made_before_the_blinding_is_not_shown_even_if_it_was_accepted(tabled, report):
    assert report(tabled).row("yields", "Data") == ["5", "4", "1"]
    blind(tabled)
    page = report(tabled)
    assert "yields" not in page.rows and "cutflows" not in page.rows
    assert not any(name.startswith("m_mumu") for name in page.images)

    made_by(tabled, "YieldTableTask")
    tabled.be_impatient(stale_limit_hours=0)
    assert made_by(tabled, "HistPlotTask", choices=Choices(accept_stale=True)) == []
    page = report(tabled)
    assert page.row("yields", "Data") == ["blinded"] * 3
    assert page.row("cutflows", "two_muons")[-1] == "blinded"
    assert "Not shown: m_mumu, mu1_pt It was made with other" in page["plots"]
    assert "2 stale units kept by --accept-stale" in page["summary"]
    assert page.row("provenance", "HistPlotTask")[0] == "2"
    assert f"HistPlotTask {ERA} m_mumu" in page.row("provenance", "HistPlotTask")[1]


def test_a_failure_is_shown_with_its_own_log_until_its_cause_is_mended(finished, report):
    original = (finished.root / "AnaProd/anaTupleDef.py").read_text()
    finished.append("AnaProd/anaTupleDef.py", RAISES)
    finished.law("AnaTupleFileTask", era=ERA, fails=True)
    page = report(finished)
    assert "1 units failed" in page["summary"]
    assert "AnaTupleFileTask analysis or input 1 unit" in page["failures"]
    assert "no top quarks, please" in page["failures"]
    assert page["failures"].count("working on") == page["failures"].count("working on TT_v5") > 0
    assert not page.images

    finished.write("AnaProd/anaTupleDef.py", original)
    page = report(finished)
    assert "0 units failed" in page["summary"]
    assert "top quarks" not in page["failures"] and "1 failed attempt" in page["failures"]


def test_a_broken_configuration_still_gives_its_fault_and_the_jobs(finished, report):
    finished.append("config/global.yaml", "variables: [")
    page = report(finished)
    assert "Cannot plan config" in page["summary"] and "global.yaml" in page["summary"]
    assert "HistPlotTask" in page["timeline"]
    assert not page.images


def test_a_production_on_a_server_is_shown_and_a_silent_server_is_named(tabled, report, webdav):
    local = report(tabled)
    shutil.move(tabled.root / "output", webdav.folder / "store")
    tabled.append("config/user_custom.yaml", f"fs_default: {webdav.url}store")
    remote = report(tabled)
    assert (remote.images, remote["yields"]) == (local.images, local["yields"])
    webdav.stop()
    silent = report(tabled)
    assert "unknown Not shown: m_mumu Cannot list" in silent["plots"] and not silent.images
    assert "no answer" in silent["summary"]


def test_plots_beyond_the_limit_are_counted_and_other_formats_serve(finished, report):
    page = report(finished, "--max-plots", 2)
    assert len(page.images) == 2
    assert f"4 current plots in {finished.root / PLOTS}" in page["plots"]

    finished.append("config/user_custom.yaml", "plots: {formats: [pdf]}")
    made_by(finished, "HistPlotTask", variables=("m_mumu",))
    files = [named["download"] for _, named in report(finished).elements if "download" in named]
    assert files == [f"m_mumu_{category}.pdf" for category in CATEGORIES]


def test_a_selection_is_announced_and_does_not_borrow_the_whole_results(tabled, report):
    made_by(tabled, "YieldTableTask", processes=("DY",))
    page = report(tabled, "--process", "DY")
    assert "partial Only DY." in page["summary"]
    assert [row[0] for row in page.rows["yields"]] == ["Process", "DY"]
    assert not page.images


def test_provenance_gives_the_versions_in_the_receipts_and_not_the_installed_ones(finished, report):
    for receipt in finished.root.glob("output/v1/AnaTuples_split/**/.*.flaf-receipt"):
        content = json.loads(receipt.read_text())
        assert content["software"]["uproot"] == version("uproot")
        content["software"]["uproot"] = "5.0.1"
        receipt.write_text(json.dumps(content))
    text = report(finished)["provenance"]
    assert "5.0.1 (AnaTupleFileTask)" in text and f"uproot {version('uproot')} (" in text


def test_provenance_names_the_commit_changes_inputs_and_dropped_files(finished, report):
    def git(*arguments):
        who = ("-c", "user.name=A", "-c", "user.email=a@example.org", "-c", "commit.gpgsign=false")
        return subprocess.check_output(["git", *who, *arguments], cwd=finished.root, text=True)

    finished.write(".gitignore", "data\noutput\n__pycache__\n")
    git("init", "-q", "-b", "paper")
    git("add", ".")
    git("commit", "-qm", "Start")
    commit = git("rev-parse", "HEAD").strip()
    assert f"{commit} on paper clean" in report(finished)["provenance"]

    finished.write("to do.txt", "")
    dropping = "normalization: events\n  dropFiles: ['*_empty.root']"
    finished.edit(f"config/{ERA}/datasets.yaml", "normalization: events", dropping)
    page = report(finished, "--customisations", "max_dropped_fraction=0.9")
    text = page["provenance"]
    assert f"uncommitted config/{ERA}/datasets.yaml, to do.txt" in text
    assert f"FLAF {version('FLAF')}" in text
    assert "--customisations max_dropped_fraction=0.9" in text
    assert "Input files of DYto2L are left out" in page["summary"]
    assert page.row("provenance", "DYto2L") == [ERA, "../nanoaod/nano_dy_empty.root"]
    assert page.row("provenance", "TT_v5")[:3] == ["TT", "TT", "1"]
    assert "config key muon_min_pt" in text and "file AnaProd/thresholds.py" in text


def test_a_report_on_borrowed_tuples_names_what_the_lender_dropped(finished, report):
    file, dropping = f"config/{ERA}/datasets.yaml", "\n  dropFiles: ['*_empty.root']"
    finished.append("config/global.yaml", "max_dropped_fraction: 0.9")
    finished.edit(file, "normalization: events", "normalization: events" + dropping)
    made_by(finished, "AnaTupleMergeTask")
    finished.edit(file, dropping, "")
    page = report(finished, "--era", ERA, "--version", "v2", "--anaTuple-version", "v1")
    assert "Input files of DYto2L are left out" in page["summary"]
    assert page.row("provenance", "DYto2L") == [ERA, "*_empty.root"]


def test_the_example_shows_its_blind_limit_and_its_combined_eras_first(demo, report):
    page = report(demo, "--max-plots", 3)
    (limit,) = (json.loads(path.read_text()) for path in demo.store.glob("Limits/*/*/limit.json"))
    *bands, observed = page.row("limits", "Higgs")
    assert list(map(float, bands)) == pytest.approx(limit["expected"], rel=5e-3)
    assert observed == "blinded"
    assert "Run3_2022 + Run3_2022EE 3 plots" in page["plots"]
    assert "Not shown" not in page["limits"] + page["yields"] + page["plots"]
