"""Rescales a cloud of residuals to unit spread along its main axes."""

import math
from typing import NamedTuple

import numpy as np

from .._arrays import FLOAT64, Array

# Past this many rows and features, all eigenvectors would take seconds, deaf to Ctrl-C.
LARGEST_EXACT, ITERATIONS = 512, 2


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


def _main_subspace(residuals: Array, size: int) -> Array:
    """An orthonormal basis (d, size) close to the main axes, by subspace iteration."""
    n = len(residuals)
    basis = np.linalg.qr(residuals[np.arange(size) * n // size].T.astype(FLOAT64))[0]
    for _ in range(ITERATIONS if size < n else 0):
        spread = residuals.T @ (residuals @ basis.astype(residuals.dtype))
        basis = np.linalg.qr(spread.astype(FLOAT64))[0]
    return basis


def fit_whitening(residuals: Array, rank: int, floor: float) -> Whitening:
    """``floor`` is added to every variance, which tames dead features and tiny samples."""
    dtype, (n, width) = residuals.dtype, residuals.shape
    if width <= min(n, LARGEST_EXACT):
        basis, coordinates = np.eye(width), residuals.astype(FLOAT64)
    else:
        basis = _main_subspace(residuals, n if n <= LARGEST_EXACT else 2 * rank)
        coordinates = (residuals @ basis.astype(dtype)).astype(FLOAT64)
    variances, vectors = np.linalg.eigh(coordinates.T @ coordinates / n)
    main, vectors = variances[::-1][:rank].clip(0), basis @ vectors[:, ::-1][:, :rank]
    total = np.einsum("ij,ij->", residuals, residuals, dtype=FLOAT64) / n
    rest = (max(total - main.sum(), 0) / (width - rank) if width > rank else 0) + floor
    shrink = (1 - np.sqrt(rest / (main + floor))).clip(0)
    axes = np.zeros((width, rank), dtype)
    used = np.flatnonzero(shrink > 1e-6)
    axes[:, used] = vectors[:, used] * np.sqrt(shrink[used])
    return Whitening(1 / math.sqrt(rest), axes)
