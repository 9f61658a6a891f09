"""The graph of the built-in steps for one request, built step by step as it is asked for."""

from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property, wraps
from pathlib import Path
from pkgutil import resolve_name
from typing import Any, TypeVar, TypeVarTuple

from FLAF.config.analysis import check_name
from FLAF.config.era import EraConfig, load_era
from FLAF.config.records import Dataset, Overrides
from FLAF.engine.core.fingerprint import digest
from FLAF.engine.core.freshness import Freshness
from FLAF.engine.core.graph import Code, Place, Recipe, Unit, UnitId, borrowed
from FLAF.engine.records.receipts import read_receipt
from FLAF.engine.records.workspace import Workspace
from FLAF.engine.runner.assignment import RunRecords
from FLAF.engine.storage.locations import ask_each, resolve_roots
from FLAF.errors import ConfigError, StorageUnavailable, UsageError, suggest
from FLAF.physics.tuples.settings import TupleSettings
from FLAF.registry.steps import STEPS, Scope
from FLAF.steps.planning.fixes import ProducerCode

T = TypeVar("T")
Args = TypeVarTuple("Args")

#: The folder name of a user's workflow that is run without an era, or without a version.
NO_ERA = "any"
NO_VERSION = "default"


@dataclass(frozen=True)
class Request:
    """What the command line asks for, apart from how it is to be run."""

    eras: tuple[str, ...]
    version: str
    test: int | None = None
    overrides: Overrides = field(default_factory=Overrides)
    #: The values of --dataset, --process and --variables. Empty means all.
    datasets: tuple[str, ...] = ()
    processes: tuple[str, ...] = ()
    variables: tuple[str, ...] = ()
    #: Other versions whose AnaTuples, or payloads and scores, are read and never remade.
    ana_tuple_version: str | None = None
    ana_cache_version: str | None = None
    refresh_inputs: bool = False

    @classmethod
    def from_options(cls, given: Any, eras: Sequence[str], version: str) -> "Request":
        """Reads the other options from a law task or parsed arguments, which may lack some."""

        def value(name: str) -> Any:
            return getattr(given, name, None)

        return cls(
            tuple(eras),
            version,
            value("test"),
            Overrides(value("user_custom"), value("customisations") or "", value("model")),
            datasets=tuple(value("dataset") or ()),
            processes=tuple(value("process") or ()),
            variables=tuple(value("variables") or ()),
            ana_tuple_version=value("anaTuple_version") or value("ana_version"),
            ana_cache_version=value("anaCache_version") or value("ana_version"),
            refresh_inputs=bool(value("refresh_inputs")),
        )


@dataclass(frozen=True)
class ProducerFile:
    """The settings, code and revision with which a file's Producer runs on one dataset."""

    #: What every step gives a Producer. The per-file tuples add settings of their own.
    settings: TupleSettings
    code: Code
    #: The revision of the recipe that runs it, which depends on the `fixes` that affect this code.
    revision: int


