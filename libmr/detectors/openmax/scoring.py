"""OpenMax's Algorithm 2: its definition on the array API, and the kernel that follows it."""

import math
from typing import Any, NamedTuple

import numpy as np

from ... import _core
from ..._arrays import FLOAT32, FLOAT64, Array, result_type
from ..._detector.contract import Assessment, Kernel, State
from ..._detector.rows import Rows, in_one_width, widened
from ..._math import Namespace, Tensor
from ..._math.hazard import hazard, log_hazard
from ..._math.indexing import one_hot, pick, positions, top_k
from ..._math.ranges import LEAST_VALUE
from ..._math.softmax import log_odds, logsumexp, pool_crops
from ..._math.vectors import lengths, squared_distances, unit_length

# A logit of probability 0 that is still safe to subtract from.
NO_CHANCE = -1e30


class Revision(NamedTuple):
    logits: Tensor  # (n, C + 1), with unknown last
    top_class: Tensor  # the classifier's
    top_hazard: Tensor  # of the distance to that class's mean


def _levels(xp: Namespace, logits: Tensor, alpha: int) -> Tensor:
    """The mean of each row's logits of ranks 2 to alpha, weighted by alpha - 1 down to 1."""
    top = top_k(xp, logits, alpha)[0]
    weights = xp.astype(alpha - positions(xp, alpha, logits), logits.dtype)
    gaps = xp.sum((top - top[:, :1]) * weights, axis=1)
    return top[:, 0] + gaps * (2 / (alpha * (alpha - 1)))


def _distances(xp: Namespace, vectors: Tensor, units: Tensor, means: Tensor, mix: Tensor) -> Tensor:
    """From each row to its own mean. A zero vector is at cosine distance 1 from all."""
    directions = unit_length(xp, means)
    either_zero = (squared_distances(xp, units) == 0) | (squared_distances(xp, directions) == 0)
    cosine = xp.where(either_zero, 1.0, squared_distances(xp, units - directions) / 2)
    return mix[0] * lengths(xp, vectors - means) + mix[1] * cosine


def revise(xp: Namespace, state: State, rows: Rows) -> Revision:
    """Each crop is revised as a row of its own, against its own means, and then they are pooled."""
    crops, classes, width = state["means"].shape
    alpha = state["rank_weights"].shape[0]
    ranked = top_k(xp, pool_crops(xp, rows.logits), alpha)[1]
    logits = xp.reshape(rows.logits, (-1, classes))
    logits = logits - (
        _levels(xp, logits, alpha)[:, None] if state["levelled"] else state["offset"]
    )
    vectors = logits if rows.features is None else xp.reshape(rows.features, (-1, width))
    units, means = unit_length(xp, vectors), xp.reshape(state["means"], (-1, width))

    revised, lost, hazards = logits, [], []
    for rank in range(alpha):
        own = xp.reshape(ranked[:, rank, None] + classes * positions(xp, crops, ranked), (-1,))
        far = _distances(xp, vectors, units, xp.take(means, own, axis=0), state["distance_weights"])
        hazards.append(hazard(xp, log_hazard(xp, far, xp.take(state["terms"], own, axis=1))))
        weight, logit = state["rank_weights"][rank], pick(xp, logits, own % classes)
        moved = weight * -xp.expm1(-hazards[-1])
        if state["revise_probabilities"]:
            kept = logit + xp.where(weight == 1, -hazards[-1], xp.log1p(-moved))
            lost.append(xp.where(moved > 0, logit + xp.log(moved), NO_CHANCE))
        else:
            kept = logit * (1 - moved)
            lost.append(logit * moved)
        revised = xp.where(one_hot(xp, own % classes, classes), kept[:, None], revised)

    shares = xp.stack(lost, axis=1)
    unknown = logsumexp(xp, shares) if state["revise_probabilities"] else xp.sum(shares, axis=1)
    revised = xp.concat([revised, unknown[:, None]], axis=1)
    if crops > 1:
        revised = pool_crops(xp, xp.reshape(revised, (-1, crops, classes + 1)))
    return Revision(revised, ranked[:, 0], xp.mean(xp.reshape(hazards[0], (-1, crops)), axis=1))


def assess(xp: Namespace, state: State, rows: Rows) -> Assessment:
    logits, top_class, top_hazard = revise(xp, state, rows)
    best = top_class if state["levelled"] else xp.argmax(logits[:, :-1], axis=1)
    scores = log_odds(xp, logits, best)
    if state["levelled"]:
        scores = scores - xp.log1p(top_hazard)
    return Assessment(best, scores, logits[:, -1] > pick(xp, logits, best))


def mean_lengths(means: Array) -> Array:
    norms = np.sqrt(np.einsum("...i,...i->...", means, means))
    return np.where(norms < LEAST_VALUE, 0.0, norms)


class OpenMaxKernel(Kernel):
    checks_rows = True
    float_type = staticmethod(result_type)

    def __init__(self, state: State) -> None:
        means = state["means"][0]
        norms = mean_lengths(means)
        rest: tuple[Any, ...] = (
            norms,
            tuple(state["distance_weights"].tolist()),
            state["fits"][0],
            state["rank_weights"],
            bool(state["revise_probabilities"]),
            bool(state["levelled"]),
            float(state["offset"]),
        )
        self.revisions = {FLOAT64: (means, *rest)}
        in_range = ((norms == 0) | ((norms > 1e-10) & (norms < 1e14))).all()
        if in_range and math.fabs(state["offset"]) < 1e4:
            self.revisions[FLOAT32] = (means.astype(FLOAT32), *rest)

    def assess(self, rows: Rows, proba: Array | None) -> Assessment | None:
        if rows.logits.ndim > 2:
            return None
        rows = in_one_width(rows)
        if rows.logits.dtype not in self.revisions:
            rows = widened(rows)
        found = _core.openmax(rows.logits, proba, rows.features, self.revisions[rows.logits.dtype])
        return found and Assessment(*found)
