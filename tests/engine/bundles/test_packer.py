import io
import os
import resource
import subprocess
import sys
import tarfile
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import pytest
import zstandard

from FLAF.engine.bundles.bundle_store import checksum_file
from FLAF.engine.bundles.environment import Environment
from FLAF.engine.bundles.flavours import Flavour
from FLAF.engine.bundles.packer import Packer
from FLAF.engine.bundles.worker_files import WorkerFiles
from FLAF.engine.core.graph import Place
from FLAF.engine.records.workspace import Workspace
from FLAF.errors import ConfigError, FormatError, StorageError

CODE = Flavour(("code",), hashed=True)
SOFT = Flavour(("soft/flaf_env",), compression="gz")


def write(path, text=""):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    return path


class Analysis:
    def __init__(self, root):
        self.root, self.reports = root, []
        self.store = Place((str(root / "output"),), "v1")
        self.packages = root.parent / "env/lib/site-packages"
        write(root / "code/module.py", "VALUE = 1\n")
        write(self.packages / "installed.py", "VALUE = 2\n")
        self.environment = replace(
            Environment.in_use(), prefix=root.parent / "env", package_folders=(self.packages,)
        )

    def packer(self):
        return Packer(Workspace(self.root, "v1"), self.environment, self.reports.append)

    def publish(self, **flavours):
        """The path of the first flavour's archive, as a new run would publish them."""
        return Path(str(self.packer().publish(flavours, "E", self.store)[0].place))


@pytest.fixture
def analysis(tmp_path):
    return Analysis(tmp_path / "analysis")


def entries(path):
    with tarfile.open(path) as tar:
        return {entry.name: entry for entry in tar}


def unpacked(path, folder):
    folder.mkdir()
    subprocess.run(["tar", "-xf", path, "-C", folder], check=True)
    return folder


@pytest.mark.parametrize("compression", ["bz2", "gz", "zst"])
def test_the_same_content_gives_the_same_name_and_bytes_anywhere(tmp_path, compression):
    archives = []
    for number in (1, 2):
        analysis = Analysis(tmp_path / str(number) / "analysis")
        write(analysis.root / "code/large", "0" * 5_000_000 + "789end")
        write(analysis.root / "code/later").chmod(0o600 if number == 1 else 0o664)
        os.utime(analysis.root / "code/module.py", (number, number))
        archives.append(analysis.publish(core=replace(CODE, compression=compression)))
    first, second = archives
    assert first.match(f"output/v1/bundles/E/core_{'[0-9a-f]' * 12}.tar.{compression}")
    assert (first.name, first.read_bytes()) == (second.name, second.read_bytes())
    content = first.read_bytes()
    if compression == "zst":
        content = (
            zstandard.ZstdDecompressor().stream_reader(content, read_across_frames=True).read()
        )
    with tarfile.open(fileobj=io.BytesIO(content)) as tar:
        assert tar.extractfile("code/large").read().endswith(b"789end")
        assert tar.extractfile("code/module.py").read() == b"VALUE = 1\n"


