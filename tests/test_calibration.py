"""Thresholds, p-values and their guarantees, by simulation against known distributions."""

import io
import threading
from functools import partial

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from samples import fitted, inputs, network
from scipy import stats

import libmr
from libmr import FitError, NotFittedError
from libmr._detector.calibration import Calibration, Request

TRAIN = network()
# Scores that are rounded to a coarse grid have many ties.
GRIDS = {"distinct": 1e-12, "tied": 0.5}


def thresholds(draws, n, grid, **request):
    samples = np.floor(np.random.default_rng(0).normal(size=(draws, n)) / grid) * grid
    best = np.zeros(n, int)
    return np.array(
        [Calibration.measure(s, best, 1, Request(**request)).threshold for s in samples]
    )


@pytest.mark.parametrize("law", ["norm", "gumbel_l", "logistic"])
@pytest.mark.parametrize(("n", "rate"), [(199, 0.05), (200, 0.001), (50, 0.01)])
def test_the_promised_rate_is_kept(law, n, rate):
    law, best = getattr(stats, law), np.zeros(n, int)
    samples = law.rvs(size=(1500, n), random_state=0)
    found = [Calibration.measure(sample, best, 1, Request(rate)).threshold for sample in samples]
    assert law.cdf(found).mean() == pytest.approx(rate, rel=0.05 if rate * n > 1 else 0.5)


@pytest.mark.parametrize("grid", GRIDS.values(), ids=GRIDS)
@pytest.mark.parametrize(("n", "rate"), [(38, 0.05), (200, 0.2), (19, 0.05)])
def test_the_mean_rate_is_never_above_the_one_asked_for(n, rate, grid):
    assert stats.norm.cdf(thresholds(2000, n, grid, reject=rate)).mean() < rate * 1.05


@pytest.mark.parametrize("grid", GRIDS.values(), ids=GRIDS)
@pytest.mark.parametrize(("n", "confidence"), [(59, 0.95), (200, 0.95), (1000, 0.8)])
def test_confidence_bounds_the_true_rate(n, confidence, grid):
    kept = np.mean(stats.norm.cdf(thresholds(2000, n, grid, confidence=confidence)) <= 0.05)
    assert kept > confidence - 0.015
    assert grid > 1e-9 or kept < confidence + 0.06


@pytest.mark.parametrize("n", [59, 60, 200, 5000, 100_000])
@pytest.mark.parametrize("confidence", [0.5, 0.95])
def test_the_rank_is_the_highest_that_keeps_the_promise(n, confidence):
    rank = Request(0.05, confidence).rank(n)
    assert stats.beta.cdf(0.05, rank, n + 1 - rank) >= confidence
    assert stats.beta.cdf(0.05, rank + 1, n - rank) < confidence


@pytest.mark.parametrize("grid", GRIDS.values(), ids=GRIDS)
@pytest.mark.parametrize("confidence", [None, 0.9])
def test_the_rate_holds_in_each_class(grid, confidence):
    """Classes 2 and 3 have too few rows alone, and enough together."""
    rng, best = (
        np.random.default_rng(0),
        np.repeat(range(4), [299, 99, 30, 30] if confidence else [299, 99, 10, 10]),
    )
    means, request = np.array([0, 5, -3, -3]), Request(0.05, confidence, True)
    samples = np.floor(rng.normal(means[best], size=(1000, len(best))) / grid) * grid
    found = np.array([Calibration.measure(s, best, 4, request).threshold for s in samples])
    assert_array_equal(found[:, 2], found[:, 3])
    rates = stats.norm.cdf(found - means)
    assert (rates.mean(axis=0) < 0.054).all()
    assert grid > 1e-9 or confidence or (rates.mean(axis=0) > 0.044).all()
    assert not confidence or ((rates <= 0.05).mean(axis=0) > 0.88).all()


@pytest.mark.parametrize(
    ("rows", "options", "message"),
    [
        (5, {}, "needs 19 rows"),
        (58, {"confidence": 0.95}, "needs 59 rows"),
        (18, {"per_class": True}, "needs 19 rows"),
        (0, {}, "needs 19 rows"),
    ],
)
def test_too_few_rows(rows, options, message):
    with pytest.raises(FitError, match=message):
        fitted("OpenMax").calibrate(TRAIN.logits[:rows], **options)


