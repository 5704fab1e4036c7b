"""The default threshold, after a network that has learnt its training rows by heart."""

import numpy as np
import pytest

import libmr
from libmr._detector.memorization import Strays, stray_step

CLASSES = 5


def collapsed(strays, seed):
    """Logits, labels and features that lie on the way from each class's corner to the next."""
    rng, y = np.random.default_rng(seed), np.arange(2000) % CLASSES
    corners = 4 * np.eye(CLASSES, 24) + 1
    steps = rng.exponential(strays, (len(y), 1)).clip(0, 0.49)
    features = corners[y] + steps * (corners[y - 1] - corners[y])
    features += rng.normal(0, 0.02, features.shape)
    return features[:, :CLASSES], y, features


@pytest.mark.parametrize("cls", [libmr.EVM, libmr.EmbeddingRecognizer, libmr.MetaRecognizer])
def test_new_rows_may_stray_farther_than_memorised_ones(cls):
    (logits, y, features), new = collapsed(0.01, 0), collapsed(0.1, 1)
    far = features[:200] + np.random.default_rng(2).normal(0, 2, (200, 24))
    if cls is libmr.MetaRecognizer:
        detector = cls().fit(logits, y, features)
        known, unknown = detector.predict(new[0], new[2]), detector.predict(far[:, :CLASSES], far)
    else:
        detector = cls().fit(features, y)
        known, unknown = detector.predict(new[2]), detector.predict(far)
    assert np.mean(known == -1) < 0.15
    assert np.mean(unknown == -1) > 0.9


@pytest.mark.parametrize("rows", [150, 3000])
@pytest.mark.parametrize("classes", [2, 5, 40])
@pytest.mark.parametrize("width", [4, 300])
def test_easy_classes_are_not_taken_for_memorised_ones(rows, classes, width):
    rng, y = np.random.default_rng(0), np.arange(rows) % classes
    features = rng.normal(0, 10, (classes, width))[y] + rng.normal(size=(rows, width))
    assert stray_step(y, features, None) == 0
    for sureness in (20, 2):
        assert stray_step(y, features, rng.normal(1, 0.05, rows) * sureness) == 0


@pytest.mark.parametrize("scale", [1, 0.1])
def test_an_unsure_classifier_of_easy_classes_keeps_its_rate(scale):
    rng, y, means = np.random.default_rng(0), np.arange(1000) % 5, 9 * np.eye(5, 16)
    train, known = means[y] + rng.normal(size=(2, 1000, 16))
    unknown = known + 6 * np.eye(16)[10]
    detector = libmr.MetaRecognizer().fit(scale * train[:, :5], y, train)
    rates = [np.mean(detector.predict(scale * x[:, :5], x) == -1) for x in (known, unknown)]
    assert 0.02 < rates[0] < 0.08
    assert rates[1] > 0.8


@pytest.mark.parametrize("classes", [2, 3, 10])
def test_logits_are_not_read_as_features_that_lean(classes):
    rng, y = np.random.default_rng(0), np.arange(3000) % classes
    train, known = 12 * np.eye(classes)[y] + rng.normal(size=(2, 3000, classes))
    assert 0.02 < np.mean(libmr.MetaRecognizer().fit(train, y).predict(known) == -1) < 0.1


@pytest.mark.parametrize("codes", [np.arange(900) % 3, np.arange(900) // 3, np.arange(900) > 897])
def test_rows_move_only_towards_other_classes(codes):
    strays = Strays.among(codes.astype(int))
    assert (codes[strays.partners] != codes[strays.own, None]).all()


@pytest.mark.parametrize("unit", [1e-30, 1e30])
def test_the_unit_of_float32_features_changes_nothing(unit):
    _, y, features = collapsed(0.01, 0)
    test = collapsed(0.2, 1)[2]
    plain, scaled = (
        libmr.EVM().fit((features * u).astype("f4"), y).predict((test * u).astype("f4"))
        for u in (1, unit)
    )
    assert np.mean(plain == scaled) > 0.995
