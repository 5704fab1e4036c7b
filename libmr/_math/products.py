"""The largest dot products of queries with a bank of stored rows, found exactly."""

import numpy as np

from .. import _blocks
from . import Namespace, Tensor
from .indexing import largest

# A strip of the bank whose products with a block of queries are still in cache when they are read.
STRIP = 8192


def largest_products(xp: Namespace, queries: Tensor, bank: Tensor, k: int) -> Tensor:
    """(n, k), in no order, for ``queries`` (n, d) and ``bank`` (d, m)."""
    if not isinstance(queries, np.ndarray):
        return largest(xp, queries @ bank, k)
    width = STRIP * _blocks.tiles.PRODUCT_ROWS // len(queries)
    strips = _blocks.spans(bank.shape[1], max(width, 4 * k))
    scratch = np.empty(len(queries) * (strips[0].stop + 1), queries.dtype)
    found = np.empty((len(queries), 0), queries.dtype)
    for strip in strips:
        products = scratch[: len(queries) * (strip.stop - strip.start)].reshape(len(queries), -1)
        np.matmul(queries, bank[:, strip], out=products)
        found = largest(xp, np.hstack([found, largest(xp, products, k)]), k)
    return found
