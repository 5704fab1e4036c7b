"""Nearest neighbour guidance (Park, Jung and Teoh, ICCV 2023).

score = energy * mean of the k largest (cosine to a training row * that row's energy)
"""

import numpy as np

from .._arrays import FLOAT64, Array, as_count
from .._detector.contract import State
from .._detector.rows import Rows, Source
from .._math import Namespace, Tensor
from .._math.products import largest_products
from .._math.softmax import logsumexp
from .._math.vectors import unit_length
from ._bank import BankDetector, unit_bank
from ._classifier import logit_shift


class NNGuide(BankDetector):
    """The energy score, weighted by similarity to confident training rows, by an exact search.

    It assumes positive energies, and stores all the training features. Logits that are mostly
    negative are raised first.

    Parameters
    ----------
    k : int
        With fewer training rows than this, it takes them all.

    Examples
    --------
    >>> logits, y, features = libmr.toy_activations()
    >>> detector = libmr.baselines.NNGuide().fit(logits, y, features=features)
    >>> detector.score_samples(logits, features).shape
    (600,)
    """

    def __init__(
        self, k: int = 10, *, unknown_label: int | str = -1, progress: bool = False
    ) -> None:
        super().__init__(unknown_label=unknown_label, progress=progress)
        self.k = k

    def fit_state(self, rows: Source, codes: Array) -> State:
        shift, bank = logit_shift(rows), unit_bank(rows, codes)
        energies = rows.only_logits().map(lambda block: logsumexp(np, block.logits), FLOAT64)
        weights = np.asarray(energies)[codes >= 0] + shift
        if np.abs(weights).max() > 1e30:  # beyond float32
            bank = bank.astype(FLOAT64)
        bank *= weights
        return {"bank": bank, "k": min(as_count(self.k, "k", 1), bank.shape[1]), "shift": shift}

    def score_rows(self, xp: Namespace, state: State, rows: Rows) -> Tensor:
        guides = largest_products(xp, unit_length(xp, rows.features), state["bank"], state["k"])
        return xp.mean(guides, axis=1) * (logsumexp(xp, rows.logits) + state["shift"])
