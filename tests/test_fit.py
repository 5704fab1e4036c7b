import warnings

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats
from tail_oracles import fit_tail

import libmr
from libmr import FitError, fit_high, fit_low

pytestmark = pytest.mark.usefixtures("target")

LAWS = {
    "normal": lambda rng, n: rng.normal(size=n),
    "uniform": lambda rng, n: rng.random(n),
    "lognormal": lambda rng, n: rng.lognormal(0, 2, n),
    "pareto": lambda rng, n: rng.pareto(0.5, n),
    "left-heavy": lambda rng, n: -rng.pareto(1, n),
    "ties": lambda rng, n: np.append(rng.integers(0, 6, n - 1), 7.0),
    "one above": lambda rng, n: np.append(np.zeros(n - 1), 1),
}


@st.composite
def problems(draw):
    rng = np.random.default_rng(draw(st.integers(0, 2**32)))
    tailsize = draw(st.integers(2, 300))
    values = LAWS[draw(st.sampled_from(list(LAWS)))](rng, tailsize + draw(st.integers(0, 5000)))
    translate = draw(st.sampled_from(["auto", "auto", 1, 10000]))
    return values * 10.0 ** draw(st.integers(-6, 6)), tailsize, translate


def assert_exact(fit, oracle):
    assert fit.shape == pytest.approx(oracle.shape, rel=1e-11)
    assert fit.small_score == oracle.small
    reach = oracle.values[0] - oracle.small
    x = oracle.sign * np.append(oracle.values[:500], oracle.small + reach * np.linspace(-2, 3, 51))
    assert_allclose(fit.w_score(x), oracle.cdf(x), rtol=0, atol=1e-11)
    x = x.astype(np.float32)
    assert_allclose(fit.w_score(x), oracle.cdf(x), rtol=0, atol=1e-5)


@given(problems())
def test_agrees_with_an_independent_solver(problem):
    values, tailsize, translate = problem
    oracle = fit_tail(values, tailsize, translate=translate)
    assert_exact(fit_high(values, tailsize, translate=translate), oracle)
    assert_exact(fit_high([values] * 3, tailsize, translate=translate)[1], oracle)


@pytest.mark.parametrize("law", [*LAWS, "one below"])
@pytest.mark.parametrize(("scale", "translate"), [(1e-6, 10000), (1, 1), (1e6, 1), (1, "auto")])
def test_a_tail_of_100000(law, scale, translate):
    draw = LAWS.get(law, lambda rng, n: -LAWS["one above"](rng, n))
    values = scale * draw(np.random.default_rng(1), 100_000)
    oracle = fit_tail(values, 100_000, translate=translate)
    assert_exact(fit_high(values, 100_000, translate=translate), oracle)


@given(problems())
def test_likelihood_is_at_least_scipys(problem):
    values, tailsize, translate = problem
    fit = fit_high(values, tailsize, translate=translate)
    tail = np.sort(values)[-tailsize:]
    translate = fit.translate
    with warnings.catch_warnings(action="ignore"):
        shape, _, scale = stats.weibull_min.fit(tail - tail[0] + translate, floc=0)
        logs = np.log1p((tail - tail[0]) / translate) - np.log1p((scale - translate) / translate)
        theirs = np.sum(np.log(shape / scale) + (shape - 1) * logs - np.exp(shape * logs))
    hazard = -fit.logsf(tail)
    ours = np.sum(np.log(fit.shape * hazard / (tail - tail[0] + translate)) - hazard)
    assert not theirs > ours + 1e-9 * abs(ours)


@given(st.integers(0, 2**32), st.integers(5, 200), st.sampled_from(["auto", 1]))
def test_agrees_with_scipy_where_it_is_sound(seed, tailsize, translate):
    values = np.random.default_rng(seed).gamma(4, size=500)
    tail = np.sort(values)[-tailsize:]
    shift = np.mean(tail - tail[0]) / tailsize if translate == "auto" else translate
    shape, _, scale = stats.weibull_min.fit(tail - tail[0] + shift, floc=0)
    fit = fit_high(values, tailsize, translate=translate)
    assert (fit.shape, fit.scale) == pytest.approx((shape, scale), rel=2e-4)


