"""Builds Dask graphs in which each task works through its chunk in blocks."""

import itertools
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from .._arrays import Array, DType, is_lazy
from . import eager
from .threads import Result
from .tiles import Index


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


def map_blocks(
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

        return eager.map_blocks(shifted, blocks, dtype, tail, lead, cost)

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


def reduce_blocks(
    work: Callable[..., Result],
    merge: Callable[[Result, Result], Result],
    arrays: Sequence[Array],
    rows: int,
) -> Result:
    import dask

    do_chunk = dask.delayed(_Shipped(partial(eager.reduce_blocks, work, merge, rows=rows)))
    tree = eager.MergeTree(dask.delayed(_Shipped(merge)))
    for chunks in zip(*(array.to_delayed().flat for array in _cut_alike(arrays, 1))):
        tree.add(do_chunk(chunks))
    return tree.total().compute()
