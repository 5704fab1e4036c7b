"""Generalised entropy (Liu, Lochman and Zach, "GEN", CVPR 2023).

score = -sum((p * (1 - p)) ** gamma), over the largest softmax probabilities p
"""

import numpy as np

from .. import _core
from .._arrays import Array, as_count, as_number
from .._detector.base import Detector
from .._detector.contract import State
from .._detector.rows import Rows, Source
from .._math import Namespace, Tensor
from .._math.indexing import largest, row_max
from .._math.softmax import best_and_log_odds, softplus
from .._math.vectors import row_sums

MARGIN = 1e-7


class GEN(Detector):
    """Minus a generalised entropy of the softmax. It assumes that small probabilities matter.

    As in pytorch-ood, probabilities are kept 1e-7 from 0 and 1. Unlike there, ``1 - p`` keeps its
    digits in float32, so the surest rows can rank differently.

    Parameters
    ----------
    gamma : float
        The power, which brings out small probabilities.
    top : int, optional
        How many of the largest probabilities count. The default is all, and the paper takes 100.

    Examples
    --------
    >>> logits, y, features = libmr.toy_activations()
    >>> detector = libmr.baselines.GEN().fit(logits, y, features=features)
    >>> detector.score_samples(logits, features).shape
    (600,)
    """

    fits_in_blocks = reads_softmax_only = threaded = True
    reads_logit_offset = False

    def __init__(
        self,
        gamma: float = 0.1,
        top: int | None = None,
        *,
        unknown_label: int | str = -1,
        progress: bool = False,
    ) -> None:
        super().__init__(unknown_label=unknown_label, progress=progress)
        self.gamma = gamma
        self.top = top

    def fit_state(self, rows: Source, codes: Array) -> State:
        top = len(self.classes_) if self.top is None else as_count(self.top, "top", 1)
        return {"gamma": as_number(self.gamma, "gamma", 0, 100, "(]"), "top": top}

    def score_rows(self, xp: Namespace, state: State, rows: Rows) -> Tensor:
        if isinstance(rows.logits, np.ndarray) and state["top"] >= rows.logits.shape[1]:
            return -_core.generalised_entropies(rows.logits, float(state["gamma"]), MARGIN)

        def term(p: Tensor) -> Tensor:
            return xp.exp(state["gamma"] * xp.log(p * (1 - p)))

        logits, log_odds = rows.logits, best_and_log_odds(xp, rows.logits)[1]
        normaliser = row_max(xp, logits) + softplus(xp, -log_odds)
        if state["top"] < logits.shape[1]:
            logits = largest(xp, logits, state["top"])
        p = xp.clip(xp.exp(logits - normaliser[:, None]), MARGIN, 1 - MARGIN)
        # Near 1 a probability has lost the digits of 1 - p, so that term comes from the log odds.
        doubt = xp.clip(xp.exp(-softplus(xp, log_odds)), MARGIN, 1 - MARGIN)
        return term(row_max(xp, p)) - term(doubt) - row_sums(xp, term(p))
