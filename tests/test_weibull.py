import copy
import itertools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats
from tail_oracles import fit_tail

from libmr import Weibull, fit_high, fit_low

pytestmark = pytest.mark.usefixtures("target")

FUNCTIONS = ["w_score", "cdf", "sf", "logsf", "pdf"]
SEEDS = st.integers(0, 2**32)


def scipys(function, x, shape, scale, small=0.0, translate=1.0, sign=1):
    method = getattr(stats.weibull_min, function.replace("w_score", "cdf"))
    return method(sign * np.asarray(x, float) - small + translate, shape, scale=scale)


@pytest.mark.parametrize("function", FUNCTIONS)
@given(st.floats(0.1, 30), st.floats(0.01, 100), st.sampled_from([1, -1]))
def test_agrees_with_scipy(function, shape, scale, sign):
    method = getattr(Weibull(shape, scale, 0.5, 2.0, sign), function)
    x = sign * (scale * np.geomspace(1e-3, 5, 301) - 1.5)
    for values, tolerance in ((x, 1e-8), (x.astype("f4"), 2e-3)):
        expected = scipys(function, values, shape, scale, 0.5, 2.0, sign)
        assert_allclose(method(values), expected, rtol=tolerance, atol=1e-30)
    assert_allclose([method(v) for v in x.tolist()], method(x), rtol=1e-10, atol=1e-300)


@pytest.mark.parametrize("dtype", ["f4", "f8"])
@pytest.mark.parametrize("shape", [0.5, 1.0, 3.0, 1e10])
def test_limits(dtype, shape):
    fit, inf, nan = Weibull(shape, 1.0), np.inf, np.nan
    x = np.array([-inf, -5, -1, nan, inf], dtype)
    limits = {
        "cdf": [0, 0, 0, nan, 1],
        "sf": [1, 1, 1, nan, 0],
        "logsf": [0, 0, 0, nan, -inf],
        "pdf": [0, 0, 0, nan, 0],
    }
    for function, expected in limits.items():
        assert_array_equal(getattr(fit, function)(x), expected)
        assert_array_equal([getattr(fit, function)(v) for v in x], expected)
    assert not np.signbit(fit.cdf(x[:3])).any()
    assert_array_equal(fit.inv([0, 1, nan]), [-1, inf, nan])


@pytest.mark.parametrize("spread", [1e-12, 1e-25, 1e-45])
@pytest.mark.parametrize("translate", [1e-9, 3.0])
def test_a_lone_value_against_a_huge_shape(spread, translate):
    values = spread * translate * np.arange(5.0)
    fit, oracle = fit_high(values, 5, translate=translate), fit_tail(values, 5, 1, translate)
    assert_allclose(
        [fit.w_score(v) for v in values.tolist()], oracle.cdf(values), rtol=0, atol=1e-12
    )


def test_a_value_just_inside_the_support():
    fit = Weibull(0.05, 1.0, small_score=1.0)
    assert_allclose([fit.w_score(1e-20), *fit.w_score([1e-20])], -np.expm1(-0.1), rtol=1e-12)


def test_lone_w_scores_are_exact_between_the_tables_nodes():
    fit, hazards = Weibull(1.0, 1.0, translate=0.0), np.geomspace(1e-5, 60, 20_001)
    scores = np.array([fit.w_score(hazard) for hazard in hazards.tolist()])
    assert_allclose(scores, -np.expm1(-hazards), rtol=2e-15)
    assert (np.diff(scores) >= 0).all()
    assert scores.max() == 1


def test_far_tails_keep_their_digits():
    fit = Weibull(2.0, 1.0, translate=0.0)
    assert_allclose(fit.sf([10.0, 26.0]), np.exp([-100.0, -676.0]), rtol=1e-12)
    assert_allclose(fit.logsf([1e100]), -1e200, rtol=1e-12)
    assert_allclose(fit.cdf([1e-100]), 1e-200, rtol=1e-12)
    assert fit.inv(1e-200) == pytest.approx(1e-100, rel=1e-12, abs=0)


@pytest.mark.parametrize("scale", [1e-30, 1e30])
def test_float32_beyond_its_comfort(scale):
    values = (np.random.default_rng(0).gamma(2, size=100) * scale).astype("f4")
    scores = fit_high(values, 20).w_score(values)
    assert scores.dtype == np.float32
    assert_allclose(scores, fit_tail(values, 20).cdf(values), rtol=0, atol=1e-5)


