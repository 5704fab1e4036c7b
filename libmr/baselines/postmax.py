"""PostMax (Cruz, Rabinowitz, Günther and Boult, "Operational Open-Set Recognition", ECCV 2024).

score = generalised Pareto CDF of max(logits) / |features|
"""

from typing import Any

import numpy as np

from .._arrays import FLOAT64, Array
from .._detector.contract import State
from .._detector.rows import Rows, Source
from .._math import Namespace, Tensor
from .._math.indexing import row_max
from .._math.statistics import correct_codes
from .._math.vectors import lengths, ratio
from ._classifier import logit_shift
from ._common import FeatureDetector


def _ratios(xp: Namespace, rows: Rows, shift: Any) -> Tensor:
    return ratio(xp, row_max(xp, rows.logits) + shift, lengths(xp, rows.features))


def fit_pareto(excesses: Array) -> tuple[float, float]:
    """The most likely shape and scale, with a shape of at least -1, under which none exists.

    Given ``theta = shape / scale`` the best shape is the mean of ``log1p(theta * x)``, so the
    search is over theta alone, on a grid that narrows.
    """
    if not (top := float(excesses.max())):
        return -1.0, 1.0
    x = np.sort(excesses)[:: -(len(excesses) // 20_000 + 1)] / top
    low, high = -20.0, 12.0  # of log1p(theta)
    for _ in range(7):
        grid = np.linspace(low, high, 16)
        thetas = np.expm1(grid)
        shapes = np.array([np.log1p(theta * x).mean() for theta in thetas]).clip(-1)
        best = int(np.argmin(np.log(shapes / thetas) + shapes))
        low, high = grid[max(best - 1, 0)], grid[min(best + 1, 15)]
    return float(shapes[best]), float(shapes[best] / thetas[best] * top)


class PostMax(FeatureDetector):
    """The top logit over the features' length, as a probability under a generalised Pareto fit.

    The fit is by maximum likelihood, on correctly classified rows. Beyond its support the score
    runs on under 0 and over 1, so that those rows stay in order. It assumes positive top logits,
    and raises logits that are mostly negative.

    Examples
    --------
    >>> logits, y, features = libmr.toy_activations()
    >>> detector = libmr.baselines.PostMax().fit(logits, y, features=features)
    >>> detector.score_samples(logits, features).shape
    (600,)
    """

    needs_logit_offset = threaded = True

    def fit_state(self, rows: Source, codes: Array) -> State:
        shift = logit_shift(rows)
        ratios = np.asarray(rows.map(lambda block: _ratios(np, block, shift), FLOAT64))
        ratios = ratios[correct_codes(rows.predicted, codes, len(self.classes_))[0] >= 0]
        shape, scale = fit_pareto(ratios - ratios.min())
        return {"location": ratios.min(), "scale": scale, "shape": shape, "shift": shift}

    def score_rows(self, xp: Namespace, state: State, rows: Rows) -> Tensor:
        x = (_ratios(xp, rows, state["shift"]) - state["location"]) / state["scale"]
        t = state["shape"] * x
        cdf = -xp.expm1(-xp.log1p(xp.where((x > 0) & (t > -1), t, 0.0)) / state["shape"])
        return xp.where(x <= 0, x, xp.where(t > -1, cdf, -t))
