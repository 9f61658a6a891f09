"""When a branch is made again, and what its job can see."""

import json

import pytest

from tests.services.analyses import copy_dimuon

SCALE = """
from factors import FACTOR

class Scale(FLAF.Workflow):
    items = law.CSVParameter(default=("a", "bb"), significant=False)
    offset = luigi.IntParameter(default=0)
    def create_branch_map(self):
        return list(self.items)
    def output(self):
        return law.LocalFileTarget(f"out/{self.branch_data}.json")
    def run(self):
        note(self.branch_data)
        self.output().dump(len(self.branch_data) * FACTOR + self.offset)
"""


@pytest.fixture
def scale(project):
    project.write("factors.py", "FACTOR = 3")
    project.define(SCALE)
    return project


def made(project, task="Scale", **parameters):
    assert project.build(task, **parameters)
    return sorted(project.notes())


def test_imported_code_and_parameters_count_and_comments_do_not(scale):
    assert made(scale) == ["a", "bb"]
    scale.append("factors.py", "# a remark")
    assert made(scale, n_cpus=2) == []
    scale.write("factors.py", "FACTOR = 4")
    assert made(scale) == ["a", "bb"]
    assert made(scale, offset=1) == ["a", "bb"]
    assert scale.read("out/bb.json") == "9"


def test_an_inserted_branch_is_the_only_one_made(scale):
    made(scale)
    assert made(scale, items=("ccc", "a", "bb")) == ["ccc"]


def test_outputs_named_by_number_are_made_again_when_the_numbers_shift(scale):
    scale.edit("flow.py", "out/{self.branch_data}", "out/{self.branch}")
    made(scale)
    assert made(scale, items=("a", "ccc", "bb")) == ["bb", "ccc"]
    assert [scale.read(f"out/{n}.json") for n in range(3)] == ["3", "9", "6"]


def test_code_that_reads_its_branch_number_is_run_again_when_that_shifts(scale):
    scale.edit("flow.py", "+ self.offset", "+ self.branch")
    made(scale)
    assert made(scale, items=("a", "ccc", "bb")) == ["bb", "ccc"]
    assert scale.read("out/bb.json") == "8"


def test_a_left_over_or_half_written_output_does_not_count(scale):
    scale.write("out/a.json", "0")
    scale.edit("flow.py", "self.output().dump(", "print(")
    assert not scale.build("Scale")
    scale.define(SCALE + "        raise OSError\n")
    assert not scale.build("Scale")
    branch = scale.load().Scale(branch=0)
    assert scale.read("out/a.json") == "3"
    assert not branch.complete() and not branch.output().exists()


def test_files_that_the_code_or_the_branch_data_names_count(scale):
    scale.edit(
        "flow.py", "len(self.branch_data) * FACTOR", "read(self.branch_data) * read('k.txt')"
    )
    scale.append("flow.py", "def read(name): return int(open(name).read())")
    for name, number in (("a", 2), ("bb", 3), ("k.txt", 5)):
        scale.write(name, str(number))
    made(scale)
    scale.write("bb", "4")
    assert made(scale) == ["bb"]
    scale.write("k.txt", "6")
    assert made(scale) == ["a", "bb"]
    assert scale.read("out/bb.json") == "24"


def test_outputs_whose_names_a_helper_builds_are_not_taken_for_inputs(scale):
    scale.edit("flow.py", 'f"out/{self.branch_data}.json"', "where(self.branch_data)")
    scale.append("flow.py", "def where(name): return f'out/{name}.json'")
    made(scale)
    assert made(scale) == []


def test_two_branches_with_one_output_are_refused(scale, capsys):
    assert not scale.build("Scale", items=("a", "bb", "a"))
    said = capsys.readouterr().err
    assert "branch 0 of Scale" in said and "branch 2 of Scale" in said
    assert scale.notes() == []


PAIR = """
class Pair(FLAF.Workflow):
    def create_branch_map(self):
        return 1
    def requires(self):
        return [Scale.req(self, branch=1, offset=n) for n in (1, 2)]
    def output(self):
        return FLAF.target("pair.json")
    def run(self):
        self.output().dump([target.load() for target in self.input()])
"""


def test_two_instances_need_outputs_of_their_own(scale, capsys):
    scale.append("flow.py", PAIR)
    assert not scale.build("Pair")
    assert "both have the output" in capsys.readouterr().err
    scale.edit("flow.py", '"out/', '"out/{self.offset}/')
    assert scale.build("Pair")
    assert json.loads(scale.read("pair.json")) == [7, 8]


def test_a_second_output_that_another_run_overwrote_is_noticed(project):
    project.define("""
        class Two(FLAF.Workflow):
            tag = luigi.Parameter()
            def create_branch_map(self):
                return 1
            def output(self):
                return [law.LocalFileTarget(f"{name}.txt") for name in (self.tag, "shared")]
            def run(self):
                note(self.tag)
                for target in self.output():
                    target.dump(self.tag, formatter="text")
        """)
    assert [made(project, "Two", tag=tag) for tag in "aaba"] == [["a"], [], ["b"], ["a"]]