class Plan:
    """Makes and caches the units of a request. With `read_only` it writes nothing at all."""

    def __init__(self, root: Path, request: Request, *, read_only: bool = False) -> None:
        if not request.eras:
            raise UsageError("Give at least one era with --era.")
        if request.test is not None and request.test < 1:
            raise UsageError(f"--test takes a number of events per file, not {request.test}.")
        for version in (request.version, request.ana_tuple_version, request.ana_cache_version):
            if version is not None:
                check_name("version", version)
        self.request = request
        self.read_only = read_only
        self.eras = tuple(dict.fromkeys(request.eras))
        self.workspace = Workspace(root, request.version, request.test)
        self.records = RunRecords(self.workspace)
        self._memo: dict[Hashable, Any] = {}
        self._remarks: dict[Hashable, str] = {}
        self._check_selection()

    def once(self, key: Hashable, make: Callable[[], T]) -> T:
        """Compute a value once, and cache it for the life of the plan."""
        if key not in self._memo:
            self._memo[key] = make()
        value: T = self._memo[key]
        return value

    def config(self, era: str) -> EraConfig:
        """Returns an era's configuration; for combined eras, that of the first."""
        era = split_eras(era)[0]
        return self.once(
            ("config", era), lambda: load_era(self.workspace.root, era, self.request.overrides)
        )

    @property
    def combined_era(self) -> str:
        """The run's eras joined as "A+B", in sorted order."""
        return "+".join(sorted(self.eras))

    def store(self, era: str, setting: str = "fs_default", version: str | None = None) -> Place:
        """Returns the folder `<fs>/<version>`. `setting` names the storage, such as "fs_plots"."""

        def resolved() -> tuple[str, ...]:
            roots = getattr(self.config(era).settings, setting)
            refresh, save = self.request.refresh_inputs, not self.read_only
            return resolve_roots(roots, self.workspace.root, refresh=refresh, save=save)

        return Place(self.once(("roots", era, setting), resolved), version or self.workspace.prefix)

    @cached_property
    def selection(self) -> str:
        """The folder name for a --dataset or --process selection, or "" without one."""
        names = sorted({*self.request.datasets, *self.request.processes})
        whole = [sorted(set(self.request.datasets)), sorted(set(self.request.processes))]
        return f"{'+'.join(names)[:60]}_{digest(whole)[:6]}" if names else ""

    def merged_store(self, era: str, setting: str = "fs_default") -> Place:
        """Return the folder for results that sum over datasets.

        A run with --dataset or --process has its own, so that a partial sum is never taken for the
        whole. Its units have `selection` as the dataset of their identity.
        """
        store = self.store(era, setting)
        return store.join("partial", self.selection) if self.selection else store

    def folder(self, step: str, era: str, *names: str, version: str | None = None) -> Place:
        """Return a built-in step's output folder for an era, or the path `names` within it.

        With --dataset or --process, merged histograms, plots and tables go under `partial/`.
        `version` names another production to read from. It is ignored for those three steps, and
        for the steps that run on the submit host and write to `data/`.
        """
        record = STEPS[step]
        if record.on_submit_host:
            return self.workspace.data_place.join(step, era, *names)
        if record.scope in (Scope.ERA, Scope.ERA_AND_COMBINED):
            return self.merged_store(era, record.storage).join(record.folder, era, *names)
        return self.store(era, record.storage, version).join(record.folder, era, *names)

    def datasets(self, era: str) -> list[Dataset]:
        """The model's datasets, or those that --dataset or --process names."""
        config = self.config(era)
        named = (name for name in self.request.processes if name in config.processes)
        wanted = set(self.request.datasets).union(*map(config.datasets_of, named))
        return [one for one in config.datasets.values() if not self.selection or one.name in wanted]

    def definition(self, key: str, file: str, era: str, dataset: Dataset) -> ProducerFile:
        """Return a Producer's file as it runs on a dataset. `key` is the setting that names it.

        Its settings hold only the keys of global.yaml and datasets.yaml that its code can read.
        """
        config, library = self.config(era), self.records.library
        self.once(("is file", file), lambda: config.existing(key, file))
        program = library.program(file)
        visible = program.visible(config.values, config.own_keys)
        metadata = program.visible_metadata(dataset.metadata)
        code = self.once(
            ("code", file, era, digest(metadata)),
            lambda: library.code([file], era, (visible, metadata)),
        )
        files = tuple(self.workspace.root / name for name in code.files)
        producer = ProducerCode(
            tuple(program.modules.values()), files, dataset.is_data, key == "anaTupleDef"
        )
        revision = self.once(("revision", producer), producer.revision)
        varied = dataset.is_varied and config.settings.compute_unc_variations
        settings = TupleSettings(
            library.entry(file), era, dataset.name, dataset.is_data, metadata, visible, varied
        )
        return ProducerFile(settings, code, revision)

    def tracked(self, step: str, era: str, recipe: Recipe) -> Recipe:
        """Return `recipe`, set up to record and fingerprint what the analyst's code reads."""
        return self.records.reads.tracked(recipe, self.store(era, STEPS[step].storage))

    def facts(self, units: Iterable[Unit]) -> list[Any]:
        """Return the facts of finished units: the small results that their receipts store."""
        receipts = [self.records.listings.receipts(unit)[0] for unit in units]
        return ask_each(lambda place: read_receipt(place).facts, receipts)

    def units(self, step: str, era: str, dataset: str | None = None) -> list[Unit]:
        """Return a step's units for an era and, if the step runs per dataset, for `dataset`."""

        def planned() -> list[Unit]:
            scope = () if dataset is None else (self.config(era).datasets[dataset],)
            planner = resolve_name(f"FLAF.steps.{STEPS[step].planner}")
            units: list[Unit] = planner(self, era, *scope)
            self.records.accepted.apply(units)
            return units

        return self.once(("units", step, era, dataset), planned)

    def scopes(self, step: str) -> list[str]:
        """The eras, single or combined, that a step has units for."""
        scope = STEPS[step].scope
        combined = [self.combined_era] if scope in (Scope.COMBINED, Scope.ERA_AND_COMBINED) else []
        single = () if scope is Scope.COMBINED else self.eras
        return list(dict.fromkeys([*single, *combined]))

    def selected(self, step: str, era: str) -> list[Unit]:
        """A step's units for one era and the selected datasets."""
        if STEPS[step].scope is not Scope.DATASET:
            return self.units(step, era)
        units: dict[UnitId, Unit] = {}
        for dataset in self.datasets(era):
            units.update((unit.id, unit) for unit in self.units(step, era, dataset.name))
        return list(units.values())

    def remark(self, text: str, topic: Hashable = None) -> None:
        """Add a message that every run prints. It replaces an earlier one on the same topic."""
        self._remarks[topic or text] = text

    def remarks(self) -> list[str]:
        notes = (note for era in self.eras for note in self.config(era).notes() if note.important)
        return list(dict.fromkeys([*map(str, notes), *self._remarks.values()]))

    def _check_selection(self) -> None:
        configs = [self.config(era) for era in self.eras]
        _check_names("dataset", self.request.datasets, [n for c in configs for n in c.datasets])
        _check_names("process", self.request.processes, [n for c in configs for n in c.processes])
        for config in configs:
            if not config.datasets:
                model = config.settings.phys_model
                raise ConfigError(f"The model {model} has no dataset in the era {config.era}.")


