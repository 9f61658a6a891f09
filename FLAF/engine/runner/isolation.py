"""Runs a unit on the frozen copy of the analyst's code, and observes what that code reads."""

import os
import sys
from collections.abc import Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, chdir, contextmanager, nullcontext
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path
from types import ModuleType

from FLAF import search_path
from FLAF.engine.records.manifest import READS, Manifest, SubmitHost, UnitSpec
from FLAF.engine.runner.context import Context
from FLAF.engine.storage.digests import DigestCache
from FLAF.engine.usercode import hooks, variables
from FLAF.engine.usercode.folders import UnitFolders
from FLAF.engine.usercode.importing import Importer, module_location
from FLAF.engine.usercode.observer import Observer, ProcessReads, UnknownRead
from FLAF.engine.usercode.packages import is_own
from FLAF.engine.usercode.read_log import write_record
from FLAF.engine.usercode.reads import Host


@dataclass
class _LoadedCode:
    """The modules that this process has imported from one snapshot, kept for the next unit."""

    so_far: ProcessReads
    #: The folders that the code has put before and after the process's own search path.
    folders: tuple[list[str], list[str]] = field(default_factory=lambda: ([], []))
    modules: dict[str, ModuleType] = field(default_factory=dict)
    #: The last unit's `SubmitHost.run` and `Reads.key`, and the reads recorded under that key.
    run: str = ""
    key: str = ""
    recorded: set[str] = field(default_factory=set)


_loaded: dict[str, _LoadedCode] = {}
#: For each run, what installed packages have read. They stay loaded, and so may have cached it.
_of_packages: dict[str, dict[str, dict[str, str]]] = {}
_digests = DigestCache(Path(os.devnull))


def isolated(context: Context, manifest: Manifest) -> AbstractContextManager[None]:
    """Return the context in which to run a unit.

    Its snapshot, if it has one, is the working folder and the first place to import from. If the
    block succeeds, all that the analyst's code has read in it is recorded.
    """
    if context.snapshot:
        return _inside(context.snapshot, context, manifest)
    if not context.spec.reads:
        return nullcontext()
    loaded = _reusable(context.spec.reads.code, context.spec)
    return _observed(context, manifest, loaded, Importer(sys.path))


@contextmanager
def _inside(snapshot: Path, context: Context, manifest: Manifest) -> Iterator[None]:
    """Runs the block in the snapshot, whose modules replace any that the process had imported."""
    loaded = _reusable(str(snapshot), context.spec)
    hidden = _unload(filter(_is_own, _imported_as(snapshot)))
    usual, before = sys.path[:], set(sys.modules)
    sys.modules.update(loaded.modules)

    def hide(top: str) -> None:
        if top in before and top not in manifest.dependencies and _is_own(top):
            own = _unload(n for n in list(sys.modules) if n.partition(".")[0] == top and _is_own(n))
            hidden.update(own)
            before.difference_update(own)

    try:
        with (
            chdir(snapshot),
            search_path.extended(snapshot, *loaded.folders),
            _observed(context, manifest, loaded, Importer(usual, hide)),
        ):
            yield
    finally:
        added = sys.modules.keys() - before
        loaded.modules = _unload(
            n for n in added if n in loaded.modules or _is_analysts(n, snapshot, manifest)
        )
        sys.modules.update(hidden)


def _reusable(code: str, spec: UnitSpec) -> _LoadedCode:
    """Returns the loaded modules, or none if they may cache a read of another run or recipe."""
    run, key = (spec.expected.run, spec.reads.key) if spec.expected and spec.reads else ("", "")
    loaded = _loaded.get(code)
    if (
        loaded is None
        or (loaded.run != run and loaded.so_far.states)
        or (loaded.key != key and loaded.so_far.by_functions)
    ):
        loaded = _loaded[code] = _LoadedCode(ProcessReads())
    if (loaded.run, loaded.key) != (run, key):
        loaded.run, loaded.key, loaded.recorded = run, key, set()
        loaded.so_far.of_packages = _of_packages.setdefault(run, {})
    return loaded


