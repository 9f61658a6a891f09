"""Stages that wait for each other: as a whole, or branch by branch."""

import json
import signal
import time

import pytest

STAGES = """
class Produce(FLAF.Workflow):
    def create_branch_map(self):
        return 6
    def output(self):
        return law.LocalFileTarget(f"out/produce/{self.branch}.txt")
    def run(self):
        note(f"start P{self.branch}")
        if self.branch == 0:
            STRAGGLER
        self.output().dump(str(10 + self.branch), formatter="text")
        note(f"end P{self.branch}")

class Combine(FLAF.Workflow):
    def create_branch_map(self):
        return GROUPS
    def workflow_requires(self):
        return {"produce": MARK(Produce.req(self, branch=-1))}
    def requires(self):
        return {b: Produce.req(self, branch=b) for b in self.branch_data}
    def output(self):
        return law.LocalFileTarget(f"out/combine/{self.branch}.txt")
    def run(self):
        total = sum(int(part.load(formatter="text")) for part in self.input().values())
        self.output().dump(str(total), formatter="text")
        note(f"end C{self.branch}")
"""
PRODUCED = [f"end P{n}" for n in range(6)]


def stages(
    project, straggler="pass", mark="FLAF.eager", groups="[[0, 1], [2, 3], [4, 5]]", more=""
):
    code = STAGES.replace("STRAGGLER", straggler).replace("MARK", mark).replace("GROUPS", groups)
    project.define(code + more)


def until(project, *names):
    """Code that ends only once these files exist, and fails if they never do."""
    there = f"all(os.path.exists({str(project.root)!r} + '/' + name) for name in {names!r})"
    return f"with FLAF.untracked(): assert any({there} or time.sleep(0.05) for _ in range(1200))"


def sums(project, count=3):
    return [int(project.read(f"out/combine/{n}.txt")) for n in range(count)]


def ended(notes):
    return sorted(line for line in notes if line.startswith("end"))


def test_a_plain_requirement_is_a_barrier(project):
    stages(project, "time.sleep(1.5)", mark="")
    project.cli("Combine", "--workers", "2")
    notes = project.notes()
    assert ended(notes[:-3]) == PRODUCED
    assert sums(project) == [21, 25, 29]


def test_eager_branches_end_while_the_straggler_runs(project):
    stages(project, until(project, "out/combine/1.txt", "out/combine/2.txt"))
    project.cli("Combine", "--workers", "2", "--retries", "0")
    assert project.notes()[-1] == "end C0"
    assert sums(project) == [21, 25, 29]


def test_eager_branches_overtake_the_straggler_on_a_real_pool(project, condor):
    stages(project, until(project, "out/combine/1.txt", "out/combine/2.txt"))
    project.cli("Combine", "--workflow", "htcondor", "--retries", "0", "--poll-interval", "1s")
    assert project.notes()[-1] == "end C0"
    assert sums(project) == [21, 25, 29]
    for step, jobs in (("Produce", 6), ("Combine", 3)):
        history = project.read(f"data/default/{step}/any/history.jsonl").split("\n")
        backends = [json.loads(line)["backend"] for line in history if line]
        assert backends == ["htcondor"] * jobs


def test_overlapping_needs_make_each_branch_once(project):
    stages(project, groups="[[0, 2, 5], [2, 3], [5, 1, 4, 0]]")
    assert project.build("Combine")
    assert ended(project.notes()) == ["end C0", "end C1", "end C2", *PRODUCED]
    assert sums(project) == [37, 25, 50]


FINISH = """
class Finish(FLAF.Workflow):
    def create_branch_map(self):
        return 3
    def workflow_requires(self):
        return {"combine": FLAF.eager(Combine.req(self))}
    def requires(self):
        return Combine.req(self)
    def output(self):
        return law.LocalFileTarget(f"out/finish/{self.branch}.txt")
    def run(self):
        self.output().dump("-" + self.input().load(formatter="text"), formatter="text")
"""


