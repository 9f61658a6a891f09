"""Whatever the analyst's code reads is followed, and nothing else makes a result stale."""

import bz2
import importlib
import json
import os
import shutil
import sys

import pytest

from FLAF.engine.core.cost import CostModel
from FLAF.errors import RunStopped
from FLAF.graph import GraphOptions, TaskGraph, execute
from FLAF.registry.options import Choices
from tests.services.in_process import made_by

READ_NUMBER = "def number(path): return float(open(path).read())\n"
#: By name: the code, the file that holds the factor, and how `flaf why` names that file.
FILES = {
    "under a variable": (
        "factor = lambda e: number(os.path.join(os.environ['CORRECTIONS_PATH'], 'sf'))",
        "../outside/sf",
        "$CORRECTIONS_PATH/sf",
    ),
    "in the home folder": (
        "factor = lambda e: number(os.path.expanduser('~/sf'))",
        "../outside/sf",
        "$HOME/sf",
    ),
    "named in a JSON file": (
        "factor = lambda e: number(json.load(open('index.json'))['sf'])",
        "../outside/sf",
        "OUTSIDE/sf",
    ),
    "read on import, by a library": (
        "SF = float(np.loadtxt('aux/' + 'fs'[::-1]))\nfactor = lambda e: SF",
        "aux/sf",
        "aux/sf",
    ),
    "beside the analysis": (
        "factor = lambda e: float((Path(__file__).parents[1] / 'outside' / 'sf').read_text())",
        "../outside/sf",
        "../outside/sf",
    ),
    "asked of events": ("factor = lambda e: number(e.file('aux/s' + 'f'))", "aux/sf", "aux/sf"),
    "read by a thread": (
        "from concurrent.futures import ThreadPoolExecutor as Pool\n"
        "factor = lambda e: Pool().submit(number, 'aux/s' + 'f').result()",
        "aux/sf",
        "aux/sf",
    ),
    "read by a thread that runs only a library": (
        "from concurrent.futures import ThreadPoolExecutor as Pool\n"
        "factor = lambda e: float(Pool().submit(np.loadtxt, 'aux/' + 'fs'[::-1]).result())",
        "aux/sf",
        "aux/sf",
    ),
    "opened for update, as np.memmap does": (
        "factor = lambda e: int(bytes(np.memmap('OUTSIDE/' + 'fs'[::-1])[:1]))",
        "../outside/sf",
        "OUTSIDE/sf",
    ),
    "as a package's data": (
        "import pkgutil\nsys.path.append('OUTSIDE')\nPath('OUTSIDE', 'yp.enim'[::-1]).touch()\n"
        "factor = lambda e: float(pkgutil.get_data('mine', 'fs'[::-1]))",
        "../outside/sf",
        "OUTSIDE/sf",
    ),
    "through a link that the code makes": (
        "import tempfile\n"
        "def factor(e):\n"
        "    with tempfile.TemporaryDirectory() as folder:\n"
        "        os.symlink('OUTSIDE/' + 'fs'[::-1], folder + '/link')\n"
        "        return os.path.realpath(folder + '/link') and number(folder + '/link')",
        "../outside/sf",
        "OUTSIDE/sf",
    ),
    "in a hidden folder, by a library": (
        "factor = lambda e: int(bytes(np.memmap('OUTSIDE/.mine/' + 'fs'[::-1], mode='r')))",
        "../outside/.mine/sf",
        "OUTSIDE/.mine/sf",
    ),
    "given as a URL": (
        "from urllib.request import urlopen\n"
        "factor = lambda e: float(urlopen('file://OUTSIDE/sf').read())",
        "../outside/sf",
        "OUTSIDE/sf",
    ),
    "read by a forked process": (
        "import multiprocessing\n"
        "def factor(e):\n"
        "    with multiprocessing.get_context('fork').Pool(1) as pool:\n"
        "        return pool.apply(number, ['aux/s' + 'f'])",
        "aux/sf",
        "aux/sf",
    ),
    "read by a program": (
        "import subprocess\n"
        "factor = lambda e: float(subprocess.check_output(['cat', 'OUTSIDE/sf']))",
        "../outside/sf",
        "OUTSIDE/sf",
    ),
}
#: By name: the code, and the module that holds the factor.
MODULES = {
    "on a path that the code adds": ("sys.path.append('OUTSIDE')\nimport sfs", "../outside/sfs.py"),
    "on a relative path": ("sys.path.insert(0, '../outside')\nimport sfs", "../outside/sfs.py"),
    "by a computed name": ("sfs = importlib.import_module('sfs.xua'[::-1])", "aux/sfs.py"),
    "by its file": (
        "import importlib.util as util\n"
        "spec = util.spec_from_file_location('sfs', os.path.join('OUTSIDE', 'yp.sfs'[::-1]))\n"
        "spec.loader.exec_module(sfs := util.module_from_spec(spec))",
        "../outside/sfs.py",
    ),
}


