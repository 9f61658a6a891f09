"""Declared steps on the dimuon analysis."""

import json
import shlex

import pytest
import yaml

from FLAF.engine.core.patterns import matches
from FLAF.errors import ConfigError, RunStopped, UsageError
from FLAF.registry.options import Choices
from FLAF.registry.steps import OUTPUTS
from FLAF.steps.declared.planning import declared_steps, declared_units
from FLAF.steps.declared.schema import fill
from FLAF.steps.planning.plan import Plan, Request
from tests.services.analyses import ERAS
from tests.services.in_process import made_by, units_of
from tests.services.pages import example_commands, example_files


def declare(analysis, **steps):
    analysis.write("config/steps.yaml", yaml.safe_dump({"steps": steps}))


def step(outputs, run="true", **more):
    return {"run": run, "outputs": outputs, **more}


def plan_of(analysis, eras=ERAS, **request):
    return Plan(analysis.root, Request(tuple(eras.split(",")), "v1", **request), read_only=True)


def stored(analysis, name):
    return (analysis.root / "output/v1" / name).read_text()


def steps_run(*arguments, **options):
    return [name.step for name in made_by(*arguments, **options)]


def test_the_example_of_the_manual_sums_the_expected_histograms(dimuon):
    for name, text in example_files("steps.md").items():
        dimuon.write(name, text)
    (command,) = map(shlex.split, example_commands("steps.md"))
    assert f"are in {dimuon.root}/output/v1/summary/all" in dimuon.run(*command)

    expected = json.loads((dimuon.root / "expected.json").read_text())
    rows = [line.split(",") for line in stored(dimuon, "summary/all/table.csv").splitlines()]
    assert {(era, name): float(total) for era, name, total in rows} == {
        (era, name): pytest.approx(sum(histograms["inclusive/DY"]["sumw"]), rel=1e-5)
        for era in ERAS.split(",")
        for name, histograms in expected[era].items()
    }
    assert (dimuon.root / "data/v1/summary/Run3_2022/local_jobs.json").exists()
    tree = dimuon.run(*command, "--print-status", "2")
    assert tree.index("step=overview") < tree.index("step=summary") < tree.index("HistMergerTask")
    assert "absent" not in tree

    dimuon.append("scripts/summary.py", "# Only a comment.")
    assert made_by(dimuon, "overview", ERAS) == []
    dimuon.edit("scripts/summary.py", 'sep=","', 'sep=";"')
    assert steps_run(dimuon, "overview", ERAS) == ["summary", "summary", "overview"]


def test_a_step_runs_as_a_batch_job(dimuon, condor):
    dimuon.be_impatient()
    dimuon.write("say.py", "print('from a job')")
    declare(dimuon, said=step("said/{era}.txt", "python say.py > said/{era}.txt", code="say.py"))
    dimuon.law("StepTask", "--step", "said", "--workflow", "htcondor", era="Run2_2018")
    assert stored(dimuon, "said/Run2_2018.txt") == "from a job\n"
    assert (dimuon.root / "data/v1/said/Run2_2018/htcondor_jobs.json").exists()


def test_law_selects_branches_and_removes_outputs(dimuon):
    declare(dimuon, s=step("s/{variable}/*.txt", "cd s/{variable}; touch a.txt b.txt"))
    command = ("StepTask", "--step", "s", "--branches", "1")
    dimuon.law(*command)
    assert set(dimuon.outputs("output/v1/s")) == {"mu1_pt/a.txt", "mu1_pt/b.txt"}
    dimuon.law(*command, "--remove-output", "0,a")
    assert dimuon.outputs("output/v1/s") == {}


