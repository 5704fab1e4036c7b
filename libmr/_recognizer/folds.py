"""Splits a sample into folds, so that each held-out row meets the others as a new row would."""

import math
from typing import NamedTuple

import numpy as np

from .._arrays import INDEX, Array
from .sample import Sample, class_spans, ranks_in_class
from .tables import MOST_SEARCHED

FOLDS = 5
# More near rows than this may be a cluster in their own right, and need a wider gap around them.
FEW_COPIES = 31


class Folds(NamedTuple):
    numbers: Array  # each row's fold, or -1 if it is never held out
    examined: Array  # whether its near copies were looked for
    distinct_share: float


def _least_gaps(log_distances: Array) -> Array:
    """For each rank of neighbour, the step to the next that marks the end of a row's copies."""
    steps = np.diff(log_distances[:, 1:]).mean(axis=0)
    ranks = np.arange(1, len(steps) + 1)
    # Without copies, a step is about 1 / (rank * dimension). In many dimensions, all are small.
    usual = np.median((steps * ranks)[:FEW_COPIES])
    gap = np.clip(4 * usual, math.log(1.25), math.log(2))
    return np.where(ranks <= FEW_COPIES, gap, math.log(4))


def _originals(points: Array) -> Array:
    """For each row of a class, the first of its near copies, as augmentation makes them.

    Rows count as copies of one if they are all much nearer to it than the rest are.
    """
    n = len(points)
    if n < 3:
        return np.arange(n)
    points = points - points.mean(axis=0)
    squares = np.einsum("ij,ij->i", points, points)
    originals, gaps = np.arange(n), None
    for first in range(0, n, 64):
        own = slice(first, first + 64)
        squared = squares[own, None] + squares - 2 * points[own] @ points.T
        # Under this, float32 cannot tell distances apart.
        squared = np.maximum(squared, 1e-5 * squares.mean() + 1e-30)
        nearest = np.sort(squared)[:, : (n + 3) // 2]
        log_distances = np.log(nearest) / 2
        gaps = _least_gaps(log_distances) if gaps is None else gaps
        radii = (nearest[:, 1:-1] * (np.diff(log_distances[:, 1:]) > gaps)).max(axis=1)
        firsts = (squared <= radii[:, None]).argmax(axis=1)
        originals[own] = np.where(radii > 0, np.minimum(firsts, originals[own]), originals[own])
    while (originals[originals] != originals).any():
        originals = originals[originals]
    return originals


def make_folds(sample: Sample) -> Folds:
    """Near copies share a fold. A class whose rows are all one is never held out."""
    numbers, groups = np.full(len(sample.codes), -1, INDEX), 0
    # Enough of each class to leave a full search after a fold is taken out.
    examined = ranks_in_class(sample.codes) < MOST_SEARCHED * FOLDS // (FOLDS - 1)
    for span in class_spans(sample.codes):
        span = slice(span.start, span.start + np.count_nonzero(examined[span]))
        firsts, group = np.unique(_originals(sample.queries.points[span]), return_inverse=True)
        if len(firsts) > 1:
            numbers[span] = (groups + group) % FOLDS
        groups += len(firsts)
    return Folds(numbers, examined, groups / np.count_nonzero(examined))
