"""OpenMax's Algorithm 1: each class's mean, and the tail of its rows' distances from it."""

import sys
import traceback
import warnings
from itertools import takewhile
from typing import NamedTuple

import numpy as np

from ... import _blocks, _core
from ..._arrays import FLOAT64, Array, dense, require_memory
from ..._detector.rows import Rows, Source, leading
from ..._math.class_tails import FEWEST_ROWS, crop_codes
from ...errors import FitWarning
from .scoring import mean_lengths


def _flat(rows: Rows) -> Array:
    """With a row for each crop."""
    vectors = leading(rows)
    return vectors.reshape(-1, vectors.shape[-1])


class Sums(NamedTuple):
    table: Array  # (crops * C, d)
    levels: list[Array]  # of each block


def means_and_levels(
    vectors: Source, codes: Array, sizes: Array, alpha: int, offset: float
) -> tuple[Array, Array | None]:
    """The means (crops, C, d), and what was subtracted from each crop (n, crops), if anything.

    That is its level among the top ``alpha`` logits or, if ``alpha`` is 0, ``offset``.
    """
    shape, classes, cleaned = leading(vectors).shape, len(sizes), vectors.cleaner()
    crops, width = shape[1] if len(shape) == 3 else 1, shape[-1]
    require_memory(24 * crops * classes * width, f"the means of {classes} classes")
    step, on_logits = max(_blocks.tiles.BLOCK // (4 * crops * width), 1), vectors.features is None

    def work(block: Array, block_codes: Array) -> Sums:
        sums = Sums(np.zeros((crops * classes, width)), [])
        for span in _blocks.spans(len(block), step):
            flat = _flat(cleaned(Rows(block[span]) if on_logits else Rows(None, block[span])))
            if alpha:
                sums.levels.append(_core.levels(flat, alpha))
            _core.add_class_sums(flat, crop_codes(block_codes[span], crops, classes), sums.table)
        return sums

    # Each block makes a table of sums, so it must be much larger than one.
    table, parts = _blocks.reduce_blocks(
        work,
        lambda a, b: Sums(a.table + b.table, a.levels + b.levels),
        [leading(vectors), codes],
        max(4 * step, min(64 * classes, 1024 * step)),
        progress=vectors.stage("means"),
    )
    levels = None
    if alpha or offset:
        levels = np.concatenate(parts) if alpha else np.full(len(codes) * crops, offset)
        own = crop_codes(codes, crops, classes) + 1
        table = table - np.bincount(own, levels, len(table) + 1)[1:, None]
        levels = levels.reshape(-1, crops)
    return dense(table.reshape(crops, classes, width) / sizes[:, None], FLOAT64), levels


def own_distances(
    vectors: Source, codes: Array, means: Array, levels: Array | None, mix: tuple[float, float]
) -> Array:
    """(n, crops): each row's distance to the mean of its class."""
    crops, classes, width = means.shape
    flat_means = means.reshape(-1, width)
    norms = mean_lengths(flat_means)

    def work(rows: Rows, block_codes: Array, block_levels: Array | None = None) -> Array:
        out, own = np.empty((len(block_codes), crops)), crop_codes(block_codes, crops, classes)
        level = None if block_levels is None else dense(block_levels, FLOAT64)
        if not _core.own_distances(_flat(rows), level, own, flat_means, norms, mix, out):
            raise ValueError("a row of X is too near 0 once it is levelled; rescale the values")
        return out

    extra = [codes] if levels is None else [codes, levels]
    progress = vectors.stage("distances")
    return np.asarray(vectors.map(work, FLOAT64, (crops,), *extra, progress=progress))


def warn_of_fallbacks(never_right: Array, pooled: Array) -> None:
    """One warning that names these classes, at the line that called ``fit``."""

    def listed(labels: Array) -> str:
        more = f" and {len(labels) - 50} more" if len(labels) > 50 else ""
        return f"{labels[:50].tolist()}{more}"

    notes = []
    if len(never_right):
        notes.append(
            f"classes {listed(never_right)} have no correctly classified row, so they use all "
            "their rows"
        )
    if len(pooled):
        notes.append(
            f"classes {listed(pooled)} have fewer than {FEWEST_ROWS} usable rows or a constant "
            "tail, so they take the fit of all classes' distances"
        )
    if notes:
        modules = (
            f.f_globals.get("__name__", "") for f, _ in traceback.walk_stack(sys._getframe())
        )
        depth = len(list(takewhile(lambda module: module.startswith("libmr."), modules)))
        warnings.warn("; ".join(notes), FitWarning, stacklevel=depth + 1)
