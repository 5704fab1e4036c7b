"""Fits the class means and the whitening, and stores a sample's rows in that space."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from .._arrays import FLOAT32, FLOAT64, Array, dense
from .._math.statistics import ClassStatistics
from .sample import Sample, residuals
from .whitening import Whitening, main_axes

MOST_AXES = 128
# Each variance is raised by this share of their mean, and by more where rows are few for the width.
FLOOR, FEW_ROWS_FLOOR = 0.03, 8.0


def _scatter(sample: Sample, codes: Array, means: Array) -> tuple[Callable[[Array], Array], float]:
    """The scatter of all rows about their class means, as a product with it, and its trace."""
    points, rest = sample.queries.points, sample.rest
    width, blocks = means.shape[1], partial(residuals, points, codes, means)
    if rest is None and width > max(len(points) / 8, 256):  # the matrix would outweigh the rows

        def times(basis: Array) -> Array:
            narrow, product = dense(basis, FLOAT32), np.zeros(basis.shape)
            for _, block in blocks():
                product += block.T @ (block @ narrow)
            return product

        return times, sum(float(np.vdot(block, block)) for _, block in blocks())
    scatter = np.zeros((width, width))
    if rest is not None:
        gaps = (rest.means - means) * np.sqrt(rest.counts)[:, None]
        scatter += rest.scatter + gaps.T @ gaps
    for _, block in blocks():
        scatter += block.T @ block
    return scatter.__matmul__, float(np.trace(scatter))


def fit_geometry(sample: Sample, kept: Array, distinct_share: float) -> dict[str, Any]:
    """From the ``kept`` rows and those that are not stored. Some share may be near copies."""
    codes, width = np.where(kept, sample.codes, -1), sample.queries.points.shape[1]
    statistics = ClassStatistics.of(sample.queries.points, codes, sample.classes)
    if sample.rest is not None:
        statistics = statistics.merge(sample.rest._replace(scatter=None, spread="none"))
    counts, n = statistics.counts, int(statistics.counts.sum())
    center = dense(statistics.mean, FLOAT32)
    means, freedom = statistics.means - center, max(n - sample.classes, 1)

    # With few rows, more axes would be noise and would take more room than the rows.
    rank = min(width, MOST_AXES, max(len(codes) // 16, 16))
    times, trace = _scatter(sample, codes, statistics.means)
    variances, axes = main_axes(times, width, rank)
    others = max(trace - variances.sum(), 0) / (width - rank) if width > rank else variances[-1]
    variances = np.append(variances, others) / freedom

    between = float(counts @ np.einsum("ij,ij->i", means, means)) / n
    # The lower limit keeps rows within half precision. Lone rows have no variance at all.
    usual = max(trace / freedom, 1e-4 * between) if trace > 1e-14 * n else between
    usual = (usual if usual > 1e-14 else 1.0) / width
    floor = FLOOR + FEW_ROWS_FLOOR * width / (n * distinct_share)
    gains = np.sqrt((1 + floor) / (variances + floor * usual))
    whitening = Whitening(center, dense(axes, FLOAT32), gains)

    white_means = whitening.scale(means)
    within = variances[:-1] @ gains[:-1] ** 2 + (width - rank) * variances[-1] * gains[-1] ** 2
    spread = within + counts @ np.einsum("ij,ij->i", white_means, white_means, dtype=FLOAT64) / n
    arrays = {
        "columns": sample.columns,
        "counts": counts,
        "means": dense(means, FLOAT32),
        "spread": max(float(spread), 1e-3),  # the mean squared length of the whitened points
    }
    if sample.examples is not None:
        arrays["examples"] = whitening.to_rows(sample.examples)
    return arrays | whitening._asdict()


def store_rows(sample: Sample, whitening: Whitening, kept: Array) -> dict[str, Array]:
    places = np.flatnonzero(kept)
    arrays: dict[str, Array] = {
        "rows": whitening.to_rows(sample.queries.points, places),
        "starts": np.searchsorted(sample.codes[places], np.arange(sample.classes + 1)),
    }
    if sample.queries.summaries is not None:
        arrays["summaries"] = sample.queries.summaries[places]
    return arrays