@pytest.mark.parametrize("way", FILES)
def test_a_file_is_followed_however_it_is_reached(weighted, monkeypatch, way):
    code, file, shown = FILES[way]
    for name in ("CORRECTIONS_PATH", "HOME"):
        monkeypatch.setenv(name, str(weighted.outside))
    weighted.write("index.json", json.dumps({"sf": str(weighted.outside / "sf")}))
    weighted.define(READ_NUMBER + code)
    weighted.write(file, "2")
    weighted.run()
    assert (weighted.why(), weighted.yields()) == ([], [200, 200])
    weighted.write(file, "3")
    assert weighted.why() == [f"Changed: {shown.replace('OUTSIDE', str(weighted.outside))}"]
    weighted.run()
    assert weighted.yields() == [300, 300]


@pytest.mark.parametrize("way", MODULES)
def test_a_module_is_followed_wherever_it_lies(weighted, way):
    code, file = MODULES[way]
    weighted.define(f"{code}\nfactor = lambda e: sfs.SF")
    for value in (2, 3):
        weighted.write(file, f"SF = {value}.0")
        weighted.run()
        assert weighted.yields() == [100 * value] * 2
    assert "sfs" not in sys.modules


@pytest.mark.parametrize(
    "path",
    [
        "Path('OUTSIDE', 'tsetal'[::-1]).resolve() / 'sf'",
        "os.path.realpath(os.environ['CORRECTIONS_PATH']) / Path('sf')",
        "Path(os.environ['CORRECTIONS_PATH']).parent / 'sf'",
    ],
)
def test_a_file_is_followed_when_its_path_leads_to_another_one(weighted, monkeypatch, path):
    weighted.define(f"factor = lambda e: float(({path}).read_text())")
    for value in (2, 3):
        weighted.write(f"../outside/v{value}/sf", str(value))
        folder = weighted.outside / f"v{value}"
        for link in (weighted.outside / "latest", folder / "corrections"):
            link.unlink(missing_ok=True)
            link.symlink_to(folder)
        monkeypatch.setenv("CORRECTIONS_PATH", str(folder / "corrections"))
        weighted.run()
        assert (weighted.yields(), weighted.why()) == ([100 * value] * 2, [])


def test_a_file_is_found_and_followed_when_data_is_a_link_to_another_disk(weighted):
    (weighted.root / "data").symlink_to(weighted.outside)
    weighted.define(f"""
        {READ_NUMBER}
        def factor(e):
            path = (Path() if e.dataset == 'A' else Path(__file__).resolve().parent) / 'fs'[::-1]
            return number(path) if path.exists() else 1
    """)
    for value in (2, 3):
        weighted.write("sf", str(value))
        weighted.run()
        assert weighted.yields() == [100 * value] * 2


