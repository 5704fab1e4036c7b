"""Greedy set cover, which thins an EVM to its extreme vectors."""

import heapq

import numpy as np

from ... import _blocks, _core
from ..._arrays import Array, require_memory
from ..._math.neighbors import Queries, StoredRows


def cover_classes(
    stored: StoredRows, vectors: Array, starts: Array, radii: Array, progress: str | None
) -> tuple[Array, Array]:
    """The rows to keep, class after class, and where each class starts among them."""

    def work(own: slice) -> Array:
        return own.start + np.array(
            _greedy_cover(stored, stored.prepare(vectors[own]), own, radii[own])
        )

    kept: list[Array] = []
    _blocks.run(work, _blocks.between(starts), kept.append, threaded=False, progress=progress)
    return np.concatenate(kept), np.cumsum([0, *map(len, kept)])


def _greedy_cover(stored: StoredRows, queries: Queries, among: slice, radii: Array) -> list[int]:
    """A few of one class's rows whose balls of ``radii`` hold them all, in the order chosen."""
    n = len(radii)
    require_memory(n * n // 7, f"set cover for a class of {n:,} rows")
    squared_radii = stored.squared(radii.clip(0, 1e15 * stored.unit))
    squared_radii[radii < 0] = -1
    covers: list[int] = []  # sets of rows, as the bits of integers
    for span, pairs in stored.blocks(queries, among):
        for bits in _core.within(pairs, squared_radii[span]):
            covers.append(int.from_bytes(bits.tobytes(), "little") | 1 << len(covers))

    # Gains only fall, so a row whose gain still stands at the top of the heap is the best.
    heap = sorted((-cover.bit_count(), row) for row, cover in enumerate(covers))
    uncovered, chosen = (1 << n) - 1, []
    while uncovered:
        stale, row = heapq.heappop(heap)
        gain = (covers[row] & uncovered).bit_count()
        if gain == -stale:
            chosen.append(row)
            uncovered &= ~covers[row]
        elif gain:
            heapq.heappush(heap, (-gain, row))
    return chosen
