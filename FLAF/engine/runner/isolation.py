"""Runs a unit on the frozen copy of the analyst's code, whatever else the process has imported."""

import os
import sys
from collections.abc import Iterator
from contextlib import chdir, contextmanager
from pathlib import Path
from types import ModuleType

from FLAF.engine.usercode.modules import is_own
from FLAF.errors import AnalysisError

#: Each snapshot's modules, kept between units so that they are imported once per process.
_loaded: dict[Path, dict[str, ModuleType]] = {}


@contextmanager
def inside(snapshot: Path, analysis: str) -> Iterator[None]:
    """Makes the snapshot the working folder and the first place to import from."""
    live = _take(_imported_as(snapshot), own_only=True)
    before = set(sys.modules).difference(_loaded.get(snapshot, {}))
    sys.modules.update(_loaded.get(snapshot, {}))
    search_path = sys.path[:]
    sys.path.insert(0, str(snapshot))
    try:
        with chdir(snapshot):
            yield
    finally:
        added = {name: _location(sys.modules[name]) for name in sys.modules.keys() - before}
        frozen = [name for name, path in added.items() if path.startswith(f"{snapshot}/")]
        unknown = [
            name
            for name, path in added.items()
            if name not in frozen and path.startswith(f"{analysis}/") and is_own(path)
        ]
        _loaded[snapshot] = _take(frozen)
        _take(unknown)
        sys.path[:] = search_path
        sys.modules.update(live)
    if unknown:
        raise AnalysisError(
            f"{added[unknown[0]]} was imported by a name or path that the code computes, so FLAF "
            "cannot tell when it changes. Import it with an import statement."
        )


def _imported_as(snapshot: Path) -> list[str]:
    """The modules in memory that have the names of the snapshot's."""
    tops = {name.partition(".")[0] for name in os.listdir(snapshot)} - {"FLAF"}
    names = [name for name in tops if name in sys.modules]
    packages = tuple(f"{name}." for name in names if hasattr(sys.modules[name], "__path__"))
    return (
        names + [name for name in sys.modules if name.startswith(packages)] if packages else names
    )


def _location(module: ModuleType | None) -> str:
    """Its file, or a namespace package's first folder. Lazy modules are not woken by this."""
    attributes = getattr(module, "__dict__", {})
    file = attributes.get("__file__")
    if isinstance(file, str):
        return os.path.abspath(file)
    spec = attributes.get("__spec__")
    folders = getattr(spec, "submodule_search_locations", None)
    return str(next(iter(folders), "")) if folders is not None else ""


def _take(names: list[str], *, own_only: bool = False) -> dict[str, ModuleType]:
    if own_only:
        names = [n for n in names if (path := _location(sys.modules[n])) and is_own(path)]
    return {name: sys.modules.pop(name) for name in names}
