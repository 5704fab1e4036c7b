"""Open-set evaluation.

``labels`` are the true classes, negative for unknown (``"-1"`` or -1 among strings).
``unknown_label`` names one more label that means unknown, such as a detector's own.
``predicted`` is the best known class, and a row is accepted when its score is at least
the threshold. All arguments have shape (n,). Time is O(n log n).
"""

from typing import Any, TypeAlias

import numpy as np

from . import _labels
from ._arrays import FLOAT64, Array, ArrayLike, as_reals

__all__ = ["auroc", "ccr_at_fpr", "f_measure", "oscr_area", "oscr_curve"]

Label: TypeAlias = int | str | None


def _is_unknown(labels: Array, unknown_label: Label) -> Array:
    unknown = _labels.matches(labels, -1) if _labels.is_text(labels) else labels < 0
    return unknown if unknown_label is None else unknown | _labels.matches(labels, unknown_label)


def _read_labels(labels: ArrayLike, unknown_label: Label) -> tuple[Array, Array]:
    """The labels, and which rows are unknown."""
    labels = _labels.as_classes(labels, "labels")
    unknown = _is_unknown(labels, unknown_label)
    if not unknown.any():
        raise ValueError(
            "labels has no unknown rows; label them -1, or pass theirs as unknown_label"
        )
    if unknown.all():
        raise ValueError("labels has no known rows; add some, with labels of 0 or more")
    return labels, unknown


def _read_predicted(
    predicted: ArrayLike, labels: Array, unknown_label: Label
) -> tuple[Array, Array]:
    """Which rows are predicted as labelled, and which are rejected."""
    predicted = _labels.as_classes(predicted, "predicted", len(labels))
    rejected = _is_unknown(predicted, unknown_label)
    if _labels.is_text(predicted) == _labels.is_text(labels):
        return predicted == labels, rejected
    if not rejected.all():
        raise ValueError("of labels and predicted, one holds text and one numbers; use one kind")
    return ~rejected, rejected


def _read_scores(scores: ArrayLike, length: int) -> Array:
    scores = np.asarray(as_reals(scores, "scores"))
    if scores.shape not in ((length,), (length, 1)):
        raise ValueError(f"scores has shape {scores.shape}; pass one for each of {length} rows")
    if (missing := np.isnan(scores)).any():
        raise ValueError(f"scores[{missing.argmax()}] is NaN; every row needs a score")
    return scores.reshape(-1).astype(np.result_type(scores.dtype, np.float32), copy=False)


def _curve(scores: Array, unknown: Array, counted: Array) -> tuple[Array, Array, Array]:
    """For each distinct score, the share of unknown and of known-and-counted rows accepted."""
    # Sorting values is several times faster than sorting indices. A stable argsort then only
    # has to merge three sorted runs, and a row's run says what kind it is.
    runs = [np.sort(-scores.compress(kind)) for kind in (unknown, counted, ~(unknown | counted))]
    joined = np.concatenate(runs)
    order = joined.argsort(kind="stable")
    falling = joined.take(order)
    distinct = np.append(falling[1:] != falling[:-1], True)
    ends = slice(None) if distinct.all() else np.flatnonzero(distinct)
    n_unknown = len(runs[0])
    false_accepts = np.cumsum(order < n_unknown)[ends]
    true_accepts = np.cumsum((order >= n_unknown) & (order < n_unknown + len(runs[1])))[ends]

    fpr, ccr, thresholds = np.empty((3, len(false_accepts) + 1))
    fpr[0], ccr[0], thresholds[0] = 0, 0, np.inf
    np.divide(false_accepts, n_unknown, out=fpr[1:])
    np.divide(true_accepts, len(scores) - n_unknown, out=ccr[1:])
    np.negative(falling[ends], out=thresholds[1:])
    return fpr, ccr, thresholds


def _area(fpr: Array, ccr: Array) -> float:
    return float((np.diff(fpr) * (ccr[1:] + ccr[:-1])).sum() / 2)


def _best_within(curve: tuple[Array, Array, Array], fpr: ArrayLike) -> Any:
    limits = np.asarray(as_reals(fpr, "fpr"), FLOAT64)
    if not ((limits >= 0) & (limits <= 1)).all():
        raise ValueError(f"fpr must be in [0, 1], not {fpr}")
    best = curve[1][np.searchsorted(curve[0], limits, side="right") - 1]
    return best if limits.ndim else float(best)


