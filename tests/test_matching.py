import tracemalloc

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from samples import awkward_forms
from tail_oracles import fit_tail, match_confidence, match_evidence, non_match_tail

import libmr
from libmr import FitError
from libmr.matching import confidence, fuse, normalize


def fuse_one(scores, **options):
    return fuse([scores], **options)


each_function = pytest.mark.parametrize("function", [normalize, fuse_one, confidence])


def similarities(probes=30, gallery=300, lead=3.0, seed=0):
    """Probe i matches entry i. Each probe has a level and a spread of its own."""
    rng = np.random.default_rng(seed)
    scores = rng.normal(size=(probes, gallery)) + lead * np.eye(probes, gallery)
    return scores * rng.uniform(0.5, 2, (probes, 1)) + rng.normal(size=(probes, 1))


def masked(scores, share=0.2, seed=1):
    return np.where(np.random.default_rng(seed).random(scores.shape) < share, -np.inf, scores)


@pytest.mark.usefixtures("target", "small_blocks")
@pytest.mark.parametrize("sign", [1, -1])
@pytest.mark.parametrize(("dtype", "tolerance"), [("f8", 1e-10), ("f4", 1e-6)])
@pytest.mark.parametrize(("gallery", "tailsize", "drop"), [(30, 30, 1), (23, 20, 1), (900, 50, 3)])
def test_against_literal_twins(sign, dtype, tolerance, gallery, tailsize, drop):
    first, second = (
        masked(similarities(30, gallery, seed=s), seed=s).astype(dtype) for s in (2, 3)
    )
    options = {"tailsize": tailsize, "drop": drop, "distances": sign < 0}
    close = {"rtol": tolerance, "atol": tolerance}
    rows = first.astype(float)

    found = normalize(sign * first, **options)
    assert found.dtype == dtype
    assert_allclose(found, [non_match_tail(row, tailsize, drop).cdf(row) for row in rows], **close)
    expected = [match_confidence(row, tailsize, drop) for row in rows]
    assert_allclose(confidence(sign * first, **options), expected, **close)

    evidence = [
        [match_evidence(r, tailsize, drop) for r in m.astype(float)] for m in (first, second)
    ]
    evidence = np.ma.fix_invalid(evidence, fill_value=0)
    expected = np.ma.average(evidence, axis=0, weights=[1, 3]).filled(-np.inf)
    options["distances"] = [sign < 0, sign > 0]
    found = fuse([sign * first, -sign * second], weights=[1, 3], **options)
    assert found.dtype == dtype
    assert_allclose(found, expected, **close)


def test_normalize_is_a_fit_of_each_row():
    scores = similarities(300, 300)
    fits = libmr.fit_high(scores, 20, drop=1, keepdims=True)
    assert_allclose(normalize(scores), fits.w_score(scores), rtol=0, atol=1e-14)


@each_function
def test_free_of_unit_and_level(function):
    scores = similarities()
    for unit in (1e-9, 1e9):
        assert_allclose(function((scores + 70) * unit), function(scores), rtol=0, atol=1e-9)


def test_fused_scores_stay_in_order_far_beyond_the_tail_and_short_of_it():
    row = np.append(np.random.default_rng(0).normal(size=500), [1e2, 1e4, 1e8])
    assert (normalize(row, drop=3)[-3:] == 1).all()
    for dtype in ("f4", "f8"):
        assert (np.diff(fuse([np.sort(row).astype(dtype)] * 2, drop=3)) > 0).all()


def test_fusion_beats_each_matcher():
    matchers = [
        unit * similarities(300, 300, 2.0, seed) for seed, unit in enumerate([1, 1e3, 1e-3])
    ]

    def rank_1(scores):
        return np.mean(scores.argmax(axis=1) == np.arange(300))

    assert rank_1(fuse(matchers)) > 0.3 + max(map(rank_1, [*matchers, sum(matchers)]))


def test_confidence_tells_right_matches_from_wrong():
    scores = similarities(1000, 1000)
    right, sure = scores.argmax(axis=1) == np.arange(1000), confidence(scores) > 0.9
    assert right[sure].mean() > 0.85 > 0.45 > right[~sure].mean()
    assert np.mean(confidence(similarities(1000, 1000, lead=0)) > 0.9) < 0.1


def test_probes_with_ties_or_few_scores():
    scores = similarities(6, 50)
    scores[0], scores[0, 4] = 0, 5  # one hit, as a text search gives
    scores[1] = 7
    scores[2], scores[3, 1:], scores[4, 2:] = -np.inf, -np.inf, -np.inf
    w_scores, sure, fused = normalize(scores), confidence(scores), fuse([scores])
    assert w_scores[0, 4] > 0.99
    assert np.count_nonzero(w_scores[0]) == 1
    assert sure[0] > 0.5
    assert not w_scores[1:4].any()
    assert not sure[1:4].any()
    assert_array_equal(np.isneginf(fused), np.isneginf(scores))
    for result in (w_scores, fused):
        assert_array_equal(result.argmax(axis=1), scores.argmax(axis=1))
    assert_allclose(w_scores[5], normalize(scores[5]), rtol=0, atol=1e-12)


