"""Finds the faults of an analysis before it is run, for `flaf check`."""

import multiprocessing
import os
import re
from collections.abc import Callable, Collection, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from FLAF.config.era import EraConfig
from FLAF.config.keys import SECTIONS, section_schema
from FLAF.config.records import Dataset
from FLAF.errors import FlafError, InputError
from FLAF.physics.plots.colours import root_colour
from FLAF.physics.plots.settings import Style
from FLAF.registry.steps import TRAINING
from FLAF.status import idle_settings
from FLAF.status.late_faults import late_checks
from FLAF.status.stages import Stages, plan_stages
from FLAF.steps import tuples, weighing
from FLAF.steps.friends import configured_friends
from FLAF.steps.inputs import input_files
from FLAF.steps.old_tuples import refuse_old_pdf
from FLAF.steps.planning import bundles
from FLAF.steps.planning.plan import Plan, Request
from FLAF.steps.trial.preflight import sample_of
from FLAF.steps.trial.running import TrialInput, Trials, Tried

#: Each message, with the eras or datasets that it holds for.
Messages = dict[str, list[str]]

#: More messages than this that differ only in names, paths and numbers have one cause.
_FEW = 5
_DETAILS = re.compile(r" Did you mean.*|'[^']*'|\S*/\S*|(?<!line )\b\d[\d,.]*")

#: One more process is worth its import time for about this many datasets.
_SHARE = 7
#: Use few processes, since a login node is shared.
_MOST_WORKERS = 8


@dataclass
class CheckResult:
    """The messages of one check of an analysis."""

    faults: Messages = field(default_factory=dict)
    #: Errors in a trial that may not occur with all events.
    warnings: Messages = field(default_factory=dict)
    #: Settings that have no effect.
    notes: Messages = field(default_factory=dict)
    #: The number of datasets that were tried.
    tried: int = 0

    @contextmanager
    def collecting(self, where: str) -> Iterator[None]:
        """Record a FlafError as a fault of `where`, and go on."""
        try:
            yield
        except FlafError as error:
            add_message(self.faults, str(error), where)


def add_message(messages: Messages, message: str, where: str) -> None:
    """Record that `message` holds for the era or dataset `where`."""
    if where not in messages.setdefault(message, []):
        messages[message].append(where)


def by_cause(messages: Messages, samples: Collection[str]) -> Messages:
    """Let the first of many similar messages stand for them all.

    `samples` are the names of the datasets and processes. Messages are similar if they differ only
    in those, and in quoted names, paths and numbers. A few similar messages all stay.
    """
    names = "|".join(map(re.escape, sorted(samples, key=len, reverse=True))) or "(?!)"
    sample = re.compile(rf"(?<![\w/-])(?:{names})(?![\w-])")
    groups: dict[str, list[str]] = {}
    for message in messages:
        groups.setdefault(_DETAILS.sub("", sample.sub("", message)), []).append(message)
    found: Messages = {}
    for similar in groups.values():
        if len(similar) <= _FEW:
            found |= {message: messages[message] for message in similar}
            continue
        places = (
            f"{match[0]} {where}" if match and match[0] not in where.split() else where
            for message in similar
            for match in [sample.search(message)]
            for where in messages[message]
        )
        text = f"{similar[0]}\nThere are {len(similar) - 1:,} more like this."
        found[text] = list(dict.fromkeys(places))
    return found


