"""The softmax threshold (Hendrycks and Gimpel, ICLR 2017): the baseline to beat."""

import math
from typing import Any, Self

import numpy as np

from .. import _core
from .._arrays import Array, ArrayLike, as_number, result_type
from .._detector.base import Detector
from .._detector.contract import Assessment, Kernel, Rule, State
from .._detector.inputs import read_rows
from .._detector.layout import Layout
from .._detector.logits import VANISHING_DEPTH, LogitScale
from .._detector.model import Model
from .._detector.rows import Rows
from .._math import Namespace, Tensor
from .._math.softmax import best_and_log_odds, log_softmax, pool_crops


def log_odds_of(threshold: Any) -> float:
    """The log odds of a probability threshold."""
    p = threshold
    if type(p) is not float or not 0 <= p <= 1:
        p = as_number(threshold, "threshold", 0, 1)
    return math.log(p / (1 - p)) if 0 < p < 1 else math.copysign(math.inf, p - 0.5)


class _SoftmaxKernel(Kernel):
    checks_rows = True
    float_type = staticmethod(result_type)

    def assess(self, rows: Rows, proba: Array | None) -> Assessment | None:
        found = _core.openmax(rows.logits, proba) if rows.logits.ndim == 2 else None
        return found and Assessment(*found)


class MaxSoftmax(Detector):
    """The baseline: rejects a row whose largest softmax probability is under ``threshold``.

    ``X`` is logits of shape (n, C) or (n, crops, C), and features are ignored. The score is
    the log odds of the best class, and the probability of unknown is always 0.

    Parameters
    ----------
    threshold : float in [0, 1]
        The rule before ``calibrate``.

    Examples
    --------
    >>> logits, y, features = libmr.toy_activations()
    >>> detector = libmr.MaxSoftmax(threshold=0.8).fit(logits, y)
    >>> detector.predict([[5.0, 0.0, 0.0], [2.0, 1.9, 0.0]]).tolist()
    [0, -1]
    """

    takes_crops = reads_softmax_only = threaded = True
    reads_logit_offset = False

    def __init__(
        self, threshold: float = 0.5, *, unknown_label: int | str = -1, progress: bool = False
    ) -> None:
        super().__init__(unknown_label=unknown_label, progress=progress)
        self.threshold = threshold

    @classmethod
    def for_outputs(cls, X: ArrayLike, threshold: float = 0.5) -> Self:
        """A detector that is ready for rows like ``X``, with the column numbers as its classes.

        A softmax threshold learns nothing from labels, so it can do without ``fit``.

        Examples
        --------
        >>> probabilities = [[0.1, 0.8, 0.1], [0.4, 0.3, 0.3]]
        >>> libmr.MaxSoftmax.for_outputs(probabilities).predict(probabilities).tolist()
        [1, -1]
        """
        rows = read_rows(X, "X")
        if rows.ndim > 3 or rows.shape[-1] < 2 or not len(rows):
            raise ValueError(f"X must be rows of 2 or more classes, not of shape {rows.shape}")
        scale = LogitScale.of(rows)._replace(mask_depth=VANISHING_DEPTH)
        layout = Layout(
            np.arange(rows.shape[-1]), -1, True, rows.shape[1:], None, None, None, scale
        )
        detector = cls(threshold)
        detector._model = Model(cls(threshold), layout, {})
        return detector

    def assess_rows(self, xp: Namespace, state: State, rows: Rows) -> Assessment:
        return Assessment(*best_and_log_odds(xp, pool_crops(xp, rows.logits)))

    def probability_rows(self, xp: Namespace, state: State, rows: Rows) -> Tensor:
        known = xp.exp(log_softmax(xp, pool_crops(xp, rows.logits)))
        return xp.concat([known, xp.zeros_like(known[:, :1])], axis=1)

    def default_rule(self, state: State) -> Rule:
        return Rule(log_odds_of(self.threshold))

    def native_kernel(self, state: State) -> Kernel:
        return _SoftmaxKernel()
