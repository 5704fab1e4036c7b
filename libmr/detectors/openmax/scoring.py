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
from ..._math.hazard import hazard, hazard_terms, log_hazard
from ..._math.indexing import pick, positions, put_in_rows, take_rows, top_k
from ..._math.ranges import LEAST_VALUE
from ..._math.softmax import LEAST_PROBABILITY, log_odds, logsumexp, pool_crops
from ..._math.vectors import ratio, squared_distances, unit_length

# A logit of probability 0 that is still safe to subtract from.
NO_CHANCE = -1e30


class Revision(NamedTuple):
    logits: Tensor  # (n, C + 1), with unknown last
    top_class: Tensor  # the classifier's
    top_hazard: Tensor  # of the distance to that class's mean


def _levels(xp: Namespace, top: Tensor) -> Tensor:
    """The mean of each row's ``top`` logits of ranks 2 to alpha, weighted alpha - 1 down to 1."""
    alpha = top.shape[1]
    weights = xp.astype(alpha - positions(xp, alpha, top), top.dtype)
    gaps = xp.sum((top - top[:, :1]) * weights, axis=1, keepdims=True)
    return top[:, :1] + gaps * (2 / (alpha * (alpha - 1)))


def derive_state(state: State) -> State:
    """The crops' classes go in one flat list."""
    means = state["means"].reshape(-1, state["means"].shape[-1])
    norms = mean_lengths(means)
    return {name: value for name, value in state.items() if name != "fits"} | {
        "crops": len(state["means"]),
        "means": means,
        "norms": norms,
        "terms": hazard_terms(state["fits"]).reshape(3, -1).T,
    }


def _distances(xp: Namespace, state: State, vectors: Tensor, own: Tensor) -> Tensor:
    """(n, alpha): from each row to its ``own`` means. A zero vector is at cosine distance 1."""
    means, norms = (take_rows(xp, state[name], own) for name in ("means", "norms"))
    units, mix = unit_length(xp, vectors), state["distance_weights"]
    gaps = vectors[:, None, :] - means
    chords = units[:, None, :] - ratio(xp, means, norms[:, :, None])
    either_zero = (squared_distances(xp, units)[:, None] == 0) | (norms == 0)
    cosine = xp.where(either_zero, 1.0, xp.sum(chords * chords, axis=2) / 2)
    return mix[0] * xp.sqrt(xp.sum(gaps * gaps, axis=2)) + mix[1] * cosine


def revise(xp: Namespace, state: State, rows: Rows) -> Revision:
    """Each crop is revised as a row of its own, against its own means, and then they are pooled."""
    crops, weights = state["crops"], state["rank_weights"]
    classes, alpha = state["means"].shape[0] // crops, weights.shape[0]
    top, ranked = top_k(xp, pool_crops(xp, rows.logits), alpha)
    logits, own = xp.reshape(rows.logits, (-1, classes)), ranked
    if rows.logits.ndim > 2:
        top = top_k(xp, logits, alpha)[0]
        own = ranked[:, None, :] + classes * positions(xp, crops, ranked)[:, None]
        own = xp.reshape(own, (-1, alpha))
    logits = logits - (_levels(xp, top) if state["levelled"] else state["offset"])
    vectors = logits if rows.features is None else rows.features
    far = _distances(xp, state, xp.reshape(vectors, (-1, state["means"].shape[1])), own)
    terms = xp.permute_dims(take_rows(xp, state["terms"], own), (2, 0, 1))
    hazards = hazard(xp, log_hazard(xp, far, terms))

    columns = own % classes
    before, moved = xp.take_along_axis(logits, columns, axis=1), weights * -xp.expm1(-hazards)
    if state["revise_probabilities"]:
        kept = before + xp.where(weights == 1, -hazards, xp.log1p(-moved))
        unknown = logsumexp(xp, xp.where(moved > 0, before + xp.log(moved), NO_CHANCE))
    else:
        kept, unknown = before * (1 - moved), xp.sum(before * moved, axis=1)
    revised = xp.concat([put_in_rows(xp, logits, columns, kept), unknown[:, None]], axis=1)
    if crops > 1:
        revised = pool_crops(xp, xp.reshape(revised, (-1, crops, classes + 1)))
    return Revision(revised, ranked[:, 0], xp.mean(xp.reshape(hazards[:, 0], (-1, crops)), axis=1))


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