def oscr_curve(
    labels: ArrayLike, predicted: ArrayLike, scores: ArrayLike, *, unknown_label: Label = None
) -> tuple[Array, Array, Array]:
    """The open-set classification rate curve (Dhamija, Günther and Boult, NeurIPS 2018).

    Returns ``(fpr, ccr, thresholds)``: the share of unknown rows accepted, and the share of
    known rows accepted and correct. After (0, 0) there is a point for each distinct score.

    >>> fpr, ccr, _ = libmr.metrics.oscr_curve([0, 1, -1], [0, 0, 1], [0.9, 0.8, 0.1])
    >>> fpr.tolist(), ccr.tolist()
    ([0.0, 0.0, 0.0, 1.0], [0.0, 0.5, 0.5, 0.5])
    """
    labels, unknown = _read_labels(labels, unknown_label)
    correct, rejected = _read_predicted(predicted, labels, unknown_label)
    if rejected.any():
        raise ValueError(
            f"predicted[{rejected.argmax()}] is a rejection; the curve needs the best known "
            "class of every row, from predict(..., reject=False)"
        )
    return _curve(_read_scores(scores, len(labels)), unknown, correct)


def ccr_at_fpr(
    labels: ArrayLike,
    predicted: ArrayLike,
    scores: ArrayLike,
    fpr: ArrayLike,
    *,
    unknown_label: Label = None,
) -> Any:
    """The best CCR that a real threshold reaches within ``fpr``, a number or a list of them.

    >>> libmr.metrics.ccr_at_fpr([0, 1, -1], [0, 1, 1], [0.9, 0.1, 0.5], [0.1, 1]).tolist()
    [0.5, 1.0]
    """
    return _best_within(oscr_curve(labels, predicted, scores, unknown_label=unknown_label), fpr)


def oscr_area(
    labels: ArrayLike, predicted: ArrayLike, scores: ArrayLike, *, unknown_label: Label = None
) -> float:
    """The trapezoid area under ``oscr_curve``. Closed-set accuracy is its ceiling.

    >>> libmr.metrics.oscr_area([0, 1, -1], [0, 1, 1], [0.9, 0.1, 0.5])
    0.5
    """
    return _area(*oscr_curve(labels, predicted, scores, unknown_label=unknown_label)[:2])


def auroc(labels: ArrayLike, scores: ArrayLike, *, unknown_label: Label = None) -> float:
    """The chance that a known row outscores an unknown one, with ties counted as half.

    >>> libmr.metrics.auroc([0, 1, -1], [0.9, 0.8, 0.1])
    1.0
    """
    labels, unknown = _read_labels(labels, unknown_label)
    return _area(*_curve(_read_scores(scores, len(labels)), unknown, ~unknown)[:2])


def f_measure(labels: ArrayLike, predicted: ArrayLike, *, unknown_label: Label = None) -> float:
    """``2 TP / (2 TP + FP + FN)`` (Bendale and Boult, CVPR 2016), with rejections in ``predicted``.

    TP is the known rows labelled correctly, FP the other known rows, and FN the unknown rows
    accepted.

    >>> libmr.metrics.f_measure([0, 1, -1, -1], [0, -1, -1, 1])
    0.5
    """
    labels, unknown = _read_labels(labels, unknown_label)
    correct, rejected = _read_predicted(predicted, labels, unknown_label)
    if unknown_label is None and _labels.is_text(labels) and not rejected.any():
        answers = _labels.count(_labels.as_classes(predicted, "predicted"))[0]
        if len(strays := np.setdiff1d(answers, _labels.count(labels)[0])):
            raise ValueError(
                f"predicted holds {strays.tolist()[0]!r}, which labels does not; if that is a "
                "rejection pass it as unknown_label, and otherwise pass unknown_label=-1"
            )
    right = np.count_nonzero(correct & ~unknown)
    known, let_in = np.count_nonzero(~unknown), np.count_nonzero(unknown & ~rejected)
    return float(2 * right / (right + known + let_in))
