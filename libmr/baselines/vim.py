"""Virtual-logit matching (Wang, Li, Feng and Zhang, CVPR 2022).

score = logsumexp(logits) - alpha * (length of the features outside their main subspace)
"""

import numpy as np

from .._arrays import FLOAT64, Array, as_count
from .._detector.contract import State
from .._detector.rows import Rows, Source
from .._math import Namespace, Tensor
from .._math.indexing import row_max
from .._math.softmax import logsumexp
from .._math.vectors import lengths
from ._classifier import Head, head_of, logit_shift
from ._common import FeatureDetector


class ViM(FeatureDetector):
    """The energy score, less a virtual logit for what the training features never do.

    It assumes that the features lie near a subspace through the point where all logits are 0.

    Parameters
    ----------
    dimensions : int, optional
        The size of the main subspace. The default is half of what the features span.
    head : (weight, bias), optional
        The last linear layer, (C, d) and (C,). By default it is recovered from the fit's rows.

    Examples
    --------
    >>> logits, y, features = libmr.toy_activations()
    >>> detector = libmr.baselines.ViM().fit(logits, y, features=features)
    >>> detector.score_samples(logits, features).shape
    (600,)
    """

    def __init__(
        self,
        dimensions: int | None = None,
        head: Head | None = None,
        *,
        unknown_label: int | str = -1,
        progress: bool = False,
    ) -> None:
        super().__init__(unknown_label=unknown_label, progress=progress)
        self.dimensions = dimensions
        self.head = head

    def fit_state(self, rows: Source, codes: Array) -> State:
        weight, bias = head_of(rows, self.head)
        # Weights often sum to 0 over the classes. Inverting their rounding would give noise.
        origin = -np.linalg.pinv(weight, max(weight.shape) * 2.0**-23) @ bias
        statistics = rows.class_statistics(np.minimum(codes, 0), 1, "pooled")
        variances, axes = np.linalg.eigh(statistics.covariance_about(origin))
        width = len(origin)
        if self.dimensions is None:
            # Dead features, or too few rows, would leave no residual to scale by.
            spanned = np.count_nonzero(variances > 1e-7 * np.trace(statistics.within_covariance))
            dimensions = width // 2 if spanned > 0.6 * width else int(spanned) // 2
        else:
            dimensions = as_count(self.dimensions, "dimensions", 0, width - 1)
        rest = axes[:, : width - dimensions]

        def measure(block: Rows) -> Array:
            residuals = (block.features - origin.astype(block.features.dtype)) @ rest.astype(
                block.features.dtype
            )
            return np.column_stack([row_max(np, block.logits), lengths(np, residuals)])

        measures = np.asarray(rows.map(measure, FLOAT64, (2,), length=1024, threaded=False))
        top, residual = measures[codes >= 0].mean(axis=0)
        alpha = abs(top + logit_shift(rows)) / (residual or 1.0)
        return {
            **self._sketch_if_few(rows, codes, 100 * width),
            "axes": alpha * rest,
            "origin": alpha * origin @ rest,
        }

    def score_rows(self, xp: Namespace, state: State, rows: Rows) -> Tensor:
        virtual_logit = lengths(xp, rows.features @ state["axes"], state["origin"])
        return logsumexp(xp, rows.logits) - virtual_logit
