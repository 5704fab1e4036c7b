"""What all detectors promise, a user's included."""

import copy
import io
import pickle

import array_api_strict
import dask
import dask.array as da
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from samples import DETECTORS, EVERY_DETECTOR, fitted, inputs, network, rejecting

import libmr
from libmr import NotFittedError
from libmr._detector.model import convert_state, define, in_width

TRAIN, TEST = network(), network(300, seed=1, unknown=0.3)


@pytest.fixture(params=EVERY_DETECTOR)
def kind(request):
    return request.param


def methods(kind):
    return ["predict", "score_samples"] + ["predict_proba"] * (kind in DETECTORS)


def part(arrays, rows):
    return [None if array is None else array[rows] for array in arrays]


@pytest.mark.parametrize("dtype", ["f2", "f4", "f8"])
def test_shapes_and_types(kind, dtype):
    detector, test = rejecting(kind), inputs(kind, network(50, seed=1, unknown=0.5, dtype=dtype))
    scores = detector.score_samples(*test)
    assert (scores.shape, scores.dtype) == ((50,), np.float64)
    wide = [None if array is None else array.astype(float) for array in test]
    assert_allclose(scores, detector.score_samples(*wide), rtol=1e-3, atol=1e-3)
    best, predicted = detector.predict(*test, reject=False), detector.predict(*test)
    assert (best >= 0).all()
    assert_array_equal(predicted[predicted >= 0], best[predicted >= 0])
    for empty in (part(test, slice(0)), [None if a is None else [] for a in test]):
        shapes = [getattr(detector, method)(*empty).shape for method in methods(kind)]
        assert shapes == [(0,), (0,), (0, 6)][: len(shapes)]


@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_probabilities(kind, dtype):
    detector, test = fitted(kind), inputs(kind, network(50, seed=1, unknown=0.5, dtype=dtype))
    if kind not in DETECTORS:
        with pytest.raises(NotImplementedError, match="has no probabilities"):
            detector.predict_proba(*test)
        return
    proba = detector.predict_proba(*test)
    assert (proba.shape, proba.dtype) == ((50, 6), dtype)
    assert (proba >= 0).all()
    assert_allclose(proba.sum(axis=1), 1, rtol=0, atol=1e-6)


def test_only_a_detector_with_a_rule_rejects_before_calibrate(kind):
    detector, fresh = fitted(kind, network(2000)), network(3000, seed=3)
    assert np.mean(detector.predict(*inputs(kind, fresh), reject=False) == fresh.y) > 0.95
    if kind not in DETECTORS:
        with pytest.raises(NotFittedError, match="call calibrate"):
            detector.predict(*inputs(kind, fresh))
    elif kind != "MaxSoftmax":
        assert 0.025 < np.mean(detector.predict(*inputs(kind, fresh)) == -1) < 0.08


def test_a_row_scores_the_same_alone(kind):
    detector, test = fitted(kind), inputs(kind, TEST)
    alone = [detector.score_samples(*part(test, slice(i, i + 1)))[0] for i in range(40)]
    assert_allclose(alone, detector.score_samples(*test)[:40], rtol=1e-12, atol=1e-12)


@pytest.mark.usefixtures("small_blocks")
def test_threads_change_nothing(kind):
    results = []
    for threads in (1, 4):
        libmr.set_num_threads(threads)
        results.append(fitted(kind).score_samples(*inputs(kind, TEST)))
    assert_array_equal(*results)


@pytest.mark.usefixtures("target")
def test_the_native_path_follows_the_definition(kind):
    """array_api_strict has the standard and nothing more, so no kernel can take its arrays."""
    detector, xp = fitted(kind), array_api_strict
    model, test = detector._fitted, inputs(kind, TEST)
    state = convert_state(model.derived_state(), lambda a: xp.asarray(in_width(a, np.dtype(float))))
    rows = libmr.Rows(**{name: xp.asarray(a) for name, a in zip(detector.inputs_, test)})
    with np.errstate(all="ignore"):
        found = define(model.method, xp, state, rows)
    assert_array_equal(np.asarray(found.best), detector.predict(*test, reject=False))
    assert_allclose(np.asarray(found.scores), detector.score_samples(*test), rtol=1e-6, atol=1e-6)
    if kind in DETECTORS:
        proba = np.asarray(detector.probability_rows(xp, state, rows))
        assert_allclose(proba, detector.predict_proba(*test), rtol=0, atol=1e-6)


