"""What the base class does for a detector that a user writes, or derives from one of ours."""

import copy
import io
import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from samples import Lead, fitted, network

import libmr

TRAIN, TEST = network(), network(300, seed=1, unknown=0.3)


def reloaded(detector):
    file = io.BytesIO()
    detector.save(file)
    return libmr.load(file)


def test_the_definition_is_the_score():
    spread = np.sum((TEST.features - TRAIN.features.mean(axis=0)) ** 2, axis=1)
    scores = Lead(0.5).fit(*TRAIN).score_samples(TEST.logits, TEST.features)
    assert_allclose(scores, TEST.logits.max(axis=1) / spread**0.5, rtol=1e-13)


def test_without_logits_the_class_is_that_of_the_nearest_mean():
    means = np.array([TRAIN.features[TRAIN.y == c].mean(axis=0) for c in range(5)])
    nearest = np.linalg.norm(TEST.features[:, None] - means, axis=2).argmin(axis=1)
    assert_array_equal(fitted("Closeness").predict(TEST.features, reject=False), nearest)


def test_parameters_act_at_the_next_fit():
    detector = Lead().fit(*TRAIN)
    before = detector.score_samples(TEST.logits, TEST.features)
    detector.set_params(power=3.0)
    for other in (detector, reloaded(detector), pickle.loads(pickle.dumps(detector))):
        assert_array_equal(other.score_samples(TEST.logits, TEST.features), before)
    assert (reloaded(detector).power, copy.copy(detector).power) == (1, 3)


def test_a_file_scores_as_the_detector_did_after_set_params():
    detector = fitted("OpenMax").set_params(alpha=3, threshold=0.9)
    assert repr(reloaded(detector)) == "OpenMax(threshold=0.9)"
    assert_array_equal(reloaded(detector).predict(TEST.logits), detector.predict(TEST.logits))
    loaded = reloaded(detector.set_params(threshold=2))
    assert_array_equal(loaded.score_samples(TEST.logits), detector.score_samples(TEST.logits))
    with pytest.raises(ValueError, match="threshold must be in"):
        loaded.predict(TEST.logits)


class Flipped(libmr.OpenMax):
    def score_rows(self, xp, state, rows):
        return -super().score_rows(xp, state, rows)


class Negated(libmr.MaxSoftmax):
    def score_samples(self, X, features=None):
        return -super().score_samples(X)


@pytest.mark.parametrize(("cls", "parent"), [(Flipped, "OpenMax"), (Negated, "MaxSoftmax")])
def test_a_subclass_keeps_its_own_scores(cls, parent):
    detector = cls().fit(TRAIN.logits, TRAIN.y).calibrate(TRAIN.logits[:199], reject=0.1)
    expected = -fitted(parent).score_samples(TEST.logits)
    assert detector.threshold_ == pytest.approx(
        np.sort(detector.score_samples(TRAIN.logits[:199]))[19]
    )
    for other in (
        detector,
        reloaded(detector),
        pickle.loads(pickle.dumps(detector)),
        copy.copy(detector),
    ):
        assert type(other) is cls
        assert_allclose(other.score_samples(TEST.logits), expected, rtol=1e-9)
        assert_array_equal(other.predict(TEST.logits) == -1, expected < detector.threshold_)
        assert_array_equal(other.p_values(TEST.logits) <= 0.1, expected < detector.threshold_)
    area = libmr.compare({"own": detector}, *TEST)["own"]["AUROC"]
    assert area == pytest.approx(libmr.metrics.auroc(TEST.y, expected))


def test_a_subclass_with_its_own_scores_does_not_take_its_parents_threshold():
    with pytest.raises(libmr.NotFittedError, match="call calibrate"):
        Flipped().fit(TRAIN.logits, TRAIN.y).predict(TEST.logits)


