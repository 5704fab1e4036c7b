import os

import dask
import dask.array as da
import numpy as np
import pytest
from distributed import Client, LocalCluster
from numpy.testing import assert_allclose, assert_array_equal
from samples import fitted, network

import libmr

TRAIN, TEST = network(), network(200, seed=1, unknown=0.3)
VALUES = np.random.default_rng(0).gamma(3, size=(6, 5, 400))


def lazy(array, chunks):
    return None if array is None else da.from_array(array, chunks)


def never_compute(*args, **kwargs):
    raise AssertionError("a lazy result was computed")


@pytest.mark.parametrize("fit", [libmr.fit_high, libmr.fit_low])
@pytest.mark.parametrize("chunks", [(2, 3, 400), (6, 5, 7), ((1, 0, 5), 2, (100, 0, 299, 1))])
@pytest.mark.parametrize(("axis", "tailsize"), [(-1, 20), (-1, 0.5), (0, 4)])
def test_fits_reduce_across_chunks(fit, chunks, axis, tailsize):
    ours, expected = (fit(v, tailsize, axis=axis, drop=1) for v in (lazy(VALUES, chunks), VALUES))
    assert_array_equal(ours.small_score, expected.small_score)
    assert_allclose(ours.shape, expected.shape, rtol=1e-12)


@pytest.mark.parametrize("label_chunks", [None, 700])
@pytest.mark.parametrize("names", [np.arange(7), np.array(list("gfedcba"))])
def test_groups(names, label_chunks):
    values, labels = VALUES.ravel(), names.repeat([5, 95, 900, 1000, 2000, 4000, 4000])
    groups = lazy(labels, label_chunks) if label_chunks else labels
    ours = libmr.fit_high(lazy(values, ((1000, 0, 11000),)), 0.4, groups=groups)
    assert_allclose(ours.shape, libmr.fit_high(values, 0.4, groups=labels).shape, rtol=1e-12)


def test_one_row_of_unknown_length():
    row = lazy(VALUES.ravel(), 1000)
    expected = libmr.fit_high(VALUES[VALUES < 9]).shape
    assert libmr.fit_high(row[row < 9]).shape == pytest.approx(expected, rel=1e-12)


@pytest.mark.parametrize("index", [(0, 0), 0, (slice(None), slice(1))])
def test_w_scores_are_lazy(index):
    fits, x = libmr.fit_high(VALUES)[index], 3 * VALUES.T.swapaxes(1, 2).astype("f4")
    with dask.config.set(scheduler=never_compute):
        scores, quantiles = fits.w_score(lazy(x, (90, 4, 2))), fits.inv(lazy(x / 99, (90, 4, 2)))
    assert scores.dtype == np.float32
    assert_array_equal(scores.compute(), fits.w_score(x))
    assert_allclose(quantiles.compute(), fits.inv(x / 99))


def test_errors_give_the_place_in_the_whole_array():
    logits = TRAIN.logits.copy()
    logits[417, 2] = np.nan
    with pytest.raises(ValueError, match="row 417 of X"):
        fitted("OpenMax").predict(lazy(logits, 100)).compute()
    with pytest.raises(libmr.FitError, match=r"\[:, 2\].*index 417"):
        libmr.fit_high(lazy(logits, 100), axis=0)
    with pytest.raises(ValueError, match="masked"):
        libmr.fit_high(da.ma.masked_invalid(lazy(logits, 100)), axis=0)


def test_a_cluster_survives_losing_a_worker(tmp_path):
    def die_once(block, block_info=None):
        if block_info[0]["chunk-location"][0] == 7:
            try:
                (tmp_path / "died").touch(exist_ok=False)
            except FileExistsError:
                return block
            os._exit(1)
        return block

    logits = lazy(TRAIN.logits, (50, 5)).map_blocks(die_once, meta=TRAIN.logits[:0])
    options = {"host": "127.0.0.1", "dashboard_address": None, "local_directory": tmp_path}
    with LocalCluster(n_workers=2, threads_per_worker=1, **options) as cluster, Client(cluster):
        detector = libmr.OpenMax().fit(logits, TRAIN.y)
        proba = detector.predict_proba(lazy(TEST.logits, 64)).compute()
        fits = libmr.fit_high(logits, axis=0)
        groups = libmr.fit_high(logits[:, 0], groups=np.array(list("abcde"))[TRAIN.y])
    assert (tmp_path / "died").exists()
    assert_allclose(proba, fitted("OpenMax").predict_proba(TEST.logits), rtol=0, atol=1e-10)
    assert_allclose(fits.shape, libmr.fit_high(TRAIN.logits, axis=0).shape)
    assert_allclose(groups.shape, libmr.fit_high(TRAIN.logits[:, 0], groups=TRAIN.y).shape)
