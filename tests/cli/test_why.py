import pytest

from FLAF.engine.runner import changes
from tests.services.in_process import made_by

ERA = "Run2_2018"
DATASETS = f"config/{ERA}/datasets.yaml"
HISTOGRAMS = "config/plot/histograms.yaml"


def causes(flaf, analysis, *options):
    """The lines under each cause."""
    blocks = flaf(analysis, "why", "HistPlotTask", *options).strip().split("\n\n")[1:]
    return dict(block.split("\n", 1) for block in blocks)


def test_a_finished_task_has_no_reason_to_run(finished, flaf):
    finished.edit("AnaProd/thresholds.py", "60", "60  # GeV")
    assert flaf(finished, "why", "HistPlotTask") == "Nothing would run: all is fresh.\n"


@pytest.mark.parametrize(
    ("file", "old", "new", "cause", "first"),
    [
        ("AnaProd/thresholds.py", "60", "61", "AnaProd/thresholds.py", "AnaTupleFileTask"),
        ("config/global.yaml", "min_pt: 20", "min_pt: 21", "`muon_min_pt`", "AnaTupleFileTask"),
        ("config/global.yaml", "> 76", "> 77", "`category_definition`", "HistFromNtupleProd"),
        (DATASETS, "crossSection: TT", "crossSection: 3", "`crossSection`", "HistTupleProd"),
        (HISTOGRAMS, "log_y: true", "log_y: false", f"use_log_y in {HISTOGRAMS[7:]}", "HistPlot"),
    ],
)
def test_all_that_would_run_is_put_down_to_the_one_edit(
    finished, flaf, file, old, new, cause, first
):
    finished.edit(file, old, new)
    found = causes(flaf, finished)
    (name,) = found
    assert cause in name
    assert found[name].lstrip().startswith(first)
    assert "HistPlotTask" in found[name]


def test_a_replaced_input_is_named(finished, flaf):
    inputs = finished.root.parent / "nanoaod"
    (inputs / "nano_dy_empty.root").write_bytes((inputs / "nano_tt_v12.root").read_bytes())
    lines = causes(flaf, finished)["Changed: an input file"]
    assert f"AnaTupleFileTask {ERA}, 1 unit: DYto2L nano_dy_empty.root\n" in lines
    assert "HistPlotTask (2)" in lines


def test_a_removed_input_is_the_cause_of_what_was_made_from_it(finished, flaf):
    finished.edit(DATASETS, ", ../nanoaod/nano_dy_empty.root", "")
    found = causes(flaf, finished)
    assert list(found) == ["Changed: the list of a dataset's input files, or where they lie"]
    assert "HistPlotTask (2)" in "".join(found.values())


def test_a_deleted_output_is_no_cause_for_what_was_made_from_it(finished, flaf):
    (finished.root / f"output/v1/Hists_merged/{ERA}/m_mumu/m_mumu.root").unlink()
    assert causes(flaf, finished, "--customisations", "plots.label=Preliminary") == {
        "An output was deleted": f"  HistMergerTask {ERA}, 1 unit: m_mumu",
        "Changed: `plots.label`": f"  HistPlotTask {ERA}, 2 units: m_mumu, mu1_pt",
    }


def test_one_receipt_explains_all_units_that_were_made_alike(finished, flaf, monkeypatch):
    opened, read = [], changes.read_receipt
    monkeypatch.setattr(changes, "read_receipt", lambda place: opened.append(place) or read(place))
    finished.edit("AnaProd/thresholds.py", "60", "61")
    assert "2 units" in flaf(finished, "why", "AnaTupleFileTask", "--dataset", "DYto2L")
    assert len(opened) == 1


def test_one_receipt_explains_all_merged_tuples_of_a_dataset(finished, flaf, monkeypatch):
    finished.edit("config/global.yaml", "anaTupleDef:", "nEventsPerFile: 1\nanaTupleDef:")
    made = made_by(finished, "AnaTupleMergeTask", datasets=("DYto2L",))
    assert sum(name.step == "AnaTupleMergeTask" for name in made) == 2
    opened, read = [], changes.read_receipt
    monkeypatch.setattr(changes, "read_receipt", lambda place: opened.append(place) or read(place))
    finished.edit("AnaProd/thresholds.py", "60", "61")
    said = flaf(finished, "why", "AnaTupleMergeTask", "--dataset", "DYto2L")
    assert said.count("Changed: ") == 1
    assert "AnaTupleMergeTask (2)" in said
    assert sum("anaTuple_" in place.name for place in opened) == 1


def test_what_is_left_of_a_half_redone_chain_is_put_down_to_the_remade_units(finished, flaf):
    finished.edit("AnaProd/thresholds.py", "60", "61")
    made_by(finished, "AnaTupleFileListTask", datasets=("DYto2L",))
    (cause,) = flaf(finished, "why", "AnaTupleMergeTask", "--dataset", "DYto2L").split("\n\n")[-1:]
    assert cause.startswith("What it reads of AnaTupleFileTask or AnaTupleFileListTask has been")


def test_regrouped_files_are_put_down_to_the_size_of_a_group(finished, flaf):
    (cause,) = causes(flaf, finished, "--customisations", "nEventsPerFile=1").keys() - {
        "Never made"
    }
    assert "`nEventsPerFile`" in cause
