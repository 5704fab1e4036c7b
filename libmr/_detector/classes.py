"""Reads a fit's labels, and checks that they go with the logits' columns."""

import math
from typing import Any

import numpy as np

from .. import _labels
from .._arrays import Array, ArrayLike
from .._math.statistics import class_sizes
from .inputs import Names

COLUMN_ADVICE = "Sorted, the labels must match the logit columns; if not, pass column numbers as y"


def as_unknown_label(label: Any) -> int | str:
    if isinstance(label, str):
        return str.__str__(label)
    is_integer = isinstance(label, int | np.integer) and not isinstance(label, bool)
    if is_integer and abs(int(label)) < 2**63:
        return int(label)
    raise ValueError(f"unknown_label must be an integer or a string, not {label!r}")


def read_classes(y: ArrayLike, length: int, unknown_label: Any) -> tuple[Array, Array]:
    """The sorted classes, and each row's place among them, which is -1 for an unknown row."""
    if y is None:
        raise ValueError("fit requires y to be passed, but the target y is None")
    labels = _labels.as_classes(y, "y", length)
    if isinstance(unknown_label, str) and _labels.is_text(labels):
        known = labels != unknown_label
        given = np.asarray(_labels.join_label_batches(y, "y"), dtype=object).ravel()[known]
        if len(given) and not any(isinstance(label, str | bytes) for label in given):
            # That label alone made them text, and as text 10 would sort before 2.
            codes = np.full(length, -1)
            classes, codes[known] = read_classes(given, len(given), unknown_label)
            return classes, codes
    classes = _labels.count(labels)[0]
    classes = classes[~_labels.is_unknown(classes, unknown_label)]
    return classes, _labels.encode(classes, labels) if len(classes) else np.full(length, -1)


def check_logit_columns(columns: int, names: Names, classes: Array) -> None:
    labels = classes.tolist()
    if len(labels) != columns:
        if columns == 1:
            advice = "for a single binary logit z, pass the two columns [0, z]"
        elif len(labels) > columns:
            advice = "give the rows of any other class the unknown_label"
        else:
            advice = (
                "give rows of every class or keep only these classes' columns, and check that X is "
                "the logits, not the features"
            )
            expected = set(names or ()) if set(labels) < set(names or ()) else set(range(columns))
            if set(labels) < expected:
                advice = f"there are no rows of {sorted(expected - set(labels))[:20]}, so {advice}"
        raise ValueError(f"y has {len(labels)} classes, but X has {columns} columns; {advice}")
    if names:
        named, ordered = list(map(str, names)), list(map(str, labels))
        if named != ordered and sorted(named) == sorted(ordered):
            raise ValueError(
                "the columns of X are the classes out of order; sort them as the labels"
            )


def check_agreement(predicted: Array, codes: Array, classes: Array) -> None:
    """Refuses labels on which the classifier does no better than chance: they cannot be its own."""
    count = len(classes)
    sizes = class_sizes(codes, count)
    hits = class_sizes(np.where(predicted == codes, codes, -1), count)
    _check_swaps(predicted, codes, (4 * hits < sizes) & (sizes >= 4), sizes, classes)
    n, right = int(sizes.sum()), int(hits.sum())
    guesses = class_sizes(predicted if n == len(codes) else predicted[codes >= 0], count)
    chance = float(sizes @ (guesses / n)) / n
    # Four standard deviations above luck. A few rows cannot tell luck from skill.
    lucky = n * chance + 4 * math.sqrt(n * chance * (1 - chance))
    if right <= lucky and right - n * chance < 0.2 * n * (1 - chance) and n >= 50:
        raise ValueError(
            f"the largest logit matches y in {right / n:.0%} of the rows, no better than chance "
            f"({chance:.0%}), so y is shuffled against the rows or out of column order. "
            f"{COLUMN_ADVICE}"
        )


def _check_swaps(predicted: Array, codes: Array, weak: Array, sizes: Array, classes: Array) -> None:
    """Classes that are mostly predicted as one another, in a ring, show permuted columns."""
    if weak.sum() < 2:
        return
    rows = (codes >= 0) & weak[codes] & weak[predicted]
    pairs, counts = np.unique(codes[rows] * len(classes) + predicted[rows], return_counts=True)
    own, taken = divmod(pairs[2 * counts > sizes[pairs // len(classes)]], len(classes))
    # Dropping the ends of chains leaves the rings.
    while not (in_ring := np.isin(own, taken) & np.isin(taken, own)).all():
        own, taken = own[in_ring], taken[in_ring]
    if len(own):
        label, other = classes[[own[0], taken[0]]].tolist()
        raise ValueError(
            f"most rows of class {label!r} peak in column {taken[0]}, which is that of {other!r}, "
            f"so y is out of column order. {COLUMN_ADVICE}"
        )
