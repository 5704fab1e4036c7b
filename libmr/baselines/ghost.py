"""The Gaussian hypothesis open-set technique (Rabinowitz, Cruz, Günther and Boult, AAAI 2025).

score = max(logits) / sum(|features - class mean| / class standard deviation)
"""

import numpy as np

from .._arrays import Array
from .._detector.contract import State
from .._detector.rows import Rows, Source
from .._math import Namespace, Tensor
from .._math.indexing import best_columns, pick
from .._math.statistics import correct_codes
from .._math.vectors import row_products
from ._classifier import logit_shift
from ._common import FeatureDetector


class GHOST(FeatureDetector):
    """The top logit over the features' summed z-scores in its class.

    Each class has a Gaussian for each feature, fitted on its correctly classified rows. It
    assumes positive top logits, and raises logits that are mostly negative. A feature that is
    constant in a class takes its spread over all classes.

    Examples
    --------
    >>> logits, y, features = libmr.toy_activations()
    >>> detector = libmr.baselines.GHOST().fit(logits, y, features=features)
    >>> detector.score_samples(logits, features).shape
    (600,)
    """

    threaded = True

    def fit_state(self, rows: Source, codes: Array) -> State:
        classes = len(self.classes_)
        codes = correct_codes(rows.predicted, codes, classes)[0]
        counts, means, scatter, _ = rows.class_statistics(codes, classes, "diagonal")
        pooled = np.sqrt(np.sum(scatter, axis=0) / counts.sum())
        spreads = np.sqrt(scatter / np.maximum(counts - 1, 1)[:, None])
        spreads = np.where(spreads > 1e-5 * pooled, spreads, pooled)
        per_spread = np.divide(1, spreads, out=np.zeros_like(spreads), where=spreads > 0)
        return {
            **self._sketch_if_few(rows, codes, 100 * classes),
            "means": means,
            "per_spread": per_spread,
            "shift": logit_shift(rows),
        }

    def score_rows(self, xp: Namespace, state: State, rows: Rows) -> Tensor:
        best = best_columns(xp, rows.logits)
        gaps = xp.abs(rows.features - xp.take(state["means"], best, axis=0))
        z_scores = row_products(xp, gaps, xp.take(state["per_spread"], best, axis=0))
        # A row at its class's very mean is the surest of all.
        return (pick(xp, rows.logits, best) + state["shift"]) / xp.clip(z_scores, 1e-6, None)
