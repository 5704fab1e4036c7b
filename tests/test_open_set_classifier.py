"""libmr.sklearn.OpenSetClassifier."""

import pickle

import joblib
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from samples import network
from scipy import sparse
from sklearn import metrics
from sklearn.base import clone
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import make_column_transformer
from sklearn.datasets import load_digits
from sklearn.decomposition import PCA
from sklearn.dummy import DummyClassifier
from sklearn.ensemble import HistGradientBoostingClassifier, RandomForestClassifier
from sklearn.feature_extraction.text import HashingVectorizer
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.model_selection import (
    GridSearchCV,
    GroupKFold,
    StratifiedKFold,
    cross_val_predict,
    cross_validate,
)
from sklearn.multiclass import OneVsRestClassifier
from sklearn.naive_bayes import GaussianNB
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from sklearn.svm import SVC, LinearSVC
from sklearn.tree import DecisionTreeClassifier
from sklearn.utils.estimator_checks import check_estimator

import libmr
from libmr.sklearn import OpenSetClassifier

_, Y, X = network(500, 3, unknown=0.2)
_, TEST_Y, TEST_X = network(3000, 3, seed=1, unknown=0.2)
NAMES = np.array(["cat", "dog", "zebra", "unknown"])
FOLDS = list(StratifiedKFold(3).split(X, Y))

ESTIMATORS = {
    "none": None,
    "logistic": LogisticRegression(),
    "SVC": SVC(decision_function_shape="ovo"),
    "forest": RandomForestClassifier(20, random_state=0),
    "neighbours": KNeighborsClassifier(),
    "naive Bayes": GaussianNB(),
    "pipeline": make_pipeline(StandardScaler(), "passthrough", make_pipeline(SVC())),
}


def logistic(**options):
    return OpenSetClassifier(LogisticRegression(), **options)


@pytest.mark.parametrize("kind", ESTIMATORS)
@pytest.mark.parametrize("classes", [2, 3])
def test_it_rejects_at_the_rate_and_else_answers_as_the_estimator(kind, classes):
    _, y, X = network(1500, 3, seed=2)  # enough rows that luck moves the rate by under 1%
    y, truth = (np.where(labels < classes, labels, -1) for labels in (y, TEST_Y))
    classifier = OpenSetClassifier(ESTIMATORS[kind]).fit(X, y)
    predicted, best = classifier.predict(TEST_X), classifier.predict(TEST_X, reject=False)
    rejected = classifier.score_samples(TEST_X) < classifier.threshold_
    assert_array_equal(predicted, np.where(rejected, -1, best))
    assert 0.03 < rejected[truth >= 0].mean() < 0.08
    assert rejected[truth < 0].mean() > 0.7
    if kind != "none":
        assert_array_equal(best, clone(ESTIMATORS[kind]).fit(X[y >= 0], y[y >= 0]).predict(TEST_X))
    proba = classifier.predict_proba(TEST_X)
    assert_allclose(proba.sum(axis=1), 1)
    assert_array_equal(proba.argmax(axis=1) == 0, rejected)
    assert np.mean(classifier.classes_[proba.argmax(axis=1)] == predicted) > 0.999


def test_the_rate_on_real_digits():
    images, digits = load_digits(return_X_y=True)
    classifier = OpenSetClassifier(SVC())
    folds = StratifiedKFold(2, shuffle=True, random_state=0)
    assert 0.03 < np.mean(cross_val_predict(classifier, images, digits, cv=folds) == -1) < 0.08


