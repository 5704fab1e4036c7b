"""The relative Mahalanobis distance (Ren et al., "A Simple Fix to Mahalanobis Distance", 2021).

score = squared distance under one Gaussian for all rows - that to the nearest class
"""

import numpy as np

from .._arrays import Array
from .._detector.contract import State
from .._detector.rows import Rows, Source
from .._math import Namespace, Tensor
from .._math.indexing import row_max
from .._math.vectors import squared_distances
from .mahalanobis import Mahalanobis, whitening_of


class RelativeMahalanobis(Mahalanobis):
    """``Mahalanobis``, less the distance that all classes share.

    It assumes Gaussian classes with one covariance, and takes ``normalize`` in the same way.

    Examples
    --------
    >>> logits, y, features = libmr.toy_activations()
    >>> detector = libmr.baselines.RelativeMahalanobis().fit(logits, y, features=features)
    >>> detector.score_samples(logits, features).shape
    (600,)
    """

    def fit_state(self, rows: Source, codes: Array) -> State:
        statistics = self._statistics(rows, codes)
        whitening = whitening_of(statistics)
        means = (statistics.means - statistics.mean) @ whitening
        # Once whitened, the covariance of all rows is the identity plus that of the class means.
        # So the two distances differ only along the means, and no (d, d) product is needed.
        shares = statistics.counts / statistics.counts.sum()
        _, spreads, axes = np.linalg.svd(means * np.sqrt(shares)[:, None], full_matrices=False)
        return {
            **self._sketch_if_few(rows, codes, 100 * len(whitening)),
            "center": statistics.mean,
            "half_squares": np.sum(means**2, axis=1) / 2,
            "to_means": whitening @ means.T,
            "to_axes": whitening @ axes.T * (spreads / np.hypot(1, spreads)),
        }

    def score_rows(self, xp: Namespace, state: State, rows: Rows) -> Tensor:
        offsets = self._vectors(xp, rows.features) - state["center"]
        nearest = row_max(xp, offsets @ state["to_means"] - state["half_squares"])
        return 2 * nearest - squared_distances(xp, offsets @ state["to_axes"])