@contextmanager
def _observed(
    context: Context, manifest: Manifest, loaded: _LoadedCode, importer: Importer
) -> Iterator[None]:
    reads, submit_host = context.spec.reads, context.spec.expected
    if reads is None or submit_host is None:
        yield
        return
    observer = context.observer = _observer(context, manifest, loaded.so_far)
    with _variables(submit_host, loaded.so_far):
        try:
            with hooks.observing(observer, importer.patches()):
                yield
            observer.finish()
        except (Exception, SystemExit):
            observer.take_in_children()
            if isinstance(observer.fault, UnknownRead):
                write_record(reads, dict.fromkeys(observer.unknown))
            if observer.fault:
                raise observer.fault from None
            raise
        finally:
            observer.keep()
    states = loaded.so_far.states
    if new := states.keys() - loaded.recorded - reads.changed.keys():
        write_record(reads, {name: states[name] for name in new})
        loaded.recorded |= new


def _observer(context: Context, manifest: Manifest, so_far: ProcessReads) -> Observer:
    reads, submit_host = context.spec.reads, context.spec.expected
    assert reads is not None and submit_host is not None
    snapshot, spec = str(context.snapshot or context.scratch), context.spec
    # A bundle job sees nothing of the submit host but its bundles, and the copies that it is sent.
    in_bundle = manifest.is_copied
    analysis = os.environ.get("ANALYSIS_PATH", "") if in_bundle else manifest.analysis
    host = Host(
        (analysis or manifest.analysis, *reads.folders),
        _environment(submit_host, in_bundle),
        manifest.dependencies,
        _digests,
    )
    folders = UnitFolders(
        host.folders[0],
        snapshot,
        {name: f"{snapshot}/{place}" for name, place in spec.files.items()},
        str(context.scratch.parent),
        str(context.scratch),
        f"{manifest.data}/{READS}/{reads.code}" if in_bundle else "",
        so_far.folders,
        so_far.links,
    )
    return Observer(host, submit_host, folders, so_far)


@lru_cache(maxsize=8)
def _sent_values(submit_host: SubmitHost) -> dict[str, str]:
    values = variables.decrypt(submit_host.values) if submit_host.values else {}
    if variables.CORRECTIONS_PATH in os.environ:  # a site may have the folder in another place
        values.pop(variables.CORRECTIONS_PATH, None)
    return values


@lru_cache(maxsize=8)
def _environment(submit_host: SubmitHost, in_bundle: bool) -> dict[str, str]:
    """Returns the job's environment variables, as they are before the code has set any."""
    home = {} if in_bundle else {"HOME": submit_host.home}
    return {**os.environ, **_sent_values(submit_host), **home}


@contextmanager
def _variables(submit_host: SubmitHost, so_far: ProcessReads) -> Iterator[None]:
    """Within the block, sets the variables that the driver sent, and those the code set earlier."""
    values = _sent_values(submit_host)
    so_far.replaced = {name: os.environ.get(name) for name in {*values, *so_far.assigned}}
    _assign({**values, **so_far.assigned})
    try:
        yield
    finally:
        _assign(so_far.replaced)


def _assign(values: Mapping[str, str | None]) -> None:
    for name, value in values.items():
        if value is None:
            os.environ.pop(name, None)
        else:
            os.environ[name] = value


def _imported_as(snapshot: Path) -> list[str]:
    """Returns the imported modules whose names clash with modules in the snapshot."""
    tops = {name.partition(".")[0] for name in os.listdir(snapshot)} - {"FLAF"}
    names = [name for name in tops if name in sys.modules]
    packages = tuple(f"{name}." for name in names if hasattr(sys.modules[name], "__path__"))
    if packages:
        names += [name for name in sys.modules if name.startswith(packages)]
    return names


def _is_own(name: str) -> bool:
    return bool(path := module_location(sys.modules.get(name))) and is_own(path)


def _is_analysts(name: str, snapshot: Path, manifest: Manifest) -> bool:
    if module_location(sys.modules[name]).startswith(f"{snapshot}/"):
        return True
    return name.partition(".")[0] not in manifest.dependencies and _is_own(name)


def _unload(names: Iterable[str]) -> dict[str, ModuleType]:
    # All are chosen before any goes, since a namespace package needs its parent to be located.
    return {name: sys.modules.pop(name) for name in list(names)}