def test_the_third_stage_of_a_chain_ends_a_branch_before_the_first_is_over(project):
    stages(project, until(project, "out/finish/2.txt"), more=FINISH)
    project.cli("Finish", "--workers", "2", "--retries", "0")
    assert [project.read(f"out/finish/{n}.txt") for n in range(3)] == ["-21", "-25", "-29"]


def test_a_failed_input_blocks_only_its_consumer_also_after_a_restart(project, capsys):
    stages(project, "raise ValueError('bad file')")
    assert not project.build("Combine")
    said = capsys.readouterr().err
    assert "Blocked: Combine any out/combine/0.txt, by Produce any out/produce/0.txt" in said
    assert "branch 0 of Produce" in said
    assert ended(project.notes()) == ["end C1", "end C2", *PRODUCED[1:]]

    assert not project.build("Combine")
    assert project.notes() == ["start P0"]
    assert "combine/0.txt" not in project.read("data/default/Combine/any/history.jsonl")


def test_jobs_of_several_branches_are_filled_with_those_that_are_ready(project):
    stages(project, until(project, "out/combine/1.txt", "out/combine/2.txt"))
    project.cli("Combine", "--workers", "2", "--tasks-per-job", "2", "--retries", "0")
    assert project.notes()[-1] == "end C0"


def test_a_complete_requirement_is_not_run_again(project):
    stages(project)
    assert project.build("Produce")
    project.notes()
    assert project.build("Combine")
    assert sorted(project.notes()) == ["end C0", "end C1", "end C2"]


@pytest.mark.parametrize("mark", ["", "FLAF.eager"])
def test_locally_one_branch_brings_in_only_what_it_names(project, mark):
    stages(project, mark=mark)
    assert project.build("Combine", branch=1)
    assert ended(project.notes()) == ["end C1", "end P2", "end P3"]
    assert project.build("Combine")
    assert ended(project.notes()) == ["end C0", "end C2", "end P0", "end P1", "end P4", "end P5"]


def test_a_killed_run_resumes_with_its_jobs_and_stages_keep_their_back_ends(project, condor):
    stages(project, until(project, "go"))
    options = ("--Produce-workflow", "htcondor", "--poll-interval", "1s", "--retries", "0")
    driver = project.start(*project.command("Combine", *options))
    try:
        deadline = time.time() + 100
        while not list(project.root.glob("out/combine/.2.txt.*receipt")):
            assert driver.poll() is None and time.time() < deadline
            time.sleep(0.1)
    finally:
        driver.send_signal(signal.SIGKILL)
        driver.communicate()
    project.write("go", "")
    project.cli("Combine", *options)
    assert [line for line in ended(project.notes()) if "P" in line] == PRODUCED
    assert sums(project) == [21, 25, 29]
    assert "htcondor" in project.read("data/default/Produce/any/history.jsonl")
    assert "htcondor" not in project.read("data/default/Combine/any/history.jsonl")


TWO_CONSUMERS = """
class Again(Combine):
    def output(self):
        return law.LocalFileTarget(f"out/again/{self.branch}.txt")

class Both(law.Task):
    def requires(self):
        return [Combine.req(self), Again.req(self)]
    def output(self):
        return law.LocalFileTarget(os.path.abspath("both.json"))
    def run(self):
        parts = [t for some in self.input() for t in some["collection"].targets.values()]
        self.output().dump([int(t.load(formatter="text")) for t in parts])
"""


def test_two_consumers_under_a_forking_luigi_make_a_shared_requirement_once(project):
    stages(project, more=TWO_CONSUMERS)
    project.cli("Both", "--workers", "2")
    assert [line for line in ended(project.notes()) if "P" in line] == PRODUCED
    assert json.loads(project.read("both.json")) == [21, 25, 29] * 2


