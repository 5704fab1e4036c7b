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
from ..._math.statistics import class_sizes
from ...errors import FitError, FitWarning
from ...fitting import fit_high, fit_ragged, group_extremes, tail_counts
from ...weibull import RECORD, STATUS
from .scoring import mean_lengths

FEWEST_ROWS = 3


def _crop_codes(codes: Array, crops: int, classes: int) -> Array:
    """A code for each crop of each row, into arrays of shape (crops, C) made flat."""
    if crops == 1:
        return dense(codes, codes.dtype)
    return np.where(codes[:, None] < 0, -1, codes[:, None] + classes * np.arange(crops)).ravel()


def _flat(rows: Rows) -> Array:
    """With a row for each crop."""
    vectors = leading(rows)
    return vectors.reshape(-1, vectors.shape[-1])


def correct_codes(predicted: Array, codes: Array, classes: int) -> tuple[Array, Array]:
    """The codes with -1 for misclassified rows, and which classes have no other rows.

    Such a class keeps all its rows.
    """
    correct = np.where(predicted == codes, codes, -1)
    never_right = class_sizes(correct, classes) == 0
    return np.where(
        never_right[codes], codes, correct
    ) if never_right.any() else correct, never_right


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
            _core.add_class_sums(flat, _crop_codes(block_codes[span], crops, classes), sums.table)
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
        own = _crop_codes(codes, crops, classes) + 1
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
        out, own = np.empty((len(block_codes), crops)), _crop_codes(block_codes, crops, classes)
        level = None if block_levels is None else dense(block_levels, FLOAT64)
        if not _core.own_distances(_flat(rows), level, own, flat_means, norms, mix, out):
            raise ValueError("a row of X is too near 0 once it is levelled; rescale the values")
        return out

    extra = [codes] if levels is None else [codes, levels]
    progress = vectors.stage("distances")
    return np.asarray(vectors.map(work, FLOAT64, (crops,), *extra, progress=progress))


class Tails:
    """Each class's largest distances, ready to be fitted."""

    def __init__(self, distances: Array, codes: Array, sizes: Array, tailsize: int | float) -> None:
        self.distances, self.codes, self.sizes, self.tailsize = distances, codes, sizes, tailsize
        self.crops = distances.shape[1]
        self.counts = np.tile(np.clip(tail_counts(tailsize, sizes), 2, sizes), self.crops)
        groups = _crop_codes(codes, self.crops, len(sizes))
        self.values, self.starts = group_extremes(
            distances.ravel(), groups, np.asarray, self.counts, 1.0
        )[:2]

    def fit(self, translate: float, stretch: Array) -> tuple[Array, Array]:
        """The fits (crops, C) to each class's distances times its ``stretch``.

        Also which classes had to take the fit of all distances pooled.
        """
        values = self.values * np.tile(stretch, self.crops).repeat(np.diff(self.starts))
        sizes = np.tile(self.sizes, self.crops)
        fits = fit_ragged(values, self.starts, self.counts, 0, 1.0, translate, sizes=sizes)
        fits = fits.reshape(self.crops, -1, *RECORD)
        failed = (fits[..., STATUS] != 0) | (self.sizes < FEWEST_ROWS)
        if failed.any():
            pool = (self.distances * stretch[self.codes, None])[self.codes >= 0]
            count = max(int(tail_counts(self.tailsize, len(pool))), 2)
            pooled = fit_high(pool, count, axis=0, translate=translate or "auto", errors="nan")
            if not pooled.is_valid.all():
                raise FitError(
                    f"the {count} largest distances from rows to their class means are all equal; "
                    "give more distinct rows for each class"
                )
            fits = np.where(failed[..., None], pooled._records[:, None], fits)
        return fits, failed.any(axis=0)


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
