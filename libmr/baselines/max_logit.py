"""MaxLogit (Hendrycks et al., "Scaling Out-of-Distribution Detection", ICML 2022).

score = max(logits)
"""

from .._detector.base import Detector
from .._detector.contract import State
from .._detector.rows import Rows
from .._math import Namespace, Tensor
from .._math.indexing import row_max


class MaxLogit(Detector):
    """The largest logit. It assumes that the logits' common offset carries meaning.

    Examples
    --------
    >>> logits, y, features = libmr.toy_activations()
    >>> detector = libmr.baselines.MaxLogit().fit(logits, y, features=features)
    >>> detector.score_samples(logits, features).shape
    (600,)
    """

    reads_softmax_only = threaded = True

    def score_rows(self, xp: Namespace, state: State, rows: Rows) -> Tensor:
        return row_max(xp, rows.logits)
