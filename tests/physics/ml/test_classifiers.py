from contextlib import ExitStack
from dataclasses import replace

import numpy as np
import pytest
import threadpoolctl
from scipy.stats import chi2_contingency, norm
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score

from FLAF.errors import AnalysisError, ConfigError, FormatError, InputError
from FLAF.physics.ml.estimators import make_pipeline, read_model, scores_of, write_model
from FLAF.physics.ml.features import fold_of, hash_ids, mix
from FLAF.physics.ml.performance import ScoredEvents, auc
from FLAF.physics.ml.sampling import LabelledFile, SampledEvents, sample_fold
from FLAF.physics.ml.scoring import write_scores
from FLAF.physics.ml.settings import Estimator, ScoreSettings, TrainSettings
from FLAF.physics.ml.training import train_fold, training_weights
from FLAF.physics.tuples.layout import Layout
from FLAF.physics.tuples.reader import open_tuples
from FLAF.physics.tuples.writer import TupleWriter

SCORE = ScoreSettings("bdt", ("x", "y"))
LINEAR = TrainSettings(SCORE, Estimator("sklearn.linear_model.LogisticRegression"))
# It reproduces the label of every event that it has seen, so any leak shows.
MEMORISER = TrainSettings(SCORE, Estimator("sklearn.tree.DecisionTreeClassifier"))


def events(seed, mean, n=3000, **columns):
    random = np.random.default_rng(seed)
    return {
        "run": np.ones(n, np.uint32),
        "event": np.arange(n, dtype=np.uint64),
        "selected": np.ones(n, bool),
        "weight": np.ones(n),
        "x": random.normal(mean, 1, n),
        "y": random.normal(0, 1, n),
    } | columns


@pytest.fixture
def file(tmp_path):
    def make(columns, is_signal=False, shifts=()):
        path = tmp_path / f"{len(list(tmp_path.iterdir()))}.root"
        with TupleWriter(path, Layout(False, shifts)) as writer:
            writer.write(columns)
        name = "S" if is_signal else "B"
        tuples = stack.enter_context(open_tuples([path]))
        return LabelledFile(tuples, name, name, is_signal, lambda chunk: chunk.weight())

    with ExitStack() as stack:
        yield make


def models_of(settings, files):
    return [train_fold(settings, fold, files).pipeline for fold in range(3)]


def scored(settings, models, file):
    target = f"{file.tuples.name}.score"
    write_scores(settings, models, [file.tuples.name], target)
    with open_tuples([file.tuples.name, target]) as tuples:
        return {name: tuples.read(name) for name in tuples.stored if name.startswith("bdt")}


def test_the_hash_is_splitmix64():
    assert mix(np.zeros(1, np.uint64)).tolist() == [0xE220A8397B1DCDAF]


