"""The softmax threshold, and the use of the softmax kernel that other detectors share."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from .. import _core, _storage
from .._arrays import FLOAT64, INDEX, Array, as_number, dense, lossless_type, result_type
from .base import Detector, Layout, Model, Verdicts
from .inputs import Rows, Unusable, check_rows, map_rows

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
    # Where a crop agrees it has the exact log odds; elsewhere the probability is at most a half.
    share = np.clip(each[:, every_row, best], 1e-300, 0.5)
    agrees = np.array([vote.best for vote in votes]) == best
    odds = np.where(agrees, [vote.scores for vote in votes], np.log(share / (1 - share)))
    against, favour = (np.logaddexp.reduce(-np.logaddexp(0, side)) for side in (odds, -odds))
    return Verdicts(best, favour - against, mean[:, -1] > mean[every_row, best])


def mean_softmax(crops: Array) -> Array:
    total, one = np.zeros((2, crops.shape[1], crops.shape[2] + 1))
    for logits in crops:
        softmax(logits, one)
        total += one
    return total[:, :-1] / len(crops)


def usable_codes(logits: Array, codes: Array, progress: str | None) -> tuple[Array, Array]:
    """The codes with -1 for misclassified rows, and which classes have no correct row.

    Those classes keep all their rows.
    """

    def work(out: Array, block: Rows) -> None:
        values = block.X if block.X.ndim == 2 else mean_softmax(crops_first(block.X))
        for dtype in (lossless_type(values), FLOAT64):
            if _core.best_classes(dense(values, dtype), out):
                return
        raise Unusable

    predicted = np.asarray(map_rows(work, Rows(logits), INDEX, progress=progress))
    usable = np.where(predicted == codes, codes, -1)
    found = np.zeros(logits.shape[-1] + 1, bool)
    found[usable] = True
    if not found[:-1].all():
        usable = np.where(found[codes], usable, codes)
    return usable, ~found[:-1]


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
        check_rows(rows, self._stage("checking"))
        return SoftmaxModel()

    @staticmethod
    def _restore_model(stored: _storage.Stored, layout: Layout) -> SoftmaxModel:
        return SoftmaxModel()
