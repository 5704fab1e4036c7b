"""The Mahalanobis detector (Lee, Lee, Lee and Shin, NeurIPS 2018), on one layer.

score = -min over classes of (x - mean) @ inverse(pooled covariance) @ (x - mean)
"""

from functools import partial

import numpy as np

from .._arrays import Array
from .._detector.contract import State
from .._detector.rows import Rows, Source
from .._math import Namespace, Tensor
from .._math.indexing import row_max
from .._math.statistics import ClassStatistics
from .._math.vectors import squared_distances, unit_length
from ._common import FeatureDetector


def whitening_of(statistics: ClassStatistics) -> Array:
    """(d, d): the map under which the pooled covariance is the identity."""
    covariance = statistics.within_covariance
    # In units of each feature's own spread, so that one large feature cannot swamp the floor.
    spreads = np.sqrt(np.diag(statistics.covariance_about(statistics.mean)))
    spreads = np.where(spreads > 0, spreads, spreads.mean() or 1.0)
    variances, axes = np.linalg.eigh(covariance / np.outer(spreads, spreads))
    return axes / np.sqrt(variances.clip(1e-6 * max(variances[-1], 1e-6))) / spreads[:, None]


class Mahalanobis(FeatureDetector):
    """Minus the squared Mahalanobis distance to the nearest class mean.

    It assumes Gaussian classes with one covariance. A direction in which the training rows do
    not vary counts as one with a millionth of the largest variance.

    Parameters
    ----------
    normalize : bool
        Whether to scale the features to unit length first.

    Examples
    --------
    >>> logits, y, features = libmr.toy_activations()
    >>> detector = libmr.baselines.Mahalanobis().fit(logits, y, features=features)
    >>> detector.score_samples(logits, features).shape
    (600,)
    """

    reads_logit_offset = False

    def __init__(
        self, normalize: bool = False, *, unknown_label: int | str = -1, progress: bool = False
    ) -> None:
        super().__init__(unknown_label=unknown_label, progress=progress)
        self.normalize = normalize

    def _vectors(self, xp: Namespace, features: Tensor) -> Tensor:
        return unit_length(xp, features) if self.normalize else features

    def _statistics(self, rows: Source, codes: Array) -> ClassStatistics:
        if self.normalize not in (True, False):
            raise ValueError(f"normalize must be True or False, not {self.normalize!r}")
        transform = partial(unit_length, None) if self.normalize else np.asarray
        return rows.class_statistics(codes, len(self.classes_), "pooled", transform)

    def fit_state(self, rows: Source, codes: Array) -> State:
        statistics = self._statistics(rows, codes)
        whitening = whitening_of(statistics)
        means = (statistics.means - statistics.mean) @ whitening
        return {
            **self._sketch_if_few(rows, codes, 100 * len(whitening)),
            "center": statistics.mean,
            "whitening": whitening,
            "means": means.T,
            "half_squares": np.sum(means**2, axis=1) / 2,
        }

    def score_rows(self, xp: Namespace, state: State, rows: Rows) -> Tensor:
        z = (self._vectors(xp, rows.features) - state["center"]) @ state["whitening"]
        return 2 * row_max(xp, z @ state["means"] - state["half_squares"]) - squared_distances(
            xp, z
        )
