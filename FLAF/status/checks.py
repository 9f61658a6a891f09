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
from typing import Any, ParamSpec

from FLAF.config.keys import SECTIONS, section_schema
from FLAF.config.records import OUTPUT_STORES, Dataset
from FLAF.errors import FlafError, InputError
from FLAF.physics.plots.colours import root_colour
from FLAF.physics.plots.settings import Style
from FLAF.physics.statistics import checks as card_checks
from FLAF.physics.statistics.settings import CardSettings, ChannelSettings
from FLAF.physics.tuples.layout import variations_of
from FLAF.registry.steps import TRAINING, TUPLES
from FLAF.status import unused_settings
from FLAF.status.stages import Stages, plan_stages
from FLAF.steps import plot_options, tuples, weighing
from FLAF.steps.friends import configured_friends
from FLAF.steps.inputs import input_files
from FLAF.steps.old_tuples import refuse_old_pdf
from FLAF.steps.planning import bundles
from FLAF.steps.planning.plan import Plan, Request
from FLAF.steps.processes import added_systematics
from FLAF.steps.trial.preflight import sample_of
from FLAF.steps.trial.running import TrialInput, TrialResult, Trials

P = ParamSpec("P")

#: Each message, with the eras or datasets that it holds for.
Messages = dict[str, list[str]]

#: If more messages than this differ only in names, paths and numbers, only the first is shown.
_MAX_SIMILAR = 5
_DETAILS = re.compile(r" Did you mean.*|'[^']*'|\S*/\S*|(?<!line )\b\d[\d,.]*")

#: One more process is worth its import time for about this many datasets.
_DATASETS_PER_WORKER = 7
#: Use few processes, since a login node is shared.
_MOST_WORKERS = 8


@dataclass
class CheckResult:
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

    def run(self, where: str, test: Callable[P, object], *args: P.args, **kwargs: P.kwargs) -> None:
        """Call a function, and record its FlafError as a fault of `where`."""
        with self.collecting(where):
            test(*args, **kwargs)


def add_message(messages: Messages, message: str, where: str) -> None:
    if where not in messages.setdefault(message, []):
        messages[message].append(where)


