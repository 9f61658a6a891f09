"""What a driver is asked to do. Built-in steps, users' workflows and task graphs all give one."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pkgutil import resolve_name
from typing import Any, NamedTuple

from FLAF.engine.backends.contract import WORKER, Backend
from FLAF.engine.backends.local import DriverHooks
from FLAF.engine.bundles.bundle_store import Bundles
from FLAF.engine.core.graph import Place, Unit, UnitId, closure
from FLAF.engine.core.policy import StepPolicy, Timeouts
from FLAF.engine.records.accepted import AcceptedUnits
from FLAF.engine.records.branches import BranchTable
from FLAF.engine.records.listings import ListingCache
from FLAF.engine.records.workspace import Workspace
from FLAF.engine.usercode.library import CodeLibrary
from FLAF.engine.usercode.read_log import ReadLog
from FLAF.registry.backends import BACKENDS
from FLAF.registry.options import Choices, JobOptions

#: Makes a back end from its name and a function for it to call when a job has ended.
BackendMaker = Callable[[str, Callable[[], None]], Backend]


class StepSetup(NamedTuple):
    policy: StepPolicy
    options: JobOptions
    #: Where the era's outputs go: `<fs_default>/<version>`.
    store: Place


@dataclass(frozen=True)
class RunOptions(Choices):
    """The command line's choices, completed from the configuration."""

    #: Jobs at once on each back end but `local`.
    parallel_jobs: int = 2000
    timeouts: Timeouts = field(default_factory=Timeouts)
    #: Redoing stale units beyond this many CPU hours needs --redo-stale or --accept-stale.
    stale_limit_hours: float = 100.0
    #: The steps whose intermediate outputs are deleted once all their consumers are fresh.
    dispose: frozenset[str] = frozenset()
    #: Each (step, era, dataset) whose intermediates are kept although its step is in `dispose`.
    keep: frozenset[tuple[str, str, str]] = frozenset()


class RunRecords:
    """The stored records of one version, read on demand and shared by the planning and the run."""

    def __init__(self, workspace: Workspace) -> None:
        self.workspace = workspace
        self.library = CodeLibrary(workspace)
        self.reads = ReadLog(workspace, self.library.digests)
        self.branches = BranchTable(workspace)
        self.accepted = AcceptedUnits(workspace)
        self.listings = ListingCache()


@dataclass(frozen=True)
class Assignment:
    """The units to make, with all that the driver needs to run them."""

    records: RunRecords
    targets: Sequence[Unit]
    #: Returns the settings of a step and era. It is called only for stages that have work.
    setup: Callable[[str, str], StepSetup]
    backend: BackendMaker
    options: RunOptions = field(default_factory=RunOptions)
    #: The next three are called with the units that are about to run.
    #: Returns old units that the new ones replace under other names. They are removed at the start.
    superseded: Callable[[Sequence[Unit]], Sequence[Unit]] = lambda todo: ()
    #: Raises if the units are sure to fail. Its second argument shows the user a message.
    preflight: Callable[[Sequence[Unit], Callable[[str], None]], None] = lambda todo, say: None
    #: Returns old units that grouped the same files differently, and so are replaced. Each is
    #: removed only when a unit of its step, era and dataset is submitted.
    regrouped: Callable[[Sequence[Unit]], Sequence[Unit]] = lambda todo: ()

    @cached_property
    def units(self) -> dict[UnitId, Unit]:
        """The targets and all upstream of them, upstream first."""
        return closure(self.targets)

    @cached_property
    def stages(self) -> list[tuple[str, str]]:
        return list(dict.fromkeys(unit.id[:2] for unit in self.units.values() if unit.recipe))

    @property
    def eras(self) -> list[str]:
        return list(dict.fromkeys(era for _, era in self.stages))


def open_backend(
    workspace: Workspace,
    section: Callable[[str, Any], Any],
    name: str,
    wake: Callable[[], None] = lambda: None,
    *,
    bundles: Bundles | None = None,
    choices: Choices | None = None,
    only_local: bool = False,
) -> Backend:
    """Makes the back end `name`. `section(key, schema)` reads its site settings from the config.

    A batch system's factory is called with (workspace, site, bundles), and any other with
    (workspace, site, hooks).
    """
    kind = BACKENDS[name]
    site = section(name, resolve_name(kind.site)) if kind.site else None
    make: Callable[..., Backend] = resolve_name(kind.factory)
    if kind.batch:
        return make(workspace, site, bundles)
    worker = resolve_name(f"{WORKER}:run_logged")
    return make(workspace, site, DriverHooks(worker, wake, choices or Choices(), only_local))
