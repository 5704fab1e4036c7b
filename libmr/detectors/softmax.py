"""The softmax threshold, and the use of the softmax kernel that other detectors share."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from .. import _core, _storage
from .._arrays import FLOAT64, INDEX, Array, as_number, dense, lossless_type, result_type
from .base import Detector
from .inputs import Rows, Unusable, map_rows, warn
from .state import Layout, Model, Verdicts

# From a block's logits in a kernel's dtype to the `revision` of _core.openmax, if it has one.
Revise = Callable[[Array], tuple[Any, ...] | None]


def softmax(logits: Array, proba: Array | None, revise: Revise | None = None) -> Verdicts:
    """Runs the kernel in the logits' own width, and in float64 if their values need it."""
    for dtype in (result_type(logits), FLOAT64):
        block = dense(logits, dtype)
        revision = revise(block) if revise else None
        if revise and not revision:
            continue
        out = proba if proba is None or proba.dtype == dtype else np.empty(proba.shape, dtype)
        if verdicts := _core.openmax(block, out, revision):
            if proba is not None and out is not proba:
                proba[...] = out
            return Verdicts(*verdicts)
    raise Unusable


def crops_first(block: Array) -> Array:
    """(n, crops, width) as (crops, n, width). In float32, far classes would tie at 0."""
    return dense(block.swapaxes(0, 1), FLOAT64)


def average_crops(
    crops: Array, proba: Array | None, revise: Callable[[int], Revise | None] = lambda crop: None
) -> Verdicts:
    """The verdicts of the probabilities averaged over ``crops`` (crops, n, C)."""
    each = np.empty((*crops.shape[:2], crops.shape[2] + 1))
    votes = [softmax(logits, each[crop], revise(crop)) for crop, logits in enumerate(crops)]
    mean = each.mean(axis=0)
    if proba is not None:
        proba[...] = mean
    best, every_row = mean[:, :-1].argmax(axis=1), np.arange(len(mean))
    choices, scores = (
        np.array([vote.best for vote in votes]),
        np.array([vote.scores for vote in votes]),
    )
    # Where unknown is so sure that all the rest underflows, the least sure crop decides.
    best = np.where(mean[every_row, best] > 1e-300, best, choices[scores.argmax(axis=0), every_row])
    # Where a crop agrees it has the exact log odds; elsewhere the probability is at most a half.
    share = np.minimum(each[:, every_row, best], 0.5)
    with np.errstate(divide="ignore"):
        odds = np.where(choices == best, scores, np.log(share / (1 - share)))
    against, favour = (np.logaddexp.reduce(-np.logaddexp(0, side)) for side in (odds, -odds))
    return Verdicts(best, favour - against, mean[:, -1] > mean[every_row, best])


def mean_softmax(crops: Array) -> Array:
    total, one = np.zeros((2, crops.shape[1], crops.shape[2] + 1))
    for logits in crops:
        softmax(logits, one)
        total += one
    return total[:, :-1] / len(crops)


def classify(
    logits: Array, codes: Array, classes: Array, progress: str | None
) -> tuple[Array, Array, list[str]]:
    """The codes with -1 for misclassified rows, the classes with no correct row, and any doubt
    about the order of the columns. A class with no correct row keeps all its rows.
    """

    def work(out: Array, block: Rows) -> None:
        values = block.X if block.X.ndim == 2 else mean_softmax(crops_first(block.X))
        for dtype in (lossless_type(values), FLOAT64):
            if _core.best_classes(dense(values, dtype), out):
                return
        raise Unusable

    predicted = np.asarray(map_rows(work, Rows(logits), INDEX, progress=progress))
    usable = np.where(predicted == codes, codes, -1)
    hits, sizes = (np.bincount(c + 1, minlength=len(classes) + 1)[1:] for c in (usable, codes))
    if not hits.all():
        usable = np.where(hits[codes] > 0, usable, codes)
    return usable, classes[hits == 0], _doubt_order(predicted, codes, hits, sizes, classes)


def _doubt_order(
    predicted: Array, codes: Array, hits: Array, sizes: Array, classes: Array
) -> list[str]:
    """A weak class goes astray by itself. With columns out of order, classes take each other's."""
    astray = (4 * hits < sizes) & (sizes >= 4)
    if astray.sum() < 2:
        return []
    rows = (codes >= 0) & astray[codes] & astray[predicted]
    moves, counts = np.unique(codes[rows] * len(classes) + predicted[rows], return_counts=True)
    own, taken = divmod(moves[2 * counts > sizes[moves // len(classes)]], len(classes))
    if not len(own):
        return []
    label, other = classes[[own[0], taken[0]]].tolist()
    return [
        f"most rows of class {label!r} peak in column {taken[0]}, which is that of {other!r}: "
        "the sorted labels must match the logit columns, so pass the column numbers as y"
    ]


def probability_cutoff(threshold: Any) -> float:
    """The log odds of a probability threshold."""
    if type(threshold) is float and threshold == 0:
        return -math.inf
    p = as_number(threshold, "threshold", 0, 1)
    return math.log(p / (1 - p)) if 0 < p < 1 else math.copysign(math.inf, p - 0.5)


class SoftmaxModel(Model):
    def judge(self, rows: Rows, proba: Array | None) -> Verdicts:
        if rows.X.ndim == 2:
            return softmax(rows.X, proba)
        return average_crops(crops_first(rows.X), proba)


class MaxSoftmax(Detector[SoftmaxModel]):
    """The baseline: rejects a row whose largest softmax probability is under ``threshold``.

    ``X`` is logits of shape (n, C) or (n, crops, C), and features are ignored. The score is
    the log odds of the best class, and the probability of unknown is always 0.

    >>> logits, y, features = libmr.toy_activations()
    >>> detector = libmr.MaxSoftmax(threshold=0.8).fit(logits, y)
    >>> detector.predict([[5.0, 0.0, 0.0], [2.0, 1.9, 0.0]]).tolist()
    [0, -1]
    """

    _kind = "MaxSoftmax"
    _takes_features = False
    _takes_crops = True

    def __init__(
        self, threshold: float = 0.5, *, unknown_label: int | str = -1, progress: bool = False
    ) -> None:
        self.threshold = threshold
        self.unknown_label = unknown_label
        self.progress = progress

    def _cutoff(self) -> float:
        return probability_cutoff(self.threshold)

    def _fit_model(self, rows: Rows, codes: Array, classes: Array) -> SoftmaxModel:
        warn(*classify(rows.X, codes, classes, self._stage("classifying"))[2])
        return SoftmaxModel()

    @staticmethod
    def _restore_model(stored: _storage.Stored, layout: Layout) -> SoftmaxModel:
        return SoftmaxModel()
