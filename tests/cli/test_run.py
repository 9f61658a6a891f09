import json
import sys
from importlib import import_module

import pytest

from FLAF.registry.steps import built_in_tasks
from tests.services.analyses import Analysis

BARE_TASK = """
import law
import FLAF

class Half(FLAF.Workflow):
    def create_branch_map(self):
        return [0, 2]

    def output(self):
        return law.LocalFileTarget(f"out/{self.branch}.json")

    def run(self):
        self.output().dump(1 / self.branch_data)
"""

OWN_TASK = """
import os
import FLAF

class Squares(FLAF.Workflow):
    def create_branch_map(self):
        return {3: 3, 7: 7}

    def output(self):
        return self.store_target("squares", f"{self.branch}.txt")

    def run(self):
        self.output().dump(f"{self.branch_data**2} {os.getpid()}", formatter="text")
"""


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        (["staus"], "Did you mean 'status'?"),
        (["status", "--jsn"], "Did you mean '--json'?"),
        (["status", "--test", "many"], "argument --test: invalid int value: 'many'"),
        (["status", "--era", "Run2_2081"], "Did you mean 'Run2_2018'"),
        (["run", "HistPlotTsk"], "Did you mean 'HistPlotTask'"),
        (["run", "AnaProd.thresholds.Nothing"], "AnaProd.thresholds has no task Nothing."),
        (["run", "AnaProd.treshholds.Mine"], "Did you mean 'AnaProd.thresholds'"),
        (["cancel", "--era", "Run2_2018"], "with --version. There are: v1."),
        (["cancel", "--version", "v1"], "with --era. It has work in Run2_2018."),
        (["clean", "--yes"], "with --version."),
        (["logs", "AnaTupleTask"], "Did you mean 'AnaTupleFileTask'"),
        (["why", "HistMerger"], "Did you mean 'HistMergerTask'"),
    ],
)
def test_a_slip_gets_one_line(finished, flaf, monkeypatch, arguments, expected):
    monkeypatch.setattr(sys, "path", sys.path[:])
    before = set(sys.modules)
    (line,) = flaf(finished, *arguments, code=2).splitlines()
    for name in set(sys.modules) - before:
        if name.startswith("AnaProd"):
            del sys.modules[name]
    assert expected in line


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        (["--workflw", "local"], "HistPlotTask has no option --workflw. Did you mean '--workflow'"),
        (["--AnaTupleFileTask-retrys", "1"], "Did you mean '--AnaTupleFileTask-retries'"),
        (["--dataset", "TT_v5", "Signal"], "Did not expect 'Signal'."),
        (["--retries"], "argument --retries: expected one argument"),
        (["--print-status", "-1,1"], "Join a negative value to it with '='."),
        (["-j", "0"], "--workers must be at least 1."),
        (["-j", "two"], "--workers cannot be 'two'"),
    ],
)
def test_a_slip_in_a_law_option_gets_one_line(finished, flaf, options, expected):
    known = ("--era", "Run2_2018", "--version", "v1")
    (line,) = flaf(finished, "run", "HistPlotTask", *known, *options, code=1).splitlines()
    assert expected in line


def test_plain_law_run_answers_a_misspelt_option_with_one_line(finished):
    (line,) = finished.law("HistPlotTask", "--dataste", "TT_v5", fails=True).splitlines()
    assert "no option --dataste. Did you mean '--dataset'" in line


def test_the_list_of_tasks_has_every_task_under_its_module():
    found = {
        name: f"{module}.{name}"
        for module in ("FLAF.AnaProd.tasks", "FLAF.Analysis.tasks")
        for name in vars(import_module(module))
        if name.endswith("Task") and name != "BuiltInTask"
    }
    assert built_in_tasks() == found


def test_run_takes_the_only_version_and_its_eras_and_reruns_chosen_branches(finished, flaf):
    before = finished.outputs()
    assert "Using --era Run2_2018 --version v1" in flaf(finished, "run", "HistMergerTask")
    assert finished.outputs() == before

    for name in ("m_mumu", "mu1_pt"):
        (finished.root / f"output/v1/Hists_merged/Run2_2018/{name}/{name}.root").unlink()
    flaf(finished, "run", "HistMergerTask", "-t", "1")
    assert set(before) - set(finished.outputs()) == {"v1/Hists_merged/Run2_2018/m_mumu/m_mumu.root"}


def test_with_two_versions_none_is_guessed(finished, flaf):
    flaf(finished, "run", "InputFileTask", "--version", "v2")
    assert "There are: v1, v2." in flaf(finished, "run", "InputFileTask", code=2)
    listed = flaf(finished, "list", "versions").splitlines()
    assert [line.split() for line in listed[1:]] == [
        ["v1", "Run2_2018"],
        ["v2", "Run2_2018,Run3_2022"],
    ]


def test_a_declared_step_is_listed_and_run_by_its_name(finished, flaf):
    finished.write(
        "config/steps.yaml",
        "steps:\n  count:\n    run: mkdir -p counts && ls Hists_merged/*/ > counts/{era}.txt\n"
        '    inputs: ["Hists_merged/{era}/*/*.root"]\n    outputs: ["counts/{era}.txt"]\n',
    )
    assert "StepTask --step count" in flaf(finished, "list", "tasks")
    flaf(finished, "run", "count")
    assert (finished.root / "output/v1/counts/Run2_2018.txt").read_text() == "m_mumu\nmu1_pt\n"

    finished.edit("config/steps.yaml", "ls Hists", "ls -r Hists")
    assert "Changed: `steps.count.run` in config/steps.yaml" in flaf(finished, "why", "count")


def test_an_own_workflow_runs_from_a_subfolder_with_a_process_per_branch(finished, flaf):
    finished.write("mine.py", OWN_TASK)
    options = ("--era", "Run2_2018", "--version", "v1", "--fork-tasks")
    process = finished.start("flaf", "run", "mine.Squares", *options, cwd=finished.root / "config")
    output = process.communicate()[0]
    assert process.returncode == 0, output
    made = [(finished.root / f"output/v1/squares/{n}.txt").read_text().split() for n in (3, 7)]
    assert [square for square, _ in made] == ["9", "49"]
    assert len({str(process.pid), *(pid for _, pid in made)}) == 3

    assert "squares/7.txt" in flaf(finished, "logs", "mine.Squares", "--branch", 7)
    listing = flaf(finished, "clean", *options[:4], "--others", "--stale", "--yes")
    assert "Outputs of your own workflows" in listing
    assert (finished.root / "output/v1/squares/7.txt").exists()


def test_list_shows_each_eras_datasets_with_their_processes(finished, flaf):
    rows = [line.split() for line in flaf(finished, "list", "datasets").splitlines()]
    assert ["ggH", "Run3_2022", "Signal", "signal", "1pb"] in rows
    assert len(rows) == 1 + 5 + 4


def test_a_workflow_without_era_version_or_config_has_status_logs_and_cancel(tmp_path, flaf):
    folder = Analysis(tmp_path)
    folder.write("bare.py", BARE_TASK)
    folder.run("law", "run", "bare.Half", "--retries", 0, fails=True)
    (row,) = json.loads(flaf(folder, "status", "--json"))["stages"]
    assert (row["task"], row["era"], row["failed"]) == ("Half", "any", 1)
    assert "ZeroDivisionError" in flaf(folder, "logs", "Half", "--branch", "0")
    assert "Removed 0 jobs" in flaf(folder, "cancel", "--era", "any", "--version", "default")
