"""The kinds of evidence against a row's class, on the array API. Higher is more unusual."""

from typing import NamedTuple

from .._detector.contract import State
from .._detector.rows import Rows
from .._math import Namespace, Tensor
from .._math.indexing import one_hot, pick, take_rows, top_k
from .._math.vectors import row_products, squared_distances
from .fusion import fuse
from .hull import squared_hull_distances
from .points import define_queries
from .whitening import KEY_WIDTH


class Findings(NamedTuple):
    best: Tensor  # (n,)
    scores: Tensor  # (n,)
    evidence: Tensor  # (n, kinds)
    # Without logits: the classes that were measured, and how badly each suits the row.
    candidates: Tensor = None
    costs: Tensor = None


def _alignments(state: State, projections: Tensor) -> Tensor:
    """(n, C): the cosines with the class means, times a length that all classes share."""
    return projections[:, state["lift"].shape[0] :] + state["height"] / state["mean_lengths"]


def define_findings(xp: Namespace, state: State, rows: Rows) -> Findings:
    points, summaries = define_queries(xp, rows, state["columns"], state["center"])
    projections = xp.matmul(points, state["projection"])
    along_axes = projections[:, : state["lift"].shape[0]]
    white = state["gain"] * points + xp.matmul(along_axes, state["lift"])
    keys, squared_length = projections[:, :KEY_WIDTH], squared_distances(xp, white)

    def against(codes: Tensor) -> tuple[Tensor, Tensor]:
        offsets = xp.take(state["size_offsets"], codes, axis=0)
        hull = squared_hull_distances(xp, state, "", white, keys, codes)
        along = row_products(xp, white, xp.take(state["white_means"], codes, axis=0))
        along = (along + state["height"]) / xp.take(state["mean_lengths"], codes, axis=0)
        return (
            xp.log(hull / (squared_length + state["spread"])) / 2 - offsets[:, 0],
            -along / xp.sqrt(squared_length + state["height"]) - offsets[:, 2],
        )

    candidates = costs = None
    if summaries is not None:
        best = xp.astype(summaries[:, 0], xp.int64)
        (hull, direction), margins = against(best), [summaries[:, 1], summaries[:, 2]]
    else:
        count = state["candidates"]
        candidates = top_k(xp, _alignments(state, projections), count)[1]
        each = [against(candidates[:, i]) for i in range(count)]
        hulls, directions = (xp.stack(list(kind), axis=1) for kind in zip(*each))
        size_costs = take_rows(xp, state["size_costs"], candidates)
        costs = hulls + state["direction_weight"] * directions + size_costs
        choice = xp.argmin(costs, axis=1)
        best, hull, direction = (pick(xp, part, choice) for part in (candidates, hulls, directions))
        others = xp.where(one_hot(xp, choice, count), 1e30, costs) if count > 1 else costs
        margins = [xp.min(others, axis=1) - xp.min(costs, axis=1)]

    distance = squared_distances(xp, points - xp.take(state["means"], best, axis=0))
    distance = xp.log(distance + state["least_distance"]) / 2
    white_distance = squared_distances(xp, white - xp.take(state["white_means"], best, axis=0))
    white_distance = xp.sqrt(white_distance + state["softening"])
    kinds = [hull, distance - xp.take(state["size_offsets"][:, 1], best, axis=0), direction]
    kinds += [-margin / white_distance for margin in margins]
    if "example_rows" in state:
        near = squared_hull_distances(xp, state, "example_", white, keys, xp.zeros_like(best))
        likeness = xp.log((squared_length + state["height"]) / near) / 2
        kinds.append(likeness + state["stray_share"] * (kinds[0] + kinds[1] + kinds[2]))
    evidence = xp.stack(kinds, axis=1)
    return Findings(best, fuse(xp, state["fusion"], evidence), evidence, candidates, costs)


def class_logits(xp: Namespace, state: State, found: Findings) -> Tensor:
    """(n, C) for a model with no classifier. The classes that were not measured tie for last."""
    classes = state["mean_lengths"].shape[0]
    worst = xp.max(found.costs, axis=1, keepdims=True)
    lead = 0.0
    for i in range(state["candidates"]):
        chosen = one_hot(xp, found.candidates[:, i], classes)
        lead = lead + xp.where(
            chosen, (worst - found.costs[:, i : i + 1]) / state["temperature"], 0.0
        )
        lead = lead + xp.astype(chosen, worst.dtype) * state["candidate_bonus"]
    return lead
