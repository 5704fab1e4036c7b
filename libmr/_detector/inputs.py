"""Reads the arrays that a detector is given, and checks their shapes and column names."""

from typing import Any, TypeAlias

import numpy as np

from .._arrays import Array, ArrayLike, as_reals, join_batches

Names: TypeAlias = list[Any] | None


def read_rows(
    value: ArrayLike,
    name: str,
    shape: tuple[int, ...] | None = None,
    reader: str = "",
    crops: bool = False,
) -> Array:
    """An array of rows, each of ``shape`` if that is given. Errors use scikit-learn's words.

    With ``crops`` a row is 2-d, and otherwise a list of 2-d arrays is a list of batches.
    """
    if type(value) is np.ndarray and value.shape[1:] == shape and value.dtype.kind == "f":
        return value
    array = as_reals(join_batches(value, 2 + crops, name), name)
    if shape is not None and array.shape == (0,):
        return np.empty((0, *shape), array.dtype)
    if array.ndim == 3 and array.shape[1] == 1 and hasattr(value, "columns"):
        array = array[:, 0]  # a table whose one column holds vectors
    if array.ndim < 2:
        if name != "X" and not array.ndim:
            raise ValueError(
                f"{name} is the one value {value!r}; pass options such as reject by name"
            )
        if name == "X":
            advice = "if these are a binary classifier's logits z, pass the two columns [0, z]"
        else:
            advice = "if these are labels, only fit takes them"
        raise ValueError(
            f"{name} must be 2-d, with a row for each sample, not of shape {array.shape}. "
            f"Reshape your data: for a single row add an axis, as in {name}[None]; {advice}"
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


def column_names(table: ArrayLike, width: int) -> Names:
    """The names of a pandas, polars or Arrow table's columns: all text, or all integers."""
    if type(table) is np.ndarray:
        return None
    # Arrow's `columns` holds the data.
    names = list(getattr(table, "column_names", None) or getattr(table, "columns", ()))
    if len(names) != width:
        return None
    if all(isinstance(name, int | np.integer) for name in names):
        return list(map(int, names))
    return list(map(str, names))


def check_names(table: ArrayLike, fitted: Names, name: str, width: int) -> None:
    if (found := column_names(table, width)) is None:
        return
    expected = fitted or list(range(width))
    # Numbers often just count columns, so they are wrong only when they are out of order.
    named = isinstance(found[0], str) and isinstance(expected[0], str)
    if found != expected and (named or set(found) == set(expected)):
        raise ValueError(
            f"the column names of {name} differ from the fit's; use the same, in order"
        )
