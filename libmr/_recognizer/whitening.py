"""Rescales points so that a class has about unit variance in every direction."""

from collections.abc import Callable
from typing import NamedTuple, Self

import numpy as np

from .. import _blocks
from .._arrays import FLOAT32, FLOAT64, Array, DType, dense
from .._detector.contract import State

FLOAT16 = np.dtype(np.float16)
KEY_WIDTH = 32  # csrc/hull.h has it too
ITERATIONS = 2


def by_blocks(change: Callable[[Array], Array], rows: Array, dtype: DType, width: int) -> Array:
    """``change(rows)``, without temporaries of their size."""
    out = np.empty((len(rows), width), dtype)
    for span in small_spans(rows):
        out[span] = change(rows[span])
    return out


def small_spans(rows: Array) -> list[slice]:
    """Cuts of a sixteenth of the rows, if that is neither tiny nor too large for the cache."""
    return _blocks.spans(len(rows), min(max(len(rows) // 16, 32), 512))


class Whitening(NamedTuple):
    """The main axes each have a gain of their own, and all other directions share the last.

    That is probabilistic PCA (Tipping and Bishop, 1999), so nothing of size d x d is stored.
    """

    center: Array  # (d,)
    axes: Array  # (d, rank), orthonormal, the widest first
    gains: Array  # (rank + 1,)

    @classmethod
    def of(cls, state: State) -> Self:
        return cls(*(state[name] for name in cls._fields))

    def scale(self, offsets: Array, power: int = 1) -> Array:
        """Whitens offsets from the center. The power -1 undoes that."""
        gains = (self.gains**power).astype(offsets.dtype)
        axes = dense(self.axes, offsets.dtype)
        scaled = (offsets @ axes * (gains[:-1] - gains[-1])) @ axes.T
        scaled += gains[-1] * offsets
        return scaled

    def to_rows(self, points: Array, places: Array | None = None) -> Array:
        """The points, or those at ``places``, as they are stored: whitened, in half precision."""

        def whiten(some: Array) -> Array:
            return self.scale(points[some] - self.center).clip(-6e4, 6e4)

        places = np.arange(len(points)) if places is None else places
        return by_blocks(whiten, places, FLOAT16, len(self.center))

    def to_points(self, rows: Array) -> Array:
        def restore(block: Array) -> Array:
            return self.scale(dense(block, FLOAT32), -1) + self.center

        return by_blocks(restore, rows, FLOAT32, len(self.center))

    def keys(self, rows: Array, dtype: DType) -> Array:
        """Stored rows along the widest axes, before whitening. Neighbours are sought there."""
        axes = np.zeros((len(self.center), KEY_WIDTH), dtype)
        count = min(self.axes.shape[1], KEY_WIDTH)
        axes[:, :count] = self.axes[:, :count] / self.gains[:count].astype(dtype)
        return by_blocks(lambda block: dense(block, dtype) @ axes, rows, dtype, KEY_WIDTH)


def main_axes(times: Callable[[Array], Array], width: int, rank: int) -> tuple[Array, Array]:
    """The largest eigenvalues of the matrix that ``times`` multiplies by, and their vectors.

    Subspace iteration finds them for wide features, where all of them would take minutes.
    """
    if width <= 2 * rank:
        basis = np.eye(width)
    else:
        basis = np.random.default_rng(0).standard_normal((width, 2 * rank))
        for _ in range(ITERATIONS):
            basis = np.linalg.qr(times(basis))[0]
    values, vectors = np.linalg.eigh(dense(basis.T @ times(basis), FLOAT64))
    return values[::-1][:rank].clip(0), basis @ vectors[:, ::-1][:, :rank]
