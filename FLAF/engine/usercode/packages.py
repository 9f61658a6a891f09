"""Tells installed packages from the analyst's own code, and fingerprints them."""

import os
import platform
import re
import site
import sys
import sysconfig
from collections.abc import Iterable, Iterator
from functools import cache
from glob import iglob
from importlib.machinery import ModuleSpec
from importlib.metadata import Distribution, requires
from importlib.util import find_spec
from pathlib import Path

from FLAF.engine.core.fingerprint import digest
from FLAF.engine.storage.digests import DigestCache

FRAMEWORK_FOLDER = f"{Path(__file__).parents[2]}/"
#: What build tools write for a package that states no version.
_NO_VERSION = ("", "0", "0.0", "0.0.0", "UNKNOWN")
_COMPILED = re.compile(r"\.(so[.\d]*|dylib),")


@cache
def _library_folders() -> tuple[str, ...]:
    paths = sysconfig.get_paths()
    folders = [paths[kind] for kind in ("stdlib", "platstdlib", "purelib", "platlib")]
    return (*(f"{folder}/" for folder in (*folders, site.getusersitepackages())), FRAMEWORK_FOLDER)


def in_site_packages(path: str) -> bool:
    """Whether a file lies in a folder that pip installs into by default."""
    return "/site-packages/" in path or "/dist-packages/" in path


def is_own(path: str) -> bool:
    """Whether a file is the analyst's, as opposed to installed or part of the framework.

    A package from `pip install --target` counts as the analyst's, and is copied for jobs, unless it
    has compiled parts. Those only work where they were installed.
    """
    if in_site_packages(path) or path.startswith(_library_folders()):
        return False
    return not _is_compiled_package(path if os.path.isdir(path) else os.path.dirname(path))


@cache
def _is_compiled_package(folder: str) -> bool:
    parent, name = os.path.split(folder)
    if os.path.isfile(f"{folder}/__init__.py") and not os.path.isfile(f"{parent}/__init__.py"):
        records = (one.read_text("RECORD") or "" for one in _distributions(parent, name))
        if any(map(_COMPILED.search, records)):
            return True
    return bool(name and parent) and _is_compiled_package(parent)


def _distributions(folder: str, top: str) -> list[Distribution]:
    """Returns the distributions in `folder` that provide the module or package `top`."""
    if named := list(Distribution.discover(name=top, path=[folder])):
        return named
    provides = re.compile(rf"^{re.escape(top)}([./]|$)", re.MULTILINE)
    return [
        one
        for one in Distribution.discover(path=[folder])
        if provides.search(one.read_text("RECORD") or one.read_text("top_level.txt") or "")
    ]


def _normal(name: str) -> str:
    return re.sub(r"[-_.]+", "-", name).lower()


def _names(requirements: Iterable[str]) -> Iterator[str]:
    return (_normal(re.split(r"[^\w.-]", text)[0]) for text in requirements)


@cache
def dependencies() -> tuple[str, ...]:
    """Returns the names of FLAF and of the packages that it requires, with those of its extras."""
    return tuple(dict.fromkeys(["flaf", *_names(requires("FLAF") or ())]))


def _with_requirements(names: Iterable[str]) -> dict[str, Distribution]:
    found: dict[str, Distribution] = {}
    queue = list(names)
    while queue:
        name = queue.pop()
        if name not in found and (one := next(iter(Distribution.discover(name=name)), None)):
            found[name] = one
            queue += _names(text for text in one.requires or () if "extra ==" not in text)
    return found


@cache
def _all_dependencies(direct: tuple[str, ...]) -> frozenset[str]:
    return frozenset(_with_requirements(direct))


@cache
def versions(names: tuple[str, ...]) -> dict[str, str]:
    """Returns the version of Python, and of each of the packages `names` that is installed."""
    found = {}
    # Every job asks for this, and the folders' names are much quicker to read than their metadata.
    for folder in reversed(sys.path):
        for entry in iglob("*-*.dist-info", root_dir=folder or None):
            name, _, version = entry.removesuffix(".dist-info").partition("-")
            found[_normal(name)] = version
    return {"python": platform.python_version()} | {n: found[n] for n in names if n in found}


@cache
def is_dependency(top: str, location: str, direct: tuple[str, ...]) -> bool:
    """Whether the package `top` at `location` is one that FLAF needs, directly or not."""
    if _normal(top) in direct:
        return True
    names = {_normal(one.name) for one in _distributions(os.path.dirname(location), top)}
    return bool(names) and (not names.isdisjoint(direct) or names <= _all_dependencies(direct))


def spec_of_module(top: str) -> ModuleSpec | None:
    """Returns how Python would import the top-level name `top`, or None if it cannot."""
    try:
        return find_spec(top)
    except (ValueError, ImportError):  # a module that was made in memory
        return None


def location_of(top: str) -> str | None:
    """Returns the file or folder from which Python imports `top`, or None if it cannot."""
    spec = spec_of_module(top)
    return next(iter(spec.submodule_search_locations or ()), spec.origin) if spec else None


def record_file(top: str, location: str) -> str | None:
    """Returns the file in which pip listed the content of the package `top` at `location`."""
    files = (f for one in _distributions(os.path.dirname(location), top) for f in one.files or ())
    return next((str(file.locate()) for file in files if file.name == "RECORD"), None)


def package_digest(top: str, location: str, direct: tuple[str, ...], digests: DigestCache) -> str:
    """Returns a digest of the versions of an installed package and of the packages it requires.

    FLAF's own dependencies, which are `direct` and all that these require, are left out.

    The content counts too if there is no version, or if the package was built from a folder or a
    repository, where the version often stays the same from one edit to the next.
    """
    own = _distributions(os.path.dirname(location), top)
    required = _with_requirements(_normal(one.name) for one in own)
    names = required.keys() - _all_dependencies(direct) if len(required) > 1 else required.keys()
    others = sorted(f"{name} {required[name].version}" for name in names)
    if own and all(one.version not in _NO_VERSION and not _is_from_source(one) for one in own):
        return digest(others)
    files = [Path(location)] if os.path.isfile(location) else sorted(Path(location).rglob("*"))
    content = [
        (os.path.relpath(file, location), digests.sha256(file))
        for file in files
        if "__pycache__" not in file.parts and file.is_file()
    ]
    return digest([others, content])


def _is_from_source(distribution: Distribution) -> bool:
    origin = distribution.read_text("direct_url.json") or ""
    return '"dir_info"' in origin or '"vcs_info"' in origin