def test_the_threshold_is_the_order_statistic_of_held_out_scores():
    groups = np.arange(500) // 50
    classifier = logistic(detector=libmr.MaxSoftmax(), reject=0.1, cv=GroupKFold(3))
    scores = []
    for train, test in GroupKFold(3).split(X, Y, groups):
        train, test = train[Y[train] >= 0], test[Y[test] >= 0]
        top = LogisticRegression().fit(X[train], Y[train]).predict_proba(X[test]).max(axis=1)
        scores.extend(np.log(top / (1 - top)))
    expected = sorted(scores)[(len(scores) + 1) // 10 - 1]
    assert classifier.fit(X, Y, groups).threshold_ == pytest.approx(expected)


@pytest.mark.parametrize(
    ("names", "given", "label"),
    [
        (NAMES, "auto", "unknown"),
        (["cat", "dog", "zebra", "-1"], -1, "-1"),
        ([-9, 0, 4, 2], 2, 2),
        (np.array([1, 2, 3, 0], np.uint8), 0, 0),
        ([0.0, 1.0, 2.0, -100.0], "auto", -1),
    ],
)
def test_labels(names, given, label):
    names, plain = np.array(names), logistic().fit(X, Y)
    classifier = logistic(unknown_label=given).fit(X, pd.Series(names[Y]))
    answers = np.array([*names[:3], label])
    assert_array_equal(classifier.classes_, np.sort(answers))
    assert_array_equal(classifier.predict(TEST_X), answers[plain.predict(TEST_X)])
    columns = np.roll(answers, 1).argsort()
    assert_allclose(classifier.predict_proba(TEST_X), plain.predict_proba(TEST_X)[:, columns])
    assert classifier.score(TEST_X, names[TEST_Y]) == plain.score(TEST_X, TEST_Y)


def test_labels_that_may_or_may_not_be_unknown():
    signs = np.where(Y > 0, 1, -1)
    with pytest.raises(libmr.FitError, match="pass another unknown_label"):
        logistic().fit(X, signs)
    assert logistic(unknown_label=0).fit(X, signs).classes_.tolist() == [-1, 0, 1]
    with pytest.raises(ValueError, match="y holds -1 among text"):
        logistic().fit(X, np.array(["a", "b", "c", "-1"])[Y])


@pytest.mark.parametrize("y", [Y, NAMES[Y]], ids=["numbers", "text"])
def test_scorers_and_cross_val_predict(y):
    scoring = ["accuracy", "f1_macro", "neg_log_loss", "roc_auc_ovr"]
    found = cross_validate(logistic(), X, y, cv=FOLDS, scoring=scoring, error_score="raise")
    all_predicted = cross_val_predict(logistic(), X, y, cv=FOLDS)
    all_proba = cross_val_predict(logistic(), X, y, cv=FOLDS, method="predict_proba")
    for fold, (train, test) in enumerate(FOLDS):
        classifier = logistic().fit(X[train], y[train])
        predicted, proba = classifier.predict(X[test]), classifier.predict_proba(X[test])
        assert_array_equal(all_predicted[test], predicted)
        assert_allclose(all_proba[test], proba)
        own = y[test, None] == classifier.classes_
        report = metrics.classification_report(y[test], predicted, output_dict=True)
        expected = [
            np.mean(predicted == y[test]),
            libmr.metrics.macro_f1(y[test], predicted, unknown_label=classifier.unknown_label_),
            np.log(proba[own].clip(np.finfo(float).eps)).mean(),
            np.mean([metrics.roc_auc_score(*column) for column in zip(own.T, proba.T)]),
        ]
        assert_allclose([found[f"test_{name}"][fold] for name in scoring], expected)
        assert report["macro avg"]["f1-score"] == pytest.approx(expected[1])
        assert expected[3] > 0.97


def test_a_parallel_worker_cannot_see_renumbered_labels():
    with joblib.parallel_config("threading"), pytest.raises(ValueError, match="without n_jobs"):
        cross_val_predict(logistic(), X, Y, cv=FOLDS, method="predict_proba", n_jobs=2)


@pytest.mark.parametrize("ensemble", [True, False])
def test_calibrated_probabilities(ensemble):
    calibrated = CalibratedClassifierCV(logistic(), cv=3, ensemble=ensemble).fit(X, Y)
    assert calibrated.score(TEST_X, TEST_Y) > 0.9


def test_nested_parameters():
    classifier = OpenSetClassifier(make_pipeline(StandardScaler(), SVC()), libmr.OpenMax(), cv=2)
    grid = {"estimator__svc__gamma": [1e3, 0.1], "detector__alpha": [2], "reject": [0.05, 0.9]}
    search = GridSearchCV(classifier, grid, cv=2, error_score="raise").fit(X, Y)
    best = pickle.loads(pickle.dumps(search.best_estimator_))
    assert (best.estimator_[-1].gamma, best.detector_.alpha, best.reject) == (0.1, 2, 0.05)
    assert_array_equal(best.predict(TEST_X), search.predict(TEST_X))
    assert not hasattr(classifier.detector, "classes_")


def frame(values):
    table = pd.DataFrame(values).add_prefix("x")
    return table.assign(kind=pd.Categorical(np.where(values[:, 0] > 0, "up", "down")))


def test_data_frames():
    columns = make_column_transformer((OneHotEncoder(), ["kind"]), remainder=StandardScaler())
    classifier = OpenSetClassifier(make_pipeline(columns, LogisticRegression()))
    classifier.fit(frame(X), NAMES[Y])
    assert classifier.feature_names_in_.tolist() == list(frame(X))
    assert classifier.detector_.inputs_ == ("logits", "features")
    assert classifier.score(frame(TEST_X), NAMES[TEST_Y]) > 0.88
    for estimator in (None, LogisticRegression()):
        numbers = frame(X).drop(columns="kind")
        with pytest.raises(ValueError, match="same order"):
            OpenSetClassifier(estimator).fit(numbers, Y).predict(numbers.iloc[:, ::-1])


def test_features_that_a_detector_cannot_use():
    texts = [" ".join(f"w{i}{value > 0}" for i, value in enumerate(row)) for row in X]
    for estimator, rows in (
        (make_pipeline(HashingVectorizer(n_features=4096), LogisticRegression()), texts),
        (HistGradientBoostingClassifier(max_iter=5, categorical_features=["kind"]), frame(X)),
    ):
        classifier = OpenSetClassifier(estimator, cv=2).fit(rows, Y)
        assert classifier.detector_.inputs_ == ("logits",)
        assert np.mean((classifier.predict(rows) == Y)[Y >= 0]) > 0.8
        with pytest.raises(ValueError, match="needs features, but cannot use these"):
            OpenSetClassifier(estimator, libmr.EVM()).fit(rows, Y)


def test_sparse_and_missing_values():
    expected = OpenSetClassifier().fit(X, Y).score_samples(TEST_X)
    found = OpenSetClassifier().fit(sparse.csc_array(X), Y).score_samples(sparse.coo_array(TEST_X))
    assert_allclose(found, expected, rtol=1e-4, atol=1e-4)
    holes = np.random.default_rng(0).random(TEST_X.shape) < 0.02
    for estimator in (ESTIMATORS["forest"], None):
        classifier = OpenSetClassifier(estimator).fit(np.where(holes[:500], np.nan, X), Y)
        assert classifier.score(np.where(holes, np.nan, TEST_X), TEST_Y) > 0.85


@pytest.mark.filterwarnings("ignore:The least populated class")
def test_a_class_of_one_row():
    classifier = logistic().fit(X, np.append(7, Y[1:]))
    assert classifier.classes_.tolist() == [-1, 0, 1, 2, 7]
    assert classifier.score(TEST_X, TEST_Y) > 0.88


def test_an_estimator_that_has_learned_nothing_is_not_taken_for_a_mix_up():
    classifier = OpenSetClassifier(DummyClassifier(strategy="constant", constant=2)).fit(X, Y)
    assert np.unique(classifier.predict(TEST_X)).tolist() == [-1, 2]


@pytest.mark.parametrize("wrap", [FrozenEstimator, lambda inner: GridSearchCV(inner, {}, cv=2)])
def test_a_wrapped_pipeline_gives_the_features_of_its_last_step(wrap):
    pipeline = make_pipeline(PCA(4), LogisticRegression()).fit(X[Y >= 0], Y[Y >= 0])
    bare, wrapped = (OpenSetClassifier(e, cv=2).fit(X, Y) for e in (pipeline, wrap(pipeline)))
    assert_allclose(wrapped.score_samples(TEST_X), bare.score_samples(TEST_X), atol=1e-4)


def test_a_frozen_machine_that_scores_pairs_of_classes():
    machines = [SVC(decision_function_shape=s).fit(X[Y >= 0], Y[Y >= 0]) for s in ("ovo", "ovr")]
    pairs, classes = (OpenSetClassifier(FrozenEstimator(m), cv=2).fit(X, Y) for m in machines)
    assert_allclose(pairs.predict_proba(TEST_X), classes.predict_proba(TEST_X))
    assert machines[0].decision_function_shape == "ovo"


def test_a_frozen_estimator():
    fitted = LogisticRegression().fit(TEST_X[TEST_Y >= 0], TEST_Y[TEST_Y >= 0])
    classifier = OpenSetClassifier(FrozenEstimator(fitted)).fit(X, Y)
    assert_array_equal(classifier.predict(X, reject=False), fitted.predict(X))
    with pytest.raises(ValueError, match="not the sorted known labels"):
        classifier.fit(X, Y.clip(None, 1))


@pytest.mark.parametrize(
    ("classifier", "message"),
    [
        (OpenSetClassifier(libmr.OpenMax()), "pass it as detector="),
        (OpenSetClassifier(LinearRegression()), "must be a classifier"),
        (OpenSetClassifier(SVC(kernel="precomputed")), "precomputed"),
        (OpenSetClassifier(detector=libmr.OpenMax()), "needs logits"),
        (logistic(detector=SVC()), "must be a libmr detector"),
        (logistic(reject=5), "reject must be in"),
        (logistic(cv=1), "cv must be"),
        (logistic(unknown_label="other"), "must be an integer"),
        (logistic(unknown_label=None), "must be 'auto'"),
    ],
)
def test_refusals(classifier, message):
    with pytest.raises((TypeError, ValueError), match=message):
        classifier.fit(X, Y)


@pytest.mark.filterwarnings("ignore:The least populated class")
def test_too_few_rows_for_the_rate():
    with pytest.warns(libmr.FitWarning, match="no row will be rejected: reject=0.05 needs 19 rows"):
        classifier = logistic().fit(X[Y >= 0][:9], Y[Y >= 0][:9])
    assert (classifier.predict(TEST_X) >= 0).all()
    assert_allclose(classifier.predict_proba(TEST_X)[:, 0], 0, rtol=0, atol=1e-100)


CANNOT_APPLY = {
    "check_classifiers_classes": "wants classes_ to hold only the labels of y",
    "check_classifiers_train": "wants no probability column for unknown",
    "check_estimator_sparse_array": "wants no probability column for unknown",
    "check_estimator_sparse_matrix": "wants no probability column for unknown",
}


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("kind", ["none", "logistic", "SVC"])
def test_estimator_checks(kind):
    classifier = OpenSetClassifier(ESTIMATORS[kind])
    results = check_estimator(classifier, expected_failed_checks=CANNOT_APPLY, on_fail=None)
    assert {r["check_name"]: r["exception"] for r in results if r["status"] == "failed"} == {}
    assert sum(result["status"] == "passed" for result in results) >= 45


@pytest.mark.parametrize(
    "estimator",
    [LinearSVC(penalty="l1", C=1e-5), OneVsRestClassifier(DecisionTreeClassifier(random_state=0))],
    ids=["all scores 0", "all probabilities 0"],
)
@pytest.mark.filterwarnings("ignore:invalid value:RuntimeWarning:sklearn")
def test_rows_that_the_estimator_gives_nothing(estimator):
    X, y = load_digits(n_class=4, return_X_y=True)
    classifier = OpenSetClassifier(estimator).fit(X[::2], y[::2])
    expected = clone(estimator).fit(X[::2], y[::2]).predict(X[1::2])
    assert_array_equal(classifier.predict(X[1::2], reject=False), expected)
    assert np.isfinite(classifier.score_samples(X[1::2])).all()
