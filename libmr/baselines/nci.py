"""The neural-collapse detector (Liu and Qin, CVPR 2025).

score = (features - mean) @ best class's weights / |features - mean| + alpha * sum(|features|)
"""

import numpy as np

from .._arrays import Array, as_number
from .._detector.contract import State
from .._detector.rows import Rows, Source
from .._math import Namespace, Tensor
from .._math.indexing import best_columns, pick
from .._math.vectors import lengths, ratio
from ._classifier import Head, head_of
from ._common import FeatureDetector


class NCI(FeatureDetector):
    """How well the centred features line up with the best class's weights.

    It assumes that the logits are a linear layer of the features.

    Parameters
    ----------
    alpha : float
        The weight of the features' L1 norm, which the paper tunes on held-out data.
    head : (weight, bias), optional
        The last linear layer. The mean logits serve as well, so it is never recovered.

    Examples
    --------
    >>> logits, y, features = libmr.toy_activations()
    >>> detector = libmr.baselines.NCI().fit(logits, y, features=features)
    >>> detector.score_samples(logits, features).shape
    (600,)
    """

    needs_logit_offset = threaded = True

    def __init__(
        self,
        alpha: float = 0.0,
        head: Head | None = None,
        *,
        unknown_label: int | str = -1,
        progress: bool = False,
    ) -> None:
        super().__init__(unknown_label=unknown_label, progress=progress)
        self.alpha = alpha
        self.head = head

    def fit_state(self, rows: Source, codes: Array) -> State:
        as_number(self.alpha, "alpha", 0, 1e30)
        pooled = np.minimum(codes, 0)
        center = rows.class_statistics(pooled, 1).mean
        if self.head is None:
            usual = rows.only_logits().class_statistics(pooled, 1).mean
        else:
            weight, bias = head_of(rows, self.head)
            usual = weight @ center + bias
        return {"center": center, "usual_logits": usual}

    def score_rows(self, xp: Namespace, state: State, rows: Rows) -> Tensor:
        best = best_columns(xp, rows.logits)
        # The head is linear, so this is the centred features times the class's weights.
        along = pick(xp, rows.logits, best) - xp.take(state["usual_logits"], best, axis=0)
        scores = ratio(xp, along, lengths(xp, rows.features, state["center"]))
        if self.alpha:
            return scores + float(self.alpha) * xp.sum(xp.abs(rows.features), axis=1)
        return scores
