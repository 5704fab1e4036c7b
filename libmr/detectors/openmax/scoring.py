"""OpenMax's Algorithm 2: its definition on the array API, and the kernel that follows it."""

import math
from typing import NamedTuple

import numpy as np

from ... import _core
from ..._arrays import FLOAT32, FLOAT64, Array, dense, result_type
from ..._detector.contract import Assessment, Kernel, State
from ..._detector.logits import MASK_LEVEL
from ..._detector.rows import Rows, in_one_width, widened
from ..._math import Namespace, Tensor
from ..._math.hazard import hazard, log_hazard
from ..._math.indexing import one_hot, pick, positions, top_k
from ..._math.ranges import LEAST_VALUE
from ..._math.softmax import LEAST_PROBABILITY, log_odds, logsumexp, pool_crops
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


def assess(xp: Namespace, revision: Revision, levelled: bool) -> Assessment:
    logits, top_class, top_hazard = revision
    best = top_class if levelled else xp.argmax(logits[:, :-1], axis=1)
    scores = log_odds(xp, logits, best)
    if levelled:
        scores = scores - xp.log1p(top_hazard)
    return Assessment(best, scores, logits[:, -1] > pick(xp, logits, best))


def mean_lengths(means: Array) -> Array:
    norms = np.sqrt(np.einsum("...i,...i->...", means, means))
    return np.where(norms < LEAST_VALUE, 0.0, norms)


class OpenMaxKernel(Kernel):
    checks_rows = True
    float_type = staticmethod(result_type)

    def __init__(self, state: State) -> None:
        means, self.levelled = state["means"], bool(state["levelled"])
        norms, mix = mean_lengths(means), tuple(state["distance_weights"].tolist())
        rule = state["rank_weights"], bool(state["revise_probabilities"]), self.levelled
        widths = [FLOAT64]
        in_range = ((norms == 0) | ((norms > 1e-10) & (norms < 1e14))).all()
        if len(means) == 1 and in_range and math.fabs(state["offset"]) < 1e4:
            widths.append(FLOAT32)
        # For each float width and each crop, the `revision` of _core.openmax.
        self.revisions = {
            dtype: [
                (dense(own, dtype), own_norms, mix, fits, *rule, float(state["offset"]))
                for own, own_norms, fits in zip(means, norms, state["fits"])
            ]
            for dtype in widths
        }

    def assess(self, rows: Rows, proba: Array | None) -> Assessment | None:
        if rows.logits.ndim > 2:
            return self._assess_crops(widened(rows), proba)
        rows = in_one_width(rows)
        if rows.logits.dtype not in self.revisions:
            rows = widened(rows)
        revision = self.revisions[rows.logits.dtype][0]
        found = _core.openmax(rows.logits, proba, rows.features, revision)
        return found and Assessment(*found)

    def _assess_crops(self, rows: Rows, proba: Array | None) -> Assessment | None:
        n, crops, classes = rows.logits.shape
        if not _core.rows_in_range(rows.logits, -MASK_LEVEL):
            return None
        ranking = pool_crops(np, rows.logits)
        pooled, one, hazards = (
            np.zeros((n, classes + 1)),
            np.empty((n, classes + 1)),
            np.empty((crops, n)),
        )
        for crop, revision in enumerate(self.revisions[FLOAT64]):
            logits = dense(rows.logits[:, crop], FLOAT64)
            features = None if rows.features is None else dense(rows.features[:, crop], FLOAT64)
            if not _core.openmax(logits, one, features, revision, ranking, hazards[crop]):
                return None
            pooled += one
        pooled /= crops
        if pooled[:, :-1].min() < LEAST_PROBABILITY:
            return None
        if proba is not None:
            proba[...] = pooled
        revised = np.log(np.maximum(pooled, 1e-320))
        return assess(
            np, Revision(revised, ranking.argmax(axis=1), hazards.mean(axis=0)), self.levelled
        )
