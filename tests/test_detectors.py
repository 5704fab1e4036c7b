"""What all detectors promise."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from samples import DETECTORS, fitted, inputs, network
from scipy.special import softmax

import libmr
from libmr import FitError, FitWarning, NotFittedError
from libmr.detectors.calibration import rejection_threshold

TRAIN, TEST = network(), network(300, seed=1, unknown=0.3)
METHODS = ("predict", "predict_proba", "score_samples")


@pytest.fixture(params=DETECTORS)
def kind(request):
    return request.param


def part(arrays, rows):
    return [None if array is None else array[rows] for array in arrays]


@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_shapes_and_types(kind, dtype):
    detector, test = fitted(kind), inputs(kind, network(50, seed=1, unknown=0.5, dtype=dtype))
    proba, predicted = detector.predict_proba(*test), detector.predict(*test)
    assert (proba.shape, proba.dtype) == ((50, 6), dtype)
    assert detector.score_samples(*test).dtype == np.float64
    assert_allclose(proba.sum(axis=1), 1, atol=1e-6)
    assert (detector.predict(*test, reject=False) >= 0).all()
    if kind != "MaxSoftmax":
        assert_allclose(proba[np.arange(50), predicted], proba.max(axis=1), atol=1e-6)
    for empty in (part(test, slice(0)), [None if a is None else [] for a in test]):
        assert [getattr(detector, m)(*empty).shape for m in METHODS] == [(0,), (0, 6), (0,)]


def test_a_row_scores_the_same_alone(kind):
    detector, test = fitted(kind), inputs(kind, TEST)
    alone = [detector.score_samples(*part(test, slice(i, i + 1)))[0] for i in range(40)]
    assert_allclose(alone, detector.score_samples(*test)[:40], atol=1e-12)


@pytest.mark.usefixtures("small_blocks")
def test_threads_change_nothing(kind):
    results = []
    for threads in (1, 4):
        libmr.set_num_threads(threads)
        results.append(fitted(kind).predict_proba(*inputs(kind, TEST)))
    assert_array_equal(*results)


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
    detector = fitted(kind, TRAIN._replace(y=names[TRAIN.y]), unknown_label=unknown)
    codes = fitted(kind).predict(*inputs(kind, TEST))
    expected = [unknown if code < 0 else names[code] for code in codes]
    assert unknown in expected
    assert detector.classes_.tolist() == names.tolist()
    X, features = inputs(kind, TEST)
    assert detector.predict(X, features).tolist() == expected
    assert detector.score(X, expected, features) == 1


@pytest.mark.parametrize("names", [np.arange(5), np.array(list("abcde"))])
def test_unknown_training_rows_are_left_out(kind, names):
    known = TEST._make(array[TEST.y >= 0] for array in TEST)
    y = [-1 if code < 0 else names[code] for code in TEST.y]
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


@pytest.mark.parametrize("law", ["norm", "gumbel_l", "logistic"])
@pytest.mark.parametrize(("n", "rate"), [(199, 0.05), (200, 0.001), (50, 0.01)])
def test_the_promised_rate_is_kept(law, n, rate):
    from scipy import stats

    law = getattr(stats, law)
    samples = law.rvs(size=(1500, n), random_state=0)
    true_rate = law.cdf([rejection_threshold(sample, rate) for sample in samples]).mean()
    assert true_rate == pytest.approx(rate, rel=0.05 if rate * n > 1 else 0.5)


def test_too_few_rows_to_calibrate():
    with pytest.raises(FitError, match="needs 19 rows"):
        fitted("OpenMax").calibrate(TRAIN.logits[:5])


@pytest.mark.usefixtures("small_blocks")
@pytest.mark.parametrize("bad", [np.nan, np.inf, -np.inf, 1e200])
def test_an_unusable_row_is_named_and_the_model_kept(kind, bad):
    detector = fitted(kind)
    before = detector.predict_proba(*inputs(kind, TEST))
    for place, name in enumerate(["X", "features"][: 1 + (kind == "MetaRecognizer")]):
        X, features = arrays = part(inputs(kind, TRAIN), np.arange(600))
        arrays[place][[417, 500], 1] = bad
        for method in METHODS:
            with pytest.raises(ValueError, match=f"row 417 of {name} "):
                getattr(detector, method)(X, features)
        with pytest.raises(ValueError, match=f"row 417 of {name} "):
            detector.fit(X, TRAIN.y, features)
    assert_array_equal(detector.predict_proba(*inputs(kind, TEST)), before)


def test_unusable_openmax_features():
    features = TRAIN.features.copy()
    features[33, 0] = np.nan
    with pytest.raises(ValueError, match="row 33 of features holds NaN"):
        libmr.OpenMax().fit(TRAIN.logits, TRAIN.y, features)
    with pytest.raises(ValueError, match="row 33 of features holds NaN"):
        libmr.OpenMax().fit(*TRAIN).predict(TRAIN.logits, features)


def test_before_the_fit(kind, tmp_path):
    detector = DETECTORS[kind]()
    assert not hasattr(detector, "classes_")
    for method in (*METHODS, "calibrate"):
        with pytest.raises(NotFittedError, match="call fit"):
            getattr(detector, method)(TRAIN.logits)
    with pytest.raises(NotFittedError):
        detector.save(tmp_path / "nothing")


@pytest.mark.parametrize(
    ("X", "y", "message"),
    [
        (TRAIN.logits, np.eye(5)[TRAIN.y], "one-hot"),
        (TRAIN.logits, TRAIN.y % 4, "4 classes, but X has 5 columns"),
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


def test_probabilities_get_a_warning():
    with pytest.warns(FitWarning, match="probabilities"):
        detector = libmr.OpenMax().fit(softmax(TRAIN.logits, axis=1), TRAIN.y)
    with pytest.warns(FitWarning, match="probabilities") as caught:
        detector.predict(softmax(TEST.logits, axis=1))
    assert caught[0].filename == __file__


def test_progress(kind, capsys):
    fitted(kind)
    assert not capsys.readouterr().err
    fitted(kind, progress=True)
    assert f"{kind}: " in capsys.readouterr().err