def test_files_pickles_and_copies(kind):
    detector, test, file = rejecting(kind), inputs(kind, TEST), io.BytesIO()
    detector.save(file)
    pickled = pickle.loads(pickle.dumps(detector))
    for other in (libmr.load(file), pickled, copy.copy(detector), copy.deepcopy(detector)):
        assert type(other) is type(detector)
        assert other.get_params() == detector.get_params()
        for method in methods(kind):
            assert_array_equal(getattr(other, method)(*test), getattr(detector, method)(*test))


def never_compute(*args, **kwargs):
    raise AssertionError("a lazy result was computed")


def test_dask(kind):
    def lazy(array, chunks):
        return None if array is None else da.from_array(array, chunks)

    X, features = inputs(kind, TRAIN)
    detector = EVERY_DETECTOR[kind]().fit(lazy(X, (130, 3)), lazy(TRAIN.y, 77), lazy(features, 250))
    held_out = inputs(kind, network(seed=9))
    detector.calibrate(lazy(held_out[0], 100), held_out[1])
    X, features = inputs(kind, TEST)
    names = [*methods(kind), "p_values"]
    names += {"EVM": ["inclusion"], "MetaRecognizer": ["w_scores"]}.get(kind, [])
    arguments = [a for a in (lazy(X, (64, 2)), features) if a is not None]
    with dask.config.set(scheduler=never_compute):
        results = [getattr(detector, name)(*arguments) for name in names]
    detector.fit(X, TEST.y, features)  # must not reach the lazy results
    in_memory = fitted(kind).calibrate(*held_out)
    for name, result in zip(names, results):
        expected = getattr(in_memory, name)(*map(np.asarray, arguments))
        assert (result.shape, result.dtype) == (expected.shape, expected.dtype)
        assert_allclose(result.compute(), expected, rtol=1e-9, atol=1e-10)


@pytest.mark.parametrize(
    ("names", "unknown"),
    [
        (np.array([3, 7, 20, 21, 250], "u1"), -1),
        (np.array([-9, -1, 0, 4, 10**12]), 99),
        (np.array(["ant", "bee", "cat", "dog", "eel"]), -1),
        (np.array(["ant", "bee", "cat", "dog", "eel"]), "something else"),
        (np.arange(5), "?"),
    ],
)
def test_any_labels(kind, names, unknown):
    detector = rejecting(kind, TRAIN._replace(y=names[TRAIN.y]), unknown_label=unknown)
    codes = rejecting(kind).predict(*inputs(kind, TEST))
    expected = [unknown if code < 0 else names[code] for code in codes]
    assert unknown in expected
    assert detector.classes_.tolist() == names.tolist()
    X, features = inputs(kind, TEST)
    assert detector.predict(X, features).tolist() == expected
    assert detector.score(X, expected, features) == 1


@pytest.mark.parametrize(
    ("names", "unknown"), [(np.arange(5), -1), (np.arange(5), -100), (np.array(list("abcde")), -1)]
)
def test_unknown_training_rows_are_left_out(kind, names, unknown):
    known = TEST._make(array[TEST.y >= 0] for array in TEST)
    y = [unknown if code < 0 else names[code] for code in TEST.y]
    with_unknown, without = fitted(kind, TEST._replace(y=y)), fitted(kind, known)
    assert with_unknown.classes_.tolist() == names.tolist()
    assert_allclose(*(d.score_samples(*inputs(kind, TRAIN)) for d in (with_unknown, without)))


