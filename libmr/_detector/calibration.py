"""Thresholds, p-values and rates, all from the scores of held-out known rows."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np

from .. import _storage
from .._arrays import FLOAT64, INDEX, Array, as_number, dense, frozen
from ..errors import FitError
from ..fitting import fit_low
from ..weibull import Weibull

# Short, because the lowest scores of a real network follow a law of their own.
TAILSIZE = 9


class Request(NamedTuple):
    """The arguments of ``calibrate``."""

    reject: float = 0.05
    confidence: float | None = None
    per_class: bool = False

    @classmethod
    def checked(cls, reject: Any, confidence: Any = None, per_class: Any = False) -> Self:
        if per_class not in (True, False):
            raise ValueError(f"per_class must be True or False, not {per_class!r}")
        if confidence is not None:
            confidence = as_number(confidence, "confidence", 0, 1, "()")
        return cls(as_number(reject, "reject", 0, 1, "()"), confidence, bool(per_class))

    @property
    def fewest_rows(self) -> int:
        """How many scores it takes for the least of them to keep the promise."""
        if self.confidence is None:
            rows = math.ceil(min(1 / self.reject, 1e18)) - 1
            return rows + (1 / (rows + 1) > self.reject)
        return math.ceil(min(math.log1p(-self.confidence) / math.log1p(-self.reject), 1e18))

    def rank(self, n: int) -> int:
        """Which of ``n >= fewest_rows`` scores is the threshold, counting from 1 for the least."""
        k = np.arange(1, n + 1)
        if self.confidence is None:
            # A new row falls under the k-th least of n scores with probability k / (n + 1).
            return int(np.count_nonzero(k / (n + 1) <= self.reject))
        # The true rate is at most `reject` if at least k scores lie under that quantile, and
        # their number is binomial.
        steps = np.log((n + 1 - k) / k * (self.reject / (1 - self.reject)))
        chances = np.exp(n * math.log1p(-self.reject) + np.append(0, np.cumsum(steps[:-1])))
        return max(int(np.count_nonzero(np.cumsum(chances) <= 1 - self.confidence)), 1)


def _lower_tail(scores: Array, request: Request) -> tuple[Weibull, float]:
    """For a rate too small to read off the scores: a fit to the distinct ones, and their share."""
    n, distinct = len(scores), np.unique(scores[np.isfinite(scores)])
    needs = f"reject={request.reject}"
    if request.confidence is not None:
        needs += f" with confidence={request.confidence}"
    needs += f" needs {request.fewest_rows:,} rows"
    if request.confidence is not None or request.per_class:
        raise FitError(f"{needs}, but X has {n:,}; pass more rows")
    if len(distinct) <= TAILSIZE:
        raise FitError(
            f"{needs}, or {TAILSIZE + 1} distinct scores to extrapolate from, but X has {n:,} "
            f"rows with {len(distinct)}; pass more rows"
        )
    return fit_low(distinct, TAILSIZE), len(distinct) / n


@dataclass(frozen=True)
class Calibration:
    """A threshold and, unless the user set it, the scores that it came from."""

    threshold: Any  # a float, or one for each class
    request: Request | None = None
    scores: Any = None  # sorted
    best: Any = None  # each score's predicted class, if per_class

    @classmethod
    def measure(cls, scores: Array, best: Array, classes: int, request: Request) -> Self:
        order = np.argsort(scores)
        scores, best = dense(scores[order], FLOAT64), dense(best[order], INDEX)
        if len(scores) < request.fewest_rows:
            tail, share = _lower_tail(scores, request)
            threshold = tail.threshold(request.reject / share)
            return cls(float(min(threshold, scores[0])), request, scores)
        if not request.per_class:
            return cls(float(scores[request.rank(len(scores)) - 1]), request, scores)
        groups, members = _groups(scores, best, classes, request)
        thresholds = np.array([own[request.rank(len(own)) - 1] for own in members])
        return cls(frozen(thresholds[groups]), request, scores, best)

    @cached_property
    def _references(self) -> tuple[Array, list[Array]]:
        assert self.request is not None
        return _groups(self.scores, self.best, len(self.threshold), self.request)

    def p_values(self, scores: Array, best: Array) -> Array:
        """The share of the calibration rows, and the row itself, that score no higher."""
        assert self.request is not None
        if self.best is None:
            p = _p_values(self.scores, scores)
            if len(self.scores) < self.request.fewest_rows:
                beyond = scores < self.scores[0]
                tail, share = _lower_tail(self.scores, self.request)
                p[beyond] = np.minimum(p[beyond], share * tail.tail_probability(scores[beyond]))
            return p
        groups, members = self._references
        p, own = np.empty(len(scores)), groups[best]
        for group in np.unique(own):
            p[own == group] = _p_values(members[group], scores[own == group])
        return p

    @property
    def rate(self) -> Any:
        """The expected share of new known rows that is rejected, in the threshold's shape."""
        assert self.request is not None
        if self.best is None:
            return min(float(_p_values(self.scores, self.threshold, "left")), self.request.reject)
        groups, members = self._references
        return np.array([_p_values(members[g], t, "left") for g, t in zip(groups, self.threshold)])

    def arrays(self) -> dict[str, Any]:
        entries = {"threshold": self.threshold}
        if self.request is None:
            return entries
        return entries | {
            "calibration_reject": self.request.reject,
            "calibration_confidence": self.request.confidence,
            "calibration_scores": self.scores,
            "calibration_classes": self.best,
        }

    @classmethod
    def restore(cls, stored: _storage.Stored, classes: int) -> Self | None:
        if "threshold" not in stored:
            return None
        per_class = "calibration_classes" in stored
        shape = (classes,) if per_class or stored.shape("threshold") else ()
        threshold = frozen(dense(stored.take("threshold", "f", shape), FLOAT64))
        _storage.require(not np.isnan(threshold).any(), "threshold is NaN")
        if "calibration_reject" not in stored:
            return cls(threshold if shape else float(threshold))
        reject, confidence = (
            float(stored.take(name, "f", ())) if name in stored else None
            for name in ("calibration_reject", "calibration_confidence")
        )
        scores = dense(stored.take("calibration_scores", "f", (None,)), FLOAT64)
        _storage.require((scores[:-1] <= scores[1:]).all(), "calibration_scores are not sorted")
        request = Request.checked(reject, confidence, per_class)
        if not per_class:
            _storage.require(not shape, "threshold has too many values")
            return cls(float(threshold), request, scores)
        best = stored.take_codes("calibration_classes", scores.shape, classes)
        return cls(threshold, request, scores, best)


def _p_values(reference: Array, scores: Any, side: Any = "right") -> Any:
    return (1 + reference.searchsorted(scores, side)) / (len(reference) + 1)


def _groups(
    scores: Array, best: Array, classes: int, request: Request
) -> tuple[Array, list[Array]]:
    """Each class's group, and each group's sorted scores. Group 0 is the small classes'."""
    sizes = np.bincount(best, minlength=classes)
    large = sizes >= request.fewest_rows
    pooled = scores[~large[best]]
    by_class = np.split(scores[np.argsort(best, kind="stable")], np.cumsum(sizes)[:-1])
    members = [pooled if len(pooled) >= request.fewest_rows else scores]
    members += [own for own, enough in zip(by_class, large) if enough]
    return np.where(large, np.cumsum(large), 0), members