@pytest.mark.parametrize("hashed", [True, False])
def test_a_replacement_of_the_same_size_and_time_gets_a_new_bundle_beside_the_old(analysis, hashed):
    model = write(analysis.root / "code/model", "a" * 2_000_000)
    flavour, before = replace(CODE, hashed=hashed), model.stat()
    old = analysis.publish(core=flavour)
    assert analysis.publish(core=flavour) == old
    assert len(analysis.reports) == 1
    model.write_text("b" * 2_000_000)
    os.utime(model, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert analysis.publish(core=flavour) != old
    assert old.exists()


def test_python_uses_the_bytecode_in_a_bundle(analysis, tmp_path):
    folder = unpacked(analysis.publish(core=CODE), tmp_path / "job") / "code"
    command = [sys.executable, "-v", "-c", "import module"]
    trace = subprocess.run(command, cwd=folder, capture_output=True, text=True).stderr
    assert f".pyc matches {folder / 'module.py'}" in trace


def test_a_link_follows_its_target_into_another_flavour_or_is_refused(analysis):
    write(analysis.root / "models/a.onnx")
    (analysis.root / "code/model").symlink_to(analysis.root / "models/a.onnx")
    (analysis.root / "code/release").symlink_to("/cvmfs/cms.cern.ch/latest")
    with pytest.raises(ConfigError, match=r"code/model is a link.*Add 'models/a.onnx'"):
        analysis.publish(core=CODE)
    found = entries(analysis.publish(core=CODE, models=Flavour(("models",))))
    assert found["code/model"].linkname == "../models/a.onnx"
    assert found["code/release"].linkname == "/cvmfs/cms.cern.ch/latest"


def test_proxies_and_tokens_are_never_packed(analysis, monkeypatch):
    monkeypatch.setenv("X509_USER_PROXY", str(write(analysis.root / "code/mine", "secret")))
    monkeypatch.setenv("BEARER_TOKEN_FILE", str(write(analysis.root / "code/token", "secret")))
    write(analysis.root / "code/voms.proxy", "secret")
    names = [name for name in entries(analysis.publish(core=CODE)) if "__pycache__" not in name]
    assert names == ["code", "code/module.py"]


def test_the_environment_is_packed_without_rucios_settings_or_a_proxy(analysis):
    for name in ("rucio.cfg", "x509up_u1000", "other.cfg"):
        write(analysis.environment.prefix / "etc" / name, "password = secret")
    packed = [name for name in entries(analysis.publish(soft=SOFT)) if "/etc/" in name]
    assert packed == ["soft/flaf_env/etc/other.cfg"]


def test_a_credential_that_the_code_names_is_not_shipped_with_its_snapshot(analysis, monkeypatch):
    monkeypatch.setenv("X509_USER_PROXY", str(write(analysis.root / "grid.pem", "secret")))
    workspace = Workspace(analysis.root, "v1")
    for name, text in {"grid.pem": "secret", "voms.proxy": "older", "code.py": "x = 12"}.items():
        write(workspace.data / "snapshots/abc" / name, text)
    manifest = SimpleNamespace(host_files=lambda: ["snapshots/abc"], specs=())
    [[shipped]] = WorkerFiles(workspace).ship_host_files([manifest], analysis.store)
    assert list(entries(str(shipped.place))) == ["snapshots/abc", "snapshots/abc/code.py"]


def test_patterns_take_the_era_and_version_and_one_without_a_match_is_reported(analysis):
    write(analysis.root / "lists/v1/E/a.json")
    write(analysis.root / "lists/v1/F/b.json")
    archive = analysis.publish(lists=Flavour(("./lists/{version}/{era}/*.json", "include")))
    assert list(entries(archive)) == ["lists/v1/E/a.json"]
    assert "bundles.lists.patterns: 'include' matches nothing" in analysis.reports[0]


@pytest.mark.parametrize(
    ("pattern", "message"),
    [
        ("data/{period}", r"use \{period\}, which was renamed to \{era\}"),
        ("data/{dataset}", r"holds \{dataset\}"),
        ("../other", "inside the analysis folder"),
        ("/opt/models", "inside the analysis folder"),
    ],
)
def test_a_pattern_that_cannot_be_packed_is_refused(analysis, pattern, message):
    with pytest.raises(ConfigError, match=message):
        analysis.publish(core=Flavour((pattern,)))


def test_a_truncated_bundle_is_built_again_and_a_newer_format_refused(analysis):
    path = analysis.publish(core=CODE)
    whole = path.read_bytes()
    path.write_bytes(whole[:-10])
    assert analysis.publish(core=CODE).read_bytes() == whole
    Path(str(checksum_file(Place((str(path.parent),), path.name)))).write_text('{"format": 2}')
    with pytest.raises(FormatError, match="newer release"):
        analysis.publish(core=CODE)


def test_a_failed_write_is_explained_and_leaves_nothing(analysis):
    (analysis.root / "code/noise").write_bytes(bytes(range(256)) * 100)
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (500, limits[1]))
    try:
        with pytest.raises(StorageError, match=r"Cannot pack core_.*set TMPDIR"):
            analysis.publish(core=replace(CODE, hashed=False))
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert not list(analysis.root.glob("output/**/*.*"))


def test_a_file_edited_after_the_listing_is_not_packed_under_the_old_name(analysis):
    packer, flavours = analysis.packer(), {"core": CODE}
    old_name = packer.bundles(flavours, "E")["core"].file_name
    write(analysis.root / "code/module.py", "VALUE = 22\n")
    with pytest.raises(StorageError, match="changed while"):
        packer.publish(flavours, "E", analysis.store)
    assert packer.publish(flavours, "E", analysis.store)[0].place.name != old_name
    assert not list(analysis.root.rglob(old_name))


def test_the_environment_runs_elsewhere_with_its_scripts_and_editable_packages(analysis, tmp_path):
    write(tmp_path / "checkout/editable/__init__.py", "VALUE = 3\n")
    write(tmp_path / "checkout/notes.txt")
    write(analysis.packages / "_editable.pth", f"{tmp_path / 'checkout'}\n")
    script = "import installed, editable\nprint(installed.VALUE, editable.__file__)\n"
    write(tmp_path / "env/bin/tool", f"#!{tmp_path}/env/bin/python\n{script}").chmod(0o755)
    archive = analysis.publish(soft=SOFT)
    assert not [name for name in entries(archive) if "notes" in name]

    environment = unpacked(archive, tmp_path / "job") / "soft/flaf_env"
    tool, variables = environment / "bin/tool", {"PATH": f"{environment}/bin:/usr/bin:/bin"}
    value, file = subprocess.check_output([tool], env=variables, text=True).split()
    assert value == "2"
    assert Path(file).is_relative_to(environment)


def test_the_environments_name_follows_its_packages_and_not_the_framework(analysis):
    old = analysis.publish(soft=SOFT)
    write(analysis.packages / "FLAF/__init__.py")
    write(analysis.packages / "__pycache__/installed.pyc")
    assert analysis.publish(soft=SOFT) == old
    write(analysis.packages / "new-1.0.dist-info/RECORD", "new.py")
    assert analysis.publish(soft=SOFT) != old


def test_a_folder_that_holds_the_environment_packs_it_relocated(analysis):
    write(analysis.root / "soft/flaf_env/stale.txt")
    write(analysis.root / "soft/tool.txt")
    names = entries(analysis.publish(soft=Flavour(("soft",))))
    assert {"soft/tool.txt", "soft/flaf_env/bin/python"} <= set(names)
    assert "soft/flaf_env/stale.txt" not in names
