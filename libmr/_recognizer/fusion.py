"""From kinds of evidence to one score: a weighted sum of their Weibull log hazards.

The log hazard ``log(-log(1 - W))`` stays in order where the W-score rounds to 0 or 1.
"""

from typing import NamedTuple

import numpy as np

from .._arrays import Array
from .._detector.contract import State
from .._math import Namespace, Tensor
from .._math.softmax import softplus
from .._record import SCALE, SHAPE, SMALL, STATUS, TRANSLATE
from ..fitting import fit_high
from ..weibull import Weibull


class Weight(NamedTuple):
    """A kind adds ``linear * h + hinged * softplus(sharpness * (h - knee)) / sharpness``.

    Under its knee a kind says little, so that it cannot overrule the others by being very sure.
    """

    linear: float
    hinged: float = 0.0
    sharpness: float = 1.0
    knee: float = 0.0


def _floored(weight: float) -> Weight:
    return Weight(0.02 * weight, 0.98 * weight, 2.0, -4.0)


# Chosen on twelve networks; docs/recognizers.md has the method.
WITH_LOGITS = {
    "hull": Weight(0.0, 0.58),
    "distance": _floored(0.07),
    "direction": _floored(0.05),
    "doubt": _floored(0.23),
    "weak_lead": _floored(0.07),
}
WITHOUT_LOGITS = {
    "hull": Weight(0.0, 0.5),
    "distance": _floored(0.14),
    "direction": _floored(0.14),
    "ambiguity": _floored(0.22),
}
EXAMPLE_KIND = "like_unknowns"


def example_weight(count: int) -> Weight:
    """A few examples speak only for rows that are very like them."""
    return Weight(0.0, 0.72, 2.0, 0.6 + 1.5 / (1 + count / 7))


def fit_weibulls(evidence: Array) -> Array:
    """A fit's record for each column of held-out evidence."""
    fits = fit_high(evidence, 1.0, axis=0, errors="nan")._records
    # Evidence that varies only by rounding says nothing until it moves by about 1.
    rounding = np.ptp(evidence, axis=0) <= 1e-4 * np.abs(evidence).max(axis=0)
    flat = (fits[:, STATUS] != 0) | rounding
    return np.where(flat[:, None], Weibull(1.0, 1.0, evidence.min(axis=0))._records, fits)


def fusion_table(fits: Array, weights: Array) -> Array:
    """(kinds, 8): ``struct fusion`` of csrc/kernels.h."""
    log_scales = np.log(fits[:, SCALE] / fits[:, TRANSLATE])
    return np.column_stack(
        [fits[:, SMALL], fits[:, TRANSLATE], log_scales, fits[:, SHAPE], weights]
    )


def log_hazards(xp: Namespace, table: Tensor, evidence: Tensor) -> Tensor:
    """Under the least value that a fit saw, the curve is mirrored, so that it stays finite."""
    shifted = (evidence - table[:, 0]) / table[:, 1]
    return table[:, 3] * (xp.sign(shifted) * xp.log1p(xp.abs(shifted)) - table[:, 2])


def fuse(xp: Namespace, table: Tensor, evidence: Tensor) -> Tensor:
    hazards, sharpness = log_hazards(xp, table, evidence), table[:, 6]
    hinges = softplus(xp, sharpness * (hazards - table[:, 7])) / sharpness
    return -xp.sum(table[:, 4] * hazards + table[:, 5] * hinges, axis=1)


def probabilities(xp: Namespace, state: State, logits: Tensor, scores: Tensor) -> Tensor:
    """Unknown joins the softmax, and overtakes the best class at the default threshold."""
    unknown = (state["threshold"] - scores) / state["softness"]
    joined = xp.concat([logits - xp.max(logits, axis=1, keepdims=True), unknown[:, None]], axis=1)
    odds = xp.exp(joined - xp.max(joined, axis=1, keepdims=True))
    return odds / xp.sum(odds, axis=1, keepdims=True)
