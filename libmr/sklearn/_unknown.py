"""Finds a fit's unknown label, and the rows that have it."""

import sys
import traceback
from itertools import takewhile
from typing import Any

import numpy as np

from .. import _labels
from .._arrays import Array


def find_unknown(labels: Array, unknown_label: Any) -> tuple[int | str, Array]:
    if (originals := _labels_before_renumbering()) is not None:
        originals = _labels.as_classes(originals, "y")
        codes = np.flatnonzero(_labels.is_unknown(originals, _resolve(unknown_label, originals)))
        return int(codes[-1]) if len(codes) else -1, np.isin(labels, codes)
    unknown_label = _resolve(unknown_label, labels)
    return unknown_label, _labels.is_unknown(labels, unknown_label)


def _resolve(label: Any, labels: Array) -> int | str:
    """The label as one of the labels' own kind, since scikit-learn's metrics refuse a mixture."""
    if isinstance(label, bool) or not isinstance(label, str | int | np.integer):
        raise ValueError(f"unknown_label must be 'auto', an integer or a string, not {label!r}")
    if _labels.is_text(labels):
        if label == "auto" and _labels.is_unknown(labels).any():
            raise ValueError(
                "y holds -1 among text, where the unknown label is 'unknown'; pass "
                "unknown_label=-1 if those rows are unknown, and unknown_label='unknown' if not"
            )
        return "unknown" if label == "auto" else str(label)
    if isinstance(label, str) and label != "auto":
        raise ValueError(f"y holds numbers, so unknown_label must be an integer, not {label!r}")
    return -1 if label == "auto" else int(label)


def _labels_before_renumbering() -> Array | None:
    """The user's sorted labels, if ``cross_val_predict`` has replaced them by their places.

    It does so for ``method="predict_proba"``, and tells the estimator nothing. The unknown rows
    would then be learned as a class, and the result would be wrong in silence.
    """
    callers = takewhile(
        lambda frame: frame.f_globals.get("__name__", "").startswith(
            (__package__, "sklearn.", "joblib.")
        ),
        (frame for frame, _ in traceback.walk_stack(sys._getframe())),
    )
    calls = {frame.f_code.co_name: frame for frame in callers}
    if "_fit_and_predict" not in calls or calls["_fit_and_predict"].f_locals["method"] == "predict":
        return None
    if "cross_val_predict" not in calls:
        raise ValueError(
            "cross_val_predict has renumbered the labels, and a parallel worker cannot tell which "
            "is the unknown one; call it without n_jobs"
        )
    return calls["cross_val_predict"].f_locals["le"].classes_
