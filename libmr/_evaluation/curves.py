"""The shares of rows that each threshold accepts, and the figures read from them."""

from typing import Any, TypeAlias

import numpy as np

from .._arrays import Array, ArrayLike
from .inputs import read_rates

# The shares of unknown and of known rows that are accepted, and the thresholds.
Curve: TypeAlias = tuple[Array, Array, Array]


def acceptance_curve(scores: Array, unknown: Array, counted: Array) -> Curve:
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


def area_under(fpr: Array, ccr: Array) -> float:
    return float((np.diff(fpr) * (ccr[1:] + ccr[:-1])).sum() / 2)


def best_within(curve: Curve, fpr: ArrayLike) -> Any:
    best = curve[1][np.searchsorted(curve[0], read_rates(fpr, "fpr"), side="right") - 1]
    return best if best.ndim else float(best)


def least_fpr(roc: Curve, tpr: ArrayLike) -> Any:
    least = roc[0][np.searchsorted(roc[1], read_rates(tpr, "tpr"))]
    return least if least.ndim else float(least)


def average_precision(roc: Curve, negative: Array) -> float:
    fpr, tpr, _ = roc
    negatives = np.count_nonzero(negative)
    precision = tpr[1:] / (tpr[1:] + fpr[1:] * (negatives / (len(negative) - negatives)))
    return float((np.diff(tpr) * precision).sum())
