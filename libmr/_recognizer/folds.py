"""Splits a sample into folds, so that each held-out row meets the others as a new row would."""

from typing import NamedTuple

import numpy as np

from .._arrays import INDEX, Array
from .sample import Sample, class_spans
from .tables import MOST_SEARCHED

FOLDS = 5
# Up to this many rows count as near copies of a row if they are twice as near as all the rest.
MOST_COPIES = 31


class Folds(NamedTuple):
    numbers: Array  # each row's fold, or -1 if it is never held out
    distinct_share: float


def _originals(points: Array) -> Array:
    """For each row of a class, the first of its near copies, as augmentation makes them."""
    n, count = len(points), min(MOST_COPIES + 1, (len(points) + 1) // 2)
    originals = np.arange(n)
    if count < 2:
        return originals
    points = points - points.mean(axis=0)
    squares = np.einsum("ij,ij->i", points, points)
    for first in range(0, n, 128):
        own = slice(first, first + 128)
        squared = squares[own, None] + squares - 2 * points[own] @ points.T
        # Under this, float32 cannot tell distances apart.
        squared = np.maximum(squared, 1e-5 * squares.mean())
        nearest = np.sort(squared)[:, : count + 1]
        radii = (nearest[:, :-1] * (4 * nearest[:, :-1] < nearest[:, 1:])).max(axis=1)
        originals[own] = np.where(
            radii > 0, (squared <= radii[:, None]).argmax(axis=1), originals[own]
        )
    originals = np.minimum(originals, np.arange(n))
    while (originals[originals] != originals).any():
        originals = originals[originals]
    return originals


def make_folds(sample: Sample) -> Folds:
    """Near copies share a fold. A class whose rows are all one is never held out."""
    numbers, groups, examined = np.full(len(sample.codes), -1, INDEX), 0, 0
    for span in class_spans(sample.codes):
        # Enough to leave a full search after a fold is taken out.
        span = slice(span.start, min(span.stop, span.start + MOST_SEARCHED * FOLDS // (FOLDS - 1)))
        firsts, group = np.unique(_originals(sample.queries.points[span]), return_inverse=True)
        if len(firsts) > 1:
            numbers[span] = (groups + group) % FOLDS
        groups, examined = groups + len(firsts), examined + len(group)
    return Folds(numbers, groups / examined)
