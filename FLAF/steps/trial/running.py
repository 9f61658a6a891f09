"""Runs a few events of a dataset through the real worker, up to a HistTuple.

Only then is it known which columns there are, since the producer's code decides that.
"""

import copy
import io
import time
import traceback
from collections.abc import Mapping, Sequence
from contextlib import closing, redirect_stdout, suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

from FLAF.config.era import EraConfig, load_era
from FLAF.engine.core.graph import Place, Reads, Unit, closure
from FLAF.engine.core.jobs import Outcome
from FLAF.engine.records.manifest import Manifest
from FLAF.engine.records.workspace import Workspace
from FLAF.engine.runner.assignment import RunRecords
from FLAF.engine.runner.context import Context, Scratch
from FLAF.engine.runner.shell import spec_of
from FLAF.engine.runner.worker import run_unit
from FLAF.engine.storage.catalogue.records import InputFile
from FLAF.engine.storage.locations import open_storage
from FLAF.engine.usercode.packages import dependencies
from FLAF.errors import ConfigError, FlafError, InputError, MissingBranch, UsageError
from FLAF.physics.ml.settings import ScoreSettings
from FLAF.registry.steps import (
    FILE_LISTS,
    HIST_TUPLES,
    MERGED_TUPLES,
    PAYLOADS,
    SPLIT_HISTOGRAMS,
    TRAINING,
    TUPLES,
)
from FLAF.steps import hist_tuples
from FLAF.steps.planning.plan import Plan, Request
from FLAF.steps.trial import columns

EVENTS = 200

#: The steps whose units a trial runs, in this order.
_STEPS = (TUPLES, MERGED_TUPLES, PAYLOADS, HIST_TUPLES)


class TrialInput(NamedTuple):
    era: str
    dataset: str
    #: The NanoAOD file to read, or None if the tuples are borrowed from another version.
    file: InputFile | None
    #: Whether the dataset has no other file.
    whole: bool = False


class Fault(NamedTuple):
    #: The step that would fail in a real run.
    step: str
    message: str


@dataclass
class TrialResult:
    sample: TrialInput
    #: The errors in configured expressions, such as a misspelt column.
    expressions: list[Fault] = field(default_factory=list)
    #: What ended the trial early, and whether the analysis or the input is to blame. If neither
    #: is, the fault may come from there being so few events.
    failure: Fault | None = None
    analysis_failed: bool = False
    input_failed: bool = False
    #: Whether each shift and weight variation changed anything; None if no event can tell.
    variations: dict[str, bool | None] = field(default_factory=dict)
    #: For each step, the files, folders and environment variables that its code was seen to read.
    reads: list[tuple[Reads, set[str]]] = field(default_factory=list)
    #: None if the trial did not get as far as histograms.
    filled: columns.TrialHistograms | None = None


@dataclass(frozen=True)
class _TrialWorkspace(Workspace):
    folder: Path = Path()

    @cached_property
    def data(self) -> Path:
        return self.folder / "data"


class Trials:
    """Runs trials. It writes only in `folder`, and not in the analysis's data and output."""

    def __init__(self, root: Path, request: Request, folder: Path, events: int = EVENTS) -> None:
        self._request = replace(request, test=events, datasets=(), processes=())
        self._workspace = _TrialWorkspace(root, request.version, events, folder)
        self._library = RunRecords(self._workspace).library
        self._configs: dict[str, EraConfig] = {}

    def run(self, sample: TrialInput) -> TrialResult:
        result, step, done = TrialResult(sample), TUPLES, set[Unit]()
        try:
            plan = self._plan(sample)
            # Keep `step` up to date, so that a failure is reported for the step in which it occurs.
            for step in _STEPS if sample.file else _STEPS[1:]:
                for unit in closure(plan.units(step, sample.era, sample.dataset)).values():
                    if unit.recipe and unit not in done:
                        step = unit.id.step
                        _run(plan, unit, result)
                        done.add(unit)
            made = plan.units(HIST_TUPLES, sample.era, sample.dataset)[0]
            step, sources = SPLIT_HISTOGRAMS, _paths(plan, hist_tuples.files_of(made))
            faults = columns.histogram_faults(plan, sample.era, sources)
            result.expressions += [Fault(step, message) for message in faults]
            result.variations = columns.variations_in(sources)
            if not faults:
                try:
                    result.filled = columns.fill_variations(plan, *sample[:2], sources)
                except ConfigError as error:
                    result.expressions.append(Fault(step, str(error)))
        except (Exception, SystemExit) as error:
            _blame(result, step, error)
        return result

    def _plan(self, sample: TrialInput) -> Plan:
        if sample.era not in self._configs:
            config = load_era(self._workspace.root, sample.era, self._request.overrides)
            with suppress(FlafError):
                config.check()  # once for all its copies; a step that meets a fault reports it
            self._configs[sample.era] = config
        request = replace(self._request, eras=(sample.era,))
        plan = _OneFilePlan(self._configs[sample.era], request, self._workspace, sample)
        plan.records.library = self._library
        return plan


