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
# Directions are seen from this squared height above the center, in units of a class's variance.
# With few features a class can lie at the center, from where it has no direction.
HEIGHT = 8.0
# A row is like the unknown examples if it is near them, and by this share far from its class.
HULL_SHARE = 0.25
# Added to squared distances from a class's mean, as a share of the usual one.
SOFTENING = 0.05


def size_offsets(curves: Array, searched: Array, counts: Array) -> Array:
    """(C, 3): how much higher a class's hull, distance and direction lie for its size alone."""
    octaves = np.arange(curves.shape[1])
    sizes = (searched, counts, counts)
    return np.column_stack([np.interp(np.log2(n), octaves, c) for n, c in zip(sizes, curves)])


def class_tables(state: State, means: Array, dtype: DType) -> dict[str, Any]:
    """The tables that depend on the class means, which are given as offsets from the center."""
    whitening, width = Whitening.of(state), means.shape[1]
    white_means = whitening.scale(dense(means, dtype))
    lengths = np.sqrt(np.einsum("ij,ij->i", white_means, white_means, dtype=FLOAT64) + HEIGHT)
    # One product gives a point's key, its part along each axis and its cosine with each mean.
    parts = [whitening.axes, np.zeros((width, max(KEY_WIDTH - whitening.axes.shape[1], 0)), dtype)]
    if "verdicts" not in state:
        parts.append(whitening.scale(white_means).T / lengths)
    return {
        "means": dense(means, dtype),
        "white_means": white_means,
        "mean_lengths": lengths,
        "projection": dense(np.hstack(parts, dtype=dtype), dtype),
    }


def make_tables(state: State, dtype: DType) -> dict[str, Any]:
    whitening = Whitening.of(state)
    (width, rank), gains = whitening.axes.shape, whitening.gains
    lift = np.zeros((max(rank, KEY_WIDTH), width), dtype)
    lift[:rank] = (whitening.axes * (gains[:-1] - gains[-1])).T
    sizes = dense(np.minimum(np.diff(state["starts"]), MOST_SEARCHED), INDEX)
    reads_logits = "verdicts" in state
    with np.errstate(over="ignore"):  # features in such units are not scored in this width
        columns = dense(state["columns"], dtype)
    tables = class_tables(state, state["means"], dtype) | {
        "columns": columns,
        "center": dense(whitening.center, dtype),
        "lift": lift,
        "gain": float(gains[-1]),
        "rows": state["rows"],
        "keys": whitening.keys(state["rows"], dtype),
        "starts": dense(state["starts"], INDEX),
        "sizes": sizes,
        "size_offsets": size_offsets(state["size_curves"], sizes, state["counts"]),
        "spread": float(state["spread"]),
        "height": HEIGHT,
        "softening": SOFTENING * width,
        "least_distance": SOFTENING
        * float(np.sum(gains[:-1] ** -2) + (width - rank) / gains[-1] ** 2),
        "reads_logits": reads_logits,
        "candidates": 1 if reads_logits else min(CANDIDATES, len(sizes)),
        "direction_weight": DIRECTION_WEIGHT,
        "hull_share": HULL_SHARE,
        "fusion": fusion_table(state["fits"], state["weights"]),
        # All the classes that were not measured count as a little less than the last that was.
        "candidate_bonus": math.log(max(len(sizes) - CANDIDATES, 1)) + 1,
    }
    tables |= {n: float(state[n]) for n in ("threshold", "softness", "temperature") if n in state}
    if "examples" in state:
        tables |= {
            "example_rows": state["examples"],
            "example_keys": whitening.keys(state["examples"], dtype),
            "example_starts": np.zeros(1, INDEX),
            "example_sizes": np.array([len(state["examples"])], INDEX),
        }
    return tables


def definition_tables(state: State) -> dict[str, Any]:
    tables = make_tables(state, FLOAT64)
    for prefix in ("", "example_") if "examples" in state else ("",):
        tables |= padded_groups(tables, prefix)
    return tables | {"identity": np.eye(NEIGHBORS)}