def test_a_unit_needs_only_the_units_that_write_its_own_inputs(dimuon):
    dimuon.append("config/user_custom.yaml", "fs_anaTuple: elsewhere")
    # Planning the histograms would fail on this.
    dimuon.edit("config/global.yaml", '"on_z && n_jets >= 1"', '"on_z &&"')
    run = "find . -type f | sort > ../found; mv ../found n/{era}/{dataset}.txt"
    declare(dimuon, n=step("n/{era}/{dataset}.txt", run, inputs="AnaTuples/{era}/{dataset}/*.root"))
    units = declared_units(plan_of(dimuon), "n")
    assert len(units) == 9
    for unit in units:
        assert {need.id[:3] for need in unit.needs} == {("AnaTupleMergeTask", *unit.id[1:3])}
    made_by(dimuon, "n", datasets=("Signal",))
    assert stored(dimuon, "n/Run2_2018/Signal.txt") == (
        "./AnaTuples/Run2_2018/Signal/anaTuple_0.root\n"
    )
    assert (dimuon.root / "elsewhere/v1/AnaTuples/Run2_2018/Signal/anaTuple_0.root").exists()


@pytest.mark.parametrize(
    ("inputs", "selection", "partial"),
    [
        ("Hists_merged/{era}/*/*.root", {}, False),
        ("Hists_merged/{era}/*/*.root", {"processes": ("DY",)}, True),
        ("Hists_merged/{era}/*/*.root", {"variables": ("m_mumu",)}, True),
        ("Hists_merged/{era}/*/*.root", {"variables": ("m_mumu", "mu1_pt", "n_jets")}, True),
        ("Hists_merged/{era}/m_mumu/*.root", {"variables": ("m_mumu",)}, False),
        ("AnaTuples/{era}/*/*.root", {"datasets": ("DYto2L",)}, True),
        ("AnaTuples/{era}/DYto2L/*.root", {"datasets": ("DYto2L",)}, False),
        ("each/{era}/*.txt", {"datasets": ("DYto2L",)}, True),
    ],
)
def test_what_a_selection_changes_goes_under_partial(dimuon, inputs, selection, partial):
    dimuon.append("config/plot/histograms.yaml", "n_jets: { x_bins: [0, 1, 2] }")
    declare(
        dimuon,
        each=step("each/{era}/{dataset}.txt"),
        total=step("total/{era}.txt", inputs=inputs),
        after=step("after.txt", needs="total"),
    )
    plan = plan_of(dimuon, **selection)
    for unit in (*declared_units(plan, "total"), *declared_units(plan, "after")):
        assert unit.item.store.path.startswith("v1/partial/") == partial


def test_a_selection_leaves_the_whole_result_as_it_is(dimuon):
    declare(
        dimuon,
        each=step("each/{dataset}.txt", "echo {dataset} > each/{dataset}.txt"),
        total=step("total.txt", "cat each/* > total.txt", inputs="each/*"),
    )
    made_by(dimuon, "total")
    assert steps_run(dimuon, "total", datasets=("Signal",)) == ["total"]
    (partial,) = dimuon.root.glob("output/v1/partial/*/total.txt")
    assert partial.read_text() == "Signal\n"
    assert len(stored(dimuon, "total.txt").split()) == 5
    assert made_by(dimuon, "total") == []


def test_a_result_for_other_eras_never_looks_fresh(dimuon):
    declare(dimuon, eras=step("eras.txt", "echo {era} > eras.txt"))
    for eras in ("Run2_2018", "Run3_2022", "Run2_2018", ERAS):
        assert steps_run(dimuon, "eras", eras) == ["eras"]
        assert stored(dimuon, "eras.txt") == eras.replace(",", "+") + "\n"
    assert made_by(dimuon, "eras", "Run3_2022,Run2_2018") == []


def test_a_file_that_another_step_wrote_meanwhile_never_looks_fresh(dimuon):
    for name, outputs in (("a", "out/x.txt"), ("b", "out/*.txt"), ("a", "out/x.txt")):
        declare(dimuon, **{name: step(outputs, f"echo {name} > out/x.txt")})
        made_by(dimuon, name)
        assert stored(dimuon, "out/x.txt") == f"{name}\n"