class _OneFilePlan(Plan):
    """A plan with one dataset of one file, in which no classifier needs training."""

    def __init__(
        self, config: EraConfig, request: Request, workspace: _TrialWorkspace, sample: TrialInput
    ) -> None:
        self._config, self._dataset = copy.copy(config), sample.dataset
        self._config.datasets = {sample.dataset: config.datasets[sample.dataset]}
        self._output = Place((str(workspace.folder),), "output")
        super().__init__(workspace.root, request, read_only=True)
        self.workspace, self.records = workspace, RunRecords(workspace)
        self.once(("inputs", sample.era, sample.dataset), lambda: [sample.file])

    def config(self, era: str) -> EraConfig:
        return self._config

    def store(self, era: str, setting: str = "fs_default", version: str | None = None) -> Place:
        return super().store(era, setting, version) if version else self._output

    def units(self, step: str, era: str, dataset: str | None = None) -> list[Unit]:
        if step == TRAINING:
            return []
        # The trial has only one dataset, which also stands in for those stitched with it.
        units = super().units(step, era, dataset and self._dataset)
        return [min(units, key=lambda unit: unit.size)] if step == MERGED_TUPLES else units


def _run(plan: Plan, unit: Unit, result: TrialResult) -> None:
    assert unit.recipe is not None
    workspace, listings = plan.workspace, plan.records.listings
    if unit.recipe.code:
        plan.records.library.freeze(unit.recipe.code.snapshot)
    spec = spec_of(unit, listings, plan.records.reads)
    if isinstance(score := spec.settings, ScoreSettings):
        faults = columns.classifier_faults(plan, unit.id.era, score, _paths(plan, unit.needs))
        result.expressions += [Fault(PAYLOADS, message) for message in faults]
        usable = replace(score, features=("0",), selection="true") if faults else score
        spec = replace(spec, action=f"{__name__}:score_untrained", settings=usable)
    manifest = Manifest(str(workspace.root), str(workspace.data), (spec,), 1, dependencies())
    with redirect_stdout(io.StringIO()), closing(Scratch()) as scratch:
        run_unit(spec, manifest, Outcome(time.time()), scratch)
    listings.judge([unit], afresh=True)
    if unit.recipe.reads:
        plan.records.reads.refresh([unit.recipe])
        result.reads.append((unit.recipe.reads, plan.records.reads.names(unit.recipe.reads)))


def _paths(plan: Plan, units: Sequence[Unit]) -> list[Path]:
    places = [unit.outputs[0] for unit in units]
    return [open_storage(p.roots).fetch(p.path, plan.workspace.data) for p in places]


def _blame(result: TrialResult, step: str, error: BaseException) -> None:
    """Record a failure, and whether it lies with the analysis or with the input."""
    typed = "".join(traceback.format_exception_only(error)).strip()
    result.failure = Fault(step, str(error) if isinstance(error, FlafError) else typed)
    if _lacks_a_branch(error):
        result.analysis_failed = True
    elif isinstance(error, InputError):
        # Later steps check a whole dataset, but see only a few events of one file here.
        result.input_failed = step == TUPLES or (step == FILE_LISTS and result.sample.whole)
    elif isinstance(error, OSError | UsageError) or getattr(error, "transient", False):
        result.input_failed = True
    else:
        result.analysis_failed = True


def _lacks_a_branch(error: BaseException | None) -> bool:
    """Tell whether the error is a missing branch, which may be a typo and not a bad file."""
    while error is not None and not isinstance(error, MissingBranch):
        error = error.__cause__ or error.__context__
    return error is not None


class _Untrained:
    def predict(self, matrix: Any) -> list[float]:
        return [0.5] * len(matrix)


def score_untrained(context: Context, settings: ScoreSettings) -> Mapping[str, Any]:
    """Compute a classifier's features and write a dummy score: a trial is too small to train."""
    from FLAF.physics.ml.scoring import write_scores

    sources = [source.path() for source in context.inputs]
    write_scores(settings, [_Untrained()] * settings.folds, sources, context.output())
    return {}
