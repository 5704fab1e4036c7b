"""Lengths and directions of (n, d) rows."""

import numpy as np

from .. import _core
from .._arrays import dense
from . import Namespace, Tensor


def squared_distances(xp: Namespace, rows: Tensor, center: Tensor | None = None) -> Tensor:
    """Each row's squared distance from ``center`` (d,), or from the origin."""
    if isinstance(rows, np.ndarray):
        center = None if center is None else dense(center, rows.dtype)
        return _core.squared_distances(dense(rows, rows.dtype), center)
    offsets = rows if center is None else rows - center
    return xp.sum(offsets * offsets, axis=1)


def lengths(xp: Namespace, rows: Tensor, center: Tensor | None = None) -> Tensor:
    """The root of ``squared_distances``."""
    return xp.sqrt(squared_distances(xp, rows, center))


def ratio(xp: Namespace, numerator: Tensor, denominator: Tensor) -> Tensor:
    """The quotient, or the numerator where the denominator is 0."""
    return numerator / xp.where(denominator == 0, 1.0, denominator)


def unit_length(xp: Namespace, rows: Tensor) -> Tensor:
    """Each row over its length. A zero row stays zero."""
    if isinstance(rows, np.ndarray):
        units = _core.unit_rows(dense(rows, rows.dtype), 0, 0)
        if units is not None:
            return units
    return ratio(xp, rows, lengths(xp, rows)[:, None])


def row_products(xp: Namespace, a: Tensor, b: Tensor) -> Tensor:
    """The dot product of each row of ``a`` with that of ``b``."""
    if isinstance(a, np.ndarray):
        return np.einsum("ij,ij->i", a, b)
    return xp.sum(a * b, axis=1)


def row_sums(xp: Namespace, rows: Tensor) -> Tensor:
    """NumPy's own ``sum`` is slow on short rows."""
    return np.einsum("ij->i", rows) if isinstance(rows, np.ndarray) else xp.sum(rows, axis=1)
