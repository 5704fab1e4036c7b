import copy
import tracemalloc

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from samples import DETECTORS, Network, awkward_forms, fitted, inputs, network
from scipy import sparse

import libmr


@pytest.mark.parametrize("shape", [(90,), (4, 90)])
def test_tails_take_every_form(shape, tmp_path):
    clean = np.random.default_rng(0).integers(-100, 100, shape).astype(float)
    fit = libmr.fit_high(clean)
    one = libmr.fit_high(clean.ravel())
    for name, form in awkward_forms(clean, tmp_path):
        assert_allclose(libmr.fit_high(form).shape, fit.shape, rtol=1e-12, err_msg=name)
        scores = one.w_score(form)
        assert_allclose(
            scores, one.w_score(clean), rtol=0, atol=8 * np.finfo(scores.dtype).eps, err_msg=name
        )
        assert_array_equal(libmr._arrays.as_reals(form, name), clean)


@pytest.mark.parametrize("kind", DETECTORS)
def test_detectors_take_every_form(kind, tmp_path):
    data = Network(*(np.round(8 * a) if a.ndim == 2 else a for a in network(200)))
    X, features = inputs(kind, data)
    expected = fitted(kind, data).predict_proba(X, features)
    for name, form in awkward_forms(X, tmp_path):
        proba = DETECTORS[kind]().fit(form, data.y, features).predict_proba(form, features)
        assert_allclose(proba, expected, rtol=0, atol=2e-4, err_msg=name)
        assert_array_equal(libmr._arrays.as_reals(form, name), X)


def test_labels_take_every_form(tmp_path):
    data = network(200)
    expected = fitted("OpenMax", data).means_
    forms = dict(awkward_forms(data.y.astype(float), tmp_path))
    names = np.array(list("abcde"))[data.y]
    forms |= {"column": data.y[:, None], "bytes": names.astype("S"), "text": names.tolist()}
    forms |= {dtype: pd.Series(names, dtype=dtype) for dtype in ("category", "string", "object")}
    for name, form in forms.items():
        assert_array_equal(libmr.OpenMax().fit(data.logits, form).means_, expected, err_msg=name)


@pytest.mark.parametrize(
    ("values", "word"),
    [
        (np.arange(30) + 0j, "complex"),
        (np.array([1j] * 30, object), "complex"),
        (["1.5"] * 30, "text"),
        (pd.Series(["1.5"] * 30), "text"),
        (np.ma.masked_less(np.arange(30.0), 1), "masked"),
        ([np.ma.masked_less(np.arange(30.0), 1)], "masked"),
        ([1.0] * 29 + [None], "NoneType"),
        (np.arange(30).astype("M8[s]"), "date"),
        (sparse.csr_array(np.eye(30)), "sparse"),
        ([[1.0, 2.0], [3.0]], "rectangular"),
        ({1.0, 2.0}, "set"),
    ],
)
def test_wrong_kinds_are_refused_by_name(values, word):
    for call in (libmr.fit_high, libmr.Weibull(1, 1).w_score, fitted("MaxSoftmax").predict):
        with pytest.raises(ValueError, match=word):
            call(values)


@pytest.mark.parametrize("kind", DETECTORS)
def test_inputs_are_neither_changed_nor_kept(kind):
    data = network(dtype="f4")
    before = copy.deepcopy(data)
    detector = fitted(kind, data)
    proba = detector.predict_proba(*inputs(kind, data))
    for array, original in zip(data, before):
        assert_array_equal(array, original)
        array[...] = 0
    assert_array_equal(detector.predict_proba(*inputs(kind, before)), proba)


def peak_bytes(call):
    tracemalloc.start()
    try:
        call()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize(("dtype", "order"), [("f4", "C"), ("f8", "C"), ("f2", "C"), ("f4", "F")])
def test_large_input_is_not_copied(dtype, order):
    libmr.set_num_threads(1)
    logits = np.random.default_rng(0).random((40_000, 500), "f4").astype(dtype, order=order)
    logits -= 0.5  # between 0 and 1 they would look like sigmoid outputs
    y, row, detector = logits.argmax(axis=1), logits.ravel("K"), libmr.OpenMax(alpha=1)
    groups = np.arange(len(row)).astype("u1")
    for call in (
        lambda: libmr.fit_high(logits, errors="nan"),
        lambda: libmr.fit_high(row, errors="nan"),
        lambda: libmr.fit_high(row, groups=groups, errors="nan"),
        lambda: detector.fit(logits, y),
        lambda: detector.predict(logits),
    ):
        assert peak_bytes(call) < 16e6


@pytest.mark.usefixtures("target")
def test_every_float16_converts_exactly():
    halves = np.arange(2**16).astype("u2").view("f2")
    for form in (halves, halves.astype(">f2"), halves[::-1]):
        wide = libmr._arrays.dense(form, np.dtype("f4"))
        with np.errstate(invalid="ignore"):  # on Arm, NumPy reports signalling NaNs
            assert_array_equal(wide, form.astype("f4"))
        assert_array_equal(np.signbit(wide), np.signbit(form))


@pytest.mark.parametrize("dtype", ["?", "i2", ">i4", "u8", "f2", "g", "U3", "U11"])
@pytest.mark.parametrize("distinct", [3, 5000])
def test_labels_are_numbered_as_numpy_would(dtype, distinct):
    labels = (
        np.random.default_rng(0).integers(0, distinct, 20_000) * [1, -1][dtype == "f2"]
    ).astype(dtype)
    labels[:2] = np.array([0.0, -0.0]).astype(dtype)
    names, codes, counts = np.unique(labels, return_inverse=True, return_counts=True)
    for ours, expected in zip(libmr._labels.count(labels), (names, counts)):
        assert_array_equal(ours, expected)
    assert_array_equal(libmr._labels.encode(names[1:], labels), codes - 1)