def test_a_file_is_followed_through_a_module_that_keeps_its_own_open(weighted):
    weighted.define("import bz2\nfactor = lambda e: float(bz2.open('fs'[::-1]).read())")
    for value in (2, 3):
        (weighted.root / "sf").write_bytes(bz2.compress(b"%d" % value))
        weighted.run()
        assert weighted.yields() == [100 * value] * 2


def test_of_very_many_files_that_a_name_could_mean_only_those_that_are_read_count(weighted):
    for number in range(1001):
        weighted.write(f"aux/sf_{number}.txt", "2")
    weighted.define(READ_NUMBER + "factor = lambda e: number(f'aux/sf_{ord(str(e.dataset))}.txt')")
    weighted.run()
    weighted.write("aux/sf_65.txt", "3")
    assert (weighted.run(), weighted.yields()) == (["A"], [300, 200])


def test_a_variable_is_followed_and_its_value_is_stored_nowhere(weighted, monkeypatch):
    weighted.define("factor = lambda e: float(os.getenv('MY_SF', 1))")
    weighted.run()
    monkeypatch.setenv("MY_SF", "2.000000137")
    assert weighted.why() == ["Changed: the environment variable MY_SF"]
    weighted.run()
    assert weighted.yields() == [200, 200]
    stored = [path for path in weighted.root.rglob("*") if path.is_file()]
    assert not [path for path in stored if b"2.000000137" in path.read_bytes()]


@pytest.mark.parametrize(
    "value",
    [
        "subprocess.check_output('echo $MY_SF', shell=True)",
        "subprocess.run('true', env=(env := os.environ.copy())) and env['MY_SF']",
    ],
)
def test_a_variable_is_followed_in_code_that_starts_a_program(weighted, monkeypatch, value):
    weighted.define(f"import subprocess\nfactor = lambda e: float({value})")
    for factor in (2, 3):
        monkeypatch.setenv("MY_SF", str(factor))
        weighted.run()
        monkeypatch.setenv("OTHER", str(factor))
        assert (weighted.yields(), weighted.why()) == ([100 * factor] * 2, [])


def test_the_host_and_the_codes_own_settings_make_nothing_stale(weighted, monkeypatch):
    weighted.define(f"""
        import tempfile, getpass, subprocess
        os.environ['MY_LEVEL'] = '3'
        {READ_NUMBER}
        def factor(e):
            print(os.environ['HOME'], os.getenv('TMPDIR'), os.environ['MY_LEVEL'])
            getpass.getuser()
            subprocess.run(['true'], env=dict(os.environ))
            with FLAF.untracked():
                print(os.getenv('MY_PASSWORD'))
            with tempfile.TemporaryDirectory() as folder:
                Path(folder, 'sf').write_text('2')
                return number(folder + '/sf') * number(os.environ['CORRECTIONS_PATH'] + '/sf')
    """)
    weighted.write("../outside/sf", "1")
    monkeypatch.setenv("CORRECTIONS_PATH", str(weighted.outside))
    weighted.run()
    moved = weighted.outside.rename(weighted.outside.with_name("moved"))
    for name in ("HOME", "TMPDIR", "USER", "MY_LEVEL", "MY_PASSWORD", "OTHER", "CORRECTIONS_PATH"):
        monkeypatch.setenv(name, str(moved))
    assert (weighted.why(), weighted.yields()) == ([], [200, 200])


def test_removing_a_temporary_file_does_not_hide_one_of_the_same_name(weighted):
    weighted.define("""
        import tempfile
        def factor(e):
            with tempfile.TemporaryDirectory() as folder:
                Path(folder, 's' + 'f').touch()
            return float(open('s' + 'f').read())
    """)
    weighted.write("sf", "2")
    weighted.run()
    weighted.write("sf", "3")
    assert weighted.why() == ["Changed: sf"]


def test_reading_all_variables_at_once_is_refused(weighted):
    weighted.define("factor = lambda e: float(dict(os.environ).get('MY_SF', 1))")
    with pytest.raises(RunStopped, match=r'os\.environ\.get\("NAME"\)'):
        weighted.run()


