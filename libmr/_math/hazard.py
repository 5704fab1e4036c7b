"""A Weibull's log hazard ``log(-log(1 - W))``, which stays in order where W rounds to 0 or 1."""

import numpy as np

from .._arrays import Array
from .._record import EXCESS, SCALE, SHAPE, SIGN, SMALL
from . import Namespace, Tensor

# Outside the support the hazard is 0. There the log hazard gives way to this times
# t / scale - 1, which lies under all others and keeps far values in order.
OUTSIDE = 1e20
# W is 1 long before this, and float32 still holds the hazard.
LARGEST_LOG_HAZARD = 69.07755278982137  # log(1e30)


def hazard_terms(fits: Array) -> Array:
    """From fit records (..., fields), the terms (3, ...) that ``log_hazard`` takes.

    They are the intercept and slope of ``t / scale - 1`` in ``x``, and the shape. In this form
    float32 keeps its digits whatever the translate.
    """
    scale = fits[..., SCALE]
    intercept = -(fits[..., SMALL] + fits[..., EXCESS]) / scale
    return np.array([intercept, fits[..., SIGN] / scale, fits[..., SHAPE]])


def log_hazard(xp: Namespace, x: Tensor, terms: Tensor) -> Tensor:
    offset = terms[0, ...] + terms[1, ...] * x
    inside = offset > -1
    within = terms[2, ...] * xp.log1p(xp.where(inside, offset, 0.0))
    return xp.where(inside, xp.clip(within, -OUTSIDE, None), OUTSIDE * xp.clip(offset, -1e18, 0.0))


def hazard(xp: Namespace, log_hazards: Tensor) -> Tensor:
    """``-log(1 - W)``, kept finite."""
    return xp.exp(xp.clip(log_hazards, -750.0, LARGEST_LOG_HAZARD))


def w_score(xp: Namespace, log_hazards: Tensor) -> Tensor:
    return 0 - xp.expm1(-hazard(xp, log_hazards))
