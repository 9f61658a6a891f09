"""Observes a unit's imports of installed packages, and of modules that its snapshot lacks."""

import builtins
import importlib
import os
import sys
from collections.abc import Callable, Sequence
from contextlib import suppress
from importlib.machinery import EXTENSION_SUFFIXES, ModuleSpec, PathFinder, SourceFileLoader
from importlib.util import resolve_name, spec_from_file_location
from pathlib import Path
from types import CodeType, ModuleType
from typing import Any

from FLAF.engine.records.manifest import SNAPSHOTS
from FLAF.engine.usercode import callers, packages
from FLAF.engine.usercode.callers import untracked
from FLAF.engine.usercode.hooks import Patch, located
from FLAF.engine.usercode.observer import Observer, Reader, UnknownRead
from FLAF.engine.usercode.packages import is_own

_import, _import_module = builtins.__import__, importlib.import_module
_get_code, _get_data = SourceFileLoader.get_code, SourceFileLoader.get_data
_ENDINGS = ("/__init__.py", EXTENSION_SUFFIXES[0], ".py", "")


def module_location(module: ModuleType | None) -> str:
    """Return a module's file, or a namespace package's first folder, without loading a lazy one."""
    attributes = getattr(module, "__dict__", {})
    file = attributes.get("__file__")
    if isinstance(file, str):
        return os.path.abspath(file)
    spec = attributes.get("__spec__")
    folders = getattr(spec, "submodule_search_locations", None)
    return str(next(iter(folders), "")) if folders is not None else ""


class Importer:
    """An import hook for one unit.

    `usual` is the search path that the process had before the unit. `hide` is given only for a unit
    that runs in a snapshot: it drops a package from `sys.modules`, so that the unit imports it
    anew. Only for such a unit does `find_spec` search for modules that the snapshot lacks.
    """

    def __init__(self, usual: Sequence[str], hide: Callable[[str], None] | None = None) -> None:
        self._usual, self._hide = usual, hide
        self._done: set[str] = set()

    def patches(self) -> list[Patch]:
        return [
            *([(sys, "meta_path", [self, *sys.meta_path])] if self._hide else []),
            (builtins, "__import__", self._import),
            (importlib, "import_module", self._import_module),
            (SourceFileLoader, "get_code", _code_of),
            (SourceFileLoader, "get_data", _data_of),
        ]

    def find_spec(self, name: str, path: Sequence[str] | None, _: Any = None) -> ModuleSpec | None:
        """Finds a module that the snapshot lacks, and records each path it tries as a read."""
        observer = callers.running()
        if not observer or _is_standard(name) or not (who := callers.reader(of_modules=True)):
            return None
        with untracked():
            usual = PathFinder.find_spec(name, path)
            folders = []
            for folder in sys.path if path is None else path:
                here = PathFinder.find_spec(name, [folder])
                if here and here.origin and not is_own(here.origin):
                    return None
                frozen = os.path.abspath(folder).startswith(observer.folders.snapshot)
                is_known = usual and usual.origin and (frozen or not is_own(folder))
                if is_known or (path is None and folder in self._usual):
                    if here and here.origin:
                        return None
                    continue
                stem = os.path.join(os.getcwd(), folder, name.rpartition(".")[2])
                found = _candidates(observer, stem, who)
                if file := next((one for one in found if os.path.isfile(found[one])), None):
                    location = file if file.endswith(".py") else found[file]
                    return spec_from_file_location(name, location)
                folders += [stem] if os.path.isdir(found[stem]) else []
        if usual or not folders:
            return None
        namespace = ModuleSpec(name, None, is_package=True)
        namespace.submodule_search_locations = folders
        return namespace

    def _import(
        self,
        name: str,
        globals: Any = None,
        locals: Any = None,
        fromlist: Any = (),
        level: int = 0,
    ) -> ModuleType:
        if level or not callers.running() or not callers.is_analysts(sys._getframe(1)):
            return _import(name, globals, locals, fromlist, level)
        return self._noting(name, lambda: _import(name, globals, locals, fromlist, level))

    def _import_module(self, name: str, package: str | None = None) -> ModuleType:
        if not callers.running() or not callers.is_analysts(sys._getframe(1)):
            return _import_module(name, package)
        return self._noting(resolve_name(name, package), lambda: _import_module(name, package))

    def _noting(self, name: str, load: Callable[[], ModuleType]) -> ModuleType:
        top, observer = name.partition(".")[0], callers.running()
        if not observer or top in self._done or _is_standard(top):
            return load()
        self._done.add(top)
        with untracked():
            if self._hide:
                self._hide(top)
            # Before the import, so that what the package reads for the analyst then is noted too.
            note_package(observer, top, self._usual)
        try:
            return load()
        except ModuleNotFoundError as error:
            if error.name == top:
                self._done.remove(top)
                with untracked():
                    observer.package(top, found=False)
            raise


def note_package(observer: Observer, top: str, usual: Sequence[str]) -> None:
    """Notes the use of `top`, if it is an installed package that FLAF does not require.

    `usual` is the search path that the driver has too.
    """
    dependencies = observer.host.dependencies
    if top in dependencies or _is_standard(top) or observer.imports(top):
        return
    location = packages.location_of(top)
    if not location or is_own(location) or packages.is_dependency(top, location, dependencies):
        return
    folder = os.path.dirname(location)
    if folder in sys.path and folder not in usual:
        # The driver does not search this folder, and so cannot find the package by its name.
        observer.path(packages.record_file(top, location) or location, Reader(on_import=True))
    else:
        observer.package(top, found=True)


def _is_standard(name: str) -> bool:
    top = name.partition(".")[0]
    return top in sys.stdlib_module_names or top in ("FLAF", "__main__")


def _candidates(observer: Observer, stem: str, who: Reader) -> dict[str, str]:
    """Locates each file that could be the module. A job asks the driver for all in one go."""
    found = {}
    for ending in _ENDINGS:
        with suppress(UnknownRead):
            found[stem + ending] = observer.path(stem + ending, who)
    if observer.fault:
        raise observer.fault
    return found


def _data_of(loader: SourceFileLoader, path: str) -> bytes:
    """Read a file for `pkgutil.get_data`. Other callers read modules, which `_code_of` follows."""
    is_data = sys._getframe(1).f_globals.get("__name__") == "pkgutil"
    return _get_data(loader, located(path) if is_data else path)


def _code_of(loader: SourceFileLoader, name: str) -> CodeType | None:
    """Compiles the analyst's module from the file that was noted, not from cached bytecode."""
    observer = callers.running()
    if not observer or not (who := callers.reader(of_modules=True)):
        return _get_code(loader, name)
    with untracked():
        source = observer.path(loader.path, who)
        if source == loader.path and (f"/{SNAPSHOTS}/" in source or not is_own(source)):
            return _get_code(loader, name)
        return compile(Path(source).read_bytes(), loader.path, "exec", dont_inherit=True)