def test_a_file_that_appears_or_goes_redoes_only_the_dataset_that_looks_for_it(weighted):
    weighted.define(f"""
        import functools
        {READ_NUMBER}
        @functools.cache
        def of(name): return number(name + '.json') if os.path.exists(name + '.json') else 1.0
        factor = lambda e: of('aux/all') * of(f'aux/sf_{{e.dataset}}')
    """)
    weighted.write("aux/sf_A.json", "2")
    weighted.run()
    assert weighted.yields() == [200, 100]
    weighted.write("aux/sf_B.json", "3")
    weighted.write("aux/notes.json", "")
    assert (weighted.run(), weighted.yields()) == (["B"], [200, 300])
    (weighted.root / "aux/sf_A.json").unlink()
    assert (weighted.run(), weighted.yields()) == (["A"], [100, 300])
    # Both read it through the cache, which one process fills for the first of them.
    weighted.write("aux/all.json", "2")
    assert (weighted.run(), weighted.yields()) == (["A", "B"], [200, 600])


@pytest.mark.parametrize(
    ("listing", "other_file_counts"),
    [
        ("os.listdir(FOLDER)", True),
        ("list(Path(FOLDER).iterdir())", True),
        ("next(os.walk(FOLDER))[2]", True),
        ("glob.glob(FOLDER + '/sf_*')", False),
        ("list(Path(FOLDER).rglob('sf_*'))", False),
    ],
)
def test_a_listing_is_followed(weighted, listing, other_file_counts):
    weighted.define(f"FOLDER = 'xua'[::-1]\nfactor = lambda e: float(len({listing}))")
    weighted.write("aux/sf_1", "")
    weighted.run()
    weighted.write("aux/sf_2", "")
    assert weighted.why()[0].startswith("Changed: the folder aux")
    weighted.run()
    assert weighted.yields() == [200, 200]
    weighted.write("aux/notes", "")
    assert bool(weighted.why()) == other_file_counts


@pytest.mark.parametrize("lost", ["data", "output/v1/flaf-reads"])
def test_reads_are_still_known_in_a_copy_that_has_lost_one_set_of_records(weighted, lost):
    weighted.define(READ_NUMBER + "factor = lambda e: number('aux/s' + 'f')")
    weighted.write("aux/sf", "2")
    weighted.run()
    weighted.analysis.root = weighted.root = weighted.root.rename(weighted.root.with_name("moved"))
    shutil.rmtree(weighted.root / lost)
    assert weighted.why() == []
    weighted.write("aux/sf", "3")
    assert "Changed: aux/sf" in weighted.why()


def test_a_change_during_a_run_never_gives_a_mixed_result(weighted):
    weighted.define(f"""
        {READ_NUMBER}
        def factor(e):
            with FLAF.untracked():
                if e.dataset == 'B':
                    Path('OUTSIDE/sf').write_text('3')
            return number('OUTSIDE/s' + 'f')
    """)
    weighted.write("../outside/sf", "2")
    with pytest.raises(RunStopped, match="changed"):
        weighted.run()
    weighted.run()
    assert weighted.yields() == [300, 300]


@pytest.mark.parametrize("costliest", ["AnaTupleFileTask", "HistTupleProducerTask"])
def test_accepted_units_still_follow_what_they_have_read(weighted, monkeypatch, costliest):
    estimate = CostModel.estimate

    def fixed(self, unit, policy):
        return estimate(self, unit, policy)._replace(seconds=9 if unit.id.step == costliest else 1)

    monkeypatch.setattr(CostModel, "estimate", fixed)
    code = READ_NUMBER + "factor = lambda e: number('aux/s' + 'f')"
    weighted.define(code)
    weighted.write("aux/sf", "2")
    weighted.write("config/user_custom.yaml", "driver: {stale_limit_hours: 0}")
    weighted.run()
    weighted.define(f"{code}\nUNUSED = 1")
    assert weighted.run(choices=Choices(accept_stale=True)) == weighted.why() == []
    weighted.write("aux/sf", "3")
    assert any("aux/sf" in reason for reason in weighted.why())


