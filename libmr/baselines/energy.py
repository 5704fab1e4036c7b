"""Energy (Liu, Wang, Owens and Li, "Energy-based Out-of-distribution Detection", NeurIPS 2020).

score = T * log(sum(exp(logits / T)))
"""

from .._arrays import Array, as_number
from .._detector.base import Detector
from .._detector.contract import State
from .._detector.rows import Rows, Source
from .._math import Namespace, Tensor
from .._math.softmax import logsumexp


class Energy(Detector):
    """Minus the free energy of the logits. It assumes that their common offset carries meaning.

    Parameters
    ----------
    temperature : float
        The ``T`` of ``T * logsumexp(logits / T)``.

    Examples
    --------
    >>> logits, y, features = libmr.toy_activations()
    >>> detector = libmr.baselines.Energy().fit(logits, y, features=features)
    >>> detector.score_samples(logits, features).shape
    (600,)
    """

    fits_in_blocks = reads_softmax_only = needs_logit_offset = threaded = True

    def __init__(
        self, temperature: float = 1.0, *, unknown_label: int | str = -1, progress: bool = False
    ) -> None:
        super().__init__(unknown_label=unknown_label, progress=progress)
        self.temperature = temperature

    def fit_state(self, rows: Source, codes: Array) -> State:
        as_number(self.temperature, "temperature", 1e-30, 1e30)
        return {}

    def score_rows(self, xp: Namespace, state: State, rows: Rows) -> Tensor:
        if (temperature := float(self.temperature)) == 1:
            return logsumexp(xp, rows.logits)
        return temperature * logsumexp(xp, rows.logits / temperature)