@pytest.mark.parametrize("decimals", [0, 9])
@pytest.mark.parametrize("options", [{"reject": 0.1}, {"per_class": True}, {"reject": 0.002}])
def test_p_values_agree_with_predict(options, decimals):
    held_out, test = (
        network(n, seed=n, unknown=u).logits.round(decimals) for n, u in [(199, 0), (2000, 0.5)]
    )
    detector, file = fitted("MaxSoftmax").calibrate(held_out, **options), io.BytesIO()
    detector.save(file)
    p = libmr.load(file).p_values(test)
    assert_array_equal(p <= options.get("reject", 0.05), detector.predict(test) == -1)
    assert_array_equal(libmr.load(file).rejection_rate_, detector.rejection_rate_)
    if options.get("reject") != 0.002:
        same = held_out.argmax(1) == test.argmax(1)[:, None] if "per_class" in options else True
        lower = detector.score_samples(held_out) <= detector.score_samples(test)[:, None]
        same = np.broadcast_to(same, lower.shape)
        assert_allclose(p, (1 + (lower & same).sum(1)) / (1 + same.sum(1)), rtol=1e-15)


def test_the_rate_reached_can_be_read():
    detector = fitted("MaxSoftmax")
    assert detector.calibrate(TRAIN.logits[:38]).rejection_rate_ == 1 / 39
    tied = np.repeat([[1.0, 0, 0, 0, -1], [3, 0, 0, 0, 0], [9, 0, 0, 0, 0]], [3, 56, 40], axis=0)
    assert detector.calibrate(tied, reject=0.2).rejection_rate_ == 4 / 100
    detector.threshold_ = 2.0
    for call in (lambda: detector.rejection_rate_, lambda: detector.p_values(tied)):
        with pytest.raises(NotFittedError, match="call calibrate"):
            call()


def test_a_threshold_stays_with_the_model_that_it_was_measured_on():
    scoring, refitted = threading.Event(), threading.Event()

    class Slow(libmr.Detector):
        def score_rows(self, xp, state, rows):
            scoring.set()
            refitted.wait(10)
            return xp.max(rows.logits, axis=1)

    detector = Slow().fit(TRAIN.logits, TRAIN.y)
    calibrating = threading.Thread(target=detector.calibrate, args=[TRAIN.logits])
    calibrating.start()
    scoring.wait(10)
    detector.fit(TRAIN.logits - 50, TRAIN.y)
    refitted.set()
    calibrating.join()
    assert not hasattr(detector, "threshold_")


RECOMPUTED = {
    "same": lambda rows: rows,
    "float64": lambda rows: rows.astype("f8"),
    "float16": lambda rows: rows.astype("f2"),
    "another batch size": lambda rows: rows * np.random.default_rng(0).normal(1, 1e-5, rows.shape),
}


@pytest.mark.parametrize("form", RECOMPUTED)
@pytest.mark.parametrize(
    ("kind", "options"),
    [
        ("EVM", {}),
        ("EVM", {"cover_threshold": 0.5}),
        ("MetaRecognizer", {}),
        ("EmbeddingRecognizer", {}),
        ("EmbeddingRecognizer", {"max_rows": 400}),
    ],
)
def test_calibrating_on_training_rows_is_refused(kind, options, form):
    train = network(dtype="f4")
    detector = fitted(kind, train, **options)
    X, features = inputs(kind, train._replace(features=RECOMPUTED[form](train.features)))
    with pytest.raises(ValueError, match="are training rows"):
        detector.calibrate(X[:100], None if features is None else features[:100])
    assert not hasattr(detector, "threshold_")


@pytest.mark.parametrize("width", [1, 2, 12])
@pytest.mark.parametrize("repeats", [0, 0.5, 1])
@pytest.mark.parametrize(
    "make", [partial(libmr.EVM, distance="euclidean"), libmr.EmbeddingRecognizer]
)
def test_new_rows_are_not_taken_for_training_rows(make, width, repeats):
    """Even in few dimensions, or where the same rows recur by nature."""
    train, new = (network(1000, width=width, seed=seed).features for seed in (1, 2))
    common = int(1000 * repeats)
    train[:common] = new[:common] = np.resize(train[:150], (common, width))
    detector = make().fit(train, np.arange(1000) % 5)
    assert detector.calibrate(new).rejection_rate_ <= 0.05
