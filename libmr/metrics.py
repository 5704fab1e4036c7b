"""Open-set evaluation.

``labels`` are the true classes. By default any negative number means unknown (``"-1"`` among
strings); with another ``unknown_label``, that label alone does. ``predicted`` is the best known
class. Higher scores are more surely known, and a row is accepted when its score is at least the
threshold. Time is O(n log n).
"""

from typing import Any, Literal, TypeAlias

import numpy as np

from . import _labels
from ._arrays import FLOAT64, Array, ArrayLike, as_choice, as_reals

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

# None is the default rule, that of -1.
Label: TypeAlias = int | str | None
Curve: TypeAlias = tuple[Array, Array, Array]


def _is_unknown(labels: Array, unknown_label: Label) -> Array:
    return _labels.is_unknown(labels, -1 if unknown_label is None else unknown_label)


def _read_labels(labels: ArrayLike, unknown_label: Label) -> tuple[Array, Array]:
    """The labels, and which rows are unknown."""
    labels = _labels.as_classes(labels, "labels")
    unknown = _is_unknown(labels, unknown_label)
    if not unknown.any():
        label = -1 if unknown_label is None else unknown_label
        raise ValueError(
            f"labels has no unknown rows; label them {label!r}, or pass theirs as unknown_label"
        )
    if unknown.all():
        raise ValueError("labels has no known rows; add some")
    return labels, unknown


def _read_predicted(
    predicted: ArrayLike, labels: Array, unknown_label: Label
) -> tuple[Array, Array]:
    """The predictions, of the labels' kind, and which of them are rejections."""
    predicted = _labels.as_classes(predicted, "predicted", len(labels))
    rejected = _is_unknown(predicted, unknown_label)
    if _labels.is_text(predicted) == _labels.is_text(labels):
        return predicted, rejected
    if rejected.all():  # they stand for no class, so any values of the right kind will do
        return labels, rejected
    if _labels.is_text(labels) and isinstance(unknown_label, str):
        return predicted.astype(str), rejected  # that label has made text of integer classes
    raise ValueError("of labels and predicted, one holds text and one numbers; use one kind")


def _check_rejections(labels: Array, predicted: Array) -> None:
    """Where no answer looks like a rejection, one that is never a label probably is."""
    if _labels.is_text(labels):
        strays = np.setdiff1d(_labels.count(predicted)[0], _labels.count(labels)[0])
        if len(strays):
            raise ValueError(
                f"predicted holds {strays.tolist()[0]!r}, which labels does not; if that is a "
                "rejection give the unknown rows that label too and pass it as unknown_label, "
                "and otherwise pass unknown_label=-1"
            )


def _read_scores(scores: ArrayLike, length: int) -> Array:
    scores = np.asarray(as_reals(scores, "scores"))
    if scores.shape not in ((length,), (length, 1)):
        raise ValueError(f"scores has shape {scores.shape}; pass one for each of {length} rows")
    if (missing := np.isnan(scores)).any():
        raise ValueError(f"scores[{missing.argmax()}] is NaN; every row needs a score")
    return scores.reshape(-1).astype(np.result_type(scores.dtype, np.float32), copy=False)


def _curve(scores: Array, unknown: Array, counted: Array) -> Curve:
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


def _read_rates(rates: ArrayLike, name: str) -> Array:
    limits = np.asarray(as_reals(rates, name), FLOAT64)
    if not ((limits >= 0) & (limits <= 1)).all():
        raise ValueError(f"{name} must be in [0, 1], not {rates}")
    return limits


def _best_within(curve: Curve, fpr: ArrayLike) -> Any:
    best = curve[1][np.searchsorted(curve[0], _read_rates(fpr, "fpr"), side="right") - 1]
    return best if best.ndim else float(best)


def _least_fpr(roc: Curve, tpr: ArrayLike) -> Any:
    least = roc[0][np.searchsorted(roc[1], _read_rates(tpr, "tpr"))]
    return least if least.ndim else float(least)


def _average_precision(roc: Curve, negative: Array) -> float:
    fpr, tpr, _ = roc
    negatives = np.count_nonzero(negative)
    precision = tpr[1:] / (tpr[1:] + fpr[1:] * (negatives / (len(negative) - negatives)))
    return float((np.diff(tpr) * precision).sum())


def _roc(labels: ArrayLike, scores: ArrayLike, unknown_label: Label) -> Curve:
    labels, unknown = _read_labels(labels, unknown_label)
    return _curve(_read_scores(scores, len(labels)), unknown, ~unknown)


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
    labels, unknown = _read_labels(labels, unknown_label)
    predicted, rejected = _read_predicted(predicted, labels, unknown_label)
    if rejected.any():
        raise ValueError(
            f"predicted[{rejected.argmax()}] is a rejection; the curve needs the best known "
            "class of every row, from predict(..., reject=False)"
        )
    return _curve(_read_scores(scores, len(labels)), unknown, predicted == labels)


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
    return _best_within(oscr_curve(labels, predicted, scores, unknown_label=unknown_label), fpr)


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
    return _area(*oscr_curve(labels, predicted, scores, unknown_label=unknown_label)[:2])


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
    return _area(*_roc(labels, scores, unknown_label)[:2])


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
    return _least_fpr(_roc(labels, scores, unknown_label), tpr)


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
    labels, negative = _read_labels(labels, unknown_label)
    scores = _read_scores(scores, len(labels))
    if as_choice(positive, "positive", ("known", "unknown")) == "unknown":
        scores, negative = -scores, ~negative
    return _average_precision(_curve(scores, negative, ~negative), negative)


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
    labels, unknown = _read_labels(labels, unknown_label)
    predicted, rejected = _read_predicted(predicted, labels, unknown_label)
    if unknown_label is None and not rejected.any():
        _check_rejections(labels, predicted)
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
    unknown = _is_unknown(labels, unknown_label)
    predicted, rejected = _read_predicted(predicted, labels, unknown_label)
    if unknown_label is None and unknown.any() and not rejected.any():
        _check_rejections(labels, predicted)
    classes = np.union1d(_labels.count(labels)[0], _labels.count(predicted)[0])
    size = len(classes) + 1  # every kind of unknown takes the last place
    truth = np.where(unknown, size - 1, _labels.encode(classes, labels))
    answers = np.where(rejected, size - 1, _labels.encode(classes, predicted))
    hits = np.bincount(truth[truth == answers], minlength=size)
    mentions = np.bincount(truth, minlength=size) + np.bincount(answers, minlength=size)
    return float(np.mean(2 * hits[mentions > 0] / mentions[mentions > 0]))
