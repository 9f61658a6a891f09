"""The example in docs/workflows.md, and the options that a workflow's jobs get."""

import re
import sys
from pathlib import Path

import pytest

PAGE = (Path(__file__).parents[3] / "docs/workflows.md").read_text()
EXAMPLE = re.search(r"```python\n(.*?)```", PAGE, re.DOTALL)[1]


def test_the_example_runs_as_printed(project):
    project.write("sums.py", EXAMPLE)
    commands = re.search(r"```sh\n(.*?)```", PAGE, re.DOTALL)[1].splitlines()
    _, status = (project.run(*command.split()) for command in commands)
    assert [project.read(f"out/sum_{n}.json") for n in (0, 1)] == ["14", "77"]
    assert "existent (2/2)" in status and "existent (6/6)" in status


def test_batch_jobs_take_one_branch_unless_a_cost_or_a_number_is_given(project):
    def chunk(**options):
        assignment = project.load().Square(workflow="htcondor", **options).assignment()
        sizes = [unit.size for unit in assignment.targets]
        return assignment.setup("Square", "any").policy.tasks_per_job, sizes

    project.define(EXAMPLE)
    assert chunk(count=2) == (1, [1, 1])
    assert chunk(count=2, tasks_per_job=4) == (4, [1, 1])
    project.append("flow.py", "Square.branch_cost = lambda self: 60 * self.branch_data")
    assert chunk(count=2) == (None, [60, 120])


def test_an_eager_requirement_gives_a_job_only_the_branches_that_are_stated(project):
    project.define(EXAMPLE)
    project.append("flow.py", re.findall(r"```python\n(.*?)```", PAGE, re.DOTALL)[1])
    project.append("flow.py", "Sum.eager_branch_dependencies = eager_branch_dependencies")
    squares = "self.workflow_input()['squares']['collection'].targets.values()"
    project.edit("flow.py", "self.input()", squares)
    assert project.build("Sum")
    assert [project.read(f"out/sum_{n}.json") for n in (0, 1)] == ["14", "77"]


def test_a_class_with_its_own_init_and_one_of_laws_bases_still_runs(project):
    project.define(EXAMPLE)
    project.edit("flow.py", "Square(FLAF.Workflow)", "Square(FLAF.Workflow, law.LocalWorkflow)")
    init = """
    dataset = luigi.Parameter(default="mine")
    def __init__(self, *args, **kwargs):
        super().__init__(*args, **kwargs)
        self.number = self.branch_data if self.is_branch() else None
"""
    project.edit("flow.py", "(default=6)\n", "(default=6)" + init)
    project.edit("flow.py", "self.branch_data**2", "self.number * len(self.dataset)")
    assert project.build("Sum")
    assert [project.read(f"out/sum_{n}.json") for n in (0, 1)] == ["24", "60"]


def test_why_names_the_edit_or_the_parameter_that_redoes_a_workflow(project):
    project.write("sums.py", EXAMPLE)
    assert "8 units would run" in project.flaf("why", "sums.Sum")
    assert not (project.root / "out").exists() and not (project.root / "data").exists()
    project.flaf("run", "sums.Sum")
    for looking in (("why", "sums.Sum"), ("run", "sums.Sum", "--dry-run")):
        assert "dry removed" in project.flaf(*looking, "--remove-output", "1,a")
    assert project.flaf("why", "sums.Sum") == "Nothing would run: all is fresh.\n"
    text = project.flaf("why", "sums.Sum", "--Square-count", "7")
    assert "Changed: a parameter or the branch data of Square" in text
    assert "Square any, 6 units: out/square_1.json" in text and "and so: Sum (2)" in text
    project.edit("sums.py", "**2", "**3")
    assert "Changed: sums.py" in project.flaf("why", "sums.Square", "--branches", "0:2", "--all")
    assert "Did you mean '--count'" in project.flaf("why", "sums.Square", "--cuont=7", fails=True)
    assert "Did you mean 'Sum'" in project.flaf("why", "sums.Summ", fails=True)


@pytest.mark.parametrize("backend", ["dask", "slurm"])
def test_the_example_runs_on_other_back_ends(project, backend, request):
    if backend == "slurm":
        request.getfixturevalue("slurm")
    project.write("sums.py", EXAMPLE)
    options = ("--workflow", backend, "--poll-interval", "1s", "--retries", "0")
    project.run("law", "run", "sums.Sum", *options)
    assert [project.read(f"out/sum_{n}.json") for n in (0, 1)] == ["14", "77"]
    for step in ("Square", "Sum"):
        assert (project.root / f"data/default/{step}/any/{backend}_jobs.json").exists()


def test_luigi_still_knows_one_class_of_each_name_after_a_job_ran_in_its_process(project):
    from luigi.task_register import Register

    project.define(EXAMPLE)
    assert project.build("Square", count=1)
    assert Register.get_task_cls("Square") is sys.modules["flow"].Square
