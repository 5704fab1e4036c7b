"""OpenMax's Algorithm 1: each class's mean, and the tail of its rows' distances from it."""

import sys
import traceback
import warnings
from itertools import takewhile
from typing import NamedTuple

import numpy as np

from ... import _blocks, _core
from ..._arrays import FLOAT32, FLOAT64, Array, dense, require_memory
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


def _means_and_levels(
    vectors: Source, codes: Array, sizes: Array, alpha: int, offset: float
) -> tuple[Array, Array | None]:
    """The means, and what was subtracted from each crop (n, crops), if anything."""
    shape, classes, cleaned = leading(vectors).shape, len(sizes), vectors.cleaner()
    crops, width = shape[1] if len(shape) == 3 else 1, shape[-1]
    require_memory(24 * crops * classes * width, f"the means of {classes} classes")
    step, on_logits = max(_blocks.tiles.BLOCK // (4 * crops * width), 1), vectors.features is None

    def work(block: Array, block_codes: Array) -> Sums:
        sums = Sums(np.zeros((crops * classes, width)), [])
        for span in _blocks.spans(len(block), step):
            flat = _flat(cleaned(Rows(block[span]) if on_logits else Rows(None, block[span])))
            levels = None
            if alpha or offset:
                levels = _core.levels(flat, alpha) if alpha else np.full(len(flat), offset)
                sums.levels.append(levels)
            own = crop_codes(block_codes[span], crops, classes)
            _core.add_class_sums(flat, levels, own, sums.table)
        return sums

    # Each block makes a table of sums, so it must be much larger than one.
    table, parts = _blocks.reduce_blocks(
        work,
        lambda a, b: Sums(a.table + b.table, a.levels + b.levels),
        [leading(vectors), codes],
        max(4 * step, min(64 * classes, 1024 * step)),
        progress=vectors.stage("means"),
    )
    means = np.require(table, requirements="W").reshape(crops, classes, width)
    means /= sizes[:, None]
    return dense(means, FLOAT64), np.concatenate(parts).reshape(-1, crops) if parts else None


def _own_distances(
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


def _class_by_class(
    vectors: Source, codes: Array, sizes: Array, alpha: int, offset: float, mix: tuple[float, float]
) -> tuple[Array, Array]:
    array = leading(vectors)
    by_class = np.argsort(codes.astype(np.min_scalar_type(-len(sizes))), kind="stable")
    order, starts = by_class[len(codes) - sizes.sum() :], np.append(0, np.cumsum(sizes))
    means, in_order = np.empty((len(sizes), array.shape[1])), np.empty(len(order))

    def work(span: slice) -> None:
        own = starts[span.start : span.stop + 1]
        _core.fit_classes(array, order, own, alpha, offset, mix, means[span], in_order)

    together = 2 * _blocks.tiles.BLOCK // (int(sizes.max()) * array.shape[1])
    _blocks.run(work, _blocks.spans(len(sizes), together), progress=vectors.stage("classes"))
    distances = np.zeros((len(codes), 1))
    distances[order, 0] = in_order
    return means[None], distances


def means_and_distances(
    vectors: Source, codes: Array, sizes: Array, alpha: int, offset: float, mix: tuple[float, float]
) -> tuple[Array, Array]:
    """The means (crops, C, d), and each row's distance (n, crops) to that of its class.

    First each row is less its level among its top ``alpha`` logits or, without, ``offset``.
    """
    array = leading(vectors)
    ready = vectors.plain and type(array) is np.ndarray and array.dtype in (FLOAT32, FLOAT64)
    # One class at a time reads memory once, not twice. That pays for long rows of classes that
    # fit in the cache, and only a file of a few GB is surely in memory to be read out of order.
    suited = array.shape[1] >= 128 and sizes.max() * array.shape[1] < 2**21 and array.nbytes < 2**32
    if ready and suited and array.ndim == 2 and array.flags.c_contiguous and array.flags.aligned:
        return _class_by_class(vectors, codes, sizes, alpha, offset, mix)
    means, levels = _means_and_levels(vectors, codes, sizes, alpha, offset)
    return means, _own_distances(vectors, codes, means, levels, mix)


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