@given(SEEDS, st.sampled_from([1.0, 10000.0, "auto"]), st.sampled_from([fit_high, fit_low]))
def test_monotone_and_invertible(seed, translate, fitter):
    fit = fitter(np.random.default_rng(seed).normal(size=100), 20, translate=translate)
    assert (np.diff(fit.w_score(fit.sign * np.linspace(-5, 8, 2001))) >= 0).all()
    p = np.linspace(0.001, 0.999, 99)
    assert_allclose(fit.cdf(fit.inv(p)), p, rtol=0, atol=1e-12)
    assert_allclose(fit.cdf(fit.inv(p)) + fit.sf(fit.inv(p)), 1, rtol=0, atol=1e-15)


@pytest.mark.parametrize("blocks", ["large", "small"])
@pytest.mark.parametrize(
    ("x_shape", "batch_shape"),
    [
        *itertools.product([(), (1,), (5, 1, 1), (4, 3), (2, 4, 3)], [(1,), (3,), (4, 1), (4, 3)]),
        ((300, 7), (7,)),
        ((3, 2500), (2500,)),
        ((7, 300), (7, 1)),
        ((2, 900, 3), (900, 1)),
        ((4, 50, 3), (4, 1, 3)),
        ((0, 3), (3,)),
    ],
)
def test_broadcasting(x_shape, batch_shape, blocks, request):
    if blocks == "small":
        request.getfixturevalue("small_blocks")
    rng = np.random.default_rng(0)
    shape, scale, small = rng.uniform(1, 3, (3, *batch_shape))
    sign = rng.choice([1, -1], batch_shape)
    fits, x = Weibull(shape, scale, small, sign=sign), rng.uniform(-4, 4, x_shape)
    expected = scipys("cdf", x, shape, scale, small, sign=sign)
    for values in (x, np.array(x, order="F")):
        assert fits.w_score(values).shape == expected.shape
        assert_allclose(fits.w_score(values), expected, rtol=0, atol=1e-13)
    assert_allclose(fits.w_score(x, out=np.empty(expected.shape)), expected, rtol=0, atol=1e-13)
    assert_allclose(fits.w_score(x.astype("f4")), expected, rtol=0, atol=1e-5)
    assert_allclose(fits.cdf(fits.inv(expected)), expected, rtol=0, atol=1e-12)


def test_result_types():
    fit = Weibull(2.0, 1.0)
    for scalar in (1, 1.0, np.float32(1), np.int8(1), np.array(1.0), True):
        assert type(fit.w_score(scalar)) is float
    assert type(fit.inv(0.5)) is float
    for given_type, result in {"f4": "f4", ">f4": "f4", "f2": "f8", "i4": "f8"}.items():
        assert fit.w_score(np.ones(3, given_type)).dtype == result
        assert fit.inv(np.zeros(3, given_type)).dtype == result


@pytest.mark.usefixtures("small_blocks")
def test_out():
    fit, x = Weibull(2.0, 1.0), np.linspace(-1, 1, 3000)
    expected = fit.w_score(x)
    for out in (np.empty(3000), np.empty(6000)[::2], np.empty(3000, "f4"), np.empty(3000, ">f8")):
        assert fit.w_score(x, out=out) is out
        assert_allclose(out, expected, rtol=0, atol=1e-7)
    in_place, shifted = x.copy(), np.append(x, 0)
    assert_array_equal(fit.w_score(in_place, in_place), expected)
    assert_array_equal(fit.w_score(shifted[:-1], shifted[1:]), expected)
    for out in (np.empty(2), np.empty(3000, int), [0.0] * 3000, np.broadcast_to(0.0, 3000)):
        with pytest.raises((TypeError, ValueError), match="out"):
            fit.w_score(x, out=out)


def test_indexing_and_attributes():
    fits = fit_high(np.random.default_rng(0).random((4, 3, 50)))
    for index in (1, (1, 2), slice(1, 3), [0, 0, 3], np.array([[1], [-1]]), (..., 0), None):
        assert_array_equal(fits[index].shape, fits.shape[index])
    assert fits[fits.shape > 0].batch_shape == (12,)
    assert [len(row) for row in fits] == [3] * 4
    one = fits[0, 0]
    assert (type(one.sign), type(one.tailsize), one.is_valid, one.groups) == (int, int, True, None)
    assert fits.sign.shape == fits.tailsize.shape == fits.translate.shape == (4, 3)
    assert eval(repr(one)).w_score(0.9) == pytest.approx(one.w_score(0.9), abs=1e-13)
    for index in (4, (0, 0, 0)):
        with pytest.raises(IndexError):
            fits[index]


