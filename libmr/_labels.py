"""Class and group labels: reading them, listing the distinct ones, and numbering them."""

import numbers
from collections import Counter
from collections.abc import Callable
from itertools import repeat
from typing import Any

import numpy as np

from . import _chunks
from ._arrays import INDEX, Array, ArrayLike, as_array, dense, is_lazy
from .errors import InputTypeError


def as_labels(value: ArrayLike, name: str, length: int | None = None) -> Array:
    """A 1-d array of numbers or of text. Text is of dtype ``str`` or ``object``."""
    if isinstance(value, list | tuple) and value and isinstance(value[0], str):
        labels = np.array(value, dtype=object)
    else:
        labels = as_array(value, name)
        if labels.dtype.kind == "U" and isinstance(value, list | tuple):
            labels = np.array(value, dtype=object)  # NumPy turns a NaN among text into "nan"
    if labels.ndim == 2 and labels.shape[1] == 1:
        labels = labels[:, 0]
    if labels.ndim != 1:
        hint = f"; if it is one-hot, pass {name}.argmax(1)" if labels.ndim == 2 else ""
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
    if kinds and all(issubclass(kind, str) for kind in kinds):
        return labels
    for row, item in enumerate(items):
        if not isinstance(item, str | bytes | numbers.Real | np.bool_) or item != item:
            raise _missing(name, row)
    plain = [item.decode() if isinstance(item, bytes) else item for item in items]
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
        return labels == str(label)
    return np.zeros(len(labels), bool) if isinstance(label, str) else labels == label


def _fits_a_table(labels: Array, low: Any, high: Any, size: int) -> bool:
    return labels.dtype.kind in "iu" and -(2**62) < int(low) <= int(high) < min(
        int(low) + size, 2**62
    )


def _count_block(labels: Array) -> tuple[Array, Array]:
    if is_text(labels):
        counter = Counter(labels.tolist())
        names = sorted(counter)
        return np.array(names, dtype=str), np.array([counter[name] for name in names], INDEX)
    if len(labels) and _fits_a_table(labels, low := labels.min(), labels.max(), 4 * len(labels)):
        counts = np.bincount(np.subtract(labels, low, dtype=INDEX) if low else dense(labels, INDEX))
        present = np.flatnonzero(counts)
        return (present + int(low)).astype(labels.dtype.newbyteorder("=")), counts[present]
    return np.unique(labels, return_counts=True)


def _merge_counts(a: tuple[Array, Array], b: tuple[Array, Array]) -> tuple[Array, Array]:
    if np.array_equal(a[0], b[0]):
        return a[0], a[1] + b[1]
    labels, places = np.unique(np.concatenate([a[0], b[0]]), return_inverse=True)
    return labels, np.bincount(places, np.concatenate([a[1], b[1]])).astype(INDEX)


def count(labels: Array) -> tuple[Array, Array]:
    """The distinct labels, sorted, and how often each occurs."""
    return _chunks.reduce_blocks(_count_block, _merge_counts, [labels], threaded=False)


def encoder(distinct: Array) -> Callable[[Array], Array]:
    """A function from labels to their places in the sorted ``distinct``, or -1 if absent."""
    if is_text(distinct):
        places = {label: place for place, label in enumerate(distinct.tolist())}
        return lambda labels: np.fromiter(
            map(places.get, labels.tolist(), repeat(-1)), INDEX, len(labels)
        )

    def search(labels: Array) -> Array:
        found = np.minimum(np.searchsorted(distinct, labels), len(distinct) - 1)
        return np.where(distinct[found] == labels, found, -1)

    if not _fits_a_table(distinct, distinct[0], distinct[-1], 16 * len(distinct) + 1024):
        return search
    # The table's two ends take all labels outside the range.
    first = int(distinct[0]) - 1
    table = np.full(int(distinct[-1]) - first + 2, -1, INDEX)
    table[distinct.astype(INDEX) - first] = np.arange(len(distinct))
    return lambda labels: (
        table.take(np.subtract(labels, first, dtype=INDEX), mode="clip")
        if labels.dtype.kind in "iu"
        else search(labels)
    )
