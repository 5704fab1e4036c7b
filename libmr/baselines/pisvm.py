"""The probability of inclusion (Jain, Scheirer and Boult, ECCV 2014), on decision scores.

inclusion = 1 - W-score of the best class's score, in a fit_low to its own rows' scores
"""

import numpy as np

from .._arrays import FLOAT64, Array
from .._detector.base import Detector
from .._detector.contract import State
from .._detector.rows import Rows, Source
from .._math import Namespace, Tensor
from .._math.class_tails import ClassTails
from .._math.hazard import hazard_terms, log_hazard
from .._math.indexing import best_columns, pick
from .._math.statistics import class_sizes
from .._tails.rule import as_tailsize


class PISVM(Detector):
    """How far the best class's decision score lies inside that class's own scores.

    ``X`` is decision scores (n, C), as of a one-against-rest SVM, or logits. It assumes that
    they fall away from the training rows. The score is ``-asinh(log(-log(inclusion)))``, which
    stays in order where the inclusion rounds to 0 or 1.

    Parameters
    ----------
    tailsize : as in ``fit_low``
        How many of each class's lowest scores are fitted. The paper takes 1.5 times the
        support vectors, which decision scores do not show.

    Examples
    --------
    >>> logits, y, features = libmr.toy_activations()
    >>> detector = libmr.baselines.PISVM().fit(logits, y, features=features)
    >>> detector.score_samples(logits, features).shape
    (600,)
    """

    fits_in_blocks = threaded = True

    def __init__(
        self, tailsize: int | float = 0.5, *, unknown_label: int | str = -1, progress: bool = False
    ) -> None:
        super().__init__(unknown_label=unknown_label, progress=progress)
        self.tailsize = tailsize

    def fit_state(self, rows: Source, codes: Array) -> State:
        tailsize, classes = as_tailsize(self.tailsize), len(self.classes_)
        own = rows.map(lambda block, c: pick(np, block.logits, c.clip(0)), FLOAT64, (), codes)
        tails = ClassTails(-np.asarray(own)[:, None], codes, class_sizes(codes, classes), tailsize)
        return {"terms": hazard_terms(tails.fit(0.0, np.ones(classes))[0][0])}

    def score_rows(self, xp: Namespace, state: State, rows: Rows) -> Tensor:
        best = best_columns(xp, rows.logits)
        terms = xp.take(state["terms"], best, axis=1)
        return -xp.asinh(log_hazard(xp, -pick(xp, rows.logits, best), terms))
