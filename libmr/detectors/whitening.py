"""Rescales a cloud of residuals to unit spread along its main axes."""

import math
from typing import NamedTuple

import numpy as np

from .._arrays import FLOAT64, Array


class Whitening(NamedTuple):
    """``gain * (x - x @ axes @ axes.T)``, for ``axes`` of shape (d, rank).

    The main axes each get their own variance and all other directions share one, as in
    probabilistic PCA (Tipping and Bishop, 1999). So nothing of size d x d is stored.
    """

    gain: float
    axes: Array

    def __call__(self, residuals: Array) -> Array:
        white = residuals @ self.axes @ self.axes.T
        np.subtract(residuals, white, out=white)
        white *= self.gain
        return white


def fit_whitening(residuals: Array, rank: int, floor: float) -> Whitening:
    """``floor`` is added to every variance, which tames dead features and tiny samples."""
    dtype, residuals = residuals.dtype, residuals.astype(FLOAT64)
    n, width = residuals.shape
    # The two Gram matrices share their eigenvalues, so take the smaller.
    tall = n >= width
    variances, vectors = np.linalg.eigh(
        (residuals.T @ residuals if tall else residuals @ residuals.T) / n
    )
    variances = variances[::-1].clip(0)
    main, vectors = variances[:rank], vectors[:, ::-1][:, :rank]
    if not tall:
        vectors = residuals.T @ vectors / np.sqrt(n * main + 1e-300)
    rest = variances[rank:].sum() / max(width - rank, 1) + floor
    shrink = (1 - np.sqrt(rest / (main + floor))).clip(0)
    axes = np.zeros((width, rank), dtype)
    used = np.flatnonzero(shrink > 1e-6)
    axes[:, used] = vectors[:, used] * np.sqrt(shrink[used])
    return Whitening(1 / math.sqrt(rest), axes)
