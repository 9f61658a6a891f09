import pytest

from FLAF.engine.records.workspace import Workspace
from FLAF.engine.usercode.library import CodeLibrary
from FLAF.errors import AnalysisError, RunStopped


@pytest.fixture
def analysis(tmp_path):
    root = tmp_path / "analysis"

    def write(**files):
        for name, text in files.items():
            (root / name).parent.mkdir(parents=True, exist_ok=True)
            (root / name).write_text(text)
        return CodeLibrary(Workspace(root, "v1"))

    write.root = root
    return write


def test_imports_of_every_spelling_are_followed_and_libraries_are_not(
    analysis, tmp_path, monkeypatch
):
    (tmp_path / "elsewhere").mkdir()
    (tmp_path / "elsewhere/group_tools.py").write_text("")
    monkeypatch.syspath_prepend(tmp_path / "elsewhere")
    code = (
        "import numpy, os.path, group_tools, FLAF\nimport beside\nfrom pkg import sub\n"
        "from . import relative\n"
        "def late():\n    import importlib, space.deep\n    importlib.import_module('by_name')\n"
    )
    used = [
        "a/beside.py",
        "a/relative.py",
        "pkg/__init__.py",
        "pkg/leaf.py",
        "space/deep.py",
        "by_name.py",
    ]
    files = dict.fromkeys([*used, "a/unused.py", "pkg/unused.py"], "")
    library = analysis(**files, **{"a/def.py": code, "pkg/sub.py": "from .leaf import *"})
    assert set(library.code(["a/def.py"]).digests) == {
        *used,
        "a/def.py",
        "pkg/sub.py",
        "group_tools.py",
    }


def test_an_import_with_a_computed_ending_takes_in_every_module_that_it_can_mean(analysis):
    code = (
        "import_module(f'tweaks.{events.dataset}'); import_module('cuts_' + era)\n"
        "import_module(f'.{era}_jets', __package__); import_module(name)"
    )
    used = ["tweaks/DY.py", "tweaks/TT/__init__.py", "cuts_A.py", "a/A_jets.py"]
    library = analysis(**dict.fromkeys([*used, "other.py", "a/b.py"], ""), **{"a/def.py": code})
    assert set(library.code(["a/def.py"]).digests) == {*used, "a/def.py"}


@pytest.mark.parametrize(
    "expression",
    [
        "'sf/A/pu.json'",
        "'./sf/A/../A/pu.json'",
        "f'sf/{events.era}/pu.json'",
        "'sf/{era}/pu.json'.format(era=events.era)",
        "'sf/' + events.era + '/pu.json'",
        "Path(__file__).parent / 'sf' / events.era / 'pu.json'",
        "os.path.join('sf', era, 'pu.json')",
        "[FOLDER := 'sf', f'{FOLDER}/{era}/pu.json']",
    ],
)
def test_a_file_that_the_code_names_is_fingerprinted_for_its_era_alone(analysis, expression):
    files = {
        "def.py": f"x = {expression}",
        "sf/A/pu.json": "1",
        "sf/B/pu.json": "2",
        "notes.json": "",
    }
    assert list(analysis(**files).code(["def.py"], "A").files) == ["sf/A/pu.json"]


@pytest.mark.parametrize(
    ("code", "found"),
    [
        ("SF = Path('sf'); (SF / f'{events.dataset}.json').exists()", "sf/DY.json"),
        ("SF = 'sf'; [os.path.exists(os.path.join(SF, n)) for n in ['DY.json']]", "sf/DY.json"),
        ("SF = Path('sf'); own = SF / events.era; (own / 'pu.json').exists()", "sf/A/pu.json"),
        ("SF = 'sf'; os.path.isfile(f'{SF}/{year}/pu.json')", "sf/A/pu.json sf/B/pu.json"),
        ("glob.glob('sf/*.json')", "sf/DY.json"),
        ("glob.glob(f'sf/{events.era}/*')", "sf/A/pu.json"),
        ("glob.glob('sf/**/p?.json', recursive=True)", "sf/A/pu.json sf/B/pu.json"),
        ("Path(__file__).parent.glob('*.yaml')", "cuts.yaml"),
        ("Path('sf').rglob('*.json')", "sf/A/pu.json sf/B/pu.json sf/DY.json"),
        ("Path('sf').glob('*')", "sf/DY.json sf/list"),
        ("os.listdir('sf')", "sf/DY.json sf/list"),
        ("os.walk('data')", "data/eff.txt"),
        ("'sf'; 'data'; '*'; 'HLT_*'; f'{a}/{b}'", ""),
    ],
)
def test_a_file_that_the_code_only_looks_for_is_in_its_snapshot(analysis, code, found):
    names = "sf/DY.json sf/list sf/A/pu.json sf/B/pu.json cuts.yaml data/eff.txt"
    others = "data/v0/digests.json data/v0/snapshots/0/def.py data/v1/digests.json"
    library = analysis(**dict.fromkeys(f"{names} {others}".split(), "{}"), **{"def.py": code})
    assert list(library.code(["def.py"], "A").files) == found.split()


def test_a_file_in_an_absolute_folder_is_fingerprinted_by_content(analysis, tmp_path):
    def digests(content):
        code = (
            f"SF = '{tmp_path}/group'\ndef read(name): open(os.path.join(SF, name))\nread('a.txt')"
        )
        return analysis(**{"def.py": code, "../group/a.txt": content}).code(["def.py"]).digests

    assert digests("1") == digests("1") != digests("2")


def test_a_file_that_a_setting_names_is_fingerprinted_by_content(analysis):
    def digests(content):
        library = analysis(**{"def.py": "f'{name}.json'", "../sf.json": content, "other.json": ""})
        return library.code(["def.py"], "A", {"key": ["../sf.json", "no file"]}).digests

    assert set(digests("1")) == {"def.py", "../sf.json"}
    assert digests("1") == digests("1") != digests("2")


@pytest.mark.parametrize(
    ("code", "keys"),
    [
        ("events.config['a']; events.config.get('luminosity')", ["a", "luminosity"]),
        ("events.config[key]", ["a", "b"]),
        ("settings = events.config", ["a", "b"]),
        ("getattr(events, 'config')", ["a", "b"]),
    ],
)
def test_code_sees_exactly_the_settings_that_its_fingerprint_covers(analysis, code, keys):
    config = {"a": 1, "b": 2, "luminosity": 3, "bundles": 4}
    assert list(analysis(**{"def.py": code}).program("def.py").visible(config, {"a", "b"})) == keys


def test_a_syntax_error_names_its_file_and_line(analysis):
    with pytest.raises(AnalysisError, match=r"other.py, line 2"):
        analysis(**{"def.py": "import other", "other.py": "\ndef ("}).program("def.py")


def test_a_snapshot_holds_what_was_fingerprinted_or_is_refused(analysis):
    library = analysis(**{"def.py": "'sf.json'; X = 1", "sf.json": "1"})
    plain, with_file = library.code(["def.py"]), library.code(["def.py"], files=["sf.json"])
    analysis(**{"def.py": "X = 2", "sf.json": "2"})
    library.freeze(plain.snapshot)
    assert "X = 1" in (analysis.root / "data/v1/snapshots" / plain.snapshot / "def.py").read_text()
    with pytest.raises(RunStopped, match="changed while"):
        library.freeze(with_file.snapshot)
    assert len(list((analysis.root / "data/v1/snapshots").iterdir())) == 1