PREPARED = """
class Prepare(luigi.Task):
    def output(self):
        return luigi.LocalTarget("prepared")
    def run(self):
        note("prepare")
        with self.output().open("w") as file:
            file.write("1")

Produce.workflow_requires = lambda self: {"prepared": Prepare()}
"""


def test_luigi_first_runs_the_ordinary_tasks_of_an_eager_requirement(project):
    stages(project, more=PREPARED)
    assert project.build("Combine")
    notes = project.notes()
    assert notes[0] == "prepare" and notes.count("prepare") == 1
    project.write("prepared", "2")
    assert project.build("Combine")
    assert len(ended(project.notes())) == 9


DYNAMIC = """
class Dynamic(FLAF.Workflow):
    def workflow_requires(self):
        return {"produce": MARK(Produce.req(self))}
    @law.dynamic_workflow_condition
    def ready(self):
        return self.workflow_input()["produce"]["collection"].exists()
    @ready.create_branch_map
    def create_branch_map(self):
        targets = self.workflow_input()["produce"]["collection"].targets
        return [targets[n].load(formatter="text") for n in (1, 4)]
    @ready.output
    def output(self):
        return law.LocalFileTarget(f"out/dynamic/{self.branch_data}")
    def run(self):
        self.output().touch()
"""


def test_a_branch_map_that_reads_an_eager_requirement_is_refused(project, capsys):
    stages(project, more=DYNAMIC.replace("MARK", "FLAF.eager"))
    assert not project.build("Dynamic")
    assert "Remove FLAF.eager" in capsys.readouterr().err
    assert project.notes() == []


def test_a_branch_map_that_reads_a_plain_requirement_waits_until_that_is_fresh(project):
    stages(project, more=DYNAMIC.replace("MARK", ""))
    assert project.build("Dynamic")
    project.edit("flow.py", "10 + self.branch", "20 + self.branch")
    assert project.build("Dynamic")
    assert sorted(project.outputs("out/dynamic")) == ["11", "14", "21", "24"]


def test_one_selection_per_branch_makes_shared_branches_once(project):
    stages(project, groups="[[0, 3], [2, 5], [4, 6]]")
    one_by_one = "{b: Produce.req(self, branch=b) for b in self.branch_data}"
    project.edit("flow.py", one_by_one, "Produce.req(self, branch=-1, branches=[self.branch_data])")
    project.edit("flow.py", "self.input().values()", "self.input().collection.targets.values()")
    assert project.build("Combine")
    assert ended(project.notes()) == ["end C0", "end C1", "end C2", *PRODUCED]
    assert sums(project) == [33, 39, 29]


def test_an_eager_requirement_that_cannot_be_mapped_is_waited_for(project):
    stages(project, "raise ValueError", groups="[[], [2, 3]]")
    assert not project.build("Combine")
    assert sorted(project.outputs("out/combine")) == ["1.txt"]


STATED = """
Combine.eager_branch_dependencies = lambda self: {
    b: {KEY: data[:COUNT]} for b, data in self.branch_map.items()
}
"""


@pytest.mark.parametrize(
    ("key", "count", "message"),
    [("produce", 2, ""), ("produce", 1, "Add it to one of them"), ("prduce", 2, "mean 'produce'")],
)
def test_stated_dependencies_must_cover_what_a_branch_requires(
    project, capsys, key, count, message
):
    stages(project, more=STATED.replace("KEY", repr(key)).replace("COUNT", str(count)))
    assert project.build("Combine") == (not message)
    assert message in capsys.readouterr().err
    assert len(project.outputs("out/combine")) == (0 if message else 3)


def test_the_status_goes_through_the_marker_and_flags_it(project):
    stages(project)
    assert project.build("Combine", branches="1")
    status = project.cli("Combine", "--print-status", "2,1")
    assert "eager)" in next(line for line in status.splitlines() if "Produce(" in line)
    assert "absent (1/3)" in status and "absent (2/6)" in status