def test_a_job_runs_the_code_as_it_was_when_the_run_began(scale):
    edit = f"open({str(scale.root)!r} + '/' + 'factors' + '.p' + 'y', 'w').write('FACTOR = 100')"
    scale.edit("flow.py", "from factors import FACTOR", "")
    scale.edit("flow.py", "note(self.branch_data)", f"{edit}; from factors import FACTOR")
    assert scale.build("Scale")
    assert scale.read("out/bb.json") == "6"


def test_a_job_cannot_reach_for_an_output_that_it_does_not_require(scale, capsys):
    scale.edit("flow.py", "note(self.branch_data)", "Scale.req(self, branch=0).output()")
    assert not scale.build("Scale")
    assert "require it and use self.input()" in capsys.readouterr().err


def test_a_requirement_that_only_the_branch_map_reveals_is_run_first(project):
    project.define("""
        class Write(law.Task):
            text = luigi.Parameter()
            def output(self):
                return law.LocalFileTarget(os.path.abspath(f"{len(self.text)}.txt"))
            def run(self):
                self.output().dump(self.text, formatter="text")

        class Words(FLAF.Workflow):
            def workflow_requires(self):
                return {"list": Write(text="a bb")}
            def create_branch_map(self):
                return self.workflow_input()["list"].load(formatter="text").split()
            def requires(self):
                return Write(text=self.branch_data)
            def output(self):
                return law.LocalFileTarget(f"out/{self.branch}")
            def run(self):
                self.output().dump(self.input().load(formatter="text") * 2, formatter="text")
        """)
    assert "cannot be planned before Write" in project.cli("Words", "--print-status", "1")
    project.cli("Words", "--workers", "2")
    assert [project.read(f"out/{n}") for n in (0, 1)] == ["aa", "bbbb"]


def test_a_copied_branch_equals_the_one_that_law_makes(scale):
    cls = scale.load().Scale
    copied, real = cls.req(cls(offset=2), branch=1), cls(offset=2, branch=1)
    assert copied is not real and copied == real and hash(copied) == hash(real)
    assert copied.to_str_params() == real.to_str_params()


COUNT = """
import uproot
from FLAF.AnaProd.tasks import AnaTupleFileTask

class Count(FLAF.Workflow):
    def create_branch_map(self):
        return list(AnaTupleFileTask.req(self).branch_map)[:1]
    def workflow_requires(self):
        return {"tuples": FLAF.eager(AnaTupleFileTask.req(self))}
    def requires(self):
        return AnaTupleFileTask.req(self, branch=self.branch_data)
    def output(self):
        return self.store_target("Count", self.era, f"{self.branch}.json")
    def run(self):
        note("count")
        with law.util.flatten(self.input())[0].localize("r") as local:
            rows = uproot.open(local.abspath)["Events"].num_entries
        self.output().dump([rows, self.config["my_key"]])
"""


def test_a_workflow_reads_a_built_in_branch_and_the_config_that_it_names(project, shared):
    import uproot

    project.root = copy_dimuon(shared, project.root).root
    project.define(COUNT)
    project.append("config/user_custom.yaml", "my_key: 1\nother_key: 1")
    options = ("--era", "Run2_2018", "--version", "v1")
    project.cli("Count", *options)
    (file,) = project.root.glob("output/v1/AnaTuples_split/*/*/*.root")
    rows = uproot.open(file)["Events"].num_entries
    assert json.loads(project.read("output/v1/Count/Run2_2018/0.json")) == [rows, 1]
    project.edit("config/user_custom.yaml", "other_key: 1", "other_key: 2")
    assert "Nothing to do" in project.cli("Count", *options)
    project.edit("config/user_custom.yaml", "my_key: 1", "my_key: 2")
    assert "1 units were made" in project.cli("Count", *options)
    assert json.loads(project.read("output/v1/Count/Run2_2018/0.json")) == [rows, 2]


TWO_STEPS = """
steps:
  first:
    run: mkdir -p a && echo 7 > a/{era}.txt
    outputs: ["a/{era}.txt"]
  second:
    run: mkdir -p b && cp a/{era}.txt b/
    inputs: ["a/{era}.txt"]
    outputs: ["b/{era}.txt"]
"""

AFTER_BOTH = """
from FLAF.Analysis.tasks import StepTask
from FLAF.AnaProd.tasks import InputFileTask

class Last(FLAF.Workflow):
    def create_branch_map(self):
        return 1
    def workflow_requires(self):
        return {"files": InputFileTask.req(self), "step": StepTask.req(self, step="second")}
    def output(self):
        return self.store_target("last.txt")
    def run(self):
        self.output().touch()
"""


def test_a_workflow_requires_a_built_in_task_and_a_chain_of_yaml_steps(project, shared):
    project.root = copy_dimuon(shared, project.root).root
    project.write("config/steps.yaml", TWO_STEPS)
    project.define(AFTER_BOTH)
    project.cli("Last", "--era", "Run2_2018", "--version", "v1")
    assert project.read("output/v1/b/Run2_2018.txt") == "7\n"
    assert (project.root / "output/v1/last.txt").exists()
