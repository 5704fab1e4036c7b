"""The score under which a given share of known rows falls."""

import math

import numpy as np

from .._arrays import Array
from ..errors import FitError
from ..fitting import fit_low

FEWEST_ROWS = 10


def rejection_threshold(scores: Array, rate: float) -> float:
    n = len(scores)
    if n < FEWEST_ROWS:
        raise ValueError(f"calibrate needs at least {FEWEST_ROWS} rows, but X has {n}")
    # A new row falls under the k-th least of n scores with probability k / (n + 1).
    rank = min(math.floor(rate * (n + 1) + 1e-9), n)
    if rank >= 1:
        return float(np.partition(scores, rank - 1)[rank - 1])

    tailsize = max(min(n // 2, 100), FEWEST_ROWS)
    tail = np.sort(np.partition(scores, tailsize - 1)[:tailsize])
    try:
        fit = fit_low(tail, tailsize, translate=(tail[-1] - tail[0]) / tailsize or 1.0)
    except FitError:
        raise FitError(
            f"reject={rate} lies beyond {n} rows, and their {tailsize} lowest scores are equal; "
            f"pass at least {math.ceil(1 / rate)} rows"
        ) from None
    beyond = fit.inv(1 - max(rate * (n + 1) / tailsize, 1e-16))
    return float(min(beyond, tail[0]))