@given(problems())
def test_mirror_and_order(problem):
    values, tailsize, translate = problem
    high = fit_high(values, tailsize, translate=translate)
    low = fit_low(-values, tailsize, translate=translate)
    assert (low.sign, low.shape, low.small_score) == (-1, high.shape, high.small_score)
    assert_array_equal(low.w_score(-values), high.w_score(values))
    for arranged in (np.sort(values), np.sort(values)[::-1], np.roll(values, 7)):
        again = fit_high(arranged, tailsize, translate=translate)
        assert again.shape == pytest.approx(high.shape, rel=1e-11)


@pytest.mark.parametrize("dtype", ["f4", "f8"])
@pytest.mark.parametrize("pattern", ["random", "rising", "falling", "tied", "sawtooth", "one lane"])
def test_selection_at_every_size(dtype, pattern):
    rng = np.random.default_rng(0)
    for n in [*range(4, 70), 127, 129, 2047, 2049, 4100, 20011]:
        values = {
            "random": rng.normal(size=n),
            "rising": np.arange(n),
            "falling": -np.arange(n),
            "tied": np.append(rng.integers(0, 3, n - 4), [4, 5, 6, 7]),
            "sawtooth": np.arange(n) % 37 + np.arange(n) / n,
            "one lane": np.where(np.arange(n) % 32 == 0, 10, 0) + rng.random(n),
        }[pattern].astype(dtype)
        for k, drop in {(2, 0), (2, 2), (min(20, n - 1), 1), (max(n // 3, 2), 0), (n, 0)}:
            oracle, fit = fit_tail(values, k, drop=drop), fit_high(values, k, drop=drop)
            assert fit.small_score == oracle.small
            assert fit.shape == pytest.approx(oracle.shape, rel=1e-11)


@pytest.mark.usefixtures("small_blocks")
@pytest.mark.parametrize("axis", [0, 1, 2, -1])
@pytest.mark.parametrize("fit", [fit_high, fit_low])
def test_a_batch_equals_its_rows(axis, fit):
    values = np.moveaxis(np.random.default_rng(0).gamma(2, size=(3, 7, 1500)), -1, axis).copy()
    batch = fit(values, 9, axis=axis, drop=1)
    assert batch.batch_shape == (3, 7)
    for index in np.ndindex(3, 7):
        alone = fit(np.moveaxis(values, axis, -1)[index].copy(), 9, drop=1)
        assert batch[index].small_score == alone.small_score
        assert batch[index].shape == pytest.approx(alone.shape, rel=1e-12)


@pytest.mark.usefixtures("small_blocks")
@pytest.mark.parametrize("tailsize", [6, 400, 0.5])
@pytest.mark.parametrize(
    "names",
    [
        np.arange(6),
        np.array([-128, -1, 0, 3, 100, 127], "i1"),
        np.array([5, 10**15, -7, 8, 9, 2]),
        np.array([2**64 - 1, 2**64 - 2, 2**64 - 3, 1, 2, 3], "u8"),
        np.linspace(0, 1, 6),
        np.array(list("fbécad")),
        np.array(list("fbécad"), object),
    ],
)
def test_groups(names, tailsize):
    rng = np.random.default_rng(0)
    labels = rng.permutation(np.repeat(names, [5, 9, 40, 300, 2000, 7000]))
    values = rng.normal(size=len(labels))
    fits = fit_low(values, tailsize, groups=labels, drop=1)
    assert fits.groups.tolist() == sorted(names.tolist())
    for fit in fits:
        own = values[labels == fit.groups]
        count = min(int(len(own) / 2 + 0.5) if tailsize == 0.5 else tailsize, len(own) - 1)
        assert fit.tailsize == count
        assert fit.shape == pytest.approx(fit_tail(own, count, -1, drop=1).shape, rel=1e-11)


def test_the_default_is_free_of_the_unit():
    values = np.random.default_rng(0).gamma(2, size=200)
    fit = fit_high(values, 30)
    assert_exact(fit, fit_tail(values, 30))
    for unit in (1e-9, 1e9):
        scores = fit_high(values * unit, 30).w_score(values * unit)
        assert_allclose(scores, fit.w_score(values), rtol=0, atol=1e-12)


@pytest.mark.parametrize("law", [stats.gamma(4), stats.norm()])
def test_few_new_values_in_the_tail_score_above_99_percent(law):
    fits = fit_high(law.rvs((2000, 1300), random_state=0), 25)
    assert law.sf(fits.inv(0.99)).sum() / law.sf(fits.small_score).sum() <= 0.03


def test_one_default_fit_takes_the_short_cut(monkeypatch):
    monkeypatch.delattr("libmr.fitting.fit_rows")
    assert fit_high(np.arange(100.0)).translate == pytest.approx(9.5 / 20)


@pytest.mark.parametrize("axis", [0, 1, -1])
def test_keepdims_scores_each_row_against_its_own_fit(axis):
    values = np.random.default_rng(0).gamma(2, size=(30, 30, 30))
    fits = fit_high(values, 5, axis=axis, keepdims=True)
    assert fits.batch_shape == values.max(axis, keepdims=True).shape
    expected = np.apply_along_axis(lambda row: fit_high(row, 5).w_score(row), axis, values)
    assert_allclose(fits.w_score(values), expected, rtol=0, atol=1e-12)
    assert fit_low(values[0, 0], keepdims=True).batch_shape == (1,)


def masked_rows(n, sign, dtype):
    """Rows with no mask, with one, with a few, with a long run of them, and with little else."""
    rng = np.random.default_rng(n)
    values = rng.normal(size=(5, n)).astype(dtype)
    for row, masked in zip(values, [0, 1, n // 10, 0, n - 30]):
        row[rng.permutation(n)[:masked]] = -sign * np.inf
    values[3, : n // 2] = -sign * np.inf
    return values


@pytest.mark.parametrize("form", ["rows", "small blocks", "columns", "groups", "dask"])
@pytest.mark.parametrize(("fit", "sign"), [(fit_high, 1), (fit_low, -1)])
@pytest.mark.parametrize(("tailsize", "drop"), [(20, 0), (7, 2), (0.2, 1), (1.0, 0)])
@pytest.mark.parametrize(("n", "dtype"), [(61, "f8"), (9001, "f4")])
def test_a_masked_fit_is_that_of_the_other_values(
    form, fit, sign, tailsize, drop, n, dtype, request
):
    if form != "rows":
        request.getfixturevalue("small_blocks")
    given, options = (values := masked_rows(n, sign, dtype)), {}
    if form == "columns":
        given, options = values.T.copy(), {"axis": 0}
    elif form == "groups":
        given, options = values.T.ravel(), {"groups": np.tile(np.arange(5), n)}
    elif form == "dask":
        given = pytest.importorskip("dask.array").from_array(
            values, (2, (3, n // 2, n - n // 2 - 3))
        )
    for found, row in zip(fit(given, tailsize, drop=drop, **options), values):
        others = row[np.isfinite(row)]
        count = tailsize if isinstance(tailsize, int) else int(tailsize * len(others) + 0.5)
        oracle = fit_tail(others, count, sign, drop=drop)
        assert (found.tailsize, found.sample_size) == (count, len(others) - drop)
        assert found.small_score == oracle.small
        assert found.shape == pytest.approx(oracle.shape, rel=1e-11)


def test_too_many_masks():
    values = np.where(np.arange(30) < 12, np.arange(30.0), -np.inf)
    with pytest.raises(FitError, match="masks leave 12 values for a tail of 20"):
        fit_high(values)
    assert fit_high(values, groups=np.zeros(30, int)).tailsize.tolist() == [12]
    for options in ({}, {"tailsize": 0.5}, {"groups": np.zeros(30, int)}):
        assert not np.any(fit_high(np.full(30, -np.inf), errors="nan", **options).is_valid)


def test_tailsize_forms():
    values = np.arange(200.0)
    sizes = [fit_high(values, t).tailsize for t in (0.1, 1.0, np.int8(7), 30.0, np.float32(0.5))]
    assert sizes == [20, 200, 7, 30, 100]


@pytest.mark.usefixtures("small_blocks")
@pytest.mark.parametrize("bad", [np.nan, np.inf])
@pytest.mark.parametrize("dtype", ["f4", "f8"])
@pytest.mark.parametrize("n", [20, 33, 300, 5000])
def test_a_bad_value_is_found_anywhere(bad, dtype, n):
    for position in {0, 1, n // 2, n - 2, n - 1}:
        values = np.arange(n, dtype=dtype)
        values[[3, position]] = -np.inf, bad
        for options in ({}, {"groups": np.zeros(n, int)}):
            with pytest.raises(FitError, match=f"{bad} at index {position};"):
                fit_high(values, 20, **options)
            with pytest.raises(FitError, match=f"{-bad} at index {position};"):
                fit_low(-values, 20, **options)


def test_failures_in_a_batch():
    values = np.random.default_rng(0).random((11, 50))
    clean = fit_high(values)
    values[2, 5], values[4] = np.nan, 1
    with pytest.raises(FitError, match=r"distances\[2, :\].*nan at index 5.*2 failed"):
        fit_high(values)
    with pytest.raises(FitError, match=r"distances\[:, 1\].*are equal"):
        fit_high(values[3:].T, axis=0)
    fits = fit_high(values, errors="nan")
    assert np.flatnonzero(~fits.is_valid).tolist() == [2, 4]
    assert_array_equal(fits.shape[fits.is_valid], clean.shape[fits.is_valid])
    for method in (fits.w_score, fits.sf, fits.logsf, fits.pdf, fits.inv):
        for x in (0.5, np.zeros(11, "f4")):
            assert_array_equal(np.isnan(method(x)), ~fits.is_valid)
    assert np.isnan(fits[2].w_score(-5.0))


def test_a_group_too_small():
    with pytest.raises(FitError, match="group 'b'.*1 of the 2"):
        fit_high([1, 2, 3, 4], groups=list("aaba"))
    assert fit_high([1, 2, 3, 4], groups=list("aaba"), errors="nan").is_valid.tolist() == [1, 0]


ROW = np.arange(30.0)


@pytest.mark.parametrize(
    ("values", "options", "error", "message"),
    [
        (ROW, {"tailsize": 31}, FitError, "31.*30"),
        (ROW, {"tailsize": 29, "drop": 2}, FitError, "31 values.*30"),
        (ROW, {"tailsize": 0.01}, FitError, "takes 0 values"),
        (ROW[:, None], {}, FitError, "ravel"),
        (ROW[:, None], {"errors": "nan"}, FitError, "ravel"),
        (ROW[:, None], {"groups": ROW}, ValueError, "ravel"),
        ([], {}, FitError, "has 0"),
        ([], {"groups": []}, FitError, "empty"),
        (3.0, {}, FitError, "single number"),
        ([-1e308, 1e308], {"tailsize": 2}, FitError, "rescale"),
        ([0, 1e-320], {"tailsize": 2}, FitError, "rescale"),
        (ROW, {"tailsize": 1}, ValueError, "tailsize"),
        (ROW, {"tailsize": 2.5}, ValueError, "tailsize"),
        (ROW, {"tailsize": True}, TypeError, "tailsize"),
        (ROW, {"translate": 0}, ValueError, "translate"),
        (ROW, {"translate": np.nan}, ValueError, "translate"),
        (ROW, {"translate": "range"}, ValueError, "auto"),
        (ROW, {"groups": ROW, "keepdims": True}, ValueError, "keepdims"),
        (ROW, {"drop": -1}, ValueError, "drop"),
        (ROW, {"axis": 1}, ValueError, "axis"),
        (ROW, {"errors": "ignore"}, ValueError, "errors"),
        (ROW, {"groups": [1, 2]}, ValueError, "2 labels for 30"),
        (ROW, {"groups": ["a"] * 29 + [None]}, ValueError, r"groups\[29\] is missing"),
        (ROW, {"groups": [np.nan] + ["a"] * 29}, ValueError, r"groups\[0\] is missing"),
        (np.broadcast_to(0.0, 10**9), {"tailsize": 0.5}, ValueError, "limit"),
    ],
)
def test_refusals(values, options, error, message):
    with pytest.raises(error, match=message):
        fit_high(values, **options)


def test_an_empty_batch():
    fits = fit_high(np.empty((0, 30)))
    assert fits.batch_shape == (0,)
    assert fits.w_score(np.empty((4, 0))).shape == (4, 0)


def test_the_target_is_reported(target):
    assert libmr.kernel_target() == target
