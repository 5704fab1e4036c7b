"""Estimates a detector's default threshold from training rows that are scored as if new."""

import math

import numpy as np

from .._arrays import Array

DEFAULT_REJECTION = 0.05


def held_out_threshold(scores: Array, class_sizes: Array, drawn: Array, rate: float) -> float:
    """The score under which the share ``rate`` of new rows lies.

    For each score, ``class_sizes`` has the size of its class, and ``drawn`` how many rows of that
    class were scored. Only proportions matter, so for an even sample the two are the same.
    """
    # New rows may come in the training data's proportions or evenly over the classes, so each
    # class counts by the root of its size, which is halfway.
    order = np.argsort(scores)
    weights = (np.sqrt(class_sizes) / drawn)[order]
    # A new row falls under the k-th least of n scores with probability k / (n + 1).
    ranks = (np.cumsum(weights) - weights / 2) / weights.mean() + 0.5
    wanted = rate * (len(scores) + 1)
    if wanted >= ranks[0]:
        return float(np.interp(wanted, ranks, scores[order]))
    # Under the least score, the tail is taken to be exponential.
    return float(scores.min() - scores.std() / 2 * math.log(ranks[0] / wanted))
