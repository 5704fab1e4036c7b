import numpy as np
import oracles
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.metrics import average_precision_score, f1_score, roc_auc_score, roc_curve

from libmr.metrics import (
    aupr,
    auroc,
    ccr_at_fpr,
    f_measure,
    fpr_at_tpr,
    macro_f1,
    oscr_area,
    oscr_curve,
)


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


@given(st.integers(0, 2**32), st.integers(2, 200), st.sampled_from([0, 1, 9]))
def test_against_scikit_learn(seed, n, decimals):
    rng = np.random.default_rng(seed)
    labels = np.append([0, -2], rng.integers(-2, 3, n - 2))
    known, scores = labels >= 0, rng.normal(labels >= 0).round(decimals)
    fpr, tpr, _ = roc_curve(known, scores, drop_intermediate=False)
    rates = [0, 0.5, 0.95, tpr[1], 1]
    assert_array_equal(fpr_at_tpr(labels, scores, rates), [fpr[tpr >= r].min() for r in rates])
    assert fpr_at_tpr(labels, scores) == fpr[tpr >= 0.95].min()
    assert aupr(labels, scores) == pytest.approx(average_precision_score(known, scores))
    expected = average_precision_score(~known, -scores)
    assert aupr(labels, scores, positive="unknown") == pytest.approx(expected)

    predicted = np.where(rng.random(n) < 0.6, labels, rng.integers(-3, 5, n))
    expected = f1_score(labels.clip(-1), predicted.clip(-1), average="macro")
    assert macro_f1(labels, predicted) == pytest.approx(expected)
    names = np.array([*"abcde", "other"])
    texts = names[labels.clip(-1)], names[predicted.clip(-1)].tolist()
    assert macro_f1(*texts, unknown_label="other") == pytest.approx(expected)


def test_macro_f1_at_the_edges():
    assert macro_f1([0, 1], [0, 1]) == 1
    assert macro_f1(["a", -1], [-1, -1]) == pytest.approx(1 / 3)
    assert macro_f1([0, 10, "unknown"], [0, 10, 10], unknown_label="unknown") == pytest.approx(
        5 / 9
    )
    with pytest.raises(ValueError, match="'unknown', which labels does not"):
        macro_f1(["a", "b", "-1"], ["a", "b", "unknown"])
    with pytest.raises(ValueError, match="labels holds 'unknown', but predicted rejects with -1"):
        macro_f1(["a", "b", "unknown"], ["a", "b", -1])
    assert macro_f1(["a", "unknown"], ["a", -1], unknown_label=-1) == pytest.approx(1 / 3)


def test_a_chosen_unknown_label_is_the_only_one():
    rng = np.random.default_rng(0)
    names, scores = np.array([-9, 0, 4, 99]), rng.normal(size=50)
    labels, best, answers = rng.integers([[-1], [0], [-1]], 3, (3, 50))
    for metric, codes, rest in (
        *((metric, [], [scores]) for metric in (auroc, aupr, fpr_at_tpr)),
        *((metric, [answers], []) for metric in (f_measure, macro_f1)),
        (oscr_area, [best], [scores]),
    ):
        named = metric(*names[[labels, *codes]], *rest, unknown_label=99)
        assert named == pytest.approx(metric(labels, *codes, *rest), abs=1e-15)
    with pytest.raises(ValueError, match="no unknown rows; label them 99"):
        auroc([0, -1], [1, 0], unknown_label=99)


def test_bad_options():
    with pytest.raises(ValueError, match=r"tpr must be in \[0, 1\]"):
        fpr_at_tpr([0, -1], [1, 0], 95)
    with pytest.raises(ValueError, match="positive must be one of"):
        aupr([0, -1], [1, 0], "in")
