"""Cuts work into blocks. Only this package knows of threads, progress bars and Dask graphs.

The cuts depend on shapes alone and partial results merge in a fixed order, so the number
of threads never changes a result. Blocks are views: a memory map is read as they are used.
"""

from collections.abc import Callable, Sequence

from .._arrays import Array, DType, is_lazy
from . import eager, lazy, tiles
from .threads import Result, get_num_threads, run, set_num_threads
from .tiles import Index, between, spans

__all__ = [
    "Index",
    "between",
    "get_num_threads",
    "map_blocks",
    "reduce_blocks",
    "run",
    "set_num_threads",
    "spans",
    "tiles",
]


def map_blocks(
    work: Callable[..., object],
    arrays: Sequence[Array],
    dtype: DType,
    tail: tuple[int, ...] = (),
    *,
    lead: int = 1,
    cost: int = 1,
    out: Array | None = None,
    threaded: bool = True,
    progress: str | None = None,
) -> Array:
    """Fills a result by ``work(index, out_block, *blocks)``; lazily if an array is lazy.

    The arrays share their first ``lead`` axes, and the result has those and then ``tail``.
    ``cost`` is the number of values that one item along those axes stands for.
    """
    if not any(map(is_lazy, arrays)):
        return eager.map_blocks(work, arrays, dtype, tail, lead, cost, out, threaded, progress)
    if out is not None:
        raise ValueError("out cannot be used with a Dask array, whose result is lazy")
    return lazy.map_blocks(work, arrays, dtype, tail, lead, cost)


def reduce_blocks(
    work: Callable[..., Result],
    merge: Callable[[Result, Result], Result],
    arrays: Sequence[Array],
    rows: int = tiles.BLOCK,
    *,
    threaded: bool = True,
    progress: str | None = None,
) -> Result:
    """Merges ``work(*blocks)`` over blocks of ``rows`` rows. Dask arrays are computed."""
    if any(map(is_lazy, arrays)):
        return lazy.reduce_blocks(work, merge, arrays, rows)
    return eager.reduce_blocks(work, merge, arrays, rows, threaded, progress)
