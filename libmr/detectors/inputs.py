"""Reads and checks the rows and labels that a detector is given."""

import sys
import traceback
import warnings
from collections.abc import Callable
from itertools import takewhile
from typing import Any, NamedTuple

import numpy as np

from .. import _blocks, _labels
from .._arrays import FLOAT64, Array, ArrayLike, DType, as_reals, is_lazy
from ..errors import FitError, FitWarning

# The kernels sum squares in float64. csrc/distance.h has the same limits.
LARGEST_VALUE, LEAST_NORM = 1e140, 1e-140
# Cutting so few into blocks would take longer than scoring them.
FEW_ROWS = 32


class Unusable(ValueError):
    """A block has values that no kernel can take. ``map_rows`` says in which row."""

    def __str__(self) -> str:
        return "a row is not zero, but all its values are under 1e-140; rescale the values"


class Rows(NamedTuple):
    X: Array
    features: Array | None = None

    @property
    def vectors(self) -> Array:
        """What distances are taken on."""
        return self.X if self.features is None else self.features

    def fetch(self, index: Array | slice) -> "Rows":
        """Some of the rows, in memory."""
        return Rows(*[np.asarray(array[index]) for array in self if array is not None])

    def few(self) -> "Rows":
        return self.fetch(slice(None, None, len(self.X) // FEW_ROWS + 1))


def check_values(rows: Rows, start: int) -> None:
    """Names the first row, counted from ``start``, that holds a value no kernel can take."""
    for name, block in zip(rows._fields, rows):
        if block is None:
            continue
        flat = block.reshape(len(block), -1)
        sizes = np.abs(flat.astype(np.promote_types(flat.dtype, FLOAT64))).max(axis=1)
        unusable = ~(sizes <= LARGEST_VALUE) | ((sizes > 0) & (sizes < LEAST_NORM))
        if unusable.any():
            row = int(unusable.argmax())
            if np.isfinite(sizes[row]):
                fault = f"reaches {sizes[row]:.3g}, outside 1e-140 to 1e140; rescale the values"
            else:
                fault = f"holds {'NaN' if np.isnan(sizes[row]) else 'infinity'}; mend or drop it"
            raise ValueError(f"row {start + row} of {name} {fault}") from None


def require_usable(block: Array) -> None:
    """The check that the kernels make in passing, for values that do not go through one."""
    if not -LARGEST_VALUE <= float(block.min()) <= float(block.max()) <= LARGEST_VALUE:
        raise Unusable


def map_rows(
    work: Callable[..., object],
    rows: Rows,
    dtype: DType,
    tail: tuple[int, ...] = (),
    *extra: Array,
    **options: Any,
) -> Array:
    """``_blocks.map_blocks`` for ``work(out, rows, *extra)``, naming any row that is unusable."""
    X, features = rows
    in_memory = type(X) is np.ndarray and (features is None or type(features) is np.ndarray)
    if in_memory and 0 < len(X) <= FEW_ROWS and not options.get("progress"):
        return _checked(work, np.empty((len(X), *tail), dtype), rows, 0, *extra)
    given = [X] if features is None else [X, features]
    count = len(given)
    options.setdefault("cost", sum([array.size for array in given]) // max(len(X), 1) + 64)

    def on_block(index: _blocks.Index, out: Array, *blocks: Array) -> None:
        _checked(work, out, Rows(*blocks[:count]), index[0].start, *blocks[count:])

    return _blocks.map_blocks(on_block, [*given, *extra], dtype, tail, **options)


def _checked(
    work: Callable[..., object], out: Array, rows: Rows, start: int, *extra: Array
) -> Array:
    try:
        work(out, rows, *extra)
    except Unusable:
        check_values(rows, start)
        raise
    return out


def check_rows(rows: Rows, progress: str | None = None) -> None:
    """A pass over all the values."""

    def work(out: Array, block: Rows) -> None:
        require_usable(block.X)
        if block.features is not None:
            require_usable(block.features)
        out[...] = True

    np.asarray(map_rows(work, rows, np.dtype(bool), progress=progress))


def read_rows(
    value: ArrayLike, name: str, shape: tuple[int, ...] | None = None, reader: str = ""
) -> Array:
    """An array of rows, each of ``shape`` if that is given. Errors use scikit-learn's words."""
    array = as_reals(value, name)
    if shape is not None and array.shape == (0,):
        return np.empty((0, *shape), array.dtype)
    if array.ndim < 2:
        raise ValueError(
            f"{name} must be 2-d, with a row for each sample, not of shape {array.shape}. "
            f"Reshape your data: {name}[None] is a single row, and the logit z of a binary "
            "classifier is the two columns [0, z]"
        )
    if shape is not None and array.shape[1:] != shape:
        raise ValueError(
            f"{name} has {' x '.join(map(str, array.shape[1:]))} features, but {reader} is "
            f"expecting {' x '.join(map(str, shape))} features as input; take {name} from the "
            "same layer as in the fit"
        )
    if 0 in array.shape[1:]:
        raise ValueError(
            f"{name} has 0 feature(s) (shape={array.shape}) while a minimum of 1 is required."
        )
    return array


def check_pairing(X: Array, features: Array) -> None:
    if features.shape[:-1] != X.shape[:-1]:
        raise ValueError(
            f"features has shape {features.shape} and X {X.shape}; all but the last axis must "
            "match, so give the same rows, and pool or flatten a feature map to (n, d)"
        )


def column_names(X: ArrayLike) -> list[str] | None:
    names = list(getattr(X, "columns", ()))
    return names if names and all(isinstance(name, str) for name in names) else None


def check_names(frame: ArrayLike, fitted: list[str] | None, name: str) -> None:
    if fitted and (found := column_names(frame)) and found != fitted:
        raise ValueError(
            f"the column names of {name} differ from the fit's; use the same, in order"
        )


def warn_if_probabilities(logits: Array) -> None:
    if is_lazy(logits) or not logits.size or not 0 <= logits.item(0) <= 1:
        return
    sample = logits[:32]
    if 0 <= sample.min() <= sample.max() <= 1 and np.abs(sample.sum(-1, FLOAT64) - 1).max() < 4e-3:
        warn("X looks like probabilities, since its rows sum to 1; pass the logits, before softmax")


def warn(*notes: str) -> None:
    """One warning for them all, at the line that called a detector's method."""
    if notes:
        frames = traceback.walk_stack(sys._getframe())
        ours = takewhile(lambda entry: entry[0].f_globals.get("__package__") == __package__, frames)
        warnings.warn("; ".join(notes), FitWarning, stacklevel=len(list(ours)) + 1)


def read_classes(y: ArrayLike, length: int, unknown_label: Any) -> tuple[Array, Array]:
    """The sorted classes, and each row's place among them, which is -1 for an unknown row."""
    if y is None:
        raise ValueError("fit requires y to be passed, but the target y is None")
    labels = _labels.as_classes(y, "y", length)
    if isinstance(unknown_label, str) and _labels.is_text(labels):
        known = labels != unknown_label
        given = np.asarray(y, dtype=object).ravel()[known]
        if len(given) and not any(isinstance(label, str | bytes) for label in given):
            # That label alone made them text, and as text 10 would sort before 2.
            codes = np.full(length, -1)
            classes, codes[known] = read_classes(given, len(given), unknown_label)
            return classes, codes
    classes = _labels.count(labels)[0]
    classes = classes[~_labels.matches(classes, unknown_label)]
    if len(classes) < 2:
        raise FitError(
            f"y has {len(classes)} class(es) apart from unknown_label={unknown_label!r}; "
            "a detector needs at least 2"
        )
    return classes, _labels.encode(classes, labels)


def check_logit_columns(logits: Array, names: list[str] | None, classes: Array) -> None:
    columns = logits.shape[-1]
    if len(classes) != columns:
        if columns == 1:
            advice = "for a single binary logit z, pass the two columns [0, z]"
        elif len(classes) < columns:
            advice = (
                "give rows of every class or keep only these classes' columns, and check that X is "
                "the logits, not the features"
            )
        else:
            advice = "give the rows of any other class the unknown_label"
        raise ValueError(f"y has {len(classes)} classes, but X has {columns} columns; {advice}")
    ordered = [str(label) for label in classes.tolist()] if names else None
    if names and ordered and names != ordered and sorted(names) == sorted(ordered):
        raise ValueError("the columns of X are the classes out of order; sort them as the labels")
