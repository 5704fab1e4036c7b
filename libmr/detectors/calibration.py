"""The score under which a given share of known rows falls."""

import math

import numpy as np

from .._arrays import Array
from ..errors import FitError
from ..fitting import fit_low

# Short, because the lowest scores of a real network follow a law of their own.
TAILSIZE = 9


def rejection_threshold(scores: Array, rate: float) -> float:
    n = len(scores)
    # A new row falls under the k-th least of n scores with probability k / (n + 1).
    rank = min(math.floor(rate * (n + 1) + 1e-9), n)
    if rank >= 1:
        return float(np.partition(scores, rank - 1)[rank - 1])

    lowest = np.unique(scores)[: TAILSIZE + 1]
    if len(lowest) <= TAILSIZE:
        raise FitError(
            f"reject={rate} needs {math.ceil(1 / rate) - 1} rows, or {TAILSIZE + 1} distinct "
            f"scores to extrapolate from, but X has {n} rows with {len(lowest)}; pass more rows"
        )
    # Shifted so that t is how far a score lies under the first one outside the tail.
    fit = fit_low(lowest, TAILSIZE, translate=lowest[-1] - lowest[-2])
    odds_to_cover = (TAILSIZE + 1) / (n + 1) / rate
    # A known tail would need the hazard log(odds_to_cover). One scale estimated from m values
    # needs exactly m * (odds ** (1 / m) - 1); with the shape too, each value counts half.
    m = TAILSIZE / 2
    hazard = m * math.expm1(math.log(odds_to_cover) / m)
    return float(min(lowest[-1] - fit.scale * hazard ** (1 / fit.shape), lowest[0]))
