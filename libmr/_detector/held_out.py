"""Estimates a detector's default threshold from training rows that are scored as if new."""

import numpy as np

from .._arrays import INDEX, Array

DEFAULT_REJECTION = 0.05


def spread_sample(n: int, most: int) -> Array:
    """At most ``most`` sorted row numbers, spread so that no period in the data biases them."""
    if n <= most:
        return np.arange(n)
    golden = (np.sqrt(5) - 1) / 2
    edges = np.arange(most + 1) * n // most
    return edges[:-1] + (np.arange(most) * golden % 1 * np.diff(edges)).astype(INDEX)


def held_out_threshold(scores: Array, class_sizes: Array, rate: float = DEFAULT_REJECTION) -> float:
    """The score under which the share ``rate`` lies. ``class_sizes`` has one for each row.

    New rows may come in the training data's proportions or evenly over the classes, so each
    class counts by the root of its size, which is halfway.
    """
    order = np.argsort(scores)
    weights = np.cumsum(class_sizes[order] ** -0.5)
    return float(scores[order[np.searchsorted(weights, rate * weights[-1])]])
