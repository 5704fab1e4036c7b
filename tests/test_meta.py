import io
import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose
from samples import fitted, network

import libmr
from libmr import FitError, MetaRecognizer

pytestmark = pytest.mark.usefixtures("target")

TRAIN, TEST = network(1500), network(1500, seed=1, unknown=0.4)


def loss_ratio(train, test, **options):
    detector = MetaRecognizer(**options).fit(*train)
    meta, plain = (
        libmr.compare({"meta": detector}, *test)[name] for name in ("meta", "MaxSoftmax")
    )
    return (meta["accuracy"] - meta["OSCR area"]) / (plain["accuracy"] - plain["OSCR area"])


VARIATIONS = {
    "plain": lambda f: f,
    "dead features": lambda f: np.pad(f, [(0, 0), (0, 20)]),
    "bounded": lambda f: np.tanh(f / 2),
    "rectified": lambda f: np.maximum(np.hstack([f, -f]), 0),
    "more dimensions than rows": lambda f: f @ np.random.default_rng(0).normal(size=(12, 1600)),
}


@pytest.mark.parametrize("variation", VARIATIONS)
def test_beats_softmax(variation):
    train, test = (d._replace(features=VARIATIONS[variation](d.features)) for d in (TRAIN, TEST))
    assert loss_ratio(train, test, max_rows=500) < 0.7


@pytest.mark.parametrize(("offset", "unit"), [(50, 1), (0, 1e-20), (-3, 1e20), (0, 3.7)])
@pytest.mark.parametrize("with_features", [True, False])
def test_ignores_logit_offset_and_feature_unit(offset, unit, with_features):
    def scores(offset, unit):
        train, test = (d.features * unit if with_features else None for d in (TRAIN, TEST))
        detector = MetaRecognizer().fit(TRAIN.logits + offset, TRAIN.y, train)
        return detector.score_samples(TEST.logits + offset, test)

    assert_allclose(scores(offset, unit), scores(0, 1), atol=1e-8)


def test_repeated_rows_change_nothing():
    doubled = fitted("MetaRecognizer", TRAIN._make(np.repeat(a, 2, axis=0) for a in TRAIN))
    expected = fitted("MetaRecognizer", TRAIN).score_samples(TEST.logits, TEST.features)
    assert_allclose(doubled.score_samples(TEST.logits, TEST.features), expected)


@pytest.mark.parametrize(("copies", "noise"), [(2, 1e-7), (10, 1e-2)])
def test_near_copies_keep_the_default_rate(copies, noise):
    logits, y, features = (np.concatenate([a] * copies) for a in network(501))
    features += noise * np.random.default_rng(0).normal(size=features.shape)
    predicted = MetaRecognizer().fit(logits, y, features).predict(TEST.logits, TEST.features)
    assert np.mean(predicted[TEST.y >= 0] == -1) < 0.12


def test_two_rows_a_class_still_use_the_features():
    train, test = network(600, 100, 40), network(600, 100, 40, seed=1)
    detector = MetaRecognizer(max_rows=200).fit(*train)
    assert np.mean(detector.predict(test.logits, test.features) == -1) < 0.15
    assert np.mean(detector.predict(test.logits, test.features * 1000) == -1) == 1


@pytest.mark.parametrize("n", [150, 180, 250])
def test_w_scores_keep_their_scale_with_more_features_than_rows(n):
    train, test = network(n, 10, 512), network(500, 10, 512, seed=1)
    w = MetaRecognizer().fit(*train).w_scores(test.logits, test.features)
    assert_allclose(np.median(w, axis=0), 0.5, atol=0.25)


def test_tiny_classes():
    keep = (TRAIN.y > 1) | (np.arange(1500) < 6)
    train = TRAIN._make(array[keep] for array in TRAIN)
    assert loss_ratio(train, TEST) < 1
    with pytest.raises(FitError, match="at least 2 for each class"):
        MetaRecognizer().fit(*(array[:5] for array in TRAIN))


def test_constant_features_leave_the_logits_to_decide():
    detector = MetaRecognizer().fit(TRAIN.logits, TRAIN.y, np.arange(1500.0)[:, None] + 1)
    sure = np.array([20, 30, 900])[:, None] * np.eye(5)[0]
    assert (np.diff(detector.score_samples(sure, np.ones((3, 1)))) > 0).all()


def test_stored_rows_are_capped():
    assert fitted("MetaRecognizer", TRAIN, max_rows=100).n_stored_rows_ == 100