@pytest.mark.usefixtures("small_blocks")
@pytest.mark.parametrize("dtype", ["f4", "f8"])
@pytest.mark.parametrize("n", [1, 9, 3000])
def test_a_fit_for_each_label(dtype, n):
    rng = np.random.default_rng(0)
    fits = fit_high(rng.random(700), groups=np.arange(700) % 7 * 10)
    labels, x = rng.integers(-7, 7, n), rng.random((2, n)).astype(dtype)
    expected = np.take_along_axis(fits.w_score(x[..., None]), labels[None, :, None], 2)[..., 0]
    chosen, groups = fits[labels], fits.groups[labels]
    labels[:] = 0
    for twin in (chosen, chosen[None][0], chosen[np.ones(n, bool)], copy.copy(chosen)):
        assert_array_equal(twin.w_score(x), expected)
        assert_array_equal(twin.w_score(x[0]), expected[0])
        assert_array_equal(twin.groups, groups)
    assert (chosen[-1].groups, chosen[-1].shape) == (groups[-1], chosen.shape[-1])
    with pytest.raises(IndexError):
        fits[np.array([7])]


@pytest.mark.parametrize(("dtype", "rtol"), [("f4", 1e-5), ("f8", 1e-12)])
@given(st.floats(0.3, 30), st.floats(0.01, 100))
def test_inv_agrees_with_scipy(dtype, rtol, shape, scale):
    fit = Weibull(shape, scale, translate=0.0)
    p = np.append(np.geomspace(1e-7, 0.5, 50), 1 - np.geomspace(1e-7, 0.5, 50)).astype(dtype)
    expected = stats.weibull_min.ppf(p.astype(float), shape, scale=scale)
    assert_allclose(fit.inv(p), expected, rtol=rtol)
    assert_allclose([fit.inv(v) for v in p], expected, rtol=1e-12)
    assert_allclose(Weibull(40, 1, translate=0).inv([1e-320, 1e-31]), [1e-8, 10**-0.775], rtol=1e-6)


def test_it_is_immutable():
    shapes = np.array([1.0, 2.0])
    fits = Weibull(shapes, 1.0)
    shapes[0] = 9
    assert fits.shape[0] == 1
    with pytest.raises(AttributeError):
        fits.shape = 3
    with pytest.raises(ValueError, match="read-only"):
        fits.scale[0] = 3


@pytest.mark.parametrize(
    "bad",
    [{"shape": 0}, {"scale": -1}, {"small_score": np.nan}, {"translate": -1}, {"sign": 0}],
)
def test_bad_parameters(bad):
    with pytest.raises(ValueError, match=next(iter(bad))):
        Weibull(**{"shape": 1.0, "scale": 1.0} | bad)


def test_bad_arguments():
    fits = Weibull([1.0, 2.0], 1.0)
    with pytest.raises(ValueError, match=r"\(2, 3\).*\(2,\)"):
        fits.w_score(np.zeros((2, 3)))
    with pytest.raises(ValueError, match="1.5"):
        fits[0].inv(1.5)
    with pytest.raises(ValueError, match=r"outside \[0, 1\]"):
        fits.inv(-0.1)
    with pytest.raises(ValueError, match="no data"):
        fits.confidence_interval()


def test_confidence_interval_against_a_numerical_hessian():
    values = np.random.default_rng(0).gamma(3, size=(2, 300))
    fits = fit_high(values, 40, translate=1)
    t = np.sort(values[1])[-40:] - fits.small_score[1] + 1
    best, steps = np.log([fits.scale[1], fits.shape[1]]), 1e-4 * np.eye(2)

    def loss(logs):
        return -stats.weibull_min.logpdf(t, np.exp(logs[1]), scale=np.exp(logs[0])).sum()

    hessian = [
        [
            loss(best + a + b) - loss(best + a - b) - loss(best - a + b) + loss(best - a - b)
            for a in steps
        ]
        for b in steps
    ]
    errors = stats.norm.ppf(0.95) * np.sqrt(np.diag(np.linalg.inv(np.array(hessian) / 4e-8)))
    expected = np.exp(best[:, None] + errors[:, None] * [-1, 1]).ravel()
    assert_allclose(np.array(fits.confidence_interval(0.9))[:, 1], expected, rtol=1e-6)
    assert_allclose(
        fit_high(values[1], 40, translate=1).confidence_interval(0.9), expected, rtol=1e-6
    )
