"""All pairs of queries and stored rows, a block at a time.

One float32 matrix product gives every pair a *closeness*: minus its squared distance, erring
only towards closer and by a known slack. The kernels shortlist by it, and measure the
shortlist directly.
"""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from .. import _blocks, _core
from .._arrays import FLOAT32, FLOAT64, Array, dense, result_type
from .ranges import in_safe_width

MOST_PAIRS = 1 << 24
# In units of the stored rows' spread. Anything farther is taken to be this far.
FARTHEST = 1e12
# The most rows that may count as near copies of one.
MOST_COPIES = 15


def unit_rows(vectors: Array, padding: int = 0, zero_column: int = 0) -> Array:
    """Rows at unit length, padded with zeros. A zero row gets a 1 in the padding."""
    units = _core.unit_rows(in_safe_width(vectors), padding, zero_column)
    assert units is not None  # the kernel takes whatever is in a safe width
    return units


def beyond_copies(squared: Array) -> Array:
    """From each row's few least squared distances (n, k), the least that is not to a near copy.

    Rows count as copies if they are four times nearer than all the rest, as augmented ones are.
    """
    squared = np.sort(squared)
    after_gap = 16 * squared[:, :-1] < squared[:, 1:]
    return np.maximum(squared[:, 0], (squared[:, 1:] * after_gap).max(axis=1, initial=0))


def _scaled(values: Array, exponent: int) -> Array:
    """``np.ldexp``, which is slow without AVX-512. One factor alone could overflow."""
    scaled = values * 2.0 ** (exponent // 2)
    scaled *= 2.0 ** (exponent - exponent // 2)
    return scaled


class Queries(NamedTuple):
    vectors: Array
    operand: Array

    def part(self, span: slice) -> "Queries":
        return Queries(self.vectors[span], self.operand[span])


class Pairs(NamedTuple):
    """`struct pairs` of csrc/kernels.h."""

    queries: Array
    rows: Array
    closeness: Array
    operand: Array
    slack: float

    def part(self, span: slice) -> "Pairs":
        queries, rows, closeness, operand, slack = self
        return Pairs(queries[span], rows, closeness[span], operand[span], slack)


class StoredRows:
    """Finite rows, ready to be searched by Euclidean or cosine distance.

    A kernel's squared distance ``s`` stands for ``unit * s`` under cosine, and for
    ``unit * sqrt(s)`` otherwise.
    """

    def __init__(self, rows: Array, cosine: bool = False) -> None:
        self.cosine = cosine
        if cosine:
            # A zero row and a zero query each get an axis of their own, at distance 1 from all.
            self.vectors, self.unit = unit_rows(rows, 2, 0), 0.5
        else:
            sizes = np.abs(rows).max(axis=1).astype(FLOAT64)
            # A power of two rescales exactly, and keeps squares in range.
            self.exponent = math.frexp(sizes.max())[1]
            uneven = np.median(sizes) < 1e-6 * sizes.max()
            dtype = FLOAT64 if uneven else result_type(rows)
            self.vectors = _scaled(dense(rows, dtype), -self.exponent)
            self.unit = 2.0**self.exponent
        self.center = self.vectors.mean(axis=0, dtype=FLOAT64).astype(self.vectors.dtype)
        # The product's rounding error, relative to the two squared norms.
        self.error = (4 + math.sqrt(rows.shape[1])) * 2.0**-23
        self.slack = 8 * self.error
        # BLAS repacks this for every block, and does so faster when it is (d, n).
        self.operand = np.empty((self.vectors.shape[1] + 2, len(rows)), FLOAT32)
        for span in _blocks.spans(len(rows), 256):
            operand = _core.product_operand(self.vectors[span], self.center, 1 - self.error)
            np.multiply(operand[:, :-2].T, 2, out=self.operand[:-2, span])
            self.operand[-2, span] = -operand[:, -1]
        self.operand[-1] = -1

    def prepare(self, queries: Array) -> Queries:
        if self.cosine:
            vectors = unit_rows(queries, 2, 1)
        else:
            wide = np.promote_types(result_type(queries), self.vectors.dtype)
            with np.errstate(over="ignore"):
                vectors = _scaled(dense(queries, wide), -self.exponent)
            vectors.clip(-FARTHEST, FARTHEST, out=vectors)
        vectors = dense(vectors, self.vectors.dtype)
        return Queries(vectors, _core.product_operand(vectors, self.center, 1 - self.error))

    def distances(self, squared: Array) -> Array:
        return self.unit * (squared if self.cosine else np.sqrt(squared))

    def squared(self, distances: Array) -> Array:
        return distances / self.unit if self.cosine else (distances / self.unit) ** 2

    def block_length(self, n_rows: int) -> int:
        return max(min(MOST_PAIRS // n_rows, _blocks.tiles.PRODUCT_ROWS), 1)

    def pairs(self, queries: Queries, among: slice, scratch: Array) -> Pairs:
        """One block, held in ``scratch``."""
        operand = self.operand[:, among]
        shape = (len(queries.vectors), operand.shape[1])
        closeness = scratch[: shape[0] * shape[1]].reshape(shape)
        np.matmul(queries.operand, operand, out=closeness)
        return Pairs(queries.vectors, self.vectors[among], closeness, queries.operand, self.slack)

    def unmeasured(self, queries: Queries) -> Pairs:
        """All pairs with no closeness, for a kernel that has its shortlists already."""
        closeness = np.empty((len(queries.vectors), 0), FLOAT32)
        return Pairs(queries.vectors, self.vectors, closeness, queries.operand, self.slack)

    def blocks(self, queries: Queries, among: slice = slice(None)) -> Iterator[tuple[slice, Pairs]]:
        """Each span of the queries with its pairs, which the next block overwrites."""
        n_queries, n_rows = len(queries.vectors), len(self.vectors[among])
        length = min(self.block_length(n_rows), n_queries)
        scratch = np.empty(length * n_rows, FLOAT32)
        if length == n_queries:  # spares a small call the cost of cutting
            yield slice(length), self.pairs(queries, among, scratch)
            return
        for span in _blocks.spans(n_queries, length):
            yield span, self.pairs(queries.part(span), among, scratch)