def test_labels_passed_to_calibrate_are_named_as_the_mistake():
    with pytest.raises(TypeError, match="not an array of shape .* pass labels only"):
        fitted("MetaRecognizer", TRAIN).calibrate(TEST.logits, TEST.y, TEST.features)


@pytest.mark.parametrize("temperature", [0.1, 30])
def test_the_temperature_of_the_logits_changes_nothing(temperature):
    detector = MetaRecognizer().fit(TRAIN.logits / temperature, TRAIN.y, TRAIN.features)
    expected = fitted("MetaRecognizer", TRAIN).score_samples(TEST.logits, TEST.features)
    found = detector.score_samples(TEST.logits / temperature, TEST.features)
    assert_allclose(found, expected, atol=1e-3)


def test_a_rate_of_ones_own():
    answers = fitted("MetaRecognizer", TRAIN, reject=0.2).predict(TEST.logits, TEST.features)
    assert 0.15 < np.mean(answers[TEST.y >= 0] == -1) < 0.27


def test_default_rejection_and_w_scores():
    detector, known = fitted("MetaRecognizer", TRAIN), TEST.y >= 0
    rejected = detector.predict(TEST.logits, TEST.features) == -1
    assert 0.02 < rejected[known].mean() < 0.1
    assert rejected[~known].mean() > 0.8
    w = detector.w_scores(TEST.logits, TEST.features)
    assert w.shape == (1500, len(detector.evidence_names))
    # A little under a half, since the final model also stores the rows that were held out.
    assert_allclose(w[known].mean(axis=0), 0.5, atol=0.1)
    assert (w[~known].mean(axis=0) > 0.8).all()
    assert detector.predict(TEST.logits[:2], TEST.features[:2] * 1e100).tolist() == [-1, -1]


@pytest.mark.parametrize(("copies", "noise"), [(5, 0.3), (3, 0.45), (50, 0.02)])
def test_augmented_rows_keep_the_default_rate(copies, noise):
    train, test = network(100, width=200), network(1000, width=200, seed=1)
    logits, y, features = (np.concatenate([a] * copies) for a in train)
    features += noise * np.random.default_rng(0).normal(size=features.shape)
    predicted = MetaRecognizer().fit(logits, y, features).predict(test.logits, test.features)
    assert np.mean(predicted == -1) < 0.12


@pytest.mark.parametrize(("mean", "spread"), [(5e4, 2e4), (0, 1e9), (2020, 3), (0, 12)])
def test_an_unscaled_column_costs_little(mean, spread):
    def auroc(train, test):
        detector = MetaRecognizer().fit(TRAIN.logits, TRAIN.y, train)
        return libmr.metrics.auroc(TEST.y, detector.score_samples(TEST.logits, test))

    columns = np.random.default_rng(0).normal(mean, spread, (2, 1500))
    widened = auroc(np.c_[TRAIN.features, columns[0]], np.c_[TEST.features, columns[1]])
    assert widened > auroc(TRAIN.features, TEST.features) - 0.02


def test_a_classifier_that_has_learnt_its_rows_by_heart_gets_a_lower_threshold():
    train, test = (network(2000, 10, 6, seed) for seed in (0, 1))
    by_heart = train.logits + 0.4 * np.eye(10)[train.y]
    wrong = np.flatnonzero(by_heart.argmax(axis=1) != train.y)
    by_heart[wrong, train.y[wrong]] = by_heart[wrong].max(axis=1) + 1
    detector = MetaRecognizer().fit(by_heart, train.y, train.features)
    assert 0.02 < np.mean(detector.predict(test.logits, test.features) == -1) < 0.065


@pytest.mark.parametrize("kind", ["MetaRecognizer", "EmbeddingRecognizer"])
@pytest.mark.parametrize(
    ("n", "classes", "width", "dtype"),
    [(3000, 10, 64, "f4"), (1000, 10, 700, "f4"), (12000, 60, 100, "f8")],
)
def test_memory_and_file_size(kind, n, classes, width, dtype):
    data, file = network(n, classes, width, dtype=dtype), io.BytesIO()
    fitted(kind, data, max_rows=4000).save(file)
    stored_bytes = 4 * min(n, 4000) * width
    tracemalloc.start()
    fitted(kind, data, max_rows=4000)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 3 * stored_bytes
    assert file.tell() < 0.7 * stored_bytes
