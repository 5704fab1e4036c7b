"""Fits each training row's margin: the tail of its distances to the rows of other classes."""

import numpy as np

from ... import _blocks, _core
from ..._arrays import FLOAT32, FLOAT64, Array, dense
from ..._math.neighbors import StoredRows
from ...fitting import tail_counts
from ...weibull import RECORD, SAMPLE_SIZE, STATUS, Weibull

# As a tail's range shrinks to nothing its fit tends to a step. This shape stands for one.
STEP_SHAPE = 1e9


def fit_margins(
    stored: StoredRows,
    vectors: Array,
    starts: Array,
    tailsize: int | float,
    multiplier: float,
    progress: str | None,
) -> Array:
    """Each row's ``fit_low``. The rows are sorted by class."""
    n = int(starts[-1])
    counts = np.maximum(tail_counts(tailsize, n - np.diff(starts)), 1).tolist()
    fits, reach = np.empty((n, *RECORD)), np.empty(n)
    length = min(stored.block_length(n), n)
    scratch = np.empty(length * n, FLOAT32)

    def work(span: slice) -> None:
        first, last = np.searchsorted(starts, [span.start, span.stop - 1], side="right") - 1
        skip = slice(starts[first], starts[first + 1]) if first == last else None
        pairs = stored.pairs(stored.prepare(vectors[span]), slice(None), scratch, skip)
        for code in range(first, last + 1):
            own = slice(max(starts[code], span.start), min(starts[code + 1], span.stop))
            block = pairs.part(slice(own.start - span.start, own.stop - span.start))
            block.closeness[:, starts[code] : starts[code + 1]] = -np.inf
            margins = multiplier * stored.distances(_core.nearest(block, counts[code]))
            _core.fit_rows(margins, fits[own], counts[code], 0, -1.0, 1.0)
            reach[own] = margins[:, 0]

    _blocks.run(work, _blocks.spans(n, length), threaded=False, progress=progress)
    fits[:, SAMPLE_SIZE] = (n - np.diff(starts)).repeat(np.diff(starts))
    # Duplicate rows, or a single rival, make a tail constant.
    constant = fits[:, STATUS] != 0
    if constant.any():
        fits[constant] = Weibull(STEP_SHAPE, 1.0, -reach[constant], 1.0, -1)._records
    return dense(fits, FLOAT64)