def test_only_matching_inputs_are_staged_and_only_declared_outputs_kept(dimuon):
    reader = step(
        "all.txt", "cat parts/* > all.txt; echo spoilt > parts/1.txt", inputs="parts/*.txt"
    )
    writes = "for n in {}; do echo $n > parts/$n.txt; done; echo x | tee parts/x.csv > junk"
    declare(dimuon, parts=step(["parts/*.txt", "parts/x.csv"], writes.format("1 2 3")), all=reader)
    made_by(dimuon, "all")
    declare(dimuon, parts=step(["parts/*.txt", "parts/x.csv"], writes.format("1 2")), all=reader)
    dimuon.write("output/v1/parts/9.txt", "left over\n")
    made_by(dimuon, "all")
    assert stored(dimuon, "all.txt") == "1\n2\n"
    assert stored(dimuon, "parts/1.txt") == "1\n"
    assert {name for name in dimuon.outputs("output/v1") if name[0] != "."} == {
        "all.txt",
        *(f"parts/{name}" for name in ("1.txt", "2.txt", "9.txt", "x.csv")),
    }
    (dimuon.root / "output/v1/parts/2.txt").unlink()
    assert steps_run(dimuon, "parts") == ["parts"]


def test_files_of_the_same_name_are_staged_from_a_server(dimuon, webdav):
    dimuon.append("config/user_custom.yaml", f"fs_default: {webdav.url}/store")
    declare(
        dimuon,
        two=step("in/*/x.txt", "for n in 1 2; do mkdir in/$n; echo $n > in/$n/x.txt; done"),
        both=step("both.txt", "cat in/*/x.txt > both.txt", inputs="in/**"),
    )
    assert steps_run(dimuon, "both") == ["two", "both"]
    assert (webdav.folder / "store/v1/both.txt").read_text() == "1\n2\n"
    assert made_by(dimuon, "both") == []


def test_values_reach_the_command_within_any_quotes_and_other_braces_stay(dimuon):
    run = """era=shell
    echo {era} "{era}" '{era}' ${era} {a,b} | awk '{print $0, "{era}"}' > q/{era}.txt"""
    declare(dimuon, q=step("./q/{era}.txt", run))
    made_by(dimuon, "q")
    assert stored(dimuon, "q/Run2_2018.txt") == "Run2_2018 " * 3 + "shell a b Run2_2018\n"
    declare(dimuon, q=step("q/{variable}.txt", "echo {variable}"))
    with pytest.raises(ConfigError, match="not a valid variable name"):
        made_by(dimuon, "q", variables=("x; touch y",))


def test_imported_modules_and_listed_files_are_staged_and_fingerprinted(dimuon):
    dimuon.write("scripts/s.py", "import lib.k\nprint(lib.k.K, open('tables/t.txt').read())")
    dimuon.write("lib/k.py", "K = 1")
    dimuon.write("tables/t.txt", "a")
    declare(dimuon, s=step("s.txt", "python scripts/s.py > s.txt", code=["scripts/*.py", "tables"]))
    for file, text, result in (("lib/k.py", "K = 2", "2 a\n"), ("tables/t.txt", "b", "2 b\n")):
        made_by(dimuon, "s")
        dimuon.write(file, text)
        made_by(dimuon, "s")
        assert stored(dimuon, "s.txt") == result


@pytest.mark.parametrize(
    ("run", "words"),
    [
        ("touch a.txt other.txt", r"did not write its output 'b/\*.txt'.* a.txt, other.txt"),
        ("touch a.txt b/1.txt; ls absent | cat", "exited with 2.\n.*absent"),
    ],
)
def test_a_failed_command_publishes_nothing(dimuon, run, words):
    declare(dimuon, s=step(["a.txt", "b/*.txt"], run))
    with pytest.raises(RunStopped, match=words):
        made_by(dimuon, "s")
    assert dimuon.outputs() == {}


def test_a_forced_unit_that_fails_is_a_failure(dimuon, monkeypatch):
    declare(dimuon, s=step("s.txt", "touch s.txt; exit $CODE"))
    monkeypatch.setenv("CODE", "0")
    made_by(dimuon, "s")
    monkeypatch.setenv("CODE", "3")
    with pytest.raises(RunStopped, match="exited with 3"):
        made_by(dimuon, "s", choices=Choices(force=True))


