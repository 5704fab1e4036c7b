"""Fits a tail to each row of an array."""

import numpy as np

from .. import _blocks, _core
from .._arrays import FLOAT64, INDEX, Array, dense, lossless_type
from .._record import RECORD, SAMPLE_SIZE
from .rule import Rule, check_tail_limit, tail_counts
from .thinning import thin_rows


def fit_rows(rows: Array, tailsize: int | float, count: int, rule: Rule) -> Array:
    """The records of fits along the last axis. A row with no masks has a tail of ``count``."""
    check_tail_limit(count + rule.drop)

    def work(index: _blocks.Index, out: Array, block: Array, *cuts: Array) -> None:
        block = dense(block, lossless_type(block))
        _core.fit_rows(block, out, count, *rule)
        for cut in cuts:
            out[..., SAMPLE_SIZE] += cut.sum(axis=-1)
        if isinstance(tailsize, float):
            shorten_masked_tails(block, out, tailsize, count, rule)

    thinned = thin_rows(rows, count + rule.drop, rule.sign)
    cost = thinned[0].shape[-1] + 4 * count
    return np.asarray(
        _blocks.map_blocks(work, thinned, FLOAT64, RECORD, lead=rows.ndim - 1, cost=cost)
    )


def shorten_masked_tails(
    block: Array, records: Array, tailsize: int | float, count: int, rule: Rule
) -> None:
    """Fits a block again if its masks leave some row a tail shorter than ``count``."""
    records = records.reshape(-1, *RECORD)
    sample_sizes = records[:, SAMPLE_SIZE].copy()
    counts = tail_counts(tailsize, sample_sizes + rule.drop, rule.drop)
    if (counts != count).any():
        starts = np.arange(len(counts) + 1, dtype=INDEX) * block.shape[-1]
        _core.fit_ragged(block, starts, counts, records, *rule)
        records[:, SAMPLE_SIZE] = sample_sizes
