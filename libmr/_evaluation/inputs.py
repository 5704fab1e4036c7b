"""Reads the labels, predictions, scores and rates of an evaluation."""

from typing import TypeAlias

import numpy as np

from .. import _labels
from .._arrays import FLOAT64, Array, ArrayLike, as_reals

# None is the default rule, that of -1.
Label: TypeAlias = int | str | None


def is_unknown(labels: Array, unknown_label: Label) -> Array:
    return _labels.is_unknown(labels, -1 if unknown_label is None else unknown_label)


def read_labels(labels: ArrayLike, unknown_label: Label) -> tuple[Array, Array]:
    """The labels, and which rows are unknown."""
    labels = _labels.as_classes(labels, "labels")
    unknown = is_unknown(labels, unknown_label)
    if not unknown.any():
        label = -1 if unknown_label is None else unknown_label
        raise ValueError(
            f"labels has no unknown rows; label them {label!r}, or pass theirs as unknown_label"
        )
    if unknown.all():
        raise ValueError("labels has no known rows; add some")
    return labels, unknown


def read_predicted(
    predicted: ArrayLike, labels: Array, unknown_label: Label
) -> tuple[Array, Array]:
    """The predictions, of the labels' kind, and which of them are rejections."""
    predicted = _labels.as_classes(predicted, "predicted", len(labels))
    rejected = is_unknown(predicted, unknown_label)
    if _labels.is_text(predicted) == _labels.is_text(labels):
        return predicted, rejected
    if rejected.all():  # they stand for no class, so any values of the right kind will do
        return labels, rejected
    if _labels.is_text(labels) and isinstance(unknown_label, str):
        return predicted.astype(str), rejected  # that label has made text of integer classes
    raise ValueError("of labels and predicted, one holds text and one numbers; use one kind")


def check_rejections(labels: Array, predicted: Array) -> None:
    """Where no answer looks like a rejection, one that is never a label probably is."""
    if _labels.is_text(labels):
        strays = np.setdiff1d(_labels.count(predicted)[0], _labels.count(labels)[0])
        if len(strays):
            raise ValueError(
                f"predicted holds {strays.tolist()[0]!r}, which labels does not; if that is a "
                "rejection give the unknown rows that label too and pass it as unknown_label, "
                "and otherwise pass unknown_label=-1"
            )


def check_unknown_rows(labels: Array, predicted: Array) -> None:
    """Where no label is -1, a class called "unknown" that is never an answer stands for it."""
    if _labels.matches(labels, "unknown").any() and not _labels.matches(predicted, "unknown").any():
        raise ValueError(
            "labels holds 'unknown', but predicted rejects with -1; give the detector and this "
            "call unknown_label='unknown', or pass unknown_label=-1 if it is a class"
        )


def read_scores(scores: ArrayLike, length: int) -> Array:
    scores = np.asarray(as_reals(scores, "scores"))
    if scores.shape not in ((length,), (length, 1)):
        raise ValueError(f"scores has shape {scores.shape}; pass one for each of {length} rows")
    if (missing := np.isnan(scores)).any():
        raise ValueError(f"scores[{missing.argmax()}] is NaN; every row needs a score")
    return scores.reshape(-1).astype(np.result_type(scores.dtype, np.float32), copy=False)


def read_rates(rates: ArrayLike, name: str) -> Array:
    limits = np.asarray(as_reals(rates, name), FLOAT64)
    if not ((limits >= 0) & (limits <= 1)).all():
        raise ValueError(f"{name} must be in [0, 1], not {rates}")
    return limits
