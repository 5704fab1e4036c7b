"""Class and group labels: reading them, listing the distinct ones, and numbering them."""

import numbers
from typing import Any

import numpy as np

from . import _blocks, _core
from ._arrays import INDEX, Array, ArrayLike, as_array, dense, is_batches, is_lazy, join_batches
from .errors import InputTypeError


def join_label_batches(value: ArrayLike, name: str) -> ArrayLike:
    """One row of labels from a list of them, unless the list is one-hot or soft rows."""
    if not is_batches(value, 1):
        return value
    joined = join_batches(value, 1, name)
    if joined.dtype.kind in "fiub" and len(joined) == len(value) * len(value[0]) > len(value):
        rows = joined.reshape(len(value), -1)
        if rows.min() >= 0 and rows.sum(axis=1).max() <= 1.01:
            return rows
    return joined


def as_labels(value: ArrayLike, name: str, length: int | None = None) -> Array:
    """A 1-d array of numbers or of text. Text is of dtype ``str`` or ``object``."""
    value = join_label_batches(value, name)
    if isinstance(value, list | tuple) and value and isinstance(value[0], str):
        labels = np.array(value, dtype=object)
    else:
        labels = as_array(value, name)
        if labels.dtype.kind == "U" and isinstance(value, list | tuple):
            labels = np.array(value, dtype=object)  # NumPy turns a NaN among text into "nan"
    if labels.ndim == 2 and labels.shape[1] == 1:
        labels = labels[:, 0]
    if labels.ndim != 1:
        # A plain argmax would put background rows, which favour no class, in class 0.
        classes = f"np.where({name}.max(1) > {name}.min(1), {name}.argmax(1), -1)"
        hint = f"; if it is one-hot or soft, pass {classes}" if labels.ndim == 2 else ""
        raise ValueError(f"{name} must have one label for each row, not shape {labels.shape}{hint}")
    if length is not None and len(labels) != length:
        raise ValueError(f"{name} has {len(labels)} labels for {length} rows; they must match")
    if labels.dtype.kind == "V" and np.can_cast(labels.dtype, np.float32):  # JAX's bfloat16
        labels = labels.astype(np.float32)
    kind = labels.dtype.kind
    if kind in "iubU":
        return labels
    if kind == "f":
        if len(labels) and not np.isfinite(np.asarray([labels.min(), labels.max()])).all():
            raise _missing(name, int(np.isfinite(labels).argmin()))
        return labels
    if kind == "S":
        return np.char.decode(np.asarray(labels), "utf-8")
    if kind in "OT":
        return _from_objects(np.asarray(labels, dtype=object), name)
    raise InputTypeError(f"{name} holds {labels.dtype} values; use integers or strings")


def _missing(name: str, row: int) -> ValueError:
    return ValueError(
        f"{name}[{row}] is missing, NaN or infinite; give that row a label or drop it"
    )


def _from_objects(labels: Array, name: str) -> Array:
    items = labels.tolist()
    kinds = set(map(type, items))
    if kinds and kinds <= {str, np.str_}:
        return labels
    plain = []
    for row, item in enumerate(items):
        if isinstance(item, str):
            item = str.__str__(item)  # NumPy would take an enum's name for its value
        elif isinstance(item, bytes):
            item = item.decode()
        elif item is None or type(item).__name__ in ("NAType", "NaTType"):
            raise _missing(name, row)
        elif not isinstance(item, numbers.Real | np.bool_):
            raise InputTypeError(f"{name}[{row}] is {item!r}; use integers or strings")
        elif item != item:
            raise _missing(name, row)
        plain.append(item)
    labels = np.array(plain)
    if labels.dtype.kind == "O":
        raise InputTypeError(f"{name} holds numbers that NumPy cannot; use integers or strings")
    return as_labels(labels, name)


