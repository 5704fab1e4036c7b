"""Rectified activations (Sun, Guo and Li, NeurIPS 2021).

score = logsumexp(head(min(features, ceiling)))
"""

import numpy as np

from .._arrays import Array, as_number
from .._detector.contract import State
from .._detector.rows import Rows, Source
from .._math import Namespace, Tensor
from .._math.sampling import known_sample
from .._math.softmax import logsumexp
from ._classifier import Head, head_of
from ._common import FeatureDetector


class ReAct(FeatureDetector):
    """The energy score after clipping large features. It assumes a layer that follows a ReLU.

    Parameters
    ----------
    quantile : float in (0, 1]
        The share of training activations under the ceiling, from a sample of 8 million.
    head : (weight, bias), optional
        The last linear layer, (C, d) and (C,). By default it is recovered from the fit's rows.

    Examples
    --------
    >>> logits, y, features = libmr.toy_activations()
    >>> detector = libmr.baselines.ReAct().fit(logits, y, features=features)
    >>> detector.score_samples(logits, features).shape
    (600,)
    """

    def __init__(
        self,
        quantile: float = 0.9,
        head: Head | None = None,
        *,
        unknown_label: int | str = -1,
        progress: bool = False,
    ) -> None:
        super().__init__(unknown_label=unknown_label, progress=progress)
        self.quantile = quantile
        self.head = head

    def fit_state(self, rows: Source, codes: Array) -> State:
        quantile = as_number(self.quantile, "quantile", 0, 1, "(]")
        weight, bias = head_of(rows, self.head)
        chosen = known_sample(codes, 2**23 // weight.shape[1] + 1)
        features = rows.only_features().fetch(chosen).features
        return {"weight": weight.T, "bias": bias, "ceiling": np.quantile(features, quantile)}

    def score_rows(self, xp: Namespace, state: State, rows: Rows) -> Tensor:
        clipped = xp.clip(rows.features, None, state["ceiling"])
        return logsumexp(xp, clipped @ state["weight"] + state["bias"])
