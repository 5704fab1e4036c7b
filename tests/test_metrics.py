import numpy as np
import oracles
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.metrics import roc_auc_score

from libmr.metrics import auroc, ccr_at_fpr, f_measure, oscr_area, oscr_curve


@given(st.integers(0, 2**32), st.integers(2, 200), st.sampled_from([0, 1, 9]))
def test_against_the_definitions(seed, n, decimals):
    rng = np.random.default_rng(seed)
    labels = np.append([0, -2], rng.integers(-2, 3, n - 2))
    predicted, scores = rng.integers(0, 3, n), rng.normal(size=n).round(decimals)
    fpr, ccr, thresholds = map(np.array, oracles.oscr(labels, predicted, scores))
    assert_allclose(oscr_curve(labels, predicted, scores), [fpr, ccr, thresholds])
    assert auroc(labels, scores) == pytest.approx(roc_auc_score(labels >= 0, scores))
    limits = [0, 0.05, 0.5, fpr[1], 1]
    expected = [ccr[fpr <= limit].max() for limit in limits]
    assert_array_equal(ccr_at_fpr(labels, predicted, scores, limits), expected)
    # The area is the chance that a known row is correct and outscores an unknown one.
    gaps = scores[labels >= 0, None] - scores[labels < 0]
    wins = np.heaviside(gaps, 0.5) * (predicted == labels)[labels >= 0, None]
    assert oscr_area(labels, predicted, scores) == pytest.approx(wins.mean())


def test_perfect_separation_and_all_ties():
    labels, predicted = [0, 1, 2, -1, -1], [0, 1, 2, 0, 0]
    assert oscr_area(labels, predicted, [np.inf, 4, 3, 2, -np.inf]) == 1
    assert oscr_area(labels, predicted, [1] * 5) == 0.5
    assert ccr_at_fpr(labels, predicted, [1] * 5, 0.99) == 0


def test_f_measure():
    labels, predicted = [0, 0, 1, 1, 2, -1, -1, -1], [0, 0, 1, 2, -1, -1, 0, 1]
    assert f_measure(labels, predicted) == 6 / (6 + 2 + 2)


def test_string_labels():
    assert oscr_area(["a", "b", -1], ["a", "a", "b"], [3, 2, 1]) == 0.5
    assert f_measure(["a", "b", -1], np.array(["a", -1, -1], object)) == 2 / 3
    assert f_measure(["a", -1], np.array([-1, -1], object)) == 0


@pytest.mark.parametrize(
    ("labels", "predicted", "scores", "message"),
    [
        ([0, 1], [0, 1], [1, 2], "no unknown rows"),
        ([-1, -1], [0, 1], [1, 2], "no known rows"),
        ([0, -1], [0, -1], [1, 2], "reject=False"),
        ([0, -1], [0, 1], [1, np.nan], r"scores\[1\] is NaN"),
        ([0, -1], [0, 1], np.eye(2), "one for each"),
        ([0, -1], [0], [1, 2], "1 labels for 2 rows"),
        ([0, -1], ["0", "1"], [1, 2], "text"),
    ],
)
def test_refusals(labels, predicted, scores, message):
    with pytest.raises(ValueError, match=message):
        oscr_curve(labels, predicted, scores)
