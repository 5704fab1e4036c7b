"""Shortens very long rows, a piece at a time, to the values that a tail can hold."""

import itertools
from collections.abc import Callable
from typing import Any

import numpy as np

from ._arrays import Array, DType, allocate, is_lazy
from ._blocks import run, spans, tiles


def thin_rows(
    thin: Callable[[Array, int], Array],
    values: Array,
    keep: int,
    dtype: DType,
    threaded: bool = True,
) -> Array:
    """Shortens long rows (the last axis) by ``thin(piece, count)`` on pieces of them.

    Each piece gives at most ``keep`` values. Rows that one block can hold come back as they are.
    """
    length = values.shape[-1]
    if is_lazy(values):
        lazy: Any = values
        if len(lazy.chunks[-1]) == 1:
            return values

        def do_chunk(chunk: Array) -> Array:
            if chunk.shape[-1] <= keep or not chunk.size:
                return chunk[..., :keep].astype(dtype)
            return thin(thin_rows(thin, chunk, keep, dtype, False), keep)

        chunks = (*lazy.chunks[:-1], tuple(min(size, keep) for size in lazy.chunks[-1]))
        return lazy.map_blocks(do_chunk, chunks=chunks, meta=np.empty((0,) * lazy.ndim, dtype))

    # Rows that interleave in memory are read together, to use whole cache lines.
    interleaved = values.ndim > 1 and abs(values.strides[-1]) > abs(values.strides[-2]) > 0
    # Each piece starts its search afresh, so those that need no converting are longer.
    ready = values.dtype == dtype and values.strides[-1] == dtype.itemsize
    piece = tiles.BLOCK // 32 if interleaved else 4 * tiles.BLOCK if ready else tiles.BLOCK
    piece = max(piece, min(32 * keep, 1 << 28))
    if length <= piece:
        return values
    pieces = spans(length, piece)
    result = allocate((*values.shape[:-1], len(pieces), keep), dtype)

    def fill(task: tuple[Any, int]) -> None:
        index, number = task
        result[(*index, number)] = thin(values[(*index, pieces[number])], keep)

    indices = tiles.tiles_of(values.shape[:-1], max(tiles.BLOCK // piece, 1))
    run(fill, list(itertools.product(indices, range(len(pieces)))), threaded=threaded)
    shorter = result.reshape(*values.shape[:-1], len(pieces) * keep)
    return thin_rows(thin, shorter, keep, dtype, threaded)