def by_cause(messages: Messages, samples: Collection[str]) -> Messages:
    """Replace each large group of similar messages by its first, and a count of the others.

    `samples` are the names of the datasets and processes. Messages are similar if they differ only
    in such names, quoted text, paths and numbers.
    """
    names = "|".join(map(re.escape, sorted(samples, key=len, reverse=True))) or "(?!)"
    sample = re.compile(rf"(?<![\w/-])(?:{names})(?![\w-])")
    groups: dict[str, list[str]] = {}
    for message in messages:
        groups.setdefault(_DETAILS.sub("", sample.sub("", message)), []).append(message)
    found: Messages = {}
    for similar in groups.values():
        if len(similar) <= _MAX_SIMILAR:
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
    result, plans, samples = CheckResult(), list[Plan](), list[TrialInput]()
    whole = replace(request, datasets=(), processes=())
    for era in request.eras:
        with result.collecting(era):
            plans.append(Plan(root, replace(whole, eras=(era,)), read_only=True))
    if not plans:
        return result
    eras = tuple(plan.eras[0] for plan in plans)
    plan = Plan(root, replace(whole, eras=eras), read_only=True)
    chosen = Plan(root, replace(request, eras=eras), read_only=True) if whole != request else plan
    for era in eras:
        _check_config(plan, era, result)
        for dataset in chosen.datasets(era):
            with result.collecting(era):
                sample = sample_of(plan, era, dataset.name)
                tuples.tuple_recipe(plan, era, dataset)
                samples += [sample] if sample.file and sample.file.size else []
            result.run(era, _check_files, plan, era, dataset)
    stages = plan_stages(chosen)
    _check_steps(stages, result)
    for era in eras:
        result.run(era, refuse_old_pdf, chosen, (u for u in stages.all_units() if u.id.era == era))

    useful = min(len(samples) // _DATASETS_PER_WORKER, os.cpu_count() or 1, _MOST_WORKERS)
    workers = workers or max(1, useful)
    trials = _run_trials(root, plan.request, samples, events, workers) if events else []
    _add_trials(trials, result)
    complete = events and chosen is plan and len(trials) == sum(map(len, map(plan.datasets, eras)))
    _check_later_steps(plan, stages, trials, bool(complete), result)
    for text, where in unused_settings.notes(plan, trials if complete else []):
        add_message(result.notes, text, where)
    configs = [plan.config(era) for era in eras]
    names = {name for config in configs for name in (*config.datasets, *config.processes)}
    kinds = (result.faults, result.warnings, result.notes)
    faults, warnings, notes = (by_cause(messages, names) for messages in kinds)
    return CheckResult(faults, warnings, notes, len(trials))


def _check_config(plan: Plan, era: str, result: CheckResult) -> None:
    """Check each part on its own, since `EraConfig.check` stops at its first fault."""
    config, run = plan.config(era), result.run
    run(era, config.refuse_empty_globals)
    run(era, config.check)
    run(era, lambda: config.systematics)
    run(era, lambda: config.categories)
    for dataset in config.datasets.values():
        if dataset.has_cross_section and config.stitching(dataset.name) is None:
            run(era, config.cross_section, dataset)
        run(era, weighing.weigh_settings, plan, era, dataset)
    for name in plan.request.variables or config.settings.variables:
        with result.collecting(era):
            for category in config.categories:
                config.variable(name, category)
    for key in SECTIONS:
        if config.values.get(key):
            run(era, config.section, key, section_schema(key))
    run(era, configured_friends, plan, era)
    for setting in OUTPUT_STORES:
        run(era, plan.store, era, setting)
    for process in config.processes.values():
        if process.color and process.to_plot:
            run(era, _check_colour, process.color, process.name)
    if config.values.get("bundles"):
        run(era, bundles.shipped_flavours, plan, TUPLES, era)


def _check_files(plan: Plan, era: str, dataset: Dataset) -> None:
    if bad := [file.name for file in input_files(plan, era, dataset) if not file.size]:
        more = f", as are {len(bad) - 1} more" * (len(bad) > 1)
        raise InputError(
            f"datasets.yaml: {dataset.name}: {bad[0]} is absent, empty or unreadable{more}."
        )


def _check_colour(text: str, process: str) -> None:
    if not root_colour(text):  # matplotlib is slow to import
        from FLAF.physics.plots.figure import colours_of

        colours_of([Style(process, process, "background", text)])


def _check_steps(stages: Stages, result: CheckResult) -> None:
    for (_, era), message in stages.faults.items():
        if message not in result.faults:
            add_message(result.faults, message, era)
    for unit in stages.all_units():
        if unit.id.step == TRAINING and unit.recipe:
            from FLAF.physics.ml.estimators import make_pipeline

            training: Any = unit.recipe.settings
            result.run(unit.id.era, make_pipeline, training.classifier)


def _run_trials(
    root: Path, request: Request, samples: Sequence[TrialInput], events: int, workers: int
) -> list[TrialResult]:
    run_share = partial(_run_share, root, request, events)
    if workers == 1 or len(samples) < 2:
        return run_share(samples)
    shares = [samples[first::workers] for first in range(min(workers, len(samples)))]
    with ProcessPoolExecutor(len(shares), multiprocessing.get_context("spawn")) as pool:
        trials = [trial for share in pool.map(run_share, shares) for trial in share]
    return sorted(trials, key=lambda trial: samples.index(trial.sample))


def _run_share(
    root: Path, request: Request, events: int, samples: Sequence[TrialInput]
) -> list[TrialResult]:
    with TemporaryDirectory(prefix="flaf-trial-") as folder:
        return list(map(Trials(root, request, Path(folder), events).run, samples))


def _add_trials(trials: Sequence[TrialResult], result: CheckResult) -> None:
    static, alike = set(result.faults), dict[str, str]()
    for trial in trials:
        era, dataset, file, _ = trial.sample
        where = f"{dataset} {era}"
        for fault in trial.expressions:
            add_message(result.faults, fault.message, where)
        if trial.failure and (message := trial.failure.message) not in static:
            # One fault in the code reads a little differently for each dataset.
            gist = message.replace(file.name, "") if file and trial.analysis_failed else message
            gist = gist.partition(" Did you mean")[0]
            gist = re.sub(rf"{re.escape(dataset)}|{re.escape(era)}|(?<!line )\b\d+", "", gist)
            first = alike.setdefault(gist, message) if trial.analysis_failed else message
            certain = trial.analysis_failed or trial.input_failed
            add_message(result.faults if certain else result.warnings, first, where)


def _check_later_steps(
    plan: Plan, stages: Stages, trials: Sequence[TrialResult], complete: bool, result: CheckResult
) -> None:
    """Apply the checks of merging and of datacards to the histograms that the trials have filled.

    Those steps need every dataset, so no trial runs them. `complete` says that all were tried.
    """
    filled = [(trial.sample, trial.filled) for trial in trials if trial.filled]
    if not filled:
        return
    of_dataset = {(sample.era, sample.dataset): found.systematics for sample, found in filled}
    systematics: dict[tuple[str, str], list[str]] = {}
    for config in map(plan.config, dict.fromkeys(sample.era for sample, _ in filled)):
        for process in config.processes:
            datasets = sorted(config.datasets_of(process))
            own = (name for one in datasets for name in of_dataset.get((config.era, one), ()))
            every = [*own, *added_systematics(config, process)]
            systematics[config.era, process] = list(dict.fromkeys(every))
    per_object = {name for _, found in filled for name in found.per_object}
    shared = {(sample.era, *pair) for sample, found in filled for pair in found.shared}

    def share(era: str, channel: ChannelSettings, category: str) -> bool:
        return (era, channel.category, category) in shared

    for era, pair in sorted({(s.era, one) for s, found in filled for one in found.uncontained}):
        from FLAF.physics.histograms.efficiency import refuse_uncontained

        result.run(era, refuse_uncontained, era, *pair)
    known_in_full = complete and len(filled) == len(trials)
    for era in plan.eras:
        result.run(era, _check_histogram_names, era, systematics)
        if known_in_full and plan.config(era).settings.fills_variations:
            # A systematic may belong to one era, so it is enough that some era has it.
            names = {name for own in systematics.values() for name in own}
            result.run(era, plot_options.check_systematics_exist, plan, era, names)
    recipes = (unit.recipe for unit in stages.all_units() if unit.recipe)
    cards = [recipe.settings for recipe in recipes if isinstance(recipe.settings, CardSettings)]
    era = plan.combined_era
    for card in cards[:1]:
        result.run(era, card_checks.check_one_value_per_event, card, per_object)
        result.run(era, card_checks.check_disjoint, card.channels, share)
        result.run(era, card_checks.check_names, card, systematics)
        if known_in_full:
            result.run(era, card_checks.check_shapes_exist, card, systematics)
    for card in cards[1:]:
        result.run(era, card_checks.check_names, card_checks.signal_alone(card), systematics)


def _check_histogram_names(era: str, systematics: card_checks.Systematics) -> None:
    from FLAF.physics.histograms.merged_file import claim_names

    owners: dict[str, str] = {}
    for (own_era, process), names in systematics.items():
        if own_era == era:
            claim_names(process, ["", *variations_of(names)], owners)
