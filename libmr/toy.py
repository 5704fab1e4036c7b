"""Made-up activations, so that every example runs as it stands."""

from typing import NamedTuple

import numpy as np

from ._arrays import Array, as_count, as_number


class Activations(NamedTuple):
    logits: Array
    labels: Array
    features: Array


def toy_activations(n: int = 600, *, unknown: float = 0.0, seed: int = 0) -> Activations:
    """``(logits, labels, features)`` of shapes (n, 3), (n,) and (n, 8), from a linear classifier.

    The three classes are Gaussian clusters. About the share ``unknown`` of the rows comes from
    other clusters, with the label -1. Every ``seed`` draws from the same clusters.

    >>> libmr.toy_activations(5).labels.tolist()
    [0, 1, 2, 0, 1]
    """
    rng, n = np.random.default_rng(seed), as_count(n, "n", 0)
    classes, strange = np.arange(n) % 3, rng.random(n) < as_number(unknown, "unknown", 0, 1)
    centers = 6 * np.eye(8)[classes]
    centers[strange] = (centers + np.roll(centers, 4, axis=1))[strange] / 1.5
    features = centers + rng.normal(size=(n, 8))
    return Activations(features[:, :3].copy(), np.where(strange, -1, classes), features)
