"""Scores arrays of any size and layout against a batch of fits, block by block."""

import math
from collections.abc import Callable
from typing import TypeAlias

import numpy as np

from . import _blocks, _core
from ._arrays import FLOAT64, INDEX, Array, DType, dense, is_lazy, result_type

# `enum weibull_function` of csrc/kernels.h.
CDF, SF, LOGSF, PDF, INV = range(5)

# Takes records, and float64 values that broadcast against them.
Formula: TypeAlias = Callable[[Array, Array], Array]


def score(function: int, table: Array, which: Array | None, x: Array, out: Array | None) -> Array:
    """The fits are the records of ``table``, or of ``table[which]``."""
    batch_shape = table.shape[:-1] if which is None else which.shape
    x, dtype = _broadcast(x, batch_shape), result_type(x)
    if out is not None:
        check_out(out, x.shape)
        if not is_lazy(x) and _overlap_unsafely(x, out):
            x = x.copy()
    if out is None and which is None and not is_lazy(x) and x.flags.fnc:
        # Elementwise work may follow memory order, and spare Fortran input a transposition.
        padded = table.reshape((1,) * (x.ndim + 1 - table.ndim) + table.shape)
        return score(function, np.moveaxis(padded.T, 0, -1), None, x.T, None).T

    def work(index: _blocks.Index, result: Array, block: Array) -> None:
        fits, repeat, chosen = table, 1, None
        if which is None:
            fits, repeat = _fits_for_block(table, index)
        else:
            chosen = dense(
                np.broadcast_to(_for_block(which, which.ndim, index), block.shape), INDEX
            )
        direct = result.dtype == dtype and result.flags.carray
        scores = result if direct else np.empty(result.shape, dtype)
        if not _core.score(function, fits, repeat, chosen, dense(block, dtype), scores):
            scores = np.array(block, FLOAT64, order="C")
            _core.score(function, fits, repeat, chosen, scores, scores)
        if scores is not result:
            with np.errstate(over="ignore"):
                result[...] = scores

    return _blocks.map_blocks(work, [x], dtype, lead=x.ndim, cost=2, out=out)


def apply(formula: Formula, table: Array, which: Array | None, x: Array, dtype: DType) -> Array:
    """Like ``score``, for a formula written in NumPy."""
    x = _broadcast(x, table.shape[:-1] if which is None else which.shape)

    def work(index: _blocks.Index, result: Array, block: Array) -> None:
        if which is None:
            fits = _for_block(table, table.ndim - 1, index)
        else:
            fits = table[_for_block(which, which.ndim, index)]
        result[...] = formula(fits, dense(block, FLOAT64))

    # The cost keeps the formula's temporaries in cache.
    return _blocks.map_blocks(work, [x], dtype, lead=x.ndim, cost=16)


def _broadcast(x: Array, batch_shape: tuple[int, ...]) -> Array:
    if not batch_shape:
        return x
    try:
        return np.broadcast_to(x, np.broadcast_shapes(x.shape, batch_shape))
    except ValueError:
        raise ValueError(
            f"values of shape {x.shape} do not broadcast against the fits' batch_shape "
            f"{batch_shape}; the fits go with the last axes of the values"
        ) from None


def check_out(out: Array, shape: tuple[int, ...]) -> None:
    if not isinstance(out, np.ndarray) or out.dtype.kind != "f":
        found = f"an array of {out.dtype}" if isinstance(out, np.ndarray) else type(out).__name__
        raise TypeError(f"out must be a NumPy array of floats, not {found}")
    if out.shape != shape:
        raise ValueError(f"out has shape {out.shape}, but the result has shape {shape}")
    if not out.flags.writeable:
        raise ValueError("out is read-only")


def _overlap_unsafely(x: Array, out: Array) -> bool:
    """Scoring in place is safe; any other overlap would overwrite values not yet read."""
    same_places = (x.ctypes.data, x.strides, x.itemsize) == (
        out.ctypes.data,
        out.strides,
        out.itemsize,
    )
    return not same_places and np.may_share_memory(x, out)


def _for_block(array: Array, batch_ndim: int, index: _blocks.Index) -> Array:
    """The part of a batch that broadcasts against one block of the result."""
    own = zip(index[len(index) - batch_ndim :], array.shape)
    return array[tuple(part if size > 1 else slice(None) for part, size in own)]


def _fits_for_block(records: Array, index: _blocks.Index) -> tuple[Array, int]:
    """A block's fits in the order in which its values meet them, and how often each repeats."""
    if records.ndim == 1:
        return records, 1
    fits = _for_block(records, records.ndim - 1, index)
    shape = tuple(part.stop - part.start for part in index[len(index) - (fits.ndim - 1) :])
    varying = [axis for axis, size in enumerate(fits.shape[:-1]) if size > 1]
    if not varying:
        return dense(fits, FLOAT64), 1
    first, end = varying[0], varying[-1] + 1
    fits = fits.reshape(fits.shape[first:end] + records.shape[-1:])
    return dense(np.broadcast_to(fits, shape[first:end] + records.shape[-1:]), FLOAT64), math.prod(
        shape[end:]
    )
