from functools import partial

import numpy as np
import oracles
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from samples import network
from scipy.special import expit, logit, softmax

from libmr import FitError, FitWarning, MaxSoftmax, OpenMax, fit_high

pytestmark = pytest.mark.usefixtures("target")

TRAIN, TEST = network(), network(70, seed=1, unknown=0.4)


@pytest.fixture(params=[0, "auto"])
def offset(request):
    return request.param


class ByDefinition(OpenMax):
    def assess_rows(self, xp, state, rows):
        return super().assess_rows(xp, state, rows)

    def default_rule(self, state):
        return super().default_rule(state)


def assert_literal(train, y, test, train_features=None, test_features=None, **options):
    detector = OpenMax(threshold=0.0, **options).fit(train, y, train_features)
    options["distance_kind"] = options.pop("distance", "eucos")
    expected, best, penalty = oracles.openmax(
        train, y, test, train_features, test_features, **options
    )
    tolerance, rows = 2e-4 if test.dtype == np.float32 else 1e-8, np.arange(len(test))
    # A subclass with a definition of its own goes without the kernel.
    by_definition = ByDefinition(**detector.get_params()).fit(train, y, train_features)
    for each in (detector, by_definition):
        proba, scores = (m(test, test_features) for m in (each.predict_proba, each.score_samples))
        assert proba.dtype == test.dtype
        assert_allclose(proba, expected, rtol=0, atol=tolerance)
        assert_allclose(expit(scores + penalty), expected[rows, best], rtol=0, atol=tolerance)
        chosen = expected[rows, each.predict(test, test_features)]
        assert_allclose(
            chosen, np.maximum(expected[rows, best], expected[:, -1]), rtol=0, atol=tolerance
        )


@pytest.mark.parametrize("dtype", ["f4", "f8"])
@pytest.mark.parametrize("on_features", [False, True])
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"alpha": 1},
        {"alpha": 3, "distance": "euclidean", "translate": 1.0},
        {"distance": "cosine", "rank_weights": "paper", "translate": "auto"},
        {"revise": "probabilities", "alpha": 2},
        {"revise": "probabilities", "rank_weights": "paper", "alpha": 1},
        {"correct_only": False, "tailsize": 500, "euclidean_weight": 0.3},
    ],
)
def test_agrees_with_the_literal_algorithm(options, on_features, dtype, offset):
    train, test = network(dtype=dtype), network(70, seed=1, unknown=0.4, dtype=dtype)
    features = (train.features, test.features) if on_features else ()
    assert_literal(train.logits, train.y, test.logits, *features, offset=offset, **options)


@pytest.mark.parametrize("dtype", ["f4", "f8"])
@pytest.mark.parametrize("classes", [2, 4, 5, 7, 8, 9, 15, 16, 17, 33, 130])
@pytest.mark.parametrize("alpha", [10, 40])
def test_any_number_of_classes(classes, alpha, dtype, offset):
    train = network(12 * classes, classes, 70, dtype=dtype)
    test = network(20, classes, 70, seed=1, unknown=0.4, dtype=dtype).logits
    test[0], test[1], test[2], test[3] = 0, 1, test[2].round(), -np.abs(test[3])
    assert_literal(train.logits, train.y, test, alpha=alpha, offset=offset)


@pytest.mark.parametrize("dtype", ["f4", "f8"])
@pytest.mark.parametrize("on_features", [False, True])
@pytest.mark.parametrize("revise", ["logits", "probabilities"])
def test_crops(revise, on_features, dtype, offset):
    rng = np.random.default_rng(0)

    def crop(rows):
        return (rows[:, None] + rng.normal(size=(len(rows), 3, rows.shape[1]))).astype(dtype)

    features = (crop(TRAIN.features), crop(TEST.features)) if on_features else ()
    train, test = crop(TRAIN.logits), crop(TEST.logits)
    assert_literal(train, TRAIN.y, test, *features, revise=revise, alpha=3, offset=offset)
    detector = OpenMax().fit(train, TRAIN.y)
    assert (detector.means_.shape, detector.weibull_.batch_shape) == ((3, 5, 5), (3, 5))
    sure = np.array([20, 30, 900])[:, None, None] * np.eye(5)[[0, 0, 0]]
    baseline = MaxSoftmax().fit(train, TRAIN.y)
    assert_allclose(baseline.score_samples(sure), np.array([20, 30, 900]) - np.log(4))
    assert_allclose(
        baseline.predict_proba(test)[:, :-1], softmax(test, 2).mean(1), rtol=0, atol=1e-6
    )