def test_calibrate(kind):
    held_out = inputs(kind, network(999, seed=2))
    detector = fitted(kind).calibrate(*held_out, reject=0.1)
    assert detector.threshold_ == np.sort(detector.score_samples(*held_out))[99]
    fresh = inputs(kind, network(5000, seed=3))
    rejected = detector.predict(*fresh) == -1
    assert_array_equal(rejected, detector.score_samples(*fresh) < detector.threshold_)
    assert rejected.mean() == pytest.approx(0.1, abs=0.03)
    X, features = inputs(kind, TRAIN)
    assert not hasattr(detector.fit(X, TRAIN.y, features), "threshold_")


@pytest.mark.usefixtures("small_blocks")
@pytest.mark.parametrize("bad", [np.nan, np.inf, -np.inf, 1e200])
def test_an_unusable_row_is_named_and_the_model_kept(kind, bad):
    detector = rejecting(kind)
    before = detector.score_samples(*inputs(kind, TEST))
    for place, given in enumerate(detector.inputs_):
        X, features = arrays = part(inputs(kind, TRAIN), np.arange(600))
        # One logit of -inf only masks its class.
        arrays[place][[417, 500], slice(None) if (given, bad) == ("logits", -np.inf) else 1] = bad
        message = f"row 417 of {['X', 'features'][place]} "
        for method in methods(kind):
            with pytest.raises(ValueError, match=message):
                getattr(detector, method)(X, features)
        with pytest.raises(ValueError, match=message):
            detector.fit(X, TRAIN.y, features)
    assert_array_equal(detector.score_samples(*inputs(kind, TEST)), before)


def test_unusable_openmax_features():
    features = TRAIN.features.copy()
    features[33, 0] = np.nan
    with pytest.raises(ValueError, match="row 33 of features holds NaN"):
        libmr.OpenMax().fit(TRAIN.logits, TRAIN.y, features)
    with pytest.raises(ValueError, match="row 33 of features holds NaN"):
        libmr.OpenMax().fit(*TRAIN).predict(TRAIN.logits, features)


def test_before_the_fit(kind, tmp_path):
    detector = EVERY_DETECTOR[kind]()
    assert not hasattr(detector, "classes_")
    for method in ("predict", "predict_proba", "score_samples", "calibrate", "p_values"):
        with pytest.raises(NotFittedError, match="call fit"):
            getattr(detector, method)(TRAIN.logits)
    with pytest.raises(NotFittedError):
        detector.save(tmp_path / "nothing")


@pytest.mark.parametrize(
    ("X", "y", "message"),
    [
        (TRAIN.logits, np.eye(5)[TRAIN.y], "one-hot"),
        (TRAIN.logits, TRAIN.y % 4, r"4 classes, but X has 5 columns; there are no rows of \[4\]"),
        (TRAIN.logits[:, :1], TRAIN.y % 2, "binary"),
        (TRAIN.logits, TRAIN.y[1:], "599 labels for 600 rows"),
        (TRAIN.logits, TRAIN.y + 0.5, "continuous"),
        (TRAIN.logits, np.where(TRAIN.y == 2, np.nan, TRAIN.y), r"y\[2\] is missing"),
        (TRAIN.logits, np.full(600, -1), "at least 2"),
        (TRAIN.logits[0], TRAIN.y[:5], "2-d"),
        (
            pd.DataFrame(TRAIN.logits, columns=list("bacde")),
            np.array(list("abcde"))[TRAIN.y],
            "order",
        ),
    ],
)
def test_mistaken_training_data(X, y, message):
    with pytest.raises(ValueError, match=message):
        libmr.OpenMax().fit(X, y)


def test_mistaken_queries():
    frame = pd.DataFrame(TRAIN.logits, columns=list("vwxyz"))
    detector = libmr.OpenMax().fit(frame, TRAIN.y)
    with pytest.raises(ValueError, match="column names"):
        detector.predict(frame[list("zyxwv")])
    with pytest.raises(ValueError, match="12 features, but OpenMax is expecting 5"):
        detector.predict(TRAIN.features)
    with pytest.raises(TypeError, match="calibrate takes a rate"):
        detector.predict(frame, reject=0.05)


def test_progress(kind, capsys):
    fitted(kind)
    assert not capsys.readouterr().err
    fitted(kind, progress=True)
    assert f"{kind}: " in capsys.readouterr().err