@pytest.mark.parametrize("folds", [2, 3, 4])
def test_folds_are_equal_and_independent_of_parity_and_position(folds):
    event = np.arange(60_000, dtype=np.uint64)
    fold = fold_of(hash_ids([np.ones_like(event), event // 1000, event]), folds)
    assert np.bincount(fold) == pytest.approx(len(event) / folds, rel=0.03)
    for trait in (event % 2, event % 12, event // 6000):
        table = [np.bincount(fold[trait == value]) for value in np.unique(trait)]
        assert chi2_contingency(table).pvalue > 1e-3


def test_with_shuffled_labels_the_out_of_fold_auc_is_a_half(file):
    mixed = events(1, np.repeat([0.0, 2.0], 3000), 6000)
    mixed["x__jesUp"] = mixed["x"] + 1e-5
    label = np.random.default_rng(2).permutation(6000) < 3000
    files = [
        file({name: values[label == kind] for name, values in mixed.items()}, kind, ("jes",))
        for kind in (False, True)
    ]
    trained = [train_fold(MEMORISER, fold, files) for fold in range(3)]
    assert trained[0].performance.figures()["auc_training"] > 0.999
    assert trained[0].performance.figures()["ks_signal"] < 1e-6
    scores = [scored(SCORE, [one.pipeline for one in trained], one) for one in files]
    for column in ("bdt", "bdt__jesUp"):
        found = roc_auc_score(np.repeat([0, 1], 3000), np.concatenate([s[column] for s in scores]))
        assert found == pytest.approx(0.5, abs=3 * 0.5 / np.sqrt(6000))


@pytest.mark.parametrize(
    "estimator",
    [
        Estimator("sklearn.ensemble.HistGradientBoostingClassifier", {"max_iter": 10}),
        Estimator("sklearn.discriminant_analysis.LinearDiscriminantAnalysis"),  # takes no weights
        Estimator("sklearn.svm.LinearSVC", {"C": "1e-1"}),  # gives no probability
        Estimator(
            "sklearn.ensemble.BaggingClassifier",
            {"estimator": {"model": "sklearn.naive_bayes.GaussianNB"}, "n_jobs": -1},
        ),
    ],
)
def test_any_classifier_nears_the_optimal_auc_of_two_gaussians(file, estimator):
    scaled = (Estimator("sklearn.preprocessing.StandardScaler"),)
    files = [file(events(1, 0)), file(events(2, 1.5), True)]
    trained = train_fold(TrainSettings(SCORE, estimator, scaled), 0, files)
    optimum = norm.cdf(1.5 / np.sqrt(2))
    assert trained.performance.figures()["auc_held_out"] == pytest.approx(optimum, abs=0.03)


def test_the_auc_counts_ties_as_halves_and_negative_weights_against():
    background = ScoredEvents(np.float32([0.1, 0.5, 0.9]), np.array([3.0, 2, -1]))
    signal = ScoredEvents(np.float32([0.5, 0.7]), np.array([1.0, 1]))
    assert auc(background, signal) == pytest.approx(((3 + 1) + (3 + 2)) / 8)


def test_the_model_does_not_depend_on_files_or_their_order(file):
    settings = replace(
        LINEAR,
        estimator=Estimator("sklearn.ensemble.RandomForestClassifier", {"n_estimators": 3}),
        max_events=500,
    )
    background, signal = events(1, 0), file(events(2, 1), True)
    halves = [file({k: v[start::2] for k, v in background.items()}) for start in (1, 0)]
    probe = np.random.default_rng(0).normal(size=(50, 2)).astype(np.float32)

    def scores(settings, files):
        return scores_of(train_fold(settings, 1, files).pipeline, probe).tolist()

    first = scores(settings, [file(background), signal])
    assert first == scores(settings, [signal, *halves])
    assert first != scores(replace(settings, seed=1), [signal, *halves])


def test_a_bounded_sample_keeps_heavy_events_and_weighted_sums(file):
    n = 30_000
    heavy = np.arange(n) % 300 == 0
    files = [file(events(1, 0, n, weight=np.where(heavy, 300.0, 1.0), y=heavy * 1.0))]
    whole = sample_fold(LINEAR, 0, files).training[0]
    kept = sample_fold(replace(LINEAR, max_events=2000), 0, files).training[0]
    assert (len(kept.weights), kept.seen) == (2000, len(whole.weights))
    assert kept.matrix[:, 1].sum() == whole.matrix[:, 1].sum() > 50
    assert kept.weights.sum() == pytest.approx(whole.weights.sum(), rel=0.04)


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, [1 / 2, 0, 1 / 2, 1 / 4, 3 / 4]),
        ({"negative_weights": "absolute"}, [3 / 8, 1 / 8, 1 / 2, 1 / 4, 3 / 4]),
        ({"balance": "signals"}, [1 / 2, 0, 1 / 2, 1 / 2, 1 / 2]),
        ({"balance": "none"}, [2, 0, 2, 0.1, 0.3]),
    ],
)
def test_training_weights_keep_each_process_at_its_signed_yield(options, expected):
    background = SampledEvents(None, np.array([3.0, -1, 2]), np.array([0, 0, 1]), 3)
    signal = SampledEvents(None, np.array([0.1, 0.3]), np.array([2, 3]), 2)
    weights = training_weights(replace(LINEAR, **options), background, signal)
    assert weights / weights.sum() == pytest.approx(np.array(expected) / sum(expected))
    assert weights[weights > 0].mean() == pytest.approx(1)


def test_each_shift_is_scored_on_its_own_values_and_rows(file):
    models = models_of(LINEAR, [file(events(1, 0)), file(events(2, 1), True)])
    columns = events(3, 0, 40, selected=np.arange(40) < 20)
    columns |= {
        "x__jesUp": columns["x"] + (np.arange(40) % 2),
        "selected__jesUp": np.arange(40) < 25,
        "selected__metUp": np.arange(40) < 30,
    }
    scores = scored(SCORE, models, file(columns, shifts=("jes", "met")))
    folds = fold_of(hash_ids([columns["run"], columns["event"]]), 3)

    def expected(x, rows):
        rows = list(zip(folds, x, columns["y"], strict=True))[:rows]
        return [models[fold].predict_proba([[a, b]])[0, 1] for fold, a, b in rows]

    assert set(scores) == {"bdt", "bdt__jesUp"}
    assert scores["bdt"][:30] == pytest.approx(expected(columns["x"], 30), abs=1e-6)
    assert scores["bdt__jesUp"][:25] == pytest.approx(expected(columns["x__jesUp"], 25), abs=1e-6)
    assert len(scored(SCORE, models, file(events(4, 0, 0)))["bdt"]) == 0


def test_a_missing_feature_needs_a_stated_treatment(file):
    gaps = events(1, 0, 300)
    gaps["y"][:5] = np.nan
    files = [file(gaps), file(events(2, 1, 300), True)]
    with pytest.raises(AnalysisError, match="feature 'y' is NaN"):
        train_fold(LINEAR, 0, files)
    with pytest.raises(ConfigError, match="contains NaN"):
        train_fold(replace(LINEAR, score=replace(SCORE, missing="keep")), 0, files)
    for score, unscored in (
        (replace(SCORE, missing=0.0), 0),
        (replace(SCORE, selection="!isnan(y)"), 5),
    ):
        models = models_of(replace(LINEAR, score=score), files)
        assert np.isnan(scored(score, models, files[0])["bdt"]).sum() == unscored


def test_events_without_an_identity_are_refused(file):
    nameless = events(1, 0, 50)
    del nameless["event"]
    with pytest.raises(InputError, match="no event numbers"):
        train_fold(LINEAR, 0, [file(nameless)])
    with pytest.raises(InputError, match="all have the same"):
        train_fold(LINEAR, 0, [file(events(1, 0, 50, event=np.zeros(50, np.uint64)))])


def test_a_class_without_events_is_refused(file):
    with pytest.raises(AnalysisError, match="0 signal events"):
        train_fold(LINEAR, 0, [file(events(1, 0, 50))])


@pytest.mark.parametrize(
    ("estimator", "message"),
    [
        (Estimator("SVC"), "Did you mean 'sklearn.svm.SVC'"),
        (Estimator("sklearn.svm.SVR"), "not a classifier"),
        (Estimator("sklearn.svm.SVC", {"kernal": "rbf"}), "Did you mean 'kernel'"),
    ],
)
def test_a_wrong_model_is_explained(estimator, message):
    with pytest.raises(ConfigError, match=message):
        make_pipeline(replace(LINEAR, estimator=estimator))


def test_training_uses_no_more_threads_than_it_is_given(file, monkeypatch):
    threads, fit = [], LogisticRegression.fit

    def counting(self, matrix, labels, sample_weight=None):
        threads.extend(pool["num_threads"] for pool in threadpoolctl.threadpool_info())
        return fit(self, matrix, labels, sample_weight)

    monkeypatch.setattr(LogisticRegression, "fit", counting)
    with threadpoolctl.threadpool_limits(2):
        train_fold(LINEAR, 0, [file(events(1, 0, 99)), file(events(2, 1, 99), True)], cores=1)
    assert set(threads) == {1}


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        (b'"version": 1', b'"version": 2', "Upgrade FLAF"),
        (b'learn": "', b'learn": "0.', "trained with scikit-learn 0."),
        (b"}\n", b"}\nx", "damaged"),
    ],
)
def test_a_model_file_that_cannot_be_trusted_is_refused(tmp_path, old, new, message):
    path = tmp_path / "model"
    write_model(LogisticRegression(C=3), path)
    assert read_model(path).C == 3
    path.write_bytes(path.read_bytes().replace(old, new, 1))
    with pytest.raises(FormatError, match=message):
        read_model(path)


def test_a_score_passes_on_a_weight_variation_that_only_one_of_its_features_has(file, tmp_path):
    models = models_of(LINEAR, [file(events(1, 0)), file(events(2, 1), True)])
    columns = events(3, 0, 40)
    x, main = columns.pop("x"), file(columns).tuples.name
    ids = {name: columns[name] for name in ("run", "event")}
    with TupleWriter(payload := tmp_path / "payload", Layout(False, (), ("f",))) as writer:
        writer.write(ids | {"x": x, "x__fUp": x + 1, "x__fDown": x - 1})
    write_scores(SCORE, models, [main, payload], scores := tmp_path / "scores")
    # A payload that depends on the score is not given the score's own inputs.
    with open_tuples([main, scores]) as tuples:
        assert tuples.layout.variations == ("fUp", "fDown")
        assert (tuples.read("bdt__fUp") > tuples.read("bdt")).all()
