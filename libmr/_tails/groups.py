"""Fits a tail to the values of each label."""

from collections.abc import Callable
from functools import partial

import numpy as np

from .. import _blocks, _core, _labels
from .._arrays import FLOAT64, INDEX, Array, allocate, dense, lossless_type
from .._record import RECORD, SAMPLE_SIZE
from .rule import Rule, check_tail_limit, tail_counts


def fit_groups(
    values: Array, labels: Array, tailsize: int | float, rule: Rule
) -> tuple[Array, Array]:
    """The distinct labels, and the record of each one's fit."""
    distinct, sizes = _labels.count(labels)
    keep = tail_counts(tailsize, sizes, rule.drop) + rule.drop
    encode = partial(_labels.encode, distinct)
    kept, starts, unmasked = group_extremes(values, labels, encode, keep, rule.sign)
    counts = tail_counts(tailsize, unmasked, rule.drop)
    return distinct, fit_ragged(kept, starts, counts, *rule, sizes=unmasked)


def group_extremes(
    values: Array, labels: Array, encode: Callable[[Array], Array], keep: Array, sign: float
) -> tuple[Array, Array, Array]:
    """Each group's ``keep`` most extreme values, where each group starts, and its unmasked size."""
    check_tail_limit(int(keep.max()))
    keep = np.maximum(keep, 1)
    dtype = lossless_type(values)

    def thin(block: Array, block_labels: Array) -> tuple[Array, Array, Array]:
        codes = dense(encode(block_labels), INDEX)
        return _core.keep_group_extremes(dense(block, dtype), codes, keep, sign)

    def merge(*parts: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        kept, starts, sizes = zip(*parts)
        codes = np.concatenate([np.repeat(np.arange(len(keep)), np.diff(own)) for own in starts])
        merged = _core.keep_group_extremes(np.concatenate(kept), codes, keep, sign)
        return merged[0], merged[1], np.sum(sizes, axis=0)

    # Blocks must outweigh the tails, or merging would cost more than thinning saves.
    rows = max(_blocks.tiles.BLOCK // 2, min(8 * int(keep.sum()), 1 << 23), len(keep))
    kept, starts, sizes = _blocks.reduce_blocks(thin, merge, [values, labels], rows)
    return dense(kept, dtype), dense(starts, INDEX), sizes


def fit_ragged(
    values: Array,
    starts: Array,
    counts: Array,
    drop: int,
    sign: float,
    translate: float,
    sizes: Array,
) -> Array:
    """The records of fits to the tails of ``values[starts[i]:starts[i + 1]]``.

    ``sizes`` is how many values each group had before it was thinned.
    """
    records = allocate(counts.shape + RECORD, FLOAT64)
    cuts = np.searchsorted(starts[:-1], np.arange(0, starts[-1] + 1, _blocks.tiles.BLOCK // 8))

    def work(span: slice) -> None:
        own = starts[span.start : span.stop + 1]
        _core.fit_ragged(values, own, counts[span], records[span], drop, sign, translate)

    _blocks.run(work, _blocks.between(np.union1d(cuts, len(counts))))
    records[:, SAMPLE_SIZE] = np.maximum(sizes - drop, 0)
    return records
