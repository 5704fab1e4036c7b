"""Where to cut an array. The cuts depend on its shape alone."""

import itertools
from typing import TypeAlias

from .._arrays import Array

Index: TypeAlias = tuple[slice, ...]

# Values in a block: enough to hide Python's overhead, few enough to convert in cache.
BLOCK = 1 << 19
# Rows in a block of a matrix product. BLAS repacks the other operand for each, so it needs many.
PRODUCT_ROWS = 512


def spans(length: int, most: int) -> list[slice]:
    """Nearly equal slices of at most ``most`` that cover ``range(length)``."""
    count = -(-length // max(most, 1))
    return [slice(i * length // count, (i + 1) * length // count) for i in range(count)]


def between(edges: Array) -> list[slice]:
    """The slices from each edge to the next."""
    return list(itertools.starmap(slice, itertools.pairwise(edges.tolist())))


def tiles_of(shape: tuple[int, ...], most: int) -> list[Index]:
    """Blocks of at most ``most`` items, each contiguous in a C-ordered array of this shape."""
    cuts = []
    for length in reversed(shape):
        cuts.append(spans(length, most))
        most //= max(length, 1)
    return list(itertools.product(*reversed(cuts)))
