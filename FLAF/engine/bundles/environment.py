"""Lists the files of the Python environment in use, for an archive that runs in any folder."""

import importlib.util
import os
import site
import sys
import sysconfig
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from FLAF.engine.bundles.flavours import ENVIRONMENT
from FLAF.engine.bundles.members import Member, in_order, walk

#: The package in use, in a checkout or in site-packages.
FRAMEWORK = Path(__file__).resolve().parents[2]

#: Workers are assumed to have the same files here as the submit host, so these are not packed.
_ON_WORKERS = ("/usr", "/cvmfs")
_PYTHON = "python{}.{}".format(*sys.version_info)
_SITE = f"{ENVIRONMENT}/lib/{_PYTHON}/site-packages"


@dataclass(frozen=True)
class Environment:
    #: The virtual or conda environment, or the system's prefix.
    prefix: Path
    #: The interpreter itself, and the prefix that holds its standard library.
    interpreter: Path
    base: Path
    #: The folders that packages are imported from, in order, without the standard library.
    package_folders: tuple[Path, ...]

    @staticmethod
    def in_use() -> "Environment":
        sites = [site.getusersitepackages()] if site.ENABLE_USER_SITE else []
        sites += site.getsitepackages()
        named = [*filter(None, os.environ.get("PYTHONPATH", "").split(":")), *sites]
        base = Path(sys.base_prefix).resolve()
        # A virtual environment may hold a copy of the interpreter, which cannot run elsewhere.
        beside = Path(sysconfig.get_config_var("BINDIR"), _PYTHON)
        interpreter = next(filter(Path.exists, (base / "bin" / _PYTHON, beside)), sys.executable)
        folders = dict.fromkeys(Path(name).resolve() for name in named if os.path.isdir(name))
        return Environment(
            Path(sys.prefix).resolve(), Path(interpreter).resolve(), base, tuple(folders)
        )


def environment_members(environment: Environment, analysis: Path) -> list[Member]:
    """List the files of a virtual environment with all packages but FLAF, editable ones included.

    The interpreter is packed too, unless it is in /usr or CVMFS. bootstrap.sh completes pyvenv.cfg.
    """
    members = [
        *_own_files(environment),
        *_interpreter(environment),
        *_packages(environment, analysis),
    ]
    return in_order(members)


def environment_stamp(member: Member) -> str:
    """Return a text that changes with the file. It omits ctime, which a new hard link changes."""
    assert member.info
    if member.name.endswith(".dist-info/RECORD"):
        return Path(member.source).read_text("utf-8")
    return f"{member.info.st_size} {member.info.st_mtime_ns}"


def _is_on_workers(path: Path) -> bool:
    return any(map(path.is_relative_to, _ON_WORKERS))


def _own_files(environment: Environment) -> Iterator[Member]:
    """Yield the environment's programs, libraries and data, without its Python packages."""
    if _is_on_workers(environment.prefix):
        return
    for entry in _entries(environment.prefix / "bin"):
        if not entry.name.lower().startswith(("python", "activate")):
            yield from map(_with_portable_shebang, walk(entry, f"{ENVIRONMENT}/bin/{entry.name}"))
    for folder in ("etc", "share", "ssl"):
        if (environment.prefix / folder).is_dir():
            yield from walk(environment.prefix / folder, f"{ENVIRONMENT}/{folder}")
    yield from _libraries(environment.prefix, ENVIRONMENT)


def _libraries(prefix: Path, name: str) -> Iterator[Member]:
    for entry in _entries(prefix / "lib"):
        if ".so" in entry.name and entry.is_symlink():
            yield Member(f"{name}/lib/{entry.name}", link=os.readlink(entry))
        elif ".so" in entry.name:
            yield from walk(entry, f"{name}/lib/{entry.name}")


