"""Allows for a network that has memorised its training rows.

Such a network puts every training row far from the other classes, while new rows still lie on the
way to them. So training rows are moved a *step* towards other classes, and the default threshold
must accept half of them. A step of 0.5 reaches the boundary between the classes.
"""

import math
from typing import NamedTuple, Self

import numpy as np

from .._arrays import Array
from .._math.indexing import pick, row_max
from .._math.sampling import golden_fractions, spread_sample
from .._math.statistics import ClassStatistics
from .._math.vectors import row_products, squared_distances, unit_length
from .held_out import DEFAULT_REJECTION

PROBED_VALUES, MOVED_ROWS = 2**17, 128
# The step grows with the floor of the margins. benchmarks/memorization.py measures the result.
LEAST_FLOOR, STEP_PER_FLOOR, LONGEST_STEP = 0.3, 0.65, 0.45
# Label smoothing keeps a classifier under 99% sure, and makes its margins nearly equal.
UNSURE, SMOOTHED_FLOOR = math.log(99), 0.7
# Margins that pile up reach this many times as far above their median as below it.
LEAST_SKEW = 1.25
# A network's rows vary at least this many times as much towards other classes as in any direction.
LEAST_LEAN = 1.25


def _low_middle_high(values: Array) -> list[float]:
    """The quantiles of 2%, 50% and 98%."""
    edge = len(values) // 50
    return np.sort(values)[[edge, len(values) // 2, -1 - edge]].tolist()


def _floor(margins: Array) -> float:
    """Nearly the least margin, as a share of the usual one. With hard rows it is near 0."""
    low, usual, _ = _low_middle_high(margins)
    return low / usual if usual > 0 else 0.0


class _Clusters:
    """Some rows as offsets from their class means, in the classes that have several rows."""

    def __init__(self, vectors: Array, codes: Array) -> None:
        counts, means = ClassStatistics.of(vectors, codes, int(codes.max()) + 1)[:2]
        present, shared = np.flatnonzero(counts), np.flatnonzero(counts[codes] > 1)
        affordable = PROBED_VALUES // max(len(present), vectors.shape[1])
        probes = shared[spread_sample(len(shared), min(max(affordable, 128), 512))]
        self.means = means[present].astype(vectors.dtype)
        self.own = present.searchsorted(codes[probes])
        self.offsets = vectors[probes] - self.means[self.own]

    def margins(self) -> Array:
        """How much farther the nearest other mean is than a row's own, in squared distance."""
        rows = self.offsets + self.means[self.own]
        closeness = 2 * rows @ self.means.T - squared_distances(np, self.means)
        own = pick(np, closeness, self.own)
        closeness[np.arange(len(own)), self.own] = -np.inf
        return own - row_max(np, closeness)

    def lean_towards_others(self) -> bool:
        """Whether the rows vary mostly towards other classes, as a network's features do."""
        (n, width), classes = self.offsets.shape, len(self.means)
        if not n or classes < 2:
            return False
        others = (self.own + 1 + np.arange(n) % (classes - 1)) % classes
        towards = unit_length(np, self.means[others] - self.means[self.own])
        along = np.square(row_products(np, self.offsets, towards)).sum()
        by_chance = 3 * math.sqrt(2 / n)
        usual = squared_distances(np, self.offsets).sum() / width
        return bool(along > (LEAST_LEAN + by_chance) * usual)


def _pile_up(margins: Array, codes: Array) -> bool:
    """Whether the margins have a sharp lower edge, as when training lifts the hardest rows."""
    usual = (np.bincount(codes, margins) / np.bincount(codes).clip(1))[codes]
    low, middle, high = _low_middle_high(margins - usual)
    by_chance = 5 / math.sqrt(len(codes))
    return high - middle > (LEAST_SKEW + by_chance) * (middle - low)


def _look_smoothed(margins: Array, codes: Array, floor: float) -> bool:
    # Label smoothing makes all the other classes runners-up.
    log_odds = np.median(margins) - math.log(max(codes.max(), 1))
    return bool(floor > SMOOTHED_FLOOR and log_odds < UNSURE)


def stray_step(
    codes: Array, vectors: Array | None, margins: Array | None, rate: float = DEFAULT_REJECTION
) -> float:
    """The step that only the share ``rate`` of new rows exceed, or 0 with no sign of memorising.

    It takes known training rows: their features, the margins of their logits, or both.
    Wide margins alone are no sign, since easy classes have them too.
    """
    if margins is None:
        assert vectors is not None
        clusters = _Clusters(vectors, codes)
        floor = _floor(clusters.margins()) if clusters.lean_towards_others() else 0.0
        has_sign = floor > LEAST_FLOOR
    elif (floor := _floor(margins)) <= LEAST_FLOOR:
        return 0.0
    elif vectors is None:
        has_sign = _look_smoothed(margins, codes, floor) or _pile_up(margins, codes)
    else:
        has_sign = _Clusters(vectors, codes).lean_towards_others()
    if not has_sign:
        return 0.0
    step = min(STEP_PER_FLOOR * floor, LONGEST_STEP)
    # The steps of new rows have about an exponential tail.
    return min(step * math.log(rate) / math.log(DEFAULT_REJECTION), 0.5)


class Strays(NamedTuple):
    """Some rows, and for each of them rows of other classes to move towards."""

    own: Array  # (m,), rising
    partners: Array  # (m, k)

    @classmethod
    def among(cls, codes: Array) -> Self:
        own, order = spread_sample(len(codes), MOVED_ROWS), np.argsort(codes, kind="stable")
        starts, ends = (codes[order].searchsorted(codes[own], side) for side in ("left", "right"))
        # Among many classes, a hard row resembles several.
        count = max(round(math.log2(codes.max() + 1) / 2.5), 1)
        shares = golden_fractions(np.arange(len(own) * count)).reshape(-1, count)
        others = (len(codes) - (ends - starts))[:, None]
        return cls(own, order[(ends[:, None] + (shares * others).astype(int)) % len(codes)])

    def share(self, step: float) -> float:
        """The partners' part in a moved row. At a step of 0.5, each has as much as the row."""
        count = self.partners.shape[1]
        return 2 * step * count / (count + 1)

    def moved(self, rows: Array, step: float) -> Array:
        own = rows[self.own]
        return own + self.share(step) * (rows[self.partners].mean(axis=1) - own)
