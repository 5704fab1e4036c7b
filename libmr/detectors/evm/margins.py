"""Fits each training row's margin: the tail of its distances to the rows of other classes."""

import numpy as np

from ... import _blocks, _core
from ..._arrays import FLOAT64, Array, dense
from ..._math.neighbors import StoredRows
from ..._record import RECORD, SAMPLE_SIZE, STATUS
from ..._tails.rule import tail_counts
from ...weibull import Weibull
from .rivals import Rivals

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
    counts = np.maximum(tail_counts(tailsize, n - np.diff(starts)), 1)
    fits, reach = np.empty((n, *RECORD)), np.empty(n)
    rivals = Rivals(stored, vectors, starts, counts)

    def work(span: slice) -> None:
        for rows, squared in rivals.nearest(span):
            margins, own = multiplier * stored.distances(squared), np.empty((len(rows), *RECORD))
            _core.fit_rows(margins, own, margins.shape[1], 0, -1.0, 1.0)
            fits[rows], reach[rows] = own, margins[:, 0]

    _blocks.run(work, rivals.spans, threaded=False, progress=progress)
    fits[:, SAMPLE_SIZE] = (n - np.diff(starts)).repeat(np.diff(starts))
    # Duplicate rows, or a single rival, make a tail constant.
    constant = fits[:, STATUS] != 0
    if constant.any():
        fits[constant] = Weibull(STEP_SHAPE, 1.0, -reach[constant], 1.0, -1)._records
    return dense(fits, FLOAT64)