@pytest.mark.parametrize(
    ("steps", "words"),
    [
        ({"a": step("TT_*.root"), "b": step("*_up.root")}, "a .* and b .* both write TT_up.root"),
        ({"a": step("Hists_merged/{era}/*/*")}, "a Run2_2018 and HistMergerTask could both write"),
        ({"a": step("x/{era}.txt"), "b": step("x/Run3*")}, "b .* a Run3_2022 .* x/Run3_2022.txt"),
        ({"a": step("x/*{variable}*")}, "m_mumu and a .* mu1_pt could both write"),
        ({"a": step("partial/x")}, "results of selections"),
        ({"a": step("Yields_split/{era}/m_mumu.json")}, "and YieldTableTask could both write"),
        ({"a": step("Hists_by_dataset/{era}/*.root")}, "and HistMergerTask could both write"),
        ({"a": step("outdated/*/a")}, "results that are no longer asked for"),
        ({"a": step("a", inputs="b"), "b": step("b", needs="a")}, "cycle.*a -> b -> a"),
        ({"a": step("x/a", inputs="x/*")}, "cycle.*a -> a"),
        ({"a": step("a", inputs="Hist_merged/*/*/*.root")}, "nothing produces.*'Hists_merged/"),
        ({"a": step("a", inputs="AnaTuples/*/*/anaTuple_7.root")}, "nothing produces"),
        ({"a": step("../a")}, "steps.a.outputs: '../a' leaves the store"),
        ({"a": step("a", inputs="/etc/passwd")}, "leaves the store"),
        ({"a": step("a", code="../nanoaod")}, "leaves the analysis"),
        ({"a": step("a", code="AnaProd/anaTupledef.py")}, "Did you mean 'AnaProd/anaTupleDef.py'"),
        ({"a": step("*.md", code="README.md")}, "would pass for one"),
        ({"a": step("a", inputs="Yields/{era}/*")}, "each run would write 'a'"),
        ({"a": step("{eras}/a")}, "Did you mean 'era'"),
        ({"a": step("a", "echo {dataset}")}, "{dataset} has no value"),
        ({"a": step("a", "echo $X{era}")}, r"Write \${X}{era}"),
        ({"a": step("a", needs="HistMerger")}, "Did you mean 'HistMergerTask'"),
        ({"a": step("a", input="b")}, "Did you mean 'inputs'"),
        ({"a": step([])}, "at least one"),
        ({"HistPlotTask": step("a")}, "uses this name"),
        ({"AnalysisTask": step("a")}, "uses this name"),
        ({"reads.json": step("a")}, "uses this name"),
    ],
)
def test_a_wrong_declaration_is_refused_before_anything_runs(dimuon, steps, words):
    declare(dimuon, **steps)
    with pytest.raises(ConfigError, match=words):
        declared_units(plan_of(dimuon, "Run2_2018"), "a")


def test_steps_are_listed_upstream_first_and_a_glob_may_span_several(dimuon):
    assert declared_steps(plan_of(dimuon)) == {}
    declare(dimuon, all=step("all", inputs="x/*"), one=step("x/1"), two=step("x/2", needs="one"))
    plan = plan_of(dimuon)
    assert list(declared_steps(plan)) == ["one", "two", "all"]
    assert [need.id.step for need in declared_units(plan, "all")[0].needs] == ["one", "two"]
    with pytest.raises(UsageError, match="Did you mean 'two'"):
        declared_units(plan, "tow")


def test_the_table_of_outputs_covers_what_every_built_in_step_writes(dimuon):
    dimuon.write("payload.py", "from FLAF import Producer\nproducer = Producer()")
    dimuon.append(
        "config/global.yaml",
        "statistics: { channels: { on_z: m_mumu } }\n"
        "payload_producers: { extra: { definition: payload.py } }\n"
        "classifiers: { bdt: { features: [ m_mumu ] } }",
    )
    plan = plan_of(dimuon)
    for name, templates in OUTPUTS.items():
        units = units_of(plan, name)
        assert units, name
        for unit in units:
            values = {"era": unit.id.era, "dataset": unit.id.dataset, "variable": "*"}
            for place in unit.outputs:
                assert any(matches(f"v1/{fill(one, values)}", place.path) for one in templates)
