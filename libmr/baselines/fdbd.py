"""The fast decision-boundary detector (Liu and Qin, ICML 2024).

score = mean over other classes of (logit gap / |weight gap|) / |features - their mean|
"""

import numpy as np

from .._arrays import Array
from .._detector.contract import State
from .._detector.rows import Rows, Source
from .._math import Namespace, Tensor
from .._math.indexing import best_columns, pick
from .._math.vectors import lengths, ratio, row_products
from ._classifier import Head, head_of
from ._common import FeatureDetector


class FDBD(FeatureDetector):
    """The mean distance to the decision boundaries, over the distance from the features' mean.

    It assumes that the logits are a linear layer of the features.

    Parameters
    ----------
    head : (weight, bias), optional
        The last linear layer, (C, d) and (C,). By default it is recovered from the fit's rows.

    Examples
    --------
    >>> logits, y, features = libmr.toy_activations()
    >>> detector = libmr.baselines.FDBD().fit(logits, y, features=features)
    >>> detector.score_samples(logits, features).shape
    (600,)
    """

    threaded, reads_logit_offset = True, False

    def __init__(
        self, head: Head | None = None, *, unknown_label: int | str = -1, progress: bool = False
    ) -> None:
        super().__init__(unknown_label=unknown_label, progress=progress)
        self.head = head

    def fit_state(self, rows: Source, codes: Array) -> State:
        weight = head_of(rows, self.head)[0]
        weight = weight - weight.mean(axis=0)
        products = weight @ weight.T
        squares = np.diag(products)
        gaps = np.sqrt((squares[:, None] + squares - 2 * products).clip(0))
        per_gap = np.divide(1 / (len(gaps) - 1), gaps, out=np.zeros_like(gaps), where=gaps > 0)
        return {"per_gap": per_gap, "center": rows.class_statistics(np.minimum(codes, 0), 1).mean}

    def score_rows(self, xp: Namespace, state: State, rows: Rows) -> Tensor:
        best = best_columns(xp, rows.logits)
        leads = pick(xp, rows.logits, best)[:, None] - rows.logits
        margin = row_products(xp, leads, xp.take(state["per_gap"], best, axis=0))
        return ratio(xp, margin, lengths(xp, rows.features, state["center"]))
