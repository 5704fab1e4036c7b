"""A Weibull fit to each class's largest values, and a pooled fit for classes that have too few."""

import numpy as np

from .._arrays import Array, dense
from .._record import RECORD, STATUS
from .._tails.groups import fit_ragged, group_extremes
from .._tails.rule import tail_counts
from ..errors import FitError
from ..fitting import fit_high

FEWEST_ROWS = 3


def crop_codes(codes: Array, crops: int, classes: int) -> Array:
    """A code for each crop of each row, into arrays of shape (crops, C) made flat."""
    if crops == 1:
        return dense(codes, codes.dtype)
    return np.where(codes[:, None] < 0, -1, codes[:, None] + classes * np.arange(crops)).ravel()


class ClassTails:
    """Each class's largest ``distances`` (n, crops), ready to be fitted."""

    def __init__(self, distances: Array, codes: Array, sizes: Array, tailsize: int | float) -> None:
        self.distances, self.codes, self.sizes, self.tailsize = distances, codes, sizes, tailsize
        self.crops = distances.shape[1]
        self.counts = np.tile(np.clip(tail_counts(tailsize, sizes), 2, sizes), self.crops)
        groups = crop_codes(codes, self.crops, len(sizes))
        self.values, self.starts = group_extremes(
            distances.ravel(), groups, np.asarray, self.counts, 1.0
        )[:2]

    def fit(self, translate: float, stretch: Array) -> tuple[Array, Array]:
        """The fits (crops, C) to each class's distances times its ``stretch``.

        Also which classes had to take the fit of all distances pooled.
        """
        values = self.values * np.tile(stretch, self.crops).repeat(np.diff(self.starts))
        sizes = np.tile(self.sizes, self.crops)
        fits = fit_ragged(values, self.starts, self.counts, 0, 1.0, translate, sizes=sizes)
        fits = fits.reshape(self.crops, -1, *RECORD)
        failed = (fits[..., STATUS] != 0) | (self.sizes < FEWEST_ROWS)
        if failed.any():
            pool = (self.distances * stretch[self.codes, None])[self.codes >= 0]
            count = max(int(tail_counts(self.tailsize, len(pool))), 2)
            pooled = fit_high(pool, count, axis=0, translate=translate or "auto", errors="nan")
            if not pooled.is_valid.all():
                raise FitError(
                    f"the {count} most extreme values of the classes' tails are all equal; "
                    "give more distinct rows for each class"
                )
            fits = np.where(failed[..., None], pooled._records[:, None], fits)
        return fits, failed.any(axis=0)
