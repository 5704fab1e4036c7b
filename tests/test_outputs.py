"""Classifier outputs that are not plain logits: probabilities, masks, and what is neither."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from samples import DETECTORS, EVERY_DETECTOR, fitted, inputs, network
from scipy.special import expit, log_softmax, softmax
from sklearn.ensemble import RandomForestClassifier

import libmr

TRAIN, TEST = network(1000, 8, 20), network(600, 8, 20, seed=1)
ON_LOGITS = [kind for kind, make in EVERY_DETECTOR.items() if "logits" in make().needs]
# These read the last linear layer, which probabilities do not come from.
WITH_HEAD = [kind for kind in ON_LOGITS if "head" in EVERY_DETECTOR[kind]().get_params()]
NEED_OFFSET = ["Energy", "NCI", "PostMax"]


@pytest.fixture(scope="module")
def forest():
    trees = RandomForestClassifier(30, random_state=0).fit(TRAIN.features, TRAIN.y)
    return [data._replace(logits=trees.predict_proba(data.features)) for data in (TRAIN, TEST)]


@pytest.mark.parametrize(
    "kind", [kind for kind in ON_LOGITS if kind not in WITH_HEAD + NEED_OFFSET]
)
def test_probabilities_give_the_result_of_their_logarithms(kind, forest):
    train, test = forest
    assert (test.logits == 0).any()
    with np.errstate(divide="ignore"):
        logs = [data._replace(logits=np.log(data.logits)) for data in forest]
    detector = fitted(kind, train)
    scores = detector.score_samples(*inputs(kind, test))
    assert np.isfinite(scores).all()
    assert_array_equal(scores, fitted(kind, logs[0]).score_samples(*inputs(kind, logs[1])))
    assert_array_equal(detector.predict(*inputs(kind, test), reject=False), test.logits.argmax(1))


def test_a_softmax_threshold_reads_probabilities_as_they_are(forest):
    train, test = forest
    detector = libmr.MaxSoftmax(0.61).fit(train.logits, train.y)
    assert_allclose(detector.predict_proba(test.logits)[:, :-1], test.logits, rtol=1e-12)
    assert_array_equal(detector.predict(test.logits) == -1, test.logits.max(axis=1) < 0.61)


@pytest.mark.parametrize(
    ("convert", "cause"),
    [
        (expit, "sigmoid"),
        (lambda z: 100 * softmax(z, axis=1), "percentages"),
        (lambda z: (100 * softmax(z, axis=1)).round(), "percentages"),
        (lambda z: softmax(z, axis=1).round(2), "rounded"),
    ],
)
def test_what_is_neither_is_named(convert, cause):
    with pytest.raises(ValueError, match=cause):
        libmr.MaxSoftmax().fit(convert(TRAIN.logits), TRAIN.y)
    with pytest.raises(ValueError, match=cause):
        fitted("OpenMax", TRAIN).predict(convert(TEST.logits))


@pytest.mark.parametrize("rows", [1, 600])
def test_a_query_must_be_of_the_fits_kind(rows):
    with pytest.raises(ValueError, match="but the fit had logits"):
        fitted("OpenMax", TRAIN).predict(softmax(TEST.logits[:rows], axis=1))
    with pytest.raises(ValueError, match="the fit had probabilities"):
        libmr.OpenMax().fit(softmax(TRAIN.logits, axis=1), TRAIN.y).predict(TEST.logits[:rows])


@pytest.mark.parametrize("kind", NEED_OFFSET)
@pytest.mark.parametrize("normalise", [softmax, log_softmax])
def test_some_methods_mean_nothing_after_a_softmax(kind, normalise):
    with pytest.raises(ValueError, match="needs the offset of the logits"):
        fitted(kind, TRAIN._replace(logits=normalise(TRAIN.logits, axis=1)))


@pytest.mark.parametrize("kind", ON_LOGITS)
@pytest.mark.parametrize("rows", [1, 600])
def test_log_softmax_in_the_query_alone_is_harmless_or_refused(kind, rows):
    detector, test = fitted(kind, TRAIN), TEST._make(array[:rows] for array in TEST)
    normalised = inputs(kind, test._replace(logits=log_softmax(test.logits, axis=1)))
    if detector.reads_logit_offset:
        with pytest.raises(ValueError, match="log-softmax removes"):
            detector.score_samples(*normalised)
    else:
        expected = detector.score_samples(*inputs(kind, test))
        assert_allclose(detector.score_samples(*normalised), expected, rtol=1e-6, atol=1e-6)


def test_a_binary_logit_of_1_is_no_probability():
    data = network(classes=2)
    assert libmr.MaxSoftmax().fit(data.logits, data.y).predict([[0.0, 1.0]]).tolist() == [1]


@pytest.mark.parametrize("kind", ON_LOGITS)
@pytest.mark.parametrize("mask", [-np.inf, -1e4, -1e9, np.finfo("f4").min])
def test_a_masked_class_is_never_chosen_and_the_rest_work(kind, mask):
    detector = fitted(kind, TRAIN).calibrate(*inputs(kind, network(600, 8, 20, seed=2)))
    masked = TEST._replace(logits=np.where(np.arange(8) < 2, mask, TEST.logits).astype("f4"))
    predicted = detector.predict(*inputs(kind, masked))
    assert not np.isin(detector.predict(*inputs(kind, masked), reject=False), [0, 1]).any()
    assert np.mean((predicted == TEST.y)[TEST.y >= 2]) > 0.88
    if kind in DETECTORS:
        proba = detector.predict_proba(*inputs(kind, masked))
        assert not proba[:, :2].any()
        assert_allclose(proba.sum(axis=1), 1, rtol=1e-6)


def test_the_published_openmax_never_chooses_a_masked_class():
    detector = libmr.OpenMax(offset=-30, threshold=0.0).fit(TRAIN.logits, TRAIN.y)
    masked = np.where(np.arange(8) < 6, -np.inf, 5 * TEST.logits)
    assert detector.predict(masked, reject=False).min() == 6


def test_log_likelihoods_are_not_taken_for_masks():
    detector = fitted("MaxSoftmax", TRAIN._replace(logits=2000 * TRAIN.logits))
    row = np.array([[0.0, *[-2e4] * 7]])
    assert detector.score_samples(row) == pytest.approx(2e4 - np.log(7))
