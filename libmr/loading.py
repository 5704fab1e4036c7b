"""Reads back whatever ``save`` wrote."""

from typing import Any

from . import _storage
from .detectors import EVM, MaxSoftmax, MetaRecognizer, OpenMax
from .mr import MR
from .weibull import Weibull

_KINDS: dict[str, Any] = {
    kind.__name__: kind for kind in (Weibull, MR, OpenMax, MaxSoftmax, EVM, MetaRecognizer)
}


def load(path: _storage.FilePath) -> Any:
    """The ``Weibull``, ``MR`` or detector that ``save`` wrote to ``path``.

    A file never runs code. One that is truncated, foreign, inconsistent or from a newer
    libmr raises ``ValueError``.

    >>> libmr.fit_high(np.arange(50.0)).save("tail.npz")
    >>> libmr.load("tail.npz").small_score
    30.0
    """
    with _storage.opened(path) as stored:
        if stored.kind not in _KINDS:
            raise ValueError(f"it holds a {stored.kind!r}, which needs a newer libmr")
        return _KINDS[stored.kind]._restore(stored)
