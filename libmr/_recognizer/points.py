"""Turns features into points, and logits into summaries.

A point is a row's direction, with its log length as one more coordinate. A summary of the
logits is the best class, then its leads over the runner-up and over the mean logit, both divided
by the features' length. Unlike log odds, these keep their order whatever the logits' temperature.
"""

from typing import NamedTuple

import numpy as np

from .. import _core
from .._arrays import FLOAT64, Array, dense
from .._detector.memorization import Strays
from .._detector.rows import Rows
from .._math import Namespace, Tensor
from .._math.indexing import best_columns, pick, top_margins

# csrc/recognizer.h has these too. Lengths are in units of a usual row's.
LENGTH_WEIGHT, SHORTEST, FARTHEST = 0.7, 1e-2, 1e15
# A column is on a scale of its own if it is this many times as large as most.
OUTSIZED = 6


class Queries(NamedTuple):
    points: Tensor  # (n, d + 1)
    summaries: Tensor = None  # (n, 3)

    def take(self, index: Array | slice) -> "Queries":
        return Queries(*[None if part is None else part[index] for part in self])


def vectors_of(xp: Namespace, rows: Rows) -> Tensor:
    """The features or, without any, the logits less their row's mean."""
    if rows.features is None:
        return rows.logits - xp.mean(rows.logits, axis=1, keepdims=True)
    return rows.features


def fit_columns(vectors: Array) -> Array:
    """(2, d): an offset and a scale for each column, after which a usual row has length 1.

    A column in other units than the rest would decide every direction, so it is standardised.
    """
    unit = float(np.abs(vectors).max()) or 1.0
    vectors = np.divide(vectors, unit, dtype=FLOAT64)
    sizes = np.sqrt(np.einsum("ij,ij->j", vectors, vectors) / len(vectors))
    usual = np.quantile(sizes[sizes > 0], 0.85, method="lower") if sizes.any() else 1.0
    outsized = sizes > OUTSIZED * usual
    offsets, scales = np.zeros(len(sizes)), np.ones(len(sizes))
    offsets[outsized] = vectors[:, outsized].mean(axis=0)
    # Few rows may not show how much a column varies.
    spreads = np.maximum(2 * vectors[:, outsized].std(axis=0), sizes[outsized] / len(vectors))
    scales[outsized] = usual / np.maximum(spreads, usual)
    vectors -= offsets
    vectors *= scales
    lengths = np.sqrt(np.einsum("ij,ij->i", vectors, vectors))
    length = np.median(lengths[lengths > 0]) if lengths.any() else 1.0
    return np.array([offsets * unit, scales / length / unit])


def suits_float32(columns: Array) -> bool:
    return bool(columns[1].min() > 1e-25 and np.abs(columns).max() < 1e25)


def define_queries(xp: Namespace, rows: Rows, columns: Tensor, center: Tensor) -> Queries:
    scaled = xp.clip((vectors_of(xp, rows) - columns[0, :]) * columns[1, :], -FARTHEST, FARTHEST)
    lengths = xp.sqrt(xp.sum(scaled * scaled, axis=1, keepdims=True) + SHORTEST**2)
    points = xp.concat([scaled / lengths, LENGTH_WEIGHT * xp.log(lengths)], axis=1) - center
    if rows.logits is None:
        return Queries(points)
    best = best_columns(xp, rows.logits)
    lead = xp.mean(pick(xp, rows.logits, best)[:, None] - rows.logits, axis=1)
    margins = xp.stack([top_margins(xp, rows.logits), lead], axis=1) / lengths
    return Queries(points, xp.concat([xp.astype(best, points.dtype)[:, None], margins], axis=1))


def to_queries(rows: Rows, columns: Array, center: Array) -> Queries:
    """``define_queries`` in C, in the float width of ``columns`` and ``center``."""
    points, lengths = _core.to_points(dense(vectors_of(np, rows), center.dtype), columns, center)
    if rows.logits is None:
        return Queries(points)
    return Queries(points, _core.to_summaries(dense(rows.logits, center.dtype), lengths))


def own_margins(queries: Queries, codes: Array) -> Array | None:
    """The best class's lead over the runner-up, negated where that class is not the row's own."""
    if queries.summaries is None:
        return None
    best, margins = queries.summaries[:, :2].T
    lengths = np.exp(queries.points[:, -1].astype(FLOAT64) / LENGTH_WEIGHT)
    return np.where(best == codes, margins, -margins) * lengths


def moved_queries(queries: Queries, strays: Strays, step: float) -> Queries:
    """What mixing the rows' features and logits would make of their points and summaries."""
    points = strays.moved(queries.points, step)
    shrinkage = np.hypot(np.linalg.norm(points[:, :-1], axis=1, keepdims=True), SHORTEST)
    points[:, :-1] /= shrinkage
    points[:, -1:] += LENGTH_WEIGHT * np.log(shrinkage)
    if queries.summaries is None:
        return Queries(points)
    summaries = queries.summaries[strays.own]
    summaries[:, 1:] *= np.array([1 - 2 * step, 1 - strays.share(step)]) / shrinkage
    return Queries(points, summaries)
