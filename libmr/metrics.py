"""Open-set evaluation.

``labels`` are the true classes. By default any negative number means unknown (``"-1"`` among
strings); with another ``unknown_label``, that label alone does. ``predicted`` is the best known
class. Higher scores are more surely known, and a row is accepted when its score is at least the
threshold. Time is O(n log n).
"""

from typing import Any, Literal

import numpy as np

from . import _labels
from ._arrays import ArrayLike, as_choice
from ._evaluation.curves import (
    Curve,
    acceptance_curve,
    area_under,
    average_precision,
    best_within,
    least_fpr,
)
from ._evaluation.inputs import (
    Label,
    check_rejections,
    check_unknown_rows,
    is_unknown,
    read_labels,
    read_predicted,
    read_scores,
)

__all__ = [
    "aupr",
    "auroc",
    "ccr_at_fpr",
    "f_measure",
    "fpr_at_tpr",
    "macro_f1",
    "oscr_area",
    "oscr_curve",
]


def _roc(labels: ArrayLike, scores: ArrayLike, unknown_label: Label) -> Curve:
    labels, unknown = read_labels(labels, unknown_label)
    return acceptance_curve(read_scores(scores, len(labels)), unknown, ~unknown)


def oscr_curve(
    labels: ArrayLike, predicted: ArrayLike, scores: ArrayLike, *, unknown_label: Label = None
) -> Curve:
    """The open-set classification rate curve (Dhamija, Günther and Boult, NeurIPS 2018).

    Parameters
    ----------
    labels : array of shape (n,)
        The true classes, with both known and unknown rows.
    predicted : array of shape (n,)
        Each row's best known class, from ``predict(..., reject=False)``.
    scores : array of shape (n,)
        Higher is more surely known.
    unknown_label : int or str, optional
        The one label that means unknown. By default, or with -1, any negative number does.

    Returns
    -------
    fpr, ccr, thresholds : arrays
        The share of unknown rows accepted, and the share of known rows accepted and correct.
        After (0, 0) there is a point for each distinct score.

    Examples
    --------
    >>> fpr, ccr, _ = libmr.metrics.oscr_curve([0, 1, -1], [0, 0, 1], [0.9, 0.8, 0.1])
    >>> fpr.tolist(), ccr.tolist()
    ([0.0, 0.0, 0.0, 1.0], [0.0, 0.5, 0.5, 0.5])
    """
    labels, unknown = read_labels(labels, unknown_label)
    predicted, rejected = read_predicted(predicted, labels, unknown_label)
    if rejected.any():
        raise ValueError(
            f"predicted[{rejected.argmax()}] is a rejection; the curve needs the best known "
            "class of every row, from predict(..., reject=False)"
        )
    return acceptance_curve(read_scores(scores, len(labels)), unknown, predicted == labels)


def ccr_at_fpr(
    labels: ArrayLike,
    predicted: ArrayLike,
    scores: ArrayLike,
    fpr: ArrayLike,
    *,
    unknown_label: Label = None,
) -> Any:
    """The best correct classification rate that a real threshold reaches within ``fpr``.

    Parameters
    ----------
    labels, predicted, scores, unknown_label
        As in ``oscr_curve``.
    fpr : float or list of floats
        The largest share of unknown rows that may be accepted.

    Returns
    -------
    float, or an array for a list

    Examples
    --------
    >>> libmr.metrics.ccr_at_fpr([0, 1, -1], [0, 1, 1], [0.9, 0.1, 0.5], [0.1, 1]).tolist()
    [0.5, 1.0]
    """
    return best_within(oscr_curve(labels, predicted, scores, unknown_label=unknown_label), fpr)


def oscr_area(
    labels: ArrayLike, predicted: ArrayLike, scores: ArrayLike, *, unknown_label: Label = None
) -> float:
    """The trapezoid area under ``oscr_curve``. Closed-set accuracy is its ceiling.

    Parameters
    ----------
    labels, predicted, scores, unknown_label
        As in ``oscr_curve``.

    Examples
    --------
    >>> libmr.metrics.oscr_area([0, 1, -1], [0, 1, 1], [0.9, 0.1, 0.5])
    0.5
    """
    return area_under(*oscr_curve(labels, predicted, scores, unknown_label=unknown_label)[:2])


def auroc(labels: ArrayLike, scores: ArrayLike, *, unknown_label: Label = None) -> float:
    """The chance that a known row outscores an unknown one, with ties counted as half.

    It is the same whichever kind is called positive.

    Parameters
    ----------
    labels, scores, unknown_label
        As in ``oscr_curve``.

    Examples
    --------
    >>> libmr.metrics.auroc([0, 1, -1], [0.9, 0.8, 0.1])
    1.0
    """
    return area_under(*_roc(labels, scores, unknown_label)[:2])


