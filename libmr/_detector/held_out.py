"""Estimates a detector's default threshold from training rows that are scored as if new."""

from collections.abc import Callable

import numpy as np

from .._arrays import Array
from .._math.sampling import spread_sample
from .rows import Rows

DEFAULT_REJECTION = 0.05


def held_out_threshold(scores: Array, class_sizes: Array, rate: float = DEFAULT_REJECTION) -> float:
    """The score under which the share ``rate`` lies. ``class_sizes`` has one for each row.

    New rows may come in the training data's proportions or evenly over the classes, so each
    class counts by the root of its size, which is halfway.
    """
    order = np.argsort(scores)
    weights = np.cumsum(class_sizes[order] ** -0.5)
    return float(scores[order[np.searchsorted(weights, rate * weights[-1])]])


def allow_for_collapse(
    threshold: float, score: Callable[[Rows], Array], rows: Rows, codes: Array
) -> float:
    """The threshold, lowered if the classifier has memorised these known training rows.

    Label smoothing and long training collapse each class's training rows to a point, while new
    rows still lie on the way to other classes. If a step of an eighth towards another class is
    rejected, the threshold moves to a step of a quarter.
    """
    own = spread_sample(len(codes), 128)
    # The classes may come in turn or in runs, and these partners suit both.
    other = (own + len(codes) // 2 + np.arange(len(own)) % 7) % len(codes)
    own, other = (part[codes[own] != codes[other]] for part in (own, other))

    def median_score(step: float) -> float:
        mixed = [None if p is None else p[own] + step * (p[other] - p[own]) for p in rows]
        return float(np.median(score(Rows(*mixed))))

    if not len(own) or (near := median_score(1 / 8)) >= threshold:
        return threshold
    return min(near, median_score(1 / 4))
