"""Trains one model for each fold of each classifier, with its ROC curve and overtraining check."""

import json
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from importlib.metadata import version
from typing import TYPE_CHECKING, Annotated, Any

from FLAF.composition import Subsample
from FLAF.engine.core.graph import Recipe, Unit, UnitId
from FLAF.engine.runner.context import Context
from FLAF.errors import ConfigError, suggest
from FLAF.physics.ml.settings import Estimator, TrainSettings
from FLAF.physics.plots.settings import Heading
from FLAF.physics.tuples.settings import WeighSettings
from FLAF.registry.steps import MERGED_TUPLES, TRAINING
from FLAF.steps import config_places
from FLAF.steps.friends import Classifier, configured_friends
from FLAF.steps.payloads import by_merged_file, friends_of
from FLAF.steps.planning.plan import Plan, split_eras
from FLAF.steps.presentation import has_toys
from FLAF.steps.weighing import factors_from, normalising_units, weigh_settings

if TYPE_CHECKING:
    from FLAF.physics.ml.sampling import LabelledFile

_PLOTS = ("roc.png", "roc.pdf", "overtraining.png", "overtraining.pdf")
# A Kolmogorov-Smirnov p-value below this is pointed out.
_OVERTRAINED = 1e-3


@dataclass(frozen=True)
class TrainingSample:
    era: str
    process: str
    is_signal: bool
    weights: WeighSettings
    #: The file lists whose sums normalise its weights.
    lists: tuple[UnitId, ...]
    #: The cut by which the process takes only some of the dataset's events.
    selection: str = ""


@dataclass(frozen=True)
class Training:
    classifier: TrainSettings
    samples: Annotated[
        tuple[TrainingSample, ...],
        "the datasets, their cross sections, `luminosity` or `norm` in weights.yaml",
    ]
    heading: Heading
    #: Another scikit-learn release trains another model, and their scores must never be mixed.
    scikit_learn: Annotated[str, "the installed release of scikit-learn"]


def plan_trainings(plan: Plan, era: str) -> list[Unit]:
    """Return a unit for each fold of each classifier, under the eras that it is trained on."""
    if plan.request.ana_cache_version is not None:
        return []
    found: dict[tuple[str, str], Classifier] = {}
    for one in split_eras(era):
        for name, classifier in configured_friends(plan, one).classifiers.items():
            if found.setdefault((name, classifier.era), classifier) != classifier:
                raise ConfigError(
                    f"global.yaml: classifiers.{name} is trained on {classifier.era}, but its "
                    f"settings differ in {one}. Make them equal, or give each era its own `eras`."
                )
    return [unit for classifier in found.values() for unit in _folds(plan, classifier)]


def _folds(plan: Plan, classifier: Classifier) -> list[Unit]:
    section, name = classifier.section, classifier.score.name
    samples: list[TrainingSample] = []
    files, lists, events = [], [], 0.0
    for era, process, subsample, is_signal in _labelled_subsamples(plan, classifier):
        dataset = plan.config(era).datasets[subsample.dataset]
        read = configured_friends(plan, era).read_by_classifier(classifier.score)
        is_read = any((one.era, one.weights.dataset) == (era, dataset.name) for one in samples)
        for merged in () if is_read else plan.units(MERGED_TUPLES, era, dataset.name):
            files += [merged, *friends_of(plan, era, dataset, merged, read)]
            events += merged.size
        own = normalising_units(plan, era, dataset)
        lists += own
        weights = replace(weigh_settings(plan, era, dataset), norm=())
        ids = tuple(unit.id for unit in own)
        samples.append(TrainingSample(era, process, is_signal, weights, ids, subsample.selection))
    toys = has_toys(plan, classifier.era)
    training = Training(
        TrainSettings(
            classifier.score,
            Estimator(section.model, dict(sorted(section.parameters.items()))),
            section.preprocessing,
            section.seed,
            section.negative_weights,
            section.balance,
            section.max_events,
        ),
        tuple(samples),
        # The plots do not use `plots.label`, since rewording that must not retrain the model.
        Heading("Simulation", toys=toys),
        plan.once("scikit-learn", lambda: version("scikit-learn")),
    )
    recipe = Recipe(f"{__name__}:train", 1, training, guess=2e-5)
    folder = plan.folder(TRAINING, classifier.era, name)
    written = config_places.of_classifier(plan, classifier.era, classifier.score)
    needs = [*files, *dict.fromkeys(lists)]
    return [
        Unit(
            UnitId(TRAINING, classifier.era, key=f"{name}.fold{fold}"),
            recipe,
            tuple(folder.join(f"fold{fold}", file) for file in ("model", "report.json", *_PLOTS)),
            needs,
            item=(fold, written),
            identity=f"fold {fold}",
            size=events,
        )
        for fold in range(section.folds)
    ]


