"""Turns values beyond a tail into false-alarm rates, and back.

A new value reaches the tail with probability ``tailsize / sample_size``. If the Weibull were
known, it would then pass ``x`` with probability ``exp(-H)``, where ``H`` is the hazard between
``small_score`` and ``x``. But the Weibull is estimated, and a fit that falls short adds more
false alarms than one that overshoots saves. So ``H`` is discounted to ``a * asinh(H / a)``,
which is ``H`` near the data and grows ever more slowly beyond it.
"""

import math

import numpy as np

from . import _scoring
from ._arrays import Array
from ._record import EXCESS, SAMPLE_SIZE, SCALE, SHAPE, SIGN, SMALL, STATUS, TAILSIZE, TRANSLATE


def tail_probability(fits: Array, x: Array) -> Array:
    """Broadcasts float64 values against records."""
    hazard = -_scoring.score(_scoring.LOGSF, fits, None, x, None)
    with np.errstate(all="ignore"):
        beyond = np.maximum(hazard - _hazard_at_start(fits), 0)
        probability = _share(fits) * np.exp(-discounted(beyond, fits))
    return np.where(fits[..., SIGN] * x < fits[..., SMALL], 1.0, probability)


def threshold(fits: Array, rate: Array) -> Array:
    """The inverse of ``tail_probability``."""
    with np.errstate(all="ignore"):
        trusted = _trusted_hazard(fits)
        log_odds = np.log(_share(fits)) - np.log(rate)
        _check_rate(fits, rate, log_odds)
        hazard = _hazard_at_start(fits) + trusted * np.sinh(np.maximum(log_odds, 0) / trusted)
        # Measured from t = scale, which keeps its digits when translate is large.
        excess = fits[..., EXCESS] + fits[..., SCALE] * np.expm1(np.log(hazard) / fits[..., SHAPE])
    return fits[..., SIGN] * (fits[..., SMALL] + np.maximum(excess, 0))


def discounted(hazard: Array, fits: Array) -> Array:
    """The hazard that is left after allowing for the fit's own error."""
    trusted = _trusted_hazard(fits)
    return trusted * np.arcsinh(hazard / trusted)


def require_sample_size(fits: Array) -> None:
    if np.any((fits[..., SAMPLE_SIZE] * fits[..., TAILSIZE] == 0) & (fits[..., STATUS] == 0)):
        raise ValueError(
            "this fit does not know how many values it saw, because it was saved by libmr 1.0 "
            "or as an MR, or was built from parameters; fit the values again, or give tailsize "
            "and sample_size to Weibull(...)"
        )


def _share(fits: Array) -> Array:
    return np.where(fits[..., STATUS] == 0, fits[..., TAILSIZE] / fits[..., SAMPLE_SIZE], np.nan)


def _hazard_at_start(fits: Array) -> Array:
    return np.exp(-fits[..., SHAPE] * np.log1p(fits[..., EXCESS] / fits[..., TRANSLATE]))


def _trusted_hazard(fits: Array) -> Array:
    """The ``a`` above. It grows with the root of the values left after fitting three parameters.

    The factor is empirical: benchmarks/false_alarms.py measures the rates that it gives.
    """
    return np.sqrt(0.8 * np.maximum(fits[..., TAILSIZE] - 3, 1))


def _check_rate(fits: Array, rate: Array, log_odds: Array) -> None:
    outside = ~((rate >= 0) & (rate <= 1))
    if outside.any():
        raise ValueError(f"rate must be in [0, 1], not {rate[outside].flat[0]}")
    too_high = log_odds < -1e-7  # a float32 rate may round to just over the share
    if too_high.any():
        asked, tailsize, size = (
            np.broadcast_to(array, too_high.shape)[too_high].flat[0]
            for array in (rate, fits[..., TAILSIZE], fits[..., SAMPLE_SIZE])
        )
        raise ValueError(
            f"rate={asked:g} is above the tail's share of the values, {tailsize:,.0f} of "
            f"{size:,.0f}; lengthen the tail to a tailsize of {math.ceil(asked * size):,} or more"
        )