def as_classes(value: ArrayLike, name: str, length: int | None = None) -> Array:
    """Like ``as_labels``, in memory and with whole floats made integers."""
    labels = as_labels(value, name, length)
    if is_lazy(labels):
        labels = np.asarray(labels)
    if labels.dtype.kind not in "fb":
        return labels
    with np.errstate(invalid="ignore"):
        whole = labels.astype(np.int64)
    if (broken := whole != labels).any():
        row = broken.argmax()
        raise ValueError(
            f"{name}[{row}] is {labels[row]}: continuous values are not classes; "
            "use integers or strings"
        )
    return whole


def is_text(labels: Array) -> bool:
    return labels.dtype.kind in "UO"


def matches(labels: Array, label: Any) -> Array:
    """Where ``labels`` is ``label``. Among text, -1 is ``"-1"``, as NumPy would store it."""
    if is_text(labels):
        return labels == (str.__str__(label) if isinstance(label, str) else str(label))
    return np.zeros(len(labels), bool) if isinstance(label, str) else labels == label


def is_unknown(labels: Array, unknown_label: Any = -1) -> Array:
    """With the default ``unknown_label`` any negative number is unknown; with another, it alone."""
    if not isinstance(unknown_label, str) and unknown_label == -1 and not is_text(labels):
        return labels < 0
    return matches(labels, unknown_label)


def _number(labels: Array) -> tuple[Array, Array]:
    """The distinct labels in no order, and each label's place among them."""
    if labels.dtype.kind == "O":
        items = labels.tolist()
        places = {label: place for place, label in enumerate(dict.fromkeys(items))}
        codes = np.fromiter(map(places.__getitem__, items), INDEX, len(items))
        return np.array(list(places), dtype=str), codes
    if labels.dtype.kind == "f":
        labels = labels.astype(np.float64) + 0.0  # so that -0.0 and 0.0 have the same bytes
    codes, firsts = _core.number_items(np.asarray(labels))
    return np.asarray(labels[firsts], labels.dtype.newbyteorder("=")), codes


def _count_block(labels: Array) -> tuple[Array, Array]:
    distinct, codes = _number(labels)
    order = distinct.argsort()
    return distinct[order], np.bincount(codes)[order]


def _merge_counts(a: tuple[Array, Array], b: tuple[Array, Array]) -> tuple[Array, Array]:
    if np.array_equal(a[0], b[0]):
        return a[0], a[1] + b[1]
    labels, places = np.unique(np.concatenate([a[0], b[0]]), return_inverse=True)
    return labels, np.bincount(places, np.concatenate([a[1], b[1]])).astype(INDEX)


def count(labels: Array) -> tuple[Array, Array]:
    """The distinct labels, sorted, and how often each occurs."""
    return _blocks.reduce_blocks(_count_block, _merge_counts, [labels])


def encode(distinct: Array, labels: Array) -> Array:
    """Each label's place in the sorted ``distinct``, or -1 if it is absent."""
    last = len(distinct) - 1
    if (
        labels.dtype.kind == distinct.dtype.kind == "i"
        and distinct[0] == 0 == int(distinct[last]) - last
    ):
        codes = dense(labels, INDEX)  # such labels are their own places
        return np.where(codes.view(np.uintp) <= last, codes, -1)
    present, codes = _number(labels)
    places = np.minimum(distinct.searchsorted(present), last)
    return np.where(distinct[places] == present, places, -1).take(codes)


def class_codes(classes: Array, labels: Array, unknown_label: Any, name: str) -> Array:
    """Like ``encode``, for labels that an unknown label may have turned into another kind."""
    if is_text(labels) == is_text(classes):
        return encode(classes, labels)
    if is_unknown(labels, unknown_label).all():
        return np.full(len(labels), -1)
    if is_text(labels) and isinstance(unknown_label, str):
        # NumPy has made text of integer classes that were mixed with that label.
        names = classes.astype(str)
        return np.append(names.argsort(), -1)[encode(np.sort(names), labels)]
    raise ValueError(f"of {name} and classes_, one holds text and one numbers; use one kind")