@pytest.mark.parametrize(("gain", "shift"), [(100, 0), (1, 900), (1, -900), (1, -2e4)])
def test_huge_and_negative_logits(gain, shift, offset):
    train, test = gain * TRAIN.logits + shift, gain * TEST.logits + shift
    assert_literal(train, TRAIN.y, test, distance="euclidean", offset=offset)
    proba = OpenMax().fit(train.astype("f4"), TRAIN.y).predict_proba(test.astype("f4"))
    assert_allclose(proba.sum(axis=1), 1, rtol=0, atol=1e-6)


@pytest.mark.parametrize("unit", [1e-30, 1e25])
def test_float32_features_whose_squares_leave_its_range(unit):
    train, test = network(dtype="f4"), network(30, seed=1, dtype="f4")
    features = [(data.features * unit).astype("f4") for data in (train, test)]
    assert_literal(train.logits, train.y, test.logits, *features, distance="cosine", offset=0)


def test_fitted_attributes():
    detector = OpenMax(distance="euclidean", offset=0).fit(TRAIN.logits, TRAIN.y)
    rows = TRAIN.logits[(TRAIN.y == 2) & (TRAIN.logits.argmax(axis=1) == 2)]
    assert_allclose(detector.means_[2], rows.mean(axis=0))
    expected = fit_high(np.linalg.norm(rows - rows.mean(axis=0), axis=1), translate=10000)
    assert detector.weibull_.shape[2] == pytest.approx(expected.shape, rel=1e-9)


def test_a_float32_fit_is_the_float64_fit_of_its_values():
    narrow = TRAIN.logits.astype("f4")
    fits = [OpenMax().fit(logits, TRAIN.y).weibull_ for logits in (narrow, narrow.astype(float))]
    assert_allclose(fits[0].shape, fits[1].shape, rtol=1e-12)


@given(st.integers(0, 2**32), st.sampled_from(["code", "paper"]))
def test_a_class_never_gains_weight_with_distance(seed, rank_weights):
    detector = OpenMax(distance="euclidean", revise="probabilities", rank_weights=rank_weights)
    detector.fit(TRAIN.logits, TRAIN.y, TRAIN.features)
    rng = np.random.default_rng(seed)
    c, logits = rng.integers(5), np.tile(rng.normal(size=5), (200, 1))
    ray = detector.means_[c] + np.linspace(0, 3, 200)[:, None] * rng.normal(size=12)
    weights = detector.predict_proba(logits, ray)[:, c] / softmax(logits[0])[c]
    assert (np.diff(weights) <= 1e-14).all()
    assert weights[0] == pytest.approx(1, abs=1e-3)


def test_one_row_of_each_class_gives_no_distances():
    with pytest.raises(FitError, match="every class has 1 sample"):
        OpenMax().fit(np.eye(3) * 5 + np.random.default_rng(0).normal(size=(3, 3)), [0, 1, 2])


def test_a_classifier_that_has_memorised_its_rows():
    """Label smoothing puts each class's training rows at one point. New rows stray from it."""
    rng, y = np.random.default_rng(0), np.arange(3000) % 5
    corners = 4 * np.eye(5)
    strays = rng.exponential(0.05, (3000, 1)).clip(0, 0.49) * (corners[y - 1] - corners[y])
    train, test = (corners[y] + offset + rng.normal(0, 0.02, (3000, 5)) for offset in (0, strays))
    assert 0.01 < np.mean(OpenMax().fit(train, y).predict(test) == -1) < 0.15


def test_a_number_is_subtracted_from_the_logits():
    assert_literal(TRAIN.logits, TRAIN.y, TEST.logits, offset=2.5)


@pytest.mark.parametrize("shift", [-20, 300, "each row"])
@pytest.mark.parametrize("on_features", [False, True])
def test_by_default_a_constant_changes_no_decision(shift, on_features):
    def moved(data):
        amount = np.sin(np.arange(len(data.y)))[:, None] * 40 if shift == "each row" else shift
        return data.logits + amount

    train, test = (data.features if on_features else None for data in (TRAIN, TEST))
    expected = OpenMax().fit(TRAIN.logits, TRAIN.y, train).predict(TEST.logits, test)
    predicted = OpenMax().fit(moved(TRAIN), TRAIN.y, train).predict(moved(TEST), test)
    assert_array_equal(predicted, expected)
    assert 0 < np.mean(predicted == -1) < 1
    assert ((predicted == -1) | (predicted == TEST.logits.argmax(axis=1))).all()