def install(folder, version, factor, compiled=False):
    """Writes the package `group_sfs` as pip would."""
    shutil.rmtree(folder, ignore_errors=True)
    files = {"group_sfs/__init__.py": f"SF = {factor}", "group_sfs/fast.so": ""}
    if not compiled:
        del files["group_sfs/fast.so"]
    if version:
        info = f"cms_group-{version}.dist-info"
        files[f"{info}/METADATA"] = f"Name: cms-group\nVersion: {version}\n"
        files[f"{info}/RECORD"] = "".join(
            f"{name},{factor},\n" for name in [*files, f"{info}/RECORD"]
        )
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
    sys.modules.pop("group_sfs", None)


@pytest.mark.parametrize(
    ("folder", "versions", "compiled"),
    [
        ("site-packages", ("1.0", "1.1"), False),
        ("site-packages", (None, None), False),
        ("target", ("1.0", "1.1"), True),
    ],
)
def test_an_upgraded_or_edited_package_is_followed(
    weighted, monkeypatch, folder, versions, compiled
):
    weighted.define(f"""
        import group_sfs, scipy, yaml
        assert Path(group_sfs.__file__).with_name('fast.so').exists() == {compiled}
        factor = lambda e: group_sfs.SF
    """)
    install(weighted.outside / folder, versions[0], 2.0, compiled)
    monkeypatch.syspath_prepend(weighted.outside / folder)
    weighted.run()
    install(weighted.outside / folder, versions[1], 3.0, compiled)
    assert weighted.why() == ["Changed: the package group_sfs"]
    weighted.run()
    assert weighted.yields() == [300, 300]
    del sys.modules["group_sfs"]
    records = (weighted.root / "output/v1/flaf-reads").iterdir()
    names = {name for path in records for name in json.loads(path.read_text())["reads"]}
    assert names == {"package group_sfs"}


def test_a_file_that_a_package_opens_in_compiled_code_is_followed(weighted, monkeypatch):
    install(weighted.outside / "site-packages", "1.0", 0)
    weighted.write(
        "../outside/site-packages/group_sfs/__init__.py",
        "import ctypes, os\n"
        "def load(path):\n"
        "    libc, text = ctypes.CDLL(None), ctypes.create_string_buffer(8)\n"
        "    libc.read(file := libc.open(os.fspath(path).encode(), 0), text, 7), libc.close(file)\n"
        "    return float(text.value)",
    )
    monkeypatch.syspath_prepend(weighted.outside / "site-packages")
    weighted.define("import group_sfs\nfactor = lambda e: group_sfs.load('aux/s' + 'f')")
    for value in (2, 3):
        weighted.write("aux/sf", str(value))
        weighted.run()
        assert weighted.yields() == [100 * value] * 2
    del sys.modules["group_sfs"]


def test_payloads_and_hist_tuple_definitions_are_followed_too(weighted, monkeypatch):
    code = (
        "import os, FLAF\nproducer = FLAF.Producer()\n@producer.column\ndef y(e): return e.x * {}"
    )
    weighted.define("factor = lambda e: 1.0")
    weighted.write("payload.py", code.format("float(os.environ['MY_A'])"))
    weighted.write("extra.py", code.format("float(os.environ['MY_B'])"))
    weighted.write(
        "config/user_custom.yaml",
        "{histTupleDef: extra.py, payload_producers: {p: {definition: payload.py}}}",
    )
    monkeypatch.setenv("MY_A", "1")
    monkeypatch.setenv("MY_B", "1")
    weighted.run()
    for name in ("MY_A", "MY_B"):
        monkeypatch.setenv(name, "2")
        assert weighted.why() == [f"Changed: the environment variable {name}"]
        assert weighted.run() == []


