"""How unusual a row's features are for its predicted class. MetaRecognizer fuses the answers."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any, Self

import numpy as np

from .. import _blocks, _core, _storage
from .._arrays import FLOAT64, INDEX, Array, dense
from .._math.neighbors import MOST_COPIES, StoredRows, beyond_copies, unit_rows
from .whitening import Whitening, fit_whitening

SHARED_RANK, CLASS_RANK = 128, 32
# Added to each variance: a share of the mean one, and of the pooled one after whitening.
SHARED_FLOOR, CLASS_FLOOR = 0.1, 0.3
# In units of the features' own size. It keeps float32 finite for any input.
FARTHEST = 1e8


def _starts(codes: Array) -> Array:
    return dense(np.searchsorted(codes, np.arange(codes[-1] + 2)), INDEX)


def _residuals(means: Array, size: float, vectors: Array, codes: Array) -> Array:
    residuals = means.take(codes, axis=0)
    np.subtract(vectors, residuals, out=residuals)
    residuals.clip(-FARTHEST * size, FARTHEST * size, out=residuals)
    return np.multiply(residuals, 1 / size, out=np.empty(residuals.shape, vectors.dtype))


def _by_blocks(change: Callable[..., Array], vectors: Array, *more: Array) -> Array:
    """``change(vectors, *more)``, without temporaries of their size."""
    return _blocks.map_blocks(
        lambda _, out, *blocks: np.copyto(out, change(*blocks)),
        [vectors, *more],
        vectors.dtype,
        vectors.shape[1:],
        cost=vectors.shape[1],
        threaded=False,
    )


class View:
    """Stored rows as offsets from their class means, whitened by the pooled covariance."""

    def __init__(self, size: float, means: Array, whitening: Whitening, rows: Array) -> None:
        self.size, self.means, self.whitening, self.rows = size, means, whitening, rows
        self.stored = StoredRows(rows)

    @classmethod
    def fit(cls, vectors: Array, codes: Array) -> Self:
        classes = _blocks.between(_starts(codes))
        means = np.array([vectors[own].mean(axis=0, dtype=FLOAT64) for own in classes])
        squares = _blocks.reduce_blocks(
            lambda rows, own: np.square(rows - means[own]).sum(),
            np.add,
            [vectors, codes],
            _blocks.tiles.BLOCK // vectors.shape[1] + 1,
        )
        # Spread below float32's precision is rounding, not data.
        size = max(math.sqrt(squares / vectors.size), 1e-6 * float(np.abs(means).max())) or 1.0
        residuals = _by_blocks(partial(_residuals, means, size), vectors, codes)
        whitening = fit_whitening(residuals, min(SHARED_RANK, *residuals.shape), SHARED_FLOOR)
        return cls(size, means, whitening, _by_blocks(whitening.__call__, residuals))

    def offsets(self, vectors: Array, codes: Array) -> Array:
        return self.whitening(_residuals(self.means, self.size, vectors, codes))

    def storing(self, vectors: Array, codes: Array) -> Self:
        rows = _by_blocks(self.offsets, vectors, codes)
        return type(self)(self.size, self.means, self.whitening, rows)

    def nearest(self, offsets: Array, runs: list[tuple[slice, slice]], skip_copies: bool) -> Array:
        """For each run of offsets, the distances to the nearest of a run of stored rows."""
        queries, squared = self.stored.prepare(offsets), np.empty(len(offsets))
        for asked, among in runs:
            for span, pairs in self.stored.blocks(queries.part(asked), among):
                if skip_copies:
                    found = beyond_copies(
                        _core.nearest(pairs, min(MOST_COPIES + 1, len(pairs.rows)))
                    )
                else:
                    found = _core.nearest(pairs, 1)[:, 0]
                squared[asked][span] = found
        return self.stored.distances(squared)

    def arrays(self, prefix: str) -> dict[str, Any]:
        parts = {"size": self.size, "means": self.means, "rows": self.rows}
        return {f"{prefix}_{k}": v for k, v in (parts | self.whitening._asdict()).items()}

    @classmethod
    def restore(cls, stored: _storage.Stored, prefix: str, starts: Array, width: int) -> Self:
        size = float(stored.take_finite(f"{prefix}_size", ()))
        _storage.require(size > 1e-200, f"{prefix}_size is not positive")
        gain = float(stored.take_finite(f"{prefix}_gain", (), 10))
        return cls(
            size,
            dense(stored.take_finite(f"{prefix}_means", (len(starts) - 1, width)), FLOAT64),
            Whitening(gain, stored.take_finite(f"{prefix}_axes", (width, None), 2)),
            stored.take_finite(f"{prefix}_rows", (int(starts[-1]), width), 1e9),
        )


class FeatureEvidence:
    """Two views of the training rows: the features as they are, and their directions alone."""

    def __init__(
        self, starts: Array, positions: View, directions: View, gains: Array, axes: Array
    ) -> None:
        self.starts, self.positions, self.directions = starts, positions, directions
        self.gains, self.axes = gains, axes
        self.spans = _blocks.between(starts)
        self.class_whitenings = list(map(Whitening, gains.tolist(), axes))

    @classmethod
    def fit(cls, vectors: Array, codes: Array) -> Self:
        """``codes`` is sorted and has every class."""
        starts = _starts(codes)
        directions = View.fit(unit_rows(vectors), codes)
        # With the rank under the mean class size, the axes take less room than the rows.
        rank = min(CLASS_RANK, vectors.shape[1], len(vectors) // (len(starts) - 1))
        gains, axes = zip(
            *(fit_whitening(directions.rows[s], rank, CLASS_FLOOR) for s in _blocks.between(starts))
        )
        return cls(starts, View.fit(vectors, codes), directions, np.array(gains), np.array(axes))

    def storing(self, vectors: Array, codes: Array) -> Self:
        """The same means and whitenings, so the same scales, around other stored rows."""
        views = (
            self.positions.storing(vectors, codes),
            self.directions.storing(unit_rows(vectors), codes),
        )
        return type(self)(_starts(codes), *views, self.gains, self.axes)

    def measure(self, vectors: Array, codes: Array, skip_copies: bool = False) -> Array:
        """(n, 3): the Mahalanobis, nearest-direction and nearest-row distances."""
        order = np.argsort(codes, kind="stable")
        vectors, codes = vectors.take(order, axis=0), codes.take(order)
        edges = np.concatenate([[0], np.flatnonzero(codes[1:] != codes[:-1]) + 1, [len(codes)]])
        present = list(zip(_blocks.between(edges), codes[edges[:-1]].tolist()))
        runs = [(asked, self.spans[code]) for asked, code in present]

        measures = np.empty((len(codes), 3))
        offsets = self.directions.offsets(unit_rows(vectors), codes)
        measures[order, 1] = self.directions.nearest(offsets, runs, skip_copies)
        for asked, code in present:
            offsets[asked] = self.class_whitenings[code](offsets[asked])
        measures[order, 0] = np.sqrt(np.einsum("ij,ij->i", offsets, offsets))
        offsets = self.positions.offsets(vectors, codes)
        measures[order, 2] = self.positions.nearest(offsets, runs, skip_copies)
        return measures

    def arrays(self) -> dict[str, Any]:
        own = {"starts": self.starts, "class_gains": self.gains, "class_axes": self.axes}
        return own | self.positions.arrays("position") | self.directions.arrays("direction")

    @classmethod
    def restore(cls, stored: _storage.Stored, classes: int, width: int) -> Self:
        starts = stored.take_starts("starts", classes)
        return cls(
            starts,
            View.restore(stored, "position", starts, width),
            View.restore(stored, "direction", starts, width),
            stored.take_finite("class_gains", (classes,), 10),
            stored.take_finite("class_axes", (classes, width, None), 2),
        )