@pytest.mark.parametrize("filler", [-50.0, -1e9, np.finfo("f4").min, np.finfo("f8").min])
@pytest.mark.parametrize("sign", [1, -1])
def test_a_filler_for_pairs_without_a_score_does_not_swamp_the_tail(filler, sign):
    scores, options = masked(similarities(), 0.8), {"distances": sign < 0}
    filled, present = sign * np.maximum(scores, filler), np.isfinite(scores)
    expected = [fit_tail(row[np.isfinite(row)], 100, drop=1).cdf(row) for row in scores]
    assert_allclose(normalize(filled, 100, **options), expected, rtol=0, atol=1e-10)
    expected = [match_confidence(np.append(row, filler), 100) for row in scores]
    assert_allclose(confidence(filled, **options), expected, rtol=0, atol=1e-10)
    fused = fuse([filled], **options)
    assert fused[~present].max() < fused[present].min()


@each_function
def test_every_form_of_input(function, tmp_path):
    clean = np.round(8 * similarities(4, 60))
    expected = function(clean)
    for name, form in awkward_forms(clean, tmp_path):
        assert_allclose(function(form), expected, rtol=1e-6, atol=1e-6, err_msg=name)
    assert_allclose(function(clean[1]), expected[1], rtol=1e-12)
    assert function(clean[:0]).shape == expected[:0].shape
    hidden = np.ma.array((100 - clean).astype("u1"), mask=np.eye(4, 60))
    assert_allclose(
        function(hidden, distances=True), function(np.where(hidden.mask, -np.inf, clean)), rtol=1e-9
    )


@each_function
@pytest.mark.parametrize("chunks", [(7, 300), (11, 64)])
def test_dask_stays_lazy(function, chunks):
    da = pytest.importorskip("dask.array")
    scores = masked(similarities())
    result = function(da.from_array(scores, chunks))
    assert isinstance(result, da.Array)
    assert_allclose(result.compute(), function(scores), rtol=1e-12)
    scores[25, 3] = np.nan
    with pytest.raises(FitError, match="row 25 "):
        function(da.from_array(scores, chunks)).compute()


@pytest.mark.parametrize("function", [normalize, fuse_one])
def test_from_one_memory_map_to_another(function, tmp_path, monkeypatch):
    monkeypatch.setattr("libmr._blocks.tiles.BLOCK", 4096)
    libmr.set_num_threads(1)
    np.save(tmp_path / "scores.npy", similarities(1000, 1000))
    scores = np.load(tmp_path / "scores.npy", mmap_mode="r")
    out = np.lib.format.open_memmap(tmp_path / "out.npy", "w+", "f4", scores.shape, True)
    expected = function(scores)
    tracemalloc.start()
    assert function(scores, out=out) is out
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < scores.nbytes / 10
    assert_allclose(out, expected, rtol=1e-6, atol=1e-30)


SCORES = similarities(5, 40)
FRAME = pd.DataFrame(SCORES)


@pytest.mark.usefixtures("small_blocks")
@each_function
@pytest.mark.parametrize(("bad", "distances"), [(np.nan, False), (np.inf, False), (-np.inf, True)])
def test_an_unusable_score_is_named(function, bad, distances):
    scores = similarities()
    scores[17, 250] = bad
    with pytest.raises(FitError, match=f"row 17 of scores.* {bad} at index 250"):
        function(scores, distances=distances)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: normalize(SCORES[:, :2]), "gallery of 2"),
        (lambda: confidence(SCORES[None]), r"\(probes, gallery\)"),
        (lambda: normalize(SCORES, distances=SCORES), "True or False"),
        (lambda: normalize(SCORES, out=SCORES), "shares memory"),
        (lambda: normalize(SCORES, out=np.empty(3)), "out has shape"),
        (lambda: fuse(SCORES), "one matrix for each matcher"),
        (lambda: fuse(SCORES, SCORES), "one matrix for each matcher"),
        (lambda: fuse({"face": SCORES}), "one matrix for each matcher"),
        (lambda: fuse([]), "one matrix for each matcher"),
        (lambda: fuse([SCORES, SCORES.T]), "one shape"),
        (lambda: fuse([SCORES, SCORES], distances=[True]), "1 entries for 2"),
        (lambda: fuse([SCORES, SCORES], weights=[1, -1]), "2 positive"),
        (lambda: fuse([FRAME, FRAME.iloc[:, ::-1]]), "index or columns"),
    ],
)
def test_refusals(call, message):
    with pytest.raises(ValueError, match=message):
        call()