def _labelled_subsamples(
    plan: Plan, classifier: Classifier
) -> list[tuple[str, str, Subsample, bool]]:
    """List the subsamples to train on. --dataset and --process must not change the model."""
    section, where = classifier.section, f"global.yaml: classifiers.{classifier.score.name}"
    simulated = [
        (era, process, one)
        for era in split_eras(classifier.era)
        for process in plan.config(era).processes.values()
        for one in process.subsamples
        if process.kind != "data"
    ]
    eras = split_eras(classifier.era)
    simulated.sort(key=lambda each: (eras.index(each[0]), each[2].dataset, each[2].selection))
    kinds = {process.name: process.kind for _, process, _ in simulated}
    for process in (*section.signal, *section.background):
        if process not in kinds:
            raise ConfigError(
                f"{where}: the model has no simulated process {process!r} with datasets in "
                f"{classifier.era}.{suggest(process, kinds)}"
            )
    unnamed = [name for name in kinds if name not in (*section.signal, *section.background)]
    signal = section.signal or [name for name in unnamed if kinds[name] == "signal"]
    background = section.background or [name for name in unnamed if kinds[name] == "background"]
    if not signal or not background:
        raise ConfigError(
            f"{where}: there is no {'background' if signal else 'signal'} to train on in "
            f"{classifier.era}. Name the processes under `signal` and `background`."
        )
    wanted = {*signal, *background}
    return [(era, p.name, one, p.name in signal) for era, p, one in simulated if p.name in wanted]


def train(context: Context, settings: Training) -> dict[str, Any]:
    from FLAF.physics.ml.estimators import write_model
    from FLAF.physics.ml.performance import plot_overtraining, plot_roc
    from FLAF.physics.ml.training import train_fold

    (fold, written), name = context.item, settings.classifier.score.name
    with config_places.naming(written):
        trained = train_fold(settings.classifier, fold, _files(context, settings), context.threads)
    write_model(trained.pipeline, context.output("model"))
    plots, title = [context.output(file) for file in _PLOTS], f"{name}, fold {fold}"
    plot_roc(trained.performance, title, settings.heading, plots[:2])
    plot_overtraining(trained.performance, title, settings.heading, plots[2:])
    figures = trained.performance.figures()
    report = {"version": 1, **figures, **trained.counts}
    context.output("report.json").write_text(json.dumps(report, indent=1))
    if min(figures["ks_signal"], figures["ks_background"]) < _OVERTRAINED:
        context.notes.append(
            f"{title} is overtrained: its AUC is {figures['auc_training']:.3f} in training and "
            f"{figures['auc_held_out']:.3f} held out. Scores stay unbiased, but a simpler model "
            "may separate better."
        )
    return report


def _files(context: Context, settings: Training) -> Iterator["LabelledFile"]:
    from FLAF.physics.ml.sampling import LabelledFile
    from FLAF.physics.tuples.reader import open_tuples
    from FLAF.physics.tuples.weigh import nominal_weights

    inputs = {source.id: source for source in context.inputs}
    samples: dict[tuple[str, str], list[TrainingSample]] = {}
    for sample in settings.samples:
        samples.setdefault((sample.era, sample.weights.dataset), []).append(sample)
    for file in by_merged_file(context.inputs):
        for sample in samples[file[0].id.era, file[0].id.dataset]:
            factors = factors_from([inputs[name] for name in sample.lists], sample.weights)
            with open_tuples([source.source() for source in file]) as tuples:
                yield LabelledFile(
                    tuples,
                    f"{sample.weights.dataset} in {sample.era}",
                    sample.process,
                    sample.is_signal,
                    partial(nominal_weights, sample.weights, factors, tuples),
                    sample.selection or "true",
                )