def _with_portable_shebang(member: Member) -> Member:
    if member.is_file:
        with open(member.source, "rb") as file:
            first = file.readline(4096)
            # Installers write two more lines where the interpreter's path is long or has spaces.
            if first == b"#!/bin/sh\n" and (second := file.readline()).startswith(b"'''exec' "):
                first += second + file.readline()
            if first.startswith(b"#!") and b"/bin/python" in first:
                return member._replace(data=b"#!/usr/bin/env python\n" + file.read())
    return member


def _interpreter(environment: Environment) -> Iterator[Member]:
    target = str(environment.interpreter)
    if not _is_on_workers(environment.base):
        base, target = f"{ENVIRONMENT}/base", f"../base/bin/{_PYTHON}"
        yield from walk(environment.interpreter, f"{base}/bin/{_PYTHON}")
        for entry in _entries(environment.base / "lib" / _PYTHON):
            if entry.name not in ("site-packages", "test", "idlelib", "__pycache__"):
                yield from walk(entry, f"{base}/lib/{_PYTHON}/{entry.name}")
        if environment.base == environment.prefix:
            for library in _libraries(environment.base, base):
                yield Member(library.name, link=f"../../lib/{os.path.basename(library.name)}")
        else:
            yield from _libraries(environment.base, base)
    for name in ("python", "python3", _PYTHON):
        yield Member(f"{ENVIRONMENT}/bin/{name}", link=target)
    yield Member(f"{ENVIRONMENT}/pyvenv.cfg", data=b"include-system-site-packages = false\n")


def _packages(environment: Environment, analysis: Path) -> Iterator[Member]:
    """Yield one site-packages folder, taking each name from the first folder that has it."""
    folders, taken, references = list(environment.package_folders), {"FLAF", "__pycache__"}, []
    for folder in folders:
        installed = folder.name in ("site-packages", "dist-packages")
        if folder.is_relative_to("/cvmfs"):
            references.append(f"{folder}\n")
            continue
        if not installed and folder in (FRAMEWORK.parent, analysis.resolve()):
            continue  # these travel as the pattern FLAF, and as the job's snapshot
        for entry in _entries(folder):
            name = entry.name
            if name in taken or not (installed or _is_importable(entry)):
                continue
            taken.add(name)
            if name.endswith(".pth"):
                code, paths = _read_path_file(entry)
                folders += [path for path in paths if path not in folders]
                yield Member(f"{_SITE}/{name}", data=code.encode())
            else:
                yield from walk(entry, f"{_SITE}/{name}")
            if name.endswith(".dist-info"):
                for source in _editable_sources(entry):
                    if source.name not in taken:
                        taken.add(source.name)
                        yield from walk(source, f"{_SITE}/{source.name}")
    yield Member(f"{_SITE}/flaf_bundle.pth", data="".join(references).encode())


def _read_path_file(path: Path) -> tuple[str, list[Path]]:
    """Split a .pth file into the code that it runs and the folders that it adds."""
    lines = [line for line in path.read_text("utf-8").splitlines() if line and line[0] != "#"]
    code = [line for line in lines if line.startswith(("import ", "import\t"))]
    paths = [(path.parent / line.rstrip()).resolve() for line in lines if line not in code]
    return "".join(f"{line}\n" for line in code if "__editable__" not in line), paths


def _editable_sources(record: Path) -> Iterator[Path]:
    """Yield the packages that setuptools installed as editable through an import hook."""
    origin, names = record / "direct_url.json", record / "top_level.txt"
    if origin.exists() and names.exists() and '"editable": true' in origin.read_text("utf-8"):
        for spec in map(importlib.util.find_spec, names.read_text("utf-8").split()):
            if spec and spec.origin:
                yield Path(spec.origin).parent if spec.parent else Path(spec.origin)


def _is_importable(entry: Path) -> bool:
    return entry.suffix in (".py", ".so", ".dist-info") or (entry / "__init__.py").exists()


def _entries(folder: Path) -> list[Path]:
    """List a folder without its dangling links."""
    return sorted(filter(Path.exists, folder.iterdir())) if folder.is_dir() else []