def test_only_a_rule_makes_a_state_entry_the_threshold():
    members = {"fit_state": lambda self, rows, codes: {"threshold": 3.0}}
    with pytest.raises(libmr.NotFittedError, match="call calibrate"):
        define("Clipped", "script", **members)().fit(TRAIN.logits, TRAIN.y).predict(TEST.logits)
    ruled = define("Ruled", "script", default_rule=lambda self, s: s["threshold"], **members)
    rejected = ruled().fit(TRAIN.logits, TRAIN.y).predict(TEST.logits) == -1
    assert_array_equal(rejected, TEST.logits.max(axis=1) < 3)


def test_what_a_file_would_lose_is_not_saved():
    forgetful = define(
        "Forgetful", "script", fit_state=lambda self, *_: vars(self).update(c=1) or {}
    )
    with pytest.raises(TypeError, match="sets self.c"):
        reloaded(forgetful().fit(TRAIN.logits, TRAIN.y))


def define(name, module, **members):
    members.setdefault("score_rows", lambda self, xp, state, rows: xp.max(rows.logits, axis=1))
    return type(name, (libmr.Detector,), {"__module__": module, **members})


def test_load_finds_a_class_among_those_defined(tmp_path):
    own = define("OpenMax", "script")
    assert type(reloaded(own().fit(TRAIN.logits, TRAIN.y))) is own
    assert type(reloaded(fitted("OpenMax"))) is libmr.OpenMax

    moved = define("Moved", "this")  # importing that module would print a poem
    moved().fit(TRAIN.logits, TRAIN.y).save(tmp_path / "model")
    moved.__module__ = "package"
    assert type(libmr.load(tmp_path / "model")) is moved
    rival = define("Moved", "another")
    with pytest.raises(ValueError, match="several other modules"):
        libmr.load(tmp_path / "model")
    moved.__qualname__ = rival.__qualname__ = "Gone"
    with pytest.raises(ValueError, match="'Moved' from 'this', but that class is not defined"):
        libmr.load(tmp_path / "model")


def test_parameters_in_a_file():
    power = {"pair": (np.arange(3.0), [1, None]), 2: "two"}

    class Holder(libmr.Detector):
        def __init__(self, held=None):
            self.held = held

        def score_rows(self, xp, state, rows):
            return rows.logits[:, 0]

    np.testing.assert_equal(reloaded(Holder(power).fit(TRAIN.logits, TRAIN.y)).held, power)
    with pytest.raises(TypeError, match="cannot save the parameter held"):
        reloaded(Holder(print).fit(TRAIN.logits, TRAIN.y))


@pytest.mark.parametrize(
    ("members", "error", "message"),
    [
        (
            {"score_rows": lambda self, xp, state, rows: rows.logits},
            ValueError,
            "one score for each",
        ),
        (
            {"score_rows": lambda self, xp, s, r: xp.log(-r.logits[:, 0])},
            ValueError,
            "row 0 as NaN",
        ),
        ({"fit_state": lambda self, rows, codes: {"a": print}}, TypeError, "named arrays"),
        ({"fit_state": lambda self, rows, codes: rows.logits.fill(0)}, ValueError, "read-only"),
        ({"needs": ("pixels",)}, TypeError, "needs must be"),
        ({"needs": ("logits", "features")}, ValueError, "needs the features too"),
        ({"score_rows": libmr.Detector.score_rows}, NotImplementedError, "must define score_rows"),
    ],
)
def test_mistakes_in_a_detector(members, error, message):
    with pytest.raises(error, match=message):
        define("Wrong", "script", **members)().fit(TRAIN.logits, TRAIN.y).score_samples(
            TRAIN.logits
        )


def test_float32_that_overflows_is_scored_in_float64():
    cubed = define("Cubed", "script", score_rows=lambda self, xp, s, r: r.logits[:, 0] ** 3)
    scores = cubed().fit(TRAIN.logits, TRAIN.y).score_samples(np.float32([[2**45, 0, 0, 0, 0]]))
    assert scores.tolist() == [2.0**135]
