"""Shortens very long rows, a piece at a time, to the values that a tail can hold."""

import itertools
from typing import Any

import numpy as np

from .. import _core
from .._arrays import FLOAT64, INDEX, Array, allocate, dense, is_lazy, lossless_type
from .._blocks import run, spans, tiles


def thin_rows(values: Array, keep: int, sign: float, threaded: bool = True) -> list[Array]:
    """Cuts each piece of a long row (the last axis) down to its ``keep`` most extreme values.

    Returns the shorter rows, and then arrays that add up, along their last axis, to the
    number of unmasked values cut from each row. Rows that one block can hold stay as they are.
    """
    if is_lazy(values):
        return _thin_chunks(values, keep, sign)
    length, dtype = values.shape[-1], lossless_type(values)
    # Rows that interleave in memory are read together, to use whole cache lines.
    interleaved = values.ndim > 1 and abs(values.strides[-1]) > abs(values.strides[-2]) > 0
    # Each piece starts its search afresh, so those that need no converting are longer.
    ready = values.dtype == dtype and values.strides[-1] == dtype.itemsize
    piece = tiles.BLOCK // 32 if interleaved else 4 * tiles.BLOCK if ready else tiles.BLOCK
    piece = max(piece, min(32 * keep, 1 << 28))
    if length <= piece:
        return [values]
    pieces = spans(length, piece)
    kept = allocate((*values.shape[:-1], len(pieces), keep), dtype)
    cut = allocate(kept.shape[:-1], INDEX)

    def fill(task: tuple[Any, int]) -> None:
        index, number = task
        place = (*index, number)
        kept[place], cut[place] = _thin(values[(*index, pieces[number])], keep, sign)

    indices = tiles.tiles_of(values.shape[:-1], max(tiles.BLOCK // piece, 1))
    run(fill, list(itertools.product(indices, range(len(pieces)))), threaded=threaded)
    shorter = kept.reshape(*values.shape[:-1], len(pieces) * keep)
    return [*thin_rows(shorter, keep, sign, threaded), cut]


def _thin(piece: Array, keep: int, sign: float) -> tuple[Array, Array]:
    unmasked = np.empty(piece.shape[:-1], INDEX)
    kept = _core.keep_extremes(dense(piece, lossless_type(piece)), keep, sign, unmasked)
    return kept, np.maximum(unmasked - keep, 0)


def _thin_chunks(lazy: Any, keep: int, sign: float) -> list[Array]:
    if len(lazy.chunks[-1]) == 1:
        return [lazy]

    def thin_chunk(chunk: Array) -> Array:
        """A task gives one array, so the number cut rides in a last column."""
        packed = np.zeros((*chunk.shape[:-1], min(chunk.shape[-1], keep) + 1))
        if chunk.shape[-1] <= keep or not chunk.size:
            packed[..., :-1] = chunk[..., :keep]
        else:
            shorter, *cuts = thin_rows(chunk, keep, sign, threaded=False)
            packed[..., :-1], packed[..., -1] = _thin(shorter, keep, sign)
            packed[..., -1] += sum(cut.sum(axis=-1) for cut in cuts)
        return packed

    def mapped(array: Any, function: Any, widths: list[int]) -> Any:
        meta = np.empty((0,) * lazy.ndim, FLOAT64)
        return array.map_blocks(function, chunks=(*lazy.chunks[:-1], tuple(widths)), meta=meta)

    widths = [min(size, keep) for size in lazy.chunks[-1]]
    packed = mapped(lazy, thin_chunk, [width + 1 for width in widths])
    return [
        mapped(packed, lambda chunk: chunk[..., :-1], widths),
        mapped(packed, lambda chunk: chunk[..., -1:], [1] * len(widths)),
    ]