def check(root: Path, request: Request, events: int, workers: int | None) -> CheckResult:
    """Check the analysis at `root`, and return all that is found. Nothing is written there.

    `events` of each dataset go through the analyst's code, in `workers` processes. With 0 events
    no analysis code is run.
    """
    findings, plans, samples = CheckResult(), list[Plan](), list[TrialInput]()
    whole = replace(request, datasets=(), processes=())
    for era in request.eras:
        with findings.collecting(era):
            plans.append(Plan(root, replace(whole, eras=(era,)), read_only=True))
    if not plans:
        return findings
    eras = tuple(plan.eras[0] for plan in plans)
    plan = Plan(root, replace(whole, eras=eras), read_only=True)
    chosen = Plan(root, replace(request, eras=eras), read_only=True) if whole != request else plan
    for era in eras:
        _check_config(plan, era, findings)
        for dataset in chosen.datasets(era):
            with findings.collecting(era):
                sample = sample_of(plan, era, dataset.name)
                tuples.tuple_recipe(plan, era, dataset)
                samples += [sample] if sample.file and sample.file.size else []
            with findings.collecting(era):
                _check_files(plan, era, dataset)
    stages = plan_stages(chosen)
    _check_steps(stages, findings)
    for era in eras:
        with findings.collecting(era):
            refuse_old_pdf(chosen, (unit for unit in stages.all_units() if unit.id.era == era))

    workers = workers or max(1, min(len(samples) // _SHARE, os.cpu_count() or 1, _MOST_WORKERS))
    results = _try(root, plan.request, samples, events, workers) if events else []
    findings.tried = len(results)
    _add_trials(results, findings)
    complete = events and chosen is plan and len(results) == sum(map(len, map(plan.datasets, eras)))
    for era, attempt in late_checks(plan, stages, results, bool(complete)):
        with findings.collecting(era):
            attempt()
    for text, where in idle_settings.notes(plan, results if complete else []):
        add_message(findings.notes, text, where)
    configs = [plan.config(era) for era in eras]
    names = {name for config in configs for name in (*config.datasets, *config.processes)}
    kinds = (findings.faults, findings.warnings, findings.notes)
    faults, warnings, notes = (by_cause(messages, names) for messages in kinds)
    return CheckResult(faults, warnings, notes, findings.tried)


def _check_config(plan: Plan, era: str, findings: CheckResult) -> None:
    config = plan.config(era)
    for attempt in _config_checks(plan, config):
        with findings.collecting(era):
            attempt()


def _config_checks(plan: Plan, config: EraConfig) -> Iterator[Callable[[], object]]:
    """List the checks one by one, since `EraConfig.check` stops at its first fault."""
    era = config.era
    yield config.check
    yield lambda: config.systematics
    yield lambda: config.categories
    for dataset in config.datasets.values():
        if dataset.has_cross_section and config.stitching(dataset.name) is None:
            yield partial(config.cross_section, dataset)
        yield partial(weighing.weigh_settings, plan, era, dataset)
    for name in plan.request.variables or config.settings.variables:
        yield partial(_check_variable, config, name)
    for key in SECTIONS:
        if config.values.get(key):
            yield partial(config.section, key, section_schema(key))
    yield partial(configured_friends, plan, era)
    for setting in vars(config.settings):
        if setting.startswith("fs_") and setting != "fs_nano_aod":
            yield partial(plan.store, era, setting)
    for process in config.processes.values():
        if process.color and process.to_plot:
            yield partial(_check_colour, process.color, process.name)
    if config.values.get("bundles"):
        yield partial(bundles.shipped_flavours, plan, tuples.STEP, era)


def _check_files(plan: Plan, era: str, dataset: Dataset) -> None:
    if bad := [file.name for file in input_files(plan, era, dataset) if not file.size]:
        more = f", as are {len(bad) - 1} more" * (len(bad) > 1)
        raise InputError(
            f"datasets.yaml: {dataset.name}: {bad[0]} is absent, empty or unreadable{more}."
        )


def _check_variable(config: EraConfig, name: str) -> None:
    for category in config.categories:
        config.variable(name, category)


def _check_colour(text: str, process: str) -> None:
    if not root_colour(text):  # matplotlib is slow to import
        from FLAF.physics.plots.figure import colours_of

        colours_of([Style(process, process, "background", text)])


def _check_steps(stages: Stages, findings: CheckResult) -> None:
    for (_, era), message in stages.faults.items():
        if message not in findings.faults:
            add_message(findings.faults, message, era)
    for unit in stages.all_units():
        if unit.id.step == TRAINING and unit.recipe:
            from FLAF.physics.ml.estimators import make_pipeline

            training: Any = unit.recipe.settings
            with findings.collecting(unit.id.era):
                make_pipeline(training.classifier)


def _try(
    root: Path, request: Request, samples: Sequence[TrialInput], events: int, workers: int
) -> list[Tried]:
    try_some = partial(_try_some, root, request, events)
    if workers == 1 or len(samples) < 2:
        return try_some(samples)
    shares = [samples[first::workers] for first in range(min(workers, len(samples)))]
    with ProcessPoolExecutor(len(shares), multiprocessing.get_context("spawn")) as pool:
        results = [tried for share in pool.map(try_some, shares) for tried in share]
    return sorted(results, key=lambda tried: samples.index(tried.sample))


def _try_some(
    root: Path, request: Request, events: int, samples: Sequence[TrialInput]
) -> list[Tried]:
    with TemporaryDirectory(prefix="flaf-trial-") as folder:
        return list(map(Trials(root, request, Path(folder), events).run, samples))


def _add_trials(results: Sequence[Tried], findings: CheckResult) -> None:
    static, alike = set(findings.faults), dict[str, str]()
    for tried in results:
        era, dataset, file, _ = tried.sample
        where = f"{dataset} {era}"
        for fault in tried.expressions:
            add_message(findings.faults, fault.message, where)
        if tried.failure and (message := tried.failure.message) not in static:
            # One fault in the code reads a little differently for each dataset.
            gist = message.replace(file.name, "") if file and tried.analysis_failed else message
            gist = gist.partition(" Did you mean")[0]
            gist = re.sub(rf"{re.escape(dataset)}|{re.escape(era)}|(?<!line )\b\d+", "", gist)
            first = alike.setdefault(gist, message) if tried.analysis_failed else message
            certain = tried.analysis_failed or tried.input_failed
            add_message(findings.faults if certain else findings.warnings, first, where)
