"""MetaRecognizer: several kinds of evidence against a classifier's answer, fused."""

from .._recognizer.base import Recognizer
from .._recognizer.fusion import WITH_LOGITS


class MetaRecognizer(Recognizer):
    """The recommended detector for a classifier. It needs no unknown rows and no tuning.

    It measures five kinds of evidence against the predicted class. A Weibull fit on held-out
    training rows turns each into a W-score, and the score is minus a weighted sum of their log
    hazards. ``X`` is logits (n, C) and ``features`` (n, d) the layer before them; without
    features it measures the logits.

    Parameters
    ----------
    max_rows : int
        The most training rows to store. Each class keeps at least two. The class means and the
        covariance come from all rows.
    reject : float in (0, 1)
        The share of new known rows to reject, until ``calibrate`` asks for another.
    unknown_label, progress
        As for every ``Detector``.

    Attributes
    ----------
    evidence_names : tuple of str
    weibull_ : Weibull
    n_stored_rows_ : int

    Examples
    --------
    >>> logits, y, features = libmr.toy_activations()
    >>> detector = libmr.MetaRecognizer().fit(logits, y, features=features)
    >>> detector.predict(logits[:2], [features[0], features[1] + 5]).tolist()
    [0, -1]
    """

    takes_features = True
    reads_logit_offset = False
    _kinds = tuple(WITH_LOGITS)

    def __init__(
        self,
        max_rows: int = 20000,
        *,
        reject: float = 0.05,
        unknown_label: int | str = -1,
        progress: bool = False,
    ) -> None:
        self.max_rows = max_rows
        self.reject = reject
        self.unknown_label = unknown_label
        self.progress = progress
