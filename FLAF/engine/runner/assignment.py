"""What a driver is asked to do. Built-in steps, users' workflows and task graphs all give one."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

from FLAF.engine.backends.contract import Backend, JobOptions
from FLAF.engine.core.graph import Place, Unit, UnitId, closure
from FLAF.engine.core.policy import StepPolicy, Timeouts
from FLAF.engine.records.accepted import Accepted
from FLAF.engine.records.branches import BranchTable
from FLAF.engine.records.listings import ListingCache
from FLAF.engine.records.workspace import Workspace
from FLAF.engine.usercode.library import CodeLibrary

#: The back ends whose jobs outlive the driver.
BATCH_BACKENDS = ("htcondor", "slurm")

#: Makes a back end from its name and a function for it to call when a job has ended.
BackendMaker = Callable[[str, Callable[[], None]], Backend]


class StepSetup(NamedTuple):
    policy: StepPolicy
    options: JobOptions
    #: `<fs_default>/<version>` of the era.
    store: Place


@dataclass(frozen=True)
class RunOptions:
    """The choices that hold for a whole run."""

    #: Local jobs at once, and jobs at once on each other back end.
    workers: int = 1
    parallel_jobs: int = 2000
    timeouts: Timeouts = field(default_factory=Timeouts)
    #: Cancel the recorded jobs, and redo what is missing without asking whether it was lost.
    ignore_submission: bool = False
    #: Redoing stale units beyond this many CPU hours needs one of the two flags.
    stale_limit_hours: float = 100.0
    redo_stale: bool = False
    accept_stale: bool = False
    #: Run the targets even if they are fresh.
    force: bool = False
    keep_going: bool = True
    #: The steps whose intermediate outputs are deleted once all their consumers are fresh.
    dispose: frozenset[str] = frozenset()


class Records:
    """What is read from a workspace on demand, and shared by all who plan a run."""

    def __init__(self, workspace: Workspace) -> None:
        self.workspace = workspace
        self.library = CodeLibrary(workspace)
        self.branches = BranchTable(workspace)
        self.accepted = Accepted(workspace)
        self.listings = ListingCache()


@dataclass(frozen=True)
class Assignment:
    records: Records
    targets: Sequence[Unit]
    #: By step and era. Asked only for those that have work.
    setup: Callable[[str, str], StepSetup]
    backend: BackendMaker
    options: RunOptions = field(default_factory=RunOptions)
    #: Given the units about to run, the outputs on storage that they supersede under other names.
    superseded: Callable[[Sequence[Unit]], Sequence[Unit]] = lambda todo: ()
    #: Given those units and a way to tell the user something, raises if they are sure to fail.
    preflight: Callable[[Sequence[Unit], Callable[[str], None]], None] = lambda todo, say: None
    #: Given those units, the files of an earlier grouping that they leave over. Each is removed
    #: only when a unit of its step, era and dataset is submitted, and so can replace it.
    surplus: Callable[[Sequence[Unit]], Sequence[Unit]] = lambda todo: ()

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
