"""Class counts, means and scatter, as one state that merges.

Blocks, threads, Dask chunks and later batches each make their own, and merge them in order.
"""

from typing import Any, Literal, NamedTuple, Self, TypeAlias

import numpy as np

from .. import _core
from .._arrays import FLOAT64, INDEX, Array, dense

# What to keep of the rows' offsets from their class means.
Spread: TypeAlias = Literal["none", "pooled", "diagonal"]


def class_sizes(codes: Array, classes: int) -> Array:
    """How many rows have each code. Negative codes are not counted."""
    return _core.count_codes(dense(codes, INDEX), classes)


def correct_codes(predicted: Array, codes: Array, classes: int) -> tuple[Array, Array]:
    """The codes with -1 for misclassified rows, and which classes have no other rows.

    Such a class keeps all its rows.
    """
    correct = np.where(predicted == codes, codes, -1)
    never_right = class_sizes(correct, classes) == 0
    if never_right.any():
        correct = np.where(never_right[codes], codes, correct)
    return correct, never_right


def _class_sums(vectors: Array, codes: Array, classes: int) -> Array:
    sums = np.zeros((classes, vectors.shape[1]))
    _core.add_class_sums(vectors, None, codes, sums)
    return sums


class ClassStatistics(NamedTuple):
    counts: Array  # (C,)
    means: Array  # (C, d), and 0 for a class with no rows
    # Sums of products of offsets: (d, d) if "pooled", (C, d) if "diagonal", and else None.
    scatter: Any
    spread: Spread

    @classmethod
    def of(cls, vectors: Array, codes: Array, classes: int, spread: Spread = "none") -> Self:
        """The statistics of one block of float rows. Those with a negative code are left out."""
        codes = dense(codes, INDEX)
        counts = class_sizes(codes, classes)
        means = _class_sums(vectors, codes, classes)
        means /= np.maximum(counts, 1)[:, None]
        if spread == "none":
            return cls(counts, means, None, spread)
        # Products of offsets keep their digits in float32, where raw products would not.
        offsets = means.astype(vectors.dtype).take(codes, axis=0)
        np.subtract(vectors, offsets, out=offsets)
        offsets[codes < 0] = 0
        if spread == "pooled":
            return cls(counts, means, (offsets.T @ offsets).astype(FLOAT64), spread)
        return cls(counts, means, _class_sums(np.square(offsets), codes, classes), spread)

    def merge(self, other: Self) -> Self:
        """The statistics of both sets of rows (Chan, Golub and LeVeque, 1979)."""
        counts = self.counts + other.counts
        share = (other.counts / np.maximum(counts, 1))[:, None]
        gaps = other.means - self.means
        means, scatter = self.means + share * gaps, None
        if self.scatter is not None:
            gaps *= np.sqrt(self.counts[:, None] * share)
            scatter = gaps.T @ gaps if self.spread == "pooled" else np.square(gaps)
            scatter += self.scatter
            scatter += other.scatter
        return self._replace(counts=counts, means=means, scatter=scatter)

    @property
    def mean(self) -> Array:
        """(d,): the mean of all rows."""
        return self.counts @ self.means / self.counts.sum()

    @property
    def within_covariance(self) -> Array:
        """(d, d): the covariance of the rows about their own class means."""
        return self.scatter / self.counts.sum()

    def covariance_about(self, origin: Array) -> Array:
        """(d, d): the mean outer product of the rows' offsets from ``origin``."""
        gaps = (self.means - origin) * np.sqrt(self.counts / self.counts.sum())[:, None]
        return self.within_covariance + gaps.T @ gaps
