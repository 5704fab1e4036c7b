"""Maps and reduces arrays in memory or in a memory map, a block at a time."""

import math
from collections.abc import Callable, Sequence
from typing import Any

from .._arrays import Array, DType, allocate
from . import tiles
from .threads import Result, run


def map_blocks(
    work: Callable[..., object],
    arrays: Sequence[Array],
    dtype: DType,
    tail: tuple[int, ...],
    lead: int,
    cost: int,
    out: Array | None = None,
    threaded: bool = False,
    progress: str | None = None,
) -> Array:
    shape = arrays[0].shape[:lead]
    result = allocate(shape + tail, dtype) if out is None else out
    if 0 < math.prod(shape) * cost <= tiles.BLOCK and not progress:
        work(tuple([slice(0, length) for length in shape]), result, *arrays)
        return result

    def fill(index: tiles.Index) -> None:
        view: Any = (*index, ...)  # the dots keep a 0-d array an array
        work(index, result[view], *(array[view] for array in arrays))

    run(fill, tiles.tiles_of(shape, tiles.BLOCK // cost), threaded=threaded, progress=progress)
    return result


class MergeTree:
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
    rows: int,
    threaded: bool = False,
    progress: str | None = None,
) -> Result:
    if len(arrays[0]) <= rows and not progress:
        return work(*arrays)
    tree = MergeTree(merge)
    run(
        lambda span: work(*(array[span] for array in arrays)),
        tiles.spans(len(arrays[0]), rows),
        tree.add,
        threaded=threaded,
        progress=progress,
    )
    return tree.total()
