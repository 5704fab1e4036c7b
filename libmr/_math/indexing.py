"""Picks and ranks the entries of rows."""

import numpy as np

from .. import _core
from .._arrays import dense
from . import Namespace, Tensor


def pick(xp: Namespace, rows: Tensor, columns: Tensor) -> Tensor:
    """``rows[i, columns[i]]`` for each row."""
    if isinstance(rows, np.ndarray):
        return rows.take(columns + np.arange(0, rows.size, rows.shape[1]))
    return xp.take_along_axis(rows, columns[:, None], axis=1)[:, 0]


def positions(xp: Namespace, length: int, like: Tensor) -> Tensor:
    """``arange(length)`` on the device of ``like``."""
    if isinstance(like, np.ndarray):  # NumPy 1 has no devices
        return np.arange(length)
    return xp.arange(length, device=like.device)


def one_hot(xp: Namespace, columns: Tensor, width: int) -> Tensor:
    """(n, width), true at each row's own column."""
    return columns[:, None] == positions(xp, width, columns)


def put_in_rows(xp: Namespace, rows: Tensor, columns: Tensor, values: Tensor) -> Tensor:
    """A copy of the rows with ``values`` (n, k) in their distinct ``columns`` (n, k)."""
    if hasattr(xp, "scatter_in_rows"):  # the exporters add it, since the standard can only mask
        return xp.scatter_in_rows(rows, columns, values)
    for i in range(columns.shape[1]):
        rows = xp.where(one_hot(xp, columns[:, i], rows.shape[1]), values[:, i : i + 1], rows)
    return rows


def take_rows(xp: Namespace, table: Tensor, places: Tensor) -> Tensor:
    """``table[places]``, for places of shape (n, k)."""
    taken = xp.take(table, xp.reshape(places, (-1,)), axis=0)
    return xp.reshape(taken, (-1, places.shape[1], *table.shape[1:]))


def best_columns(xp: Namespace, rows: Tensor) -> Tensor:
    """The place of each row's largest value. Ties go to the first."""
    if isinstance(rows, np.ndarray):
        return _core.best_classes(dense(rows, rows.dtype))
    return xp.argmax(rows, axis=1)


def row_max(xp: Namespace, rows: Tensor) -> Tensor:
    """Each row's largest value. NumPy's own is slow on short rows."""
    if isinstance(rows, np.ndarray):
        return _core.row_maxima(dense(rows, rows.dtype))
    return xp.max(rows, axis=1)


def top_k(xp: Namespace, rows: Tensor, k: int) -> tuple[Tensor, Tensor]:
    """Each row's ``k`` largest values and their places, largest first."""
    if hasattr(xp, "select_top_k"):  # the exporters add it, since the standard can only sort
        return xp.select_top_k(rows, k)
    places = xp.argsort(-rows, axis=1, stable=True)[:, :k]
    return xp.take_along_axis(rows, places, axis=1), places


def largest(xp: Namespace, rows: Tensor, k: int) -> Tensor:
    """Each row's ``k`` largest values, in no order."""
    if isinstance(rows, np.ndarray):
        if not 0 < k <= rows.shape[-1]:
            raise ValueError(f"cannot take the {k} largest of {rows.shape[-1]} values")
        return _core.keep_extremes(dense(rows, rows.dtype), k, 1.0)
    return top_k(xp, rows, k)[0]


def top_margins(xp: Namespace, rows: Tensor) -> Tensor:
    """How far each row's largest value lies above the next."""
    two = largest(xp, rows, 2)
    return xp.abs(two[:, 0] - two[:, 1])
