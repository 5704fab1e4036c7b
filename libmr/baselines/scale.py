"""SCALE (Xu, Chen, Franchi and Yao, "Scaling for Training Time and Post-hoc...", ICLR 2024).

score = logsumexp(head(features * exp(sum(features) / sum of the largest features)))
"""

from .._arrays import Array, as_number
from .._detector.contract import State
from .._detector.rows import Rows, Source
from .._math import Namespace, Tensor
from .._math.indexing import largest
from .._math.softmax import logsumexp
from .._math.vectors import ratio, row_sums
from ._classifier import Head, head_of
from ._common import FeatureDetector


class SCALE(FeatureDetector):
    """The energy score after scaling each row by how spread out its features are.

    It assumes non-negative features, as after a ReLU.

    Parameters
    ----------
    quantile : float in [0, 1)
        The features above this quantile of their row count as its largest.
    head : (weight, bias), optional
        The last linear layer, (C, d) and (C,). By default it is recovered from the fit's rows.

    Examples
    --------
    >>> logits, y, features = libmr.toy_activations()
    >>> detector = libmr.baselines.SCALE().fit(logits, y, features=features)
    >>> detector.score_samples(logits, features).shape
    (600,)
    """

    threaded = True

    def __init__(
        self,
        quantile: float = 0.65,
        head: Head | None = None,
        *,
        unknown_label: int | str = -1,
        progress: bool = False,
    ) -> None:
        super().__init__(unknown_label=unknown_label, progress=progress)
        self.quantile = quantile
        self.head = head

    def fit_state(self, rows: Source, codes: Array) -> State:
        width = rows.features.shape[1]
        count = max(width - round(width * as_number(self.quantile, "quantile", 0, 1, "[)")), 1)
        return {"bias": head_of(rows, self.head)[1], "count": count}

    def score_rows(self, xp: Namespace, state: State, rows: Rows) -> Tensor:
        top = row_sums(xp, largest(xp, rows.features, state["count"]))
        gain = xp.exp(xp.clip(ratio(xp, row_sums(xp, rows.features), top), -30.0, 30.0))
        # The head is linear, so scaling the features scales the logits about the bias.
        return logsumexp(xp, (rows.logits - state["bias"]) * gain[:, None] + state["bias"])
