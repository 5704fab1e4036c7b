"""Fits the non-matches of each probe in a block of match scores."""

import numpy as np

from .. import _core
from .._arrays import FLOAT64, INDEX, Array, dense, lossless_type
from .._record import RECORD, SMALL, STATUS, TRANSLATE, Status
from ..errors import FitError
from .failures import failure_cause
from .rows import shorten_masked_tails
from .rule import Rule, check_tail_limit, tail_counts


class ProbeTails:
    """A block of ``scores`` (probes, gallery), and each probe's record in ``fits``.

    A probe with fewer than two distinct scores has no fit, and is not ``fitted``.
    """

    def __init__(
        self, block: Array, tailsize: int | float, rule: Rule, name: str, first_probe: int
    ) -> None:
        self.scores = dense(block, lossless_type(block)).reshape(-1, block.shape[-1])
        self.sign = rule.sign
        self.fits = _fit(self.scores, tailsize, rule)
        # Ties or masks can leave a tail nothing to fit. The whole row may still have a spread.
        flat = np.isin(self.fits[:, STATUS], (Status.CONSTANT, Status.TOO_FEW))
        if flat.any():
            self.fits[flat] = _fit(self.scores[flat], 1.0, rule._replace(drop=0))
        unusable = np.isin(self.fits[:, STATUS], (Status.NOT_FINITE, Status.EXTREME_SPREAD))
        if unusable.any():
            row = int(unusable.argmax())
            cause = failure_cause(self.fits[row], self.scores[row])
            kind = "similarities" if rule.sign > 0 else "distances"
            raise FitError(f"cannot fit row {first_probe + row} of {name} as {kind}: {cause}")
        self.fitted = self.fits[:, STATUS] == Status.FITTED

    def origins(self) -> Array:
        """The ``sign * x`` at which each probe's Weibull begins, as a column."""
        return (self.fits[:, SMALL] - self.fits[:, TRANSLATE])[:, None]

    def score_tails(self, function: int) -> tuple[Array, Array, Array]:
        """The flat index, probe and ``function`` of each score beyond its probe's origin.

        In a large gallery these are few, and the rest need no logarithm.
        """
        with np.errstate(over="ignore"):
            bounds = np.nextafter(self.origins().astype(self.scores.dtype), -np.inf)
        places = np.flatnonzero(self.scores > bounds if self.sign > 0 else self.scores < -bounds)
        probes = dense(places // self.scores.shape[1], INDEX)
        values = self.scores.take(places).astype(FLOAT64)
        _core.score(function, self.fits, 1, probes, values, values)
        return places, probes, values


def _fit(scores: Array, tailsize: int | float, rule: Rule) -> Array:
    count = int(tail_counts(tailsize, scores.shape[1], rule.drop))
    check_tail_limit(count + rule.drop)
    fits = np.empty((len(scores), *RECORD))
    _core.fit_rows(scores, fits, count, *rule)
    shorten_masked_tails(scores, fits, tailsize, count, rule)
    return fits