def test_revising_probabilities_ignores_an_offset():
    def proba(offset):
        detector = OpenMax(revise="probabilities", offset=0).fit(
            TRAIN.logits + offset, TRAIN.y, TRAIN.features
        )
        return detector.predict_proba(TEST.logits + offset, TEST.features)

    assert_allclose(proba(10), proba(0), rtol=0, atol=1e-12)


@pytest.mark.parametrize("correct", [0, 1, 2])
def test_a_class_with_few_correct_rows(correct):
    logits, own = TRAIN.logits.copy(), np.flatnonzero(TRAIN.y == 3)
    logits[own[:correct], 3] += 20
    logits[own[correct:], 0] += 30
    with pytest.warns(FitWarning, match=r"classes \[3\]") as caught:
        detector = OpenMax(distance="euclidean", offset=0).fit(logits, TRAIN.y)
    assert len(caught) == 1
    used = own[:correct] if correct else own
    assert_allclose(detector.means_[3], logits[used].mean(axis=0))
    distances = np.linalg.norm(logits - detector.means_[TRAIN.y], axis=1)
    pool = distances[logits.argmax(axis=1) == TRAIN.y] if correct else distances[own]
    assert detector.weibull_.shape[3] == pytest.approx(fit_high(pool, translate=10000).shape)


def test_constant_tails():
    logits = np.where((TRAIN.y == 1)[:, None], 5 * np.eye(5)[1], TRAIN.logits)
    with pytest.warns(
        FitWarning, match=r"classes \[1\] have fewer than 3 usable rows or a constant"
    ):
        assert OpenMax().fit(logits, TRAIN.y).weibull_.is_valid.all()
    with pytest.raises(FitError, match="all equal"):
        OpenMax().fit(5 * np.eye(5)[TRAIN.y], TRAIN.y)


def test_the_distance_is_fixed_at_the_fit():
    detector = OpenMax().fit(TRAIN.logits, TRAIN.y)
    before = detector.predict_proba(TEST.logits)
    detector.set_params(distance="euclidean", euclidean_weight=1.0)
    assert_array_equal(detector.predict_proba(TEST.logits), before)
    with pytest.raises(ValueError, match="had no features"):
        detector.predict(TEST.logits, TEST.features)
    with pytest.raises(ValueError, match="had features"):
        OpenMax().fit(TRAIN.logits, TRAIN.y, TRAIN.features).predict(TEST.logits)


@pytest.mark.parametrize("make", [partial(OpenMax, offset=0), MaxSoftmax])
@pytest.mark.parametrize("threshold", [0.0, 0.9, 1.0])
def test_threshold(make, threshold):
    detector = make(threshold=threshold).fit(TRAIN.logits, TRAIN.y)
    proba = detector.predict_proba(TEST.logits)
    rejected = (proba.argmax(axis=1) == 5) | (proba[:, :-1].max(axis=1) < threshold)
    assert_array_equal(detector.predict(TEST.logits), np.where(rejected, -1, proba.argmax(axis=1)))


@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_softmax(dtype):
    detector, logits = MaxSoftmax().fit(TRAIN.logits, TRAIN.y), TEST.logits.astype(dtype)
    expected = softmax(logits.astype(float), axis=1)
    assert_allclose(detector.predict_proba(logits), np.pad(expected, [(0, 0), (0, 1)]), rtol=3e-6)
    assert_allclose(detector.score_samples(logits), logit(expected.max(axis=1)), rtol=0, atol=1e-6)
    margins = np.array([20, 30, 200, 900, 1e30])
    sure = (margins[:, None] * np.eye(5)[0]).astype(dtype)
    assert_allclose(detector.score_samples(sure), margins - np.log(4), rtol=1e-6)


@pytest.mark.parametrize(
    "bad",
    [
        {"alpha": 0},
        {"tailsize": 1},
        {"distance": "l1"},
        {"euclidean_weight": -1},
        {"translate": 0},
        {"rank_weights": "mine"},
        {"revise": None},
        {"correct_only": "no"},
        {"threshold": 2},
        {"offset": "mean"},
        {"unknown_label": None},
    ],
)
def test_bad_settings(bad):
    with pytest.raises(ValueError, match=next(iter(bad))):
        OpenMax(**bad).fit(TRAIN.logits, TRAIN.y)
