"""Fits the non-matches of each probe in a block of match scores."""

import numpy as np

from .. import _core
from .._arrays import FLOAT64, INDEX, Array, dense, lossless_type
from .._record import RECORD, SMALL, STATUS, TRANSLATE, Status
from .._tails.failures import failure_cause
from .._tails.rows import shorten_masked_tails
from .._tails.rule import Rule, check_tail_limit, tail_counts
from ..errors import FitError


class ProbeTails:
    """A block of ``scores`` (probes, gallery), and each probe's record in ``fits``.

    Scores up to a probe's ``starts``, in ``sign * x``, have a W-score of 0. A probe with fewer
    than two distinct scores has no fit, and is not ``fitted``.
    """

    def __init__(
        self, block: Array, tailsize: int | float, rule: Rule, name: str, first_probe: int
    ) -> None:
        scores = dense(block, lossless_type(block)).reshape(-1, block.shape[-1])
        fits = _fit(scores, tailsize, rule)
        # A probe's worst score is often a filler, such as 0 for no hit or -1e9 for a pair that is
        # ruled out. In a tail it would swamp the real scores.
        if len(rows := _tails_with_worst_score(scores, fits, rule.sign)):
            fits[rows] = _fit(_mask_worst(scores[rows], rule.sign), tailsize, rule)
        # Ties or masks can leave a tail nothing to fit. The whole row may still have a spread.
        whole = np.isin(fits[:, STATUS], (Status.CONSTANT, Status.TOO_FEW))
        if whole.any():
            fits[whole] = _fit(scores[whole], 1.0, rule._replace(drop=0))
        unusable = np.isin(fits[:, STATUS], (Status.NOT_FINITE, Status.EXTREME_SPREAD))
        if unusable.any():
            row = int(unusable.argmax())
            kind = "similarities" if rule.sign > 0 else "distances"
            cause = failure_cause(fits[row], scores[row])
            raise FitError(f"cannot fit row {first_probe + row} of {name} as {kind}: {cause}")
        self.scores, self.fits, self.sign = scores, fits, rule.sign
        self.fitted = fits[:, STATUS] == Status.FITTED
        self.starts = (fits[:, SMALL] - np.where(whole, 0, fits[:, TRANSLATE]))[:, None]

    def score_tails(self, function: int) -> tuple[Array, Array, Array]:
        """The flat index, probe and ``function`` of each score beyond its probe's start.

        In a large gallery these are few, and the rest need no logarithm.
        """
        with np.errstate(over="ignore"):
            bounds = self.starts.astype(self.scores.dtype)
            bounds = np.where(bounds > self.starts, np.nextafter(bounds, -np.inf), bounds)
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


def _tails_with_worst_score(scores: Array, fits: Array, sign: float) -> Array:
    """The rows that have no score short of their tail, or no fit."""
    rows = np.arange(len(scores))
    for columns in (slice(32), slice(None)):  # a few columns settle nearly every row
        signed = sign * scores[rows, columns]
        rows = rows[~((signed < fits[rows, SMALL, None]) & (signed > -np.inf)).any(axis=1)]
    return rows


def _mask_worst(scores: Array, sign: float) -> Array:
    signed = sign * scores
    worst = signed.min(axis=1, keepdims=True, where=np.isfinite(signed), initial=np.inf)
    return np.where((signed == worst) & np.isfinite(worst), -sign * np.inf, scores)
