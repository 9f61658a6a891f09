"""A slip in an option stops every task, also one that has no use for the option."""

import pytest

ERA = ("--era", "Run2_2018")
NO_VARIABLE = (
    "--variables m_mumuu: config/plot/histograms.yaml: no entry gives x_bins for the variable "
    "'m_mumuu'. Did you mean 'm_mumu'?"
)
STEPS = """
steps:
  all: { run: touch all.txt, outputs: [ all.txt ] }
  each: { run: "touch {variable}.csv", outputs: [ "{variable}.csv" ] }
"""


@pytest.mark.parametrize(
    "task", ["YieldTableTask", "AnaTupleMergeTask", "HistTupleProducerTask", "BundleTask", "all"]
)
def test_a_misspelt_variable_is_refused(finished, task):
    finished.write("config/steps.yaml", STEPS)
    before = finished.outputs()
    assert NO_VARIABLE in finished.flaf("run", task, *ERA, "--variables", "m_mumuu", fails=True)
    assert finished.outputs() == before


def test_flaf_why_refuses_it_too(finished):
    assert NO_VARIABLE in finished.flaf(
        "why", "YieldTableTask", "--variables", "m_mumuu", fails=True
    )


def test_a_task_that_selects_no_variables_says_so(finished):
    options = (*ERA, "--variables", "m_mumu")
    assert "--variables has no effect on YieldTableTask." in finished.flaf(
        "run", "YieldTableTask", *options
    )
    assert "no effect" not in finished.flaf("run", "HistPlotTask", *options)


def test_a_step_with_a_placeholder_takes_a_variable_without_bins(finished):
    finished.write("config/steps.yaml", STEPS)
    finished.flaf("run", "each", *ERA, "--variables", "n_jets")
    assert (finished.root / "output/v1/n_jets.csv").exists()


@pytest.mark.parametrize(
    ("task", "option"),
    [
        ("InputFileTask", "--anaTuple-version"),
        ("HistMergerTask", "--anaCache-version"),
        ("ClassifierTrainTask", "--anaCache-version"),
        ("ClassifierTrainTask", "--ana-version"),
    ],
)
def test_a_misspelt_version_is_refused_where_nothing_is_read_from_it(finished, task, option):
    command = ("run", task, *ERA, "--version", "mine", "--dry-run", option)
    refusal = finished.flaf(*command, "v11", fails=True)
    assert "output/v11. Did you mean 'v1'?" in refusal
    finished.flaf(*command, "v1")


def test_a_misspelt_back_end_is_refused_for_a_task_outside_the_run(finished):
    option = "--HistPlotTask-workflow=htcondr"
    assert "Did you mean 'htcondor'?" in finished.flaf("run", "HistMergerTask", option, fails=True)
