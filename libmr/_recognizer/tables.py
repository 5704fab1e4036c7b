"""The arrays that scoring reads, derived from those that are stored."""

import math
from typing import Any

import numpy as np

from .._arrays import FLOAT64, INDEX, Array, DType, dense
from .._detector.contract import State
from .fusion import fusion_table
from .hull import NEIGHBORS, padded_groups
from .whitening import KEY_WIDTH, Whitening

# A class's first rows are searched. More would gain little, and cost an exported model dearly.
MOST_SEARCHED = 512
CANDIDATES = 3
# In choosing among the candidates, the direction counts this much beside the hull.
DIRECTION_WEIGHT = 2.0
# It also gives back this share of the correction for size, or small classes would take rows.
CHOICE_CAUTION = 0.5
# Among larger classes, one of fewer rows than this is corrected as if it had so many. The full
# correction would make it accept nearly anything.
FEWEST_CORRECTED = 4
# Directions are seen from this squared height above the center, in units of a class's variance.
# With few features a class can lie at the center, from where it has no direction.
HEIGHT = 8.0
# Nearness to unknown examples counts for more, by this share, if a row strays from its class too.
STRAY_SHARE = 0.2
# Examples are few and far apart, so their hull may reach farther beyond them.
RIDGE, EXAMPLE_RIDGE = 0.1, 0.02
# Added to squared distances from a class's mean, as a share of the usual one.
SOFTENING = 0.05


def size_offsets(curves: Array, searched: Array, counts: Array) -> Array:
    """(C, 3): how much higher a class's hull, distance and direction lie for its size alone."""
    octaves = np.arange(curves.shape[1])
    least = min(FEWEST_CORRECTED, counts.max() / 2)
    sizes = [np.maximum(n, least) for n in (searched, counts, counts)]
    return np.column_stack([np.interp(np.log2(n), octaves, c) for n, c in zip(sizes, curves)])


def size_costs(offsets: Array) -> Array:
    return CHOICE_CAUTION * (offsets[:, 0] + DIRECTION_WEIGHT * offsets[:, 2])


def mean_tables(state: State, means: Array, dtype: DType) -> dict[str, Array]:
    """From class means that are offsets from the center."""
    means = dense(means, dtype)
    white_means = Whitening.of(state).scale(means)
    squares = np.einsum("ij,ij->i", white_means, white_means).astype(FLOAT64)
    return {"means": means, "white_means": white_means, "mean_lengths": np.sqrt(squares + HEIGHT)}


def mean_directions(state: State, tables: State) -> Array:
    """(d, C): a point's products with these rank the classes by the cosine with their means."""
    directions = Whitening.of(state).scale(tables["white_means"]).T
    directions /= tables["mean_lengths"]
    return directions


def make_tables(state: State, dtype: DType) -> dict[str, Any]:
    whitening = Whitening.of(state)
    (width, rank), gains = whitening.axes.shape, whitening.gains
    lift = np.zeros((max(rank, KEY_WIDTH), width), dtype)
    lift[:rank] = whitening.axes.T
    lift[:rank] *= (gains[:-1] - gains[-1]).astype(dtype)[:, None]
    sizes = dense(np.minimum(np.diff(state["starts"]), MOST_SEARCHED), INDEX)
    offsets = size_offsets(state["size_curves"], sizes, state["counts"])
    reads_logits = "summaries" in state
    with np.errstate(over="ignore"):  # features in such units are not scored in this width
        columns = dense(state["columns"], dtype)
    tables: dict[str, Any] = mean_tables(state, state["means"], dtype)
    # One product gives a point's key, its part along each axis and its cosine with each mean.
    projection = np.zeros((width, len(lift) + (0 if reads_logits else len(sizes))), dtype)
    projection[:, :rank] = whitening.axes
    if not reads_logits:
        projection[:, len(lift) :] = mean_directions(state, tables)
    tables |= {
        "projection": projection,
        "columns": columns,
        "center": dense(whitening.center, dtype),
        "lift": lift,
        "gain": float(gains[-1]),
        "rows": state["rows"],
        "keys": whitening.keys(state["rows"], dtype),
        "starts": dense(state["starts"], INDEX),
        "sizes": sizes,
        "ridge": RIDGE,
        "size_offsets": offsets,
        "size_costs": size_costs(offsets),
        "spread": float(state["spread"]),
        "height": HEIGHT,
        "softening": SOFTENING * width,
        "least_distance": SOFTENING
        * float(np.sum(gains[:-1] ** -2) + (width - rank) / gains[-1] ** 2),
        "reads_logits": reads_logits,
        "candidates": 1 if reads_logits else min(CANDIDATES, len(sizes)),
        "direction_weight": DIRECTION_WEIGHT,
        "stray_share": STRAY_SHARE,
        "fusion": fusion_table(state["fits"], state["weights"]),
        # All the classes that were not measured count as a little less than the last that was.
        "candidate_bonus": math.log(max(len(sizes) - CANDIDATES, 1)) + 1,
    }
    tables |= {n: float(state[n]) for n in ("threshold", "softness", "temperature") if n in state}
    if "examples" in state:
        tables |= {
            "example_rows": state["examples"],
            "example_keys": whitening.keys(state["examples"], dtype),
            "example_ridge": EXAMPLE_RIDGE,
            "example_starts": np.zeros(1, INDEX),
            "example_sizes": np.array([len(state["examples"])], INDEX),
        }
    return tables


def definition_tables(state: State) -> dict[str, Any]:
    tables = make_tables(state, FLOAT64)
    for prefix in ("", "example_") if "examples" in state else ("",):
        tables |= padded_groups(tables, prefix)
    return tables | {"identity": np.eye(NEIGHBORS)}
