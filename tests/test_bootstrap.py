"""The intervals of compare."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy.stats import norm

import libmr
from libmr import compare, metrics
from libmr.report.bootstrap import Reweighter, draw_counts
from libmr.report.figures import Outcome


@given(st.integers(0, 2**32), st.integers(3, 120), st.sampled_from([0, 1, 9]))
def test_reweighting_is_resampling(seed, n, decimals):
    rng = np.random.default_rng(seed)
    labels = np.append([0, -1, -2], rng.integers(-2, 3, n - 3))
    predicted, scores = rng.integers(0, 3, n), rng.normal(labels >= 0).round(decimals)
    scores[np.abs(scores) > 2] *= np.inf
    known, *sources = strata = [
        np.flatnonzero(labels.clip(None, 0) == kind) for kind in (0, -1, -2)
    ]
    sets, fprs = [np.concatenate(sources), *sources], [0, 0.1, 0.5, 1]
    counts = draw_counts(rng, strata, 2)
    assert_array_equal(
        [counts[:, rows].sum(axis=1) for rows in strata], [[len(rows)] * 2 for rows in strata]
    )
    found = Reweighter(Outcome(predicted == labels, scores), known, sets, fprs).figures(counts)
    for unknown, each_draw in zip(sets, found, strict=True):
        for count, figures in zip(counts, each_draw, strict=True):
            rows = np.append(known, unknown)
            y, best, s = (
                column[rows.repeat(count[rows])] for column in (labels, predicted, scores)
            )
            expected = [
                (best == y)[y >= 0].mean(),
                metrics.oscr_area(y, best, s),
                *(metric(y, s) for metric in (metrics.auroc, metrics.aupr, metrics.fpr_at_tpr)),
                *metrics.ccr_at_fpr(y, best, s, fprs),
            ]
            assert_allclose(figures, expected, rtol=0, atol=1e-12)


def two_close_methods():
    rng = np.random.default_rng(0)
    labels = np.repeat([0, -1], [600, 400])
    scores = rng.normal(labels + 1.0)
    best = (rng.random(1000) < 0.2).astype(int)
    return {"worse": (best, scores), "better": (best, scores + 0.05 * labels)}, None, labels


def test_intervals_agree_with_theory():
    methods, _, labels = arguments = two_close_methods()
    report = compare(*arguments, intervals=True)
    scores, accuracy = methods["worse"][1], report["worse"]["accuracy"]
    wins = scores[labels >= 0, None] > scores[labels < 0]
    variances = {
        "accuracy": accuracy * (1 - accuracy) / 600,
        "AUROC": wins.mean(axis=1).var() / 600 + wins.mean(axis=0).var() / 400,  # DeLong's
    }
    for figure, variance in variances.items():
        error = variance**0.5
        expected = norm.interval(0.95, report["worse"][figure], error)
        assert_allclose(report.intervals["worse"][figure], expected, rtol=0, atol=0.25 * error)


def test_paired_draws_tell_close_methods_apart():
    report = compare(*two_close_methods(), intervals=True)
    assert report.intervals["better"]["AUROC"][0] < report["worse"]["AUROC"]
    difference = report.difference("better", "worse")
    gain = report["better"]["AUROC"] - report["worse"]["AUROC"]
    assert 0 < difference["AUROC"][0] < gain < difference["AUROC"][1]
    assert difference["accuracy"] == (0, 0)
    with pytest.raises(ValueError, match="intervals=True"):
        compare(*two_close_methods()).difference("better", "worse")


def test_only_the_seed_changes_the_draws():
    methods, _, labels = two_close_methods()
    libmr.set_num_threads(1)
    expected = compare(methods, None, labels, intervals=True).intervals["better"]
    libmr.set_num_threads(3)
    alone = {"better": methods["better"]}, None, labels
    assert compare(*alone, intervals=True).intervals["better"] == expected
    assert compare(*alone, intervals=True, seed=1).intervals["better"] != expected


def test_each_source_has_its_own_intervals():
    labels = np.repeat([0, -1, -1], 100)
    scores = np.random.default_rng(0).normal(np.repeat([0, 0, -50], 100))
    sources = np.repeat(["", "near", "far"], 100)
    report = compare({"m": (0 * labels, scores)}, None, labels, sources=sources, intervals=True)
    assert report.by_source["far"].intervals["m"]["AUROC"] == (1, 1)
    near = np.array(report.by_source["near"].intervals["m"]["AUROC"])
    assert near[0] < 0.5 < near[1]
    assert_allclose(report.intervals["m"]["AUROC"], (near + 1) / 2)