def per_plan(function: Callable[[Plan, *Args], T]) -> Callable[[Plan, *Args], T]:
    """Cache a function's results for the life of the plan, by its other (hashable) arguments."""

    @wraps(function)
    def cached(plan: Plan, *args: *Args) -> T:
        return plan.once((function, args), lambda: function(plan, *args))

    return cached


def split_eras(era: str) -> list[str]:
    """Return the single eras in "A+B"."""
    return era.split("+")


def _check_names(kind: str, names: Sequence[str], known: Sequence[str]) -> None:
    for name in names:
        if name not in known:
            near = suggest(name, known)
            raise UsageError(f"--{kind} {name}: the model has no such {kind} in these eras.{near}")


def borrow(plan: Plan, name: UnitId, folder: Place, option: str) -> list[Unit]:
    """Return a finished unit for each of another production's files in `folder`."""
    listings = plan.records.listings
    listed = listings.folder(folder)
    if listed.outage:
        raise StorageUnavailable(f"{option}: {listed.outage}")
    if not listed.receipts:
        raise UsageError(f"{option}: {folder} holds no finished file of {name.dataset}.")
    units = [
        borrowed(
            name._replace(key=file.removesuffix(".root")),
            (folder.join(file),),
            listed.receipts[file][0].fingerprint,
        )
        for file in sorted(listed.receipts, key=lambda file: (len(file), file))
    ]
    for unit in units:
        verdict = listings.verdict(unit)
        if verdict.state is not Freshness.FRESH:
            raise UsageError(f"{option}: {unit.outputs[0]} cannot be used: {verdict.reason}.")
    return units
