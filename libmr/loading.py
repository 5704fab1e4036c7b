"""Reads back whatever ``save`` wrote."""

from typing import Any

from . import _storage, baselines, detectors  # noqa: F401  (they define the classes to find)
from ._detector.base import Detector
from ._detector.saving import find_class
from .mr import MR
from .weibull import Weibull

_TAILS: dict[str, Any] = {"Weibull": Weibull, "MR": MR}


def load(path: _storage.FilePath) -> Any:
    """The ``Weibull``, ``MR`` or detector that ``save`` wrote to ``path``, or to a binary file.

    A file never runs code or names a module to import, so a detector of your own must be
    defined before it is loaded.

    Raises
    ------
    ValueError
        If the file is truncated, changed, foreign, inconsistent or from a newer libmr.

    Examples
    --------
    >>> libmr.fit_high(np.arange(50.0)).save("tail.npz")
    >>> libmr.load("tail.npz").small_score
    30.0
    """
    with _storage.opened(path) as stored:
        if stored.kind in _TAILS and "module" not in stored:
            return _TAILS[stored.kind]._restore(stored)
        return find_class(Detector, stored)._restore(stored)
