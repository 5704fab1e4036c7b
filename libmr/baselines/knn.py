"""Deep nearest neighbours (Sun, Ming, Zhu and Li, ICML 2022).

score = -(distance to the k-th nearest training row), on unit-length features
"""

from .._arrays import Array, as_count
from .._detector.contract import State
from .._detector.rows import Rows, Source
from .._math import Namespace, Tensor
from .._math.indexing import row_max
from .._math.products import largest_products
from .._math.vectors import unit_length
from ._bank import BankDetector, unit_bank


class KNN(BankDetector):
    """Minus the distance to the k-th nearest training row, of any class, by an exact search.

    It assumes classes of well over ``k`` rows, and stores all the training features.

    Parameters
    ----------
    k : int
        With fewer training rows than this, it takes the farthest.

    Examples
    --------
    >>> logits, y, features = libmr.toy_activations()
    >>> detector = libmr.baselines.KNN().fit(logits, y, features=features)
    >>> detector.score_samples(logits, features).shape
    (600,)
    """

    reads_logit_offset = False

    def __init__(
        self, k: int = 50, *, unknown_label: int | str = -1, progress: bool = False
    ) -> None:
        super().__init__(unknown_label=unknown_label, progress=progress)
        self.k = k

    def fit_state(self, rows: Source, codes: Array) -> State:
        bank = unit_bank(rows, codes)
        return {"bank": bank, "k": min(as_count(self.k, "k", 1), bank.shape[1])}

    def score_rows(self, xp: Namespace, state: State, rows: Rows) -> Tensor:
        cosines = largest_products(xp, unit_length(xp, rows.features), state["bank"], state["k"])
        return -xp.sqrt(xp.clip(2 + 2 * row_max(xp, -cosines), 0.0, None))
