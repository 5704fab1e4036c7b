"""Cuts work into blocks. Only this module knows of threads, progress bars and Dask graphs.

The cuts depend on shapes alone and partial results merge in a fixed order, so the number
of threads never changes a result. Blocks are views: a memory map is read as they are used.
"""

import itertools
import math
import os
import threading
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, TypeAlias, TypeVar

import numpy as np

from ._arrays import Array, DType, allocate, as_count, is_lazy

Task = TypeVar("Task")
Result = TypeVar("Result")
Index: TypeAlias = tuple[slice, ...]

# Values in a block: enough to hide Python's overhead, few enough to convert in cache.
BLOCK = 1 << 19

_chosen_threads: int | None = None


def set_num_threads(n: int | None) -> None:
    """Sets the most threads that a large call may use. ``None`` restores the default.

    Matrix products in ``EVM`` and ``MetaRecognizer`` follow NumPy's own BLAS setting.

    >>> libmr.set_num_threads(1)
    >>> libmr.get_num_threads()
    1
    >>> libmr.set_num_threads(None)
    """
    global _chosen_threads
    _chosen_threads = None if n is None else as_count(n, "n", 1)


def get_num_threads() -> int:
    """The most threads that a call uses: by default the CPU affinity or ``OMP_NUM_THREADS``.

    >>> libmr.get_num_threads() >= 1
    True
    """
    if _chosen_threads is not None:
        return _chosen_threads
    cpus = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    cap = os.environ.get("OMP_NUM_THREADS", "").split(",")[0].strip()
    return min(cpus, int(cap) or cpus) if cap.isdecimal() else cpus


