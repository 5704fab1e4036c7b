"""Even samples of rows. They are not random, so a fit does not depend on a generator."""

import numpy as np

from .._arrays import INDEX, Array

GOLDEN = (5**0.5 - 1) / 2


def golden_fractions(steps: Array) -> Array:
    """Fractions in [0, 1) that spread evenly over any run or period of the ``steps``."""
    return steps * GOLDEN % 1


def spread_sample(n: int, most: int) -> Array:
    """At most ``most`` sorted row numbers, spread so that no period in the data biases them."""
    if n <= most:
        return np.arange(n)
    edges = np.arange(most + 1) * n // most
    return edges[:-1] + (golden_fractions(np.arange(most)) * np.diff(edges)).astype(INDEX)


def known_sample(codes: Array, most: int) -> Array:
    """``spread_sample`` among the rows whose code is not negative."""
    known = np.flatnonzero(codes >= 0)
    return known[spread_sample(len(known), most)]