def fpr_at_tpr(
    labels: ArrayLike, scores: ArrayLike, tpr: ArrayLike = 0.95, *, unknown_label: Label = None
) -> Any:
    """The share of unknown rows accepted when the share ``tpr`` of known rows is.

    Known rows are positive. The threshold is the highest that accepts at least ``tpr`` of
    them, with no interpolation. Lower is better.

    Parameters
    ----------
    labels, scores, unknown_label
        As in ``oscr_curve``.
    tpr : float or list of floats

    Returns
    -------
    float, or an array for a list

    Examples
    --------
    >>> libmr.metrics.fpr_at_tpr([0, 1, -1, -1], [0.9, 0.4, 0.5, 0.1])
    0.5
    """
    return least_fpr(_roc(labels, scores, unknown_label), tpr)


def aupr(
    labels: ArrayLike,
    scores: ArrayLike,
    positive: Literal["known", "unknown"] = "known",
    *,
    unknown_label: Label = None,
) -> float:
    """The area under the precision-recall curve, as average precision: steps, not trapezoids.

    Parameters
    ----------
    labels, scores, unknown_label
        As in ``oscr_curve``. Higher scores are more surely known, whichever kind is positive.
    positive : {"known", "unknown"}
        The rows to be found: AUPR-In or AUPR-Out. Chance level is their share of all rows.

    Examples
    --------
    >>> libmr.metrics.aupr([0, 1, -1], [0.9, 0.1, 0.5], positive="unknown")
    0.5
    """
    labels, negative = read_labels(labels, unknown_label)
    scores = read_scores(scores, len(labels))
    if as_choice(positive, "positive", ("known", "unknown")) == "unknown":
        scores, negative = -scores, ~negative
    return average_precision(acceptance_curve(scores, negative, ~negative), negative)


def f_measure(labels: ArrayLike, predicted: ArrayLike, *, unknown_label: Label = None) -> float:
    """``2 TP / (2 TP + FP + FN)`` (Bendale and Boult, CVPR 2016).

    TP is the known rows labelled correctly, FP the other known rows, and FN the unknown rows
    accepted.

    Parameters
    ----------
    labels, unknown_label
        As in ``oscr_curve``.
    predicted : array of shape (n,)
        Each row's class or rejection, from ``predict``.

    Examples
    --------
    >>> libmr.metrics.f_measure([0, 1, -1, -1], [0, -1, -1, 1])
    0.5
    """
    labels, unknown = read_labels(labels, unknown_label)
    predicted, rejected = read_predicted(predicted, labels, unknown_label)
    if unknown_label is None and not rejected.any():
        check_rejections(labels, predicted)
    right = np.count_nonzero((predicted == labels) & ~(unknown | rejected))
    known, let_in = np.count_nonzero(~unknown), np.count_nonzero(unknown & ~rejected)
    return float(2 * right / (right + known + let_in))


def macro_f1(labels: ArrayLike, predicted: ArrayLike, *, unknown_label: Label = None) -> float:
    """The mean F1 score of the classes, with unknown as one more class.

    Each is positive in turn. As in scikit-learn, a class counts if it occurs in ``labels`` or
    in ``predicted``.

    Parameters
    ----------
    labels, predicted, unknown_label
        As in ``f_measure``, but ``labels`` may lack unknown rows.

    Examples
    --------
    >>> libmr.metrics.macro_f1([0, 0, 0, -1], [0, -1, -1, -1])
    0.5
    """
    labels = _labels.as_classes(labels, "labels")
    if not len(labels):
        raise ValueError("labels has no rows")
    unknown = is_unknown(labels, unknown_label)
    predicted, rejected = read_predicted(predicted, labels, unknown_label)
    if unknown_label is None and unknown.any() and not rejected.any():
        check_rejections(labels, predicted)
    if unknown_label is None and rejected.any() and not unknown.any():
        check_unknown_rows(labels, predicted)
    classes = np.union1d(_labels.count(labels)[0], _labels.count(predicted)[0])
    size = len(classes) + 1  # every kind of unknown takes the last place
    truth = np.where(unknown, size - 1, _labels.encode(classes, labels))
    answers = np.where(rejected, size - 1, _labels.encode(classes, predicted))
    hits = np.bincount(truth[truth == answers], minlength=size)
    mentions = np.bincount(truth, minlength=size) + np.bincount(answers, minlength=size)
    return float(np.mean(2 * hits[mentions > 0] / mentions[mentions > 0]))
