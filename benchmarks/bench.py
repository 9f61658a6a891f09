"""The work folder: the peers' environments, the inputs and the analyses, each made on first use."""

import json
import os
import shlex
import shutil
import subprocess
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path

from benchmarks.timing import BenchmarkError, Command

HERE = Path(__file__).resolve().parent
COFFEA = "coffea==2026.9.0"
PYHF = ("pyhf[jax,minuit]==0.7.6", "cabinetry==0.6.0", "jax==0.10.2")
ROOT = "root_base=6.40"
EVENTS = 1_000_000
COMPRESSION = {"zstd": 505, "lzma": 209}
ERA = "Toy"

# The scripts import this package. A peer's idle threads would count against it.
_SCRIPTS = {"PYTHONPATH": str(HERE.parent), "OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
_COMPILE = """
import compileall, sys, sysconfig
for folder in (*map(sysconfig.get_path, ("stdlib", "purelib")), *sys.argv[1:]):
    compileall.compile_dir(folder, quiet=2)
"""


@dataclass(frozen=True)
class Analysis:
    """A copy of benchmarks/analysis with its own datasets."""

    folder: Path
    python: Path

    def law(self, task: str, *options: object, version: str = "v") -> Command:
        law = self.python.with_name("law")
        arguments = [law, "run", task, "--era", ERA, "--version", version, *options]
        return Command(arguments, self.folder, {"ANALYSIS_PATH": str(self.folder)})

    def afresh(self, task: str, *options: object, version: str = "v") -> Command:
        """Each run starts without anything of that version."""
        command = self.law(task, *options, version=version)
        return replace(command, prepare=partial(self.clear, version))

    def clear(self, version: str = "v") -> None:
        for top in ("data", "output"):
            shutil.rmtree(self.folder / top / version, ignore_errors=True)

    def outputs(self, pattern: str, version: str = "v") -> list[Path]:
        return sorted((self.folder / "output" / version).glob(pattern))


@dataclass
class Bench:
    work: Path
    repeats: int
    #: CPU seconds after which a run of stock law, pyhf or cabinetry is ended.
    stock_limit: int
    root_prefix: Path | None = None
    coffea_prefix: Path | None = None
    pyhf_prefix: Path | None = None
    #: The size of the inputs that are generated in Python.
    events: int = EVENTS
    variables: int = 40

    @cached_property
    def python(self) -> Path:
        """Ours."""
        import FLAF

        return _with_bytecode(Path(sys.executable), Path(FLAF.__file__).parent)

    @cached_property
    def coffea(self) -> Path:
        """Its Python, which is of the same build as ours."""
        prefix = self.coffea_prefix or self.work / "coffea"
        if not any(prefix.glob("lib/*/site-packages/coffea")):
            _make(prefix, sys.executable, "-m", "venv", prefix)
            _make(COFFEA, prefix / "bin/python", "-m", "pip", "install", "--quiet", COFFEA)
        return _with_bytecode(prefix / "bin/python")

    @cached_property
    def pyhf(self) -> Path:
        """The Python of an environment that has pyhf, JAX and cabinetry."""
        prefix = self.pyhf_prefix or self.work / "pyhf"
        if not any(prefix.glob("lib/*/site-packages/cabinetry")):
            _make(prefix, sys.executable, "-m", "venv", prefix)
            _make("pyhf", prefix / "bin/python", "-m", "pip", "install", "--quiet", *PYHF)
        return _with_bytecode(prefix / "bin/python")

    @cached_property
    def root(self) -> Path:
        """Its Python."""
        prefix = self.root_prefix or self.work / "root"
        if not (prefix / "bin/root-config").exists():
            conda = next(filter(shutil.which, ("micromamba", "mamba", "conda")), None)
            if conda is None:
                raise BenchmarkError("ROOT needs micromamba or conda on the PATH, or --root.")
            channel = "--override-channels", "--channel", "conda-forge"
            _make(ROOT, conda, "create", "--yes", "--quiet", "--prefix", prefix, *channel, ROOT)
        return _with_bytecode(prefix / "bin/python")

    @property
    def root_environment(self) -> dict[str, str]:
        return {"PATH": f"{self.root.parent}:{os.environ['PATH']}"}

    def script(self, module: str, *arguments: object, python: Path | None = None) -> Command:
        """A module of this package, by default in our environment."""
        command = [python or self.python, "-m", f"benchmarks.{module}", *arguments]
        return Command(command, self.work, _SCRIPTS)

    def root_script(self, module: str, *arguments: object, **environment: str) -> Command:
        command = self.script(module, *arguments, python=self.root)
        return replace(command, environment=_SCRIPTS | self.root_environment | environment)

    def program(self, source: str) -> Path:
        """A C++ file of this package, compiled against ROOT."""
        target = self.folder("programs") / Path(source).stem
        if not target.exists() or target.stat().st_mtime < (HERE / source).stat().st_mtime:
            config = [self.root.with_name("root-config"), "--cxx", "--cflags", "--libs"]
            compiler, *flags = shlex.split(subprocess.check_output(config, text=True))
            options = "-O3", "-march=native", "-w", "-o", target, *flags, "-lGenVector"
            _make(target, compiler, HERE / source, *options, **self.root_environment)
        return target

    def nanoaod(self, codec: str) -> Path:
        """A million events."""
        target = self.folder("inputs") / f"{codec}.root"
        if not target.exists():
            generator, part = self.program("generator.cxx"), target.with_suffix(".part")
            _make(target, generator, part, COMPRESSION[codec], EVENTS, **self.root_environment)
            part.rename(target)
        return target

    def joined(self, codec: str, times: int, name: str) -> Path:
        """A file of its own with `times` those events, basket for basket."""
        target = self.folder("inputs") / f"{codec}_{name}.root"
        if not target.exists():
            sources, part = [self.nanoaod(codec)] * times, target.with_name("part.root")
            hadd = self.root.with_name("hadd"), "-fk", "-v", "0", part, *sources
            _make(target, *hadd, **self.root_environment)
            part.rename(target)
        return target

    def copies(self, codec: str, count: int) -> list[Path]:
        others = (self.joined(codec, 1, f"copy{number}") for number in range(1, count))
        return [self.nanoaod(codec), *others]

    def analysis(
        self, name: str, datasets: Mapping[str, Sequence[object]], *, data: bool = False
    ) -> Analysis:
        """One process, DY, with the files of `datasets`. Earlier outputs stay."""
        folder = self.folder("analyses", name)
        shutil.copytree(HERE / "analysis", folder, dirs_exist_ok=True)
        simulated = {"crossSection": 1, "allowRepeatedEvents": True, "extends": "none"}
        keys = {"eraLetter": "A"} if data else simulated
        config = {
            "phys_models.yaml": {"Model": {"data" if data else "backgrounds": ["DY"]}},
            f"{ERA}/processes.yaml": {"DY": {"datasets": list(datasets)}},
            f"{ERA}/datasets.yaml": {
                dataset: {"files": list(map(str, files)), **keys}
                for dataset, files in datasets.items()
            },
        }
        (folder / "config" / ERA).mkdir(exist_ok=True)
        for file, content in config.items():
            (folder / "config" / file).write_text(json.dumps(content))
        return Analysis(folder, self.python)

    def folder(self, *parts: str) -> Path:
        folder = self.work.joinpath(*parts)
        folder.mkdir(parents=True, exist_ok=True)
        return folder


def _with_bytecode(python: Path, *folders: Path) -> Path:
    """As pip leaves an environment. Without bytecode, imports take three times as long."""
    subprocess.run([python, "-W", "ignore", "-c", _COMPILE, HERE, *folders], check=True)
    return python


def _make(what: object, *arguments: object, **environment: str) -> None:
    print(f"  (making {what})")
    if subprocess.run(list(map(str, arguments)), env=os.environ | environment).returncode:
        raise BenchmarkError(f"{what} could not be made.")
