"""Reads a test set's labels: which classes there are, and which rows are unknown."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from .. import _labels
from .._arrays import Array, ArrayLike, as_array, join_batches
from .._detector.classes import check_agreement
from .results import ALL

USE_COLUMNS = "use the column numbers as labels, with -1 for unknown rows"


def shared_classes(each: Sequence[Array]) -> Array:
    if not all(np.array_equal(classes, each[0]) for classes in each):
        raise ValueError("the detectors were fitted on different classes; compare like with like")
    return each[0]


def named_classes(columns: Sequence[Array], unknown_label: Any) -> Array:
    """The sorted classes that occur in the labels, which come first, or in any predictions."""
    distinct = [_labels.count(column)[0] for column in columns]
    known = [names[~_labels.is_unknown(names, unknown_label)] for names in distinct]
    kind = _labels.is_text(known[0])
    return np.unique(np.concatenate([names for names in known if _labels.is_text(names) == kind]))


def column_classes(named: Array, columns: int) -> Array:
    """The classes of the logits' columns, where no detector tells them."""
    if len(named) == columns:
        return named
    if _labels.is_text(named):
        raise ValueError(
            f"labels names {len(named)} classes and logits has {columns} columns, so the class "
            f"of each column is not known; {USE_COLUMNS}, or include a fitted detector"
        )
    return np.arange(columns)


def check_column_order(classes: Array, truth: Array, best: Array) -> None:
    """Names stand for the columns in sorted order, unless the best columns say otherwise."""
    if np.array_equal(classes, np.arange(len(classes))):
        return
    try:
        check_agreement(best[truth >= 0], truth[truth >= 0], classes)
    except ValueError as error:
        raise ValueError(
            f"the sorted labels, which start {classes[:3].tolist()}, are not in the order of the "
            f"columns of logits; {USE_COLUMNS}"
        ) from error


def read_truth(
    classes: Array, labels: Array, unknown_labels: Sequence[Any], name: str = "labels"
) -> Array:
    """Each row's place in ``classes``, or -1 where it is one of ``unknown_labels``."""
    codes = _labels.class_codes(classes, labels, unknown_labels[0], name)
    strays = codes < 0
    for label in unknown_labels:
        strays &= ~_labels.is_unknown(labels, label)
    if strays.any():
        advice = f"; label unknown rows {unknown_labels[0]!r}, or pass theirs as unknown_label"
        raise ValueError(
            f"{name}[{strays.argmax()}] is {labels[strays][:1].tolist()[0]!r}, which is not one "
            f"of the {len(classes)} known classes{advice if name == 'labels' else ''}"
        )
    return codes


def read_sources(sources: ArrayLike, unknown: Array) -> dict[Any, Array]:
    """The row numbers of each kind of unknown."""
    sources = join_batches(sources, 1, "sources")
    plain = isinstance(sources, list | tuple)
    given = np.array(sources, object) if plain else np.asarray(as_array(sources, "sources"))
    if given.shape not in (unknown.shape, (*unknown.shape, 1)):
        raise ValueError(
            f"sources has shape {given.shape}; pass one for each of {len(unknown)} rows, "
            "with any value for the known ones"
        )
    rows = np.flatnonzero(unknown)
    # Known rows may hold anything, even None, so they borrow the first unknown row's source.
    kinds = _labels.as_classes(given[np.where(unknown, np.arange(len(given)), rows[0])], "sources")
    names = _labels.count(kinds)[0]
    if ALL in names.tolist():
        raise ValueError(f"sources holds {ALL!r}, the name for all of them together; rename it")
    codes = _labels.encode(names, kinds[rows])
    return {name: rows[codes == code] for code, name in enumerate(names.tolist())}
