"""Finds each training row's nearest rivals: the rows of other classes. Rows are sorted by class."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from ... import _blocks, _core
from ..._arrays import FLOAT32, INDEX, Array
from ..._math.indexing import largest, row_max
from ..._math.neighbors import StoredRows
from ..._math.sampling import spread_sample

# A tile of the product that is still in cache when it is read.
TILE_HEIGHT, TILE_WIDTH = _blocks.tiles.PRODUCT_ROWS, 2048
# A sample with about this many of a row's nearest rivals tells how close those are.
SAMPLED_RIVALS = 5


class Shortlists(NamedTuple):
    """`struct shortlists` of csrc/kernels.h."""

    floors: Array
    counts: Array
    closeness: Array
    rows: Array


class Rivals:
    """``counts`` is how many rivals the rows of each class want."""

    def __init__(self, stored: StoredRows, vectors: Array, starts: Array, counts: Array) -> None:
        self.stored, self.vectors, self.starts, self.counts = stored, vectors, starts, counts
        self.codes = np.arange(len(counts)).repeat(np.diff(starts))
        self.class_ends = starts[1:][self.codes].astype(INDEX)
        n, most = len(vectors), int(counts.max())
        # Half of the product saves time only where the sample and the lists are small beside it.
        self.lists = (
            self._shortlists(most) if 10 * SAMPLED_RIVALS <= most <= min(n / 25, 512) else None
        )
        self.spans = _blocks.spans(n, TILE_HEIGHT if self.lists else 8 * stored.block_length(n))
        self.scratch = np.empty(TILE_HEIGHT * TILE_WIDTH if self.lists else 0, FLOAT32)

    def _by_class(self, rows: Array) -> Iterator[tuple[int, slice]]:
        """Each class among these sorted rows, and where its rows lie among them."""
        codes = self.codes[rows]
        edges = np.append(0, codes.searchsorted(np.unique(codes), "right"))
        return zip(codes[edges[:-1]].tolist(), _blocks.between(edges))

    def _shortlists(self, most: int) -> Shortlists:
        """Empty lists, with floors that nearly always let in enough rivals and not too many."""
        n = len(self.vectors)
        sample = spread_sample(n, math.ceil(n * SAMPLED_RIVALS / most))
        operand, floors = np.ascontiguousarray(self.stored.operand[:, sample]), np.empty(n, FLOAT32)
        sample_starts = sample.searchsorted(self.starts)
        for span in _blocks.spans(n, TILE_HEIGHT):
            closeness = self.stored.prepare(self.vectors[span]).operand @ operand
            for code, own in self._by_class(np.arange(span.start, span.stop)):
                closeness[own, sample_starts[code] : sample_starts[code + 1]] = -np.inf
            floors[span] = -row_max(np, -largest(np, closeness, 2 * SAMPLED_RIVALS + 2))
        shape = n, 5 * most
        return Shortlists(
            floors, np.zeros(n, np.int32), np.empty(shape, FLOAT32), np.empty(shape, np.int32)
        )

    def nearest(self, span: slice) -> Iterator[tuple[Array, Array]]:
        """Groups of the span's rows, with the squared distances to their nearest rivals.

        The ``spans`` must come in order, since each adds to the shortlists of later rows.
        """
        rows = np.arange(span.start, span.stop)
        if self.lists is None:
            yield from self._from_whole_rows(rows)
            return
        queries, missed = self.stored.prepare(self.vectors[span]), []
        first = int(self.class_ends[span.start])
        for strip in _blocks.spans(len(self.vectors) - first, TILE_WIDTH):
            among = slice(first + strip.start, first + strip.stop)
            tile = self.stored.pairs(queries, among, self.scratch).closeness
            _core.offer_pairs(self.lists, tile, span.start, among.start, self.class_ends)
        pairs = self.stored.unmeasured(queries)
        for code, own in self._by_class(rows):
            start, count = span.start + own.start, self.counts[code]
            squared = _core.nearest_shortlisted(pairs.part(own), self.lists, start, count)
            found = ~np.isnan(squared[:, 0])
            missed.append(rows[own][~found])
            yield rows[own][found], squared[found]
        yield from self._from_whole_rows(np.concatenate(missed))

    def _from_whole_rows(self, rows: Array) -> Iterator[tuple[Array, Array]]:
        if not len(rows):
            return
        for part, pairs in self.stored.blocks(self.stored.prepare(self.vectors[rows])):
            for code, own in self._by_class(rows[part]):
                block = pairs.part(own)
                block.closeness[:, self.starts[code] : self.starts[code + 1]] = -np.inf
                yield rows[part][own], _core.nearest(block, self.counts[code])
