import pickle
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats
from tail_oracles import discounted, fit_tail

import libmr
from libmr import Weibull, fit_high, fit_low

VALUES = np.random.default_rng(0).gamma(4, size=(4, 500))
VERSION_1 = Path(__file__).parent / "data" / "version1"


@pytest.mark.parametrize(
    "law",
    [stats.gamma(4), stats.norm(), stats.beta(2, 5), stats.beta(2, 2)],
    ids=["gamma", "normal", "beta(2, 5)", "beta(2, 2)"],
)
def test_one_false_alarm_in_a_thousand(law):
    values = law.rvs((3000, 1300), random_state=0)
    assert 0.7e-3 <= law.sf(fit_high(values, 20).threshold(1e-3)).mean() <= 1.4e-3
    assert_allclose(fit_low(-values).threshold(1e-3), -fit_high(values).threshold(1e-3))


@pytest.mark.parametrize("translate", ["auto", 1, 10000])
@pytest.mark.parametrize(("fit", "sign"), [(fit_high, 1), (fit_low, -1)])
def test_against_the_formula(translate, fit, sign):
    oracle = fit_tail(VALUES[0], 30, sign, translate, drop=2)
    x = sign * (oracle.small + np.linspace(0, 2, 40) * np.ptp(oracle.values))
    hazards = np.exp(oracle.log_hazard(x)).astype(float)
    expected = 30 / 498 * np.exp(-discounted(hazards - hazards[0], 30))
    found = fit(VALUES[0], 30, translate=translate, drop=2)
    assert_allclose(found.tail_probability(x), expected, rtol=1e-9)
    assert_allclose(found.threshold(expected), x, rtol=1e-9)


def test_limits():
    fit = fit_low(VALUES[0], 20)
    start = -fit.small_score
    x = [np.inf, np.nextafter(start, np.inf), start, -np.inf, np.nan]
    assert_allclose(fit.tail_probability(x), [1, 1, 0.04, 0, np.nan], rtol=1e-12)
    assert_allclose(fit.threshold([0.04, 0]), [start, -np.inf], rtol=1e-14)
    assert fit.tail_probability(fit.threshold(0.04)) == pytest.approx(0.04)
    assert type(fit.threshold(0.01)) is type(fit.tail_probability(1)) is float
    assert fit.tail_probability(np.ones(2, "f4")).dtype == np.float32


@pytest.mark.usefixtures("small_blocks")
def test_a_batch_equals_its_fits():
    fits, x = fit_high(VALUES), np.linspace(5, 20, 400).reshape(100, 4)
    expected = np.transpose([fit.tail_probability(column) for fit, column in zip(fits, x.T)])
    assert_allclose(fits.tail_probability(x), expected, rtol=1e-12)
    assert_allclose(fit_high(VALUES, keepdims=True).tail_probability(x.T), expected.T, rtol=1e-12)
    assert_allclose(fits[np.arange(400) % 4].tail_probability(x.ravel()), expected.ravel())
    lazy = fits.tail_probability(pytest.importorskip("dask.array").from_array(x, (30, 3)))
    assert_allclose(lazy.compute(), expected, rtol=1e-12)
    thresholds = [[fit.threshold(rate) for fit in fits] for rate in (1e-2, 1e-3)]
    assert_allclose(fits.threshold([[1e-2], [1e-3]]), thresholds, rtol=1e-12)


def test_a_failed_fit_gives_nan():
    fits = fit_high([VALUES[0], np.ones(500), np.full(500, -np.inf)], errors="nan")
    for result in (fits.threshold(1e-3), fits.tail_probability(-5), fits.tail_probability(50)):
        assert_array_equal(np.isnan(result), [False, True, True])


def test_refusals():
    fits = fit_high(VALUES.ravel(), groups=np.arange(2000) < 100)
    with pytest.raises(ValueError, match="20 of 1,900; lengthen the tail.* 95 "):
        fits.threshold(0.05)
    for rate in (-0.1, 2, np.nan):
        with pytest.raises(ValueError, match=r"rate must be in \[0, 1\]"):
            fits.threshold(rate)
    with pytest.raises(ValueError, match="at least tailsize"):
        Weibull(1, 1, tailsize=20, sample_size=10)


def test_the_sample_size_is_kept(tmp_path):
    fit = fit_high(VALUES[0])
    fit.save(tmp_path / "fit.npz")
    for twin in (
        libmr.load(tmp_path / "fit.npz"),
        pickle.loads(pickle.dumps(fit)),
        eval(repr(fit)),
    ):
        assert twin.threshold(1e-3) == pytest.approx(fit.threshold(1e-3), rel=1e-12)


def test_a_fit_that_does_not_know_its_sample_size():
    old = libmr.load(VERSION_1 / "Weibull.npz")
    pickled = pickle.loads((VERSION_1 / "Weibull.pickle").read_bytes())
    mr = libmr.load(VERSION_1 / "MR.npz").to_weibull()
    for fit in (old, pickled, pickle.loads(pickle.dumps(old)), mr, Weibull(2, 1)):
        for method in (fit.threshold, fit.tail_probability):
            with pytest.raises(ValueError, match="does not know how many values it saw"):
                method(1e-3)