def run(
    work: Callable[[Task], Result],
    tasks: Sequence[Task],
    collect: Callable[[Result], object] = lambda result: None,
    *,
    threaded: bool = True,
    progress: str | None = None,
) -> None:
    """Does every task and collects the results in order. The earliest task's error is raised.

    Threads live for this call only, because a kept pool hangs in a forked child. The caller
    works too, so it sees Ctrl-C between tasks.
    """
    bar = None
    if progress:
        from tqdm.auto import tqdm

        bar = tqdm(total=len(tasks), desc=progress, unit="block")
    lock = threading.Lock()
    upcoming = enumerate(tasks)
    finished: dict[int, Result] = {}
    failures: dict[int, BaseException] = {}
    collected = 0

    def drain() -> None:
        nonlocal collected
        number = -1
        try:
            while not failures:
                with lock:
                    if (item := next(upcoming, None)) is None:
                        return
                number, task = item
                result = work(task)
                with lock:
                    finished[number] = result
                    while collected in finished:
                        collect(finished.pop(collected))
                        collected += 1
                    if bar is not None:
                        bar.update()
        except BaseException as error:
            failures[number if isinstance(error, Exception) else -1] = error

    extra = min(get_num_threads(), len(tasks) // 2) - 1 if threaded and len(tasks) > 3 else 0
    helpers = []
    try:
        for _ in range(extra):
            helpers.append(threading.Thread(target=drain))
            helpers[-1].start()
        drain()
    finally:
        upcoming = enumerate(())
        for helper in filter(threading.Thread.is_alive, helpers):
            helper.join()
        if bar is not None:
            bar.close()
    if failures:
        raise failures[min(failures)]


def spans(length: int, most: int) -> list[slice]:
    """Nearly equal slices of at most ``most`` that cover ``range(length)``."""
    count = -(-length // max(most, 1))
    return [slice(i * length // count, (i + 1) * length // count) for i in range(count)]


def between(edges: Array) -> list[slice]:
    """The slices from each edge to the next."""
    return list(itertools.starmap(slice, itertools.pairwise(edges.tolist())))


def _tiles(shape: tuple[int, ...], most: int) -> list[Index]:
    """Blocks of at most ``most`` items, each contiguous in a C-ordered array of this shape."""
    cuts = []
    for length in reversed(shape):
        cuts.append(spans(length, most))
        most //= max(length, 1)
    return list(itertools.product(*reversed(cuts)))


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
    shape = arrays[0].shape[:lead]
    if any(map(is_lazy, arrays)):
        if out is not None:
            raise ValueError("out cannot be used with a Dask array, whose result is lazy")
        return _map_lazily(work, arrays, dtype, tail, lead, cost)
    result = allocate(shape + tail, dtype) if out is None else out
    if 0 < math.prod(shape) * cost <= BLOCK and not progress:
        work(tuple([slice(0, length) for length in shape]), result, *arrays)
        return result

    def fill(index: Index) -> None:
        view: Any = (*index, ...)  # the dots keep a 0-d array an array
        work(index, result[view], *(array[view] for array in arrays))

    run(fill, _tiles(shape, BLOCK // cost), threaded=threaded, progress=progress)
    return result


class _Shipped:
    """A function whose arrays reach a Dask worker aligned, as the kernels need them.

    Dask's own pickling would leave them wherever they lie in its message.
    """

    def __init__(self, function: Callable[..., Any]) -> None:
        self.function = function

    def __call__(self, *arguments: Any) -> Any:
        return self.function(*arguments)

    def __reduce__(self) -> tuple[Any, ...]:
        import pickle

        import cloudpickle

        return pickle.loads, (cloudpickle.dumps(self.function, protocol=4),)


def _cut_alike(arrays: Sequence[Array], lead: int) -> list[Any]:
    """Dask arrays cut alike along the first ``lead`` axes, and whole along the rest."""
    import dask.array as da

    guide: Any = next(filter(is_lazy, arrays))
    # Joining the other axes must not make chunks huge.
    chunks = guide.chunks[:lead]
    if any(len(cuts) > 1 for cuts in guide.chunks[lead:]):
        chunks = guide.rechunk(("auto",) * lead + (-1,) * (guide.ndim - lead)).chunks[:lead]

    def cut(array: Any) -> Any:
        own = chunks + (-1,) * (array.ndim - lead)
        return array.rechunk(own) if is_lazy(array) else da.from_array(array, own, name=False)

    return list(map(cut, arrays))


def _map_lazily(
    work: Callable[..., object],
    arrays: Sequence[Array],
    dtype: DType,
    tail: tuple[int, ...],
    lead: int,
    cost: int,
) -> Array:
    import dask.array as da

    def do_chunk(*parts: Array) -> Array:
        blocks, positions = parts[: len(parts) - lead], parts[len(parts) - lead :]

        def shifted(index: Index, *rest: Array) -> None:
            moved = [slice(p[0] + s.start, p[0] + s.stop) for p, s in zip(positions, index)]
            work(tuple(moved), *rest)

        return map_blocks(shifted, blocks, dtype, tail, lead=lead, cost=cost, threaded=False)

    lazy = _cut_alike(arrays, lead)
    names = itertools.count(lead)
    shared = list(range(lead))
    operands: list[Any] = []
    for array in lazy:
        operands += [array, shared + list(itertools.islice(names, array.ndim - lead))]
    for axis in shared:
        operands += [da.arange(lazy[0].shape[axis], chunks=(lazy[0].chunks[axis],)), [axis]]
    new_axes = dict(zip(names, tail))
    meta = np.empty((0,) * (lead + len(tail)), dtype)
    return da.blockwise(
        _Shipped(do_chunk),
        shared + list(new_axes),
        *operands,
        new_axes=new_axes,
        concatenate=True,
        meta=meta,
    )


class _MergeTree:
    """Merges results pairwise as they come, holding only a logarithmic number of them."""

    def __init__(self, merge: Callable[[Any, Any], Any]) -> None:
        self.merge = merge
        self.stack: list[Any] = []
        self.count = 0

    def add(self, result: Any) -> None:
        self.count += 1
        for _ in range((self.count & -self.count).bit_length() - 1):
            result = self.merge(self.stack.pop(), result)
        self.stack.append(result)

    def total(self) -> Any:
        result = self.stack.pop()
        while self.stack:
            result = self.merge(self.stack.pop(), result)
        return result


def reduce_blocks(
    work: Callable[..., Result],
    merge: Callable[[Result, Result], Result],
    arrays: Sequence[Array],
    rows: int = BLOCK,
    *,
    threaded: bool = True,
    progress: str | None = None,
) -> Result:
    """Merges ``work(*blocks)`` over blocks of ``rows`` rows. Dask arrays are computed."""
    if any(map(is_lazy, arrays)):
        import dask

        do_chunk = dask.delayed(
            _Shipped(partial(reduce_blocks, work, merge, rows=rows, threaded=False))
        )
        tree = _MergeTree(dask.delayed(_Shipped(merge)))
        for chunks in zip(*(array.to_delayed().flat for array in _cut_alike(arrays, 1))):
            tree.add(do_chunk(chunks))
        return tree.total().compute()
    if len(arrays[0]) <= rows and not progress:
        return work(*arrays)
    tree = _MergeTree(merge)
    run(
        lambda span: work(*(array[span] for array in arrays)),
        spans(len(arrays[0]), rows),
        tree.add,
        threaded=threaded,
        progress=progress,
    )
    return tree.total()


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
    piece = BLOCK // 32 if interleaved else 4 * BLOCK if ready else BLOCK
    piece = max(piece, min(32 * keep, 1 << 28))
    if length <= piece:
        return values
    pieces = spans(length, piece)
    result = allocate((*values.shape[:-1], len(pieces), keep), dtype)

    def fill(task: tuple[Any, int]) -> None:
        index, number = task
        result[(*index, number)] = thin(values[(*index, pieces[number])], keep)

    tiles = _tiles(values.shape[:-1], max(BLOCK // piece, 1))
    run(fill, list(itertools.product(tiles, range(len(pieces)))), threaded=threaded)
    shorter = result.reshape(*values.shape[:-1], len(pieces) * keep)
    return thin_rows(thin, shorter, keep, dtype, threaded)