def test_a_workflow_follows_its_reads_and_not_its_own_files(project, monkeypatch):
    project.define("""
        class Scale(FLAF.Workflow):
            def create_branch_map(self): return [1, 2]
            def output(self): return law.LocalFileTarget(f"out/{self.branch}.txt")
            def run(self):
                note("run")
                with open("temporary", "w") as file:
                    file.write(os.environ["MY_SF"])
                factor = int(open("temporary").read()) * int(open("aux/s" + "f").read())
                self.output().dump(str(self.branch_data * factor), formatter="text")
                assert self.output().exists() and os.listdir(self.output().parent.path)
    """)
    for variable, content, runs in (("2", "3", 2), ("2", "3", 0), ("5", "3", 2), ("5", "7", 2)):
        monkeypatch.setenv("MY_SF", variable)
        project.write("aux/sf", content)
        assert project.build("Scale")
        assert len(project.notes()) == runs
        assert int(project.read("out/1.txt")) == 2 * int(variable) * int(content)


def test_a_yaml_step_follows_what_its_command_and_its_python_script_read(weighted, monkeypatch):
    weighted.write(
        "config/steps.yaml",
        "steps: {scale: {run: 'python scale.py $MY_A > n', code: [scale.py], outputs: [n]}}",
    )
    weighted.write(
        "scale.py",
        "import os, sys\n"
        f"print(sys.argv[1], os.environ['MY_B'], open('{weighted.outside}/sf').read())",
    )
    for values in ("1 1 1", "2 1 1", "2 3 1", "2 3 4"):
        first, second, content = values.split()
        monkeypatch.setenv("MY_A", first)
        monkeypatch.setenv("MY_B", second)
        weighted.write("../outside/sf", content)
        made_by(weighted.analysis, "scale", "E")
        assert (weighted.root / "output/v1/n").read_text().strip() == values
    assert not made_by(weighted.analysis, "scale", "E")


def test_a_task_graph_follows_variables_and_packages(weighted, monkeypatch):
    monkeypatch.chdir(weighted.root)
    monkeypatch.syspath_prepend(weighted.outside / "site-packages")
    results = []
    for version, factor, variable in (("1", 2, "1"), ("1", 2, "1"), ("2", 3, "1"), ("2", 3, "5")):
        install(weighted.outside / "site-packages", version, factor)
        importlib.invalidate_caches()
        monkeypatch.setenv("MY_SF", variable)
        graph = TaskGraph()
        module = importlib.import_module("group_sfs")
        graph.create_task("t", lambda m=module: m.SF * int(os.getenv("MY_SF")))
        results.append([result for _, result in execute(graph, GraphOptions())])
    assert results == [[2], [], [3], [15]]
    del sys.modules["group_sfs"]


def test_a_data_file_of_a_package_on_the_python_path_is_followed(weighted, monkeypatch):
    weighted.write(
        "../outside/group_tools/__init__.py",
        "from importlib.resources import files\n"
        "def sf(name): return float(files(__name__).joinpath(name).read_text())",
    )
    monkeypatch.syspath_prepend(weighted.outside)
    weighted.define("import group_tools\nfactor = lambda e: group_tools.sf('s' + 'f')")
    for value in (2, 3):
        weighted.write("../outside/group_tools/sf", str(value))
        weighted.run()
        assert weighted.yields() == [100 * value] * 2


def test_a_compiled_package_in_a_folder_that_the_code_adds_is_followed(weighted):
    weighted.define(
        "sys.path.append('OUTSIDE/t')\nimport group_sfs\nfactor = lambda e: group_sfs.SF"
    )
    for version, value in (("1.0", 2), ("1.1", 3)):
        install(weighted.outside / "t", version, value, compiled=True)
        importlib.invalidate_caches()
        weighted.run()
        assert weighted.yields() == [100 * value] * 2
    del sys.modules["group_sfs"]
