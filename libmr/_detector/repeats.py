"""Tells when calibration rows are training rows, even if they were recomputed or rounded."""

import numpy as np

from .. import _blocks, _core
from .._arrays import FLOAT32, Array
from .._math.neighbors import StoredRows
from .._math.ranges import in_safe_width
from .._math.vectors import unit_length

SKETCH_WIDTH = 16
# Enough calibration rows to tell what share of them are training rows.
PROBES = 256


def sketch(vectors: Array) -> Array:
    """(n, 16): a fixed projection of the rows' directions, which keeps near rows near."""
    width = vectors.shape[1]
    # Not random, so that a stored sketch does not depend on NumPy's generators.
    projection = np.sin(np.arange(1.0, width * SKETCH_WIDTH + 1) ** 2).reshape(width, -1)
    projection = projection.astype(FLOAT32)

    def work(_: object, out: Array, block: Array) -> None:
        out[...] = unit_length(np, in_safe_width(block)) @ projection

    return _blocks.map_blocks(work, [vectors], FLOAT32, (SKETCH_WIDTH,), cost=width, threaded=False)


def refuse_training_rows(memorized: Array, probes: Array, offered: int = 0) -> None:
    """Both are sketches. A row repeats a stored one if that is ten times nearer than the next.

    ``offered`` is how many rows there were, if the detector stored no repeats.
    """
    keys = np.ascontiguousarray(memorized.round(5) + 0).view(f"V{memorized[0].nbytes}")[:, 0]
    codes, firsts = _core.number_items(keys)
    distinct = len(firsts) / max(offered, len(memorized))
    if distinct < 1 / 3 or len(firsts) < 3:
        return  # the data has so few distinct rows that new ones repeat them too
    stored = StoredRows(memorized[firsts])
    blocks = stored.blocks(stored.prepare(probes))
    squared = np.sort(np.vstack([_core.nearest(pairs, 2) for _, pairs in blocks]))
    share = np.mean(100 * squared[:, 0] < squared[:, 1])
    # New rows repeat training rows about as often as those repeat each other.
    usual = max(float(np.mean(np.bincount(codes)[codes] > 1)), min(2 * (1 - distinct), 1), 0.05)
    if share > min(usual + 0.15 + len(probes) ** -0.5, 0.95):
        raise ValueError(
            f"{share:.0%} of these rows are training rows, which match themselves, so their "
            "threshold would reject far too many new rows; calibrate on rows that fit has not seen"
        )
